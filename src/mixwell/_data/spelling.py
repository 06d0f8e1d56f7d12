"""Decides whether two values are one category in different spellings: letter case, Unicode form, spaces or type."""

import re
import unicodedata
from collections.abc import Hashable, Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from .._typing import Array

TEMPORAL_TYPES = np.datetime64, np.timedelta64, date, timedelta

_INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\u00ad\u200b\u2060\ufeff"))
_NUMBER = re.compile(r"(?P<integer>[+-]?[0-9]{1,100})|[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,2})?")
_BOOLEANS = {"false": False, "true": True}
_MAX_QUOTED_VALUES = 5


def list_values(values: Array) -> list[Any]:
    """As `tolist`, but times stay times, and a float32 becomes the shortest decimal that identifies it."""
    if values.dtype.kind == "f" and values.itemsize < 8:
        values = values.astype(str).astype(np.float64)
    return list(values) if values.dtype.kind in "mM" else values.tolist()


def quote_value(value: Any) -> str:
    """Strings are quoted. Those that are not in composed Unicode form are escaped, so that the difference shows."""
    if isinstance(value, str):
        return repr(str(value)) if unicodedata.is_normalized("NFC", value) else ascii(str(value))
    return str(value) if isinstance(value, np.number | np.bool_) else repr(value)


def quote_values(values: Array | list[Any]) -> str:
    quoted = [quote_value(value) for value in values[:_MAX_QUOTED_VALUES]]
    return ", ".join(quoted + ["..."] * (len(values) > _MAX_QUOTED_VALUES))


def compute_time_key(value: Any) -> tuple[str, int]:
    """Return the kind of a time and its nanoseconds. One with a time zone is taken in UTC, as Arrow stores it."""
    if hasattr(value, "to_numpy"):  # pandas' scalars have nanoseconds
        value = value.to_numpy()
    elif isinstance(value, datetime) and value.tzinfo is not None:
        value = value.astimezone(UTC).replace(tzinfo=None)
    array = np.array(value, "m8" if isinstance(value, timedelta | np.timedelta64) else "M8")
    kind = array.dtype.kind
    if np.datetime_data(array.dtype)[0] == "ns":
        return kind, int(array.astype(np.int64))
    return kind, 1000 * int(array.astype(f"{kind}8[us]").astype(np.int64))


def _normalize_text(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text.translate(_INVISIBLE_CHARACTERS))
    return " ".join(text.split())


def compute_spelling_key(value: Any) -> Hashable:
    """All spellings of a value have one key. Text that spells a number, a boolean or a time has that value's key.

    A period after a word is ignored.
    """
    if type(value) is str and value.isalpha() and value.isascii():  # the usual label
        return _BOOLEANS.get(text := value.lower(), text)
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if isinstance(value, str):
        text = _normalize_text(value).casefold()
        if text[:1] > "9":
            return _BOOLEANS.get(text := text.removesuffix("."), text)
        if match := _NUMBER.fullmatch(text):
            return int(text) if match["integer"] else float(text)
        if text[4:5] == text[7:8] == "-":
            with suppress(ValueError, OverflowError):
                return compute_time_key(datetime.fromisoformat(text.upper()))
        return text
    if isinstance(value, TEMPORAL_TYPES):
        return compute_time_key(value)
    key: Hashable = float(value) if isinstance(value, Decimal) else value
    return key


def select_spellings(value: Any, key: Hashable, candidates: Iterable[Any]) -> list[Any]:
    """Return the `candidates`, which all have the `key` of `value`, that are spellings of it.

    Two strings of digits are compared as text, since "01" and "1", or "1.1" and "1.10", are different codes.
    """
    if not isinstance(value, str) or isinstance(key, str | tuple):
        return list(candidates)

    def normalize_code(code: str) -> str:
        return _normalize_text(code).casefold().removesuffix(".0")

    return [each for each in candidates if not isinstance(each, str) or normalize_code(each) == normalize_code(value)]


def select_same_case(value: Any, candidates: list[Any]) -> list[Any]:
    """Return the `candidates` that differ from `value` only in spaces or Unicode form."""
    if not isinstance(value, str):
        return []
    return [each for each in candidates if isinstance(each, str) and _normalize_text(each) == _normalize_text(value)]
