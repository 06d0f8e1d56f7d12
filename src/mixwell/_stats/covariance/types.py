"""The 14 covariance types: a storage format, and what the components' covariances have in common."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..._data.memory import check_memory
from ..._kernels import Scatter, Whitening
from ..._typing import Array, Floats
from ..moments import Moments
from .storage import CovarianceStorage, DiagonalStorage, MatrixStorage, ScalarStorage


@dataclass(frozen=True, slots=True)
class CovarianceType:
    name: str
    model: str  # mclust's name: whether the volume, shape and orientation are Equal, Variable or the Identity
    storage: CovarianceStorage
    tied: bool
    whitening: Whitening
    scatter: Scatter
    is_constrained: bool = False  # whether the components share a factor, but each stores its own covariance

    @property
    def unconstrained(self) -> CovarianceType:
        """The most general type with the same shape of `covariances_`."""
        return COVARIANCE_TYPES["full" if self.storage.ndim == 2 else "diag"] if self.is_constrained else self

    def get_shape(self, k: int, d: int) -> tuple[int, ...]:
        """Return the shape of `covariances_`, which for a tied type has no axis over components."""
        return (() if self.tied else (k,)) + (d,) * self.storage.ndim

    def to_stacked(self, public: Array) -> Floats:
        """Convert from the shape of `covariances_` to float64 with a leading axis over covariances."""
        array = np.asarray(public, np.float64, order="C")
        return array[None] if self.tied else array

    def to_public(self, stacked: Array) -> Array:
        return stacked[0] if self.tied else stacked

    def count_mixture_parameters(self, k: int, d: int, has_noise: bool = False) -> int:
        """As in mclust, noise adds its weight and its volume."""
        volumes, shapes, orientations = ((0, 1, k)["IEV".index(letter)] for letter in self.model)
        return k - 1 + k * d + volumes + shapes * (d - 1) + orientations * d * (d - 1) // 2 + 2 * has_noise

    def check_memory(self, k: int, d: int, advice: str) -> None:
        """A fit holds sums, covariances, factors and precisions at once, and temporary copies of them."""
        n_bytes = 8.0 * (8 * math.prod(self.get_shape(k, d)) + 8 * k * d)
        check_memory(n_bytes, f"{k:,} Gaussians with {self.name} covariances over {d:,} features", advice)

    def sum_if_tied(self, values: Floats) -> Floats:
        return values.sum(axis=0, keepdims=True) if self.tied else values

    def select_scatter_entries(self, matrix: Floats) -> Floats:
        """Return the entries of `matrix` that a scatter of this type stores: all, or the diagonal."""
        return matrix if self.storage.ndim == 2 else matrix.diagonal()

    def estimate(self, moments: Moments) -> Floats:
        """Return the maximum-likelihood covariances of the `unconstrained` type.

        A component with zero weight gets the pooled covariance.
        """
        weight_sum, scatter = self.sum_if_tied(moments.weight_sum), self.sum_if_tied(moments.scatter)
        if not weight_sum.all():
            scatter = scatter.copy()
            scatter[weight_sum == 0], weight_sum = (
                scatter.sum(axis=0),
                np.where(weight_sum == 0, weight_sum.sum(), weight_sum),
            )
        return self.storage.from_scatter((scatter.T / weight_sum).T)


_FULL = CovarianceType("full", "VVV", MatrixStorage(), False, Whitening.FULL, Scatter.MATRICES)
_DIAGONAL = CovarianceType("diag", "VVI", DiagonalStorage(), False, Whitening.DIAGONAL, Scatter.PER_FEATURE)
_TYPES = (
    _FULL,
    CovarianceType("tied", "EEE", MatrixStorage(), True, Whitening.TIED, Scatter.POOLED),
    _DIAGONAL,
    CovarianceType("spherical", "VII", ScalarStorage(), False, Whitening.SPHERICAL, Scatter.PER_FEATURE),
    CovarianceType("tied_diag", "EEI", DiagonalStorage(), True, Whitening.DIAGONAL, Scatter.PER_FEATURE),
    CovarianceType("tied_spherical", "EII", ScalarStorage(), True, Whitening.SPHERICAL, Scatter.PER_FEATURE),
    *(
        replace(_DIAGONAL if model[2] == "I" else _FULL, name=model, model=model, is_constrained=True)
        for model in ("VEI", "EVI", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV")
    ),
)
COVARIANCE_NAMES = tuple(each.name for each in _TYPES)  # one for each type
COVARIANCE_TYPES = {each.name: each for each in _TYPES} | {each.model: each for each in _TYPES}
