"""A row of zeros that has the features of a Dask collection, and gives results of the same dtype as its rows."""

from typing import Any

import dask
import numpy as np
from scipy import sparse

from .._typing import Data
from .containers import unwrap_container
from .conversion import check_shape
from .dask_graphs import is_frame
from .frames import is_sparse_frame, may_hold_vectors, wrap_frame
from .partitioned import create_zero_row


def create_example_row(X: Data, chunks: list[Any]) -> Data:
    if not is_frame(X):
        row = create_zero_row(X.shape[1], X.dtype)
        return sparse.csr_array(row) if sparse.issparse(X._meta) else row
    meta = X._meta
    if may_hold_vectors(meta if meta.ndim == 2 else meta.to_frame()):  # only the values tell a vector's length
        meta = unwrap_container(_compute_first_row(chunks))
        if isinstance(meta, np.ndarray):
            return create_zero_row(meta.shape[1], meta.dtype)
        meta = meta if (frame := wrap_frame(meta)) is None else frame.to_native()
    meta = meta if meta.ndim == 2 else meta.to_frame()
    check_shape((1, *meta.shape[1:]))
    import pandas as pd

    dtypes = [_get_numeric_dtype(dtype) for dtype in meta.dtypes]
    if is_sparse_frame(meta):
        dtypes = [pd.SparseDtype(dtype, 0) for dtype in dtypes]
    zeros = pd.DataFrame(0, index=[0], columns=meta.columns)
    return zeros.astype(dtypes[0] if len({*dtypes}) == 1 else dict(zip(meta.columns, dtypes, strict=True)))


def _compute_first_row(chunks: list[Any]) -> Data:
    """Return a row without nulls, if the first chunk or else any other has one."""
    select_row = dask.delayed(lambda chunk: chunk.dropna().iloc[:1] if len(chunk.dropna()) else chunk.iloc[:1])
    if len(row := select_row(chunks[0]).compute()):
        return row
    return max(dask.delayed(list)([*map(select_row, chunks)]).compute(), key=len)


def _get_numeric_dtype(dtype: Any) -> Any:
    """Return the NumPy dtype in which a pandas column's values are read, or float64 if they are not numbers."""
    dtype = dtype.categories.dtype if hasattr(dtype, "categories") else dtype
    dtype = getattr(dtype, "numpy_dtype", None) or getattr(dtype, "subtype", dtype)
    if not isinstance(dtype, np.dtype) or dtype.kind not in "biuf":
        return np.dtype(np.float64)
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype
