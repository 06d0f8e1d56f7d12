"""Data frames of any library, read through narwhals. The columns of a large frame are not copied."""

import math
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_polars_dataframe, is_pyarrow_table
from narwhals.exceptions import DuplicateError
from scipy import sparse

from .._kernels import TYPE_CODES
from .._typing import Array, Data
from .containers import is_instance_of
from .measurements import check_numeric_text
from .memory import check_memory
from .vectors import is_vector_column, read_vector_column

type Frame = nw.DataFrame[Any]

_POLARS_NUMERIC_TYPES = {"Float32", "Float64", *(f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64))}
_MAX_UNCHECKED_VALUES = 1 << 22
_MAX_COPIED_ROWS = 4096  # up to this size, copying the frame is faster than creating a view of each column


def wrap_frame(X: Data, allow_series: bool = True) -> Frame | None:
    """Return None unless X is a data frame or a series. A column of vectors becomes a column for each entry."""
    if isinstance(X, np.ndarray | list | tuple):
        return None
    try:
        frame = nw.from_native(X, pass_through=True, allow_series=allow_series)
    except DuplicateError as error:
        raise ValueError(f"The columns of X need distinct names. {error}") from error
    if isinstance(frame, nw.Series):
        return wrap_frame(frame.to_frame().to_native())
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy data frame. Collect it first.")
    if not isinstance(frame, nw.DataFrame):
        return None
    if math.prod(frame.shape) > _MAX_UNCHECKED_VALUES and is_sparse_frame(X):
        check_memory(8.0 * X.size, "A dense copy of the sparse frame X", "Use an estimator that takes sparse input.")
    return _expand_vector_columns(frame) if may_hold_vectors(X) else frame


def may_hold_vectors(X: Data) -> bool:
    """A test of the native dtypes, which costs less than wrapping each column."""
    if is_pandas_dataframe(X):
        return any(dtype.kind == "O" and dtype.type in (np.object_, list) for dtype in set(X.dtypes.tolist()))
    if is_polars_dataframe(X):
        return any(dtype.is_nested() or dtype.is_object() for dtype in X.dtypes)
    return is_pyarrow_table(X) and any(kind.num_fields for kind in X.schema.types)


def _read_vectors(column: Any) -> tuple[Array, list[str]]:
    matrix = read_vector_column(column, f"Column {column.name!r} of X")
    return matrix, [f"{column.name}[{index}]" for index in range(matrix.shape[1])]


def _expand_vector_columns(frame: Frame) -> Frame:
    if not any(map(is_vector_column, frame.iter_columns())):
        return frame
    frame, columns = nw.maybe_reset_index(frame), list[tuple[str, Any]]()
    for column in frame.iter_columns():
        if is_vector_column(column):
            matrix, names = _read_vectors(column)
            columns += zip(names, matrix.T, strict=True)
        else:
            columns.append((str(column.name), column.to_native()))
    if len(by_name := dict(columns)) < len(columns):
        raise ValueError("The columns of X need distinct names, also where vectors expand to name[0], name[1], ...")
    return nw.from_dict(by_name, backend=frame.implementation)


def extract_feature_names(names: list[Any]) -> Array | None:
    """As in scikit-learn, column names are feature names only if they are strings. An unnamed series has none."""
    are_strings = {issubclass(kind, str) for kind in set(map(type, names))}
    if len(are_strings) > 1:
        other = next(name for name in names if not isinstance(name, str))
        raise TypeError(f"Column names must be all strings or none, but X has strings and {other!r}.")
    return np.array(names, dtype=object) if True in are_strings and names != [""] else None


def read_numeric_frame(X: Data) -> tuple[Array | list[Array], Array | None] | None:
    """Return the values (a matrix or a list of columns) and the names of a frame of plain numbers or one vector column.

    It bypasses narwhals, since wrapping the frame and each column would cost more than most predictions.
    """
    if is_pandas_dataframe(X):
        dtypes = set(X.dtypes.tolist())
        if X.size and X.columns.is_unique and all(dtype in TYPE_CODES and dtype.kind != "b" for dtype in dtypes):
            as_matrix = len(X) <= _MAX_COPIED_ROWS or (len(dtypes) == 1 and _is_single_block(X))
            values = X.to_numpy() if as_matrix else [column.to_numpy() for _, column in X.items()]
            return values, extract_feature_names(X.columns.tolist())
    elif is_polars_dataframe(X):
        if all(X.shape) and {kind.__name__ for kind in set(map(type, X.dtypes))} <= _POLARS_NUMERIC_TYPES:
            values = X.to_numpy() if len(X) <= _MAX_COPIED_ROWS else [column.to_numpy() for column in X.get_columns()]
            return values, extract_feature_names(X.columns)
    elif not is_pyarrow_table(X):
        return None
    if len(X) and X.shape[1] == 1 and may_hold_vectors(X):
        (column,) = nw.from_native(X, eager_only=True).iter_columns()
        if is_vector_column(column):
            matrix, names = _read_vectors(column)
            return matrix, np.array(names, object) if isinstance(column.name, str) else None
    return None


def is_sparse_frame(X: Data) -> bool:
    """Whether X is a numeric pandas frame in which most columns store only their nonzero values."""
    if not is_pandas_dataframe(X) or not any(map(_is_sparse_dtype, set(dtypes := X.dtypes.tolist()))):
        return False
    return 2 * sum(map(_is_sparse_dtype, dtypes)) > len(dtypes) and all(dtype.kind in "biuf" for dtype in dtypes)


def _is_sparse_dtype(dtype: Any) -> bool:
    return is_instance_of(dtype, "pandas", "SparseDtype") and (dtype.fill_value == 0) is True


def read_sparse_frame(X: Data) -> tuple[Data, Array | None] | None:
    """Return the values of a sparse frame as a CSC matrix, and its names. None if it is dense, or has NaN."""
    if not is_sparse_frame(X) or not X.columns.is_unique:
        return None
    indices, values = [], []
    for _, column in X.items():
        if _is_sparse_dtype(column.dtype):
            indices.append(column.array.sp_index.to_int_index().indices)
            values.append(column.array.sp_values)
        else:
            dense = read_numeric_column(nw.from_native(column, series_only=True))
            indices.append(np.flatnonzero(dense))
            values.append(dense[indices[-1]])
    data, indptr = np.concatenate(values), np.cumsum([0, *map(len, values)])
    if np.isnan(data).any():
        return None
    matrix = sparse.csc_array(
        (data.astype(float) if data.dtype == np.float16 else data, np.concatenate(indices), indptr), X.shape
    )
    return matrix, extract_feature_names(X.columns.tolist())


def _is_single_block(frame: Any) -> bool:
    """Two conversions share memory exactly when `to_numpy` returns a view."""
    head = frame.iloc[:1]
    return np.may_share_memory(head.to_numpy(), head.to_numpy())


def read_numeric_column(column: Any) -> Array:
    dtype = column.dtype
    if dtype.is_temporal():
        raise TypeError(f"Column {column.name!r} of X holds {dtype} values. Convert them to numbers first.")
    values = (column.cast(nw.Float64) if dtype in (nw.Int128, nw.UInt128) else column).to_numpy()
    if values.dtype in TYPE_CODES:
        return values
    try:
        if values.dtype.kind == "c":
            raise TypeError("Complex data not supported")
        if values.dtype.kind == "O":
            values = np.where(column.is_null().to_numpy(), np.nan, values)
        return values.astype(np.float32 if values.dtype.char == "f" else np.float64)
    except (TypeError, ValueError) as error:
        check_numeric_text(values, f"column {column.name!r}")
        raise ValueError(f"Column {column.name!r} of X must hold real numbers: {error}") from error
