"""Categorical columns, of which any value may be missing."""

import functools
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..._data.categories import MAX_CODES, Column, EncodedColumn, encode_values
from ..._data.columns import ColumnReader
from ..._data.errors import RowError, describe_column
from ..._data.in_memory import InMemoryDataset
from ..._data.lookup import MIN_REPORTED_ROWS, CategoryIndex
from ..._data.measurements import check_not_measurements, find_first_row
from ..._kernels import Features, Section, SectionKind, find_max_codes
from ..._parallel.executor import Block, BlockExecutor
from ..._typing import Array, Floats
from ..counts import CompactCounts, Counts, accumulate_counts, check_count_memory, split_by_feature
from .base import OutcomeFamily, Outcomes, ReadSection, TableReader, draw_outcomes, estimate_outcomes

_LABELS_ADVICE = "Pass categories=, or make the column a categorical, to use its values as labels."
_MAX_SHARED_CODES = 4096
_PROBED_ROWS = 32
_TILE_VALUES = 1 << 18


class InvalidCodeError(RowError):
    """A value is not a non-negative integer."""


def find_column_maxima(dataset: InMemoryDataset, advice: str) -> Floats:
    """Return each column's maximum over rows of positive weight, or -1. Raise unless all values are codes or NaN."""

    def find_block_maxima(block: Block) -> Floats:
        maxima, invalid = find_max_codes(block.read())
        if invalid is not None:
            row, column = block.start + invalid[0], invalid[1]
            value, description = (
                dataset.take(np.array([row]))[0, column],
                describe_column(dataset.feature_names, column),
            )
            raise InvalidCodeError(f"X has {value:g} at", row, f", {description}. {advice}")
        return maxima

    return np.max(BlockExecutor(dataset, 10 + 2 * dataset.n_features).map(find_block_maxima), axis=0)


def _find_code_counts(dataset: InMemoryDataset, weights: Floats | None, min_sizes: Array) -> list[int] | None:
    """Return the number of codes from 0 to each column's maximum, or None if some value is fractional."""
    try:
        maxima = find_column_maxima(dataset if weights is None else dataset.with_weights(weights), "")
    except InvalidCodeError:
        dataset.with_nan_allowed().check_finite()
        dataset.check_non_negative("CategoricalNB (input X)", f" A missing code is NaN. {_LABELS_ADVICE}")
        return None
    sizes = np.maximum(maxima + 1, min_sizes)
    if sizes.max() > MAX_CODES:
        column = describe_column(dataset.feature_names, int(sizes.argmax()))
        raise ValueError(
            f"The category code {sizes.max() - 1:.0f} in {column} is above the limit of {MAX_CODES - 1:,}. "
            + _LABELS_ADVICE
        )
    check_count_memory(sizes.sum(), 1)
    return [*map(int, sizes.tolist())]


@functools.lru_cache(maxsize=256)
def _get_shared_code_range(size: int) -> Array:
    """Sharing the array lets most comparisons of categories be identity checks."""
    codes = np.arange(size)
    codes.flags.writeable = False
    return codes


def _get_code_range(size: int) -> Array:
    return _get_shared_code_range(size) if size <= _MAX_SHARED_CODES else np.arange(size)


def _is_code_range(categories: Array) -> bool:
    if categories.dtype.kind not in "iuf" or (len(categories) and categories[-1] != len(categories) - 1):
        return False
    return categories is (codes := _get_code_range(len(categories))) or np.array_equal(categories, codes)


def _encode_column(column: Column) -> EncodedColumn:
    return column if isinstance(column, EncodedColumn) else encode_values(column)


def _create_code_features(categories: list[Array]) -> Features:
    return Features(len(categories), sizes=np.array([*map(len, categories)]))


def accumulate_category_counts(
    reader: ColumnReader,
    indices: Sequence[int],
    labels: EncodedColumn,
    inferred: Mapping[int, str],
    declared: list[Array] | None = None,
    min_sizes: Array | None = None,
    is_compact: bool = False,
) -> Counts:
    """Count the columns at `indices`. Integers are codes from 0 if `min_sizes` is given, and otherwise labels.

    `inferred` has the columns that the user did not declare to be categorical, each with the advice on how to.
    """
    categories, weights, code_counts = None, reader.weights, [0] * len(indices)
    if reader.is_numeric and min_sizes is not None and not is_compact:
        dataset = reader.read_numbers(indices)
        if sizes := _find_code_counts(dataset, weights, min_sizes):
            categories = [*map(_get_code_range, sizes)]
    if categories is None:
        columns, categories = [], []
        for position, index in enumerate(indices):
            column, sizes = reader.pop_column(index), None
            if isinstance(column, np.ndarray) and min_sizes is not None:
                column_dataset = reader.create_dataset([column], [index])
                sizes = _find_code_counts(column_dataset, weights, min_sizes[position : position + 1])
            if isinstance(column, np.ndarray) and sizes and not is_compact:
                values, codes = _get_code_range(sizes[0]), column
            elif declared is not None:
                values = declared[position]
                codes = CategoryIndex(values).remap_codes(_encode_column(column), reader.describe_column(index))
            else:
                encoded = _encode_column(column)
                codes = encoded.remap_codes(values := encoded.get_categories(weights))
                if sizes:
                    values, code_counts[position] = values.astype(np.int64), sizes[0]
                elif index in inferred and not reader.is_categorical(index):
                    description, find_row = reader.describe_column(index), partial(find_first_row, codes)
                    check_not_measurements(values, reader.n_rows, description, inferred[index], find_row)
            categories.append(values)
            columns.append(codes)
        dataset = reader.create_dataset(columns, indices)
    dataset = dataset if weights is None else dataset.with_weights(weights)
    matrix = accumulate_counts(dataset, _create_code_features(categories), labels, "X")
    return (
        CompactCounts(matrix, categories, code_counts=code_counts) if any(code_counts) else Counts(matrix, categories)
    )


def estimate_categorical(counts: Counts, pseudocounts: Floats) -> Floats:
    """Return the log probabilities, in the layout of `counts.matrix`."""
    return estimate_outcomes(counts.matrix, pseudocounts, Outcomes.from_sizes([*map(len, counts.get_categories())]))


class CategoryEncoder:
    """Reads columns as codes. The kernels ignore the code of a value that is missing or is not among the categories."""

    def __init__(self, indices: Sequence[int], categories: list[Array]) -> None:
        self._indices, self._categories = indices, categories
        self._lookups, self._sizes = [*map(CategoryIndex, categories)], np.array([*map(len, categories)])
        self._holds_codes = [*map(_is_code_range, categories)]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._indices, self._categories)

    @functools.cached_property
    def features(self) -> Features:
        return _create_code_features(self._categories)

    def read_codes(self, reader: ColumnReader) -> InMemoryDataset:
        if reader.is_numeric and all(self._holds_codes):
            dataset = reader.read_numbers(self._indices)
        else:
            columns = []
            for index, lookup, holds_codes in zip(self._indices, self._lookups, self._holds_codes, strict=True):
                column = reader.pop_column(index, with_levels=False)
                if isinstance(column, EncodedColumn) or not holds_codes:
                    column = lookup.remap_codes(_encode_column(column), reader.describe_column(index))
                columns.append(column)
            dataset = reader.create_dataset(columns, self._indices)
        if dataset.n_rows >= MIN_REPORTED_ROWS and any(self._holds_codes):
            self._report_unknown_codes(reader, dataset)
        return dataset

    def _report_unknown_codes(self, reader: ColumnReader, dataset: InMemoryDataset) -> None:
        """The kernel skips unknown codes. A column is searched for them only if its middle rows have many."""
        start = max(0, (dataset.n_rows - _PROBED_ROWS) // 2)
        rows = dataset.read(start, min(dataset.n_rows, start + _PROBED_ROWS))
        maxima, invalid = find_max_codes(rows)
        if invalid is None and (maxima < self._sizes).all():
            return
        values = rows.copy()
        unknown_counts = ((values < 0) | (values >= self._sizes) | (values > np.floor(values))).sum(axis=0)
        for position in np.flatnonzero(4 * unknown_counts > (values == values).sum(axis=0)).tolist():
            index = self._indices[position]
            if self._holds_codes[position] and isinstance(column := reader.pop_column(index, False), np.ndarray):
                self._lookups[position].remap_codes(encode_values(column), reader.describe_column(index))


class CategoricalFamily(OutcomeFamily):
    name, fields, section_kind = "categorical", ("feature_log_prob",), SectionKind.CODES

    def __init__(self, columns: Sequence[int], categories: list[Array]) -> None:
        super().__init__(columns, [*map(len, categories)])
        self.categories = categories
        self._encoder = CategoryEncoder(columns, categories)

    def read(self, reader: TableReader) -> InMemoryDataset:
        assert isinstance(reader, ColumnReader)
        return self._encoder.read_codes(reader).with_nan_allowed()

    def prepare_sections(self, dataset: InMemoryDataset) -> ReadSection:
        features = self._encoder.features
        return lambda start, stop: Section.from_rows(self.section_kind, dataset.read(start, stop), features)

    def convert_sums(self, sums: Floats, values: Floats) -> Counts:
        return Counts(sums, self.categories)

    def to_fields(self, values: Floats) -> tuple[list[Floats]]:
        return ([logs.T.copy() for logs in split_by_feature(values, self.categories)],)

    def from_fields(self, *fields: list[Floats]) -> Floats:
        n_components = len(fields[0][0]) if fields[0] and np.ndim(fields[0][0]) else 0
        values = stack_features("feature_log_prob_", fields[0], self.categories, n_components)
        with np.errstate(all="ignore"):
            self.normalize(values)
        if not (values <= 1).all():
            raise ValueError("feature_log_prob_ must hold log probabilities, with one above 0 in each row.")
        return values

    def draw(self, values: Floats, position: int, labels: Array, generator: np.random.Generator) -> Array:
        logs = values[self._offsets[position] : self._offsets[position + 1]]
        return self.categories[position][draw_outcomes(logs, labels, generator)]

    def predict(self, values: Floats, position: int, responsibilities: Floats) -> Array:
        probabilities = np.exp(values[self._offsets[position] : self._offsets[position + 1]])
        n_tiles = 1 + len(responsibilities) * len(probabilities) // _TILE_VALUES
        tiles = np.array_split(responsibilities, n_tiles)
        codes = [np.einsum("ic,ec->ie", tile, probabilities).argmax(axis=1) for tile in tiles]
        return self.categories[position][np.concatenate(codes)]


def stack_features(name: str, matrices: list[Array], categories: list[Array], n_classes: int) -> Floats:
    """Convert a matrix of classes x categories for each feature to one of entries x classes."""
    actual, expected = [np.shape(each) for each in matrices], [(n_classes, len(each)) for each in categories]
    if actual != expected:
        raise ValueError(f"{name} has the shapes {actual}, but the other fitted attributes require {expected}.")
    return np.ascontiguousarray(np.concatenate([np.empty((n_classes, 0)), *matrices], axis=1).T)
