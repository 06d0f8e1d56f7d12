/* Contracts of the k-means kernels, for n rows, k centers and d features.
 *
 * The exact distance is the one that compute_squared_distances returns: float64, from direct differences. The
 * nearest center is the one with the minimum exact distance, and the lowest index on a tie. The prefilter computes
 * approximate distances with error bounds on quantized values, to prove which exact distances can be skipped.
 * docs/kmeans.md has the proofs. */
#ifndef MW_KMEANS_TASKS_H
#define MW_KMEANS_TASKS_H

#include "../rows.h"

/* Per-row arrays are padded to a multiple of MW_ROW_PADDING entries, and per-center arrays to a multiple of
 * MW_TABLE_PADDING. The prefilter processes chunks of MW_CHUNK rows. Int8 dot products are accumulated in runs of
 * MW_BYTE_RUN words. Lower bounds distinguish the last MW_EPOCHS iterations. */
enum { MW_ROW_PADDING = 16, MW_TABLE_PADDING = 32, MW_CHUNK = 512, MW_BYTE_RUN = 16, MW_EPOCHS = 8 };

/* The content of each 4-byte word of a quantized row: one float32, two int16 or four int8. With MW_QUANT_SPARSE, CSR
 * rows are not quantized, and the centers are float32. */
typedef enum mw_quantization { MW_QUANT_FLOAT32, MW_QUANT_INT16, MW_QUANT_INT8, MW_QUANT_SPARSE } mw_quantization;

typedef struct {
    int64_t n_centers;
    const double *values; /* k x d */
    const double *norms;  /* k squared norms; required for sparse rows only */
} mw_centers;

/* The prefilter maps a point x to (x - origin) * scale. All its distances and bounds are in these scaled units. */
typedef struct {
    mw_quantization quantization;
    int64_t n_features, n_words;
    const double *origin;
    const float *float_origin; /* `origin` in float32, or NULL if rows must be centered in float64 */
    double scale;              /* a power of two */
    /* Whether the input rows serve as the quantized words, without copying. Requires scale 1, and either float32
     * rows with origin 0 and centers that are exact in float32, or uint8 rows with an integer origin and d a
     * multiple of 4. */
    int in_place;
} mw_quantization_params;

/* A cache of quantized rows. Row i is within distance errors[i] of steps[i] * words[i], whose squared norm is
 * norms[i]. `words` has 64 bytes of padding at its end, and is unused if `in_place` or for sparse rows. */
typedef struct {
    void *words;
    float *norms, *steps, *errors;
    int is_filled; /* set by the first kernel that receives the cache */
} mw_quantized_rows;

/* Quantized centers. Slot s < k holds center center_of_slot[s], and each `group_size` consecutive slots form a
 * group. n_slots and group_size are multiples of the dispatch table's float_lanes. With one group, slot s holds
 * center s. */
typedef struct {
    mw_quantization_params params;
    mw_centers centers;
    int64_t n_slots, group_size, n_groups;
    const int32_t *center_of_slot, *slot_of_center, *group_of_slot;
    const int32_t *columns; /* NULL, or for sparse rows, a map from their feature indices to the centers' */

    /* Written by pack_centers. */
    void *panels;                    /* n_slots x n_words words, interleaved: float_lanes slots per vector */
    void *words;                     /* NULL, or the same words in row-major order; required if n_groups > 1 */
    int64_t word_stride;             /* n_words, rounded up to float_lanes */
    float *norms, *steps;            /* per slot, as in mw_quantized_rows */
    float *errors, *relative_errors; /* per slot; a relative error is the error divided by the center's norm */
    int32_t *zero_point_offsets;     /* per slot: corrects a dot product for the zero point of uint8 rows */
    int32_t *run_offsets;            /* that correction as two int16 per run, interleaved like `panels` */

    /* drift[c] is an upper bound on the distance that center c has moved since the last assign_labels call.
     *
     * Each lower bound is tagged with the `epoch` (below MW_EPOCHS) in which it was computed, and every later call
     * subtracts group_drift[MW_EPOCHS * group + epoch_tag] from it. The sum of those decrements must be at least the
     * displacement of every center of the group since that epoch. With one group, the tags are arbitrary. */
    const float *drift, *group_drift; /* both padded to a multiple of MW_TABLE_PADDING */
    int32_t epoch;
} mw_packed_centers;

/* pack_centers: quantizes the centers in slots [first, last). Both bounds are multiples of float_lanes. */
typedef struct {
    mw_packed_centers *packed;
    const mw_rows *centers; /* packed->centers as float64 rows */
    int64_t first, last;
} mw_pack_task;

/* Operation counts, from which the caller chooses a quantization deterministically, without timing. */
typedef struct {
    int64_t n_scored, n_reranked; /* (row, center) pairs with an approximate and with an exact distance */
    int all_finite;               /* 0 if a distance was not finite; labels are then in range but arbitrary */
} mw_assign_counters;

/* assign_labels: sets labels[i] to the nearest center of row i, and updates the bounds.
 *
 * upper[i] is an upper bound on the distance to center labels[i]. `lower` has n_groups lower bounds per row on the
 * distances to all other centers, in a layout private to the kernel. If `reset`, the labels and bounds are outputs
 * only, and `upper` and `lower` may be NULL. */
typedef struct {
    const mw_rows *rows;
    const mw_packed_centers *packed;
    mw_quantized_rows *quantized; /* NULL to quantize rows on demand */
    int32_t *labels;              /* padded to MW_ROW_PADDING unless `upper` is NULL */
    float *upper, *lower;
    int reset;
    mw_assign_counters counters;
} mw_assign_task;

/* assign_direct: sets labels[i] to the nearest center of row i, without the prefilter. The rows must be dense. Rows
 * and centers must be representable in the kernel's precision. */
typedef struct {
    const mw_rows *rows;
    mw_centers centers;
    int32_t *labels;
    int all_finite; /* output, as in mw_assign_counters */
} mw_direct_task;

/* rank_centers: writes the n_best nearest centers of each row to `indices` and their squared distances to
 * `squared_distances` (both n x n_best), nearest first. `packed` must have one group; if it is NULL, every exact
 * distance is computed. */
typedef struct {
    const mw_rows *rows;
    const mw_packed_centers *packed;
    mw_centers centers;
    int64_t n_best;
    int32_t *indices;
    double *squared_distances;
    mw_assign_counters counters;
} mw_rank_task;

/* compute_squared_distances: sets squared_distances[i] to the exact squared distance from row row_indices[i] (row i
 * if `row_indices` is NULL) to center labels[i], for i < count. */
typedef struct {
    const mw_rows *rows;
    mw_centers centers;
    const int32_t *row_indices, *labels;
    int64_t count;
    double *squared_distances;
} mw_distance_task;

/* compute_inverse_norms: sets out[i] = 1 / |row i|, without intermediate overflow or underflow. The result is 0 for
 * a row of zeros, and NaN for a non-finite row. */
typedef struct {
    const mw_rows *rows;
    double *out;
} mw_norm_task;

/* transform_dense and transform_sparse (float64): write all n x k Euclidean distances to `out`, or half their
 * squares if `cosine`. transform_dense reads the centers from `gaussians`, as packed spherical Gaussians with unit
 * variance and log constant 0. */
typedef struct {
    const mw_rows *rows;
    const void *gaussians;
    mw_centers centers;
    const double *by_feature; /* the transposed centers (d x k), for transform_sparse */
    int cosine;
    void *out;
    int all_finite;
} mw_transform_task;

/* The sums of one cluster are these fields, followed by d values: the weighted sum of (row - center), or of the rows
 * themselves if they are sparse. The MW_ABS fields total the absolute values of all updates to a sum, for detecting
 * cancellation. */
enum { MW_COUNT, MW_WEIGHT_SUM, MW_INERTIA, MW_ABS_WEIGHT_SUM, MW_ABS_INERTIA, MW_CLUSTER_FIELDS };

/* update_cluster_sums: for each row with labels[i] != summed_labels[i], adds the row to the sums of cluster
 * labels[i], subtracts it from those of cluster summed_labels[i] (unless that is -1), and sets summed_labels[i] =
 * labels[i]. Rows of weight 0 change no sum.
 *
 * Unless `shard_mask` is 0, it changes only the sums of the clusters c with (c & shard_mask) == shard, counts only the
 * rows that join those, and leaves summed_labels unchanged. */
typedef struct {
    const mw_rows *rows;
    mw_centers centers;
    const int32_t *labels;
    int32_t *summed_labels;
    double *sums;
    int64_t n_moved; /* output: the number of such rows with positive weight */
    int32_t shard, shard_mask;
} mw_sum_task;

/* move_centers: sets centers [first, last) to the means of their clusters, and re-expresses `sums` relative to the
 * new centers. The center of an empty cluster is unchanged. */
typedef struct {
    int64_t first, last, n_features;
    int sparse, unit_length, round_to_float;
    double *centers, *sums;
    double *shifts; /* output: the distance that each center moved */
} mw_move_task;

/* The state of greedy k-means++ for one block of rows. closest[i] is the squared distance, in scaled units, from row
 * i to seed nearest_seeds[i]. It is within 0.1% of the minimum over all seeds. */
typedef struct {
    const mw_rows *rows;
    const mw_packed_centers *packed; /* the candidates, in one group */
    mw_quantized_rows *quantized;
    float *closest;            /* initially +inf */
    int32_t *nearest_seeds;    /* initially 0 */
    double weight_scale;       /* multiplies each sample weight, to keep it in float32 range; 1 without weights */
    uint16_t *candidate_masks; /* per row: bit c % 16 is set if candidate c may be nearer; initially all set */

    /* score_candidates: adds to gains[c] an estimate of how much candidate c reduces the weighted sum of `closest`,
     * and writes `candidate_masks`. Row i is skipped if closest[i] <= pruning_thresholds[nearest_seeds[i]].
     * `pruning_thresholds` has n_seeds entries, plus padding. */
    const float *pruning_thresholds;
    int64_t n_seeds;
    double *gains; /* n_slots */

    /* add_seed: adds candidate `best_candidate`, whose coordinates are `seed`, as seed number n_seeds. It updates
     * `closest` and `nearest_seeds` from exact distances, and potentials[j] to the weighted sum of `closest` over
     * chunk j. It does not read `packed`. */
    int64_t best_candidate;
    mw_centers seed;
    double scale; /* mw_quantization_params.scale */
    double *potentials;
    mw_assign_counters counters;
} mw_seed_task;

/* ---- Local search: approximate training in float32. No result of these kernels is reported to the user. ---- */

/* Dense rows in groups: group g is row_indices[offsets[g]] to row_indices[offsets[g + 1] - 1]. An index into
 * `row_indices` is called an entry. Rows and centers are in the scaled units of `params`. */
typedef struct {
    const mw_rows *rows;
    const mw_quantization_params *params;
    const int32_t *row_indices;
    const int64_t *offsets;
    int64_t n_groups;
    double weight_scale; /* multiplies each sample weight, to keep it in float32 range */
    float *centers;      /* k x stride, zero-padded; stride is d rounded up to MW_ROW_PADDING */
    double *center_weights;
} mw_row_groups;

/* assign_local: for each entry in [first, last), finds the center of lowest cost among the candidates of its group,
 * candidates[candidate_offsets[g]] to candidates[candidate_offsets[g + 1] - 1], the earliest on a tie. Each list is
 * non-empty. Distances are computed relative to its first center, which should be near the rows.
 *
 * With `exponent` 0 the cost is the squared distance. Otherwise the first candidate must be the rows' current cluster.
 * For a row of weight w and a cluster of weight W, let u = w + (exponent - 1) * min(w, mean_weight). The squared
 * distance is multiplied by 1 + u / (W - w) for the current cluster, and divided by 1 + u / (W + 2 * exponent *
 * mean_weight) for the others. Exponent 1 is Hartigan's rule, except for that last term: without it, an almost empty
 * cluster would attract all rows at once. */
typedef struct {
    const mw_row_groups *groups;
    const int32_t *candidates;
    const int64_t *candidate_offsets;
    int64_t max_candidates, first, last;
    float exponent, mean_weight;
    int32_t *labels; /* per entry */
    float *costs;    /* per entry; not finite if the row is not, or if its distances overflow */
} mw_local_assign_task;

/* update_means: adds the rows of group g to the weighted mean centers[g] and its weight center_weights[g], for g in
 * [first, last). A negative row index r removes row ~r instead. A cluster whose weight vanishes gets weight 0, and
 * keeps its center. */
typedef struct {
    const mw_row_groups *groups;
    int64_t first, last;
} mw_update_means_task;

/* propose_moves: for each cluster g in [first, last), whose rows are group g and whose center is their mean, writes:
 *  - in_child[entry] = 1 for the rows beyond the best cut across its approximate principal axis, or for its costliest
 *    row alone if that is better, and 0 for the others;
 *  - split_gains[g], the decrease in inertia from that split;
 *  - merge_partners[g] and merge_costs[g], the one of its n_neighbors `neighbors` other than g whose merge with it
 *    increases the inertia least (Ward's formula), and that increase. Without any, they are g and infinity. */
typedef struct {
    const mw_row_groups *groups;
    const int32_t *neighbors; /* k x n_neighbors */
    int64_t n_neighbors, max_group_size, first, last;
    uint8_t *in_child;
    double *split_gains, *merge_costs;
    int32_t *merge_partners;
} mw_propose_moves_task;

/* find_neighbors: writes labels[i] to neighbors[i * n_neighbors], followed by the n_neighbors - 1 other centers of lowest
 * prefilter score for row i, in no particular order. `packed` has one group. */
typedef struct {
    const mw_rows *rows;
    const mw_packed_centers *packed;
    const int32_t *labels;
    int64_t n_neighbors;
    int32_t *neighbors;
} mw_neighbors_task;

#endif
