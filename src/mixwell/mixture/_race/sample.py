"""The rows that a race runs on."""

import operator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._data.conversion import convert_dense
from ..._data.in_memory import InMemoryDataset
from ..._data.partitioned import NumericDataset
from ..._data.sampling import RowSampler, concatenate_rows
from ..._kernels import Rows
from ..._typing import Array, Floats
from ...cluster._nearest import compute_inertia
from ...cluster._sample import ImportanceSampler
from ...cluster._seeding import choose_seeds

_DEFAULT_ROWS, _MAX_VALUES, _MIN_ROWS_PER_COMPONENT = 16384, 1 << 23, 64
_PILOT_ROWS, _PILOT_SEEDS = 1024, 16
_TILE_VALUES = 1 << 18
_MIN_KNOWN_ROWS = 32  # of each component


@dataclass(frozen=True)
class Sample:
    values: Floats  # float64; NaN is a missing value
    weights: Floats | None  # positive, with a mean of 1
    known: Array | None
    allow_nan: bool

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def rows(self) -> Rows:
        return Rows.from_array(self.values).slice_rows(0, len(self), self.weights)

    def select_rows(self, indices: Array) -> Sample:
        weights = None if self.weights is None else self.weights[indices]
        if weights is not None:
            weights /= weights.mean()
        return Sample(
            self.values[indices], weights, None if self.known is None else self.known[indices], self.allow_nan
        )

    def draw_subset(self, size: int, generator: np.random.Generator) -> Array:
        """Return the indices of `size` distinct random rows, or of all rows if there are no more."""
        return np.arange(len(self)) if len(self) <= size else generator.choice(len(self), size, replace=False)

    def create_dataset(self, values: Floats, n_threads: int | None) -> InMemoryDataset:
        """Return a data set of other columns for these rows."""
        dataset = convert_dense(values, n_threads)
        return dataset if self.weights is None else dataset.with_weights(self.weights)


def draw_sample(dataset: NumericDataset, k: int, generator: np.random.Generator, size: int | None = None) -> Sample:
    """Return about `size` rows, or all of positive weight if there are no more. Small, distant clusters are kept."""
    size = size or max(_MIN_ROWS_PER_COMPONENT * k, min(_DEFAULT_ROWS, _MAX_VALUES // dataset.n_features))
    sampler = _StandardizingSampler(size, dataset.n_rows, dataset.total_weight)
    if dataset.n_rows > size:
        sampler.prepare(dataset, generator)
    if dataset.n_rows <= size and isinstance(dataset, InMemoryDataset):
        drawn = dataset
    else:
        drawn = concatenate_rows(dataset.map_reduce(sampler, operator.add), dataset)
    weights = drawn.weights
    indices = np.arange(drawn.n_rows) if weights is None else np.flatnonzero(weights > 1e-100 * weights.max())
    if drawn.allow_nan:  # the E step shares work between consecutive rows with the same missing values
        indices = indices[Rows.from_array(drawn.take(indices)).order_by_missing_pattern()[0]]
    if weights is not None:
        weights = weights[indices] / weights.max()
        weights = None if weights.min() == 1 else weights / weights.mean()
    values = np.asarray(drawn.extract(indices), np.float64)
    known = None if drawn.known is None or drawn.known[indices].max() < 0 else drawn.known[indices]
    return Sample(values, weights, known, drawn.allow_nan)


@dataclass(slots=True)
class _StandardizingSampler(ImportanceSampler):
    """Measures distances in standard deviations, so that the sample does not depend on the columns' units."""

    center: Floats | None = None
    scales: Floats | None = None

    def prepare(self, dataset: NumericDataset, generator: np.random.Generator) -> None:
        self.seed = int(generator.integers(2**63))
        if dataset.allow_nan:
            return
        values = RowSampler(dataset).draw(_PILOT_ROWS, generator).take(np.arange(_PILOT_ROWS))
        self.center = np.median(values, axis=0)
        scales = np.abs(values - self.center).mean(axis=0)
        self.scales = np.where(scales > 0, scales, np.inf)
        pilot = convert_dense(self._standardize(values), dataset.n_threads)
        self.seeds = choose_seeds(pilot, _PILOT_SEEDS, generator)[0]
        self.potential = compute_inertia(pilot, self.seeds) / _PILOT_ROWS * dataset.total_weight

    def _standardize(self, values: Floats) -> Floats:
        assert self.center is not None
        assert self.scales is not None
        with np.errstate(over="ignore"):
            return ((values - self.center) / self.scales).clip(-1e12, 1e12).astype(np.float32)

    def _compute_importance(self, dataset: InMemoryDataset, weights: Floats) -> Floats:
        importance, step = np.empty(dataset.n_rows), max(1, _TILE_VALUES // dataset.n_features)
        for start in range(0, dataset.n_rows, step):
            stop = min(start + step, dataset.n_rows)
            tile = replace(dataset, n_rows=stop - start)
            if self.seeds is not None:
                tile = convert_dense(self._standardize(dataset.extract(np.arange(start, stop))), dataset.n_threads)
            importance[start:stop] = super()._compute_importance(tile, weights[start:stop])
        if dataset.known is not None:
            known_counts = np.bincount(dataset.known + 1)[dataset.known + 1]
            expected_rows = _MIN_KNOWN_ROWS * (dataset.n_rows / self.n_rows) ** 0.5  # of a component, in a partition
            importance += (dataset.known >= 0) * (2 * max(1, expected_rows) / self.size) / known_counts
        return importance
