"""Detecting a collapse onto one value of a discrete column."""

import numpy as np

from .._data.partitioned import NumericDataset
from .._kernels import factor_with_floor
from .._stats.covariance.constraints import apply_constraint
from .._stats.covariance.types import CovarianceType
from .._stats.moments import Moments
from .._typing import Array, Floats
from ._race.lattice import find_lattice_steps
from ._race.trials import count_min_rows

_MAX_OTHER_ROWS, _MAX_OTHER_FRACTION = 0.5, 1e-3  # of a collapsed component, that are one step away from its value
_MAX_VARIANCE_FRACTION = 0.5  # of a column's total variance
_MIN_COLLAPSED_ROWS = 3


class LatticeCollapseDetector:
    """Finds a collapse that a shared volume or shape keeps above the variance floor.

    The rows of such a component have one value in some column with step h. Its fitted variance there is below h^2 / 12,
    the variance of rounding, and well below that of all rows.
    """

    def __init__(self, values: Floats, total_variances: Floats) -> None:
        """`values` is a sample of the rows."""
        self._values, self._steps, self._total_variances = values, find_lattice_steps(values), total_variances
        self._max_variances = np.minimum(self._steps**2 / 12, _MAX_VARIANCE_FRACTION * total_variances)
        self._levels: dict[int, Floats] = {}

    def find_column(
        self, covariance_type: CovarianceType, weight_sum: Floats, means: Floats, covariances: Floats
    ) -> int | None:
        """`covariances` are the matrices or diagonals of each component's rows, or one pooled matrix."""
        variances = covariances.diagonal(0, 1, 2) if covariances.ndim == 3 else covariances
        if not np.count_nonzero(is_narrow := variances < self._max_variances):
            return None
        is_constant = is_narrow & (weight_sum[:, None] >= _MIN_COLLAPSED_ROWS)
        max_offsets = _MAX_OTHER_FRACTION + _MAX_OTHER_ROWS / weight_sum.clip(min=1)
        for column in np.flatnonzero(is_constant.any(axis=0)).tolist():
            is_constant[:, column] &= self._compute_offsets(column, means[:, column]) < max_offsets
        if not is_constant.any():
            return None
        is_constant &= self._estimate_variances(covariance_type, weight_sum, covariances) < self._max_variances
        return int(is_constant.any(axis=0).argmax()) if is_constant.any() else None

    def _compute_offsets(self, column: int, means: Floats) -> Floats:
        """Return each mean's distance from the nearest value of the column, in steps."""
        if (levels := self._levels.get(column)) is None:
            values = self._values[:, column]
            levels = self._levels[column] = np.unique(values[~np.isnan(values)])
        return np.asarray(np.abs(means[:, None] - levels).min(axis=1) / self._steps[column])

    def _estimate_variances(self, covariance_type: CovarianceType, weight_sum: Floats, covariances: Floats) -> Floats:
        """Return the variances under the constraint of `covariance_type`, in a shape that broadcasts to k x d."""
        if covariance_type.is_constrained:
            ridge = covariance_type.storage.from_variances(1e-9 * self._total_variances[None] + 1e-100)
            covariances = apply_constraint(covariance_type, covariances + ridge, weight_sum)[0]
        variances = covariances.diagonal(0, 1, 2) if covariances.ndim == 3 else covariances
        if covariance_type.tied:
            variances = (weight_sum[:, None] * variances).sum(axis=0, keepdims=True) / weight_sum.sum()
        return variances if covariance_type.storage.ndim else variances.mean(axis=1, keepdims=True)


def find_collapsed_columns(
    covariance_type: CovarianceType, moments: Moments, min_variance: Floats, dataset: NumericDataset
) -> Array:
    """Return the columns in which a component with enough rows is at the floor, although all rows together are not."""
    d = len(min_variance)

    def find_low_variances(moments: Moments) -> Array:
        """The first axis has each column's variance, and its variance given the earlier columns."""
        covariances = covariance_type.estimate(moments)
        conditional = factor_with_floor(covariances, moments.weight_sum, min_variance)[2]
        marginal = np.broadcast_to(covariance_type.storage.get_variances(covariances, d), conditional.shape)
        return np.array([marginal, conditional]) < 2 * min_variance

    row_counts = covariance_type.sum_if_tied(moments.weight_sum) * (dataset.n_rows / dataset.total_weight)
    has_enough_rows = row_counts >= 2 * count_min_rows(covariance_type, d)
    is_low = find_low_variances(moments) & has_enough_rows[:, None] & ~find_low_variances(moments.merge_groups())
    return np.asarray(is_low.any(axis=(0, 1)))


def compute_batch_rounding_variances(values: Floats) -> Floats:
    """Return h^2 / 12 for each column of a batch, or 0 unless values other than its most frequent one repeat too."""
    variances = find_lattice_steps(values) ** 2 / 12
    for column in np.flatnonzero(variances):
        counts = np.sort(np.unique(values[~np.isnan(values[:, column]), column], return_counts=True)[1])
        variances[column] *= counts[:-1].mean() >= 2
    return variances
