"""The prior on the probabilities of several categories."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from .._base.observations import convert_sample
from .._base.parameters import check_integer, create_generator
from .._base.probabilities import CategoryValue, align_counts
from .._data.memory import check_sample_memory
from .._serialization import serializable
from .._stats.log_probabilities import compute_dirichlet_log_evidence
from .._typing import Data, Floats, Seed
from ._base import compute_tail_probabilities
from ._empirical import fit_dirichlet
from ._scalar import Beta


@serializable
@dataclass(frozen=True, eq=False)
class Dirichlet(CategoryValue):
    """A prior on the probabilities of a categorical or multinomial distribution.

    Parameters
    ----------
    alpha : array of shape (n_categories,), dict or Series
        Above 0. They act as earlier counts.
    categories : array of shape (n_categories,), optional
        The labels by which samples and counts are matched. The default is the labels of `alpha`, or codes from 0.

    Examples
    --------
    >>> Dirichlet([1, 1, 1]).update([0, 2, 2, 2, 1]).mean.tolist()
    [0.25, 0.25, 0.5]
    """

    alpha: Floats

    def __post_init__(self) -> None:
        self._validate_by_category("alpha")
        if self.alpha.min() <= 0:
            raise ValueError(
                f"Every alpha of a Dirichlet must be above 0, but entry {self.alpha.argmin()} is {self.alpha.min():g}."
            )

    def __repr__(self) -> str:
        labels = "" if self.categories is None else f", categories={self.categories!r}"
        return f"Dirichlet(alpha={self.alpha!r}{labels})"

    @classmethod
    def fit(cls, counts: Data, sample_weight: Data = None) -> Dirichlet:
        """Estimate the distribution of the probabilities of many units, by empirical Bayes.

        Parameters
        ----------
        counts : array or data frame of shape (n_units, n_categories)
            The column names of a data frame become the categories.
        sample_weight : array of shape (n_units,), optional
            A weight of 2 counts a unit twice.
        """
        counts, categories = align_counts(counts, None, None)
        rows = convert_sample(counts, sample_weight, "Multinomial", 0, integer_only=True, ndim=2)
        return cls(fit_dirichlet(rows.values, rows.weights), categories=categories)

    @property
    def mean(self) -> Floats:
        """The expected probabilities."""
        return self.alpha / self.alpha.sum()

    @property
    def mode(self) -> Floats:
        """The most probable probabilities. It is an error if the density is flat, or unbounded at many points."""
        if len(self.alpha) <= 2:
            first = Beta(*self.alpha).mode if len(self.alpha) == 2 else 1.0
            return np.array([first, 1 - first])[: len(self.alpha)]
        if self.alpha.min() < 1 or self.alpha.max() == 1:
            reason = (
                "is flat"
                if self.alpha.min() == 1
                else "is unbounded wherever a category with alpha < 1 has probability 0"
            )
            raise ValueError(f"This Dirichlet has no unique mode: its density {reason}.")
        return (self.alpha - 1) / (self.alpha - 1).sum()

    def update(self, x: Data, sample_weight: Data = None) -> Dirichlet:
        """Return the posterior after a sample of categories, or of their codes from 0."""
        return Dirichlet(self.alpha + self._count_categories(x, sample_weight), categories=self.categories)

    def _count_categories(self, x: Data, sample_weight: Data) -> Floats:
        return self._convert_categories(x, sample_weight, len(self.alpha)).count_categories(len(self.alpha))

    def update_counts(self, counts: Data, sample_weight: Data = None) -> Dirichlet:
        """Return the posterior after one row of counts or several, such as one-hot rows. Labels are matched."""
        counts, categories = align_counts(counts, self.categories, len(self.alpha))
        rows = convert_sample(counts, sample_weight, "Multinomial", 0, ndim=2)
        if rows.values.shape[1] != len(self.alpha):
            raise ValueError(
                f"The counts are of {rows.values.shape[1]} categories, but the prior has {len(self.alpha)}."
            )
        return Dirichlet(self.alpha + rows.weights @ rows.values, categories=categories)

    def log_evidence(self, x: Data, sample_weight: Data = None) -> float:
        """Return the log probability of a sequence of categories, averaged over this prior."""
        return compute_dirichlet_log_evidence(self.alpha, self._count_categories(x, sample_weight))

    def marginal(self, category: Any) -> Beta:
        """Return the prior on the probability of one category, given by its label or its code."""
        is_code = self.categories is None or (isinstance(category, int) and self.categories.dtype.kind not in "iuf")
        index = category if is_code else int(self._count_categories([category], None).argmax())
        if not (isinstance(index, int | np.integer) and -len(self.alpha) <= index < len(self.alpha)):
            raise ValueError(f"There is no category {category!r}. The codes are 0 to {len(self.alpha) - 1}.")
        return Beta(self.alpha[index], np.delete(self.alpha, index).sum())

    def interval(self, confidence: float = 0.95) -> tuple[Floats, Floats]:
        """Return the lower and the upper ends of each category's credible interval."""
        probabilities = np.array(compute_tail_probabilities(confidence))[:, None]
        low, high = (
            scipy.stats.beta.ppf(probabilities, self.alpha, self.alpha.sum() - self.alpha)
            if len(self.alpha) > 1
            else np.ones((2, 1))
        )
        return low, high

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> Floats:
        """Draw rows of probabilities."""
        check_integer("n_samples", n_samples, 1)
        check_sample_memory(n_samples, len(self.alpha))
        return create_generator(random_state).dirichlet(self.alpha, n_samples)

    def predictive(self, trials: int | None = None) -> Any:
        """Return SciPy's distribution of the next category code, or of the counts in the next `trials`."""
        check_integer("trials", trials, 0, also=[None])
        if trials is None:
            return scipy.stats.rv_discrete(values=(np.arange(len(self.alpha)), self.mean))
        return scipy.stats.dirichlet_multinomial(self.alpha, trials)

    def to_scipy(self) -> Any:
        """Return the prior as a frozen ``scipy.stats.dirichlet``."""
        return scipy.stats.dirichlet(self.alpha)
