"""EM with missing values (NaN), from the covariance of the observed features."""

import math

from .gaussian import apply_bayes_rule, compute_log_densities, compute_moments, estimate_covariances
from .linear_algebra import dot, solve, subtract


def complete_row(row, mean, covariance):
    """The log density of the observed values, the completed row, and the conditional covariance."""
    d = range(len(row))
    observed = [j for j in d if not math.isnan(row[j])]
    block = [[covariance[i][j] for j in observed] for i in observed]
    x, observed_mean = [row[j] for j in observed], [mean[j] for j in observed]
    coefficients = {i: solve(block, [covariance[i][j] for j in observed]) for i in d if i not in observed}
    completed = [mean[i] + dot(coefficients[i], subtract(x, observed_mean)) if i in coefficients else row[i] for i in d]
    conditional = [
        [
            covariance[i][j] - dot(coefficients[i], [covariance[o][j] for o in observed])
            if {i, j} <= {*coefficients}
            else 0
            for j in d
        ]
        for i in d
    ]
    return compute_log_densities([x], observed_mean, block)[0], completed, conditional


def run_e_step(rows, row_weights, weights, means, covariances):
    """Log densities, responsibilities, imputed rows, and each component's weight sum, mean and scatter."""
    completions = [[complete_row(row, *gaussian) for gaussian in zip(means, covariances, strict=True)] for row in rows]
    joints = [
        [math.log(w) + completion[0] for w, completion in zip(weights, by_row, strict=True)] for by_row in completions
    ]
    densities, responsibilities = zip(*map(apply_bayes_rule, joints), strict=True)
    d = range(len(means[0]))
    imputed = [
        [dot(r, [completion[1][j] for completion in by_row]) for j in d]
        for r, by_row in zip(responsibilities, completions, strict=True)
    ]
    statistics = []
    for c in range(len(weights)):
        component_weights = [w * r[c] for w, r in zip(row_weights, responsibilities, strict=True)]
        weight_sum, mean, scatter = compute_moments([by_row[c][1] for by_row in completions], component_weights)
        statistics.append(
            (
                weight_sum,
                mean,
                [
                    [scatter[i][j] + dot(component_weights, [by_row[c][2][i][j] for by_row in completions]) for j in d]
                    for i in d
                ],
            )
        )
    return densities, responsibilities, imputed, tuple(map(list, zip(*statistics, strict=True)))


def run_em_iteration(rows, row_weights, weights, means, covariances, covariance_type):
    weight_sums, means, scatters = run_e_step(rows, row_weights, weights, means, covariances)[3]
    return (
        [weight_sum / math.fsum(weight_sums) for weight_sum in weight_sums],
        means,
        estimate_covariances(weight_sums, scatters, covariance_type),
    )
