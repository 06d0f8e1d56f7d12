/* The dispatch table of one instruction set. This file is compiled once for each. */
#include "kernels.h"
#include "simd.h"

#define DECLARE_32(kernel) size_t VARIANT_OF(kernel, 32)(void *, void *);
#define DECLARE_64(kernel) size_t VARIANT_OF(kernel, 64)(void *, void *);
MW_KERNELS_BY_PRECISION(DECLARE_32)
MW_KERNELS_BY_PRECISION(DECLARE_64)
MW_KERNELS_FLOAT32(DECLARE_32)
MW_KERNELS_FLOAT64(DECLARE_64)

#define ENTRY_PAIR(kernel) .kernel = {VARIANT_OF(kernel, 32), VARIANT_OF(kernel, 64)},
#define ENTRY_32(kernel) .kernel = VARIANT_OF(kernel, 32),
#define ENTRY_64(kernel) .kernel = VARIANT_OF(kernel, 64),
#define STRINGIFY_(token) #token
#define STRINGIFY(token) STRINGIFY_(token)

const mw_dispatch_table PASTE(mw_dispatch_table, _, MW_ISA) = {
    .name = STRINGIFY(MW_ISA),
    .float_lanes = VECTOR_BYTES / 4,
    .has_byte_dot = HAS_BYTE_DOT,
    .has_full_range_byte_dot = HAS_BYTE_DOT && !BYTE_DOT_USES_INT16,
    MW_KERNELS_BY_PRECISION(ENTRY_PAIR) MW_KERNELS_FLOAT32(ENTRY_32) MW_KERNELS_FLOAT64(ENTRY_64)};
