/* Gaussian log densities of row panels. */
#ifndef MW_DENSITIES_H
#define MW_DENSITIES_H

#include "../tiles.h"
#include "tasks.h"

/* Up to this number of features, the kernels are fully unrolled for each d. */
#define MAX_UNROLLED_DIM 8
#define EACH_UNROLLED_DIM(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8)

/* The size of the `scratch` argument of score_row_panels, in vectors. */
INLINE int64_t get_scoring_scratch_size(int64_t d) { return 2 * (d + 8) * PANEL_VECTORS; }

/* For each of the `n_panels` row panels in x (d features), writes a row panel of k scores to `scores`. */
#define score_row_panels VARIANT(score_row_panels)
void score_row_panels(const mw_gaussians *gaussians, const vreal *x, int64_t n_panels, vreal *scratch, vreal *scores);

#endif
