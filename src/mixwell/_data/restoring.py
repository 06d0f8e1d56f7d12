"""Returning imputed values in the type of the user's container, with its index and its column names."""

import sys
from operator import methodcaller
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._typing import Array, Data
from .containers import is_dask, is_instance_of, is_pandas, unwrap_container
from .frames import read_numeric_column
from .vectors import is_vector_column


def restore_container(X: Data, values: Data) -> Data:
    """Return a copy of X that holds `values`, which differ from it only where X has missing values.

    Complete columns of a frame in memory keep their dtype. If X has no labels, the result is `values`.
    """
    if is_instance_of(X, "xarray", "DataArray"):
        return X.copy(data=values)
    if is_dask(X):
        return _restore_dask(X, values)
    wrapped = nw.from_native(unwrap_container(X) if _is_arrow_batch(X) else X, pass_through=True, allow_series=True)
    if not isinstance(wrapped, nw.DataFrame | nw.Series):
        return values
    frame = wrapped if isinstance(wrapped, nw.DataFrame) else wrapped.to_frame()
    if vector_names := [column.name for column in frame.iter_columns() if is_vector_column(column)]:
        raise ValueError(f"as_frame=True needs a number in each cell, but column {vector_names[0]!r} holds vectors.")
    filled = {
        index: values[:, index]
        for index, column in enumerate(frame.iter_columns())
        if np.isnan(read_numeric_column(column)).any()
    }
    if is_pandas(X):
        return _restore_pandas(X, filled)
    backend = frame.implementation
    frame = frame.with_columns(nw.new_series(frame.columns[i], column, backend=backend) for i, column in filled.items())
    result = (frame if isinstance(wrapped, nw.DataFrame) else frame[:, 0]).to_native()
    if filled and is_instance_of(result, "pyarrow", "Table"):  # it would make pandas restore an integer dtype
        metadata = result.schema.metadata or {}
        result = result.replace_schema_metadata({key: value for key, value in metadata.items() if key != b"pandas"})
    if not _is_arrow_batch(X):
        return result
    return result.combine_chunks().to_batches()[0] if hasattr(X, "schema") else result.combine_chunks()


def _is_arrow_batch(X: Data) -> bool:
    return is_instance_of(X, "pyarrow", "RecordBatch", "Array")


def _restore_pandas(X: Data, filled: dict[int, Array]) -> Data:
    if X.ndim == 1:
        return type(X)(filled[0], X.index, name=X.name) if filled else X.copy()
    result = X.copy()
    for index, column in filled.items():
        result.isetitem(index, column)
    return result


def _restore_dask(X: Data, values: Any) -> Data:
    """`values` is partitioned as X is: an array, or a frame with the index of X."""
    if not hasattr(X, "index"):
        return values
    if not hasattr(values, "index"):
        values = sys.modules["dask.dataframe"].from_dask_array(values, index=X.index)
    if X.ndim == 2:
        return values.map_partitions(methodcaller("set_axis", X.columns, axis=1))
    return values[0].rename(X.name)
