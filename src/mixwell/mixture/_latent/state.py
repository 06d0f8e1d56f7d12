"""The fitted state of a latent class mixture."""

import math
import operator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from ..._base.classifier import check_distinct
from ..._base.state import FittedState
from ..._stats.counts import Counts
from ..._stats.families.multinomial import MultinomialFamily
from ..._stats.families.schema import FAMILIES, Schema
from ..._stats.tables import Statistics, TableModel
from ..._typing import Array, Floats
from .._state import check_weights_attribute

PARAMETER_FIELDS = ("weights", *(name for family in FAMILIES.values() for name in family.fields))


@dataclass(frozen=True, kw_only=True, eq=False)
class LatentState(FittedState):
    column_families: list[str]
    categories: list[Array]
    requested_n_components: int  # the value of n_components in the fit; an edit may add or drop components
    frame_library: str | None  # the module whose data frame X was
    multinomial_total: float  # the mean of a row's multinomial counts

    weights: Array
    theta: Array
    var: Array
    feature_log_prob: list[Array]
    bernoulli_prob: Array
    rates: Array
    lognormal_theta: Array
    lognormal_var: Array
    multinomial_prob: Array

    converged: bool = True
    n_iter: int = 0
    history: Floats = field(default_factory=lambda: np.empty(0))
    lower_bounds: list[float] = field(default_factory=list)
    lower_bound: float = -math.inf
    has_prior: bool = False  # whether the objective in `history` includes a prior

    # What `partial_fit` resumes from. If `statistics` is None, those that the parameters imply are used.
    statistics: Statistics | None
    total_weight: float
    n_rows_seen: int
    resolutions: dict[str, Floats]

    shapes: ClassVar = {"weights": "k", "column_families": "d", "history": "h"} | dict.fromkeys(
        ["lower_bound", "n_iter", "multinomial_total", "total_weight", "n_rows_seen"], ""
    )

    @cached_property
    def schema(self) -> Schema:
        schema = Schema(self.column_families, self.categories)
        for family in schema.families:
            if isinstance(family, MultinomialFamily):
                family.mean_total = self.multinomial_total
        return schema

    @cached_property
    def model(self) -> TableModel:
        return TableModel(self.schema, self.schema.from_fields(self.weights, self))

    @property
    def families(self) -> dict[Any, str]:
        keys = range(self.n_features_in) if self.feature_names_in is None else self.feature_names_in
        return dict(zip(keys, self.column_families, strict=True))

    @property
    def n_parameters(self) -> int:
        return self.schema.count_parameters(len(self.weights))

    @property
    def objective_name(self) -> str:
        return "log posterior" if self.has_prior else "log-likelihood"

    def get_statistics(self) -> Statistics:
        weight_sum = self.total_weight * self.weights
        return self.statistics or {
            family.name: family.compute_implied_statistics(values, weight_sum)
            for family, values in self.schema.iter_values(self.model.values)
        }

    def strip_for_prediction(self) -> Self:
        return replace(self, statistics=None)

    def apply_edits(self, edits: dict[str, Any]) -> Self:
        if not edits.keys() & {*PARAMETER_FIELDS, "categories"}:
            return replace(self, **edits)
        if missing := [name for name, value in edits.items() if value is None and name != "feature_names_in"]:
            raise ValueError(f"{missing[0]}_ is missing.")
        check_weights_attribute(weights := edits.get("weights", self.weights))
        if abs((total := weights.sum()) - 1) > 1e-6:
            edits = edits | {"weights": weights / total}
        for name in PARAMETER_FIELDS:  # an empty attribute follows the number of components
            if isinstance(value := edits.get(name, getattr(self, name)), np.ndarray) and not value.size:
                edits = edits | {name: np.empty((weights.size, 0))}
        return replace(self, **edits, statistics=None)

    def validate(self) -> None:
        super().validate()
        operator.index(self.requested_n_components)
        check_weights_attribute(self.weights)
        if not {*self.column_families} <= FAMILIES.keys():
            raise ValueError(f"The families must be among {', '.join(FAMILIES)}.")
        if len(self.categories) != (expected := self.column_families.count("categorical")):
            raise ValueError(
                f"categories_ has {len(self.categories)} entries, but X has {expected} categorical columns."
            )
        for position, values in enumerate(self.categories):
            check_distinct(f"categories_[{position}]", values)
        for family_type in FAMILIES.values():
            for name in () if family_type.name in self.column_families else family_type.fields:
                if any(map(np.size, getattr(self, name))):
                    raise ValueError(f"{name}_ must be empty, since X has no {family_type.name} column.")
        for family, values in self.schema.iter_values(self.model.values):
            stored = self.get_statistics()[family.name]
            actual = stored.matrix.shape if isinstance(stored, Counts) else stored.mean.shape
            if actual != (values.shape if isinstance(stored, Counts) else (len(self.weights), len(family.columns))):
                raise ValueError(f"The statistics of the {family.name} columns have the invalid shape {actual}.")
