"""M steps: from the moments of the responsibilities to new parameters, and the objective that they increase."""

from abc import ABC, abstractmethod

from scipy.special import gammaln

from .._stats.covariance.constraints import apply_constraint
from .._stats.covariance.regularization import Regularizer
from .._stats.covariance.types import CovarianceType
from .._stats.gaussians import Gaussians
from .._stats.moments import Moments
from .._typing import Floats
from ._noise import add_noise
from ._parameters import MixtureParameters, create_parameters
from ._priors import ComponentPrior


class MStep(ABC):
    """Each run needs its own instance, because the regularizer adapts during a run."""

    def __init__(self, covariance_type: CovarianceType, regularizer: Regularizer) -> None:
        self.covariance_type, self.regularizer = covariance_type, regularizer

    @abstractmethod
    def estimate_parameters(self, moments: Moments, previous: Gaussians | None = None) -> MixtureParameters:
        """`previous` is the input of the E step that computed `moments`, from which an iterative estimate starts."""

    @abstractmethod
    def compute_objective(self, log_likelihood: float, before: Gaussians, after: MixtureParameters) -> float:
        """Return the objective, summed over rows, of the iteration from `before` to `after`."""


class PosteriorModeMStep(MStep):
    """Estimates the posterior mode, which without priors is the maximum-likelihood estimate."""

    def __init__(
        self,
        covariance_type: CovarianceType,
        regularizer: Regularizer,
        prior: ComponentPrior | None,
        concentration: Floats | None,
        noise_bounds: Floats | None = None,
    ) -> None:
        """`concentration` is that of the Dirichlet prior on the Gaussians' weights."""
        super().__init__(covariance_type, regularizer)
        self._prior, self._concentration, self._noise_bounds = prior, concentration, noise_bounds

    def estimate_parameters(self, moments: Moments, previous: Gaussians | None = None) -> MixtureParameters:
        covariance_type = self.covariance_type
        counts = moments.weight_sum if self._concentration is None else moments.weight_sum + (self._concentration - 1)
        if self._prior is None:
            means, covariances = moments.mean, covariance_type.estimate(moments)
        else:
            means, covariances = self._prior.compute_posterior_mode(moments)
        covariances, factors = self.regularizer(covariance_type, covariances, moments)
        if covariance_type.is_constrained:
            weights = moments.weight_sum + (0 if self._prior is None else self._prior.pseudocount)
            previous_factors = None if previous is None else previous.precisions_cholesky
            covariances, factors = apply_constraint(covariance_type, covariances, weights, previous_factors)
        parameters = create_parameters(covariance_type, counts / counts.sum(), means, covariances, factors, moments)
        if self._noise_bounds is None or not moments.noise_weight_sum:
            return parameters
        total = counts.sum() + moments.noise_weight_sum
        gaussians = add_noise(parameters.gaussians, moments.noise_weight_sum / total, self._noise_bounds)
        return MixtureParameters(counts / total, covariances, gaussians, moments)

    def compute_objective(self, log_likelihood: float, before: Gaussians, after: MixtureParameters) -> float:
        """Return the unnormalized log posterior of `before`."""
        total = log_likelihood if self._prior is None else log_likelihood + self._prior.compute_log_density(before)
        if (alpha := self._concentration) is not None:
            log_normalizer = gammaln(alpha.sum()) - gammaln(alpha).sum()
            total += log_normalizer + (alpha - 1)[alpha > 1] @ before.log_weights[alpha > 1]
        return float(total)
