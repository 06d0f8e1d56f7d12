/* Incremental sums of each cluster. They are relative to the cluster's center, which avoids cancellation. */
#include "exact_distances.h"

INLINE void add_fields(double *sums, double weight, double squared_distance) {
    sums[MW_COUNT] += weight > 0 ? 1 : -1;
    sums[MW_WEIGHT_SUM] += weight;
    sums[MW_INERTIA] += weight * squared_distance;
    sums[MW_ABS_WEIGHT_SUM] += fabs(weight);
    sums[MW_ABS_INERTIA] += fabs(weight) * squared_distance;
}

/* Adds weight * (row - center) to `sum`, and returns the per-lane sums of (row - center)^2. */
INLINE vreal add_dense_row(const int is_float32, const void *row, const double *center, int64_t d, double weight,
                           double *sum) {
    vreal squared_distance[2] = {0};
    int64_t j = 0;
    for (; j + 2 * LANES <= d; j += 2 * LANES) {
        UNROLL for (int v = 0; v < 2; v++) {
            const vreal e = load_features(is_float32, row, j + v * LANES, LANES) - load(center + j + v * LANES);
            store(sum + j + v * LANES, muladd(e, splat(weight), load(sum + j + v * LANES)));
            squared_distance[v] = muladd(e, e, squared_distance[v]);
        }
    }
    for (; j < d; j += LANES) {
        const int64_t count = min_int64(LANES, d - j);
        const vreal e = load_features(is_float32, row, j, count) - load_partial(center + j, count);
        store_partial(sum + j, muladd(e, splat(weight), load_partial(sum + j, count)), count);
        squared_distance[0] = muladd(e, e, squared_distance[0]);
    }
    return squared_distance[0] + squared_distance[1];
}

/* Scalar add_dense_row for d <= 4, because a masked store cannot be forwarded to the next row's load. */
INLINE double add_low_dimensional_row(const int is_float32, const void *row, const double *center, int64_t d,
                                      double weight, double *sum) {
    double squared_distance = 0;
    UNROLL for (int j = 0; j < 4; j++) {
        if (j == d) break;
        const double e = (is_float32 ? ((const float *)row)[j] : ((const double *)row)[j]) - center[j];
        sum[j] += weight * e;
        squared_distance += e * e;
    }
    return squared_distance;
}

INLINE void add_row(const int is_float32, const mw_sum_task *task, const void *view, int64_t row, int32_t cluster,
                    double weight, double *buffer) {
    const mw_rows *rows = task->rows;
    const int64_t d = rows->n_features;
    const double *center = task->centers.values + cluster * d;
    double squared_distance, *sums = task->sums + cluster * (MW_CLUSTER_FIELDS + d), *sum = sums + MW_CLUSTER_FIELDS;
    if (!rows->columns) {
        const double factor = rows->scales ? weight * rows->scales[row] : weight;
        for (int64_t pos = rows->indptr[row]; pos < rows->indptr[row + 1]; pos++)
            sum[rows->indices[pos]] += factor * rows->values[pos];
        compute_exact_distances(rows, &task->centers, row, NULL, &cluster, 1, buffer, &squared_distance);
    } else if (d <= 4) {
        squared_distance = add_low_dimensional_row(is_float32, view, center, d, weight, sum);
    } else {
        squared_distance = sum_lanes(add_dense_row(is_float32, view, center, d, weight, sum));
    }
    add_fields(sums, weight, squared_distance);
}

INLINE int is_in_shard(const mw_sum_task *task, int32_t cluster) {
    return ((cluster & task->shard_mask) == task->shard) & (cluster >= 0);
}

/* Returns the number of rows with positive weight that joined a cluster of the shard. */
INLINE int64_t move_rows(const int is_float32, const mw_sum_task *task, int64_t first, const int32_t *row_indices,
                         int64_t count, double *buffer) {
    int64_t n_moved = 0;
    const mw_rows *rows = task->rows;
    const prefetch_plan plan = plan_prefetch(rows);
    for (int64_t pos = 0; pos < count; pos += EXACT_BATCH) {
        const int64_t size = min_int64(EXACT_BATCH, count - pos);
        const void *view[EXACT_BATCH] = {0};
        if (rows->columns) view_exact_rows(is_float32, rows, first, row_indices + pos, size, buffer, view);
        for (int64_t i = 0; i < size; i++) {
            prefetch_row_ahead(plan, rows, first, row_indices, pos + i, count);
            const int64_t row = first + row_indices[pos + i];
            const double weight = rows->weights ? rows->weights[row] : 1;
            const int32_t from = task->summed_labels[row], to = task->labels[row];
            if (!task->shard_mask) task->summed_labels[row] = to;
            if (weight == 0) continue;
            if (is_in_shard(task, to)) add_row(is_float32, task, view[i], row, to, weight, buffer), n_moved++;
            if (is_in_shard(task, from)) add_row(is_float32, task, view[i], row, from, -weight, buffer);
        }
    }
    return n_moved;
}

/* Moves each row whose label changed from its old cluster's sums to its new cluster's. Contract: mw_sum_task. */
size_t VARIANT(update_cluster_sums)(void *argument, void *workspace) {
    mw_sum_task *task = argument;
    arena memory = {workspace, 0};
    double *buffer = alloc_exact_buffer(task->rows, &memory);
    int32_t *row_indices = ARENA_ALLOC(&memory, int32_t, 4 * MW_CHUNK);
    if (!workspace) return memory.used;

    task->n_moved = 0;
    for (int64_t first = 0; first < task->rows->n_rows; first += 4 * MW_CHUNK) {
        const int64_t size = min_int64(4 * MW_CHUNK, task->rows->n_rows - first);
        const int32_t *labels = task->labels + first, *summed_labels = task->summed_labels + first;
        int64_t count = 0, i = 0;
        for (; i + 2 * LANES <= size; i += 2 * LANES) {
            count += append_set_bits_n(row_indices + count, (int32_t)i,
                                       compare_words_unequal(labels + i, summed_labels + i), 2 * LANES);
        }
        for (; i < size; i++) {
            row_indices[count] = (int32_t)i;
            count += labels[i] != summed_labels[i];
        }
        if (task->shard_mask) {
            const int64_t n_changed = count;
            for (i = count = 0; i < n_changed; i++) {
                const int32_t row = row_indices[count] = row_indices[i];
                count += is_in_shard(task, labels[row]) | is_in_shard(task, summed_labels[row]);
            }
        }
        task->n_moved += is_row_major_as(task->rows, MW_FLOAT32) ? move_rows(1, task, first, row_indices, count, buffer)
                                                                 : move_rows(0, task, first, row_indices, count, buffer);
    }
    return 0;
}

INLINE vreal load_mean(const mw_move_task *task, const double *center, const double *sum, double weight_sum, int64_t j,
                       int64_t count) {
    const vreal ratio = load_partial(sum + j, count) / weight_sum;
    return task->sparse ? ratio : load_partial(center + j, count) + ratio;
}

static double move_center(const mw_move_task *task, double *center, double *sums) {
    const int64_t d = task->n_features;
    const double weight_sum = sums[MW_WEIGHT_SUM];
    double *sum = sums + MW_CLUSTER_FIELDS, inverse_norm = 1;
    if (sums[MW_COUNT] == 0) return 0;
    if (task->unit_length) {
        vreal squared_norm = splat(0);
        for (int64_t j = 0; j < d; j += LANES) {
            const vreal mean = load_mean(task, center, sum, weight_sum, j, min_int64(LANES, d - j));
            squared_norm = muladd(mean, mean, squared_norm);
        }
        /* If the mean is zero, every direction is optimal, so keep the center. */
        if (!(sum_lanes(squared_norm) > 0x1p-90)) return 0;
        inverse_norm = 1 / sqrt(sum_lanes(squared_norm));
    }
    vreal squared_distance = splat(0), cross = splat(0);
    for (int64_t j = 0; j < d; j += LANES) {
        const int64_t count = min_int64(LANES, d - j);
        const vreal old = load_partial(center + j, count), total = load_partial(sum + j, count);
        vreal updated = load_mean(task, center, sum, weight_sum, j, count) * inverse_norm;
        if (task->round_to_float) updated = __builtin_convertvector(__builtin_convertvector(updated, vfloat), vreal);
        const vreal shift = updated - old;
        squared_distance = muladd(shift, shift, squared_distance);
        cross = muladd(shift, task->sparse ? muladd(old, splat(-weight_sum), total) : total, cross);
        store_partial(center + j, updated, count);
        if (!task->sparse) store_partial(sum + j, muladd(shift, splat(-weight_sum), total), count);
    }
    sums[MW_INERTIA] += weight_sum * sum_lanes(squared_distance) - 2 * sum_lanes(cross);
    sums[MW_ABS_INERTIA] += weight_sum * sum_lanes(squared_distance);
    return sqrt(sum_lanes(squared_distance));
}

/* The update step of Lloyd's algorithm. Contract: mw_move_task. */
size_t VARIANT(move_centers)(void *argument, void *workspace) {
    const mw_move_task *task = argument;
    const int64_t d = task->n_features;
    for (int64_t c = task->first; workspace && c < task->last; c++) {
        task->shifts[c] = move_center(task, task->centers + c * d, task->sums + c * (MW_CLUSTER_FIELDS + d));
    }
    return 0;
}
