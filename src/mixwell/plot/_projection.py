"""Projects rows onto the plane that best separates their groups."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import svds

from .._typing import Array, Floats
from ._sampling import Sample

_MAX_WHITENED_FEATURES = 1000
_MIN_ROWS_PER_FEATURE = 4  # with fewer, a full within-group covariance would separate any groups
_RIDGE = 1e-3  # of the total variances; it limits the weight of a column that is constant within groups
_BINARY_RIDGE = 0.5  # 0/1 columns are often constant within groups, and would project each group onto one point
_MAX_INDICATORS = 30  # for each categorical column


class Projection(NamedTuple):
    origin: Floats
    basis: Floats  # d x 2
    axis_labels: list[str]

    def apply(self, rows: Floats) -> Floats:
        return (rows - self.origin) @ self.basis


def compute_group_means(values: Floats, groups: Array, n_groups: int) -> Floats:
    """Return the means of the observed values, which are NaN for a group that has none."""
    membership = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))), (n_groups, len(groups)))
    counts = membership @ (~np.isnan(values)).astype(float)
    return membership @ np.nan_to_num(values) / np.where(counts > 0, counts, np.nan)


def encode_columns(sample: Sample) -> tuple[Floats, Array]:
    """Return complete numeric rows, and the index in `sample` of each of their columns.

    A categorical column becomes 0/1 columns for its most frequent values. A missing value becomes its group's mean,
    shrunk toward the overall mean by the group's missing fraction, so that a few values cannot separate whole groups.
    """
    sources = np.delete(np.arange(sample.values.shape[1]), [*sample.categories])
    parts = [sample.values[:, sources]]
    for index in sample.categories:
        codes = sample.values[:, [index]]
        distinct, counts = np.unique(codes[~np.isnan(codes)], return_counts=True)
        frequent = distinct[np.argsort(-counts, kind="stable")[:_MAX_INDICATORS]]
        parts.append(np.where(np.isnan(codes), np.nan, codes == frequent))
        sources = np.append(sources, [index] * len(frequent)).astype(int)
    rows = np.hstack(parts)
    if (is_missing := np.isnan(rows)).any():
        for groups in (np.zeros_like(sample.groups), sample.groups):  # the second means include the overall means
            rows[is_missing] = compute_group_means(rows, groups, groups.max() + 1)[groups][is_missing]
    return np.nan_to_num(rows), sources


def standardize_rows(rows: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the standardized rows, the means, and the inverse standard deviations, which are 0 if constant."""
    origin, ranges = rows.mean(axis=0), np.ptp(rows, axis=0)
    ranges = np.where(ranges > 0, ranges, np.inf)
    scaled = (rows - origin) / ranges  # squares of these cannot overflow
    deviations = np.sqrt(np.einsum("ij,ij->j", scaled, scaled) / len(rows))
    deviations[deviations == 0] = 1
    return np.divide(scaled, deviations, out=scaled), origin, 1 / ranges / deviations


def rank_columns(sample: Sample) -> list[int]:
    """Return the columns in decreasing order of the fraction of their variance that lies between the groups."""
    (rows, sources), selected = encode_columns(sample), sample.select_clustered_rows()
    sizes, fractions = np.bincount(sample.groups[selected]), np.zeros(sample.values.shape[1])
    means = np.nan_to_num(compute_group_means(standardize_rows(rows[selected])[0], sample.groups[selected], len(sizes)))
    np.maximum.at(fractions, sources, sizes @ means**2)
    return np.argsort(-fractions, kind="stable").tolist()


def compute_projection(
    rows: Floats, groups: Array, axes: Floats | None = None, is_binary: Array | None = None
) -> Projection:
    """Return Fisher's first two discriminant coordinates, or the given `axes`, which are at most two columns.

    If there are fewer than two, principal components of the rest are added. The units of the columns have no effect.
    `is_binary` is a mask of the 0/1 columns.
    """
    ridges = np.full(rows.shape[1], _RIDGE) if is_binary is None else np.where(is_binary, _BINARY_RIDGE, _RIDGE)
    standardized, origin, scales = standardize_rows(rows)
    basis = scales[:, None] * _find_discriminant_axes(standardized, groups, ridges) if axes is None else axes
    labels = [f"{ordinal} discriminant coordinate" for ordinal in ("first", "second")[: basis.shape[1]]]
    if len(labels) < 2:
        points = (rows - origin) @ basis
        slopes = np.linalg.lstsq(points, standardized)[0]
        components = _find_principal_axes(standardized - points @ slopes, 2 - len(labels))
        basis = np.hstack([basis, scales[:, None] * components - basis @ (slopes @ components)])
        labels += (
            ["principal component of the rest"]
            if labels
            else ["first principal component", "second principal component"]
        )
    return Projection(origin, basis, labels)


def _find_discriminant_axes(rows: Floats, groups: Array, ridges: Floats) -> Floats:
    """`rows` are standardized. Along each axis, the variance within groups is about 1."""
    (n, d), groups = rows.shape, np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(groups)
    means = compute_group_means(rows, groups, len(sizes))
    residuals, between = rows - means[groups], means * np.sqrt(sizes / n)[:, None]
    if d <= min(_MAX_WHITENED_FEATURES, (n - len(sizes)) / _MIN_ROWS_PER_FEATURE):
        cholesky = linalg.cholesky(residuals.T @ residuals / n + np.diag(ridges))
        whitening = linalg.solve_triangular(cholesky, np.eye(d))
    else:
        whitening = sparse.diags_array(1 / np.sqrt(np.einsum("ij,ij->j", residuals, residuals) / n + ridges))
    whitened = between @ whitening
    axes = _find_principal_axes(whitened, min(2, len(sizes) - 1))
    separations = np.linalg.norm(whitened @ axes, axis=0)
    return whitening @ axes[:, separations > 1e-6 * separations.max(initial=1)]


def _find_principal_axes(matrix: Floats, count: int) -> Floats:
    """Return the first `count` right singular vectors as columns, or zeros where there are none."""
    axes = np.zeros((matrix.shape[1], count))
    if count and matrix.any():
        # `randomized_svd` would replace the warning filters, which is not thread-safe.
        _, values, vectors = svds(matrix, count, rng=0) if min(matrix.shape) > 50 else linalg.svd(matrix, False)
        axes[:, : len(values)] = vectors[np.argsort(-values)[:count]].T
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(count)])
