/* The least-weight subsequence problem of one-dimensional k-means. Its costs are Monge, so `starts` never decreases.
 *
 * A phase solves prefixes that end after a pivot, with last segments that start at or before it. Such a segment is
 * the merge of a part on each side of the pivot, so its cost is a sum of positive terms. Differences of prefix sums
 * would cancel for distant groups, outliers or very unequal weights. */
#include "../simd.h"
#include "../workspace.h"
#include "tasks.h"

/* Entry i describes the i values that are nearest to the pivot on one side. */
typedef struct {
    double *inverse_weights, *offsets, *costs; /* offsets: the distance of their mean from the pivot's value */
} side;

typedef struct {
    mw_segment_task *task;
    int64_t pivot;
    side left, right;
    double max_cost; /* a prefix of a higher cost may have a better last segment that starts after the pivot */
} phase;

static side alloc_side(arena *memory, int64_t count) {
    double *inverse_weights = ARENA_ALLOC(memory, double, count), *offsets = ARENA_ALLOC(memory, double, count);
    return (side){inverse_weights, offsets, ARENA_ALLOC(memory, double, count)};
}

/* Fills entries 0 to `count` with Welford's recurrence, from values[0], values[step], ... */
INLINE void summarize_side(const side *out, const double *values, const double *weights, const int step, int64_t count,
                           double origin) {
    double weight_sum = 0, offset_sum = 0, mean = 0, cost = 0;
    out->inverse_weights[0] = INFINITY, out->offsets[0] = out->costs[0] = 0;
    for (int64_t i = 0; i < count; i++) {
        const double weight = weights[i * step], offset = (values[i * step] - origin) * step;
        const double inverse = 1 / (weight_sum + weight), deviation = offset - mean;
        cost += deviation * deviation * weight * (weight_sum * inverse);
        weight_sum += weight, offset_sum += weight * offset, mean = offset_sum * inverse;
        out->inverse_weights[i + 1] = inverse, out->offsets[i + 1] = mean, out->costs[i + 1] = cost;
    }
}

/* Solves the prefix with `size` values on the right, over low to high values on the left. Returns the best count. */
INLINE int64_t solve_prefix(const phase *s, int64_t size, int64_t low, int64_t high) {
    const double offset = s->right.offsets[size], inverse_weight = s->right.inverse_weights[size];
    double best = INFINITY;
    int64_t best_count = low, i = low;
    if (high - low >= 2 * LANES) {
        vreal lane_best = splat(INFINITY);
        vint lane_counts = splat_int(low);
        for (; i + LANES - 1 <= high; i += LANES) {
            const vreal gap = load(s->left.offsets + i) + offset;
            const vreal inverse_weights = load(s->left.inverse_weights + i) + inverse_weight;
            const vreal cost = load(s->left.costs + i) + gap * gap / inverse_weights;
            lane_counts = blend_int(less_than(cost, lane_best), lane_indices() + i, lane_counts);
            lane_best = vmin(cost, lane_best);
        }
        UNROLL for (int lane = 0; lane < LANES; lane++) {
            best_count = lane_best[lane] < best ? lane_counts[lane] : best_count;
            best = lane_best[lane] < best ? lane_best[lane] : best;
        }
    }
    for (; i <= high; i++) {
        const double gap = s->left.offsets[i] + offset;
        const double cost = s->left.costs[i] + gap * gap / (s->left.inverse_weights[i] + inverse_weight);
        best_count = cost < best ? i : best_count;
        best = cost < best ? cost : best;
    }
    s->task->costs[s->pivot + size] = best + s->right.costs[size] + s->task->penalty;
    s->task->starts[s->pivot + size] = s->pivot - best_count;
    return best_count;
}

/* Solves sizes `first` to `last` by divide and conquer. Returns the last one that is within max_cost, or first - 1. */
static int64_t solve_prefixes(const phase *s, int64_t first, int64_t last, int64_t low, int64_t high) {
    while (first <= last) {
        const int64_t middle = (first + last) / 2, count = solve_prefix(s, middle, low, high);
        if (s->task->costs[s->pivot + middle] > s->max_cost) {
            last = middle - 1, low = count;
            continue;
        }
        const int64_t n_solved = first < middle ? solve_prefixes(s, first, middle - 1, count, high) : middle - 1;
        if (n_solved < middle - 1) return n_solved;
        first = middle + 1, high = count;
    }
    return last;
}

/* Contract: mw_segment_task. */
size_t VARIANT(find_segments)(void *argument, void *workspace) {
    mw_segment_task *task = argument;
    const int64_t max_size = task->stop - task->starts[task->n_solved] + 2;
    arena memory = {workspace, 0};
    phase s = {.task = task};
    s.left = alloc_side(&memory, max_size), s.right = alloc_side(&memory, max_size);
    if (!workspace) return memory.used;

    while ((s.pivot = task->n_solved) < task->stop) {
        const int64_t n_left = s.pivot - task->starts[s.pivot];
        const int64_t n_right = min_int64(n_left + 2, task->n_values - s.pivot);
        const double *values = task->values + s.pivot, *weights = task->weights + s.pivot;
        summarize_side(&s.left, values - (n_left > 0), weights - (n_left > 0), -1, n_left, *values);
        summarize_side(&s.right, values, weights, 1, n_right, *values);
        for (int64_t i = 0; i <= n_left; i++) s.left.costs[i] += task->costs[s.pivot - i];
        /* `costs` never decreases, so a last segment that starts after the pivot gives at least max_cost. */
        const int64_t count = solve_prefix(&s, 1, 0, n_left);
        s.max_cost = task->costs[s.pivot + 1] + task->penalty;
        task->n_solved += solve_prefixes(&s, 2, n_right, 0, count);
    }
    return 0;
}
