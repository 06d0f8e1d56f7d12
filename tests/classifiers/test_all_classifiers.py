"""Behavior that all classifiers share."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn.discriminant_analysis
import sklearn.naive_bayes
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.covariance import OAS

import mixwell
from support import assert_same_state, get_fitted_attributes, make_blobs, make_counts

LDA, QDA = "LinearDiscriminantAnalysis", "QuadraticDiscriminantAnalysis"
GAUSSIAN = [LDA, QDA, "GaussianNB", "NaiveBayes"]
PRIORS = [0.2, 0.5, 0.3]


@pytest.fixture(params=[*GAUSSIAN, "MultinomialNB", "ComplementNB", "BernoulliNB", "CategoricalNB"])
def model(request):
    return getattr(mixwell, request.param)()


@pytest.fixture(params=GAUSSIAN)
def gaussian(request):
    return getattr(mixwell, request.param)()


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        *[(LDA, {"solver": solver, "store_covariance": True}) for solver in ("svd", "lsqr", "eigen")],
        *[(LDA, {"solver": solver, "priors": PRIORS, "store_covariance": True}) for solver in ("svd", "lsqr", "eigen")],
        *[(name, {"solver": "eigen", "shrinkage": amount}) for name in (LDA, QDA) for amount in (0.3, "auto")],
        *[(name, {"solver": "eigen", "covariance_estimator": OAS()}) for name in (LDA, QDA)],
        (LDA, {"n_components": 1}),
        (QDA, {"store_covariance": True}),
        (QDA, {"reg_param": 0.2, "priors": PRIORS, "store_covariance": True}),
        ("GaussianNB", {"var_smoothing": 0.01, "priors": PRIORS}),
        ("MultinomialNB", {"alpha": [1, 2, 3, 4, 0.5]}),
        ("MultinomialNB", {"fit_prior": False}),
        ("ComplementNB", {}),
        ("ComplementNB", {"norm": True, "alpha": 0.3}),
        ("BernoulliNB", {"binarize": 1.0, "class_prior": PRIORS}),
        ("CategoricalNB", {"alpha": 0.5, "min_categories": 7}),
    ],
    ids=str,
)
def test_matches_scikit_learn(name, parameters, k):
    X, y = make_counts(302, k=k)
    y = np.array(["b", "a", "c"])[y]
    parameters = {key: [0.4, 0.6] if value is PRIORS and k == 2 else value for key, value in parameters.items()}
    estimator_type = getattr(sklearn.discriminant_analysis, name, None) or getattr(sklearn.naive_bayes, name)
    actual_model, reference_model = (
        getattr(mixwell, name)(**parameters).fit(X, y),
        estimator_type(**parameters).fit(X, y),
    )
    assert_array_equal(actual_model.predict(X), reference_model.predict(X))
    assert actual_model.score(X, y, X[:, 0]) == pytest.approx(reference_model.score(X, y, X[:, 0]))
    for method in ("predict_proba", "predict_log_proba", "predict_joint_log_proba", "decision_function"):
        if hasattr(reference_model, method):
            assert_allclose(
                getattr(actual_model, method)(X), getattr(reference_model, method)(X), atol=1e-9, err_msg=method
            )
    if name == LDA and reference_model.solver != "lsqr":
        assert_allclose(np.abs(actual_model.transform(X)), np.abs(reference_model.transform(X)), atol=1e-9)
    skipped = {"classes_", "rotations_", "scalings_"}
    if parameters.get("solver") == "eigen" and parameters.keys() & {"priors", "shrinkage", "covariance_estimator"}:
        skipped.add("explained_variance_ratio_")  # scikit-learn's does not sum to 1
    for attribute in get_fitted_attributes(reference_model).keys() - skipped:
        actual, expected = getattr(actual_model, attribute), getattr(reference_model, attribute)
        for pair in zip(actual, expected, strict=True) if isinstance(expected, list) else [(actual, expected)]:
            assert_allclose(*pair, atol=1e-9, err_msg=attribute)
    if name == QDA:
        assert_allclose(actual_model.scalings_, reference_model.scalings_)
        assert_allclose(np.abs(actual_model.rotations_), np.abs(reference_model.rotations_), atol=1e-8)


@pytest.mark.parametrize("batches", ["rows", "classes"])
def test_partial_fit_equals_fit(model, batches, rng):
    (X, y), weights = make_counts(90), rng.uniform(0.5, 2, 90)
    streamed, seen = clone(model), np.zeros(len(X), bool)
    for rows in np.arange(90)[:, None] if batches == "rows" else [y == 2, y == 0, y == 1]:
        streamed.partial_fit(X[rows], y[rows], [0, 1, 2], weights[rows])
        seen[rows] = True
        expected = clone(model).partial_fit(X[seen], y[seen], [0, 1, 2], weights[seen])
        assert_allclose(streamed.predict_proba(X[seen]), expected.predict_proba(X[seen]), atol=1e-6)
    assert_allclose(streamed.predict_proba(X), model.fit(X, y, weights).predict_proba(X), atol=1e-11)


def test_integer_weights_equal_repeated_rows(model, rng):
    (X, y), weights = make_counts(), rng.integers(0, 3, 300)
    X[0], weights[0] = 1000, 0
    repeated = clone(model).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(model.fit(X, y, weights).predict_proba(X[1:]), repeated.predict_proba(X[1:]), atol=1e-11)


CONTAINERS = {
    "fortran": np.asfortranarray,
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "big-endian": lambda X: X.astype(">i4"),
    "uint8": lambda X: X.astype(np.uint8),
    "float16": lambda X: X.astype(np.float16),
    "objects": lambda X: X.astype(object),
    "lists": lambda X: X.tolist(),
    "pandas": pd.DataFrame,
    "nullable": lambda X: pd.DataFrame(X).astype("Int64"),
    "polars": lambda X: pl.DataFrame(X),
    "arrow": lambda X: pa.table({f"x{j}": column for j, column in enumerate(X.T)}),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_result_is_independent_of_input_container(model, container):
    X, y = make_counts()
    X.flags.writeable = False
    converted = CONTAINERS[container](X)
    assert_allclose(
        clone(model).fit(converted, y).predict_proba(converted), model.fit(X, y).predict_proba(X), atol=1e-12
    )


@pytest.mark.parametrize(
    "convert",
    [
        list,
        np.array,
        lambda y: np.array(y, object),
        pd.Series,
        pd.Categorical,
        pl.Series,
        lambda y: pa.chunked_array([y]),
        lambda y: pd.Series(y, dtype="category"),
    ],
)
@pytest.mark.parametrize("classes", [["ant", "bee", "çat"], [-5, 0, 10**15], [1.0, 2.0, 3.0]])
def test_fit_accepts_any_label_type(convert, classes):
    X, y = make_blobs()
    model = mixwell.GaussianNB().fit(X, convert([classes[2 - label] for label in y]))
    assert model.classes_.tolist() == classes
    assert model.predict(X[:3]).tolist() == classes[::-1]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", np.nan, "b"], "missing label at row 1"),
        (pd.Series(["a", "b", None]), "missing label at row 2"),
        (pl.Series([None, "a", "b"]), "missing label at row 0"),
        ([0.5, 1, 2], "continuous"),
        (["a", 1, 2], "mixes"),
        ([0, 1], "inconsistent numbers"),
        (np.zeros((3, 2)), "1d array"),
    ],
)
def test_invalid_labels_raise_and_preserve_state(model, y, message):
    before = get_fitted_attributes(model.fit(*make_counts()))
    with pytest.raises(ValueError, match=message):
        model.fit(np.ones((3, 5)), y)
    with pytest.raises(ValueError, match="do not exist in the initial classes"):
        model.partial_fit(np.ones((1, 5)), [7])
    assert_same_state(model, before)


def test_infinity_error_reports_row_and_column(model):
    X, y = make_counts()
    X[200, 3] = np.inf
    with pytest.raises(ValueError, match="infinity at row 200, column 3"):
        model.fit(X, y)


def test_single_class_has_probability_one(model):
    X, _ = make_counts()
    assert_array_equal(model.fit(X, ["only"] * len(X)).predict_proba(X), np.ones((len(X), 1)))


def test_reordered_columns_raise(model):
    X, y = make_counts()
    frame = pd.DataFrame(X, columns=list("abcde"))
    with pytest.raises(ValueError, match="b is where a was"):
        model.fit(frame, y).predict(frame[list("bacde")])


def test_result_is_bitwise_independent_of_n_threads(model):
    X, y = make_counts(60_000, 12)
    weights = np.random.default_rng(0).random(len(X))
    one, *others = (model.set_params(n_threads=n).fit(X, y, weights).predict_proba(X) for n in (1, 2, 7))
    assert_array_equal(others, [one, one])


@pytest.mark.parametrize(
    ("dtype", "shift", "factor", "tolerance"),
    [
        ("f8", 1e9, 1, 1e-5),
        ("f4", 1e4, 1, 1e-2),
        ("f8", 0, 1e-6, 1e-11),
        ("f8", 0, [1e-6, 1, 1e6], 1e-11),
        ("f4", 0, [1e-6, 1, 1e6], 1e-4),
    ],
)
@pytest.mark.parametrize("solver", ["svd", "eigen"])
def test_probabilities_are_invariant_to_scale_and_offset(gaussian, solver, dtype, shift, factor, tolerance):
    X, y = make_blobs(separation=2)
    gaussian.set_params(**({"solver": solver} if hasattr(gaussian, "solver") else {}))
    expected, transformed = gaussian.fit(X, y).predict_proba(X), (X * factor + shift).astype(dtype)
    assert_allclose(gaussian.fit(transformed, y).predict_proba(transformed), expected, atol=tolerance)


def test_distant_class_preserves_precision_of_other_classes(gaussian, dtype):
    X, y = make_blobs(separation=2)
    X[y == 2] += 1e4
    expected = clone(gaussian).fit(X, y).predict_proba(X)
    assert_allclose(gaussian.fit(X.astype(dtype), y).predict_proba(X.astype(dtype)), expected, atol=2e-3)


def test_extreme_rows_are_classified_or_raise_overflow(gaussian, dtype):
    X, y = make_blobs()
    probabilities = gaussian.fit(X.astype(dtype), y).predict_proba(np.array([[1e6, -1e6, 3], [1e30, 0, 0]], dtype))
    moderate = gaussian.predict(np.array([[1e4, -1e4, 0.03], [1e4, 0, 0]], dtype))
    assert_allclose(probabilities, np.eye(3)[moderate], atol=1e-6)
    with pytest.raises(ValueError, match="Rescale X"):
        gaussian.fit(X * 1e160, y)


def test_constant_training_column_does_not_affect_probabilities(gaussian, dtype):
    X, y = make_blobs(separation=2)
    expected = clone(gaussian).fit(X, y).predict_proba(X)
    gaussian.fit(np.c_[X, np.zeros(len(X))].astype(dtype), y)
    assert_allclose(gaussian.predict_proba(np.c_[X, np.full(len(X), 1e9)].astype(dtype)), expected, atol=1e-5)


@pytest.mark.parametrize("name", [LDA, QDA, "GaussianNB", "MultinomialNB"])
def test_twenty_million_float32_rows_sum_exactly(name):
    n = 20_000_001
    X, y = np.broadcast_to(np.float32([[0.1]]), (n, 1)), np.broadcast_to(np.int8(0), n)
    model = getattr(mixwell, name)().fit(X, y)
    assert getattr(model, "class_count_", [n])[0] == n
    means = (
        model.feature_count_ / n if name == "MultinomialNB" else model.theta_ if name == "GaussianNB" else model.means_
    )
    assert means[0, 0] == pytest.approx(0.1, rel=1e-7)


@pytest.mark.parametrize("name", [LDA, QDA, "GaussianNB"])
def test_empty_class_is_never_predicted(name):
    X, y = make_blobs(separation=1)
    model = getattr(mixwell, name)(priors=PRIORS).partial_fit(X[y > 0], y[y > 0], [0, 1, 2])
    assert not model.predict_proba(X)[:, 0].any()
