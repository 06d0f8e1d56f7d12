#include "graph.h"

#include <float.h>

enum { MIN_EDGES = 32, MAX_QUEUE_SIZE = 64, MIN_EDGE_BYTES = 8 << 20, EDGE_BYTES_PER_ROW = 12 };

graph open_graph(mw_flow_task *task, arena *memory) {
    const int64_t k = task->costs.centers.n_centers, n = task->costs.rows->n_rows;
    arena persistent = {task->graph, 0};
    graph g = {.task = task, .k = k};
    const int64_t bytes_per_cluster = max_int64(MIN_EDGE_BYTES, EDGE_BYTES_PER_ROW * n) / k;
    g.max_edges = min_int64(k, max_int64(MIN_EDGES, bytes_per_cluster / (int64_t)sizeof(edge)));
    g.queue_size = min_int64(MAX_QUEUE_SIZE, n / k / g.max_edges);
    g.edges = ARENA_ALLOC(&persistent, edge, k * g.max_edges);
    g.queues = ARENA_ALLOC(&persistent, queued_row, k * g.max_edges * g.queue_size);
    g.nodes = ARENA_ALLOC(&persistent, node, k + 1);
    g.next_row = ARENA_ALLOC(&persistent, int32_t, n);
    g.previous_row = ARENA_ALLOC(&persistent, int32_t, n);
    task->graph_bytes = persistent.used;
    g.all_edges = ARENA_ALLOC(memory, edge, k);
    g.all_centers = ARENA_ALLOC(memory, int32_t, k);
    g.zeros = ARENA_ALLOC(memory, int32_t, k);
    g.squared_distances = ARENA_ALLOC(memory, double, k);
    g.buffer = alloc_exact_buffer(task->costs.rows, memory);
    for (int32_t c = 0; memory->start && c < k; c++) g.all_centers[c] = c, g.zeros[c] = 0;
    return g;
}

INLINE double get_cost_factor(const graph *g, int32_t row) {
    const mw_costs *costs = &g->task->costs;
    return costs->cost_scale * (costs->rows->weights ? costs->rows->weights[row] : 1);
}

INLINE void offer_row(edge *best, double increase, int32_t row) {
    if (increase < best->increase) best->increase = increase, best->row = row, best->is_tied = 0;
    else if (increase == best->increase) best->is_tied = 1;
}

static void clear_all_edges(graph *g) {
    for (int32_t c = 0; c < g->k; c++) g->all_edges[c] = (edge){.increase = INFINITY, .target = c};
}

static void add_row_to_all_edges(graph *g, int32_t row) {
    const mw_costs *costs = &g->task->costs;
    compute_exact_distances(costs->rows, &costs->centers, row, g->zeros, g->all_centers, g->k, g->buffer,
                            g->squared_distances);
    g->n_distances += g->k;
    const double factor = get_cost_factor(g, row), own = g->squared_distances[g->task->labels[row]];
    for (int64_t c = 0; c < g->k; c++) offer_row(g->all_edges + c, factor * (g->squared_distances[c] - own), row);
}

INLINE double get_priced_increase(const graph *g, const edge *move) {
    return move->increase + g->task->prices[move->target];
}

/* Stores each entry of all_edges that is below min_omitted, in place of the most expensive edge if necessary. */
static void store_cheapest_edges(graph *g, int32_t cluster) {
    node *source = g->nodes + cluster;
    edge *edges = get_edges(g, cluster);
    for (int32_t c = 0; c < g->k; c++) {
        edge *omitted = g->all_edges + c;
        double highest = get_priced_increase(g, omitted);
        if (c == cluster || !(highest < source->min_omitted)) continue;
        if (source->n_edges < source->capacity) {
            edges[source->n_edges++] = *omitted;
            continue;
        }
        for (edge *stored = edges; stored < edges + source->n_edges; stored++) {
            if (get_priced_increase(g, stored) > highest) highest = get_priced_increase(g, omitted = stored);
        }
        source->min_omitted = fmin(source->min_omitted, highest);
        *omitted = g->all_edges[c];
    }
}

void build_edges(graph *g, int32_t cluster, double max_gap) {
    node *source = g->nodes + cluster;
    clear_all_edges(g);
    for (int32_t row = source->first_row; row >= 0; row = g->next_row[row]) {
        if (g->task->gaps[row] <= max_gap) add_row_to_all_edges(g, row);
    }
    source->n_edges = 0, source->min_omitted = source->initial_price + max_gap * (1 - FLT_EPSILON);
    source->capacity = (int32_t)min_int64(g->max_edges, max_int64(MIN_EDGES, 2 * source->capacity));
    store_cheapest_edges(g, cluster);
}

/* Whether the row's gap, a lower bound, allows that moving it to `target` has at most this increase. */
INLINE int may_reach_increase(const graph *g, int32_t cluster, int32_t row, int32_t target, double increase) {
    const double price = g->nodes[cluster].initial_price, limit = increase + g->task->prices[target];
    return !(g->task->gaps[row] * (1 - FLT_EPSILON) + price > limit + 1e-12 * (1 + fabs(limit) + fabs(price)));
}

static double compute_increase(graph *g, int32_t row, int32_t target) {
    const mw_costs *costs = &g->task->costs;
    const int32_t zeros[2] = {0, 0}, centers[2] = {g->task->labels[row], target};
    double squared_distances[2];
    compute_exact_distances(costs->rows, &costs->centers, row, zeros, centers, 2, g->buffer, squared_distances);
    g->n_distances += 8;
    return get_cost_factor(g, row) * (squared_distances[1] - squared_distances[0]);
}

INLINE queued_row *get_queue(const graph *g, const edge *stored) {
    return g->queues + (stored - g->edges) * g->queue_size;
}

void refresh_edge(graph *g, int32_t cluster, edge *stale) {
    queued_row *queue = get_queue(g, stale);
    while (stale->n_queued) {
        const queued_row next = queue[--stale->n_queued];
        if (g->task->labels[next.row] != cluster) continue;
        stale->is_tied = next.increase == (stale->n_queued ? queue[stale->n_queued - 1].increase : stale->increase);
        stale->increase = next.increase, stale->row = next.row;
        return;
    }
    const int64_t last = g->queue_size + 1;
    queued_row cheapest[MAX_QUEUE_SIZE + 2];
    for (int64_t i = 0; i <= last; i++) cheapest[i] = (queued_row){INFINITY, 0};
    for (int32_t row = g->nodes[cluster].first_row; row >= 0; row = g->next_row[row], g->n_distances++) {
        if (!may_reach_increase(g, cluster, row, stale->target, cheapest[last].increase)) continue;
        const double increase = compute_increase(g, row, stale->target);
        if (!(increase < cheapest[last].increase)) continue;
        int64_t i = last;
        for (; i && increase < cheapest[i - 1].increase; i--) cheapest[i] = cheapest[i - 1];
        cheapest[i] = (queued_row){increase, row};
    }
    stale->increase = cheapest[0].increase, stale->row = cheapest[0].row;
    stale->is_tied = cheapest[1].increase == stale->increase;
    for (int64_t i = g->queue_size; i > 0; i--) {
        if (cheapest[i].increase < INFINITY) queue[stale->n_queued++] = cheapest[i];
    }
}

static void link_row(graph *g, int32_t row) {
    int32_t *first = &g->nodes[g->task->labels[row]].first_row;
    g->next_row[row] = *first, g->previous_row[row] = -1;
    if (*first >= 0) g->previous_row[*first] = row;
    *first = row;
}

static void move_row(graph *g, int32_t row, int32_t target) {
    const int32_t next = g->next_row[row], previous = g->previous_row[row];
    *(previous < 0 ? &g->nodes[g->task->labels[row]].first_row : g->next_row + previous) = next;
    if (next >= 0) g->previous_row[next] = previous;
    g->task->labels[row] = target, g->task->gaps[row] = -INFINITY;
    link_row(g, row);
    add_row_to_all_edges(g, row);
}

/* all_edges holds the moves of the rows that have just joined `cluster`. */
static void merge_new_edges(graph *g, int32_t cluster) {
    node *source = g->nodes + cluster;
    edge *edges = get_edges(g, cluster);
    for (edge *stored = edges; stored < edges + source->n_edges; stored++) {
        edge *other = g->all_edges + stored->target;
        if (other->increase <= stored->increase) *stored = *other;
        else if (stored->n_queued && other->increase < get_queue(g, stored)->increase) stored->n_queued = 0;
        other->increase = INFINITY;
    }
    store_cheapest_edges(g, cluster);
}

int64_t move_tied_rows(graph *g, int32_t cluster, edge move, int64_t limit, int apply) {
    int64_t count = 1;
    if (apply) clear_all_edges(g);
    /* move.row is often that of many edges, so it moves only if there are too few other rows. */
    for (int32_t row = limit > 1 ? g->nodes[cluster].first_row : -1, next; row >= 0 && count <= limit; row = next) {
        next = g->next_row[row], g->n_distances++;
        if (row == move.row || !may_reach_increase(g, cluster, row, move.target, move.increase)) continue;
        if (compute_increase(g, row, move.target) != move.increase) continue;
        if (apply) move_row(g, row, move.target);
        count++;
    }
    if (apply && count <= limit) move_row(g, move.row, move.target);
    if (apply) merge_new_edges(g, move.target);
    return min_int64(count, limit);
}

/* Contract: mw_flow_task. */
size_t VARIANT(init_flow)(void *argument, void *workspace) {
    mw_flow_task *task = argument;
    arena memory = {workspace, 0};
    graph g = open_graph(task, &memory);
    if (!workspace) return memory.used;

    node *sink = g.nodes + g.k;
    for (int64_t c = 0; c <= g.k; c++) g.nodes[c] = (node){.initial_price = task->prices[c], .first_row = -1};
    for (int32_t row = (int32_t)task->costs.rows->n_rows - 1; row >= 0; row--) {
        task->gaps[row] = fminf(task->gaps[row], FLT_MAX);
        link_row(&g, row), g.nodes[task->labels[row]].excess++, sink->excess--;
    }
    for (int64_t c = 0; c < g.k; c++) {
        const int64_t low = task->min_sizes[c], high = task->max_sizes[c];
        node *cluster = g.nodes + c;
        if (task->prices[c] == sink->initial_price) cluster->flow = max_int64(low, min_int64(cluster->excess, high));
        else cluster->flow = task->prices[c] > sink->initial_price ? high : low;
        cluster->excess -= cluster->flow, sink->excess += cluster->flow;
    }
    task->n_misplaced = 0;
    for (int64_t c = 0; c <= g.k; c++) task->n_misplaced += max_int64(0, g.nodes[c].excess);
    task->status = task->n_misplaced ? MW_FLOW_RUNNING : MW_FLOW_OPTIMAL;
    return 0;
}

/* Contract: mw_flow_task. */
size_t VARIANT(build_flow_edges)(void *argument, void *workspace) {
    mw_flow_task *task = argument;
    arena memory = {workspace, 0};
    graph g = open_graph(task, &memory);
    if (!workspace) return memory.used;

    /* If few rows are to move, the rows near a cluster's boundary usually suffice. */
    const int64_t n = task->costs.rows->n_rows;
    const int is_partial = 100 * task->n_misplaced < n && n > 64 * g.k;
    for (int32_t c = (int32_t)task->first; c < task->last; c++) {
        double gap_sum = 0, count = 0;
        for (int32_t row = g.nodes[c].first_row; row >= 0; row = g.next_row[row]) gap_sum += task->gaps[row], count++;
        build_edges(&g, c, is_partial && count ? gap_sum / count / 4 : INFINITY);
    }
    return 0;
}
