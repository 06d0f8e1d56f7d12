"""A weighted sample that represents partitioned data during initialization. It takes two passes."""

import operator
from dataclasses import dataclass

import numpy as np

from .._data.in_memory import InMemoryDataset
from .._data.partitioned import NumericDataset
from .._data.sampling import ExtractedRows, RowSampler, concatenate_rows
from .._kernels import Centers
from .._typing import Array, Floats
from ._nearest import CenterIndex, compute_inertia
from ._seeding import choose_seeds

_DEFAULT_ROWS = 1 << 15
_MAX_BYTES = 64 << 20
_MAX_TRAINING_BYTES = 256 << 20
_MAX_PILOT_SEEDS = 32
_MAX_CLIPPING_ROUNDS = 20


def draw_initialization_sample(
    dataset: NumericDataset, k: int, generator: np.random.Generator
) -> tuple[InMemoryDataset, Array | None]:
    """Return rows in memory, and their indices in `dataset`. Complete data in memory is returned as it is."""
    if isinstance(dataset, InMemoryDataset) and not dataset.allow_nan:
        return dataset, None
    size = max(8 * k, min(max(_DEFAULT_ROWS, 64 * k), int(_MAX_BYTES / 8 / max(1, dataset.values_per_row))))
    return draw_importance_sample(dataset, size, size // 4, k, generator)


def draw_training_sample(
    dataset: NumericDataset, k: int, rows_per_cluster: int, generator: np.random.Generator
) -> InMemoryDataset:
    """Return a sample whose optimum is nearly that of all rows, or data in memory if it is not much larger."""
    affordable_rows = int(_MAX_TRAINING_BYTES / dataset.dtype.itemsize / max(1, dataset.values_per_row))
    size = max(8 * k, min(max(_DEFAULT_ROWS // 4, rows_per_cluster * k), affordable_rows))
    if isinstance(dataset, InMemoryDataset) and dataset.n_rows <= 3 * size:
        return dataset
    n_seeds = min(k, _MAX_PILOT_SEEDS)
    return draw_importance_sample(dataset, size, min(size // 4, 64 * n_seeds), n_seeds, generator)[0]


def draw_importance_sample(
    dataset: NumericDataset, size: int, n_pilot_rows: int, n_seeds: int, generator: np.random.Generator
) -> tuple[InMemoryDataset, Array]:
    """Return about `size` weighted rows, or all if there are no more, and their indices in `dataset`.

    A row's probability grows with its weight and with its squared distance from the seeds of a pilot sample, so
    a small, distant cluster is not missed. Its weight in the sample is divided by that probability.
    """
    sampler = ImportanceSampler(size, dataset.n_rows, dataset.total_weight)
    if dataset.n_rows > size:
        sampler.seed = int(generator.integers(2**63))
        if not dataset.allow_nan:
            pilot = RowSampler(dataset).draw(n_pilot_rows, generator)
            sampler.seeds = choose_seeds(pilot, n_seeds, generator)[0]
            sampler.potential = compute_inertia(pilot, sampler.seeds) / pilot.n_rows * dataset.total_weight
    extracts = dataset.map_reduce(sampler, operator.add)
    indices = np.concatenate([extract.indices for extract in extracts])
    return concatenate_rows(extracts, dataset), indices


@dataclass(slots=True)
class ImportanceSampler:
    size: int
    n_rows: int
    total_weight: float
    seed: int | None = None  # None keeps every row
    seeds: Floats | None = None
    potential: float = 0.0

    def __call__(self, dataset: InMemoryDataset) -> list[ExtractedRows]:
        weights = np.ones(dataset.n_rows) if dataset.weights is None else dataset.weights
        if self.seed is None:
            kept, kept_weights = np.arange(dataset.n_rows), dataset.weights if dataset.scales is None else weights
        else:
            probabilities = np.minimum(1, self.size / 2 * self._compute_importance(dataset, weights))
            kept = np.flatnonzero(
                np.random.default_rng([self.seed, dataset.first_row]).random(dataset.n_rows) < probabilities
            )
            kept_weights = weights[kept] / probabilities[kept]
        known = None if dataset.known is None else dataset.known[kept]
        return [ExtractedRows(dataset.extract(kept), dataset.first_row + kept, kept_weights, known)]

    def _compute_importance(self, dataset: InMemoryDataset, weights: Floats) -> Floats:
        importance = ((weights > 0) / self.n_rows + weights / self.total_weight) / 2
        if self.seeds is None:
            return 2 * importance
        labels = CenterIndex(self.seeds).assign_labels(dataset)
        costs = weights * Centers(self.seeds, dataset.is_sparse).compute_squared_distances(
            dataset.read(0, dataset.n_rows), labels
        )
        # A distant cluster that holds a seed has low costs, so the rows of each seed also get an equal share.
        cluster_sizes = np.bincount(labels, weights > 0)[labels].clip(min=1)
        importance += (weights > 0) * (dataset.n_rows / self.n_rows / len(self.seeds) / 8) / cluster_sizes
        importance[(weights > 0) & (costs == 0) & (cluster_sizes == 1)] = 1  # an isolated seed itself
        return importance + costs / (self._find_normalizer(costs) or 1)

    def _find_normalizer(self, costs: Floats) -> float:
        """Sum `costs`, each clipped where its row is certain to be drawn, so that an extreme row hides no other."""
        total = max(self.potential, float(costs.sum()))
        for _ in range(_MAX_CLIPPING_ROUNDS):
            clipped_total = max(self.potential, float(np.minimum(costs, 2 * total / self.size).sum()))
            if not clipped_total < 0.9 * total:
                break
            total = clipped_total
        return total
