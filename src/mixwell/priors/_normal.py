"""Priors on the mean and the variance or covariance of normal observations, jointly."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy
from scipy.special import multigammaln

from .._base.gaussian_parameters import check_covariances
from .._base.observations import compute_row_moments
from .._base.parameters import check_integer, create_generator
from .._base.value import Value
from .._data.memory import check_sample_memory
from .._serialization import serializable
from .._stats.covariance.types import COVARIANCE_TYPES
from .._stats.moments import Moments
from .._typing import Data, Floats, Seed
from ._base import ArmPrior, ByArm, compute_interval, compute_tail_probabilities, map_arms
from ._samples import Support


class MeanAndVariance(NamedTuple):
    """One value for each of the two parameters of a normal distribution."""

    mean: Any
    variance: Any


class MeanAndCovariance(NamedTuple):
    """One value for each of the two parameters of a multivariate normal distribution."""

    mean: Any
    covariance: Any


class _StandardizedT:
    """SciPy's multivariate t, on standardized features. SciPy takes very unequal scales for a singular `shape`."""

    def __init__(self, loc: Floats, shape: Floats, df: float) -> None:
        self.loc, self.shape, self.df, self._scales = loc, shape, df, np.sqrt(shape.diagonal())
        self._standard = scipy.stats.multivariate_t(shape=shape / self._scales / self._scales[:, None], df=df)

    def logpdf(self, x: Data) -> Floats:
        return self._standard.logpdf((x - self.loc) / self._scales) - np.log(self._scales).sum()

    def pdf(self, x: Data) -> Floats:
        return np.exp(self.logpdf(x))

    def cdf(self, x: Data) -> Floats:
        return self._standard.cdf((x - self.loc) / self._scales)

    def rvs(self, size: int = 1, random_state: Seed = None) -> Floats:
        return self.loc + self._scales * self._standard.rvs(size, random_state)


@serializable
@dataclass(frozen=True, eq=False)
class NormalInverseWishart(Value):
    """A prior on the mean and the covariance of a multivariate normal distribution.

    The covariance is inverse-Wishart. Given it, the mean is normal about `location`, with that covariance
    divided by `mean_precision`.

    Parameters
    ----------
    location : array of shape (n_features,)
    mean_precision : float
        The weight of `location`, as a number of observations.
    degrees_of_freedom : float
        Above ``n_features - 1``.
    scale : array of shape (n_features, n_features)
        Positive definite. It acts as the scatter of earlier observations.

    Examples
    --------
    >>> NormalInverseWishart([0, 0], 1, 4, np.eye(2)).update([[2, 4]]).mean.mean.tolist()
    [1.0, 2.0]
    """

    location: Floats
    mean_precision: float
    degrees_of_freedom: float
    scale: Floats

    def __post_init__(self) -> None:
        d = self._validate_vector("location")
        self._validate_positive("mean_precision", "degrees_of_freedom")
        if self.degrees_of_freedom <= d - 1:
            raise ValueError(
                f"degrees_of_freedom must be above n_features - 1 = {d - 1}, but is {self.degrees_of_freedom:g}."
            )
        self._set_field("scale", check_covariances("scale", self.scale, COVARIANCE_TYPES["tied"], 1, d)[0][0])

    @property
    def mean(self) -> MeanAndCovariance:
        """The expected mean and covariance. It is an error unless `degrees_of_freedom` exceeds ``n_features + 1``."""
        if (excess := self.degrees_of_freedom - len(self.location) - 1) <= 0:
            raise ValueError("The covariance has no mean unless degrees_of_freedom is above n_features + 1.")
        return MeanAndCovariance(self.location, self.scale / excess)

    @property
    def mode(self) -> MeanAndCovariance:
        """The most probable mean and covariance together."""
        return MeanAndCovariance(self.location, self.scale / (self.degrees_of_freedom + len(self.location) + 2))

    def update(self, X: Data, sample_weight: Data = None) -> NormalInverseWishart:
        """Return the posterior after one row or several."""
        X = np.atleast_2d(X) if np.ndim(X) < 2 else X
        if not np.prod(np.shape(X)) or (sample_weight is not None and not np.any(sample_weight)):
            return self
        moments = compute_row_moments(X, sample_weight)
        if moments.mean.shape[1] != len(self.location):
            raise ValueError(f"X has {moments.mean.shape[1]} features, but the prior is over {len(self.location)}.")
        return self._update_from_moments(moments)

    def _update_from_moments(self, moments: Moments) -> NormalInverseWishart:
        merged = moments.with_prior(self.mean_precision, self.location)
        dof = self.degrees_of_freedom + moments.weight_sum[0]
        return NormalInverseWishart(merged.mean[0], merged.weight_sum[0], dof, self.scale + merged.scatter[0])

    def log_evidence(self, X: Data, sample_weight: Data = None) -> float:
        """Return the log density of rows, averaged over this prior."""
        return self.update(X, sample_weight)._compute_log_normalizer() - self._compute_log_normalizer()

    def _compute_log_normalizer(self) -> float:
        d, dof = len(self.location), self.degrees_of_freedom
        wishart = multigammaln(dof / 2, d) - dof / 2 * (np.linalg.slogdet(self.scale)[1] + d * math.log(math.pi))
        return float(wishart - d / 2 * math.log(self.mean_precision))

    def _create_multivariate_t(self, scale_factor: float) -> Any:
        dof = self.degrees_of_freedom - len(self.location) + 1
        try:
            return scipy.stats.multivariate_t(self.location, self.scale * (scale_factor / dof), dof)
        except np.linalg.LinAlgError:
            return _StandardizedT(self.location, self.scale * (scale_factor / dof), dof)

    def interval(self, confidence: float = 0.95) -> MeanAndVariance:
        """Return the (lower, upper) ends of credible intervals for each feature's mean, and for its variance."""
        probabilities, dof = (
            np.array(compute_tail_probabilities(confidence))[:, None],
            self.degrees_of_freedom - len(self.location) + 1,
        )
        scale_diagonal = self.scale.diagonal()
        means = scipy.stats.t.ppf(
            probabilities, dof, self.location, np.sqrt(scale_diagonal / dof / self.mean_precision)
        )
        return MeanAndVariance(
            tuple(means), tuple(scipy.stats.invgamma.ppf(probabilities, dof / 2, scale=scale_diagonal / 2))
        )

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> MeanAndCovariance:
        """Draw means of shape (n_samples, n_features), and their covariances."""
        check_integer("n_samples", n_samples, 1)
        generator, d = create_generator(random_state), len(self.location)
        check_sample_memory(n_samples, 4 * d * (d + 1))
        wishart = scipy.stats.invwishart(self.degrees_of_freedom, self.scale)
        covariances = np.reshape(wishart.rvs(n_samples, random_state=generator), (n_samples, d, d))
        scales = np.sqrt(self.scale.diagonal())[:, None]
        # A drawn covariance may be numerically singular, so its square root comes from eigh and not from Cholesky.
        eigenvalues, eigenvectors = np.linalg.eigh(covariances / scales / scales.T)
        noise = (
            scales
            * eigenvectors
            @ (np.sqrt(eigenvalues.clip(0)) * generator.standard_normal((n_samples, d)))[:, :, None]
        )
        return MeanAndCovariance(self.location + noise[:, :, 0] / math.sqrt(self.mean_precision), covariances)

    def predictive(self) -> Any:
        """Return SciPy's distribution of the next row: a multivariate t."""
        return self._create_multivariate_t(1 + 1 / self.mean_precision)

    def to_scipy(self) -> MeanAndCovariance:
        """Return the marginals, since SciPy has no joint distribution: a multivariate t and an inverse-Wishart."""
        return MeanAndCovariance(
            self._create_multivariate_t(1 / self.mean_precision),
            scipy.stats.invwishart(self.degrees_of_freedom, self.scale),
        )


@serializable
@dataclass(frozen=True, eq=False, repr=False)
class NormalInverseGamma(ArmPrior):
    """A prior on the mean and the variance of a normal distribution: the normal-inverse-Wishart of one feature.

    Parameters
    ----------
    location : float or array of shape (n_arms,)
    mean_precision : float or array of shape (n_arms,)
        The weight of `location`, as a number of observations.
    shape, scale : float or array of shape (n_arms,)
        The parameters of the variance's inverse-gamma distribution.
    arms : array of shape (n_arms,), optional
        The labels of the arms. The default is the labels of a parameter that is a dict or a Series.

    Examples
    --------
    >>> NormalInverseGamma(0, 1, 2, 1).update([2.0])
    NormalInverseGamma(location=1.0, mean_precision=2.0, shape=2.5, scale=2.0)
    """

    location: ByArm
    mean_precision: ByArm
    shape: ByArm
    scale: ByArm

    _support = Support("Normal")
    _signed_parameters = ("location",)

    @property
    def mean(self) -> MeanAndVariance:
        """The expected mean and variance. The second is infinite if `shape` is at most 1."""
        return MeanAndVariance(self.location, self._compute_expected_variance())

    @map_arms
    def _compute_expected_variance(self) -> ByArm:
        return self.scale / (self.shape - 1) if self.shape > 1 else math.inf

    @property
    def mode(self) -> MeanAndVariance:
        """The most probable mean and variance together."""
        return MeanAndVariance(self.location, self.scale / (self.shape + 1.5))

    @staticmethod
    def _compute_posterior(sample: Any, *parameters: ByArm) -> tuple[ByArm, ...]:
        location, mean_precision, shape, scale = parameters
        weight_sum, (mean, scatter) = sample.weight_sum, sample.compute_moments()
        total_weight, offset = mean_precision + weight_sum, mean - location
        scatter = scatter + mean_precision * (weight_sum / total_weight) * offset * offset
        location = mean_precision / total_weight * location + weight_sum / total_weight * mean
        return location, total_weight, shape + weight_sum / 2, scale + scatter / 2

    @map_arms
    def log_evidence(self, x: Data, sample_weight: Data = None) -> ByArm:
        """Return the log density of a sample, averaged over this prior."""
        return self.update(x, sample_weight)._compute_log_normalizer() - self._compute_log_normalizer()

    def _compute_log_normalizer(self) -> float:
        inverse_gamma = math.lgamma(self.shape) - self.shape * math.log(2 * math.pi * self.scale)
        return float(inverse_gamma - math.log(self.mean_precision) / 2)

    def _create_t(self, scale_factor: ByArm) -> Any:
        return scipy.stats.t(2 * self.shape, self.location, np.sqrt(self.scale / self.shape * scale_factor))

    def _create_marginal(self) -> Any:
        return self._create_t(1 / self.mean_precision)

    def interval(self, confidence: float = 0.95) -> MeanAndVariance:
        """Return the credible intervals of the mean and of the variance."""
        marginals = self._create_marginal(), scipy.stats.invgamma(self.shape, scale=self.scale)
        return MeanAndVariance(*(compute_interval(marginal, confidence) for marginal in marginals))

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> MeanAndVariance:
        """Draw means, and their variances, with a last axis over the arms if there are any."""
        generator, shape = self._prepare_draws(n_samples, random_state)
        variances = self.scale / generator.standard_gamma(self.shape, shape)
        deviations = np.sqrt(variances / self.mean_precision)
        return MeanAndVariance(self.location + deviations * generator.standard_normal(shape), variances)

    def predictive(self) -> Any:
        """Return SciPy's distribution of the next observation: Student's t."""
        return self._create_t(1 + 1 / self.mean_precision)

    def to_scipy(self) -> Any:
        """Return the prior as a frozen ``scipy.stats.normal_inverse_gamma``."""
        return scipy.stats.normal_inverse_gamma(self.location, self.mean_precision, self.shape, self.scale)
