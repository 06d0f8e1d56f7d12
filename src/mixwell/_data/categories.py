"""Encodes categorical columns and class labels as integer codes."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from datetime import time
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import column_or_1d

from .._kernels import TYPE_CODES, factorize, recode, weighted_bincount
from .._typing import Array, Data, Floats
from .errors import RowError, check_length
from .frames import read_numeric_column
from .spelling import TEMPORAL_TYPES, compute_time_key, quote_value

MAX_CODES = 1 << 24  # a count matrix has a row for every code up to the largest


@dataclass(frozen=True, slots=True)
class EncodedColumn:
    values: Array  # the distinct values: sorted, or in their declared order
    codes: Array  # int32, and -1 where the value is missing
    declared: bool = False

    def get_categories(self, weights: Floats | None) -> Array:
        """Return the declared values, or else those that occur in rows of positive weight."""
        if self.values.dtype.kind == "b":
            return np.array([False, True])
        if self.declared or weights is None or weights.all():
            return self.values
        return self.values[weighted_bincount(self.codes + 1, weights, len(self.values) + 1)[1:] > 0]

    def is_temporal(self) -> bool:
        first = self.values[0] if len(self.values) and not self.declared else None
        return isinstance(first, (*TEMPORAL_TYPES, time))

    def to_numbers(self) -> Array:
        if self.codes.min() >= 0 and self.values.dtype in TYPE_CODES:
            return self.values[self.codes]
        return np.append(self.values.astype(np.float64), np.nan)[self.codes]

    def remap_codes(self, categories: Array) -> Array:
        """Remap `self.codes` in place to indices into `categories` (-1 if absent), which invalidates `self`."""
        if categories is not self.values:
            recode(self.codes, get_indexer(categories, self.values))
        return self.codes


type Column = Array | EncodedColumn  # numeric columns are not encoded


class ExactIndex:
    """Its tables are built on first use. After that, the time of a lookup is independent of the category count."""

    def __init__(self, categories: Array) -> None:
        self.categories = categories

    @cached_property
    def _indices(self) -> dict[Hashable, int]:
        return {value: index for index, value in enumerate(_to_hashable(self.categories))}

    @cached_property
    def _sort_order(self) -> Array:
        return self.categories.argsort(kind="stable")

    def find_exact(self, values: Array) -> Array:
        """Return the index of the category that equals each value, or -1. A date equals its timestamp."""
        categories = self.categories
        if not len(categories):
            return np.full(len(values), -1, np.int32)
        if categories.dtype.kind == values.dtype.kind == "f" and categories.dtype != values.dtype:
            common_dtype = min(categories.dtype, values.dtype)  # so that 0.1 is 0.1 in either precision
            with np.errstate(over="ignore"):
                rounded = categories.astype(common_dtype), values.astype(common_dtype)
            exact = get_indexer(categories.astype(np.float64), values.astype(np.float64))
            return np.where((exact < 0) & (values != values.round()), get_indexer(*rounded), exact)
        if categories.dtype == values.dtype != object:
            nearest = self._sort_order.take(categories.searchsorted(values, sorter=self._sort_order), mode="clip")
            return np.where(categories[nearest] == values, nearest, -1).astype(np.int32)
        if 64 * len(values) < len(categories) and "_indices" not in vars(self):
            with suppress(TypeError):  # categories are usually sorted, so a few hits need no table
                keys = values.astype(categories.dtype, casting="same_kind")
                nearest = categories.searchsorted(keys).clip(max=len(categories) - 1)
                if _to_hashable(categories[nearest]) == _to_hashable(values):
                    return nearest.astype(np.int32)
        indices = self._indices
        return np.array([indices.get(value, -1) for value in _to_hashable(values)], np.int32)


def get_indexer(categories: Array, values: Array) -> Array:
    """Return the index of each value in `categories`, or -1 if it is absent."""
    return ExactIndex(categories).find_exact(values)


def _to_hashable(values: Array) -> list[Any]:
    items = list(values) if values.dtype.kind in "mM" else values.tolist()
    if values.dtype.kind in "mMO" and any(issubclass(kind, TEMPORAL_TYPES) for kind in set(map(type, items))):
        return [compute_time_key(item) if isinstance(item, TEMPORAL_TYPES) else item for item in items]
    return items


def to_object_array(values: list[Any]) -> Array:
    """Unlike `np.array`, it keeps a tuple as one element."""
    return np.fromiter(values, object, len(values))


def infer_dtype(values: Array) -> Array:
    """Convert an object array of only numbers, or only booleans, to the matching NumPy dtype."""
    if values.dtype.kind != "O" or not all(isinstance(value, Real | Decimal | np.bool_) for value in values):
        return values
    converted = np.array([float(value) if isinstance(value, Decimal) else value for value in values])
    return converted if converted.tolist() == values.tolist() or isinstance(values[0], Decimal) else values


def copy_categories(categories: Any) -> list[Array]:
    return [each.copy() if isinstance(each, np.ndarray) else infer_dtype(np.array(each, object)) for each in categories]


def sort_distinct(values: Array) -> Array:
    if values.dtype.kind != "O":
        return np.unique(values)
    items = values.tolist()
    if set(map(type, items)) <= {str}:
        return to_object_array(sorted(dict.fromkeys(items)))
    distinct = dict(zip(reversed(_to_hashable(values)), reversed(items), strict=True))
    return to_object_array(sorted(distinct.values(), key=_get_sort_key))


def _get_sort_key(value: Any) -> tuple[str, Any]:
    """Values of different types do not compare, so the numbers go first and the rest by type."""
    if isinstance(value, TEMPORAL_TYPES):
        return "datetime", compute_time_key(value)
    return "" if isinstance(value, Real) else _get_type_name(value), value


def _get_type_name(value: Any) -> str:
    return "str" if isinstance(value, str) else type(value).__name__


def union_categories(left: Array, right: Array) -> Array:
    """The order of either operand is kept if it contains all values of the other."""
    if (get_indexer(left, right) >= 0).all():
        return left
    if (get_indexer(right, left) >= 0).all():
        return right
    if left.dtype.kind == right.dtype.kind:
        return sort_distinct(np.concatenate([left, right]))
    return sort_distinct(infer_dtype(np.concatenate([_box_values(left), _box_values(right)])))


def _box_values(values: Array) -> Array:
    """Convert to objects. NumPy would turn times in nanoseconds into integers."""
    if values.dtype.kind not in "mM":
        return values.astype(object)
    microseconds = values.astype(f"{values.dtype.kind}8[us]")
    return microseconds.astype(object) if (microseconds == values).all() else to_object_array(list(values))


def is_missing(values: Array) -> Array:
    if values.dtype.kind != "O":
        return np.asarray(values != values)
    # NaN, NaT and pandas' NA are all not equal to themselves.
    return np.array(
        [value is None or not any((value == value) is yes for yes in (True, np.True_)) for value in values], bool
    )


def _sort_categories(uniques: Array, codes: Array, declared: Array | None = None) -> EncodedColumn:
    if uniques.dtype.kind in "biuU" and declared is None:  # nothing is missing, and no two are equal
        order = uniques.argsort()
        recode(codes, order.argsort().astype(np.int32))
        return EncodedColumn(uniques[order], codes)
    present = ~is_missing(uniques)
    values = infer_dtype(uniques[present])
    distinct = sort_distinct(values) if declared is None else infer_dtype(declared)
    indexer = np.full(len(uniques), -1, np.int32)
    indexer[present] = (
        np.searchsorted(distinct, values)
        if declared is None and values.dtype.kind != "O"
        else get_indexer(distinct, values)
    )
    if (indexer != np.arange(len(uniques))).any():
        recode(codes, indexer)
    return EncodedColumn(distinct, codes, declared is not None)


def encode_values(values: Array) -> EncodedColumn:
    if np.ma.is_masked(values):
        values = np.where(np.ma.getmaskarray(values), None, values.astype(object))  # type: ignore[call-overload]
    values = np.asarray(values, object if values.dtype.kind == "T" else None)
    try:
        codes, first_indices = factorize(values)
    except TypeError as error:
        raise TypeError(f"A label or category argument must be a string or a number: {error}") from None
    return _sort_categories(values[first_indices], codes)


def encode_series(series: Any, with_levels: bool) -> EncodedColumn:
    dtype, library, levels = series.dtype, series.implementation, None
    if dtype == nw.Categorical and (library.is_pyarrow() or hasattr(series.to_native().dtype, "pyarrow_dtype")):
        return _encode_dictionary(series.to_arrow(), with_levels)
    has_levels = dtype == nw.Enum or (dtype == nw.Categorical and not library.is_polars())  # those levels are global
    if with_levels and has_levels:
        levels = np.asarray(series.cat.get_categories().to_numpy())
    if library.is_pandas():
        codes, uniques = series.to_native().factorize()
        return _sort_categories(np.asarray(uniques), codes.astype(np.int32), levels)
    if dtype == nw.String or (library.is_polars() and dtype in (nw.Categorical, nw.Enum)):
        text = series.cast(nw.String)
        uniques = text.drop_nulls().unique().to_list()
        if uniques:
            codes = text.replace_strict(uniques, range(len(uniques)), return_dtype=nw.Int32).fill_null(-1).to_numpy()
            return _sort_categories(np.array(uniques, object), codes.astype(np.int32), levels)
    encoded = encode_values(np.ma.masked_array(series.to_numpy(), series.is_null().to_numpy()))
    return _sort_categories(encoded.values, encoded.codes, levels)


def _encode_dictionary(array: Any, with_levels: bool) -> EncodedColumn:
    """Encode an Arrow dictionary array. Its dictionary may hold nulls, repeated values and unused values."""
    if hasattr(array, "combine_chunks"):
        array = array.combine_chunks()

    def read_entries(entries: Any) -> Array:
        return np.asarray(entries.drop_null().to_numpy(zero_copy_only=False))

    codes, first_rows = factorize(array.indices.cast("int64").fill_null(-1).to_numpy())
    used = array.dictionary.take(array.indices.take(first_rows))
    is_valid = used.is_valid().to_numpy(zero_copy_only=False)
    recode(codes, np.where(is_valid, is_valid.cumsum() - 1, -1).astype(np.int32))
    encoded = encode_values(read_entries(used))
    recode(codes, encoded.codes)
    levels = read_entries(array.dictionary.unique()) if with_levels else None
    return _sort_categories(encoded.values, codes, None if levels is None else levels[~is_missing(levels)])


def read_column(values: Data, with_levels: bool = True) -> Column:
    """Convert a NumPy vector or a narwhals series. The type of an object column is inferred from its values."""
    if not isinstance(values, np.ndarray):
        if values.dtype.is_numeric():
            return read_numeric_column(values)
        if values.dtype not in (nw.Object, nw.Boolean, nw.Unknown):
            return encode_series(values, with_levels)
        values = values.to_numpy()
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    if values.dtype.kind in "iuf" and not np.ma.is_masked(values):
        return np.asarray(values, None if values.dtype in TYPE_CODES else np.float64)
    if values.dtype.kind == "O" and {float} <= set(map(type, values)) <= {float, int, type(None)}:
        return np.ma.filled(values, None).astype(np.float64)
    encoded = encode_values(values)
    return encoded.to_numbers() if encoded.values.dtype.kind in "iuf" and len(encoded.values) else encoded


def encode_labels(y: Data, n_rows: int, estimator_name: str) -> EncodedColumn:
    if y is None:
        raise ValueError(f"{estimator_name} requires y to be passed, but the target y is None.")
    labels = encode_vector(y)
    check_length("y", len(labels.codes), n_rows)
    if labels.codes.min(initial=0) < 0:
        raise RowError("Input y contains NaN or another missing label at", int(labels.codes.argmin()))
    check_classes(labels.values)
    return labels


def encode_vector(y: Data) -> EncodedColumn:
    if not isinstance(y, np.ndarray | list | tuple):
        series = nw.from_native(y, allow_series=True, pass_through=True)
        if isinstance(series, nw.Series) and not series.dtype.is_numeric():
            return encode_series(series, with_levels=False)
    values = np.asanyarray(y)
    if values.dtype.kind == "U" and isinstance(y, list | tuple) and not all(isinstance(label, str) for label in y):
        values = np.array(y, object)  # NumPy would turn NaN into the text "nan"
    if values.ndim != 1:
        flattened = column_or_1d(values, warn=True)  # it drops a mask
        values = values.ravel() if np.ma.is_masked(values) else flattened
    return encode_values(values)


def check_classes(classes: Array) -> None:
    kind = classes.dtype.kind
    if kind == "f" and not np.isfinite(classes).all():
        raise ValueError("Input y contains infinity.")
    if kind == "c":
        raise ValueError("Complex data not supported.")
    if kind == "f" and (classes != classes.round()).any():
        raise ValueError("Unknown label type: continuous. A classifier needs classes, such as integers or strings.")
    if kind == "O" and len(examples := {_get_type_name(label): label for label in classes[::-1]}) > 1:
        types = sorted(examples)
        quoted = " and ".join(quote_value(examples[name]) for name in types)
        raise ValueError(f"Unknown label type: y mixes {' and '.join(types)}, such as {quoted}.")
