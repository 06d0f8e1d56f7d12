"""Columns that hold a vector in each row, such as embeddings."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._typing import Array
from .errors import RowError

_VECTOR_TYPES = list, np.ndarray  # of an object column's values; a tuple is hashable, so it may be a category


def is_vector_column(column: Any) -> bool:
    """`column` is a narwhals series."""
    if (dtype := column.dtype) != nw.Object:
        return dtype in (nw.List, nw.Array)
    values = column.to_numpy()
    first = next((value for value in values if value is not None and not isinstance(value, float)), None)
    return isinstance(first, _VECTOR_TYPES)


def read_vector_column(column: Any, subject: str) -> Array:
    """Return a matrix with a row for each vector. A null vector is a row of NaN. Errors name `subject`."""
    is_present = ~column.is_null().to_numpy()
    if not is_present.any():
        raise ValueError(f"{subject} holds no vectors: it is empty, or every row is null.")
    present = column if is_present.all() else column.drop_nulls()
    try:
        lengths, values = _flatten_vectors(present)
        if values.dtype.kind in "cmMSU":
            raise TypeError(f"got {values.dtype}")
        if values.dtype.kind not in "biuf":
            values = values.astype(np.float32 if np.can_cast(values.dtype, np.float32) else np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{subject} must hold vectors of real numbers: {error}") from error
    if (is_ragged := lengths != lengths[0]).any():
        index = int(is_ragged.argmax())
        raise RowError(
            f"{subject} must hold vectors of one length, but has {lengths[0]} values at first and {lengths[index]} at",
            int(np.flatnonzero(is_present)[index]),
        )
    matrix = values.reshape(len(present), lengths[0])
    if present is column:
        return matrix
    filled = np.full((len(column), lengths[0]), np.nan, np.float32 if matrix.dtype == np.float32 else np.float64)
    filled[is_present] = matrix
    return filled


def _flatten_vectors(column: Any) -> tuple[Array, Array]:
    """Return the length of each vector, and all of their values. Arrow's and Polars' buffers are not copied."""
    if column.dtype == nw.Object:
        vectors = column.to_numpy()
        return np.fromiter(map(len, vectors), np.int64, len(vectors)), np.concatenate(vectors, axis=None)
    if column.dtype.inner.is_nested():
        raise TypeError(f"got {column.dtype}")
    if column.implementation.is_polars():
        accessor = column.to_native().arr if column.dtype == nw.Array else column.to_native().list
        return accessor.len().to_numpy(), accessor.explode(empty_as_null=False).to_numpy()
    import pyarrow.compute

    vectors = column.to_native() if column.implementation.is_pyarrow() else column.to_arrow()
    return np.asarray(pyarrow.compute.list_value_length(vectors)), np.asarray(pyarrow.compute.list_flatten(vectors))
