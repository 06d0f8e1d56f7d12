"""Splitting labels and weights into pieces that hold the rows of each Dask chunk of X."""

import sys
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import dask
import numpy as np

from .._typing import Data
from .containers import is_pandas, read_rows
from .dask_graphs import Chunks, is_order_stable
from .disk_source import make_sliceable
from .errors import check_length
from .pairing import find_permutation, follow_index, is_default_index, make_pairing_error, make_shuffle_error


class ChunkSummary(NamedTuple):
    n_rows: int
    has_labels: bool = False  # whether it has an index other than 0, 1, 2 and so on
    labels: Data = None  # that index, if it was requested


def summarize_chunk(chunk: Data, keep_index: bool = False) -> ChunkSummary:
    if not is_pandas(chunk):
        return ChunkSummary(int(chunk.shape[0]))
    has_labels = len(chunk) > 0 and not is_default_index(chunk.index)
    return ChunkSummary(len(chunk), has_labels, chunk.index if keep_index else None)


@dataclass(frozen=True, slots=True)
class Layout:
    """The chunks of a collection, with their computed lengths."""

    chunks: Chunks
    summaries: list[ChunkSummary]

    @property
    def has_labels(self) -> bool:
        """Whether its index identifies its rows."""
        return self.chunks.has_divisions or any(summary.has_labels for summary in self.summaries)


@dataclass(frozen=True, slots=True)
class PairingRule:
    """How the rows of a piece are matched with those of its chunk of X, once both are computed."""

    name: str
    follows_index: bool = False  # reorder a piece that has the same labels in another order
    requires_index: bool = False  # reject a piece with other labels
    requires_unique: bool = False  # equal labels do not show that rows correspond, unless they are distinct

    def apply(self, values: Data, X: Data) -> Data:
        if not self.follows_index or (not self.requires_unique and values.index.equals(X.index)):
            return values
        if (positions := find_permutation(values.index, X.index)) is not None:
            return values.iloc[positions]
        if self.requires_index:
            raise make_pairing_error(self.name, "in one partition, its index has other labels than X's or duplicates")
        return values


def split_collection(name: str, values: Layout, X: Layout, spans: list[range]) -> tuple[list[Any], PairingRule]:
    """Return a delayed piece of the Dask collection `values` for each span of rows of X."""
    edges = [*accumulate((summary.n_rows for summary in values.summaries), initial=0)]
    check_length(name, edges[-1], spans[-1].stop)
    have_labels = X.has_labels and values.has_labels
    if (are_shuffled_apart := X.chunks.shuffles != values.chunks.shuffles) and not have_labels:
        raise make_pairing_error(
            name, "a merge, sort or shuffle reorders each separately, and no index identifies rows"
        )
    pieces = []
    for span in spans:
        first, end = bisect_right(edges, span.start) - 1, bisect_left(edges, span.stop)
        chunks, offset = values.chunks.delayed[first:end], span.start - edges[first]
        pieces.append(dask.delayed(_slice_chunks)(name, edges[end] - edges[first], offset, len(span), *chunks))
    follows_index = X.chunks.is_frame and values.chunks.is_frame and (X.has_labels or values.has_labels)
    return pieces, PairingRule(name, follows_index, have_labels, are_shuffled_apart)


def split_local_values(
    name: str, values: Data, X: Layout, spans: list[range], is_presorted: bool
) -> tuple[list[Any], PairingRule]:
    """Return a delayed piece of `values`, which is in memory or on disk, for each span of rows of X.

    `is_presorted` is whether `from_pandas` sorted X, so that its rows are no longer in the order that the user has.
    """
    values, rule = make_sliceable(name, values, spans[-1].stop), PairingRule(name)
    if type(values) is np.ndarray and values.dtype.kind in "iuf" and values.min() == values.max():
        return _split_into_pieces(values, spans), rule  # any pairing is right
    is_stable, has_same_labels = is_order_stable(X.chunks.shuffles), False
    if is_pandas(values) and X.chunks.is_frame and (X.has_labels or not X.chunks.shuffles):
        first, *others = (summary.labels for summary in X.summaries if summary.n_rows)
        index = first.append(others)
        values = follow_index(name, values, index, not X.has_labels or is_default_index(index))
        has_same_labels = values.index.equals(index)
    if not is_stable and has_same_labels and values.index.is_unique:
        rule = PairingRule(name, follows_index=True, requires_index=True)
    elif not is_stable:
        raise make_shuffle_error(name, "X")
    elif is_presorted and not has_same_labels:
        raise make_pairing_error(name, f"from_pandas sorted X by its index (sort=True), and {name} lacks that index")
    return _split_into_pieces(values, spans), rule


def _split_into_pieces(values: Data, spans: list[range]) -> list[Any]:
    return [dask.delayed(read_rows(values, slice(span.start, span.stop)), traverse=False) for span in spans]


def check_chunk_length(subject: str, actual: int, expected: int) -> None:
    if actual != expected:
        raise ValueError(
            f"{subject} has {actual} rows, where {expected} were expected. Either its declared chunk sizes are wrong, "
            "or its rows differ between computations: then call persist() first."
        )


def _slice_chunks(name: str, n_rows: int, start: int, length: int, *chunks: Data) -> Data:
    check_chunk_length(f"A chunk of {name}", sum(map(len, chunks)), n_rows)
    if len(chunks) == 1:
        return read_rows(chunks[0], slice(start, start + length))
    if is_pandas(chunks[0]):
        return sys.modules["pandas"].concat(chunks).iloc[start : start + length]
    concatenate: Any = np.ma.concatenate if any(map(np.ma.is_masked, chunks)) else np.concatenate
    return concatenate(chunks)[start : start + length]
