"""Keeping estimated covariances positive definite."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ..._typing import Array, Floats
from ..moments import Moments
from .resolution import FLOAT64_EPSILON, compute_column_resolution, resolve_axes, resolve_columns
from .storage import ClippedAxes, Clipping, NotPositiveDefiniteError
from .types import COVARIANCE_TYPES, CovarianceType

FLOOR_FRACTION = 1e-6  # of a column's variance within components
_MIN_IMPUTED_FRACTION = 1e-18  # of a column's total variance


class Regularizer(ABC):
    min_variance: Floats | None = None  # for each column, a variance that is negligible after regularization

    @property
    def raised_min_variance(self) -> Floats | None:
        """The floor that a model must keep against a collapse in discrete columns, or None."""
        return None

    @abstractmethod
    def __call__(self, covariance_type: CovarianceType, covariances: Floats, moments: Moments) -> tuple[Floats, Floats]:
        """Return the regularized covariances and the Cholesky factors of their precisions."""


class Ridge(Regularizer):
    """Adds a constant to the diagonal, as scikit-learn's `reg_covar` does."""

    def __init__(self, amount: float, n_features: int) -> None:
        self.amount = amount
        self.min_variance = self._ridge = np.full(n_features, float(amount))

    def __call__(self, covariance_type: CovarianceType, covariances: Floats, moments: Moments) -> tuple[Floats, Floats]:
        covariances = covariances + covariance_type.storage.from_variances(self._ridge[None])
        try:
            return covariances, covariance_type.storage.compute_precisions_cholesky(covariances)
        except NotPositiveDefiniteError:
            raise ValueError(
                "Fitting the mixture model failed because some components have ill-defined empirical covariance "
                f'(from too few distinct rows, or collinear columns) with reg_covar={self.amount:g}. Use "auto".'
            ) from None


class VarianceFloor(Regularizer):
    """The "auto" rule: a variance that the data cannot resolve, in any direction, is raised to a floor.

    The floor is a fraction of each column's within-component variance. Where it would clip a variance that the data
    resolves, it is lowered in the columns involved. Clipping the eigenvalues gives the maximum-likelihood estimate
    above the floor, and the floor never increases, so an EM iteration still cannot decrease the likelihood.
    """

    def __init__(
        self,
        dtype: np.dtype[Any],
        n_features: int,
        fixed_min_variance: Floats | None = None,
        *,
        data_dtype: np.dtype[Any] | None = None,
        is_deferred: bool = False,
        get_observed: Callable[[], Moments] | None = None,
    ) -> None:
        """`dtype` is that of the results, and by default also `data_dtype`, to which the rows were rounded.

        A common `fixed_min_variance` makes the likelihoods of different models comparable. With `is_deferred`, a
        call only sets `resolved_floor`, and the caller decides whether to pass it to `lower`. Pass `get_observed` if
        the moments include imputed values: it returns the overall moments of each column's observed values.
        """
        self.min_variance, self._is_fixed = fixed_min_variance, fixed_min_variance is not None
        self.is_deferred, self._data_dtype = is_deferred, dtype if data_dtype is None else data_dtype
        self.was_clipped = False  # whether the last call had an eigenvalue below the floor that it started with
        self.resolved_floor: Floats | None = None  # of the last call; None if that clipped no resolved variance
        self.conditioning = compute_conditioning(dtype, n_features)
        self._underflow_limit = 100 * float(np.finfo(dtype).tiny)
        self._previous: Moments | None = None
        self._is_final = False  # whether it also clips resolved variances
        self._get_observed = get_observed
        self._is_constant: Array | None = None  # for each column, if values are imputed

    def __call__(self, covariance_type: CovarianceType, covariances: Floats, moments: Moments) -> tuple[Floats, Floats]:
        previous, self._previous, self.resolved_floor = self._previous, moments, None
        previous = None if previous is moments else previous
        if self.min_variance is None and self._get_observed is not None:
            self._initialize_for_imputed(covariance_type, moments, self._get_observed)
        elif self.min_variance is None:
            self.min_variance = FLOOR_FRACTION * self.compute_within_variance(covariance_type, moments)
        clipping = self._clip(covariance_type, covariances)
        self.was_clipped = any(clipping.counts.tolist())
        if not self.was_clipped or self._is_final:
            return clipping[:2]
        assert self.min_variance is not None
        if previous is not None and not self._is_fixed:
            # Use the larger variance of two iterations, or a collapsing component would lower the floor to zero.
            within_variance = np.maximum(
                _compute_median_variance(covariance_type, moments), _compute_median_variance(covariance_type, previous)
            )
            is_lowered = (FLOOR_FRACTION * within_variance < self.min_variance / 2) & (
                FLOOR_FRACTION * within_variance > self._underflow_limit
            )
            if is_lowered.any():
                self.min_variance = np.where(is_lowered, FLOOR_FRACTION * within_variance, self.min_variance)
                clipping = self._clip(covariance_type, covariances)
        self.resolved_floor = self._find_resolved_floor(covariance_type, covariances, moments, clipping)
        if self.resolved_floor is not None and not self.is_deferred:
            self.lower(self.resolved_floor, covariance_type.storage.get_variances(covariances, len(self.min_variance)))
            clipping = self._clip(covariance_type, covariances)
        return clipping[:2]

    def _initialize_for_imputed(
        self, covariance_type: CovarianceType, moments: Moments, get_observed: Callable[[], Moments]
    ) -> None:
        """Set a floor that does not follow the within-component variance down.

        Imputed values have the variance of the previous parameters. Where the observed values have none, the variance
        thus shrinks by a constant factor in every iteration.
        """
        noise, means = _compute_rounding_noise(moments), moments.mean[moments.weight_sum > 0]
        with np.errstate(over="ignore"):
            is_constant = np.ptp(means, axis=0) ** 2 <= noise
            if is_constant.any():
                observed = get_observed()
                weight_sum, offsets = observed.weight_sum[0], observed.mean[0] - means[0]
                is_constant &= observed.scatter[0] + weight_sum * offsets**2 <= weight_sum * noise
                is_constant &= (weight_sum > 0) | (len(means) > 1)
            moments = replace(moments, scatter=np.where(is_constant, 0, moments.scatter_diagonal))
            min_variance = FLOOR_FRACTION * self.compute_within_variance(covariance_type, moments)
            total = np.nan_to_num(moments.compute_total_variance(), posinf=0)
        self.min_variance = np.maximum(min_variance, _MIN_IMPUTED_FRACTION * total)
        self._is_fixed, self._is_constant = True, is_constant

    def _clip(self, covariance_type: CovarianceType, covariances: Floats) -> Clipping:
        assert self.min_variance is not None
        return covariance_type.storage.clip_eigenvalues(covariances, self.min_variance, self.conditioning)

    def _find_resolved_floor(
        self, covariance_type: CovarianceType, covariances: Floats, moments: Moments, clipping: Clipping
    ) -> Floats | None:
        assert self.min_variance is not None
        variances = covariance_type.storage.get_variances(covariances, len(self.min_variance))
        resolution = self._compute_resolution(covariance_type, variances, moments)
        # Single columns are tested separately, since an eigenvalue's error is relative to the largest one.
        resolved_floor = resolve_columns(covariance_type, variances, resolution, self.min_variance)
        for index, axes in clipping.axes.items():
            if (axis_floor := resolve_axes(axes, resolution[index])) is not None:
                resolved_floor[index] = np.minimum(resolved_floor[index], axis_floor)
        return resolved_floor if resolved_floor.min() < np.inf else None

    def decompose_root(self, root: Floats, moments: Moments) -> tuple[Floats, Floats, Floats]:
        """Apply the rule to the tied covariance ``root.T @ root``, without forming it.

        Returns each feature's scale, orthogonal rows with the same scatter as ``root / scales``, and their norms.
        Clipping raises the standard deviation to 1 in every direction in which it is lower.
        """
        variances = np.einsum("ij,ij->j", root, root)
        self.min_variance = FLOOR_FRACTION * self.compute_within_variance(COVARIANCE_TYPES["tied_diag"], moments)

        def decompose() -> tuple[Floats, Floats, Floats]:
            assert self.min_variance is not None
            scales = np.sqrt(np.maximum(self.min_variance, self.conditioning * variances))
            scaled = root / scales
            axes = np.linalg.eigh(scaled @ scaled.T)[1].T @ scaled
            return scales, axes, np.sqrt(np.einsum("ij,ij->i", axes, axes))

        scales, axes, norms = decompose()
        is_clipped = (norms > 0) & (norms < 1)
        clipped = ClippedAxes(norms[is_clipped] ** 2, axes[is_clipped].T / norms[is_clipped], scales, norms.max() ** 2)
        resolution = self._compute_resolution(COVARIANCE_TYPES["tied"], variances[None], moments)[0]
        if (resolved_floor := resolve_axes(clipped, resolution)) is None:
            return scales, axes, norms
        self.lower(resolved_floor[None], variances[None])
        return decompose()

    def _compute_resolution(self, covariance_type: CovarianceType, variances: Floats, moments: Moments) -> Floats:
        """Return, in the shape of `variances`, the variances that rounding errors can account for."""
        assert self.min_variance is not None
        resolution = compute_column_resolution(covariance_type, variances, moments, self.min_variance, self._data_dtype)
        return resolution if self._is_constant is None else resolution + self._is_constant * self.min_variance

    def copy_fixed(self, factor: float = 1) -> Self:
        """Return a floor at `factor` times this one, which lowers itself only for resolved variances."""
        assert self.min_variance is not None
        floor = copy(self)
        floor.min_variance, floor.conditioning = factor * self.min_variance, factor * self.conditioning
        floor.is_deferred, floor._is_fixed = False, True
        return floor

    def copy_raised(self, min_variance: Floats) -> Self:
        """Return a floor at `min_variance` that is never lowered."""
        floor = copy(self)
        floor.min_variance, floor.is_deferred, floor._is_final = min_variance, False, True
        return floor

    @property
    def raised_min_variance(self) -> Floats | None:
        return self.min_variance if self._is_final else None

    def lower(self, resolved_floor: Floats, variances: Floats) -> None:
        """Lower the floor to `resolved_floor`. Both arguments have a row for each covariance."""
        assert self.min_variance is not None
        lowest = resolved_floor.min(axis=0)
        self.min_variance = np.minimum(self.min_variance, lowest)
        if (lowest < self.conditioning * variances).any():
            self.conditioning = min(self.conditioning, 4 * len(self.min_variance) * FLOAT64_EPSILON)

    def compute_within_variance(self, covariance_type: CovarianceType, moments: Moments) -> Floats:
        """Return a positive variance for each column, of which the floor is a fraction."""
        return _compute_positive_variance(covariance_type, moments, self._underflow_limit)


def compute_conditioning(dtype: np.dtype[Any], n_features: int) -> float:
    """Return the smallest eigenvalue of a correlation matrix that is safely positive after rounding to `dtype`."""
    return max(1e-11, 4 * math.sqrt(n_features) * float(np.finfo(dtype).eps))


def _compute_rounding_noise(moments: Moments) -> Floats:
    return (4e-16 * np.abs(moments.mean).max(axis=0, where=moments.column_weight_sum > 0, initial=0)) ** 2


def _compute_median_variance(covariance_type: CovarianceType, moments: Moments) -> Floats:
    """Return each column's weighted median of the components' nonzero variances, or infinity if all are zero."""
    weight_sum, scatter_diagonal = moments.column_weight_sum, moments.scatter_diagonal
    if covariance_type.tied:
        weight_sum, scatter_diagonal = (
            weight_sum.sum(axis=0, keepdims=True),
            scatter_diagonal.sum(axis=0, keepdims=True),
        )
    varies = scatter_diagonal > weight_sum * _compute_rounding_noise(moments)
    variances = np.divide(
        scatter_diagonal, weight_sum, out=np.full(scatter_diagonal.shape, np.inf), where=varies & (weight_sum > 0)
    )
    order, columns = variances.argsort(axis=0), np.arange(scatter_diagonal.shape[1])
    cumulative_weight = (weight_sum * varies)[order, columns].cumsum(axis=0)
    return variances[order[(cumulative_weight >= cumulative_weight[-1] / 2).argmax(axis=0), columns], columns]


def _compute_positive_variance(covariance_type: CovarianceType, moments: Moments, underflow_limit: float) -> Floats:
    """A column that varies in no component gets its total variance, and a constant column the mean of the others."""
    with np.errstate(over="ignore"):
        within_variance = _compute_median_variance(covariance_type, moments)
        largest = within_variance.max()
        if largest < np.inf and within_variance.min() > max(underflow_limit, 1e-290):
            return within_variance
        if largest == np.inf:
            total = moments.compute_total_variance()
            within_variance = np.where(
                (within_variance == np.inf) & (total > _compute_rounding_noise(moments)), total, within_variance
            )
    is_usable = within_variance < np.inf
    if not is_usable.any():
        if np.abs(moments.mean).max() ** 2 < underflow_limit and moments.mean.any():
            raise ValueError("Variances underflow: the values of X are too small. Rescale X.")
        return np.ones(len(within_variance))
    # A variance that underflows the dtype and is negligible relative to the other columns is rounding noise.
    is_usable &= (within_variance > underflow_limit) | (within_variance > 1e-20 * within_variance[is_usable].max())
    if within_variance[is_usable].min() < 1e-290:
        raise ValueError(
            f"Variances underflow: that of column {within_variance.argmin()} is {within_variance.min():.3g}. Rescale X."
        )
    return np.where(is_usable, within_variance, within_variance[is_usable].mean())
