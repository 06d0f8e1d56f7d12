"""The Poisson distribution."""

from dataclasses import dataclass
from typing import Any

import scipy

from .._base.observations import Sample, convert_sample
from .._base.parameters import check_number
from .._serialization import serializable
from .._stats.log_probabilities import compute_poisson_log_pmf
from .._typing import Data
from ..priors import Gamma
from ._base import Distribution, check_prior


@serializable
@dataclass(frozen=True, eq=False)
class Poisson(Distribution):
    """A count of events that occur at a `rate`.

    Examples
    --------
    >>> Poisson.fit([0, 2, 7])
    Poisson(rate=3.0)
    """

    rate: float

    def __post_init__(self) -> None:
        check_number("rate", self.rate)

    @classmethod
    def fit(cls, x: Data, sample_weight: Data = None, prior: Gamma | None = None) -> Poisson:
        """Estimate the rate from counts."""
        check_prior(prior, Gamma)
        if prior is not None:
            return cls(prior.update(x, sample_weight).mode)
        sample = cls(0)._convert_sample(x, sample_weight).check_not_empty()
        return cls(sample.compute_weighted_sum() / sample.weight_sum)

    def _convert_sample(self, x: Data, sample_weight: Data) -> Sample:
        return convert_sample(x, sample_weight, "Poisson", 0, integer_only=True)

    def log_likelihood(self, x: Data, sample_weight: Data = None) -> float:
        """Return the summed log probability of counts."""
        sample = self._convert_sample(x, sample_weight)
        return sample.compute_weighted_sum(compute_poisson_log_pmf(sample.values, self.rate))

    def to_scipy(self) -> Any:
        """Return the distribution as a frozen ``scipy.stats.poisson``."""
        return scipy.stats.poisson(self.rate)
