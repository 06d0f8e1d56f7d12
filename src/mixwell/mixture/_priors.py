"""A normal-inverse-Wishart prior on each component, for every covariance type."""

import math

import numpy as np
from scipy.special import multigammaln

from .._stats.covariance.regularization import VarianceFloor
from .._stats.covariance.types import CovarianceType
from .._stats.gaussians import HALF_LOG_TWO_PI, Gaussians
from .._stats.moments import Moments
from .._typing import Floats
from ..priors import NormalInverseWishart

_WEAK_MEAN_PRECISION = 0.01


class ComponentPrior:
    """The density is evaluated on the covariances that the type allows. Tied components share one inverse-Wishart.

    If `prior` is None, a weak prior is scaled to the moments of the first M step.
    """

    def __init__(self, covariance_type: CovarianceType, k: int, prior: NormalInverseWishart | None) -> None:
        self._covariance_type, self._k, self._is_initialized = covariance_type, k, prior is not None
        if prior is not None:
            scale, log_determinant = (
                covariance_type.select_scatter_entries(prior.scale),
                np.linalg.slogdet(prior.scale)[1],
            )
            self._set_parameters(
                prior.location, prior.mean_precision, prior.degrees_of_freedom, scale, log_determinant, len(scale)
            )

    def _set_parameters(
        self,
        location: Floats,
        mean_precision: float,
        degrees_of_freedom: float,
        scale: Floats,
        log_determinant: float,
        block_size: int,
    ) -> None:
        """Each block of `block_size` features has its own inverse-Wishart distribution."""
        d, k, n_covariances = len(location), self._k, 1 if self._covariance_type.tied else self._k
        self._location, self._mean_precision, self._scale, self._is_initialized = location, mean_precision, scale, True
        self.pseudocount = degrees_of_freedom + block_size + 1 + k // n_covariances  # in rows
        log_wishart_normalizer = degrees_of_freedom / 2 * (
            log_determinant - d * math.log(2)
        ) - d / block_size * multigammaln(degrees_of_freedom / 2, block_size)
        self._log_normalizer = n_covariances * log_wishart_normalizer + k * d * (
            math.log(mean_precision) / 2 - HALF_LOG_TWO_PI
        )

    def _scale_to_moments(self, moments: Moments) -> None:
        """Expect the within-component variance as the covariance, and leave the means almost unconstrained."""
        covariance_type, d = self._covariance_type, moments.mean.shape[1]
        within_variance = VarianceFloor(np.dtype(np.float64), d).compute_within_variance(covariance_type, moments)
        mean_precision = _WEAK_MEAN_PRECISION * float(
            (within_variance / np.maximum(moments.compute_total_variance(), within_variance)).min()
        )
        block_size = d if covariance_type.storage.ndim == 2 else 1
        scale = np.diag(within_variance) if covariance_type.storage.ndim == 2 else within_variance
        self._set_parameters(
            moments.merge_groups().mean[0],
            mean_precision,
            block_size + 2,
            scale,
            np.log(within_variance).sum(),
            block_size,
        )

    def compute_posterior_mode(self, moments: Moments) -> tuple[Floats, Floats]:
        """Return the means and the covariances that maximize the posterior."""
        if not self._is_initialized:
            self._scale_to_moments(moments)
        covariance_type, merged = self._covariance_type, moments.with_prior(self._mean_precision, self._location)
        scatter = covariance_type.sum_if_tied(merged.scatter) + self._scale
        return merged.mean, covariance_type.storage.from_scatter(
            (scatter.T / (covariance_type.sum_if_tied(moments.weight_sum) + self.pseudocount)).T
        )

    def compute_log_density(self, gaussians: Gaussians) -> float:
        covariance_type, k = self._covariance_type, self._k
        scatters = np.broadcast_to(self._scale / (k if covariance_type.tied else 1), (k, *self._scale.shape))
        squared_distances = gaussians.sum_squared_distances(
            Moments(np.full(k, self._mean_precision), self._location[None], scatters)
        )
        log_determinant = covariance_type.storage.compute_log_determinants(
            gaussians.precisions_cholesky, len(self._location)
        ).sum()
        return float(self._log_normalizer + self.pseudocount * log_determinant - squared_distances / 2)
