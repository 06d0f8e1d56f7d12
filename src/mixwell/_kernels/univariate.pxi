# The optimal segments of sorted values.

cdef extern from "kernels.h" nogil:
    ctypedef struct mw_segment_task:
        int64_t n_values
        const double *values
        const double *weights
        double penalty
        int64_t n_solved, stop
        double *costs
        int64_t *starts

cdef int64_t SEGMENT_VALUES_PER_CALL = 1 << 21  # Ctrl-C is noticed between calls


def find_segments(cnp.ndarray values not None, cnp.ndarray weights not None, double penalty):
    """Returns the edges of the optimal segments, from 0 to len(values). See csrc/univariate/tasks.h."""
    cdef int64_t n = len(values), end = n, count = 0, i
    cdef cnp.ndarray costs = new_zeros(cnp.NPY_FLOAT64, n + 1), starts = new_zeros(cnp.NPY_INT64, n + 1)
    cdef mw_segment_task task = mw_segment_task(
        n, get_doubles(values, n), get_doubles(weights, n), penalty, 0, 0, <double *>cnp.PyArray_DATA(costs),
        <int64_t *>cnp.PyArray_DATA(starts),
    )
    while task.n_solved < n:
        task.stop = min(n, task.n_solved + SEGMENT_VALUES_PER_CALL)
        run_kernel(dispatch_table.find_segments, &task)
        PyErr_CheckSignals()
    while end:
        end, count = task.starts[end], count + 1
    cdef cnp.ndarray edges = new_array(cnp.NPY_INT64, count + 1)
    end = n
    for i in range(count, -1, -1):
        (<int64_t *>cnp.PyArray_DATA(edges))[i] = end
        end = task.starts[end]
    return edges


def merge_segments(cnp.ndarray values not None, cnp.ndarray weights not None, cnp.ndarray edges not None):
    """Returns each segment's mean and weight, and the weighted sum of squared deviations from the means."""
    cdef int64_t n = len(values), count = len(edges) - 1, segment, i
    cdef const double *x = get_doubles(values, n)
    cdef const double *w = get_doubles(weights, n)
    cdef const int64_t *bounds = <const int64_t *>get_input_pointer(edges, cnp.NPY_INT64, count + 1)
    for segment in range(count):
        if not 0 <= bounds[segment] < bounds[segment + 1] <= n:
            raise ValueError(f"edges must increase within [0, {n}].")
    cdef cnp.ndarray means = new_array(cnp.NPY_FLOAT64, count), weight_sums = new_array(cnp.NPY_FLOAT64, count)
    cdef double weight_sum, offset_sum, origin, mean, cost = 0
    with nogil:
        for segment in range(count):
            weight_sum, offset_sum, origin = 0, 0, x[bounds[segment]]
            for i in range(bounds[segment], bounds[segment + 1]):
                weight_sum += w[i]
                offset_sum += w[i] * (x[i] - origin)
            mean = offset_sum / weight_sum
            for i in range(bounds[segment], bounds[segment + 1]):
                cost += (x[i] - origin - mean) * (x[i] - origin - mean) * w[i]
            (<double *>cnp.PyArray_DATA(means))[segment] = origin + mean
            (<double *>cnp.PyArray_DATA(weight_sums))[segment] = weight_sum
    return means, weight_sums, cost
