"""Rows that have a component to themselves: finding them, excluding them, and testing whether they are outliers."""

import operator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._data.conversion import FLOAT64, convert_dense
from .._data.in_memory import InMemoryDataset
from .._data.partitioned import NumericDataset
from .._kernels import Output
from .._stats.gaussians import Gaussians
from .._stats.scoring import score_gaussians
from .._typing import Array, Floats
from ._parameters import MixtureParameters
from ._race.trials import count_min_rows
from ._tail import TailModel

_MAX_ISOLATED_ROWS, _MAX_ISOLATED_FRACTION = 2.5, 0.05


@dataclass(frozen=True, slots=True)
class IsolatedRow:
    index: int
    weight: float
    values: Floats


def find_isolated_rows(dataset: NumericDataset, parameters: MixtureParameters) -> list[IsolatedRow]:
    row_counts = parameters.weights * dataset.n_rows
    max_rows = min(_MAX_ISOLATED_ROWS, count_min_rows(parameters.gaussians.covariance_type, dataset.n_features))
    is_isolated = (row_counts < max_rows) & (row_counts < _MAX_ISOLATED_FRACTION * dataset.n_rows / len(row_counts))
    if not is_isolated.any() or parameters.gaussians.noise is not None:
        return []
    max_count = int(max_rows * np.count_nonzero(is_isolated))
    find_rows = partial(_find_member_rows, parameters.gaussians, is_isolated, max_count + 1)
    rows = dataset.map_reduce(find_rows, operator.add)
    return rows if len(rows) <= max_count else []  # many rows of low weight are a cluster


def _find_member_rows(
    gaussians: Gaussians, is_selected: Array, max_count: int, partition: InMemoryDataset
) -> list[IsolatedRow]:
    """Return at most `max_count` rows whose most probable component is selected."""
    weights = np.ones(partition.n_rows) if partition.weights is None else partition.weights
    labels = score_gaussians(partition, gaussians, Output.LABELS, partition.dtype).values
    is_member = is_selected[labels] & (weights > 0)
    indices = np.flatnonzero(is_member if partition.known is None else is_member & (partition.known < 0))[:max_count]
    return [
        IsolatedRow(partition.first_row + index, float(weights[index]), partition.take(np.array([index]))[0])
        for index in indices.tolist()
    ]


def select_outliers(rows: list[IsolatedRow], parameters: MixtureParameters, threshold: float) -> list[IsolatedRow]:
    """Return the `rows` whose tail probability is below `threshold`, in a mixture that was fitted without them."""
    dataset = convert_dense(np.array([row.values for row in rows]), 1).with_nan_allowed()
    log_densities = score_gaussians(dataset, parameters.gaussians, Output.LOG_DENSITIES, FLOAT64).values
    probabilities = TailModel(parameters).evaluate(dataset, log_densities)
    return [row for row, each in zip(rows, probabilities, strict=True) if each < threshold]


def exclude_rows(dataset: NumericDataset, rows: list[IsolatedRow]) -> NumericDataset:
    """Return a data set in which `rows` have weight 0."""
    if not rows:
        return dataset
    indices = np.array([row.index for row in rows])
    total_weight = dataset.total_weight - sum(row.weight for row in rows)
    return dataset.map_partitions(partial(_zero_weights, indices), total_weight=total_weight)


def _zero_weights(indices: Array, partition: InMemoryDataset) -> InMemoryDataset:
    local = indices[(indices >= partition.first_row) & (indices < partition.first_row + partition.n_rows)]
    if not len(local):
        return partition
    weights = np.ones(partition.n_rows) if partition.weights is None else partition.weights.copy()
    weights[local - partition.first_row] = 0
    return replace(partition.with_weights(weights), weight_scale=partition.weight_scale)
