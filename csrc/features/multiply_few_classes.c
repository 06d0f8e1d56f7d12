/* The product of dense rows and a coefficient matrix with few classes. Vectorized along the contiguous axis of the
 * input, which is therefore read once, sequentially. */
#include "encoding.h"

enum {
    BLOCK_ROWS = 4, /* a register block is BLOCK_ROWS x BLOCK_CLASSES */
    BLOCK_CLASSES = 3,
    BLOCK_COLUMNS = 4, /* columns per pass over the sums of a tile */
    TILE_ROWS = 4096 / sizeof(real),
};

INLINE void add_features(const int n_classes, const mw_features *features, const real *const *view,
                         const real *packed_coefficients, int64_t stride, int64_t j, const int64_t count,
                         vreal sum[BLOCK_ROWS][BLOCK_CLASSES]) {
    UNROLL for (int r = 0; r < BLOCK_ROWS; r++) {
        const vreal x = encode_dense(features, view[r], j, count);
        UNROLL for (int c = 0; c < n_classes; c++) {
            sum[r][c] = muladd(x, load(packed_coefficients + c * stride + j), sum[r][c]);
        }
    }
}

INLINE void dot_rows(const int n_classes, const mw_multiply_task *task, const real *const *view, int64_t count,
                     const real *packed_coefficients, int64_t stride, real *out) {
    const mw_features features = task->features;
    const int64_t d = task->rows->n_features;
    vreal sum[BLOCK_ROWS][BLOCK_CLASSES] = {{{0}}};
    int64_t j = 0;
    for (; j + LANES <= d; j += LANES) {
        UNROLL for (int r = 0; r < BLOCK_ROWS; r++) __builtin_prefetch(view[BLOCK_ROWS + r] + j);
        add_features(n_classes, &features, view, packed_coefficients, stride, j, LANES, sum);
    }
    if (j < d) add_features(n_classes, &features, view, packed_coefficients, stride, j, d - j, sum);
    UNROLL for (int r = 0; r < BLOCK_ROWS; r++) {
        UNROLL for (int c = 0; c < n_classes; c++) {
            if (r < count) out[r * task->n_classes + c] = sum_lanes(sum[r][c]);
        }
    }
}

/* multiply_dense for row-major input, vectorized over features. Contract: mw_multiply_task, without `scales`. */
size_t VARIANT(multiply_along_rows)(const mw_multiply_task *task, void *workspace) {
    const mw_rows *rows = task->rows;
    const int64_t n = rows->n_rows, d = rows->n_features, k = task->n_classes, stride = round_up(d, LANES);
    arena memory = {workspace, 0};
    real *buffer = ARENA_ALLOC(&memory, real, get_view_size(rows, BLOCK_ROWS));
    real *packed_coefficients = ARENA_ALLOC(&memory, real, k * stride);
    if (!workspace) return memory.used;

    for (int64_t c = 0; c < k; c++) {
        for (int64_t j = 0; j < stride; j++)
            packed_coefficients[c * stride + j] = j < d ? ((const real *)task->coefficients)[j * k + c] : 0;
    }
    for (int64_t first = 0; first < n; first += BLOCK_ROWS) {
        /* The second half of the view is for prefetching. */
        const int64_t count = min_int64(is_row_major_as(rows, REAL_TYPE) ? 2 * BLOCK_ROWS : BLOCK_ROWS, n - first);
        const real *view[2 * BLOCK_ROWS];
        view_rows(rows, first, NULL, count, buffer, view);
        for (int64_t r = count; r < 2 * BLOCK_ROWS; r++) view[r] = view[count - 1];
        for (int64_t c = 0; c < k; c += BLOCK_CLASSES) {
            real *out = (real *)task->out + first * k + c;
            switch (k - c) {
                case 1: dot_rows(1, task, view, count, packed_coefficients + c * stride, stride, out); break;
                case 2: dot_rows(2, task, view, count, packed_coefficients + c * stride, stride, out); break;
                default: dot_rows(BLOCK_CLASSES, task, view, count, packed_coefficients + c * stride, stride, out);
            }
        }
    }
    return 0;
}

INLINE void add_columns(const mw_features *features, const real *const *columns, const vreal *centers,
                        const real *packed_coefficients, int64_t k, int64_t i, const int64_t count, vreal *sums) {
    vreal x[BLOCK_COLUMNS];
    UNROLL for (int u = 0; u < BLOCK_COLUMNS; u++) {
        x[u] = encode_values(features, count == LANES ? load(columns[u] + i) : load_partial(columns[u] + i, count)) -
               centers[u];
    }
    for (int64_t c = 0; c < k; c++) {
        vreal sum = x[0] * packed_coefficients[c * BLOCK_COLUMNS];
        UNROLL for (int u = 1; u < BLOCK_COLUMNS; u++) {
            sum = muladd(x[u], splat(packed_coefficients[c * BLOCK_COLUMNS + u]), sum);
        }
        sums[i / LANES * k + c] += sum;
    }
}

/* multiply_dense for column-major input, vectorized over rows. Contract: mw_multiply_task, without `scales`. */
size_t VARIANT(multiply_along_columns)(const mw_multiply_task *task, void *workspace) {
    const mw_rows *rows = task->rows;
    const mw_features features = task->features;
    const int64_t d = rows->n_features;
    const int64_t k = task->n_classes;
    const int64_t tile_rows = round_up(min_int64(TILE_ROWS, rows->n_rows), LANES);
    const real *coefficients = task->coefficients, *center = features.center;
    arena memory = {workspace, 0};
    real *buffer = ARENA_ALLOC(&memory, real, BLOCK_COLUMNS * tile_rows);
    real *packed_coefficients = ARENA_ALLOC(&memory, real, BLOCK_COLUMNS * k);
    vreal *sums = ARENA_ALLOC(&memory, vreal, tile_rows / LANES * k);
    if (!workspace) return memory.used;

    for (int64_t first = 0; first < rows->n_rows; first += tile_rows) {
        const int64_t count = min_int64(tile_rows, rows->n_rows - first);
        memset(sums, 0, (size_t)(tile_rows * k) * sizeof(real));
        for (int64_t j = 0; j < d; j += BLOCK_COLUMNS) {
            const real *columns[BLOCK_COLUMNS];
            vreal centers[BLOCK_COLUMNS];
            /* Past the last column, column j is repeated with zero coefficients. */
            for (int u = 0; u < BLOCK_COLUMNS; u++) {
                const int64_t feature = j + u < d ? j + u : j;
                columns[u] =
                    u && feature == j ? columns[0] : view_column(rows, feature, first, count, buffer + u * tile_rows);
                centers[u] = splat(center ? center[feature] : 0);
                for (int64_t c = 0; c < k; c++)
                    packed_coefficients[c * BLOCK_COLUMNS + u] = j + u < d ? coefficients[feature * k + c] : 0;
            }
            int64_t i = 0;
            for (; i + LANES <= count; i += LANES)
                add_columns(&features, columns, centers, packed_coefficients, k, i, LANES, sums);
            if (i < count) add_columns(&features, columns, centers, packed_coefficients, k, i, count - i, sums);
        }
        real *out = (real *)task->out + first * k;
        for (int64_t i = 0; i < count; i++) {
            for (int64_t c = 0; c < k; c++) out[i * k + c] = ((const real *)(sums + i / LANES * k + c))[i % LANES];
        }
    }
    return 0;
}
