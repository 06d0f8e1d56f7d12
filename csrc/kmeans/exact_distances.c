/* Exact squared distances and row norms, in float64. */
#include <float.h>

#include "exact_distances.h"

/* Per-lane sums of (row - center)^2. */
INLINE vreal sum_squared_differences(const int is_float32, const void *row, const double *center, int64_t d) {
    vreal sum = splat(0);
    int64_t j = 0;
    if (d >= 4 * LANES) {
        vreal partial[4] = {0};
        for (; j + 4 * LANES <= d; j += 4 * LANES) {
            UNROLL for (int v = 0; v < 4; v++) {
                const vreal e = load_features(is_float32, row, j + v * LANES, LANES) - load(center + j + v * LANES);
                partial[v] = muladd(e, e, partial[v]);
            }
        }
        sum = (partial[0] + partial[1]) + (partial[2] + partial[3]);
    }
    for (; j + LANES <= d; j += LANES) {
        const vreal e = load_features(is_float32, row, j, LANES) - load(center + j);
        sum = muladd(e, e, sum);
    }
    if (j < d) {
        const vreal e = load_features(is_float32, row, j, d - j) - load_partial(center + j, d - j);
        sum = muladd(e, e, sum);
    }
    return sum;
}

INLINE void compute_dense_distances(const int is_float32, const mw_rows *rows, const double *centers, int64_t first,
                                    const int32_t *row_indices, const int32_t *labels, int64_t count, double *buffer,
                                    double *squared_distances) {
    const int64_t d = rows->n_features;
    const prefetch_plan plan = plan_prefetch(rows);
    vreal lanes[EXACT_BATCH];
    for (int64_t pos = 0; pos < count; pos += EXACT_BATCH) {
        const int64_t size = min_int64(EXACT_BATCH, count - pos);
        const void *view[EXACT_BATCH];
        view_exact_rows(is_float32, rows, row_indices ? first : first + pos, row_indices ? row_indices + pos : NULL,
                        size, buffer, view);
        for (int64_t i = 0; i < size; i++) {
            prefetch_row_ahead(plan, rows, first, row_indices, pos + i, count);
            lanes[i] = sum_squared_differences(is_float32, view[i], centers + labels[pos + i] * d, d);
        }
        for (int64_t i = size; i % LANES; i++) lanes[i] = splat(0);
        for (int64_t i = 0; i < size; i += LANES) {
            store_partial(squared_distances + pos + i, reduce_vectors(lanes + i, vadd), min_int64(LANES, size - i));
        }
    }
}

static double compute_sparse_distance(const mw_rows *rows, const mw_centers *centers, int64_t row, int32_t label,
                                      double *buffer) {
    const int64_t d = rows->n_features;
    const double *center = centers->values + label * d, scale = rows->scales ? rows->scales[row] : 1;
    double stored_distance = 0, stored_center_norm = 0;
    for (int64_t pos = rows->indptr[row]; pos < rows->indptr[row + 1]; pos++) {
        const double value = center[rows->indices[pos]], e = rows->values[pos] * scale - value;
        stored_distance += e * e;
        stored_center_norm += value * value;
    }
    const double squared_distance = stored_distance + (centers->norms[label] - stored_center_norm);
    if (squared_distance >= 0x1p-16 * centers->norms[label]) return squared_distance;

    /* The subtraction has canceled too many digits, so compute the distance from the densified row. */
    const double *dense;
    view_rows(rows, row, NULL, 1, buffer, &dense);
    return sum_lanes(sum_squared_differences(0, dense, center, d));
}

void compute_exact_distances(const mw_rows *rows, const mw_centers *centers, int64_t first, const int32_t *row_indices,
                             const int32_t *labels, int64_t count, double *buffer, double *squared_distances) {
    if (!rows->columns) {
        for (int64_t i = 0; i < count; i++) {
            squared_distances[i] =
                compute_sparse_distance(rows, centers, first + (row_indices ? row_indices[i] : i), labels[i], buffer);
        }
    } else if (is_row_major_as(rows, MW_FLOAT32)) {
        compute_dense_distances(1, rows, centers->values, first, row_indices, labels, count, buffer, squared_distances);
    } else {
        compute_dense_distances(0, rows, centers->values, first, row_indices, labels, count, buffer, squared_distances);
    }
}

/* Computes the exact squared distance of each (row, center) pair. Contract: mw_distance_task. */
size_t VARIANT(compute_squared_distances)(void *argument, void *workspace) {
    const mw_distance_task *task = argument;
    arena memory = {workspace, 0};
    double *buffer = alloc_exact_buffer(task->rows, &memory);
    if (workspace)
        compute_exact_distances(task->rows, &task->centers, 0, task->row_indices, task->labels, task->count, buffer,
                                task->squared_distances);
    return memory.used;
}

INLINE double sum_scaled_squares(const double *values, int64_t count, double scale) {
    vreal sum = splat(0);
    for (int64_t j = 0; j < count; j += LANES) {
        const vreal x = load_partial(values + j, min_int64(LANES, count - j)) * scale;
        sum = muladd(x, x, sum);
    }
    return sum_lanes(sum);
}

static double compute_inverse_norm(const double *values, int64_t count) {
    double scale = 1, squared_norm = sum_scaled_squares(values, count, 1);
    if (squared_norm < 0x1p-900 || squared_norm > DBL_MAX) {
        scale = squared_norm < 1 ? 0x1p600 : 0x1p-600;
        squared_norm = sum_scaled_squares(values, count, scale);
    }
    if (!(squared_norm <= DBL_MAX)) return NAN;
    return squared_norm > 0 ? scale / sqrt(squared_norm) : 0;
}

/* Computes the reciprocal of each row's Euclidean norm. Contract: mw_norm_task. */
size_t VARIANT(compute_inverse_norms)(void *argument, void *workspace) {
    const mw_norm_task *task = argument;
    const mw_rows *rows = task->rows;
    arena memory = {workspace, 0};
    double *buffer = alloc_exact_buffer(rows, &memory);
    if (!workspace) return memory.used;

    for (int64_t pos = 0; pos < rows->n_rows; pos += EXACT_BATCH) {
        const int64_t size = min_int64(EXACT_BATCH, rows->n_rows - pos);
        const double *view[EXACT_BATCH];
        if (rows->columns) view_rows(rows, pos, NULL, size, buffer, view);
        for (int64_t i = 0; i < size; i++) {
            const int64_t *start = rows->columns ? NULL : rows->indptr + pos + i;
            task->out[pos + i] = start ? compute_inverse_norm(rows->values + start[0], start[1] - start[0])
                                       : compute_inverse_norm(view[i], rows->n_features);
        }
    }
    return 0;
}
