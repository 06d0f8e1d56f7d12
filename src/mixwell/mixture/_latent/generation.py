"""Drawing rows from a latent class mixture, and filling in missing values."""

from collections.abc import Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from ..._data.categories import EncodedColumn
from ..._data.columns import ColumnReader
from ..._data.containers import is_pandas
from ..._data.frames import wrap_frame
from ..._stats.tables import TableModel
from ..._typing import Array, Data, Floats
from .state import LatentState

type Replacements = dict[int, tuple[Array, Array]]  # for the index of a column: row indices, and their new values


def draw_columns(model: TableModel, labels: Array, generator: np.random.Generator) -> list[Array]:
    columns = {
        index: family.draw(values, position, labels, generator)
        for family, values in model.schema.iter_values(model.values)
        for position, index in enumerate(family.columns)
    }
    return [columns[index] for index in range(len(columns))]


def assemble_table(columns: list[Array], state: LatentState) -> Data:
    """Return a data frame of the library of the fit, or else a matrix."""
    if state.frame_library is None or state.feature_names_in is None:
        return stack_columns(columns)
    backend: Any = state.frame_library
    lists = (column.tolist() if column.dtype.kind == "O" else column for column in columns)
    return nw.from_dict(dict(zip(state.feature_names_in, lists, strict=True)), backend=backend).to_native()


def stack_columns(columns: list[Array]) -> Array:
    is_numeric = all(column.dtype.kind in "iuf" for column in columns)
    return np.stack([column if is_numeric else column.astype(object) for column in columns], axis=1)


def find_frame_library(X: Data) -> str | None:
    module = type(X).__module__.partition(".")[0]
    return module if module in ("pandas", "polars", "pyarrow") else "pandas" if hasattr(X, "npartitions") else None


def iter_missing_rows(reader: ColumnReader) -> Iterator[Array]:
    """Yield, for each column, a mask of its missing values."""
    for index in range(reader.n_features):
        column = reader.pop_column(index, with_levels=False)
        yield column.codes < 0 if isinstance(column, EncodedColumn) else column != column


def find_replacements(
    reader: ColumnReader, model: TableModel, responsibilities: Floats, generator: np.random.Generator | None
) -> Replacements:
    """Draw the missing values with `generator`, or predict them without one."""
    missing, replacements = [*map(np.flatnonzero, iter_missing_rows(reader))], {}
    if generator is not None:
        cumulative = responsibilities.cumsum(axis=1)
        labels = (cumulative <= generator.random((reader.n_rows, 1)) * cumulative[:, -1:]).sum(axis=1)
    for family, values in model.schema.iter_values(model.values):
        for position, index in enumerate(family.columns):
            if len(rows := missing[index]):
                if generator is None or family.name == "multinomial":
                    replacements[index] = rows, family.predict(values, position, responsibilities[rows])
                else:
                    replacements[index] = rows, family.draw(values, position, labels[rows], generator)
    return replacements


def replace_values(X: Data, replacements: Replacements) -> Data:
    """Return a copy of X, of the same type if it is a data frame. A column keeps its dtype if that holds the values."""
    if is_pandas(X):
        result = X.copy()
        for index, (rows, values) in replacements.items():
            result.isetitem(index, _replace_in_pandas(X.iloc[:, index], rows, values))
        return result
    if (frame := wrap_frame(X)) is not None:
        columns = [_replace_in_series(frame[:, index], *replacement) for index, replacement in replacements.items()]
        return (frame.with_columns(columns) if columns else frame).to_native()
    array = np.asanyarray(X)
    is_numeric = array.dtype.kind in "biuf" and all(values.dtype.kind in "biuf" for _, values in replacements.values())
    dtype = (array.dtype if array.dtype.kind == "f" or not replacements else float) if is_numeric else object
    result = np.array(X, dtype)
    for index, (rows, values) in replacements.items():
        result[rows, index] = values
    return result


def _replace_in_pandas(column: Any, rows: Array, values: Array) -> Any:
    if hasattr(column, "sparse"):  # a sparse column has no item assignment
        dense = _replace_in_pandas(column.sparse.to_dense(), rows, values)
        return dense.astype(type(column.dtype)(dense.dtype, column.dtype.fill_value))
    if hasattr(column.dtype, "categories"):
        column = column.cat.add_categories(
            [each for each in dict.fromkeys(values) if each not in column.cat.categories]
        )
    elif column.dtype.kind in "iuf" and values.dtype.kind not in "iuf":  # the column has no value at all
        column = column.astype(object)
    elif column.dtype.kind in "iu" and (values != values.round()).any():
        column = column.astype(float)
    column = column.copy()
    column.iloc[rows] = values.astype(column.dtype) if isinstance(column.dtype, np.dtype) else values.tolist()
    return column


def _replace_in_series(column: Any, rows: Array, values: Array) -> Any:
    if len(rows) == len(column):
        return nw.new_series(column.name, values.tolist(), backend=column.implementation)
    dtype = column.dtype
    if dtype.is_numeric() and not dtype.is_float() and (values != values.round()).any():
        dtype = nw.Float64()
    plain_dtype = nw.String() if dtype in (nw.Categorical, nw.Enum) else dtype
    new_values = nw.new_series(column.name, values.tolist(), backend=column.implementation).cast(plain_dtype)
    return column.cast(plain_dtype).scatter(rows.tolist(), new_values).cast(dtype)
