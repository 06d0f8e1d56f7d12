"""Log probabilities of counts that stay accurate for any count.

Differences of log-gamma values cancel when the counts are large. Each function here is instead a sum of Poisson terms
in the saddle-point form (Loader, 2000), whose parts are no larger than the result.
"""

from typing import Any

import numpy as np
from scipy.special import gammaln, xlogy

from .._typing import Floats

_MIN_STIRLING_COUNT = 16
_STIRLING_COEFFICIENTS = [1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12]
_ARTANH_COEFFICIENTS = 1 / np.arange(19, 1, -2)  # of (artanh(v) - v) / v**3, in v**2


def compute_poisson_log_pmf(counts: Any, means: Any) -> Floats:
    """Return ``counts * log(means) - means - log(counts!)``. The counts need not be integers."""
    counts, means = np.broadcast_arrays(np.asarray(counts, np.float64), np.asarray(means, np.float64))
    with np.errstate(all="ignore"):
        result = np.asarray(xlogy(counts, means) - means - gammaln(counts + 1))
        is_large = counts >= _MIN_STIRLING_COUNT
        counts, means = counts[is_large], means[is_large]
        difference = counts - means
        ratio = difference / (counts + means)
        series = ratio * (difference + 2 * counts * ratio**2 * np.polyval(_ARTANH_COEFFICIENTS, ratio**2))
        log_ratio = np.where(means > 1e-290 * counts, np.log(counts / means), np.log(counts) - np.log(means))
        deviance = np.where(np.abs(ratio) < 0.1, series, counts * log_ratio - difference)
        stirling_error = np.polyval(_STIRLING_COEFFICIENTS, counts**-2) / counts
        result[is_large] = -deviance - stirling_error - np.log(2 * np.pi * counts) / 2
    return result


def compute_multinomial_log_pmf(counts: Floats, probabilities: Floats) -> Floats:
    """Return the log probability of each row of `counts`, given its sum."""
    totals = counts.sum(axis=-1)
    joint = compute_poisson_log_pmf(counts, totals[..., None] * probabilities).sum(axis=-1)
    return np.minimum(joint - compute_poisson_log_pmf(totals, totals), 0)


def compute_gamma_log_ratio(shape: Any, expected_events: Any, events: Any) -> Floats:
    """Return the log of a Gamma prior's density over its posterior's, at the posterior mean, after `events`.

    `expected_events` is the prior's rate times the posterior mean.
    """
    posterior_shape = shape + events
    log_ratio = compute_poisson_log_pmf(shape, expected_events)
    log_ratio -= compute_poisson_log_pmf(posterior_shape, posterior_shape)
    return np.asarray(log_ratio + (np.log(shape) - np.log(posterior_shape)))


def compute_dirichlet_log_evidence(alphas: Floats, counts: Floats) -> float:
    """Return the log probability of one sequence with these counts, averaged over a Dirichlet prior.

    By Bayes' rule it is likelihood * prior / posterior at any point. The point is the posterior mean.
    """
    posterior, alpha_sum = alphas + counts, alphas.sum()
    total, largest = posterior.sum(), posterior.argmax()
    log_means = np.log(posterior) - np.log(total)
    log_means[largest] = np.log1p(-np.delete(posterior, largest).sum() / total)
    log_ratio = compute_gamma_log_ratio(alphas, posterior * (alpha_sum / total), counts).sum()
    return float(counts @ log_means + log_ratio - compute_gamma_log_ratio(alpha_sum, alpha_sum, counts.sum()))
