"""Converts models to JSON values and a list of arrays, and back."""

import math
from collections.abc import Callable, Mapping, MappingView, Sequence, Set
from dataclasses import fields
from typing import Any

import numpy as np
from scipy import sparse

from .._typing import Array
from .frames import FRAME_DECODERS, encode_columnar, encode_pandas
from .parameters import PARAMETER_DECODERS, UnsavedParameter, encode_parameter_object
from .registry import find_estimator_type, find_record_type
from .scalars import ARRAY_KINDS, SCALAR_DECODERS, Tagged, convert_to_builtin, encode_scalar

_MAX_RANGE_LENGTH = 1 << 20
_SPARSE_FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
_SPARSE_TYPES = [f"{name}_{kind}" for name in _SPARSE_FORMATS for kind in ("array", "matrix")]


class UnsupportedTypeError(TypeError):
    pass


class Encoder:
    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.unsaved: list[UnsavedParameter] = []

    def encode(self, value: Any, name: str) -> Any:
        """JSON's own types stand for themselves. Any other value is an object whose one key is its type tag."""
        value_type = type(value)
        if value is None or value_type in (bool, int, str):
            return value
        if value_type is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if value_type is list:
            return [self.encode(item, name) for item in value]
        if value_type is np.ndarray and value.dtype.kind in ARRAY_KINDS and value.dtype.itemsize:
            self.arrays.append(value)
            return {"array": len(self.arrays) - 1}
        if find_estimator_type(value_type.__name__) is value_type:
            return {"estimator": self._encode_estimator(value)}
        if find_record_type(value_type.__name__) is value_type:
            values = {field.name: getattr(value, field.name) for field in fields(value)}
            return {"record": [value_type.__name__, self._encode_fields(values)]}
        for encode_tagged in _TAGGED_ENCODERS:
            if tagged := encode_tagged(value):
                return {tagged[0]: self.encode(tagged[1], name)}
        return self.encode(_convert_to_base_type(value, name), name)

    def _encode_fields(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.encode(value, name) for name, value in values.items()}

    def _encode_estimator(self, model: Any) -> list[Any]:
        parameters = {name: self._encode_parameter(value, name) for name, value in model.get_params(False).items()}
        state = model._find_state()
        state = state and self._encode_fields(state.__getstate__())
        return [type(model).__name__, parameters, state, self._encode_fields(model._get_extra_attributes())]

    def _encode_parameter(self, value: Any, name: str) -> Any:
        array_count = len(self.arrays)
        try:
            return self.encode(value, name)
        except UnsupportedTypeError:
            del self.arrays[array_count:]
            description = f"{type(value).__name__} {getattr(value, '__qualname__', 'object')}"
            self.unsaved.append(UnsavedParameter(name, f"the {description}"))
            return self.encode(self.unsaved[-1], name)


def _encode_container(value: Any) -> Tagged | None:
    if sparse.issparse(value):  # before mappings, which include the format "dok"
        return "sparse", [type(value).__name__, value.toarray()]
    match value:
        case tuple():
            return "tuple", list(value)
        case range():
            return "range", [value.start, value.stop, value.step]
        case Mapping():
            return "dict", [[key, item] for key, item in value.items()]
        case set() | frozenset():
            return "set" if isinstance(value, set) else "frozenset", list(value)
        case np.ma.MaskedArray():
            return "masked", [np.asarray(value), np.ma.getmaskarray(value)]
        case np.ndarray() if value.dtype.kind in "OT":
            return "objects" if value.dtype.kind == "O" else "strings", [list(value.shape), list(value.flat)]
    return None


# pandas is first, since its timestamps are also datetimes.
_TAGGED_ENCODERS = (encode_pandas, encode_scalar, _encode_container, encode_parameter_object, encode_columnar)


def _convert_to_base_type(value: Any, name: str) -> Any:
    """Return an equal value of a type that has an encoding."""
    if isinstance(value, str | int | float):
        return convert_to_builtin(value)
    if isinstance(value, np.generic) or type(value) is np.ndarray:  # of a structured or third-party dtype
        return value.item() if isinstance(value, np.generic) else value.astype(object)
    if hasattr(value, "__array__") and not isinstance(value, type):
        return np.asarray(value)
    if isinstance(value, Sequence | Set | MappingView):
        return list(value)  # type: ignore[arg-type]
    raise UnsupportedTypeError(
        f"{name} is or holds a {type(value).__name__}, but a model file stores only data and mixwell's own classes. "
        "Convert such values to strings, or use pickle."
    )


def _decode_objects(payload: Any) -> Array:
    shape, items = payload
    return np.fromiter(items, object, len(items)).reshape(shape)


def _decode_range(payload: Any) -> range:
    if len(values := range(*payload)) > _MAX_RANGE_LENGTH:  # validating a field converts it to an array
        raise ValueError(f"{values} has more than {_MAX_RANGE_LENGTH:,} values")
    return values


def _decode_sparse(payload: Any) -> Any:
    if payload[0] not in _SPARSE_TYPES or not isinstance(payload[1], np.ndarray):
        raise _make_unknown_value_error(payload)
    return getattr(sparse, payload[0])(payload[1])


DECODERS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "range": _decode_range,
    "dict": dict,
    "set": set,
    "frozenset": frozenset,
    "masked": lambda payload: np.ma.MaskedArray(payload[0], payload[1]),
    "objects": _decode_objects,
    "strings": lambda payload: _decode_objects(payload).astype("T"),
    "sparse": _decode_sparse,
    **SCALAR_DECODERS,
    **FRAME_DECODERS,
    **PARAMETER_DECODERS,
}


class Decoder:
    """Reads the current format version. A migration overrides how records and estimators are built."""

    def __init__(self, read_array: Callable[[int], Array]) -> None:
        self._read_array = read_array

    def decode(self, value: Any) -> Any:
        match value:
            case None | bool() | int() | float() | str():
                return value
            case list():
                return [*map(self.decode, value)]
            case {"array": int(index)}:
                return self._read_array(index)
            case {"scalar": int(index)}:  # format version 1
                return self._read_array(index).reshape(())[()]
            case {"record": [str(name), dict(values)]}:
                return self.build_record(name, self._decode_fields(values))
            case {"estimator": [str(name), dict(parameters), dict() | None as state, *rest]}:
                if find_estimator_type(name):
                    parameters = {key: self._decode_parameter(key, item) for key, item in parameters.items()}
                    extras = self._decode_fields(rest[0] if rest else {})
                    return self.build_estimator(name, parameters, state and self._decode_fields(state), extras)
            case dict() if len(value) == 1 and (tag := next(iter(value))) in DECODERS:
                return DECODERS[tag](self.decode(value[tag]))
        raise _make_unknown_value_error(value)

    def _decode_parameter(self, name: str, value: Any) -> Any:
        if name == "n_components" and isinstance(value, dict) and "range" in value:
            return range(*value["range"])  # of any length, since only a fit reads a search's grid
        return self.decode(value)

    def _decode_fields(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.decode(value) for name, value in values.items()}

    def build_record(self, name: str, values: dict[str, Any]) -> Any:
        if (record_type := find_record_type(name)) is None:
            raise _make_unknown_value_error(name)
        return record_type(**values)

    def build_estimator(
        self, name: str, parameters: dict[str, Any], state: dict[str, Any] | None, extras: dict[str, Any]
    ) -> Any:
        """`state` is None for an estimator that is not fitted, such as a search's template."""
        model = find_estimator_type(name)(**parameters)
        model._set_extra_attributes(extras)
        if state is not None:
            model._set_state(model._state_type(**state))
            model._check_state()
        return model


def _make_unknown_value_error(value: Any) -> ValueError:
    return ValueError(f"it holds something that is not one of mixwell's classes or values: {str(value)[:60]}")
