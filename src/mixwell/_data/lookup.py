"""Finds values among known categories or classes in any spelling, and reports unknown and near-duplicate values."""

from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_like_series

from .._kernels import recode, weighted_bincount
from .._typing import Array, Data
from .._warnings import emit_warning
from .categories import EncodedColumn, ExactIndex, get_indexer, to_object_array
from .spelling import compute_spelling_key, list_values, quote_value, quote_values, select_same_case, select_spellings

MIN_REPORTED_ROWS = 11  # fewer unknown values do not show that a column is wrong
_MAX_REPORTED_PAIRS = 5

type Spellings = dict[Hashable, tuple[Any, ...]]  # values by their `compute_spelling_key`


def may_have_spellings(values: Array) -> bool:
    return values.dtype.kind in "OUS"


class CategoryIndex(ExactIndex):
    """Also finds the other spellings of the categories."""

    @cached_property
    def _spellings(self) -> Spellings:
        spellings: Spellings = {}
        for value in list_values(self.categories):
            key = compute_spelling_key(value)
            spellings[key] = (*spellings.get(key, ()), value)
        return spellings

    @cached_property
    def _key_kinds(self) -> set[bool]:
        return {isinstance(key, str) for key in self._spellings}

    def find(self, values: Array) -> Array:
        """Return the index of the category that equals each value or is its only other spelling, or -1."""
        indexer = self.find_exact(values)
        if indexer.min(initial=0) == 0 or (values.dtype == self.categories.dtype and not may_have_spellings(values)):
            return indexer
        unknown = np.flatnonzero(indexer < 0)
        for index, value in zip(unknown, list_values(values[unknown]), strict=True):
            if len(matches := self.find_spellings(value)) > 1:
                matches = select_same_case(value, matches)
            if len(matches) == 1:
                indexer[index] = self.find_exact(np.fromiter(matches, self.categories.dtype))[0]
        return indexer

    def find_spellings(self, value: Any) -> list[Any]:
        key = compute_spelling_key(value)
        return select_spellings(value, key, self._spellings.get(key, ()))

    def remap_codes(self, column: EncodedColumn, name: str) -> Array:
        """As `EncodedColumn.remap_codes`, in any spelling. It reports a column whose values are mostly unknown."""
        indexer = self.find(column.values)
        if indexer.min(initial=0) < 0 and len(self.categories):
            if indexer.max() < 0:
                self._check_comparable(column.values, name)
            if len(column.codes) >= MIN_REPORTED_ROWS:
                counts = weighted_bincount(column.codes + 1, None, len(indexer) + 1)[1:]
                unknown = (indexer < 0) & (counts > 0)
                report_unknown_values(
                    name, column.values[unknown], counts[unknown].sum(), counts.sum(), self.categories
                )
        recode(column.codes, indexer)
        return column.codes

    def _check_comparable(self, values: Array, name: str) -> None:
        """Reject words where numbers or times are expected, and the reverse, since no value can match."""
        known = self.categories
        if {isinstance(each, str) for each in known[[0, -1]]} & {isinstance(each, str) for each in values[[0, -1]]}:
            return
        if not self._key_kinds & {isinstance(compute_spelling_key(value), str) for value in list_values(values)}:
            raise ValueError(
                f"{name} holds values such as {quote_value(values[0])}, "
                f"where ones like {quote_value(known[0])} are expected."
            )

    def find_near_duplicates(self, values: Array, added: Spellings) -> tuple[list[tuple[Any, Any]], Spellings]:
        """Return pairs of a new value and another spelling of it, and the entries that add the new values to `added`.

        The other spelling is a category, a value in `added` or one of `values`.
        """
        pairs: list[tuple[Any, Any]] = []
        entries: Spellings = {}
        new_values = list_values(values[self.find_exact(values) < 0] if len(self.categories) else values)
        known = self._spellings if new_values and len(self.categories) else {}
        for value in new_values:
            key = compute_spelling_key(value)
            if value not in (earlier := entries.get(key) or added.get(key, ())):
                entries[key] = (*earlier, value)
                if earlier or key in known:
                    others = select_spellings(value, key, (*known.get(key, ()), *earlier))
                    pairs += [(other, value) for other in others[:1]]
        return pairs, entries


NO_CATEGORIES = CategoryIndex(np.empty(0))


def report_unknown_values(name: str, unknown: Array, unknown_count: float, value_count: float, known: Array) -> None:
    if unknown_count >= MIN_REPORTED_ROWS and 2 * unknown_count > value_count:
        emit_warning(
            f"{unknown_count:,.0f} of the {value_count:,.0f} values in {name} are unknown to the model, such as "
            f"{quote_values(unknown)}. The known values are {quote_values(known)}.",
        )


def report_near_duplicates(name: str, pairs: list[tuple[Any, Any]]) -> None:
    if pairs:
        quoted = "; ".join(f"{quote_value(a)} and {quote_value(b)}" for a, b in pairs[:_MAX_REPORTED_PAIRS])
        emit_warning(
            f"{name} has values that differ only in letter case, Unicode form, spaces, a final period or type: {quoted}"
            f"{'; ...' * (len(pairs) > _MAX_REPORTED_PAIRS)}. They are fitted as distinct values. If they mean the "
            "same, give them one spelling.",
        )


def check_class_spellings(name: str, classes: Array) -> None:
    if may_have_spellings(classes) and len({*map(compute_spelling_key, classes.tolist())}) < len(classes):
        report_near_duplicates(name, NO_CATEGORIES.find_near_duplicates(classes, {})[0])


def make_unknown_labels_error(unknown: Array, classes: Array) -> ValueError:
    """The first sentence is that of scikit-learn."""
    pairs = CategoryIndex(classes).find_near_duplicates(unknown, {})[0][:_MAX_REPORTED_PAIRS]
    hints = "".join(f" {quote_value(b)} is another spelling of {quote_value(a)}." for a, b in pairs)
    return ValueError(f"The target label(s) {unknown} in y do not exist in the initial classes {classes}.{hints}")


def split_labels(values: Data) -> tuple[Array, list[Any]] | None:
    """Return the labels and the entries of a mapping or a pandas Series, or None for unlabeled values."""
    if isinstance(values, Mapping) or is_pandas_like_series(values):
        items = list(values.items())
        if not isinstance(values, Mapping):  # `DataFrame.value_counts` gives tuples even for one column
            items = [
                (label[0] if isinstance(label, tuple) and len(label) == 1 else label, entry) for label, entry in items
            ]
        return to_object_array([label for label, _ in items]), [entry for _, entry in items]
    return None


def match_labels(keys: Array, labels: Array, name: str) -> Array:
    """Return the index in `labels` of each of the `keys` of the parameter `name`, or -1."""
    indexer = CategoryIndex(labels).find(keys)
    if len(repeated := np.flatnonzero(np.bincount(indexer[indexer >= 0]) > 1)):
        raise ValueError(f"{name} has several entries for one label: {quote_values(keys[indexer == repeated[0]])}.")
    return indexer


def align_by_label(values: Data, labels: Array | int, name: str, subject: str) -> Data:
    """Return the entries of a mapping or a pandas Series in the order of `labels`. Other values are unchanged.

    `labels` are the names of the `subject`, or their count if they have only indices. A Series is taken by position
    if its index is the default one and does not match, or if it has names and the `subject` have none.
    """
    if type(values) is float or (labeled := split_labels(values)) is None:
        return values
    (keys, entries), expected = labeled, np.arange(labels) if isinstance(labels, int) else labels
    indexer = match_labels(keys, expected, name)
    is_found = indexer >= 0
    if not isinstance(values, Mapping) and not is_found.all() and len(keys) == len(expected):
        has_default_index = np.array_equal(get_indexer(np.arange(len(keys)), keys), np.arange(len(keys)))
        if has_default_index or (isinstance(labels, int) and not is_found.any()):
            return entries
    # An entry of 0 for an absent label has no effect: `value_counts` gives one for each unused level.
    unknown = [key for key, entry, found in zip(keys, entries, is_found, strict=True) if not found and np.any(entry)]
    missing = np.delete(expected, indexer[is_found])
    if unknown or len(missing):
        problems = [f"no entry for {quote_values(missing)}"] * bool(len(missing))
        problems += [f"an entry for the unknown {quote_values(unknown)}"] * bool(unknown)
        raise ValueError(
            f"{name} is matched to the {subject} by label, but has {' and '.join(problems)}. "
            f"The {subject} are {quote_values(expected)}."
        )
    return [entries[index] for index in np.flatnonzero(is_found)[indexer[is_found].argsort()]]
