/* Reads the rows of mw_row_groups in batches, as float32 residuals in scaled units. */
#ifndef MW_ROW_GROUPS_H
#define MW_ROW_GROUPS_H

#include "../tiles.h"
#include "quantize.h"

enum { PREFETCH_BYTES = 256 }; /* of each row, two batches ahead */

/* Float32 rows are read without copying. Others are converted to scaled units first, so their origin is 0. */
typedef struct {
    const mw_row_groups *groups;
    int64_t n_features, stride, prefetch_bytes;
    void *buffer;
    float *converted; /* LANES x stride, or NULL */
    float *origin, scale;
    const float *rows[LANES]; /* past the end of the batch, the last row is repeated */
    float weights[LANES];     /* negative for a row that is removed, and 0 past the end of the batch */
} row_batch;

INLINE row_batch alloc_row_batch(const mw_row_groups *groups, arena *memory) {
    const mw_rows *rows = groups->rows;
    const int64_t d = rows->n_features;
    const int is_zero_copy = is_row_major_as(rows, MW_FLOAT32) && groups->params->float_origin;
    row_batch batch = {.groups = groups, .n_features = d, .stride = round_up(d, MW_ROW_PADDING), .scale = 1};
    batch.prefetch_bytes = rows->is_row_major ? d * get_type_size(rows->columns[0].type) : 0;
    batch.origin = ARENA_ALLOC(memory, float, batch.stride);
    if (!is_zero_copy) {
        batch.buffer = ARENA_ALLOC(memory, double, LANES * d);
        batch.converted = ARENA_ALLOC(memory, float, LANES * batch.stride);
    }
    if (!memory->start) return batch;
    memset(batch.origin, 0, (size_t)batch.stride * sizeof(float));
    if (is_zero_copy) {
        memcpy(batch.origin, groups->params->float_origin, (size_t)d * sizeof(float));
        batch.scale = (float)groups->params->scale;
    }
    return batch;
}

INLINE int32_t get_row_index(const mw_row_groups *groups, int64_t entry) {
    const int32_t index = groups->row_indices[entry];
    return index < 0 ? ~index : index;
}

/* Returns the address of the row of `entry`, or of the last entry if there are fewer. The rows must be row-major. */
INLINE const char *get_entry_address(const mw_row_groups *groups, int64_t entry) {
    return get_row_address(groups->rows, get_row_index(groups, min_int64(entry, groups->offsets[groups->n_groups] - 1)));
}

/* Reads entries [first, first + count), where 0 < count <= LANES. */
INLINE void read_row_batch(row_batch *batch, int64_t first, int64_t count) {
    const mw_row_groups *groups = batch->groups;
    const double *weights = groups->rows->weights;
    int32_t indices[LANES];
    const vint entries = (vint)load_partial((const float *)groups->row_indices + first, count), signs = entries >> 31;
    const vmask is_present = less_than(to_real(lane_indices()), splat((float)count));
    const int32_t last_index = get_row_index(groups, first + count - 1);
    store_int(indices, blend_int(is_present, entries ^ signs, splat_int(last_index)));
    store(batch->weights, blend(is_present, to_real(signs | 1), splat(0)));
    for (int64_t i = 0; weights && i < count; i++) batch->weights[i] *= (float)(weights[indices[i]] * groups->weight_scale);
    if (batch->prefetch_bytes && first + 3 * LANES <= groups->offsets[groups->n_groups]) {
        /* The hardware prefetcher fetches the rest of a row. */
        UNROLL for (int i = 0; i < LANES; i++) {
            const char *row = get_row_address(groups->rows, get_row_index(groups, first + 2 * LANES + i));
            prefetch(row, min_int64(batch->prefetch_bytes, PREFETCH_BYTES));
        }
    }
    if (!batch->converted) {
        UNROLL for (int i = 0; i < LANES; i++) batch->rows[i] = (const float *)get_row_address(groups->rows, indices[i]);
        return;
    }
    (groups->params->float_origin ? VARIANT_OF(center_rows, 32) : VARIANT_OF(center_rows, 64))(
        groups->params, groups->rows, 0, indices, count, batch->buffer, batch->converted, batch->stride);
    UNROLL for (int i = 0; i < LANES; i++) batch->rows[i] = batch->converted + min_int64(i, count - 1) * batch->stride;
}

/* Sets block[i] to features [j, j + LANES) of row i minus `center`. Features past the last are 0. */
INLINE void load_residual_block(const row_batch *batch, const float *center, int64_t j, vreal *block) {
    const vreal origin = load(batch->origin + j), scale = splat(batch->scale), shift = -load(center + j);
    if (j + LANES <= batch->n_features || batch->converted) {
        UNROLL for (int i = 0; i < LANES; i++) block[i] = muladd(load(batch->rows[i] + j) - origin, scale, shift);
    } else {
        UNROLL for (int i = 0; i < LANES; i++)
            block[i] = muladd(load_partial(batch->rows[i] + j, batch->n_features - j) - origin, scale, shift);
    }
}

/* `stride` is a multiple of MW_ROW_PADDING. */
INLINE float compute_squared_distance(const float *a, const float *b, int64_t stride) {
    enum { N_SUMS = MW_ROW_PADDING / LANES };
    vreal sums[N_SUMS] = {0};
    for (int64_t j = 0; j < stride; j += MW_ROW_PADDING) {
        UNROLL for (int u = 0; u < N_SUMS; u++) {
            const vreal difference = load(a + j + u * LANES) - load(b + j + u * LANES);
            sums[u] = muladd(difference, difference, sums[u]);
        }
    }
    UNROLL for (int u = 1; u < N_SUMS; u++) sums[0] += sums[u];
    return sum_lanes(sums[0]);
}

#endif
