"""The Calinski-Harabasz and Davies-Bouldin indices of a clustering, from two passes over all rows."""

import math
import operator
from functools import partial

import numpy as np

from .._data.in_memory import InMemoryDataset
from .._data.partitioned import NumericDataset
from .._kernels import COUNT, INERTIA, WEIGHT_SUM, Centers, move_centers, weighted_bincount
from .._parallel.executor import Block, BlockExecutor
from .._typing import Array, Floats
from ._clusters import IncrementalClusters
from ._nearest import CenterIndex

_PAIRS_PER_BATCH = 1 << 20


def compute_dispersion_indices(dataset: NumericDataset, centers: Floats, labels: Array | None) -> tuple[float, float]:
    """Return both indices, as scikit-learn defines them, or NaN unless there are more rows than clusters and 2 or more.

    Without `labels`, each row belongs to its nearest center.
    """
    sums, means = dataset.map_reduce(partial(_sum_clusters, centers, labels), operator.add), centers.copy()
    move_centers(Centers(means, dataset.is_sparse), sums, np.zeros(len(means)), False, False, 0, len(means))
    is_used = sums[:, COUNT] > 0
    k, n_rows = int(is_used.sum()), max(sums[:, COUNT].sum(), dataset.total_weight)
    if not 1 < k < n_rows:
        return math.nan, math.nan
    distance_sums = dataset.map_reduce(partial(_sum_distances, centers, labels, means), operator.add)
    weight_sums, within = sums[is_used, WEIGHT_SUM], sums[is_used, INERTIA].sum()
    offsets = means[is_used] - means[is_used][weight_sums.argmax()]
    offsets -= np.average(offsets, axis=0, weights=weight_sums)
    between = np.einsum("i,ij,ij", weight_sums, offsets, offsets)
    calinski_harabasz = between / within * (n_rows - k) / (k - 1) if within > 0 else math.inf
    return float(calinski_harabasz), _compute_davies_bouldin(offsets, distance_sums[is_used] / weight_sums)


def _compute_davies_bouldin(means: Floats, mean_distances: Floats) -> float:
    from scipy.spatial.distance import cdist

    total, step = 0.0, max(1, _PAIRS_PER_BATCH // len(means))
    for start in range(0, len(means), step):
        separations = cdist(means[start : start + step], means)
        separations[separations == 0] = np.inf
        total += ((mean_distances[start : start + step, None] + mean_distances) / separations).max(axis=1).sum()
    return float(total / len(means))


def _sum_clusters(centers: Floats, labels: Array | None, partition: InMemoryDataset) -> Floats:
    labels = CenterIndex(centers).assign_labels(partition) if labels is None else labels
    clusters = IncrementalClusters(BlockExecutor(partition, 10 + partition.values_per_row), centers)
    clusters.update_sums(lambda block: labels[block.span])
    return clusters.sums


def _sum_distances(centers: Floats, labels: Array | None, means: Floats, partition: InMemoryDataset) -> Floats:
    """Return each cluster's weighted sum of the distances from its rows to its mean."""
    labels = CenterIndex(centers).assign_labels(partition) if labels is None else labels
    points = Centers(means, partition.is_sparse)

    def sum_block(block: Block) -> Floats:
        rows, block_labels = block.read(), labels[block.span]
        distances = np.sqrt(points.compute_squared_distances(rows, block_labels))
        return weighted_bincount(
            block_labels, distances if rows.weights is None else distances * rows.weights, len(means)
        )

    return np.sum(BlockExecutor(partition, 10 + partition.values_per_row).map(sum_block), axis=0)
