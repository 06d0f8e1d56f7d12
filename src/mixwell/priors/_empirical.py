"""Empirical Bayes: the prior that maximizes the marginal likelihood of many units, each with its own parameter.

The mean is solved for each concentration, and the concentration is the first root of the profile's derivative. It is at
most the total count: units that vary no more than chance explains give their pooled posterior, and not a point mass.
"""

from collections.abc import Callable

import numpy as np
import scipy
from scipy.special import digamma, zeta

from .._typing import Floats

_MIN_CONCENTRATION = 1e-3
_UNSEEN_COUNT = 0.5  # for a category without observations, since a concentration must be positive
_MAX_NEWTON_STEPS = 100


def _solve_concentration(compute_score: Callable[[float], float], max_concentration: float) -> float | None:
    """Return None if the likelihood still increases at `max_concentration`."""
    low = high = _MIN_CONCENTRATION
    while compute_score(high) > 0:
        if high >= max_concentration:
            return None
        low, high = high, min(10 * high, max_concentration)
    return high if low == high else float(scipy.optimize.brentq(compute_score, low, high, rtol=1e-9))


def _compress_counts(counts: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the distinct positive counts, and the weight of each."""
    values, indices = np.unique(counts[counts > 0], return_inverse=True)
    return values, np.bincount(indices, weights[counts > 0])


def fit_dirichlet(counts: Floats, weights: Floats) -> Floats:
    """Return the concentrations for a matrix with a row for each unit and a column for each category."""
    totals, sums = counts.sum(axis=1), weights @ counts
    if weights.sum() < 2 or totals.max() < 2:
        raise ValueError(
            "An empirical-Bayes fit needs at least 2 units, and one with at least 2 observations. "
            f"Got {weights.sum():g} unit(s), by weight, with at most {totals.max(initial=0):g}."
        )
    total, is_seen = sums.sum(), sums > 0
    pooled = np.where(is_seen, sums, _UNSEEN_COUNT)
    if np.count_nonzero(is_seen) == 1:
        return pooled
    totals, total_weights = _compress_counts(totals, weights)
    compressed = [_compress_counts(column, weights) for column in counts.T[is_seen]]
    values, value_weights = map(np.concatenate, zip(*compressed, strict=True))
    categories = np.arange(len(compressed)).repeat([len(each[0]) for each in compressed])
    means = sums[is_seen] / total

    def compute_score(concentration: float) -> float:
        """Newton's method equalizes the gradient over the categories. Its value is the Lagrange multiplier."""
        nonlocal means
        for _ in range(_MAX_NEWTON_STEPS):
            alpha = concentration * means
            shifted = alpha[categories] + values
            gradient = np.bincount(categories, value_weights * (digamma(shifted) - digamma(alpha)[categories]))
            curvature = np.bincount(categories, value_weights * (zeta(2, alpha)[categories] - zeta(2, shifted)))
            multiplier = (gradient / curvature).sum() / (1 / curvature).sum()
            relative_steps = (gradient - multiplier) / curvature / alpha
            if np.abs(relative_steps).max() < 1e-7:
                break
            means = means * np.maximum(1 + relative_steps, 0.1)
            means /= means.sum()
        return float(multiplier - total_weights @ (digamma(concentration + totals) - digamma(concentration)))

    if (concentration := _solve_concentration(compute_score, total)) is None:
        return pooled
    alpha = pooled * (concentration / total)
    alpha[is_seen] = concentration * means
    return alpha


def fit_gamma(counts: Floats, exposure: Floats, weights: Floats) -> tuple[float, float]:
    """Return the shape and the rate. Each exposure is positive."""
    if weights.sum() < 2:
        raise ValueError(f"An empirical-Bayes fit needs at least 2 units with exposure, but got {weights.sum():g}.")
    total, total_exposure = float(weights @ counts), float(weights @ exposure)
    if not total:
        return _UNSEEN_COUNT, total_exposure
    values, value_weights = _compress_counts(counts, weights)
    exposures, indices = np.unique(exposure, return_inverse=True)
    unit_weights, count_sums = np.bincount(indices, weights), np.bincount(indices, weights * counts)
    mean = total / total_exposure

    def compute_score(shape: float) -> float:
        """The mean's score is convex and decreasing, so Newton's method converges once it is below the root."""
        nonlocal mean
        for _ in range(_MAX_NEWTON_STEPS):
            denominators = shape + mean * exposures
            score = ((count_sums - unit_weights * mean * exposures) / denominators).sum()
            relative_step = score / (mean * exposures * (count_sums + unit_weights * shape) / denominators**2).sum()
            mean *= max(1 + relative_step, 0.1)
            if abs(relative_step) < 1e-9:
                break
        gain = value_weights @ (digamma(shape + values) - digamma(shape))
        return float(gain - unit_weights @ np.log1p(mean * exposures / shape))

    shape = _solve_concentration(compute_score, total)
    return (total, total_exposure) if shape is None else (shape, shape / mean)
