/* Minimum-cost flow by successive shortest paths. The prices are the node potentials, so no edge's length is negative:
 * it is the edge's increase, plus its target's price, minus its source's. */
#include "graph.h"

static const double MAX_CYCLES_PER_CALL = 1e8;

typedef struct {
    double distance; /* from the path's start; infinite if the node is not reached */
    edge incoming;
    int32_t predecessor;
} visit;

/* Dijkstra's algorithm. Heap item v <= k is a node, and item k + 1 + v stands for the omitted edges of node v. */
typedef struct {
    graph *g;
    visit *visits; /* by item */
    int32_t *heap, *positions, *reached;
    int64_t heap_size, n_reached;
    int32_t end; /* the nearest node with a negative excess so far, or -1 */
    double end_distance, settled_distance;
} search;

INLINE void set_heap_item(search *s, int64_t position, int32_t item) {
    s->heap[position] = item, s->positions[item] = (int32_t)position;
}

static void sift_up(search *s, int64_t position, int32_t item) {
    for (; position && s->visits[item].distance < s->visits[s->heap[(position - 1) / 2]].distance;
         position = (position - 1) / 2)
        set_heap_item(s, position, s->heap[(position - 1) / 2]);
    set_heap_item(s, position, item);
}

static int32_t pop_nearest(search *s) {
    const int32_t nearest = s->heap[0];
    int64_t position = 0;
    s->heap_size--;
    for (int64_t child = 1; child < s->heap_size; position = child, child = 2 * child + 1) {
        if (child + 1 < s->heap_size)
            child += s->visits[s->heap[child + 1]].distance < s->visits[s->heap[child]].distance;
        set_heap_item(s, position, s->heap[child]);
    }
    if (s->heap_size) sift_up(s, position, s->heap[s->heap_size]);
    return nearest;
}

/* The distance through an edge of `source`. The lower limit keeps rounding from reopening a settled node. */
INLINE double get_distance(const search *s, int32_t source, double priced_increase) {
    const double distance = s->visits[source].distance + (priced_increase - s->g->task->prices[source]);
    return distance < s->settled_distance ? s->settled_distance : distance;
}

INLINE int is_shorter(const search *s, int32_t item, double distance) {
    return distance < s->visits[item].distance && distance < s->end_distance;
}

static void reach_item(search *s, int32_t item, double distance, int32_t predecessor, edge incoming) {
    const int is_new = s->visits[item].distance == INFINITY;
    s->visits[item] = (visit){distance, incoming, predecessor};
    if (is_new) s->reached[s->n_reached++] = item;
    sift_up(s, is_new ? s->heap_size++ : s->positions[item], item);
    if (item <= s->g->k && s->g->nodes[item].excess < 0) s->end = item, s->end_distance = distance;
}

INLINE void relax_edge(search *s, int32_t source, const edge *move) {
    const double distance = get_distance(s, source, move->increase + s->g->task->prices[move->target]);
    if (is_shorter(s, move->target, distance)) reach_item(s, move->target, distance, source, *move);
}

static void relax_cluster(search *s, int32_t cluster) {
    graph *g = s->g;
    node *source = g->nodes + cluster;
    if (source->flow < g->task->max_sizes[cluster]) relax_edge(s, cluster, &(edge){.target = (int32_t)g->k});
    for (edge *move = get_edges(g, cluster), *end = move + source->n_edges; move < end; move++) {
        if (!is_shorter(s, move->target, get_distance(s, cluster, move->increase + g->task->prices[move->target])))
            continue;
        if (g->task->labels[move->row] != cluster) refresh_edge(g, cluster, move);
        relax_edge(s, cluster, move);
    }
    const double distance = get_distance(s, cluster, source->min_omitted);
    if (distance < s->end_distance) reach_item(s, (int32_t)g->k + 1 + cluster, distance, cluster, (edge){0});
    g->n_distances += source->n_edges;
}

static void find_shortest_path(search *s, int32_t start) {
    graph *g = s->g;
    s->heap_size = s->n_reached = 0, s->end = -1, s->end_distance = INFINITY;
    reach_item(s, start, 0, -1, (edge){0});
    while (s->heap_size && s->visits[s->heap[0]].distance < s->end_distance) {
        const int32_t item = pop_nearest(s);
        s->settled_distance = s->visits[item].distance;
        if (item < g->k) {
            relax_cluster(s, item);
        } else if (item == g->k) {
            for (int32_t c = 0; c < g->k; c++) {
                if (g->nodes[c].flow > g->task->min_sizes[c]) relax_edge(s, item, &(edge){.target = c});
            }
        } else {
            const int32_t cluster = item - (int32_t)g->k - 1;
            build_edges(g, cluster, INFINITY);
            for (int32_t c = 0; c < g->k; c++) relax_edge(s, cluster, g->all_edges + c);
        }
    }
}

/* Sends as much as the path can carry: one row, or more if they are tied on every edge. */
static void send_flow(search *s, int32_t start) {
    graph *g = s->g;
    int64_t amount = min_int64(g->nodes[start].excess, -g->nodes[s->end].excess);
    for (int32_t to = s->end, from; to != start; to = from) {
        from = s->visits[to].predecessor;
        if (to == g->k) amount = min_int64(amount, g->task->max_sizes[from] - g->nodes[from].flow);
        else if (from == g->k) amount = min_int64(amount, g->nodes[to].flow - g->task->min_sizes[to]);
        else if (!s->visits[to].incoming.is_tied) amount = 1;
    }
    for (int apply = 0; apply <= 1; apply++) {
        for (int32_t to = s->end, from; to != start; to = from) {
            from = s->visits[to].predecessor;
            if (to == g->k) g->nodes[from].flow += apply * amount;
            else if (from == g->k) g->nodes[to].flow -= apply * amount;
            else amount = move_tied_rows(g, from, s->visits[to].incoming, amount, apply);
        }
    }
    g->nodes[start].excess -= amount, g->nodes[s->end].excess += amount;
}

/* Contract: mw_flow_task. */
size_t VARIANT(augment_flow)(void *argument, void *workspace) {
    mw_flow_task *task = argument;
    arena memory = {workspace, 0};
    graph g = open_graph(task, &memory);
    const int64_t n_items = 2 * g.k + 1;
    search s = {.g = &g};
    s.visits = ARENA_ALLOC(&memory, visit, n_items);
    s.heap = ARENA_ALLOC(&memory, int32_t, n_items);
    s.positions = ARENA_ALLOC(&memory, int32_t, n_items);
    s.reached = ARENA_ALLOC(&memory, int32_t, n_items);
    if (!workspace) return memory.used;

    const mw_rows *rows = task->costs.rows;
    const double cycles_per_distance = 4 + (rows->columns ? rows->n_features / 4 : rows->max_row_nnz);
    for (int64_t item = 0; item < n_items; item++) s.visits[item].distance = INFINITY;
    for (int32_t start = 0; start <= g.k; start++) {
        while (g.nodes[start].excess > 0) {
            if (g.n_distances * cycles_per_distance > MAX_CYCLES_PER_CALL) return 0;
            find_shortest_path(&s, start);
            if (s.end < 0) return task->status = MW_FLOW_OVERFLOW, 0;
            send_flow(&s, start);
            for (int64_t i = 0; i < s.n_reached; i++) {
                visit *reached = s.visits + s.reached[i];
                if (s.reached[i] <= g.k && reached->distance < s.end_distance)
                    task->prices[s.reached[i]] += s.end_distance - reached->distance;
                reached->distance = INFINITY;
            }
        }
    }
    task->status = MW_FLOW_OPTIMAL;
    return 0;
}
