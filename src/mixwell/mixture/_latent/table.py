"""From the user's data to encoded tables: the families of the columns, and their categories."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from ..._data.categories import EncodedColumn
from ..._data.columns import ColumnReader
from ..._data.conversion import convert_dense_or_sparse
from ..._data.dataset import Dataset
from ..._data.errors import describe_column
from ..._data.frames import is_sparse_frame
from ..._data.lookup import CategoryIndex, may_have_spellings, report_near_duplicates
from ..._stats.counts import Counts, split_by_feature
from ..._stats.families.base import TableReader
from ..._stats.families.bernoulli import report_one_based_columns
from ..._stats.families.categorical import accumulate_category_counts
from ..._stats.families.schema import (
    INFERRED_ADVICE,
    Schema,
    expand_to_all_columns,
    find_columns,
    infer_family,
    merge_families,
)
from ..._stats.tables import EncodedTable, TableDataset, check_sparse_families
from ..._typing import Array, Data
from .._validation import attach_known_components

_PROBED_ROWS = 64
_MIN_IDENTIFIER_COUNT, _MIN_IDENTIFIER_FRACTION = 50, 0.9  # of distinct values, and of the rows


def convert_table(keeps_sparse_frames: bool, X: Data, n_threads: int | None) -> TableReader:
    is_sparse = sparse.issparse(X) or (keeps_sparse_frames and is_sparse_frame(X))
    return convert_dense_or_sparse(X, n_threads) if is_sparse else ColumnReader(X, n_threads)


def encode_dataset(dataset: Dataset, schema: Schema, k: int) -> TableDataset:
    """The y of `dataset` holds `known_components`, if there are any."""
    encoded: Any = dataset.map_partitions(partial(_encode_partition, schema, k))
    return encoded


def _encode_partition(schema: Schema, k: int, reader: TableReader) -> Any:
    return attach_known_components(k, EncodedTable.from_reader(schema, reader))


@dataclass(frozen=True, slots=True)
class _ColumnSummary:
    families: list[str | None]
    counts: Counts  # of one class, with categories for every column
    is_binary: Array  # whether each column holds only 0, 1 and missing values
    feature_names: Array | None

    def merge(self, other: _ColumnSummary) -> _ColumnSummary:
        families = merge_families(self.families, other.families, self.feature_names)
        return _ColumnSummary(
            families, self.counts.merge(other.counts), self.is_binary & other.is_binary, self.feature_names
        )


def infer_schema(dataset: Dataset, requested: Mapping[int, str], previous: Schema | None = None) -> Schema:
    """With `previous`, return its families, and its categories together with the new ones."""
    fixed = dict(requested)
    if previous is not None:  # a column that only seemed binary is inferred again, to notice if it no longer is
        fixed = {i: str(name) for i, name in enumerate(previous.column_families) if name != "bernoulli" or i in fixed}
    summary = dataset.map_reduce(partial(_summarize_columns, fixed, {*requested}), _ColumnSummary.merge)
    families = [
        "bernoulli" if name is None or is_binary else name
        for name, is_binary in zip(summary.families, summary.is_binary.tolist(), strict=True)
    ]
    counts, columns = _drop_unobserved_categories(summary.counts), find_columns(families, "categorical")
    known = [np.empty(0)] * len(columns) if previous is None else previous.categories
    if previous is not None:
        for index, (name, expected) in enumerate(zip(families, previous.column_families, strict=True)):
            if name != expected:
                raise ValueError(
                    f"The model has the family {expected!r} for {describe_column(dataset.feature_names, index)}, but "
                    f"these rows suggest {name!r}. Name the column in families, and fit again."
                )
        counts = expand_to_all_columns(Counts(np.zeros((sum(map(len, known)), 1)), known), families).merge(counts)
    categories = [counts.get_categories()[index] for index in columns]
    for index, values, known_values in zip(columns, categories, known, strict=True):
        if previous is None and index not in requested:
            _check_not_identifiers(len(values), dataset, index)
        if may_have_spellings(values) and len(values) > len(known_values):
            pairs = CategoryIndex(known_values).find_near_duplicates(values, {})[0]
            report_near_duplicates(f"In X, {describe_column(dataset.feature_names, index)}", pairs)
    return Schema(families, categories)


def _drop_unobserved_categories(counts: Counts) -> Counts:
    """The unused levels of a categorical dtype would count as parameters, and bias the criteria."""
    is_observed, categories = counts.matrix[:, 0] > 0, counts.get_categories()
    pairs = zip(categories, split_by_feature(is_observed, categories), strict=True)
    return Counts(counts.matrix[is_observed], [values[mask] for values, mask in pairs])


def _check_not_identifiers(category_count: int, dataset: Dataset, index: int) -> None:
    """With a category for each row, any partition of the rows is a local optimum."""
    if category_count >= _MIN_IDENTIFIER_COUNT and category_count >= _MIN_IDENTIFIER_FRACTION * dataset.n_rows:
        raise ValueError(
            f"In X, {describe_column(dataset.feature_names, index)} holds a different value in nearly every row, as an "
            "identifier does. Drop the column, or name it in families."
        )


def _summarize_columns(fixed: dict[int, str], requested: set[int], reader: TableReader) -> _ColumnSummary:
    d, counts, is_binary = reader.n_features, Counts(np.zeros((0, 1)), []), np.zeros(reader.n_features, bool)
    families = [*map(fixed.get, range(d))]
    if not isinstance(reader, ColumnReader):
        check_sparse_families({*families})
    else:
        families = [infer_family(reader, index, fixed) for index in range(d)]
        report_one_based_columns(reader, find_columns(families, "bernoulli"))
        for index in range(d) - fixed.keys():
            if families[index] == "gaussian":
                is_binary[index], has_values = _inspect_numbers(reader, index)
                families[index] = "gaussian" if has_values else None
            is_binary[index] |= families[index] is None
        if columns := find_columns(families, "categorical"):
            labels = EncodedColumn(np.zeros(1), np.zeros(reader.n_rows, np.int32))
            counts = accumulate_category_counts(
                reader, columns, labels, dict.fromkeys({*range(d)} - requested, INFERRED_ADVICE)
            )
    return _ColumnSummary(families, expand_to_all_columns(counts, families), is_binary, reader.feature_names)


def _inspect_numbers(reader: ColumnReader, index: int) -> tuple[bool, bool]:
    """Return whether the rows of positive weight hold only 0, 1 and NaN in a column, and whether any is not NaN."""
    column: Any = reader.peek_column(index)
    for rows in (slice(_PROBED_ROWS), slice(None)):
        values = column[rows] if reader.weights is None else column[rows][reader.weights[rows] > 0]
        if not ((is_missing := values != values) | (values == 0) | (values == 1)).all():
            return False, True
    return True, not is_missing.all()
