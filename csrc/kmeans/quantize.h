/* Scalar quantization of rows and centers, with a bound on the quantization error of each. */
#ifndef MW_QUANTIZE_H
#define MW_QUANTIZE_H

#include "../workspace.h"
#include "centering.h"

/* Bounds are valid up to MAX_DISTANCE, in scaled units. A row with a larger norm bypasses the prefilter. A center
 * with a norm above 10 * MAX_DISTANCE is packed as infinitely distant, which gives valid lower bounds for every
 * other row. */
#define MAX_DISTANCE 1e15f

/* A span is a range of at most SPAN_SLOTS slots that are scored together. The index of a slot within its span fits
 * in the low 8 bits of a score. */
enum { SPAN_SLOTS = 256 };

/* The quantized rows of one chunk, indexed from the chunk's first row. */
typedef struct {
    char *words;
    int64_t stride;
    float *norms, *steps, *errors; /* NULL for float32 rows in place, which have no quantization error */
} quantized_chunk;

typedef struct {
    void *buffer;
    float *centered;
    int64_t stride;
} quantizer;

INLINE int needs_quantization(const mw_quantization_params *params) {
    return !(params->in_place && params->quantization == MW_QUANT_FLOAT32);
}
INLINE int needs_words(const mw_quantization_params *params) {
    return !params->in_place && params->quantization != MW_QUANT_SPARSE;
}

INLINE int64_t count_runs(int64_t n_words) { return (n_words + MW_BYTE_RUN - 1) / MW_BYTE_RUN; }

/* A bound on the relative rounding error of a vectorized float32 sum over d features. */
INLINE float get_summation_error(int64_t d) { return (float)(d / LANES + 16) * 0x1p-23f; }

#define alloc_quantizer VARIANT(alloc_quantizer)
quantizer alloc_quantizer(const mw_quantization_params *params, arena *memory);

/* Quantizes rows first + row_indices[i] into entries row_indices[i] of `out`. `row_indices` must be increasing. May
 * overwrite up to 64 bytes of out->words past the last row. */
#define quantize_rows VARIANT(quantize_rows)
void quantize_rows(const mw_quantization_params *params, const mw_rows *rows, int64_t first, const int32_t *row_indices,
                   int64_t count, const quantizer *scratch, const quantized_chunk *out);

#endif
