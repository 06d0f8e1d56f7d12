/* Encodes rows as vectors of entries, as mw_encoding defines. */
#ifndef MW_ENCODING_H
#define MW_ENCODING_H

#include "../tiles.h"
#include "../workspace.h"
#include "tasks.h"

INLINE vreal encode_values(const mw_features *features, vreal x) {
    if (features->encoding != MW_BINARY) return x;
    return muladd(x, splat(0), blend(less_than(splat((real)features->threshold), x), splat(1), splat(0)));
}

/* Returns the encoded entries [j, j + count) of a dense row. The other lanes are 0. */
INLINE vreal encode_dense(const mw_features *features, const real *row, int64_t j, const int64_t count) {
    const real *center = features->center;
    const vreal x = count == LANES ? load(row + j) : load_partial(row + j, count);
    return !center ? encode_values(features, x)
                   : x - (count == LANES ? load(center + j) : load_partial(center + j, count));
}

/* Implementations of multiply_dense for class counts that would leave most SIMD lanes idle. */
size_t VARIANT(multiply_along_rows)(const mw_multiply_task *task, void *workspace);
size_t VARIANT(multiply_along_columns)(const mw_multiply_task *task, void *workspace);

#if MW_BITS == 64
INLINE double encode_value(const mw_features *features, double x) {
    return features->encoding == MW_BINARY ? (x > features->threshold) + 0 * x : x;
}

/* Writes the indices of the nonzero entries of an encoded dense row to `entries`, and returns their count. Requires
 * features->center == NULL. May write up to one vector past the count. */
INLINE int64_t find_nonzero_entries(const mw_features *features, const double *row, int64_t d, int32_t *entries) {
    int64_t count = 0;
    for (int64_t j = 0; j < d; j += LANES) {
        const vreal values =
            j + LANES <= d ? encode_dense(features, row, j, LANES) : encode_dense(features, row, j, d - j);
        count += append_set_bits(entries + count, (int32_t)j,
                                 mask_to_bits(equal_int((vint)values, splat_int(0))) ^ ALL_LANES);
    }
    return count;
}

size_t VARIANT(multiply_sparse)(void *argument, void *workspace);

/* Returns the entry index for value x of feature j, or -1 if x is not a valid code. */
INLINE int64_t get_code_entry(const int64_t *entry_offsets, int64_t j, double x) {
    if (!(x >= 0 && x < 0x1p31)) return -1;
    const int64_t code = (int64_t)x;
    return (double)code == x && entry_offsets[j] + code < entry_offsets[j + 1] ? entry_offsets[j] + code : -1;
}

enum { VIEW_BATCH = 32 };

INLINE double *alloc_view_buffer(const mw_rows *rows, arena *memory) {
    return ARENA_ALLOC(memory, double, rows->columns ? get_view_size(rows, min_int64(VIEW_BATCH, rows->n_rows)) : 0);
}

/* Returns dense row i, reading VIEW_BATCH rows at a time into `view`. Must be called with i = 0, 1, 2, ... */
INLINE const double *get_next_row(const mw_rows *rows, int64_t i, double *buffer, const double *view[VIEW_BATCH]) {
    if (i % VIEW_BATCH == 0) view_rows(rows, i, NULL, min_int64(VIEW_BATCH, rows->n_rows - i), buffer, view);
    return view[i % VIEW_BATCH];
}
#endif

#endif
