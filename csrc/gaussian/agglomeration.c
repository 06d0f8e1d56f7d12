/* Greedy model-based agglomeration, in memory that is linear in the number of rows.
 *
 * Each cluster stores its cheapest partner. If that partner is merged, the stored cost remains a lower bound, and the
 * search is repeated only when the bound is the lowest of all. */
#include "../vmath.h"
#include "../workspace.h"
#include "tasks.h"

enum { STALE = -1 };

/* The active clusters are the first `count` entries of each array. */
typedef struct {
    int64_t count, n_features, stride;
    real prior_scatter;
    real *means; /* n_features x stride */
    real *weights, *scatters, *terms, *best_costs;
    lane_int *partners;
    int32_t *representatives;
} clusters;

INLINE vreal compute_term(vreal weight, vreal scatter, real prior_scatter) {
    return weight * vlog((scatter + prior_scatter) / weight);
}

/* Finds the cheapest partner of cluster `a` among the first `count`, and makes `a` the partner of each of them for
 * which it is cheaper than the present one. */
static void update_partners(clusters *c, int64_t a, int64_t count) {
    const vreal weight = splat(c->weights[a]), limit = splat((real)count);
    const vint self = splat_int(a);
    vreal best = splat(INFINITY);
    vint partner = splat_int(STALE);
    for (int64_t first = 0; first < count; first += LANES) {
        vreal distance = splat(0);
        for (const real *mean = c->means; mean < c->means + c->n_features * c->stride; mean += c->stride) {
            const vreal difference = load(mean + first) - mean[a];
            distance = muladd(difference, difference, distance);
        }
        const vreal other = load(c->weights + first), total = weight + other;
        const vreal scatter = load(c->scatters + first) + c->scatters[a] + weight * other / total * distance;
        const vint indices = lane_indices() + first;
        const vmask is_valid = less_than(__builtin_convertvector(indices, vreal), limit) & ~equal_int(indices, self);
        vreal cost = compute_term(total, scatter, c->prior_scatter) - (load(c->terms + first) + c->terms[a]);
        cost = blend(is_valid, cost, splat(INFINITY));
        partner = blend_int(less_than(cost, best), indices, partner);
        best = vmin(cost, best);
        const vreal previous = load(c->best_costs + first);
        store_int(c->partners + first, blend_int(less_than(cost, previous), self, load_int(c->partners + first)));
        store(c->best_costs + first, vmin(cost, previous));
    }
    int lane = 0;
    for (int i = 1; i < LANES; i++) {
        if (best[i] < best[lane] || (best[i] == best[lane] && partner[i] < partner[lane])) lane = i;
    }
    c->best_costs[a] = best[lane];
    c->partners[a] = partner[lane];
}

static int64_t find_cheapest(const clusters *c) {
    vreal lowest = splat(INFINITY);
    for (int64_t first = 0; first < c->count; first += LANES) lowest = vmin(load(c->best_costs + first), lowest);
    real cost = INFINITY;
    for (int i = 0; i < LANES; i++) cost = lowest[i] < cost ? lowest[i] : cost;
    int64_t first = 0;
    unsigned bits;
    while (!(bits = ALL_LANES & ~mask_to_bits(less_than(splat(cost), load(c->best_costs + first))))) first += LANES;
    return first + __builtin_ctz(bits);
}

/* Merges cluster b into cluster a < b, and moves the last cluster to index b. */
static void merge_clusters(clusters *c, int64_t a, int64_t b) {
    const int64_t last = --c->count;
    const real total = c->weights[a] + c->weights[b], fraction = c->weights[b] / total;
    real distance = 0;
    for (real *mean = c->means; mean < c->means + c->n_features * c->stride; mean += c->stride) {
        const real difference = mean[b] - mean[a];
        distance += difference * difference;
        mean[a] += fraction * difference;
        mean[b] = mean[last];
    }
    c->scatters[a] += c->scatters[b] + c->weights[a] * fraction * distance;
    c->weights[a] = total;
    c->terms[a] = compute_term(splat(total), splat(c->scatters[a]), c->prior_scatter)[0];
    real *const fields[] = {c->weights, c->scatters, c->terms, c->best_costs};
    for (int i = 0; i < 4; i++) fields[i][b] = fields[i][last];
    c->partners[b] = c->partners[last];
    c->representatives[b] = c->representatives[last];
    c->best_costs[last] = INFINITY;
    for (int64_t first = 0; first < last; first += LANES) {
        const vint partners = load_int(c->partners + first);
        const vint moved = blend_int(equal_int(partners, splat_int(last)), splat_int(b), partners);
        const vmask is_stale = equal_int(partners, splat_int(a)) | equal_int(partners, splat_int(b));
        store_int(c->partners + first, blend_int(is_stale, splat_int(STALE), moved));
    }
}

size_t VARIANT(agglomerate_rows)(void *argument, void *workspace) {
    const mw_agglomeration_task *task = argument;
    const int64_t n = task->n_rows, d = task->n_features;
    arena memory = {workspace, 0};
    /* A stride of an odd number of vectors avoids cache set conflicts between features. */
    clusters c = {.count = n, .n_features = d, .stride = (round_up(n, LANES) / LANES | 1) * LANES};
    c.prior_scatter = task->prior_scatter;
    c.means = ARENA_ALLOC(&memory, real, d * c.stride);
    c.weights = ARENA_ALLOC(&memory, real, c.stride);
    c.scatters = ARENA_ALLOC(&memory, real, c.stride);
    c.terms = ARENA_ALLOC(&memory, real, c.stride);
    c.best_costs = ARENA_ALLOC(&memory, real, c.stride);
    c.partners = ARENA_ALLOC(&memory, lane_int, c.stride);
    c.representatives = ARENA_ALLOC(&memory, int32_t, n);
    if (!workspace) return memory.used;

    for (int64_t i = 0; i < c.stride; i++) {
        for (int64_t j = 0; j < d; j++) c.means[j * c.stride + i] = i < n ? task->values[i * d + j] : 0;
        c.weights[i] = i < n && task->weights ? task->weights[i] : 1;
        c.scatters[i] = 0;
        c.terms[i] = compute_term(splat(c.weights[i]), splat(0), c.prior_scatter)[0];
        c.best_costs[i] = INFINITY;
        c.partners[i] = STALE;
    }
    for (int64_t i = 0; i < n; i++) {
        c.representatives[i] = (int32_t)i;
        update_partners(&c, i, i);
    }
    for (int32_t *pair = task->merges; c.count > 1; pair += 2) {
        int64_t a = find_cheapest(&c);
        /* The bound on the repetitions matters only if a cost is NaN. */
        for (int64_t i = 0; i < c.count && c.partners[a] == STALE; i++) {
            update_partners(&c, a, c.count);
            a = find_cheapest(&c);
        }
        const int64_t partner = c.partners[a] == STALE ? !a : c.partners[a];
        const int64_t kept = min_int64(a, partner), removed = max_int64(a, partner);
        pair[0] = c.representatives[kept];
        pair[1] = c.representatives[removed];
        merge_clusters(&c, kept, removed);
        update_partners(&c, kept, c.count);
    }
    return 0;
}
