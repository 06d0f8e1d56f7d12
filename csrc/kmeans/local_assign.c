/* Assignment of groups of rows to short candidate lists. It is vectorized over rows, so centers need no packing.
 *
 * With the anchor a (the first candidate) and the residual r = x - a,
 *     |x - c|^2 = |r|^2 - 2 (r.c - r.a) + |c - a|^2,
 * whose rounding error is proportional to |r| |c| and not to |c|^2. */
#include "row_groups.h"

enum {
    TILE_CENTERS = 6,               /* a register tile is up to PANEL_VECTORS vectors of rows x TILE_CENTERS */
    PREFETCH_ROWS = PANEL_ROWS / 4, /* of the next panel, during each tile */
    LINE_FEATURES = 16,
};

typedef struct {
    const mw_local_assign_task *task;
    row_batch batch;
    const int32_t *candidates;
    int64_t n_candidates;
    float *anchor_distances, *join_rates; /* per candidate: |c - a|^2, and 1 / (W + damping) */
    vreal *panel;                         /* residuals, as a row panel */
    vreal norms[PANEL_VECTORS], weights[PANEL_VECTORS];
} local_state;

INLINE const float *get_candidate(const local_state *s, int64_t index) {
    return s->task->groups->centers + s->candidates[min_int64(index, s->n_candidates - 1)] * s->batch.stride;
}

/* The weight u in Hartigan's factors. Its excess over w is capped, or rows that dominate a cluster would jump at random. */
INLINE vreal get_effective_weights(const mw_local_assign_task *task, vreal weights) {
    return muladd(vmin(weights, splat(task->mean_weight)), splat(task->exponent - 1), weights);
}

/* The factor of each row's squared distance to its own cluster. The last row of a cluster always stays. */
INLINE vreal get_stay_factors(const local_state *s, vreal weights) {
    const float cluster_weight = (float)s->task->groups->center_weights[s->candidates[0]];
    const vreal rest = cluster_weight - weights, factors = 1 + get_effective_weights(s->task, weights) / rest;
    return blend(less_than(splat(1e-4f * cluster_weight), rest), factors, splat(0));
}

static void begin_group(local_state *s, int64_t group) {
    const mw_local_assign_task *task = s->task;
    s->candidates = task->candidates + task->candidate_offsets[group];
    s->n_candidates = task->candidate_offsets[group + 1] - task->candidate_offsets[group];
    for (int64_t first = 0; first < s->n_candidates; first += LANES) {
        enum { BLOCK = 4 };
        const float *anchor = get_candidate(s, 0);
        vreal sums[LANES];
        for (int block = 0; block < LANES; block += BLOCK) {
            const float *centers[BLOCK];
            vreal sum[BLOCK] = {0};
            UNROLL for (int c = 0; c < BLOCK; c++) centers[c] = get_candidate(s, first + block + c);
            for (int64_t j = 0; j < s->batch.n_features; j += LANES) {
                UNROLL for (int c = 0; c < BLOCK; c++) {
                    const vreal difference = load(centers[c] + j) - load(anchor + j);
                    sum[c] = muladd(difference, difference, sum[c]);
                }
            }
            UNROLL for (int c = 0; c < BLOCK; c++) sums[block + c] = sum[c];
        }
        store(s->anchor_distances + first, reduce_vectors(sums, vadd));
    }
    const float damping = 2 * task->exponent * task->mean_weight;
    for (int64_t c = 0; c < s->n_candidates && task->exponent; c++)
        s->join_rates[c] = 1 / (float)(task->groups->center_weights[s->candidates[c]] + damping);
}

/* Fills vector `v` of the panel from entries [first, first + count). The remaining lanes repeat the last row. */
static void load_residuals(local_state *s, int v, int64_t first, int64_t count) {
    const float *anchor = get_candidate(s, 0);
    read_row_batch(&s->batch, first, count);
    vreal norms[2] = {0};
    for (int64_t j = 0; j < s->batch.n_features; j += LANES) {
        vreal block[LANES];
        load_residual_block(&s->batch, anchor, j, block);
        transpose(block);
        UNROLL for (int i = 0; i < LANES; i++) {
            s->panel[(j + i) * PANEL_VECTORS + v] = block[i];
            norms[i & 1] = muladd(block[i], block[i], norms[i & 1]);
        }
    }
    s->norms[v] = norms[0] + norms[1], s->weights[v] = load(s->batch.weights);
}

INLINE void assign_panel(const int n_vectors, const local_state *s, int64_t first, int64_t count) {
    const mw_local_assign_task *task = s->task;
    const int64_t d = task->groups->rows->n_features;
    const int64_t value_bytes = s->batch.prefetch_bytes ? get_type_size(task->groups->rows->columns[0].type) : 0;
    vreal bases[PANEL_VECTORS] = {0}, best[PANEL_VECTORS], join_weights[PANEL_VECTORS];
    vint labels[PANEL_VECTORS];
    UNROLL for (int v = 0; v < n_vectors; v++) {
        best[v] = s->norms[v], labels[v] = splat_int(s->candidates[0]);
        if (task->exponent) best[v] *= get_stay_factors(s, s->weights[v]);
        join_weights[v] = get_effective_weights(task, s->weights[v]);
    }
    for (int64_t tile = 0; tile < s->n_candidates; tile += TILE_CENTERS) {
        const float *centers[TILE_CENTERS];
        vreal dots[TILE_CENTERS][PANEL_VECTORS] = {0};
        UNROLL for (int c = 0; c < TILE_CENTERS; c++) centers[c] = get_candidate(s, tile + c);
        /* The next panel is fetched from memory a few cache lines at a time, while this one is computed. */
        const int64_t ahead = tile / TILE_CENTERS * PREFETCH_ROWS;
        const int is_prefetching = s->batch.prefetch_bytes > PREFETCH_BYTES && ahead < PANEL_ROWS;
        const char *next_rows[PREFETCH_ROWS] = {0};
        for (int r = 0; is_prefetching && r < PREFETCH_ROWS; r++)
            next_rows[r] = get_entry_address(task->groups, first + count + ahead + r);
        for (int64_t j = 0; j < d;) {
            const int64_t end = is_prefetching ? min_int64(d, j + LINE_FEATURES) : d;
            if (is_prefetching) {
                UNROLL for (int r = 0; r < PREFETCH_ROWS; r++) __builtin_prefetch(next_rows[r] + j * value_bytes, 0, 2);
            }
            for (; j < end; j++) {
                UNROLL for (int c = 0; c < TILE_CENTERS; c++) {
                    UNROLL for (int v = 0; v < n_vectors; v++)
                        dots[c][v] = muladd(s->panel[j * PANEL_VECTORS + v], splat(centers[c][j]), dots[c][v]);
                }
            }
        }
        UNROLL for (int v = 0; v < n_vectors; v++) {
            if (!tile) bases[v] = dots[0][v];
        }
        UNROLL for (int c = 0; c < TILE_CENTERS; c++) {
            if (tile + c == 0 || tile + c >= s->n_candidates) continue;
            UNROLL for (int v = 0; v < n_vectors; v++) {
                vreal cost = muladd(dots[c][v] - bases[v], splat(-2), s->norms[v] + s->anchor_distances[tile + c]);
                if (task->exponent) cost /= muladd(join_weights[v], splat(s->join_rates[tile + c]), splat(1));
                labels[v] = blend_int(less_than(cost, best[v]), splat_int(s->candidates[tile + c]), labels[v]);
                best[v] = vmin(cost, best[v]);
            }
        }
    }
    UNROLL for (int v = 0; v < n_vectors; v++) {
        const int64_t size = min_int64(LANES, count - v * LANES);
        store_partial(task->costs + first + v * LANES, vmax(splat(0), best[v]), size);
        store_partial((float *)task->labels + first + v * LANES, (vreal)labels[v], size);
    }
}

/* Each panel width is a separate function, so that its loop gets its own register allocation. */
typedef void panel_assigner(const local_state *s, int64_t first, int64_t count);
#define PANEL(n_vectors)                                                                      \
    static void assign_panel_##n_vectors(const local_state *s, int64_t first, int64_t count) { \
        assign_panel(n_vectors < PANEL_VECTORS ? n_vectors : PANEL_VECTORS, s, first, count); \
    }
PANEL(1) PANEL(2) PANEL(3) PANEL(4)
static panel_assigner *const panel_assigners[] = {assign_panel_1, assign_panel_2, assign_panel_3, assign_panel_4};

/* Contract: mw_local_assign_task. */
size_t VARIANT(assign_local)(void *argument, void *workspace) {
    const mw_local_assign_task *task = argument;
    const int64_t *offsets = task->groups->offsets;
    arena memory = {workspace, 0};
    local_state s = {.task = task, .batch = alloc_row_batch(task->groups, &memory)};
    s.anchor_distances = ARENA_ALLOC(&memory, float, task->max_candidates);
    s.join_rates = ARENA_ALLOC(&memory, float, task->max_candidates);
    s.panel = ARENA_ALLOC(&memory, vreal, s.batch.stride * PANEL_VECTORS);
    if (!workspace) return memory.used;

    for (int64_t first = task->first, group = 0; first < task->last; group++) {
        const int64_t end = min_int64(offsets[group + 1], task->last);
        if (first < end) begin_group(&s, group);
        for (int64_t count; first < end; first += count) {
            count = min_int64(PANEL_ROWS, end - first);
            for (int v = 0; v * LANES < count; v++)
                load_residuals(&s, v, first + v * LANES, min_int64(LANES, count - v * LANES));
            panel_assigners[(count - 1) / LANES](&s, first, count);
        }
    }
    return 0;
}
