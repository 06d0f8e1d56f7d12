/* Type conversion and transposition of input rows. tiles.h has the contracts. */
#include "kernels.h"
#include "tiles.h"
#include "workspace.h"

INLINE float half_to_float(uint16_t half) {
    /* Rebias the exponent in integers; a subnormal half is its mantissa times 2^-24. */
    int32_t magnitude = half & 0x7fff;
    float value, subnormal = (float)magnitude * 0x1p-24f;
    int32_t bits, subnormal_bits, is_subnormal = -(magnitude < 0x400), is_special = -(magnitude >= 0x7c00);
    memcpy(&subnormal_bits, &subnormal, sizeof subnormal);
    bits = ((magnitude << 13) + (112 << 23)) | (is_special & 0x7f800000);
    bits = (is_subnormal & subnormal_bits) | (~is_subnormal & bits);
    uint32_t with_sign = (uint32_t)bits | (uint32_t)(half & 0x8000) << 16;
    memcpy(&value, &with_sign, sizeof value);
    return value;
}

#define IDENTITY(value) (value)
#define TO_BOOL(value) ((value) != 0)
#define EACH_TYPE(X)                       \
    X(MW_FLOAT32, float, IDENTITY)         \
    X(MW_FLOAT64, double, IDENTITY)        \
    X(MW_FLOAT16, uint16_t, half_to_float) \
    X(MW_BOOL, uint8_t, TO_BOOL)           \
    X(MW_INT8, int8_t, IDENTITY)           \
    X(MW_INT16, int16_t, IDENTITY)         \
    X(MW_INT32, int32_t, IDENTITY)         \
    X(MW_INT64, int64_t, IDENTITY)         \
    X(MW_UINT8, uint8_t, IDENTITY)         \
    X(MW_UINT16, uint16_t, IDENTITY)       \
    X(MW_UINT32, uint32_t, IDENTITY)       \
    X(MW_UINT64, uint64_t, IDENTITY)

#define READ_CASE(code, type, convert)         \
    case code: {                               \
        type value;                            \
        memcpy(&value, address, sizeof value); \
        return (real)convert(value);           \
    }
INLINE real read_value(const char *address, const mw_type type) {
    switch (type) { EACH_TYPE(READ_CASE) }
    return 0;
}

INLINE void convert_contiguous(const char *from, const mw_type type, int64_t count, real *restrict to) {
    for (int64_t i = 0; i < count; i++) to[i] = read_value(from + i * get_type_size(type), type);
}

/* to[i * step] = column[first + row_indices[i]], or column[first + i] if `row_indices` is NULL. */
INLINE void convert_column(mw_column column, const mw_type type, int64_t first, const int32_t *row_indices,
                           int64_t count, real *restrict to, int64_t step) {
    const char *from = column.data + first * column.stride;
    if (row_indices) {
        for (int64_t i = 0; i < count; i++) to[i * step] = read_value(from + row_indices[i] * column.stride, type);
    } else if (step == 1 && column.stride == get_type_size(type)) {
        convert_contiguous(from, type, count, to);
    } else {
        for (int64_t i = 0; i < count; i++) to[i * step] = read_value(from + i * column.stride, type);
    }
}

static void read_column(mw_column column, int64_t first, const int32_t *row_indices, int64_t count, real *to,
                        int64_t step) {
#define COLUMN_CASE(code, type, convert) \
    case code: convert_column(column, code, first, row_indices, count, to, step); break;
    switch (column.type) { EACH_TYPE(COLUMN_CASE) }
}

static void read_contiguous(const char *from, mw_type source_type, int64_t count, real *to) {
#define CONTIGUOUS_CASE(code, type, convert) \
    case code: convert_contiguous(from, code, count, to); break;
    switch (source_type) { EACH_TYPE(CONTIGUOUS_CASE) }
}

static mw_column get_column(const mw_rows *rows, int64_t feature) {
    if (!rows->is_row_major) return rows->columns[feature];
    mw_column column = rows->columns[0];
    column.data += feature * get_type_size(column.type);
    return column;
}

/* Converting one row at a time is faster only if a row fills several vectors. */
static int converts_by_row(const mw_rows *rows) { return rows->is_row_major && rows->n_features >= 16; }

/* Prefetches the rows that follow [first, first + count) in `column`. The hardware prefetcher cannot track one
 * stream per column. */
INLINE void prefetch_column(const mw_rows *rows, mw_column column, int64_t first, int64_t count) {
    const int64_t next_row = first + max_int64(count, 32);
    if (column.stride > 0 && column.stride <= 8 && next_row + count <= rows->n_rows) {
        prefetch(column.data + next_row * column.stride, count * column.stride);
    }
}

/* Prefetches column[first + row_indices[i]]: as one range if the entries are dense in it, and otherwise one by one. */
INLINE void prefetch_column_entries(mw_column column, int64_t first, const int32_t *row_indices, int64_t count) {
    const int64_t span = (row_indices[count - 1] - row_indices[0]) * column.stride;
    const char *from = column.data + first * column.stride;
    if (span > 0 && span < 64 * count) {
        prefetch(from + row_indices[0] * column.stride, span + 63);
    } else {
        for (int64_t i = 0; i < count; i++) __builtin_prefetch(from + row_indices[i] * column.stride);
    }
}

/* Reads LANES columns at a time and transposes them in registers into the row-major array `out`. */
static void transpose_columns(const mw_rows *rows, int64_t first, const int32_t *row_indices, int64_t count,
                              real *out) {
    enum { HEIGHT = 96 };
    const int64_t d = rows->n_features;
    real buffer[LANES][HEIGHT];
    if (row_indices || count < LANES || 2 * d < LANES || d < 3) {
        for (int64_t j = 0; j < d; j++) {
            if (row_indices && count && !rows->is_row_major && j + 8 < d)
                prefetch_column_entries(rows->columns[j + 8], first, row_indices, count);
            read_column(get_column(rows, j), first, row_indices, count, out + j, d);
        }
        return;
    }
    for (int64_t size; count > 0; count -= size, first += size, out += size * d) {
        size = count <= HEIGHT ? count : count - HEIGHT < LANES ? HEIGHT - LANES : HEIGHT;
        for (int64_t j = 0; j < d; j += LANES) {
            /* The last block overlaps the previous one, both here and in the loop over rows. */
            if (d >= LANES) j = min_int64(j, d - LANES);
            const char *from[LANES];
            for (int lane = 0; lane < LANES; lane++) {
                if (j + lane >= d) {
                    from[lane] = from[0];
                    continue;
                }
                const mw_column column = get_column(rows, j + lane);
                prefetch_column(rows, column, first, size);
                from[lane] = column.data + first * column.stride;
                if (column.type != REAL_TYPE || column.stride != sizeof(real)) {
                    read_column(column, first, NULL, size, buffer[lane], 1);
                    from[lane] = (const char *)buffer[lane];
                }
            }
            for (int64_t i = 0; i < size; i += LANES) {
                vreal block[LANES];
                i = min_int64(i, size - LANES);
                UNROLL for (int lane = 0; lane < LANES; lane++) {
                    block[lane] = load(from[lane] + i * (int64_t)sizeof(real));
                }
                transpose(block);
                UNROLL for (int r = 0; r < LANES; r++) {
                    /* If d < LANES, a full-vector store spills into the next rows, which are written afterwards. */
                    if (d >= LANES || (i + r) * d + LANES <= size * d) {
                        store(out + (i + r) * d + j, block[r]);
                    } else {
                        store_partial(out + (i + r) * d, block[r], d);
                    }
                }
            }
        }
    }
}

static int is_consecutive(const int32_t *row_indices, int64_t count) {
    int32_t mismatch = 0;
    for (int32_t i = 0; i < count; i++) mismatch |= (row_indices[i] - i) ^ row_indices[0];
    return !mismatch;
}

static void read_rows(const mw_rows *rows, int64_t first, const int32_t *row_indices, int64_t count, real *out) {
    const int64_t d = rows->n_features;
    if (row_indices && count && is_consecutive(row_indices, count)) first += row_indices[0], row_indices = NULL;
    const int is_contiguous =
        rows->is_row_major && !row_indices && rows->columns[0].stride == d * get_type_size(rows->columns[0].type);
    if (is_contiguous) {
        read_contiguous(get_row_address(rows, first), rows->columns[0].type, count * d, out);
    } else if (rows->columns && !converts_by_row(rows)) {
        transpose_columns(rows, first, row_indices, count, out);
    }
    if (rows->columns && !rows->scales && (is_contiguous || !converts_by_row(rows))) return;
    for (int64_t i = 0; i < count; i++, out += d) {
        int64_t row = first + (row_indices ? row_indices[i] : i);
        if (!rows->columns) {
            memset(out, 0, (size_t)d * sizeof(real));
            for (int64_t pos = rows->indptr[row]; pos < rows->indptr[row + 1]; pos++) {
                out[rows->indices[pos]] = (real)rows->values[pos];
            }
        } else if (converts_by_row(rows) && !is_contiguous) {
            read_contiguous(get_row_address(rows, row), rows->columns[0].type, d, out);
        }
        if (rows->scales) {
            const double scale = rows->scales[row];
            for (int64_t j = 0; j < d; j++) out[j] = (real)(out[j] * scale);
        }
    }
}

void view_rows(const mw_rows *rows, int64_t first, const int32_t *row_indices, int64_t count, real *buffer,
               const real **view) {
    if (is_row_major_as(rows, REAL_TYPE)) {
        const mw_column matrix = rows->columns[0];
        for (int64_t i = 0; i < count; i++)
            view[i] = (const real *)(matrix.data + (first + (row_indices ? row_indices[i] : i)) * matrix.stride);
        return;
    }
    read_rows(rows, first, row_indices, count, buffer);
    for (int64_t i = 0; i < count; i++) view[i] = buffer + i * rows->n_features;
}

const real *view_column(const mw_rows *rows, int64_t feature, int64_t first, int64_t count, real *buffer) {
    const mw_column column = get_column(rows, feature);
    if (column.type == REAL_TYPE && column.stride == sizeof(real) && (uintptr_t)column.data % sizeof(real) == 0) {
        return (const real *)column.data + first;
    }
    read_column(column, first, NULL, count, buffer, 1);
    return buffer;
}

INLINE void transpose_into_panel(const real *const *view, int64_t feature, const int64_t width, vreal *to) {
    vreal block[LANES];
    UNROLL for (int i = 0; i < LANES; i++) {
        block[i] = width == LANES ? load(view[i] + feature) : load_partial(view[i] + feature, width);
    }
    transpose(block);
    UNROLL for (int j = 0; j < LANES; j++) {
        if (j < width) to[(feature + j) * PANEL_VECTORS] = block[j];
    }
}

void load_row_panel(const mw_rows *rows, int64_t first, int64_t count, real *buffer, vreal *row_panel) {
    const int64_t d = rows->n_features;
    if (rows->scales || converts_by_row(rows) || (is_row_major_as(rows, REAL_TYPE) && 2 * d > LANES)) {
        const real *view[PANEL_ROWS];
        view_rows(rows, first, NULL, count, buffer, view);
        for (int64_t i = count; i < PANEL_ROWS; i++) view[i] = view[count - 1];
        for (int u = 0; u < PANEL_VECTORS; u++) {
            int64_t j = 0;
            for (; j + LANES <= d; j += LANES) transpose_into_panel(view + u * LANES, j, LANES, row_panel + u);
            if (j < d) transpose_into_panel(view + u * LANES, j, d - j, row_panel + u);
        }
        return;
    }
    for (int64_t j = 0; j < d; j++) {
        real *lanes = (real *)(row_panel + j * PANEL_VECTORS);
        if (d > 8) prefetch_column(rows, get_column(rows, j), first, count);
        read_column(get_column(rows, j), first, NULL, count, lanes, 1);
        for (int64_t i = count; i < PANEL_ROWS; i++) lanes[i] = lanes[count - 1];
    }
}

void store_row_panel(const vreal *row_panel, int64_t width, int64_t count, real *out) {
    for (int u = 0; u * LANES < count; u++, out += LANES * width) {
        const int64_t height = min_int64(LANES, count - u * LANES);
        for (int64_t j = 0; j < width; j += LANES) {
            const int64_t n_lanes = min_int64(LANES, width - j);
            vreal block[LANES];
            UNROLL for (int i = 0; i < LANES; i++) {
                block[i] = row_panel[(j + (i < n_lanes ? i : 0)) * PANEL_VECTORS + u];
            }
            transpose(block);
            UNROLL for (int i = 0; i < LANES; i++) {
                if (i < height) store_partial(out + i * width + j, block[i], n_lanes);
            }
        }
    }
}

/* Copies the selected rows to a dense array in the kernel's precision. Contract: mw_copy_task. */
size_t VARIANT(copy_rows)(void *argument, void *workspace) {
    const mw_copy_task *task = argument;
    const mw_rows *rows = task->rows;
    const int64_t d = rows->n_features, batch = rows->n_rows <= INT32_MAX ? 64 : 1;
    for (int64_t pos = 0; workspace && pos < task->count; pos += batch) {
        const int64_t count = min_int64(batch, task->count - pos);
        const int64_t first = !task->row_indices ? pos : batch == 1 ? task->row_indices[pos] : 0;
        real *out = (real *)task->out + pos * d;
        int32_t row_indices[64];
        for (int64_t i = 0; i < count; i++)
            row_indices[i] = (int32_t)(task->row_indices ? task->row_indices[pos + i] - first : i);
        if (is_row_major_as(rows, REAL_TYPE) && d >= LANES) {
            for (int64_t i = 0; i < count; i++) __builtin_prefetch(get_row_address(rows, first + row_indices[i]));
            for (int64_t i = 0; i < count; i++) {
                memcpy(out + i * d, get_row_address(rows, first + row_indices[i]), (size_t)d * sizeof(real));
            }
        } else {
            read_rows(rows, first, row_indices, count, out);
        }
    }
    return 0;
}
