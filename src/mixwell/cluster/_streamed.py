"""Assignment of partitioned data. A pass keeps nothing for each row, so any worker can recompute any partition."""

import zlib
from collections.abc import Callable
from functools import partial

from .._data.in_memory import InMemoryDataset
from .._data.partitioned import NumericDataset
from .._parallel.executor import Block, BlockExecutor
from .._typing import Array, Floats, Merge
from ._assigner import Assigner, Relabel
from ._clusters import Clusters, GetLabels, IncrementalClusters
from ._nearest import CenterIndex, NearestCenterSearch
from ._quantization import estimate_assign_cycles


class StreamedAssigner(Assigner):
    def __init__(self, dataset: NumericDataset, centers: Floats) -> None:
        self._dataset, self._cycles_per_row = dataset, estimate_assign_cycles(dataset, len(centers))
        self.clusters = Clusters(dataset, centers)
        self._checksum = -1  # of the labels: it shows whether any changed, without storing them
        self.assign(self.clusters.shifts)

    def assign(self, shifts: Floats) -> bool:
        previous_checksum, self._assigned_centers = self._checksum, self.clusters.centers.values.copy()
        self.accumulate(self.clusters, None)
        return self._checksum != previous_checksum

    def accumulate(self, target: Clusters, relabel: Relabel | None) -> None:
        target.sums[:], checksum = self.map_reduce(partial(_sum_partition, target.centers.values, relabel), _add_sums)
        target.inspect_sums()
        if target is self.clusters:
            self._checksum = checksum

    def map_reduce[Result](
        self, function: Callable[[BlockExecutor, GetLabels], Result], merge: Merge[Result]
    ) -> Result:
        task = partial(_run_with_labels, self._assigned_centers, self._cycles_per_row, function)
        return self._dataset.map_reduce(task, merge)


def _run_with_labels[Result](
    centers: Floats,
    cycles_per_row: float,
    function: Callable[[BlockExecutor, GetLabels], Result],
    partition: InMemoryDataset,
) -> Result:
    search = NearestCenterSearch(partition, CenterIndex(centers))
    return function(BlockExecutor(partition, cycles_per_row), lambda block: search.assign(block.read()))


def _sum_partition(
    centers: Floats, relabel: Relabel | None, executor: BlockExecutor, get_labels: GetLabels
) -> tuple[Floats, int]:
    clusters, checksums = IncrementalClusters(executor, centers), []

    def label_block(block: Block) -> Array:
        rows, labels, first_row = block.read(), get_labels(block), executor.dataset.first_row + block.start
        labels = labels if relabel is None else relabel(first_row, rows, labels, clusters.centers)
        checksums.append(zlib.crc32((labels if rows.weights is None else labels[rows.weights > 0]).data, first_row))
        return labels

    clusters.update_sums(label_block)
    return clusters.sums, sum(checksums)


def _add_sums(left: tuple[Floats, int], right: tuple[Floats, int]) -> tuple[Floats, int]:
    return left[0] + right[0], left[1] + right[1]
