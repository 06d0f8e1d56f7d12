/* The E step, fused with the accumulation of the M step's sums over a cache-sized tile of rows. */
#include "../vmath.h"
#include "missing_values.h"
#include "moments.h"

#if MW_BITS == 32
#define MIN_SUMMED_EXP_ARGUMENT -55.0f /* keeps later products out of the subnormal range */
#else
#define MIN_SUMMED_EXP_ARGUMENT -550.0
#endif

typedef struct {
    int64_t size;      /* in rows */
    vreal *x;          /* row panels of d features */
    vreal *exp_scores; /* row panels of k scores, later of exp(score - best score) */
    vreal *weights;    /* sample weights; 0 for padding rows */
    /* Per row. exp_score * inverse_sum is a responsibility, and exp_score * row_factor is that times the sample
     * weight. */
    vreal *inverse_sums, *row_factors;
    vreal *scratch;
    real *buffer;

    /* If d > MAX_UNROLLED_DIM or NaN is allowed, moments are accumulated one component at a time, over the rows
     * whose responsibility is not negligible. */
    moment_scratch moments;
    vreal *dense_scratch; /* NULL unless add_dense_rows applies */
    const real **view, **selected_rows;
    real *selected_weights;
    int32_t *row_indices;
    double total_weight, *component_weights;

    missing_state missing;
} tile;

INLINE int allows_nan(const mw_e_step_task *task) { return MW_BITS == 64 && task->missing; }

/* Whether all row panels of the tile are stored: to load each full Cholesky factor once per tile, or for
 * add_row_panels. Otherwise one row panel is reused. */
INLINE int keeps_row_panels(const mw_e_step_task *task) {
    return task->gaussians->whitening == MW_FULL || task->rows->n_features <= MAX_UNROLLED_DIM;
}

static int64_t get_tile_size(const mw_e_step_task *task) {
    const int64_t k = task->gaussians->n_components, d = task->rows->n_features;
    const int full =
        task->gaussians->whitening == MW_FULL || (task->sums && task->sums->scatter != MW_SCATTER_DIAGONAL);
    int64_t size = d <= MAX_UNROLLED_DIM ? MAX_TILE_VECTORS * LANES : 512;
    /* Limit the tile to half of a 1 MB cache, unless large matrices are loaded once per tile. */
    if (!full || d < 64) size = min_int64(size, (1 << 19) / ((k + 2 * d) * (int64_t)sizeof(real)));
    if (!full && !task->sums) size = 1;
    if (allows_nan(task)) size = min_int64(2 * MOMENT_BATCH, (1 << 20) / (k * d));
    return round_up(max_int64(1, min_int64(size, task->rows->n_rows)), PANEL_ROWS);
}

static tile alloc_tile(const mw_e_step_task *task, arena *memory) {
    const int64_t k = task->gaussians->n_components, d = task->rows->n_features;
    const int selects_rows = (task->sums && d > MAX_UNROLLED_DIM && !task->row_weights) || allows_nan(task);
    tile t = {.size = get_tile_size(task)};
    t.x = ARENA_ALLOC(memory, vreal, (keeps_row_panels(task) ? t.size / LANES : PANEL_VECTORS) * d);
    t.exp_scores = ARENA_ALLOC(memory, vreal, t.size / LANES * k);
    t.weights = ARENA_ALLOC(memory, vreal, t.size / LANES);
    t.inverse_sums = ARENA_ALLOC(memory, vreal, t.size / LANES);
    t.row_factors = ARENA_ALLOC(memory, vreal, t.size / LANES);
    t.scratch = ARENA_ALLOC(memory, vreal, get_scoring_scratch_size(d));
    t.buffer = ARENA_ALLOC(memory, real, get_view_size(task->rows, selects_rows ? t.size : PANEL_ROWS));
    if (selects_rows) t.view = ARENA_ALLOC(memory, const real *, t.size);
    if (allows_nan(task)) t.missing = alloc_missing_state(task, t.size, memory);
    if (selects_rows && task->sums) {
        t.moments = alloc_moment_scratch(task->sums, d, memory);
        if (task->gaussians->whitening == MW_FULL && task->sums->scatter != MW_SCATTER_DIAGONAL &&
            d <= MAX_DENSE_DIM && !allows_nan(task))
            t.dense_scratch = ARENA_ALLOC(memory, vreal, get_dense_scratch_size(d));
        t.selected_rows = ARENA_ALLOC(memory, const real *, t.size);
        t.selected_weights = ARENA_ALLOC(memory, real, t.size);
        t.row_indices = ARENA_ALLOC(memory, int32_t, t.size);
        t.component_weights = ARENA_ALLOC(memory, double, k);
        if (memory->start) memset(t.component_weights, 0, (size_t)k * sizeof(double));
    }
    return t;
}

INLINE void find_best(const int with_labels, const vreal *scores, int64_t k, vreal *best, vint *labels) {
    UNROLL for (int u = 0; u < PANEL_VECTORS; u++) best[u] = splat(-INFINITY), labels[u] = splat_int(0);
    for (int64_t c = 0; c < k; c++, scores += PANEL_VECTORS) {
        UNROLL for (int u = 0; u < PANEL_VECTORS; u++) {
            if (with_labels) labels[u] = blend_int(less_than(best[u], scores[u]), splat_int((lane_int)c), labels[u]);
            best[u] = vmax(scores[u], best[u]);
        }
    }
}

INLINE void exponentiate_vectors(const int keep_scores, const int count, vreal *scores, const vreal *best, real cutoff,
                                 vreal *sum) {
    vreal exp_score[4];
    UNROLL for (int v = 0; v < count; v++) exp_score[v] = scores[v] - best[v % PANEL_VECTORS];
    vexp_in_place(exp_score, count, cutoff);
    UNROLL for (int v = 0; v < count; v++) {
        sum[v % PANEL_VECTORS] += exp_score[v];
        if (!keep_scores) scores[v] = exp_score[v];
    }
}

INLINE void exponentiate(const int keep_scores, vreal *scores, int64_t k, const vreal *best, real cutoff, vreal *sum) {
    int64_t pos = 0;
    UNROLL for (int u = 0; u < PANEL_VECTORS; u++) sum[u] = splat(0);
    for (; pos + 4 <= k * PANEL_VECTORS; pos += 4)
        exponentiate_vectors(keep_scores, 4, scores + pos, best, cutoff, sum);
    if (pos < k * PANEL_VECTORS) exponentiate_vectors(keep_scores, PANEL_VECTORS, scores + pos, best, cutoff, sum);
}

static void mask_other_components(const int32_t *known_labels, int64_t count, int64_t k, vreal *scores) {
    real row_labels[PANEL_ROWS];
    for (int64_t i = 0; i < PANEL_ROWS; i++) row_labels[i] = i < count ? (real)known_labels[i] : -1;
    for (int64_t i = 0; i < k * PANEL_VECTORS; i++) {
        const vreal lanes = load(row_labels + i % PANEL_VECTORS * LANES), c = splat((real)(i / PANEL_VECTORS));
        const vmask other = less_than(splat(-1), lanes) & (less_than(lanes, c) | less_than(c, lanes));
        scores[i] = blend(other, splat(-INFINITY), scores[i]);
    }
}

/* Returns NaN for the rows that need float64, and 0 for those whose best score has a small magnitude or no close
 * competitor. */
INLINE vreal flag_near_ties(const mw_e_step_task *task, const vreal *scores, vreal best) {
    const int64_t k = task->gaussians->n_components;
    /* Above max_magnitude, the other scores may have overflowed. */
    const vreal magnitude = vmax(best, -best), max_magnitude = splat((real)1e15);
    const vmask is_exact = less_than(magnitude, vmin(splat((real)task->max_exact_score), max_magnitude));
    if (mask_to_bits(is_exact) == ALL_LANES) return splat(0);
    /* A component more than 10 nats below the best has a probability so small that its error is negligible. */
    const vreal tie_threshold = best - muladd(magnitude, splat((real)1e-3),
                                              splat((real)task->tie_tolerance + (task->output == MW_LABELS ? 0 : 10)));
    vreal n_tied = splat(0);
    for (int64_t c = 0; c < k; c++)
        n_tied += blend(less_than(tie_threshold, scores[c * PANEL_VECTORS]), splat(1), splat(0));
    return blend(is_exact | (less_than(n_tied, splat(2)) & less_than(magnitude, max_magnitude)), splat(0), splat(NAN));
}

/* Float64 sums over rows, with one accumulator per row of a row panel. */
typedef struct {
    double best[PANEL_ROWS], log_sum[PANEL_ROWS];
} row_totals;

/* Applies log-sum-exp to the scores in row panel s of the tile, which holds rows [first, first + count). Writes
 * exp_scores, inverse_sums and the task's output, and adds to `total`. */
static void normalize_row_panel(const mw_e_step_task *task, const tile *t, int64_t s, int64_t first, int64_t count,
                                row_totals *total) {
    const int64_t k = task->gaussians->n_components;
    vreal *exp_scores = t->exp_scores + s * k * PANEL_VECTORS;
    vreal best[PANEL_VECTORS];
    vreal sum[PANEL_VECTORS];
    vreal log_sum[PANEL_VECTORS] = {0};
    vint labels[PANEL_VECTORS];
    const mw_output output = task->output;
    if (task->known_labels) mask_other_components(task->known_labels + first, count, k, exp_scores);
    if (output == MW_LABELS) {
        find_best(1, exp_scores, k, best, labels);
    } else {
        find_best(0, exp_scores, k, best, labels);
    }
    const int flags_ties = MW_BITS == 32 && !task->sums;
    vreal tie_flags[PANEL_VECTORS] = {0};
    for (int u = 0; u < PANEL_VECTORS && flags_ties; u++) tie_flags[u] = flag_near_ties(task, exp_scores + u, best[u]);
    if (output != MW_LABELS && output != MW_SCORES) {
        if (output == MW_LOG_PROBABILITIES) {
            exponentiate(1, exp_scores, k, best, MIN_EXP_ARGUMENT, sum);
        } else {
            exponentiate(0, exp_scores, k, best, task->sums ? MIN_SUMMED_EXP_ARGUMENT : MIN_EXP_ARGUMENT, sum);
        }
        UNROLL for (int u = 0; u < PANEL_VECTORS; u++) {
            sum[u] = vmax(sum[u], splat(1));
            log_sum[u] = vlog(sum[u]);
            t->inverse_sums[s * PANEL_VECTORS + u] = 1 / sum[u];
        }
    }
    for (int u = 0; u < PANEL_VECTORS && flags_ties; u++) {
        best[u] += tie_flags[u], exp_scores[u] += tie_flags[u];
        labels[u] = blend_int(is_not_nan(tie_flags[u]), labels[u], splat_int(-1));
    }
    const real *row_best = (const real *)best, *row_log_sum = (const real *)log_sum;
    const double *weights = task->rows->weights;
    for (int64_t i = 0; i < count; i++) {
        const double weight = weights ? weights[first + i] : 1;
        total->best[i] += weight * row_best[i];
        total->log_sum[i] += weight * row_log_sum[i];
    }
    if (output == MW_LABELS) {
        for (int64_t i = 0; i < count; i++) ((int64_t *)task->out)[first + i] = ((const lane_int *)labels)[i];
    } else if (output == MW_LOG_DENSITIES) {
        for (int64_t i = 0; i < count; i++) ((real *)task->out)[first + i] = row_best[i] + row_log_sum[i];
    } else if (output == MW_PROBABILITIES) {
        for (int64_t i = 0; i < k * PANEL_VECTORS; i++)
            exp_scores[i] *= t->inverse_sums[s * PANEL_VECTORS + i % PANEL_VECTORS];
    } else if (output == MW_LOG_PROBABILITIES) {
        for (int64_t i = 0; i < k * PANEL_VECTORS; i++)
            exp_scores[i] = (exp_scores[i] - best[i % PANEL_VECTORS]) - log_sum[i % PANEL_VECTORS];
    }
    if (output == MW_SCORES || output == MW_PROBABILITIES || output == MW_LOG_PROBABILITIES) {
        store_row_panel(exp_scores, k, count, (real *)task->out + first * k);
    }
}

/* Accumulates the tile's moments one component at a time. A row is skipped if its responsibility is below
 * UNIT_ROUNDOFF times the component's mean responsibility so far, so the relative error has the same bound for small
 * and large components. */
static void add_selected_rows(const mw_e_step_task *task, tile *t, int64_t first, int64_t count) {
    const int64_t k = task->gaussians->n_components, n_vectors = round_up(count, PANEL_ROWS) / LANES;
    if (!allows_nan(task)) view_rows(task->rows, first, NULL, count, t->buffer, t->view);
    vreal weight = splat(0);
    for (int64_t v = 0; v < n_vectors; v++) weight += t->weights[v];
    t->total_weight += sum_lanes(weight);
    const int64_t d = task->rows->n_features;
    const vreal *row_factors = t->row_factors;
    const real **view = t->view, **selected_rows = t->selected_rows;
    int32_t *row_indices = t->row_indices;

    for (int64_t c = 0; c < k; c++) {
        const vreal *exp_scores = t->exp_scores + c * PANEL_VECTORS;
        vreal weight_sum[PANEL_VECTORS] = {0}, *row_weights = (vreal *)t->selected_weights;
        for (int64_t v = 0; v < n_vectors; v += PANEL_VECTORS) {
            UNROLL for (int u = 0; u < PANEL_VECTORS; u++) {
                weight_sum[u] += row_weights[v + u] = exp_scores[v * k + u] * row_factors[v + u];
            }
        }
        UNROLL for (int u = 1; u < PANEL_VECTORS; u++) weight_sum[0] += weight_sum[u];
        const real tile_weight = sum_lanes(weight_sum[0]);
        t->component_weights[c] += tile_weight;
        const real min_responsibility = (real)(UNIT_ROUNDOFF * t->component_weights[c] / t->total_weight);
        const int64_t n_selected =
            select_rows(t->selected_weights, (const real *)t->weights, n_vectors, min_responsibility, row_indices);
        if (t->dense_scratch && is_dense_faster(d, n_vectors, n_selected)) {
            task->sums->weight_sum[c] += tile_weight;
            add_dense_rows(task->sums, c, d, t->x, row_weights, n_vectors, t->dense_scratch);
            continue;
        }
        for (int64_t i = 0; i < n_selected; i++) { /* compacts in place: row_indices[i] >= i */
            selected_rows[i] = view[row_indices[i]];
            ((real *)row_weights)[i] = ((real *)row_weights)[row_indices[i]];
        }
        if (allows_nan(task)) complete_rows(&t->missing, c, t->row_indices, n_selected, t->selected_rows);
        if (n_selected) add_rows(task->sums, c, t->selected_rows, t->selected_weights, n_selected, &t->moments);
    }
}

static void store_row_weights(const mw_e_step_task *task, const tile *t, int64_t first, int64_t n_vectors) {
    const int64_t k = task->gaussians->n_components;
    real *out = (real *)task->row_weights + first;
    for (int64_t c = 0; c < k; c++, out += task->row_weights_stride) {
        for (int64_t v = 0; v < n_vectors; v += PANEL_VECTORS) {
            UNROLL for (int u = 0; u < PANEL_VECTORS; u++)
                store(out + (v + u) * LANES, t->exp_scores[v * k + c * PANEL_VECTORS + u] * t->row_factors[v + u]);
        }
    }
    memcpy(out, t->weights, (size_t)n_vectors * sizeof(vreal));
}

static void add_tile(const mw_e_step_task *task, tile *t, int64_t first, int64_t count) {
    const int64_t d = task->rows->n_features, n_padded = round_up(count, PANEL_ROWS);
    const double *sample_weights = task->rows->weights, scale = task->sums->weight_scale;
    real *weights = (real *)t->weights;
    for (int64_t i = 0; i < count; i++) weights[i] = (real)(sample_weights ? scale * sample_weights[first + i] : scale);
    for (int64_t i = count; i < n_padded; i++) weights[i] = 0;
    for (int64_t v = 0; v < n_padded / LANES; v++) t->row_factors[v] = t->weights[v] * t->inverse_sums[v];
    if (allows_nan(task)) add_conditional_covariances(&t->missing, t->exp_scores, t->row_factors, task->sums);
    if (task->row_weights) {
        store_row_weights(task, t, first, n_padded / LANES);
    } else if (d <= MAX_UNROLLED_DIM && !allows_nan(task)) {
        add_row_panels(task->sums, d, t->x, t->exp_scores, t->row_factors, n_padded / PANEL_ROWS);
    } else {
        add_selected_rows(task, t, first, count);
    }
}

/* Scores and normalizes each tile of rows, and then accumulates its moments or writes its output. Contract:
 * mw_e_step_task. */
size_t VARIANT(run_e_step)(void *argument, void *workspace) {
    mw_e_step_task *task = argument;
    arena memory = {workspace, 0};
    tile t = alloc_tile(task, &memory);
    if (!workspace) return memory.used;

    const int64_t n = task->rows->n_rows, d = task->rows->n_features, k = task->gaussians->n_components;
    row_totals total = {0};
    for (int64_t first = 0; first < n; first += t.size) {
        const int64_t count = min_int64(t.size, n - first), n_panels = round_up(count, PANEL_ROWS) / PANEL_ROWS;
        if (allows_nan(task)) {
            view_rows(task->rows, first, NULL, count, t.buffer, t.view);
            score_incomplete_rows(&t.missing, t.view, count, t.exp_scores);
            if (t.missing.is_interrupted) return 0;
        }
        for (int64_t s = 0, batch_panels = keeps_row_panels(task) ? n_panels : 1; s < n_panels; s += batch_panels) {
            for (int64_t i = 0, pos = s * PANEL_ROWS; i < batch_panels && !allows_nan(task); i++, pos += PANEL_ROWS) {
                load_row_panel(task->rows, first + pos, min_int64(PANEL_ROWS, count - pos), t.buffer,
                               t.x + i * d * PANEL_VECTORS);
            }
            if (!allows_nan(task))
                score_row_panels(task->gaussians, t.x, batch_panels, t.scratch, t.exp_scores + s * k * PANEL_VECTORS);
            for (int64_t i = s, pos = s * PANEL_ROWS; i < s + batch_panels; i++, pos += PANEL_ROWS) {
                normalize_row_panel(task, &t, i, first + pos, min_int64(PANEL_ROWS, count - pos), &total);
            }
        }
        if (task->sums) add_tile(task, &t, first, count);
        if (allows_nan(task) && task->output == MW_IMPUTED) {
            impute_rows(&t.missing, t.exp_scores, t.inverse_sums, (real *)task->out + first * d);
        }
    }
    if (t.moments.n_pending) flush_rows(task->sums, 0, &t.moments);
    task->log_likelihood = task->log_top_responsibility = 0;
    for (int i = 0; i < PANEL_ROWS; i++) {
        task->log_likelihood += total.best[i] + total.log_sum[i];
        task->log_top_responsibility -= total.log_sum[i];
    }
    return 0;
}
