/* Chunk setup, error margins and selection of the lowest scores. prefilter.h has the contracts. */
#include "../tiles.h"
#include "prefilter.h"

enum { INDEX_MASK = SPAN_SLOTS - 1 };

chunk alloc_chunk(const mw_packed_centers *packed, const mw_rows *rows, mw_quantized_rows *cache, arena *memory) {
    const mw_quantization_params *params = &packed->params;
    const int64_t size = round_up(min_int64(MW_CHUNK, rows->n_rows), MW_ROW_PADDING);
    chunk c = {.packed = packed, .rows = rows, .cache = cache};
    c.row_indices = ARENA_ALLOC(memory, int32_t, size + 2 * LANES);
    c.scores = ARENA_ALLOC(memory, float, LANES * SPAN_SLOTS);
    if (needs_quantization(params) && params->quantization != MW_QUANT_SPARSE && !(cache && cache->is_filled))
        c.quantizer = alloc_quantizer(params, memory);
    if (quantizes_on_demand(&c)) {
        c.uncached.words = ARENA_ALLOC(memory, char, needs_words(params) ? size * params->n_words * 4 : 0);
        c.uncached.norms = ARENA_ALLOC(memory, float, 3 * size);
        if (memory->start) {
            memset(c.uncached.norms, 0, 3 * (size_t)size * sizeof(float));
            c.uncached.steps = c.uncached.norms + size, c.uncached.errors = c.uncached.steps + size;
        }
    }
    return c;
}

void begin_chunk(chunk *c, int64_t first) {
    const mw_quantization_params *params = &c->packed->params;
    mw_quantized_rows *cache = c->cache;
    c->first = first;
    c->count = min_int64(MW_CHUNK, c->rows->n_rows - first);
    c->prefetch_rows = !quantizes_on_demand(c) && params->n_words >= 16 && !c->packed->words;
    c->quantized = c->uncached;
    c->quantized.stride = params->n_words * 4;
    if (cache && needs_quantization(params)) {
        if (needs_words(params)) c->quantized.words = (char *)cache->words + first * c->quantized.stride;
        c->quantized.norms = cache->norms + first;
        c->quantized.steps = cache->steps + first;
        c->quantized.errors = cache->errors + first;
    }
    if (params->in_place) {
        c->quantized.words = (char *)get_row_address(c->rows, first);
        c->quantized.stride = c->rows->columns[0].stride;
    }
    if (cache && needs_quantization(params) && !cache->is_filled) {
        for (int32_t i = 0; i < c->count; i++) c->row_indices[i] = i;
        quantize_selected_rows(c, c->count);
        cache->is_filled = first + c->count == c->rows->n_rows;
    }
}

slot_margins compute_slot_margins(const chunk *c, int64_t from, int64_t to) {
    const mw_packed_centers *packed = c->packed;
    const int64_t d = packed->params.n_features;
    /* Storing the slot index in a score's low bits causes a relative error of 2^-15. The rest of 2^-14 covers
     * rounding in the bounds. */
    slot_margins margins = {.relative = 0x1p-14f};
    if (packed->params.quantization == MW_QUANT_FLOAT32) {
        margins.relative += (float)(d + 4) * 0x1p-23f;
    } else {
        /* The error of |x|^2 + |c|^2 - 2 x.c is at most e (|x|^2 + |c|^2) <= e (3 |x|^2 + 2 |x - c|^2). */
        const float e = packed->params.quantization == MW_QUANT_SPARSE ? (float)(c->rows->max_row_nnz + 16) * 0x1p-23f
                                                                       : get_summation_error(d);
        margins.relative += 4 * e;
        margins.per_norm = 4 * e;
    }
    /* The bounds assume 1 / (1 - relative) <= 1 + 2 * relative. For larger errors, disable pruning. */
    if (margins.relative > 0.25f) margins.center_error = margins.center_relative = INFINITY;
    for (int64_t slot = from; slot < to; slot++) {
        if (packed->errors[slot] > margins.center_error) margins.center_error = packed->errors[slot];
        if (packed->relative_errors[slot] > margins.center_relative)
            margins.center_relative = packed->relative_errors[slot];
    }
    return margins;
}

int64_t list_candidates(const chunk *c, const float *row_scores, int64_t slot, int64_t width, float limit,
                        int32_t *slots, vreal *other_scores) {
    int64_t count = 0;
    *other_scores = splat(INFINITY);
    for (int64_t pos = 0; pos < width; pos += LANES) {
        const vreal scores = load(row_scores + pos);
        const vmask above_limit = less_than(splat(limit), scores);
        *other_scores = blend(above_limit, vmin(scores, *other_scores), *other_scores);
        count += append_set_bits(slots + count, (int32_t)(slot + pos), ~mask_to_bits(above_limit) & ALL_LANES);
    }
    while (count && slots[count - 1] >= c->packed->centers.n_centers) count--;
    return count;
}

/* Scores are compared as integers, with the slot index in their low bits. This orders all scores except negative
 * ones, which arise only from rounding and which the bounds treat as 0. */
typedef struct {
    vint best, second;
} top_two;

INLINE top_two merge_lanes(top_two a, top_two b, int last) {
    const vreal a_best = (vreal)a.best, b_best = (vreal)b.best, a_second = (vreal)a.second, b_second = (vreal)b.second;
    const vint even = (vint)even_lanes(a_best, b_best, last), odd = (vint)odd_lanes(a_best, b_best, last);
    const vint second = min_int((vint)even_lanes(a_second, b_second, last), (vint)odd_lanes(a_second, b_second, last));
    return (top_two){min_int(even, odd), min_int(max_int(even, odd), second)};
}

INLINE top_two find_batch_top_two(const float *scores, int64_t width) {
    enum { BLOCK_ROWS = LANES < 8 ? LANES : 8 };
    const vint infinity = (vint)splat(INFINITY);
    top_two blocks[LANES / BLOCK_ROWS];
    UNROLL for (int block = 0; block < LANES / BLOCK_ROWS; block++, scores += BLOCK_ROWS * width) {
        top_two row[BLOCK_ROWS];
        vint index = lane_indices();
        UNROLL for (int r = 0; r < BLOCK_ROWS; r++) {
            row[r] = (top_two){(load_int(scores + r * width) & ~INDEX_MASK) | index, infinity};
        }
        for (int64_t pos = LANES; pos < width; pos += LANES) {
            index += LANES;
            UNROLL for (int r = 0; r < BLOCK_ROWS; r++) {
                const vint key = (load_int(scores + r * width + pos) & ~INDEX_MASK) | index;
                row[r].second = min_int(row[r].second, max_int(row[r].best, key));
                row[r].best = min_int(row[r].best, key);
            }
        }
        UNROLL for (int width_left = BLOCK_ROWS / 2; width_left > 0; width_left /= 2) {
            UNROLL for (int r = 0; r < width_left; r++) {
                row[r] = merge_lanes(row[2 * r], row[2 * r + 1], width_left == 1);
            }
        }
        blocks[block] = row[0];
    }
    return LANES > BLOCK_ROWS ? merge_lanes(blocks[0], blocks[LANES / BLOCK_ROWS - 1], 1) : blocks[0];
}

void find_top_two(chunk *c, int64_t count, float *best, float *second, int32_t *slots) {
    pad_row_indices(c, count);
    for (int64_t slot = 0; slot < c->packed->n_slots; slot += SPAN_SLOTS) {
        const int64_t width = min_int64(SPAN_SLOTS, c->packed->n_slots - slot);
        for (int64_t pos = 0; pos < count; pos += LANES) {
            top_two top = find_batch_top_two(get_batch_scores(c, pos, count, slot, width), width);
            vint best_slots = (top.best & INDEX_MASK) + (int32_t)slot;
            top.best &= ~INDEX_MASK, top.second &= ~INDEX_MASK;
            if (slot) {
                const vint previous_best = load_int(best + pos);
                top.second = min_int(min_int(top.second, load_int(second + pos)), max_int(top.best, previous_best));
                top.best = min_int(top.best, previous_best);
                best_slots = blend_int(equal_int(top.best, previous_best), load_int(slots + pos), best_slots);
            }
            store_int(best + pos, top.best), store_int(second + pos, top.second), store_int(slots + pos, best_slots);
        }
    }
}
