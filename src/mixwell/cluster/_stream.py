"""Relocation of centers in a stream whose batches are not random samples, such as one that is sorted by cluster.

The centers, weighted by the rows that they have absorbed, summarize the past. Clustering them together with the batch
frees centers by merging old clusters, and moves them to the new rows, whenever that lowers the total inertia.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from .._data.conversion import convert_dense, convert_dense_or_sparse
from .._data.in_memory import InMemoryDataset
from .._kernels import weighted_bincount
from .._typing import Array, Floats
from ._fit import FitOptions, fit_kmeans
from ._nearest import CenterIndex

_MAX_CONCENTRATION = 1.5
_MAX_COMPARED_CENTERS = 256  # comparing all pairs of more centers would take longer than the step
_SMALL_BATCH_ROWS_PER_CLUSTER = 8


def is_unlike_history(labels: Array, weights: Floats | None, center_weights: Floats) -> bool:
    """Whether a batch is concentrated in some clusters. The statistic has mean 1 if it is distributed as the past."""
    k, row_weights = len(center_weights), np.ones(len(labels)) if weights is None else weights
    if not (total := row_weights.sum()) or not center_weights.any():
        return False
    fractions = row_weights / total
    pair_fractions = weighted_bincount(labels, fractions, k) ** 2 - weighted_bincount(labels, fractions**2, k)
    expected = center_weights + total / np.count_nonzero(row_weights)  # one more row each, as few rows are noisy
    return bool((pair_fractions / expected).sum() * expected.sum() > _MAX_CONCENTRATION)


def has_distant_row(batch: InMemoryDataset, labels: Array, index: CenterIndex, center_weights: Floats) -> bool:
    """Whether a row costs more than merging two clusters would. It serves batches too small for `is_unlike_history`."""
    k = len(center_weights)
    if not (1 < k <= _MAX_COMPARED_CENTERS and batch.n_rows < _SMALL_BATCH_ROWS_PER_CLUSTER * k) or batch.is_sparse:
        return False
    if not center_weights.any():
        return False
    costs = index.get_centers(False).compute_squared_distances(batch.read(0, batch.n_rows), labels)
    neighbors, squared_distances = index.rank_centers(convert_dense(index.values, batch.n_threads), 2)
    with np.errstate(divide="ignore"):
        merge_costs = squared_distances[:, 1] / (1 / center_weights + 1 / center_weights[neighbors[:, 1]])
    return bool((costs if batch.weights is None else costs * batch.weights).max() > 2 * merge_costs.min())


def recluster_with_history(
    batch: InMemoryDataset, centers: Floats, center_weights: Floats, generator: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return new centers and their weights. A center that is not relocated keeps its index."""
    rows = batch.extract(np.arange(batch.n_rows))
    points = (
        sparse.vstack([sparse.csr_array(centers), rows], "csr") if batch.is_sparse else np.concatenate([centers, rows])
    )
    weights = np.concatenate([center_weights, np.ones(batch.n_rows) if batch.weights is None else batch.weights])
    union = convert_dense_or_sparse(points, batch.n_threads).with_weights(weights)
    union = replace(union, dtype=batch.dtype, scales=np.ones(union.n_rows) if batch.unit_length else None)
    result = fit_kmeans(union, len(centers), generator, FitOptions(), centers.copy)
    assert result.labels is not None
    return result.centers, weighted_bincount(result.labels, weights, len(centers))
