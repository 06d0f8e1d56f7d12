/* Nearest-center assignment, vectorized over rows. For small k and d, this costs less than quantizing the rows. */
#include <float.h>

#include "../tiles.h"
#include "exact_distances.h"

enum { BATCH = 4 }; /* centers per register block */

typedef struct {
    vreal best[PANEL_VECTORS], second[PANEL_VECTORS];
    vint label[PANEL_VECTORS];
} top_two;

INLINE void update_top_two(const int count, const vreal *x, const real *centers, int64_t d, int64_t first, top_two *s) {
    vreal squared_distance[BATCH][PANEL_VECTORS] = {{{0}}};
    for (int64_t j = 0; j < d; j++) {
        UNROLL for (int c = 0; c < count; c++) {
            UNROLL for (int u = 0; u < PANEL_VECTORS; u++) {
                const vreal e = x[j * PANEL_VECTORS + u] - centers[(first + c) * d + j];
                squared_distance[c][u] = muladd(e, e, squared_distance[c][u]);
            }
        }
    }
    UNROLL for (int c = 0; c < count; c++) {
        UNROLL for (int u = 0; u < PANEL_VECTORS; u++) {
            s->label[u] =
                blend_int(less_than(squared_distance[c][u], s->best[u]), splat_int((lane_int)(first + c)), s->label[u]);
            s->second[u] = vmin(vmax(squared_distance[c][u], s->best[u]), s->second[u]);
            s->best[u] = vmin(squared_distance[c][u], s->best[u]);
        }
    }
}

/* Computes all distances in the kernel's precision, and reranks the rows whose two nearest centers are within
 * rounding error. Contract: mw_direct_task. */
size_t VARIANT(assign_direct)(void *argument, void *workspace) {
    mw_direct_task *task = argument;
    const mw_rows *rows = task->rows;
    const int64_t k = task->centers.n_centers, d = rows->n_features;
    arena memory = {workspace, 0};
    vreal *x = ARENA_ALLOC(&memory, vreal, d * PANEL_VECTORS);
    real *centers = ARENA_ALLOC(&memory, real, k * d);
    real *buffer = ARENA_ALLOC(&memory, real, get_view_size(rows, PANEL_ROWS));
    int32_t *zero_indices = ARENA_ALLOC(&memory, int32_t, k), *center_indices = ARENA_ALLOC(&memory, int32_t, k);
    double *squared_distances = ARENA_ALLOC(&memory, double, k), *exact_buffer = alloc_exact_buffer(rows, &memory);
    if (!workspace) return memory.used;

    for (int64_t i = 0; i < k * d; i++) centers[i] = (real)task->centers.values[i];
    for (int32_t c = 0; c < k; c++) zero_indices[c] = 0, center_indices[c] = c;
    /* Both this squared distance and the exact one have at most d + 2 rounding errors, plus underflow. */
    const vreal margin = splat(1 + (real)(d + 4) * 4 * (MW_BITS == 32 ? FLT_EPSILON : (real)DBL_EPSILON));
    const vreal underflow = splat((real)d * (MW_BITS == 32 ? FLT_MIN : (real)DBL_MIN));
    task->all_finite = 1;
    for (int64_t first = 0; first < rows->n_rows; first += PANEL_ROWS) {
        const int64_t count = min_int64(PANEL_ROWS, rows->n_rows - first);
        top_two s;
        UNROLL for (int u = 0; u < PANEL_VECTORS; u++) {
            s.best[u] = s.second[u] = splat(INFINITY);
            s.label[u] = splat_int(0);
        }
        load_row_panel(rows, first, count, buffer, x);
        int64_t c = 0;
        for (; c + BATCH <= k; c += BATCH) update_top_two(BATCH, x, centers, d, c, &s);
        if (k & 2) update_top_two(2, x, centers, d, c, &s);
        if (k & 1) update_top_two(1, x, centers, d, k - 1, &s);

        uint64_t needs_rerank = 0;
        lane_int labels[PANEL_ROWS];
        UNROLL for (int u = 0; u < PANEL_VECTORS; u++) {
            const unsigned decided_bits = mask_to_bits(less_than(muladd(s.best[u], margin, underflow), s.second[u]));
            needs_rerank |= (uint64_t)(~decided_bits & ALL_LANES) << u * LANES;
            store_int(labels + u * LANES, s.label[u]);
        }
        for (; needs_rerank; needs_rerank &= needs_rerank - 1) {
            const int row = __builtin_ctzll(needs_rerank);
            if (row >= count) break;
            compute_exact_distances(rows, &task->centers, first + row, zero_indices, center_indices, k, exact_buffer,
                                    squared_distances);
            labels[row] = 0;
            for (c = 1; c < k; c++)
                labels[row] = squared_distances[c] < squared_distances[labels[row]] ? (lane_int)c : labels[row];
            task->all_finite &= squared_distances[labels[row]] < INFINITY;
        }
        for (int64_t i = 0; i < count; i++) task->labels[first + i] = (int32_t)labels[i];
    }
    return 0;
}
