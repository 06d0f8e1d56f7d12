/* The two passes of one step of greedy k-means++: score all candidates, and then add the best one as a seed. */
#include "exact_distances.h"
#include "prefilter.h"

/* A candidate may be ignored for a row unless its distance is below this fraction of the current one. That changes
 * the row's sampling probability by less than 0.1%, and avoids exact distances for ties, which are common in sparse
 * data. */
#define MAX_DISTANCE_RATIO 0.9996f

/* Adds the gains of `size` selected rows to task->gains, and sets their candidate_masks bits for the scores not
 * above `limits`. */
INLINE void add_gains(const int one_vector, const int weighted, const mw_seed_task *task, const chunk *c,
                      const int32_t *row_indices, int64_t size, const float *limits, int64_t slot, int64_t width) {
    const float *closest = task->closest + c->first, *all_scores = c->scores;
    const double *weights = weighted ? c->rows->weights + c->first : NULL, weight_scale = task->weight_scale;
    uint16_t *candidate_masks = task->candidate_masks + c->first;
    for (int64_t pos = 0; pos < width; pos += LANES) {
        vreal gains = splat(0);
        for (int64_t r = 0; r < size; r++) {
            const int32_t row = row_indices[r];
            const vreal scores = load(all_scores + r * width + pos), gain = vmax(closest[row] - scores, splat(0));
            gains = weighted ? muladd(gain, splat((float)(weights[row] * weight_scale)), gains) : gains + gain;
            const unsigned bits = mask_to_bits(less_than(splat(limits[r]), scores)) ^ ALL_LANES;
            candidate_masks[row] = (uint16_t)(one_vector ? bits : candidate_masks[row] | bits << (slot + pos) % 16);
        }
        add_to_doubles(task->gains + slot + pos, gains, LANES);
    }
}

/* Estimates from the prefilter's scores how much each candidate reduces the potential. Contract: mw_seed_task. */
size_t VARIANT(score_candidates)(void *argument, void *workspace) {
    mw_seed_task *task = argument;
    const int64_t n_slots = task->packed->n_slots;
    arena memory = {workspace, 0};
    chunk c = alloc_chunk(task->packed, task->rows, task->quantized, &memory);
    float *limits = ARENA_ALLOC(&memory, float, MW_CHUNK);
    if (!workspace) return memory.used;

    const slot_margins margins = compute_slot_margins(&c, 0, n_slots);
    for (int64_t first = 0; first < task->rows->n_rows; first += MW_CHUNK) {
        begin_chunk(&c, first);
        const float *closest = task->closest + first;
        memset(task->candidate_masks + first, 0, (size_t)c.count * sizeof(uint16_t));
        int64_t count = 0;
        for (int32_t pos = 0; pos < c.count; pos += LANES) {
            const vreal pruning_thresholds = (vreal)lookup_lanes(task->pruning_thresholds, task->n_seeds,
                                                                 load_int(task->nearest_seeds + first + pos));
            count += append_set_bits(
                c.row_indices + count, pos,
                mask_to_bits(less_than(pruning_thresholds, load(closest + pos))) & get_valid_row_bits(&c, pos));
        }
        if (!count) continue;
        if (quantizes_on_demand(&c)) quantize_selected_rows(&c, count);
        pad_row_indices(&c, count);
        for (int64_t pos = 0; pos < count; pos += LANES) {
            const row_margins row = gather_row_margins(&c, &margins, c.row_indices + pos);
            store(limits + pos,
                  get_score_limit(&margins, &row, vsqrt(gather(closest, c.row_indices + pos)) * MAX_DISTANCE_RATIO));
        }
        for (int64_t slot = 0; slot < n_slots; slot += SPAN_SLOTS) {
            const int64_t width = min_int64(SPAN_SLOTS, n_slots - slot);
            const int64_t batch_size = min_int64(SPAN_SLOTS / width * LANES, 128);
            for (int64_t pos = 0; pos < count; pos += batch_size) {
                const int64_t size = min_int64(batch_size, count - pos);
                score_rows(&c, c.row_indices + pos, size, slot, width);
                if (n_slots == LANES && !task->rows->weights) {
                    add_gains(1, 0, task, &c, c.row_indices + pos, size, limits + pos, 0, LANES);
                } else {
                    add_gains(0, task->rows->weights != NULL, task, &c, c.row_indices + pos, size, limits + pos, slot,
                              width);
                }
            }
        }
    }
    return 0;
}

static double compute_potential(const mw_seed_task *task, int64_t first, int64_t count) {
    const double *weights = task->rows->weights;
    const float *closest = task->closest + first;
    double lanes[16] = {0}, total = 0;
    int64_t pos = 0;
    for (; pos + 16 <= count; pos += 16) {
        for (int i = 0; i < 16; i++)
            lanes[i] += weights ? closest[pos + i] * weights[first + pos + i] : closest[pos + i];
    }
    for (; pos < count; pos++) total += weights ? closest[pos] * weights[first + pos] : closest[pos];
    for (int i = 0; i < 16; i++) total += lanes[i];
    return total * task->weight_scale;
}

/* Updates the rows that the new seed may be nearer to, by exact distance. Contract: mw_seed_task. */
size_t VARIANT(add_seed)(void *argument, void *workspace) {
    mw_seed_task *task = argument;
    const mw_rows *rows = task->rows;
    const double scale = task->scale;
    arena memory = {workspace, 0};
    int32_t *row_indices = ARENA_ALLOC(&memory, int32_t, MW_CHUNK), *zeros = ARENA_ALLOC(&memory, int32_t, MW_CHUNK);
    double *squared_distances = ARENA_ALLOC(&memory, double, MW_CHUNK), *buffer = alloc_exact_buffer(rows, &memory);
    if (!workspace) return memory.used;

    task->counters = (mw_assign_counters){.all_finite = 1};
    memset(zeros, 0, MW_CHUNK * sizeof(int32_t));
    const vint bit = splat_int(1 << task->best_candidate % 16);
    for (int64_t first = 0; first < rows->n_rows; first += MW_CHUNK) {
        const int64_t size = min_int64(MW_CHUNK, rows->n_rows - first);
        int64_t count = 0;
        for (int32_t pos = 0; pos < size; pos += LANES) {
            count +=
                append_set_bits(row_indices + count, pos,
                                mask_to_bits(equal_int(load_shorts(task->candidate_masks + first + pos) & bit, bit)));
        }
        while (count && row_indices[count - 1] >= size) count--;
        if (!count) continue;
        compute_exact_distances(rows, &task->seed, first, row_indices, zeros, count, buffer, squared_distances);
        for (int64_t i = 0; i < count; i++) {
            const int64_t row = first + row_indices[i];
            const double scaled = squared_distances[i] * scale * scale;
            const float squared_distance =
                scaled < (double)MAX_DISTANCE * MAX_DISTANCE ? (float)scaled : MAX_DISTANCE * MAX_DISTANCE;
            const int is_nearer = squared_distance < task->closest[row];
            task->counters.all_finite &= squared_distances[i] < INFINITY;
            task->counters.n_reranked += !is_nearer;
            task->nearest_seeds[row] = is_nearer ? (int32_t)task->n_seeds : task->nearest_seeds[row];
            task->closest[row] = is_nearer ? squared_distance : task->closest[row];
        }
        task->potentials[first / MW_CHUNK] = compute_potential(task, first, size);
    }
    return 0;
}
