/* Weighted first and second moments about a reference point for each component. */
#include "moments.h"

enum {
    BLOCK_ROWS = 6, /* rows of the scatter matrix per register block */
    BLOCK_VECTORS = REGISTERS / 8,
    COLUMN_STRIDE = MOMENT_BATCH + 4,      /* in vectors of `differences`; the padding avoids cache set conflicts */
    CACHED_FEATURES = 2048 / sizeof(real), /* whose differences, 256 kB, stay in the L2 cache */
    SWEEP_VECTORS = 4, /* vectors of features per pass over a batch */
    MAX_UNROLLED_SUMS = (MAX_UNROLLED_DIM + 1) * (MAX_UNROLLED_DIM + 2) / 2,
};

/* ---- Vectorized over features ---- */

moment_scratch alloc_moment_scratch(const mw_moment_sums *sums, int64_t d, arena *memory) {
    const int64_t n_vectors = round_up(d, LANES) / LANES;
    const int64_t size = sums->scatter == MW_SCATTER_DIAGONAL ? 0 : n_vectors * COLUMN_STRIDE;
    moment_scratch scratch = {.n_features = d, .reference = ARENA_ALLOC(memory, real, n_vectors * LANES)};
    scratch.differences = ARENA_ALLOC(memory, vreal, size);
    if (memory->start) memset(scratch.reference, 0, (size_t)n_vectors * sizeof(vreal));
    return scratch;
}

typedef struct {
    const real *const *rows;
    const real *weights, *sqrt_weights;
    int64_t count;
    double *first_moments, *second_moments;
} row_batch;

/* Accumulates the first moments of `width` vectors of features from j. If `diagonal`, also accumulates their second
 * moments; otherwise stores the weighted differences for add_scatter_block. Unless `is_full`, the last vector is
 * partial. */
INLINE void sweep_features(const int diagonal, const int width, const int is_full, const row_batch *b,
                           const moment_scratch *scratch, int64_t j) {
    const int64_t n_remaining = scratch->n_features - j, last = n_remaining - (width - 1) * LANES;
    vreal reference[SWEEP_VECTORS], first[SWEEP_VECTORS], second[SWEEP_VECTORS];
    UNROLL for (int v = 0; v < width; v++) {
        reference[v] = load(scratch->reference + j + v * LANES);
        first[v] = second[v] = splat(0);
    }
    vreal *stored = diagonal ? NULL : scratch->differences + j / LANES * COLUMN_STRIDE + scratch->n_pending;
    const int64_t count = b->count;
    for (int64_t i = 0; i < count; i++) {
        const real *row = b->rows[i] + j;
        const vreal factor = splat(diagonal ? b->weights[i] : b->sqrt_weights[i]);
        UNROLL for (int v = 0; v < width; v++) {
            const vreal x = is_full || v < width - 1 ? load(row + v * LANES) : load_partial(row + v * LANES, last);
            const vreal e = x - reference[v], scaled = e * factor;
            if (diagonal) {
                first[v] += scaled;
                second[v] = muladd(scaled, e, second[v]);
            } else {
                first[v] = muladd(scaled, factor, first[v]);
                stored[v * COLUMN_STRIDE + i] = scaled;
            }
        }
    }
    UNROLL for (int v = 0; v < width; v++) {
        add_to_doubles(b->first_moments + j + v * LANES, first[v], n_remaining - v * LANES);
        if (diagonal) add_to_doubles(b->second_moments + j + v * LANES, second[v], n_remaining - v * LANES);
    }
}

/* Adds the products of the stored differences to a block of `height` rows and `width` vectors of columns. `out` is its
 * first entry, in column j, and row_features[r] is the feature of its row r in the first stored difference. */
INLINE void add_scatter_block(const int width, const moment_scratch *scratch, const real *const *row_features,
                              int64_t height, int64_t j, double *out) {
    const int64_t d = scratch->n_features, count = scratch->n_pending;
    const vreal *columns = scratch->differences + j / LANES * COLUMN_STRIDE;
    vreal sum[BLOCK_ROWS][BLOCK_VECTORS];
    UNROLL for (int r = 0; r < BLOCK_ROWS; r++) {
        UNROLL for (int v = 0; v < width; v++) sum[r][v] = splat(0);
        UNROLL for (int pos = 0; pos <= width * LANES; pos += 8) __builtin_prefetch(out + r * d + pos);
    }
    for (int64_t i = 0; i < count; i++) {
        UNROLL for (int r = 0; r < BLOCK_ROWS; r++) {
            UNROLL for (int v = 0; v < width; v++) {
                sum[r][v] = muladd(splat(row_features[r][i * LANES]), columns[v * COLUMN_STRIDE + i], sum[r][v]);
            }
        }
    }
    UNROLL for (int r = 0; r < BLOCK_ROWS; r++) {
        UNROLL for (int v = 0; v < width; v++) {
            if (r < height) add_to_doubles(out + r * d + v * LANES, sum[r][v], d - j - v * LANES);
        }
    }
}

/* Expands to CALL(width), where the constant `width` is the number of vectors that `features` occupy, at most
 * BLOCK_VECTORS. */
#define WITH_WIDTH(features, CALL)                          \
    if ((features) <= LANES)                                \
        CALL(1);                                            \
    else if (BLOCK_VECTORS == 2 || (features) <= 2 * LANES) \
        CALL(2);                                            \
    else if ((features) <= 3 * LANES)                       \
        CALL(BLOCK_VECTORS - 1);                            \
    else                                                    \
        CALL(BLOCK_VECTORS)

INLINE void sweep_all_features(const int diagonal, const row_batch *b, const moment_scratch *scratch) {
    const int64_t d = scratch->n_features;
    int64_t j = 0;
    for (; j + SWEEP_VECTORS * LANES <= d; j += SWEEP_VECTORS * LANES)
        sweep_features(diagonal, SWEEP_VECTORS, 1, b, scratch, j);
    switch ((d - j + LANES - 1) / LANES) {
        case 1: sweep_features(diagonal, 1, 0, b, scratch, j); break;
        case 2: sweep_features(diagonal, 2, 0, b, scratch, j); break;
        case 3: sweep_features(diagonal, 3, 0, b, scratch, j); break;
        case 4: sweep_features(diagonal, 4, 0, b, scratch, j); break;
    }
}

void flush_rows(mw_moment_sums *sums, int64_t component, moment_scratch *scratch) {
    const int64_t d = scratch->n_features;
    double *second_moments = get_second_moments(sums, component, d);
#define SCATTER(width) add_scatter_block(width, scratch, row_features, height, j, second_moments + top * d + j)
    for (int64_t left = 0; left < d && scratch->n_pending; left += CACHED_FEATURES) {
        /* The first block takes the remainder of the rows, since it is the narrowest. */
        int64_t height = (d - left - 1) % BLOCK_ROWS + 1;
        for (int64_t top = left; top < d; top += height, height = BLOCK_ROWS) {
            const real *row_features[BLOCK_ROWS];
            UNROLL for (int r = 0; r < BLOCK_ROWS; r++) {
                const int64_t feature = min_int64(top + r, d - 1);
                const vreal *column = scratch->differences + feature / LANES * COLUMN_STRIDE;
                row_features[r] = (const real *)column + feature % LANES;
            }
            const int64_t end = min_int64(top + height, left + CACHED_FEATURES);
            for (int64_t j = left; j < end; j += BLOCK_VECTORS * LANES) {
                WITH_WIDTH(end - j, SCATTER);
            }
        }
    }
    scratch->n_pending = 0;
}

void add_rows(mw_moment_sums *sums, int64_t component, const real *const *rows, const real *weights, int64_t count,
              moment_scratch *scratch) {
    const int64_t d = scratch->n_features;
    for (int64_t j = 0; j < d; j++) scratch->reference[j] = (real)sums->references[component * d + j];
    real sqrt_weights[MOMENT_BATCH];
    row_batch b = {.sqrt_weights = sqrt_weights,
                   .first_moments = sums->first_moments + component * d,
                   .second_moments = get_second_moments(sums, component, d)};
    for (int64_t pos = 0; pos < count; pos += b.count) {
        b.rows = rows + pos, b.weights = weights + pos;
        b.count = min_int64(MOMENT_BATCH - scratch->n_pending, count - pos);
        vreal weight_sum = splat(0);
        for (int64_t i = 0; i < b.count; i += LANES) {
            const vreal weight = load_partial(weights + pos + i, min_int64(LANES, b.count - i));
            weight_sum += weight;
            if (sums->scatter != MW_SCATTER_DIAGONAL) store(sqrt_weights + i, vsqrt(weight));
        }
        sums->weight_sum[component] += sum_lanes(weight_sum);
        if (sums->scatter == MW_SCATTER_DIAGONAL) {
            sweep_all_features(1, &b, scratch);
            continue;
        }
        sweep_all_features(0, &b, scratch);
        scratch->n_pending += b.count;
        if (sums->scatter == MW_SCATTER_FULL || scratch->n_pending == MOMENT_BATCH)
            flush_rows(sums, component, scratch);
    }
}

/* ---- Vectorized over rows ---- */

typedef struct {
    const vreal *x, *exp_scores, *row_factors;
    int64_t n_panels, n_components;
    real reference[MAX_UNROLLED_DIM];
    vreal *stored; /* per vector of rows: d differences, then the weight */
} panel_batch;

/* Writes the per-lane sums for features [from, to) to `out`: for each feature its first moment, then its row of the
 * lower triangle (only the diagonal entry if `diagonal`). If from == 0, the weight sum precedes them. Returns the
 * end of the output. */
INLINE vreal *sweep_row_panels(const int d, const int diagonal, const int from, const int to, const panel_batch *in,
                               vreal *out) {
    const int uses_stored = REGISTERS == 16 && (from > 0 || to < d);
    vreal weight_sum = splat(0);
    vreal first[MAX_UNROLLED_DIM];
    vreal second[MAX_UNROLLED_DIM][MAX_UNROLLED_DIM];
    vreal *stored = in->stored;
    UNROLL for (int i = from; i < to; i++) {
        first[i] = splat(0);
        UNROLL for (int j = 0; j <= i; j++) second[i][j] = splat(0);
    }
    for (int64_t s = 0; s < in->n_panels; s++) {
        ROLLED for (int u = 0; u < PANEL_VECTORS; u++, stored += d + 1) {
            const vreal weight = uses_stored ? stored[d]
                                             : in->exp_scores[s * in->n_components * PANEL_VECTORS + u] *
                                                   in->row_factors[s * PANEL_VECTORS + u];
            vreal e[MAX_UNROLLED_DIM];
            weight_sum += weight;
            UNROLL for (int j = 0; j < to; j++) {
                e[j] = uses_stored ? stored[j] : in->x[(s * d + j) * PANEL_VECTORS + u] - in->reference[j];
            }
            UNROLL for (int i = from; i < to; i++) {
                const vreal weighted = weight * e[i];
                first[i] += weighted;
                UNROLL for (int j = diagonal ? i : 0; j <= i; j++) second[i][j] = muladd(weighted, e[j], second[i][j]);
            }
        }
    }
    if (from == 0) *out++ = weight_sum;
    UNROLL for (int i = from; i < to; i++) {
        *out++ = first[i];
        UNROLL for (int j = diagonal ? i : 0; j <= i; j++) *out++ = second[i][j];
    }
    /* Compiler barrier. Without it, GCC keeps these results in registers and spills the accumulators of the next
     * sweep. */
    __asm__ volatile("" : : "r"(out) : "memory");
    return out;
}

/* Precomputes the differences and weights. With 16 registers, a sweep that computed them would spill its
 * accumulators. */
INLINE void store_differences(const int d, const panel_batch *in) {
    vreal *restrict stored = in->stored;
    for (int64_t s = 0; s < in->n_panels; s++) {
        UNROLL for (int u = 0; u < PANEL_VECTORS; u++, stored += d + 1) {
            UNROLL for (int j = 0; j < d; j++) stored[j] = in->x[(s * d + j) * PANEL_VECTORS + u] - in->reference[j];
            stored[d] =
                in->exp_scores[s * in->n_components * PANEL_VECTORS + u] * in->row_factors[s * PANEL_VECTORS + u];
        }
    }
}

INLINE void add_unrolled(const int d, const int diagonal, mw_moment_sums *sums, panel_batch in) {
    /* Each sweep covers as many rows of the triangle as fit in 16 or 32 registers. */
    static const int sweep_bounds[2][7] = {{0, 3, 4, 5, 6, 7, 8}, {0, 5, 7, 8, 8, 8, 8}};
    const int *bounds = sweep_bounds[REGISTERS == 32];
    vreal lanes[MAX_UNROLLED_SUMS + LANES] = {0};
    real totals[MAX_UNROLLED_SUMS + LANES];
    for (int64_t c = 0; c < in.n_components; c++, in.exp_scores += PANEL_VECTORS) {
        UNROLL for (int j = 0; j < d; j++) in.reference[j] = (real)sums->references[c * d + j];
        vreal *end = lanes;
        if (REGISTERS == 16 && !diagonal && bounds[1] < d) store_differences(d, &in);
        if (diagonal) end = sweep_row_panels(d, 1, 0, d, &in, end);
        UNROLL for (int sweep = 0; sweep < 6; sweep++) {
            if (!diagonal && bounds[sweep] < d)
                end = sweep_row_panels(d, 0, bounds[sweep], (int)min_int64(d, bounds[sweep + 1]), &in, end);
        }
        for (int pos = 0; pos < end - lanes; pos += LANES) store(totals + pos, reduce_vectors(lanes + pos, vadd));

        const real *total = totals;
        double *second = get_second_moments(sums, c, d);
        sums->weight_sum[c] += *total++;
        UNROLL for (int i = 0; i < d; i++) {
            sums->first_moments[c * d + i] += *total++;
            UNROLL for (int j = diagonal ? i : 0; j <= i; j++) second[diagonal ? i : i * d + j] += *total++;
        }
    }
}

void add_row_panels(mw_moment_sums *sums, int64_t d, const vreal *x, const vreal *exp_scores, const vreal *row_factors,
                    int64_t n_panels) {
    vreal stored[MAX_TILE_VECTORS * (MAX_UNROLLED_DIM + 1)];
    const panel_batch in = {x, exp_scores, row_factors, n_panels, sums->n_components, {0}, stored};
#define UNROLLED_CASE(width)                      \
    case width:                                   \
        if (sums->scatter == MW_SCATTER_DIAGONAL) \
            add_unrolled(width, 1, sums, in);     \
        else                                      \
            add_unrolled(width, 0, sums, in);     \
        break;
    switch (d) { EACH_UNROLLED_DIM(UNROLLED_CASE) }
}

/* ---- Rows with known weights or labels ---- */

static double sum_weights(const real *weights, int64_t n_vectors) {
    double total = 0;
    for (int64_t first = 0; first < n_vectors; first += MOMENT_BATCH) {
        vreal sum = splat(0);
        for (int64_t v = first; v < min_int64(n_vectors, first + MOMENT_BATCH); v++) sum += load(weights + v * LANES);
        total += sum_lanes(sum);
    }
    return total;
}

/* Skips rows as the fused E step does. Contract: mw_weighted_task. */
size_t VARIANT(add_weighted_moments)(void *argument, void *workspace) {
    const mw_weighted_task *task = argument;
    const int64_t k = task->sums->n_components, n_vectors = round_up(task->rows->n_rows, LANES) / LANES;
    arena memory = {workspace, 0};
    moment_scratch scratch = alloc_moment_scratch(task->sums, task->rows->n_features, &memory);
    real *buffer = ARENA_ALLOC(&memory, real, get_view_size(task->rows, MOMENT_BATCH));
    int32_t *row_indices = ARENA_ALLOC(&memory, int32_t, n_vectors * LANES);
    if (!workspace) return memory.used;

    const real *sample_weights = (const real *)task->row_weights + k * task->row_weights_stride, *view[MOMENT_BATCH];
    const double total_weight = sum_weights(sample_weights, n_vectors);
    for (int64_t c = mw_get_shard_start(task->shard, k); c < mw_get_shard_end(task->shard, k); c++) {
        const real *row_weights = (const real *)task->row_weights + c * task->row_weights_stride;
        const real min_responsibility = (real)(UNIT_ROUNDOFF * sum_weights(row_weights, n_vectors) / total_weight);
        const int64_t n_selected = select_rows(row_weights, sample_weights, n_vectors, min_responsibility, row_indices);
        for (int64_t first = 0; first < n_selected; first += MOMENT_BATCH) {
            const int64_t count = min_int64(MOMENT_BATCH, n_selected - first);
            real weights[MOMENT_BATCH];
            for (int64_t i = 0; i < count; i++) weights[i] = row_weights[row_indices[first + i]];
            view_rows(task->rows, 0, row_indices + first, count, buffer, view);
            add_rows(task->sums, c, view, weights, count, &scratch);
        }
    }
    return 0;
}

/* Sorts each tile of rows by label, and adds each label's rows to its component. Contract: mw_labeled_task. */
size_t VARIANT(add_labeled_moments)(void *argument, void *workspace) {
    const mw_labeled_task *task = argument;
    const mw_rows *rows = task->rows;
    const int64_t k = task->sums->n_components, d = rows->n_features;
    /* The tile is large enough to give each component a full batch, but at most about 4 MB. */
    const int64_t tile =
        min_int64(rows->n_rows, max_int64(MOMENT_BATCH, min_int64(k * MOMENT_BATCH, (1 << 19) / (d + 4))));
    arena memory = {workspace, 0};
    moment_scratch scratch = alloc_moment_scratch(task->sums, d, &memory);
    real *buffer = ARENA_ALLOC(&memory, real, get_view_size(rows, tile)), *weights = ARENA_ALLOC(&memory, real, tile);
    const real **view = ARENA_ALLOC(&memory, const real *, tile), **sorted = ARENA_ALLOC(&memory, const real *, tile);
    int32_t *label_offsets = ARENA_ALLOC(&memory, int32_t, k + 1);
    int32_t *row_indices = task->shard.count > 1 ? ARENA_ALLOC(&memory, int32_t, tile) : NULL;
    if (!workspace) return memory.used;

    const int64_t first_label = mw_get_shard_start(task->shard, k), end_label = mw_get_shard_end(task->shard, k);
    for (int64_t first = 0; first < rows->n_rows; first += tile) {
        const int64_t n_tile_rows = min_int64(tile, rows->n_rows - first);
        const int32_t *labels = task->labels + first;
        int64_t count = row_indices ? 0 : n_tile_rows;
        for (int32_t i = 0; i < n_tile_rows && row_indices; i++)
            row_indices[count] = i, count += (labels[i] >= first_label) & (labels[i] < end_label);
        if (!count) continue;
        view_rows(rows, first, row_indices, count, buffer, view);
        memset(label_offsets, 0, (size_t)(k + 1) * sizeof *label_offsets);
        for (int64_t i = 0; i < count; i++) label_offsets[labels[row_indices ? row_indices[i] : i] + 1]++;
        for (int64_t c = 0; c < k; c++) label_offsets[c + 1] += label_offsets[c];
        for (int64_t i = 0; i < count; i++) {
            const int64_t row = row_indices ? row_indices[i] : i, pos = label_offsets[labels[row]]++;
            sorted[pos] = view[i];
            weights[pos] = (real)(task->sums->weight_scale * (rows->weights ? rows->weights[first + row] : 1));
        }
        for (int64_t c = 0, pos = 0; c < k; pos = label_offsets[c++]) {
            if (label_offsets[c] > pos)
                add_rows(task->sums, c, sorted + pos, weights + pos, label_offsets[c] - pos, &scratch);
        }
    }
    flush_rows(task->sums, 0, &scratch);
    return 0;
}
