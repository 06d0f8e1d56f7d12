"""The fitted state of a variational mixture, in which the weights follow from the posterior."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from .._base.attributes import copy_floats
from .._stats.covariance.types import COVARIANCE_TYPES
from .._stats.gaussians import CachedGaussians, Gaussians
from .._typing import Array, Floats
from ._state import PARAMETER_FIELDS, Fields, MixtureState
from ._variational import (
    Concentration,
    compute_expected_log_weights,
    compute_expected_weights,
    compute_log_penalties,
    sum_following,
)

_WEIGHT_TOLERANCE = 1e-6


def copy_concentration(value: Any) -> Concentration:
    array = copy_floats(value)
    if array.ndim != 1 and (array.ndim != 2 or len(array) != 2):
        raise ValueError(f"expected one or two arrays with an entry for each component, got shape {array.shape}")
    return array if array.ndim == 1 else (array[0], array[1])


@dataclass(frozen=True, kw_only=True, eq=False)
class VariationalState(MixtureState):
    weight_concentration: Concentration
    mean_precision: Floats
    degrees_of_freedom: Any  # a scalar if the covariance is tied

    weight_concentration_prior: float | None = None
    mean_precision_prior: float | None = None
    mean_prior: Floats | None = None
    degrees_of_freedom_prior: float | None = None
    covariance_prior: Any = None

    shapes: ClassVar = MixtureState.shapes | {"mean_precision": "k"}

    @property
    def objective_name(self) -> str:
        return "lower bound"

    @cached_property
    def density(self) -> Gaussians:
        """The expected log densities in `gaussians` give the responsibilities, but integrate to less than 1."""
        gaussians, log_weights = self.gaussians, MixtureState.compute_log_weights(self)
        return CachedGaussians(gaussians.covariance_type, log_weights, gaussians.means, gaussians.precisions_cholesky)

    def compute_log_weights(self) -> Floats:
        log_weights = _evaluate_in_stick_order(compute_expected_log_weights, self.weight_concentration, self.weights)
        return log_weights + compute_log_penalties(self.mean_precision, self.degrees_of_freedom, self.n_features_in)

    def get_shapes(self) -> dict[str, str]:
        return super().get_shapes() | {
            "weight_concentration": "pk" if isinstance(self.weight_concentration, tuple) else "k",
            "degrees_of_freedom": "" if COVARIANCE_TYPES[self.covariance_type].tied else "k",
        }

    def validate(self) -> None:
        super().validate()
        _check_concentration(self.weight_concentration)
        for name, bound in {"mean_precision": 0, "degrees_of_freedom": self.n_features_in - 1}.items():
            if not np.all((getattr(self, name) > bound) & np.isfinite(getattr(self, name))):
                raise ValueError(f"{name}_ must be finite and greater than {bound}.")

    @classmethod
    def from_attributes(cls, covariance_type: str, requested_n_components: int, values: Fields) -> Self | None:
        if not {"weight_concentration", "mean_precision", "degrees_of_freedom"} <= values.keys():
            return None
        concentration = values["weight_concentration"]
        values = {"weights": _derive_weights(concentration)} | values
        if (state := super().from_attributes(covariance_type, requested_n_components, values)) is not None:
            state.validate()
            _check_agreement(concentration, state.weights)
        return state

    def apply_edits(self, edits: Fields) -> Self:
        if "weight_concentration" in edits and "weights" not in edits:
            edits = edits | {"weights": _derive_weights(edits["weight_concentration"]).astype(self.weights.dtype)}
        edited = super().apply_edits(edits)
        if not edits.keys() & PARAMETER_FIELDS:
            return edited

        # The unedited attributes of the posterior follow their components.
        indices = self.match_components(edited).indices
        per_component = ["mean_precision"] + ["degrees_of_freedom"] * (np.ndim(self.degrees_of_freedom) == 1)
        changes = {name: getattr(self, name)[indices] for name in per_component if name not in edits}
        concentration = copy_concentration(np.asarray(self.weight_concentration)[..., indices])
        if "weight_concentration" in edits and not np.array_equal(edited.weight_concentration, concentration):
            _check_agreement(concentration := edited.weight_concentration, edited.weights)
        elif not _agree(concentration, edited.weights):
            concentration = _derive_concentration(self.weight_concentration, edited.weights.astype(float))
        return replace(edited, weight_concentration=concentration, **changes)


def _evaluate_in_stick_order(function: Any, concentration: Concentration, tie_breaker: Array) -> Floats:
    """Return `function(concentration)`, such that permuting the components only permutes the result.

    Stick-breaking depends on the order. In a fitted posterior the second beta parameter never increases, and where it
    repeats, the weights decrease. So sorting recovers the order of the fit.
    """
    if not isinstance(concentration, tuple):
        return function(concentration)
    order = np.lexsort((-tie_breaker, -concentration[1]))
    return function((concentration[0][order], concentration[1][order]))[order.argsort()]


def _derive_weights(concentration: Concentration) -> Floats:
    _check_concentration(concentration)
    return _evaluate_in_stick_order(compute_expected_weights, concentration, concentration[0])


def _derive_concentration(previous: Concentration, weights: Floats) -> Concentration:
    """Return a posterior whose expected weights are `weights`, with the total count of `previous`."""
    if not isinstance(previous, tuple):
        return weights * previous.sum()
    order = np.argsort(-weights, kind="stable")
    counts = weights[order] * previous[0].sum()
    remainders = previous[1].min() + sum_following(counts)
    return counts[order.argsort()], remainders[order.argsort()]


def _agree(concentration: Concentration, weights: Array) -> bool:
    if np.shape(concentration)[-1:] != weights.shape:
        return False
    expected = _evaluate_in_stick_order(compute_expected_weights, concentration, weights)
    return bool(np.abs(expected - weights).max() <= _WEIGHT_TOLERANCE)


def _check_agreement(concentration: Concentration, weights: Array) -> None:
    _check_concentration(concentration)
    if not _agree(concentration, weights):
        raise ValueError(
            "weights_ is not the expectation of weight_concentration_. Make them agree, or assign only "
            "weight_concentration_, from which weights_ is derived."
        )


def _check_concentration(concentration: Concentration | None) -> None:
    values = np.asarray(concentration, float)
    is_valid = values.size and np.isfinite(values).all() and values.min() >= 0
    if not (is_valid and np.atleast_2d(values)[0].any() and (values.ndim == 1 or values[1].all())):
        raise ValueError("weight_concentration_ must hold finite positive numbers.")
