"""The parameters of a mixture as the algorithms use them."""

from dataclasses import dataclass

from .._stats.covariance.types import CovarianceType
from .._stats.gaussians import Gaussians, UniformNoise, compute_log
from .._stats.moments import Moments
from .._typing import Floats


@dataclass(frozen=True, slots=True)
class MixtureParameters:
    """All arrays are float64, and covariances are stacked as in `CovarianceStorage`."""

    weights: Floats
    covariances: Floats
    gaussians: Gaussians
    moments: Moments | None = None  # those that the M step estimated the parameters from


def create_parameters(
    covariance_type: CovarianceType,
    weights: Floats,
    means: Floats,
    covariances: Floats,
    precisions_cholesky: Floats | None = None,
    moments: Moments | None = None,
    noise: UniformNoise | None = None,
) -> MixtureParameters:
    if precisions_cholesky is None:
        precisions_cholesky = covariance_type.storage.compute_precisions_cholesky(covariances)
    gaussians = Gaussians(covariance_type, compute_log(weights), means, precisions_cholesky, noise)
    return MixtureParameters(weights, covariances, gaussians, moments)
