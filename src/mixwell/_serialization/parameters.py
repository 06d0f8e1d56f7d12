"""Encodes the objects that only parameters hold: random generators, covariance estimators and functions."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from .scalars import Tagged

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
_COVARIANCE_ESTIMATORS = (
    *("EllipticEnvelope", "EmpiricalCovariance", "GraphicalLasso", "GraphicalLassoCV"),
    *("LedoitWolf", "MinCovDet", "OAS", "ShrunkCovariance"),
)
_MAX_POOL_SIZE = 1 << 10


@dataclass(frozen=True)
class UnsavedParameter:
    """Replaces a function or another object that only code can rebuild. No prediction uses such a parameter."""

    name: str
    description: str

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            f"The parameter {self.name!r} was {self.description}, which a model file cannot store. "
            f"Call set_params({self.name}=...) before fitting."
        )

    fit = __call__


def encode_parameter_object(value: Any) -> Tagged | None:
    value_type = type(value)
    if value_type is UnsavedParameter:
        return "unsaved", [value.name, value.description]
    if value_type is np.random.RandomState and (state := value.get_state(False))["bit_generator"] in _BIT_GENERATORS:
        return "random_state", state
    if value_type is np.random.Generator and (state := value.bit_generator.state)["bit_generator"] in _BIT_GENERATORS:
        return "generator", [state, getattr(value.bit_generator.seed_seq, "state", None)]
    if value_type.__module__.startswith("sklearn.covariance.") and value_type.__name__ in _COVARIANCE_ESTIMATORS:
        return "covariance_estimator", [value_type.__name__, value.get_params(deep=False)]
    return None


def _create_bit_generator(state: dict[str, Any], seed_state: dict[str, Any] | None = None) -> Any:
    # NumPy does not check the positions in a generator's buffers, and would read outside them.
    is_valid = 0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4
    if state["bit_generator"] not in _BIT_GENERATORS or not is_valid:
        raise ValueError("a random generator has an invalid state")
    if seed_state is not None and seed_state["pool_size"] > _MAX_POOL_SIZE:
        raise ValueError(f"a random generator's pool_size exceeds {_MAX_POOL_SIZE}")
    seed = 0 if seed_state is None else np.random.SeedSequence(**seed_state)
    bit_generator = getattr(np.random, state["bit_generator"])(seed)
    bit_generator.state = state
    return bit_generator


def _decode_random_state(state: Any) -> np.random.RandomState:
    random_state = np.random.RandomState(_create_bit_generator(state))
    random_state.set_state(state)  # it also has a cached normal deviate
    return random_state


def _decode_covariance_estimator(name: str, parameters: dict[str, Any]) -> Any:
    if name not in _COVARIANCE_ESTIMATORS:
        raise ValueError(f"{name!r} is not one of scikit-learn's covariance estimators")
    return getattr(importlib.import_module("sklearn.covariance"), name)(**parameters)


PARAMETER_DECODERS: dict[str, Callable[[Any], Any]] = {
    "unsaved": lambda payload: UnsavedParameter(*payload),
    "random_state": _decode_random_state,
    "generator": lambda payload: np.random.Generator(_create_bit_generator(*payload)),
    "covariance_estimator": lambda payload: _decode_covariance_estimator(*payload),
}
