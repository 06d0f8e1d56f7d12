"""The global optimum of k-means on one column.

Optimal clusters are consecutive segments of the sorted values, and their cost is convex in their number. So some
penalty for each segment makes `n_clusters` segments optimal among all counts, and the kernel solves that problem.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._data.in_memory import InMemoryDataset
from .._data.memory import check_memory
from .._data.partitioned import NumericDataset
from .._data.sampling import collect_dataset
from .._kernels import find_segments, merge_segments
from .._parallel.pool import raise_if_cancelled
from .._typing import Array, Floats
from ._fit import Clustering, FitOptions, fit_kmeans
from ._nearest import compute_inertia
from ._sample import draw_importance_sample

_MAX_COLLECTED_ROWS = 1 << 24  # of partitioned data
_SAMPLE_ROWS = 1 << 21
_BYTES_PER_ROW = 64.0
_MAX_EXPONENT = 300  # of the scaled values: their squares neither overflow nor, for small gaps, underflow
_MIN_CENTER_GAP = 1e-150  # labels compare squared distances in the units of X
_MAX_PENALTY_TO_COST = 1e3  # a higher penalty would round away differences in cost
_MIN_BINS, _BINS_PER_CLUSTER = 2048, 32


class _Points(NamedTuple):
    values: Floats  # increasing
    weights: Floats  # positive

    def merge(self, edges: Array) -> _Points:
        """Return the mean and the total weight of each segment."""
        return _Points(*merge_segments(*self, edges)[:2])

    def compute_cost(self, edges: Array) -> float:
        return merge_segments(*self, edges)[2]


class _Segmentation(NamedTuple):
    """It is optimal for its number of segments, and among all counts under `penalty`."""

    edges: Array
    cost: float
    penalty: float

    @property
    def size(self) -> int:
        return len(self.edges) - 1


def fit_univariate(
    dataset: NumericDataset, n_clusters: int, generator: np.random.Generator, options: FitOptions
) -> Clustering:
    """The centers are sorted. Partitioned data that is too large to sort gets the optimum of a sample, then Lloyd's."""
    if not isinstance(dataset, InMemoryDataset) and dataset.n_rows > _MAX_COLLECTED_ROWS:
        size = max(_SAMPLE_ROWS, 8 * n_clusters)
        sample = draw_importance_sample(dataset, size, size // 64, 32, generator)[0]
        centers = _find_optimal_centers(sample, n_clusters)
        result = fit_kmeans(dataset, n_clusters, generator, replace(options, n_init=1, refine=False), centers.copy)
        result.centers.sort(axis=0)
        return result
    dataset = collect_dataset(dataset)
    centers, labels = _find_optimal_centers(dataset, n_clusters), np.empty(dataset.n_rows, np.int32)
    gaps = np.diff(centers[:, 0] / 2)
    if (min_gap := 2 * float(gaps.min(initial=math.inf, where=gaps > 0))) < _MIN_CENTER_GAP:
        raise ValueError(f"Squared distances underflow: two centers of X differ by {min_gap:.3g}. Rescale X.")
    inertia = compute_inertia(dataset, centers, labels)
    return Clustering(centers, labels, [inertia], int(np.count_nonzero(centers[1:] == centers[:-1])))


def _find_optimal_centers(dataset: InMemoryDataset, n_clusters: int) -> Floats:
    """With too few distinct values, the last center repeats."""
    check_memory(_BYTES_PER_ROW * dataset.n_rows, f"Sorting {dataset.n_rows:,} values", 'Use algorithm="lloyd".')
    points = _find_distinct_values(dataset)
    if len(points.values) <= n_clusters:
        return np.pad(points.values, (0, n_clusters - len(points.values)), "edge")[:, None]
    exponent = _MAX_EXPONENT - math.frexp(max(-points.values[0], points.values[-1]))[1]
    np.ldexp(points.values, exponent, out=points.values)
    centers = np.ldexp(points.merge(_find_optimal_edges(points, n_clusters)).values, -exponent)
    return centers.astype(dataset.dtype).astype(np.float64)[:, None]  # as the user gets them


def _find_distinct_values(dataset: InMemoryDataset) -> _Points:
    values = dataset.read(0, dataset.n_rows).copy().ravel()
    if not np.isfinite(values).all():
        dataset.raise_non_finite_error()
    if dataset.weights is None:
        values.sort()
        weights = np.ones(len(values))
    else:
        order = values.argsort()
        weights = dataset.weights[order] * dataset.weight_scale
        is_positive = weights >= np.finfo(np.float64).tiny
        values, weights = values[order[is_positive]], weights[is_positive]
    if (is_new := values[1:] != values[:-1]).all():
        return _Points(values, weights)
    starts = np.flatnonzero(np.concatenate([[True], is_new]))
    return _Points(values[starts], np.add.reduceat(weights, starts))


def _find_optimal_edges(points: _Points, n_clusters: int) -> Array:
    n_values, n_bins = len(points.values), _MIN_BINS + _BINS_PER_CLUSTER * n_clusters
    if n_clusters == 1:
        return np.array([0, n_values])
    if n_values < 16 * n_bins:
        return _PenaltySearch(points).find(n_clusters).edges
    # Binned values predict the range of suitable penalties, so that one pass over all values is usually enough.
    by_width = np.searchsorted(points.values, np.linspace(points.values[0], points.values[-1], n_bins))
    from_ends = np.geomspace(1, n_values / 2, n_bins // 4).astype(np.int64)
    by_count = np.linspace(0, n_values, n_bins).astype(np.int64)
    bins = points.merge(np.unique(np.concatenate([by_width, by_count, from_ends, n_values - from_ends])))
    coarse = _PenaltySearch(bins)
    fewer, exact, more = (coarse.find(n_clusters + step).cost for step in (-1, 0, 1))
    return _PenaltySearch(points).find(n_clusters, min(exact, (fewer - more) / 2)).edges


class _PenaltySearch:
    """Searches the convex curve of the optimal cost against the number of segments."""

    def __init__(self, points: _Points) -> None:
        self._points = points
        self._solutions: dict[int, _Segmentation] = {}  # by size

    def find(self, size: int, first_penalty: float = 0.0) -> _Segmentation:
        """Return the optimum with `size` segments."""
        solutions, n_values = self._solutions, len(self._points.values)
        latest = self._solve(first_penalty) if first_penalty > 0 else None
        if size not in solutions and not solutions.keys() >= {1, n_values}:
            edges = np.array([0, n_values])
            solutions[1] = _Segmentation(edges, self._points.compute_cost(edges), math.inf)
            solutions[n_values] = _Segmentation(np.arange(n_values + 1), 0.0, 0.0)
        is_stalled = False
        while size not in solutions:
            fewer = solutions[max(each for each in solutions if each < size)]
            more = solutions[min(each for each in solutions if each > size)]
            penalty = _estimate_penalty(latest or fewer, size)
            # The slope of the chord gives a size in between, or shows that the curve is straight there.
            if is_chord := is_stalled or not more.penalty < penalty < fewer.penalty:
                penalty = max(0.0, fewer.cost - more.cost) / (more.size - fewer.size)
            latest = self._solve(penalty)
            is_stalled = not fewer.size < latest.size < more.size
            if is_stalled and is_chord:
                edges = _splice_edges(solutions[fewer.size].edges, solutions[more.size].edges, size)
                return _Segmentation(edges, self._points.compute_cost(edges), penalty)
        solution = solutions[size]
        if size > 1 and solution.penalty > _MAX_PENALTY_TO_COST * solution.cost > 0:
            del solutions[size]  # one more segment cannot gain more than the cost, so that penalty suits too
            return self.find(size, 2 * solution.cost)
        return solution

    def _solve(self, penalty: float) -> _Segmentation:
        raise_if_cancelled()
        edges = find_segments(*self._points, penalty)
        solution = self._solutions[len(edges) - 1] = _Segmentation(edges, self._points.compute_cost(edges), penalty)
        return solution


def _estimate_penalty(known: _Segmentation, size: int) -> float:
    """For a smooth density, the cost falls as the square of the size, and so its slope as the cube."""
    is_near = 4 * abs(known.size - size) < size
    return (known.penalty if is_near else 2 * known.cost / known.size) * (known.size / size) ** 3


def _splice_edges(fewer: Array, more: Array, size: int) -> Array:
    """Return `size` segments from two segmentations that are optimal under one penalty. They are optimal under it too.

    It follows `more` up to a segment that lies within one of `fewer`, and continues with `fewer` from there.
    """
    surplus = size - (len(fewer) - 1)
    index = int(np.argmax(more[surplus + 1 : size + 1] <= fewer[1:]))
    return np.concatenate([more[: surplus + index + 1], fewer[index + 1 :]])
