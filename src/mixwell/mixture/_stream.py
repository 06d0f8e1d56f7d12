"""Streams whose batches are not random samples: a batch with a new cluster gets components that others give up."""

import numpy as np
from scipy.special import chdtri, xlogy

from .._base.parameters import create_generator
from .._data.partitioned import NumericDataset
from .._kernels import Scatter
from .._stats.covariance.types import CovarianceType
from .._stats.moments import Moments, concatenate_moments
from .._typing import Array, Floats, Seed
from ._parameters import MixtureParameters
from ._race import Race
from ._race.trials import count_min_rows

_MIN_NEW_ROWS = 3  # fewer may be typing errors
_FALSE_ALARM_PROBABILITY = 1e-6
_MIN_DISTANCE_RATIO = 1.5  # of the batch's mean squared Mahalanobis distance to its expectation
_MIN_GAIN = 0.1  # in nats for each row of the batch


def has_new_cluster(dataset: NumericDataset, before: MixtureParameters, batch: Moments, n_rows_seen: int) -> bool:
    """Whether the rows of a batch are much farther from their components than rows of the model would be."""
    (k, d), n_rows = batch.mean.shape, dataset.n_rows
    if k == 1 or n_rows < _MIN_NEW_ROWS:
        return False
    gaussians = before.gaussians
    mean_distance = gaussians.sum_squared_distances(batch) / dataset.total_weight
    threshold = max(chdtri(n_rows * d, _FALSE_ALARM_PROBABILITY) / n_rows, d + min(d, 8) * (_MIN_DISTANCE_RATIO - 1))
    # New rows are farther than the rows that a component was fitted to.
    n_parameters = gaussians.covariance_type.count_mixture_parameters(k, d)
    return bool(mean_distance > threshold + 2 * n_parameters / n_rows_seen)


def recluster_stream(
    dataset: NumericDataset, covariance_type: CovarianceType, running: Moments, batch: Moments, random_state: Seed
) -> Moments | None:
    """Fit a mixture to the batch alone, and merge its components and the running ones into as many as before.

    Returns None if that is no better than adding `batch`, the moments of the responsibilities, to `running`.
    """
    k, d = running.mean.shape
    n_new = int(np.clip(dataset.n_rows // (4 * count_min_rows(covariance_type.unconstrained, d)), 1, k))
    race = Race(dataset, n_new, create_generator(random_state))
    if race.sample.known is not None:
        return None
    new = race.find_moments(n_new, covariance_type, Scatter.MATRICES if running.pooled else None)
    old = _separate_scatters(running)
    merger = _Merger(old, dataset.total_weight / dataset.n_rows)
    clusters = merger.reduce(old, new)
    plain = old.merge(_separate_scatters(batch))
    if merger.compute_losses(plain).sum() - merger.compute_losses(clusters).sum() < _MIN_GAIN * dataset.total_weight:
        return None
    return clusters.convert_scatter(Scatter.POOLED) if running.pooled else clusters


def _separate_scatters(moments: Moments) -> Moments:
    """Divide a pooled scatter among the components."""
    if not moments.pooled:
        return moments
    fractions = moments.weight_sum / moments.weight_sum.sum()
    return Moments(moments.weight_sum, moments.mean, fractions[:, None, None] * moments.scatter)


def _select(moments: Moments, indices: list[int] | Array) -> Moments:
    return Moments(moments.weight_sum[indices], moments.mean[indices], moments.scatter[indices])


class _Merger:
    """Merges clusters greedily by their classification likelihood, which favors joining the parts of one cluster."""

    def __init__(self, running: Moments, row_weight: float) -> None:
        d = running.mean.shape[1]
        variances = running.scatter_diagonal.sum(axis=0) / running.weight_sum.sum()
        variances = np.where(variances > 0, variances, variances.max() or 1)
        # A few rows of the typical variance keep the covariance of a small cluster positive definite.
        self._row_weight, self._prior_weight = row_weight, row_weight * (d if running.scatter.ndim == 3 else 1)
        self._prior_scatter = self._prior_weight * (np.diag(variances) if running.scatter.ndim == 3 else variances)

    def compute_losses(self, clusters: Moments) -> Floats:
        """Return each cluster's negative classification log-likelihood, up to terms that no merge changes."""
        weight_sum = clusters.weight_sum
        covariances = ((clusters.scatter + self._prior_scatter).T / (weight_sum + self._prior_weight)).T
        is_matrix = covariances.ndim == 3
        log_determinants = np.linalg.slogdet(covariances)[1] if is_matrix else np.log(covariances).sum(axis=1)
        return np.asarray(weight_sum * log_determinants / 2 - xlogy(weight_sum, weight_sum))

    def reduce(self, old: Moments, new: Moments) -> Moments:
        """Return as many clusters as `old` has. Those that remain of it keep their indices."""
        k = len(old.weight_sum)
        clusters = concatenate_moments([old, new])
        size = len(clusters.weight_sum)
        costs, losses, is_active = np.full((size, size), np.inf), self.compute_losses(clusters), np.ones(size, bool)

        def update_costs(index: int, others: Array) -> None:
            merged = _select(clusters, others).merge(_select(clusters, [index] * len(others)))
            costs[index, others] = costs[others, index] = self.compute_losses(merged) - losses[others] - losses[index]

        for index in range(1, size):
            update_costs(index, np.arange(index))
        for _ in range(size - k):
            is_small = is_active & (clusters.weight_sum < (_MIN_NEW_ROWS - 0.5) * self._row_weight)
            allowed = np.where(is_small[:, None], costs, np.inf) if is_small.any() else costs
            pair = sorted(map(int, np.unravel_index(allowed.argmin(), costs.shape)))
            if pair[1] < k and clusters.weight_sum[pair[1]] > clusters.weight_sum[pair[0]]:
                pair.reverse()
            kept, removed = pair
            merged = _select(clusters, [kept]).merge(_select(clusters, [removed]))
            clusters.weight_sum[kept], clusters.mean[kept] = merged.weight_sum[0], merged.mean[0]
            clusters.scatter[kept], losses[kept] = merged.scatter[0], self.compute_losses(merged)[0]
            is_active[removed], costs[removed], costs[:, removed] = False, np.inf, np.inf
            update_costs(kept, np.flatnonzero(is_active & (np.arange(size) != kept)))
        indices = np.arange(k)
        indices[~is_active[:k]] = k + np.flatnonzero(is_active[k:])
        return _select(clusters, indices)
