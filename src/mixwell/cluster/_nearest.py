"""Queries against fixed centers: labels, inertia, distances and rankings."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

import numpy as np

from .._data.in_memory import InMemoryDataset
from .._data.memory import allocate_rows
from .._kernels import Centers, PackedCenters, PackedGaussians, Rows, Whitening, get_float_lanes, get_instruction_set
from .._parallel.executor import Block, BlockExecutor
from .._typing import Array, Floats
from ._quantization import MIN_PROBED_ROWS, AssignCounters, QuantizationPolicy, estimate_assign_cycles

_MAX_UNFILTERED_ROWS = 4
_PREFILTER_SETUP_CYCLES = 100_000
_PREFILTER_CALL_CYCLES = 6_000  # once the centers are packed


class CenterIndex:
    """Centers that never change, with the packed copies that queries have needed so far."""

    def __init__(self, values: Floats, prepared: dict[bool, Centers] | None = None) -> None:
        """`prepared` holds the existing `Centers` of `values`, by whether they are for sparse rows."""
        self.values = values
        self.is_reused = False  # from the second query on, the cost of packing is taken to be amortized
        self._cache: dict[Any, Any] = prepared or {}

    def _memoize[Value](self, key: Hashable, create: Callable[[], Value]) -> Value:
        if (value := self._cache.get(key)) is None:
            value = self._cache.setdefault(key, create())
        return value

    def get_centers(self, is_sparse: bool) -> Centers:
        return self._memoize(is_sparse, lambda: Centers(self.values, is_sparse))

    @cached_property
    def fits_float32(self) -> bool:
        return self.get_centers(False).fits_float32()

    def get_packed(self, dataset: InMemoryDataset) -> PackedCenters:
        """The first query of each layout and size class chooses the quantization, which affects only speed."""
        row, centers = dataset.read(0, 1), self.get_centers(dataset.is_sparse)
        layout = row.fits_float32, row.is_row_major_float32, row.is_row_major_uint8, dataset.is_sparse, dataset.dtype
        key = get_instruction_set(), layout, dataset.n_rows >= MIN_PROBED_ROWS, self.is_reused
        return self._memoize(key, lambda: self._pack(dataset, centers))

    def _pack(self, dataset: InMemoryDataset, centers: Centers) -> PackedCenters:
        policy = QuantizationPolicy(dataset, len(centers), centers, always_probe=self.is_reused)
        return policy.pack_centers(centers)

    def needs_prefilter(self, dataset: InMemoryDataset) -> bool:
        cycles = dataset.n_rows * len(self.values) * (8 + dataset.values_per_row * (2 if dataset.is_sparse else 0.25))
        if self.is_reused:
            return cycles > _PREFILTER_CALL_CYCLES
        return dataset.n_rows > _MAX_UNFILTERED_ROWS and cycles > _PREFILTER_SETUP_CYCLES

    def is_direct_faster(self, dataset: InMemoryDataset, use_float64: bool) -> bool:
        """Compare cycle estimates. The prefilter has to quantize each row, but is faster for each center."""
        if dataset.is_sparse or dataset.n_rows <= _MAX_UNFILTERED_ROWS:
            return False
        n, (k, d), lanes = dataset.n_rows, self.values.shape, get_float_lanes()
        direct = (n + 2 * lanes) * k * (d + 3) * (2 if use_float64 else 1) / lanes
        setup = _PREFILTER_CALL_CYCLES if self.is_reused else 2 * _PREFILTER_SETUP_CYCLES + 3 * k * d
        return direct < setup + n * (50 + d + (k + lanes) * (d + 12) / 4 / lanes)

    def assign_labels(self, dataset: InMemoryDataset) -> Array:
        search, labels = NearestCenterSearch(dataset, self), allocate_rows((dataset.n_rows,), np.int32)
        executor = BlockExecutor(dataset, estimate_assign_cycles(dataset, len(self.values)))
        executor.map(lambda block: search.assign(block.read(), labels[block.span]))
        return labels

    def compute_inertia(self, dataset: InMemoryDataset, labels: Array | None = None) -> float:
        """It also fills `labels`, if given."""
        search = NearestCenterSearch(dataset, self)

        def compute_block_inertia(block: Block) -> float:
            rows = block.read()
            block_labels = search.assign(rows, None if labels is None else labels[block.span])
            squared = search.centers.compute_squared_distances(rows, block_labels)
            return float(np.einsum("i->", squared) if rows.weights is None else np.einsum("i,i", squared, rows.weights))

        executor = BlockExecutor(dataset, estimate_assign_cycles(dataset, len(self.values)) + dataset.values_per_row)
        inertia = sum(executor.map(compute_block_inertia))
        return inertia if inertia < np.inf else dataset.raise_non_finite_error()

    def rank_centers(self, dataset: InMemoryDataset, n_nearest: int) -> tuple[Array, Floats]:
        """Return the indices of each row's nearest centers in order, and their squared distances."""
        k, centers = len(self.values), self.get_centers(dataset.is_sparse)
        squared = allocate_rows((dataset.n_rows, n_nearest), np.float64, n_copies=2)
        indices = np.empty(squared.shape, np.int32)
        packed = self.get_packed(dataset) if 2 * n_nearest < k and self.needs_prefilter(dataset) else None
        self.is_reused = True
        executor = BlockExecutor(
            dataset, estimate_assign_cycles(dataset, k) + n_nearest * (20 + dataset.values_per_row)
        )
        if not all(
            executor.map(lambda block: centers.rank(block.read(), indices[block.span], squared[block.span], packed))
        ):
            dataset.raise_non_finite_error()
        return indices, squared

    def compute_all_distances(self, dataset: InMemoryDataset, dtype: np.dtype[Any]) -> Array:
        """Return Euclidean distances, or 1 - cos if the rows are scaled to unit length."""
        k = len(self.values)
        out = allocate_rows((dataset.n_rows, k), dtype)
        executor = BlockExecutor(dataset, 10 + k * (2 + dataset.values_per_row / 8))

        def fill_distances(use_float64: bool) -> bool:
            transform = self._get_transform(dataset, use_float64)

            def fill_block(block: Block) -> bool:
                if not use_float64 or dtype == np.float64:
                    return transform(block.read(), out[block.span])
                distances = np.empty((block.span.stop - block.start, k))
                is_finite = transform(block.read(), distances) and distances.max() <= np.finfo(dtype).max
                if is_finite:
                    out[block.span] = distances
                return bool(is_finite)

            return all(executor.map(fill_block))

        # Squares in float32 could underflow unnoticed. If they overflow, float64 is used.
        use_float32 = dtype == np.float32 and not dataset.is_sparse and self._max_magnitude > 1e-10
        if (use_float32 and fill_distances(False)) or fill_distances(True):
            return out
        dataset.raise_non_finite_error()

    @cached_property
    def _max_magnitude(self) -> float:
        return float(np.abs(self.values).max())

    def _get_transform(self, dataset: InMemoryDataset, use_float64: bool) -> Callable[[Rows, Array], bool]:
        values, is_cosine = self.values, dataset.unit_length
        if dataset.is_sparse:
            centers, by_feature = self.get_centers(True), self._memoize("by_feature", lambda: values.T.copy())
            return lambda rows, out: centers.transform_sparse(rows, by_feature, is_cosine, out)
        gaussians = self._memoize(
            (get_instruction_set(), use_float64),
            lambda: PackedGaussians(
                Whitening.SPHERICAL, values, np.ones(len(values)), np.zeros(len(values)), use_float64
            ),
        )
        return lambda rows, out: gaussians.transform(rows, is_cosine, out)


def compute_inertia(dataset: InMemoryDataset, centers: Floats, labels: Array | None = None) -> float:
    """`CenterIndex.compute_inertia` as a picklable function of a partition."""
    return CenterIndex(centers).compute_inertia(dataset, labels)


class NearestCenterSearch:
    """Finds the nearest centers of rows that have the layout and range of `dataset`, by the fastest exact method."""

    def __init__(self, dataset: InMemoryDataset, index: CenterIndex) -> None:
        self._dataset, self.centers = dataset, index.get_centers(dataset.is_sparse)
        self._use_float64 = dataset.dtype != np.float32 or dataset.n_rows < 64 or not index.fits_float32
        self._is_direct = index.is_direct_faster(dataset, self._use_float64 or dataset.unit_length)
        self._packed = self._pack(index) if not self._is_direct and index.needs_prefilter(dataset) else None
        self._counters: list[AssignCounters] = []
        index.is_reused = True

    def _pack(self, index: CenterIndex) -> PackedCenters:
        return index.get_packed(self._dataset)

    def assign(self, rows: Rows, labels: Array | None = None) -> Array:
        labels = np.empty(len(rows), np.int32) if labels is None else labels
        if self._is_direct:
            is_finite = self.centers.assign(rows, labels, self._use_float64)
        elif self._packed is None:
            is_finite = self.centers.rank(rows, labels[:, None], np.empty(len(labels)))
        else:
            self._counters.append(counters := self._packed.assign(rows, labels))
            is_finite = counters[2]
        return labels if is_finite else self._dataset.raise_non_finite_error()


class MovingCenterSearch(NearestCenterSearch):
    """For centers that are updated in place between batches."""

    def __init__(self, dataset: InMemoryDataset, centers: Centers) -> None:
        super().__init__(dataset, CenterIndex(centers.values, {dataset.is_sparse: centers}))

    def _pack(self, index: CenterIndex) -> PackedCenters:
        self._policy = QuantizationPolicy(self._dataset, len(self.centers), self.centers)
        return self._policy.pack_centers(self.centers)

    def refresh(self) -> None:
        """Call it after the centers have moved."""
        if self._packed is not None:
            self._policy.record_counters(self._counters)
            self._counters.clear()
            self._packed = self._policy.repack(self._packed)
