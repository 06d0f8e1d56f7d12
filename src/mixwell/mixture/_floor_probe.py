"""Deciding whether a component below the variance floor is a tight cluster, or is collapsing onto repeated values.

In one M step they look alike, because small responsibilities of nearby rows give a collapsing component a positive
variance. Trial iterations without the floor separate them: a cluster's variance converges, and the other reaches zero.
"""

import numpy as np

from .._data.partitioned import NumericDataset
from .._stats.covariance.regularization import VarianceFloor
from .._stats.covariance.types import CovarianceType
from .._stats.expectation import ExpectationPass
from .._stats.gaussians import Gaussians, compute_log
from .._stats.moments import Moments
from .._typing import Array, Floats

_MAX_TRIAL_ITERATIONS = 50
_CONVERGED_RATIO = 1.02  # of a variance in consecutive trial iterations
_SIMILAR_RATIO = 4.0


class FloorProbe:
    """Lowers a deferred floor for the tight clusters of one run."""

    def __init__(
        self,
        dataset: NumericDataset,
        covariance_type: CovarianceType,
        expectation: ExpectationPass,
        floor: VarianceFloor,
    ) -> None:
        self.floor, self._covariance_type, self._expectation = floor, covariance_type, expectation
        # A few rows can lie close to a point or a hyperplane by chance.
        min_row_count = 2 * ((dataset.n_features if covariance_type.storage.ndim == 2 else 1) + 2)
        self._min_weight_sum = min_row_count * min(1, dataset.total_weight / dataset.n_rows)
        self._previous: Floats | None = None  # the resolved floor of the last M step
        self._rejected: Floats | None = None
        self._is_resumed = False

    def start_run(self, is_estimated: bool) -> None:
        """`is_estimated` tells whether the initial parameters came from an M step with this floor."""
        self._previous, self._is_resumed = None, not is_estimated or self.floor.resolved_floor is not None

    def review_m_step(self, moments: Moments) -> bool:
        """Lower the floor for the tight clusters of its last call, and return whether there were any.

        To save passes, a variance is tested only if it was similar in the M step before, and has not been rejected.
        Given or clipped initial parameters may already have converged, so their first M step is always tested.
        """
        resolved_floor = self.floor.resolved_floor
        previous = resolved_floor if self._is_resumed else self._previous
        self._previous, self._is_resumed = resolved_floor, False
        if resolved_floor is None or previous is None:
            return False
        is_candidate = _are_similar(resolved_floor, previous, _SIMILAR_RATIO) & self._has_enough_rows(moments)
        if self._rejected is not None:
            is_candidate &= ~_are_similar(resolved_floor, self._rejected, _SIMILAR_RATIO)
        if not is_candidate.any():
            return False
        self._rejected = np.where(is_candidate, resolved_floor, np.inf if self._rejected is None else self._rejected)
        return self._lower(self._run_trial(moments, is_candidate), moments)

    def review_batch(self, running: Moments, batch: Moments, previous_covariances: Floats) -> bool:
        """Like `review_m_step`, for stepwise EM. A batch may be too small for a trial, so earlier results are kept."""
        if (resolved_floor := self.floor.resolved_floor) is None:
            return False
        # The floor varies between batches, so only a variance below half of it is known not to have been clipped.
        previous = self._find_resolved_floor(previous_covariances, running, 0.5)[0]
        is_accepted = _are_similar(resolved_floor, previous, _SIMILAR_RATIO)
        is_accepted |= self._run_trial(batch, (resolved_floor < np.inf) & ~is_accepted) < np.inf
        return self._lower(np.where(is_accepted, resolved_floor, np.inf), running)

    def review_moments(self, moments: Moments, factor: float) -> bool:
        """Lower the floor for the clusters that are below `factor` times it, and return whether there were any."""
        return self._lower(self._run_trial(moments, np.ones((1, 1), bool), factor), moments)

    def _has_enough_rows(self, moments: Moments) -> Array:
        return self._covariance_type.sum_if_tied(moments.weight_sum)[:, None] >= self._min_weight_sum

    def _find_resolved_floor(
        self, covariances: Floats, moments: Moments, factor: float
    ) -> tuple[Floats, Gaussians, VarianceFloor]:
        """Use a copy of the floor, times `factor`. Also return the Gaussians under the lowered copy, and the copy."""
        floor = self.floor.copy_fixed(factor)
        factors = floor(self._covariance_type, covariances, moments)[1]
        log_weights = compute_log(moments.weight_sum / moments.weight_sum.sum())
        resolved_floor = floor.resolved_floor
        if resolved_floor is None:
            resolved_floor = np.full((len(covariances), moments.mean.shape[1]), np.inf)
        return resolved_floor, Gaussians(self._covariance_type, log_weights, moments.mean, factors), floor

    def _run_trial(self, moments: Moments, is_candidate: Array, factor: float = 1) -> Floats:
        """Return the lowest resolved floor of each candidate that converges, and infinity for all others."""
        previous = lowest = accepted = np.full((1, 1), np.inf)
        for _ in range(_MAX_TRIAL_ITERATIONS):
            if not (is_candidate := is_candidate & self._has_enough_rows(moments)).any():
                break
            current, gaussians, floor = self._find_resolved_floor(
                self._covariance_type.estimate(moments), moments, factor
            )
            is_candidate, lowest = is_candidate & (current < np.inf), np.minimum(lowest, current)
            is_converged = is_candidate & _are_similar(current, previous, _CONVERGED_RATIO)
            accepted, is_candidate = np.where(is_converged, lowest, accepted), is_candidate & ~is_converged
            if not is_candidate.any():
                break
            try:
                previous, moments = current, self._expectation.run(gaussians, floor.min_variance)[0]
            except ValueError:  # the scores of a collapsing component may overflow
                break
        return accepted

    def _lower(self, resolved_floor: Floats, moments: Moments) -> bool:
        if resolved_floor.min() == np.inf:
            return False
        covariances = self._covariance_type.estimate(moments)
        self.floor.lower(
            resolved_floor, self._covariance_type.storage.get_variances(covariances, moments.mean.shape[1])
        )
        return True


def _are_similar(left: Floats, right: Floats, max_ratio: float) -> Array:
    """An infinite value is similar to no other."""
    return (left / max_ratio < right) & (right / max_ratio < left)
