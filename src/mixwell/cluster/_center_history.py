"""Center positions of the last `EPOCHS` iterations.

Net displacement is at most the sum of the shifts, so it gives tighter lower bounds.
"""

import numpy as np

from .._data.in_memory import InMemoryDataset
from .._kernels import EPOCHS, Centers, Rows
from .._parallel.ranges import run_parallel_ranges
from .._typing import Array, Floats


class CenterHistory:
    def __init__(self, dataset: InMemoryDataset, centers: Centers, order: Array, group_size: int) -> None:
        """Each run of `group_size` in `order` is a group. The centers must be exact in the data set's dtype."""
        self._centers, self._order, self._n_threads = centers, order, dataset.n_threads
        self._group_starts = np.arange(0, len(order), group_size)
        self._positions = np.empty((EPOCHS, *centers.values.shape), dataset.dtype)
        self._applied_drift = np.zeros((EPOCHS, len(self._group_starts)))  # already subtracted from each epoch's bounds
        self._n_steps = 0

    def advance(self) -> tuple[Floats, int]:
        """Return the decrement for the bounds of each group and epoch, and the epoch that begins."""
        squared_distances, labels = np.zeros(self._positions.shape[:2]), np.arange(len(self._order), dtype=np.int32)
        epoch = self._n_steps % EPOCHS

        def measure_epochs(first: int, last: int) -> None:
            for past in range(first, last):
                if past < self._n_steps:
                    rows = Rows.from_array(self._positions[past])
                    squared_distances[past] = self._centers.compute_squared_distances(rows, labels)
                if past == epoch:
                    self._positions[epoch] = self._centers.values

        n_epochs = min(self._n_steps + 1, EPOCHS)
        run_parallel_ranges(measure_epochs, n_epochs, 4 * self._positions[0].size, self._n_threads)
        max_squared_distances = np.maximum.reduceat(squared_distances[:, self._order], self._group_starts, axis=1)
        displacements = np.sqrt(max_squared_distances) * (1 + 1e-9)
        with np.errstate(invalid="ignore"):  # the kernel treats NaN as infinity
            decrements = np.maximum(displacements - self._applied_drift, 0)
        self._applied_drift += decrements
        self._applied_drift[epoch] = 0
        self._n_steps += 1
        return np.ascontiguousarray(decrements.T), epoch
