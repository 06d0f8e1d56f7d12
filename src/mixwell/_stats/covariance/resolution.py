"""Distinguishing variances that the data resolves from those that are zero up to rounding.

A *resolved floor* is, for each covariance and column, a floor that is low enough to clip no resolved variance. It is
infinite where the current floor clips none.
"""

from typing import Any

import numpy as np

from ..._typing import Floats
from ..moments import Moments
from .storage import ClippedAxes
from .types import CovarianceType

FLOAT64_EPSILON = float(np.finfo(np.float64).eps)
_MARGIN = 256  # the ratio of a resolved variance to the floor below it
_MIN_FLOOR_RATIO = 1e-18  # this far below the floor, a variance is the rounding residue of values that should be 0


def compute_column_resolution(
    covariance_type: CovarianceType, variances: Floats, moments: Moments, floor: Floats, dtype: np.dtype[Any]
) -> Floats:
    """Return, for each covariance and column, the variance that rounding errors can account for.

    They come from the values, which are rounded to `dtype`, and from float64 sums of their products.
    """
    limits, magnitudes = np.finfo(dtype), np.abs(moments.mean)
    if covariance_type.tied:
        magnitudes = magnitudes.max(axis=0, where=moments.column_weight_sum > 0, initial=0, keepdims=True)
    spacing = 2 * float(limits.eps)
    relative_error = spacing**2 + 16 * len(floor) * FLOAT64_EPSILON * (covariance_type.storage.ndim == 2)
    min_resolution = np.maximum(_MIN_FLOOR_RATIO * floor, 1e4 * float(limits.tiny))
    with np.errstate(over="ignore"):
        return (spacing * magnitudes) ** 2 + relative_error * variances + min_resolution


def resolve_columns(covariance_type: CovarianceType, variances: Floats, resolution: Floats, floor: Floats) -> Floats:
    """Return the resolved floor for the variances of single columns."""
    if not covariance_type.storage.ndim:
        is_resolved = (variances < floor.mean()) & (variances > resolution.mean(axis=1, keepdims=True))
        return np.where(is_resolved, variances * (floor / floor.mean()) / _MARGIN, np.inf)
    return np.where((variances < floor) & (variances > resolution), variances / _MARGIN, np.inf)


def resolve_axes(axes: ClippedAxes, resolution: Floats) -> Floats | None:
    """Return one matrix's resolved floor for the variances along `axes`, or None if they are all rounding errors."""
    eigenvalue_error = 8 * FLOAT64_EPSILON * axes.max_value
    if not axes.values.max(initial=0) > eigenvalue_error:
        return None
    loadings = axes.vectors**2
    is_resolved = axes.values > eigenvalue_error + np.einsum("i,ij->j", resolution / axes.scales**2, loadings)
    if not is_resolved.any():
        return None
    # The diagonal of the precision on these axes. If floor @ precisions < 1, none of them is clipped.
    precisions = _MARGIN * len(loadings) * (loadings[:, is_resolved] / axes.values[is_resolved]).sum(axis=1)
    return np.divide(axes.scales**2, precisions, out=np.full(len(loadings), np.inf), where=precisions > 1)
