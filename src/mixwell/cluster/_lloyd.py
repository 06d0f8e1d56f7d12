"""Lloyd's algorithm: move each center to the mean of its rows, assign each row to its nearest center, and repeat."""

import math
import operator
from functools import partial
from typing import NamedTuple

import numpy as np

from .._base.progress import ReportProgress
from .._data.in_memory import InMemoryDataset
from .._kernels import CLUSTER_FIELDS, INERTIA, WEIGHT_SUM, Centers, Rows
from .._parallel.executor import Block, BlockExecutor
from .._typing import Array, Floats
from ._assigner import Assigner
from ._clusters import Clusters, GetLabels

_AUTO_TOL = 1e-4


class LloydRun(NamedTuple):
    history: list[float]  # the inertia after each iteration
    converged: bool


class Tolerance(NamedTuple):
    """The limit on the summed squared center shifts of an iteration: the lower of two."""

    absolute: float
    per_inertia: float = math.inf


def compute_tolerance(tol: float | str, clusters: Clusters) -> Tolerance:
    """A number is a fraction of the mean variance of the columns, as in scikit-learn.

    An extreme row or a distant cluster inflates that variance. So "auto" limits it to what the variance within the
    clusters implies for evenly spread rows.
    """
    if not isinstance(tol, str):
        return Tolerance(tol and tol * compute_mean_variance(clusters))
    k, d = clusters.centers.values.shape
    max_variance_ratio = max(4, 2 * k ** (2 / d))
    per_inertia = _AUTO_TOL * max_variance_ratio / d / clusters.dataset.total_weight
    return Tolerance(_AUTO_TOL * compute_mean_variance(clusters), per_inertia)


def run_lloyd(assigner: Assigner, max_iter: int, tolerance: Tolerance, report: ReportProgress) -> LloydRun:
    """Iterate until no label changes, or the squared center shifts of an iteration are within `tolerance`."""
    clusters, labels_changed, converged = assigner.clusters, True, False
    history: list[float] = []
    while len(history) < max_iter and not converged:
        relocation_shifts = _fill_empty_clusters(assigner) if clusters.empty else None
        if labels_changed or relocation_shifts is not None:
            clusters.move_to_means()
            shifts = clusters.shifts if relocation_shifts is None else clusters.shifts + relocation_shifts
            converged = math.hypot(*shifts.tolist()) <= math.sqrt(
                min(tolerance.absolute, tolerance.per_inertia * clusters.inertia)
            )
            labels_changed = assigner.assign(shifts)
        else:  # as in scikit-learn, finding that no label has changed counts as an iteration
            converged = True
        history.append(clusters.inertia)
        report(clusters.inertia)
    return LloydRun(history, converged)


class _FarthestRows(NamedTuple):
    """The rows that are farthest from their centers, in descending order of distance."""

    indices: Array
    squared_distances: Floats
    points: Floats


def _fill_empty_clusters(assigner: Assigner) -> Floats | None:
    """Move each empty cluster onto one of the rows that are farthest from their centers, as scikit-learn does.

    Return the distance that each center moved, or None if every row coincides with a center.
    """
    clusters, n_empty = assigner.clusters, len(assigner.clusters.empty)
    if clusters.inertia == 0:
        return None
    find_rows = partial(_find_farthest_rows, clusters.centers.values, n_empty)
    farthest = assigner.map_reduce(find_rows, partial(_merge_farthest_rows, n_empty))
    if not len(farthest.indices):
        return None
    filled = np.array(clusters.empty[: len(farthest.indices)])
    shifts = clusters.relocate_centers(filled, farthest.points)
    assigner.accumulate(clusters, partial(_override_labels, farthest.indices, filled))
    return shifts


def _find_farthest_rows(values: Floats, count: int, executor: BlockExecutor, get_labels: GetLabels) -> _FarthestRows:
    dataset = executor.dataset
    centers = Centers(values, dataset.is_sparse)

    def search_block(block: Block) -> tuple[Array, Floats]:
        squared = compute_nonzero_distances(dataset, block.read(), centers, get_labels(block))
        cutoff = np.partition(squared, -count)[-count] if count < len(squared) else 0
        tied = np.flatnonzero(squared == cutoff)[: count if cutoff else 0]
        indices = np.concatenate([np.flatnonzero(squared > cutoff), tied])
        return block.start + indices, squared[indices]

    indices, squared = (np.concatenate(arrays) for arrays in zip(*executor.map(search_block), strict=True))
    order = np.lexsort((indices, -squared))[:count]
    return _FarthestRows(dataset.first_row + indices[order], squared[order], dataset.take(indices[order]))


def _merge_farthest_rows(count: int, left: _FarthestRows, right: _FarthestRows) -> _FarthestRows:
    merged = _FarthestRows(*map(np.concatenate, zip(left, right, strict=True)))
    order = np.argsort(-merged.squared_distances, kind="stable")[:count]
    return _FarthestRows(*(array[order] for array in merged))


def _override_labels(
    indices: Array, new_labels: Array, first_row: int, rows: Rows, labels: Array, centers: Centers
) -> Array:
    in_block, labels = (first_row <= indices) & (indices < first_row + len(rows)), labels.copy()
    labels[indices[in_block] - first_row] = new_labels[in_block]
    return labels


def compute_nonzero_distances(dataset: InMemoryDataset, rows: Rows, centers: Centers, labels: Array) -> Floats:
    """Return squared distances to the labeled centers: 0 for a row of weight 0 or within rounding of its center."""
    squared = centers.compute_squared_distances(rows, labels)
    if rows.weights is not None:
        squared[rows.weights == 0] = 0
    # Sparse sums and normalization leave a center one rounding error away from a cluster of identical rows.
    if dataset.unit_length:
        squared[squared <= (1e-13 if dataset.dtype == np.float32 else 1e-22)] = 0
    elif centers.norms is not None:
        squared[squared <= 1e-22 * centers.norms[labels]] = 0
    return squared


def compute_mean_variance(clusters: Clusters) -> float:
    """Return the mean variance of the columns of X from the cluster sums, by the law of total variance."""
    dataset, sums, centers = clusters.dataset, clusters.sums, clusters.centers.values
    weight_sums, residual_sums = sums[:, WEIGHT_SUM], sums[:, CLUSTER_FIELDS:]
    if dataset.is_sparse:
        mean = residual_sums.sum(axis=0) / dataset.total_weight
        mean_square = dataset.map_reduce(_sum_sparse_squares, operator.add) / dataset.total_weight
        if (squared_mean := np.einsum("i,i", mean, mean)) < 0.999 * mean_square:
            return float(mean_square - squared_mean) / dataset.n_features
        residual_sums = residual_sums - weight_sums[:, None] * centers
    offsets = centers - centers[weight_sums.argmax()]
    with np.errstate(over="ignore", invalid="ignore"):
        first_moments = residual_sums + weight_sums[:, None] * offsets
        second_moment = sums[:, INERTIA].sum() + np.einsum("ij,ij", first_moments + residual_sums, offsets)
        mean = first_moments.sum(axis=0) / dataset.total_weight
        variance = float(second_moment / dataset.total_weight - np.einsum("i,i", mean, mean))
    return max(variance, 0.0) / dataset.n_features if math.isfinite(variance) else dataset.raise_non_finite_error()


def _sum_sparse_squares(dataset: InMemoryDataset) -> float:
    assert dataset.csr_arrays is not None
    indptr, _, values = dataset.csr_arrays
    factors = (1 if dataset.weights is None else dataset.weights) * (1 if dataset.scales is None else dataset.scales**2)
    return float(np.einsum("i,i,i", values, values, np.broadcast_to(factors, dataset.n_rows).repeat(np.diff(indptr))))
