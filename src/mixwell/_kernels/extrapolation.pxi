# SQUAREM's arithmetic on the entries above the diagonal of full Cholesky factors, without temporary arrays.

ctypedef struct factor_tasks:
    const double *iterates[3]
    const double *row_scales
    double *out
    double step_length
    int64_t n_factors, size, n_tasks


cdef void sum_factor_differences(void *context, int64_t index, void *workspace) noexcept nogil:
    cdef factor_tasks *t = <factor_tasks *>context
    cdef int64_t c, i, pos, d = t.size
    cdef double first, second, first_sum, second_sum
    for c in range(index * t.n_factors // t.n_tasks, (index + 1) * t.n_factors // t.n_tasks):
        first_sum = second_sum = 0
        for i in range(d):
            for pos in range((c * d + i) * d + i + 1, (c * d + i + 1) * d):
                first = (t.iterates[1][pos] - t.iterates[0][pos]) * t.row_scales[i]
                second = (t.iterates[2][pos] - t.iterates[1][pos]) * t.row_scales[i] - first
                first_sum += first * first
                second_sum += second * second
        t.out[2 * index] += first_sum
        t.out[2 * index + 1] += second_sum


cdef void extrapolate_factors(void *context, int64_t index, void *workspace) noexcept nogil:
    cdef factor_tasks *t = <factor_tasks *>context
    cdef int64_t row, pos, d = t.size
    cdef double first, second, step = t.step_length
    for row in range(index * t.n_factors // t.n_tasks * d, (index + 1) * t.n_factors // t.n_tasks * d):
        memset(t.out + row * d, 0, (row % d + 1) * sizeof(double))
        for pos in range(row * d + row % d + 1, (row + 1) * d):
            first = t.iterates[1][pos] - t.iterates[0][pos]
            second = t.iterates[2][pos] - t.iterates[1][pos] - first
            t.out[pos] = t.iterates[0][pos] + 2 * step * first + step * step * second


@cython.final
cdef class FactorIterates:
    """Three consecutive stacks of upper-triangular factors."""

    cdef factor_tasks c
    cdef list arrays
    cdef int n_threads

    def __init__(self, list iterates not None, int n_threads):
        self.arrays, self.n_threads = [ensure_c_array(iterates[i]) for i in range(3)], n_threads
        self.c.n_factors, self.c.size, _ = iterates[0].shape
        cdef int64_t n_values = self.c.n_factors * self.c.size * self.c.size
        for i in range(3):
            self.c.iterates[i] = get_doubles(self.arrays[i], n_values)
        self.c.n_tasks = min(self.c.n_factors, count_copy_tasks(3 * n_values))

    def sum_squared_differences(self, cnp.ndarray row_scales not None):
        """Returns the squared norms of the first and the second difference, with row i scaled by row_scales[i]."""
        cdef cnp.ndarray sums = new_zeros(cnp.NPY_FLOAT64, 2 * self.c.n_tasks)
        cdef factor_tasks tasks = self.c
        cdef double first = 0, second = 0
        cdef int64_t i
        tasks.row_scales, tasks.out = get_doubles(row_scales, tasks.size), <double *>cnp.PyArray_DATA(sums)
        run_native_tasks(sum_factor_differences, &tasks, tasks.n_tasks, 0, self.n_threads)
        for i in range(tasks.n_tasks):
            first, second = first + tasks.out[2 * i], second + tasks.out[2 * i + 1]
        return first, second

    def extrapolate(self, double step_length):
        """Returns the extrapolated factors, with zeros on the diagonal."""
        cdef cnp.ndarray out = np.empty((self.c.n_factors, self.c.size, self.c.size))
        cdef factor_tasks tasks = self.c
        tasks.step_length, tasks.out = step_length, <double *>cnp.PyArray_DATA(out)
        run_native_tasks(extrapolate_factors, &tasks, tasks.n_tasks, 0, self.n_threads)
        return out
