/* Moments of a component that most rows belong to, vectorized over rows for any number of features. */
#include "moments.h"

INLINE int get_gram_row_length(const int is_diagonal, int i) { return is_diagonal ? i + 1 : GRAM_BLOCK; }

/* Writes the sums of products of columns [top, top + GRAM_BLOCK) and [left, left + GRAM_BLOCK) of e to `totals`. A
 * diagonal block computes only its lower triangle. */
INLINE void sum_gram_block(const int is_diagonal, const vreal *e, int64_t width, int64_t n_vectors, int64_t top,
                           int64_t left, real *totals) {
    enum { SIZE = GRAM_BLOCK * GRAM_BLOCK };
    vreal sum[GRAM_BLOCK][GRAM_BLOCK] = {0}, lanes[SIZE + LANES];
    for (int64_t v = 0; v < n_vectors; v++, e += width) {
        UNROLL for (int i = 0; i < GRAM_BLOCK; i++) {
            UNROLL for (int j = 0; j < get_gram_row_length(is_diagonal, i); j++)
                sum[i][j] = muladd(e[top + i], e[(is_diagonal ? top : left) + j], sum[i][j]);
        }
    }
    int count = 0;
    UNROLL for (int i = 0; i < GRAM_BLOCK; i++) {
        UNROLL for (int j = 0; j < get_gram_row_length(is_diagonal, i); j++) lanes[count++] = sum[i][j];
    }
    UNROLL for (int pos = 0; pos < LANES; pos++) lanes[count + pos] = splat(0);
    UNROLL for (int pos = 0; pos < SIZE; pos += LANES) {
        if (pos < count) store(totals + pos, reduce_vectors(lanes + pos, vadd));
    }
}

/* Adds a block of sum_gram_block. Row d of the Gram matrix holds the first moments. */
INLINE void add_gram_block(const int is_diagonal, const real *totals, int64_t d, int64_t top, int64_t left,
                           double *first_moments, double *second_moments) {
    UNROLL for (int i = 0; i < GRAM_BLOCK; i++) {
        if (top + i > d) return;
        double *row = (top + i < d ? second_moments + (top + i) * d : first_moments) + left;
        UNROLL for (int j = 0; j < get_gram_row_length(is_diagonal, i); j++, totals++) {
            if (!is_diagonal || left + j < d) row[j] += *totals;
        }
    }
}

/* Both moments are entries of the Gram matrix of the columns (x - reference, 1) * sqrt(weight). */
void add_dense_rows(mw_moment_sums *sums, int64_t component, int64_t d, const vreal *x, const vreal *row_weights,
                    int64_t n_vectors, vreal *scratch) {
    const int64_t width = round_up(d + 1, GRAM_BLOCK);
    double *first_moments = sums->first_moments + component * d, *second = get_second_moments(sums, component, d);
    real reference[MAX_DENSE_DIM], totals[GRAM_BLOCK * GRAM_BLOCK + LANES];
    for (int64_t j = 0; j < d; j++) reference[j] = (real)sums->references[component * d + j];
    for (int64_t first = 0; first < n_vectors; first += MAX_TILE_VECTORS) {
        const int64_t count = min_int64(MAX_TILE_VECTORS, n_vectors - first);
        for (int64_t v = 0; v < count; v += PANEL_VECTORS) {
            const vreal *row_panel = x + (first + v) * d;
            vreal *restrict e = scratch + v * width, factors[PANEL_VECTORS];
            UNROLL for (int u = 0; u < PANEL_VECTORS; u++) {
                UNROLL for (int j = 1; j < GRAM_BLOCK; j++) e[(u + 1) * width - j] = splat(0);
                e[u * width + d] = factors[u] = vsqrt(row_weights[first + v + u]);
            }
            for (int64_t j = 0; j < d; j++) {
                UNROLL for (int u = 0; u < PANEL_VECTORS; u++)
                    e[u * width + j] = (row_panel[j * PANEL_VECTORS + u] - reference[j]) * factors[u];
            }
        }
        for (int64_t top = 0; top < width; top += GRAM_BLOCK) {
            for (int64_t left = 0; left < top; left += GRAM_BLOCK) {
                sum_gram_block(0, scratch, width, count, top, left, totals);
                add_gram_block(0, totals, d, top, left, first_moments, second);
            }
            sum_gram_block(1, scratch, width, count, top, top, totals);
            add_gram_block(1, totals, d, top, top, first_moments, second);
        }
    }
}
