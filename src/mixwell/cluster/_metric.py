"""The cosine metric is the Euclidean one on rows scaled to unit length: |x - c|^2 = 2 (1 - cos)."""

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.errors import RowError
from .._data.in_memory import InMemoryDataset
from .._data.partitioned import NumericDataset
from .._parallel.executor import BlockExecutor
from .._typing import Array, Floats

METRICS = ("euclidean", "cosine")

_NO_ROWS = np.empty(0, np.int64)


def normalize_rows(dataset: InMemoryDataset) -> InMemoryDataset:
    """Rows of zeros remain zeros."""
    scales = np.empty(dataset.n_rows)
    BlockExecutor(dataset, 10 + dataset.values_per_row).map(
        lambda block: block.read().compute_inverse_norms(scales[block.span])
    )
    if not np.isfinite(scales).all():
        if (scales == np.inf).any():
            raise RowError("X is too small to scale to unit length at", int(np.argmax(scales == np.inf)))
        dataset.raise_non_finite_error()
    return replace(dataset, scales=scales)


def find_zero_rows(dataset: InMemoryDataset) -> Array:
    """Return the indices of the rows that have no direction under the cosine metric."""
    return _NO_ROWS if dataset.scales is None else np.flatnonzero(dataset.scales == 0)


def _sum_weights_by_norm(dataset: InMemoryDataset) -> Floats:
    """Return the total weights of the zero rows and of the other rows."""
    nonzero_weight = _exclude_zero_rows(dataset).total_weight
    rows = find_zero_rows(dataset)
    return np.array([len(rows) if dataset.weights is None else dataset.weights[rows].sum(), nonzero_weight], float)


def _exclude_zero_rows(dataset: InMemoryDataset) -> InMemoryDataset:
    if not len(rows := find_zero_rows(dataset)):
        return dataset
    weights = np.ones(dataset.n_rows) if dataset.weights is None else dataset.weights.copy()
    weights[rows] = 0
    return dataset.with_weights(weights)


def normalize_dataset(dataset: NumericDataset) -> tuple[NumericDataset, float]:
    """Scale rows to unit length. Zero rows get weight 0, and their former total weight is returned."""
    dataset = dataset.map_partitions(normalize_rows, unit_length=True)
    zero_row_weight, nonzero_weight = dataset.map_reduce(_sum_weights_by_norm, operator.add).tolist()
    return dataset.map_partitions(_exclude_zero_rows, total_weight=nonzero_weight), zero_row_weight


def normalize_centers(centers: Floats) -> Floats:
    sizes = np.abs(centers).max(axis=1, keepdims=True)
    if not sizes.all():
        raise ValueError(f'With metric="cosine", no center may be all zeros, but center {sizes.argmin()} is.')
    centers = centers / sizes
    return centers / np.sqrt(np.einsum("ij,ij->i", centers, centers))[:, None]


def convert_inertia(inertia: Any, metric: str, zero_row_weight: float) -> Any:
    """Convert a weighted sum of squared Euclidean distances to the units of `metric`."""
    return inertia / 2 + zero_row_weight if metric == "cosine" else inertia
