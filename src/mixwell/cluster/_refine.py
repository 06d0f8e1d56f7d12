"""Relocates misplaced centers after Lloyd's algorithm has converged.

A local optimum typically has two centers in one true cluster and one center across two. A move merges
a pair of neighbors and splits another cluster in two. Lloyd's algorithm then converges from
there, and the result is kept only if the inertia decreased.
"""

import math
from collections.abc import Iterator

import numpy as np

from .._base.progress import ReportProgress
from .._data.conversion import convert_dense
from .._kernels import INERTIA, WEIGHT_SUM, Centers, Rows
from .._typing import Array, Floats
from ._assigner import Assigner
from ._clusters import Clusters
from ._lloyd import Tolerance, run_lloyd
from ._nearest import CenterIndex

_SPLIT_PASSES = 3
_NEIGHBORS = 4
# Ward's formula overestimates a merge's cost, since neighboring clusters will absorb some of its rows.
_MIN_GAIN_TO_COST = 0.6
_MIN_GAIN_TO_MEAN_INERTIA = 0.1
_MAX_FAILURES = 2


def refine_centers(
    assigner: Assigner,
    history: list[float],
    max_iter: int,
    tolerance: Tolerance,
    generator: np.random.Generator,
    report: ReportProgress,
) -> None:
    """Each round that is kept adds one entry to `history`, which `max_iter` limits."""
    clusters, n_failures = assigner.clusters, 0
    while len(history) < max_iter and len(clusters.sums) > 2 and not clusters.empty and clusters.inertia > 0:
        moves = _propose_moves(assigner, generator)
        if not moves:
            return
        previous_centers, inertia = clusters.centers.values.copy(), clusters.inertia
        # If all the moves together fail, the most promising one may still succeed alone.
        for trial in [moves, moves[:1]][: len(moves)]:
            _relocate_and_assign(assigner, *(np.concatenate(arrays) for arrays in zip(*trial, strict=True)))
            converged = run_lloyd(assigner, max_iter, tolerance, lambda value: None).converged
            if clusters.inertia < inertia * (1 - 1e-9) and converged:
                history.append(clusters.inertia)
                report(clusters.inertia)
                break
            _relocate_and_assign(assigner, np.arange(len(previous_centers)), previous_centers)
            clusters.inertia = inertia  # equal up to rounding
            n_failures += 1
        else:
            return
        if n_failures >= _MAX_FAILURES:
            return


def _relocate_and_assign(assigner: Assigner, indices: Array, points: Floats) -> None:
    shifts = assigner.clusters.relocate_centers(indices, points)
    assigner.clusters.invalidate_sums(indices)
    assigner.assign(shifts)


def _propose_moves(assigner: Assigner, generator: np.random.Generator) -> list[tuple[Array, Floats]]:
    """Return moves on disjoint clusters, best first. Each has the indices of three centers and their new positions."""
    clusters = assigner.clusters
    centers, weight_sums, inertias = clusters.centers.values, clusters.sums[:, WEIGHT_SUM], clusters.sums[:, INERTIA]
    merges = _iter_merges(clusters)
    cheapest = next(merges)
    min_gain = _MIN_GAIN_TO_MEAN_INERTIA * clusters.inertia / len(weight_sums)
    # No split gains more than its cluster's inertia, which often rules out all moves without a pass.
    others = inertias.copy()
    others[cheapest[1:],] = 0
    if others.max() < _MIN_GAIN_TO_COST * cheapest[0]:
        return []
    gains, children = _bisect_clusters(assigner, generator)

    moves = []
    used: set[int] = set()
    splits = np.argsort(-gains, kind="stable").tolist()
    merge: tuple[float, int, int] | None = cheapest
    while merge is not None:
        cost, a, b = merge
        if not used & {a, b}:
            split = next((c for c in splits if c not in used and c not in (a, b)), None)
            if split is None or gains[split] < max(_MIN_GAIN_TO_COST * cost, min_gain):
                break
            used |= {a, b, split}
            merged = centers[a] + weight_sums[b] / (weight_sums[a] + weight_sums[b]) * (centers[b] - centers[a])
            if clusters.dataset.unit_length:
                merged /= math.hypot(*merged) or 1
            moves.append((np.array([a, b, split]), np.vstack([merged, children[split]])))
        merge = next(merges, None)
    return moves


def _iter_merges(clusters: Clusters) -> Iterator[tuple[float, int, int]]:
    """Yield (cost, a, b) for neighboring clusters, by ascending increase in inertia (Ward's formula)."""
    centers, weight_sums = clusters.centers.values, clusters.sums[:, WEIGHT_SUM]
    n_nearest = min(_NEIGHBORS + 1, len(centers))
    neighbors, squared_distances = CenterIndex(centers).rank_centers(
        convert_dense(centers, n_threads=clusters.dataset.n_threads), n_nearest
    )
    costs = squared_distances / (1 / weight_sums[:, None] + 1 / weight_sums[neighbors])
    for index in np.argsort(costs, axis=None, kind="stable").tolist():
        a, b = index // n_nearest, int(neighbors.flat[index])
        if a != b:
            yield costs.flat[index], a, b


def _select_nearer_child(first_row: int, rows: Rows, labels: Array, children: Centers) -> Array:
    """The children of cluster c are 2c and 2c + 1."""
    left = 2 * labels
    return left + (children.compute_squared_distances(rows, left + 1) < children.compute_squared_distances(rows, left))


def _bisect_clusters(assigner: Assigner, generator: np.random.Generator) -> tuple[Floats, Floats]:
    """Run a few 2-means steps inside every cluster. Return each one's gain and the centers of its two children."""
    centers, sums = assigner.clusters.centers.values, assigner.clusters.sums
    k, d = centers.shape
    steps = generator.random((k, 1, d)) - 0.5
    steps *= np.sqrt(sums[:, INERTIA] / sums[:, WEIGHT_SUM] / d)[:, None, None]
    children = assigner.clusters.create_like((centers[:, None] + steps * [[1], [-1]]).reshape(2 * k, d))
    for _ in range(_SPLIT_PASSES):
        assigner.accumulate(children, _select_nearer_child)
        children.move_to_means()
    gains = sums[:, INERTIA] - children.sums[:, INERTIA].reshape(k, 2).sum(axis=1)
    return np.where(children.sums[:, WEIGHT_SUM].reshape(k, 2).all(axis=1), gains, 0), children.centers.values.reshape(
        k, 2, d
    )
