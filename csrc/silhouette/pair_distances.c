/* Sums of pairwise distances by cluster. The queries are SIMD lanes, and all other rows are broadcast. */
#include "../kmeans/panel_distances.h"
#include "../workspace.h"
#include "tasks.h"

enum { RUN_ROWS = 128 }; /* rows that are summed in the kernel's precision before the sum is added in float64 */

typedef struct {
    int64_t n_vectors;
    vreal *panels, *weights, *run_sums;
} query_block;

typedef struct {
    const real *points[POINT_BATCH];
    real weights[POINT_BATCH];
    vreal sums[POINT_BATCH];
} point_batch;

INLINE void add_vectors(const mw_metric metric, const int n_vectors, const query_block *queries, int64_t first,
                        int64_t d, point_batch *batch) {
    vreal distances[POINT_BATCH][PANEL_VECTORS];
    const vreal *x = queries->panels + first / PANEL_VECTORS * PANEL_VECTORS * d + first % PANEL_VECTORS;
    compute_panel_distances(metric == MW_MANHATTAN, n_vectors, x, batch->points, d, distances);
    UNROLL for (int u = 0; u < n_vectors; u++) {
        vreal sum = queries->run_sums[first + u];
        UNROLL for (int p = 0; p < POINT_BATCH; p++) {
            const vreal distance = metric == MW_EUCLIDEAN ? vsqrt(distances[p][u]) : distances[p][u];
            sum = muladd(distance, splat(batch->weights[p]), sum);
            batch->sums[p] = muladd(distance, queries->weights[first + u], batch->sums[p]);
        }
        queries->run_sums[first + u] = sum;
    }
}

INLINE void add_run(const mw_metric metric, const mw_pair_distance_task *task, const query_block *queries,
                    int64_t start, int64_t stop) {
    const mw_rows *rows = task->rows;
    for (int64_t first = start; first < stop; first += POINT_BATCH) {
        point_batch batch;
        UNROLL for (int p = 0; p < POINT_BATCH; p++) {
            batch.points[p] = (const real *)get_row_address(rows, min_int64(first + p, stop - 1));
            batch.weights[p] = first + p >= stop ? 0 : rows->weights ? (real)rows->weights[first + p] : 1;
            batch.sums[p] = splat(0);
        }
        int64_t v = 0;
        for (; v + PANEL_VECTORS <= queries->n_vectors; v += PANEL_VECTORS)
            add_vectors(metric, PANEL_VECTORS, queries, v, rows->n_features, &batch);
        for (; v < queries->n_vectors; v++) add_vectors(metric, 1, queries, v, rows->n_features, &batch);
        UNROLL for (int p = 0; p < POINT_BATCH; p++) {
            if (first + p < stop) task->sums[first + p] = sum_lanes(batch.sums[p]);
        }
    }
}

/* Contract: mw_pair_distance_task. */
size_t VARIANT(sum_pair_distances)(void *argument, void *workspace) {
    const mw_pair_distance_task *task = argument;
    const mw_rows *rows = task->rows;
    const int64_t n = task->n_queries, d = rows->n_features, n_padded = round_up(n, PANEL_ROWS);
    arena memory = {workspace, 0};
    query_block queries = {.n_vectors = round_up(n, LANES) / LANES};
    queries.panels = ARENA_ALLOC(&memory, vreal, n_padded / LANES * d);
    queries.weights = ARENA_ALLOC(&memory, vreal, n_padded / LANES);
    queries.run_sums = ARENA_ALLOC(&memory, vreal, n_padded / LANES);
    double *cluster_sums = ARENA_ALLOC(&memory, double, n_padded);
    if (!workspace) return memory.used;

    for (int64_t first = 0; first < n; first += PANEL_ROWS)
        load_row_panel(rows, first, min_int64(PANEL_ROWS, n - first), NULL, queries.panels + first / LANES * d);
    for (int64_t i = 0; i < n_padded; i++)
        ((real *)queries.weights)[i] = i >= n ? 0 : rows->weights ? (real)rows->weights[i] : 1;
    for (int64_t i = 0; i < n; i++) task->nearest[i] = INFINITY;

    for (int64_t c = 0; c < task->n_clusters; c++) {
        memset(cluster_sums, 0, (size_t)n_padded * sizeof(double));
        for (int64_t start = c ? task->ends[c - 1] : 0; start < task->ends[c]; start += RUN_ROWS) {
            const int64_t stop = min_int64(start + RUN_ROWS, task->ends[c]);
            memset(queries.run_sums, 0, (size_t)queries.n_vectors * sizeof(vreal));
            if (task->metric == MW_EUCLIDEAN) add_run(MW_EUCLIDEAN, task, &queries, start, stop);
            else if (task->metric == MW_MANHATTAN) add_run(MW_MANHATTAN, task, &queries, start, stop);
            else add_run(MW_SQUARED_EUCLIDEAN, task, &queries, start, stop);
            for (int64_t v = 0; v < queries.n_vectors; v++)
                add_to_doubles(cluster_sums + v * LANES, queries.run_sums[v], LANES);
        }
        if (c == 0) memcpy(task->sums, cluster_sums, (size_t)n * sizeof(double));
        for (int64_t i = 0; c && i < n; i++) {
            const double mean = cluster_sums[i] / task->weight_sums[c];
            task->nearest[i] = mean < task->nearest[i] ? mean : task->nearest[i];
        }
    }
    return 0;
}
