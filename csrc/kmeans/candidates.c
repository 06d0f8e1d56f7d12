/* Collection, pruning and exact reranking of candidate centers. candidates.h has the contracts. */
#include "candidates.h"
#include "exact_distances.h"

candidate_state alloc_candidate_state(mw_assign_task *task, int64_t size, arena *memory) {
    const mw_packed_centers *packed = task->packed;
    candidate_state state = {.counters = &task->counters,
                             .capacity = (packed->params.quantization == MW_QUANT_INT8 ? 16 : 2) * size};
    /* One batch may exceed the capacity before it is pruned. */
    const int64_t max_candidates = state.capacity + LANES * min_int64(SPAN_SLOTS, packed->group_size);
    if (!task->upper) {
        state.labels = ARENA_ALLOC(memory, int32_t, size), state.upper = ARENA_ALLOC(memory, float, size);
        state.lower = ARENA_ALLOC(memory, float, size * packed->n_groups);
    }
    state.best_slots = ARENA_ALLOC(memory, int32_t, size), state.best_lower = ARENA_ALLOC(memory, float, size);
    state.candidate_rows = ARENA_ALLOC(memory, int32_t, max_candidates);
    state.candidate_slots = ARENA_ALLOC(memory, int32_t, max_candidates);
    state.candidate_lower = ARENA_ALLOC(memory, float, max_candidates);
    state.rerank_rows = ARENA_ALLOC(memory, int32_t, size);
    state.centers = ARENA_ALLOC(memory, int32_t, max_candidates);
    state.best_distances = ARENA_ALLOC(memory, double, size);
    state.squared_distances = ARENA_ALLOC(memory, double, max_candidates);
    state.buffer = alloc_exact_buffer(task->rows, memory);
    return state;
}

INLINE void merge_into_group_bound(const candidate_state *state, const mw_packed_centers *packed, int32_t row,
                                   int32_t slot, float bound) {
    float *lower = state->lower + packed->group_of_slot[slot] * state->n_padded + row;
    *lower = tag_bounds(vmin(splat(bound), splat(*lower)), splat_int(packed->epoch))[0];
}

static void prune_candidates(candidate_state *state, const mw_packed_centers *packed) {
    int64_t n_kept = 0;
    for (int64_t i = 0; i < state->n_candidates; i++) {
        const int32_t row = state->candidate_rows[i], slot = state->candidate_slots[i];
        const float bound = state->candidate_lower[i];
        if (state->upper[row] < bound) {
            merge_into_group_bound(state, packed, row, slot, bound);
        } else if (slot != state->best_slots[row]) {
            state->candidate_rows[n_kept] = row;
            state->candidate_slots[n_kept] = slot;
            state->candidate_lower[n_kept++] = bound;
        }
    }
    state->n_candidates = n_kept;
}

INLINE float distance_to_lower_bound(const mw_packed_centers *packed, double squared_distance) {
    const double distance = sqrt(squared_distance) * packed->params.scale;
    return distance > MAX_DISTANCE ? MAX_DISTANCE : distance > 1 / MAX_DISTANCE ? (float)distance * ROUND_DOWN : 0;
}

void rerank_candidates(candidate_state *state, const chunk *c, int is_final) {
    const mw_packed_centers *packed = c->packed;
    prune_candidates(state, packed);
    for (int64_t i = 0; i < state->n_candidates; i++)
        state->needs_rerank[state->candidate_rows[i] / LANES] |= 1u << state->candidate_rows[i] % LANES;
    int32_t *rows = state->rerank_rows;
    int64_t count = 0;
    for (int32_t v = 0; v * LANES < state->n_padded; v++)
        count += append_set_bits(rows + count, v * LANES, state->needs_rerank[v]);
    memset(state->needs_rerank, 0, sizeof state->needs_rerank);
    state->counters->n_reranked += count + state->n_candidates;

    for (int64_t i = 0; i < count; i++) state->centers[i] = state->labels[rows[i]];
    compute_exact_distances(c->rows, &packed->centers, c->first, rows, state->centers, count, state->buffer,
                            state->squared_distances);
    for (int64_t i = 0; i < count; i++) state->best_distances[rows[i]] = state->squared_distances[i];
    for (int64_t i = 0; i < state->n_candidates; i++)
        state->centers[i] = packed->center_of_slot[state->candidate_slots[i]];
    compute_exact_distances(c->rows, &packed->centers, c->first, state->candidate_rows, state->centers,
                            state->n_candidates, state->buffer, state->squared_distances);
    for (int64_t i = 0; i < state->n_candidates; i++) {
        const int32_t row = state->candidate_rows[i];
        int32_t rejected_slot = state->candidate_slots[i];
        double squared_distance = state->squared_distances[i];
        if (squared_distance < state->best_distances[row] ||
            (squared_distance == state->best_distances[row] && state->centers[i] < state->labels[row])) {
            rejected_slot = state->best_slots[row], squared_distance = state->best_distances[row];
            state->best_slots[row] = state->candidate_slots[i];
            state->labels[row] = state->centers[i];
            state->best_distances[row] = state->squared_distances[i];
        }
        merge_into_group_bound(state, packed, row, rejected_slot, distance_to_lower_bound(packed, squared_distance));
    }
    state->n_candidates = 0;
    for (int64_t i = 0; i < count; i++) {
        const double squared_distance = state->best_distances[rows[i]];
        const double distance = sqrt(squared_distance) * packed->params.scale;
        state->counters->all_finite &= squared_distance < INFINITY || !is_final;
        state->upper[rows[i]] = distance < MAX_DISTANCE ? (float)distance * ROUND_UP + 1 / MAX_DISTANCE : INFINITY;
        state->best_lower[rows[i]] = distance_to_lower_bound(packed, squared_distance);
    }
}

/* Buffers the centers of a span whose score for `row` is not above `limit`. `min_score` is the lowest score, and
 * implies a distance in [lower_bound, upper_bound]. If upper_bound improves on the row's upper bound, that center
 * becomes the best center, and the previous one becomes a candidate. The minimum lane of the result is the lowest
 * score above `limit`. */
INLINE vreal append_candidates(candidate_state *state, const chunk *c, const float *scores, int32_t row, int64_t slot,
                               int64_t width, float min_score, float lower_bound, float upper_bound, float limit) {
    vreal other_scores;
    const int64_t start = state->n_candidates;
    state->n_candidates +=
        list_candidates(c, scores, slot, width, limit, state->candidate_slots + start, &other_scores);
    for (int64_t i = start; i < state->n_candidates; i++) {
        const int32_t candidate_slot = state->candidate_slots[i];
        state->candidate_rows[i] = row, state->candidate_lower[i] = lower_bound;
        if (upper_bound < state->upper[row] && scores[candidate_slot - slot] == min_score) {
            state->candidate_slots[i] = state->best_slots[row], state->candidate_lower[i] = state->best_lower[row];
            state->best_slots[row] = candidate_slot, state->labels[row] = c->packed->center_of_slot[candidate_slot];
            state->best_lower[row] = lower_bound, state->upper[row] = upper_bound;
        }
    }
    return other_scores;
}

/* Buffers the candidates of `size` rows in one span. Returns, per row, a lower bound on the distances to the span's
 * other centers, excluding the best center. */
INLINE vreal scan_batch(candidate_state *state, const chunk *c, const slot_margins *margins, const int32_t *row_indices,
                        int64_t size, float *scores, int64_t slot, const int64_t width) {
    const unsigned valid_bits = (1u << size) - 1;
    const vint best_offsets = gather_int(state->best_slots, row_indices) - (int32_t)slot;
    const vint clamped = min_int(max_int(best_offsets, splat_int(0)), splat_int((int32_t)width - 1));
    const row_margins row = gather_row_margins(c, margins, row_indices);
    const vreal upper = gather(state->upper, row_indices), limit = get_score_limit(margins, &row, upper);
    for (unsigned bits = mask_to_bits(equal_int(best_offsets, clamped)) & valid_bits; bits; bits &= bits - 1) {
        const int r = __builtin_ctz(bits);
        float *best_vector = scores + r * width + (best_offsets[r] & -LANES);
        store(best_vector, blend(equal_int(lane_indices(), splat_int(best_offsets[r] & (LANES - 1))), splat(INFINITY),
                                 load(best_vector)));
    }
    vreal minimum[LANES];
    UNROLL for (int r = 0; r < LANES; r++) minimum[r] = load(scores + r * width);
    for (int64_t pos = LANES; pos < width; pos += LANES) {
        UNROLL for (int r = 0; r < LANES; r++) minimum[r] = vmin(minimum[r], load(scores + r * width + pos));
    }
    const vreal min_score = reduce_vectors(minimum, vmin), lower_bound = get_lower_bound(margins, &row, min_score);
    unsigned candidate_bits = ~mask_to_bits(less_than(limit, min_score)) & valid_bits;
    if (!candidate_bits) return lower_bound;

    const vreal upper_bound = get_upper_bound(margins, &row, min_score);
    const vreal limits = get_score_limit(margins, &row, vmin(upper_bound, upper));
    for (; candidate_bits; candidate_bits &= candidate_bits - 1) {
        const int r = __builtin_ctz(candidate_bits);
        minimum[r] = append_candidates(state, c, scores + r * width, row_indices[r], slot, width, min_score[r],
                                       lower_bound[r], upper_bound[r], limits[r]);
    }
    return get_lower_bound(margins, &row, reduce_vectors(minimum, vmin));
}

void find_candidates(candidate_state *state, chunk *c, int64_t count, const slot_margins *margins, int64_t g,
                     int64_t end) {
    const int64_t start = g * c->packed->group_size;
    float *lower = state->lower + g * state->n_padded;
    state->counters->n_scored += count * (end - start);
    pad_row_indices(c, count);
    for (int64_t slot = start; slot < end; slot += SPAN_SLOTS) {
        for (int64_t pos = 0; pos < count; pos += LANES) {
            const int32_t *row_indices = c->row_indices + pos;
            const int64_t size = min_int64(LANES, count - pos), width = min_int64(SPAN_SLOTS, end - slot);
            vreal bounds = scan_batch(state, c, margins, row_indices, size,
                                      get_batch_scores(c, pos, count, slot, width), slot, width);
            if (slot > start) bounds = vmin(bounds, gather(lower, row_indices));
            bounds = tag_bounds(bounds, splat_int(c->packed->epoch));
            /* In reverse, so that the last valid lane overwrites the padding lanes that repeat its row. */
            UNROLL for (int r = LANES - 1; r >= 0; r--) lower[row_indices[r]] = bounds[r];
            if (state->n_candidates <= state->capacity) continue;
            prune_candidates(state, c->packed);
            if (state->n_candidates > state->capacity / 2) rerank_candidates(state, c, 0);
        }
    }
}
