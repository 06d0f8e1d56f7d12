/* Feature counts by class, fused with input validation. */
#include "encoding.h"

INLINE vreal count_dense_row(const mw_features *features, const double *x, int64_t d, double weight, double *counts,
                             vreal minimum) {
    int64_t j = 0;
    for (; j + LANES <= d; j += LANES) {
        const vreal value = encode_dense(features, x, j, LANES);
        minimum = vmin(value, minimum);
        store(counts + j, muladd(value, splat(weight), load(counts + j)));
    }
    if (j < d) {
        const vreal value = encode_dense(features, x, j, d - j);
        minimum = vmin(value, minimum);
        /* Scalar stores, because a masked store cannot be forwarded to the next row's load. */
        UNROLL for (int lane = 0; lane < LANES - 1; lane++) {
            if (j + lane < d) counts[j + lane] += weight * value[lane];
        }
    }
    return minimum;
}

/* Accumulates the weighted, encoded rows by class. Contract: mw_count_task. */
size_t VARIANT(count_features)(void *argument, void *workspace) {
    mw_count_task *task = argument;
    const mw_rows *rows = task->rows;
    const mw_features features = task->features;
    const int64_t d = rows->n_features, k = task->n_classes;
    arena memory = {workspace, 0};
    double *buffer = alloc_view_buffer(rows, &memory);
    if (!workspace) return memory.used;

    const double *view[VIEW_BATCH];
    vreal minimum = splat(0);
    int has_negative = 0;
    for (int64_t i = 0; i < rows->n_rows; i++) {
        const double weight = rows->weights ? rows->weights[i] : 1;
        double *restrict counts = task->counts + task->labels[i];
        if (!rows->columns) {
            for (int64_t pos = rows->indptr[i]; pos < rows->indptr[i + 1]; pos++) {
                const double value = encode_value(&features, rows->values[pos]);
                has_negative |= value < 0;
                counts[rows->indices[pos] * k] += weight * value;
            }
            continue;
        }
        const double *x = get_next_row(rows, i, buffer, view);
        if (features.encoding != MW_CODES) {
            minimum = count_dense_row(&features, x, d, weight, task->counts + task->labels[i] * d, minimum);
            continue;
        }
        for (int64_t j = 0; j < d; j++) {
            const int64_t entry = get_code_entry(features.entry_offsets, j, x[j]);
            if (entry >= 0) counts[entry * k] += weight;
        }
    }
    task->has_negative = has_negative || mask_to_bits(less_than(minimum, splat(0)));
    return 0;
}

/* Validates categorical codes and finds the maximum of each feature. Contract: mw_max_codes_task. */
size_t VARIANT(find_max_codes)(void *argument, void *workspace) {
    mw_max_codes_task *task = argument;
    const mw_rows *rows = task->rows;
    const int64_t d = rows->n_features;
    arena memory = {workspace, 0};
    double *buffer = alloc_view_buffer(rows, &memory), *max_codes = ARENA_ALLOC(&memory, double, d);
    if (!workspace) return memory.used;

    const double *view[VIEW_BATCH];
    /* Every float64 from 2^52 up is an integer, so adding and subtracting 2^52 rounds a smaller value. */
    const vreal min_integer_only = splat(0x1p52);
    memset(max_codes, 0, (size_t)round_up(d, LANES) * sizeof(double));
    memcpy(max_codes, task->max_codes, (size_t)d * sizeof(double));
    task->invalid_row = task->invalid_feature = -1;
    for (int64_t i = 0; i < rows->n_rows; i++) {
        const double *row = get_next_row(rows, i, buffer, view);
        for (int64_t j = 0; j < d; j += LANES) {
            const vreal x = load_partial(row + j, min_int64(LANES, d - j));
            const vreal clamped = vmin(min_integer_only, x);
            const vreal fraction = (clamped + min_integer_only) - min_integer_only - clamped;
            const vmask infinite = less_than(splat(0x1.fffffffffffffp1023), x);
            const unsigned invalid_bits =
                mask_to_bits(less_than(x, splat(0)) | less_than(splat(0), fraction * fraction) | infinite);
            if (invalid_bits) {
                task->invalid_row = i, task->invalid_feature = j + __builtin_ctz(invalid_bits);
                return 0;
            }
            if (!rows->weights || rows->weights[i] > 0) store(max_codes + j, vmax(x, load(max_codes + j)));
        }
    }
    memcpy(task->max_codes, max_codes, (size_t)d * sizeof(double));
    return 0;
}
