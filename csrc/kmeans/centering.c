#include "../tiles.h"
#include "centering.h"

void VARIANT(center_rows)(const mw_quantization_params *params, const mw_rows *rows, int64_t first,
                          const int32_t *row_indices, int64_t count, void *buffer, float *out, int64_t stride) {
#if MW_BITS == 32
    const real *origin = params->float_origin;
#else
    const real *origin = params->origin;
#endif
    const int64_t d = rows->n_features;
    const real *view[16], scale = (real)params->scale;
    view_rows(rows, first, row_indices, count, buffer, view);
    for (int64_t i = 0; i < count; i++, out += stride) {
        int64_t j = 0;
        for (; j + LANES <= d; j += LANES) store_floats(out + j, (load(view[i] + j) - load(origin + j)) * scale);
        for (; j < stride; j += LANES) {
            const int64_t pos = min_int64(j, d);
            store_floats(out + j, (load_partial(view[i] + pos, d - pos) - load_partial(origin + pos, d - pos)) * scale);
        }
    }
}
