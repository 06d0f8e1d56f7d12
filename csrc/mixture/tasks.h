/* Contracts of the kernels for constrained covariances and for complete EM runs, with k components and d features.
 * Both are float64. */
#ifndef MW_MIXTURE_TASKS_H
#define MW_MIXTURE_TASKS_H

#include "../rows.h"

/* The covariance of component c is volume[c] * axes[c]' diag(shape[c]) axes[c] (Celeux and Govaert, 1995). Each of the
 * three factors is the identity, equal in all components, or variable. The volume is never MW_IDENTITY. */
typedef enum { MW_IDENTITY, MW_EQUAL, MW_VARIABLE } mw_sharing;
typedef struct {
    mw_sharing volume, shape, orientation;
} mw_covariance_model;

/* The number of d x d matrices in `axes`. Only a model in which one of shape and orientation is variable has any. */
static inline int64_t mw_count_axes(mw_covariance_model model, int64_t k) {
    if (model.orientation == MW_IDENTITY || model.orientation == model.shape) return 0;
    return model.orientation == MW_VARIABLE ? k : 1;
}

/* constrain_covariances: replaces sample covariances by the maximum-likelihood covariances of `model`.
 *
 * The models without a closed form alternate between their factors, starting from `volumes` and `axes`. No round
 * decreases the likelihood. Where a singular input has no estimate, the output is singular or not finite. */
typedef struct {
    int64_t n_components, n_features;
    mw_covariance_model model;
    const double *weights; /* k, non-negative, with a positive sum */
    double *covariances;   /* k x d if the orientation is MW_IDENTITY, otherwise k x d x d and symmetric */
    double *volumes;       /* k, positive; updated */
    double *axes;          /* orthogonal matrices with an axis in each row; updated */
    int64_t max_rounds;
} mw_constraint_task;

typedef enum mw_run_status { MW_RUNNING, MW_CONVERGED, MW_DEGENERATE } mw_run_status;

/* A mixture is degenerate if a component has too little weight, or too small a variance of a feature given the
 * others. */
typedef struct {
    const double *ridge;      /* d: added to the diagonal of each sample covariance */
    const double *floor;      /* d: the limit for a component whose weight sum is below min_weight_sum */
    const double *resolution; /* d: the limit for the other components */
    double min_weight_sum;
    double min_matrix_weight_sum; /* of a component whose matrix has its own shape or orientation */
} mw_variance_limits;

/* The number of values in the `state` of a run: the k weight sums, the k x d means, and then the covariances, volumes
 * and axes of an mw_constraint_task. The covariances are those of the weighted rows, without the constraint. */
static inline int64_t mw_get_state_size(mw_covariance_model model, int64_t k, int64_t d) {
    return k * (2 + d + (model.orientation == MW_IDENTITY ? d : d * d)) + mw_count_axes(model, k) * d * d;
}

/* run_em: continues maximum-likelihood EM from `state` for at most `max_cycles` SQUAREM cycles, of three passes each.
 * It has converged when two consecutive cycles together gain less than `min_improvement` nats. */
typedef struct {
    const mw_rows *rows;         /* dense and finite */
    const int32_t *known_labels; /* as in mw_e_step_task */
    int64_t n_components;
    mw_covariance_model model;
    mw_variance_limits limits;
    int64_t max_cycles;
    double min_improvement;

    /* These persist between calls. Before the first, n_passes is 0, and the volumes and axes in `state` are unset. */
    double *state;
    int64_t n_passes;
    double max_step_length, last_improvement;
    double log_likelihood, log_top_responsibility; /* of the pass that produced `state` */

    mw_run_status status;     /* output */
    int64_t collapsed_column; /* output if MW_DEGENERATE: the only column that caused it, or -1 */
} mw_em_task;

#endif
