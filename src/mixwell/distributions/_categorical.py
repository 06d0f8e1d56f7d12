"""Distributions of categories and of their counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from scipy.special import xlogy

from .._base.gaussian_parameters import check_weights
from .._base.observations import Sample, convert_sample, convert_trials
from .._base.parameters import check_integer, check_number
from .._base.probabilities import CategoryValue, align_counts
from .._data.categories import MAX_CODES
from .._serialization import serializable
from .._stats.log_probabilities import compute_multinomial_log_pmf
from .._typing import Data, Floats
from ..priors import Beta, Dirichlet
from ._base import Distribution, check_prior


@serializable
@dataclass(frozen=True, eq=False)
class Binomial(Distribution):
    """The number of successes in a number of Bernoulli trials.

    Parameters
    ----------
    p : float
        The probability of a success.
    trials : int, or an array with one for each observation

    Examples
    --------
    >>> Binomial.fit([3, 4], trials=10).p
    0.35
    """

    p: float
    trials: Any

    def __post_init__(self) -> None:
        check_number("p", self.p, maximum=1)
        convert_trials(np.zeros(np.shape(self.trials)), self.trials, None)
        self._set_field("trials", np.array(self.trials, np.int64) if np.ndim(self.trials) else int(self.trials))

    @classmethod
    def fit(cls, successes: Data, trials: Data, sample_weight: Data = None, prior: Beta | None = None) -> Binomial:
        """Estimate `p` from one count of successes or several."""
        check_prior(prior, Beta)
        success_counts, trial_counts = convert_trials(successes, trials, sample_weight)
        if prior is not None:
            return cls(
                prior.update_counts(
                    success_counts.compute_weighted_sum(),
                    success_counts.compute_weighted_sum(trial_counts.values - success_counts.values),
                ).mode,
                trials,
            )
        if not trial_counts.check_not_empty().compute_weighted_sum():
            raise ValueError("There are no trials to estimate from.")
        return cls(success_counts.compute_weighted_sum() / trial_counts.compute_weighted_sum(), trials)

    def _convert_sample(self, x: Data, sample_weight: Data) -> Sample:
        return convert_trials(x, self.trials, sample_weight)[0]

    def log_likelihood(self, x: Data, sample_weight: Data = None) -> float:
        """Return the summed log probability of counts of successes."""
        success_counts, trial_counts = convert_trials(x, self.trials, sample_weight)
        counts = np.stack([success_counts.values, trial_counts.values - success_counts.values], axis=1)
        return success_counts.compute_weighted_sum(compute_multinomial_log_pmf(counts, np.array([self.p, 1 - self.p])))

    def to_scipy(self) -> Any:
        """Return the distribution as a frozen ``scipy.stats.binom``."""
        return scipy.stats.binom(self.trials, self.p)


@serializable
@dataclass(frozen=True, eq=False)
class Bernoulli(Distribution):
    """A 1 with probability `p`, and otherwise a 0.

    Examples
    --------
    >>> Bernoulli.fit([1, 1, 1]).p, Bernoulli.fit([1, 1, 1], prior=Beta(2, 2)).p
    (1.0, 0.8)
    """

    p: float

    def __post_init__(self) -> None:
        check_number("p", self.p, maximum=1)

    @classmethod
    def fit(cls, x: Data, sample_weight: Data = None, prior: Beta | None = None) -> Bernoulli:
        """Estimate `p` from zeros and ones."""
        sample = cls(0)._convert_sample(x, sample_weight)
        return cls(Binomial.fit(sample.values, 1, sample.weights, prior).p)

    def _convert_sample(self, x: Data, sample_weight: Data) -> Sample:
        return convert_sample(x, sample_weight, "Bernoulli", 0, 1, integer_only=True)

    def to_scipy(self) -> Any:
        """Return the distribution as a frozen ``scipy.stats.bernoulli``."""
        return scipy.stats.bernoulli(self.p)


@serializable
@dataclass(frozen=True, eq=False)
class Categorical(CategoryValue, Distribution):
    """A code from 0 to ``n_categories - 1``, with one of `probabilities` for each.

    If `probabilities` is a dict or a Series, its labels become `categories`, and samples may hold those.

    Examples
    --------
    >>> Categorical.fit([0, 2, 2, 2]).probabilities.tolist()
    [0.25, 0.0, 0.75]
    """

    probabilities: Floats

    def __post_init__(self) -> None:
        size = self._validate_by_category("probabilities")
        self._set_field("probabilities", check_weights("probabilities", self.probabilities, size))

    @classmethod
    def fit(
        cls, x: Data, sample_weight: Data = None, prior: Dirichlet | None = None, n_categories: int | None = None
    ) -> Categorical:
        """Estimate the probabilities from codes. By default the categories are the prior's, or go up to the largest."""
        check_prior(prior, Dirichlet)
        check_integer("n_categories", n_categories, 1, also=[None])
        if prior is not None:
            if n_categories not in (None, len(prior.alpha)):
                raise ValueError(f"n_categories is {n_categories}, but the prior has {len(prior.alpha)}.")
            return cls(prior.update(x, sample_weight).mode, categories=prior.categories)
        sample = convert_sample(x, sample_weight, "Categorical", 0, (n_categories or MAX_CODES) - 1, integer_only=True)
        return cls(sample.check_not_empty().count_categories(n_categories or 1) / sample.weight_sum)

    def _convert_sample(self, x: Data, sample_weight: Data) -> Sample:
        return self._convert_categories(x, sample_weight, len(self.probabilities))

    def log_likelihood(self, x: Data, sample_weight: Data = None) -> float:
        """Return the summed log probability of codes."""
        return float(
            xlogy(
                self._convert_sample(x, sample_weight).count_categories(len(self.probabilities)), self.probabilities
            ).sum()
        )

    def to_scipy(self) -> Any:
        """Return the distribution as a ``scipy.stats.rv_discrete``."""
        return scipy.stats.rv_discrete(values=(np.arange(len(self.probabilities)), self.probabilities))


@serializable
@dataclass(frozen=True, eq=False)
class Multinomial(CategoryValue, Distribution):
    """A row of counts, one for each category.

    Parameters
    ----------
    probabilities : array of shape (n_categories,), dict or Series
    trials : int, optional
        The sum of a row, if all rows have the same.
    categories : array of shape (n_categories,), optional
        The labels by which counts are matched. The default is the labels of `probabilities`, or codes from 0.

    Examples
    --------
    >>> Multinomial.fit([[3, 1], [0, 4]]).probabilities.tolist()
    [0.375, 0.625]
    """

    probabilities: Floats
    trials: int | None = None

    def __post_init__(self) -> None:
        size = self._validate_by_category("probabilities")
        self._set_field("probabilities", check_weights("probabilities", self.probabilities, size))
        check_integer("trials", self.trials, 0, also=[None])

    @classmethod
    def fit(cls, x: Data, sample_weight: Data = None, prior: Dirichlet | None = None) -> Multinomial:
        """Estimate the probabilities from one row of counts or several."""
        check_prior(prior, Dirichlet)
        x, categories = (
            align_counts(x, None, None) if prior is None else align_counts(x, prior.categories, len(prior.alpha))
        )
        rows = convert_sample(x, sample_weight, "Multinomial", 0, integer_only=True, ndim=2)
        totals, counts = np.unique(rows.values.sum(axis=1)), rows.weights @ rows.values
        if prior is None and not counts.any():
            raise ValueError("Every count is zero: there is nothing to estimate from.")
        probabilities = counts / counts.sum() if prior is None else prior.update_counts(counts).mode
        return cls(probabilities, int(totals[0]) if len(totals) == 1 else None, categories=categories)

    def _convert_sample(self, x: Data, sample_weight: Data) -> Sample:
        x = align_counts(x, self.categories, len(self.probabilities))[0]
        rows = convert_sample(x, sample_weight, "Multinomial", 0, integer_only=True, ndim=2)
        if rows.values.shape[1] != len(self.probabilities):
            raise ValueError(f"x has counts of {rows.values.shape[1]} categories, not {len(self.probabilities)}.")
        return rows

    def log_likelihood(self, x: Data, sample_weight: Data = None) -> float:
        """Return the summed log probability of rows of counts, each given its own sum."""
        rows = self._convert_sample(x, sample_weight)
        return rows.compute_weighted_sum(compute_multinomial_log_pmf(rows.values, self.probabilities))

    def to_scipy(self, trials: int | None = None) -> Any:
        """Return the distribution as a frozen ``scipy.stats.multinomial``, with `trials` or else ``self.trials``."""
        if trials is None and self.trials is None:
            raise ValueError("The rows had different sums, so trials is required: call to_scipy(trials=...).")
        return scipy.stats.multinomial(self.trials if trials is None else trials, self.probabilities)
