/* Maximum-likelihood covariances with a shared volume, shape or orientation (Celeux and Govaert, 1995). */
#include "../workspace.h"
#include "matrices.h"
#include "tasks.h"

/* A round or a rotation is negligible if it gains less than about this many nats for a unit of weight. */
#define MIN_GAIN 1e-18
enum { MAX_EIGEN_SWEEPS = 30 };

typedef struct {
    double *fractions;             /* k: the weights, normalized */
    double *variances, *estimates; /* k x d: along the axes, without and with the constraint */
    double *shared, *left, *right; /* d x d, or d if the orientation is MW_IDENTITY */
} scratch;

static double update_volume(double *volume, double value) {
    const double change = value / *volume - 1;
    *volume = value;
    return change * change;
}

/* shared = the weighted mean of the k arrays in `values`, each divided by its volume unless `volumes` is NULL. */
static void pool_components(const scratch *s, const double *values, const double *volumes, int64_t k, int64_t size) {
    fill_zeros(s->shared, size);
    for (int64_t c = 0; c < k; c++) {
        add_scaled(s->shared, values + c * size, volumes ? s->fractions[c] / volumes[c] : s->fractions[c], size);
    }
}

static void scale_shared(const scratch *s, const double *volumes, int64_t k, int64_t size, double *out) {
    for (int64_t c = 0; c < k; c++) {
        for (int64_t i = 0; i < size; i++) out[c * size + i] = (volumes ? volumes[c] : 1) * s->shared[i];
    }
}

/* Scales each of the k arrays in `values` from its entry of `volumes` to their weighted mean. */
static void equalize_volumes(const scratch *s, const double *volumes, int64_t k, int64_t size, double *values) {
    double mean = 0;
    for (int64_t c = 0; c < k; c++) mean += s->fractions[c] * volumes[c];
    for (int64_t c = 0; c < k; c++) {
        for (int64_t i = 0; i < size; i++) values[c * size + i] *= mean / volumes[c];
    }
}

/* Applies the constraints on the volume and the shape to the k x d `variances`, in place. */
static void constrain_variances(const mw_constraint_task *task, const scratch *s, double *variances) {
    const int64_t k = task->n_components, d = task->n_features;
    const mw_covariance_model model = task->model;
    for (int64_t c = 0; c < k && model.shape == MW_IDENTITY; c++) {
        double sum = 0;
        for (int64_t j = 0; j < d; j++) sum += variances[c * d + j];
        for (int64_t j = 0; j < d; j++) variances[c * d + j] = sum / (double)d;
    }
    if (model.volume == MW_EQUAL && model.shape == MW_VARIABLE) {
        for (int64_t c = 0; c < k; c++) task->volumes[c] = exp(sum_logs(variances + c * d, d, 1) / (double)d);
        equalize_volumes(s, task->volumes, k, d, variances);
    } else if (model.volume == MW_EQUAL) {
        pool_components(s, variances, NULL, k, d);
        scale_shared(s, NULL, k, d, variances);
    } else if (model.shape == MW_EQUAL) {
        double change = 1;
        for (int64_t round = 0; round < task->max_rounds && change > MIN_GAIN; round++) {
            pool_components(s, variances, task->volumes, k, d);
            change = 0;
            for (int64_t c = 0; c < k; c++) {
                double sum = 0;
                for (int64_t j = 0; j < d; j++) sum += variances[c * d + j] / s->shared[j];
                change += update_volume(task->volumes + c, sum / (double)d);
            }
        }
        scale_shared(s, task->volumes, k, d, variances);
    }
}

/* The model VEE: each covariance is a multiple of one matrix. */
static void make_proportional(const mw_constraint_task *task, const scratch *s) {
    const int64_t k = task->n_components, d = task->n_features;
    double change = 1;
    for (int64_t round = 0; round < task->max_rounds && change > MIN_GAIN; round++) {
        pool_components(s, task->covariances, task->volumes, k, d * d);
        double *factor = s->left, *precision = s->shared;
        factor_inverse(s->shared, d, s->right, factor);
        transpose_matrix(factor, d, s->right);
        multiply_matrices(factor, d, 1, s->right, d, precision);
        change = 0;
        for (int64_t c = 0; c < k; c++) {
            double trace = 0;
            for (int64_t i = 0; i < d * d; i++) trace += precision[i] * task->covariances[c * d * d + i];
            change += update_volume(task->volumes + c, trace / (double)d);
        }
    }
    pool_components(s, task->covariances, task->volumes, k, d * d);
    scale_shared(s, task->volumes, k, d * d, task->covariances);
}

/* matrix = axes @ matrix @ axes.T */
static void project_on_axes(const scratch *s, const double *axes, int64_t d, double *matrix) {
    multiply_matrices(axes, d, 1, matrix, d, s->left);
    transpose_matrix(s->left, d, s->right);
    multiply_matrices(axes, d, 1, s->right, d, matrix);
}

/* matrix = axes.T @ diag(variances) @ axes */
static void compose_matrix(const scratch *s, const double *axes, const double *variances, int64_t d, double *matrix) {
    for (int64_t i = 0; i < d; i++) {
        for (int64_t j = 0; j < d; j++) s->left[i * d + j] = variances[i] * axes[i * d + j];
    }
    multiply_matrices(axes, 1, d, s->left, d, matrix);
    mirror_lower_triangle(matrix, d);
}

INLINE void rotate_rows(double *restrict first, double *restrict second, int64_t d, double cosine, double sine) {
    for (int64_t j = 0; j < d; j++) {
        const double a = first[j], b = second[j];
        first[j] = cosine * a - sine * b, second[j] = sine * a + cosine * b;
    }
}

/* Rotates axes i and j, and the `count` symmetric matrices that are projected on them, by the smallest angle that
 * makes a symmetric 2 x 2 matrix diagonal. `difference` is that matrix's second diagonal entry minus its first. */
static void rotate_axes(double *axes, double *matrices, int64_t count, int64_t d, int64_t i, int64_t j,
                        double difference, double off_diagonal) {
    const double ratio = difference / (2 * off_diagonal);
    const double tangent = copysign(1, ratio) / (fabs(ratio) + sqrt(1 + ratio * ratio));
    const double cosine = 1 / sqrt(1 + tangent * tangent), sine = tangent * cosine;
    rotate_rows(axes + i * d, axes + j * d, d, cosine, sine);
    for (double *m = matrices; m < matrices + count * d * d; m += d * d) {
        double *first = m + i * d, *second = m + j * d;
        rotate_rows(first, second, d, cosine, sine);
        rotate_rows(first + i, first + j, 1, cosine, sine);
        rotate_rows(second + i, second + j, 1, cosine, sine);
        second[i] = first[j];
        for (int64_t l = 0; l < d; l++) m[l * d + i] = first[l], m[l * d + j] = second[l];
    }
}

/* Turns `axes` toward the eigenvectors of `matrix` by Jacobi's method, and sorts them by the variances along them,
 * which it writes to `variances`. Overwrites `matrix`. */
static void diagonalize_matrix(const scratch *s, double *matrix, int64_t d, int64_t max_sweeps, double *axes,
                               double *variances) {
    project_on_axes(s, axes, d, matrix);
    for (int64_t sweep = 0, n_rotations = 1; sweep < max_sweeps && n_rotations; sweep++) {
        n_rotations = 0;
        for (int64_t i = 0; i < d; i++) {
            for (int64_t j = i + 1; j < d; j++) {
                const double first = matrix[i * d + i], second = matrix[j * d + j], entry = matrix[i * d + j];
                if (!(fabs(entry / first * (entry / second)) > MIN_GAIN)) continue;
                rotate_axes(axes, matrix, 1, d, i, j, second - first, entry);
                n_rotations++;
            }
        }
    }
    for (int64_t i = 0; i < d; i++) {
        int64_t j = i;
        for (; j > 0 && variances[j - 1] > matrix[i * d + i]; j--) {
            variances[j] = variances[j - 1];
            rotate_rows(axes + (j - 1) * d, axes + j * d, d, 0, 1); /* a swap, with a change of sign */
        }
        variances[j] = matrix[i * d + i];
    }
}

/* Rotates each pair of the shared axes to its optimum for the fixed s->estimates. Returns the gain. */
static double rotate_shared_axes(const mw_constraint_task *task, const scratch *s) {
    const int64_t k = task->n_components, d = task->n_features;
    double total_gain = 0, *precisions = s->variances;
    for (int64_t i = 0; i < k * d; i++) precisions[i] = s->fractions[i / d] / s->estimates[i];
    for (int64_t i = 0; i < d; i++) {
        for (int64_t j = i + 1; j < d; j++) {
            /* Axis i becomes the eigenvector with the lower eigenvalue of a weighted sum of the 2 x 2 blocks. */
            double difference = 0, off_diagonal = 0;
            for (int64_t c = 0; c < k; c++) {
                const double *m = task->covariances + c * d * d, weight = precisions[c * d + i] - precisions[c * d + j];
                difference += weight * (m[j * d + j] - m[i * d + i]), off_diagonal += weight * m[i * d + j];
            }
            const double gain = off_diagonal * off_diagonal / (difference + fabs(off_diagonal));
            if (!(difference > 0 && gain > MIN_GAIN)) continue;
            rotate_axes(task->axes, task->covariances, k, d, i, j, difference, off_diagonal);
            total_gain += gain;
        }
    }
    return total_gain;
}

/* The models EVE and VVE. Writes the variances along the shared axes to s->estimates. */
static void estimate_shared_axes(const mw_constraint_task *task, const scratch *s) {
    const int64_t k = task->n_components, d = task->n_features;
    for (int64_t c = 0; c < k; c++) project_on_axes(s, task->axes, d, task->covariances + c * d * d);
    double gain = 1;
    for (int64_t round = 0;; round++) {
        for (int64_t i = 0; i < k * d; i++) s->estimates[i] = task->covariances[i * d + i % d];
        constrain_variances(task, s, s->estimates);
        if (round == task->max_rounds || !(gain > MIN_GAIN)) return;
        gain = rotate_shared_axes(task, s);
    }
}

/* Contract: mw_constraint_task. */
size_t VARIANT(constrain_covariances)(void *argument, void *workspace) {
    const mw_constraint_task *task = argument;
    const mw_covariance_model model = task->model;
    const int64_t k = task->n_components, d = task->n_features, size = model.orientation == MW_IDENTITY ? d : d * d;
    arena memory = {workspace, 0};
    scratch s;
    s.fractions = ARENA_ALLOC(&memory, double, k);
    s.variances = ARENA_ALLOC(&memory, double, k * d), s.estimates = ARENA_ALLOC(&memory, double, k * d);
    s.shared = ARENA_ALLOC(&memory, double, size);
    s.left = ARENA_ALLOC(&memory, double, size), s.right = ARENA_ALLOC(&memory, double, size);
    if (!workspace) return memory.used;

    double total_weight = 0, *covariances = task->covariances;
    for (int64_t c = 0; c < k; c++) total_weight += task->weights[c];
    for (int64_t c = 0; c < k; c++) s.fractions[c] = task->weights[c] / total_weight;

    if (model.orientation == MW_IDENTITY) {
        constrain_variances(task, &s, covariances);
    } else if (model.orientation != model.shape) {
        const int64_t axes_stride = model.orientation == MW_VARIABLE ? size : 0;
        if (axes_stride) {
            const int64_t max_sweeps = min_int64(task->max_rounds, MAX_EIGEN_SWEEPS);
            for (int64_t c = 0; c < k; c++) {
                double *axes = task->axes + c * size;
                diagonalize_matrix(&s, covariances + c * size, d, max_sweeps, axes, s.estimates + c * d);
            }
            constrain_variances(task, &s, s.estimates);
        } else {
            estimate_shared_axes(task, &s);
        }
        for (int64_t c = 0; c < k; c++) {
            compose_matrix(&s, task->axes + c * axes_stride, s.estimates + c * d, d, covariances + c * size);
        }
    } else if (model.shape == MW_EQUAL && model.volume == MW_EQUAL) {
        pool_components(&s, covariances, NULL, k, size);
        scale_shared(&s, NULL, k, size, covariances);
    } else if (model.shape == MW_EQUAL) {
        make_proportional(task, &s);
    } else if (model.volume == MW_EQUAL) {
        for (int64_t c = 0; c < k; c++) {
            factor_inverse(covariances + c * size, d, s.left, s.right);
            task->volumes[c] = exp(-2 * sum_logs(s.right, d, d + 1) / (double)d);
        }
        equalize_volumes(&s, task->volumes, k, size, covariances);
    }
    return 0;
}
