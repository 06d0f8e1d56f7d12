"""Dask arrays and data frames. A pass is one task for each chunk and a tree reduction, on the user's scheduler."""

import functools
import math
import operator
import sys
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import dask
import dask.array as da
import dask.bag as db
import numpy as np

from .._typing import Array, Data, Merge
from .containers import get_array_column_names, is_dask, is_pandas
from .conversion import check_shape
from .dask_example import create_example_row
from .dask_graphs import create_chunks, is_frame, is_sorted_by_from_pandas, split_into_chunks, to_row_chunked
from .dask_pairing import (
    ChunkSummary,
    Layout,
    PairingRule,
    check_chunk_length,
    split_collection,
    split_local_values,
    summarize_chunk,
)
from .disk_source import is_scalar, to_tuple
from .errors import RowError, make_read_error
from .memory import check_memory
from .partitioned import Partition, PartitionSource

_MERGE_FAN_IN = 8
_MAX_PERSISTED_FRACTION = 1 / 3  # of the workers' memory, for keeping X between passes


class _TaskError(Exception):
    """Carries an error in processing a chunk to the client, which tells it from an error in reading one."""


class DaskSource(PartitionSource):
    def __init__(self, X: Data, y: Data, sample_weight: Data, n_threads: int | None) -> None:
        self.is_weighted, self.n_threads, self._n_passes = sample_weight is not None, n_threads, 0
        if (names := get_array_column_names(X)) is not None:
            from dask.dataframe import from_dask_array

            X = from_dask_array(to_row_chunked(X), columns=[*names])
        if not is_frame(X):
            check_shape(X.shape)
        self._X = to_row_chunked(X)
        self._row_values = {
            name: values.compute() if is_dask(values) and is_scalar(values) else values
            for name, values in {"y": y, "sample_weight": sample_weight}.items()
        }
        others = {name: to_row_chunked(values) for name, values in self._row_values.items() if is_dask(values)}
        self._chunks = split_into_chunks({"X": self._X, **others})
        self.example_row = create_example_row(self._X, self._chunks["X"].delayed)

    @functools.cached_property
    def _layouts(self) -> dict[str, Layout]:
        """All unknown lengths come from one computation, with the index of X if pandas labels or weights need it."""
        summarize, keep_index = dask.delayed(summarize_chunk), any(map(is_pandas, self._row_values.values()))
        unknown = {
            name: [summarize(chunk, keep_index and name == "X") for chunk in chunks.delayed]
            for name, chunks in self._chunks.items()
            if any(map(math.isnan, chunks.lengths))
        }
        computed = self._compute(dask.delayed(dict)(unknown)) if unknown else {}
        return {
            name: Layout(chunks, computed.get(name) or [ChunkSummary(int(length)) for length in chunks.lengths])
            for name, chunks in self._chunks.items()
        }

    @functools.cached_property
    def spans(self) -> list[range]:
        lengths = [summary.n_rows for summary in self._layouts["X"].summaries if summary.n_rows]
        check_shape((sum(lengths), self.example_row.shape[1]))
        return [range(*ends) for ends in pairwise(accumulate(lengths, initial=0))]

    @functools.cached_property
    def _pieces(self) -> list[tuple[list[Any], PairingRule]]:
        """For y and for the weights: a piece for each span, and the rule that pairs it with the rows of X."""
        X, spans, pieces = self._layouts["X"], self.spans, []
        for name, values in self._row_values.items():
            if is_scalar(values):
                pieces.append(([values] * len(spans), PairingRule(name)))
            elif name in self._layouts:
                pieces.append(split_collection(name, self._layouts[name], X, spans))
            else:
                pieces.append(split_local_values(name, values, X, spans, is_sorted_by_from_pandas(self._X)))
        return pieces

    @functools.cached_property
    def _inputs(self) -> list[tuple[Any, ...]]:
        """For each span, the arguments of `_create_partition`."""
        X, ((y, y_rule), (weights, weight_rule)) = self._layouts["X"], self._pieces
        chunks = [chunk for chunk, summary in zip(X.chunks.delayed, X.summaries, strict=True) if summary.n_rows]
        rules = dask.delayed(_Shared((y_rule, weight_rule)), traverse=False)
        return [
            (rules, *inputs, span.start, span.stop)
            for *inputs, span in zip(chunks, y, weights, self.spans, strict=True)
        ]

    def _persist_on_workers(self) -> None:
        """Dask also keeps the task graph of each chunk, so the chunks of a lost worker are recomputed."""
        client = getattr(dask.base.get_scheduler(), "__self__", None)
        if "distributed" not in sys.modules or not isinstance(client, sys.modules["distributed"].Client):
            return
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        max_bytes = _MAX_PERSISTED_FRACTION * sum(worker["memory_limit"] or math.inf for worker in workers)
        row_bytes = self.example_row.shape[1] * (8 if is_frame(self._X) else self._X.itemsize)
        if self.spans[-1].stop * row_bytes < max_bytes:
            # One task holds X, y and the weights, so that they are never recomputed from different runs of a shuffle.
            partitions = [dask.delayed(_create_partition)(*inputs) for inputs in self._inputs]
            self._inputs = [*zip(dask.persist(*partitions, traverse=False, optimize_graph=False), strict=True)]

    def map_reduce[Result](
        self, function: Callable[[Partition], Result], merge: Merge[Result], read_rows: bool = True
    ) -> Result:
        if read_rows:
            self._n_passes += 1
            if self._n_passes == 2:  # a fit that needs a second pass will need many
                self._persist_on_workers()
            inputs = self._inputs
        else:
            inputs = [
                (None, None, None, weights, span.start, span.stop)
                for weights, span in zip(self._pieces[1][0], self.spans, strict=True)
            ]
        shared, process = dask.delayed(_Shared(function), traverse=False), dask.delayed(_process_partition)
        merged = db.from_delayed([process(shared, *arguments) for arguments in inputs]).reduction(
            operator.itemgetter(0), functools.partial(functools.reduce, merge), split_every=_MERGE_FAN_IN
        )
        return self._compute(merged)

    def _compute(self, collection: Any) -> Any:
        try:
            return self._run_graph(collection)
        except _TaskError as error:
            raise error.args[0] from None
        except Exception:
            self._raise_read_error()
            raise

    def _run_graph(self, collection: Any) -> Any:
        scheduler = dask.base.get_scheduler(collections=[self._X])  # a bag's own default is a process pool
        return collection.compute(scheduler=scheduler, optimize_graph=False)

    def _raise_read_error(self) -> None:
        """Dask's errors do not identify the chunk that failed, so it is found by bisection, from the first chunk."""
        if (X := self._chunks["X"]).shuffles:  # each chunk depends on all input
            return
        first, end, middle, n_rows = 0, len(X.delayed), 1, 0
        while first < end:
            try:
                lengths = [chunk.shape[0] for chunk in X.delayed[first:middle]]
                n_rows += self._run_graph(dask.delayed(sum)(lengths))
                first = middle
            except Exception as error:
                if middle == first + 1:
                    raise make_read_error(f"chunk {first}, from row {n_rows},", error) from error
                end = middle
            middle = (first + end + 1) // 2

    def map_rows(self, function: Callable[..., Any], trial_value: float) -> Any:
        example = function(self.example_row + trial_value if trial_value else self.example_row)
        metas, X = [np.asarray(row)[:0] for row in to_tuple(example)], self._chunks["X"]
        if X.is_frame and X.shuffles:
            outputs = _map_frame(self._X, function, metas)
        else:
            if len(X.delayed) != self._X.npartitions:  # optimization fused partitions, but results must align with X
                X = create_chunks(self._X, X.shuffles)
            outputs = _map_chunks(X.delayed, X.lengths, function, metas)
        return tuple(outputs) if isinstance(example, tuple) else outputs[0]

    def collect_rows(self, function: Callable[[Data], Any], trial_value: float) -> Any:
        row = function(self.example_row + trial_value if trial_value else self.example_row)
        shape, advice = (self.spans[-1].stop, *row.shape[1:]), 'Use set_output(transform="default"), which is lazy.'
        check_memory(2.0 * shape[0] * row.nbytes, f"A data frame of shape {shape}", advice)
        results = self.map_reduce(functools.partial(_collect_partition, function), operator.add)
        if is_frame(self._X):
            return sys.modules["pandas"].concat([_wrap_result(values, index) for values, index in results])
        return np.concatenate([values for values, _ in results])


class _Shared:
    """A value that all tasks use, such as a function with the parameters of a pass. As data it is sent only once."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _create_partition(rules: _Shared, X: Data, y: Data, weights: Data, start: int, stop: int) -> Partition:
    try:
        if X is not None:
            check_chunk_length(f"The chunk of X from row {start}", X.shape[0], stop - start)
            y, weights = (rule.apply(values, X) for rule, values in zip(rules.value, (y, weights), strict=True))
    except ValueError as error:
        raise _TaskError(error) from error
    return Partition(X, y, weights, 1, range(start, stop))


def _process_partition(shared: _Shared, *inputs: Any) -> list[Any]:
    """`inputs` are a persisted partition, or the arguments that create one."""
    partition = inputs[0] if len(inputs) == 1 else _create_partition(*inputs)
    try:
        return [partition.run(shared.value)]
    except Exception as error:
        raise _TaskError(error) from error


def _collect_partition(function: Callable[[Data], Array], partition: Partition) -> list[tuple[Array, Data]]:
    return [(function(partition.X), getattr(partition.X, "index", None))]


def _map_chunks(
    chunks: list[Any], lengths: list[float], function: Callable[[Data], Any], metas: list[Array]
) -> list[Any]:
    """Return a Dask array for each output of `function`."""
    shared, starts = dask.delayed(_Shared(function), traverse=False), accumulate(lengths, initial=0)
    results = [
        dask.delayed(_map_chunk)(shared, chunk, metas, index, start)
        for index, (chunk, start) in enumerate(zip(chunks, starts, strict=False))
    ]
    return [
        da.concatenate(
            [
                da.from_delayed(result[index], (length, *meta.shape[1:]), meta=meta)
                for result, length in zip(results, lengths, strict=True)
            ]
        )
        for index, meta in enumerate(metas)
    ]


def _map_frame(X: Data, function: Callable[[Data], Any], metas: list[Array]) -> list[Any]:
    """Return a Dask series or frame for each output. Unlike an array, it shares a shuffle with the columns of X."""
    shared = dask.delayed(_Shared(function), traverse=False)
    return [
        X.map_partitions(
            _map_frame_chunk, shared, metas, index, meta=_wrap_result(meta, X._meta.index), enforce_metadata=False
        )
        for index, meta in enumerate(metas)
    ]


def _map_frame_chunk(
    chunk: Data, shared: _Shared, metas: list[Array], output_index: int, partition_info: Any = None
) -> Data:
    outputs = _map_chunk(shared, chunk, metas, partition_info["number"], math.nan)
    return _wrap_result(outputs[output_index], chunk.index)


def _wrap_result(values: Array, index: Data) -> Data:
    import pandas as pd

    dtype = object if values.dtype.kind in "OU" else None  # pandas would infer a string dtype only if there are rows
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, index, dtype=dtype, copy=False)


def _map_chunk(shared: _Shared, chunk: Data, metas: list[Array], index: int, start: float) -> list[Array]:
    """The results get the declared dtypes, since a nullable column's dtype depends on whether a chunk has nulls."""
    if chunk.shape[0] == 0:
        return metas
    try:
        results = to_tuple(shared.value(chunk, index))
    except RowError as error:
        if math.isnan(start):
            raise error.with_row_offset(0, f" Rows count from the start of chunk {index}.") from None
        raise error.with_row_offset(int(start)) from None
    return [np.asarray(values, meta.dtype) for values, meta in zip(results, metas, strict=True)]
