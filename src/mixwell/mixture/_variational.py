"""The variational M step (Bishop, Pattern Recognition and Machine Learning, 10.2), in scikit-learn's conventions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaln, digamma, gammaln

from .._stats.covariance.regularization import Regularizer, Ridge
from .._stats.covariance.types import CovarianceType
from .._stats.gaussians import Gaussians
from .._stats.moments import Moments
from .._typing import Floats
from ._m_step import MStep
from ._parameters import MixtureParameters

# The parameters of a Dirichlet distribution, or the two parameters of each stick's beta distribution.
type Concentration = Floats | tuple[Floats, Floats]


@dataclass(frozen=True, slots=True)
class VariationalPrior:
    stick_breaking: bool
    concentration: float
    mean_precision: float
    mean: Floats
    degrees_of_freedom: float
    covariance: Floats  # a stack of one
    is_mean_precision_auto: bool = False
    is_covariance_auto: bool = False

    def compute_posterior(
        self, covariance_type: CovarianceType, weight_sum: Floats
    ) -> tuple[Concentration, Floats, Floats]:
        """Return the weights' concentration, the means' precision and the covariances' degrees of freedom."""
        concentration: Concentration = self.concentration + weight_sum
        if self.stick_breaking:
            concentration = 1 + weight_sum, self.concentration + sum_following(weight_sum)
        degrees_of_freedom = self.degrees_of_freedom + _average_if_tied(covariance_type, weight_sum, len(weight_sum))
        return concentration, self.mean_precision + weight_sum, degrees_of_freedom


def sum_following(values: Floats) -> Floats:
    """Return for each entry the sum of all later ones."""
    return np.append(values[:0:-1].cumsum()[::-1], 0)


def _average_if_tied(covariance_type: CovarianceType, values: Floats, k: int) -> Floats:
    """scikit-learn gives a tied covariance the evidence of an average component."""
    return covariance_type.sum_if_tied(values) / k if covariance_type.tied else values


def compute_expected_weights(concentration: Concentration) -> Floats:
    if isinstance(concentration, tuple):
        alpha, beta = concentration
        concentration = alpha / (alpha + beta) * np.append(1, (beta / (alpha + beta)).cumprod()[:-1])
    return concentration / concentration.sum()


def compute_expected_log_weights(concentration: Concentration) -> Floats:
    if not isinstance(concentration, tuple):
        return digamma(concentration) - digamma(concentration.sum())
    alpha, beta = concentration
    digamma_total = digamma(alpha + beta)
    return digamma(alpha) - digamma_total + np.append(0, (digamma(beta) - digamma_total).cumsum()[:-1])


def compute_log_penalties(mean_precision: Floats, degrees_of_freedom: Any, d: int) -> Floats:
    """Return each component's expected log density, minus its log density at the expected mean and precision."""
    log_determinant = digamma((degrees_of_freedom - np.arange(d)[:, None]) / 2).sum(axis=0)
    return (log_determinant + d * np.log(2 / degrees_of_freedom) - d / mean_precision) / 2


class VariationalMStep(MStep):
    def __init__(
        self,
        covariance_type: CovarianceType,
        regularizer: Regularizer,
        get_prior: Callable[[Moments], VariationalPrior],
    ) -> None:
        """`get_prior` takes moments, because the "auto" priors depend on those of the first M step."""
        super().__init__(covariance_type, regularizer)
        self._get_prior = get_prior
        self.race_winner: Moments | None = None  # set by the initialization, for a second run under the final priors

    def estimate_parameters(self, moments: Moments, previous: Gaussians | None = None) -> MixtureParameters:
        covariance_type, prior, (k, d) = self.covariance_type, self._get_prior(moments), moments.mean.shape
        storage, regularizer = covariance_type.storage, self.regularizer
        concentration, mean_precision, degrees_of_freedom = prior.compute_posterior(covariance_type, moments.weight_sum)
        merged = moments.with_prior(prior.mean_precision, prior.mean)
        scale = prior.covariance + storage.from_scatter(_average_if_tied(covariance_type, merged.scatter, k))
        if isinstance(regularizer, Ridge):  # as in scikit-learn, it is added for each row, and not to the prior
            ridges = np.outer(_average_if_tied(covariance_type, moments.weight_sum, k), np.full(d, regularizer.amount))
            scale, regularizer = scale + storage.from_variances(ridges), Ridge(0, d)
        covariances, precisions_cholesky = regularizer(covariance_type, (scale.T / degrees_of_freedom).T, moments)
        log_weights = compute_expected_log_weights(concentration)
        log_weights += compute_log_penalties(mean_precision, degrees_of_freedom, d)
        gaussians = Gaussians(covariance_type, log_weights, merged.mean, precisions_cholesky)
        return MixtureParameters(compute_expected_weights(concentration), covariances, gaussians, moments)

    def compute_objective(self, log_likelihood: float, before: Gaussians, after: MixtureParameters) -> float:
        """Return the evidence lower bound after the iteration, up to a constant."""
        assert after.moments is not None
        covariance_type, weight_sum, (k, d) = self.covariance_type, after.moments.weight_sum, before.means.shape
        # The entropy of the responsibilities is the log-likelihood minus their weighted sum of log densities.
        entropy = (
            log_likelihood
            - weight_sum[weight_sum > 0] @ before.compute_log_constants()[weight_sum > 0]
            + before.sum_squared_distances(after.moments) / 2
        )
        prior = self._get_prior(after.moments)
        concentration, mean_precision, degrees_of_freedom = prior.compute_posterior(covariance_type, weight_sum)
        log_determinants = covariance_type.storage.compute_log_determinants(after.gaussians.precisions_cholesky, d)
        log_determinants = log_determinants - d / 2 * np.log(degrees_of_freedom)
        wishart_terms = degrees_of_freedom * (log_determinants + d / 2 * math.log(2))
        wishart_terms += gammaln((degrees_of_freedom - np.arange(d)[:, None]) / 2).sum(axis=0)
        if isinstance(concentration, tuple):
            weight_term = betaln(*concentration).sum()
        else:
            weight_term = gammaln(concentration).sum() - gammaln(concentration.sum())
        wishart_term = wishart_terms.sum() * (k if covariance_type.tied else 1)
        return float(entropy + wishart_term + weight_term - d / 2 * np.log(mean_precision).sum())
