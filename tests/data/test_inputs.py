"""Every input container gives the result of a C-order array, and invalid input an error that names the cause."""

import copy
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError

from mixwell import BalancedKMeans, BayesianGaussianMixture, GaussianMixture, KMeans, MiniBatchKMeans, kmeans_plusplus
from support import assert_same_state, get_fitted_attributes, make_blobs

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")


@pytest.fixture(params=[KMeans, GaussianMixture, MiniBatchKMeans, BalancedKMeans, BayesianGaussianMixture])
def model(request):
    count = {"n_clusters" if "KMeans" in request.param.__name__ else "n_components": 3}
    return request.param(**count, random_state=0)


def make_integer_valued_blobs(d=3):
    return (6 * make_blobs(600, d)[0] + 40).round()


def make_column_names(X):
    return [f"x{j}" for j in range(X.shape[1])]


def make_unaligned_copy(X):
    X_input = np.zeros(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    X_input[:] = X
    return X_input


def make_read_only_copy(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def make_chunked_table(X):
    return pa.concat_tables(pa.table(list(chunk.T), names=make_column_names(X)) for chunk in np.array_split(X, 3))


CONTAINERS = {
    "fortran": np.asfortranarray,
    "negative strides": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "strided": lambda X: X.repeat(2, axis=0).repeat(2, axis=1)[::2, ::2],
    "read-only": make_read_only_copy,
    "unaligned": make_unaligned_copy,
    "matrix": np.matrix,
    "masked": np.ma.masked_invalid,
    "lists": lambda X: X.tolist(),
    **{kind: lambda X, kind=kind: X.astype(kind) for kind in (">f8", ">i2", "g", "u1", "f2", "i8", "O")},
    "pandas": lambda X: pd.DataFrame(X, columns=make_column_names(X)),
    "pandas, mixed": lambda X: pd.DataFrame(X, columns=make_column_names(X)).astype({"x0": "int16", "x1": "float32"}),
    "pandas, nullable": lambda X: (
        pd.DataFrame(X, columns=make_column_names(X)).astype("Float64").astype({"x0": "Int32"})
    ),
    "pandas, arrow": lambda X: pd.DataFrame(X).astype("float64[pyarrow]"),
    "pandas, objects": lambda X: pd.DataFrame(X).map(decimal.Decimal),
    "pandas, categories": lambda X: pd.DataFrame(X).astype("category"),
    "pandas, sparse": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 40)),
    "polars": lambda X: pl.DataFrame(X, schema=make_column_names(X)).cast({"x0": pl.UInt8, "x1": pl.Decimal(9, 2)}),
    "arrow": make_chunked_table,
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("d", [3, 20])
def test_every_container_matches_c_order_array(model, container, d):
    X = make_integer_valued_blobs(d)
    X_input, expected = CONTAINERS[container](X), copy.copy(model).fit(X)
    state = get_fitted_attributes(model.fit(X_input))
    state.pop("feature_names_in_", None)
    assert_same_state(state, expected)
    assert_array_equal(model.predict(X_input), expected.predict(X))
    assert model.score(X_input) == expected.score(X)
    assert_array_equal(np.asarray(X_input, float), make_integer_valued_blobs(d))  # X may share its memory


def test_boolean_and_big_endian_input_match_native_floats(model, rng):
    for X in (rng.random((300, 9)) < 0.4, make_integer_valued_blobs().astype(">f4")):
        X_native = X.astype(np.float32 if X.dtype.kind == "f" else float)
        assert_same_state(copy.copy(model).fit(X), model.fit(X_native))


def test_model_predicts_other_float_dtype(model, dtype):
    X, other_dtype = make_blobs()[0].astype(dtype), np.float32 if dtype == np.float64 else np.float64
    model.fit(X)
    assert_array_equal(model.predict(X.astype(other_dtype)), model.predict(X))
    assert model.score(X.astype(other_dtype)) == pytest.approx(model.score(X), rel=1e-6)


def test_twenty_million_float32_rows_sum_exactly(rng):
    X = rng.random((20_000_000, 1), np.float32) + np.float32(100)
    mean, variance = X.mean(dtype=float), X.var(dtype=float)
    clusters, mixture = KMeans(1).fit(X), GaussianMixture(1, tol=1.0).fit(X)
    assert clusters.cluster_centers_[0, 0] == mixture.means_[0, 0] == np.float32(mean)
    assert_allclose([clusters.inertia_ / len(X), mixture.covariances_[0, 0, 0]], variance, rtol=1e-6)


@pytest.mark.parametrize("shape", [(50, 3), (9000, 3), (3000, 120)])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")])
def test_non_finite_error_names_position_and_preserves_state(model, dtype, shape, value, message):
    X = make_blobs(*shape)[0].astype(dtype)
    expected_state = get_fitted_attributes(model.fit(X))
    X[-2, 1] = value
    if message == "NaN" and isinstance(model, GaussianMixture):  # it accepts NaN, but must still reject infinity
        X[0, 0], X[-2, 1], message = np.nan, np.inf, "infinity"
    methods = ["fit", "predict", "score", "transform", "nearest_centers", "predict_proba", "score_samples"]
    for call in [getattr(model, name) for name in methods if hasattr(model, name)] + [
        lambda X: kmeans_plusplus(np.where(np.arange(len(X))[:, None], X, 0), 1)
    ]:
        with pytest.raises(ValueError, match=f"{message} at row {len(X) - 2}, column 1"):
            call(X)
    assert_same_state(model, expected_state)


@pytest.mark.parametrize("magnitude", [1e160, 1e-170, 1e308])
def test_fit_rejects_extreme_magnitudes(model, magnitude):
    with pytest.raises(ValueError, match="Rescale X"):
        model.fit(make_blobs()[0] / 10 * magnitude)


def test_extreme_row_error_names_row(model):
    X = make_blobs()[0]
    model.fit(X)
    X[7] = 1e160
    for call in (model.fit, model.predict, model.score):
        with pytest.raises(ValueError, match=r"up to 1e\+160 at row 7"):
            call(X)


def test_null_values_are_treated_as_nan(model):
    X = make_integer_valued_blobs()
    nullable, polars = (
        pd.DataFrame(X, columns=make_column_names(X)).astype("Int64"),
        pl.DataFrame(X, schema=make_column_names(X)),
    )
    nullable.iloc[4, 2], polars[4, 2] = pd.NA, None
    masked = np.ma.array(X, mask=np.arange(X.size).reshape(X.shape) == 14)
    for X_input, column in [(nullable, "'x2'"), (nullable.astype(object), "'x2'"), (polars, "'x2'"), (masked, 2)]:
        if isinstance(model, GaussianMixture):
            assert_array_equal(model.fit(X_input).means_, copy.deepcopy(model).fit(masked.filled(np.nan)).means_)
            continue
        with pytest.raises(ValueError, match=f"NaN at row 4, column {column}"):
            model.fit(X_input)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.empty((0, 2)), "0 sample"),
        (np.empty((9, 0)), "0 feature"),
        (pd.DataFrame({"a": []}), "0 sample"),
        (np.arange(9.0), "Reshape your data"),
        (np.ones((4, 2, 2)), "dim 3"),
        (np.ones((2, 2)), "n_samples ?= ?2"),
        (np.ones((9, 2), complex), "Complex data"),
        (np.zeros((9, 2), "M8[s]"), "real numbers"),
        ([["a", "b"]] * 9, "strings"),
        (pd.DataFrame({"a": range(9), "city": ["x"] * 9}), "'city'"),
        (pl.DataFrame({"a": range(9), "city": ["x"] * 9}), "'city'"),
        (pd.DataFrame({"when": pd.date_range("2020", periods=9)}), "'when'"),
        (pd.DataFrame(np.eye(9)[:, :2], columns=["a", "a"]), "distinct names"),
        (pd.DataFrame({"a": range(9), 0: range(9)}), "all strings or none"),
        (pl.DataFrame({"a": range(9)}).lazy(), "Collect"),
    ],
)
def test_invalid_shape_or_dtype_error_names_cause(model, X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(X)
    with pytest.raises(NotFittedError):
        model.predict(np.ones((1, 2)))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1, 1], "Negative.* row 1"),
        ([0] * 4, "zero"),
        ([1, 1], "shape"),
        ([1, np.nan, 1, 1], "NaN"),
        (list("abcd"), "real"),
    ],
)
def test_invalid_sample_weight_error_names_cause(model, weights, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.eye(4), sample_weight=weights)


@pytest.mark.parametrize(
    ("estimator_type", "name", "value"),
    [
        (KMeans, *invalid_parameter)
        for invalid_parameter in [
            ("n_clusters", 0),
            ("n_clusters", 2.0),
            ("tol", -1),
            ("tol", np.nan),
            ("init", "best"),
            ("init", [[0, 0]]),
            ("max_iter", 0),
            ("n_init", "all"),
            ("metric", "l1"),
            ("refine", 2),
            ("n_threads", 0),
            ("algorithm", "x"),
            ("random_state", -1),
        ]
    ]
    + [
        (GaussianMixture, *invalid_parameter)
        for invalid_parameter in [
            ("n_components", None),
            ("covariance_type", "x"),
            ("reg_covar", "x"),
            ("init_params", "x"),
            ("weights_init", [1, 1]),
            ("means_init", [[0]]),
            ("precisions_init", -np.ones((2, 3, 3))),
            ("precisions_init", [np.tri(3)] * 2),
            ("verbose", -1),
        ]
    ],
)
def test_invalid_parameter_error_names_parameter(estimator_type, name, value):
    with pytest.raises(ValueError, match=name):
        estimator_type(2).set_params(**{name: value}).fit(make_blobs()[0])


def test_predict_rejects_mismatched_columns(model):
    frame = pd.DataFrame(make_blobs()[0], columns=["a", "b", "c"])
    model.fit(frame)
    with pytest.raises(ValueError, match="c is where b was"):
        model.predict(pl.from_pandas(frame[["a", "c", "b"]]))
    with pytest.raises(ValueError, match="missing:\n- c"):
        model.predict(frame[["a", "b"]])
    with pytest.raises(ValueError, match="X has 2 features"):
        model.fit(frame.to_numpy()).predict(np.ones((1, 2)))
    assert not hasattr(model, "feature_names_in_")


def test_mixture_rejects_sparse_input():
    with pytest.raises(TypeError, match="toarray"):
        GaussianMixture().fit(sparse.eye(4))
