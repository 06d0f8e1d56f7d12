# Approximate k-means training on groups of rows. csrc/kmeans/tasks.h has the contracts.

CENTER_PADDING = MW_ROW_PADDING


cdef int64_t check_offsets(const int64_t *offsets, int64_t n_groups, int64_t end, int64_t min_size) except -1:
    """Returns the size of the largest group."""
    cdef int64_t g, max_size = 0
    for g in range(n_groups):
        if not 0 <= offsets[g] <= offsets[g + 1] - min_size or offsets[g + 1] > end:
            raise ValueError(f"offsets must increase by at least {min_size}, from 0 to at most {end}.")
        max_size = max(max_size, offsets[g + 1] - offsets[g])
    return max_size


@cython.final
cdef class CandidateLists:
    """A non-empty list of centers for each group: list g is centers[offsets[g] : offsets[g + 1]]."""

    cdef cnp.ndarray centers, offsets
    cdef int64_t n_centers, max_size

    def __init__(self, cnp.ndarray centers not None, cnp.ndarray offsets not None, int64_t n_centers):
        self.centers, self.offsets, self.n_centers = centers, offsets, n_centers
        get_checked_indices(centers, cnp.PyArray_SIZE(centers), 0, n_centers)
        self.max_size = check_offsets(
            <const int64_t *>get_input_pointer(offsets, cnp.NPY_INT64, len(offsets)), len(offsets) - 1,
            cnp.PyArray_SIZE(centers), 1
        )


ctypedef struct local_assignment:
    mw_kernel kernel
    mw_local_assign_task task  # for the entries of all tasks
    int64_t n_tasks
    int32_t *row_labels
    float *row_costs
    uint8_t *has_overflow  # for each task


cdef void assign_entry_range(void *context, int64_t index, void *workspace) noexcept nogil:
    cdef local_assignment *job = <local_assignment *>context
    cdef mw_local_assign_task task = job.task
    cdef const int32_t *rows = task.groups.row_indices
    cdef int64_t i, count = task.last - task.first
    cdef bint has_overflow = False
    task.first, task.last = task.first + index * count // job.n_tasks, task.first + (index + 1) * count // job.n_tasks
    job.kernel(&task, workspace)
    for i in range(task.first, task.last):
        job.row_costs[rows[i]] = task.costs[i]
        has_overflow |= not task.costs[i] < 1e30
    for i in range(task.first, task.last if job.row_labels else 0):
        job.row_labels[rows[i]] = task.labels[i]
    job.has_overflow[index] = has_overflow


@cython.final
cdef class RowGroups:
    """The entries `row_indices`, stably sorted by their `keys` in [0, n_groups), with the centers that they update.

    `keys` has one value for each entry, or with `keys_by_row` one for each row. No result depends on `n_threads`.
    """

    cdef mw_row_groups c
    cdef int64_t n_centers, max_group_size
    cdef int n_threads
    cdef bint has_removals
    cdef tuple owners
    cdef QuantizationParams params
    cdef readonly cnp.ndarray row_indices, offsets

    def __init__(
        self, Rows rows not None, QuantizationParams params not None, double weight_scale, cnp.ndarray centers not None,
        cnp.ndarray center_weights not None, int n_threads, cnp.ndarray row_indices not None, cnp.ndarray keys not None,
        int64_t n_groups, bint keys_by_row
    ):
        cdef int64_t k = len(centers), d = params.c.n_features
        if rows.c.n_rows >= 2**31 or (params.c.float_origin != NULL and not rows.fits_float32):
            raise ValueError("Expected fewer than 2**31 rows, of a type that matches the quantization parameters.")
        self.row_indices, self.offsets, self.has_removals = sort_rows_by_key(
            row_indices, keys, keys_by_row, rows.c.n_rows, n_groups, n_threads
        )
        cdef const int64_t *offsets = <const int64_t *>cnp.PyArray_DATA(self.offsets)
        self.max_group_size = check_offsets(offsets, n_groups, len(row_indices), 0)
        self.owners, self.params, self.n_centers, self.n_threads = (rows, centers, center_weights), params, k, n_threads
        self.c = mw_row_groups(
            rows.get_checked(d, True), &params.c, <const int32_t *>cnp.PyArray_DATA(self.row_indices), offsets,
            n_groups, weight_scale,
            <float *>get_output_pointer(centers, cnp.NPY_FLOAT32, k * round_up(d, MW_ROW_PADDING)),
            <double *>get_output_pointer(center_weights, cnp.NPY_FLOAT64, k),
        )

    cdef int64_t count_cluster_tasks(self, double n_passes) except -1:
        if self.c.n_groups != self.n_centers:
            raise ValueError("Expected one group per center.")
        cdef double cycles = n_passes * (10 + self.params.c.n_features) * (len(self.row_indices) + self.n_centers)
        return min(self.n_centers, count_native_tasks(cycles, self.n_threads))

    def assign(
        self, CandidateLists candidates not None, float exponent, float mean_weight, int64_t first, int64_t last,
        cnp.ndarray row_costs not None, cnp.ndarray row_labels
    ):
        """Returns the best candidate of entries [first, last), or None if a cost is not finite or near overflow.

        It also writes each row's cost to `row_costs`, and its best candidate to `row_labels` if that is given.
        """
        cdef int64_t n = len(self.row_indices), n_rows = self.c.rows.n_rows
        if candidates.n_centers != self.n_centers or not 0 <= first <= last <= n or self.has_removals:
            raise ValueError("Expected candidates among these centers, and a range of entries without removals.")
        cdef cnp.ndarray labels = new_array(cnp.NPY_INT32, n), costs = new_array(cnp.NPY_FLOAT32, n)
        cdef local_assignment job
        job.kernel = self.params.dispatch_table.assign_local
        job.task = mw_local_assign_task(
            &self.c, <const int32_t *>cnp.PyArray_DATA(candidates.centers),
            <const int64_t *>get_input_pointer(candidates.offsets, cnp.NPY_INT64, self.c.n_groups + 1),
            candidates.max_size, first, last, exponent, mean_weight,
            <int32_t *>cnp.PyArray_DATA(labels), <float *>cnp.PyArray_DATA(costs),
        )
        cdef double mean_candidates = len(candidates.centers) / self.c.n_groups
        cdef double cycles_per_row = 30 + (self.params.c.n_features + 6) * (1 + mean_candidates / 16)
        job.n_tasks = min(count_native_tasks((last - first) * cycles_per_row, self.n_threads), 1 + (last - first) // 64)
        cdef cnp.ndarray has_overflow = new_array(cnp.NPY_BOOL, job.n_tasks)
        job.has_overflow = <uint8_t *>cnp.PyArray_DATA(has_overflow)
        job.row_labels = <int32_t *>get_output_pointer(row_labels, cnp.NPY_INT32, n_rows)
        job.row_costs = <float *>get_output_pointer(row_costs, cnp.NPY_FLOAT32, n_rows)
        run_native_tasks(assign_entry_range, &job, job.n_tasks, job.kernel(&job.task, NULL), self.n_threads)
        return None if has_overflow.any() else labels[first:last]

    def update_means(self):
        """Adds each group to the mean of its center. An entry ~r removes row r."""
        cdef int64_t i, k = self.n_centers, n_tasks = self.count_cluster_tasks(1)
        cdef cnp.ndarray memory = new_array(cnp.NPY_UINT8, n_tasks * sizeof(mw_update_means_task))
        cdef mw_update_means_task *tasks = <mw_update_means_task *>cnp.PyArray_DATA(memory)
        for i in range(n_tasks):
            tasks[i] = mw_update_means_task(&self.c, i * k // n_tasks, (i + 1) * k // n_tasks)
        run_kernels(self.params.dispatch_table.update_means, tasks, sizeof(tasks[0]), n_tasks, self.n_threads)

    def propose_moves(self, cnp.ndarray neighbors not None):
        """Returns the `in_child`, `split_gains`, `merge_costs` and `merge_partners` of mw_propose_moves_task."""
        cdef int64_t i, k = self.n_centers, n_neighbors = (<object>neighbors).shape[1]
        cdef int64_t n_tasks = self.count_cluster_tasks(5)
        if self.has_removals:
            raise ValueError("The groups must not hold removals.")
        cdef const int32_t *neighbor_indices = get_checked_indices(neighbors, k * n_neighbors, 0, k)
        cdef cnp.ndarray in_child = new_array(cnp.NPY_BOOL, len(self.row_indices))
        cdef cnp.ndarray gains = new_array(cnp.NPY_FLOAT64, k), costs = new_array(cnp.NPY_FLOAT64, k)
        cdef cnp.ndarray partners = new_array(cnp.NPY_INT32, k)
        cdef cnp.ndarray memory = new_array(cnp.NPY_UINT8, n_tasks * sizeof(mw_propose_moves_task))
        cdef mw_propose_moves_task *tasks = <mw_propose_moves_task *>cnp.PyArray_DATA(memory)
        for i in range(n_tasks):
            tasks[i] = mw_propose_moves_task(
                &self.c, neighbor_indices, n_neighbors, self.max_group_size, i * k // n_tasks, (i + 1) * k // n_tasks,
                <uint8_t *>cnp.PyArray_DATA(in_child), <double *>cnp.PyArray_DATA(gains),
                <double *>cnp.PyArray_DATA(costs), <int32_t *>cnp.PyArray_DATA(partners),
            )
        run_kernels(self.params.dispatch_table.propose_moves, tasks, sizeof(tasks[0]), n_tasks, self.n_threads)
        return in_child, gains, costs, partners


def find_neighbors(
    PackedCenters packed not None, Rows rows not None, cnp.ndarray labels not None, cnp.ndarray out not None
):
    """Writes each row's label to `out`, followed by the other centers that are approximately nearest."""
    cdef int64_t n = rows.c.n_rows, k = packed.c.centers.n_centers, n_neighbors = (<object>out).shape[1]
    if not 1 <= n_neighbors <= k or packed.c.n_groups > 1:
        raise ValueError(f"out must have between 1 and {k} columns, and packed must have one group.")
    cdef mw_neighbors_task task = mw_neighbors_task(
        &rows.c, packed.get_matching(rows, None), get_checked_indices(labels, n, 0, k), n_neighbors,
        <int32_t *>get_output_pointer(out, cnp.NPY_INT32, n * n_neighbors),
    )
    run_kernel(packed.params.dispatch_table.find_neighbors, &task)
