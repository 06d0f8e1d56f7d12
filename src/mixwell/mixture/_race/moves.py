"""Split-and-merge moves (Ueda et al., 2000): partitions in which one component is removed and another is split."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..._kernels import Rows
from ..._typing import Array, Floats
from .trials import Trial, TrialRunner, count_min_rows
from .views import MAX_ROTATED_FEATURES, compute_multimodal_view

_SPLIT_ITERATIONS = 3
_MAX_REMOVALS = 3  # the components with the lowest removal costs are candidates


def propose_moves(runner: TrialRunner, trial: Trial, complete: Floats, standardized: Floats, count: int) -> list[Array]:
    """Return the labels of at most `count` moves, by falling estimated gain.

    `complete` has the sample's rows without missing values, and `standardized` is their view with unit variances.
    """
    sample, scores = runner.sample, runner.compute_scores(trial)
    k, row_indices = scores.shape[1], np.arange(len(sample))
    labels = scores.argmax(axis=1).astype(np.int32)
    best_scores = scores[row_indices, labels]
    scores[row_indices, labels] = -np.inf
    second_labels = scores.argmax(axis=1).astype(np.int32)
    margins = (best_scores - scores[row_indices, second_labels]).clip(max=1e100)
    removal_costs = np.bincount(labels, margins if sample.weights is None else margins * sample.weights, k)
    removal_costs[trial.is_degenerate] = -1e200
    removals = removal_costs.argsort(kind="stable")[:_MAX_REMOVALS]

    moves = []
    for component in np.flatnonzero(~trial.is_degenerate):
        members = np.flatnonzero(labels == component)
        if len(members) < 2 * count_min_rows(runner.covariance_type, complete.shape[1]):
            continue
        subset = replace(sample, values=complete, known=None, allow_nan=False).select_rows(members)
        mean_weight = 1 if sample.weights is None else sample.weights[members].mean()
        halves = _iter_halves(standardized[members], best_scores[members], subset.weights)
        for gain, is_moved in _iter_splits(
            TrialRunner(subset, runner.covariance_type.unconstrained, runner.floor), halves
        ):
            for removed in removals[removals != component]:
                loss = max(removal_costs[removed], -1e9) - gain * mean_weight
                moves.append((loss, removed, members[is_moved]))
    moves.sort(key=lambda move: move[0])

    partitions = []
    for _, removed, moved in moves[:count]:
        partitions.append(np.where(labels == removed, second_labels, labels))
        partitions[-1][moved] = removed
    return partitions


def _iter_halves(standardized: Floats, log_densities: Floats, weights: Floats | None) -> Iterator[Array]:
    """Divide a component's rows into its core and its tails, across its longest axis, and across a bimodal axis."""
    yield log_densities < np.partition(log_densities, len(log_densities) // 3)[len(log_densities) // 3]
    centered = standardized - standardized.mean(axis=0)
    variances, axes = np.linalg.eigh(centered.T @ centered / len(centered))
    yield centered @ axes[:, -1] > 0
    is_resolved = variances > 1e-12 * variances[-1]
    if 1 < np.count_nonzero(is_resolved) <= MAX_ROTATED_FEATURES:
        view = compute_multimodal_view(centered @ (axes[:, is_resolved] / np.sqrt(variances[is_resolved])), weights)
        yield view[:, np.einsum("ij,ij->j", view, view).argmax()] > 0


def _iter_splits(runner: TrialRunner, halves: Iterator[Array]) -> Iterator[tuple[float, Array]]:
    """Refine each division by EM on these rows alone. Yield its gain over one component, and its smaller part."""
    rows: Rows = runner.sample.rows
    single = runner.advance(runner.create_trial(rows, np.zeros(len(rows), np.int32), 1), 0, 1)
    seen = set()
    for half in halves:
        if not half.any() or half.all():
            continue
        split = runner.advance(runner.create_trial(rows, half.astype(np.int32), 2), 0, _SPLIT_ITERATIONS)
        if split.n_degenerate:
            continue
        is_moved = runner.compute_scores(split).argmax(axis=1) == split.moments.weight_sum.argmin()
        if is_moved.any() and (key := is_moved.tobytes()) not in seen:
            seen.add(key)
            yield split.score - single.score, is_moved
