/* Gaussian log densities of row panels. The mean is subtracted before anything is squared, so an offset in the data
 * causes no cancellation. */
#include "../workspace.h"
#include "densities.h"

enum {
    FACTOR_BLOCK = 6, /* whitened features per register block */
    BATCH = 4,        /* diagonal components per register block */
};

typedef struct {
    real *log_constants, *means, *precisions_cholesky;
    real *center; /* MW_TIED only: rows are centered on this point and whitened once */
    int64_t factor_size;
} packed_layout;

/* A large Cholesky factor is split into blocks of FACTOR_BLOCK columns. The remainder goes into the first block,
 * where zero padding costs the fewest operations. */
static int64_t get_first_block_height(int64_t d) { return (d - 1) % FACTOR_BLOCK + 1; }

static int is_blocked(const mw_gaussians *g) { return g->whitening == MW_TIED || g->n_features > MAX_UNROLLED_DIM; }

static packed_layout get_packed_layout(const mw_gaussians *g, arena *memory) {
    const int64_t k = g->n_components, d = g->whitening == MW_PRECOMPUTED ? 0 : g->n_features;
    packed_layout p = {.factor_size = g->whitening == MW_SPHERICAL ? 1 : d};
    if (g->whitening == MW_FULL || g->whitening == MW_TIED) {
        p.factor_size = d * (d + 1) / 2 + FACTOR_BLOCK * (FACTOR_BLOCK + 1) / 2;
    }
    p.log_constants = ARENA_ALLOC(memory, real, k);
    p.means = ARENA_ALLOC(memory, real, k * d);
    p.precisions_cholesky = ARENA_ALLOC(memory, real, (g->whitening == MW_TIED ? 1 : k) * p.factor_size);
    p.center = ARENA_ALLOC(memory, real, d);
    return p;
}

/* Writes the upper triangle of `factor` (of `factor_f32` if that is NULL) in the order in which whiten_block or
 * score_unrolled reads it. */
INLINE void pack_triangle(const double *factor, const float *factor_f32, int64_t d, int blocked, real *to) {
    const int64_t block_rows = blocked ? FACTOR_BLOCK : d;
    for (int64_t top = 0, height = blocked ? get_first_block_height(d) : d; top < d;
         top += height, height = FACTOR_BLOCK) {
        for (int64_t j = 0; j < top; j++, to += FACTOR_BLOCK) {
            const int64_t pos = j * d + top, prefetch_pos = j * d + min_int64(top + 2 * FACTOR_BLOCK, d - 1);
            __builtin_prefetch(factor ? (const void *)(factor + prefetch_pos) : factor_f32 + prefetch_pos);
            UNROLL for (int r = 0; r < FACTOR_BLOCK; r++) to[r] = factor ? (real)factor[pos + r] : factor_f32[pos + r];
        }
        for (int64_t j = top; j < top + block_rows; j++) {
            for (int64_t r = j - top; r < block_rows; r++) {
                *to++ = r >= height ? 0 : factor ? (real)factor[j * d + top + r] : factor_f32[j * d + top + r];
            }
        }
    }
}

static void pack_tied(const mw_gaussians *g, packed_layout p) {
    const int64_t k = g->n_components, d = g->n_features;
    pack_triangle(g->precisions_cholesky, g->precisions_cholesky_f32, d, 1, p.precisions_cholesky);
    for (int64_t j = 0; j < d; j++) {
        double shift = 0;
        for (int64_t c = 0; c < k; c++) shift += g->means[c * d + j] - g->means[j];
        p.center[j] = (real)(g->means[j] + shift / (double)k);
    }
    memset(p.means, 0, (size_t)(k * d) * sizeof(real));
    for (int64_t c = 0; c < k; c++) {
        for (int64_t j = 0; j < d; j++) {
            const double difference = g->means[c * d + j] - p.center[j];
            real *restrict mean = p.means + c * d;
            for (int64_t i = j; i < d; i++) mean[i] += (real)(difference * g->precisions_cholesky[j * d + i]);
        }
    }
}

/* Converts the parameters to the kernel's precision and layout, in the workspace. Contract: mw_gaussians. */
size_t VARIANT(pack_gaussians)(void *argument, void *workspace) {
    const mw_gaussians *g = argument;
    const int64_t k = g->n_components, d = g->n_features;
    arena memory = {workspace, 0};
    const packed_layout p = get_packed_layout(g, &memory);
    if (!workspace) return memory.used;

    const int64_t first = mw_get_shard_start(g->shard, k), end = mw_get_shard_end(g->shard, k);
    for (int64_t c = first; c < end; c++) p.log_constants[c] = (real)g->log_constants[c];
    if (g->whitening == MW_PRECOMPUTED) return 0;
    if (g->whitening == MW_TIED) {
        pack_tied(g, p);
        return 0;
    }
    for (int64_t i = first * d; i < end * d; i++) p.means[i] = (real)g->means[i];
    if (g->whitening == MW_FULL) {
        for (int64_t c = first; c < end; c++) {
            real *to = p.precisions_cholesky + c * p.factor_size;
            if (g->precisions_cholesky) {
                pack_triangle(g->precisions_cholesky + c * d * d, NULL, d, is_blocked(g), to);
            } else {
                pack_triangle(NULL, g->precisions_cholesky_f32 + c * d * d, d, is_blocked(g), to);
            }
        }
    } else {
        for (int64_t i = 0; i < k * p.factor_size; i++) p.precisions_cholesky[i] = (real)g->precisions_cholesky[i];
    }
    return 0;
}

INLINE void score_unrolled(const int d, const real *mean, const real *factor, real log_constant, const vreal *x,
                           vreal *scores) {
    for (int u = 0; u < PANEL_VECTORS; u++) {
        vreal z[MAX_UNROLLED_DIM], squared_norm = splat(0);
        const real *coefficient = factor;
        UNROLL for (int j = 0; j < d; j++) {
            const vreal e = x[j * PANEL_VECTORS + u] - mean[j];
            UNROLL for (int i = j; i < d; i++, coefficient++) {
                z[i] = j ? muladd(e, splat(*coefficient), z[i]) : e * *coefficient;
            }
            squared_norm = muladd(z[j], z[j], squared_norm);
        }
        scores[u] = muladd(squared_norm, splat(-0.5), splat(log_constant));
    }
}

/* z = the whitened features [top, top + FACTOR_BLOCK) of the differences e. Returns the coefficients of the next
 * block. */
INLINE const real *whiten_block(const real *factor, int64_t top, const vreal *e, vreal z[FACTOR_BLOCK][PANEL_VECTORS]) {
    UNROLL for (int r = 0; r < FACTOR_BLOCK; r++) { UNROLL for (int u = 0; u < PANEL_VECTORS; u++) z[r][u] = splat(0); }
    for (int64_t j = 0; j < top; j++, e += PANEL_VECTORS) {
        UNROLL for (int r = 0; r < FACTOR_BLOCK; r++, factor++) {
            UNROLL for (int u = 0; u < PANEL_VECTORS; u++) z[r][u] = muladd(splat(*factor), e[u], z[r][u]);
        }
    }
    UNROLL for (int j = 0; j < FACTOR_BLOCK; j++, e += PANEL_VECTORS) {
        UNROLL for (int r = j; r < FACTOR_BLOCK; r++, factor++) {
            UNROLL for (int u = 0; u < PANEL_VECTORS; u++) z[r][u] = muladd(splat(*factor), e[u], z[r][u]);
        }
    }
    return factor;
}

INLINE void subtract_mean(const vreal *x, const real *mean, int64_t d, vreal *restrict e) {
    for (int64_t j = 0; j < d; j++) {
        UNROLL for (int u = 0; u < PANEL_VECTORS; u++) e[j * PANEL_VECTORS + u] = x[j * PANEL_VECTORS + u] - mean[j];
    }
    for (int64_t i = d * PANEL_VECTORS; i < FACTOR_BLOCK * PANEL_VECTORS; i++) e[i] = splat(0);
}

static void score_blocked(int64_t d, const real *factor, real log_constant, const vreal *e, vreal *scores) {
    UNROLL for (int u = 0; u < PANEL_VECTORS; u++) scores[u] = splat(log_constant);
    for (int64_t top = 0, height = get_first_block_height(d); top < d; top += height, height = FACTOR_BLOCK) {
        vreal z[FACTOR_BLOCK][PANEL_VECTORS];
        factor = whiten_block(factor, top, e, z);
        UNROLL for (int u = 0; u < PANEL_VECTORS; u++) {
            vreal squared_norm = z[0][u] * z[0][u];
            UNROLL for (int r = 1; r < FACTOR_BLOCK; r++) squared_norm = muladd(z[r][u], z[r][u], squared_norm);
            scores[u] = muladd(squared_norm, splat(-0.5), scores[u]);
        }
    }
}

static void whiten_panel(int64_t d, const real *factor, const vreal *e, vreal *whitened) {
    for (int64_t top = 0, height = get_first_block_height(d); top < d; top += height, height = FACTOR_BLOCK) {
        vreal z[FACTOR_BLOCK][PANEL_VECTORS];
        factor = whiten_block(factor, top, e, z);
        UNROLL for (int r = 0; r < FACTOR_BLOCK; r++) {
            UNROLL for (int u = 0; u < PANEL_VECTORS; u++) whitened[(top + r) * PANEL_VECTORS + u] = z[r][u];
        }
    }
}

/* Scores components [first, first + count). For MW_TIED, x is already whitened, so each component has unit variance. */
INLINE void score_diagonal_batch(const mw_whitening whitening, const int count, const packed_layout *p, int64_t first,
                                 int64_t d, const vreal *x, vreal *scores) {
    vreal squared_norm[BATCH][PANEL_VECTORS];
    UNROLL for (int c = 0; c < count; c++) {
        UNROLL for (int u = 0; u < PANEL_VECTORS; u++) squared_norm[c][u] = splat(0);
    }
    for (int64_t j = 0; j < d; j++) {
        UNROLL for (int c = 0; c < count; c++) {
            const int64_t pos = (first + c) * d + j;
            UNROLL for (int u = 0; u < PANEL_VECTORS; u++) {
                vreal e = x[j * PANEL_VECTORS + u] - p->means[pos];
                if (whitening == MW_DIAGONAL) e *= p->precisions_cholesky[pos];
                squared_norm[c][u] = muladd(e, e, squared_norm[c][u]);
            }
        }
    }
    UNROLL for (int c = 0; c < count; c++) {
        const real factor = whitening == MW_SPHERICAL ? p->precisions_cholesky[first + c] : 1;
        UNROLL for (int u = 0; u < PANEL_VECTORS; u++) {
            scores[(first + c) * PANEL_VECTORS + u] =
                muladd(squared_norm[c][u], splat(factor * factor / -2), splat(p->log_constants[first + c]));
        }
    }
}

INLINE void score_diagonal(const mw_whitening whitening, const packed_layout *p, int64_t k, int64_t d, const vreal *x,
                           vreal *scores) {
    int64_t c = 0;
    for (; c + BATCH <= k; c += BATCH) score_diagonal_batch(whitening, BATCH, p, c, d, x, scores);
    if (k & 2) score_diagonal_batch(whitening, 2, p, c, d, x, scores);
    if (k & 1) score_diagonal_batch(whitening, 1, p, k - 1, d, x, scores);
}

/* The outer loop is over components, so that a large Cholesky factor is loaded once for all row panels. `unrolled_d`
 * is d, or 0 for the blocked code. */
INLINE void score_full(const int unrolled_d, const packed_layout *p, int64_t k, int64_t d, const vreal *x,
                       int64_t n_panels, vreal *scratch, vreal *scores) {
    for (int64_t c = 0; c < k; c++) {
        const real *mean = p->means + c * d, *factor = p->precisions_cholesky + c * p->factor_size;
        for (int64_t s = 0; s < n_panels; s++) {
            const vreal *row_panel = x + s * d * PANEL_VECTORS;
            vreal *out = scores + (s * k + c) * PANEL_VECTORS;
            if (unrolled_d) {
                score_unrolled(unrolled_d, mean, factor, p->log_constants[c], row_panel, out);
            } else {
                subtract_mean(row_panel, mean, d, scratch);
                score_blocked(d, factor, p->log_constants[c], scratch, out);
            }
        }
    }
}

void score_row_panels(const mw_gaussians *g, const vreal *x, int64_t n_panels, vreal *scratch, vreal *scores) {
    const int64_t k = g->n_components, d = g->n_features;
    const packed_layout p = get_packed_layout(g, &(arena){(char *)g->packed, 0});
    if (g->whitening == MW_FULL) {
#define FULL_CASE(width) \
    case width: score_full(width, &p, k, d, x, n_panels, scratch, scores); break;
        switch (d) {
            EACH_UNROLLED_DIM(FULL_CASE)
            default: score_full(0, &p, k, d, x, n_panels, scratch, scores);
        }
        return;
    }
    for (int64_t s = 0; s < n_panels; s++, x += d * PANEL_VECTORS, scores += k * PANEL_VECTORS) {
        if (g->whitening == MW_PRECOMPUTED) {
            for (int64_t i = 0; i < k * PANEL_VECTORS; i++) scores[i] = x[i] + p.log_constants[i / PANEL_VECTORS];
        } else if (g->whitening == MW_DIAGONAL) {
            score_diagonal(MW_DIAGONAL, &p, k, d, x, scores);
        } else if (g->whitening == MW_SPHERICAL) {
            score_diagonal(MW_SPHERICAL, &p, k, d, x, scores);
        } else {
            vreal *whitened = scratch + get_scoring_scratch_size(d) / 2;
            subtract_mean(x, p.center, d, scratch);
            whiten_panel(d, p.precisions_cholesky, scratch, whitened);
            score_diagonal(MW_TIED, &p, k, d, whitened, scores);
        }
    }
}
