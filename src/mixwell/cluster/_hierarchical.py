"""The two-level initialization: about sqrt(k) coarse clusters, each of which is then clustered on its own."""

import math

import numpy as np

from .._kernels import CandidateLists
from .._typing import Array, Floats
from ._local_search import LocalClusters

# Each level takes some iterations on a sample, and then one on all rows.
_COARSE_ROWS_PER_CLUSTER = 128
_N_COARSE_ITERATIONS = 4
_FINE_ROWS_PER_CLUSTER = 32
_N_FINE_ITERATIONS = 2


def initialize_hierarchically(clusters: LocalClusters, row_indices: Array, generator: np.random.Generator) -> None:
    """Set the centers, and the labels of `row_indices`, which are shuffled and no fewer than the centers.

    The centers are the means of a sample of those rows.
    """
    if (weights := clusters.get_row_weights(row_indices)) is not None:  # the first rows are then a draw by weight
        row_indices = row_indices[np.argsort(generator.exponential(size=len(weights)) / weights.clip(1e-300))]
    k, n_coarse = clusters.n_clusters, math.isqrt(clusters.n_clusters)
    every_center = CandidateLists(np.arange(n_coarse, dtype=np.int32), np.array([0, n_coarse]), k)
    clusters.set_centers(slice(n_coarse), row_indices[:n_coarse])
    for iteration in range(_N_COARSE_ITERATIONS + 1):
        is_last = iteration == _N_COARSE_ITERATIONS
        rows = np.sort(row_indices if is_last else row_indices[: _COARSE_ROWS_PER_CLUSTER * n_coarse])
        labels = clusters.relabel(clusters.group_rows(rows, np.zeros_like(rows), 1), every_center)
        if not is_last:
            clusters.reset_means(rows)

    weights, costs = clusters.get_row_weights(rows), clusters.costs[rows]
    inertias = np.bincount(labels, costs if weights is None else costs * weights, n_coarse)
    demands = np.sqrt(inertias * np.bincount(labels, weights, n_coarse))
    counts = _allocate_centers(demands, np.bincount(labels, minlength=n_coarse), k)
    keys = (np.cumsum(counts > 0, dtype=np.int32) - 1)[clusters.labels[row_indices]]
    counts = counts[counts > 0]
    groups = clusters.group_rows(row_indices, keys, len(counts))
    offsets = np.concatenate([[0], counts.cumsum()])
    clusters.set_centers(
        slice(k), groups.row_indices[(groups.offsets[:-1] - offsets[:-1]).repeat(counts) + np.arange(k)]
    )
    own_centers = CandidateLists(np.arange(k, dtype=np.int32), offsets, k)
    sample_groups = clusters.group_rows(
        row_indices[: _FINE_ROWS_PER_CLUSTER * k], keys[: _FINE_ROWS_PER_CLUSTER * k], len(counts)
    )
    for _ in range(_N_FINE_ITERATIONS):
        clusters.relabel(sample_groups, own_centers)
        clusters.reset_means(sample_groups.row_indices)
    clusters.relabel(groups, own_centers)


def _allocate_centers(demands: Floats, sizes: Array, n_centers: int) -> Array:
    """Divide `n_centers` in proportion to `demands`. A group that is not empty gets from 1 to its size."""
    counts = np.minimum(sizes, 1)
    while n_left := n_centers - counts.sum():
        quotas = (demands + (1e-9 * demands.max() or 1)) * (counts < sizes)
        edges = np.round(quotas.cumsum() / quotas.sum() * n_left).astype(np.int64)
        counts = np.minimum(sizes, counts + np.diff(edges, prepend=0))
    return counts
