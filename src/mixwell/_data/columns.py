"""Reads X by column, where columns may hold numbers, strings, booleans or categoricals."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .._typing import Array, Data, Floats
from .categories import Column, EncodedColumn, read_column
from .containers import get_array_column_names, unwrap_container
from .conversion import DENSE_REQUIRED_MESSAGE, FLOAT64, check_shape, convert_columns
from .dataset import LocalDataset
from .errors import describe_column
from .frames import extract_feature_names, read_numeric_frame, wrap_frame
from .in_memory import InMemoryDataset
from .measurements import check_numeric_text


class ColumnReader(LocalDataset):
    dtype = FLOAT64
    y: Data = None
    weights: Floats | None = None
    first_row = 0
    _X: Any  # a NumPy array, or a frame
    _numbers: Array | list[Array] | None  # all columns, if all are integers or floats

    def __init__(self, X: Data, n_threads: int | None) -> None:
        if sparse.issparse(X):
            raise TypeError(DENSE_REQUIRED_MESSAGE)
        self.n_threads, self._columns = n_threads, dict[int, Column]()
        self._numbers, self.feature_names = read_numeric_frame(X) or (None, None)
        if self._numbers is not None:
            self._X = self._numbers if isinstance(self._numbers, np.ndarray) else X
        elif (frame := wrap_frame(values := unwrap_container(X))) is not None:
            self._X, self.feature_names = frame, extract_feature_names(frame.columns)
        else:
            self.feature_names, X = get_array_column_names(X), values
            array = np.asarray(X) if isinstance(X, np.matrix) else np.asanyarray(X)
            # In nested lists that hold some text, NumPy would turn the numbers and NaN into text too.
            self._X = np.array(X, object) if array.dtype.kind in "US" and isinstance(X, list | tuple) else array
            if array.dtype.kind in "iuf" and not np.ma.is_masked(array):
                self._numbers = np.asarray(array)
        check_shape(shape := self._X.shape)
        self.n_rows, self.n_features, self.is_numeric = int(shape[0]), int(shape[1]), self._numbers is not None

    def with_weights(self, weights: Floats) -> Self:
        weighted = copy.copy(self)
        weighted.weights = weights
        return weighted

    @property
    def total_weight(self) -> float:
        return float(self.n_rows if self.weights is None else self.weights.sum())

    @property
    def is_boolean_matrix(self) -> bool:
        return type(self._X) is np.ndarray and self._X.dtype.kind == "b"

    def describe_column(self, index: int) -> str:
        return describe_column(self.feature_names, index)

    @cached_property
    def _series(self) -> list[Any]:
        """Some libraries take time in proportion to the column count to select a single column."""
        frame: Any = self._X
        return list(frame.iter_columns())

    def is_categorical(self, index: int) -> bool:
        """Whether the column's dtype declares its values to be categories."""
        return isinstance(self._X, nw.DataFrame) and self._series[index].dtype in (nw.Categorical, nw.Enum)

    def pop_column(self, index: int, with_levels: bool = True) -> Column:
        """Return a column that is not cached afterwards, so the caller may modify its codes in place."""
        return self._columns.pop(index) if index in self._columns else self._read_column(index, with_levels)

    def peek_column(self, index: int) -> Column:
        return self._columns.setdefault(index, self.pop_column(index))

    def _read_column(self, index: int, with_levels: bool) -> Column:
        if isinstance(self._numbers, list):
            return self._numbers[index]
        source = self._X if self._numbers is None else self._numbers
        try:
            return read_column(source[:, index] if isinstance(source, np.ndarray) else self._series[index], with_levels)
        except TypeError as error:
            raise TypeError(f"{error} (in {self.describe_column(index)} of X)") from None

    def read_numbers(self, indices: Sequence[int]) -> InMemoryDataset:
        """Return numeric columns as an unweighted data set, whose errors name them as in the full table."""
        if self._numbers is not None and len(indices) == self.n_features:
            return self.create_dataset(self._numbers, indices)
        if self.is_boolean_matrix and len(indices) == self.n_features:
            return self.create_dataset(self._X, indices)
        return self.create_dataset([self._read_numeric_column(index) for index in indices], indices)

    def create_dataset(self, columns: Array | list[Array], indices: Sequence[int]) -> InMemoryDataset:
        dataset = convert_columns(columns)
        names: Any = self.feature_names
        if len(indices) < self.n_features:
            names = np.array(indices, object) if names is None else names[list(indices)]
        dataset.feature_names, dataset.n_threads = names, self.n_threads
        return dataset

    def _read_numeric_column(self, index: int) -> Array:
        column = self.pop_column(index)
        try:
            if isinstance(column, EncodedColumn) and column.is_temporal():
                raise TypeError("it holds times")
            return column.to_numbers() if isinstance(column, EncodedColumn) else column
        except (TypeError, ValueError) as error:
            if isinstance(column, EncodedColumn):
                check_numeric_text(
                    np.append(column.values.astype(object), np.nan)[column.codes], self.describe_column(index)
                )
            raise ValueError(f"The values in {self.describe_column(index)} of X must be numbers: {error}") from None
