# Incremental cluster sums: a k x (CLUSTER_FIELDS + d) array, laid out as in csrc/kmeans/tasks.h.

COUNT, WEIGHT_SUM, INERTIA, CLUSTER_FIELDS = MW_COUNT, MW_WEIGHT_SUM, MW_INERTIA, MW_CLUSTER_FIELDS

# A sum below this fraction of its absolute updates has lost too many digits to cancellation.
cdef double MIN_SUM_RATIO = 1e-4


cdef inline double *get_cluster_sums(Centers centers, cnp.ndarray sums) except NULL:
    return <double *>get_output_pointer(
        sums, cnp.NPY_FLOAT64, centers.c.n_centers * (MW_CLUSTER_FIELDS + centers.n_features)
    )


def update_cluster_sums(
    Rows rows not None, Centers centers not None, cnp.ndarray labels not None, cnp.ndarray summed_labels not None,
    cnp.ndarray sums not None, int n_threads=1
):
    """Moves the rows whose `labels` differ from `summed_labels` between clusters, and updates `summed_labels`.

    The caller must keep the labels in range. Returns the number of moved rows with positive weight.
    Each thread updates different clusters, so the result does not depend on `n_threads`.
    """
    cdef int64_t i, n = rows.c.n_rows, n_changed = 0, n_shards = 1
    cdef mw_sum_task task = mw_sum_task(
        centers.get_matching(rows), centers.c, <const int32_t *>get_input_pointer(labels, cnp.NPY_INT32, n),
        <int32_t *>get_output_pointer(summed_labels, cnp.NPY_INT32, n), get_cluster_sums(centers, sums), 0, 0, 0,
    )
    for i in range(n if n_threads > 1 else 0):
        n_changed += task.labels[i] != task.summed_labels[i]
    cdef double cycles = n_changed * (20 + (2 * rows.c.n_features if rows.c.columns else rows.c.max_row_nnz))
    cdef int64_t max_shards = min(count_native_tasks(cycles, n_threads), 2 * n_threads, centers.c.n_centers, MAX_SHARDS)
    while 2 * n_shards <= max_shards:
        n_shards *= 2
    if n_shards == 1:
        run_kernel(dispatch_table.update_cluster_sums, &task)
        return task.n_moved
    cdef mw_sum_task tasks[MAX_SHARDS]
    for i in range(n_shards):
        tasks[i] = task
        tasks[i].shard, tasks[i].shard_mask = i, n_shards - 1
    run_kernels(dispatch_table.update_cluster_sums, tasks, sizeof(task), n_shards, n_threads)
    summed_labels[:] = labels
    for i in range(n_shards):
        task.n_moved += tasks[i].n_moved
    return task.n_moved


def inspect_cluster_sums(Centers centers not None, cnp.ndarray sums not None):
    """Returns the inertia, the empty clusters, and the clusters whose sums are inaccurate from cancellation.

    Resets the sums of empty clusters to zero.
    """
    cdef double *fields = get_cluster_sums(centers, sums)
    cdef double inertia = 0
    cdef int64_t c, width = MW_CLUSTER_FIELDS + centers.n_features
    empty, inaccurate = [], []
    for c in range(centers.c.n_centers):
        if fields[<int>MW_COUNT] == 0:
            empty.append(c)
            if fields[<int>MW_ABS_WEIGHT_SUM] != 0:
                memset(fields, 0, width * sizeof(double))
        elif (fields[<int>MW_WEIGHT_SUM] < MIN_SUM_RATIO * fields[<int>MW_ABS_WEIGHT_SUM]
              or fields[<int>MW_INERTIA] < MIN_SUM_RATIO * fields[<int>MW_ABS_INERTIA]):
            inaccurate.append(c)
        inertia += fields[<int>MW_INERTIA]
        fields += width
    return inertia, empty, inaccurate


def move_centers(Centers centers not None, cnp.ndarray sums not None, cnp.ndarray shifts not None,
                 bint unit_length, bint round_to_float, int64_t first, int64_t last):
    """Sets centers [first, last) to their clusters' means, and writes the distances moved to `shifts`."""
    cdef int64_t k = centers.c.n_centers
    cdef mw_move_task task = mw_move_task(
        max(first, 0), min(last, k), centers.n_features, centers.c.norms != NULL, unit_length, round_to_float,
        <double *>get_output_pointer(centers.values, cnp.NPY_FLOAT64, k * centers.n_features),
        get_cluster_sums(centers, sums), <double *>get_output_pointer(shifts, cnp.NPY_FLOAT64, k),
    )
    run_kernel(dispatch_table.move_centers, &task)
    if centers.c.norms != NULL:
        centers.refresh(first, last)
