"""Collecting selected rows of any data set in memory."""

import operator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from .._typing import Array, Data, Floats
from .conversion import convert_dense_or_sparse
from .in_memory import InMemoryDataset
from .layout import to_row_major
from .memory import check_memory
from .partitioned import NumericDataset


@dataclass(frozen=True, slots=True)
class ExtractedRows:
    """Selected rows of one partition."""

    values: Data
    indices: Array
    weights: Floats | None = None
    known: Array | None = None


def concatenate_rows(
    extracts: list[ExtractedRows], dataset: NumericDataset, order: Array | None = None
) -> InMemoryDataset:
    """Return the rows, permuted by `order`, as a data set with the attributes of `dataset`."""
    values = extracts[0].values
    if len(extracts) > 1:
        pieces = [extract.values for extract in extracts]
        values = sparse.vstack(pieces, "csr") if dataset.is_sparse else np.concatenate(pieces)
    sample = convert_dense_or_sparse(values if order is None else values[order], dataset.n_threads)
    if any(extract.weights is not None for extract in extracts):
        sample = sample.with_weights(np.concatenate([np.asarray(extract.weights) for extract in extracts]))
    has_known = extracts[0].known is not None
    return replace(
        sample,
        dtype=dataset.dtype,
        feature_names=dataset.feature_names,
        allow_nan=dataset.allow_nan,
        sampled_from=dataset,
        scales=np.ones(sample.n_rows) if dataset.unit_length else None,
        known=np.concatenate([np.asarray(extract.known) for extract in extracts]) if has_known else None,
    )


def collect_dataset(dataset: NumericDataset) -> InMemoryDataset:
    """Read all rows into memory in one pass, which keeps them paired with their weights."""
    if isinstance(dataset, InMemoryDataset):
        return dataset
    n_bytes = 2.0 * dataset.n_rows * dataset.values_per_row * dataset.dtype.itemsize
    check_memory(n_bytes, f"A batch of {dataset.n_rows:,} rows", "Use fit, or smaller batches.")
    return concatenate_rows(dataset.map_reduce(_extract_partition, operator.add), dataset)


def _extract_partition(partition: InMemoryDataset) -> list[ExtractedRows]:
    indices = np.arange(partition.n_rows)
    return [ExtractedRows(partition.extract(indices), indices, partition.weights, partition.known)]


class RowSampler:
    """Draws rows by weight, with replacement. The same random numbers select the same rows from any storage."""

    def __init__(self, dataset: NumericDataset) -> None:
        self._dataset, self._n_drawn = dataset, 0
        if isinstance(dataset, InMemoryDataset):
            self._cumulative_weights = None if dataset.weights is None else dataset.weights.cumsum()
            return
        if dataset.source.is_weighted or dataset.unit_length:
            first_rows, weights = zip(*dataset.map_reduce(_get_partition_weight, operator.add), strict=True)
        else:
            first_rows, weights = zip(*((span.start, len(span)) for span in dataset.source.spans), strict=True)
        self._first_rows, self._edges = first_rows, np.concatenate([[0], np.cumsum(weights, dtype=float)])

    def draw(self, n_rows: int, generator: np.random.Generator) -> InMemoryDataset:
        dataset, fractions = self._dataset, generator.random(n_rows)
        if isinstance(dataset, InMemoryDataset):
            self._n_drawn += n_rows
            if 8 * self._n_drawn > dataset.n_rows:  # a row-major copy now costs no more than the scattered reads did
                dataset = self._dataset = to_row_major(dataset, dataset.n_rows * (dataset.row_bytes + 16))
            indices = _find_rows(dataset, self._cumulative_weights, fractions * dataset.total_weight)
            values = dataset.extract(indices, dataset.read(0, 1).fits_float32)
            return concatenate_rows([ExtractedRows(values, indices)], dataset)
        order, edges = fractions.argsort(), self._edges
        targets = np.minimum(fractions[order] * edges[-1], np.nextafter(edges[-1], 0))
        groups = np.split(targets, np.searchsorted(targets, edges[1:-1]))
        by_first_row = {row: group - edge for row, group, edge in zip(self._first_rows, groups, edges, strict=False)}
        extracts = dataset.map_reduce(partial(_draw_from_partition, by_first_row), operator.add)
        return concatenate_rows(extracts, dataset, order.argsort())


def _get_partition_weight(partition: InMemoryDataset) -> list[tuple[int, float]]:
    return [(partition.first_row, partition.total_weight)]


def _find_rows(dataset: InMemoryDataset, cumulative_weights: Floats | None, targets: Floats) -> Array:
    """Return the indices of the rows at which the cumulative weight exceeds each target."""
    if cumulative_weights is None:
        return np.minimum(targets.astype(np.int64), dataset.n_rows - 1)
    order, indices = targets.argsort(), np.empty(len(targets), np.int64)  # sorted queries stay in the cache
    clipped = np.minimum(targets[order], np.nextafter(cumulative_weights[-1], 0))
    indices[order] = np.searchsorted(cumulative_weights, clipped, "right")
    return indices


def _draw_from_partition(targets: dict[int, Floats], partition: InMemoryDataset) -> list[ExtractedRows]:
    cumulative_weights = None if partition.weights is None else partition.weights.cumsum()
    indices = _find_rows(partition, cumulative_weights, targets[partition.first_row])
    return [ExtractedRows(partition.extract(indices), indices)] if len(indices) else []
