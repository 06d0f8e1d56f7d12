"""The default shrinkage of the Gaussian classifiers."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.covariance import OAS
from sklearn.datasets import load_digits, load_iris, load_wine

import mixwell
from mixwell import GaussianNB, NaiveBayes
from mixwell import LinearDiscriminantAnalysis as LDA
from mixwell import QuadraticDiscriminantAnalysis as QDA

MODELS = [LDA(), LDA("lsqr", priors=[0.2, 0.3, 0.5]), LDA("eigen"), QDA(), GaussianNB(), NaiveBayes()]
SOLVERS = ["svd", "lsqr", "eigen"]


@pytest.fixture(params=MODELS, ids=repr)
def model(request):
    return clone(request.param)


@pytest.fixture(params=[9, 24, 60])
def table(request, rng):
    """Too few rows for 16 features, of which one is constant, one constant in a class and two nearly collinear."""
    y = np.arange(request.param + 40) % 3
    X = (rng.normal(size=(len(y), 16)) + rng.normal(0, 0.4, (3, 16))[y]) @ (np.eye(16) + rng.normal(0, 0.2, (16, 16)))
    X[:, 0], X[y == 1, 1], X[:, 2] = 3, 0.5, X[:, 3] + 1e-3 * X[:, 2]
    return X[40:], y[40:], X[:40]


def disable_shrinkage(model):
    return clone(model).set_params(**{"shrinkage": None} if hasattr(model, "shrinkage") else {"var_smoothing": "auto"})


def assert_same_predictions(actual, expected, X):
    assert_allclose(actual.predict_log_proba(X), expected.predict_log_proba(X), rtol=1e-6, atol=1e-6)


def test_ample_rows_give_maximum_likelihood_fit(model, rng):
    X, y = load_iris(return_X_y=True)
    for weights in (None, rng.uniform(0.5, 2, 150) / 1e4):
        expected = disable_shrinkage(model).fit(X, y, weights).predict_proba(X)
        assert_array_equal(model.fit(X, y, weights).predict_proba(X), expected)


@pytest.mark.parametrize("model", [LDA(), GaussianNB()], ids=repr)
def test_wine_gives_maximum_likelihood_fit(model):
    X, y = load_wine(return_X_y=True)
    assert_array_equal(model.fit(X, y).predict_proba(X), disable_shrinkage(model).fit(X, y).predict_proba(X))


def test_shrinkage_fades_as_rows_grow(rng):
    X, y = rng.normal(size=(102, 20)), np.arange(102) % 2
    models = LDA("lsqr"), LDA("lsqr", None)
    distances = [
        np.linalg.norm(np.subtract(*(model.fit(X[:n], y[:n]).covariance_ for model in models)))
        for n in (10, 20, 40, 70, 101, 102)
    ]
    assert (np.diff(distances) < 0).all()
    assert distances[-1] == 0 < distances[-2] < 0.01


@pytest.mark.parametrize("solver", SOLVERS)
def test_lda_has_no_dip_where_rows_equal_features(solver, rng):
    y = np.arange(1500) % 4
    X = rng.normal(size=(1500, 60)) + rng.normal(0, 0.5, (4, 60))[y]
    scores = [LDA(solver).fit(X[:n], y[:n]).score(X[500:], y[500:]) for n in (40, 59, 60, 64, 65, 70, 120)]
    assert min(scores) > 0.9
    assert LDA(solver, None).fit(X[:64], y[:64]).score(X[500:], y[500:]) < 0.7


@pytest.mark.parametrize(
    ("model", "n_rows", "min_gain"), [(LDA(), 64, 0.2), (QDA(), 400, 0.05), (GaussianNB(), 50, 0.1)]
)
def test_shrinkage_improves_accuracy_on_few_digits(model, n_rows, min_gain):
    X, y = load_digits(return_X_y=True)
    shrunk, plain = (each.fit(X[:n_rows], y[:n_rows]) for each in (model, disable_shrinkage(model)))
    assert shrunk.score(X[500:], y[500:]) > plain.score(X[500:], y[500:]) + min_gain


@pytest.mark.parametrize("model", [LDA(), QDA()], ids=repr)
@pytest.mark.parametrize("deviation", [1e3, 1e6])
def test_resolved_minor_axis_keeps_small_variance(model, deviation, rng):
    y = np.arange(600) % 2
    X = rng.normal(size=(600, 20))
    X[:, 0] *= deviation
    X[:, 1] += X[:, 0] + 12 * y
    assert model.fit(X[:90], y[:90]).score(X[90:], y[90:]) > 0.99


def test_tight_class_with_few_rows_stays_tight(rng):
    y = np.repeat([0, 1], [20, 500])
    X = rng.normal(size=(520, 5)) * np.array([1, 1e4])[y, None]
    tight, wide = QDA(store_covariance=True).fit(X, y).covariance_
    assert np.trace(tight) < 1e-6 * np.trace(wide)


def test_distant_class_does_not_hide_column(rng):
    y = np.arange(600) % 3
    X = rng.normal(size=(600, 10))
    X[:, 0] += np.array([0, 20, 1e6])[y]
    for model in (LDA(), QDA(), GaussianNB()):
        assert model.fit(X[:24], y[:24]).score(X[24:], y[24:]) > 0.99


def test_result_is_invariant_to_column_units(model, table):
    X, y, test_rows = table
    factors = np.geomspace(1e-6, 1e6, 16) * np.resize([1, -1], 16)
    actual = clone(model).fit((X + 10) * factors, y).predict_log_proba((test_rows + 10) * factors)
    assert_allclose(actual, model.fit(X, y).predict_log_proba(test_rows), rtol=1e-6, atol=1e-6)


def test_constant_column_has_no_effect(model, table):
    X, y, test_rows = table
    expected = clone(model).fit(X[:, 1:], y).predict_log_proba(test_rows[:, 1:])
    test_rows[:, 0] = 50
    assert_allclose(model.fit(X, y).predict_log_proba(test_rows), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("weighting", ["none", "integer", "mixed"])
def test_partial_fit_and_dask_equal_fit(model, table, weighting, rng, tmp_path):
    X, y, test_rows = table
    weights = np.ones(len(y)) if weighting == "none" else rng.integers(1, 3, len(y)).astype(float)
    weights[:3], weights[-1] = 1, 0.7 if weighting == "mixed" else 1
    expected, streamed = clone(model).fit(X, y, weights), clone(model).fit(X[:3], y[:3])
    for rows in np.array_split(np.arange(3, len(y)), 4):
        mixwell.save(streamed, tmp_path / "model")
        streamed = mixwell.load(tmp_path / "model").partial_fit(X[rows], y[rows], sample_weight=weights[rows])
    assert_same_predictions(streamed, expected, test_rows)
    assert_same_predictions(model.fit(da.from_array(X, chunks=(7, -1)), y, weights), expected, test_rows)


def test_integer_weights_equal_repeated_rows(model, table, rng):
    X, y, test_rows = table
    weights = rng.integers(1, 4, len(y))
    weights[0] = 0
    repeated = clone(model).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_same_predictions(model.fit(X, y, weights), repeated, test_rows)


@pytest.mark.parametrize("scale", [1e-200, 1 / 60, 1234.5, 1e100])
def test_scale_of_other_weights_has_no_effect(model, table, scale, rng):
    X, y, test_rows = table
    for weights in (np.ones(len(y)), rng.uniform(0.5, 2, len(y))):
        assert_same_predictions(clone(model).fit(X, y, scale * weights), model.fit(X, y, weights), test_rows)


@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        (LDA("lsqr"), {"covariance_estimator": OAS()}),
        (QDA(), {"covariance_estimator": OAS()}),
        (QDA(), {"reg_param": 0.1}),
    ],
    ids=str,
)
def test_passed_regularizer_replaces_adaptive_shrinkage(model, parameters, table):
    X, y, test_rows = table
    model = clone(model).set_params(**parameters)
    expected = disable_shrinkage(model).fit(X, y).predict_proba(test_rows)
    assert_array_equal(model.fit(X, y).predict_proba(test_rows), expected)


def test_solvers_agree(table):
    X, y, test_rows = table
    expected = LDA().fit(X, y)
    for solver in SOLVERS:
        model = LDA(solver, store_covariance=True).fit(X, y)
        assert_same_predictions(model, expected, test_rows)
        assert_allclose(np.diff(model.transform(X), axis=0), np.diff(expected.transform(X), axis=0), atol=1e-6)
        precision_products = np.linalg.solve(model.covariance_[1:, 1:], np.diff(model.means_[:, 1:], axis=0).T)
        assert_allclose(np.diff(model.coef_[:, 1:], axis=0), precision_products.T, rtol=1e-5)


def test_high_dimensional_lda_forms_no_matrix_and_keeps_shrinkage_in_edits(rng):
    X, y = rng.normal(size=(12, 5000)), np.arange(12) % 2
    tracemalloc.start()
    model = LDA().fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000**2 * 8 / 20
    expected = -model.coef_
    model.set_params(shrinkage=None).means_ = model.means_[::-1]
    model.predict(X)
    assert_allclose(model.coef_, expected, atol=1e-9)


def test_constant_classes_get_same_variance_in_every_binary_column(rng):
    y = np.arange(400) % 2
    X = (rng.random((400, 3)) < [0.01, 0.03, 0.5]) & (y[:, None] == 1)
    variances = GaussianNB().fit(X, y).var_
    assert_allclose(variances[0], variances[0, 0])
    assert_allclose(variances[1], X[y == 1].var(axis=0))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "parameters",
    [
        *({"shrinkage": shrinkage} for shrinkage in ("adaptive", "auto", 0.5, 1)),
        {"covariance_estimator": OAS()},
        {"shrinkage": None, "priors": [0.05, 0.05, 0.9]},
    ],
    ids=str,
)
def test_explained_variance_ratio_is_between_class_spectrum(solver, parameters, table):
    X, y, _ = table
    model = LDA(solver, store_covariance=True, **parameters).fit(X[:, 4:], y)
    ratios = model.explained_variance_ratio_
    assert ratios[0] >= ratios[1] >= 0
    assert ratios.sum() == pytest.approx(1)
    if "priors" not in parameters:
        between = np.cov(model.means_.T, aweights=model.priors_)
        expected = np.sort(np.linalg.eigvals(np.linalg.solve(model.covariance_, between)).real)[:-3:-1]
        assert_allclose(ratios, expected / expected.sum())
