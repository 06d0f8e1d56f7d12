# Gaussian scores, responsibilities and moments.

ROW_WEIGHT_PADDING = MW_ROW_WEIGHT_PADDING

cdef enum:
    MAX_SHARDS = 256


ctypedef struct centering_task:
    mw_moment_sums sums
    int64_t n_features
    mw_shard shard
    double tolerance
    const double *absolute_tolerance
    bint is_finite, is_accurate


cdef size_t center_shard(void *argument, void *workspace) noexcept nogil:
    """A kernel for `MomentLayout.center_sums`. A pooled scatter has a single shard."""
    cdef centering_task *task = <centering_task *>argument
    cdef mw_moment_sums sums = task.sums
    cdef int64_t c, i, j, d = task.n_features
    if workspace == NULL:
        return d * sizeof(double)
    cdef int64_t side = 1 if sums.scatter == PER_FEATURE else d, diagonal = 1 if side == 1 else d + 1
    cdef int64_t start = task.shard.index * sums.n_components // task.shard.count
    cdef int64_t end = (task.shard.index + 1) * sums.n_components // task.shard.count
    cdef const double *atol = task.absolute_tolerance
    cdef double *excess = <double *>workspace
    cdef double *first
    cdef double *second
    cdef double weight_sum, shift, unscale = 1 / sums.weight_scale, zero_if_finite = 0
    cdef bint is_pooled = sums.scatter == POOLED, is_accurate = True
    for c in range(start, end):
        weight_sum, first = sums.weight_sum[c], sums.first_moments + c * d
        second = sums.second_moments + (0 if is_pooled else c * d * side)
        if c == start or not is_pooled:
            memset(excess, 0, d * sizeof(double))
        for i in range(d - 1, -1, -1):
            shift = first[i] / weight_sum if weight_sum > 0 else 0
            excess[i] += shift * first[i] - (weight_sum * atol[i] if atol else 0)
            for j in range(i + 1 if side > 1 else 0):
                second[i * d + j] -= shift * first[j]
            if side == 1:
                second[i] -= shift * first[i]
            zero_if_finite += 0 * first[i]
            first[i] = sums.references[c * d + i] + shift
        sums.weight_sum[c] = weight_sum * unscale
        for i in range(d if c == end - 1 or not is_pooled else 0):
            zero_if_finite += 0 * (second[i * diagonal] * unscale)
            second[i * diagonal] = max(second[i * diagonal], 0.0)
            is_accurate &= excess[i] <= task.tolerance * second[i * diagonal]
            second[i * diagonal] *= unscale
            for j in range(i if side > 1 else 0):
                second[i * d + j] *= unscale
                second[j * d + i] = second[i * d + j]
    task.is_finite, task.is_accurate = zero_if_finite == 0, is_accurate
    return 0


@cython.final
cdef class MomentLayout:
    """The reference points and scatter type of a moment sum, and its layout in a flat float64 array of `size`."""

    cdef mw_moment_sums c
    cdef int64_t n_features
    cdef readonly int64_t size
    cdef readonly cnp.ndarray references
    cdef readonly int64_t max_shards  # the number of component ranges that may be accumulated concurrently
    cdef readonly bint use_float64

    def __init__(self, cnp.ndarray references not None, Scatter scatter, double weight_scale, bint use_float64):
        cdef int64_t k, d
        k, d = (<object>references).shape
        self.references = ensure_c_array(
            references if use_float64 else references.astype(np.float32).astype(np.float64)
        )
        self.c = mw_moment_sums(k, scatter, get_doubles(self.references, k * d), weight_scale, NULL, NULL, NULL)
        self.n_features, self.use_float64 = d, use_float64
        self.max_shards = 1 if scatter == POOLED else k
        # The last two entries hold the log-likelihood and the summed log of the top responsibilities.
        self.size = k + k * d + (1 if scatter == POOLED else k) * d * (1 if scatter == PER_FEATURE else d) + 2

    cdef mw_moment_sums bind_sums(self, cnp.ndarray flat) except *:
        cdef mw_moment_sums sums = self.c
        sums.weight_sum = <double *>get_output_pointer(flat, cnp.NPY_FLOAT64, self.size)
        sums.first_moments = sums.weight_sum + sums.n_components
        sums.second_moments = sums.first_moments + sums.n_components * self.n_features
        return sums

    cdef mw_shard check_shard(self, int64_t index, int64_t count) except *:
        if not 0 <= index < count <= self.max_shards:
            raise ValueError(f"Expected 0 <= shard < n_shards <= {self.max_shards}, got {index} and {count}.")
        return mw_shard(index, count)

    def add_labeled(self, Rows rows not None, cnp.ndarray labels not None, cnp.ndarray flat not None,
                    int64_t shard=0, int64_t n_shards=1):
        """Adds only the rows whose label is in range `shard` of `n_shards` ranges of components."""
        cdef mw_moment_sums sums = self.bind_sums(flat)
        cdef mw_labeled_task task = mw_labeled_task(
            rows.get_checked(self.n_features, True), get_checked_indices(labels, rows.c.n_rows, 0, sums.n_components),
            &sums, self.check_shard(shard, n_shards)
        )
        run_kernel(dispatch_table.add_labeled_moments[self.use_float64], &task)

    cdef char *get_row_weights(self, cnp.ndarray row_weights, int64_t end) except NULL:
        cdef int64_t stride = (<object>row_weights).shape[1]
        if not end <= stride < 2**31 or stride % MW_ROW_WEIGHT_PADDING:
            raise ValueError(f"row_weights has {stride} columns: expected {end} or more, padded to ROW_WEIGHT_PADDING.")
        return <char *>get_output_pointer(
            row_weights, get_real_type(self.use_float64), (self.c.n_components + 1) * stride
        )

    def add_weighted(self, Rows rows not None, cnp.ndarray row_weights not None, cnp.ndarray flat not None,
                     int n_threads):
        """Adds the rows to every component, with the result of `PackedGaussians.compute_row_weights`."""
        cdef mw_moment_sums sums = self.bind_sums(flat)
        cdef mw_weighted_task tasks[MAX_SHARDS]
        cdef int64_t i, n_tasks = min(MAX_SHARDS, sums.n_components)
        for i in range(n_tasks):
            tasks[i] = mw_weighted_task(
                rows.get_checked(self.n_features, True), self.get_row_weights(row_weights, rows.c.n_rows),
                cnp.PyArray_DIM(row_weights, 1), &sums, self.check_shard(i, n_tasks)
            )
        run_kernels(dispatch_table.add_weighted_moments[self.use_float64], tasks, sizeof(tasks[0]), n_tasks, n_threads)

    def add_observed(self, Rows rows not None, cnp.ndarray labels not None, cnp.ndarray flat not None):
        """Like `add_labeled`, but skips NaN. The layout has a 1-D component for each (label, feature) pair."""
        cdef mw_moment_sums sums = self.bind_sums(flat)
        if self.n_features != 1 or sums.scatter != PER_FEATURE or not self.use_float64:
            raise ValueError("add_observed requires a float64 PER_FEATURE layout with one feature per component.")
        cdef mw_labeled_task task = mw_labeled_task(
            rows.get_checked(rows.c.n_features, True),
            get_checked_indices(labels, rows.c.n_rows, 0, sums.n_components // rows.c.n_features), &sums,
            mw_shard(0, 0),
        )
        run_kernel(dispatch_table.add_observed_moments, &task)

    def center_sums(self, cnp.ndarray flat not None, double tolerance, cnp.ndarray absolute_tolerance, int n_threads=1):
        """Converts `flat` in place to weight sums, means and symmetric scatters about the means.

        Returns these, whether they are finite, and whether they are accurate. They are accurate if each squared
        shift from a reference to its mean is at most `tolerance` times the variance, plus that feature's
        `absolute_tolerance`.
        """
        cdef mw_moment_sums sums = self.bind_sums(flat)
        cdef int64_t i, k = sums.n_components, d = self.n_features
        cdef int64_t n_tasks = min(self.max_shards, count_copy_tasks(2 * self.size))
        cdef centering_task tasks[MAX_SHARDS]
        for i in range(n_tasks):
            tasks[i] = centering_task(
                sums, d, mw_shard(i, n_tasks), tolerance, get_doubles(absolute_tolerance, d), False, False
            )
        run_kernels(center_shard, tasks, sizeof(tasks[0]), n_tasks, n_threads)
        cdef bint is_finite = True, is_accurate = True
        for i in range(n_tasks):
            is_finite, is_accurate = is_finite and tasks[i].is_finite, is_accurate and tasks[i].is_accurate
        scatter = flat[k + k * d : self.size - 2]
        scatter = scatter.reshape(k, d) if sums.scatter == PER_FEATURE else scatter.reshape(-1, d, d)
        return flat[:k], flat[k : k + k * d].reshape(k, d), scatter, is_finite, is_accurate


cdef cnp.ndarray group_components(cnp.ndarray values, int64_t k):
    """Rearranges `values` as in mw_missing_params. The first axis has k entries, or one if they are tied."""
    components = np.minimum(np.arange(round_up(k, MW_COMPONENT_GROUP)), len(values) - 1).reshape(-1, MW_COMPONENT_GROUP)
    return np.ascontiguousarray(np.moveaxis(values[components], 1, -1))


ctypedef struct packing_tasks:
    mw_kernel pack
    mw_gaussians gaussians


cdef void pack_shard(void *context, int64_t index, void *workspace) noexcept nogil:
    cdef packing_tasks tasks = (<packing_tasks *>context)[0]
    tasks.gaussians.shard.index = index
    tasks.pack(&tasks.gaussians, <void *>tasks.gaussians.packed)


@cython.final
cdef class PackedGaussians:
    """Gaussians in the scoring kernel's layout, in float64 if `use_float64` and otherwise in float32."""

    cdef mw_gaussians c
    cdef mw_missing_params missing
    cdef const mw_dispatch_table *dispatch_table
    cdef cnp.ndarray memory
    cdef tuple missing_arrays
    cdef readonly bint use_float64

    def __init__(
        self, Whitening whitening, cnp.ndarray means, cnp.ndarray precisions_cholesky,
        cnp.ndarray log_constants not None, bint use_float64, cnp.ndarray precisions=None, int n_threads=1
    ):
        """PRECOMPUTED needs only `log_constants`. `allow_nan` needs `precisions`, as matrices or diagonals."""
        cdef int64_t k = len(log_constants), d = k if whitening == PRECOMPUTED else (<object>means).shape[1]
        cdef int64_t size = (k * d * d, d * d, k * d, k, 0)[<int>whitening]
        means, precisions_cholesky = ensure_c_array(means), ensure_c_array(precisions_cholesky)
        self.c = mw_gaussians(
            k, d, whitening, get_doubles(means, k * d), NULL, get_doubles(log_constants, k), NULL, NULL,
            mw_shard(0, min(k, count_copy_tasks(size)) if whitening == FULL else 1)
        )
        if (
            whitening == FULL
            and precisions_cholesky is not None
            and cnp.PyArray_TYPE(precisions_cholesky) == cnp.NPY_FLOAT32
        ):
            self.c.precisions_cholesky_f32 = <const float *>get_input_pointer(
                precisions_cholesky, cnp.NPY_FLOAT32, size
            )
        else:
            self.c.precisions_cholesky = get_doubles(precisions_cholesky, size)
        if (precisions_cholesky is None) != (whitening == PRECOMPUTED):
            raise ValueError("precisions_cholesky must be None if and only if whitening is PRECOMPUTED.")
        if precisions is not None and not use_float64:
            raise ValueError("precisions requires use_float64=True.")
        self.dispatch_table, self.use_float64 = dispatch_table, use_float64
        cdef mw_kernel pack = dispatch_table.pack_gaussians[use_float64]
        self.memory = new_array(cnp.NPY_UINT8, pack(&self.c, NULL) + 64)
        self.c.packed = align_pointer(cnp.PyArray_DATA(self.memory))
        cdef packing_tasks tasks = packing_tasks(pack, self.c)
        if size < 4096:  # releasing the GIL would take longer
            pack_shard(&tasks, 0, NULL)
        else:
            run_native_tasks(pack_shard, &tasks, self.c.shard.count, 0, n_threads)
        if precisions is None:
            return
        cdef bint is_diagonal = whitening != FULL and whitening != TIED
        if is_diagonal:
            lower = np.broadcast_to(precisions_cholesky.reshape(k, -1), (k, d))
        else:
            lower = precisions_cholesky.reshape(-1, d, d).swapaxes(1, 2)
        arrays = self.missing_arrays = tuple(
            [group_components(values, k) for values in (log_constants, means, lower, precisions)]
        )
        k = round_up(k, MW_COMPONENT_GROUP)
        size = k * d if is_diagonal else k * d * d
        self.missing = mw_missing_params(
            is_diagonal, get_doubles(arrays[0], k), get_doubles(arrays[1], k * d), get_doubles(arrays[2], size),
            get_doubles(arrays[3], size), check_interrupt
        )

    cdef mw_e_step_task make_task(self, Rows rows, cnp.ndarray known, bint allow_nan) except *:
        if allow_nan and self.missing_arrays is None:
            raise ValueError("allow_nan=True requires Gaussians that were packed with precisions.")
        cdef const mw_missing_params *missing = &self.missing if allow_nan else NULL
        return mw_e_step_task(
            rows.get_checked(self.c.n_features, True), &self.c, missing,
            <const int32_t *>get_input_pointer(known, cnp.NPY_INT32, rows.c.n_rows), NULL, NOTHING, NULL, INFINITY, 0,
            0, 0, NULL, 0,
        )

    cdef int check_layout(self, MomentLayout layout, Rows rows) except -1:
        if layout.c.n_components != self.c.n_components or layout.use_float64 != self.use_float64:
            raise ValueError("layout must have the same n_components and use_float64 as the Gaussians.")
        rows.get_checked(layout.n_features)
        return 0

    def compute_row_weights(self, Rows rows not None, MomentLayout layout not None, cnp.ndarray row_weights not None,
                            int64_t first_column, cnp.ndarray known=None):
        """The first half of `summarize`: it writes the input of `layout.add_weighted`, and returns as `score` does.

        `row_weights` has a row for each component and one more. `rows` correspond to its columns from `first_column`.
        """
        self.check_layout(layout, rows)
        if first_column < 0 or first_column % MW_ROW_WEIGHT_PADDING:
            raise ValueError(f"first_column must be a non-negative multiple of ROW_WEIGHT_PADDING, got {first_column}.")
        cdef mw_e_step_task task = self.make_task(rows, known, False)
        task.row_weights = (
            layout.get_row_weights(row_weights, first_column + rows.c.n_rows)
            + first_column * cnp.PyArray_ITEMSIZE(row_weights)
        )
        task.sums, task.row_weights_stride = &layout.c, cnp.PyArray_DIM(row_weights, 1)
        run_kernel(self.dispatch_table.run_e_step[self.use_float64], &task)
        return task.log_likelihood, task.log_top_responsibility

    def summarize(self, Rows rows not None, MomentLayout layout not None, cnp.ndarray flat not None,
                  cnp.ndarray known=None, bint allow_nan=False):
        """Adds the rows' moments to `flat`, and the two results of `score` to its last two entries."""
        self.check_layout(layout, rows)
        cdef mw_moment_sums sums = layout.bind_sums(flat)
        cdef mw_e_step_task task = self.make_task(rows, known, allow_nan)
        task.sums = &sums
        run_kernel(self.dispatch_table.run_e_step[self.use_float64], &task)
        sums.weight_sum[layout.size - 2] += task.log_likelihood
        sums.weight_sum[layout.size - 1] += task.log_top_responsibility

    def score(self, Rows rows not None, Output output=NOTHING, cnp.ndarray out=None, cnp.ndarray known=None,
              bint allow_nan=False, double max_exact_score=INFINITY, double tie_tolerance=0):
        """Writes `output` to `out`. Returns the log-likelihood and the summed log of the top responsibilities."""
        cdef mw_e_step_task task = self.make_task(rows, known, allow_nan)
        cdef int64_t width = self.c.n_features if output == IMPUTED else self.c.n_components
        if (out is None) != (output == NOTHING):
            raise ValueError("out must be None if and only if output is NOTHING.")
        if output == LABELS or output == LOG_DENSITIES:
            width = 1
        task.output, task.max_exact_score, task.tie_tolerance = output, max_exact_score, tie_tolerance
        task.out = get_output_pointer(
            out, cnp.NPY_INT64 if output == LABELS else get_real_type(self.use_float64), rows.c.n_rows * width
        )
        run_kernel(self.dispatch_table.run_e_step[self.use_float64], &task)
        return task.log_likelihood, task.log_top_responsibility

    def transform(self, Rows rows not None, bint cosine, cnp.ndarray out not None):
        """Writes the distances to the means of unit-variance Gaussians. Returns whether all are finite."""
        if self.c.whitening != SPHERICAL:
            raise ValueError("transform requires whitening=SPHERICAL.")
        cdef mw_transform_task task
        task.rows, task.gaussians, task.cosine = rows.get_checked(self.c.n_features, True), &self.c, cosine
        task.centers.n_centers = self.c.n_components
        task.out = get_output_pointer(out, get_real_type(self.use_float64), rows.c.n_rows * self.c.n_components)
        run_kernel(self.dispatch_table.transform_dense[self.use_float64], &task)
        return bool(task.all_finite)
