/* Reads rows of any type and memory layout into the two layouts that kernels compute on: row views and row panels. */
#ifndef MW_TILES_H
#define MW_TILES_H

#include "rows.h"
#include "simd.h"

#define REAL_TYPE (MW_BITS == 32 ? MW_FLOAT32 : MW_FLOAT64)

/* A row panel holds PANEL_ROWS rows, one per SIMD lane. Feature j occupies vectors [j * PANEL_VECTORS, (j + 1) *
 * PANEL_VECTORS). */
#define PANEL_VECTORS (REGISTERS / 8)
#define PANEL_ROWS (PANEL_VECTORS * LANES)

/* Whether each row can be read without copying, as an array of `type`. */
INLINE int is_row_major_as(const mw_rows *rows, mw_type type) {
    return rows->is_row_major && rows->columns[0].type == type && !rows->scales;
}

INLINE int64_t get_type_size(mw_type type) {
    static const int8_t sizes[] = {4, 8, 2, 1, 1, 2, 4, 8, 1, 2, 4, 8};
    return sizes[type];
}

INLINE const char *get_row_address(const mw_rows *rows, int64_t row) {
    return rows->columns[0].data + row * rows->columns[0].stride;
}

/* The size of the buffer, in values, that view_rows needs for `count` rows. */
INLINE int64_t get_view_size(const mw_rows *rows, int64_t count) {
    return is_row_major_as(rows, REAL_TYPE) ? 0 : count * rows->n_features;
}

/* Points view[i] at row first + row_indices[i] (first + i if `row_indices` is NULL) for i < count. Rows that need
 * conversion are copied to `buffer`, which holds get_view_size(rows, count) values. */
#define view_rows VARIANT(view_rows)
void view_rows(const mw_rows *rows, int64_t first, const int32_t *row_indices, int64_t count, real *buffer,
               const real **view);

/* Returns one feature of the dense, unscaled rows [first, first + count): without copying if possible, and otherwise
 * in `buffer`. */
#define view_column VARIANT(view_column)
const real *view_column(const mw_rows *rows, int64_t feature, int64_t first, int64_t count, real *buffer);

/* Fills `row_panel` with the dense rows [first, first + count). The remaining lanes repeat the last row. `buffer`
 * holds get_view_size(rows, PANEL_ROWS) values. */
#define load_row_panel VARIANT(load_row_panel)
void load_row_panel(const mw_rows *rows, int64_t first, int64_t count, real *buffer, vreal *row_panel);

/* Writes the first `count` rows of `row_panel`, which has `width` features, to the row-major array `out`. */
#define store_row_panel VARIANT(store_row_panel)
void store_row_panel(const vreal *row_panel, int64_t width, int64_t count, real *out);

#endif
