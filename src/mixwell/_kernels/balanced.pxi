# Assignment under bounds on the clusters' sizes. csrc/balanced/tasks.h has the contracts.

cdef extern from "kernels.h" nogil:
    enum:
        MW_SHORTLIST
    ctypedef enum mw_flow_status:
        MW_FLOW_RUNNING, MW_FLOW_OPTIMAL, MW_FLOW_OVERFLOW
    ctypedef struct mw_costs:
        const mw_rows *rows
        mw_centers centers
        double cost_scale
    ctypedef struct mw_shortlist_task:
        mw_costs costs
        const double *prices
        int length
        int32_t *indices
        float *gaps
    ctypedef struct mw_selection_task:
        int64_t n_rows
        const int32_t *indices
        const float *gaps
        const float *price_changes
        const double *weights
        int32_t *labels
        double *sizes
    ctypedef struct mw_flow_task:
        mw_costs costs
        const int64_t *min_sizes
        const int64_t *max_sizes
        double *prices
        int32_t *labels
        float *gaps
        void *graph
        size_t graph_bytes
        int64_t first, last
        mw_flow_status status


@cython.final
cdef class Shortlists:
    """The cheapest centers of each row: two if `is_exact`, which computes in float64, and otherwise MW_SHORTLIST."""

    cdef readonly cnp.ndarray indices, gaps
    cdef int64_t n_rows, n_centers

    def __init__(
        self, Rows rows not None, Centers centers not None, double cost_scale, cnp.ndarray prices not None,
        bint use_float64, bint is_exact=False
    ):
        cdef int length = 2 if is_exact else MW_SHORTLIST
        self.n_rows, self.n_centers = rows.c.n_rows, centers.c.n_centers
        self.indices = np.empty((length, self.n_rows), np.int32)
        self.gaps = np.empty((length - 1, self.n_rows), np.float32)
        cdef mw_shortlist_task task = mw_shortlist_task(
            mw_costs(centers.get_matching(rows), centers.c, cost_scale), get_doubles(prices, self.n_centers), length,
            <int32_t *>cnp.PyArray_DATA(self.indices), <float *>cnp.PyArray_DATA(self.gaps),
        )
        run_kernel(dispatch_table.fill_shortlists[use_float64 or is_exact], &task)

    def select(self, cnp.ndarray price_changes not None, cnp.ndarray weights, cnp.ndarray labels not None):
        """Writes `labels` for the changed prices, and returns the clusters' sizes."""
        cdef cnp.ndarray sizes = new_zeros(cnp.NPY_FLOAT64, self.n_centers)
        cdef mw_selection_task task = mw_selection_task(
            self.n_rows, <const int32_t *>get_input_pointer(self.indices, cnp.NPY_INT32, MW_SHORTLIST * self.n_rows),
            <const float *>cnp.PyArray_DATA(self.gaps),
            <const float *>get_input_pointer(price_changes, cnp.NPY_FLOAT32, self.n_centers),
            get_doubles(weights, self.n_rows), <int32_t *>get_output_pointer(labels, cnp.NPY_INT32, self.n_rows),
            <double *>cnp.PyArray_DATA(sizes),
        )
        run_kernel(dispatch_table.select_from_shortlists, &task)
        return sizes


@cython.final
cdef class AssignmentFlow:
    """Updates `prices`, `labels` and `gaps` in place. Call `build_edges` on all clusters, and then `augment`."""

    cdef mw_flow_task task
    cdef object owners

    def __init__(
        self, Rows rows not None, Centers centers not None, double cost_scale, cnp.ndarray min_sizes not None,
        cnp.ndarray max_sizes not None, cnp.ndarray prices not None, cnp.ndarray labels not None,
        cnp.ndarray gaps not None
    ):
        cdef int64_t n = rows.c.n_rows, k = centers.c.n_centers
        if n >= 2**31 or k >= 2**30:
            raise ValueError(f"Size constraints require fewer than 2**31 rows and 2**30 clusters, got {n} and {k}.")
        self.task.costs = mw_costs(centers.get_matching(rows), centers.c, cost_scale)
        self.task.min_sizes = <const int64_t *>get_input_pointer(min_sizes, cnp.NPY_INT64, k)
        self.task.max_sizes = <const int64_t *>get_input_pointer(max_sizes, cnp.NPY_INT64, k)
        self.task.prices = <double *>get_output_pointer(prices, cnp.NPY_FLOAT64, k + 1)
        get_checked_indices(labels, n, 0, k)
        self.task.labels = <int32_t *>get_output_pointer(labels, cnp.NPY_INT32, n)
        self.task.gaps = <float *>get_output_pointer(gaps, cnp.NPY_FLOAT32, n)
        dispatch_table.init_flow(&self.task, NULL)
        cdef cnp.ndarray graph = new_array(cnp.NPY_UINT8, self.task.graph_bytes + 64)
        self.task.graph = align_pointer(cnp.PyArray_DATA(graph))
        self.owners = rows, centers, min_sizes, max_sizes, prices, labels, gaps, graph
        run_kernel(dispatch_table.init_flow, &self.task)

    @property
    def is_optimal(self):
        return self.task.status == MW_FLOW_OPTIMAL

    def build_edges(self, int64_t first, int64_t last):
        cdef mw_flow_task task = self.task
        task.first, task.last = max(first, 0), min(last, task.costs.centers.n_centers)
        run_kernel(dispatch_table.build_flow_edges, &task)

    def augment(self):
        """Runs for a bounded time. Returns False if no path has a finite cost."""
        run_kernel(dispatch_table.augment_flow, &self.task)
        return self.task.status != MW_FLOW_OVERFLOW
