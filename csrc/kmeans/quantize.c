/* Quantization of rows, and packing of quantized centers. */
#include "quantize.h"

/* Int16 vectors are scaled to this norm before rounding, so that no dot product overflows int32. */
#define INT16_NORM 32000.0f

/* Limits on int8 vectors: the magnitude of one value, and the norm of the 32 values that enter one int16 accumulator
 * in a run. By the Cauchy-Schwarz inequality the accumulator cannot overflow: rounding adds at most sqrt(32) / 2 to
 * each norm, and 230.9 * 140.9 < 2^15. A pair of products also fits, since 2 * 255 * 64 < 2^15. */
typedef struct {
    float max_value, max_norm;
} byte_limits;
static const byte_limits row_limits = {127, 228}, center_limits = {BYTE_DOT_USES_INT16 ? 64 : 127, 138};

quantizer alloc_quantizer(const mw_quantization_params *params, arena *memory) {
    quantizer scratch = {.stride = round_up(params->n_features, LANES)};
    scratch.buffer = ARENA_ALLOC(memory, double, LANES * params->n_features);
    scratch.centered = ARENA_ALLOC(memory, float, LANES * scratch.stride);
    return scratch;
}

/* The fields of mw_quantized_rows for a batch of LANES rows, one row per lane. */
typedef struct {
    vreal norms, steps, errors;
} quantization_stats;

enum { BATCH = 4 }; /* rows per register block */

/* Stores level = round(rows[r] / steps[r]) in words[r]. With error = level * step - value, returns the per-lane sums
 * of level^2 in `squared_norms`, of error^2 in `residuals` (if `measure_error`), and of error * level in
 * `cross_terms` (int8 only). Features are visited in reverse, because the last store of a row may overlap the words
 * of the next row. */
INLINE void quantize_values(const mw_quantization quantization, const int measure_error, const float *const *rows,
                            int64_t stride, const float *steps, const float *inverse_steps, char *const *words,
                            vreal *squared_norms, vreal *residuals, vreal *cross_terms) {
    vreal squared_norm[BATCH] = {0}, residual[BATCH] = {0}, cross_term[BATCH] = {0};
    char *to[BATCH];
    UNROLL for (int r = 0; r < BATCH; r++) to[r] = words[r];
    for (int64_t j = stride - LANES; j >= 0; j -= LANES) {
        UNROLL for (int r = 0; r < BATCH; r++) {
            const vreal value = load(rows[r] + j);
            const vint level = round_to_int(value * inverse_steps[r]);
            const vreal rounded = to_real(level), error = muladd(rounded, splat(steps[r]), -value);
            squared_norm[r] = muladd(rounded, rounded, squared_norm[r]);
            if (measure_error) residual[r] = muladd(error, error, residual[r]);
            if (quantization == MW_QUANT_INT8) cross_term[r] = muladd(error, rounded, cross_term[r]);
            if (quantization == MW_QUANT_INT16) store_shorts(to[r] + 2 * j, level);
            if (quantization == MW_QUANT_INT8) store_bytes(to[r] + j, level + 128);
        }
    }
    UNROLL for (int r = 0; r < BATCH; r++) {
        squared_norms[r] = squared_norm[r];
        residuals[r] = residual[r];
        cross_terms[r] = cross_term[r];
    }
}

/* The maximum lane of the result is the smallest quantization step that keeps `row` within `limits`. */
INLINE vreal get_min_byte_steps(const float *row, int64_t stride, byte_limits limits) {
    vreal max_value = splat(0), max_run_norm = splat(0);
    for (int64_t run = 0; run < stride; run += 4 * MW_BYTE_RUN) {
        vreal squared_norm = splat(0);
        for (int64_t j = run; j < min_int64(run + 4 * MW_BYTE_RUN, stride); j += LANES) {
            max_value = vmax(max_value, (vreal)(load_int(row + j) & INT32_MAX));
            squared_norm = muladd(load(row + j), load(row + j), squared_norm);
        }
        /* One int16 accumulator takes the first two bytes of each word, and the other the last two. */
        squared_norm = even_lanes(squared_norm, squared_norm, 0) + odd_lanes(squared_norm, squared_norm, 0);
        max_run_norm =
            vmax(max_run_norm, even_lanes(squared_norm, squared_norm, 1) + odd_lanes(squared_norm, squared_norm, 1));
    }
    max_value *= 1 / limits.max_value;
    return BYTE_DOT_USES_INT16 ? vmax(max_value, vsqrt(max_run_norm) * (1 / limits.max_norm)) : max_value;
}

/* Quantizes the `count` centered rows of `in` into words[i]. If `exact`, the input rows are used in place, and only
 * their norms are computed. Entries of `words` past `count` may receive copies of the last row. */
INLINE quantization_stats quantize_batch(const mw_quantization quantization, int exact, byte_limits limits,
                                         const quantizer *in, int64_t count, char *const *words) {
    const int64_t stride = in->stride;
    const float *rows[LANES];
    vreal squared_norm[LANES], partials[LANES];
    UNROLL for (int i = 0; i < LANES; i++) {
        rows[i] = in->centered + min_int64(i, count - 1) * stride;
        squared_norm[i] = partials[i] = splat(0);
    }
    for (int64_t i = 0; i < count; i += BATCH) {
        vreal sum[BATCH] = {0};
        for (int64_t j = stride - LANES; j >= 0; j -= LANES) {
            UNROLL for (int r = 0; r < BATCH; r++) {
                const vreal value = load(rows[i + r] + j);
                sum[r] = muladd(value, value, sum[r]);
                if (quantization == MW_QUANT_FLOAT32 && !exact) store(words[i + r] + 4 * j, value);
            }
        }
        UNROLL for (int r = 0; r < BATCH; r++) {
            squared_norm[i + r] = sum[r];
            if (quantization == MW_QUANT_INT8 && !exact)
                partials[i + r] = get_min_byte_steps(rows[i + r], stride, limits);
        }
    }
    const vreal input_norms = reduce_vectors(squared_norm, vadd), lengths = vsqrt(input_norms);
    quantization_stats stats = {input_norms, splat(1), splat(0)};
    if (quantization != MW_QUANT_FLOAT32 && !exact) {
        float steps[LANES], inverse_steps[LANES];
        vreal cross_term[LANES] = {0};
        /* For int16 rows of moderate dimension, the worst-case error of half a step per value is tight enough. */
        const int measure_error = quantization == MW_QUANT_INT8 || stride <= 16 || stride > 96;
        stats.steps = quantization == MW_QUANT_INT8 ? reduce_vectors(partials, vmax) : lengths * (1 / INT16_NORM);
        const vmask is_tiny = less_than(lengths, splat(1 / MAX_DISTANCE)); /* the squared norm may have underflowed */
        store(steps, stats.steps), store(inverse_steps, blend(is_tiny, splat(0), 1 / stats.steps));
        for (int64_t i = 0; i < count; i += BATCH) {
            if (measure_error) {
                quantize_values(quantization, 1, rows + i, stride, steps + i, inverse_steps + i, words + i,
                                squared_norm + i, partials + i, cross_term + i);
            } else {
                quantize_values(quantization, 0, rows + i, stride, steps + i, inverse_steps + i, words + i,
                                squared_norm + i, partials + i, cross_term + i);
            }
        }
        const vreal levels = reduce_vectors(squared_norm, vadd);
        /* Equal values all round in the same direction, which biases the row. The least-squares step removes that
         * bias and can only reduce the residual. */
        if (quantization == MW_QUANT_INT8) stats.steps -= reduce_vectors(cross_term, vadd) / vmax(levels, splat(1));
        stats.norms = levels * stats.steps * stats.steps;
        stats.errors = measure_error ? vsqrt(reduce_vectors(partials, vadd)) * (1 + get_summation_error(stride))
                                     : stats.steps * (0.51f * sqrtf((float)stride));
    }
    if (!exact) stats.errors += muladd(lengths, splat(0x1p-22f), splat(1 / MAX_DISTANCE));
    stats.errors = blend(less_than(lengths, splat(MAX_DISTANCE)), stats.errors, splat(INFINITY));
    stats.norms = blend(less_than(lengths, splat(10 * MAX_DISTANCE)), stats.norms, splat(INFINITY));
    return stats;
}

INLINE quantization_stats quantize_dense(const mw_quantization_params *params, const int is_centers,
                                         const mw_rows *rows, int64_t first, const int32_t *row_indices, int64_t count,
                                         const quantizer *scratch, char *const *words) {
    const int in_float32 = !is_centers && params->float_origin, exact = !is_centers && params->in_place;
    const byte_limits limits = is_centers ? center_limits : row_limits;
    (in_float32 ? VARIANT_OF(center_rows, 32) : VARIANT_OF(center_rows, 64))(
        params, rows, first, row_indices, count, scratch->buffer, scratch->centered, scratch->stride);
    switch (params->quantization) {
        case MW_QUANT_INT16: return quantize_batch(MW_QUANT_INT16, exact, limits, scratch, count, words);
        case MW_QUANT_INT8: return quantize_batch(MW_QUANT_INT8, exact, limits, scratch, count, words);
        default: return quantize_batch(MW_QUANT_FLOAT32, exact, limits, scratch, count, words);
    }
}

static void measure_sparse(const mw_quantization_params *params, const mw_rows *rows, int64_t row, float *norm,
                           float *error) {
    const double scale = rows->scales ? params->scale * rows->scales[row] : params->scale;
    double squared_norm = 0;
    for (int64_t pos = rows->indptr[row]; pos < rows->indptr[row + 1]; pos++) {
        squared_norm += (rows->values[pos] * scale) * (rows->values[pos] * scale);
    }
    const int in_range = squared_norm < (double)MAX_DISTANCE * MAX_DISTANCE;
    *norm = in_range ? (float)squared_norm : INFINITY;
    *error = in_range ? 0 : INFINITY;
}

void quantize_rows(const mw_quantization_params *params, const mw_rows *rows, int64_t first, const int32_t *row_indices,
                   int64_t count, const quantizer *scratch, const quantized_chunk *out) {
    if (params->quantization == MW_QUANT_SPARSE) {
        for (int64_t i = 0; i < count; i++)
            measure_sparse(params, rows, first + row_indices[i], out->norms + row_indices[i],
                           out->errors + row_indices[i]);
        return;
    }
    for (; count > 0; count -= LANES, row_indices += LANES) {
        const int64_t size = min_int64(LANES, count);
        char *words[LANES];
        for (int64_t i = 0; i < LANES; i++) words[i] = out->words + row_indices[min_int64(i, size - 1)] * out->stride;
        const quantization_stats stats = quantize_dense(params, 0, rows, first, row_indices, size, scratch, words);
        if (size == LANES && row_indices[LANES - 1] - row_indices[0] == LANES - 1) {
            store(out->norms + row_indices[0], stats.norms);
            store(out->steps + row_indices[0], stats.steps);
            store(out->errors + row_indices[0], stats.errors);
            continue;
        }
        for (int64_t i = 0; i < size; i++) {
            out->norms[row_indices[i]] = stats.norms[i];
            out->steps[row_indices[i]] = stats.steps[i];
            out->errors[row_indices[i]] = stats.errors[i];
        }
    }
}

/* ---- Centers ---- */

/* Converts a center's uint8 words to int8, and sets its zero_point_offsets entry to minus their dot product with the
 * rows' zero point. */
static void convert_to_signed_bytes(const mw_packed_centers *packed, int64_t slot, uint8_t *restrict bytes) {
    const mw_quantization_params params = packed->params;
    uint32_t dot = 0; /* may wrap modulo 2^32; the corrected dot product is still exact */
    for (int64_t j = 0; j < params.n_words * 4; j++) {
        const uint32_t zero_point = params.in_place ? (uint32_t)(int32_t)params.float_origin[j] : 128;
        dot += zero_point * (uint32_t)(bytes[j] - 128);
        bytes[j] ^= 0x80;
    }
    packed->zero_point_offsets[slot] = (int32_t)-dot;
}

#if BYTE_DOT_USES_INT16
static void compute_run_offsets(const mw_packed_centers *packed, int64_t slot) {
    const int64_t n_words = packed->params.n_words;
    const vint *panel = (const vint *)packed->panels + slot / LANES * n_words;
    int32_t *zero_point_offsets = packed->run_offsets + slot * count_runs(n_words);
    for (int64_t run = 0; run < n_words; run += MW_BYTE_RUN, zero_point_offsets += LANES) {
        vint sum = splat_int(0);
        for (int64_t j = run; j < min_int64(run + MW_BYTE_RUN, n_words); j++) {
            sum = dot_bytes(sum, splat_int((int32_t)0x80808080u), panel[j]);
        }
        typedef uint16_t vshort __attribute__((vector_size(VECTOR_BYTES)));
        store_int(zero_point_offsets, (vint) - (vshort)sum);
    }
}
#endif

static void interleave_words(char *const *words, int64_t n_words, vmask valid, vreal padding, vreal *panel,
                             int64_t stride) {
    for (int64_t j = 0; j < n_words; j += LANES) {
        vreal block[LANES];
        UNROLL for (int i = 0; i < LANES; i++) block[i] = load(words[i] + 4 * j);
        transpose(block);
        UNROLL for (int i = 0; i < LANES; i++) {
            if (j + i < n_words) store(panel + (j + i) * stride, blend(valid, block[i], padding));
        }
    }
}

/* Quantizes the centers, bounds their errors and interleaves them into panels. Contract: mw_pack_task. */
size_t VARIANT(pack_centers)(void *argument, void *workspace) {
    const mw_pack_task *task = argument;
    mw_packed_centers *packed = task->packed;
    const mw_quantization_params *params = &packed->params;
    arena memory = {workspace, 0};
    const quantizer scratch = alloc_quantizer(params, &memory);
    int32_t *scratch_words = packed->words ? NULL : ARENA_ALLOC(&memory, int32_t, LANES * packed->word_stride);
    if (!workspace) return memory.used;

    for (int64_t slot = task->first; slot < task->last; slot += LANES) {
        const int32_t *row_indices = packed->center_of_slot + slot;
        const int64_t count = min_int64(LANES, packed->centers.n_centers - slot);
        int32_t *batch = packed->words ? (int32_t *)packed->words + slot * packed->word_stride : scratch_words;
        char *words[LANES];
        for (int i = 0; i < LANES; i++) words[i] = (char *)(batch + i * packed->word_stride);
        quantization_stats stats = quantize_dense(params, 1, task->centers, 0, row_indices, count, &scratch, words);
        for (int64_t i = 0; i < count; i++) {
            if (params->quantization == MW_QUANT_INT8) convert_to_signed_bytes(packed, slot + i, (uint8_t *)words[i]);
            if (params->quantization == MW_QUANT_SPARSE && stats.norms[i] < INFINITY) {
                stats.norms[i] = (float)(packed->centers.norms[row_indices[i]] * params->scale * params->scale);
            }
        }
        /* A center with a norm between MAX_DISTANCE and 10 * MAX_DISTANCE has an infinite error, so it is always
         * reranked. */
        vmask valid = bits_to_mask((1u << count) - 1), lossy = bits_to_mask(0);
        if (needs_quantization(params)) lossy = valid &= less_than(stats.norms, splat(INFINITY));
        const vreal errors = blend(lossy, stats.errors, splat(0));
        const vreal min_length = vsqrt(stats.norms) * (1 - get_summation_error(params->n_features)) - errors;
        const vreal relative = vmin(errors / vmax(min_length, splat(1 / MAX_DISTANCE)), splat(MAX_DISTANCE));
        store(packed->errors + slot, errors);
        /* Every row margin already includes 2 / MAX_DISTANCE, so a center at the origin needs no relative error. */
        store(packed->relative_errors + slot, blend(less_than(errors, splat(2 / MAX_DISTANCE)), splat(0), relative));
        store(packed->norms + slot, blend(valid, stats.norms, splat(INFINITY)));
        store(packed->steps + slot, blend(valid, stats.steps, splat(0)));
        /* Sparse rows access the centers by feature, so the values of one feature are contiguous across a whole
         * span. */
        const int64_t start = params->quantization == MW_QUANT_SPARSE ? slot / SPAN_SLOTS * SPAN_SLOTS : slot;
        const int64_t stride =
            params->quantization == MW_QUANT_SPARSE ? min_int64(SPAN_SLOTS, packed->n_slots - start) / LANES : 1;
        interleave_words(words, params->n_words, valid, splat(params->quantization == MW_QUANT_FLOAT32 ? INFINITY : 0),
                         (vreal *)packed->panels + start / LANES * params->n_words + (slot - start) / LANES, stride);
#if BYTE_DOT_USES_INT16
        if (params->quantization == MW_QUANT_INT8) compute_run_offsets(packed, slot);
#endif
    }
    return 0;
}
