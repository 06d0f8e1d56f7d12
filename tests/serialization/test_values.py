"""Every kind of label, category and parameter survives a model file."""

import collections
import datetime as dt
import enum
import io
import json
import pickle
import sys
import uuid
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from zoneinfo import ZoneInfo

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.covariance import MinCovDet, ShrunkCovariance

import mixwell
from mixwell._serialization.encoding import Decoder, Encoder
from support import assert_same_state, make_blobs

X, Y = make_blobs(60)
PARIS = ZoneInfo("Europe/Paris")


class Color(enum.StrEnum):
    RED, BLUE = "red", "blue"


class Level(enum.IntEnum):
    LOW, HIGH = 1, 5


def round_trip(model):
    mixwell.save(model, stream := io.BytesIO())
    return mixwell.load(io.BytesIO(stream.getvalue()))


def round_trip_value(value):
    model = mixwell.KMeans(1).fit([[0.0]])
    model.note = value
    return round_trip(model).note


NANOSECONDS = pd.to_datetime([1_700_000_000_000_000_001, 1_700_000_000_000_000_002])
CATEGORIES = {
    "nanoseconds": NANOSECONDS,
    "zoned": NANOSECONDS.tz_localize("UTC").tz_convert(PARIS),
    "offset": NANOSECONDS.tz_localize("+05:30"),
    "ambiguous_hour": pd.date_range("2025-10-26 00:30", periods=2, freq="h", tz="UTC").tz_convert(PARIS),
    "zoned_datetime": [dt.datetime(2025, month, 26, 2, 30, fold=1, tzinfo=PARIS) for month in (1, 10)],
    "period": pd.period_range("2020Q1", periods=2, freq="Q-MAR"),
    "pandas_timedelta": pd.to_timedelta([1, 2]),
    "timedelta": [dt.timedelta(days=-1, microseconds=1), dt.timedelta(days=999_999)],
    "time": [dt.time(1, 2, 3, 4), dt.time(23)],
    "time_interval": pd.interval_range(pd.Timestamp("2020", tz=PARIS), periods=2),
    "decimal": [Decimal("10.00"), Decimal("20")],
    "fraction": [Fraction(1), Fraction(4, 2)],
    "uuid": [uuid.UUID(int=1), uuid.UUID(int=2**127)],
    "tuple": [(1, "a"), (1, "b")],
    "frozenset": [frozenset({1}), frozenset({1, 2})],
    "path": [Path("a/b"), Path("c")],
    "str_enum": list(Color),
    "int_enum": list(Level),
    "numpy_str": [np.str_("a"), np.str_("b")],
}


@pytest.mark.parametrize("name", CATEGORIES)
@pytest.mark.parametrize("is_categorical", [False, True])
def test_categories_and_labels_keep_their_value_and_type(name, is_categorical):
    values = CATEGORIES[name]
    column = pd.Series(values, dtype=object if isinstance(values, list) else None).repeat(3).reset_index(drop=True)
    column = column.astype("category") if is_categorical else column
    frame = column.to_frame("value")
    loaded = round_trip(model := mixwell.CategoricalNB().fit(frame, column))
    assert repr((loaded.classes_, loaded.categories_)) == repr((model.classes_, model.categories_))
    assert_array_equal(loaded.predict_proba(frame), model.predict_proba(frame))
    assert_array_equal(loaded.partial_fit(frame, column).class_count_, [6, 6])
    assert loaded.score(frame, column) == 1


@pytest.mark.parametrize(
    "value",
    [
        *(np.float32(0.1), np.float64(-0.0), np.longdouble(1) / 3, np.uint64(2**64 - 1), np.True_, np.complex64(1j)),
        *(np.datetime64("2020-01"), np.timedelta64(3, "ps"), np.bytes_(b"a"), np.str_(""), np.array(2.0)),
        *(1 - 2j, Decimal("1.10"), Fraction(1, 3), {1, 2}, frozenset("a"), range(3, 9, 2), pd.NA, pd.NaT),
        *(np.array(["a", "b\0"], "T"), np.ma.masked_array([1, 2], [0, 1]), np.zeros((0, 2)), np.array([1], ">i2")),
        *(np.asfortranarray(np.arange(6).reshape(2, 3)), np.arange(12).reshape(3, 4)[::-2, ::2]),
        *(dt.time(1, tzinfo=PARIS), dt.datetime(2020, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=-5), "EST"))),
        *(pd.Timestamp("2020", tz="UTC").as_unit("s"), pd.Categorical(["b", None], ["c", "b"], ordered=True)),
        *(pl.Series("a", [0.5, 1], pl.Float32), pl.DataFrame({"a": [1, None], "b": ["x", "y"]}), pa.table({"a": [1]})),
    ],
    ids=lambda value: type(value).__name__,
)
def test_value_keeps_its_type_and_representation(value):
    loaded = round_trip_value(value)
    assert (type(loaded), repr(loaded)) == (type(value), repr(value))


def test_pandas_containers_keep_their_labels_and_dtypes():
    frame = pd.DataFrame(
        {
            "float": np.float32([1, 2]),
            "nullable": pd.array([1, None], "Int8"),
            "text": ["a", None],
            "object": np.array(["a", "b"], object),
            "arrow": pd.array([1.5, None], "float32[pyarrow]"),
            "category": pd.Categorical(["x", "y"], ["y", "x", "z"]),
            **{name: CATEGORIES[name] for name in ("zoned", "offset", "period", "time_interval")},
        }
    ).set_axis(pd.MultiIndex.from_tuples([("a", 1), ("b", 2)], names=["key", None]))
    frame["object"] = frame["object"].astype(object)
    pd.testing.assert_frame_equal(round_trip_value(frame), frame)
    for _, series in frame.items():
        pd.testing.assert_series_equal(round_trip_value(series), series)


def test_subclass_of_a_builtin_becomes_an_equal_builtin():
    point = collections.namedtuple("Point", "x y")(1, 2)
    value = [point, collections.OrderedDict(a=1), type("Name", (str,), {})("a"), {"k": 1}.keys()]
    assert round_trip_value(value) == [(1, 2), {"a": 1}, "a", ["k"]]


def test_enum_becomes_its_value_where_its_class_is_not_imported(monkeypatch):
    assert round_trip_value(Color.RED) is Color.RED
    monkeypatch.delitem(sys.modules, Color.__module__)
    assert repr(round_trip_value([Color.RED, Level.HIGH])) == "['red', 5]"
    assert Color.__module__ not in sys.modules


@pytest.mark.parametrize(
    "model",
    [
        mixwell.KMeans(3, init=pd.DataFrame(X[:3])),
        mixwell.KMeans(np.int8(3), init=sparse.csr_matrix(X[:3]), tol=np.float32(0.01)),
        mixwell.KMeans(3, random_state=np.random.RandomState(1), n_init=1, max_iter=1),
        *(
            mixwell.GaussianMixture(3, init_params="random", random_state=np.random.Generator(bit_generator(1)))
            for bit_generator in (np.random.MT19937, np.random.PCG64DXSM, np.random.Philox, np.random.SFC64)
        ),
        mixwell.GaussianMixtureSearch(n_components={1, 2}, random_state=np.random.default_rng(0), n_init=1),
        mixwell.GaussianNB(priors=pd.Series([0.2, 0.3, 0.5], [2, 0, 1])),
        mixwell.LinearDiscriminantAnalysis(solver="lsqr", covariance_estimator=ShrunkCovariance(shrinkage=0.4)),
        mixwell.LinearDiscriminantAnalysis(solver="lsqr", covariance_estimator=MinCovDet(random_state=0)),
    ],
    ids=lambda model: type(model).__name__,
)
def test_loaded_parameters_give_the_same_next_fit(model):
    loaded = round_trip(model := clone(model).fit(X, Y))
    for name, value in model.get_params().items():
        assert type(loaded.get_params()[name]) is type(value)
    assert_same_state(*(getattr(each.fit(X[5:], Y[5:]), "best_estimator_", each) for each in (loaded, model)))


def test_random_generators_continue_their_sequences():
    random_state, generator = np.random.RandomState(0), np.random.default_rng(0)
    random_state.normal()  # caches a second deviate
    generator.spawn(2)
    assert round_trip_value(random_state).normal() == random_state.normal()
    assert round_trip_value(generator).spawn(1)[0].random() == generator.spawn(1)[0].random()


def test_random_state_with_a_position_outside_its_buffer_is_rejected():
    encoder = Encoder()
    text = json.dumps(encoder.encode(np.random.RandomState(0), "seed")).replace('"pos", 624', '"pos", 625')
    with pytest.raises(ValueError, match="invalid state"):
        Decoder(encoder.arrays.__getitem__).decode(json.loads(text))


def test_function_parameter_is_needed_only_by_another_fit():
    model = mixwell.MiniBatchKMeans(3, init=lambda X, k, random_state: X[:k], random_state=0).fit(X)
    with pytest.warns(UserWarning, match="'init' is the function .*<lambda>"):
        loaded = round_trip(model)
    assert_same_state(round_trip(loaded).partial_fit(X), model.partial_fit(X))
    with pytest.raises(ValueError, match=r"set_params\(init=...\)"):
        clone(loaded).fit(X)
    assert_same_state(loaded.set_params(init=model.init).fit(X), model.fit(X))


def test_save_rejects_what_load_would(tmp_path):
    model = mixwell.KMeans(3).fit(X)
    for name, value, error, message in [
        ("note", object(), TypeError, "note is or holds a object"),
        ("note", range(2**21), ValueError, "load would reject"),
        ("predict", 1, ValueError, "load would reject"),
    ]:
        setattr(model, name, value)
        with pytest.raises(error, match=message):
            mixwell.save(model, tmp_path / "model")
        delattr(model, name)
    with pytest.raises(TypeError, match="subclass Custom"):
        mixwell.save(type("Custom", (mixwell.KMeans,), {})(3).fit(X), tmp_path / "model")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("model_type", [mixwell.KMeans, mixwell.MiniBatchKMeans])
@pytest.mark.parametrize("copy_model", [round_trip, lambda model: pickle.loads(pickle.dumps(model))])
def test_lazy_labels_are_not_recomputed(model_type, copy_model, tmp_path):
    np.save(path := tmp_path / "rows.npy", X)
    model = model_type(3).fit(da.map_blocks(lambda: np.load(path), chunks=((60,), (3,)), meta=X[:0]))
    labels = model.labels_.compute()
    path.unlink()
    loaded = copy_model(model)
    assert not hasattr(loaded, "labels_")
    assert_array_equal(loaded.predict(X), labels)
    model.labels_ = labels
    assert_array_equal(copy_model(model).labels_, labels)
