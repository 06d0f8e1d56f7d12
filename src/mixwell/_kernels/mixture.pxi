# Covariances with a shared volume, shape or orientation, and complete EM runs.

cdef extern from "kernels.h" nogil:
    ctypedef enum mw_sharing:
        MW_IDENTITY
    ctypedef struct mw_covariance_model:
        mw_sharing volume, shape, orientation
    int64_t mw_count_axes(mw_covariance_model, int64_t)
    int64_t mw_get_state_size(mw_covariance_model, int64_t, int64_t)
    ctypedef struct mw_constraint_task:
        int64_t n_components, n_features
        mw_covariance_model model
        const double *weights
        double *covariances
        double *volumes
        double *axes
        int64_t max_rounds
    ctypedef enum mw_run_status:
        MW_RUNNING, MW_CONVERGED, MW_DEGENERATE
    ctypedef struct mw_variance_limits:
        const double *ridge
        const double *floor
        const double *resolution
        double min_weight_sum, min_matrix_weight_sum
    ctypedef struct mw_em_task:
        const mw_rows *rows
        const int32_t *known_labels
        int64_t n_components, max_cycles, n_passes, collapsed_column
        mw_covariance_model model
        mw_variance_limits limits
        double min_improvement, log_likelihood, log_top_responsibility
        double *state
        mw_run_status status


cdef mw_covariance_model parse_covariance_model(str name) except *:
    """`name` is one of mclust's, such as "VEV"."""
    volume, shape, orientation = ["IEV".index(letter) for letter in name]
    if not volume or (orientation and not shape):
        raise ValueError(f"{name!r} is not a covariance model.")
    return mw_covariance_model(volume, shape, orientation)


def constrain_covariances(
    str model, cnp.ndarray weights not None, cnp.ndarray covariances not None, cnp.ndarray axes, int64_t max_rounds
):
    """Replaces `covariances` by the likeliest ones of `model`. `axes` is None for a model that has none."""
    cdef mw_covariance_model parsed = parse_covariance_model(model)
    cdef int64_t k = len(weights), d = (<object>covariances).shape[1], n_axes = mw_count_axes(parsed, k)
    cdef cnp.ndarray volumes = np.ones(k)
    if (axes is None) != (n_axes == 0):
        raise ValueError(f"The model {model} takes {n_axes} matrices of axes.")
    cdef int64_t size = d if parsed.orientation == MW_IDENTITY else d * d
    cdef mw_constraint_task task = mw_constraint_task(
        k, d, parsed, get_doubles(weights, k), <double *>get_output_pointer(covariances, cnp.NPY_FLOAT64, k * size),
        <double *>cnp.PyArray_DATA(volumes), <double *>get_output_pointer(axes, cnp.NPY_FLOAT64, n_axes * d * d),
        max_rounds,
    )
    run_kernel(dispatch_table.constrain_covariances, &task)


@cython.final
cdef class CompiledProblem:
    """Finite rows in memory, and the limits that decide whether a mixture of them is degenerate."""

    cdef mw_em_task c
    cdef tuple owners

    def __init__(
        self, Rows rows not None, cnp.ndarray known, cnp.ndarray ridge not None, cnp.ndarray floor not None,
        cnp.ndarray resolution not None, double min_weight_sum, double min_matrix_weight_sum
    ):
        cdef int64_t d = rows.c.n_features
        self.owners = rows, known, ridge, floor, resolution
        self.c.rows = rows.get_checked(d, True)
        self.c.known_labels = <const int32_t *>get_input_pointer(known, cnp.NPY_INT32, rows.c.n_rows)
        self.c.limits = mw_variance_limits(
            get_doubles(ridge, d), get_doubles(floor, d), get_doubles(resolution, d), min_weight_sum,
            min_matrix_weight_sum,
        )


@cython.final
cdef class CompiledRun:
    """One run of EM, which `advance_runs` continues. It starts with an M step from the given statistics."""

    cdef mw_em_task c
    cdef CompiledProblem problem
    cdef cnp.ndarray state

    def __init__(
        self, CompiledProblem problem not None, str model, cnp.ndarray weight_sum not None, cnp.ndarray means not None,
        cnp.ndarray covariances not None
    ):
        """`covariances` are matrices or diagonals, whatever the model."""
        cdef int64_t i, k = len(weight_sum), d = problem.c.rows.n_features
        cdef bint is_matrix = cnp.PyArray_NDIM(covariances) == 3
        cdef const double *source = get_doubles(covariances, k * d * (d if is_matrix else 1))
        self.problem, self.c = problem, problem.c
        self.c.model, self.c.n_components, self.c.log_likelihood = parse_covariance_model(model), k, -INFINITY
        self.state = new_zeros(cnp.NPY_FLOAT64, mw_get_state_size(self.c.model, k, d))
        self.c.state = <double *>cnp.PyArray_DATA(self.state)
        memcpy(self.c.state, get_doubles(weight_sum, k), k * sizeof(double))
        memcpy(self.c.state + k, get_doubles(means, k * d), k * d * sizeof(double))
        cdef double *target = self.c.state + k + k * d
        if is_matrix == (self.c.model.orientation != MW_IDENTITY):
            memcpy(target, source, cnp.PyArray_NBYTES(covariances))
        elif is_matrix:
            for i in range(k * d):
                target[i] = source[i * d + i % d]
        else:
            for i in range(k * d):
                target[i * d + i % d] = source[i]

    @property
    def log_likelihood(self):
        """It is -inf before the first pass, and if the run is degenerate."""
        return -INFINITY if self.c.status == MW_DEGENERATE else self.c.log_likelihood

    @property
    def log_top_responsibility(self):
        return self.c.log_top_responsibility

    @property
    def n_passes(self):
        return self.c.n_passes

    @property
    def is_converged(self):
        return self.c.status == MW_CONVERGED

    @property
    def is_degenerate(self):
        return self.c.status == MW_DEGENERATE

    @property
    def collapsed_column(self):
        return self.c.collapsed_column if self.c.status == MW_DEGENERATE and self.c.collapsed_column >= 0 else None

    def can_advance(self, double min_improvement):
        """Whether the run is neither degenerate nor converged to about `min_improvement`."""
        status = self.c.status
        return status == MW_RUNNING or (status == MW_CONVERGED and 2 * min_improvement < self.c.min_improvement)

    def get_statistics(self):
        """Returns views of the weight sums, means and unconstrained covariances, which `advance_runs` changes."""
        cdef int64_t k = self.c.n_components, d = self.c.rows.n_features
        shape = [k, d] if self.c.model.orientation == MW_IDENTITY else [k, d, d]
        cdef int64_t start = k + k * d, size = k * d * (1 if self.c.model.orientation == MW_IDENTITY else d)
        return self.state[:k], self.state[k:start].reshape(k, d), self.state[start : start + size].reshape(shape)


def advance_runs(list runs not None, list min_improvements not None, int64_t max_cycles):
    """Continues each run that is not degenerate, with its entry of `min_improvements`."""
    cdef CompiledRun run
    cdef mw_kernel kernel = dispatch_table.run_em
    cdef cnp.ndarray pointers = new_array(cnp.NPY_UINTP, len(runs))
    cdef mw_em_task **tasks = <mw_em_task **>cnp.PyArray_DATA(pointers)
    cdef Py_ssize_t i, count = 0
    cdef size_t size = 0
    cdef double min_improvement
    for run, min_improvement in zip(runs, min_improvements, strict=True):
        if run is None:
            raise TypeError("runs must not contain None.")
        if run.c.status != MW_DEGENERATE:
            run.c.min_improvement, run.c.max_cycles = min_improvement, max_cycles
            tasks[count] = &run.c
            size, count = max(size, kernel(&run.c, NULL)), count + 1
    cdef cnp.ndarray memory = new_array(cnp.NPY_UINT8, size + 64)
    cdef void *workspace = align_pointer(cnp.PyArray_DATA(memory))
    with nogil:
        for i in range(count):
            kernel(tasks[i], workspace)
