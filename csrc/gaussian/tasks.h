/* Contracts of the Gaussian kernels, for n rows, k components and d features. */
#ifndef MW_GAUSSIAN_TASKS_H
#define MW_GAUSSIAN_TASKS_H

#include "../rows.h"

/* The shape of U = `precisions_cholesky`, and how it whitens a row x for component c. */
typedef enum mw_whitening {
    MW_FULL,        /* k x d x d, upper triangular: (x - means[c]) @ U[c] */
    MW_TIED,        /* d x d, upper triangular: (x - means[c]) @ U */
    MW_DIAGONAL,    /* k x d: (x - means[c]) * U[c] */
    MW_SPHERICAL,   /* k: (x - means[c]) * U[c] */
    MW_PRECOMPUTED, /* no means or U: d = k, and score c is x[c] + log_constants[c] */
} mw_whitening;

/* Part `index` of `count` nearly equal ranges of components, or all components if `count` is 0. The shards of one task
 * may run concurrently, and together they write the same bits as the whole task. */
typedef struct {
    int64_t index, count;
} mw_shard;

static inline int64_t mw_get_shard_start(mw_shard shard, int64_t k) {
    return shard.count ? shard.index * k / shard.count : 0;
}
static inline int64_t mw_get_shard_end(mw_shard shard, int64_t k) {
    return shard.count ? (shard.index + 1) * k / shard.count : k;
}

/* pack_gaussians: rearranges these parameters for the scoring kernels. The result is the workspace itself: the
 * caller stores it in `packed`, which is valid only for kernels of the same instruction set and precision. */
typedef struct {
    int64_t n_components, n_features;
    mw_whitening whitening;
    const double *means, *precisions_cholesky;
    /* The score of component c is log_constants[c] - |whitened row|^2 / 2. A constant may be -inf. */
    const double *log_constants;
    const void *packed;
    /* For MW_FULL, a float32 alternative to `precisions_cholesky`, which is then NULL. */
    const float *precisions_cholesky_f32;
    mw_shard shard; /* only for packing, and only for MW_FULL */
} mw_gaussians;

typedef enum mw_scatter {
    MW_SCATTER_DIAGONAL, /* second_moments is k x d */
    MW_SCATTER_FULL,     /* k x d x d; only the lower triangles are valid */
    MW_SCATTER_POOLED,   /* d x d, summed over components; only the lower triangle is valid */
} mw_scatter;

/* Accumulators for the weighted sums of 1, e and e e', where e = x - references[c]. `references` must be
 * representable in the kernel's precision. No float32 partial sum has more than 128 terms. */
typedef struct {
    int64_t n_components;
    mw_scatter scatter;
    const double *references; /* k x d */
    double weight_scale;      /* multiplies each sample weight, to keep it in float32 range */
    double *weight_sum, *first_moments, *second_moments;
} mw_moment_sums;

/* The Gaussians' parameters in the layout for rows with missing values (NaN). Each array is split into groups of
 * MW_COMPONENT_GROUP components, and the component is the last axis within a group. The last group is padded with
 * valid values. */
enum { MW_COMPONENT_GROUP = 8 };
typedef struct {
    int is_diagonal;
    const double *log_constants, *means; /* 1 and d entries per component */
    const double *precisions_cholesky;   /* d if is_diagonal; otherwise d x d, transposed to lower triangular */
    const double *precisions;            /* d if is_diagonal; otherwise the full d x d matrix */
    /* NULL, or a function that the kernel calls at intervals of some milliseconds, since one row can take seconds.
     * If its result is nonzero, the kernel returns early and its outputs are undefined. */
    int (*check_interrupt)(void);
} mw_missing_params;

typedef enum mw_output {
    MW_NOTHING,
    MW_LABELS,            /* n int64: the component with the highest score, the lowest index on a tie */
    MW_LOG_DENSITIES,     /* n; this and the following outputs are in the kernel's precision */
    MW_SCORES,            /* n x k */
    MW_PROBABILITIES,     /* n x k */
    MW_LOG_PROBABILITIES, /* n x k */
    MW_IMPUTED,           /* n x d; only missing entries are written, with their conditional means */
} mw_output;

/* run_e_step: computes the responsibilities by Bayes' rule, and then accumulates `sums` or writes `output` to `out`.
 *
 * log_likelihood is non-finite if a row is not finite or if all its scores overflow. In float32 without `sums`, it
 * is also non-finite if a row has a near-tie that needs float64: the magnitude of its best score exceeds
 * `max_exact_score`, and another score is close to the best. Each such row is flagged in `out`, by the label -1 or
 * by NaN as its first value. */
typedef struct {
    const mw_rows *rows; /* dense */
    const mw_gaussians *gaussians;
    const mw_missing_params *missing; /* NULL if NaN is not allowed; float64 only */
    const int32_t *known_labels;      /* NULL, or the fixed component of each row; negative if unknown */
    /* NULL, or the moments weighted by responsibility. The rows that are skipped for a component contribute less
     * than one rounding error of its weight_sum. */
    mw_moment_sums *sums;
    mw_output output;
    void *out;
    /* A score is close to the best if the difference is below 0.001 * |best| + tie_tolerance. */
    double max_exact_score, tie_tolerance;

    /* Outputs: weighted sums over the rows. For MW_LABELS and MW_SCORES, both use the best component only. */
    double log_likelihood, log_top_responsibility;

    /* NULL, or an output that replaces the accumulation of `sums`, as the input of add_weighted_moments. It has k + 1
     * rows in the kernel's precision: the weight of each row in each component, and then the scaled sample weights.
     * Each is padded with zeros to at most a multiple of MW_ROW_WEIGHT_PADDING values. Not with `missing`. */
    void *row_weights;
    int64_t row_weights_stride;
} mw_e_step_task;
enum { MW_ROW_WEIGHT_PADDING = 64 };

/* add_weighted_moments: completes the E steps that wrote `row_weights` for consecutive ranges of `rows`. */
typedef struct {
    const mw_rows *rows; /* dense; fewer than 2^31 */
    const void *row_weights;
    int64_t row_weights_stride;
    mw_moment_sums *sums; /* not MW_SCATTER_POOLED */
    mw_shard shard;
} mw_weighted_task;

/* order_by_missing_pattern (float64): writes a permutation of the row indices to `order`. The complete rows come
 * first. The others are grouped by a hash of their pattern of missing values. */
typedef struct {
    const mw_rows *rows; /* dense; fewer than 2^31 */
    int64_t *order;
    int64_t n_complete; /* output */
} mw_order_task;

/* add_labeled_moments: adds row i to the sums of component labels[i], where 0 <= labels[i] < k.
 * add_observed_moments (float64): the same, but skips NaN. Its `sums` have k * d components with one feature each. */
typedef struct {
    const mw_rows *rows; /* dense */
    const int32_t *labels;
    mw_moment_sums *sums;
    mw_shard shard; /* only for add_labeled_moments, and not for MW_SCATTER_POOLED */
} mw_labeled_task;

/* agglomerate_rows (float64): starts from one cluster for each row, and repeatedly merges the pair that least increases
 * the sum over clusters of w * log((s + prior_scatter) / w), where w is a cluster's weight and s the trace of its
 * scatter. That is the classification likelihood of spherical Gaussians with their own variances (Fraley, 1998). */
typedef struct {
    int64_t n_rows, n_features;
    const double *values;  /* n x d, finite */
    const double *weights; /* positive, or NULL if all are 1 */
    double prior_scatter;  /* positive */
    /* (n - 1) x 2: a row that represents each of the merged clusters. The first then represents their union. */
    int32_t *merges;
} mw_agglomeration_task;

#endif
