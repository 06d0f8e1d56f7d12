/* The few cheapest centers of each row, on which prices can be tried without computing distances. */
#include "../kmeans/exact_distances.h"
#include "../kmeans/panel_distances.h"
#include "tasks.h"

INLINE void insert_center(const int length, vreal *costs, vint *indices, vreal cost, int64_t center) {
    vint index = splat_int((lane_int)center);
    UNROLL for (int rank = 0; rank < length; rank++) {
        const vmask is_lower = less_than(cost, costs[rank]);
        const vreal higher = vmax(costs[rank], cost);
        const vint higher_index = blend_int(is_lower, indices[rank], index);
        costs[rank] = vmin(cost, costs[rank]), indices[rank] = blend_int(is_lower, index, indices[rank]);
        cost = higher, index = higher_index;
    }
}

/* `priced` is k x PANEL_VECTORS. */
INLINE void write_shortlists(const int length, const mw_shortlist_task *task, const vreal *priced, int64_t first,
                             int64_t count) {
    const int64_t n = task->costs.rows->n_rows;
    for (int64_t u = 0; u * LANES < count; u++) {
        vreal costs[MW_SHORTLIST];
        vint indices[MW_SHORTLIST];
        UNROLL for (int rank = 0; rank < length; rank++) costs[rank] = splat(INFINITY), indices[rank] = splat_int(0);
        for (int64_t c = 0; c < task->costs.centers.n_centers; c++) {
            const vreal cost = priced[c * PANEL_VECTORS + u];
            /* After many centers, few are among the cheapest, and the branch is predictable. */
            if (c < 8 * LANES * length || mask_to_bits(less_than(cost, costs[length - 1])))
                insert_center(length, costs, indices, cost, c);
        }
        UNROLL for (int rank = 0; rank < length; rank++) {
            for (int64_t lane = 0; lane < min_int64(LANES, count - u * LANES); lane++) {
                const int64_t row = first + u * LANES + lane;
                task->indices[rank * n + row] = (int32_t)indices[rank][lane];
                if (rank) task->gaps[(rank - 1) * n + row] = (float)(costs[rank][lane] - costs[0][lane]);
            }
        }
    }
}

/* Contract: mw_shortlist_task. */
size_t VARIANT(fill_shortlists)(void *argument, void *workspace) {
    const mw_shortlist_task *task = argument;
    const mw_rows *rows = task->costs.rows;
    const int64_t k = task->costs.centers.n_centers, d = rows->n_features, dense_d = rows->columns ? d : 0;
    arena memory = {workspace, 0};
    vreal *x = ARENA_ALLOC(&memory, vreal, dense_d * PANEL_VECTORS);
    vreal *priced = ARENA_ALLOC(&memory, vreal, round_up(k, POINT_BATCH) * PANEL_VECTORS);
    real *centers = ARENA_ALLOC(&memory, real, k * dense_d), *prices = ARENA_ALLOC(&memory, real, k + POINT_BATCH);
    real *buffer = ARENA_ALLOC(&memory, real, rows->columns ? get_view_size(rows, PANEL_ROWS) : 0);
    double *exact_buffer = alloc_exact_buffer(rows, &memory);
    if (!workspace) return memory.used;

    for (int64_t i = 0; i < k * dense_d; i++) centers[i] = (real)task->costs.centers.values[i];
    for (int64_t c = 0; c < k + POINT_BATCH; c++) prices[c] = c < k ? (real)task->prices[c] : 0;
    for (int64_t first = 0; first < rows->n_rows; first += PANEL_ROWS) {
        const int64_t count = min_int64(PANEL_ROWS, rows->n_rows - first);
        real factors[PANEL_ROWS];
        for (int64_t i = 0; i < PANEL_ROWS; i++)
            factors[i] = (real)(task->costs.cost_scale * (rows->weights && i < count ? rows->weights[first + i] : 1));
        if (rows->columns) {
            load_row_panel(rows, first, count, buffer, x);
            for (int64_t c = 0; c < k; c += POINT_BATCH) {
                const real *points[POINT_BATCH];
                vreal squared[POINT_BATCH][PANEL_VECTORS];
                UNROLL for (int p = 0; p < POINT_BATCH; p++) points[p] = centers + min_int64(c + p, k - 1) * d;
                compute_panel_distances(0, PANEL_VECTORS, x, points, d, squared);
                UNROLL for (int i = 0; i < POINT_BATCH * PANEL_VECTORS; i++) {
                    const int p = i / PANEL_VECTORS, u = i % PANEL_VECTORS;
                    priced[c * PANEL_VECTORS + i] =
                        muladd(squared[p][u], load(factors + u * LANES), splat(prices[c + p]));
                }
            }
        } else {
            for (int32_t c = 0; c < k; c++) {
                int32_t labels[PANEL_ROWS];
                double squared[PANEL_ROWS] = {0};
                for (int64_t i = 0; i < count; i++) labels[i] = c;
                compute_exact_distances(rows, &task->costs.centers, first, NULL, labels, count, exact_buffer, squared);
                for (int64_t i = 0; i < PANEL_ROWS; i++)
                    ((real *)priced)[c * PANEL_ROWS + i] = (real)squared[i] * factors[i] + prices[c];
            }
        }
        if (task->length == 2) write_shortlists(2, task, priced, first, count);
        else write_shortlists(MW_SHORTLIST, task, priced, first, count);
    }
    return 0;
}

#if MW_BITS == 32
/* Contract: mw_selection_task. */
size_t VARIANT(select_from_shortlists)(void *argument, void *workspace) {
    const mw_selection_task *task = argument;
    const int64_t n = task->n_rows;
    if (!workspace) return 0;

    const int32_t *restrict indices = task->indices;
    const float *restrict gaps = task->gaps, *restrict changes = task->price_changes;
    int32_t *restrict labels = task->labels;
    for (int64_t row = 0; row < n; row++) {
        int32_t label = indices[row];
        float best = changes[label];
        UNROLL for (int rank = 1; rank < MW_SHORTLIST; rank++) {
            const int32_t center = indices[rank * n + row];
            const float cost = gaps[(rank - 1) * n + row] + changes[center];
            label ^= (label ^ center) & -(cost < best);
            best = cost < best ? cost : best;
        }
        labels[row] = label;
    }
    for (int64_t row = 0; row < n; row++) task->sizes[labels[row]] += task->weights ? task->weights[row] : 1;
    return 0;
}
#endif
