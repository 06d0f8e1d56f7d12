"""Creates the data set that matches where X is stored."""

from collections.abc import Callable

import numpy as np

from .._typing import Data
from . import disk_source
from .containers import is_dask, is_reader
from .dataset import LocalDataset
from .errors import MissingValueError
from .pairing import load_row_values
from .partitioned import Converter, Partition, PartitionedDataset, PartitionSource


def find_partition_source(
    X: Data, y: Data = None, sample_weight: Data = None, n_threads: int | None = None
) -> PartitionSource | None:
    """Return None if X is in memory, or is a memory map that is small enough to be treated as such."""
    if isinstance(X, np.ndarray):
        on_disk = isinstance(X, np.memmap) and X.nbytes > disk_source.MAX_IN_MEMORY_BYTES
    elif is_dask(X):
        from .dask_source import DaskSource

        return DaskSource(X, y, sample_weight, n_threads)
    else:
        on_disk = is_reader(X)
    return disk_source.DiskSource(X, y, sample_weight, n_threads) if on_disk else None


def open_dataset[Local: LocalDataset](
    converter: Converter[Local], X: Data, y: Data = None, sample_weight: Data = None, n_threads: int | None = None
) -> Local | PartitionedDataset[Local]:
    """Align X, y and the weights. `converter` is `convert_dense`, `convert_dense_or_sparse` or `ColumnReader`."""
    if (source := find_partition_source(X, y, sample_weight, n_threads)) is not None:
        return PartitionedDataset(source, converter)
    y, sample_weight = load_row_values("y", y, X), load_row_values("sample_weight", sample_weight, X)
    return Partition(X, y, sample_weight, n_threads).convert(converter)


def retry_allowing_nan[Numeric, Result](function: Callable[[Numeric], Result], dataset: Numeric) -> Result:
    """Call `function`, and again with `allow_nan` if it meets a NaN. So complete data never pays for missing values."""
    try:
        return function(dataset)
    except MissingValueError:
        pass
    return function(dataset.with_nan_allowed())  # type: ignore[attr-defined]
