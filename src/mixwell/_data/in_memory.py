"""Numeric rows in memory, in a layout that the kernels can read."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
from scipy import sparse

from .._kernels import Rows
from .._parallel.executor import BlockExecutor
from .._typing import Array, Data, Floats
from .dataset import LocalDataset
from .errors import MissingValueError, RowError, describe_column

_SEARCH_BATCH_VALUES = 1 << 16  # read at a time while searching for an invalid value


class CsrArrays(NamedTuple):
    indptr: Array
    indices: Array
    values: Floats


def compute_weight_scale(max_weight: float) -> float:
    """Return a power of four that brings `max_weight` near 1. Multiplying by it or by its square root is exact."""
    return 4.0 ** -max(-500, int(np.frexp(max_weight)[1]) // 2)


def get_overflow_advice(weight_scale: float) -> str:
    return "Rescale X." if weight_scale > 1e-50 else "Rescale X or sample_weight."


@dataclass(slots=True)
class InMemoryDataset(LocalDataset):
    n_rows: int
    n_features: int
    dtype: np.dtype[Any]
    row_bytes: float
    rows: Rows | Callable[[slice | Array], Rows]  # a view of all rows, or a function that converts selected ones
    feature_names: Array | None = None
    csr_arrays: CsrArrays | None = None
    y: Data = None
    weights: Floats | None = None
    scales: Floats | None = None  # for each row, the factor that scales it to unit length
    known: Array | None = None  # for each row, its mixture component or -1
    allow_nan: bool = False  # whether NaN is a missing value
    total_weight: float = 0.0
    weight_scale: float = 1.0
    n_threads: int | None = None
    first_row: int = 0
    sampled_from: Any = None  # the data set whose row indices errors should report
    _executor: BlockExecutor[InMemoryDataset] | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.weights is None:
            self.total_weight = float(self.n_rows)

    @property
    def is_sparse(self) -> bool:
        return self.csr_arrays is not None

    @property
    def unit_length(self) -> bool:
        return self.scales is not None

    @property
    def is_zero_copy(self) -> bool:
        return isinstance(self.rows, Rows)

    @property
    def values_per_row(self) -> float:
        return self.n_features if self.csr_arrays is None else len(self.csr_arrays.values) / self.n_rows

    @property
    def min_weight(self) -> float:
        """The smallest positive weight."""
        return 1.0 if self.weights is None else float(self.weights.min(where=self.weights > 0, initial=np.inf))

    def with_weights(self, weights: Floats) -> Self:
        total_weight, weight_scale = float(weights.sum()), compute_weight_scale(weights.max())
        return replace(self, weights=weights, total_weight=total_weight, weight_scale=weight_scale)

    def with_nan_allowed(self) -> Self:
        return replace(self, allow_nan=True)

    def get_executor(self, cycles_per_row: float) -> BlockExecutor[InMemoryDataset]:
        """Return an executor whose blocks and buffers are reused by consecutive passes of the same cost."""
        executor = self._executor  # a concurrent pass may replace the attribute
        if executor is None or executor.cycles_per_row != cycles_per_row:
            executor = self._executor = BlockExecutor(replace(self), cycles_per_row)  # a copy avoids a reference cycle
        return executor

    def read(self, start: int, stop: int) -> Rows:
        weights = None if self.weights is None else self.weights[start:stop]
        scales = None if self.scales is None else self.scales[start:stop]
        if isinstance(self.rows, Rows):
            return self.rows.slice_rows(start, stop, weights, scales)
        return self.rows(slice(start, stop)).slice_rows(0, stop - start, weights, scales)

    def take(self, indices: Array, use_float64: bool = True) -> Floats:
        """Return the selected rows as a dense float64 or float32 array."""
        if isinstance(self.rows, Rows):
            all_rows = self.rows.slice_rows(0, self.n_rows, None, self.scales)
            return all_rows.copy(np.ascontiguousarray(indices, np.int64), use_float64)
        scales = None if self.scales is None else self.scales[indices]
        return self.rows(indices).slice_rows(0, len(indices), None, scales).copy(None, use_float64)

    def extract(self, indices: Array, use_float32: bool = False) -> Data:
        """Return the selected rows, validated and picklable: a CSR matrix, or an array of `dtype` or float32."""
        if self.csr_arrays is None:
            extracted = values = self.take(indices, self.dtype != np.float32 and not use_float32)
        else:
            indptr, columns, values = self.csr_arrays
            lengths = indptr[indices + 1] - indptr[indices]
            new_indptr = np.concatenate([[0], lengths.cumsum()])
            entries = (indptr[indices] - new_indptr[:-1]).repeat(lengths) + np.arange(new_indptr[-1])
            values = values[entries] if self.scales is None else values[entries] * self.scales[indices].repeat(lengths)
            extracted = sparse.csr_array((values, columns[entries], new_indptr), (len(indices), self.n_features))
        if np.isinf(values).any() if self.allow_nan else not np.isfinite(values).all():
            self.raise_non_finite_error()
        return extracted

    def raise_non_finite_error(self) -> NoReturn:
        """Report the value that made the result of a pass non-finite."""
        if self.sampled_from is not None:
            self.sampled_from.raise_non_finite_error()
        row, column, value = self.check_finite()
        advice = get_overflow_advice(self.weight_scale)
        raise RowError(
            f"Sums of squares overflow: the values of X, up to {value:.3g} at",
            row,
            f", {describe_column(self.feature_names, column)}, are too large for the model's scale. {advice}",
        )

    def check_finite(self) -> tuple[int, int, float]:
        """Raise for infinity or a disallowed NaN. Otherwise return the row, column and value of largest magnitude."""
        nan_score = 0 if self.allow_nan else np.inf
        row, column, value = self._find_max(lambda values: np.nan_to_num(np.abs(values), nan=nan_score, posinf=np.inf))
        location = f", {describe_column(self.feature_names, column)}."
        if np.isnan(value) and not self.allow_nan:
            raise MissingValueError("Input X contains NaN at", row, f"{location} Fill in or drop the missing values.")
        if np.isinf(value):
            raise RowError("Input X contains infinity at", row, location)
        return row, column, value

    def check_non_negative(self, estimator_name: str, advice: str = "") -> None:
        row, column, value = self._find_max(lambda values: np.where(values < 0, np.inf, 0))
        if value < 0:
            location = f", {describe_column(self.feature_names, column)}.{advice}"
            raise RowError(f"Negative values in data passed to {estimator_name}: {value:g} at", row, location)

    def _find_max(self, key: Callable[[Floats], Floats]) -> tuple[int, int, float]:
        """Return the row, column and value of the first entry with the largest `key`."""
        if self.csr_arrays is not None:
            indptr, columns, values = self.csr_arrays
            if not len(values):
                return 0, 0, 0.0
            entry = int(key(values).argmax())
            return int(np.searchsorted(indptr, entry, side="right")) - 1, int(columns[entry]), float(values[entry])
        unscaled = replace(self, scales=None)
        result, max_key, step = (0, 0, 0.0), 0.0, max(1, _SEARCH_BATCH_VALUES // self.n_features)
        for start in range(0, self.n_rows, step):
            batch = unscaled.read(start, min(start + step, self.n_rows)).copy()
            keys = key(batch)
            row, column = divmod(int(keys.argmax()), self.n_features)
            if keys[row, column] > max_key:
                result, max_key = (start + row, column, float(batch[row, column])), keys[row, column]
            if max_key == np.inf:
                break
        return result
