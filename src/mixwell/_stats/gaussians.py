"""Weighted Gaussians: the components of a mixture, or the classes of a Gaussian classifier."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._kernels import Output, PackedGaussians, Whitening, get_instruction_set
from .._typing import Floats
from .covariance.types import CovarianceType
from .moments import Moments

HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
_RELATIVE_OUTPUTS = Output.LABELS, Output.PROBABILITIES, Output.LOG_PROBABILITIES
_MAX_CACHED_VALUES = 1 << 21  # of the Cholesky factors; a larger model is packed for each call, to save memory


@dataclass(frozen=True, slots=True)
class UniformNoise:
    """A mixture's component for outliers. Its density is that of a uniform draw within `bounds`, also beyond them."""

    weight: float
    bounds: Floats  # the lower and the upper limit of each column, as two rows

    @property
    def log_weight(self) -> float:
        return math.log(self.weight) if self.weight else -math.inf

    @property
    def log_widths(self) -> Floats:
        return np.log(self.bounds[1] - self.bounds[0])

    def draw_rows(self, count: int, generator: np.random.Generator) -> Floats:
        return generator.uniform(self.bounds[0], self.bounds[1], (count, self.bounds.shape[1]))


@dataclass(frozen=True, slots=True)
class Gaussians:
    covariance_type: CovarianceType
    log_weights: Floats
    means: Floats
    precisions_cholesky: Floats  # stacked as in `CovarianceStorage`; full ones may be float32 if only used to score
    noise: UniformNoise | None = None  # has the weight that `log_weights` leave. The kernels' passes ignore it

    def count_parameters(self) -> int:
        return self.covariance_type.count_mixture_parameters(
            len(self.means), self.means.shape[1], has_noise=self.noise is not None
        )

    def compute_log_constants(self, use_float64: bool = True) -> Floats:
        """Return each component's weighted log density at its mean, for the factors as the kernel rounds them."""
        d = self.means.shape[1]
        return self.log_weights + (
            self.covariance_type.storage.compute_log_determinants(self.precisions_cholesky, d, use_float64)
            - d * HALF_LOG_TWO_PI
        )

    def select_precisions_cholesky(self, output: Output) -> Floats:
        """Return the factors for `output`. One that only compares components omits the terms that they share."""
        return self._zero_shared_columns() if output in _RELATIVE_OUTPUTS else self.precisions_cholesky

    def pack(
        self, use_float64: bool, allow_nan: bool = False, output: Output = Output.NOTHING, n_threads: int = 1
    ) -> PackedGaussians:
        covariance_type, precisions_cholesky = (
            self.covariance_type,
            self.precisions_cholesky if allow_nan else self.select_precisions_cholesky(output),
        )
        if covariance_type.tied and covariance_type.whitening != Whitening.TIED:
            precisions_cholesky = precisions_cholesky.repeat(len(self.means), axis=0)
        precisions = self._compute_precisions() if allow_nan else None
        precisions_cholesky = np.asarray(precisions_cholesky, np.float64) if allow_nan else precisions_cholesky
        return PackedGaussians(
            covariance_type.whitening,
            self.means,
            precisions_cholesky,
            self.compute_log_constants(use_float64),
            use_float64,
            precisions,
            n_threads,
        )

    def _zero_shared_columns(self) -> Floats:
        """A constant column has a tiny variance, so the term of any other value would absorb all other terms."""
        precisions_cholesky, ndim = self.precisions_cholesky, self.covariance_type.storage.ndim
        if not ndim or not (shared := self.means[0] == self.means[-1]).any():
            return precisions_cholesky
        scales = self.covariance_type.storage.get_variances(precisions_cholesky, len(shared))
        shared &= (self.means == self.means[0]).all(axis=0) & (np.abs(scales / scales[0] - 1) < 1e-9).all(axis=0)
        if ndim == 2 and shared.any():
            coupled = (np.abs(precisions_cholesky) > 1e-9 * scales[:, :, None]).any(axis=0)
            shared &= coupled.sum(axis=0) + coupled.sum(axis=1) == 2  # uncorrelated with every other column
        return (
            np.where(shared[:, None] if ndim == 2 else shared, 0, precisions_cholesky)
            if shared.any()
            else precisions_cholesky
        )

    def _compute_precisions(self) -> Floats:
        """Return the precisions in the shape of a scatter: matrices, or a diagonal of length d."""
        storage = self.covariance_type.storage
        precisions = storage.compute_precisions(np.asarray(self.precisions_cholesky, np.float64))
        return precisions if storage.ndim == 2 else storage.get_variances(precisions, self.means.shape[1])

    def sum_squared_distances(self, moments: Moments) -> float:
        """Return the weighted sum of squared Mahalanobis distances of the rows that `moments` summarizes."""
        scatter = moments.scatter + moments.compute_offset_scatter(moments.mean - self.means, moments.weight_sum)
        return float((scatter * self._compute_precisions()).sum())

    def needs_float64(self) -> bool:
        """Whether scoring in float32 would lose more accuracy than rounding the rows to float32 did."""
        precisions_cholesky, d = self.precisions_cholesky, self.means.shape[1]
        scales = self.covariance_type.storage.get_variances(precisions_cholesky, d)
        if not 1e-10 < scales.min() <= scales.max() < 1e10 or np.abs(self.means).max() > 1e30:
            return True
        if self.covariance_type.storage.ndim < 2:
            return False
        # Nearly collinear columns make whitening cancel: a row of the factor is then far longer than its diagonal.
        if (np.einsum("cij,cij->ci", precisions_cholesky, precisions_cholesky) > 1e3 * scales**2).any():
            return True
        # A tied row is whitened once, about the midpoint of the means, so these must not be far apart.
        return self.covariance_type.tied and bool(
            (np.ptp(self.means, axis=0) * np.abs(precisions_cholesky[0]).sum(axis=1)).max() > 200
        )


class CachedGaussians(Gaussians):
    """Gaussians whose arrays never change, which keep their setup between predictions. A pickle omits the cache."""

    def __init__(self, *fields: Any) -> None:
        super().__init__(*fields)
        self._packed: dict[tuple[str, bool, bool, bool], PackedGaussians] = {}
        self._needs_float64: bool | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return CachedGaussians, (
            self.covariance_type,
            self.log_weights,
            self.means,
            self.precisions_cholesky,
            self.noise,
        )

    def pack(
        self, use_float64: bool, allow_nan: bool = False, output: Output = Output.NOTHING, n_threads: int = 1
    ) -> PackedGaussians:
        key = get_instruction_set(), use_float64, allow_nan, not allow_nan and output in _RELATIVE_OUTPUTS
        if (packed := self._packed.get(key)) is None:
            packed = super().pack(use_float64, allow_nan, output, n_threads)
            # For missing values, the kernel holds a copy of a tied factor for each component.
            n_copies = len(self.means) if allow_nan and self.covariance_type.tied else 1
            if n_copies * self.precisions_cholesky.size <= _MAX_CACHED_VALUES:
                self._packed[key] = packed
        return packed

    def needs_float64(self) -> bool:
        if self._needs_float64 is None:
            self._needs_float64 = super().needs_float64()
        return self._needs_float64


def compute_log(weights: Floats) -> Floats:
    """Return the logarithms, with -inf and no warning for a zero."""
    if weights.all():
        return np.log(weights)
    with np.errstate(divide="ignore"):
        return np.log(weights)


def estimate_scoring_cycles(covariance_type: CovarianceType, k: int, d: int) -> float:
    """Estimate the processor cycles that scoring one row takes."""
    n_whitenings = {Whitening.FULL: k, Whitening.TIED: 1}.get(covariance_type.whitening, 0)
    return 5 + d + k * (2 + d / 8) + n_whitenings * d * d / 24
