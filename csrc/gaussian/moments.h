/* Accumulation of weighted moments, for the E step and for labeled rows. */
#ifndef MW_MOMENTS_H
#define MW_MOMENTS_H

#include "../workspace.h"
#include "densities.h"

#define UNIT_ROUNDOFF (MW_BITS == 32 ? 0x1p-24 : 0x1p-53)

enum { MOMENT_BATCH = 128 };    /* rows per partial sum, which is then added in float64 */
enum { MAX_TILE_VECTORS = 32 }; /* maximum number of vectors of rows in one call of add_row_panels */

typedef struct {
    int64_t n_features;
    int64_t n_pending; /* rows of `differences` that are not in the second moments yet */
    real *reference;   /* the reference point of the current component */
    /* (row - reference) * sqrt(weight) for a batch of rows. Each vector of features is contiguous over the rows. */
    vreal *differences;
} moment_scratch;

INLINE double *get_second_moments(const mw_moment_sums *sums, int64_t component, int64_t d) {
    if (sums->scatter == MW_SCATTER_POOLED) return sums->second_moments;
    return sums->second_moments + component * d * (sums->scatter == MW_SCATTER_FULL ? d : 1);
}

#define alloc_moment_scratch VARIANT(alloc_moment_scratch)
moment_scratch alloc_moment_scratch(const mw_moment_sums *sums, int64_t d, arena *memory);

/* Adds `count` weighted rows to the sums of `component`, vectorized over features. `weights` must be readable up to
 * a multiple of LANES. A pooled scatter is complete only after flush_rows. */
#define add_rows VARIANT(add_rows)
void add_rows(mw_moment_sums *sums, int64_t component, const real *const *rows, const real *weights, int64_t count,
              moment_scratch *scratch);

/* Adds the pending rows to the scatter matrix of `component`, which may be any if the scatter is pooled. */
#define flush_rows VARIANT(flush_rows)
void flush_rows(mw_moment_sums *sums, int64_t component, moment_scratch *scratch);

/* Adds the row panels x, with d <= MAX_UNROLLED_DIM, to the sums of every component, vectorized over rows. The
 * weight of a row in a component is its entry in `exp_scores` (one row panel of k values per panel of x) times its
 * entry in `row_factors`. */
#define add_row_panels VARIANT(add_row_panels)
void add_row_panels(mw_moment_sums *sums, int64_t d, const vreal *x, const vreal *exp_scores, const vreal *row_factors,
                    int64_t n_panels);

/* Writes the indices of the rows whose weight in a component exceeds `min_responsibility` times their sample weight,
 * and returns their number. */
INLINE int64_t select_rows(const real *row_weights, const real *sample_weights, int64_t n_vectors,
                           real min_responsibility, int32_t *row_indices) {
    int64_t n_selected = 0;
    for (int32_t i = 0; i < n_vectors * LANES; i += LANES) {
        const vmask is_selected = less_than(min_responsibility * load(sample_weights + i), load(row_weights + i));
        n_selected += append_set_bits(row_indices + n_selected, i, mask_to_bits(is_selected));
    }
    return n_selected;
}

/* For MAX_UNROLLED_DIM < d <= MAX_DENSE_DIM, add_dense_rows is faster than add_rows if most rows are selected. */
enum { MAX_DENSE_DIM = 24, GRAM_BLOCK = REGISTERS == 32 ? 5 : 3 };

/* The size of the `scratch` argument of add_dense_rows, in vectors. */
INLINE int64_t get_dense_scratch_size(int64_t d) { return MAX_TILE_VECTORS * round_up(d + 1, GRAM_BLOCK); }

/* Compares the vector operations for `n_vectors` vectors of rows with those of add_rows for `n_selected` rows. */
INLINE int is_dense_faster(int64_t d, int64_t n_vectors, int64_t n_selected) {
    const int64_t width = round_up(d + 1, GRAM_BLOCK), n_products = width * (width + 1) / 2;
    return (n_vectors + 8) * n_products + 3 * n_vectors * width <
           n_selected * (((d + 6) * (d + LANES) / 2 + 4 * d) / LANES + 16);
}

/* Adds all rows of the row panels x to the first moments and the scatter matrix of `component`, vectorized over rows.
 * It leaves the weight sum to the caller. */
#define add_dense_rows VARIANT(add_dense_rows)
void add_dense_rows(mw_moment_sums *sums, int64_t component, int64_t d, const vreal *x, const vreal *row_weights,
                    int64_t n_vectors, vreal *scratch);

#endif
