/* Nearest-center assignment with one upper bound per row and one lower bound per row and group of centers: Hamerly's
 * algorithm with one group, and simplified Yinyang with several.
 *
 * A row is active if its bounds do not prove its label. Each active row first gets an initial best center, with a
 * lower and an upper bound on its distance. The groups that may contain a nearer center are then scanned for
 * candidates. */
#include "candidates.h"

typedef struct {
    chunk chunk;
    candidate_state candidates;
    slot_margins *margins; /* per group */
    int64_t n_active;
    /* The first row of each vector that has active rows, and the bit mask of those rows. */
    int32_t active_vectors[CHUNK_VECTORS];
    uint16_t active_mask[CHUNK_VECTORS];
    float *min_lower;                    /* per row: the minimum of its lower bounds */
    float *first_scores, *second_scores; /* in the order of chunk.row_indices */
    int32_t *slots;
} assign_state;

static assign_state alloc_assign_state(mw_assign_task *task, arena *memory) {
    const mw_packed_centers *packed = task->packed;
    const int64_t size = round_up(min_int64(MW_CHUNK, task->rows->n_rows), MW_ROW_PADDING);
    assign_state s = {.chunk = alloc_chunk(packed, task->rows, task->quantized, memory)};
    s.candidates = alloc_candidate_state(task, size, memory);
    s.margins = ARENA_ALLOC(memory, slot_margins, packed->n_groups);
    s.first_scores = ARENA_ALLOC(memory, float, size), s.second_scores = ARENA_ALLOC(memory, float, size);
    s.slots = ARENA_ALLOC(memory, int32_t, size), s.min_lower = ARENA_ALLOC(memory, float, size);
    return s;
}

INLINE void append_active_vector(assign_state *s, int64_t *n_active, int32_t pos, unsigned bits) {
    s->active_vectors[*n_active] = pos, s->active_mask[*n_active] = (uint16_t)bits;
    *n_active += bits != 0;
}

static void reset_bounds(assign_state *s) {
    const candidate_state candidates = s->candidates;
    int64_t n_active = 0;
    memset(candidates.lower, 0, (size_t)(candidates.n_padded * s->chunk.packed->n_groups) * sizeof(float));
    for (int32_t pos = 0; pos < candidates.n_padded; pos += LANES) {
        store_int(candidates.labels + pos, splat_int(0));
        store(candidates.upper + pos, splat(INFINITY));
        store(s->min_lower + pos, splat(0));
        append_active_vector(s, &n_active, pos, get_valid_row_bits(&s->chunk, pos));
    }
    s->n_active = n_active;
}

/* Loosens the bounds by the centers' drift, and activates the rows whose label the bounds no longer prove. */
static void apply_drift(assign_state *s) {
    const mw_packed_centers *packed = s->chunk.packed;
    const candidate_state candidates = s->candidates;
    const int64_t k = packed->centers.n_centers, n_groups = packed->n_groups;
    float *min_lower = s->min_lower;
    for (int64_t g = 0; g < n_groups; g++) {
        float *lower = candidates.lower + g * candidates.n_padded;
        const float *drift = packed->group_drift + MW_EPOCHS * g;
        for (int64_t pos = 0; pos < candidates.n_padded; pos += LANES) {
            const vint epoch_tags = load_int(lower + pos) & (MW_EPOCHS - 1);
            const vreal bound =
                tag_bounds(load(lower + pos) - (vreal)lookup_lanes(drift, MW_EPOCHS, epoch_tags), epoch_tags);
            store(lower + pos, bound);
            store(min_lower + pos, g ? vmin(bound, load(min_lower + pos)) : bound);
        }
    }
    int64_t n_active = 0;
    for (int32_t pos = 0; pos < candidates.n_padded; pos += LANES) {
        const vreal bound =
            (load(candidates.upper + pos) + (vreal)lookup_lanes(packed->drift, k, load_int(candidates.labels + pos))) *
            ROUND_UP;
        store(candidates.upper + pos, bound);
        append_active_vector(
            s, &n_active, pos,
            ~mask_to_bits(less_than(bound, load(min_lower + pos))) & get_valid_row_bits(&s->chunk, pos));
    }
    s->n_active = n_active;
}

/* Writes the active rows to chunk.row_indices, and returns their count. If `lower` is not NULL, it holds one group's
 * lower bounds, and the rows for which they exclude that group are omitted. */
INLINE int64_t select_active_rows(const assign_state *s, const float *lower) {
    const float *upper = s->candidates.upper;
    int32_t *row_indices = s->chunk.row_indices;
    int64_t count = 0;
    for (int64_t i = 0, n_active = s->n_active; i < n_active; i++) {
        const int32_t pos = s->active_vectors[i];
        const unsigned pruned = lower ? mask_to_bits(less_than(load(upper + pos), load(lower + pos))) : 0;
        count += append_set_bits(row_indices + count, pos, s->active_mask[i] & ~pruned);
    }
    return count;
}

/* With one group and an accurate quantization, the center with the lowest score becomes the best center. The second
 * lowest score nearly always proves that it is the nearest. */
static void init_best_from_scores(assign_state *s, int64_t count) {
    const candidate_state candidates = s->candidates;
    const slot_margins margins = s->margins[0];
    const vint last_center = splat_int((int32_t)s->chunk.packed->centers.n_centers - 1);
    find_top_two(&s->chunk, count, s->first_scores, s->second_scores, s->slots);
    candidates.counters->n_scored += count * s->chunk.packed->n_slots;
    int64_t n_active = 0;
    for (int64_t i = 0, offset = 0; i < s->n_active; i++) {
        const int32_t pos = s->active_vectors[i];
        const unsigned bits = s->active_mask[i];
        const vmask active_mask = bits_to_mask(bits);
        const row_margins row = load_row_margins(&s->chunk, &margins, pos);
        const vreal min_score = expand_lanes(s->first_scores + offset, bits);
        const vreal upper = vmin(get_upper_bound(&margins, &row, min_score), splat(INFINITY));
        const vreal lower = get_lower_bound(&margins, &row, expand_lanes(s->second_scores + offset, bits));
        /* With NaN scores, a padding slot can be the lowest. */
        const vint labels = min_int((vint)expand_lanes(s->slots + offset, bits), last_center);
        store(candidates.upper + pos, blend(active_mask, upper, load(candidates.upper + pos)));
        store(candidates.lower + pos, blend(active_mask, lower, load(candidates.lower + pos)));
        store_int(candidates.labels + pos, blend_int(active_mask, labels, load_int(candidates.labels + pos)));
        const unsigned undecided = bits & ~mask_to_bits(less_than(upper, lower));
        if (undecided) {
            store(candidates.best_lower + pos, get_lower_bound(&margins, &row, min_score));
            store_int(candidates.best_slots + pos, labels);
        }
        append_active_vector(s, &n_active, pos, undecided);
        offset += count_set_bits(bits);
    }
    s->n_active = n_active;
}

/* Otherwise the previous label is the initial best center. Scoring only that center often tightens the upper bound
 * enough to deactivate the row. */
static void init_best_from_labels(assign_state *s, int64_t count) {
    chunk *c = &s->chunk;
    const mw_packed_centers *packed = c->packed;
    const candidate_state candidates = s->candidates;
    const slot_margins margins = compute_slot_margins(c, 0, 0);
    const float *min_lower = s->min_lower;
    pad_row_indices(c, count);
    for (int64_t pos = 0; pos < count; pos += LANES) {
        int32_t slots[LANES];
        for (int r = 0; r < LANES; r++) slots[r] = packed->slot_of_center[candidates.labels[c->row_indices[pos + r]]];
        store(s->first_scores + pos, score_pairs(c, c->row_indices + pos, slots));
        store_int(s->slots + pos, load_int(slots));
    }
    /* Loading a row costs about as much as scoring a vector of centers. */
    candidates.counters->n_scored += count * LANES;
    int64_t n_active = 0;
    for (int64_t i = 0, offset = 0; i < s->n_active; i++) {
        const int32_t pos = s->active_vectors[i];
        const unsigned bits = s->active_mask[i];
        const vmask active_mask = bits_to_mask(bits);
        const vreal score = expand_lanes(s->first_scores + offset, bits), previous_upper = load(candidates.upper + pos);
        store_int(candidates.best_slots + pos,
                  blend_int(active_mask, (vint)expand_lanes(s->slots + offset, bits), splat_int(0)));
        row_margins row = load_row_margins(c, &margins, pos);
        row.error += gather(packed->errors, candidates.best_slots + pos);
        const vreal upper =
            blend(active_mask, vmin(get_upper_bound(&margins, &row, score), previous_upper), previous_upper);
        store(candidates.upper + pos, upper);
        store(candidates.best_lower + pos, get_lower_bound(&margins, &row, score));
        append_active_vector(s, &n_active, pos, bits & ~mask_to_bits(less_than(upper, load(min_lower + pos))));
        offset += count_set_bits(bits);
    }
    s->n_active = n_active;
}

static int64_t get_group_end(const mw_packed_centers *packed, int64_t g) {
    return min_int64((g + 1) * packed->group_size, packed->n_slots);
}

static void scan_groups(assign_state *s) {
    const mw_packed_centers *packed = s->chunk.packed;
    for (int64_t g = 0; g < packed->n_groups; g++) {
        const int64_t count = select_active_rows(s, s->candidates.lower + g * s->candidates.n_padded);
        if (count) find_candidates(&s->candidates, &s->chunk, count, s->margins + g, g, get_group_end(packed, g));
    }
    /* A row without a finite upper bound needs an exact distance, to check that it is finite. */
    for (int64_t i = 0; i < s->n_active; i++) {
        const int32_t pos = s->active_vectors[i];
        s->candidates.needs_rerank[pos / LANES] =
            s->active_mask[i] & ~mask_to_bits(less_than(load(s->candidates.upper + pos), splat(MAX_DISTANCE)));
    }
    rerank_candidates(&s->candidates, &s->chunk, 1);
}

/* Updates the labels and bounds one chunk at a time. Contract: mw_assign_task. */
size_t VARIANT(assign_labels)(void *argument, void *workspace) {
    mw_assign_task *task = argument;
    const mw_packed_centers *packed = task->packed;
    arena memory = {workspace, 0};
    assign_state s = alloc_assign_state(task, &memory);
    candidate_state *candidates = &s.candidates;
    if (!workspace) return memory.used;

    task->counters = (mw_assign_counters){.all_finite = 1};
    for (int64_t g = 0; g < packed->n_groups; g++) {
        s.margins[g] = compute_slot_margins(&s.chunk, g * packed->group_size, get_group_end(packed, g));
    }
    for (int64_t first = 0; first < task->rows->n_rows; first += MW_CHUNK) {
        begin_chunk(&s.chunk, first);
        candidates->n_padded = round_up(s.chunk.count, MW_ROW_PADDING);
        if (task->upper) {
            candidates->labels = task->labels + first, candidates->upper = task->upper + first;
            candidates->lower = task->lower + first * packed->n_groups;
        }
        (task->reset ? reset_bounds : apply_drift)(&s);
        if (!s.n_active) continue;
        const int64_t count = select_active_rows(&s, NULL);
        if (quantizes_on_demand(&s.chunk)) quantize_selected_rows(&s.chunk, count);
        (packed->words ? init_best_from_labels : init_best_from_scores)(&s, count);
        if (s.n_active) scan_groups(&s);
        if (!task->upper) memcpy(task->labels + first, candidates->labels, (size_t)s.chunk.count * sizeof(int32_t));
    }
    return 0;
}
