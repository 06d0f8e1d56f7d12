/* The approximate nearest neighbors of each row among the centers, from prefilter scores alone. */
#include "prefilter.h"

/* Candidates for one row, in increasing order of center. Scores are non-negative, so they compare as integers. */
typedef struct {
    int32_t *keys, *centers;
    int64_t count;
    int32_t limit; /* only lower keys can enter */
} selection;

static int64_t count_keys_below(const selection *s, int32_t limit) {
    vint counts = {0};
    for (int64_t pos = 0; pos < s->count; pos += LANES) counts -= load_int(s->keys + pos) < limit;
    int64_t count = 0;
    UNROLL for (int lane = 0; lane < LANES; lane++) count += counts[lane];
    return count;
}

/* Keeps the n lowest keys, found by bisection, with the lowest centers among equal keys. */
static void keep_lowest(selection *s, int64_t n) {
    int32_t low = 0, high = s->limit; /* at most n keys are below `low`, and at least n are below `high` */
    int64_t n_below = 0;
    store_int(s->keys + s->count, splat_int(INT32_MAX));
    while (high - low > 1 && n_below < n) {
        const int32_t middle = low + (high - low) / 2;
        const int64_t count = count_keys_below(s, middle);
        if (count <= n) low = middle, n_below = count;
        if (count > n) high = middle;
    }
    int64_t n_kept = 0, n_ties = n - n_below;
    for (int64_t i = 0; i < s->count; i++) {
        const int is_kept_tie = s->keys[i] == low && n_ties > 0, is_kept = (s->keys[i] < low) | is_kept_tie;
        s->keys[n_kept] = s->keys[i], s->centers[n_kept] = s->centers[i];
        n_kept += is_kept, n_ties -= is_kept_tie;
    }
    s->count = n_kept, s->limit = low + 1;
}

/* Scores as keys. NaN counts as infinitely far. */
INLINE vint load_keys(const float *scores) { return (vint)vmax(vmin(load(scores), splat(INFINITY)), splat(0)); }

/* Sets a limit that at least LANES of these scores pass. */
static void limit_by_lane_minima(selection *s, const float *scores, int64_t width) {
    vint minima = load_keys(scores);
    for (int64_t pos = LANES; pos < width; pos += LANES) minima = min_int(minima, load_keys(scores + pos));
    s->limit = 0;
    UNROLL for (int lane = 0; lane < LANES; lane++) s->limit = minima[lane] >= s->limit ? minima[lane] + 1 : s->limit;
}

/* Adds the scores of centers [first, first + width), without `own` and without the padding from center k on. */
static void add_scores(selection *s, const float *scores, int32_t first, int64_t width, int32_t own, int32_t k) {
    int64_t count = s->count;
    for (int32_t pos = 0; pos < width; pos += LANES) {
        const vint keys = load_keys(scores + pos);
        const vmask is_excluded = equal_int(max_int(keys, splat_int(s->limit)), keys);
        count += append_set_bits(s->centers + count, first + pos, ~mask_to_bits(is_excluded) & ALL_LANES);
    }
    for (int64_t i = s->count; i < count; i++) {
        const int32_t center = s->centers[i];
        const float score = scores[center - first], key = score > 0 ? score : score <= 0 ? 0 : INFINITY;
        memcpy(s->keys + s->count, &key, sizeof key), s->centers[s->count] = center;
        s->count += center != own && center < k;
    }
}

/* Contract: mw_neighbors_task. */
size_t VARIANT(find_neighbors)(void *argument, void *workspace) {
    const mw_neighbors_task *task = argument;
    const mw_packed_centers *packed = task->packed;
    const int64_t n = task->n_neighbors - 1, capacity = round_up(3 * n + SPAN_SLOTS + 16, LANES);
    enum { BLOCK_ROWS = 8 * LANES }; /* rows that share a span while it is in cache */
    arena memory = {workspace, 0};
    chunk c = alloc_chunk(packed, task->rows, NULL, &memory);
    int32_t *storage = ARENA_ALLOC(&memory, int32_t, 2 * BLOCK_ROWS * capacity);
    if (!workspace) return memory.used;

    for (int64_t first = 0; first < task->rows->n_rows; first += MW_CHUNK) {
        begin_full_chunk(&c, first);
        for (int64_t block = 0; block < c.count; block += BLOCK_ROWS) {
            const int64_t size = min_int64(BLOCK_ROWS, c.count - block);
            const int32_t *labels = task->labels + first + block;
            selection selections[BLOCK_ROWS];
            for (int64_t r = 0; r < size; r++)
                selections[r] = (selection){storage + 2 * r * capacity, storage + (2 * r + 1) * capacity, 0, INT32_MAX};
            for (int32_t slot = 0; slot < packed->n_slots; slot += SPAN_SLOTS) {
                const int64_t width = min_int64(SPAN_SLOTS, packed->n_slots - slot);
                for (int32_t r = 0; r < size; r++) {
                    if (r % LANES == 0) score_rows(&c, c.row_indices + block + r, min_int64(LANES, size - r), slot, width);
                    if (!slot && n < LANES && packed->centers.n_centers >= width)
                        limit_by_lane_minima(selections + r, c.scores + r % LANES * width, width);
                    add_scores(selections + r, c.scores + r % LANES * width, slot, width, labels[r],
                               (int32_t)packed->centers.n_centers);
                    if (selections[r].count > 3 * n) keep_lowest(selections + r, n);
                }
            }
            for (int32_t r = 0; r < size; r++) {
                int32_t *neighbors = task->neighbors + (first + block + r) * task->n_neighbors;
                if (selections[r].count > n) keep_lowest(selections + r, n);
                neighbors[0] = labels[r];
                memcpy(neighbors + 1, selections[r].centers, (size_t)n * sizeof(int32_t));
            }
        }
    }
    return 0;
}
