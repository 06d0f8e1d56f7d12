"""Keeps a compact, well-separated cluster that has too few rows for a covariance matrix of its own.

A race ranks such a solution as degenerate, or penalizes it for overfitting. With the pooled covariance of the other
clusters in place of its own, its likelihood can be compared with the winner's.
"""

from dataclasses import replace

import numpy as np

from ..._kernels import Rows
from ..._typing import Array, Floats
from .trials import Trial, TrialRunner, count_min_rows

_MIN_CLUSTER_ROWS = 4  # fewer are outliers
_MAX_ROW_SURPLUS = 4  # of a small cluster, relative to the rows that make a covariance regular
_MIN_DISTANCE = 8  # Mahalanobis, from its mean to every other
_WEIGHT_TOLERANCE = 0.02  # relative


def find_small_cluster_trial(
    runner: TrialRunner, complete_rows: Rows, partitions: list[Array], winner: Trial
) -> Trial | None:
    """Return the start of the best of `partitions` with such a cluster, if its score is above that of `winner`."""
    covariance_type, (k, d) = runner.covariance_type, winner.moments.mean.shape
    if covariance_type.tied or covariance_type.storage.ndim != 2 or runner.sample.known is not None:
        return None
    best, best_score = None, winner.score
    for labels in {id(each): each for each in partitions}.values():
        row_counts = np.bincount(labels, minlength=k)
        is_small: Array = row_counts < min(_MAX_ROW_SURPLUS * count_min_rows(covariance_type, d), int(row_counts.max()))
        if not is_small.any() or row_counts.min() < _MIN_CLUSTER_ROWS:
            continue
        moments = runner.create_trial(complete_rows, labels, k).moments
        weight_sum, scatter = moments.weight_sum, moments.scatter.copy()
        pooled = scatter[~is_small].sum(axis=0) / weight_sum[~is_small].sum()
        is_small &= _find_separated_means(moments.mean, pooled + np.diag(runner.floor.min_variance))
        weight_differences = np.abs(weight_sum[:, None] - winner.moments.weight_sum).min(axis=1)
        if not (is_small & (weight_differences > _WEIGHT_TOLERANCE * weight_sum)).any():  # the winner has them all
            continue
        scatter[is_small] = weight_sum[is_small, None, None] * pooled
        scored = runner.advance(start := Trial(replace(moments, scatter=scatter)), 0, 1)
        if scored.packed is None or scored.is_degenerate[~is_small].any():
            continue
        # Each parameter of a covariance that is not estimated would have added half a nat by overfitting.
        score = scored.fit - runner.estimate_overfitting(row_counts[~is_small]) + is_small.sum() * d * (d + 1) / 4
        if score > best_score:
            best, best_score = start, score
    return best


def _find_separated_means(means: Floats, covariance: Floats) -> Array:
    """Return whether each mean is at least `_MIN_DISTANCE` from all others."""
    scales = np.sqrt(covariance.diagonal())
    variances, axes = np.linalg.eigh(covariance / scales / scales[:, None])
    whitened = (means - means[0]) / scales @ axes / np.sqrt(variances.clip(min=1e-10))
    squared_distances = np.square(whitened[:, None] - whitened).sum(axis=2)
    return np.count_nonzero(squared_distances < _MIN_DISTANCE**2, axis=1) == 1
