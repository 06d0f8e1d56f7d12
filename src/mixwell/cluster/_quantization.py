"""Configures the low-precision prefilter: the origin and scale, the quantization and the groups of centers.

No choice here can change a label. Each depends only on the shape of the problem and on operation counts.
"""

import math

import numpy as np

from .._data.in_memory import InMemoryDataset
from .._data.partitioned import NumericDataset
from .._kernels import (
    Centers,
    PackedCenters,
    Quantization,
    QuantizationParams,
    QuantizedRows,
    get_float_lanes,
    has_byte_dot,
)
from .._parallel.executor import Block
from .._parallel.ranges import run_parallel_ranges
from .._typing import Array, Floats
from ._center_history import CenterHistory

type AssignCounters = tuple[int, int, bool]  # pairs scored, pairs re-ranked, and whether all distances were finite

_SAMPLE_ROWS = 64
_PROBE_ROWS = 128
MIN_PROBED_ROWS = 16 * _PROBE_ROWS  # for fewer rows, probing a quantization costs more than it can save
_MIN_INT16_FEATURES = 7
_MIN_INT8_FEATURES = 96
_MAX_INT8_FEATURES = 1 << 16  # so that a dot product fits 32 bits
_MAX_GROUPS = 128

# Caches and bounds may use the size of X plus 32 bytes a row. Two int32 labels and the upper bound use 12 of those.
_EXTRA_ROW_BYTES = 32 - 4 - 4 - 4


def estimate_assign_cycles(dataset: NumericDataset, n_centers: int) -> float:
    """Return the approximate cycles to find the nearest center of one row."""
    width = dataset.values_per_row * (8 if dataset.is_sparse else 1)
    return 10 + width / 4 + n_centers * (width + 8) / (4 * get_float_lanes())


def take_spaced_rows(dataset: InMemoryDataset, count: int) -> Floats:
    """Return evenly spaced rows among those of positive weight."""
    if dataset.weights is None or dataset.weights.min() > 0:
        count = min(count, dataset.n_rows)
        return dataset.take(np.arange(count) * (dataset.n_rows // count))
    present = np.flatnonzero(dataset.weights)
    return dataset.take(present[:: math.ceil(len(present) / count)])


def _estimate_origin_and_range(dataset: InMemoryDataset, points: Floats | None) -> tuple[Floats, float]:
    """Return a trimmed mean and a trimmed range, which a few outliers do not affect."""
    if dataset.csr_arrays is not None:
        values = dataset.csr_arrays[2]
        sizes = np.abs(values[:: len(values) // _SAMPLE_ROWS + 1])
        sizes = np.sort(sizes[sizes > 0])
        return np.zeros(dataset.n_features), sizes[len(sizes) // 2] if len(sizes) and dataset.scales is None else 1.0
    ordered = (
        take_spaced_rows(dataset, _SAMPLE_ROWS) if points is None else points[:: len(points) // _SAMPLE_ROWS + 1].copy()
    )
    ordered.sort(axis=0)
    if not -1e300 < ordered[0].min() <= ordered[-1].max() < 1e300:
        dataset.raise_non_finite_error()
    trim = len(ordered) // 8
    origin = ordered[trim : len(ordered) - trim].sum(axis=0) / (len(ordered) - 2 * trim)
    robust_range = (ordered[-1 - trim] - ordered[trim]).max() or (ordered[-1] - ordered[0]).max()
    return origin, robust_range or np.abs(origin).max() or 1.0


def find_scaled_units(dataset: InMemoryDataset, centers: Floats | None = None) -> tuple[Floats, float, bool]:
    """Return an origin and a scale that suit float32, and whether rows can be shifted and scaled in float32.

    They are estimated from `centers` if given, and otherwise from the rows.
    """
    origin, robust_range = _estimate_origin_and_range(dataset, centers)
    if not 1e-140 < robust_range < math.inf and centers is None:
        if not math.isfinite(robust_range):
            dataset.raise_non_finite_error()
        raise ValueError(f"Squared distances underflow: the values of X differ by about {robust_range:.3g}. Rescale X.")
    exponent = max(-1000, min(1000, math.frexp(robust_range)[1]))
    in_float32 = dataset.read(0, 1).fits_float32 and abs(exponent) < 100 and bool(np.abs(origin).max() < 1e38)
    return origin, 1.0 if abs(exponent) < 20 else 2.0**-exponent, in_float32


class QuantizationPolicy:
    """The quantization of one data set. It switches to a finer one when re-ranking costs more than that would."""

    def __init__(
        self, dataset: InMemoryDataset, n_centers: int, fitted: Centers | None = None, always_probe: bool = False
    ) -> None:
        """With `fitted` centers, each row is scored once against those. Otherwise rows are cached for a fit."""
        self._dataset, self._n_centers, self._fitted = dataset, n_centers, fitted
        self._excess_cycles, self._n_groups = 0.0, 1
        self._origin, self._scale, self._in_float32 = find_scaled_units(
            dataset, None if fitted is None else fitted.values
        )
        probe_rows = dataset.read(0, min(_PROBE_ROWS, dataset.n_rows))
        in_place = self._in_float32 and self._scale == 1
        self._bytes_in_place = (
            in_place and probe_rows.is_row_major_uint8 and dataset.n_features % 4 == 0 and has_byte_dot(True)
        )
        self._floats_in_place = in_place and probe_rows.is_row_major_float32
        self._floats_in_place &= dataset.dtype == np.float32  # else centers may move off float32 values

        self._rerank_cycles = 120 + dataset.values_per_row * (0.6 if probe_rows.is_row_major else 4)
        self._quantizations = self._list_quantizations(n_centers)
        self._use_next_quantization()
        if self._quantizations and (always_probe or dataset.n_rows >= MIN_PROBED_ROWS):
            trial = fitted or Centers(take_spaced_rows(dataset, min(n_centers, 256)), sparse=False)
            while (
                self._quantizations
                and self._compute_excess_cycles(
                    *self.pack_centers(trial).assign(probe_rows, np.empty(len(probe_rows), np.int32))[:2]
                )
                > 0
            ):
                self._use_next_quantization()

    def _list_quantizations(self, n_centers: int) -> list[Quantization]:
        """Return the candidates, from the coarsest that may be profitable to the finest."""
        d = self._dataset.n_features
        if self._dataset.is_sparse:
            return [Quantization.SPARSE]
        quantizations = [Quantization.FLOAT32]
        if self._fitted and n_centers <= get_float_lanes():  # quantizing a row would cost more than scoring it
            return quantizations
        if d >= _MIN_INT16_FEATURES:
            quantizations.insert(0, Quantization.INT16)
        # Int8 may cause much re-ranking, so it is used only if there are rows to probe it on, or many centers.
        may_be_profitable = has_byte_dot() and (self._dataset.n_rows >= MIN_PROBED_ROWS or n_centers >= 128)
        if may_be_profitable and (16 if self._bytes_in_place else _MIN_INT8_FEATURES) <= d <= _MAX_INT8_FEATURES:
            quantizations.insert(0, Quantization.INT8)
        return quantizations

    def _use_next_quantization(self) -> None:
        quantization, origin, in_place = self._quantizations.pop(0), self._origin, False
        if (
            quantization == Quantization.FLOAT32
            and self._floats_in_place
            and (not self._fitted or self._fitted.fits_float32())
        ):
            origin, in_place = np.zeros(len(origin)), True
        elif quantization == Quantization.INT8 and self._bytes_in_place:
            origin, in_place = origin.round().clip(0, 255), True
        self.params = QuantizationParams(quantization, origin, self._scale, self._in_float32, in_place)
        self._excess_cycles = 0.0

    def _compute_excess_cycles(self, n_scored: float, n_reranked: float) -> float:
        """Return the cycles of re-ranking, minus those that the next finer quantization would add to scoring."""
        if (
            self.params.quantization == Quantization.INT8
            and self._get_cache_bytes()
            and self._get_int16_bytes() + 4 > self._get_row_budget()
        ):
            n_reranked -= n_scored / self._n_centers  # an int16 cache would not fit, so rows would be read again
        return n_reranked * self._rerank_cycles - 0.7 * n_scored * (self.params.n_words + 4) / get_float_lanes()

    def record_work(self, n_scored: float, n_reranked: float) -> None:
        """Switch to a finer quantization once the excess cycles reach the cost of quantizing all rows again."""
        if self._quantizations:
            self._excess_cycles = max(0.0, self._excess_cycles + self._compute_excess_cycles(n_scored, n_reranked))
            if self._excess_cycles > self._dataset.n_rows * (30 + self._dataset.n_features):
                self._use_next_quantization()

    def record_counters(self, counters: list[AssignCounters]) -> None:
        if not all(is_finite for _, _, is_finite in counters):
            self._dataset.raise_non_finite_error()
        self.record_work(sum(each[0] for each in counters), sum(each[1] for each in counters))

    def _get_row_budget(self) -> float:
        """Return the bytes a row that are available for quantized rows and lower bounds."""
        return (self._dataset.row_bytes if self._dataset.is_zero_copy else 0) + _EXTRA_ROW_BYTES

    def _get_int16_bytes(self) -> int:
        """Return the bytes a row of an int16 cache."""
        return 2 * self._dataset.n_features + 14

    def _get_cache_bytes(self) -> int:
        required = self.params.cache_bytes
        return required if not self._fitted and required + 4 * self._n_groups <= self._get_row_budget() else 0

    def get_quantized_rows(self, block: Block) -> QuantizedRows | None:
        quantized = block.cache.pop("codes", None)
        if not self._get_cache_bytes():
            return None
        if quantized is None or quantized.params is not self.params:
            del quantized  # frees the old cache before the new one is allocated
            quantized = QuantizedRows(self.params, block.span.stop - block.start)
        block.cache["codes"] = quantized
        return quantized

    def pack_centers(self, centers: Centers) -> PackedCenters:
        return self.repack(PackedCenters(self.params, centers))

    def repack(self, packed: PackedCenters, order: Array | None = None, group_size: int = 0) -> PackedCenters:
        """Return `packed`, or its replacement if the quantization has changed, with the centers' current values."""
        if packed.params is not self.params:
            packed = PackedCenters(self.params, packed.centers, order, group_size)
        run_parallel_ranges(
            packed.pack, packed.n_slots, 50 + 6 * self._dataset.n_features, self._dataset.n_threads, unit=16
        )
        return packed

    def group_centers(self, centers: Floats) -> tuple[Array | None, int]:
        """Return an order of the centers and a group size, such that each consecutive group holds nearby centers."""
        dataset, lanes, k = self._dataset, get_float_lanes(), len(centers)
        if dataset.is_sparse or k <= 2 * lanes or dataset.n_rows < 4096:
            return None, 0
        # The budget first covers an int16 cache, which may replace an int8 one, or else the current cache. If that
        # leaves too little for groups, many centers gain more from groups than from a cache.
        min_groups = 1 if k < 32 * lanes else 4
        caches = [self._get_int16_bytes()] * (self.params.quantization == Quantization.INT8) + [
            self.params.cache_bytes,
            0,
        ]
        group_counts = (int(self._get_row_budget() - cache) // 4 for cache in caches)
        max_groups = min(_MAX_GROUPS, next(count for count in group_counts if count >= min_groups))
        # Scoring a group must cost more than maintaining its bounds.
        size = lanes * max(math.ceil(48 / (self.params.n_words + 4)), math.ceil(k / max_groups / lanes))
        if 2 * size > k + lanes:
            return None, 0
        self._n_groups = math.ceil(k / size)
        with np.errstate(all="ignore"):  # any order is correct
            points = ((centers - self._origin) * self._scale).astype(np.float32)
            return _bisect(points, np.arange(k, dtype=np.int32), size, dataset.n_threads), size

    def create_history(self, centers: Centers, order: Array | None, group_size: int) -> CenterHistory | None:
        """It is profitable if a group is slow to score, and the copies of the centers are small relative to X."""
        dataset = self._dataset
        is_profitable = dataset.n_features >= 32 and dataset.n_rows >= 64 * len(centers)
        return CenterHistory(dataset, centers, order, group_size) if order is not None and is_profitable else None


def _bisect(points: Array, members: Array, group_size: int, n_threads: int | None) -> Array:
    """Sort `members` in place, by recursive splits across the principal axis of their points. Return them."""
    if len(members) <= group_size:
        return members
    centered = points[members]
    centered -= centered.mean(axis=0)
    projections = np.einsum("ij,j->i", centered, centered[np.einsum("ij,ij->i", centered, centered).argmax()])
    for _ in range(2):  # power iterations for the principal axis
        projections = np.einsum(
            "ij,j->i", centered, np.einsum("ij,i->j", centered, projections / np.abs(projections).max())
        )
    members[:] = members[np.argsort(projections)]
    halves = np.split(members, [math.ceil(len(members) / group_size) // 2 * group_size])

    def bisect_halves(start: int, stop: int) -> None:
        with np.errstate(all="ignore"):
            for half in halves[start:stop]:
                _bisect(points, half, group_size, n_threads)

    run_parallel_ranges(bisect_halves, 2, 8 * centered.size * (len(members) > 2 * group_size), n_threads)
    return members
