"""Checks of a mixture's training data, and of the parameters that users pass."""

import numpy as np
from narwhals.dependencies import is_pandas_like_dataframe, is_pandas_like_series

from .._data.conversion import convert_floats
from .._data.dataset import Dataset
from .._data.errors import RowError
from .._data.in_memory import InMemoryDataset
from .._data.partitioned import NumericDataset
from .._stats.covariance.types import CovarianceType
from .._stats.tables import EncodedTable, TableDataset
from .._typing import Array, Data


def attach_known_components[Local: (InMemoryDataset, EncodedTable)](k: int, partition: Local) -> Local:
    """Validate `partition.y`, which holds `known_components`, and store it as `partition.known`."""
    if partition.y is not None:
        values = partition.y.astype(float).filled(-1) if np.ma.is_masked(partition.y) else partition.y
        known = convert_floats(values, "known_components")
        if known.shape != (partition.n_rows,):
            raise ValueError(f"known_components has shape {known.shape}, but X has {partition.n_rows} rows.")
        if (is_invalid := (known < -1) | (known >= k) | (known != known.round())).any():
            requirement = f"known_components must be -1 (unknown) or an integer below n_components={k}"
            raise RowError(f"{requirement}, but is {known[is_invalid][0]:g} at", int(is_invalid.argmax()))
        partition.known = known.astype(np.int32)
    return partition


def find_max_known_component(partition: InMemoryDataset) -> int:
    return -1 if partition.known is None else int(partition.known.max())


def has_known_rows(partition: InMemoryDataset) -> bool:
    return find_max_known_component(partition) >= 0


def order_by_component(values: Data) -> Data:
    """Sort a pandas Series or data frame whose index is the components in any order. Other values are unchanged."""
    is_labeled = is_pandas_like_series(values) or is_pandas_like_dataframe(values)
    return values.sort_index() if is_labeled and set(values.index) == set(range(len(values))) else values


def order_by_feature(values: Data, feature_names: Array | None) -> Data:
    """Reorder each axis of a pandas Series or data frame whose labels are `feature_names` in any order."""
    if feature_names is not None and (is_pandas_like_series(values) or is_pandas_like_dataframe(values)):
        for axis, labels in enumerate(values.axes):
            if len(labels) == len(feature_names) and set(labels) == set(feature_names):
                values = values.take(labels.get_indexer(feature_names), axis=axis)
    return values


def check_frequency_weights(dataset: NumericDataset | TableDataset, subject: str) -> None:
    """Reject normalized weights where `subject` would read them as a tiny number of observations."""
    if dataset.total_weight < min(2, dataset.n_rows) - 1e-6:
        raise ValueError(
            f"sample_weight sums to {dataset.total_weight:.3g}, but {subject} takes weights as numbers of rows. "
            "Scale them to sum to the number of observations."
        )


def check_row_count(dataset: Dataset, k: int) -> None:
    n, d = dataset.n_rows, dataset.n_features
    if n < 2:
        raise ValueError(f"Found array with 1 sample(s) (shape={n, d}) while a minimum of 2 is required.")
    if n < k:
        raise ValueError(f"Expected n_samples >= n_components but got n_components = {k}, n_samples = {n}")


def check_training_size(dataset: NumericDataset, covariance_type: CovarianceType, k: int) -> None:
    check_row_count(dataset, k)
    covariance_type.check_memory(k, dataset.n_features, 'Use covariance_type="diag", or fewer features.')
