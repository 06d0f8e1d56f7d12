"""Stepwise EM (Cappé and Moulines, 2009): running moments in which older batches have decaying weight."""

import numpy as np
from scipy.special import chdtri, rel_entr

from .._stats.moments import Moments
from .._typing import Floats
from ._parameters import MixtureParameters

# The step size decays with this power of the row count. Above 1/2 the noise averages out, and below 1 the batches
# that were scored with poor early parameters are forgotten quickly.
_DECAY_EXPONENT = 0.6
_MIN_DIVERGENCE = 0.02  # in nats
_FALSE_ALARM_PROBABILITY = 0.02  # a false alarm only delays the decay
MAX_BATCH_HISTORY = 1000


def count_effective_rows(n_rows_seen: int, n_parameters: int) -> float:
    """Return how many rows the earlier batches count as, against the next one."""
    return float(min(n_rows_seen, n_parameters * (n_rows_seen / n_parameters) ** _DECAY_EXPONENT))


def update_running_moments(
    running: Moments, n_rows_seen: int, batch: Moments, n_parameters: int, n_batch_rows: int
) -> Moments:
    """Return moments with the total weight of all rows so far, so that a prior counts as it would in one fit.

    The decay is measured in rows and not in batches, so the batch size has little effect. A batch whose proportions
    differ from the running ones is no random sample and cannot stand in for earlier batches, so nothing decays.
    """
    if _have_different_proportions(running.weight_sum, batch.weight_sum, min(n_rows_seen, n_batch_rows)):
        return running.merge(batch)
    merged = running.scale_weights(count_effective_rows(n_rows_seen, n_parameters) / n_rows_seen).merge(batch)
    return merged.scale_weights((running.total_weight + batch.total_weight) / merged.total_weight)


def _have_different_proportions(running: Floats, batch: Floats, n_rows: int) -> bool:
    """A G-test, which also allows for the drift of a converging EM."""
    divergence = float(rel_entr(batch / batch.sum(), running / running.sum() + 1e-6).sum())
    return divergence > _MIN_DIVERGENCE + float(chdtri(len(batch) - 1, _FALSE_ALARM_PROBABILITY)) / (2 * n_rows)


def compute_implied_moments(parameters: MixtureParameters, total_weight: float) -> Moments:
    """Return the moments whose maximum-likelihood estimate is `parameters`, for a model that has none of its own."""
    covariance_type, means = parameters.gaussians.covariance_type, parameters.gaussians.means
    weight_sum, is_matrix = total_weight * parameters.weights, covariance_type.storage.ndim == 2
    if is_matrix:
        scatter = (parameters.covariances.T * covariance_type.sum_if_tied(weight_sum)).T
    else:
        scatter = covariance_type.storage.get_variances(parameters.covariances, means.shape[1]) * weight_sum[:, None]
    noise_weight_sum = 0.0 if (noise := parameters.gaussians.noise) is None else total_weight * noise.weight
    return Moments(
        weight_sum, means, np.ascontiguousarray(scatter), is_matrix and covariance_type.tied, noise_weight_sum
    )
