"""The fitted state of NaiveBayes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from .._base.classifier import Fields, check_finite_attributes
from .._data.columns import ColumnReader
from .._data.in_memory import InMemoryDataset
from .._data.opening import retry_allowing_nan
from .._kernels import Output
from .._stats.families.gaussian import create_diagonal_gaussians
from .._stats.families.schema import FAMILIES, Families, Schema, find_columns
from .._stats.gaussians import Gaussians
from .._stats.scoring import Term, create_gaussian_term
from .._stats.tables import EncodedTable, TableModel
from .._typing import Array
from ._categorical_state import CategoricalState
from ._gaussian import check_normal_attributes


@dataclass(frozen=True, kw_only=True, eq=False)
class NaiveBayesState(CategoricalState):
    theta: Array
    var: Array
    rates: Array
    bernoulli_prob: Array | None = None
    lognormal_theta: Array | None = None
    lognormal_var: Array | None = None
    multinomial_prob: Array | None = None
    pseudocount: float | None = None  # the value of alpha in the fit

    shapes: ClassVar = CategoricalState.shapes | {"theta": "kg", "var": "kg", "rates": "kp", "statistics.families": "d"}

    @property
    def is_resumable(self) -> bool:
        return self.statistics is not None and self.statistics.moments is not None

    @property
    def column_families(self) -> Families:
        assert self.statistics is not None
        return self.statistics.families or []

    @property
    def families(self) -> dict[Any, str]:
        keys = range(self.n_features_in) if self.feature_names_in is None else self.feature_names_in
        return {key: family or "gaussian" for key, family in zip(keys, self.column_families, strict=True)}

    @cached_property
    def columns_by_family(self) -> dict[str, list[int]]:
        return {family: find_columns(self.column_families, family) for family in FAMILIES}

    @property
    def categorical_columns(self) -> Sequence[int]:
        return self.columns_by_family["categorical"]

    @cached_property
    def gaussians(self) -> Gaussians:
        return create_diagonal_gaussians(np.zeros(len(self.classes)), self.theta, self.var)

    @cached_property
    def table_model(self) -> TableModel:
        """The columns that are neither Gaussian nor categorical. Those two have kernels that suit few classes."""
        schema = Schema([None if name in ("gaussian", "categorical") else name for name in self.column_families], [])
        return TableModel(schema, schema.from_fields(np.ones(len(self.classes)), self))

    def score(self, dataset: ColumnReader, output: Output) -> Array:
        terms: list[Term] = []
        if self.categorical_columns:
            rows, term = self.create_category_term(dataset)
            terms.append(term)
        if (model := self.table_model).schema.families:
            table = EncodedTable.from_reader(model.schema, dataset)
            rows = table.datasets[0]
            terms.append(model.create_term(table, output))
        if indices := self.columns_by_family["gaussian"]:

            def score_all_terms(numbers: InMemoryDataset) -> Array:
                return self.score_terms(
                    numbers, [*terms, create_gaussian_term(numbers, self.gaussians, output)], output
                )

            return retry_allowing_nan(score_all_terms, dataset.read_numbers(indices))
        if not terms:  # no column has had a value yet
            rows = dataset.create_dataset([np.broadcast_to(0, dataset.n_rows)], [0])
            terms.append(lambda start, stop: np.zeros((stop - start, len(self.classes))))
        return self.score_terms(rows, terms, output)

    def apply_edits(self, edits: Fields) -> Self:
        if edits.keys() & {"rates", "bernoulli_prob", "multinomial_prob"}:
            edits = edits | {"has_zero_probabilities": True}
        return super().apply_edits(edits)

    def validate(self) -> None:
        super().validate()
        check_normal_attributes(self.theta, self.var)
        check_finite_attributes(rates_=self.rates)
        if self.rates.min(initial=0) < 0:
            raise ValueError("rates_ must be non-negative.")
        for name, values, family in [("theta_", self.theta, "gaussian"), ("rates_", self.rates, "poisson")]:
            if values.shape[1] != (expected := len(self.columns_by_family[family])):
                raise ValueError(f"{name} has {values.shape[1]} column(s), but X has {expected} {family} column(s).")
        _ = self.table_model  # deriving it validates the attributes of its families
