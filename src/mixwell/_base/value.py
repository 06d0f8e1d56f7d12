"""The base of distributions and priors: frozen dataclasses whose fields are validated numbers or arrays."""

from dataclasses import fields
from typing import Any

import numpy as np

from .parameters import check_array_parameter, check_positive


class Value:
    """Compares and hashes by field values. Each `_validate_` method also converts its field to float64."""

    def _set_field(self, name: str, value: Any) -> None:
        if isinstance(value, np.ndarray):
            value.flags.writeable = False
        object.__setattr__(self, name, value)

    def _validate_positive(self, *names: str) -> None:
        for name in names:
            check_positive(name, getattr(self, name))
            self._set_field(name, float(getattr(self, name)))

    def _validate_finite(self, name: str, shape: tuple[int, ...] = ()) -> None:
        array = check_array_parameter(name, getattr(self, name), shape)
        self._set_field(name, array if shape else float(array))

    def _validate_vector(self, name: str) -> int:
        """Return the length of the vector."""
        shape = np.shape(getattr(self, name))
        if len(shape) != 1 or not shape[0]:
            raise ValueError(f"The parameter {name!r} should be a vector of numbers, but has shape {shape}.")
        self._validate_finite(name, shape)
        return shape[0]

    def _get_fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.compare}  # type: ignore[arg-type]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and all(
            np.array_equal(value, getattr(other, name)) for name, value in self._get_fields().items()
        )

    def __hash__(self) -> int:
        return hash(tuple(tuple(np.ravel(value).tolist()) for value in self._get_fields().values()))
