/* Passes over the rows of one cluster at a time: updating its mean, and finding its best split and merge. */
#include "row_groups.h"

enum { N_POWER_ITERATIONS = 2, N_BINS = 32 };

/* sum += coefficients[i] * (row i - center), over the batch. */
INLINE void add_residuals(const row_batch *batch, const float *coefficients, const float *center, float *sum) {
    for (int64_t j = 0; j < batch->n_features; j += LANES) {
        vreal block[LANES], totals[2] = {0};
        load_residual_block(batch, center, j, block);
        UNROLL for (int i = 0; i < LANES; i++) totals[i & 1] = muladd(block[i], splat(coefficients[i]), totals[i & 1]);
        store(sum + j, load(sum + j) + (totals[0] + totals[1]));
    }
}

/* Contract: mw_update_means_task. */
size_t VARIANT(update_means)(void *argument, void *workspace) {
    const mw_update_means_task *task = argument;
    const mw_row_groups *groups = task->groups;
    arena memory = {workspace, 0};
    row_batch batch = alloc_row_batch(groups, &memory);
    float *sum = ARENA_ALLOC(&memory, float, batch.stride);
    if (!workspace) return memory.used;

    for (int64_t g = task->first; g < task->last; g++) {
        const int64_t first = groups->offsets[g], end = groups->offsets[g + 1];
        if (first == end) continue;
        float *center = groups->centers + g * batch.stride;
        double weight = groups->center_weights[g], abs_weight = weight;
        memset(sum, 0, (size_t)batch.stride * sizeof(float));
        for (int64_t entry = first; entry < end; entry += LANES) {
            const int64_t count = min_int64(LANES, end - entry);
            read_row_batch(&batch, entry, count);
            add_residuals(&batch, batch.weights, center, sum);
            for (int64_t i = 0; i < count; i++) weight += batch.weights[i], abs_weight += fabsf(batch.weights[i]);
        }
        groups->center_weights[g] = weight > 1e-5 * abs_weight && weight > 1e-30 ? weight : 0;
        for (int64_t j = 0; j < batch.stride && groups->center_weights[g]; j += LANES)
            store(center + j, muladd(load(sum + j), splat((float)(1 / weight)), load(center + j)));
    }
    return 0;
}

typedef struct {
    row_batch batch;
    int64_t first, size; /* the cluster's entries */
    const float *center;
    float *axis, *sum;
    int64_t costliest; /* the row of largest weighted squared distance, and that value */
    float max_cost;
    float *projections, *weights; /* per row of the cluster */
} split_state;

/* Lane i is (row i - center) . axis, or |row i - center|^2 if `axis` is NULL. */
INLINE vreal project_batch(const split_state *s, const float *axis) {
    vreal sums[LANES] = {0};
    for (int64_t j = 0; j < s->batch.n_features; j += LANES) {
        vreal block[LANES];
        load_residual_block(&s->batch, s->center, j, block);
        UNROLL for (int i = 0; i < LANES; i++) sums[i] = muladd(block[i], axis ? load(axis + j) : block[i], sums[i]);
    }
    return reduce_vectors(sums, vadd);
}

/* Returns the squared norm of `sum`, in float64 so that it cannot overflow. */
static double compute_squared_norm(const float *sum, int64_t stride) {
    double totals[MW_ROW_PADDING] = {0}, total = 0;
    for (int64_t j = 0; j < stride; j += MW_ROW_PADDING) {
        for (int u = 0; u < MW_ROW_PADDING; u++) totals[u] += (double)sum[j + u] * sum[j + u];
    }
    for (int u = 0; u < MW_ROW_PADDING; u++) total += totals[u];
    return total;
}

/* Sets `axis` to `sum` scaled to unit length, and zeroes `sum`. */
static void set_axis_from_sum(split_state *s) {
    const double norm = sqrt(compute_squared_norm(s->sum, s->batch.stride));
    const float factor = norm > 1e-30 ? (float)(1 / norm) : 0;
    for (int64_t j = 0; j < s->batch.stride; j += LANES)
        store(s->axis + j, load(s->sum + j) * factor), store(s->sum + j, splat(0));
}

/* Finds the row of largest weighted squared distance, and sets `axis` to its direction. Fills `weights`. */
static void find_costliest_row(split_state *s) {
    s->costliest = 0, s->max_cost = -1;
    for (int64_t pos = 0; pos < s->size; pos += LANES) {
        const int64_t count = min_int64(LANES, s->size - pos);
        read_row_batch(&s->batch, s->first + pos, count);
        const vreal weights = load(s->batch.weights), costs = project_batch(s, NULL) * weights;
        store(s->weights + pos, weights);
        if (!mask_to_bits(less_than(splat(s->max_cost), costs))) continue;
        for (int64_t i = 0; i < count; i++) {
            if (costs[i] > s->max_cost) s->costliest = pos + i, s->max_cost = costs[i];
        }
    }
    const float first_only[LANES] = {1};
    memset(s->sum, 0, (size_t)s->batch.stride * sizeof(float));
    if (s->size) {
        read_row_batch(&s->batch, s->first + s->costliest, 1);
        add_residuals(&s->batch, first_only, s->center, s->sum);
    }
    set_axis_from_sum(s);
}

/* Power iteration from `axis`. Leaves each row's projection in `s`. */
static void project_on_principal_axis(split_state *s) {
    for (int iteration = 0; iteration <= N_POWER_ITERATIONS; iteration++) {
        for (int64_t pos = 0; pos < s->size; pos += LANES) {
            float coefficients[LANES];
            read_row_batch(&s->batch, s->first + pos, min_int64(LANES, s->size - pos));
            const vreal projections = project_batch(s, s->axis);
            store(s->projections + pos, projections), store(coefficients, projections * load(s->batch.weights));
            if (iteration < N_POWER_ITERATIONS) add_residuals(&s->batch, coefficients, s->center, s->sum);
        }
        set_axis_from_sum(s);
    }
}

/* Marks the rows beyond the bin edge that minimizes the inertia of the projections. */
static void cut_projections(const split_state *s, uint8_t *in_child) {
    float low = INFINITY, high = -INFINITY;
    for (int64_t i = 0; i < s->size; i++) {
        low = s->projections[i] < low ? s->projections[i] : low;
        high = s->projections[i] > high ? s->projections[i] : high;
    }
    const float bins_per_unit = N_BINS / (high - low);
    double weights[N_BINS] = {0}, sums[N_BINS] = {0}, total_weight = 0, total = 0;
    for (int64_t i = 0; i < s->size; i++) {
        const float bin = (s->projections[i] - low) * bins_per_unit;
        in_child[i] = bin >= N_BINS - 1 ? N_BINS - 1 : bin > 0 ? (uint8_t)bin : 0; /* NaN goes to bin 0 */
        weights[in_child[i]] += s->weights[i], sums[in_child[i]] += (double)s->weights[i] * s->projections[i];
    }
    for (int bin = 0; bin < N_BINS; bin++) total_weight += weights[bin], total += sums[bin];
    double left_weight = 0, left = 0, best_gain = 0;
    int last_left_bin = N_BINS;
    for (int bin = 0; bin < N_BINS - 1; bin++) {
        left_weight += weights[bin], left += sums[bin];
        if (!(0 < left_weight && left_weight < total_weight)) continue;
        const double gain = left * left / left_weight + (total - left) * (total - left) / (total_weight - left_weight);
        if (gain > best_gain) best_gain = gain, last_left_bin = bin;
    }
    for (int64_t i = 0; i < s->size; i++) in_child[i] = in_child[i] > last_left_bin;
}

/* All residuals sum to 0, so the sum over the side of lower weight determines the gain, and has the lower error. */
static double compute_split_gain(split_state *s, const uint8_t *in_child) {
    double weights[2] = {0};
    for (int64_t i = 0; i < s->size; i++) weights[in_child[i]] += s->weights[i];
    if (!(weights[0] > 0 && weights[1] > 0)) return 0;
    const int side = weights[1] < weights[0];
    for (int64_t pos = 0; pos < s->size; pos += LANES) {
        const int64_t count = min_int64(LANES, s->size - pos);
        read_row_batch(&s->batch, s->first + pos, count);
        for (int64_t i = 0; i < count; i++) s->batch.weights[i] *= in_child[pos + i] == side;
        add_residuals(&s->batch, s->batch.weights, s->center, s->sum);
    }
    return compute_squared_norm(s->sum, s->batch.stride) * (1 / weights[0] + 1 / weights[1]);
}

/* Replaces the split in `in_child` by one that isolates the costliest row, if that gains more. Returns the gain. */
static double try_isolating_row(const split_state *s, double cluster_weight, double gain, uint8_t *in_child) {
    const double rest = s->size > 1 ? cluster_weight - s->weights[s->costliest] : 0;
    if (!(rest > 1e-4 * cluster_weight && s->max_cost * cluster_weight / rest > gain)) return gain;
    memset(in_child, 0, (size_t)s->size);
    in_child[s->costliest] = 1;
    return s->max_cost * cluster_weight / rest;
}

static void find_cheapest_merge(const mw_propose_moves_task *task, int64_t g, int64_t stride) {
    const mw_row_groups *groups = task->groups;
    task->merge_costs[g] = INFINITY, task->merge_partners[g] = (int32_t)g;
    for (int64_t i = 0; i < task->n_neighbors; i++) {
        const int32_t other = task->neighbors[g * task->n_neighbors + i];
        const double cost = compute_squared_distance(groups->centers + g * stride, groups->centers + other * stride, stride) /
                            (1 / groups->center_weights[g] + 1 / groups->center_weights[other]);
        if (other != g && cost < task->merge_costs[g]) task->merge_costs[g] = cost, task->merge_partners[g] = other;
    }
}

/* Contract: mw_propose_moves_task. */
size_t VARIANT(propose_moves)(void *argument, void *workspace) {
    const mw_propose_moves_task *task = argument;
    const mw_row_groups *groups = task->groups;
    arena memory = {workspace, 0};
    split_state s = {.batch = alloc_row_batch(groups, &memory)};
    s.axis = ARENA_ALLOC(&memory, float, s.batch.stride), s.sum = ARENA_ALLOC(&memory, float, s.batch.stride);
    s.projections = ARENA_ALLOC(&memory, float, task->max_group_size);
    s.weights = ARENA_ALLOC(&memory, float, task->max_group_size);
    if (!workspace) return memory.used;

    for (int64_t g = task->first; g < task->last; g++) {
        s.first = groups->offsets[g], s.size = groups->offsets[g + 1] - s.first;
        s.center = groups->centers + g * s.batch.stride;
        find_costliest_row(&s);
        project_on_principal_axis(&s);
        cut_projections(&s, task->in_child + s.first);
        const double gain = compute_split_gain(&s, task->in_child + s.first);
        task->split_gains[g] = try_isolating_row(&s, groups->center_weights[g], gain, task->in_child + s.first);
        find_cheapest_merge(task, g, s.batch.stride);
    }
    return 0;
}
