"""Assignment of rows in memory. Distance bounds skip work, and never change a label."""

from collections.abc import Callable

from .._kernels import Bounds, PackedCenters
from .._parallel.executor import Block, BlockExecutor
from .._typing import Array, Floats, Merge
from ._assigner import Assigner, Relabel
from ._clusters import Clusters, GetLabels, IncrementalClusters
from ._quantization import AssignCounters, QuantizationPolicy


class BoundedAssigner(Assigner):
    clusters: IncrementalClusters

    def __init__(self, executor: BlockExecutor, policy: QuantizationPolicy, centers: Floats) -> None:
        self._executor, self._policy = executor, policy
        self.clusters = IncrementalClusters(executor, centers)
        self._groups = policy.group_centers(centers)
        self._packed = PackedCenters(policy.params, self.clusters.centers, *self._groups)
        self._history = policy.create_history(self.clusters.centers, *self._groups)
        self._bounds = {block: Bounds(block.span.stop - block.start, self._packed) for block in executor.blocks}
        self.assign(self.clusters.shifts)

    def assign(self, shifts: Floats) -> bool:
        policy = self._policy
        packed = self._packed = policy.repack(self._packed, *self._groups)
        packed.set_drift(shifts, *(self._history.advance() if self._history else ()))
        counters: list[AssignCounters] = []

        def label_block(block: Block) -> Array:
            bounds = self._bounds[block]
            counters.append(packed.reassign(block.read(), bounds, policy.get_quantized_rows(block)))
            return bounds.labels

        n_changed = self.clusters.update_sums(label_block)
        policy.record_counters(counters)
        return n_changed > 0

    def accumulate(self, target: Clusters, relabel: Relabel) -> None:
        assert isinstance(target, IncrementalClusters)
        target.update_sums(lambda block: relabel(block.start, block.read(), self._get_labels(block), target.centers))

    def map_reduce[Result](
        self, function: Callable[[BlockExecutor, GetLabels], Result], merge: Merge[Result]
    ) -> Result:
        return function(self._executor, self._get_labels)

    def _get_labels(self, block: Block) -> Array:
        return self._bounds[block].labels
