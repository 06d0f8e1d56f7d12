"""Initializing a mixture with noise: nearest-neighbor distances tell which rows the Gaussians should start from."""

from dataclasses import replace

import numpy as np

from .._data.in_memory import InMemoryDataset
from .._data.partitioned import NumericDataset
from .._typing import Floats
from ._race.sample import draw_sample

_SAMPLE_ROWS, _MIN_ROWS_PER_COMPONENT = 2000, 32
_NEIGHBOR_RANK = 6
_TILE_ROWS = 256
_UNIFORM_QUANTILE = 0.05  # of the distances among uniform rows, above which a row may be noise
_MIN_KEPT_FRACTION, _MAX_ISOLATED_FRACTION = 0.25, 0.02
_EXCLUDED_WEIGHT = 1e-120  # positive, so that a column whose values are all in excluded rows is not reported as empty


def sample_without_clutter(dataset: NumericDataset, k: int, generator: np.random.Generator) -> InMemoryDataset:
    """Return a sample with the total weight of `dataset`, in which the rows that may be noise have almost none.

    Those rows are isolated, or have neighbors no nearer than if all rows were uniform (after Byers and Raftery, 1998).
    """
    sample = draw_sample(dataset, k, generator)
    sample = sample.select_rows(sample.draw_subset(max(_SAMPLE_ROWS, _MIN_ROWS_PER_COMPONENT * k), generator))
    weights = np.ones(len(sample)) if sample.weights is None else sample.weights
    low, high = np.fmin.reduce(sample.values), np.fmax.reduce(sample.values)
    if (is_varying := low < high).any() and len(sample) > max(2 * _NEIGHBOR_RANK, 4 * k):
        values = (sample.values[:, is_varying] - low[is_varying]) / (high - low)[is_varying]
        distances = _compute_neighbor_distances(np.nan_to_num(values - np.nanmedian(values, axis=0)))
        uniform_limit = np.quantile(_compute_neighbor_distances(generator.random(values.shape)), _UNIFORM_QUANTILE)
        min_limit, lower, upper, tail = np.quantile(
            distances, [_MIN_KEPT_FRACTION, 0.25, 0.75, 1 - _MAX_ISOLATED_FRACTION]
        )
        is_excluded = distances > max(min_limit, min(uniform_limit, max(upper + 3 * (upper - lower), tail)))
        if sample.known is not None:
            is_excluded &= sample.known < 0
        weights = weights * np.where(is_excluded, _EXCLUDED_WEIGHT, 1)
    result = sample.create_dataset(sample.values.astype(dataset.dtype), dataset.n_threads)
    result = replace(result, known=sample.known, allow_nan=sample.allow_nan, feature_names=dataset.feature_names)
    return result.with_weights(weights * (dataset.total_weight / weights.sum()))


def _compute_neighbor_distances(values: Floats) -> Floats:
    """Return each row's distance from its neighbor of rank `_NEIGHBOR_RANK`."""
    norms, distances = np.einsum("ij,ij->i", values, values), np.empty(len(values))
    for start in range(0, len(values), _TILE_ROWS):
        tile = slice(start, start + _TILE_ROWS)
        squared = np.partition(norms - 2 * values[tile] @ values.T, _NEIGHBOR_RANK, axis=1)[:, _NEIGHBOR_RANK]
        distances[tile] = np.sqrt(np.maximum(squared + norms[tile], 0))
    return distances
