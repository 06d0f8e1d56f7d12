/* Complete EM runs for small data, on which the interpreter would take far longer than the passes.
 *
 * SQUAREM extrapolates the sufficient statistics here, so the M step makes each extrapolation satisfy the model. */
#include "../gaussian/tasks.h"
#include "../workspace.h"
#include "matrices.h"
#include "tasks.h"

size_t VARIANT(pack_gaussians)(void *, void *);
size_t VARIANT(run_e_step)(void *, void *);
size_t VARIANT(constrain_covariances)(void *, void *);

#define HALF_LOG_TWO_PI 0.9189385332046727
#define MIN_WEIGHT_FRACTION 1e-10 /* a component with less has no weight */
#define MAX_VARIANCE_RATIO 1e12   /* of a feature's variance to its variance given the others */
enum { STEP_LENGTH_FACTOR = 4, FIRST_ROUNDS = 6 };

typedef struct {
    double *weight_sum, *means, *covariances, *volumes, *axes;
    double log_likelihood, log_top_responsibility;
} em_state;

typedef struct {
    mw_em_task *task;
    int64_t k, d, size, stride; /* of one covariance, and between its diagonal entries */
    mw_constraint_task constraint;
    mw_gaussians gaussians;
    mw_moment_sums sums;
    mw_e_step_task e_step;
    double *factors, *log_constants, *matrix;
    void *constraint_memory, *packed, *e_step_memory;
} em_run;

static em_state view_state(const em_run *run, double *values) {
    double *covariances = values + run->k * (1 + run->d), *volumes = covariances + run->k * run->size;
    return (em_state){values, values + run->k, covariances, volumes, volumes + run->k, 0, 0};
}

/* Whether, in component c, each feature's variance given the others is above its limit. False for NaN. */
static int is_resolved(const em_run *run, int64_t c, double weight_sum) {
    const mw_variance_limits *limits = &run->task->limits;
    const double *min_variances = weight_sum < limits->min_weight_sum ? limits->floor : limits->resolution;
    const double *covariance = run->constraint.covariances + c * run->size, *factor = run->factors + c * run->size;
    for (int64_t i = 0; i < run->d; i++) {
        const double *row = factor + i * run->stride;
        double precision = 0;
        for (int64_t j = 0; j < (run->stride > 1 ? run->d - i : 1); j++) precision += row[j] * row[j];
        if (!(precision * fmax(min_variances[i], covariance[i * run->stride] / MAX_VARIANCE_RATIO) < 1)) return 0;
    }
    return 1;
}

/* The M step: sets the Gaussians from `from`, and the volumes and axes of `to`. Returns 0 if they are degenerate. */
static int estimate_gaussians(em_run *run, const em_state *from, const em_state *to) {
    const int64_t k = run->k, d = run->d, size = run->size;
    const mw_covariance_model model = run->task->model;
    double *covariances = run->constraint.covariances, total_weight = 0;
    copy_doubles(covariances, from->covariances, k * size);
    copy_doubles(to->volumes, from->volumes, k + mw_count_axes(model, k) * size);
    for (int64_t c = 0; c < k; c++) {
        total_weight += from->weight_sum[c];
        for (int64_t j = 0; j < d; j++) covariances[c * size + j * run->stride] += run->task->limits.ridge[j];
    }
    run->constraint.weights = from->weight_sum, run->constraint.volumes = to->volumes, run->constraint.axes = to->axes;
    run->constraint.max_rounds = run->task->n_passes ? 1 : FIRST_ROUNDS;
    VARIANT(constrain_covariances)(&run->constraint, run->constraint_memory);

    const int is_tied = run->gaussians.whitening == MW_TIED;
    double log_determinant = 0, min_weight_sum = MIN_WEIGHT_FRACTION * total_weight;
    if (model.orientation != MW_IDENTITY && (model.shape == MW_VARIABLE || model.orientation == MW_VARIABLE)) {
        min_weight_sum = fmax(min_weight_sum, run->task->limits.min_matrix_weight_sum);
    }
    for (int64_t c = 0; c < k; c++) {
        if (!(from->weight_sum[c] > min_weight_sum)) return 0;
        if (c == 0 || !is_tied) {
            double *factor = run->factors + c * size;
            if (model.orientation == MW_IDENTITY) {
                for (int64_t j = 0; j < d; j++) factor[j] = 1 / sqrt(covariances[c * d + j]);
            } else {
                factor_inverse(covariances + c * size, d, run->matrix, factor);
            }
            if (!is_resolved(run, c, is_tied ? total_weight : from->weight_sum[c])) return 0;
            log_determinant = sum_logs(factor, d, run->stride);
        }
        run->log_constants[c] = log(from->weight_sum[c] / total_weight) + log_determinant - (double)d * HALF_LOG_TWO_PI;
    }
    return 1;
}

/* Converts sums about `references` to means and covariances, in place. */
static void center_sums(const em_run *run, const double *references, const em_state *state) {
    const int64_t d = run->d;
    for (int64_t c = 0; c < run->k; c++) {
        const double scale = 1 / state->weight_sum[c];
        double *mean = state->means + c * d, *covariance = state->covariances + c * run->size;
        for (int64_t i = 0; i < d; i++) {
            mean[i] *= scale;
            if (run->stride == 1) covariance[i] = covariance[i] * scale - mean[i] * mean[i];
            for (int64_t j = 0; j <= i && run->stride > 1; j++) {
                covariance[j * d + i] = covariance[i * d + j] = covariance[i * d + j] * scale - mean[i] * mean[j];
            }
        }
        for (int64_t i = 0; i < d; i++) mean[i] += references[c * d + i];
    }
}

/* An M step and an E step. Returns 0 if the mixture of `from` is degenerate. */
static int run_iteration(em_run *run, const em_state *from, em_state *to) {
    if (!estimate_gaussians(run, from, to)) return 0;
    run->gaussians.means = run->sums.references = from->means;
    VARIANT(pack_gaussians)(&run->gaussians, run->packed);
    fill_zeros(to->weight_sum, to->volumes - to->weight_sum);
    run->sums.weight_sum = to->weight_sum, run->sums.first_moments = to->means;
    run->sums.second_moments = to->covariances;
    VARIANT(run_e_step)(&run->e_step, run->e_step_memory);
    run->task->n_passes++;
    center_sums(run, from->means, to);
    to->log_likelihood = run->e_step.log_likelihood, to->log_top_responsibility = run->e_step.log_top_responsibility;
    return isfinite(to->log_likelihood);
}

/* Returns the column in which a component with more rows than features has collapsed, or -1 unless there is one. */
static int64_t find_collapsed_column(const em_run *run, const em_state *state) {
    for (int64_t c = 0; c < run->k; c++) {
        int64_t column = -1, count = 0;
        for (int64_t j = 0; j < run->d; j++) {
            if (state->covariances[c * run->size + j * run->stride] < run->task->limits.floor[j]) column = j, count++;
        }
        if (count == 1 && state->weight_sum[c] > (double)run->d + 1) return column;
    }
    return -1;
}

/* SQUAREM's step length for three consecutive states, from the changes of the weights and the standardized means. */
static double compute_step_length(const em_run *run, const em_state s[3]) {
    double numerator = 0, denominator = 0;
    for (int64_t c = 0; c < run->k; c++) {
        for (int64_t j = -1; j < run->d; j++) {
            const int64_t index = j < 0 ? c : run->k + c * run->d + j;
            const double first = s[1].weight_sum[index] - s[0].weight_sum[index];
            const double second = s[2].weight_sum[index] - s[1].weight_sum[index] - first;
            const double variance = j < 0 ? 0 : run->constraint.covariances[(c * run->size) + j * run->stride];
            const double scale = j < 0 ? 1 / s[2].weight_sum[c] : s[2].weight_sum[c] / variance;
            numerator += scale * first * first, denominator += scale * second * second;
        }
    }
    return fmin(sqrt(numerator / denominator), run->task->max_step_length);
}

/* Runs one cycle from s[0], and returns the index of the resulting state. Sets the task's status if the run ends. */
static int run_cycle(em_run *run, em_state s[3]) {
    mw_em_task *task = run->task;
    for (int i = 0; i < 2; i++) {
        if (run_iteration(run, s + i, s + i + 1)) continue;
        task->status = MW_DEGENERATE, task->collapsed_column = find_collapsed_column(run, s + i);
        return i;
    }
    if (fabs(s[2].log_likelihood - s[1].log_likelihood) < 1e-3 * task->min_improvement) {
        task->status = MW_CONVERGED;
        return 2;
    }
    const double length = compute_step_length(run, s);
    if (!(length > 1)) return 2;
    double *point = s[0].weight_sum;
    for (int64_t i = 0; i < s[0].volumes - point; i++) {
        const double first = s[1].weight_sum[i] - point[i], second = s[2].weight_sum[i] - s[1].weight_sum[i] - first;
        point[i] += length * (2 * first + length * second);
    }
    copy_doubles(s[0].volumes, s[2].volumes, run->k + mw_count_axes(task->model, run->k) * run->size);
    if (run_iteration(run, s, s + 1) && s[1].log_likelihood >= s[2].log_likelihood) {
        if (length == task->max_step_length) task->max_step_length *= STEP_LENGTH_FACTOR;
        return 1;
    }
    task->max_step_length = fmax(2, length / STEP_LENGTH_FACTOR);
    return 2;
}

/* Sets unit volumes, and as the axes the coordinate axes or, if they are shared, those of the pooled covariance. */
static void start_run(em_run *run, const em_state *state) {
    const int64_t k = run->k, d = run->d, n_axes = mw_count_axes(run->task->model, k);
    for (int64_t c = 0; c < k; c++) state->volumes[c] = 1;
    for (int64_t i = 0; i < n_axes * d * d; i++) state->axes[i] = i % (d * d) % (d + 1) == 0;
    if (n_axes && run->task->model.orientation == MW_EQUAL) {
        mw_constraint_task pooled = run->constraint;
        pooled.n_components = 1, pooled.max_rounds = FIRST_ROUNDS;
        pooled.model = (mw_covariance_model){MW_EQUAL, MW_EQUAL, MW_VARIABLE};
        pooled.weights = pooled.volumes = state->volumes, pooled.axes = state->axes;
        fill_zeros(pooled.covariances, d * d);
        for (int64_t c = 0; c < k; c++) {
            add_scaled(pooled.covariances, state->covariances + c * d * d, state->weight_sum[c], d * d);
        }
        VARIANT(constrain_covariances)(&pooled, run->constraint_memory);
    }
    run->task->max_step_length = 2, run->task->last_improvement = INFINITY, run->task->log_likelihood = -INFINITY;
}

static void alloc_run(em_run *run, mw_em_task *task, arena *memory) {
    const int64_t k = task->n_components, d = task->rows->n_features;
    const mw_covariance_model model = task->model;
    const int is_diagonal = model.orientation == MW_IDENTITY;
    const int is_tied = model.volume == MW_EQUAL && model.shape == MW_EQUAL && model.orientation == MW_EQUAL;
    *run = (em_run){.task = task, .k = k, .d = d, .size = is_diagonal ? d : d * d, .stride = is_diagonal ? 1 : d + 1};
    run->factors = ARENA_ALLOC(memory, double, k * run->size);
    run->log_constants = ARENA_ALLOC(memory, double, k);
    run->matrix = ARENA_ALLOC(memory, double, run->size);
    run->constraint = (mw_constraint_task){.n_components = k, .n_features = d, .model = model};
    run->constraint.covariances = ARENA_ALLOC(memory, double, k * run->size);
    run->constraint_memory = arena_alloc(memory, 1, VARIANT(constrain_covariances)(&run->constraint, NULL));
    run->gaussians = (mw_gaussians){.n_components = k, .n_features = d, .precisions_cholesky = run->factors};
    run->gaussians.whitening = is_diagonal ? MW_DIAGONAL : is_tied ? MW_TIED : MW_FULL;
    run->gaussians.log_constants = run->log_constants;
    run->gaussians.packed = run->packed = arena_alloc(memory, 1, VARIANT(pack_gaussians)(&run->gaussians, NULL));
    run->sums = (mw_moment_sums){.n_components = k, .weight_scale = 1};
    run->sums.scatter = is_diagonal ? MW_SCATTER_DIAGONAL : MW_SCATTER_FULL;
    run->e_step = (mw_e_step_task){.rows = task->rows, .gaussians = &run->gaussians, .sums = &run->sums};
    run->e_step.known_labels = task->known_labels, run->e_step.max_exact_score = INFINITY;
    run->e_step_memory = arena_alloc(memory, 1, VARIANT(run_e_step)(&run->e_step, NULL));
}

/* Contract: mw_em_task. */
size_t VARIANT(run_em)(void *argument, void *workspace) {
    mw_em_task *task = argument;
    arena memory = {workspace, 0};
    em_run run;
    alloc_run(&run, task, &memory);
    const int64_t state_size = mw_get_state_size(task->model, run.k, run.d);
    double *buffer = ARENA_ALLOC(&memory, double, 2 * state_size);
    if (!workspace) return memory.used;

    em_state s[3] = {view_state(&run, task->state), view_state(&run, buffer), view_state(&run, buffer + state_size)};
    if (!task->n_passes) start_run(&run, s);
    task->status = MW_RUNNING;
    for (int64_t cycle = 0; cycle < task->max_cycles && task->status == MW_RUNNING; cycle++) {
        const int index = run_cycle(&run, s);
        if (task->status == MW_DEGENERATE) break;
        copy_doubles(task->state, s[index].weight_sum, state_size);
        const double improvement = s[index].log_likelihood - task->log_likelihood;
        /* A growing improvement means that the run is leaving a saddle point. */
        if (improvement + task->last_improvement < task->min_improvement && improvement <= task->last_improvement) {
            task->status = MW_CONVERGED;
        }
        task->last_improvement = improvement, task->log_likelihood = s[index].log_likelihood;
        task->log_top_responsibility = s[index].log_top_responsibility;
    }
    return 0;
}
