"""Gaussian densities, moments and EM. Every covariance type is stored as one full matrix per component."""

import math

from .linear_algebra import cholesky, dot, make_diagonal_matrix, solve_lower, subtract


def compute_log_densities(rows, mean, covariance):
    lower = cholesky(covariance)
    log_normalizer = len(mean) / 2 * math.log(2 * math.pi) + sum(math.log(row[-1]) for row in lower)
    whitened = (solve_lower(lower, subtract(x, mean)) for x in rows)
    return [-dot(z, z) / 2 - log_normalizer for z in whitened]


def apply_bayes_rule(log_joint):
    """The log of the evidence, and the posterior probabilities."""
    maximum = max(log_joint)
    log_evidence = maximum + math.log(math.fsum(math.exp(value - maximum) for value in log_joint))
    return log_evidence, [math.exp(value - log_evidence) for value in log_joint]


def run_e_step(rows, weights, means, covariances):
    """Each row's log density under the mixture, and its responsibilities."""
    columns = [
        compute_log_densities(rows, mean, covariance) for mean, covariance in zip(means, covariances, strict=True)
    ]
    joints = [[math.log(w) + column[i] for w, column in zip(weights, columns, strict=True)] for i in range(len(rows))]
    densities, responsibilities = zip(*map(apply_bayes_rule, joints), strict=True)
    return list(densities), list(responsibilities)


def compute_moments(rows, weights):
    """The total weight, the mean, and the scatter about the mean."""
    weight_sum = math.fsum(weights)
    columns = list(zip(*rows, strict=True))
    mean = [dot(weights, column) / weight_sum for column in columns]
    centered = [[x - m for x in column] for column, m in zip(columns, mean, strict=True)]
    weighted = [[w * e for w, e in zip(weights, column, strict=True)] for column in centered]
    return weight_sum, mean, [[dot(a, b) for b in centered] for a in weighted]


def estimate_covariances(weight_sums, scatters, covariance_type):
    d = len(scatters[0])
    if covariance_type.startswith("tied"):
        pooled = [[math.fsum(scatter[i][j] for scatter in scatters) for j in range(d)] for i in range(d)]
        weight_sums, scatters = [math.fsum(weight_sums)] * len(weight_sums), [pooled] * len(weight_sums)
    covariances = [
        [[v / weight_sum for v in row] for row in scatter]
        for weight_sum, scatter in zip(weight_sums, scatters, strict=True)
    ]
    if covariance_type.endswith("diag"):
        return [make_diagonal_matrix([c[i][i] for i in range(d)]) for c in covariances]
    if covariance_type.endswith("spherical"):
        return [make_diagonal_matrix([sum(c[i][i] for i in range(d)) / d] * d) for c in covariances]
    return covariances


def compute_component_moments(rows, row_weights, responsibilities):
    """Weight sums, means and scatters, each a list with one entry per component."""
    by_component = zip(*responsibilities, strict=True)
    results = [
        compute_moments(rows, [w * r for w, r in zip(row_weights, column, strict=True)]) for column in by_component
    ]
    return tuple(map(list, zip(*results, strict=True)))


def run_em_iteration(rows, row_weights, weights, means, covariances, covariance_type):
    responsibilities = run_e_step(rows, weights, means, covariances)[1]
    weight_sums, means, scatters = compute_component_moments(rows, row_weights, responsibilities)
    return (
        [weight_sum / math.fsum(weight_sums) for weight_sum in weight_sums],
        means,
        estimate_covariances(weight_sums, scatters, covariance_type),
    )
