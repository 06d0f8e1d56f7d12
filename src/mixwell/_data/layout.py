"""Copying column-major or strided data to row-major order, for algorithms that repeatedly read scattered rows."""

from dataclasses import replace

import numpy as np

from .._kernels import Rows
from .._parallel.executor import Block, BlockExecutor
from .in_memory import InMemoryDataset


def to_row_major(dataset: InMemoryDataset, max_bytes: float) -> InMemoryDataset:
    """Return an equivalent row-major copy, or `dataset` itself if it needs none or the copy exceeds `max_bytes`."""
    if not isinstance(rows := dataset.rows, Rows) or dataset.is_sparse or rows.is_compact:
        return dataset
    if dataset.n_rows * dataset.n_features * (dtype := rows.smallest_dtype).itemsize > max_bytes:
        return dataset
    values = np.empty((dataset.n_rows, dataset.n_features), dtype)

    def copy_block(block: Block) -> None:
        for start, stop in block.iter_tiles(2 * dataset.n_features):
            values[start:stop] = rows.slice_rows(start, stop).copy(None, not rows.fits_float32)

    BlockExecutor(dataset, 2 * dataset.n_features).map(copy_block)
    return replace(dataset, rows=Rows.from_array(values))
