/* The prefilter: approximate squared distances ("scores") between quantized rows and ranges of slots, and the
 * distance bounds that the scores imply. It is vectorized over centers, so any subset of rows can be scored without
 * gathering them. */
#ifndef MW_PREFILTER_H
#define MW_PREFILTER_H

#include "quantize.h"

#define ROUND_UP (1 + 0x1p-21f)
#define ROUND_DOWN (1 - 0x1p-21f)

/* The prefilter's state for one chunk of rows. */
typedef struct {
    const mw_packed_centers *packed;
    const mw_rows *rows;
    mw_quantized_rows *cache;
    int64_t first, count; /* the chunk is rows [first, first + count) */
    quantized_chunk quantized, uncached;
    quantizer quantizer;
    int32_t *row_indices; /* the selected rows, relative to `first`, with two vectors of padding */
    const int32_t *row_indices_end;
    int prefetch_rows; /* whether the selected rows are unlikely to be in cache */
    float *scores;     /* the latest scores, rows x slots; capacity LANES * SPAN_SLOTS */
} chunk;

#define alloc_chunk VARIANT(alloc_chunk)
chunk alloc_chunk(const mw_packed_centers *packed, const mw_rows *rows, mw_quantized_rows *cache, arena *memory);

/* Advances to the chunk that starts at row `first`. If the cache is not filled yet, quantizes the chunk into it. */
#define begin_chunk VARIANT(begin_chunk)
void begin_chunk(chunk *c, int64_t first);

/* Returns one bit for each of the chunk's rows [pos, pos + LANES) that exists. */
INLINE unsigned get_valid_row_bits(const chunk *c, int64_t pos) {
    return c->count - pos >= LANES ? ALL_LANES : (1u << max_int64(0, c->count - pos)) - 1;
}

/* Without a cache, the caller must call quantize_selected_rows before scoring. */
INLINE int quantizes_on_demand(const chunk *c) { return !c->cache && needs_quantization(&c->packed->params); }
INLINE void quantize_selected_rows(chunk *c, int64_t count) {
    quantize_rows(&c->packed->params, c->rows, c->first, c->row_indices, count, &c->quantizer, &c->quantized);
}

/* Pads the count > 0 selected rows with copies of the last index: one vector to complete a batch, and one for
 * prefetching. */
INLINE void pad_row_indices(chunk *c, int64_t count) {
    const vint last = splat_int(c->row_indices[count - 1]);
    store_int(c->row_indices + count, last), store_int(c->row_indices + count + LANES, last);
    c->row_indices_end = c->row_indices + count;
}

/* Like begin_chunk, but also selects all rows of the chunk, ready for scoring. */
INLINE void begin_full_chunk(chunk *c, int64_t first) {
    begin_chunk(c, first);
    for (int32_t i = 0; i < c->count; i++) c->row_indices[i] = i;
    if (quantizes_on_demand(c)) quantize_selected_rows(c, c->count);
    pad_row_indices(c, c->count);
}

/* Writes to c->scores the scores of `count` rows, from padded `row_indices`, against slots [slot, slot + width),
 * where width <= SPAN_SLOTS. */
#define score_dense VARIANT(score_dense)
#define score_sparse VARIANT(score_sparse)
void score_dense(const chunk *c, const int32_t *row_indices, int64_t count, int64_t slot, int64_t width);
void score_sparse(const chunk *c, const int32_t *row_indices, int64_t count, int64_t slot, int64_t width);
INLINE void score_rows(const chunk *c, const int32_t *row_indices, int64_t count, int64_t slot, int64_t width) {
    (c->packed->params.quantization == MW_QUANT_SPARSE ? score_sparse : score_dense)(c, row_indices, count, slot,
                                                                                     width);
}

/* Returns the scores of the LANES selected rows from index `pos`. Must be called with pos = 0, LANES, 2 * LANES, ...
 * Up to four such batches are scored at once, so that the dependency chains of their consumers can overlap. */
INLINE float *get_batch_scores(const chunk *c, int64_t pos, int64_t count, int64_t slot, int64_t width) {
    const int64_t batch_size = (width <= SPAN_SLOTS / 4   ? 4
                                : width <= SPAN_SLOTS / 2 ? 2
                                                          : 1) *
                               LANES,
                  offset = pos & (batch_size - 1);
    if (!offset) score_rows(c, c->row_indices + pos, min_int64(batch_size, count - pos), slot, width);
    return c->scores + offset * width;
}

/* Returns the score of row row_indices[i] against slots[i] in lane i. Requires c->packed->words != NULL. */
#define score_pairs VARIANT(score_pairs)
vreal score_pairs(const chunk *c, const int32_t *row_indices, const int32_t *slots);

/* Writes the two lowest scores, and the slot of the lowest, for each of the first `count` selected rows. The outputs
 * follow the order of c->row_indices, and are written in full vectors. */
#define find_top_two VARIANT(find_top_two)
void find_top_two(chunk *c, int64_t count, float *best, float *second, int32_t *slots);

/* Writes to `slots` the non-padding slots whose score in `row_scores` is not above `limit`, and returns their count.
 * The minimum lane of `other_scores` is the lowest remaining score. May write up to one vector past the count. */
#define list_candidates VARIANT(list_candidates)
int64_t list_candidates(const chunk *c, const float *row_scores, int64_t slot, int64_t width, float limit,
                        int32_t *slots, vreal *other_scores);

/* The terms of the error bound between scores and exact distances that depend on a range of slots. */
typedef struct {
    /* A score is within relative * score + per_norm * |row|^2 of the squared distance between the quantized vectors. */
    float relative, per_norm;
    float center_error, center_relative;
} slot_margins;

#define compute_slot_margins VARIANT(compute_slot_margins)
slot_margins compute_slot_margins(const chunk *c, int64_t from, int64_t to);

/* The terms of that bound that depend on the row, for a vector of rows. */
typedef struct {
    vreal slack, error, length;
} row_margins;

INLINE row_margins compute_row_margins(const slot_margins *margins, vreal norms, vreal errors) {
    return (row_margins){muladd(norms, splat(margins->per_norm), splat(1 / (MAX_DISTANCE * MAX_DISTANCE))),
                         errors + 2 / MAX_DISTANCE, muladd(vsqrt(norms), splat(1.01f), errors)};
}

INLINE row_margins load_row_margins(const chunk *c, const slot_margins *margins, int64_t pos) {
    if (!c->quantized.norms) return (row_margins){splat(1 / (MAX_DISTANCE * MAX_DISTANCE)), splat(0), splat(0)};
    return compute_row_margins(margins, load(c->quantized.norms + pos), load(c->quantized.errors + pos));
}

INLINE row_margins gather_row_margins(const chunk *c, const slot_margins *margins, const int32_t *row_indices) {
    if (!c->quantized.norms) return load_row_margins(c, margins, 0);
    return compute_row_margins(margins, gather(c->quantized.norms, row_indices),
                               gather(c->quantized.errors, row_indices));
}

/* Bounds the quantization error of a distance of about `distance`, using |center| <= |row| + distance. */
INLINE vreal get_quantization_error(const slot_margins *margins, const row_margins *row, vreal distance) {
    return row->error + vmin((row->length + distance) * margins->center_relative, splat(margins->center_error));
}

/* A lower bound on the distance to any center whose score is at least `score`. Returns 0 for NaN. */
INLINE vreal get_lower_bound(const slot_margins *margins, const row_margins *row, vreal score) {
    const vreal squared_distance =
        muladd(vmin(splat(MAX_DISTANCE * MAX_DISTANCE), score), splat(1 - margins->relative), -row->slack);
    const vreal quantized_distance = vsqrt(vmax(squared_distance, splat(0)));
    return vmax(quantized_distance - get_quantization_error(margins, row, quantized_distance), splat(0));
}

/* An upper bound on the distance to a center with this `score`. May return NaN. */
INLINE vreal get_upper_bound(const slot_margins *margins, const row_margins *row, vreal score) {
    const vreal quantized_distance = vsqrt(muladd(vmax(splat(0), score), splat(1 + margins->relative), row->slack));
    return (quantized_distance + get_quantization_error(margins, row, quantized_distance)) * ROUND_UP;
}

/* An upper bound on the score of any center within `distance`. May return NaN, so prune only if score > limit. */
INLINE vreal get_score_limit(const slot_margins *margins, const row_margins *row, vreal distance) {
    const vreal quantized_distance = distance + get_quantization_error(margins, row, distance);
    const vreal limit = muladd(quantized_distance, quantized_distance, row->slack) * (1 + 2 * margins->relative);
    return blend(less_than(quantized_distance, splat(MAX_DISTANCE)), limit, splat(INFINITY));
}

#endif
