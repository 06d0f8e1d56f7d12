/* All pairwise distances between rows and centers. Dense rows reuse the scoring kernel for spherical Gaussians. */
#include "../gaussian/densities.h"
#include "exact_distances.h"

/* Computes the distances from direct differences, in the kernel's precision. Contract: mw_transform_task. */
size_t VARIANT(transform_dense)(void *argument, void *workspace) {
    mw_transform_task *task = argument;
    const mw_rows *rows = task->rows;
    const int64_t k = task->centers.n_centers;
    arena memory = {workspace, 0};
    vreal *x = ARENA_ALLOC(&memory, vreal, rows->n_features * PANEL_VECTORS);
    vreal *scores = ARENA_ALLOC(&memory, vreal, k * PANEL_VECTORS);
    real *buffer = ARENA_ALLOC(&memory, real, get_view_size(rows, PANEL_ROWS));
    if (!workspace) return memory.used;

    vreal zero_if_finite = splat(0);
    for (int64_t first = 0; first < rows->n_rows; first += PANEL_ROWS) {
        const int64_t count = min_int64(PANEL_ROWS, rows->n_rows - first);
        load_row_panel(rows, first, count, buffer, x);
        score_row_panels(task->gaussians, x, 1, NULL, scores);
        for (int64_t i = 0; i < k * PANEL_VECTORS; i++) {
            const vreal half_squared_distance = 0 - scores[i];
            scores[i] = task->cosine ? half_squared_distance : vsqrt(half_squared_distance + half_squared_distance);
            zero_if_finite += scores[i] * 0;
        }
        store_row_panel(scores, k, count, (real *)task->out + first * k);
    }
    task->all_finite = sum_lanes(zero_if_finite) == 0;
    return 0;
}

#if MW_BITS == 64
/* Computes the distances from the expansion |x|^2 + |c|^2 - 2 x.c. Contract: mw_transform_task. */
size_t VARIANT(transform_sparse)(void *argument, void *workspace) {
    mw_transform_task *task = argument;
    const mw_rows *rows = task->rows;
    const int64_t k = task->centers.n_centers;
    arena memory = {workspace, 0};
    double *buffer = alloc_exact_buffer(rows, &memory);
    if (!workspace) return memory.used;

    vreal zero_if_finite = splat(0);
    for (int64_t row = 0; row < rows->n_rows; row++) {
        const double scale = rows->scales ? rows->scales[row] : 1;
        double *restrict out = (double *)task->out + row * k, squared_norm = 0;
        memcpy(out, task->centers.norms, (size_t)k * sizeof(double));
        for (int64_t pos = rows->indptr[row]; pos < rows->indptr[row + 1]; pos++) {
            const double value = rows->values[pos] * scale, *restrict centers =
                                                                task->by_feature + rows->indices[pos] * k;
            squared_norm += value * value;
            for (int64_t c = 0; c < k; c++) out[c] -= 2 * value * centers[c];
        }
        for (int64_t first = 0; first < k; first += LANES) {
            const int64_t count = min_int64(LANES, k - first);
            vreal squared_distances = load_partial(out + first, count) + squared_norm;
            /* If the expansion has canceled, recompute the distance from direct differences. */
            for (unsigned bits = mask_to_bits(less_than(squared_distances, splat(0x1p-16 * squared_norm))); bits;
                 bits &= bits - 1) {
                const int32_t lane = __builtin_ctz(bits), center = (int32_t)first + lane;
                double squared_distance;
                compute_exact_distances(rows, &task->centers, row, NULL, &center, 1, buffer, &squared_distance);
                squared_distances[lane] = squared_distance;
            }
            zero_if_finite += squared_distances * 0;
            store_partial(out + first, task->cosine ? squared_distances / 2 : vsqrt(squared_distances), count);
        }
    }
    task->all_finite = sum_lanes(zero_if_finite) == 0;
    return 0;
}
#endif
