"""The "adaptive" rule: pseudo-rows pull an estimate toward a simpler target, and fade to none as the rows grow.

The target of a pooled covariance is diagonal, and that of a class is the pooled estimate. The rule reads only the
sufficient statistics, and is invariant to each column's scale and offset. `row_counts` is each class's effective
number of rows. The result may be singular, in directions in which no class varies, so the variance floor follows.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ..._parallel.blas import run_matrix_ranges
from ..._typing import Array, Floats
from ..moments import Moments

_AMPLE_ROWS_PER_FEATURE = 5  # from this many degrees of freedom for each feature, there are no pseudo-rows
_MAX_DIAGONAL_FEATURES = 6  # independent variances need no more rows than a matrix of this size
_TOTAL_VARIANCE_ROWS = 4  # the weight of a column's total variance in the estimate of its scale
_MAX_TARGET_RATIO = 10  # of a target variance to the largest one that the observed variance is consistent with
_CLASS_RATIO_FACTOR = 10  # a class's limit is looser, since values that are rare in one class have heavy tails
_RANK_TOLERANCE = 1e-8  # a relative eigenvalue below this is collinearity, and does not lower the target
_EPSILON = float(np.finfo(np.float64).eps)


class PooledShrinkage(NamedTuple):
    """Shrinks a covariance S to ``(1 - intensity) * S + intensity * T``, where T is a multiple of diag(scales**2)."""

    intensity: float
    scales: Floats  # a standard deviation for each column, or 0 if it is constant
    max_ratio: float  # see `_compute_max_ratio`

    @property
    def n_features(self) -> int:
        """The number of columns that are not constant."""
        return int(np.count_nonzero(self.scales))

    @property
    def full_sphericity(self) -> float:
        """The sphericity from which the target is the mean eigenvalue."""
        return 2 / math.sqrt(self.n_features)

    def standardize(self, values: Floats) -> Floats:
        """Divide the last axis by the scales. A constant column becomes 0."""
        return values / np.where(self.scales > 0, self.scales, np.inf)

    def compute_rounding_noise(self, eigenvalues: Floats) -> float:
        return float(4 * len(self.scales) * _EPSILON * eigenvalues.max())

    def compute_targets(self, eigenvalues: Floats) -> tuple[float, Floats]:
        """Return the target's variance in the null space, and along each axis, given the standardized spectrum.

        It is at most the mean eigenvalue, and proportional to the sphericity: the ratio of the geometric to the
        arithmetic mean of the nonzero eigenvalues. That is low for strongly correlated columns, whose classes often
        differ along the minor axes. It counts for less in many dimensions, over which the sampling errors add up.
        """
        noise, largest = self.compute_rounding_noise(eigenvalues), eigenvalues.max()
        relative = eigenvalues[eigenvalues > noise] / largest
        weights = 1 / (1 + (_RANK_TOLERANCE / relative) ** 2)  # continuous, so that rounding cannot change the rank
        rank, trace = weights.sum(), relative.sum()
        sphericity = np.exp(weights @ np.log(relative) / rank) * rank / trace
        target = largest * trace / self.n_features * min(1, sphericity / self.full_sphericity)
        return target, target * _limit_target(eigenvalues / target, noise / target, self.max_ratio)


def _count_pseudo_rows(degrees_of_freedom: Floats | float, n_features: int) -> Floats:
    return np.maximum(n_features - np.maximum(degrees_of_freedom, 0) / _AMPLE_ROWS_PER_FEATURE, 0)


def _compute_max_ratio(degrees_of_freedom: float, n_features: int) -> float:
    """Return the largest ratio of a target to the observed variance, in any direction.

    Sampling lowers no variance by more than the lower edge of the Marchenko-Pastur distribution. So a direction that
    the rows resolve keeps its small variance. With no more degrees of freedom than features there is no limit.
    """
    if degrees_of_freedom <= n_features:
        return np.inf
    return float(_MAX_TARGET_RATIO / max(1 - np.sqrt(n_features / degrees_of_freedom), _EPSILON) ** 2)


def _limit_target(ratios: Floats, noise: Floats | float, max_ratio: float) -> Floats:
    """Return the fraction of the target to use along axes whose variances are `ratios` times the target's."""
    return np.minimum(np.multiply(ratios, max_ratio, out=np.ones(len(ratios)), where=ratios > noise), 1)


def _is_constant(variances: Floats, means: Floats) -> Array:
    return np.sqrt(variances) <= 2 * _EPSILON * np.abs(means)


def _compute_column_variances(moments: Moments, row_counts: Floats | float) -> tuple[Floats, Floats, Floats, Floats]:
    """Return each column's mean, total variance, variance within classes, and a stabler estimate of the latter.

    The last is pulled toward a common fraction of the total variance. `row_counts` is summed over the classes.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        overall = Moments(moments.weight_sum, moments.mean, moments.scatter_diagonal).merge_groups()
    weight_sum, means = overall.column_weight_sum[0], overall.mean[0]
    weight_sum = np.where(weight_sum > 0, weight_sum, 1)
    total, within = overall.scatter[0] / weight_sum, moments.scatter_diagonal.sum(axis=0) / weight_sum
    if not np.isfinite(total).all():
        raise ValueError("Variances overflow: the values of X are too large. Rescale X.")
    total[_is_constant(total, means)] = 0
    within[_is_constant(within, means) | (total == 0)] = 0
    varies = total > 0
    fraction = (within[varies] / total[varies]).sum() / max(1, np.count_nonzero(varies))
    stabilized = within + (fraction * total - within) * (_TOTAL_VARIANCE_ROWS / (row_counts + _TOTAL_VARIANCE_ROWS))
    return means, total, within, np.minimum(stabilized, _MAX_TARGET_RATIO * within, out=stabilized, where=within > 0)


def estimate_pooled_shrinkage(moments: Moments, row_counts: Floats) -> PooledShrinkage | None:
    """Return None if the rows are ample, or if no class varies."""
    n_rows = float(row_counts.sum())
    degrees_of_freedom = n_rows - np.count_nonzero(row_counts)
    if degrees_of_freedom >= _AMPLE_ROWS_PER_FEATURE * moments.mean.shape[1]:
        return None
    variances = _compute_column_variances(moments, n_rows)[3]
    n_features = int(np.count_nonzero(variances))
    if not (pseudo_rows := float(_count_pseudo_rows(degrees_of_freedom, n_features))):
        return None
    max_ratio = _compute_max_ratio(degrees_of_freedom, n_features)
    return PooledShrinkage(pseudo_rows / (n_rows + pseudo_rows), np.sqrt(variances), max_ratio)


def shrink_pooled_covariance(covariance: Floats, shrinkage: PooledShrinkage | None) -> Floats:
    if shrinkage is None:
        return covariance
    standardized = shrinkage.standardize(shrinkage.standardize(covariance).T)
    if not standardized.any():  # the priors select only classes that do not vary
        return covariance
    target = axis_targets = standardized.trace() / shrinkage.n_features
    if not _is_well_conditioned(standardized / target, shrinkage):
        target, axis_targets = shrinkage.compute_targets(np.linalg.eigvalsh(standardized))
    shrunk = (1 - shrinkage.intensity) * covariance
    if np.any(axis_targets < target):
        axes = np.linalg.eigh(standardized)[1] * np.sqrt(shrinkage.intensity * axis_targets) * shrinkage.scales[:, None]
        return shrunk + axes @ axes.T
    np.einsum("ii->i", shrunk)[:] += shrinkage.intensity * target * shrinkage.scales**2
    return shrunk


def _is_well_conditioned(normalized: Floats, shrinkage: PooledShrinkage) -> bool:
    """Whether a Cholesky factor shows that every target is the mean eigenvalue, of 1. Overwrites `normalized`."""
    if shrinkage.max_ratio == np.inf or shrinkage.full_sphericity >= 1:
        return False
    np.einsum("ii->i", normalized)[:] += np.where(shrinkage.scales > 0, -1 / shrinkage.max_ratio, 1)
    factor, info = lapack.dpotrf(normalized.T, lower=True, clean=False, overwrite_a=True)
    return not info and 2 * np.log(factor.diagonal()).sum() >= shrinkage.n_features * np.log(shrinkage.full_sphericity)


def shrink_class_covariances(covariances: Floats, moments: Moments, row_counts: Floats) -> Floats:
    """A class that is constant in a column in which others vary keeps one pseudo-row, however many rows it has."""
    is_constant = _is_constant(covariances.diagonal(axis1=1, axis2=2), moments.mean)
    if row_counts.min() - 1 >= _AMPLE_ROWS_PER_FEATURE * covariances.shape[1] and not is_constant.any():
        return covariances
    pooled = moments.scatter.sum(axis=0) / moments.weight_sum.sum()
    target = shrink_pooled_covariance(pooled, estimate_pooled_shrinkage(moments, row_counts))
    varies = ~_is_constant(target.diagonal(), moments.mean[row_counts.argmax()])
    n_features = int(np.count_nonzero(varies))
    pseudo_rows = np.maximum(_count_pseudo_rows(row_counts - 1, n_features), (is_constant & varies).any(axis=1))
    indices, shrunk = np.flatnonzero(pseudo_rows), covariances.copy()

    def shrink_range(start: int, stop: int) -> None:
        for index in indices[start:stop]:
            max_ratio = _CLASS_RATIO_FACTOR * _compute_max_ratio(row_counts[index] - 1, n_features)
            limited = _limit_class_target(covariances[index], target, varies, max_ratio)
            shrunk[index] += pseudo_rows[index] / (row_counts[index] + pseudo_rows[index]) * (limited - shrunk[index])

    if len(indices):
        run_matrix_ranges(shrink_range, len(indices), len(target), len(target) ** 3)
    return shrunk


def _limit_class_target(covariance: Floats, target: Floats, varies: Array, max_ratio: float) -> Floats:
    if max_ratio == np.inf or not lapack.dpotrf(covariance - target / max_ratio + np.diag(~varies), True, False)[1]:
        return target
    # A pivoted Cholesky factor spans the directions in which the target has variance, and its pivots determine them.
    scales = np.sqrt(np.where(varies, target.diagonal(), np.inf))
    factor, pivots, rank, _ = lapack.dpstrf(target / scales / scales[:, None], 4 * len(target) * _EPSILON)
    factor, pivots = np.triu(factor[:rank]), pivots - 1
    selected = pivots[:rank]
    whitening = lapack.dtrtri(factor[:, :rank])[0] / scales[selected, None]
    ratios, axes = np.linalg.eigh(whitening.T @ covariance[np.ix_(selected, selected)] @ whitening)
    noise = 4 * len(target) * _EPSILON * (ratios[-1] + covariance.diagonal()[selected] @ (whitening @ axes) ** 2)
    root = np.empty((rank, len(target)))
    root[:, pivots] = (axes * np.sqrt(_limit_target(ratios, noise, max_ratio))).T @ factor
    root *= np.where(varies, scales, 0)
    return root.T @ root


def shrink_class_variances(variances: Floats, moments: Moments, row_counts: Floats) -> Floats:
    """For independent features. `row_counts` has the shape of `variances`, since values may be missing."""
    is_constant = _is_constant(variances, moments.mean)
    ample_count = _AMPLE_ROWS_PER_FEATURE * min(variances.shape[1], _MAX_DIAGONAL_FEATURES)
    has_few_rows = row_counts.min() - 1 < ample_count
    if not has_few_rows and not is_constant.any():
        return variances
    n_rows = row_counts.sum(axis=0)
    means, total, within, target = _compute_column_variances(moments, n_rows)
    shrunk = variances.copy()
    if has_few_rows:
        # Classes whose means are far apart in a column are also less likely to share its variance.
        relevance = 0.15 + np.divide(within, total, out=np.zeros(len(total)), where=total > 0) ** 2
        n_features = min(int(np.count_nonzero(total)), _MAX_DIAGONAL_FEATURES)
        pseudo_rows = _count_pseudo_rows(row_counts - 1, n_features) * relevance
        intensities = np.divide(pseudo_rows, row_counts + pseudo_rows, out=np.zeros(shrunk.shape), where=row_counts > 0)
        shrunk += intensities * (target - variances)
    classes, columns = np.nonzero(is_constant & (row_counts > 1.5) & (total > 0))  # a single row is always constant
    if len(columns):
        squared_offsets = (moments.mean[classes, columns] - means[columns]) ** 2 / total[columns]
        n_classes = int(np.count_nonzero(row_counts.any(axis=1)))
        shrunk[classes, columns] = total[columns] * _estimate_constant_variances(
            squared_offsets, row_counts[classes, columns], n_rows[columns], n_classes
        )
    return shrunk


def _estimate_constant_variances(squared_offsets: Floats, row_counts: Floats, n_rows: Floats, n_classes: int) -> Floats:
    """Return a variance for each class and column in which all rows are equal, in units of the total variance.

    The column is taken to have two values, the class's and one other, whose distance and frequencies follow from the
    class's offset from the overall mean. The variance is that which half a row with the other value would give a
    class of average size, so a mismatch costs the same in every yes/no column. It falls with the mean probability that
    the rows are equal by chance.
    """
    mean_squares = 1 + squared_offsets
    other_fractions = np.maximum(squared_offsets / mean_squares, 1 / n_rows)
    chance = max(float(np.exp(-row_counts * other_fractions).mean()), 1e-3)
    return np.minimum(chance**2 * mean_squares / other_fractions * n_classes / n_rows / 2, 1)
