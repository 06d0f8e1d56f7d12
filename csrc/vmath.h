/* Vector exp and log, each accurate to 3 ULP on its stated range. */
#ifndef MW_VMATH_H
#define MW_VMATH_H

#include "simd.h"

#if MW_BITS == 32
enum { MANTISSA_BITS = 23, EXPONENT_BIAS = 127, EXP_DEGREE = 7, LOG_TERMS = 5 };
#define MIN_EXP_ARGUMENT -87.0f /* exp of this is still a normal number */
#define LN2_HIGH 0.693359375f
#define LN2_LOW -2.12194440e-4f
#else
enum { MANTISSA_BITS = 52, EXPONENT_BIAS = 1023, EXP_DEGREE = 12, LOG_TERMS = 10 };
#define MIN_EXP_ARGUMENT -708.0
#define LN2_HIGH 0.6931471803691238
#define LN2_LOW 1.9082149292705877e-10
#endif

/* Adding this constant rounds to the nearest integer, and leaves that in the low bits of the mantissa. */
#define ROUNDING_BIAS ((real)((lane_int)3 << (MANTISSA_BITS - 1)))

/* x[i] = exp(x[i]) for cutoff < x[i] <= 0, and 0 for lower values and NaN. Requires cutoff >= MIN_EXP_ARGUMENT and
 * count <= 4. The vectors are interleaved to hide the latency of the polynomial. */
INLINE void vexp_in_place(vreal *x, const int count, real cutoff) {
    static const double inverse_factorial[] = {
        1.,        1.,         1. / 2,      1. / 6,       1. / 24,       1. / 120,      1. / 720,
        1. / 5040, 1. / 40320, 1. / 362880, 1. / 3628800, 1. / 39916800, 1. / 479001600};
    vreal rounded[4], remainder[4], series[4];
    UNROLL for (int i = 0; i < count; i++) {
        vreal clamped = vmax(x[i], splat(cutoff));
        rounded[i] = muladd(clamped, splat((real)1.4426950408889634), splat(ROUNDING_BIAS + EXPONENT_BIAS));
        vreal power = rounded[i] - (ROUNDING_BIAS + EXPONENT_BIAS);
        remainder[i] = muladd(power, splat(-LN2_LOW), muladd(power, splat(-LN2_HIGH), clamped));
        series[i] = splat((real)inverse_factorial[EXP_DEGREE]);
    }
    UNROLL for (int degree = EXP_DEGREE - 1; degree >= 0; degree--) {
        UNROLL for (int i = 0; i < count; i++) {
            series[i] = muladd(series[i], remainder[i], splat((real)inverse_factorial[degree]));
        }
    }
    UNROLL for (int i = 0; i < count; i++) {
        vreal two_to_power = (vreal)((vint)rounded[i] << MANTISSA_BITS);
        x[i] = blend(less_than(splat(cutoff), x[i]), series[i] * two_to_power, splat(0));
    }
}

/* log(x) for positive normal x: x = 2^power * m with m in [sqrt(1/2), sqrt(2)), and log m = 2 atanh(s). */
INLINE vreal vlog(vreal x) {
    vint power = ((vint)x - (vint)splat((real)0.7071067811865476)) >> MANTISSA_BITS;
    vreal m = (vreal)((vint)x - (power << MANTISSA_BITS));
    vreal s = (m - 1) / (m + 1), s_squared = s * s, series = splat(0);
    UNROLL for (int term = LOG_TERMS; term > 0; term--) {
        series = muladd(series, s_squared, splat((real)2 / (real)(2 * term + 1)));
    }
    vreal exponent = (vreal)(power + (vint)splat(ROUNDING_BIAS)) - ROUNDING_BIAS;
    return muladd(exponent, splat(LN2_HIGH), muladd(s * s_squared, series, exponent * LN2_LOW) + 2 * s);
}

#endif
