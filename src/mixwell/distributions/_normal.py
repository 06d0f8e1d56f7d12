"""Univariate and multivariate normal distributions."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from .._base.gaussian_parameters import check_covariances
from .._base.observations import Sample, compute_row_moments, convert_sample
from .._base.parameters import check_number
from .._base.value import Value
from .._data.conversion import convert_dense
from .._data.partitioned import Partition
from .._kernels import Output
from .._serialization import serializable
from .._stats.covariance.types import COVARIANCE_TYPES
from .._stats.gaussians import Gaussians
from .._stats.scoring import score_gaussians
from .._typing import Data, Floats
from ..priors import NormalInverseGamma, NormalInverseWishart, NormalMean
from ._base import Distribution, check_prior


@serializable
@dataclass(frozen=True, eq=False)
class Normal(Distribution):
    """A normal distribution with a `mean` and a `variance`.

    Examples
    --------
    >>> Normal.fit([1, 3])
    Normal(mean=2.0, variance=1.0)
    """

    mean: float
    variance: float

    def __post_init__(self) -> None:
        self._validate_finite("mean")
        check_number("variance", self.variance)

    @classmethod
    def fit(cls, x: Data, sample_weight: Data = None, prior: NormalMean | NormalInverseGamma | None = None) -> Normal:
        """Estimate the parameters. The variance is the scatter divided by n, or a NormalMean's `noise_variance`."""
        check_prior(prior, NormalMean, NormalInverseGamma)
        if isinstance(prior, NormalMean):
            return cls(prior.update(x, sample_weight).mode, prior.noise_variance)
        if prior is not None:
            return cls(*prior.update(x, sample_weight).mode)
        sample = convert_sample(x, sample_weight, "Normal").check_not_empty()
        mean, scatter = sample.compute_moments()
        return cls(mean, scatter / sample.weight_sum)

    def _convert_sample(self, x: Data, sample_weight: Data) -> Sample:
        return convert_sample(x, sample_weight, "Normal")

    def to_scipy(self) -> Any:
        """Return the distribution as a frozen ``scipy.stats.norm``."""
        if self.variance == 0:
            raise ValueError("The variance is 0, so there is no density. Fit with a NormalInverseGamma prior.")
        return scipy.stats.norm(self.mean, math.sqrt(self.variance))


@serializable
@dataclass(frozen=True, eq=False)
class MultivariateNormal(Value):
    """A normal distribution of rows, with a `mean` vector and a `covariance` matrix.

    Examples
    --------
    >>> MultivariateNormal.fit([[0, 0], [2, 0], [0, 4], [2, 4]]).covariance.tolist()
    [[1.0, 0.0], [0.0, 4.0]]
    """

    mean: Floats
    covariance: Floats

    def __post_init__(self) -> None:
        self._validate_finite("covariance", (self._validate_vector("mean"),) * 2)

    @classmethod
    def fit(cls, X: Data, sample_weight: Data = None, prior: NormalInverseWishart | None = None) -> MultivariateNormal:
        """Estimate the parameters from rows. The covariance is the scatter divided by n, and may be singular."""
        check_prior(prior, NormalInverseWishart)
        if prior is not None:
            return cls(*prior.update(X, sample_weight).mode)
        moments = compute_row_moments(X, sample_weight)
        return cls(moments.mean[0], moments.scatter[0] / moments.weight_sum[0])

    def _to_gaussians(self) -> Gaussians:
        factors = check_covariances("covariance", self.covariance, COVARIANCE_TYPES["tied"], 1, len(self.mean))[1]
        return Gaussians(COVARIANCE_TYPES["full"], np.zeros(1), self.mean[None], factors)

    def log_likelihood(self, X: Data, sample_weight: Data = None) -> float:
        """Return the summed log density of rows."""
        dataset = Partition(np.atleast_2d(X) if np.ndim(X) < 2 else X, None, sample_weight, None).convert(convert_dense)
        if dataset.n_features != len(self.mean):
            raise ValueError(f"X has {dataset.n_features} features, but the distribution has {len(self.mean)}.")
        return score_gaussians(
            dataset, self._to_gaussians(), Output.NOTHING, dataset.dtype, use_float32=False
        ).log_likelihood

    def to_scipy(self) -> Any:
        """Return the distribution as a frozen ``scipy.stats.multivariate_normal``."""
        self._to_gaussians()
        return scipy.stats.multivariate_normal(
            self.mean, scipy.stats.Covariance.from_cholesky(np.linalg.cholesky(self.covariance))
        )
