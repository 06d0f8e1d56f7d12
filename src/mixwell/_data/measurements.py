"""Errors for numbers that were read as text, and for measurements that would be fitted as categories."""

import re
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from .._typing import Array
from .errors import RowError
from .spelling import quote_value

MAX_NUMERIC_LEVELS = 32  # a column with more distinct fractions holds measurements
_MIN_DISTINCT_FRACTIONS = 16  # so does a column with this many, if few of them repeat
_MIN_DISTINCT_MISREAD = 6  # the same, if a placeholder or a number format explains why the column is text
_MIN_LEVELS_WITH_SYMBOL = 10  # or with this many, if its only other values are symbols such as "?"
_MIN_CODE_WIDTH = 5

_PLAIN_NUMBER = re.compile(r"[+-]?(?:(?P<integer>\d+)|(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)")
# With a decimal comma, grouped digits, a currency or percent sign, or a typographic or accounting minus.
_FORMATTED_NUMBER = re.compile(
    r"[(+\u2212-]?[$€£¥]?\s?[+\u2212-]?(?:\d{1,3}(?:[,.'\u2019\s]\d{3})+|\d+)(?:[.,]\d+)?(?:[eE][+-]?\d+)?\s?[$€£¥%]?[)-]?"
)
_READING_ADVICE = "Convert the column to numbers, for example with na_values=, decimal= or thousands= of read_csv."


def check_numeric_text(cells: Array, description: str) -> None:
    """Raise for the first cell of a column that is text and does not spell a number."""
    for row, cell in enumerate(cells.tolist()):
        if isinstance(cell, str | bytes):
            try:
                float(cell)
            except ValueError:
                raise RowError(
                    f"X must hold real numbers, not strings, but has {quote_value(cell)} at",
                    row,
                    f", {description}. {_READING_ADVICE}",
                ) from None


def check_numeric_text_rows(X: Any) -> None:
    """As `check_numeric_text`, for each column of nested lists or an array."""
    if isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.dtype.kind in "OUST"):
        cells = np.asarray(X, object)
        for index, column in enumerate(cells.T if cells.ndim == 2 else ()):
            check_numeric_text(column, f"column {index}")


def check_not_measurements(
    values: Array, row_count: float, description: str, advice: str, find_row: Callable[[int], int] | None = None
) -> None:
    """Raise if the distinct `values` of a column are measurements. `find_row` gives the row of a value's index."""
    if len(values) < _MIN_DISTINCT_MISREAD or values.dtype.kind not in "fOU":
        return
    if values.dtype.kind == "f":
        is_fractional = values != values.round()
        if not (is_fractional.any() and _has_many_levels(len(values), row_count, _MIN_DISTINCT_FRACTIONS)):
            return
        index, problem = int(is_fractional.argmax()), f"holds measurements, with {len(values):,} distinct values"
        remedy = "Bin them, or fit them with NaiveBayes or GaussianNB."
    elif (misread_index := _find_misread_value(values.tolist(), row_count)) is not None:
        index, problem, remedy = misread_index, "holds numbers that were read as text", _READING_ADVICE
    else:
        return
    message = f"In X, {description} {problem}: it has {quote_value(values[index])}"
    suffix = f". {remedy} If the values are categories, {advice}."
    raise ValueError(message + suffix) if find_row is None else RowError(f"{message} at", find_row(index), suffix)


def _has_many_levels(level_count: int, row_count: float, min_level_count: int) -> bool:
    return level_count > MAX_NUMERIC_LEVELS or level_count >= max(min_level_count, 0.75 * row_count)


def _find_misread_value(values: list[Any], row_count: float) -> int | None:
    """Return the index of the value that best shows why a column of numbers is text, or None if it holds labels."""
    words, formatted, fractional, integer_widths = [], [], [], set()
    max_word_count = max(3, len(values) // 50)
    for index, value in enumerate(values):
        text = value.strip() if isinstance(value, str) else str(value) if isinstance(value, Real) else "object"
        if (match := _PLAIN_NUMBER.fullmatch(text)) is None and not _FORMATTED_NUMBER.fullmatch(text):
            words.append(index)
            if len(words) > max_word_count:
                return None
        elif text[0] == "0" and text[1:2].isdigit():  # only a code has a leading zero
            return None
        elif match is None:
            formatted.append(index)
        elif match["integer"]:
            integer_widths.add(len(text))
        else:
            fractional.append(index)
    number_count = len(values) - len(words)
    placeholders = [index for index in words if not any(map(str.isdigit, str(values[index])))]
    if not formatted and not fractional:
        has_code_width = len(integer_widths) == 1 and min(integer_widths) >= _MIN_CODE_WIDTH
        if not words or (has_code_width and 2 * number_count <= row_count):
            return None
    if (
        number_count >= _MIN_LEVELS_WITH_SYMBOL
        and words
        and not any(re.search(r"\w", str(values[index])) for index in words)
    ):
        return words[0]
    is_explained = bool(formatted or (placeholders and placeholders == words))
    if _has_many_levels(number_count, row_count, _MIN_DISTINCT_MISREAD if is_explained else _MIN_DISTINCT_FRACTIONS):
        return (placeholders or words or formatted or fractional)[0]
    return None


def find_first_row(codes: Array, code: int) -> int:
    return int(np.argmax(codes == code))
