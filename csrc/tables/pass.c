/* The fused pass over a table: scores, responsibilities and weighted sums, one tile of rows at a time. */
#include "sections.h"

enum { TILE_VALUES = 2048, MAX_SMALL_TILE_ROWS = 128, MIN_TILE_ROWS = 32 };
/* Lower responsibilities are 0, which keeps their products away from the slow subnormal numbers. */
#define MIN_LOG_RESPONSIBILITY -200.0

/* Buffers for LANES rows, one per lane. */
typedef struct {
    vreal *scores;                        /* for each component */
    vreal *maxima, *log_likelihood, *top; /* for each mixture; the last two are running totals */
} row_lanes;

INLINE vreal find_maximum(const vreal *scores, int64_t k) {
    vreal maximum = splat(-INFINITY);
    for (int64_t c = 0; c < k; c++) maximum = vmax(scores[c], maximum);
    return maximum;
}

/* Adds the log weights to one mixture's scores and subtracts their maximum, which it returns. */
INLINE vreal shift_scores(vreal *scores, const double *log_weights, int64_t k, const vreal *known) {
    for (int64_t c = 0; c < k; c++) scores[c] += log_weights[c];
    for (int64_t c = 0; c < k && known; c++) {
        const vmask is_allowed = less_than(*known, splat(0)) | equal_int((vint)*known, (vint)splat((double)c));
        scores[c] = blend(is_allowed, scores[c], splat(-INFINITY));
    }
    const vreal maximum = find_maximum(scores, k);
    const vmask is_possible = less_than(splat(-INFINITY), maximum);
    for (int64_t c = 0; c < k; c++) scores[c] = blend(is_possible, scores[c] - maximum, splat(log_weights[c]));
    return maximum;
}

/* Replaces the scores of the tile's rows [i, i + LANES) by their weighted responsibilities. */
INLINE void normalize_rows(const mw_table_task *task, const row_tile tile, int64_t i, const row_lanes lanes) {
    const int64_t k = task->n_components, count = min_int64(LANES, tile.n_rows - i);
    double *values = tile.values + i * tile.width;
    vreal block[LANES], known = splat(-1);
    const vreal weights = task->weights ? load_partial(task->weights + tile.first + i, count)
                                        : blend(bits_to_mask((1u << count) - 1), splat(1), splat(0));
    for (int lane = 0; lane < count && task->known; lane++) known[lane] = task->known[tile.first + i + lane];
    for (int64_t c = 0; c < tile.width; c += LANES) {
        UNROLL for (int lane = 0; lane < LANES; lane++) block[lane] = load(values + lane * tile.width + c);
        transpose(block);
        UNROLL for (int lane = 0; lane < LANES; lane++) lanes.scores[c + lane] = block[lane];
    }
    for (int64_t m = 0; m < task->n_mixtures; m++) {
        const double *log_weights = tile.coefficients + MW_WEIGHT_ENTRY * tile.stride + m * k;
        lanes.maxima[m] = shift_scores(lanes.scores + m * k, log_weights, k, task->known ? &known : NULL);
    }
    for (int64_t c = 0; c < k * task->n_mixtures; c += 4) vexp_in_place(lanes.scores + c, 4, MIN_LOG_RESPONSIBILITY);
    for (int64_t m = 0; m < task->n_mixtures; m++) {
        vreal *scores = lanes.scores + m * k, total = splat(0);
        for (int64_t c = 0; c < k; c++) total += scores[c];
        const vreal factor = weights / total, log_total = vlog(total);
        for (int64_t c = 0; c < k; c++) scores[c] *= factor;
        lanes.log_likelihood[m] += weights * blend(less_than(splat(0), weights), lanes.maxima[m] + log_total, splat(0));
        lanes.top[m] -= weights * log_total;
    }
    for (int64_t c = k * task->n_mixtures; c < round_up(tile.width, 4); c++) lanes.scores[c] = splat(0);
    for (int64_t c = 0; c < tile.width; c += LANES) {
        double *weight_sum = tile.sums + MW_WEIGHT_ENTRY * tile.stride + c;
        vreal total = splat(0);
        UNROLL for (int lane = 0; lane < LANES; lane++) block[lane] = lanes.scores[c + lane];
        transpose(block);
        UNROLL for (int lane = 0; lane < LANES; lane++) {
            store(values + lane * tile.width + c, block[lane]);
            total += block[lane];
        }
        store(weight_sum, load(weight_sum) + total);
    }
}

static void score_tile(const mw_table_task *task, const row_tile *tile, const section_workspace *spaces) {
    const double *constants = tile->coefficients + MW_CONSTANT_ENTRY * tile->stride;
    const int64_t width = tile->width, n_rows = round_up(tile->n_rows, LANES);
    double *values = tile->values;
    for (int64_t c = 0; c < width; c += LANES) {
        const vreal constant = load(constants + c);
        for (int64_t i = 0; i < n_rows; i++) store(values + i * width + c, constant);
    }
    for (int64_t s = 0; s < task->n_sections; s++) apply_section(task->sections + s, tile, spaces + s, 0);
}

static void accumulate_tile(const mw_table_task *task, const row_tile *tile, const section_workspace *spaces,
                            const row_lanes *lanes) {
    for (int64_t i = 0; i < tile->n_rows; i += LANES) normalize_rows(task, *tile, i, *lanes);
    for (int64_t s = 0; s < task->n_sections; s++) apply_section(task->sections + s, tile, spaces + s, 1);
}

static section_workspace alloc_section(const mw_section *section, const row_tile *tile, arena *memory) {
    const int64_t width = tile->width;
    section_workspace space = {0};
    if (section->kind == MW_SECTION_CODES) {
        space.offsets = ARENA_ALLOC(memory, int64_t, section->n_columns * tile->max_rows);
    } else if (section->kind == MW_SECTION_BITS) {
        space.nibble_coefficients = ARENA_ALLOC(memory, double, count_nibble_entries(section) * width);
        space.nibble_sums = ARENA_ALLOC(memory, double, count_nibble_entries(section) * width);
    } else if (section->kind == MW_SECTION_COUNTS && section->rows->columns) {
        space.buffer = alloc_view_buffer(section->rows, memory);
        space.nonzero_columns = ARENA_ALLOC(memory, int32_t, section->n_columns);
    }
    return space;
}

/* A tile fits in the L1 cache, unless reloading the nibble tables for each tile would cost more. */
static int64_t choose_tile_rows(const mw_table_task *task, int64_t width) {
    for (int64_t s = 0; s < task->n_sections; s++) {
        const mw_section *section = task->sections + s;
        if (section->kind == MW_SECTION_BITS && count_nibble_entries(section) > MAX_TILE_ROWS) return MAX_TILE_ROWS;
    }
    return min_int64(MAX_SMALL_TILE_ROWS, max_int64(MIN_TILE_ROWS, TILE_VALUES / width / 8 * 8));
}

/* Contract: mw_table_task. */
size_t VARIANT(run_table_pass)(void *argument, void *workspace) {
    const mw_table_task *task = argument;
    const int64_t n_mixtures = task->n_mixtures, n_scores = task->n_components * n_mixtures;
    const int64_t width = round_up(n_scores, LANES);
    const int64_t tile_rows = choose_tile_rows(task, width);
    arena memory = {workspace, 0};
    double *values = ARENA_ALLOC(&memory, double, tile_rows * width);
    row_tile tile = {0, 0, tile_rows, width, task->stride, values, task->coefficients, task->sums};
    row_lanes lanes;
    lanes.scores = ARENA_ALLOC(&memory, vreal, round_up(width, 4));
    lanes.maxima = ARENA_ALLOC(&memory, vreal, n_mixtures);
    lanes.log_likelihood = ARENA_ALLOC(&memory, vreal, n_mixtures);
    lanes.top = ARENA_ALLOC(&memory, vreal, n_mixtures);
    section_workspace *spaces = ARENA_ALLOC(&memory, section_workspace, task->n_sections);
    for (int64_t s = 0; s < task->n_sections; s++) {
        const section_workspace space = alloc_section(task->sections + s, &tile, &memory);
        if (workspace) spaces[s] = space;
    }
    if (!workspace) return memory.used;

    for (int64_t c = 0; c < round_up(width, 4); c++) lanes.scores[c] = splat(0);
    for (int64_t m = 0; m < n_mixtures; m++) lanes.log_likelihood[m] = lanes.top[m] = splat(0);
    for (int64_t s = 0; s < task->n_sections; s++) {
        if (task->sections[s].kind != MW_SECTION_BITS) continue;
        convert_nibbles(task->sections + s, tile, spaces[s].nibble_coefficients, 0);
        memset(spaces[s].nibble_sums, 0, (size_t)(count_nibble_entries(task->sections + s) * width) * sizeof(double));
    }
    for (; tile.first < task->n_rows; tile.first += tile_rows) {
        tile.n_rows = min_int64(tile_rows, task->n_rows - tile.first);
        score_tile(task, &tile, spaces);
        if (!task->scores) accumulate_tile(task, &tile, spaces, &lanes);
        for (int64_t i = 0; i < tile.n_rows && task->scores; i++) {
            for (int64_t c = 0; c < n_scores; c += LANES) {
                store_partial(task->scores + (tile.first + i) * n_scores + c, load(tile.values + i * width + c),
                              min_int64(LANES, n_scores - c));
            }
        }
    }
    if (task->scores) return 0;
    for (int64_t s = 0; s < task->n_sections; s++) {
        if (task->sections[s].kind != MW_SECTION_BITS) continue;
        convert_nibbles(task->sections + s, tile, spaces[s].nibble_sums, 1);
    }
    for (int64_t m = 0; m < n_mixtures; m++) {
        task->sums[MW_CONSTANT_ENTRY * task->stride + m] += sum_lanes(lanes.log_likelihood[m]);
        task->sums[MW_TOP_ENTRY * task->stride + m] += sum_lanes(lanes.top[m]);
    }
    return 0;
}
