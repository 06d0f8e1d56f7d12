/* The first step of quantization, compiled in both precisions. */
#ifndef MW_CENTERING_H
#define MW_CENTERING_H

#include "../simd.h"
#include "tasks.h"

/* Writes (row - origin) * scale to `out` as float32, for the count <= 16 dense rows first + row_indices[i]. Each
 * output row is zero-padded to `stride`, a multiple of the float32 lane count. Each value has at most one float32
 * rounding error. `buffer` holds 16 float64 rows. */
void VARIANT_OF(center_rows, 32)(const mw_quantization_params *params, const mw_rows *rows, int64_t first,
                                 const int32_t *row_indices, int64_t count, void *buffer, float *out, int64_t stride);
void VARIANT_OF(center_rows, 64)(const mw_quantization_params *params, const mw_rows *rows, int64_t first,
                                 const int32_t *row_indices, int64_t count, void *buffer, float *out, int64_t stride);

#endif
