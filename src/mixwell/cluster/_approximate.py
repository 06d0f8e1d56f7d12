"""Chooses between approximate and exact training, and runs the approximate one on any rows in memory."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._base.progress import track_progress
from .._data.conversion import convert_dense
from .._data.in_memory import InMemoryDataset
from .._data.partitioned import NumericDataset
from .._parallel.executor import BlockExecutor
from .._typing import Floats
from ._annealing import Annealer, Schedule
from ._clusters import IncrementalClusters
from ._local_search import LocalSearchError
from ._seeding import draw_row_indices

_MIN_MULTIPLICATIONS = 1 << 25  # of one full assignment; below this, the fixed cost of the annealing steps dominates
_MIN_CLUSTER_ROWS = 4  # on average; below this, and on one feature, k-means++ reaches a lower inertia
_SKETCH_FEATURES = 256


@dataclass(frozen=True, slots=True)
class ApproximateClustering:
    centers: Floats
    weights: Floats  # of each cluster's rows
    inertia: float  # an estimate
    n_epochs: float


def is_annealing_faster(dataset: NumericDataset, n_clusters: int, min_clusters: int) -> bool:
    """Sparse rows are excluded: their time goes to the k x d tables, which annealing does not avoid."""
    is_large = dataset.n_rows * n_clusters * (dataset.n_features + 8) >= _MIN_MULTIPLICATIONS
    is_suitable = not dataset.is_sparse and dataset.n_features > 1 and dataset.n_rows >= _MIN_CLUSTER_ROWS * n_clusters
    return n_clusters >= min_clusters and is_large and is_suitable


def train_approximately(
    dataset: InMemoryDataset, n_clusters: int, generator: np.random.Generator, schedule: Schedule, verbose: int = 0
) -> ApproximateClustering | None:
    """Return None if X needs more than float32, has invalid values, or has fewer weighted rows than clusters."""
    try:
        with track_progress(verbose, "local search", "inertia") as report:
            annealer = Annealer(
                _sketch_rows(dataset, generator) if dataset.is_sparse else dataset, n_clusters, schedule, generator
            )
            annealer.run(report)
    except LocalSearchError:
        return None
    local = annealer.clusters
    if dataset.is_sparse:
        placeholders = dataset.take(draw_row_indices(dataset, n_clusters, generator))
        clusters = IncrementalClusters(BlockExecutor(dataset, 10 * dataset.values_per_row), placeholders)
        clusters.update_sums(lambda block: local.labels[block.span])
        clusters.move_to_means()
        centers = clusters.centers.values
    else:
        centers = local.get_centers()
    inertia = local.to_data_units(local.estimate_inertia())
    if dataset.unit_length:
        norms = np.sqrt(np.einsum("ij,ij->i", centers, centers))
        centers[norms == 0, 0], norms[norms == 0] = 1, 1
        centers /= norms[:, None]
    if dataset.dtype == np.float32:
        centers[:] = centers.astype(np.float32)
    return ApproximateClustering(centers, local.weights / dataset.weight_scale, inertia, annealer.n_epochs)


def _sketch_rows(dataset: InMemoryDataset, generator: np.random.Generator) -> InMemoryDataset:
    """Return sparse rows as dense ones, hashed with random signs into fewer features if they have many."""
    d, rows = dataset.n_features, dataset.extract(np.arange(dataset.n_rows))
    if d > _SKETCH_FEATURES:
        buckets, signs = generator.integers(_SKETCH_FEATURES, size=d), generator.choice([-1.0, 1.0], d)
        rows = sparse.csr_array(
            (rows.data * signs[rows.indices], buckets[rows.indices], rows.indptr), (dataset.n_rows, _SKETCH_FEATURES)
        )
    sketch = convert_dense(rows.toarray(), dataset.n_threads)
    return sketch if dataset.weights is None else sketch.with_weights(dataset.weights)
