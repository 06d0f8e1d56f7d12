"""Encodes the single values that labels and categories can be: numbers, times and identifiers.

Each `encode_` function returns a type tag and a payload of simpler values, or None for a value of another type.
"""

import sys
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np

type Tagged = tuple[str, Any]

ARRAY_KINDS = "biufcUSmM"  # the dtypes that are stored as bytes


def encode_scalar(value: Any) -> Tagged | None:
    match value:
        case Enum() if isinstance(value, str | int | float):
            enum_type = type(value)
            return "enum", [enum_type.__module__, enum_type.__qualname__, value.name, convert_to_builtin(value)]
        case np.str_() | np.bytes_():
            return "numpy_text", convert_to_builtin(value)
        case np.generic() if value.dtype.kind in ARRAY_KINDS:
            return "numpy_scalar", [value.dtype.str, value.tobytes().hex()]
        case bytes():
            return "bytes", value.hex()
        case complex():
            return "complex", [value.real, value.imag]
        case Decimal():
            return "decimal", str(value)
        case Fraction():
            return "fraction", [value.numerator, value.denominator]
        case UUID():
            return "uuid", str(value)
        case Path():
            return "path", str(value)
        case datetime() | time():
            return "datetime" if isinstance(value, datetime) else "time", _encode_local_time(value)
        case date():
            return "date", value.isoformat()
        case timedelta():
            return "timedelta", [value.days, value.seconds, value.microseconds]
    return None


def convert_to_builtin(value: Any) -> Any:
    """Return the str, bytes, int or float that an instance of a subclass is equal to."""
    if isinstance(value, str):
        return str.__str__(value)
    return bytes(value) if isinstance(value, bytes) else int(value) if isinstance(value, int) else float(value)


def encode_zone(value: datetime | time) -> Any:
    """Return None for a naive value, the key of an IANA time zone, or else the value's UTC offset and its name."""
    if value.tzinfo is None:
        return None
    if key := getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None):  # zoneinfo or pytz
        return key
    if (offset := value.utcoffset()) is None:
        return None
    return [offset, None if value.tzname() == timezone(offset).tzname(None) else value.tzname()]


def decode_zone(zone: Any) -> tzinfo | None:
    if zone is None or isinstance(zone, str):
        return None if zone is None else ZoneInfo(zone)
    offset, name = zone
    return timezone(offset) if name is None else timezone(offset, name)


def _encode_local_time(value: datetime | time) -> list[Any]:
    zone = encode_zone(value)
    if isinstance(value, datetime) and isinstance(zone, str) and not isinstance(value.tzinfo, ZoneInfo):
        value = value.astimezone(UTC).astimezone(ZoneInfo(zone))  # pytz does not set `fold`
    return [value.replace(tzinfo=None).isoformat(), zone, value.fold]


def _decode_local_time(value_type: type[datetime | time], payload: Any) -> datetime | time:
    if isinstance(payload, str):  # format version 1
        return value_type.fromisoformat(payload)
    text, zone, fold = payload
    return value_type.fromisoformat(text).replace(tzinfo=decode_zone(zone), fold=fold)


def _decode_enum(module_name: str, qualified_name: str, member_name: str | None, value: Any) -> Any:
    """Return the member if its class is already imported, and else the equal `value`. It imports and calls nothing."""
    scope = sys.modules.get(module_name)
    for name in qualified_name.split("."):
        scope = vars(scope).get(name) if isinstance(scope, type | type(sys)) else None
    if isinstance(scope, type) and issubclass(scope, Enum) and member_name in scope.__members__:
        member = scope.__members__[member_name]
        return member if member == value else value
    return value


def _decode_numpy_scalar(dtype_code: str, text: str) -> Any:
    if (dtype := np.dtype(dtype_code)).kind not in ARRAY_KINDS:
        raise ValueError(f"a scalar has the unsupported dtype {dtype}")
    return np.frombuffer(bytes.fromhex(text), dtype).reshape(())[()]


SCALAR_DECODERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "enum": lambda payload: _decode_enum(*payload),
    "numpy_text": lambda text: np.str_(text) if isinstance(text, str) else np.bytes_(memoryview(text).tobytes()),
    "numpy_scalar": lambda payload: _decode_numpy_scalar(*payload),
    "bytes": bytes.fromhex,
    "complex": lambda payload: complex(*payload),
    "decimal": Decimal,
    "fraction": lambda payload: Fraction(payload[0], payload[1]),
    "uuid": UUID,
    "path": Path,
    "datetime": lambda payload: _decode_local_time(datetime, payload),
    "time": lambda payload: _decode_local_time(time, payload),
    "date": date.fromisoformat,
    "timedelta": lambda payload: timedelta(*payload),
}
