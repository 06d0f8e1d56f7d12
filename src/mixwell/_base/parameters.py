"""Checks of constructor and method parameters. Each error names the parameter and its valid values.

`also` lists the strings, or None, that a parameter accepts in addition to its main type.
"""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._data.conversion import convert_floats
from .._typing import Floats, Seed


class InvalidParameterError(ValueError, TypeError):
    """Both a ValueError and a TypeError, as in scikit-learn."""


def make_parameter_error(name: str, value: Any, expected: str, also: Collection[Any] = ()) -> InvalidParameterError:
    choices = " or ".join([expected, *map(repr, also)])
    return InvalidParameterError(f"The {name!r} parameter must be {choices}. Got {value!r} instead.")


def _is_option(value: Any, options: Collection[Any]) -> bool:
    return (value is None or isinstance(value, str)) and value in options


def check_integer(name: str, value: Any, minimum: int, also: Collection[Any] = ()) -> None:
    if not ((type(value) is int or isinstance(value, Integral)) and int(value) >= minimum) and not _is_option(
        value, also
    ):
        raise make_parameter_error(name, value, f"an integer of at least {minimum}", also)


def check_number(name: str, value: Any, also: Collection[Any] = (), maximum: float = math.inf) -> None:
    is_number = type(value) is float or isinstance(value, Real)
    if not (is_number and 0 <= value <= maximum and value < math.inf) and not _is_option(value, also):
        expected = "a finite number of at least 0" if maximum == math.inf else f"a number from 0 to {maximum:g}"
        raise make_parameter_error(name, value, expected, also)


def check_positive(name: str, value: Any, also: Collection[Any] = ()) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < math.inf) and not _is_option(value, also):
        raise make_parameter_error(name, value, "a finite number above 0", also)


def check_option(name: str, value: Any, options: Collection[Any]) -> None:
    if not _is_option(value, options):
        raise make_parameter_error(name, value, f"one of {', '.join(map(repr, options))}")


def check_flag(name: str, value: Any, also: Collection[Any] = ()) -> None:
    if not isinstance(value, bool | np.bool_) and not _is_option(value, also):
        raise make_parameter_error(name, value, "True or False", also)


def check_array_parameter(name: str, value: Any, shape: tuple[int, ...]) -> Floats:
    """Return a float64 copy of `value`, which must be finite and have `shape`."""
    array = convert_floats(value, name)
    if array.shape != shape:
        raise ValueError(f"The parameter {name!r} should have the shape of {shape}, but got {array.shape}.")
    return array.copy()


def create_generator(random_state: Seed) -> np.random.Generator:
    """None draws a seed from NumPy's global state, and a RandomState is advanced, as in scikit-learn."""
    if random_state is None:
        random_state = int(np.random.randint(2**63, dtype=np.int64))  # noqa: NPY002
    elif isinstance(random_state, np.random.RandomState):
        random_state = int(random_state.randint(2**63, dtype=np.int64))
    elif not isinstance(random_state, np.random.Generator) and not (
        isinstance(random_state, int | np.integer) and random_state >= 0
    ):
        raise make_parameter_error(
            "random_state", random_state, "an integer of at least 0, a RandomState, a Generator", [None]
        )
    return np.random.default_rng(random_state)
