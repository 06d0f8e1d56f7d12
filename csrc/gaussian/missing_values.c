/* Gaussian densities and moments for rows with missing values. There is one component per SIMD lane, so each row may
 * have a different pattern of missing values.
 *
 * Let P be the precision matrix, e the difference from the mean, M the m missing features and O the observed ones.
 * Given e[O], e[M] has covariance C = inverse(P[M, M]) and mean -C P[M, O] e[O]. The marginal density of the
 * observed values is the density of the completed row times (2 pi)^(m/2) sqrt(det C). A pattern therefore costs
 * O(m^3) instead of O(d^3). */
#include "../vmath.h"
#include "missing_values.h"

enum {
    BATCH = PANEL_ROWS < 8 ? PANEL_ROWS : 8, /* rows per register block */
    N_BUCKETS = 4093,                        /* a prime above 2^11: no hash collisions for d <= 11 */
    OPERATIONS_PER_INTERRUPT_CHECK = 1 << 24,
};
#define LOG_TWO_PI 1.8378770664093453

missing_state alloc_missing_state(const mw_e_step_task *task, int64_t max_rows, arena *memory) {
    const int64_t k = task->gaussians->n_components, d = task->rows->n_features;
    missing_state s = {.params = task->missing, .n_components = k, .n_features = d};
    s.indptr = ARENA_ALLOC(memory, int32_t, max_rows + 1);
    s.missing_features = ARENA_ALLOC(memory, int32_t, max_rows * d);
    s.same_pattern = ARENA_ALLOC(memory, uint8_t, max_rows);
    s.conditional_means = ARENA_ALLOC(memory, vreal, max_rows * d * round_up(k, LANES) / LANES);
    s.covariance = ARENA_ALLOC(memory, vreal, task->missing->is_diagonal ? d : d * d);
    s.differences = ARENA_ALLOC(memory, vreal, d * BATCH);
    s.gradient = ARENA_ALLOC(memory, vreal, d);
    s.completed_rows = ARENA_ALLOC(memory, real, task->sums ? max_rows * round_up(d, LANES) : 0);
    return s;
}

/* Returns the parameters of components [c, c + LANES) in an array with `size` entries per component. Consecutive
 * entries are MW_COMPONENT_GROUP values apart. */
INLINE const double *get_component_entries(const double *array, int64_t size, int64_t c) {
    return array + c / MW_COMPONENT_GROUP * MW_COMPONENT_GROUP * size + c % MW_COMPONENT_GROUP;
}
INLINE vreal load_entry(const double *entries, int64_t i) { return load(entries + i * MW_COMPONENT_GROUP); }

INLINE vreal load_features(const real *row, int64_t j, int64_t d) {
    return j + LANES <= d ? load(row + j) : load_partial(row + j, d - j);
}
INLINE unsigned get_missing_bits(const real *row, int64_t j, int64_t d) {
    return ~mask_to_bits(is_not_nan(load_features(row, j, d))) & ALL_LANES;
}

static void find_missing_entries(missing_state *s, const real *const *rows, int64_t count) {
    const int64_t d = s->n_features;
    int32_t total = 0;
    s->count = count;
    for (int64_t i = 0; i < count; i++) {
        unsigned differs = i == 0;
        s->indptr[i] = total;
        for (int32_t j = 0; j < d; j += LANES) {
            const unsigned bits = get_missing_bits(rows[i], j, d);
            differs |= bits ^ get_missing_bits(rows[i - (i > 0)], j, d);
            total += append_set_bits(s->missing_features + total, j, bits);
        }
        s->same_pattern[i] = !differs;
    }
    s->indptr[count] = total;
}

/* Counts `n_operations` vector operations toward the next check, and returns whether the kernel must stop. */
INLINE int poll_interrupt(missing_state *s, int64_t n_operations) {
    if ((s->n_unchecked_operations += n_operations) > OPERATIONS_PER_INTERRUPT_CHECK && !s->is_interrupted) {
        s->n_unchecked_operations = 0;
        s->is_interrupted = s->params->check_interrupt && s->params->check_interrupt();
    }
    return s->is_interrupted;
}

/* Inverts P[M, M] for the pattern of `row` into s->covariance by Gauss-Jordan elimination, and returns log((2
 * pi)^(m/2) sqrt(det C)). For diagonal Gaussians, only the m diagonal entries are stored. */
static vreal invert_block(missing_state *s, int64_t c, int64_t row) {
    const int64_t d = s->n_features, m = s->indptr[row + 1] - s->indptr[row];
    const int32_t *missing_features = s->missing_features + s->indptr[row];
    const int diagonal = s->params->is_diagonal;
    const double *precision = get_component_entries(s->params->precisions, diagonal ? d : d * d, c);
    vreal *block = s->covariance, log_determinant = splat(0);
    for (int64_t a = 0; a < m; a++) {
        if (diagonal) {
            block[a] = 1 / load_entry(precision, missing_features[a]);
            log_determinant += vlog(load_entry(precision, missing_features[a]));
        }
        for (int64_t b = 0; b < m && !diagonal; b++)
            block[a * m + b] = load_entry(precision, missing_features[a] * d + missing_features[b]);
    }
    for (int64_t p = 0; p < m && !diagonal && (m < 32 || !poll_interrupt(s, m * m)); p++) {
        vreal *pivot_row = block + p * m;
        const vreal inverse = 1 / pivot_row[p];
        log_determinant += blend(less_than(splat(0), pivot_row[p]), vlog(pivot_row[p]), splat(NAN));
        pivot_row[p] = splat(1);
        for (int64_t b = 0; b < m; b++) pivot_row[b] *= inverse;
        for (int64_t a = 0; a < m; a++) {
            if (a == p) continue;
            const vreal multiplier = -block[a * m + p];
            block[a * m + p] = splat(0);
            for (int64_t b = 0; b < m; b++) block[a * m + b] = muladd(multiplier, pivot_row[b], block[a * m + b]);
        }
    }
    return ((double)m * LOG_TWO_PI - log_determinant) * 0.5;
}

INLINE vreal *get_conditional_means(const missing_state *s, int64_t c) {
    return s->conditional_means + c / LANES * s->indptr[s->count];
}

/* Writes x - mean to e, with a stride of BATCH vectors. Missing entries take their conditional means, which are also
 * stored in s->conditional_means. */
INLINE void compute_completed_differences(const missing_state *s, int64_t c, int64_t row, const real *x,
                                          vreal *restrict e) {
    const int64_t d = s->n_features, m = s->indptr[row + 1] - s->indptr[row];
    const int32_t *missing_features = s->missing_features + s->indptr[row];
    const double *mean = get_component_entries(s->params->means, d, c);
    vreal *conditional_means = get_conditional_means(s, c) + s->indptr[row];
    for (int64_t j = 0; j < d; j++) e[j * BATCH] = x[j] - load_entry(mean, j);
    for (int64_t a = 0; a < m; a++)
        e[missing_features[a] * BATCH] = splat(0), conditional_means[a] = load_entry(mean, missing_features[a]);
    if (s->params->is_diagonal) return;

    for (int64_t a = 0; a < m; a++) {
        const double *precision =
            get_component_entries(s->params->precisions, d * d, c) + missing_features[a] * d * MW_COMPONENT_GROUP;
        vreal even = splat(0), odd = d & 1 ? load_entry(precision, d - 1) * e[(d - 1) * BATCH] : splat(0);
        for (int64_t j = 0; j + 1 < d; j += 2) {
            even = muladd(load_entry(precision, j), e[j * BATCH], even);
            odd = muladd(load_entry(precision, j + 1), e[(j + 1) * BATCH], odd);
        }
        s->gradient[a] = even + odd;
    }
    for (int64_t a = 0; a < m; a++) {
        vreal shift = splat(0);
        for (int64_t b = 0; b < m; b++) shift = muladd(s->covariance[a * m + b], s->gradient[b], shift);
        e[missing_features[a] * BATCH] = -shift;
        conditional_means[a] -= shift;
    }
}

INLINE void subtract_half_mahalanobis(const int diagonal, const missing_state *s, int64_t c, vreal scores[BATCH]) {
    const int64_t d = s->n_features;
    const double *factor = get_component_entries(s->params->precisions_cholesky, diagonal ? d : d * d, c);
    const vreal *e = s->differences;
    vreal squared_norms[BATCH] = {0};
    for (int64_t i = 0; i < d; i++) {
        vreal z[BATCH];
        UNROLL for (int r = 0; r < BATCH; r++) z[r] = load_entry(factor, diagonal ? i : i * d + i) * e[i * BATCH + r];
        for (int64_t j = 0; j < i && !diagonal; j++) {
            UNROLL for (int r = 0; r < BATCH; r++) z[r] = muladd(load_entry(factor, i * d + j), e[j * BATCH + r], z[r]);
        }
        UNROLL for (int r = 0; r < BATCH; r++) squared_norms[r] = muladd(z[r], z[r], squared_norms[r]);
    }
    UNROLL for (int r = 0; r < BATCH; r++) scores[r] = muladd(squared_norms[r], splat(-0.5), scores[r]);
}

/* The index of (row, component c) in an array of row panels with k values per row. */
INLINE int64_t get_panel_index(const missing_state *s, int64_t row, int64_t c) {
    return (row / PANEL_ROWS * s->n_components + c) * PANEL_ROWS + row % PANEL_ROWS;
}

void score_incomplete_rows(missing_state *s, const real *const *rows, int64_t count, vreal *scores) {
    const int64_t row_operations = s->n_features * (s->params->is_diagonal ? 16 : s->n_features);
    find_missing_entries(s, rows, count);
    for (int64_t c = 0; c < s->n_components; c += LANES) {
        const vreal log_constants = load_entry(get_component_entries(s->params->log_constants, 1, c), 0);
        vreal base = log_constants, batch_scores[BATCH];
        for (int64_t first = 0; first < round_up(count, PANEL_ROWS); first += BATCH) {
            if (poll_interrupt(s, BATCH * row_operations)) return;
            for (int r = 0; r < BATCH; r++) {
                if (first + r < count) {
                    if (!s->same_pattern[first + r]) base = log_constants + invert_block(s, c, first + r);
                    compute_completed_differences(s, c, first + r, rows[first + r], s->differences + r);
                } else { /* a padding row needs only a finite score */
                    for (int64_t j = 0; j < s->n_features; j++) s->differences[j * BATCH + r] = splat(0);
                }
                batch_scores[r] = base;
            }
            if (first < count && s->params->is_diagonal) {
                subtract_half_mahalanobis(1, s, c, batch_scores);
            } else if (first < count) {
                subtract_half_mahalanobis(0, s, c, batch_scores);
            }
            for (int r = 0; r < BATCH; r += LANES) {
                transpose(batch_scores + r);
                for (int64_t lane = 0; lane < min_int64(LANES, s->n_components - c); lane++) {
                    store((real *)scores + get_panel_index(s, first + r, c + lane), batch_scores[r + lane]);
                }
            }
        }
    }
}

void complete_rows(const missing_state *s, int64_t component, const int32_t *row_indices, int64_t count,
                   const real **rows) {
    const int64_t d = s->n_features, stride = round_up(d, LANES);
    const real *conditional_means = (const real *)get_conditional_means(s, component) + component % LANES;
    const int32_t *indptr = s->indptr, *missing_features = s->missing_features;
    real *copy = s->completed_rows;
    for (int64_t i = 0; i < count; rows[i++] = copy, copy += stride) {
        const real *row = rows[i];
        const int32_t start = indptr[row_indices[i]], end = indptr[row_indices[i] + 1];
        for (int64_t j = 0; j < d; j += LANES) store(copy + j, load_features(row, j, d));
        for (int64_t pos = start; pos < end; pos++) copy[missing_features[pos]] = conditional_means[pos * LANES];
    }
}

INLINE real get_row_weight(const missing_state *s, const vreal *exp_scores, const vreal *row_factors, int64_t row,
                           int64_t c) {
    return ((const real *)exp_scores)[get_panel_index(s, row, c)] * ((const real *)row_factors)[row];
}

/* The total weight of rows [first, end) in component c. */
INLINE real sum_row_weights(const missing_state *s, const vreal *exp_scores, const vreal *row_factors, int64_t first,
                            int64_t end, int64_t c) {
    real weight_sum = 0;
    vreal lanes = splat(0);
    for (; first < end && first % LANES; first++) weight_sum += get_row_weight(s, exp_scores, row_factors, first, c);
    if (first + LANES <= end) {
        for (; first + LANES <= end; first += LANES) {
            lanes = muladd(exp_scores[get_panel_index(s, first, c) / LANES], row_factors[first / LANES], lanes);
        }
        weight_sum += sum_lanes(lanes);
    }
    for (; first < end; first++) weight_sum += get_row_weight(s, exp_scores, row_factors, first, c);
    return weight_sum;
}

void add_conditional_covariances(missing_state *s, const vreal *exp_scores, const vreal *row_factors,
                                 mw_moment_sums *sums) {
    const int64_t d = s->n_features;
    const int diagonal = s->params->is_diagonal, diagonal_scatter = sums->scatter == MW_SCATTER_DIAGONAL;
    for (int64_t first = 0, end; first < s->count && !s->is_interrupted; first = end) {
        for (end = first + 1; end < s->count && s->same_pattern[end];) end++;
        const int64_t m = s->indptr[first + 1] - s->indptr[first];
        const int32_t *missing_features = s->missing_features + s->indptr[first];
        for (int64_t c = 0; c < s->n_components; c++) {
            if (c % LANES == 0) invert_block(s, c, first);
            const real weight_sum = sum_row_weights(s, exp_scores, row_factors, first, end, c);
            const real *covariance = (const real *)s->covariance + c % LANES;
            double *second = get_second_moments(sums, c, d);
            for (int64_t a = 0; a < m; a++) {
                for (int64_t b = diagonal || diagonal_scatter ? a : 0; b <= a; b++) {
                    const int64_t pos =
                        diagonal_scatter ? missing_features[a] : missing_features[a] * d + missing_features[b];
                    second[pos] += weight_sum * covariance[(diagonal ? a : a * m + b) * LANES];
                }
            }
        }
    }
}

void impute_rows(const missing_state *s, const vreal *exp_scores, const vreal *row_factors, real *out) {
    for (int64_t row = 0; row < s->count; row++, out += s->n_features) {
        for (int64_t pos = s->indptr[row]; pos < s->indptr[row + 1]; pos++) {
            real mean = 0;
            for (int64_t c = 0; c < s->n_components; c++) {
                mean +=
                    get_row_weight(s, exp_scores, row_factors, row, c) * get_conditional_means(s, c)[pos][c % LANES];
            }
            out[s->missing_features[pos]] = mean;
        }
    }
}

/* Counting sort of the rows by a hash of their missing features; bucket 0 holds the complete rows. Contract:
 * mw_order_task. */
size_t VARIANT(order_by_missing_pattern)(void *argument, void *workspace) {
    mw_order_task *task = argument;
    const int64_t n = task->rows->n_rows, d = task->rows->n_features;
    arena memory = {workspace, 0};
    real *buffer = ARENA_ALLOC(&memory, real, get_view_size(task->rows, PANEL_ROWS));
    uint16_t *buckets = ARENA_ALLOC(&memory, uint16_t, n);
    int32_t *bucket_offsets = ARENA_ALLOC(&memory, int32_t, N_BUCKETS + 2);
    if (!workspace) return memory.used;

    memset(bucket_offsets, 0, (N_BUCKETS + 2) * sizeof *bucket_offsets);
    for (int64_t first = 0; first < n; first += PANEL_ROWS) {
        const real *view[PANEL_ROWS];
        view_rows(task->rows, first, NULL, min_int64(PANEL_ROWS, n - first), buffer, view);
        for (int64_t i = 0; i < min_int64(PANEL_ROWS, n - first); i++) {
            unsigned hash = 0, any = 0;
            for (int64_t j = 0; j < d; j += LANES) {
                const unsigned bits = get_missing_bits(view[i], j, d);
                hash = (hash << LANES | bits) % N_BUCKETS, any |= bits;
            }
            buckets[first + i] = (uint16_t)(hash + (any != 0));
            bucket_offsets[buckets[first + i] + 1]++;
        }
    }
    task->n_complete = bucket_offsets[1];
    for (int bucket = 0; bucket < N_BUCKETS; bucket++) bucket_offsets[bucket + 1] += bucket_offsets[bucket];
    for (int64_t i = 0; i < n; i++) task->order[bucket_offsets[buckets[i]]++] = i;
    return 0;
}

/* Accumulates the moments of each (label, feature) pair over its non-NaN values. Contract: mw_labeled_task. */
size_t VARIANT(add_observed_moments)(void *argument, void *workspace) {
    const mw_labeled_task *task = argument;
    const mw_rows *rows = task->rows;
    const mw_moment_sums *sums = task->sums;
    const int64_t d = rows->n_features;
    arena memory = {workspace, 0};
    real *buffer = ARENA_ALLOC(&memory, real, get_view_size(rows, PANEL_ROWS));
    if (!workspace) return memory.used;

    for (int64_t first = 0; first < rows->n_rows; first += PANEL_ROWS) {
        const real *view[PANEL_ROWS];
        view_rows(rows, first, NULL, min_int64(PANEL_ROWS, rows->n_rows - first), buffer, view);
        for (int64_t i = 0; i < min_int64(PANEL_ROWS, rows->n_rows - first); i++) {
            const vreal weight = splat(sums->weight_scale * (rows->weights ? rows->weights[first + i] : 1));
            for (int64_t j = 0, pos = task->labels[first + i] * d; j < d; j += LANES, pos += LANES) {
                const int64_t count = min_int64(LANES, d - j);
                const vreal x = load_partial(view[i] + j, count);
                const vreal e = blend(is_not_nan(x), x - load_partial(sums->references + pos, count), splat(0));
                const vreal weight_sum = blend(is_not_nan(x), weight, splat(0));
                store_partial(sums->weight_sum + pos, load_partial(sums->weight_sum + pos, count) + weight_sum, count);
                store_partial(sums->first_moments + pos,
                              muladd(weight, e, load_partial(sums->first_moments + pos, count)), count);
                store_partial(sums->second_moments + pos,
                              muladd(weight * e, e, load_partial(sums->second_moments + pos, count)), count);
            }
        }
    }
    return 0;
}
