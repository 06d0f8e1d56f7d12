/* The product of dense rows and a coefficient matrix, vectorized over classes. */
#include "encoding.h"

enum {
    DEPTH = 256,            /* features per panel of coefficients, which then fits in L1 cache */
    WIDTH = MW_PANEL_VECTORS, /* vectors of classes per panel */
    HEIGHT = REGISTERS / 4, /* rows per register block; 8 if the panel is one vector wide */
    MAX_TILE_ROWS = 96 * 8 / sizeof(real),
};

typedef struct {
    const real *x; /* the encoded tile, with row stride `stride`, padded to a multiple of 8 rows */
    const real *panel;
    int64_t panel_stride, stride, count, depth, n_classes;
    int accumulate; /* whether `out` already holds the partial sums of earlier features */
} tile_product;

/* Multiplies the tile by the packed panel into `width` vectors of classes at `out`. The last vector has `last_lanes`
 * lanes. */
INLINE void multiply_panel(const int width, const int height, const tile_product *p, int64_t last_lanes, real *out) {
    for (int64_t first = 0; first < p->count; first += height) {
        const real *x = p->x + first * p->stride;
        vreal sum[8][WIDTH];
        UNROLL for (int r = 0; r < height; r++) { UNROLL for (int v = 0; v < width; v++) sum[r][v] = splat(0); }
        const real *panel = p->panel;
        for (int64_t j = 0; j < p->depth; j++, panel += p->panel_stride) {
            UNROLL for (int r = 0; r < height; r++) {
                UNROLL for (int v = 0; v < width; v++) {
                    sum[r][v] = muladd(splat(x[r * p->stride + j]), load(panel + v * LANES), sum[r][v]);
                }
            }
        }
        UNROLL for (int r = 0; r < height; r++) {
            UNROLL for (int v = 0; v < width; v++) {
                if (first + r >= p->count) continue;
                real *to = out + (first + r) * p->n_classes + v * LANES;
                const int64_t lanes = v < width - 1 ? LANES : last_lanes;
                store_partial(to, p->accumulate ? sum[r][v] + load_partial(to, lanes) : sum[r][v], lanes);
            }
        }
    }
}

/* The tile holds the features from `first_feature` on. With `is_packed`, `panel` already holds their coefficients. */
static void multiply_tile(const mw_multiply_task *task, tile_product p, int64_t first_feature, vreal *panel,
                          int is_packed, real *out) {
    const int64_t k = p.n_classes, d = task->rows->n_features;
    const real *coefficients = (const real *)task->coefficients + first_feature * k, *panels = task->panels;
    for (int64_t c = 0; c < k; c += WIDTH * LANES) {
        const int64_t width = min_int64(WIDTH, round_up(k - c, LANES) / LANES);
        const int64_t last_lanes = min_int64(LANES, k - c - (width - 1) * LANES);
        p.panel = panels ? panels + c * d + first_feature * WIDTH * LANES : (const real *)panel;
        p.panel_stride = (panels ? WIDTH : width) * LANES;
        for (int64_t j = 0; j < p.depth && !is_packed && !panels; j++) {
            prefetch(coefficients + j * k + min_int64(c + WIDTH * LANES, k - 1),
                     WIDTH * VECTOR_BYTES); /* for the next panel */
            for (int64_t v = 0; v < width - 1; v++) panel[j * width + v] = load(coefficients + j * k + c + v * LANES);
            panel[j * width + width - 1] = load_partial(coefficients + j * k + c + (width - 1) * LANES, last_lanes);
        }
        if (p.count == 1 && width == WIDTH) {
            multiply_panel(WIDTH, 1, &p, last_lanes, out + c);
        } else if (width == 1) {
            multiply_panel(1, 8, &p, last_lanes, out + c);
        } else if (width == 2) {
            multiply_panel(2, HEIGHT, &p, last_lanes, out + c);
        } else {
            multiply_panel(WIDTH, HEIGHT, &p, last_lanes, out + c);
        }
    }
}

static size_t multiply_blocked(const mw_multiply_task *task, void *workspace) {
    const mw_rows *rows = task->rows;
    const mw_features features = task->features;
    const int64_t d = rows->n_features, k = task->n_classes;
    const int64_t tile = round_up(max_int64(1, min_int64(min_int64(MAX_TILE_ROWS, rows->n_rows), (1 << 18) / d)), 8);
    /* A stride of an odd number of vectors avoids cache set conflicts between rows. */
    const int64_t stride = (round_up(min_int64(d, DEPTH), LANES) / LANES | 1) * LANES;
    arena memory = {workspace, 0};
    real *buffer = ARENA_ALLOC(&memory, real, get_view_size(rows, tile));
    real *x = ARENA_ALLOC(&memory, real, tile * stride);
    vreal *panel = ARENA_ALLOC(&memory, vreal, min_int64(d, DEPTH) * WIDTH);
    if (!workspace) return memory.used;

    for (int64_t first = 0; first < rows->n_rows; first += tile) {
        const int64_t count = min_int64(tile, rows->n_rows - first);
        const real *view[MAX_TILE_ROWS];
        view_rows(rows, first, NULL, count, buffer, view);
        memset(x + count * stride, 0, (size_t)((tile - count) * stride) * sizeof(real));
        for (int64_t from = 0; from < d; from += DEPTH) {
            const int64_t depth = min_int64(DEPTH, d - from);
            for (int64_t i = 0; i < count; i++) {
                int64_t j = 0;
                for (; j + LANES <= depth; j += LANES)
                    store(x + i * stride + j, encode_dense(&features, view[i], from + j, LANES));
                if (j < depth) store(x + i * stride + j, encode_dense(&features, view[i], from + j, depth - j));
            }
            const int is_packed = first > 0 && d <= DEPTH && k <= WIDTH * LANES;
            multiply_tile(task, (tile_product){x, NULL, 0, stride, count, depth, k, from > 0}, from, panel, is_packed,
                          (real *)task->out + first * k);
        }
    }
    return 0;
}

/* Selects an implementation by the shape, memory layout and sparsity of the rows. Contract: mw_multiply_task. */
size_t VARIANT(multiply_dense)(void *argument, void *workspace) {
    const mw_multiply_task *task = argument;
    const mw_rows *rows = task->rows;
    if (rows->n_rows >= 8 * LANES && !rows->scales) {
        if (!rows->is_row_major && task->n_classes <= 3 * LANES)
            return VARIANT(multiply_along_columns)(task, workspace);
        if (rows->is_row_major && rows->n_features >= 4 * LANES && 4 * task->n_classes <= 3 * LANES)
            return VARIANT(multiply_along_rows)(task, workspace);
    }
#if MW_BITS == 64
    /* Count data is often mostly zeros, so estimate the density from a few rows. In multiply_sparse, a nonzero entry
     * costs about as much as six entries here, or as packing one row of coefficients. */
    const int64_t n = rows->n_rows, d = rows->n_features, n_sampled = min_int64(n, 4);
    if (!task->features.center && task->n_classes >= 4 * LANES) {
        arena memory = {workspace, 0};
        double *buffer = alloc_view_buffer(rows, &memory);
        int32_t *entries = ARENA_ALLOC(&memory, int32_t, d + LANES);
        if (!workspace)
            return (size_t)max_int64((int64_t)multiply_blocked(task, NULL),
                                     (int64_t)VARIANT(multiply_sparse)(argument, NULL));
        int64_t count = 0;
        for (int64_t i = 0; i < n_sampled; i++) {
            const double *row;
            view_rows(rows, i * n / n_sampled, NULL, 1, buffer, &row);
            count += find_nonzero_entries(&task->features, row, d, entries);
        }
        if (6 * count * n <= n_sampled * d * (n + 6)) return VARIANT(multiply_sparse)(argument, workspace);
    }
#endif
    return multiply_blocked(task, workspace);
}
