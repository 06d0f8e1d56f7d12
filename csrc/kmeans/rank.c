/* The n_best nearest centers of each row, sorted by distance. */
#include "exact_distances.h"
#include "prefilter.h"

typedef struct {
    mw_rank_task *task;
    int32_t *pair_rows, *pair_centers;
    double *squared_distances, *buffer;
    float *lowest; /* LANES x n_best: the lowest scores of each row, sorted */
} rank_state;

/* Inserts the first n_pairs of s->pair_centers into the sorted result of `row`. Centers arrive in increasing order,
 * so the lower index stays first on a tie. */
static void insert_exact_distances(const rank_state *s, int64_t row, int64_t n_pairs) {
    mw_rank_task *task = s->task;
    const int64_t last = task->n_best - 1;
    int32_t *indices = task->indices + row * task->n_best;
    double *squared_distances = task->squared_distances + row * task->n_best;
    compute_exact_distances(task->rows, &task->centers, row, s->pair_rows, s->pair_centers, n_pairs, s->buffer,
                            s->squared_distances);
    task->counters.n_reranked += n_pairs;
    for (int64_t i = 0; i < n_pairs; i++) {
        if (!(s->squared_distances[i] < squared_distances[last])) continue;
        int64_t pos = last;
        for (; pos > 0 && s->squared_distances[i] < squared_distances[pos - 1]; pos--)
            squared_distances[pos] = squared_distances[pos - 1], indices[pos] = indices[pos - 1];
        squared_distances[pos] = s->squared_distances[i], indices[pos] = s->pair_centers[i];
    }
}

static void rank_exhaustively(const rank_state *s) {
    const int64_t k = s->task->centers.n_centers;
    for (int64_t row = 0; row < s->task->rows->n_rows; row++) {
        for (int64_t first = 0; first < k; first += SPAN_SLOTS) {
            for (int32_t i = 0; i < min_int64(SPAN_SLOTS, k - first); i++) s->pair_centers[i] = (int32_t)first + i;
            insert_exact_distances(s, row, min_int64(SPAN_SLOTS, k - first));
        }
    }
}

/* Merges `width` scores into `lowest`, the sorted n lowest scores so far. */
static void update_lowest_scores(const float *scores, int64_t width, float *lowest, int64_t n) {
    /* The per-lane minima are inserted first, so that few of the remaining scores pass the threshold. */
    vreal minimum = splat(INFINITY);
    for (int64_t pos = 0; pos < width; pos += LANES) minimum = vmin(load(scores + pos), minimum);
    for (int64_t pos = -LANES; pos < width; pos += LANES) {
        const vreal new_scores =
            pos < 0 ? minimum : blend(less_than(minimum, load(scores + pos)), load(scores + pos), splat(INFINITY));
        for (unsigned bits = mask_to_bits(less_than(new_scores, splat(lowest[n - 1]))); bits; bits &= bits - 1) {
            float score = new_scores[__builtin_ctz(bits)];
            for (int64_t i = 0; i < n; i++) {
                const float current = lowest[i];
                lowest[i] = score < current ? score : current;
                score = score < current ? current : score;
            }
        }
    }
}

/* The n-th lowest score so far bounds the distance to the n-th nearest center, so one pass over the spans is enough. */
static void rank_batch(const rank_state *s, chunk *c, const slot_margins *margins, int64_t pos) {
    const int64_t n = s->task->n_best, size = min_int64(LANES, c->count - pos), n_slots = c->packed->n_slots;
    const row_margins row = load_row_margins(c, margins, pos);
    for (int64_t i = 0; i < LANES * n; i++) s->lowest[i] = INFINITY;
    for (int64_t slot = 0; slot < n_slots; slot += SPAN_SLOTS) {
        const int64_t width = min_int64(SPAN_SLOTS, n_slots - slot);
        vreal nth_scores = splat(INFINITY), other_scores;
        score_rows(c, c->row_indices + pos, size, slot, width);
        for (int64_t r = 0; r < size; r++) {
            update_lowest_scores(c->scores + r * width, width, s->lowest + r * n, n);
            nth_scores[r] = s->lowest[r * n + n - 1];
        }
        const vreal limits = get_score_limit(margins, &row, get_upper_bound(margins, &row, nth_scores));
        for (int64_t r = 0; r < size; r++) {
            insert_exact_distances(
                s, c->first + pos + r,
                list_candidates(c, c->scores + r * width, slot, width, limits[r], s->pair_centers, &other_scores));
        }
    }
    s->task->counters.n_scored += size * n_slots;
}

/* Finds the n_best nearest centers of each row, with the prefilter if task->packed is not NULL. Contract:
 * mw_rank_task. */
size_t VARIANT(rank_centers)(void *argument, void *workspace) {
    mw_rank_task *task = argument;
    const int64_t n_rows = task->rows->n_rows;
    arena memory = {workspace, 0};
    rank_state s = {.task = task};
    chunk c = task->packed ? alloc_chunk(task->packed, task->rows, NULL, &memory) : (chunk){0};
    s.pair_rows = ARENA_ALLOC(&memory, int32_t, SPAN_SLOTS), s.pair_centers = ARENA_ALLOC(&memory, int32_t, SPAN_SLOTS);
    s.squared_distances = ARENA_ALLOC(&memory, double, SPAN_SLOTS);
    s.lowest = ARENA_ALLOC(&memory, float, LANES * task->n_best);
    s.buffer = alloc_exact_buffer(task->rows, &memory);
    if (!workspace) return memory.used;

    task->counters = (mw_assign_counters){.all_finite = 1};
    memset(s.pair_rows, 0, SPAN_SLOTS * sizeof(int32_t));
    for (int64_t i = 0; i < n_rows * task->n_best; i++) task->indices[i] = 0, task->squared_distances[i] = INFINITY;
    if (task->packed) {
        const slot_margins margins = compute_slot_margins(&c, 0, task->packed->n_slots);
        for (int64_t first = 0; first < n_rows; first += MW_CHUNK) {
            begin_full_chunk(&c, first);
            for (int64_t pos = 0; pos < c.count; pos += LANES) rank_batch(&s, &c, &margins, pos);
        }
    } else {
        rank_exhaustively(&s);
    }
    for (int64_t row = 1; row <= n_rows; row++)
        task->counters.all_finite &= task->squared_distances[row * task->n_best - 1] < INFINITY;
    return 0;
}
