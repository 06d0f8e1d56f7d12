"""Priors on a scalar parameter."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from scipy.special import betainc, expit, gammainc

from .._base.observations import convert_sample, convert_trials
from .._base.parameters import check_integer, check_positive
from .._serialization import serializable
from .._stats.log_probabilities import compute_dirichlet_log_evidence, compute_gamma_log_ratio, compute_poisson_log_pmf
from .._typing import Data, Floats, Seed
from ._base import (
    MIN_LOG,
    ArmPrior,
    ByArm,
    broadcast_to_sample,
    compute_interval,
    integrate_probability_greater,
    map_arms,
)
from ._empirical import fit_dirichlet, fit_gamma
from ._samples import NUMBER_TYPES, Support, align_to_series, broadcast_arms, check_exposure


class ScalarPrior(ArmPrior):
    @abstractmethod
    def to_scipy(self) -> Any:
        """Return the prior as a frozen SciPy distribution."""

    @abstractmethod
    def _draw(self, generator: np.random.Generator, shape: tuple[int, ...]) -> Floats: ...

    def _create_marginal(self) -> Any:
        return self.to_scipy()

    def interval(self, confidence: float = 0.95) -> tuple[ByArm, ByArm]:
        """Return the credible interval that leaves equal probability on both sides."""
        return compute_interval(self.to_scipy(), confidence)

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> Floats:
        """Draw values of the parameter, with a last axis over the arms if there are any."""
        return self._draw(*self._prepare_draws(n_samples, random_state))


@serializable
@dataclass(frozen=True, eq=False, repr=False)
class Beta(ScalarPrior):
    """A prior on the probability of success of Bernoulli or binomial trials.

    Parameters
    ----------
    alpha, beta : float or array of shape (n_arms,)
        Above 0. They act as earlier successes and failures.
    arms : array of shape (n_arms,), optional
        The labels of the arms. The default is the labels of a parameter that is a dict or a Series.

    Examples
    --------
    >>> Beta(2, 2).update([1, 1, 0, 1])
    Beta(alpha=5.0, beta=3.0)
    """

    alpha: ByArm = 1.0
    beta: ByArm = 1.0

    _support = Support("Bernoulli", 0, 1, integer_only=True)

    @classmethod
    def fit(cls, successes: Data, trials: Data, sample_weight: Data = None) -> Beta:
        """Estimate the distribution of the probabilities of many units, by empirical Bayes.

        Parameters
        ----------
        successes : array of shape (n_units,)
        trials : int or array of shape (n_units,)
        sample_weight : array of shape (n_units,), optional
            A weight of 2 counts a unit twice.
        """
        successes, trials = broadcast_arms({"successes": successes, "trials": trials})[1:]
        counts, totals = convert_trials(successes, trials, sample_weight)
        return cls(*fit_dirichlet(np.stack([counts.values, totals.values - counts.values], axis=1), counts.weights))

    @property
    def mean(self) -> ByArm:
        """The expected probability."""
        return self.alpha / (self.alpha + self.beta)

    @property
    @map_arms
    def mode(self) -> ByArm:
        """The most probable value. It is an error if the density is flat, or has a peak at each end."""
        alpha, beta = self.alpha, self.beta
        if max(alpha, beta) < 1 or alpha == beta == 1:
            raise ValueError(f"{self} has no unique mode: it {'is flat' if alpha == 1 else 'peaks at both 0 and 1'}.")
        return float(alpha > beta) if min(alpha, beta) < 1 else (alpha - 1) / (alpha + beta - 2)

    def _compute_probability_greater(self, other: ArmPrior) -> float:
        """float64 has too little resolution near 1, so the upper half is integrated in terms of 1 - p."""
        if not isinstance(other, Beta):
            return super()._compute_probability_greater(other)
        mirrored = Beta(self.beta, self.alpha)._integrate_lower_half(Beta(other.beta, other.alpha))
        return self._integrate_lower_half(other) + float(self.to_scipy().sf(0.5)) - mirrored

    def _integrate_lower_half(self, other: Beta) -> float:
        cutoff = 1e-100  # quantiles below it may underflow, but both CDFs are power laws there
        both_below_cutoff = float(self.to_scipy().cdf(cutoff) * other.to_scipy().cdf(cutoff))
        return both_below_cutoff * self.alpha / (self.alpha + other.alpha) + integrate_probability_greater(
            self, other, cutoff, 0.5
        )

    @staticmethod
    def _compute_posterior(sample: Any, *parameters: ByArm) -> tuple[ByArm, ...]:
        alpha, beta = parameters
        return alpha + sample.compute_weighted_sum(), beta + sample.compute_weighted_sum(1 - sample.values)

    def update_counts(self, successes: Data = 0, failures: Data = 0, *, arm: Any = None) -> Beta:
        """Return the posterior after counts of successes and failures: of `arm`, or with an entry for each arm."""
        return self._add_counts(arm, successes=successes, failures=failures)

    def _draw(self, generator: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return generator.beta(self.alpha, self.beta, shape)

    _to_values = staticmethod(expit)

    def _locate_coordinates(self) -> tuple[ByArm, ByArm]:
        return np.log(self.alpha) - np.log(self.beta), np.sqrt(1 / self.alpha + 1 / self.beta)

    def _compute_cdf(self, coordinates: Floats) -> Floats:
        """The upper half is mirrored. Beyond the range of float64, each tail is a power law."""
        is_lower, distances = coordinates < 0, -np.abs(coordinates)
        near, far = np.where(is_lower, self.alpha, self.beta), np.where(is_lower, self.beta, self.alpha)
        tails = betainc(near, far, expit(distances.clip(MIN_LOG))) * np.exp(near * (distances - MIN_LOG).clip(max=0))
        return np.where(is_lower, tails, 1 - tails)

    @map_arms
    def log_evidence(self, x: Data, sample_weight: Data = None) -> ByArm:
        """Return the log probability of a sequence of zeros and ones, averaged over this prior."""
        counts = convert_sample(x, sample_weight, *self._support).count_categories(2)[::-1]
        return compute_dirichlet_log_evidence(np.array([self.alpha, self.beta]), counts)

    def predictive(self, trials: int | None = None) -> Any:
        """Return SciPy's distribution of the next outcome, or of the successes in the next `trials`."""
        check_integer("trials", trials, 0, also=[None])
        return (
            scipy.stats.bernoulli(self.mean) if trials is None else scipy.stats.betabinom(trials, self.alpha, self.beta)
        )

    def to_scipy(self) -> Any:
        """Return the prior as a frozen ``scipy.stats.beta``."""
        return scipy.stats.beta(self.alpha, self.beta)


@serializable
@dataclass(frozen=True, eq=False, repr=False)
class Gamma(ScalarPrior):
    """A prior on the rate of a Poisson distribution.

    Parameters
    ----------
    shape, rate : float or array of shape (n_arms,)
        Above 0. They act as `shape` earlier events in an exposure of `rate`.
    arms : array of shape (n_arms,), optional
        The labels of the arms. The default is the labels of a parameter that is a dict or a Series.

    Examples
    --------
    >>> Gamma(2, 1).update([3, 5]).mean
    3.3333333333333335
    """

    shape: ByArm
    rate: ByArm

    _support = Support("Poisson", 0, integer_only=True)

    @classmethod
    def fit(cls, counts: Data, exposure: Data = 1.0, sample_weight: Data = None) -> Gamma:
        """Estimate the distribution of the rates of many units, by empirical Bayes.

        Parameters
        ----------
        counts : array of shape (n_units,)
        exposure : float or array of shape (n_units,), default=1
        sample_weight : array of shape (n_units,), optional
            A weight of 2 counts a unit twice.
        """
        _, counts, exposure = broadcast_arms({"counts": counts, "exposure": exposure})
        check_exposure(counts, exposure)
        events = convert_sample(counts, sample_weight, *cls._support)
        exposure = convert_sample(exposure, sample_weight, "exposure").values
        return cls(*fit_gamma(*(values[exposure > 0] for values in (events.values, exposure, events.weights))))

    @property
    def mean(self) -> ByArm:
        """The expected rate."""
        return self.shape / self.rate

    @property
    @map_arms
    def mode(self) -> ByArm:
        """The most probable rate, which is 0 if `shape` is at most 1."""
        return max(self.shape - 1, 0) / self.rate

    def _compute_probability_greater(self, other: ArmPrior) -> float:
        if not isinstance(other, Gamma):
            return super()._compute_probability_greater(other)
        return float(betainc(other.shape, self.shape, other.rate / (self.rate + other.rate)))

    @staticmethod
    def _compute_posterior(sample: Any, *parameters: ByArm) -> tuple[ByArm, ...]:
        shape, rate = parameters
        return shape + sample.compute_weighted_sum(), rate + sample.weight_sum

    def update(self, x: Data, sample_weight: Data = None, *, exposure: Data = None, arm: Any = None) -> Gamma:
        """Return the posterior after one count or a sample of counts.

        Parameters
        ----------
        x : int or array of shape (n_samples,)
            If the prior has arms and `arm` is None, an array with a last axis over them, or a dict from their labels.
        sample_weight : array of shape (n_samples,), optional
        exposure : float or array of the shape of `x`, optional
            The time, or other amount, in which each count was observed. The default is 1.
        arm : index, label or array of shape (n_samples,), optional
            The arm of all counts, or of each.
        """
        if exposure is None:
            return super().update(x, sample_weight, arm=arm)
        count = self._find_single_value(x, arm) if isinstance(exposure, NUMBER_TYPES) else None
        if sample_weight is None and count is not None:
            self._resolve_arm(arm)  # `update_counts` would add it to every arm
            return self.update_counts(count, exposure, arm=arm)
        if arm is not None or self.n_arms is None:
            exposure = broadcast_to_sample("exposure", align_to_series(exposure, x), np.shape(x))
        arguments = {"x": x, "sample_weight": sample_weight, "exposure": exposure}
        counts, exposures = (self._convert_sample(arguments, arm, name) for name in ("x", "exposure"))
        check_exposure(counts.values, exposures.values)
        return self.update_counts(counts.compute_weighted_sum(), exposures.compute_weighted_sum())

    def update_counts(self, counts: Data, exposure: Data = 1.0, *, arm: Any = None) -> Gamma:
        """Return the posterior after a total count in a total exposure: of `arm`, or with an entry for each arm."""
        return self._add_counts(arm, check_exposure, counts=counts, exposure=exposure)

    def _draw(self, generator: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return generator.standard_gamma(self.shape, shape) * (1 / self.rate)

    _to_values = staticmethod(np.exp)

    def _locate_coordinates(self) -> tuple[ByArm, ByArm]:
        return np.log(self.mean), 1 / np.sqrt(self.shape)

    def _compute_cdf(self, coordinates: Floats) -> Floats:
        """Below the range of float64, it is a power law."""
        logs = coordinates + np.log(self.rate)
        return gammainc(self.shape, np.exp(logs.clip(MIN_LOG))) * np.exp(self.shape * (logs - MIN_LOG).clip(max=0))

    @map_arms
    def log_evidence(self, x: Data, sample_weight: Data = None, *, exposure: Data = 1.0) -> ByArm:
        """Return the log probability of a sequence of counts, each in its `exposure`, averaged over this prior."""
        counts = convert_sample(x, sample_weight, *self._support)
        exposure = broadcast_to_sample("exposure", align_to_series(exposure, x), np.shape(x))
        exposures = convert_sample(exposure, sample_weight, "exposure", 0)
        check_exposure(counts.values, exposures.values)
        events, total_exposure = counts.compute_weighted_sum(), exposures.compute_weighted_sum()
        if not total_exposure:
            return 0.0
        mean = (self.shape + events) / (self.rate + total_exposure)  # by Bayes' rule, any rate gives the same result
        log_likelihood = counts.compute_weighted_sum(compute_poisson_log_pmf(counts.values, mean * exposures.values))
        return log_likelihood + float(compute_gamma_log_ratio(self.shape, self.rate * mean, events))

    def predictive(self, exposure: float = 1.0) -> Any:
        """Return SciPy's distribution of the count in the next `exposure`: a negative binomial."""
        check_positive("exposure", exposure)
        return scipy.stats.nbinom(self.shape, self.rate / (self.rate + exposure))

    def to_scipy(self) -> Any:
        """Return the prior as a frozen ``scipy.stats.gamma``."""
        return scipy.stats.gamma(self.shape, scale=1 / self.rate)


@serializable
@dataclass(frozen=True, eq=False, repr=False)
class NormalMean(ScalarPrior):
    """A normal prior on the mean of normal observations whose variance is known.

    Parameters
    ----------
    mean, variance : float or array of shape (n_arms,), default=0 and 1
        The parameters of the prior on the unknown mean.
    noise_variance : float or array of shape (n_arms,), default=1
        The known variance of the observations.
    arms : array of shape (n_arms,), optional
        The labels of the arms. The default is the labels of a parameter that is a dict or a Series.

    Examples
    --------
    >>> NormalMean().update([1.0, 2.0, 3.0])
    NormalMean(mean=1.5, variance=0.25, noise_variance=1.0)
    """

    mean: ByArm = 0.0
    variance: ByArm = 1.0
    noise_variance: ByArm = 1.0

    _support = Support("Normal")
    _signed_parameters = ("mean",)

    @property
    def mode(self) -> ByArm:
        """The most probable mean."""
        return self.mean

    @staticmethod
    def _compute_posterior(sample: Any, *parameters: ByArm) -> tuple[ByArm, ...]:
        mean, variance, noise_variance = parameters
        prior_weight, weight_sum = noise_variance / variance, sample.weight_sum
        mean = (prior_weight * mean + weight_sum * sample.compute_moments()[0]) / (prior_weight + weight_sum)
        return mean, noise_variance / (prior_weight + weight_sum), noise_variance

    def _draw(self, generator: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return generator.standard_normal(shape) * self.variance**0.5 + self.mean

    @map_arms
    def log_evidence(self, x: Data, sample_weight: Data = None) -> ByArm:
        """Return the log density of a sample, averaged over this prior."""
        sample, noise = convert_sample(x, sample_weight, "Normal"), self.noise_variance
        n, (mean, scatter) = sample.weight_sum, sample.compute_moments()
        quadratic_form = scatter / noise + n * (mean - self.mean) ** 2 / (noise + n * self.variance)
        return -(n * math.log(2 * math.pi * noise) + math.log1p(n * self.variance / noise) + quadratic_form) / 2

    def predictive(self) -> Any:
        """Return SciPy's distribution of the next observation: a normal."""
        return scipy.stats.norm(self.mean, np.sqrt(self.variance + self.noise_variance))

    def to_scipy(self) -> Any:
        """Return the prior as a frozen ``scipy.stats.norm``."""
        return scipy.stats.norm(self.mean, np.sqrt(self.variance))


@serializable
@dataclass(frozen=True, eq=False, repr=False)
class Pareto(ScalarPrior):
    """A prior on the upper bound of a uniform distribution that starts at 0.

    Parameters
    ----------
    scale, shape : float or array of shape (n_arms,)
        Above 0. They act as the largest of `shape` earlier observations.
    arms : array of shape (n_arms,), optional
        The labels of the arms. The default is the labels of a parameter that is a dict or a Series.

    Examples
    --------
    >>> Pareto(1, 2).update([0.5, 4.0])
    Pareto(scale=4.0, shape=4.0)
    """

    scale: ByArm
    shape: ByArm

    _support = Support("Uniform", 0)

    @property
    @map_arms
    def mean(self) -> ByArm:
        """The expected upper bound, which is infinite if `shape` is at most 1."""
        return self.shape * self.scale / (self.shape - 1) if self.shape > 1 else math.inf

    @property
    def mode(self) -> ByArm:
        """The most probable upper bound."""
        return self.scale

    def _compute_probability_greater(self, other: ArmPrior) -> float:
        if not isinstance(other, Pareto):
            return super()._compute_probability_greater(other)
        if self.scale > other.scale:
            return 1 - other._compute_probability_greater(self)
        return (self.scale / other.scale) ** self.shape * other.shape / (self.shape + other.shape)

    @staticmethod
    def _compute_posterior(sample: Any, *parameters: ByArm) -> tuple[ByArm, ...]:
        scale, shape = parameters
        return sample.compute_max(scale), shape + sample.weight_sum

    def _draw(self, generator: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return (1 - generator.random(shape)) ** (-1 / self.shape) * self.scale

    _to_values = staticmethod(np.exp)

    def _locate_coordinates(self) -> tuple[ByArm, ByArm]:
        return np.log(self.scale) + 1 / self.shape, 1 / self.shape

    def _compute_cdf(self, coordinates: Floats) -> Floats:
        return -np.expm1(self.shape * np.minimum(np.log(self.scale) - coordinates, 0))

    @map_arms
    def log_evidence(self, x: Data, sample_weight: Data = None) -> ByArm:
        """Return the log density of a sample, averaged over this prior."""
        return self.update(x, sample_weight)._compute_log_normalizer() - self._compute_log_normalizer()

    def _compute_log_normalizer(self) -> float:
        return -math.log(self.shape) - self.shape * math.log(self.scale)

    def predictive(self) -> Any:
        """Return SciPy's distribution of the next observation: flat up to `scale`, with a Pareto tail."""
        from ._pareto_predictive import ParetoPredictive  # defining it imports scipy.stats

        return ParetoPredictive(a=0, name="uniform_below_pareto")(self.shape, scale=self.scale)

    def to_scipy(self) -> Any:
        """Return the prior as a frozen ``scipy.stats.pareto``."""
        return scipy.stats.pareto(self.shape, scale=self.scale)
