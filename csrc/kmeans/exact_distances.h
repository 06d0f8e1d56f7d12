/* The exact float64 distance that defines every label. Kernels of either precision may call it. */
#ifndef MW_EXACT_DISTANCES_H
#define MW_EXACT_DISTANCES_H

#include "../simd.h"
#include "../workspace.h"
#include "tasks.h"

enum { EXACT_BATCH = 16 };

INLINE double *alloc_exact_buffer(const mw_rows *rows, arena *memory) {
    return ARENA_ALLOC(memory, double, (rows->columns ? EXACT_BATCH : 1) * rows->n_features);
}

/* squared_distances[i] = |row (first + row_indices[i]) - center labels[i]|^2, or with row first + i if `row_indices`
 * is NULL. The result for a pair does not depend on its position i, or on the type and memory layout of the rows.
 * `buffer` comes from alloc_exact_buffer. */
#define compute_exact_distances VARIANT_OF(compute_exact_distances, 64)
void compute_exact_distances(const mw_rows *rows, const mw_centers *centers, int64_t first, const int32_t *row_indices,
                             const int32_t *labels, int64_t count, double *buffer, double *squared_distances);

#if MW_BITS == 64
#include "../tiles.h"

/* Like view_rows, but if `is_float32`, the views point at the float32 input, which load_features converts. */
INLINE void view_exact_rows(const int is_float32, const mw_rows *rows, int64_t first, const int32_t *row_indices,
                            int64_t count, double *buffer, const void **view) {
    if (is_float32) {
        for (int64_t i = 0; i < count; i++) view[i] = get_row_address(rows, first + (row_indices ? row_indices[i] : i));
        return;
    }
    const double *doubles[EXACT_BATCH];
    view_rows(rows, first, row_indices, count, buffer, doubles);
    for (int64_t i = 0; i < count; i++) view[i] = doubles[i];
}

/* The hardware prefetcher cannot predict indexed rows. prefetch_row_ahead prefetches `bytes` bytes of the row that
 * is `lookahead` entries, about 3 KB, after entry i. */
typedef struct {
    int64_t lookahead, bytes;
} prefetch_plan;

INLINE prefetch_plan plan_prefetch(const mw_rows *rows) {
    const int64_t bytes = rows->is_row_major ? rows->n_features * get_type_size(rows->columns[0].type) : 0;
    return (prefetch_plan){1 + 3072 / (bytes + 64), min_int64(bytes, 4096)};
}

INLINE void prefetch_row_ahead(prefetch_plan plan, const mw_rows *rows, int64_t first, const int32_t *row_indices,
                               int64_t i, int64_t count) {
    if (row_indices && plan.bytes && i + plan.lookahead < count)
        prefetch(get_row_address(rows, first + row_indices[i + plan.lookahead]), plan.bytes);
}

INLINE vreal load_features(const int is_float32, const void *row, int64_t j, const int64_t count) {
    if (is_float32) return load_floats((const float *)row + j, count);
    return count == LANES ? load((const double *)row + j) : load_partial((const double *)row + j, count);
}
#endif

#endif
