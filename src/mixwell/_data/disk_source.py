"""Arrays on disk: memory maps, Zarr, HDF5 and any other array whose slices convert to NumPy."""

import errno
import math
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from .._parallel.pool import Job, raise_if_cancelled, run_tasks
from .._typing import Array, Data, Merge
from .containers import read_rows, restore_column_names
from .conversion import check_shape
from .errors import RowError, check_length, make_read_error
from .memory import allocate_rows, format_size
from .pairing import load_row_values
from .partitioned import Partition, PartitionSource, create_zero_row

MAX_IN_MEMORY_BYTES = 256 << 20  # for a memory map, a row of chunks or an output
_PARTITION_BYTES = 1 << 18, 16 << 20  # the minimum and the maximum, unless chunks are larger
_MAX_RESULT_BYTES = 64 << 20  # of the results that one thread holds before it copies them to the outputs
_INTERRUPT_TIMEOUT = 0.5  # seconds; a worker that is blocked in a longer read discards its rows afterwards


class DiskSource(PartitionSource):
    """Each thread reads and processes whole partitions, so reading overlaps with computing."""

    def __init__(self, X: Data, y: Data, sample_weight: Data, n_threads: int | None) -> None:
        check_shape(X.shape)
        n_rows, n_features = X.shape
        self.example_row = restore_column_names(create_zero_row(n_features, X.dtype), X)
        self.is_weighted, self.n_threads = sample_weight is not None, n_threads
        self._X = X
        self._y = make_sliceable("y", y, n_rows)
        self._weights = make_sliceable("sample_weight", sample_weight, n_rows)
        self._spans = _split_into_partitions(X)

    @property
    def spans(self) -> list[range]:
        return self._spans

    def _read_partition(self, span: range, with_rows: bool) -> Partition:
        rows = slice(span.start, span.stop)
        try:
            y, weights = (
                values if is_scalar(values) else read_rows(values, rows) for values in (self._y, self._weights)
            )
            X = restore_column_names(read_rows(self._X, rows), self._X) if with_rows else None
        except Exception as error:
            raise make_read_error(f"rows {span.start} to {span.stop - 1}", error) from error
        raise_if_cancelled()
        return Partition(X, y, weights, 1 if len(self._spans) > 1 else self.n_threads, span)

    def map_reduce[Result](
        self, function: Callable[[Partition], Result], merge: Merge[Result], read_rows: bool = True
    ) -> Result:
        """Results merge along a fixed binary tree, each pair on the thread that finishes its second member."""
        spans, lock = self._spans, threading.Lock()
        pending: dict[tuple[int, int], Result] = {}  # by level and index: the results that wait for their sibling
        root_level = (len(spans) - 1).bit_length()

        def process_partition(index: int, job: Job) -> None:
            result = self._read_partition(spans[index], read_rows).run(function)
            for level in range(root_level):
                if (index ^ 1) << level < len(spans):
                    with lock:
                        if (level, index ^ 1) not in pending:
                            pending[level, index] = result
                            return
                        sibling = pending.pop((level, index ^ 1))
                    result = merge(sibling, result) if index & 1 else merge(result, sibling)
                index >>= 1
            pending[root_level, 0] = result

        run_tasks(process_partition, len(spans), self.n_threads, _INTERRUPT_TIMEOUT)
        return pending[root_level, 0]

    def map_rows(self, function: Callable[..., Any], trial_value: float) -> Any:
        example = function(self.example_row + trial_value if trial_value else self.example_row)
        outputs = [_allocate_output(self._spans[-1].stop, np.asarray(row)) for row in to_tuple(example)]

        max_rows = max(1, _MAX_RESULT_BYTES // max(1, sum(output[:1].nbytes for output in outputs)))

        def fill_outputs(partition: Partition) -> None:
            assert partition.span is not None
            for offset in range(0, len(partition.span), max_rows):
                span = partition.span[offset : offset + max_rows]
                try:
                    results = function(partition.X[offset : offset + max_rows], span.start)
                except RowError as error:
                    raise error.with_row_offset(offset) from None
                for output, values in zip(outputs, to_tuple(results), strict=True):
                    output[span.start : span.stop] = values

        self.map_reduce(fill_outputs, lambda left, right: None)
        return tuple(outputs) if isinstance(example, tuple) else outputs[0]


def to_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def is_scalar(values: Data) -> bool:
    return values is None or np.isscalar(values) or getattr(values, "ndim", 1) == 0


def make_sliceable(name: str, values: Data, n_rows: int) -> Data:
    """Lists and masked arrays are not converted, since that would lose which entries are missing."""
    if is_scalar(values := load_row_values(name, values, None, keep_reader=True)):
        return values
    if not (hasattr(values, "shape") or isinstance(values, list | tuple)):
        values = np.asarray(values)
    check_length(name, values.shape[0] if hasattr(values, "shape") else len(values), n_rows)
    return values


def _split_into_partitions(X: Data) -> list[range]:
    """A partition consists of whole chunks if they fit, so that no chunk is decoded twice."""
    n_rows, row_bytes = X.shape[0], X.shape[1] * X.dtype.itemsize
    target_rows = max(1, int(np.clip(n_rows * row_bytes / 16, *_PARTITION_BYTES) // row_bytes))
    if hasattr(X, "read_chunk_sizes"):  # Zarr, whose chunks may differ in size
        chunk_sizes = X.read_chunk_sizes[0]
    else:
        size = (getattr(X, "chunks", None) or (1,))[0]
        size *= max(1, target_rows // size)
        chunk_sizes = [size] * math.ceil(n_rows / size)
    edges, start = [0], 0
    for size in chunk_sizes:
        if start > edges[-1] and start + size - edges[-1] > target_rows:
            edges.append(start)
        step = math.ceil(size / math.ceil(2 * size * row_bytes / MAX_IN_MEMORY_BYTES))
        if step < size:
            edges += range(start + step, start + size, step)
        start += size
    return [range(*ends) for ends in pairwise([*(edge for edge in edges if edge < n_rows), n_rows])]


def _allocate_output(n_rows: int, row: Array) -> Array:
    shape, n_bytes = (n_rows, *row.shape[1:]), n_rows * row.nbytes
    if n_bytes <= MAX_IN_MEMORY_BYTES or row.dtype.hasobject:
        return allocate_rows(shape, row.dtype)
    try:
        with tempfile.TemporaryFile() as file:  # the memory map keeps the unlinked file open
            _reserve_disk_space(file.fileno(), n_bytes)
            return np.memmap(file, row.dtype, "r+", shape=shape)
    except OSError as error:
        advice = "Pass fewer rows" if error.errno == errno.ENOMEM else "Set TMPDIR to a directory with more free space"
        raise OSError(
            error.errno,
            f"An output of shape {shape} needs a memory-mapped file of {format_size(n_bytes)} in the temporary "
            f"directory {tempfile.gettempdir()!r}: {error.strerror}. {advice}.",
        ) from error


def _reserve_disk_space(descriptor: int, n_bytes: int) -> None:
    """Writing to a mapped page that the file system cannot allocate would end the process with SIGBUS."""
    if n_bytes > shutil.disk_usage(tempfile.gettempdir()).free:  # a failing reservation would fill the disk first
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if sys.platform == "linux":
        os.posix_fallocate(descriptor, 0, n_bytes)
    else:
        os.ftruncate(descriptor, n_bytes)
