"""The base of the classifiers with categorical columns: checks of the categories, and `partial_fit` in linear time."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
from sklearn.base import clone

from .._data.columns import ColumnReader
from .._data.dataset import Dataset
from .._data.errors import describe_column
from .._data.lookup import NO_CATEGORIES, CategoryIndex, Spellings, may_have_spellings, report_near_duplicates
from .._data.measurements import MAX_NUMERIC_LEVELS, check_not_measurements
from .._stats.classes import ClassSummary
from .._stats.counts import Counts, check_count_memory, merge_category_counts
from .._typing import Array
from ._base import DirichletModel
from ._categorical_state import CategoricalState

_MIN_DEFERRED_ENTRIES = 512  # a smaller count matrix is merged and smoothed in about the time of a call's overhead
_CATEGORY_FIELDS = {"statistics", "alpha", "category_log_prob", "has_zero_probabilities"}

type Batches = tuple[Counts, Batches] | None  # a linked list, newest first


@dataclass(frozen=True, slots=True)
class PendingCounts:
    """Merged counts, and the batches that have not been added to them."""

    merged: Counts
    lookups: list[CategoryIndex]  # of the merged categories
    spellings: list[Spellings]  # of the batches' new categories. Only warnings depend on them, so they are mutable.
    batches: Batches = None
    batch_entry_count: int = 0

    @classmethod
    def from_counts(cls, counts: Counts) -> PendingCounts:
        categories = counts.get_categories()
        return cls(counts, [*map(CategoryIndex, categories)], [{} for _ in categories])

    def append(self, counts: Counts) -> PendingCounts:
        entry_count = self.batch_entry_count + max(1, len(counts.matrix))
        check_count_memory(len(self.merged.matrix) + entry_count, counts.matrix.shape[1])
        return replace(self, batches=(counts, self.batches), batch_entry_count=entry_count)

    def record_spellings(self, counts: Counts, feature_names: Array | None) -> None:
        """Add a batch's new categories to `spellings`, and report those that are near-duplicates."""
        additions = []
        for index, values in enumerate(counts.get_categories()):
            if may_have_spellings(self.lookups[index].categories):
                pairs, entries = self.lookups[index].find_near_duplicates(values, self.spellings[index])
                report_near_duplicates(f"In X, {describe_column(feature_names, index)}", pairs)
                additions.append((self.spellings[index], entries))
        for spellings, entries in additions:  # after all warnings, which may be errors
            spellings |= entries

    def merge(self) -> Counts:
        operands, node = [], self.batches
        while node is not None:
            counts, node = node
            operands.append(counts)
        return merge_category_counts([self.merged, *reversed(operands)])


class DeferredState:
    """Stands for a `CategoricalState` between `partial_fit` calls, and computes it when a method first needs it.

    It has the fields that do not depend on the categories. Reading any other member reads that of the computed state.
    """

    is_resumable = True

    def __init__(self, latest: CategoricalState, pending: PendingCounts, template: CategoricalModel[Any]) -> None:
        """`latest` is up to date except for its counts. `template` has the parameters of the last call."""
        vars(self).update(
            {name: value for name, value in latest.__getstate__().items() if name not in _CATEGORY_FIELDS}
        )
        assert latest.statistics is not None
        statistics = replace(latest.statistics, counts=None)
        self.summary = ClassSummary(latest.classes, latest.n_features_in, latest.feature_names_in, statistics)
        self.class_count, self.column_families = statistics.weight_sum, statistics.families or []
        self.pending, self.entry_count, self._template = pending, len(pending.merged.matrix), template

    @cached_property
    def computed(self) -> Any:
        return self._template._estimate_state(_replace_counts(self.summary, self.pending.merge()), None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.computed, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self.computed),), self.computed.__getstate__()


def _replace_counts(summary: ClassSummary, counts: Counts | None) -> ClassSummary:
    return replace(summary, statistics=replace(summary.statistics, counts=counts))


def _find_grown_columns(summary: ClassSummary, known: Counts | None) -> list[tuple[int, Array, Array]]:
    """Return the index, the categories and the known categories of each column with new values other than integers."""
    columns = []
    for index, values in enumerate(summary.statistics.get_counts().get_categories()):
        if values.dtype.kind not in "iub":
            known_values = NO_CATEGORIES.categories if known is None else known.get_categories()[index]
            columns += [(index, values, known_values)] * (len(values) != len(known_values))
    return columns


class CategoricalModel[State: CategoricalState](DirichletModel[State]):
    """Batches are merged when they have as many entries as the model, so the merges of a stream take linear time."""

    _converter = ColumnReader
    _allow_nan, _trial_value = True, np.nan

    def _find_inferred_columns(self, dataset: Dataset) -> dict[int, str]:
        """Return the columns that no parameter declares, each with the advice on how to declare it categorical."""
        raise NotImplementedError

    def _has_declared_categories(self) -> bool:
        return False

    def _can_defer(self) -> bool:
        """Whether the counts of one batch suffice to validate the parameters."""
        return True

    def _find_state(self) -> State | None:
        state = super()._find_state()
        return cast(State, state.computed) if isinstance(state, DeferredState) else state

    def _find_resumed_state(self) -> State | None:
        state = super()._find_state()
        return cast(State, vars(state).get("computed", state)) if isinstance(state, DeferredState) else state

    def _check_summary(self, summary: ClassSummary, dataset: Dataset, previous: State | None) -> None:
        super()._check_summary(summary, dataset, previous)
        known = None if previous is None else previous.get_counts()
        for index, values, known_values in _find_grown_columns(summary, known):
            if may_have_spellings(values) and not self._has_declared_categories():
                pairs = CategoryIndex(known_values).find_near_duplicates(values, {})[0]
                report_near_duplicates(f"In X, {describe_column(summary.feature_names, index)}", pairs)
        if known is not None:
            self._check_merged_values(summary, dataset, known)

    def _check_merged_values(self, summary: ClassSummary, dataset: Dataset, known: Counts) -> None:
        """Reject measurements that arrive in batches too small to show it."""
        if isinstance(dataset, ColumnReader) and (columns := _find_grown_columns(summary, known)):
            inferred, weight_sum = self._find_inferred_columns(dataset), summary.statistics.weight_sum.sum()
            for index, values, _ in columns:
                if len(values) > MAX_NUMERIC_LEVELS and index in inferred and not dataset.is_categorical(index):
                    check_not_measurements(values, weight_sum, dataset.describe_column(index), inferred[index])

    def _add_batch(self, dataset: Dataset, classes: Array, previous: State | None) -> State:
        if (deferred := self._defer_state(dataset, previous)) is None:
            return super()._add_batch(dataset, classes, self._find_state())
        batch = self._summarize_batch(dataset, classes, cast(State, deferred))
        counts = batch.statistics.get_counts()
        pairs = zip(counts.get_categories(), deferred.pending.merged.get_categories(), strict=True)
        if any(may_have_spellings(values) and not may_have_spellings(known) for values, known in pairs):
            return super()._add_batch(dataset, classes, self._find_state())  # `spellings` lacks the earlier numbers
        summary, pending = deferred.summary.merge(_replace_counts(batch, None)), deferred.pending.append(counts)
        state: State | DeferredState
        if pending.batch_entry_count < deferred.entry_count:
            state = DeferredState(self._estimate_state(_replace_counts(summary, counts), None), pending, clone(self))
        else:
            summary = _replace_counts(summary, pending.merge())
            self._check_merged_values(summary, dataset, pending.merged)
            state = self._estimate_state(summary, None)
        pending.record_spellings(counts, summary.feature_names)
        return cast(State, state)

    def _defer_state(self, dataset: Dataset, previous: State | None) -> DeferredState | None:
        """Return `previous` as a state that takes a batch without a merge, or None if merging is cheap or required."""
        if previous is None or not isinstance(dataset, ColumnReader):
            return None
        if isinstance(previous, DeferredState):
            return previous if self._can_defer() else None
        if len((counts := previous.get_counts()).matrix) < _MIN_DEFERRED_ENTRIES or not self._can_defer():
            return None
        return DeferredState(previous, PendingCounts.from_counts(counts), self)
