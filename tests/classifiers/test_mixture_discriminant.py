"""MixtureDiscriminantAnalysis, against its own mixtures and the Gaussian classifiers that it generalizes."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from mixwell import GaussianNB, MixtureDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from mixwell.mixture import _class_mixtures
from support import add_missing_values, make_blobs


def make_checkerboard(n=400, seed=0):
    """Two classes of two clusters each, which no single Gaussian separates."""
    cells = np.arange(n) % 4
    noise = np.random.default_rng(seed).normal(size=(n, 2))
    return noise + 8 * np.column_stack([cells, cells]), np.array(["even", "odd"])[cells % 2]


def test_auto_finds_the_clusters_of_each_class():
    X, y = make_checkerboard()
    model = MixtureDiscriminantAnalysis(random_state=0).fit(X, y)
    assert [mixture.n_components for mixture in model.mixtures_] == [2, 2]
    assert model.score(*make_checkerboard(seed=1)) == 1
    assert not hasattr(model, "partial_fit")


def test_probabilities_follow_the_edited_mixtures_and_priors():
    X, y = make_checkerboard()
    X = add_missing_values(X)
    model = MixtureDiscriminantAnalysis(2, "VEV", priors={"odd": 0.9, "even": 0.1}, random_state=0).fit(X, y)
    model.mixtures_[0].means_ += 5
    scores = np.column_stack([mixture.score_samples(X) for mixture in model.mixtures_]) + np.log([0.1, 0.9])
    assert_allclose(model.predict_proba(X), softmax(scores, axis=1), atol=1e-12)
    assert_allclose(model.predict_proba([[1e6, -1e6], [np.nan, np.nan]]).sum(axis=1), 1)
    model.mixtures_[1] = model.mixtures_[1].marginal([0])
    with pytest.raises(ValueError, match=r"mixtures_\[1\] must be .* over 2 features"):
        model.predict(X)


@pytest.mark.parametrize(("covariance_type", "peer"), [("full", QuadraticDiscriminantAnalysis), ("diag", GaussianNB)])
@pytest.mark.parametrize(("n", "d"), [(300, 3), (24, 12), (4, 2)])
def test_one_component_is_the_gaussian_classifier(covariance_type, peer, n, d):
    X, y = make_blobs(n, d, separation=2)
    rows = make_blobs(30, d, seed=1, separation=2)[0]
    actual = MixtureDiscriminantAnalysis(1, covariance_type).fit(X, y).predict_proba(rows)
    assert_allclose(actual, peer().fit(X, y).predict_proba(rows), atol=1e-7)


@pytest.mark.parametrize("covariance_type", ["auto", "tied"])
def test_constant_and_collinear_columns_do_not_change_probabilities(covariance_type):
    X, y = make_blobs(300, 2, 2, separation=2)
    X[y == 1] *= [5, 1]
    padded = np.column_stack([X, np.full(300, 7.0), X.sum(axis=1)])
    actual = MixtureDiscriminantAnalysis("auto", covariance_type, random_state=0).fit(padded, y).predict_proba(padded)
    assert_allclose(actual, QuadraticDiscriminantAnalysis().fit(X, y).predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("covariance_type", ["auto", "full", "EVE", "spherical", "tied_diag"])
def test_tiny_and_unweighted_classes_fit(covariance_type):
    X, y = make_blobs(60, 2, 2)
    X, y = np.vstack([X, [[30, 30]], [[-30, 30]] * 3, [[9, 9]]]), np.append(y, [2, 3, 3, 3, -1])
    model = MixtureDiscriminantAnalysis(2, covariance_type, random_state=0).fit(X, y, sample_weight=y >= 0)
    assert_array_equal(model.predict(X[:-1]), y[:-1])
    assert not model.predict_proba(X)[:, 0].any()


def test_weights_count_rows_unless_they_are_fractional(rng):
    (X, y), counts = make_blobs(90, separation=2), rng.integers(0, 4, 90)
    model = MixtureDiscriminantAnalysis(1, "full")
    expected = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).predict_proba(X)
    assert_allclose(model.fit(X, y, counts).predict_proba(X), expected, atol=1e-9)
    assert_allclose(model.fit(X, y, np.full(90, 1e-9)).predict_proba(X), model.fit(X, y).predict_proba(X), atol=1e-9)


def test_result_does_not_depend_on_threads_or_storage(monkeypatch):
    X, y = make_checkerboard(1200)
    model = MixtureDiscriminantAnalysis(2, "diag", random_state=0, n_threads=1)
    expected = model.fit(X, y).predict_log_proba(X)
    assert_array_equal(model.set_params(n_threads=3).fit(X, y).predict_log_proba(X), expected)
    partitioned = da.from_array(X, (700, 2))
    assert_allclose(model.fit(partitioned, y).predict_log_proba(partitioned), expected)
    monkeypatch.setattr(_class_mixtures, "_MAX_COLLECTED_VALUES", 0)
    monkeypatch.setattr(_class_mixtures, "_MIN_COLLECTED_ROWS", 100)
    assert_allclose(model.fit(partitioned, y).predict_log_proba(X), expected, atol=1e-6)


def test_errors_name_the_class_row_and_column():
    X, y = make_checkerboard()
    frame = pd.DataFrame(X, columns=["a", "b"])
    with pytest.raises(ValueError, match="In class 'odd': Every value in column 'b'"):
        MixtureDiscriminantAnalysis().fit(frame.assign(b=frame["b"].where(y == "even")), y)
    frame.loc[7, "a"] = np.inf
    with pytest.raises(ValueError, match="infinity at row 7, column 'a'"):
        MixtureDiscriminantAnalysis().fit(frame, y)
