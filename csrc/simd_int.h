/* SIMD primitives on 32-bit integer lanes. Do not include this file directly: include simd.h. */

INLINE vint min_int(vint a, vint b) {
#if VECTOR_BYTES > 16
    return (vint)X86_INT(min_epi32)((x86_int)a, (x86_int)b);
#else
    return blend_int(a < b, a, b);
#endif
}

INLINE vint max_int(vint a, vint b) {
#if VECTOR_BYTES > 16
    return (vint)X86_INT(max_epi32)((x86_int)a, (x86_int)b);
#else
    return blend_int(a < b, b, a);
#endif
}

INLINE vreal to_real(vint v) { return __builtin_convertvector(v, vreal); }

INLINE vint round_to_int(vreal v) {
#ifdef X86_PREFIX
    return (vint)X86_INT(cvtps_epi32)(v);
#else
    return (vint)vcvtnq_s32_f32((neon_real)v);
#endif
}

INLINE vint load_shorts(const uint16_t *from) {
#if VECTOR_BYTES == 64
    return (vint)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)from));
#elif VECTOR_BYTES == 32
    return (vint)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)from));
#else
    return (vint){from[0], from[1], from[2], from[3]};
#endif
}

/* Stores each lane as an int16; the values must fit. */
INLINE void store_shorts(void *to, vint v) {
#if VECTOR_BYTES == 32
    _mm_storeu_si128(to, _mm_packs_epi32(_mm256_castsi256_si128((x86_int)v), _mm256_extracti128_si256((x86_int)v, 1)));
#else
    typedef int16_t vshort __attribute__((vector_size(LANES * 2)));
    vshort truncated = __builtin_convertvector(v, vshort);
    memcpy(to, &truncated, sizeof truncated);
#endif
}

/* Stores each lane as a uint8; the values must fit. */
INLINE void store_bytes(void *to, vint v) {
#if VECTOR_BYTES == 32
    __m128i shorts;
    store_shorts(&shorts, v);
    _mm_storel_epi64(to, _mm_packus_epi16(shorts, shorts));
#else
    typedef uint8_t vbyte __attribute__((vector_size(LANES)));
    vbyte truncated = __builtin_convertvector(v, vbyte);
    memcpy(to, &truncated, sizeof truncated);
#endif
}

INLINE vint add_wrapping(vint a, vint b) {
    typedef uint32_t vuint __attribute__((vector_size(VECTOR_BYTES)));
    return (vint)((vuint)a + (vuint)b);
}

/* sum + the dot product of the two int16 in each lane of a and b. It wraps for a vector whose norm overflowed float32,
 * which has arbitrary levels and an infinite error bound. */
INLINE vint dot_shorts(vint sum, vint a, vint b) {
#if VECTOR_BYTES == 64
    /* With the intrinsic, GCC 12 emits redundant moves of the accumulator. */
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#elif defined(X86_PREFIX)
    return add_wrapping(sum, (vint)X86_INT(madd_epi16)((x86_int)a, (x86_int)b));
#else
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return add_wrapping(sum, (vint)vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
#endif
}

/* dot_bytes adds to `sum` the products of the four uint8 in each lane of a with the four int8 in b, and
 * widen_byte_sum converts such a sum to one int32 per lane. With BYTE_DOT_USES_INT16, each lane of `sum` is two
 * int16, each of which accumulates two products per call. That pair's sum and the final value must both fit in
 * int16; intermediate values may wrap. */
#if BYTE_DOT_USES_INT16
INLINE vint dot_bytes(vint sum, vint a, vint b) {
    return (vint)_mm256_add_epi16((x86_int)sum, _mm256_maddubs_epi16((x86_int)a, (x86_int)b));
}
INLINE vint widen_byte_sum(vint sum) { return (vint)_mm256_madd_epi16((x86_int)sum, _mm256_set1_epi16(1)); }
#elif HAS_BYTE_DOT
INLINE vint dot_bytes(vint sum, vint a, vint b) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
INLINE vint widen_byte_sum(vint sum) { return sum; }
#endif

/* Adds lanes that hold integers, as the `combine` argument of reduce_vectors. */
INLINE vreal add_as_ints(vreal a, vreal b) { return (vreal)(add_wrapping((vint)a, (vint)b)); }

INLINE int count_set_bits(unsigned bits) { return __builtin_popcount(bits); }

/* The inverse of a compress: the lanes whose bits are set receive consecutive 4-byte `words`, and the other lanes
 * are unspecified. Reads a full vector. */
INLINE vreal expand_lanes(const void *words, unsigned bits) {
#if VECTOR_BYTES == 64
    const vreal packed = load(words);
    return _mm512_mask_expand_ps(packed, (__mmask16)bits, packed);
#else
    /* Lane i takes the word whose index is the number of set bits below bit i. */
    uint64_t set = ((bits & 0x7f) * 0x0002040810204081u) & 0x0101010101010101u, below = set * 0x0101010101010100u;
#if VECTOR_BYTES == 32
    return _mm256_permutevar8x32_ps(load(words), _mm256_cvtepu8_epi32(_mm_cvtsi64_si128((long long)below)));
#else
    vint result;
    UNROLL for (int lane = 0; lane < LANES; lane++) {
        int32_t word;
        memcpy(&word, (const char *)words + 4 * (below >> 8 * lane & 3), sizeof word);
        result[lane] = word;
    }
    return (vreal)result;
#endif
#endif
}

#define INDEXED_VALUE(lane) values[indices[lane]]
INLINE vreal gather(const float *values, const int32_t *indices) { return (vreal){EACH_LANE(INDEXED_VALUE)}; }
INLINE vint gather_int(const int32_t *values, const int32_t *indices) { return (vint){EACH_LANE(INDEXED_VALUE)}; }

/* Returns table[index] in each lane, for 4-byte entries. `table` must be readable up to `size` rounded up to a
 * multiple of 32 entries. */
INLINE vint lookup_lanes(const void *table, int64_t size, vint index) {
    const int32_t *entries = table;
#if VECTOR_BYTES == 64
    if (size <= 256) { /* up to this size, permutes are faster than a gather */
        vint result = {0};
        for (int pos = 0; pos < size; pos += 32) {
            x86_int part = _mm512_permutex2var_epi32((x86_int)load_int(entries + pos), (x86_int)index,
                                                     (x86_int)load_int(entries + pos + 16));
            result = blend_int(equal_int(index >> 5, splat_int(pos >> 5)), (vint)part, result);
        }
        return result;
    }
    return (vint)_mm512_i32gather_epi32((x86_int)index, entries, 4);
#else
#if VECTOR_BYTES == 32
    if (size <= 32) {
        vreal part[4];
        UNROLL for (int i = 0; i < 4; i++) part[i] = _mm256_permutevar8x32_ps(load(entries + 8 * i), (x86_int)index);
        if (size <= 8) return (vint)part[0];
        const vmask odd = equal_int(index & 8, splat_int(8));
        return (vint)blend(index > 15, blend(odd, part[3], part[2]), blend(odd, part[1], part[0]));
    }
#endif
    (void)size;
    vint result;
    UNROLL for (int lane = 0; lane < LANES; lane++) {
        int32_t entry;
        memcpy(&entry, entries + index[lane], sizeof entry);
        result[lane] = entry;
    }
    return result;
#endif
}
