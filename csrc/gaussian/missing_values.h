/* The E step for a tile of rows with missing values. Only float64 kernels call these functions. */
#ifndef MW_MISSING_VALUES_H
#define MW_MISSING_VALUES_H

#include "moments.h"

typedef struct {
    const mw_missing_params *params;
    int64_t n_components, n_features, count;
    /* CSR pattern: row i is missing the features missing_features[indptr[i] : indptr[i + 1]]. */
    int32_t *indptr, *missing_features;
    uint8_t *same_pattern;    /* whether a row has the same missing features as the previous row */
    vreal *conditional_means; /* per vector of components, the conditional mean of each missing entry */
    vreal *covariance;        /* conditional covariance of the current row's missing entries */
    vreal *differences, *gradient;
    real *completed_rows;
    int64_t n_unchecked_operations; /* since the last call of check_interrupt */
    int is_interrupted;
} missing_state;

#define alloc_missing_state VARIANT(alloc_missing_state)
missing_state alloc_missing_state(const mw_e_step_task *task, int64_t max_rows, arena *memory);

/* Writes row panels of k scores, computed from the observed values of each row, and stores the tile's state in `s`.
 * The functions below read that state. */
#define score_incomplete_rows VARIANT(score_incomplete_rows)
void score_incomplete_rows(missing_state *s, const real *const *rows, int64_t count, vreal *scores);

/* Replaces rows[i], which is row row_indices[i] of the tile, by a copy whose missing entries are their conditional
 * means under `component`. */
#define complete_rows VARIANT(complete_rows)
void complete_rows(const missing_state *s, int64_t component, const int32_t *row_indices, int64_t count,
                   const real **rows);

/* Adds the weighted conditional covariance of each row's missing entries to the second moments. The weight of a row
 * in a component is its entry in `exp_scores` times its entry in `row_factors`. */
#define add_conditional_covariances VARIANT(add_conditional_covariances)
void add_conditional_covariances(missing_state *s, const vreal *exp_scores, const vreal *row_factors,
                                 mw_moment_sums *sums);

/* Writes the weighted average over components of each missing entry's conditional mean to `out` (rows of d values).
 * The weights are as in add_conditional_covariances. */
#define impute_rows VARIANT(impute_rows)
void impute_rows(const missing_state *s, const vreal *exp_scores, const vreal *row_factors, real *out);

#endif
