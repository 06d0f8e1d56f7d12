"""Which family describes each column of a table."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ..._data.categories import EncodedColumn
from ..._data.columns import ColumnReader
from ..._data.errors import describe_column
from ..._kernels import Entry
from ..._typing import Array, Floats
from ..counts import Counts
from ..gaussians import compute_log
from .base import Family
from .bernoulli import BernoulliFamily
from .categorical import CategoricalFamily
from .multinomial import MultinomialFamily
from .normal import GaussianFamily, LognormalFamily
from .poisson import PoissonFamily

FAMILIES: dict[str, type[Family[Any, Any]]] = {
    family.name: family
    for family in (
        GaussianFamily,
        CategoricalFamily,
        BernoulliFamily,
        PoissonFamily,
        LognormalFamily,
        MultinomialFamily,
    )
}
_NO_CATEGORIES = np.empty(0)
INFERRED_ADVICE = "name the column in families, or make it a categorical"

type Families = list[str | None]  # for each column of a mixed table; None until the column has a value


class Schema:
    """The families of a table's columns, and the layout of their parameters.

    The `values` of a model have a column for each component. The first row has the log weights, and the `values` of
    the families follow.
    """

    def __init__(self, column_families: Sequence[str | None], categories: list[Array]) -> None:
        """`categories` has those of each categorical column. A column whose family is None is left out."""
        self.column_families, self.categories, self.families = column_families, categories, list[Family[Any, Any]]()
        for name in FAMILIES:
            if columns := find_columns(column_families, name):
                is_categorical = name == "categorical"
                self.families.append(
                    CategoricalFamily(columns, categories) if is_categorical else FAMILIES[name](columns)
                )
        value_ends = [*accumulate((family.n_values for family in self.families), initial=1)]
        entry_ends = [*accumulate((family.n_entries for family in self.families), initial=int(Entry.HEADER_SIZE))]
        self.n_values, self.n_entries = value_ends[-1], entry_ends[-1]
        self.value_spans = [slice(*ends) for ends in pairwise(value_ends)]
        self.entry_spans = [slice(*ends) for ends in pairwise(entry_ends)]

    def iter_values(self, values: Floats) -> Iterator[tuple[Family[Any, Any], Floats]]:
        """Yield each family with a view of its part of `values`."""
        return zip(self.families, map(values.__getitem__, self.value_spans), strict=True)

    def count_parameters(self, k: int) -> int:
        return k - 1 + k * sum(family.n_parameters for family in self.families)

    def pack(self, values: Floats) -> Floats:
        """Return the coefficients of the kernel."""
        width = values.shape[1]
        coefficients = np.zeros((self.n_entries, (width + 7) // 8 * 8))
        coefficients[Entry.WEIGHT, :width] = values[0]
        for (family, block), span in zip(self.iter_values(values), self.entry_spans, strict=True):
            family.pack(block, coefficients[span, :width])
        return coefficients

    def to_fields(self, values: Floats) -> dict[str, Any]:
        """Return the fitted attributes of all families. Those of a family without columns are empty."""
        empty = np.empty((values.shape[1], 0))
        fields: dict[str, Any] = {name: empty for family in FAMILIES.values() for name in family.fields}
        fields["feature_log_prob"] = []
        for family, block in self.iter_values(values):
            fields |= zip(family.fields, family.to_fields(block), strict=True)
        return fields

    def from_fields(self, weights: Array, state: Any) -> Floats:
        """Return `values` from the fitted attributes in `state`, or raise ValueError if they are invalid."""
        blocks = [compute_log(np.asarray(weights, np.float64))[None]]
        for family in self.families:
            fields = [getattr(state, name) for name in family.fields]
            if any(value is None for value in fields):
                raise ValueError(f"The {family.name} columns require {'_ and '.join(family.fields)}_.")
            blocks.append(family.from_fields(*fields))
            if (actual := blocks[-1].shape[1]) != len(weights):
                raise ValueError(
                    f"{family.fields[0]}_ has {actual} rows, but the other fitted attributes require {len(weights)}."
                )
        return np.concatenate(blocks)


def find_columns(column_families: Sequence[str | None], name: str) -> list[int]:
    return [index for index, each in enumerate(column_families) if each == name]


def expand_to_all_columns(counts: Counts, column_families: Sequence[str | None]) -> Counts:
    """Give each column that is not categorical an empty list of categories."""
    by_index = dict(zip(find_columns(column_families, "categorical"), counts.get_categories(), strict=True))
    return Counts(counts.matrix, [by_index.get(index, _NO_CATEGORIES) for index in range(len(column_families))])


def merge_families(left: Families, right: Families, feature_names: Array | None) -> Families:
    pairs = list(zip(left, right, strict=True))
    for index, (left_family, right_family) in enumerate(pairs):
        if left_family and right_family and left_family != right_family:
            column = describe_column(feature_names, index)
            raise ValueError(f"X has numbers in some partitions of {column} and labels in others. Name it in families.")
    return [left_family or right_family for left_family, right_family in pairs]


def infer_family(reader: ColumnReader, index: int, requested: Mapping[int, str]) -> str | None:
    """Return the family of a column in one partition, or None if that does not tell."""
    name = requested.get(index)
    if name not in (None, "bernoulli"):
        return name
    if (
        reader.is_numeric
        or reader.is_boolean_matrix
        or not isinstance(column := reader.peek_column(index), EncodedColumn)
    ):
        return name or ("categorical" if reader.is_boolean_matrix else "gaussian")
    if column.is_temporal():
        description = reader.describe_column(index)
        raise TypeError(f"The values in {description} of X are times. Convert them, or name it in families.")
    if not len(column.values):
        return None
    return name if name and column.values.dtype.kind in "biuf" else "categorical"
