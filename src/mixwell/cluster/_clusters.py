"""Centers and the sums of their rows: the mutable state of Lloyd's algorithm."""

import math
from collections.abc import Callable

import numpy as np

from .._data.partitioned import NumericDataset
from .._kernels import CLUSTER_FIELDS, Centers, inspect_cluster_sums, move_centers, update_cluster_sums
from .._parallel.executor import Block, BlockExecutor
from .._parallel.ranges import run_parallel_ranges
from .._typing import Array, Floats

_MAX_CALL_ROWS = 1 << 16  # bounds the copy of their labels
_MAX_CALL_VALUES = 1 << 25  # Ctrl-C is noticed between calls

type GetLabels = Callable[[Block], Array]


class Clusters:
    """It takes ownership of `centers`, and updates them in place."""

    def __init__(self, dataset: NumericDataset, centers: Floats) -> None:
        self.dataset = dataset
        self.centers = Centers(centers, dataset.is_sparse)
        self.sums = np.zeros((len(centers), CLUSTER_FIELDS + dataset.n_features))
        self.shifts = np.zeros(len(centers))
        self.inertia = math.inf
        self.empty: list[int] = []
        self._unit_length, self._in_float32 = dataset.unit_length, dataset.dtype == np.float32

    def create_like(self, centers: Floats) -> Clusters:
        """Return empty clusters of the same rows, around other centers."""
        return Clusters(self.dataset, centers)

    def inspect_sums(self) -> list[int]:
        """Set `inertia` and `empty`. Return the clusters whose sums may have lost accuracy to cancellation."""
        self.inertia, self.empty, inaccurate = inspect_cluster_sums(self.centers, self.sums)
        if not math.isfinite(self.inertia):
            self.dataset.raise_non_finite_error()
        return inaccurate

    def move_to_means(self) -> None:
        """Move each center to the mean of its rows, and set `shifts` to the distances moved."""
        run_parallel_ranges(self._move_range, len(self.sums), 20 + 5 * self.sums.shape[1], self.dataset.n_threads)

    def _move_range(self, start: int, stop: int) -> None:
        move_centers(self.centers, self.sums, self.shifts, self._unit_length, self._in_float32, start, stop)

    def relocate_centers(self, indices: list[int] | Array, points: Floats) -> Floats:
        """Set the centers `indices` to `points`, and return the distance that each of all centers moved."""
        if self._in_float32:
            points = points.astype(np.float32).astype(np.float64)
        with np.errstate(over="ignore"):
            steps = points - self.centers.values[indices]
        self.centers.values[indices] = points
        self.centers.refresh(0, len(self.sums))
        shifts = np.zeros(len(self.sums))
        shifts[indices] = np.sqrt(np.einsum("ij,ij->i", steps, steps))
        return shifts

    def invalidate_sums(self, indices: list[int] | Array) -> None:
        """Sums are relative to their centers, so relocating a cluster that has rows invalidates its sums."""

    def get_labels(self) -> Array | None:
        """Return the label of each row, if they are kept."""
        return None


class IncrementalClusters(Clusters):
    """For rows in memory. An update reads only the rows whose label has changed."""

    def __init__(self, executor: BlockExecutor, centers: Floats) -> None:
        dataset, blocks = executor.dataset, executor.blocks
        super().__init__(dataset, centers)
        self.executor = executor
        self._labels = np.full(dataset.n_rows, -1, np.int32)
        self.labels = {block: self._labels[block.span] for block in blocks}
        self._min_rows = 16 * len(centers) * dataset.n_features / max(1, dataset.values_per_row)
        self._is_fused = len(blocks) == 1 or executor.count_partials(self.sums.size, self._min_rows) == len(blocks)

    def create_like(self, centers: Floats) -> Clusters:
        return IncrementalClusters(self.executor, centers)

    def update_sums(self, get_labels: GetLabels) -> int:
        """Update the sums and the inertia to new labels. Return the number of rows that changed cluster."""
        n_changed = self._apply_label_changes(get_labels)
        if inaccurate := self.inspect_sums():
            self.invalidate_sums(inaccurate)
        return n_changed

    def _apply_label_changes(self, get_labels: GetLabels) -> int:
        if not self._is_fused:
            return self._apply_by_cluster(self.executor.map(get_labels))
        n_changed = []

        def accumulate(block: Block, sums: Floats) -> None:
            n_changed.append(
                update_cluster_sums(block.read(), self.centers, get_labels(block), self.labels[block], sums)
            )

        self.executor.reduce(accumulate, self.sums, self._min_rows)
        return sum(n_changed)

    def _apply_by_cluster(self, block_labels: list[Array]) -> int:
        """For sums too large to have a copy for each block: each thread updates some of the clusters."""
        dataset, blocks, n_threads = self.executor.dataset, self.executor.blocks, self.executor.count_threads()
        max_rows = min(_MAX_CALL_ROWS, _MAX_CALL_VALUES / (1 + dataset.values_per_row)) if dataset.is_zero_copy else 0
        n_merged, n_changed = max(1, int(max_rows / len(block_labels[0]))), 0
        for first in range(0, len(blocks), n_merged):
            labels, start = np.concatenate(block_labels[first : first + n_merged]), blocks[first].start
            rows, summed_labels = dataset.read(start, start + len(labels)), self._labels[start : start + len(labels)]
            n_changed += update_cluster_sums(rows, self.centers, labels, summed_labels, self.sums, n_threads)
        return n_changed

    def invalidate_sums(self, indices: list[int] | Array) -> None:
        """Recompute the sums of these clusters from their rows."""
        is_invalid = np.zeros(len(self.sums), bool)
        is_invalid[indices] = True
        self.sums[indices] = 0

        def reset_labels(block: Block) -> Array:
            labels = self.labels[block].copy()
            np.putmask(self.labels[block], is_invalid.take(labels), -1)
            return labels

        self._apply_label_changes(reset_labels)
        self.inspect_sums()

    def get_labels(self) -> Array:
        return self._labels
