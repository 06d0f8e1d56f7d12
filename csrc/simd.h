/* Portable SIMD primitives. Only this file, simd_int.h and dispatch.c name an instruction set.
 *
 * Each kernel file is compiled with MW_ISA (baseline, avx2 or avx512) and MW_BITS (32 or 64), which determine
 * `real`, the vector types and the symbol suffix that VARIANT appends. Loads and stores may be unaligned. */
#ifndef MW_SIMD_H
#define MW_SIMD_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#ifdef __SANITIZE_ADDRESS__ /* instrumented loops cannot be unrolled */
#define UNROLL
#define ROLLED
#elif defined(__clang__)
#define UNROLL _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("clang loop unroll(disable)")
#else
#define UNROLL _Pragma("GCC unroll 64")
#define ROLLED _Pragma("GCC unroll 1")
#endif

/* Prevents the compiler from reassociating an unrolled integer sum, which would spill registers. */
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__)
#define KEEP_IN_REGISTER(sum) __asm__("" : "+v"(sum))
#else
#define KEEP_IN_REGISTER(sum) (void)0
#endif

#define PASTE_(a, b, c) a##b##c
#define PASTE(a, b, c) PASTE_(a, b, c)
#define VARIANT_OF(name, bits) PASTE(PASTE(mw_, name, _), MW_ISA, PASTE(_, f, bits))
#define VARIANT(name) VARIANT_OF(name, MW_BITS)

#if MW_BITS == 32
typedef float real;
typedef int32_t lane_int;
#define X86_SUFFIX _ps
#else
typedef double real;
typedef int64_t lane_int;
#define X86_SUFFIX _pd
#endif

#if defined(MW_ISA_avx512)
#include <immintrin.h>
#define VECTOR_BYTES 64
#define X86_PREFIX _mm512_
typedef __m512i x86_int;
#elif defined(MW_ISA_avx2)
#include <immintrin.h>
#define VECTOR_BYTES 32
#define X86_PREFIX _mm256_
typedef __m256i x86_int;
#elif defined(__SSE2__)
#include <emmintrin.h>
#define VECTOR_BYTES 16
#define X86_PREFIX _mm_
typedef __m128i x86_int;
#elif defined(__aarch64__)
#include <arm_neon.h>
#define VECTOR_BYTES 16
#else
#error "mixwell needs an x86-64 or AArch64 processor"
#endif

#define X86(operation) PASTE(X86_PREFIX, operation, X86_SUFFIX)
#define X86_INT(operation) PASTE(X86_PREFIX, operation, )
#define LANES (VECTOR_BYTES * 8 / MW_BITS)
#define ALL_LANES ((1u << LANES) - 1)
#define HAS_BYTE_DOT (VECTOR_BYTES > 16)
#define BYTE_DOT_USES_INT16 (VECTOR_BYTES == 32)
#if VECTOR_BYTES == 64 || defined(__aarch64__)
#define REGISTERS 32
#else
#define REGISTERS 16
#endif

#if LANES == 2
#define EACH_LANE(f) f(0), f(1)
#elif LANES == 4
#define EACH_LANE(f) f(0), f(1), f(2), f(3)
#elif LANES == 8
#define EACH_LANE(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
#else
#define EACH_LANE(f) \
    f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7), f(8), f(9), f(10), f(11), f(12), f(13), f(14), f(15)
#endif

typedef real vreal __attribute__((vector_size(VECTOR_BYTES)));
typedef lane_int vint __attribute__((vector_size(VECTOR_BYTES)));
typedef float vfloat __attribute__((vector_size(LANES * 4))); /* as many lanes as vreal */

INLINE int64_t min_int64(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t max_int64(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t round_up(int64_t n, int64_t unit) { return (n + unit - 1) / unit * unit; }

/* ---- Memory ---- */

#define LANE_VALUE(lane) value
#define LANE_INDEX(lane) lane
INLINE vreal splat(real value) { return (vreal){EACH_LANE(LANE_VALUE)}; }
INLINE vint splat_int(lane_int value) { return (vint){EACH_LANE(LANE_VALUE)}; }
INLINE vint lane_indices(void) { return (vint){EACH_LANE(LANE_INDEX)}; }

INLINE vreal load(const void *from) {
    vreal v;
    memcpy(&v, from, sizeof v);
    return v;
}
INLINE void store(void *to, vreal v) { memcpy(to, &v, sizeof v); }
INLINE vint load_int(const void *from) {
    vint v;
    memcpy(&v, from, sizeof v);
    return v;
}
INLINE void store_int(void *to, vint v) { memcpy(to, &v, sizeof v); }

INLINE void prefetch(const void *from, int64_t bytes) {
    for (int64_t pos = 0; pos < bytes; pos += 64) __builtin_prefetch((const char *)from + pos);
}

/* Loads the first `count` lanes, 0 <= count <= LANES, and zeroes the others. Memory past from[count - 1] is not
 * accessed. */
INLINE vreal load_partial(const real *from, int64_t count) {
#if VECTOR_BYTES == 64
    return X86(maskz_loadu)((1u << count) - 1, from);
#elif VECTOR_BYTES == 32
    return X86(maskload)(from, (x86_int)(lane_indices() < splat_int((lane_int)count)));
#else
#define VALUE_OR_ZERO(lane) (lane < count ? from[lane] : 0)
    return (vreal){EACH_LANE(VALUE_OR_ZERO)};
#endif
}

INLINE void store_partial(real *to, vreal v, int64_t count) {
#if VECTOR_BYTES == 64
    X86(mask_storeu)(to, (1u << count) - 1, v);
#else
    if (count == LANES) {
        store(to, v);
        return;
    }
    UNROLL for (int lane = 0; lane < LANES - 1; lane++) {
        if (lane < count) to[lane] = v[lane];
    }
#endif
}

INLINE void store_floats(float *to, vreal v) {
    vfloat floats = __builtin_convertvector(v, vfloat);
    memcpy(to, &floats, sizeof floats);
}

#if MW_BITS == 64
INLINE vreal load_floats(const float *from, int64_t count) {
#if VECTOR_BYTES == 64
    return _mm512_cvtps_pd(count == LANES ? _mm256_loadu_ps(from) : _mm256_maskz_loadu_ps((1u << count) - 1, from));
#elif VECTOR_BYTES == 32
    __m128i mask = _mm_cmpgt_epi32(_mm_set1_epi32((int)count), _mm_setr_epi32(0, 1, 2, 3));
    return _mm256_cvtps_pd(count == LANES ? _mm_loadu_ps(from) : _mm_maskload_ps(from, mask));
#else
    return (vreal){EACH_LANE(VALUE_OR_ZERO)};
#endif
}
#endif

/* to[lane] += v[lane] in float64, for the first `count` lanes; `count` may exceed LANES. */
INLINE void add_to_doubles(double *to, vreal v, int64_t count) {
    real lanes[LANES];
    store(lanes, v);
    if (count >= LANES) {
        typedef double vdouble __attribute__((vector_size(LANES * 8), aligned(8), may_alias));
        *(vdouble *)to += __builtin_convertvector(v, vdouble);
    } else {
        for (int lane = 0; lane < count; lane++) to[lane] += lanes[lane];
    }
}

/* ---- Masks: combine them with & | ~. A comparison with NaN is false. ---- */

#if VECTOR_BYTES == 64
#if MW_BITS == 32
typedef __mmask16 vmask;
#else
typedef __mmask8 vmask;
#endif
INLINE vmask less_than(vreal a, vreal b) { return PASTE(_mm512_cmp, X86_SUFFIX, _mask)(a, b, _CMP_LT_OQ); }
INLINE vmask equal_int(vint a, vint b) { return PASTE(_mm512_cmpeq_epi, MW_BITS, _mask)((x86_int)a, (x86_int)b); }
INLINE vreal blend(vmask mask, vreal if_true, vreal if_false) { return X86(mask_blend)(mask, if_false, if_true); }
INLINE unsigned mask_to_bits(vmask mask) { return mask; }
INLINE vmask bits_to_mask(unsigned bits) { return (vmask)bits; }
#else
typedef vint vmask;
INLINE vmask less_than(vreal a, vreal b) { return (vmask)(a < b); }
INLINE vmask equal_int(vint a, vint b) { return (vmask)(a == b); }
INLINE vreal blend(vmask mask, vreal if_true, vreal if_false) {
#if VECTOR_BYTES == 32
    return X86(blendv)(if_false, if_true, (vreal)mask);
#else
    return (vreal)((mask & (vint)if_true) | (~mask & (vint)if_false));
#endif
}
#define LANE_BIT(lane) 1 << lane
INLINE unsigned mask_to_bits(vmask mask) {
#ifdef X86_PREFIX
    return (unsigned)X86(movemask)((vreal)mask);
#else
    return vaddvq_u32((uint32x4_t)(mask & (vint){EACH_LANE(LANE_BIT)}));
#endif
}
INLINE vmask bits_to_mask(unsigned bits) {
    const vint lane_bits = {EACH_LANE(LANE_BIT)};
    return equal_int(splat_int((lane_int)bits) & lane_bits, lane_bits);
}
#endif
INLINE vint blend_int(vmask mask, vint if_true, vint if_false) {
    return (vint)blend(mask, (vreal)if_true, (vreal)if_false);
}

INLINE vmask is_not_nan(vreal v) { return less_than(v, splat(INFINITY)) | less_than(splat(-INFINITY), v); }

/* Compares VECTOR_BYTES / 4 words. Bit i of the result is set if a[i] != b[i]. */
INLINE unsigned compare_words_unequal(const int32_t *a, const int32_t *b) {
#if VECTOR_BYTES == 64
    return _mm512_cmpneq_epi32_mask((x86_int)load(a), (x86_int)load(b));
#elif defined(X86_PREFIX)
    typedef float words __attribute__((vector_size(VECTOR_BYTES)));
    const words equal = (words)X86_INT(cmpeq_epi32)((x86_int)load(a), (x86_int)load(b));
    return (unsigned)PASTE(X86_PREFIX, movemask, _ps)(equal) ^ ((1u << VECTOR_BYTES / 4) - 1);
#else
    return vaddvq_u32(~vceqq_s32(vld1q_s32(a), vld1q_s32(b)) & (uint32x4_t){1, 2, 4, 8});
#endif
}

/* Writes first + i to `indices` for each set bit i among the lowest `width` of `bits`, and returns their count. May
 * write up to 16 entries, whatever the count. */
INLINE int append_set_bits_n(int32_t *indices, int32_t first, unsigned bits, const int width) {
#if VECTOR_BYTES == 64
    (void)width;
    __m512i candidates = _mm512_add_epi32(_mm512_set1_epi32(first),
                                          _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15));
    /* The merge-masking form avoids a false dependency that the zero-masking form has on Zen. */
    _mm512_storeu_si512(indices, _mm512_mask_compress_epi32(candidates, (__mmask16)bits, candidates));
    return __builtin_popcount(bits);
#elif VECTOR_BYTES == 32
    (void)width;
#define PACKED_INDEX(b, i) (uint64_t)((b) >> i & 1) * i << 8 * __builtin_popcount((b) & ((1 << i) - 1))
#define SET_1(b)                                                                                             \
    PACKED_INDEX(b, 1) | PACKED_INDEX(b, 2) | PACKED_INDEX(b, 3) | PACKED_INDEX(b, 4) | PACKED_INDEX(b, 5) | \
        PACKED_INDEX(b, 6) | PACKED_INDEX(b, 7)
#define SET_4(b) SET_1(b), SET_1(b + 1), SET_1(b + 2), SET_1(b + 3)
#define SET_16(b) SET_4(b), SET_4(b + 4), SET_4(b + 8), SET_4(b + 12)
#define SET_64(b) SET_16(b), SET_16(b + 16), SET_16(b + 32), SET_16(b + 48)
    /* Byte j of set_bits[b] is the index of the j-th set bit of b. */
    static const uint64_t set_bits[256] = {SET_64(0), SET_64(64), SET_64(128), SET_64(192)};
    const __m256i selected = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(set_bits + bits)));
    _mm256_storeu_si256((__m256i *)indices, _mm256_add_epi32(selected, _mm256_set1_epi32(first)));
    return __builtin_popcount(bits);
#else
    typedef int32_t quad __attribute__((vector_size(16)));
    static const quad set_bits[16] = {{0}, {0},    {1},    {0, 1},    {2},    {0, 2},    {1, 2},    {0, 1, 2},
                                      {3}, {0, 3}, {1, 3}, {0, 1, 3}, {2, 3}, {0, 2, 3}, {1, 2, 3}, {0, 1, 2, 3}};
    int count = 0;
    UNROLL for (int pos = 0; pos < width; pos += 4) {
        unsigned nibble = bits >> pos & 15;
        quad selected = set_bits[nibble] + (first + pos);
        memcpy(indices + count, &selected, sizeof selected);
        count += (int)(0x4332322132212110u >> 4 * nibble & 7);
    }
    return count;
#endif
}
INLINE int append_set_bits(int32_t *indices, int32_t first, unsigned bits) {
    return append_set_bits_n(indices, first, bits, LANES);
}

/* ---- Arithmetic. vmin and vmax return b when either operand is NaN. ---- */

#ifdef X86_PREFIX
INLINE vreal vmin(vreal a, vreal b) { return X86(min)(a, b); }
INLINE vreal vmax(vreal a, vreal b) { return X86(max)(a, b); }
INLINE vreal vsqrt(vreal a) { return X86(sqrt)(a); }
#else
#define NEON(operation) PASTE(operation, q_f, MW_BITS)
#if MW_BITS == 32
typedef float32x4_t neon_real;
#else
typedef float64x2_t neon_real;
#endif
INLINE vreal vmin(vreal a, vreal b) { return blend(less_than(a, b), a, b); }
INLINE vreal vmax(vreal a, vreal b) { return blend(less_than(b, a), a, b); }
INLINE vreal vsqrt(vreal a) { return (vreal)NEON(vsqrt)((neon_real)a); }
#endif

/* a * b + c, fused if the instruction set has FMA. */
INLINE vreal muladd(vreal a, vreal b, vreal c) {
#if VECTOR_BYTES > 16
    return X86(fmadd)(a, b, c);
#elif defined(X86_PREFIX)
    return a * b + c;
#else
    return (vreal)NEON(vfma)((neon_real)c, (neon_real)a, (neon_real)b);
#endif
}

/* ---- Cross-lane operations ---- */

#define EVEN_INDEX(lane) 2 * lane
#define ODD_INDEX(lane) 2 * lane + 1
#ifdef __clang__
#define SHUFFLE(a, b, index) __builtin_shufflevector(a, b, EACH_LANE(index))
#else
#define SHUFFLE(a, b, index) __builtin_shuffle(a, b, (vint){EACH_LANE(index)})
#endif

/* The two operands of one level of a pairwise reduction tree over the lanes of a and b: the even lanes and the odd
 * lanes. On AVX2, where shuffles across 128-bit halves are slow, the halves stay separate until `is_last_level`. */
#if VECTOR_BYTES == 32
#define HALF (LANES / 2)
#define EVEN_IN_HALF(lane) lane / HALF *HALF + 2 * lane % HALF + 2 * lane / HALF % 2 * LANES
#define ODD_IN_HALF(lane) EVEN_IN_HALF(lane) + 1
#define LOW_HALVES(lane) lane % HALF + lane / HALF *LANES
#define HIGH_HALVES(lane) LOW_HALVES(lane) + HALF
INLINE vreal even_lanes(vreal a, vreal b, int is_last_level) {
    return is_last_level ? SHUFFLE(a, b, LOW_HALVES) : SHUFFLE(a, b, EVEN_IN_HALF);
}
INLINE vreal odd_lanes(vreal a, vreal b, int is_last_level) {
    return is_last_level ? SHUFFLE(a, b, HIGH_HALVES) : SHUFFLE(a, b, ODD_IN_HALF);
}
#else
INLINE vreal even_lanes(vreal a, vreal b, int is_last_level) { return (void)is_last_level, SHUFFLE(a, b, EVEN_INDEX); }
INLINE vreal odd_lanes(vreal a, vreal b, int is_last_level) { return (void)is_last_level, SHUFFLE(a, b, ODD_INDEX); }
#endif

INLINE void transpose(vreal v[LANES]) {
    UNROLL for (int width = LANES / 2; width > 0; width /= 2) {
        vreal next[LANES];
        UNROLL for (int i = 0; i < LANES / 2; i++) {
            next[i] = even_lanes(v[2 * i], v[2 * i + 1], width == 1);
            next[i + LANES / 2] = odd_lanes(v[2 * i], v[2 * i + 1], width == 1);
        }
        UNROLL for (int i = 0; i < LANES; i++) v[i] = next[i];
    }
}

INLINE vreal vadd(vreal a, vreal b) { return a + b; }

/* Lane i of the result is the reduction of the lanes of v[i] by `combine`, in the same order for every i. */
INLINE vreal reduce_vectors(const vreal v[LANES], vreal (*combine)(vreal, vreal)) {
    vreal level[LANES];
    UNROLL for (int i = 0; i < LANES; i++) level[i] = v[i];
    UNROLL for (int width = LANES / 2; width > 0; width /= 2) {
        UNROLL for (int i = 0; i < width; i++) {
            const vreal a = level[2 * i], b = level[2 * i + 1];
            level[i] = combine(even_lanes(a, b, width == 1), odd_lanes(a, b, width == 1));
        }
    }
    return level[0];
}

INLINE real sum_lanes(vreal v) {
    UNROLL for (int width = LANES / 2; width > 0; width /= 2) {
        v = even_lanes(v, v, width == 1) + odd_lanes(v, v, width == 1);
    }
    return v[0];
}

#if MW_BITS == 32
#include "simd_int.h"
#endif
#endif
