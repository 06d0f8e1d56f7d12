"""Seeded random samples of the rows that a plot draws."""

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from .._base.features import get_feature_index
from .._base.parameters import check_integer
from .._base.search import unwrap_search
from .._base.state import index_feature_names
from .._data.categories import EncodedColumn, encode_labels, encode_values
from .._data.columns import ColumnReader
from .._data.conversion import convert_dense_or_sparse
from .._data.in_memory import InMemoryDataset
from .._data.lookup import CategoryIndex
from .._data.opening import find_partition_source
from .._summary.layout import format_feature
from .._summary.model import ClusteringModel
from .._typing import Array, Data, Floats

_MAX_SAMPLE_VALUES = 1 << 25


@dataclass(frozen=True)
class Sample:
    values: Floats  # dense, with NaN for a missing value; a categorical column holds indices into its categories
    row_indices: Array  # in X
    groups: Array  # for each row, the index of its cluster or class
    feature_names: Array | None
    categories: dict[int, Array]
    model: Any  # one that predicts on `values` without a warning about feature names
    has_model_columns: bool = True  # false if these are the columns that a pipeline transforms for the model

    def get_name(self, index: int) -> str:
        return format_feature(self.feature_names, index)

    def select_clustered_rows(self) -> Array:
        """Return a mask of the rows that are not noise, or of all rows if they all are."""
        is_noise = self.model._list_clusters()[self.groups] < 0
        return is_noise if is_noise.all() else ~is_noise

    def find_columns(self, features: Any) -> list[int]:
        return find_columns(features, self.feature_names, self.values.shape[1])


def find_columns(features: Any, names: Array | None, n_features: int) -> list[int]:
    """Return the indices of `features`, which is one name or index, or several."""
    keys, indices_by_name = [features] if np.ndim(features) == 0 else list(features), index_feature_names(names)
    if not keys:
        raise ValueError("features must have at least one name or index.")
    return [get_feature_index(key, indices_by_name, n_features) for key in keys]


def count_columns(X: Data) -> int | None:
    """Return None if the input of a pipeline is not a table, such as a list of documents."""
    row_shape = np.shape(X[0]) if isinstance(X, list | tuple) and X else np.shape(X)[1:]
    return row_shape[0] if len(row_shape) == 1 else None


def unwrap_model(model: Any, plot_name: str) -> ClusteringModel[Any]:
    """Return the clustering model itself, the best of a search, or the last step of a pipeline."""
    if isinstance(model, Pipeline):
        return unwrap_model(model[-1], plot_name)
    if not isinstance(model := unwrap_search(model), ClusteringModel):
        raise TypeError(f"{plot_name} draws k-means or a mixture, not a {type(model).__name__}.")
    return model


def transform_rows(model: Any, X: Data) -> tuple[Data, Array | None]:
    """Return the input of the last step of a pipeline, and the names of its columns if the pipeline knows them."""
    names = None
    while isinstance(model, Pipeline):
        if len(model) > 1:
            X = model[:-1].transform(X)
            try:
                names = model[:-1].get_feature_names_out(names)
            except AttributeError:
                names = None
        model = model[-1]
    return X, names


def sample_clusters(model: Any, X: Data, max_rows: int, plot_name: str, use_input_columns: bool = False) -> Sample:
    """Sample rows with their clusters. A pipeline gives the columns of its last step, unless `use_input_columns`."""
    estimator = unwrap_model(model, plot_name)
    if not isinstance(model, Pipeline):
        return sample_rows(estimator, X, None, max_rows)
    if find_partition_source(X) is not None:
        raise TypeError(f"{plot_name} needs X in memory to draw a Pipeline. Pass a sample of its rows.")
    transformed, names = transform_rows(model, X)
    if not use_input_columns or (n_columns := count_columns(X)) is None:
        sample = sample_rows(estimator, transformed, None, max_rows)
        return sample if names is None else replace(sample, feature_names=names)
    sample = sample_rows(estimator, transformed, None, _limit_sample_size(max_rows, n_columns))
    X = _safe_indexing(X.tocsr() if sparse.issparse(X) else X, sample.row_indices)
    reader = ColumnReader(X.toarray() if sparse.issparse(X) else X, 1)
    columns = {index: reader.peek_column(index) for index in range(reader.n_features)}
    categories = {index: column.values for index, column in columns.items() if isinstance(column, EncodedColumn)}
    values = _read_table(reader, categories, np.arange(reader.n_rows))
    return replace(
        sample, values=values, feature_names=reader.feature_names, categories=categories, has_model_columns=False
    )


def sample_rows(model: Any, X: Data, y: Data, max_rows: int, assigns_groups: bool = True) -> Sample:
    """The groups are the clusters of a clustering model, and else the indices of `y` in `classes_`, or zeros."""
    state = model._get_state()
    dataset = model._open_dataset(X, y, state=state)
    is_clustering = assigns_groups and isinstance(model, ClusteringModel)
    sample_size = _limit_sample_size(max_rows, state.n_features_in)
    task = partial(_sample_partition, model._copy_for_partitions(), is_clustering, sample_size, dataset.n_rows)
    values, row_indices, groups = map(np.concatenate, zip(*dataset.map_reduce(task, operator.add), strict=True))
    if is_clustering and (assignment := model._find_training_assignment(dataset)) is not None:
        groups = assignment[row_indices]
    names = dataset.feature_names if state.feature_names_in is None else state.feature_names_in
    categories = model._get_categories() if is_clustering else {}
    return Sample(values, row_indices, groups, names, categories, model._copy_without_feature_names())


def _limit_sample_size(max_rows: int, n_features: int) -> int:
    check_integer("max_rows", max_rows, 1)
    return max(1, min(max_rows, _MAX_SAMPLE_VALUES // n_features))


def _sample_partition(
    model: Any, is_clustering: bool, sample_size: int, n_rows: int, partition: Any
) -> list[tuple[Floats, Array, Array]]:
    count = min(partition.n_rows, -(-sample_size * partition.n_rows // n_rows))
    indices = np.sort(np.random.default_rng(partition.first_row).choice(partition.n_rows, count, replace=False))
    groups = np.zeros(len(indices), np.int32)
    if partition.y is not None:
        labels = encode_labels(partition.y, partition.n_rows, "decision_regions")
        groups = model._get_state().class_lookup.remap_codes(labels, "y")[indices]
    if isinstance(partition, ColumnReader):
        values = _read_table(partition, model._get_categories() if is_clustering else {}, indices)
        groups = model._assign_clusters(partition)[0][indices] if is_clustering else groups
    else:
        rows = (partition.with_nan_allowed() if model._allow_nan else partition).extract(indices)
        values = np.asarray(rows.toarray() if sparse.issparse(rows) else rows, np.float64)
        groups = model._assign_clusters(convert_dense_or_sparse(rows, 1))[0] if is_clustering else groups
    return [(values, partition.first_row + indices, groups)]


def _read_table(reader: ColumnReader, categories: dict[int, Array], rows: Array) -> Floats:
    values = np.empty((len(rows), reader.n_features))
    if numeric_columns := [index for index in range(reader.n_features) if index not in categories]:
        numbers: InMemoryDataset = reader.read_numbers(numeric_columns)
        values[:, numeric_columns] = numbers.with_nan_allowed().extract(rows)
    for index, column_categories in categories.items():
        column = reader.pop_column(index, with_levels=False)
        column = column if isinstance(column, EncodedColumn) else encode_values(column)
        codes = CategoryIndex(column_categories).remap_codes(column, reader.describe_column(index))[rows]
        values[:, index] = np.where(codes < 0, np.nan, codes)
    return values
