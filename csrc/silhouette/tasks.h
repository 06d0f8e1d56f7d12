/* The contract of the kernel behind silhouette coefficients. */
#ifndef MW_SILHOUETTE_TASKS_H
#define MW_SILHOUETTE_TASKS_H

#include "../rows.h"

typedef enum mw_metric { MW_EUCLIDEAN, MW_SQUARED_EUCLIDEAN, MW_MANHATTAN } mw_metric;

/* sum_pair_distances: computes the distances from the first n_queries rows to all rows, and uses each for both rows.
 *
 * The rows are row-major in the kernel's precision, and sorted by cluster: cluster c ends before row ends[c], and has
 * total weight weight_sums[c]. The queries are in cluster 0. All sums are weighted by the other row's weight.
 * - sums[i] = the sum of distances from row i to cluster 0 if it is a query, and to the queries otherwise.
 * - nearest[i] = the lowest mean distance from query i to another cluster, or infinity if there is none. */
typedef struct {
    const mw_rows *rows;
    mw_metric metric;
    int64_t n_queries, n_clusters;
    const int64_t *ends;
    const double *weight_sums;
    double *sums, *nearest;
} mw_pair_distance_task;

#endif
