"""The base class of the distributions."""

from abc import ABC, abstractmethod
from typing import Any

from .._base.observations import Sample
from .._base.parameters import make_parameter_error
from .._base.value import Value
from .._typing import Data


def check_prior(prior: Any, *prior_types: type) -> None:
    if prior is not None and not isinstance(prior, prior_types):
        raise make_parameter_error(
            "prior", prior, " or ".join(f"a {prior_type.__name__}" for prior_type in prior_types), [None]
        )
    if n_arms := getattr(prior, "n_arms", None):
        raise ValueError(f"prior has {n_arms} arms, but a fit needs one. Select it with prior[arm].")


class Distribution(Value, ABC):
    @abstractmethod
    def to_scipy(self) -> Any:
        """Return the distribution as a frozen SciPy distribution."""

    @abstractmethod
    def _convert_sample(self, x: Data, sample_weight: Data) -> Sample: ...

    def log_likelihood(self, x: Data, sample_weight: Data = None) -> float:
        """Return the summed log probability, or log density, of a sample."""
        sample, distribution = self._convert_sample(x, sample_weight), self.to_scipy()
        return sample.compute_weighted_sum(
            (distribution.logpmf if hasattr(distribution, "logpmf") else distribution.logpdf)(sample.values)
        )
