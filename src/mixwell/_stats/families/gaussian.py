"""Independent normal features, of which any value may be missing."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._data.categories import EncodedColumn
from ..._data.in_memory import InMemoryDataset
from ..._data.opening import retry_allowing_nan
from ..._kernels import Scatter
from ..._typing import Array, Floats
from ..classes import ClassStatistics, accumulate_class_moments, estimate_class_means
from ..covariance.regularization import FLOOR_FRACTION, VarianceFloor
from ..covariance.shrinkage import shrink_class_variances
from ..covariance.types import COVARIANCE_TYPES
from ..gaussians import CachedGaussians, Gaussians
from ..moments import Moments
from .sparse_gaussian import accumulate_sparse_moments


class NormalEstimate(NamedTuple):
    means: Floats
    variances: Floats
    epsilon: float  # what was added to the variances
    was_clipped: bool  # whether some variance was below its column's floor


def accumulate_observed_moments(dataset: InMemoryDataset, labels: EncodedColumn) -> Moments:
    """Return per-feature moments of the values that are not NaN, with a weight sum for each class and column."""
    if dataset.is_sparse:
        return accumulate_sparse_moments(dataset, labels)
    accumulate = partial(accumulate_class_moments, labels=labels, scatter=Scatter.PER_FEATURE)
    moments = retry_allowing_nan(accumulate, dataset)
    if moments.weight_sum.ndim == 2:
        return moments
    return Moments(moments.weight_sum[:, None].repeat(dataset.n_features, axis=1), moments.mean, moments.scatter)


def _count_observed_rows(moments: Moments, statistics: ClassStatistics) -> Floats:
    """Return the effective number of values of each class and column."""
    if statistics.has_frequency_weights:
        return moments.weight_sum
    class_weights = np.where(statistics.weight_sum > 0, statistics.weight_sum, 1)
    return moments.weight_sum / class_weights[:, None] * statistics.count_effective_rows()[:, None]


def _is_above_any_floor(variances: Floats, moments: Moments) -> bool:
    """A sufficient condition, which is cheaper than the weighted median that sets the floor."""
    deviations = np.sqrt(variances)
    bounds = math.sqrt(FLOOR_FRACTION) * deviations + 1e-15 * np.abs(moments.mean)
    return bool((deviations > bounds.max(axis=0, initial=1e-15)).all())


def estimate_normals(
    moments: Moments, statistics: ClassStatistics, var_smoothing: float | str, dtype: np.dtype[Any]
) -> NormalEstimate:
    """`moments` are some columns of `statistics`. A class with no value in one gets its overall distribution."""
    weight_sum, is_auto, epsilon = moments.weight_sum, isinstance(var_smoothing, str), 0.0
    n_classes, n_features = weight_sum.shape
    if is_auto and weight_sum.all():
        variances = moments.scatter / weight_sum
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            overall = moments.compute_total_variance()
        epsilon = 0.0 if isinstance(var_smoothing, str) else var_smoothing * float(overall.max())
        variances = np.divide(moments.scatter, weight_sum, out=np.tile(overall, (n_classes, 1)), where=weight_sum > 0)
        variances += epsilon
    if var_smoothing == "adaptive":
        variances = shrink_class_variances(variances, moments, _count_observed_rows(moments, statistics))
    if _is_above_any_floor(variances, moments):
        return NormalEstimate(estimate_class_means(moments), variances, epsilon, False)
    floor = VarianceFloor(dtype, n_features)
    clipped = floor(COVARIANCE_TYPES["diag"], variances, moments)[0]
    variances = clipped if is_auto else np.where(variances > 0, variances, clipped)
    return NormalEstimate(estimate_class_means(moments), variances, epsilon, floor.was_clipped)


def create_diagonal_gaussians(log_priors: Floats, means: Array, variances: Array) -> Gaussians:
    precisions_cholesky = 1 / np.sqrt(np.ascontiguousarray(variances, np.float64))
    return CachedGaussians(
        COVARIANCE_TYPES["diag"], log_priors, np.ascontiguousarray(means, np.float64), precisions_cholesky
    )
