/* Scores of quantized dense rows, computed in register tiles of rows x centers. */
#include "prefilter.h"

enum {
    TILE_ROWS = LANES < 8 ? 4 : REGISTERS / 4, /* a register tile is TILE_ROWS x TILE_VECTORS */
    TILE_VECTORS = REGISTERS == 32 ? 3 : 2,
    TALL_ROWS = LANES < 8 ? 4 : 8, /* rows of a tile with one vector of centers */
};

INLINE const char *get_quantized_row(const chunk *c, int64_t row) {
    return c->quantized.words + row * c->quantized.stride;
}

/* Adds a squared difference for float32, and a dot product for integers. Integer sums are bit-cast to vreal. */
INLINE vreal add_term(const mw_quantization quantization, vreal sum, vreal row, vreal center) {
    if (quantization == MW_QUANT_FLOAT32) return muladd(row - center, row - center, sum);
#if HAS_BYTE_DOT
    if (quantization == MW_QUANT_INT8) return (vreal)dot_bytes((vint)sum, (vint)row, (vint)center);
#endif
    return (vreal)dot_shorts((vint)sum, (vint)row, (vint)center);
}

INLINE vreal widen_sum(const mw_quantization quantization, vreal sum) {
#if HAS_BYTE_DOT
    if (quantization == MW_QUANT_INT8) return (vreal)widen_byte_sum((vint)sum);
#endif
    (void)quantization;
    return sum;
}

INLINE void add_word(const mw_quantization quantization, const int n_rows, const int n_vectors,
                     const char *const *words, int64_t j, const vreal *panel, int64_t n_words,
                     vreal sum[][TILE_VECTORS]) {
    UNROLL for (int r = 0; r < n_rows; r++) {
        int32_t word;
        float value;
        memcpy(&word, words[r] + 4 * j, sizeof word), memcpy(&value, words[r] + 4 * j, sizeof value);
        const vreal row = quantization == MW_QUANT_FLOAT32 ? splat(value) : (vreal)splat_int(word);
        UNROLL for (int v = 0; v < n_vectors; v++) {
            sum[r][v] = add_term(quantization, sum[r][v], row, load(panel + v * n_words));
            KEEP_IN_REGISTER(sum[r][v]);
        }
    }
}

INLINE void score_tile(const mw_quantization quantization, const int n_rows, const int n_vectors, const chunk *c,
                       const int32_t *row_indices, int64_t slot, float *out, int64_t width) {
    const mw_packed_centers *packed = c->packed;
    const int in_runs = quantization == MW_QUANT_INT8, in_int16 = in_runs && BYTE_DOT_USES_INT16;
    const int64_t n_words = packed->params.n_words, n_runs = count_runs(n_words);
    const vreal *panel = (const vreal *)packed->panels + (uint64_t)slot / LANES * (uint64_t)n_words;
    const int32_t *tile_offsets = in_int16 ? packed->run_offsets + slot * n_runs : packed->zero_point_offsets + slot;
    const char *words[TALL_ROWS];
    vreal sum[TALL_ROWS][TILE_VECTORS], total[TALL_ROWS][TILE_VECTORS];
    UNROLL for (int r = 0; r < n_rows; r++) {
        words[r] = get_quantized_row(c, row_indices[r]);
        UNROLL for (int v = 0; v < n_vectors; v++) {
            total[r][v] = splat(0), sum[r][v] = in_runs && !in_int16 ? load(tile_offsets + v * LANES) : splat(0);
        }
    }
    int64_t j = 0;
    do {
        const int64_t end = in_runs ? min_int64(j + MW_BYTE_RUN, n_words) : n_words;
        if (in_runs && c->prefetch_rows) { /* one run is one cache line */
            UNROLL for (int r = n_rows; r < 2 * n_rows; r++)
                __builtin_prefetch(get_quantized_row(c, row_indices[r]) + 4 * j);
        }
        UNROLL for (int r = 0; r < n_rows; r++) {
            UNROLL for (int v = 0; v < n_vectors; v++) {
                if (in_int16) sum[r][v] = load(tile_offsets + v * LANES * n_runs);
            }
        }
        for (; j < end - 1; j += 2) {
            /* Hides j from the optimizer, which would otherwise keep one pointer per row and spill registers. */
            __asm__("" : "+r"(j));
            UNROLL for (int u = 0; u < 2; u++)
                add_word(quantization, n_rows, n_vectors, words, j + u, panel++, n_words, sum);
        }
        if (j < end) add_word(quantization, n_rows, n_vectors, words, j++, panel++, n_words, sum);
        UNROLL for (int r = 0; r < n_rows; r++) {
            UNROLL for (int v = 0; v < n_vectors; v++) {
                total[r][v] = in_int16 ? add_as_ints(total[r][v], widen_sum(quantization, sum[r][v])) : sum[r][v];
            }
        }
        if (in_int16) tile_offsets += LANES;
    } while (in_runs && j < n_words);

    const float *row_steps = c->quantized.steps, *row_norms = c->quantized.norms;
    vreal steps[TILE_VECTORS], norms[TILE_VECTORS];
    UNROLL for (int v = 0; v < n_vectors; v++) {
        steps[v] = load(packed->steps + slot + v * LANES) * -2, norms[v] = load(packed->norms + slot + v * LANES);
    }
    UNROLL for (int r = 0; r < n_rows; r++, out += width) {
        const float step = quantization == MW_QUANT_FLOAT32 ? 0 : row_steps[row_indices[r]];
        const float norm = quantization == MW_QUANT_FLOAT32 ? 0 : row_norms[row_indices[r]];
        UNROLL for (int v = 0; v < n_vectors; v++) {
            const vreal dot = to_real((vint)total[r][v]);
            store(out + v * LANES,
                  quantization == MW_QUANT_FLOAT32 ? total[r][v] : muladd(dot, steps[v] * step, norms[v] + norm));
        }
    }
}

INLINE void prefetch_quantized_rows(const chunk *c, const int32_t *row_indices, int64_t count) {
    for (int64_t i = 0; i < count && row_indices + i < c->row_indices_end; i++) {
        prefetch(get_quantized_row(c, row_indices[i]), 4 * c->packed->params.n_words);
    }
}

/* Each tile shape is a separate function, so that its loop gets its own register allocation. */
typedef void tile_scorer(const chunk *c, const int32_t *row_indices, int64_t count, int64_t slot, float *out,
                         int64_t width);
#define TILE(name, quantization, n_rows, n_vectors)                                                        \
    static void name(const chunk *c, const int32_t *row_indices, int64_t count, int64_t slot, float *out,  \
                     int64_t width) {                                                                      \
        for (int64_t r = 0; r < count; r += n_rows) {                                                      \
            if (quantization != MW_QUANT_INT8 && c->prefetch_rows && out == c->scores)                     \
                prefetch_quantized_rows(c, row_indices + r + n_rows, n_rows);                              \
            score_tile(quantization, n_rows, n_vectors, c, row_indices + r, slot, out + r * width, width); \
        }                                                                                                  \
    }
#define TILES(name, quantization)                              \
    TILE(name##_tall, quantization, TALL_ROWS, 1)              \
    TILE(name##_1, quantization, TILE_ROWS, 1)                 \
    TILE(name##_2, quantization, TILE_ROWS, 2)                 \
    TILE(name##_widest, quantization, TILE_ROWS, TILE_VECTORS) \
    TILE(name##_one_row, quantization, 1, TILE_VECTORS)        \
    static tile_scorer *const name[] = {name##_tall, name##_1, name##_2, name##_widest, name##_one_row};
TILES(float32_tiles, MW_QUANT_FLOAT32)
TILES(int16_tiles, MW_QUANT_INT16)
#if HAS_BYTE_DOT
TILES(int8_tiles, MW_QUANT_INT8)
#else
#define int8_tiles int16_tiles /* never used */
#endif

void score_dense(const chunk *c, const int32_t *row_indices, int64_t count, int64_t slot, int64_t width) {
    const mw_quantization quantization = c->packed->params.quantization;
    tile_scorer *const *tiles = quantization == MW_QUANT_FLOAT32 ? float32_tiles
                                : quantization == MW_QUANT_INT16 ? int16_tiles
                                                                 : int8_tiles;
    for (int64_t pos = 0, n_vectors; pos < width; pos += n_vectors * LANES) {
        const int64_t n_remaining = (width - pos) / LANES;
        n_vectors = n_remaining == 4 ? 2 : min_int64(n_remaining, TILE_VECTORS); /* 2 + 2 is faster than 3 + 1 */
        if (count == 1 && n_vectors == TILE_VECTORS) {
            tiles[4](c, row_indices, 1, slot + pos, c->scores + pos, width);
            continue;
        }
        const int64_t n_tall_rows = n_vectors == 1 ? (count + TALL_ROWS - TILE_ROWS - 1) / TALL_ROWS * TALL_ROWS : 0;
        if (n_tall_rows > 0) tiles[0](c, row_indices, n_tall_rows, slot + pos, c->scores + pos, width);
        if (n_tall_rows < count)
            tiles[n_vectors](c, row_indices + n_tall_rows, count - n_tall_rows, slot + pos,
                             c->scores + n_tall_rows * width + pos, width);
    }
}

/* Vectorized over features, because each row has a different center. */
INLINE vreal score_dense_pairs(const mw_quantization quantization, const chunk *c, const int32_t *row_indices,
                               const int32_t *slots) {
    enum { BATCH = 4 };
    const mw_packed_centers *packed = c->packed;
    const int64_t n_words = packed->params.n_words;
    vreal sum[LANES];
    for (int first = 0; first < LANES; first += BATCH) {
        const float *row[BATCH], *center[BATCH];
        vreal partial[BATCH];
        UNROLL for (int r = 0; r < BATCH; r++) {
            row[r] = (const float *)get_quantized_row(c, row_indices[first + r]);
            center[r] = (const float *)packed->words + slots[first + r] * packed->word_stride;
            partial[r] = splat(0);
        }
        if (n_words >= 16 && !quantizes_on_demand(c)) prefetch_quantized_rows(c, row_indices + first + LANES, BATCH);
        for (int64_t j = 0; j < n_words; j += LANES) {
            const int64_t count = n_words - j;
            UNROLL for (int r = 0; r < BATCH; r++) {
                const vreal a = count >= LANES ? load(row[r] + j) : load_partial(row[r] + j, count);
                const vreal b = count >= LANES ? load(center[r] + j) : load_partial(center[r] + j, count);
                partial[r] =
                    quantization == MW_QUANT_INT8 && BYTE_DOT_USES_INT16
                        ? add_as_ints(partial[r], widen_sum(quantization, add_term(quantization, splat(0), a, b)))
                        : add_term(quantization, partial[r], a, b);
            }
        }
        UNROLL for (int r = 0; r < BATCH; r++) sum[first + r] = partial[r];
    }
    if (quantization == MW_QUANT_FLOAT32) return reduce_vectors(sum, vadd);
    vint dot = (vint)reduce_vectors(sum, add_as_ints);
    if (quantization == MW_QUANT_INT8) dot = add_wrapping(dot, gather_int(packed->zero_point_offsets, slots));
    return muladd(to_real(dot), gather(packed->steps, slots) * -2 * gather(c->quantized.steps, row_indices),
                  gather(packed->norms, slots) + gather(c->quantized.norms, row_indices));
}

vreal score_pairs(const chunk *c, const int32_t *row_indices, const int32_t *slots) {
    const mw_quantization quantization = c->packed->params.quantization;
    if (HAS_BYTE_DOT && quantization == MW_QUANT_INT8) return score_dense_pairs(MW_QUANT_INT8, c, row_indices, slots);
    if (quantization == MW_QUANT_INT16) return score_dense_pairs(MW_QUANT_INT16, c, row_indices, slots);
    return score_dense_pairs(MW_QUANT_FLOAT32, c, row_indices, slots);
}
