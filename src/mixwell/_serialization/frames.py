"""Encodes the values and containers of pandas, Polars and Arrow. A library is imported only for a file that uses it."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .scalars import Tagged, decode_zone, encode_zone

_LIBRARIES = ("polars", "pyarrow")


def encode_pandas(value: Any) -> Tagged | None:
    if (pd := sys.modules.get("pandas")) is None:
        return None
    if value is pd.NA or value is pd.NaT:
        return "pandas_missing", "NA" if value is pd.NA else "NaT"
    match value:
        case pd.Timestamp():
            return "timestamp", [value.asm8, encode_zone(value)]
        case pd.Timedelta():
            return "pandas_timedelta", value.asm8
        case pd.Period():
            return "period", [value.ordinal, value.freqstr]
        case pd.Interval():
            return "interval", [value.left, value.right, value.closed]
        case pd.Categorical():
            return "categorical", [value.codes, value.categories, value.ordered]
        case pd.MultiIndex():
            return "multi_index", [list(value.levels), list(value.codes), list(value.names)]
        case pd.Index():
            return "index", [_get_values(value), value.name]
        case pd.Series():
            return "series", [_get_values(value), value.index, value.name]
        case pd.DataFrame():
            return "data_frame", [[_get_values(column) for _, column in value.items()], value.index, value.columns]
        case pd.api.extensions.ExtensionArray():
            return "pandas_array", [np.asarray(value, object), str(value.dtype)]
    return None


def _get_values(container: Any) -> Any:
    return container.to_numpy() if isinstance(container.dtype, np.dtype) else container.array


def encode_columnar(value: Any) -> Tagged | None:
    """Encode a series or data frame of Polars or Arrow."""
    wrapped = nw.from_native(value, allow_series=True, pass_through=True)
    if not isinstance(wrapped, nw.Series | nw.DataFrame) or (library := wrapped.implementation.value) not in _LIBRARIES:
        return None
    if isinstance(wrapped, nw.Series):
        return "column", [library, wrapped.name, _read_column(wrapped)]
    return "table", [library, {column.name: _read_column(column) for column in wrapped.iter_columns()}]


def _read_column(series: Any) -> Any:
    is_plain = (series.dtype.is_integer() or series.dtype.is_float()) and not series.null_count()
    return series.to_numpy() if is_plain else series.to_list()


def _import_library(name: str) -> Any:
    if name not in ("pandas", *_LIBRARIES):
        raise ValueError(f"it names the unknown data frame library {name!r}")
    return importlib.import_module(name)


def _decode_timestamp(pd: Any, instant: np.datetime64, zone: Any) -> Any:
    return pd.Timestamp(instant) if zone is None else pd.Timestamp(instant, tz="UTC").tz_convert(decode_zone(zone))


def _get_dtype_argument(values: Any) -> Any:
    """Only objects need one. For an integer dtype pandas enters `catch_warnings`, which is not thread-safe."""
    return values.dtype if values.dtype == object else None


def _decode_index(pd: Any, values: Any, name: Any) -> Any:
    return pd.Index(values, _get_dtype_argument(values), name=name, tupleize_cols=False)


def _decode_series(pd: Any, values: Any, index: Any = None, name: Any = None) -> Any:
    return pd.Series(values, index, _get_dtype_argument(values), name)


def _decode_data_frame(pd: Any, columns: list[Any], index: Any, names: Any) -> Any:
    frame = pd.DataFrame({position: _decode_series(pd, values) for position, values in enumerate(columns)})
    return frame.set_axis(index).set_axis(names, axis=1) if columns else pd.DataFrame(index=index, columns=names)


def _bind_pandas(decode: Callable[..., Any]) -> Callable[[Any], Any]:
    return lambda payload: decode(_import_library("pandas"), *payload)


FRAME_DECODERS: dict[str, Callable[[Any], Any]] = {
    "pandas_missing": lambda name: getattr(_import_library("pandas"), "NA" if name == "NA" else "NaT"),
    "pandas_timedelta": lambda value: _import_library("pandas").Timedelta(value),
    "timestamp": _bind_pandas(_decode_timestamp),
    "period": _bind_pandas(lambda pd, ordinal, frequency: pd.Period(ordinal=ordinal, freq=frequency)),
    "interval": _bind_pandas(lambda pd, left, right, closed: pd.Interval(left, right, closed)),
    "categorical": _bind_pandas(lambda pd, codes, levels, ordered: pd.Categorical.from_codes(codes, levels, ordered)),
    "multi_index": _bind_pandas(lambda pd, levels, codes, names: pd.MultiIndex(levels, codes, names=names)),
    "index": _bind_pandas(_decode_index),
    "series": _bind_pandas(_decode_series),
    "data_frame": _bind_pandas(_decode_data_frame),
    "pandas_array": _bind_pandas(lambda pd, values, dtype_name: pd.array(values, dtype_name)),
    "column": lambda payload: nw.new_series(payload[1], payload[2], backend=_import_library(payload[0])).to_native(),
    "table": lambda payload: nw.from_dict(payload[1], backend=_import_library(payload[0])).to_native(),
}
