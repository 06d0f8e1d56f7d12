"""Silhouette coefficients. Each pairwise distance is computed once, and none is stored."""

import operator
from functools import partial
from itertools import batched, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state

from .._base.parameters import check_integer
from .._data.categories import encode_vector
from .._data.conversion import convert_dense, convert_dense_or_sparse
from .._data.errors import RowError, check_length
from .._data.in_memory import InMemoryDataset
from .._data.memory import check_memory
from .._data.opening import open_dataset
from .._data.sampling import ExtractedRows, concatenate_rows
from .._kernels import PairMetric, Rows, sum_pair_distances, weighted_bincount
from .._parallel.pool import Job, run_tasks
from .._parallel.ranges import MAX_TASKS, count_tasks
from .._typing import Array, Data, Floats
from ._metric import normalize_rows

_KERNEL_METRICS = {
    **dict.fromkeys(["euclidean", "l2"], PairMetric.EUCLIDEAN),
    **dict.fromkeys(["sqeuclidean", "cosine"], PairMetric.SQUARED_EUCLIDEAN),  # cosine: of rows with unit length
    **dict.fromkeys(["manhattan", "cityblock", "l1"], PairMetric.MANHATTAN),
}
_QUERY_UNIT, _MAX_QUERIES, _QUERY_BYTES = 64, 512, 1 << 18  # a task's queries stay in the L2 cache
_CHUNK_MEGABYTES = 32


def silhouette_samples(
    X: Data, labels: Data, *, metric: Any = "euclidean", n_threads: int | None = None, **kwds: Any
) -> Array:
    """Return the silhouette coefficient of each row, from -1 to 1.

    It is ``(b - a) / max(a, b)``, where `a` is the row's mean distance to the other rows of its cluster, and `b` is
    its lowest mean distance to the rows of another cluster. The only row of a cluster gets 0.

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (n_samples, n_features)
    labels : array of shape (n_samples,)
        It must have from 2 to n_samples - 1 distinct values.
    metric : str or callable, default="euclidean"
        "euclidean", "sqeuclidean", "cosine", "manhattan" and their aliases use the threaded kernel. scikit-learn
        computes all others, including "precomputed".
    n_threads : int, optional
        The default is the number of physical cores. The result does not depend on it.
    **kwds
        Parameters of a metric that scikit-learn computes. `n_jobs` is accepted, and unused by the kernel.

    Returns
    -------
    silhouettes : ndarray of shape (n_samples,)

    Examples
    --------
    >>> silhouette_samples([[0], [1], [4], [9]], ["a", "a", "a", "b"]).round(2).tolist()
    [0.72, 0.75, 0.3, 0.0]
    """
    if not _uses_kernel(metric, kwds):
        from sklearn import metrics

        return metrics.silhouette_samples(X, labels, metric=metric, **kwds)
    dataset, codes = _read_labeled_rows(X, labels, None, None, n_threads)
    return compute_silhouettes(dataset, codes, metric).astype(dataset.dtype, copy=False)


def silhouette_score(
    X: Data,
    labels: Data,
    *,
    metric: Any = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    n_threads: int | None = None,
    **kwds: Any,
) -> float:
    """Return the mean of :func:`silhouette_samples`. Higher is better.

    Parameters
    ----------
    X, labels, metric, n_threads, **kwds
        As in :func:`silhouette_samples`.
    sample_size : int, optional
        Use this many random rows: the same ones as scikit-learn. The time grows as the square of the number of rows.
    random_state : int, RandomState or Generator, optional

    Returns
    -------
    score : float
    """
    if isinstance(random_state, np.random.Generator):
        random_state = np.random.RandomState(random_state.bit_generator)
    if not _uses_kernel(metric, kwds):
        from sklearn import metrics

        return metrics.silhouette_score(
            X, labels, metric=metric, sample_size=sample_size, random_state=random_state, **kwds
        )
    check_integer("sample_size", sample_size, 1, also=[None])
    dataset, codes = _read_labeled_rows(X, labels, sample_size, random_state, n_threads)
    return float(compute_silhouettes(dataset, codes, metric).mean())


def _uses_kernel(metric: Any, kwds: dict[str, Any]) -> bool:
    return isinstance(metric, str) and metric in _KERNEL_METRICS and kwds.keys() <= {"n_jobs", "working_memory"}


def _read_labeled_rows(
    X: Data, labels: Data, sample_size: int | None, random_state: Any, n_threads: int | None
) -> tuple[InMemoryDataset, Array]:
    """Return the rows, or a sample of them, in memory, and their labels as codes."""
    check_integer("n_threads", n_threads, 1, also=[None])
    dataset = open_dataset(convert_dense_or_sparse, X, labels, n_threads=n_threads)
    n_rows = min(dataset.n_rows, sample_size or dataset.n_rows)
    n_bytes = n_rows * (24.0 * dataset.values_per_row + 8 * MAX_TASKS)
    check_memory(n_bytes, f"The silhouettes of {n_rows:,} rows", "Use silhouette_score with a sample_size.")
    indices = np.arange(n_rows)
    if sample_size is not None:
        indices = np.sort(check_random_state(random_state).permutation(dataset.n_rows)[:sample_size])
    extracts, label_arrays = zip(
        *dataset.map_reduce(partial(_extract_labeled_rows, indices), operator.add), strict=True
    )
    classes, codes = np.unique(np.concatenate(label_arrays), return_inverse=True)
    if not 1 < len(classes) < n_rows:
        raise ValueError(f"Number of labels is {len(classes)}. Valid values are 2 to n_samples - 1 (inclusive).")
    return concatenate_rows(list(extracts), dataset), codes


def _extract_labeled_rows(indices: Array, partition: InMemoryDataset) -> list[tuple[ExtractedRows, Array]]:
    labels = encode_vector(partition.y)
    check_length("labels", len(labels.codes), partition.n_rows)
    if labels.codes.min() < 0:
        raise RowError("labels contains NaN or another missing value at", int(labels.codes.argmin()))
    start, stop = np.searchsorted(indices, [partition.first_row, partition.first_row + partition.n_rows])
    selected = indices[start:stop] - partition.first_row
    # Codes are faster to sort than text, but only those of one partition are comparable.
    is_full_dataset = len(selected) == len(indices)
    values = labels.codes[selected] if is_full_dataset else labels.values[labels.codes[selected]]
    return [(ExtractedRows(partition.extract(selected), selected), values)] if len(selected) else []


class _SortedClusters(NamedTuple):
    """Rows of positive weight in the order of their clusters."""

    values: Data
    weights: Floats | None
    labels: Array
    weight_sums: Floats


def compute_silhouettes(dataset: InMemoryDataset, labels: Array, metric: str, is_sample: bool = False) -> Floats:
    """A weight of 2 counts a row twice, unless `is_sample`: a sampled row represents others, and not its own copies.

    Rows of weight 0 get NaN, as do all rows if they are in one cluster.
    """
    order = np.argsort(labels, kind="stable")
    weights = dataset.weights
    if weights is not None:
        order = order[weights[order] * dataset.weight_scale > 0]
        weights = weights[order] * dataset.weight_scale
    classes, codes = np.unique(labels[order], return_inverse=True)
    silhouettes = np.full(dataset.n_rows, np.nan)
    if len(classes) < 2:
        return silhouettes
    weight_sums = weighted_bincount(codes.astype(np.int32), weights, len(classes))
    clusters = _SortedClusters(dataset.extract(order), weights, codes, weight_sums)
    # The cosine distance of a row of zeros is 1, which no unit vector reproduces.
    if dataset.is_sparse or (metric == "cosine" and not clusters.values.any(axis=1).all()):
        own_sums, nearest = _sum_distances_in_chunks(clusters, metric)
    else:
        clusters = clusters._replace(values=_prepare_values(clusters, metric, dataset.n_threads))
        own_sums, nearest = _sum_dense_distances(clusters, _KERNEL_METRICS[metric], dataset.n_threads)
    own_weights = 1 if weights is None else weights if is_sample else np.minimum(weights, dataset.weight_scale)
    with np.errstate(divide="ignore", invalid="ignore"):
        own = own_sums / (weight_sums[codes] - own_weights)
        silhouettes[order] = np.nan_to_num((nearest - own) / np.maximum(own, nearest))
    return silhouettes


def _prepare_values(clusters: _SortedClusters, metric: str, n_threads: int | None) -> Floats:
    """Return rows whose distances are proportional to the metric's, and whose squares stay in their type's range."""
    values = clusters.values
    use_float64 = values.dtype == np.float64 or clusters.weights is not None
    if metric == "cosine":
        values = normalize_rows(convert_dense(values, n_threads)).take(np.arange(len(values)), use_float64)
    max_magnitude = max(values.max(), -values.min())
    if 1e-8 < max_magnitude < 1e12:
        return values.astype(np.float64, copy=False) if use_float64 else values
    return np.ldexp(values, 300 - np.frexp(max_magnitude)[1], dtype=np.float64)


def _sum_dense_distances(clusters: _SortedClusters, metric: PairMetric, n_threads: int | None) -> tuple[Floats, Floats]:
    """Return each row's sum of distances to its own cluster, and its lowest mean distance to another.

    A task takes some rows of one cluster and all later rows. Results merge in order, at most MAX_TASKS at a time.
    """
    values, weights, labels, weight_sums = clusters
    (n_rows, n_features), ends, rows = values.shape, np.bincount(labels).cumsum(), Rows.from_array(values)
    size = max(_QUERY_UNIT, min(_MAX_QUERIES, _QUERY_BYTES // values[0].nbytes, n_rows // MAX_TASKS))
    size -= size % _QUERY_UNIT
    tasks = [
        (cluster, start, min(start + size, end))
        for cluster, (first, end) in enumerate(pairwise([0, *ends.tolist()]))
        for start in range(first, end, size)
    ]
    n_threads = 1 if count_tasks(n_rows**2 * (n_features + 8) / 32) == 1 else n_threads
    own_sums, nearest, cluster_sums = np.zeros(n_rows), np.full(n_rows, np.inf), np.zeros(n_rows)
    results: dict[int, tuple[Floats, Floats]] = {}

    def run_task(batch: tuple[tuple[int, int, int], ...], index: int, job: Job) -> None:
        cluster, start, stop = batch[index]
        later_rows = rows.slice_rows(start, n_rows, None if weights is None else weights[start:])
        results[start] = sum_pair_distances(
            later_rows, metric, stop - start, ends[cluster:] - start, weight_sums[cluster:]
        )

    for batch in batched(tasks, MAX_TASKS, strict=False):
        run_tasks(partial(run_task, batch), len(batch), n_threads)
        for cluster, start, stop in batch:
            sums, query_nearest = results.pop(start)
            cluster_sums[start:] += sums
            own_sums[start:stop] = cluster_sums[start:stop]
            np.minimum(nearest[start:stop], query_nearest, out=nearest[start:stop])
            if stop == ends[cluster]:
                np.minimum(nearest[stop:], cluster_sums[stop:] / weight_sums[cluster], out=nearest[stop:])
                cluster_sums[stop:] = 0
    return own_sums, nearest


def _center_and_scale(values: sparse.csr_array) -> sparse.csr_array:
    """Return rows with proportional distances, for which scikit-learn's dot products neither cancel nor overflow.

    Only columns that are more than half full are centered, which at most doubles the stored values.
    """
    n_rows, n_features = values.shape
    values = values.astype(np.float64)
    columns, counts = np.unique(values.indices, return_counts=True)
    if len(columns := columns[2 * counts > n_rows]):
        medians = np.quantile(values[:, columns].toarray(), 0.5, axis=0, method="lower")
        origin = sparse.csr_array((medians, columns, [0, len(columns)]), (1, n_features))
        values = values - origin[np.zeros(n_rows, int)]
    values.data = np.ldexp(values.data, 300 - np.frexp(np.abs(values.data).max(initial=0))[1])
    return values


def _sum_distances_in_chunks(clusters: _SortedClusters, metric: str) -> tuple[Floats, Floats]:
    """As `_sum_dense_distances`, from scikit-learn's distances."""
    from sklearn import metrics

    values, weights, labels, weight_sums = clusters
    n_rows = len(labels)
    membership = sparse.csr_array((np.ones(n_rows) if weights is None else weights, labels, np.arange(n_rows + 1)))

    def reduce_chunk(distances: Floats, start: int) -> tuple[Floats, Floats]:
        sums, own = distances @ membership, (np.arange(len(distances)), labels[start : start + len(distances)])
        own_sums, sums[own] = sums[own], np.inf
        return own_sums, (sums / weight_sums).min(axis=1)

    if sparse.issparse(values):
        values = values if metric == "cosine" else _center_and_scale(values)
        values.indices, values.indptr = sparse.safely_cast_index_arrays(values)
    options = {"metric": "euclidean", "squared": True} if metric == "sqeuclidean" else {"metric": metric}
    chunks = metrics.pairwise_distances_chunked(
        values, reduce_func=reduce_chunk, working_memory=_CHUNK_MEGABYTES, **options
    )
    own_sums, nearest = map(np.concatenate, zip(*chunks, strict=True))
    return own_sums, nearest
