/* The graph of cheapest moves between clusters. Node k is the sink, into which each cluster's size flows.
 *
 * The edge from a to b has the least increase in cost from moving a row of a to b. Prices only ever rise, so a lower
 * bound on a priced cost stays one. */
#ifndef MW_BALANCED_GRAPH_H
#define MW_BALANCED_GRAPH_H

#include "../kmeans/exact_distances.h"
#include "tasks.h"

/* Once `row` has left the cluster, the edge is stale, and `increase` is only a lower bound. */
typedef struct {
    double increase;
    int32_t target, row;
    int32_t is_tied;  /* a hint that other rows have the same increase */
    int32_t n_queued; /* how many of the next cheapest rows are known */
} edge;

typedef struct {
    double increase;
    int32_t row;
} queued_row;

/* A cluster stores only its cheapest edges. Each rebuild doubles their number, up to the graph's max_edges. */
typedef struct {
    double min_omitted;   /* a lower bound on increase + the target's price, for the edges that are not stored */
    double initial_price; /* to which the `gaps` of its rows refer */
    int64_t flow;         /* to the sink: the size that it is to have, within its bounds */
    int64_t excess;       /* inflow minus outflow */
    int32_t n_edges, capacity, first_row;
} node;

typedef struct {
    mw_flow_task *task;
    int64_t k, n_distances; /* the latter measures the work done */
    int64_t max_edges, queue_size;
    node *nodes;
    edge *edges;        /* k x max_edges */
    queued_row *queues; /* queue_size for each edge, the cheapest last */
    int32_t *next_row, *previous_row; /* each cluster's rows are a linked list that ends with -1 */

    /* Workspace. */
    edge *all_edges; /* of one cluster, by target */
    int32_t *all_centers, *zeros;
    double *squared_distances, *buffer;
} graph;

INLINE edge *get_edges(const graph *g, int32_t cluster) { return g->edges + cluster * g->max_edges; }

/* Lays out task->graph, and allocates the workspace from `memory`. */
#define open_graph VARIANT(open_graph)
graph open_graph(mw_flow_task *task, arena *memory);

/* Fills all_edges from the rows of `cluster` whose gap is at most max_gap, and stores the cheapest edges. */
#define build_edges VARIANT(build_edges)
void build_edges(graph *g, int32_t cluster, double max_gap);

/* Recomputes a stale edge of `cluster`. Its increase is infinite if the cluster is empty. */
#define refresh_edge VARIANT(refresh_edge)
void refresh_edge(graph *g, int32_t cluster, edge *stale);

/* Returns how many rows of `cluster`, up to `limit`, have the increase of `move`. If `apply`, it also moves them. */
#define move_tied_rows VARIANT(move_tied_rows)
int64_t move_tied_rows(graph *g, int32_t cluster, edge move, int64_t limit, int apply);

#endif
