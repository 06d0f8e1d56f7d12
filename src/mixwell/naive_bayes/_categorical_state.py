"""The fitted state of classifiers with categorical columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from .._base.classifier import Fields, check_distinct, check_log_attributes
from .._data.columns import ColumnReader
from .._data.in_memory import InMemoryDataset
from .._kernels import Output
from .._stats.counts import Counts, split_by_feature
from .._stats.families.categorical import CategoryEncoder, stack_features
from .._stats.linear import create_linear_term
from .._stats.scoring import Term
from .._typing import Array, Floats
from ._base import DirichletState


@dataclass(frozen=True, kw_only=True, eq=False)
class CategoricalState(DirichletState):
    """The categories are those of `statistics.counts`, which has a list of them for every column of X."""

    category_log_prob: Floats  # in the layout of the count matrix

    shapes: ClassVar = DirichletState.shapes | {
        "category_log_prob": "ek",
        "alpha": "e?",
        "statistics.counts.matrix": "ek",
        "statistics.counts.categories": "d",
    }

    @property
    def categorical_columns(self) -> Sequence[int]:
        return range(self.n_features_in)

    @cached_property
    def categories(self) -> list[Array]:
        categories = self.get_counts().get_categories()
        return [categories[index] for index in self.categorical_columns]

    @property
    def n_categories(self) -> Array:
        return np.array([*map(len, self.categories)], np.int64)

    @cached_property
    def entry_offsets(self) -> Array:
        """The first entry of each categorical column in the count matrix, and then the entry count."""
        return np.concatenate([[0], self.n_categories.cumsum()])

    @property
    def category_count(self) -> list[Floats]:
        return [counts.T for counts in split_by_feature(self.get_counts().matrix, self.categories)]

    @property
    def feature_log_prob(self) -> list[Floats]:
        return [logs.T for logs in split_by_feature(self.category_log_prob, self.categories)]

    @cached_property
    def category_encoder(self) -> CategoryEncoder:
        return CategoryEncoder(self.categorical_columns, self.categories)

    def create_category_term(self, reader: ColumnReader) -> tuple[InMemoryDataset, Term]:
        """Also return the codes that the term reads."""
        codes = self.category_encoder.read_codes(reader)
        return codes, create_linear_term(codes, self.category_encoder.features, self.category_log_prob)

    def score(self, dataset: ColumnReader, output: Output) -> Array:
        codes, term = self.create_category_term(dataset)
        return self.score_terms(codes, [term], output)

    def apply_edits(self, edits: Fields) -> Self:
        edits = dict(edits)
        if "categories" in edits:
            assert self.statistics is not None
            edits["statistics"] = replace(
                self.statistics, counts=self._rename_categories(edits.pop("categories") or [])
            )
        if "feature_log_prob" in edits:
            matrices = edits.pop("feature_log_prob") or []
            logs = stack_features("feature_log_prob_", matrices, self.categories, len(self.classes))
            edits["category_log_prob"] = logs
            if np.isneginf(logs).any():
                edits["has_zero_probabilities"] = True
        return super().apply_edits(edits)

    def _rename_categories(self, renamed: list[Array]) -> Counts:
        actual, expected = [each.shape for each in renamed], [each.shape for each in self.categories]
        if actual != expected:
            raise ValueError(f"categories_ has the shapes {actual}, but the counts require {expected}.")
        categories = list(self.get_counts().get_categories())
        for index, values in zip(self.categorical_columns, renamed, strict=True):
            check_distinct(f"The categories of feature {index}", values)
            categories[index] = values
        return Counts(self.get_counts().matrix, categories)

    def strip_for_prediction(self) -> Self:
        return self

    def validate(self) -> None:
        super().validate()
        check_log_attributes(feature_log_prob_=self.category_log_prob)
        if self.n_categories.sum() != len(self.category_log_prob):
            raise ValueError("feature_log_prob_ must have a column for each value in categories_.")
