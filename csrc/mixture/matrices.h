/* Algebra on small row-major d x d matrices, for which a LAPACK call costs more than its arithmetic. */
#ifndef MW_MIXTURE_MATRICES_H
#define MW_MIXTURE_MATRICES_H

#include "../simd.h"

INLINE void add_scaled(double *restrict to, const double *restrict from, double factor, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) store(to + i, muladd(load(from + i), splat(factor), load(to + i)));
    for (; i < count; i++) to[i] += factor * from[i];
}

INLINE void fill_zeros(double *values, int64_t count) { memset(values, 0, (size_t)count * sizeof(double)); }
INLINE void copy_doubles(double *to, const double *from, int64_t count) {
    memcpy(to, from, (size_t)count * sizeof(double));
}

/* The sum of log(values[i * stride]), with few calls of log. NaN or -inf unless all values are positive. */
INLINE double sum_logs(const double *values, int64_t count, int64_t stride) {
    double total = 0, product = 1;
    for (int64_t i = 0; i < count; i++) {
        const double value = values[i * stride], next = product * value;
        if (next > 1e-200 && next < 1e200) {
            product = next;
        } else {
            total += log(product) + log(value), product = 1;
        }
    }
    return total + log(product);
}

/* out = A @ right, where A[i][j] is left[i * row_stride + j * column_stride]. */
static inline void multiply_matrices(const double *left, int64_t row_stride, int64_t column_stride, const double *right,
                                     int64_t d, double *restrict out) {
    for (int64_t first = 0; first < d; first += LANES) {
        const int64_t count = min_int64(LANES, d - first);
        for (int64_t i = 0; i < d; i += 4) {
            vreal sums[4] = {0};
            const double *rows[4];
            UNROLL for (int r = 0; r < 4; r++) rows[r] = left + min_int64(i + r, d - 1) * row_stride;
            for (int64_t j = 0; j < d; j++) {
                const double *from = right + j * d + first;
                const vreal values = count == LANES ? load(from) : load_partial(from, count);
                UNROLL for (int r = 0; r < 4; r++) sums[r] = muladd(splat(rows[r][j * column_stride]), values, sums[r]);
            }
            UNROLL for (int r = 0; r < 4; r++) {
                if (i + r < d) store_partial(out + (i + r) * d + first, sums[r], count);
            }
        }
    }
}

INLINE void transpose_matrix(const double *matrix, int64_t d, double *restrict out) {
    for (int64_t i = 0; i < d; i++) {
        for (int64_t j = 0; j < d; j++) out[j * d + i] = matrix[i * d + j];
    }
}

INLINE void mirror_lower_triangle(double *matrix, int64_t d) {
    for (int64_t i = 1; i < d; i++) {
        for (int64_t j = 0; j < i; j++) matrix[j * d + i] = matrix[i * d + j];
    }
}

/* Writes the upper-triangular U for which U @ U.T is the inverse of `covariance`. If that is not positive definite,
 * U's diagonal is not finite. `upper` is a d x d scratch matrix. */
static inline void factor_inverse(const double *covariance, int64_t d, double *restrict upper, double *restrict out) {
    copy_doubles(upper, covariance, d * d);
    fill_zeros(out, d * d);
    for (int64_t i = 0; i < d; i++) { /* covariance = upper.T @ upper */
        double *row = upper + i * d;
        const double inverse_pivot = out[i * d + i] = 1 / sqrt(row[i]);
        for (int64_t j = i + 1; j < d; j++) row[j] *= inverse_pivot;
        for (int64_t j = i + 1; j < d; j++) add_scaled(upper + j * d + j, row + j, -row[j], d - j);
    }
    for (int64_t i = d - 2; i >= 0; i--) {
        for (int64_t j = i + 1; j < d; j++) {
            add_scaled(out + i * d + j, out + j * d + j, -upper[i * d + j] * out[i * d + i], d - j);
        }
    }
}

#endif
