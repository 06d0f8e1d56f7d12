"""Validates X and sample_weight, and converts them to an `InMemoryDataset`."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .._kernels import TYPE_CODES, Rows
from .._typing import Array, Data, Floats
from .containers import convert_series_to_frame, get_array_column_names, unwrap_container
from .errors import RowError, WeightUnderflowError
from .frames import extract_feature_names, read_numeric_column, read_numeric_frame, read_sparse_frame, wrap_frame
from .in_memory import CsrArrays, InMemoryDataset
from .measurements import check_numeric_text_rows

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
MAX_UNCHECKED_WEIGHT_SCALE = 1e50
_MIN_WEIGHTED_SQUARE, _MAX_WEIGHT_SUM = 1e-307, 1e306
DENSE_REQUIRED_MESSAGE = "Sparse data was passed for X, but this estimator needs dense data. Use X.toarray()."


def convert_dense(X: Data, n_threads: int | None = None) -> InMemoryDataset:
    """NaN and infinity are not checked here, since the first pass detects them at no cost."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype in TYPE_CODES:
        dataset = _convert_array(X)
    elif sparse.issparse(X):
        raise TypeError(DENSE_REQUIRED_MESSAGE)
    else:
        dataset = _convert_container(X)
    dataset.n_threads = n_threads
    return dataset


def convert_dense_or_sparse(X: Data, n_threads: int | None = None) -> InMemoryDataset:
    if type(X) is np.ndarray:
        return convert_dense(X, n_threads)
    dataset = _convert_sparse(X) if sparse.issparse(X) else _convert_container(X, accept_sparse=True)
    dataset.n_threads = n_threads
    return dataset


def convert_rows_or_series(X: Data, n_threads: int | None = None) -> InMemoryDataset:
    """As `convert_dense_or_sparse`, and a series of numbers is one column."""
    if type(X) is np.ndarray:
        return convert_dense(X, n_threads)
    return convert_dense_or_sparse(convert_series_to_frame(X), n_threads)


def convert_weights(sample_weight: Data, n_rows: int, is_full_dataset: bool = True) -> Floats:
    """The weights of one partition, unlike those of the full data set, may all be zero."""
    weights = convert_floats(sample_weight, "sample_weight")
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows: expected ({n_rows},).")
    if weights.min(initial=0) < 0:
        row = int(np.argmax(weights < 0))
        raise RowError(f"Negative values in data passed to sample_weight: {weights[row]} at", row)
    if (max_weight := float(weights.max(initial=0))) * n_rows > _MAX_WEIGHT_SUM or is_full_dataset:
        check_max_weight(max_weight, n_rows)
    return weights


def check_max_weight(max_weight: float, n_rows: int = 1) -> None:
    if max_weight == 0:
        raise ValueError("sample_weight is zero for every row: at least one weight must be non-zero.")
    if not _MIN_WEIGHTED_SQUARE <= max_weight <= _MAX_WEIGHT_SUM / n_rows:
        raise ValueError(
            f"The largest sample_weight is {max_weight:.3g}, so weighted sums leave the range of float64. Rescale it."
        )


def check_weighted_squares(dataset: InMemoryDataset) -> None:
    """Reject weights so small that, times the squared deviations of a column, they would underflow unnoticed."""
    if dataset.weight_scale < MAX_UNCHECKED_WEIGHT_SCALE or dataset.weights is None:
        return
    if dataset.csr_arrays is None:
        rows = dataset.take(np.arange(0, dataset.n_rows, 1 + dataset.n_rows // 256))
    else:
        rows = np.append(dataset.csr_arrays.values, 0)[:, None]
    with np.errstate(over="ignore", invalid="ignore"):
        ranges = np.fmax.reduce(rows) - np.fmin.reduce(rows)
    min_range, max_weight = float(ranges.min(where=ranges > 0, initial=1)), float(dataset.weights.max())
    if max_weight * min_range**2 < _MIN_WEIGHTED_SQUARE:
        raise WeightUnderflowError(
            f"Weighted sums of squares underflow: the largest sample_weight is {max_weight:.3g}, and a column of X "
            f"spans only {min_range:.3g}. Rescale either."
        )


def convert_floats(values: Data, name: str) -> Floats:
    """Return `values` as a finite float64 array, which may share their memory."""
    if type(values) is not np.ndarray and np.ma.is_masked(values := unwrap_container(values, name)):
        raise RowError(f"{name} has a missing (masked) value at", int(np.atleast_1d(values.mask).nonzero()[0][0]))
    try:
        if (array := np.asarray(values)).dtype.kind in "cmM":
            raise TypeError("it has complex or time values")
        array = np.require(array, np.float64, ["C", "A"])
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from error
    if not np.isfinite(array).all():
        row, *rest = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist()
        raise RowError(
            f"{name} contains NaN or infinity, at", row, "".join(f", column {index}" for index in rest) + "."
        )
    return array


def _get_result_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return FLOAT32 if dtype.char == "f" else FLOAT64


def _to_numeric_array(X: Data) -> Array:
    if isinstance(X, np.matrix):
        X = np.asarray(X)
    try:
        array = check_array(X, dtype="numeric", ensure_all_finite=False, input_name="X")
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except ValueError:
        check_numeric_text_rows(X)
        raise
    if array.dtype.kind not in "biuf":
        raise TypeError(f"X must hold real numbers, not {array.dtype}.")
    if np.ma.is_masked(X):
        return np.where(X.mask, np.nan, array)
    return np.asarray(array)


def _convert_array(X: Array) -> InMemoryDataset:
    dtype = _get_result_dtype(X.dtype)
    row_bytes = X.itemsize * X.shape[1]
    if X.dtype in TYPE_CODES:
        return InMemoryDataset(X.shape[0], X.shape[1], dtype, row_bytes, Rows.from_array(X))

    def convert(selection: slice | Array) -> Rows:  # long doubles, or the other byte order
        with np.errstate(over="ignore"):
            return Rows.from_array(X[selection].astype(dtype, order="C"))

    return InMemoryDataset(X.shape[0], X.shape[1], dtype, row_bytes, convert)


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(f"Expected a 2D array for X, got shape {shape}. Reshape your data.")
    for size, name in zip(shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(f"Found array with 0 {name}(s) (shape={shape}) while a minimum of 1 is required.")


def _convert_container(X: Data, accept_sparse: bool = False) -> InMemoryDataset:
    if isinstance(X, list | tuple):
        return _convert_array(_to_numeric_array(unwrap_container(X)))
    if (result := read_numeric_frame(X)) is not None:
        dataset, names = convert_columns(result[0]), result[1]
    elif accept_sparse and (result := read_sparse_frame(X)) is not None:
        dataset, names = _convert_sparse(result[0]), result[1]
    elif (frame := wrap_frame(values := unwrap_container(X))) is not None:
        check_shape(frame.shape)
        dataset = convert_columns([read_numeric_column(column) for column in frame.iter_columns()])
        names = extract_feature_names(frame.columns)
    else:
        dataset, names = _convert_array(_to_numeric_array(values)), get_array_column_names(X)
    dataset.feature_names = names
    return dataset


def convert_columns(columns: Array | list[Array]) -> InMemoryDataset:
    """Convert a matrix, or a list of its columns."""
    if isinstance(columns, np.ndarray):
        return _convert_array(columns)
    dtype = _get_result_dtype(np.result_type(*{column.dtype for column in columns}))
    row_bytes = sum(column.itemsize for column in columns)
    return InMemoryDataset(len(columns[0]), len(columns), dtype, row_bytes, Rows.from_columns(columns))


def _convert_sparse(X: Data) -> InMemoryDataset:
    check_shape(X.shape)
    if X.dtype.kind not in "biuf":
        raise ValueError(f"X must hold real numbers, not {X.dtype}. Complex data not supported.")
    if X.shape[1] >= 2**31:
        raise ValueError(f"X has {X.shape[1]} features, but the limit is 2**31 - 1.")
    _check_sparse_indices(X)
    csr = X.tocsr()
    if (result := _wrap_csr(csr)) is None:
        csr = csr.astype(np.float64)  # a copy, so that the user's matrix is not modified
        csr.has_sorted_indices = csr.has_canonical_format = False
        csr.sum_duplicates()
        result = _wrap_csr(csr)
    assert result is not None
    row_bytes = csr.nnz * (csr.data.itemsize + csr.indices.itemsize) / X.shape[0]
    return InMemoryDataset(
        X.shape[0], X.shape[1], _get_result_dtype(X.dtype), row_bytes, result[0], csr_arrays=result[1]
    )


def _check_sparse_indices(X: Data) -> None:
    """SciPy's format conversions do not validate indices, so that is done first."""
    if X.format in ("csr", "csc", "bsr"):
        n_major, n_minor = X.shape[::-1] if X.format == "csc" else X.shape
        if X.format == "bsr":
            n_major, n_minor = n_major // X.blocksize[0], n_minor // X.blocksize[1]
        indptr = X.indptr
        n_stored = min(len(X.indices), len(X.data))
        if len(indptr) != n_major + 1 or indptr[0] != 0 or indptr[-1] > n_stored or (indptr[1:] < indptr[:-1]).any():
            raise ValueError("The sparse matrix X is malformed: indptr must increase from 0 to the number of values.")
        unconverted = X.format == "csr" and X.indices.dtype == np.int32  # these are checked as they are read
        axes = [] if unconverted else [(X.indices[: indptr[-1]], n_minor)]
    else:
        axes = [(X.row, X.shape[0]), (X.col, X.shape[1])] if X.format == "coo" else []
    for indices, size in axes:
        if len(indices) and not 0 <= indices.min() <= indices.max() < size:
            invalid_index = indices.min() if indices.min() < 0 else indices.max()
            raise ValueError(f"The sparse matrix X of shape {X.shape} has an index out of range: {invalid_index}.")


def _wrap_csr(csr: Data) -> tuple[Rows, CsrArrays] | None:
    count = csr.indptr[-1]
    arrays = CsrArrays(
        np.require(csr.indptr, np.int64, ["C", "A"]),
        np.require(csr.indices[:count], np.int32, ["C", "A"]),
        np.require(csr.data[:count], np.float64, ["C", "A"]),
    )
    rows = Rows.from_csr(*arrays, csr.shape[1])
    return None if rows is None else (rows, arrays)
