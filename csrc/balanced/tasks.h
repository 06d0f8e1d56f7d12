/* Contracts of the kernels that assign n rows to k centers under bounds on the clusters' sizes.
 *
 * The cost of a row at a center is cost_scale times its weight times their squared distance. Its priced cost adds the
 * center's price. */
#ifndef MW_BALANCED_TASKS_H
#define MW_BALANCED_TASKS_H

#include <stddef.h>

#include "../kmeans/tasks.h"

enum { MW_SHORTLIST = 4 };

typedef struct {
    const mw_rows *rows;
    mw_centers centers;
    double cost_scale;
} mw_costs;

/* fill_shortlists: finds each row's `length` centers of lowest priced cost, in the kernel's precision. `length` is 2 or
 * MW_SHORTLIST. `indices` is length x n, and `gaps` is (length - 1) x n: by how much the priced cost of each later
 * center exceeds the first's. Entries beyond k centers have index 0 and an infinite gap. */
typedef struct {
    mw_costs costs;
    const double *prices;
    int length;
    int32_t *indices;
    float *gaps;
} mw_shortlist_task;

/* select_from_shortlists: labels each row with the cheapest of its MW_SHORTLIST centers after the prices have changed
 * by price_changes, and adds its weight (1 if `weights` is NULL) to that center's entry of `sizes`. */
typedef struct {
    int64_t n_rows;
    const int32_t *indices;
    const float *gaps, *price_changes;
    const double *weights;
    int32_t *labels;
    double *sizes;
} mw_selection_task;

/* The assignment of least total cost in which cluster c has from min_sizes[c] to max_sizes[c] rows, which must be
 * feasible. It starts from labels of lowest priced cost, and `gaps` to the second lowest.
 *
 * - init_flow sets up `graph`. If the workspace is NULL, it also sets graph_bytes, the size that `graph` needs.
 * - build_flow_edges finds the edges of clusters [first, last). Calls on disjoint ranges may run concurrently.
 * - augment_flow moves rows for a bounded time, and sets `status`. The labels stay those of lowest priced cost.
 *
 * `prices` has one more entry, the price of a cluster whose bounds do not bind. */
typedef enum mw_flow_status { MW_FLOW_RUNNING, MW_FLOW_OPTIMAL, MW_FLOW_OVERFLOW } mw_flow_status;

typedef struct {
    mw_costs costs;
    const int64_t *min_sizes, *max_sizes;
    double *prices;
    int32_t *labels;
    float *gaps;
    void *graph;
    size_t graph_bytes;
    int64_t first, last;
    int64_t n_misplaced; /* set by init_flow: the total excess */
    mw_flow_status status;
} mw_flow_task;

#endif
