"""The uniform distribution with an unknown upper bound."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from .._base.observations import Sample, convert_sample
from .._base.parameters import check_number, check_option
from .._serialization import serializable
from .._typing import Data
from ..priors import Pareto
from ._base import Distribution, check_prior


@serializable
@dataclass(frozen=True, eq=False)
class Uniform(Distribution):
    """A uniform distribution from 0 to `high`.

    Examples
    --------
    >>> Uniform.fit([1, 2, 6]).high, Uniform.fit([1, 2, 6], method="unbiased").high
    (6.0, 8.0)
    """

    high: float

    def __post_init__(self) -> None:
        check_number("high", self.high)

    @classmethod
    def fit(cls, x: Data, sample_weight: Data = None, prior: Pareto | None = None, method: str = "mle") -> Uniform:
        """Estimate `high`.

        The `method` "mle" takes the largest value, which is biased low. "unbiased" takes (n + 1) / n times
        that, and "mean" and "median" twice those; they are unbiased too, but far less precise.
        """
        check_prior(prior, Pareto)
        check_option("method", method, ("mle", "unbiased", "mean", "median") if prior is None else ("mle",))
        if prior is not None:
            return cls(prior.update(x, sample_weight).mode)
        sample = cls(0)._convert_sample(x, sample_weight).check_not_empty()
        if method == "mean":
            return cls(2 * sample.compute_weighted_sum() / sample.weight_sum)
        if method == "median":
            order = sample.values.argsort()
            cumulative_weights, half = sample.weights[order].cumsum(), sample.weight_sum / 2
            middle = np.searchsorted(cumulative_weights, [half * (1 - 1e-12), half * (1 + 1e-12)])
            return cls(float(sample.values[order[middle]].sum()))
        return cls(
            float(sample.values.max()) * ((sample.weight_sum + 1) / sample.weight_sum if method == "unbiased" else 1)
        )

    def _convert_sample(self, x: Data, sample_weight: Data) -> Sample:
        return convert_sample(x, sample_weight, "Uniform", 0)

    def to_scipy(self) -> Any:
        """Return the distribution as a frozen ``scipy.stats.uniform``."""
        if self.high == 0:
            raise ValueError("high is 0, so there is no density. Fit with a Pareto prior.")
        return scipy.stats.uniform(0, self.high)
