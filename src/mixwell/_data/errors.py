"""Errors that name a row, so that a row of a partition can be reported by its index in the full data set."""

from typing import Self

from .._typing import Array


class RowError(ValueError):
    """Its message is `prefix`, the row index and `suffix`."""

    def __init__(self, prefix: str, row: int, suffix: str = ".") -> None:
        super().__init__(prefix, int(row), suffix)

    def __str__(self) -> str:
        return "{} row {}{}".format(*self.args)

    def with_row_offset(self, offset: int, note: str = "") -> Self:
        prefix, row, suffix = self.args
        return type(self)(prefix, row + offset, suffix + note)


class MissingValueError(RowError):
    """X contains NaN. Models that support missing values catch it, and retry with `allow_nan`."""


class WeightUnderflowError(ValueError):
    """The weights are too small for the scale of X. Those of one partition may be, if other partitions outweigh it."""


def describe_column(names: Array | None, column: int) -> str:
    return f"column {column if names is None else repr(names[column])}"


def check_length(name: str, length: int, n_rows: int) -> None:
    if length != n_rows:
        raise ValueError(f"Found inconsistent numbers of samples: X has {n_rows} rows, but {name} has {length}.")


def make_read_error(location: str, error: Exception) -> OSError:
    return OSError(f"Reading {location} of the data failed: {type(error).__name__}: {error}")
