"""The immutable result of a fit."""

import operator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from .._typing import Array


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedState:
    """Everything that an estimator's methods need: its parameters, and the statistics that `partial_fit` resumes from.

    The field names are the keys of the model file. Nothing modifies a state or its arrays, so packed copies and other
    derived values can be a `functools.cached_property`: they are never stale, saved or pickled.
    """

    n_features_in: int
    feature_names_in: Array | None = None

    # From a field, or a dotted path into one, to a letter for each axis. "d" is n_features_in, equal letters must have
    # equal sizes, and a final "?" allows None.
    shapes: ClassVar[dict[str, str]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def feature_indices(self) -> dict[str, int]:
        return index_feature_names(self.feature_names_in)

    def get_shapes(self) -> dict[str, str]:
        return self.shapes

    def apply_edits(self, edits: dict[str, Any]) -> Self:
        """Return the state in which the fitted attributes in `edits` have new values, and all others agree with them.

        The keys are the names of the attributes without the trailing underscore.
        """
        return replace(self, **edits)

    def strip_for_prediction(self) -> Self:
        """Return the state without large fields that no prediction reads, to send to other processes."""
        return self

    def validate(self) -> None:
        """Raise ValueError if the fields of a loaded or edited state are inconsistent."""
        sizes = {"d": operator.index(self.n_features_in)}
        for path, spec in (self.get_shapes() | {"feature_names_in": "d?"}).items():
            value: Any = self
            for name in path.split("."):
                value = None if value is None else getattr(value, name)
            if value is not None or not spec.endswith("?"):
                _check_field(path if "." in path else f"{path}_", value, spec.removesuffix("?"), sizes)
        if self.feature_names_in is not None and not all(isinstance(name, str) for name in self.feature_names_in):
            raise ValueError("feature_names_in_ must hold strings.")


def index_feature_names(names: Array | None) -> dict[str, int]:
    return {} if names is None else {name: index for index, name in enumerate(names.tolist())}


def _check_field(name: str, value: Any, axes: str, sizes: dict[str, int]) -> None:
    """Axes that are not yet in `sizes` are added to it."""
    if value is None:
        raise ValueError(f"{name} is missing.")
    shape = (len(value),) if isinstance(value, dict | list) else np.shape(value)
    if len(shape) != len(axes):
        raise ValueError(f"{name} has shape {shape}, but must have {len(axes)} dimension(s).")
    expected = tuple(sizes.setdefault(axis, size) for axis, size in zip(axes, shape, strict=True))
    if shape != expected:
        raise ValueError(f"{name} has shape {shape}, but the other fitted attributes require {expected}.")
    if 0 in (sizes["d"], sizes.get("k")):
        raise ValueError(f"{name} has shape {shape}, but a model needs at least one feature and one component.")
    if isinstance(value, np.ndarray) and value.dtype.kind == "f" and np.isnan(value).any():
        raise ValueError(f"{name} contains NaN.")
