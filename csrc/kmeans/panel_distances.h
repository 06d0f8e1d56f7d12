/* Distances from the rows of a row panel to a few points, from direct differences. */
#ifndef MW_PANEL_DISTANCES_H
#define MW_PANEL_DISTANCES_H

#include "../tiles.h"

enum { POINT_BATCH = 4 }; /* points per register block */

/* out[p][u] = the squared Euclidean distances, or the Manhattan distances, from the rows in vector u of the row panel
 * `x` to points[p], for u < n_vectors. */
INLINE void compute_panel_distances(const int is_manhattan, const int n_vectors, const vreal *x,
                                    const real *const points[POINT_BATCH], int64_t d,
                                    vreal out[POINT_BATCH][PANEL_VECTORS]) {
    UNROLL for (int i = 0; i < POINT_BATCH * n_vectors; i++) out[i / n_vectors][i % n_vectors] = splat(0);
    for (int64_t j = 0; j < d; j++) {
        UNROLL for (int p = 0; p < POINT_BATCH; p++) {
            UNROLL for (int u = 0; u < n_vectors; u++) {
                const vreal e = x[j * PANEL_VECTORS + u] - points[p][j];
                out[p][u] = is_manhattan ? out[p][u] + vmax(e, -e) : muladd(e, e, out[p][u]);
            }
        }
    }
}

#endif
