"""GaussianNB gives sparse input the results of dense input."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from mixwell import GaussianNB
from mixwell._stats.families import sparse_gaussian

METHODS = ["predict", "predict_proba", "predict_log_proba", "predict_joint_log_proba"]


@pytest.fixture
def table(rng):
    """Column 0 has a large offset, 1 is zero, 2 is constant, and 3 has a large offset in one class."""
    y = np.arange(300) % 3
    X = (rng.normal(size=(300, 12)) + y[:, None]) * (rng.random((300, 12)) < 0.3)
    X[:, :3] = np.c_[1e9 + y + rng.normal(size=300), np.zeros(300), np.full(300, 7)]
    X[y == 1, 3] += 1e5
    return X, y


def assert_same_model(actual, expected):
    assert_allclose(actual.theta_, expected.theta_, rtol=1e-12, atol=1e-14)
    assert_allclose(actual.var_, expected.var_, rtol=1e-6)  # float64 holds a mean of 1e9 to 1e-7


@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
@pytest.mark.parametrize("has_weights", [False, True])
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_sparse_input_matches_dense_input(container, has_weights, missing_fraction, table, rng):
    (X, y), weights = table, rng.random(300) * (rng.random(300) > 0.1) if has_weights else None
    X[rng.random(X.shape) < missing_fraction] = np.nan
    model = GaussianNB().fit(container(X), y, weights)
    assert_same_model(model, GaussianNB().fit(X, y, weights))
    assert model.score(container(X), y) == model.score(X, y)
    X[:3], X[3, 1] = 0, 5
    for method in METHODS:
        is_compared = np.arange(300) > (-1 if method == "predict_joint_log_proba" else 3)
        actual, expected = (getattr(model, method)(rows)[is_compared] for rows in (container(X), X))
        assert_allclose(actual, expected, rtol=1e-9, atol=1e-9, err_msg=method)


def test_constant_training_columns_do_not_affect_sparse_predictions(table):
    X, y = table
    model, changed = GaussianNB().fit(sparse.csr_array(X), y), X.copy()
    changed[:, 1:3] = 1e9, 0
    assert_allclose(model.predict_proba(sparse.csr_array(changed)), model.predict_proba(X), atol=1e-9)


def test_batches_and_partitions_match_one_fit(table, monkeypatch):
    X, y = table
    expected, streamed = GaussianNB().fit(X, y), GaussianNB()
    for label in (2, 0, 1):
        streamed.partial_fit(sparse.csr_array(X[y == label]), y[y == label], [0, 1, 2])
    assert_same_model(streamed, expected)
    chunked = da.from_array(X, chunks=(70, -1)).map_blocks(sparse.csr_array)
    assert_same_model(GaussianNB().fit(chunked, y), expected)
    assert_allclose(expected.predict_proba(chunked).compute(), expected.predict_proba(X), atol=1e-9)
    monkeypatch.setattr(sparse_gaussian, "_MIN_BATCH_VALUES", 1)
    monkeypatch.setattr(sparse_gaussian, "_DENSE_TILE_VALUES", 50)
    assert_same_model(GaussianNB().fit(sparse.csr_array(X), y), expected)
    assert_allclose(expected.predict_proba(sparse.csr_array(X)), expected.predict_proba(X), atol=1e-9)


def test_float32_sparse_input_gives_float32_results(table):
    X, y = table[0][:, 4:].astype(np.float32), table[1]
    probabilities = GaussianNB().fit(sparse.csr_array(X), y).predict_proba(sparse.csr_array(X))
    assert probabilities.dtype == np.float32
    assert_allclose(probabilities, GaussianNB().fit(X, y).predict_proba(X), atol=1e-5)


def test_matrix_of_zeros_gives_class_priors():
    X = sparse.csr_array((4, 3))
    assert_allclose(GaussianNB().fit(X, [0, 1, 1, 1]).predict_proba(X), [[0.25, 0.75]] * 4)


@pytest.mark.parametrize("column", [0, 1, 5])
def test_infinity_error_reports_row_and_column(column, table):
    X, y = table
    model = GaussianNB().fit(X, y)
    X[7, 6], X[200, column] = np.nan, np.inf
    for call in (model.predict, lambda rows: model.fit(rows, y)):
        with pytest.raises(ValueError, match=f"infinity at row 200, column {column}"):
            call(sparse.csr_array(X))


def test_sparse_input_is_not_densified(rng):
    n, d = 20_000, 50_000
    y = np.arange(n) % 2
    X = sparse.hstack([sparse.random_array((n, d), density=1e-4, rng=rng), (1e9 + 1e4 * y + rng.random(n))[:, None]])
    tracemalloc.start()
    predicted = GaussianNB().fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(predicted, y)
    assert peak < n * d * 8 / 200
