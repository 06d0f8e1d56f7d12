"""The one path from a user's container to a NumPy array or a data frame: narwhals, DLPack or NumPy's conversion."""

import os
import sys
import threading
from contextlib import suppress

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_into_series

from .._kernels import TYPE_CODES
from .._typing import Array, Data
from .vectors import is_vector_column, read_vector_column

_DLPACK_HOST_DEVICES = {1, 3, 11}  # kDLCPU, kDLCUDAHost and kDLROCMHost
_THREAD_SAFE_READER_PACKAGES = {"h5py", "numpy", "zarr"}

_reader_lock = threading.RLock()  # one for all readers, since a library such as netCDF-C shares state between files


def _reset_reader_lock() -> None:
    global _reader_lock
    _reader_lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_reader_lock)


def is_instance_of(value: Data, module_name: str, *class_names: str) -> bool:
    """Check a type of an optional library without importing it."""
    module = sys.modules.get(module_name)
    return module is not None and isinstance(value, tuple(getattr(module, name) for name in class_names))


def is_pandas(values: Data) -> bool:
    return is_instance_of(values, "pandas", "Series", "DataFrame")


def is_dask(values: Data) -> bool:
    if is_instance_of(values, "xarray", "DataArray"):
        return values.chunks is not None
    return hasattr(type(values), "__dask_graph__") and not is_instance_of(values, "xarray", "Dataset")


def is_reader(values: Data) -> bool:
    """Whether `values` is an array that is not in memory, and reads the rows that are sliced from it."""
    kind = type(values)
    if not hasattr(kind, "__getitem__") or not (hasattr(kind, "dtype") or "dtype" in getattr(values, "__dict__", ())):
        return False
    if is_instance_of(values, "xarray", "DataArray"):
        return not values.variable._in_memory
    if any(hasattr(kind, name) for name in ("__array_interface__", "__cuda_array_interface__", "__dlpack__", "tocsr")):
        return False
    return isinstance(values.dtype, np.dtype) and not is_into_series(values)


def read_rows(values: Data, rows: slice) -> Data:
    """Return a slice of any container, in memory and with its mask."""
    if not is_reader(values):
        return values.iloc[rows] if is_pandas(values) else values[rows]
    if type(values).__module__.partition(".")[0] in _THREAD_SAFE_READER_PACKAGES:
        return np.asanyarray(values[rows])
    with _reader_lock:
        return np.array(values[rows], subok=True)  # a copy, since the reader may reuse its buffer


def unwrap_container(values: Data, name: str = "X") -> Data:
    """Return an array of any library as a NumPy array, which shares its memory if possible and keeps any mask.

    A series of vectors becomes a matrix, and a record batch a table. Frames, other series and lists stay as they are.
    """
    if isinstance(values, np.ndarray):
        return _widen_extension_dtype(values)
    if isinstance(values, float | int):
        return values
    if isinstance(values, list | tuple):
        has_masked_rows = values and isinstance(values[0], np.ndarray) and np.ma.MaskedArray in set(map(type, values))
        return np.ma.array(values) if has_masked_rows else values
    if is_instance_of(values, "pyarrow", "RecordBatch"):
        return sys.modules["pyarrow"].Table.from_batches([values])
    if is_instance_of(values, "pyarrow", "Array"):
        values = sys.modules["pyarrow"].chunked_array([values])
    if is_into_series(values):
        series = nw.from_native(values, series_only=True)
        return read_vector_column(series, name) if is_vector_column(series) else values
    if is_dask(values):
        return unwrap_container(values.compute(), name)
    if is_instance_of(values, "xarray", "DataArray"):
        return unwrap_container(values.data, name)
    if is_reader(values):
        return _widen_extension_dtype(read_rows(values, slice(0, values.shape[0])) if values.shape else values[()])
    if hasattr(type(values), "__dlpack__") or hasattr(type(values), "__cuda_array_interface__"):
        return _widen_extension_dtype(_convert_tensor(values, name))
    return values


def convert_series_to_frame(values: Data) -> Data:
    """Return a series of scalars as a frame of one column, or as a matrix if it has no name. Return others as is."""
    if not is_into_series(values) or is_vector_column(series := nw.from_native(values, series_only=True)):
        return values
    return series.to_numpy()[:, None] if series.name == "" else series.to_frame().to_native()


def get_array_column_names(X: Data) -> Array | None:
    """Return the coordinates of an xarray matrix's columns, if they are strings."""
    if not is_instance_of(X, "xarray", "DataArray") or X.ndim != 2 or (names := X.indexes.get(X.dims[1])) is None:
        return None
    return np.array(names, object) if names.inferred_type == "string" else None


def restore_column_names(rows: Array, X: Data) -> Data:
    """Return rows that were read from X, with the column names of X if it has any."""
    if (names := get_array_column_names(X)) is None:
        return rows
    return type(X)(rows, {X.dims[1]: names}, X.dims)


def _widen_extension_dtype(array: Array) -> Array:
    """Convert a numeric dtype that NumPy does not define, such as bfloat16, to float32, which is exact."""
    dtype = array.dtype
    is_extension = dtype not in TYPE_CODES and dtype.isbuiltin == 2
    return array.astype(np.float32) if is_extension and np.can_cast(dtype, np.float32) else array


def _convert_tensor(tensor: Data, name: str) -> Array:
    if getattr(tensor, "requires_grad", False):
        tensor = tensor.detach()
    is_on_gpu = hasattr(tensor, "__cuda_array_interface__")
    with suppress(AttributeError, BufferError):  # a JAX array that is sharded across CPUs has no single device
        is_on_gpu = tensor.__dlpack_device__()[0] not in _DLPACK_HOST_DEVICES
    if is_on_gpu:
        raise TypeError(
            f"{name} is on a GPU or another accelerator, but mixwell runs on the CPU. Copy it to host memory first: "
            f"{name}.cpu() in PyTorch, {name}.get() in CuPy, or jax.device_get({name})."
        )
    try:
        return np.from_dlpack(tensor)
    except BufferError, RuntimeError, TypeError:  # NumPy imports no bfloat16 or float8 through DLPack
        return np.from_dlpack(tensor.float()) if hasattr(tensor, "float") else np.asarray(tensor)
