/* The dispatch table, and the contract that all kernels share.
 *
 * A kernel takes a task (its own struct, declared with its contract in the tasks.h of its directory) and a
 * workspace. If the workspace is NULL, the kernel only returns the workspace size that it needs, in bytes. The
 * workspace is 64-byte aligned and uninitialized. Kernels allocate no memory, start no threads and keep no state, so
 * any number may run concurrently on separate outputs. Arrays are C-contiguous. */
#ifndef MW_KERNELS_H
#define MW_KERNELS_H

#include <stddef.h>

#include "balanced/tasks.h"
#include "features/tasks.h"
#include "gaussian/tasks.h"
#include "kmeans/tasks.h"
#include "mixture/tasks.h"
#include "silhouette/tasks.h"
#include "tables/tasks.h"
#include "univariate/tasks.h"

typedef size_t (*mw_kernel)(void *task, void *workspace);

/* Kernels that are compiled for both float32 and float64. */
#define MW_KERNELS_BY_PRECISION(X)                                                         \
    X(pack_gaussians) X(run_e_step) X(add_labeled_moments) X(transform_dense) X(copy_rows) \
    X(multiply_dense) X(assign_direct) X(sum_pair_distances) X(add_weighted_moments) X(fill_shortlists)
/* Kernels with one precision for all input types: float32 for the k-means prefilter, and float64 for exact distances
 * and sums. */
#define MW_KERNELS_FLOAT32(X)                                                        \
    X(pack_centers) X(assign_labels) X(rank_centers) X(score_candidates) X(add_seed) \
    X(assign_local) X(update_means) X(propose_moves) X(find_neighbors) X(select_from_shortlists)
#define MW_KERNELS_FLOAT64(X)                                                                    \
    X(pack_bits) X(run_table_pass)                                                               \
    X(compute_squared_distances) X(compute_inverse_norms) X(update_cluster_sums) X(move_centers) \
    X(constrain_covariances) X(run_em)                                                           \
    X(agglomerate_rows)                                                                          \
    X(transform_sparse) X(order_by_missing_pattern) X(add_observed_moments) X(multiply_sparse)   \
    X(count_features) X(find_max_codes) X(find_segments) \
    X(init_flow) X(build_flow_edges) X(augment_flow)

typedef struct {
    const char *name;
    int float_lanes;
    /* Whether MW_QUANT_INT8 is supported, and whether it is also supported in place, on bytes of any value. */
    int has_byte_dot, has_full_range_byte_dot;
#define MW_PAIR(kernel) mw_kernel kernel[2]; /* float32, float64 */
#define MW_SINGLE(kernel) mw_kernel kernel;
    MW_KERNELS_BY_PRECISION(MW_PAIR)
    MW_KERNELS_FLOAT32(MW_SINGLE)
    MW_KERNELS_FLOAT64(MW_SINGLE)
} mw_dispatch_table;

/* Returns the dispatch table of the index-th instruction set that this processor supports, slowest first, or NULL if
 * `index` is out of range. */
const mw_dispatch_table *mw_get_dispatch_table(int index);

/* copy_rows: writes row row_indices[i] (row i if `row_indices` is NULL) to out[i] for i < count. `out` is dense,
 * count x n_features, in the kernel's precision. */
typedef struct {
    const mw_rows *rows;
    const int64_t *row_indices;
    int64_t count;
    void *out;
} mw_copy_task;

#endif
