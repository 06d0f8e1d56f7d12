# Sums of pairwise distances, for silhouette coefficients.

cdef extern from "kernels.h" nogil:
    cpdef enum PairMetric "mw_metric":
        EUCLIDEAN "MW_EUCLIDEAN"
        SQUARED_EUCLIDEAN "MW_SQUARED_EUCLIDEAN"
        MANHATTAN "MW_MANHATTAN"
    ctypedef struct mw_pair_distance_task:
        const mw_rows *rows
        PairMetric metric
        int64_t n_queries, n_clusters
        const int64_t *ends
        const double *weight_sums
        double *sums
        double *nearest


def sum_pair_distances(
    Rows rows not None, PairMetric metric, int64_t n_queries, cnp.ndarray ends not None,
    cnp.ndarray weight_sums not None
):
    """Returns `sums` and `nearest`, as csrc/silhouette/tasks.h defines them."""
    cdef int64_t c, k = len(ends), n = rows.c.n_rows
    cdef const int64_t *cluster_ends = <const int64_t *>get_input_pointer(ends, cnp.NPY_INT64, k)
    cdef bint is_valid = k > 0 and 0 < n_queries <= cluster_ends[0] and cluster_ends[k - 1] == n
    for c in range(1, k):
        is_valid &= cluster_ends[c - 1] < cluster_ends[c]
    if not is_valid:
        raise ValueError(f"ends must increase from at least n_queries={n_queries} to the number of rows, {n}.")
    if not (rows.is_row_major_as(MW_FLOAT32) or rows.is_row_major_as(MW_FLOAT64)):
        raise ValueError("Expected row-major float32 or float64 rows.")
    cdef cnp.ndarray sums = new_array(cnp.NPY_FLOAT64, n), nearest = new_array(cnp.NPY_FLOAT64, n_queries)
    cdef mw_pair_distance_task task = mw_pair_distance_task(
        &rows.c, metric, n_queries, k, cluster_ends, get_doubles(weight_sums, k), <double *>cnp.PyArray_DATA(sums),
        <double *>cnp.PyArray_DATA(nearest),
    )
    run_kernel(dispatch_table.sum_pair_distances[rows.is_row_major_as(MW_FLOAT64)], &task)
    return sums, nearest
