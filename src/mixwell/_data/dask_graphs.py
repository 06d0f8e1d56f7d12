"""Splitting Dask collections into row chunks, and finding the operations in their graphs that reorder rows.

The row order of a disk or peer-to-peer shuffle differs between computations. Dask also optimizes each collection on
its own, which gives `merged[["a"]]` and `merged.y` a shuffle each. Rows correspond only within one run of one shuffle.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import dask
import dask.array as da

from .._typing import Data

_NONDETERMINISTIC_SHUFFLES = "diskshuffle-", "hashjoinp2p-", "p2pshuffle-"  # prefixes of task names
_SHUFFLES = *_NONDETERMINISTIC_SHUFFLES, "broadcastjoin-", "simpleshuffle-", "taskshuffle-"


@dataclass(frozen=True, slots=True)
class Chunks:
    delayed: list[Any]
    lengths: list[float]  # NaN if unknown
    shuffles: frozenset[str]  # the names of those that the rows pass through
    is_frame: bool = False
    has_divisions: bool = False  # whether it is a frame that is sorted by its index


def is_order_stable(shuffles: frozenset[str]) -> bool:
    return not any(name.startswith(_NONDETERMINISTIC_SHUFFLES) for name in shuffles)


def is_frame(collection: Data) -> bool:
    return hasattr(collection, "map_partitions")


def to_row_chunked(collection: Data) -> Data:
    """Return a frame as it is, and an array with whole rows in each chunk."""
    if is_frame(collection):
        return collection
    array = da.asarray(collection)
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1))


def split_into_chunks(collections: dict[str, Data]) -> dict[str, Chunks]:
    """Optimize the collections as far as that leaves the tasks that they have in common shared."""
    frames = {name: each for name, each in collections.items() if is_frame(each)}
    arrays = [each for each in collections.values() if not is_frame(each)]
    optimized = collections | dict(zip(frames, _optimize_frames([*frames.values()]), strict=True))
    shuffles = {name: find_shuffles(each) for name, each in optimized.items()}
    if len({*shuffles.values()}) > 1:
        unoptimized = {name: find_shuffles(each) for name, each in collections.items()}
        if len({*unoptimized.values()}) < len({*shuffles.values()}):
            optimized, shuffles = collections, unoptimized
    # Fusion would copy a task that two arrays share into each of them, and it need not return the same rows twice.
    share_layers = any(left.dask.layers.keys() & right.dask.layers.keys() for left, right in combinations(arrays, 2))
    return {name: create_chunks(each, shuffles[name], not share_layers) for name, each in optimized.items()}


def create_chunks(collection: Data, shuffles: frozenset[str], optimize_array: bool = False) -> Chunks:
    if is_frame(collection):
        delayed = collection.to_delayed(optimize_graph=False)
        return Chunks(delayed, [math.nan] * len(delayed), shuffles, True, collection.known_divisions)
    delayed = [*collection.to_delayed(optimize_graph=optimize_array and not shuffles).flat]
    return Chunks(delayed, [*collection.chunks[0]], shuffles)


def _optimize_frames(frames: list[Data]) -> list[Data]:
    if len(frames) < 2:
        return [frame.optimize() for frame in frames]
    from dask.dataframe.dask_expr import new_collection

    return [*map(new_collection, dask.base.collections_to_expr(frames).optimize().operands)]


def find_shuffles(collection: Data) -> frozenset[str]:
    if is_frame(collection):
        from dask.dataframe.dask_expr.io import BlockwiseIO

        keys = []
        for node in _iter_row_sources(collection.expr.lower_completely()):
            keys.append(node._name)
            if not node.dependencies() and not isinstance(node, BlockwiseIO):  # it wraps an array's or delayed graph
                keys += node.__dask_graph__()
    else:
        keys = [key for layer in collection.dask.layers.values() if layer.is_materialized() for key in layer]
    names = {key[0] if isinstance(key, tuple) else key for key in keys}
    return frozenset(name for name in names if isinstance(name, str) and name.startswith(_SHUFFLES))


def is_sorted_by_from_pandas(collection: Data) -> bool:
    """Whether `from_pandas` reordered the rows, as it does by default for a frame whose index is not sorted."""
    if not is_frame(collection):
        return False
    from dask.dataframe.dask_expr.io import FromPandas

    return any(
        isinstance(node, FromPandas) and node.sort and not node.operand("frame")._data.index.is_monotonic_increasing
        for node in _iter_row_sources(collection.expr)
    )


def _iter_row_sources(expression: Any) -> Iterator[Any]:
    """Yield the nodes of a frame's expression, except those that only contribute a scalar."""
    stack, seen = [expression], set()
    while stack:
        if (node := stack.pop())._name not in seen and (node is expression or getattr(node, "ndim", 1) > 0):
            seen.add(node._name)
            yield node
            stack += node.dependencies()
