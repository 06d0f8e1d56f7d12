/* Checks the dispatcher and the kernels against scalar loops, without Python, so that it can run under an emulator.
 * The argument is the name of the best instruction set that the processor is expected to support. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels.h"

enum { N = 301, K = 11, MAX_D = 37, SLOTS = 32 };

static const mw_dispatch_table *kernels;
static int d, n_checks, n_failures;
static double x[N * MAX_D], means[K * MAX_D];
static mw_column column;
static mw_rows rows;

static double draw_uniform(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (double)(state >> 48) / 32768 - 1; /* in [-1, 1), and exact in float32 */
}

static void expect_near(const char *description, double actual, double expected, double tolerance) {
    n_checks++;
    if (!(fabs(actual - expected) <= tolerance * (1 + fabs(expected))) && n_failures++ < 10) {
        printf("%s, %d features: %s is %.17g, expected %.17g\n", kernels->name, d, description, actual, expected);
    }
}

/* Returns the workspace, which the caller must free. */
static void *run_kernel_keeping_workspace(mw_kernel kernel, void *task) {
    void *workspace = aligned_alloc(64, kernel(task, NULL) / 64 * 64 + 64);
    kernel(task, workspace);
    return workspace;
}

static void run_kernel(mw_kernel kernel, void *task) { free(run_kernel_keeping_workspace(kernel, task)); }

static double get_value(const void *values, int use_float64, int i) {
    return use_float64 ? ((const double *)values)[i] : ((const float *)values)[i];
}

/* The score of the observed features. Missing values are supported for MW_DIAGONAL only. */
static double compute_reference_score(const mw_gaussians *g, const double *row, int c) {
    double score = g->log_constants[c];
    for (int i = 0; i < d; i++) {
        double z = 0;
        if (g->whitening == MW_DIAGONAL) z = (row[i] - means[c * d + i]) * g->precisions_cholesky[c * d + i];
        for (int j = 0; j <= i && g->whitening != MW_DIAGONAL; j++) {
            z += (row[j] - means[c * d + j]) * g->precisions_cholesky[((g->whitening == MW_FULL) * c * d + j) * d + i];
        }
        score -= isnan(z) ? log(g->precisions_cholesky[c * d + i]) - log(2 * 3.141592653589793) / 2 : z * z / 2;
    }
    return score;
}

static void check_e_step(mw_whitening whitening, int use_float64, int allow_nan) {
    static double precisions_cholesky[K * MAX_D * MAX_D];
    static double responsibilities[N * K], actual[N * K];
    static double second_moments[K * MAX_D * MAX_D];
    static double arrays[4][2 * MAX_D * MW_COMPONENT_GROUP];
    double log_constants[K], weight_sum[K] = {0}, first_moments[K * MAX_D] = {0}, total = 0;
    const double tolerance = use_float64 ? 1e-12 : 1e-4;
    for (int i = 0; i < K * d * d; i++) {
        const int row = i / d % d, col = i % d;
        precisions_cholesky[i] = whitening == MW_DIAGONAL || row == col ? 1 + draw_uniform() / 4
                                 : row < col                            ? draw_uniform() / d
                                                                        : 0;
    }
    for (int c = 0; c < K; c++) log_constants[c] = draw_uniform();
    mw_gaussians g = {K, d, whitening, means, precisions_cholesky, log_constants, NULL, NULL, {0, 0}};
    void *packed_memory = run_kernel_keeping_workspace(kernels->pack_gaussians[use_float64], &g);
    g.packed = packed_memory;
    for (int c = 0; c < 2 * MW_COMPONENT_GROUP; c++) {
        arrays[0][c] = log_constants[c % K];
        for (int j = 0; j < d; j++) {
            const int pos = (c / MW_COMPONENT_GROUP * d + j) * MW_COMPONENT_GROUP + c % MW_COMPONENT_GROUP;
            const int from = c % K * d + j;
            arrays[1][pos] = means[from];
            arrays[2][pos] = precisions_cholesky[from];
            arrays[3][pos] = precisions_cholesky[from] * precisions_cholesky[from];
        }
    }
    const mw_missing_params missing = {1, arrays[0], arrays[1], arrays[2], arrays[3], NULL};
    mw_e_step_task task = {
        .rows = &rows, .max_exact_score = 1e4, .gaussians = &g, .missing = allow_nan ? &missing : NULL};
    task.output = MW_PROBABILITIES, task.out = actual;
    run_kernel(kernels->run_e_step[use_float64], &task);
    for (int i = 0; i < N; i++) {
        double sum = 0;
        for (int c = 0; c < K; c++) sum += responsibilities[i * K + c] = exp(compute_reference_score(&g, x + i * d, c));
        for (int pos = i * K; pos < (i + 1) * K; pos++) {
            expect_near("a responsibility", get_value(actual, use_float64, pos), responsibilities[pos] /= sum,
                        tolerance);
        }
        total += log(sum);
    }
    expect_near("the log-likelihood", task.log_likelihood, total, tolerance);

    mw_moment_sums sums = {
        K, MW_SCATTER_FULL, means, 1, weight_sum, first_moments, memset(second_moments, 0, sizeof second_moments)};
    task.output = MW_NOTHING, task.sums = &sums;
    run_kernel(kernels->run_e_step[use_float64], &task);
    for (int c = 0; c < K; c++) {
        double expected[3] = {0};
        for (int i = 0; i < N; i++) {
            const double a = x[i * d + d - 1] - means[c * d + d - 1], b = x[i * d] - means[c * d];
            expected[0] += responsibilities[i * K + c];
            expected[1] += isnan(b) ? 0 : responsibilities[i * K + c] * b;
            expected[2] += isnan(a * b) ? 0 : responsibilities[i * K + c] * a * b;
        }
        expect_near("a weight sum", weight_sum[c], expected[0], tolerance);
        expect_near("a first moment", first_moments[c * d], expected[1], tolerance);
        expect_near("a second moment", second_moments[(c * d + d - 1) * d], expected[2], tolerance);
    }
    free(packed_memory);
}

static int find_reference_nearest(const double *row, double *min_distance) {
    int nearest = 0;
    for (int c = 0; c < K; c++) {
        double squared_distance = 0;
        for (int j = 0; j < d; j++) squared_distance += (row[j] - means[c * d + j]) * (row[j] - means[c * d + j]);
        if (c == 0 || squared_distance < *min_distance) nearest = c, *min_distance = squared_distance;
    }
    return nearest;
}

static void check_kmeans(mw_quantization quantization, int values_per_word, int with_row_major_words) {
    static _Alignas(64) int32_t panels[SLOTS * MAX_D], words[SLOTS * (MAX_D + 16)], run_offsets[SLOTS];
    float by_slot[5][SLOTS] = {{0}};
    double origin[MAX_D] = {0}, sums[K * (MW_CLUSTER_FIELDS + MAX_D)] = {0}, inertias[K] = {0}, min_distance = 0;
    int32_t order[SLOTS] = {0}, groups[SLOTS] = {0}, zero_point_offsets[SLOTS] = {0}, labels[N], summed_labels[N];
    const int n_slots = (K + kernels->float_lanes - 1) / kernels->float_lanes * kernels->float_lanes;
    for (int c = 0; c < K; c++) order[c] = c;
    const mw_quantization_params params = {
        quantization, d, (d + values_per_word - 1) / values_per_word, origin, NULL, 1, 0};
    const mw_centers centers = {K, means, NULL};
    mw_packed_centers packed = {.params = params,
                                .centers = centers,
                                .n_slots = n_slots,
                                .group_size = n_slots,
                                .n_groups = 1,
                                .center_of_slot = order,
                                .slot_of_center = order,
                                .group_of_slot = groups,
                                .panels = panels,
                                .words = with_row_major_words ? words : NULL,
                                .word_stride = (params.n_words + 15) / 16 * 16,
                                .norms = by_slot[0],
                                .steps = by_slot[1],
                                .errors = by_slot[2],
                                .relative_errors = by_slot[3],
                                .zero_point_offsets = zero_point_offsets,
                                .run_offsets = run_offsets,
                                .drift = by_slot[4],
                                .group_drift = by_slot[4]};
    const mw_column center_column = {(const char *)means, 8 * d, MW_FLOAT64};
    const mw_rows center_rows = {.n_rows = K, .n_features = d, .columns = &center_column, .is_row_major = 1};
    run_kernel(kernels->pack_centers, &(mw_pack_task){&packed, &center_rows, 0, n_slots});
    mw_assign_task task = {.rows = &rows, .packed = &packed, .labels = labels, .reset = 1};
    run_kernel(kernels->assign_labels, &task);
    expect_near("n_reranked < N", task.counters.n_reranked < N, 1, 0);
    run_kernel(kernels->update_cluster_sums,
               &(mw_sum_task){&rows, centers, labels, memset(summed_labels, -1, sizeof summed_labels), sums, 0, 0, 0});
    for (int i = 0; i < N; i++) {
        expect_near("a label", labels[i], find_reference_nearest(x + i * d, &min_distance), 0);
        inertias[labels[i]] += min_distance;
    }
    for (int c = 0; c < K; c++) {
        expect_near("an inertia", sums[c * (MW_CLUSTER_FIELDS + d) + MW_INERTIA], inertias[c], 1e-13);
    }
}

static void check_features(void) {
    static double products[N * K];
    double counts[K * MAX_D] = {0}, expected[K * MAX_D] = {0};
    int32_t labels[N];
    for (int i = 0; i < N; i++) labels[i] = i % K;
    run_kernel(kernels->multiply_dense[1], &(mw_multiply_task){&rows, {.encoding = MW_VALUES}, K, means, products, NULL});
    run_kernel(kernels->count_features, &(mw_count_task){&rows, {.encoding = MW_BINARY}, K, labels, counts, 0});
    for (int i = 0; i < N; i++) {
        for (int c = 0; c < K; c++) {
            double product = 0;
            for (int j = 0; j < d; j++) product += x[i * d + j] * means[j * K + c];
            expect_near("a product", products[i * K + c], product, 1e-13);
        }
        for (int j = 0; j < d; j++) expected[labels[i] * d + j] += x[i * d + j] > 0;
    }
    for (int i = 0; i < K * d; i++) expect_near("a count", counts[i], expected[i], 0);
}

/* The columns of x are normal, and then binary. */
static void check_table_pass(void) {
    enum { STRIDE = 16, MAX_ENTRIES = MW_HEADER_ENTRIES + 5 * MAX_D };
    static double coefficients[MAX_ENTRIES * STRIDE], sums[MAX_ENTRIES * STRIDE], expected[MAX_ENTRIES * STRIDE];
    static uint32_t words[N * 2];
    const int normal = MW_HEADER_ENTRIES, binary = normal + 3 * d;
    for (int i = 0; i < MAX_ENTRIES * STRIDE; i++) {
        coefficients[i] = i < MW_HEADER_ENTRIES * STRIDE ? 0 : draw_uniform();
        sums[i] = expected[i] = 0;
    }
    run_kernel(kernels->pack_bits, &(mw_bits_task){.rows = &rows, .bits_per_value = 1, .words = words});
    const mw_section sections[] = {
        {.kind = MW_SECTION_NORMAL, .first_entry = normal, .n_columns = d, .rows = &rows},
        {.kind = MW_SECTION_BITS, .first_entry = binary, .n_columns = d, .words = words, .bits_per_value = 1}};
    run_kernel(kernels->run_table_pass,
               &(mw_table_task){sections, 2, N, K, 1, STRIDE, coefficients, NULL, NULL, sums, NULL});
    double log_likelihood = 0;
    for (int i = 0; i < N; i++) {
        double densities[K], total = 0;
        for (int c = 0; c < K; c++) {
            double score = 0;
            for (int j = 0; j < d; j++) {
                const double *entry = coefficients + (normal + j) * STRIDE + c;
                score += entry[0] - pow((x[i * d + j] - entry[d * STRIDE]) * entry[2 * d * STRIDE], 2);
                score += coefficients[(binary + 2 * j + (x[i * d + j] > 0)) * STRIDE + c];
            }
            total += densities[c] = exp(score);
        }
        log_likelihood += log(total);
        for (int c = 0; c < K; c++) {
            for (int j = 0; j < d; j++) expected[(2 * j + (x[i * d + j] > 0)) * STRIDE + c] += densities[c] / total;
        }
    }
    expect_near("the log-likelihood of a table", sums[MW_CONSTANT_ENTRY * STRIDE], log_likelihood, 1e-12);
    for (int i = 0; i < 2 * d * STRIDE; i++) {
        if (i % STRIDE < K) expect_near("a count of a table", sums[binary * STRIDE + i], expected[i], 1e-11);
    }
}

static void check_all(void) {
    for (int i = 0; i < N * d; i++) x[i] = draw_uniform();
    for (int i = 0; i < K * d; i++) means[i] = draw_uniform();
    column = (mw_column){(const char *)x, 8 * d, MW_FLOAT64};
    rows = (mw_rows){.n_rows = N, .n_features = d, .columns = &column, .is_row_major = 1};
    for (int use_float64 = 0; use_float64 < 2; use_float64++) {
        check_e_step(MW_FULL, use_float64, 0);
        check_e_step(MW_TIED, use_float64, 0);
        check_e_step(MW_DIAGONAL, use_float64, 0);
    }
    for (int with_row_major_words = 0; with_row_major_words < 2; with_row_major_words++) {
        check_kmeans(MW_QUANT_FLOAT32, 1, with_row_major_words), check_kmeans(MW_QUANT_INT16, 2, with_row_major_words);
        if (kernels->has_byte_dot) check_kmeans(MW_QUANT_INT8, 4, with_row_major_words);
    }
    check_table_pass();
    check_features();
    for (int i = 0; i < N * d; i++) x[i] = draw_uniform() < -0.6 ? NAN : x[i];
    check_e_step(MW_DIAGONAL, 1, 1);
}

int main(int n_arguments, char **arguments) {
    for (int index = 0; mw_get_dispatch_table(index); index++) {
        kernels = mw_get_dispatch_table(index);
        for (d = 2; d <= MAX_D; d += 5) check_all();
    }
    printf("up to %s: %d checks, %d failed\n", kernels->name, n_checks, n_failures);
    return n_failures || n_arguments != 2 || strcmp(arguments[1], kernels->name);
}
