"""Approximate training for many clusters: a hierarchical initialization, then annealed local search.

Lloyd's algorithm stops at the first fixed point. Three things lead past it, each with a strength that decays:

- Mini-batch steps on moving averages add noise to the centers. They suit large clusters.
- Hartigan's rule, with an exponent above 1, discounts a row's pull on its own center. It suits small clusters.
- Relocation merges cheap pairs of clusters and splits others, at first even at a small loss.

A row meets only the neighbors of its center. For the rows of highest cost, which those serve worst, a low-precision
search of all centers proposes further candidates.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from .._base.progress import ReportProgress
from .._data.in_memory import InMemoryDataset
from .._data.layout import to_row_major
from .._typing import Array, Floats
from ._hierarchical import initialize_hierarchically
from ._local_search import NO_PAIRS, LocalClusters, LocalSearchError

_MIN_GAIN_TO_COST_RANGE = 0.45, 0.65  # of a relocation, in the first and the last round of annealing
_SAMPLED_GAIN_BIAS = 1.7  # a sample overstates the gain of a split by this factor
_MIN_SEARCH_SUCCESS_RATE = 0.02
_STEPS_PER_EPOCH = 8  # the means are updated this often
_SEARCHED_FRACTION = 0.25  # of the rows: it holds about nine tenths of what a search of all rows would gain
_CANDIDATES_PER_SEARCHED_ROW = 2
_MAX_REPAIR_ROUNDS = 12
_MIN_REPAIR_GAIN = 2e-3  # relative to the inertia
_MIN_REALIZED_GAIN = 5e-3
_MIN_SAMPLED_REPAIR_GAIN = 0.04
_MIN_OUTLIER_FRACTION = 0.005  # of the inertia
_OUTLIER_COST = 16  # relative to the mean cost

# Counts of rows for each cluster.
_TINY_CLUSTER_ROWS = 12
_BATCH_ROWS = 16
_MIN_ROWS_FOR_BATCHES = 48
_RELOCATION_ROWS = 96
_LARGE_CLUSTER_ROWS = 600


@dataclass(frozen=True, slots=True)
class Schedule:
    max_neighbors: int
    n_rounds: int  # of annealing; all but the last end with a relocation
    step_factor: float  # the mini-batch steps in a round, relative to the square root of the mean cluster size
    final_exponents: tuple[float, ...]  # if empty, no epoch is run unless the initialization needs a repair
    n_extra_rounds: int = 0  # for clusters of more than _LARGE_CLUSTER_ROWS
    max_epochs: float = math.inf  # the limit on rows assigned after initialization, as a multiple of all rows
    searches_all_centers: bool = True


THOROUGH = Schedule(64, 5, 0.8, (2.5, 1.6, 1.0), n_extra_rounds=3)
# For large clusters in few features, where batches gain more than epochs, and the neighbors suffice.
LOW_DIMENSIONAL = Schedule(48, 6, 1.0, (1.5, 1.0), n_extra_rounds=2, searches_all_centers=False)
FAST = Schedule(42, 3, 0.4, (1.5, 1.0))
INITIALIZATION_ONLY = Schedule(0, 0, 0, (), max_epochs=0)


def choose_thorough_schedule(dataset: InMemoryDataset, n_clusters: int) -> Schedule:
    if dataset.n_rows < _TINY_CLUSTER_ROWS * n_clusters:  # rounds gain little, and each searches all pairs of centers
        return replace(THOROUGH, n_rounds=2)
    is_low_dimensional = dataset.n_features <= 8 and dataset.n_rows >= 2 * _RELOCATION_ROWS * n_clusters
    return LOW_DIMENSIONAL if is_low_dimensional else THOROUGH


def choose_fast_schedule(dataset: InMemoryDataset, n_clusters: int) -> Schedule:
    """With few, large clusters, epochs over all rows gain little, and would take most of the time."""
    has_large_clusters = n_clusters <= 256 and dataset.n_rows > 2 * _RELOCATION_ROWS * n_clusters
    if has_large_clusters and dataset.n_rows * dataset.values_per_row > 1 << 21:
        is_high_dimensional = dataset.values_per_row > 512  # optima then differ less in inertia, and steps cost more
        return Schedule(24, 3, 0.4, ()) if is_high_dimensional else Schedule(42, 4, 0.4, ())
    return FAST


class Annealer:
    """It raises `LocalSearchError` for data that only the exact algorithms can cluster."""

    def __init__(
        self, dataset: InMemoryDataset, n_clusters: int, schedule: Schedule, generator: np.random.Generator
    ) -> None:
        if dataset.n_rows >= 2**31:
            raise LocalSearchError
        weights, self._schedule, self._generator = dataset.weights, schedule, generator
        self.clusters = LocalClusters(to_row_major(dataset, dataset.n_rows * dataset.row_bytes), n_clusters)
        self._rows = np.arange(dataset.n_rows, dtype=np.int32) if weights is None else weights.nonzero()[0].astype("i4")
        if len(self._rows) < n_clusters:
            raise LocalSearchError
        self._shuffled_rows, self._n_drawn = generator.permutation(self._rows), 0
        self._has_exact_means = False
        self._n_neighbors = min(n_clusters, schedule.max_neighbors, 8 + 5 * dataset.n_features)
        self._is_search_profitable = (
            schedule.searches_all_centers and self._n_neighbors < n_clusters and schedule.max_epochs > 1
        )
        self.n_epochs = 0.0

    def run(self, report: ReportProgress) -> None:
        clusters, self._report = self.clusters, report
        initialize_hierarchically(clusters, self._shuffled_rows, self._generator)
        if self._has_budget() and clusters.n_clusters > 1:
            if self._schedule.final_exponents:
                self._restore_exact_means()
            clusters.update_neighbors(self._n_neighbors)
            if not self._schedule.final_exponents and self._needs_repair():
                self._schedule = replace(self._schedule, final_exponents=FAST.final_exponents)
            if self._schedule.final_exponents:
                self._repair(exponent=2, min_gain_to_cost=0.6)
            self._anneal(self._schedule)
            self._finish(self._schedule.final_exponents)
        self._restore_exact_means()
        for _ in range(_MAX_REPAIR_ROUNDS):  # only empty clusters are free to move at this ratio
            if clusters.weights.all() or not clusters.relocate_centers(self._rows, 1e30):
                break
        clusters.check_precision()

    def _has_budget(self) -> bool:
        return self.n_epochs < self._schedule.max_epochs

    def _has_outliers(self) -> bool:
        """Whether a few rows, which a sample would misrepresent, have a considerable part of the inertia."""
        costs = self.clusters.get_weighted_costs()
        total = costs.sum(dtype=float)
        return bool(
            costs[costs > _OUTLIER_COST * total / len(self._rows)].sum(dtype=float) > _MIN_OUTLIER_FRACTION * total
        )

    def _needs_repair(self) -> bool:
        if self._has_outliers():
            return True
        sample = self._sample_rows(_RELOCATION_ROWS * self.clusters.n_clusters)
        gain = self._relocate_centers(_MIN_GAIN_TO_COST_RANGE[0] * _SAMPLED_GAIN_BIAS, sample)
        return gain > _MIN_SAMPLED_REPAIR_GAIN

    def _repair(self, exponent: float, min_gain_to_cost: float) -> None:
        """Alternate epochs and relocations while these gain much, as when centers miss well-separated clusters."""
        searched_fraction, inertia = _SEARCHED_FRACTION, math.inf
        for _ in range(_MAX_REPAIR_ROUNDS):
            success_rate = self._run_epoch(exponent, searched_fraction)
            if not self._has_budget():
                return
            previous_inertia, inertia = inertia, self.clusters.estimate_inertia()
            gain = self._relocate_centers(min_gain_to_cost, self._rows)
            # With a few rows in each cluster, the next epoch undoes most of the predicted gain.
            has_stalled = inertia > (1 - _MIN_REALIZED_GAIN) * previous_inertia
            if has_stalled or (gain < _MIN_REPAIR_GAIN and success_rate < 0.5):
                return
            searched_fraction, min_gain_to_cost = 0.6 if success_rate > 0.5 else _SEARCHED_FRACTION, 1

    def _anneal(self, schedule: Schedule) -> None:
        k, n_rows = self.clusters.n_clusters, len(self._rows)
        n_rounds = schedule.n_rounds + schedule.n_extra_rounds * (n_rows > _LARGE_CLUSTER_ROWS * k)
        n_steps = round(min(n_rows / k / _BATCH_ROWS, schedule.step_factor * math.sqrt(n_rows / k)))
        memories = np.geomspace(_BATCH_ROWS, max(3 * _BATCH_ROWS, n_rows / k / 4), n_steps * n_rounds)
        n_relocation_rows = max(_RELOCATION_ROWS * k, n_rows // 8)
        is_sampled = n_rows > 1.5 * n_relocation_rows and not self._has_outliers()
        ratios = np.linspace(*_MIN_GAIN_TO_COST_RANGE, n_rounds) * (_SAMPLED_GAIN_BIAS if is_sampled else 1)
        for index in range(n_rounds):
            if not self._has_budget():
                return
            if n_rows >= _MIN_ROWS_FOR_BATCHES * k:
                self._run_batches(memories[index * n_steps : (index + 1) * n_steps])
            else:
                self._run_epoch(3, _SEARCHED_FRACTION * (index == 2))
            if index < n_rounds - 1:
                self._relocate_centers(
                    ratios[index], self._sample_rows(n_relocation_rows) if is_sampled else self._rows
                )

    def _sample_rows(self, count: int) -> Array:
        """Return the rows drawn last, whose labels are freshest, and those without which a cluster would seem free."""
        clusters, rows = self.clusters, np.roll(self._shuffled_rows, count - self._n_drawn)
        sample, others = rows[:count], rows[count:]
        is_missing = np.bincount(clusters.labels.take(sample), minlength=clusters.n_clusters) == 0
        if not is_missing.any() and clusters.dataset.weights is None:
            return sample
        is_needed = is_missing[clusters.labels[others]]
        if (weights := clusters.get_row_weights(others)) is not None:
            is_needed |= weights > _BATCH_ROWS * clusters.mean_weight
        return np.concatenate([sample, others[is_needed]])

    def _finish(self, exponents: tuple[float, ...]) -> None:
        for index, exponent in enumerate(exponents):
            if not self._has_budget():
                return
            if index == 0 and len(exponents) > 1:
                self._repair(exponent, min_gain_to_cost=0.8)
            else:
                self._run_epoch(exponent, _SEARCHED_FRACTION * (index == len(exponents) - 2))

    def _run_epoch(self, exponent: float, searched_fraction: float) -> float:
        """Visit the clusters in random order. Return the fraction of searched rows that moved to a distant center."""
        clusters, k, pairs = self.clusters, self.clusters.n_clusters, NO_PAIRS
        self._restore_exact_means()
        if n_searched := int(searched_fraction * len(self._rows)) * self._is_search_profitable:
            searched = _find_largest(clusters.get_weighted_costs(), n_searched)
            pairs = clusters.find_distant_candidates(searched, _CANDIDATES_PER_SEARCHED_ROW)
            previous_labels = clusters.labels[searched]
        order = self._generator.permutation(k)
        groups = clusters.group_rows(
            self._rows, clusters.map_labels(order.argsort().astype(np.int32)), keys_by_row=True
        )
        candidates = clusters.list_candidates(order, pairs)
        own_labels = order.astype(np.int32).repeat(np.diff(groups.offsets))
        for start, stop in pairwise(groups.offsets[np.linspace(0, k, _STEPS_PER_EPOCH + 1).astype(int)].tolist()):
            labels = clusters.assign(groups, candidates, exponent, range(start, stop))
            moved = np.flatnonzero(labels != own_labels[start:stop])
            clusters.move_rows(groups.row_indices[start + moved], labels[moved])
        self.n_epochs += 1
        self._report_inertia()
        if not n_searched:
            return 0.0
        labels = clusters.labels[searched]
        moves = (previous_labels * np.int64(k) + labels)[labels != previous_labels]
        success_rate = int(np.count_nonzero(np.isin(moves, pairs))) / n_searched
        self._is_search_profitable = success_rate > _MIN_SEARCH_SUCCESS_RATE
        return success_rate

    def _run_batches(self, memories: Floats) -> None:
        """Take a step for each of `memories`: the rows for each cluster that the moving averages then hold."""
        clusters, k = self.clusters, self.clusters.n_clusters
        candidates = clusters.list_candidates(np.arange(k), NO_PAIRS)
        for memory in memories.tolist():
            batch_rows = max(_BATCH_ROWS, int(memory / 3))
            rows = self._draw_rows(batch_rows * k)
            self.n_epochs += len(rows) / len(self._rows)
            groups = clusters.group_by_label(rows)
            labels = clusters.relabel(groups, candidates)
            clusters.weights *= (memory - batch_rows + 0.01) * k * clusters.mean_weight / clusters.weights.sum()
            clusters.group_rows(groups.row_indices, labels).update_means()
        self._has_exact_means = False
        self._report_inertia()

    def _draw_rows(self, count: int) -> Array:
        """Read the shuffled rows cyclically. Rotating them keeps those drawn last just before `_n_drawn`."""
        if self._n_drawn + count > len(self._rows):
            self._shuffled_rows, self._n_drawn = np.roll(self._shuffled_rows, -self._n_drawn), 0
        self._n_drawn += count
        return self._shuffled_rows[self._n_drawn - count : self._n_drawn]

    def _relocate_centers(self, min_gain_to_cost: float, rows: Array) -> float:
        """Return the relative decrease in inertia that `rows` predict."""
        clusters, self._has_exact_means = self.clusters, rows is self._rows
        gain = clusters.relocate_centers(rows, min_gain_to_cost) * len(self._rows) / len(rows)
        clusters.update_neighbors(self._n_neighbors)
        return gain / (clusters.estimate_inertia() or 1)

    def _restore_exact_means(self) -> None:
        if not self._has_exact_means:
            self.clusters.reset_means(self._rows)
            self._has_exact_means = True

    def _report_inertia(self) -> None:
        self._report(self.clusters.to_data_units(self.clusters.estimate_inertia()))


def _find_largest(values: Array, count: int) -> Array:
    """Return the indices of the `count` largest values in increasing order, the first ones on a tie."""
    threshold = np.partition(values, -count)[-count]
    is_selected = values > threshold
    is_selected[np.flatnonzero(values == threshold)[: count - np.count_nonzero(is_selected)]] = True
    return np.flatnonzero(is_selected)
