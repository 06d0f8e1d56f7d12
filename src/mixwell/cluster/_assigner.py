"""The assignment step of Lloyd's algorithm, as the driver sees it."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from .._kernels import Centers, Rows
from .._parallel.executor import BlockExecutor
from .._typing import Array, Merge
from ._clusters import Clusters, GetLabels

# From a block's first row index in the full data set, its rows, their labels and the target's centers, to new labels.
type Relabel = Callable[[int, Rows, Array, Centers], Array]


class Assigner(ABC):
    """Labels rows. After construction and after each `assign`, `clusters.sums` are those of the nearest centers."""

    clusters: Clusters

    @abstractmethod
    def assign(self, shifts: Array) -> bool:
        """Relabel all rows, given the distance that each center has moved. Return whether any label changed."""

    @abstractmethod
    def accumulate(self, target: Clusters, relabel: Relabel) -> None:
        """Set the sums of `target` from a function of the labels of the last `assign`."""

    @abstractmethod
    def map_reduce[Result](
        self, function: Callable[[BlockExecutor, GetLabels], Result], merge: Merge[Result]
    ) -> Result:
        """Call `function` on each partition, with the labels of the last `assign`."""
