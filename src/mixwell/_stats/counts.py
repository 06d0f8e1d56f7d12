"""Count matrices by class, and the log probabilities that smoothing them gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy.special import betaln, gammaln

from .._data.categories import EncodedColumn, ExactIndex, sort_distinct, union_categories
from .._data.in_memory import InMemoryDataset
from .._data.memory import check_memory
from .._kernels import Features
from .._parallel.executor import Block, BlockExecutor
from .._parallel.ranges import run_parallel_ranges
from .._typing import Array, Floats
from .moments import reindex_with_zeros

_TILE_VALUES = 1 << 15
_MIN_SCALAR_ENTRIES = 64  # comparing fewer pseudocounts takes longer than broadcasting them


@dataclass(frozen=True, slots=True)
class Counts:
    """Weighted counts. An entry is a feature or, with `categories`, one category of one feature."""

    matrix: Floats  # entries x classes
    categories: list[Array] | None = None  # of each feature, in the order of the entries

    def get_categories(self) -> list[Array]:
        assert self.categories is not None
        return self.categories

    def reindex(self, indexer: Array, n_classes: int) -> Counts:
        """Move class i to index `indexer[i]` of `n_classes`. The other classes are empty."""
        return replace(self, matrix=reindex_with_zeros(self.matrix, indexer, n_classes, axis=1))

    def select_groups(self, indices: Array) -> Counts:
        return replace(self, matrix=self.matrix[:, indices])

    def merge_groups(self) -> Counts:
        return replace(self, matrix=self.matrix.sum(axis=1, keepdims=True))

    def scale_weights(self, factor: float) -> Counts:
        return replace(self, matrix=self.matrix * factor)

    def merge(self, other: Counts) -> Counts:
        if self.categories is None or other.categories is None:
            return Counts(self.matrix + other.matrix)
        pairs = zip(self.categories, other.categories, strict=True)
        if all(left is right or np.array_equal(left, right) for left, right in pairs):
            return Counts(self.matrix + other.matrix, self.categories)
        return merge_category_counts([self, other])


@dataclass(frozen=True, slots=True, kw_only=True)
class CompactCounts(Counts):
    """Counts that list only the codes that occur. Merging adds the others."""

    code_counts: list[int]  # for each feature, the size of its range of codes, or 0 if it holds labels


def merge_category_counts(operands: Sequence[Counts]) -> Counts:
    """Add the operands in their order, in a time that is linear in their total size."""
    all_values = list(zip(*(each.get_categories() for each in operands), strict=True))
    all_counts = list(zip(*(split_by_feature(each.matrix, each.get_categories()) for each in operands), strict=True))
    code_counts = [each.code_counts for each in operands if isinstance(each, CompactCounts)]
    max_code_counts = np.max(code_counts or [[0] * len(all_values)], axis=0)
    categories = [*map(_merge_categories, all_values, all_counts, max_code_counts.tolist(), strict=True)]
    check_count_memory(n_entries := sum(map(len, categories)), n_classes := operands[0].matrix.shape[1])
    matrix = np.zeros((n_entries, n_classes))
    for target, union, *feature in zip(
        split_by_feature(matrix, categories), categories, all_values, all_counts, strict=True
    ):
        index = ExactIndex(union)
        for values, counts in zip(*feature, strict=True):
            if values is union:
                target += counts
            else:
                indexer = index.find_exact(values)
                target[indexer[indexer >= 0]] += counts[indexer >= 0]
    return Counts(matrix, categories)


def _merge_categories(operands: Sequence[Array], counts: Sequence[Floats], code_count: int) -> Array:
    union = _union_all([*operands, np.arange(code_count)] if code_count else operands)
    if union.dtype.kind == "f" and {each.dtype.kind for each in operands} == {"i", "f"} and (union % 1).any():
        # An operand read integers as codes from 0, but fractions show that they are labels: drop the unseen codes.
        return _union_all([values[each.any(axis=1)] for values, each in zip(operands, counts, strict=True)])
    return union


def _union_all(operands: Sequence[Array]) -> Array:
    by_dtype: dict[np.dtype[Any], list[Array]] = {}
    for values in operands[1:]:
        if values is not operands[0]:
            by_dtype.setdefault(values.dtype, []).append(values)
    groups = (group[0] if len(group) == 1 else sort_distinct(np.concatenate(group)) for group in by_dtype.values())
    return reduce(union_categories, groups, operands[0])


def split_by_feature(matrix: Floats, categories: list[Array]) -> list[Floats]:
    """Return a view of each feature's entries of `matrix`."""
    return [matrix[start:stop] for start, stop in pairwise(accumulate(map(len, categories), initial=0))]


def check_count_memory(n_entries: float, n_classes: int) -> None:
    subject = f"Counts of {n_entries:,.0f} features or categories in {n_classes:,} classes"
    check_memory(32.0 * n_entries * n_classes, subject, "Use fewer of either.")


def create_features(dataset: InMemoryDataset, threshold: float | None = None) -> Features:
    """`threshold` is rounded to the dtype of the data, so that float32(0.1) does not exceed a threshold of 0.1."""
    if threshold is None:
        return Features(dataset.n_features)
    with np.errstate(over="ignore"):
        return Features(dataset.n_features, float(dataset.dtype.type(threshold)))


def accumulate_counts(dataset: InMemoryDataset, features: Features, labels: EncodedColumn, input_name: str) -> Floats:
    """Return the count matrix, entries x classes, from one pass that also validates the values."""
    n_entries, n_classes = features.n_entries, len(labels.values)
    check_count_memory(n_entries, n_classes)
    is_indexed, has_negatives = features.is_indexed(dataset.read(0, 1)), []
    zeros = np.zeros((n_entries, n_classes) if is_indexed else (n_classes, n_entries))

    def count_block(block: Block, matrix: Floats) -> None:
        has_negatives.append(features.count(block.read(), labels.codes[block.span], matrix))

    if not n_entries:
        return zeros
    executor = BlockExecutor(dataset, 10 + dataset.values_per_row * (4 if is_indexed else 1))
    matrix = executor.reduce(count_block, zeros, 4 * n_classes * n_entries / max(1, dataset.values_per_row))
    if any(has_negatives):
        dataset.check_non_negative(input_name)
    with np.errstate(over="ignore", invalid="ignore"):
        if not np.isfinite(matrix.sum()):
            dataset.raise_non_finite_error()
    return matrix if is_indexed else np.ascontiguousarray(matrix.T)


def run_entry_tiles(function: Callable[[slice], object], matrix: Floats, n_threads: int | None) -> None:
    """Call `function` on cache-sized slices of the entries of `matrix`, in parallel."""
    step = max(1, _TILE_VALUES // matrix.shape[1])

    def run_range(first: int, last: int) -> None:
        for start in range(first, last, step):
            function(slice(start, min(start + step, last)))

    run_parallel_ranges(run_range, len(matrix), 20 * matrix.shape[1], n_threads, unit=step)


def select_pseudocounts(pseudocounts: Floats, entries: slice) -> Floats:
    """Return them as a column, or as a scalar if they are equal, which NumPy adds much faster."""
    selected = pseudocounts[entries]
    return (
        selected[0, ...]
        if len(selected) > _MIN_SCALAR_ENTRIES and (selected == selected[0]).all()
        else selected[:, None]
    )


def convert_to_log_probabilities(smoothed: Floats, totals: Floats, n_outcomes: Array | int, may_be_empty: bool) -> None:
    """Replace `smoothed` by log(smoothed / totals). With `may_be_empty`, a total of 0 gives a uniform distribution."""
    with np.errstate(divide="ignore", invalid="ignore"):
        np.log(np.divide(smoothed, totals, out=smoothed), out=smoothed)
    if may_be_empty and not totals.all():
        np.copyto(smoothed, -np.log(n_outcomes), where=totals == 0)


def mask_zero_probabilities(log_probabilities: Floats) -> tuple[Floats, Floats]:
    """Return the logs with -inf replaced by 0, and a float mask of those entries, so that 0 * log(0) can be 0."""
    zero_probability_mask = np.isneginf(log_probabilities)
    return np.where(zero_probability_mask, 0, log_probabilities), zero_probability_mask.astype(np.float64)


def log_rising_factorial(start: Any, count: Any) -> Floats:
    """Return log(start (start + 1) ... (start + count - 1)), in a form that stays accurate for a large `start`."""
    positive_count = np.where(count > 0, count, 1)
    return np.where(count > 0, gammaln(positive_count) - betaln(start, positive_count), 0)
