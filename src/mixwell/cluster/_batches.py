"""Mini-batch steps: each center is the running mean of the rows that have been assigned to it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._base.progress import track_progress
from .._data.in_memory import InMemoryDataset
from .._data.partitioned import NumericDataset
from .._data.sampling import RowSampler
from .._kernels import CLUSTER_FIELDS, COUNT, INERTIA, WEIGHT_SUM, Rows, update_cluster_sums
from .._parallel.executor import BlockExecutor
from .._parallel.pool import resolve_thread_count
from .._parallel.ranges import run_parallel_ranges
from .._typing import Array, Floats
from ._clusters import Clusters, IncrementalClusters
from ._lloyd import compute_mean_variance, compute_nonzero_distances
from ._nearest import MovingCenterSearch
from ._quantization import estimate_assign_cycles

# Batches are fetched several at a time: in memory to share the overhead, and for partitioned data to share a pass.
_FETCH_BYTES = {True: 1 << 20, False: 64 << 20}
_MAX_FETCHED_BATCHES = {True: 8, False: 256}


def draw_batches(
    dataset: NumericDataset, sampler: RowSampler, size: int, count: int, generator: np.random.Generator
) -> Iterator[Rows]:
    in_memory = isinstance(dataset, InMemoryDataset)
    batches_per_fetch = int(
        np.clip(
            _FETCH_BYTES[in_memory] // (8 * size * max(1, dataset.values_per_row)), 1, _MAX_FETCHED_BATCHES[in_memory]
        )
    )
    for done in range(0, count, batches_per_fetch):
        fetched = sampler.draw(size * min(batches_per_fetch, count - done), generator)
        for start in range(0, fetched.n_rows, size):
            yield fetched.read(start, start + size)


class RunningMeans(Clusters):
    dataset: InMemoryDataset

    def __init__(
        self, dataset: InMemoryDataset, centers: Floats, counts: Floats, n_rows_since_reassignment: int = 0
    ) -> None:
        """`dataset` has the layout and range of the batches."""
        super().__init__(dataset, centers)
        self.sums[:, WEIGHT_SUM], self.n_rows_since_reassignment = counts, n_rows_since_reassignment
        if dataset.is_sparse:
            np.multiply(centers, counts[:, None], out=self.sums[:, CLUSTER_FIELDS:])
        self._search = MovingCenterSearch(dataset, self.centers)
        self._n_threads = resolve_thread_count(dataset.n_threads)
        self._cycles_per_row = estimate_assign_cycles(dataset, len(centers))

    @property
    def counts(self) -> Floats:
        return self.sums[:, WEIGHT_SUM]

    def assign_labels(self, rows: Rows) -> Array:
        labels = np.empty(len(rows), np.int32)

        def assign_range(first: int, last: int) -> None:
            scales = None if rows.scales is None else rows.scales[first:last]
            self._search.assign(rows.slice_rows(first, last, None, scales), labels[first:last])

        run_parallel_ranges(assign_range, len(rows), self._cycles_per_row, self._n_threads, unit=32)
        return labels

    def step(self, rows: Rows, labels: Array, reassignment_ratio: float, generator: np.random.Generator) -> float:
        """`labels` are those of `assign_labels`. Return the inertia before the step, and set `shifts`."""
        self.n_rows_since_reassignment += len(rows)
        if self.n_rows_since_reassignment >= 10 * len(self.sums) or not self.counts.all():
            self.n_rows_since_reassignment = 0
        else:
            reassignment_ratio = 0
        self.sums[:, COUNT] = self.sums[:, INERTIA] = 0
        update_cluster_sums(rows, self.centers, labels, np.full(len(rows), -1, np.int32), self.sums, self._n_threads)
        inertia = float(self.sums[:, INERTIA].sum())
        if not inertia < np.inf:
            self.dataset.raise_non_finite_error()
        self.move_to_means()
        if (
            reassignment_ratio
            and (is_underweight := self.counts < min(reassignment_ratio, 1) * self.counts.max()).any()
        ):
            self._reassign(is_underweight, rows, labels, generator)
        self._search.refresh()
        return inertia

    def _reassign(self, is_underweight: Array, rows: Rows, labels: Array, generator: np.random.Generator) -> None:
        """Move the centers of lowest weight onto random rows that differ from each other and from all centers."""
        candidates = np.flatnonzero(compute_nonzero_distances(self.dataset, rows, self.centers, labels))
        n_points = min(int(is_underweight.sum()), len(rows) // 2, len(candidates))
        drawn = rows.copy(generator.choice(candidates, min(2 * n_points, len(candidates)), replace=False))
        points = np.array(list({point.tobytes(): point for point in drawn}.values())[:n_points])
        if len(points):
            moved = np.argsort(self.counts, kind="stable")[: len(points)]
            count = self.counts[~is_underweight].min()
            self.shifts += self.relocate_centers(moved, points)
            self.sums[moved, WEIGHT_SUM] = count
            self.sums[moved, CLUSTER_FIELDS:] = count * self.centers.values[moved] if self.dataset.is_sparse else 0


@dataclass(frozen=True, slots=True)
class BatchOptions:
    reassignment_ratio: float
    tol: float
    max_no_improvement: int | None
    verbose: int


def run_batches(
    means: RunningMeans,
    batches: Iterator[Rows],
    dataset: NumericDataset,
    generator: np.random.Generator,
    options: BatchOptions,
) -> list[float]:
    """Take steps until a stopping rule applies. Return the smoothed estimate of the inertia at each."""
    history: list[float] = []
    tolerance = options.tol and options.tol * _compute_sample_variance(means.dataset)
    min_inertia, n_without_improvement = math.inf, 0
    with track_progress(options.verbose, "mini-batch k-means", "inertia") as report:
        for rows in batches:
            inertia = means.step(rows, means.assign_labels(rows), options.reassignment_ratio, generator)
            inertia = inertia / len(rows) * dataset.total_weight
            smoothing = min(1.0, 2 * len(rows) / (dataset.n_rows + 1))
            # The first batch measures the initialization, so it is left out of the moving average.
            history.append(inertia if len(history) < 2 else history[-1] + smoothing * (inertia - history[-1]))
            report(history[-1])
            if len(history) > 1:
                n_without_improvement = 0 if history[-1] < min_inertia else n_without_improvement + 1
                min_inertia = min(min_inertia, history[-1])
                if options.max_no_improvement is not None and n_without_improvement >= options.max_no_improvement:
                    break
                if tolerance and means.shifts @ means.shifts <= tolerance:
                    break
    return history


def _compute_sample_variance(sample: InMemoryDataset) -> float:
    one_cluster = IncrementalClusters(BlockExecutor(sample, sample.values_per_row), sample.take(np.zeros(1, np.int64)))
    one_cluster.update_sums(lambda block: np.zeros(block.span.stop - block.start, np.int32))
    return compute_mean_variance(one_cluster)
