"""The interface between models and their training data, wherever that is stored."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from .._typing import Array, Data, Floats, Merge
from .categories import EncodedColumn, encode_labels


class Dataset[Local: LocalDataset = Any]:
    """The rows of X, aligned with y and the weights, as partitions of type `Local`.

    Data in memory is its own single partition. A partition of data on disk or in Dask is read when a pass needs it.
    """

    __slots__ = ()

    n_rows: int
    n_features: int
    feature_names: Array | None
    dtype: np.dtype[Any]  # of results: float32 or float64
    n_threads: int | None

    def map_reduce[Result](self, function: Callable[[Local], Result], merge: Merge[Result]) -> Result:
        """Call `function` on each partition, and merge the results in row order.

        Both functions may run in another process, so they must be picklable and create their Cython objects there.
        """
        raise NotImplementedError

    def map_partitions(self, transform: Callable[[Local], Local], **changes: Any) -> Self:
        """Return the data set of transformed partitions. `changes` are the attributes that `transform` alters."""
        raise NotImplementedError


class LocalDataset(Dataset):
    """Rows in this process's memory: a full data set, or one partition of a larger one."""

    __slots__ = ()

    y: Data  # as the user passed it
    weights: Floats | None
    first_row: int  # its index in the full data set

    def map_reduce[Result](self, function: Callable[[Self], Result], merge: Merge[Result]) -> Result:
        return function(self)

    def map_partitions(self, transform: Callable[[Self], Self], **changes: Any) -> Self:
        return transform(self)

    def with_weights(self, weights: Floats) -> Self:
        raise NotImplementedError

    def encode_labels(self, estimator_name: str) -> EncodedColumn:
        """Return y as validated class codes."""
        return encode_labels(self.y, self.n_rows, estimator_name)
