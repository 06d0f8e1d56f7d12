/* Scores of CSR rows. Each stored value multiplies one feature of all centers in the span. */
#include "prefilter.h"

enum { SPARSE_VECTORS = 8 }; /* vectors of centers per register block */
#define EACH_SPARSE_WIDTH(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8)

/* `panels` has `stride` vectors per feature. */
INLINE void score_sparse_rows(const int n_vectors, const int32_t *columns, const chunk *c, const int32_t *row_indices,
                              int64_t count, const vreal *panels, int64_t stride, int64_t slot, float *out,
                              int64_t width) {
    const mw_rows rows = *c->rows;
    const int64_t last = rows.indptr[rows.n_rows] - 1, lookahead = 4 + 32 / n_vectors;
    const float *norms = c->packed->norms + slot, *row_norms = c->quantized.norms;
    const double dot_scale = -2 * c->packed->params.scale;
    for (int64_t r = 0; r < count; r++, out += width) {
        const int64_t row = c->first + row_indices[r], end = rows.indptr[row + 1];
        const double scale = rows.scales ? dot_scale * rows.scales[row] : dot_scale;
        vreal sum[SPARSE_VECTORS] = {0};
        for (int64_t pos = rows.indptr[row]; pos < end; pos++) {
            const vreal value = splat((float)(rows.values[pos] * scale));
            const vreal *feature_values = panels + (columns ? columns[rows.indices[pos]] : rows.indices[pos]) * stride;
            if (!columns)
                prefetch(panels + rows.indices[min_int64(pos + lookahead, last)] * stride, n_vectors * VECTOR_BYTES);
            UNROLL for (int v = 0; v < n_vectors; v++) sum[v] = muladd(value, load(feature_values + v), sum[v]);
        }
        UNROLL for (int v = 0; v < n_vectors; v++) {
            store(out + v * LANES, sum[v] + (load(norms + v * LANES) + row_norms[row_indices[r]]));
        }
    }
}

void score_sparse(const chunk *c, const int32_t *row_indices, int64_t count, int64_t slot, int64_t width) {
    const vreal *panels = (const vreal *)c->packed->panels + slot / LANES * c->packed->params.n_features;
    const int32_t *columns = c->packed->columns;
    if (columns && width == LANES) { /* k-means++ candidates */
        score_sparse_rows(1, columns, c, row_indices, count, panels, 1, slot, c->scores, LANES);
        return;
    }
    for (int64_t pos = 0; pos < width; pos += SPARSE_VECTORS * LANES) {
        const vreal *block = panels + pos / LANES;
#define SPARSE_CASE(n)                                                                                          \
    case n:                                                                                                     \
        score_sparse_rows(n, columns, c, row_indices, count, block, width / LANES, slot + pos, c->scores + pos, \
                          width);                                                                               \
        break;
        switch (min_int64(SPARSE_VECTORS, (width - pos) / LANES)) { EACH_SPARSE_WIDTH(SPARSE_CASE) }
    }
}
