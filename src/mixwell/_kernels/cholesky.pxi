# Cholesky factors of many small covariances in one call, where Python's overhead would exceed LAPACK's work.


def compute_precisions_cholesky(
    cnp.ndarray covariances not None, cnp.ndarray out not None, cnp.ndarray needs_clipping not None,
    cnp.ndarray min_variance, double conditioning
):
    """Writes to `out` the upper-triangular U for each covariance, such that U @ U.T is its inverse.

    Sets `needs_clipping` if a covariance is not positive definite, or may have an eigenvalue below 1 after each
    feature is scaled by max(min_variance, conditioning * its variance). The test uses the trace of the scaled
    inverse, an upper bound on the reciprocal of the smallest eigenvalue.
    """
    cdef int64_t c, i, j, k = (<object>covariances).shape[0]
    cdef int info = 0, d = (<object>covariances).shape[1]
    covariances = ensure_c_array(covariances)
    cdef const double *min_variances = get_doubles(min_variance, d)
    cdef const double *source = get_doubles(covariances, k * d * d)
    cdef double *factor = <double *>get_output_pointer(out, cnp.NPY_FLOAT64, k * d * d)
    cdef cnp.npy_bool *flags = <cnp.npy_bool *>get_output_pointer(needs_clipping, cnp.NPY_BOOL, k)
    cdef double trace, unit
    with nogil:
        mw_report_gil_release()
        for c in range(k):
            memcpy(factor, source, sizeof(double) * d * d)
            # LAPACK is column-major, so its inverse lower factor is U in row-major order.
            dpotrf("L", &d, factor, &d, &info)
            if not info:
                dtrtri("L", "N", &d, factor, &d, &info)
            trace = 0
            for i in range(d):
                memset(factor + i * d, 0, i * sizeof(double))
                if min_variances:
                    unit = sqrt(max(min_variances[i], conditioning * source[i * d + i]))
                    for j in range(i, d):
                        trace += (factor[i * d + j] * unit) ** 2
                else:
                    trace += 0 * factor[i * d + i]
            flags[c] = info or not trace <= 1
            factor += <int64_t>d * d
            source += <int64_t>d * d
        mw_poll_for_gil()


def sum_logs(cnp.ndarray values not None, bint use_float64):
    """Returns the sum of the logs of each row of `values`, which are rounded to float32 unless `use_float64`.

    To save calls of log, it multiplies values for as long as the product stays in range.
    """
    cdef int64_t i, j, k, d
    k, d = (<object>values).shape
    values = np.ascontiguousarray(values, np.float64)
    cdef cnp.ndarray contiguous = ensure_c_array(values), sums = new_array(cnp.NPY_FLOAT64, k)
    cdef const double *source = get_doubles(contiguous, k * d)
    cdef double value, total, product
    for i in range(k):
        total, product = 0, 1
        for j in range(d):
            value = source[i * d + j] if use_float64 else <double><float>source[i * d + j]
            if 1e-200 < product * value < 1e200:
                product *= value
            else:
                total, product = total + log(product) + log(value), 1
        (<double *>cnp.PyArray_DATA(sums))[i] = total + log(product)
    return sums
