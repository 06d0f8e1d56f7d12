# The initialization of Gaussian mixtures: agglomeration, small k-means, and the M step of trial runs.


def agglomerate_rows(cnp.ndarray values not None, cnp.ndarray weights, double prior_scatter):
    """Returns the merges of mw_agglomeration_task, of shape (n - 1, 2)."""
    cdef mw_agglomeration_task task
    task.n_rows, task.n_features = (<object>values).shape
    if not 0 < task.n_rows < 2**31:
        raise ValueError(f"agglomerate_rows requires between 1 and 2**31 - 1 rows, got {task.n_rows}.")
    task.values = get_doubles(values, task.n_rows * task.n_features)
    task.weights, task.prior_scatter = get_doubles(weights, task.n_rows), prior_scatter
    cdef cnp.ndarray merges = new_array(cnp.NPY_INT32, 2 * (task.n_rows - 1))
    task.merges = <int32_t *>cnp.PyArray_DATA(merges)
    run_kernel(dispatch_table.agglomerate_rows, &task)
    return merges.reshape(-1, 2)


cdef void factor_floored_matrix(
    const double *covariance, const double *min_variance, int64_t d, double *upper, double *factor, double *pivots
) noexcept nogil:
    """Computes upper.T @ upper = covariance with floored pivots, and writes the inverse of `upper` to `factor`."""
    cdef int64_t i, j, m
    cdef double scale
    memcpy(upper, covariance, d * d * sizeof(double))
    for i in range(d):
        for m in range(i):
            scale = upper[m * d + i]
            for j in range(i, d):
                upper[i * d + j] -= scale * upper[m * d + j]
        pivots[i] = upper[i * d + i] if upper[i * d + i] > 1e-14 * d * covariance[i * d + i] else 0
        upper[i * d + i] = sqrt(max(pivots[i], min_variance[i], 1e-14 * d * covariance[i * d + i]))
        scale = 1 / upper[i * d + i]
        for j in range(i + 1, d):
            upper[i * d + j] *= scale
    memset(factor, 0, d * d * sizeof(double))
    for i in range(d - 1, -1, -1):
        factor[i * d + i] = 1 / upper[i * d + i]
        for m in range(i + 1, d):
            scale = upper[i * d + m] * factor[i * d + i]
            for j in range(m, d):
                factor[i * d + j] -= scale * factor[m * d + j]


def factor_with_floor(
    cnp.ndarray covariances not None, cnp.ndarray weight_sum not None, cnp.ndarray min_variance not None
):
    """Factors covariances in which each feature's variance, given the earlier features, is raised to `min_variance`.

    `covariances` has d x d, d or 1 entries for each component, or for all of them. Returns the Cholesky factors of
    the precisions (matrices, or k x d), each component's weighted log density at its mean, and the k x d conditional
    variances before they were raised, which are 0 if they are rounding errors.
    """
    cdef int64_t c, j, k = len(weight_sum), d = len(min_variance), n_covariances = len(covariances)
    cdef int ndim = cnp.PyArray_NDIM(covariances) - 1
    cdef int64_t size = d * d if ndim == 2 else d if ndim else 1, diagonal = d + 1 if ndim == 2 else 1
    if n_covariances != 1 and n_covariances != k:
        raise ValueError(f"Expected 1 or {k} covariances, got {n_covariances}.")
    covariances = ensure_c_array(covariances)
    cdef const double *source = get_doubles(covariances, n_covariances * size)
    cdef const double *weights = get_doubles(weight_sum, k)
    cdef const double *floor = get_doubles(min_variance, d)
    cdef cnp.npy_intp[3] shape = [k, d, d]
    cdef cnp.ndarray variances = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64, 0)
    shape[0] = n_covariances if ndim == 2 else k
    cdef cnp.ndarray factors = cnp.PyArray_EMPTY(3 if ndim == 2 else 2, shape, cnp.NPY_FLOAT64, 0)
    cdef cnp.ndarray log_constants = new_array(cnp.NPY_FLOAT64, k), scratch = new_array(cnp.NPY_FLOAT64, size)
    cdef double *factor = <double *>cnp.PyArray_DATA(factors)
    cdef double *pivots = <double *>cnp.PyArray_DATA(variances)
    cdef double *constants = <double *>cnp.PyArray_DATA(log_constants)
    cdef double *upper = <double *>cnp.PyArray_DATA(scratch)
    cdef double total_weight = 0, log_determinant = 0
    with nogil:
        for c in range(k):
            total_weight += weights[c]
        for c in range(k):
            if ndim < 2:
                for j in range(d):
                    pivots[j] = source[c % n_covariances * size + j % size]
                    factor[j] = 1 / sqrt(max(pivots[j], floor[j]))
            elif c < n_covariances:
                factor_floored_matrix(source + c * size, floor, d, upper, factor, pivots)
            else:
                memcpy(pivots, pivots - d, d * sizeof(double))
            if ndim < 2 or c < n_covariances:
                log_determinant = 0
                for j in range(d):
                    log_determinant += log(factor[j * diagonal] * 0.3989422804014327)  # 1 / sqrt(2 pi)
                factor += max(size, d)
            constants[c] = log(weights[c] / total_weight) + log_determinant
            pivots += d
    return factors, log_constants, variances


def partition_rows(cnp.ndarray columns not None, cnp.ndarray weights, cnp.ndarray fractions not None, int max_iter):
    """Returns the labels and the inertia of k-means, for so few rows that setting up `KMeans` would dominate.

    `columns` is the transpose of the rows. `fractions` has one uniform random number for each cluster.
    """
    cdef int64_t c, i, j, chosen, d = len(columns), n = (<object>columns).shape[1], k = len(fractions)
    cdef const double *x = get_doubles(columns, d * n)
    cdef const double *w = get_doubles(weights, n)
    cdef const double *uniform = get_doubles(fractions, k)
    cdef cnp.ndarray result = new_zeros(cnp.NPY_INT32, n), scratch = new_zeros(cnp.NPY_FLOAT64, 2 * n + k * (d + 1))
    cdef int32_t *labels = <int32_t *>cnp.PyArray_DATA(result)
    cdef double *nearest = <double *>cnp.PyArray_DATA(scratch)
    cdef double *distances = nearest + n
    cdef double *sums = distances + n  # for each cluster, the weighted sum of its rows and then of their weights
    cdef double remaining, center, inertia = INFINITY, previous
    for iteration in range(max_iter if n else 0):
        for c in range(k):
            if not iteration:
                remaining = 0
                for i in range(n):
                    distances[i] = remaining = remaining + (w[i] if w else 1) * (nearest[i] if c else 1)
                chosen = 0
                while chosen < n - 1 and distances[chosen] <= uniform[c] * remaining:
                    chosen += 1
            memset(distances, 0, n * sizeof(double))
            for j in range(d):
                center = sums[c * (d + 1) + j] / sums[c * (d + 1) + d] if iteration else x[j * n + chosen]
                for i in range(n):
                    distances[i] += (x[j * n + i] - center) * (x[j * n + i] - center)
            for i in range(n):
                if not c:
                    nearest[i] = INFINITY
                if distances[i] < nearest[i]:  # false for the NaN of an empty cluster
                    nearest[i], labels[i] = distances[i], c
        memset(sums, 0, k * (d + 1) * sizeof(double))
        previous, inertia = inertia, 0
        for i in range(n):
            inertia += (w[i] if w else 1) * nearest[i]
            sums[labels[i] * (d + 1) + d] += w[i] if w else 1
            for j in range(d):
                sums[labels[i] * (d + 1) + j] += (w[i] if w else 1) * x[j * n + i]
        if inertia > 0.999 * previous:
            break
    return result, inertia
