"""The variance floor acts only on variances that the data cannot resolve, in every Gaussian model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mixwell
from mixwell import GaussianMixture, GaussianMixtureSearch, GaussianNB, NaiveBayes
from mixwell import LinearDiscriminantAnalysis as LDA
from mixwell import QuadraticDiscriminantAnalysis as QDA
from support import add_missing_values, is_same_partition, to_matrices

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def make_intervals(rng, dtype, extra_column=None, row_count=2000):
    """Start and end times over a long span. Only the duration depends on the class."""
    y = np.arange(row_count) % 2
    start = rng.uniform(0, 4e5, row_count) if dtype == np.float32 else rng.uniform(1.6e9, 1.65e9, row_count)
    columns = [start, start + rng.normal(40 + 100 * y, 10)]
    other = rng.normal(size=row_count)
    columns += {None: [], "constant": [0 * y + 3], "equal": [other, other], "copy": [start]}[extra_column]
    return np.column_stack(columns).astype(dtype), y


def compute_duration_variance(covariance):
    return covariance[0, 0] - 2 * covariance[0, 1] + covariance[1, 1]


def make_tight_cluster(rng, deviation, center=0.0):
    y = np.repeat([0, 1, 2], [200, 600, 600])
    deviations, centers = np.array([deviation, 1, 1]), np.array([center, 20, -20])
    return rng.normal(size=(1400, 2)) * deviations[y, None] + centers[y, None], y


def make_zero_inflated(rng):
    """Many rows are near the repeated value, so a collapsing component has a positive variance in every M step."""
    return np.where(np.arange(20_000) % 3, rng.exponential(size=20_000), 0)[:, None]


@pytest.mark.parametrize("extra_column", [None, "constant", "equal", "copy"])
@pytest.mark.parametrize("estimator_type", [LDA, QDA])
def test_classifier_resolves_difference_of_large_columns(estimator_type, extra_column, dtype, rng):
    X, y = make_intervals(rng, dtype, extra_column)
    model = estimator_type(shrinkage=None).fit(X, y)
    assert model.score(X, y) > 0.999
    assert_allclose(model.predict_proba(X), model.predict_proba(X.astype(float)), atol=1e-3)


@pytest.mark.parametrize("extra_column", [None, "constant", "equal", "copy"])
@pytest.mark.parametrize("covariance_type", ["full", "tied"])
def test_mixture_resolves_difference_of_large_columns(covariance_type, extra_column, dtype, rng, tmp_path):
    X, y = make_intervals(rng, dtype, extra_column)
    durations = X[:, 1].astype(float) - X[:, 0]
    single = GaussianMixture(covariance_type=covariance_type).fit(X)
    variance = compute_duration_variance(single.covariances_.reshape(X.shape[1], -1))
    assert variance == pytest.approx(durations.var(), rel=0.01)

    known = np.where(np.arange(len(y)) < 1500, y, -1)
    model = GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit(X, known_components=known)
    assert (model.predict(X) == y).mean() > 0.999
    for covariance in to_matrices(model.covariances_, covariance_type, *model.means_.shape):
        assert compute_duration_variance(covariance) == pytest.approx(100, rel=0.15)
    assert_allclose(model.score_samples(X), model.score_samples(X.astype(float)), atol=1e-3)
    mixwell.save(model, tmp_path / "model")
    assert mixwell.load(tmp_path / "model").score(X) == model.score(X)


def test_mixture_resolves_difference_with_missing_values(rng):
    X = make_intervals(rng, np.float64)[0]
    model = GaussianMixture(random_state=0).fit(add_missing_values(X, 0.1))
    assert compute_duration_variance(model.covariances_[0]) == pytest.approx(np.diff(X).var(), rel=0.05)


def test_tied_mixture_resolves_difference_among_many_columns(rng):
    X, y = make_intervals(rng, np.float64, row_count=4000)
    X = np.c_[X, rng.normal(size=(4000, 10)) + 6 * y[:, None]]
    model = GaussianMixture(2, covariance_type="tied", random_state=0)
    model.fit(X, known_components=np.where(np.arange(4000) < 3000, y, -1))
    expected = np.mean([np.diff(X[y == label, :2]).var() for label in (0, 1)])
    assert compute_duration_variance(model.covariances_) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("deviation", [1e-4, 1e-9])
def test_classifiers_keep_variance_of_tight_class(deviation, dtype, rng):
    X, y = make_tight_cluster(rng, deviation)
    X = X.astype(dtype)
    expected = np.cov(X[y == 0].T, bias=True)
    assert_allclose(GaussianNB().fit(X, y).var_[0], expected.diagonal(), rtol=1e-4)
    assert_allclose(QDA(shrinkage=None, store_covariance=True).fit(X, y).covariance_[0], expected, rtol=1e-4)
    assert NaiveBayes().fit(X, y).predict(np.full((1, 2), 30 * deviation))[0] != 0


@pytest.mark.parametrize("covariance_type", ["full", "diag", "spherical"])
@pytest.mark.parametrize("deviation", [1e-4, 1e-9])
@pytest.mark.parametrize("missing_fraction", [0, 0.05])
def test_mixture_keeps_variance_of_tight_cluster(covariance_type, deviation, missing_fraction, dtype, rng):
    X, y = make_tight_cluster(rng, deviation)
    rows = add_missing_values(X, missing_fraction).astype(dtype)
    model = GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(rows)
    variances = to_matrices(model.covariances_, covariance_type, 3, 2).diagonal(axis1=1, axis2=2)
    assert variances.mean(axis=1).min() == pytest.approx(X[y == 0].var(axis=0).mean(), rel=0.05, abs=0)
    assert is_same_partition(model.predict(X), y)


def test_mixture_resolves_tight_cluster_inside_wide_cluster(rng):
    X = np.r_[1e-6 * rng.normal(size=(3000, 1)), rng.normal(size=(6000, 1))]
    model = GaussianMixture(2, tol=0, max_iter=200, random_state=0).fit(X)
    assert model.covariances_.min() == pytest.approx(1e-12, rel=0.1, abs=0)
    assert np.diff(model.history_).min() > -1e-9


@pytest.mark.parametrize("batch_size", [1, 200])
def test_resumed_mixture_keeps_tight_cluster(batch_size, rng):
    X = rng.permutation(make_tight_cluster(rng, 1e-5)[0])
    model = GaussianMixture(3, random_state=0).partial_fit(X[:1000])
    for start in range(1000, 1400, batch_size):
        model.partial_fit(X[start : start + batch_size])
        assert model.covariances_[:, 0, 0].min() == pytest.approx(1e-10, rel=0.4, abs=0)
    model.set_params(warm_start=True, tol=0, max_iter=3).fit(X)
    assert np.diff(model.lower_bounds_).min() > -1e-9
    assert model.covariances_[:, 0, 0].min() == pytest.approx(1e-10, rel=0.3, abs=0)


@pytest.mark.parametrize("covariance_type", ["full", "spherical"])
@pytest.mark.parametrize("tol", ["auto", 0])
def test_collapsing_component_stops_at_floor(covariance_type, tol, rng):
    model = GaussianMixture(3, covariance_type=covariance_type, tol=tol, max_iter=60, random_state=0)
    model.fit(make_zero_inflated(rng))
    assert 1e-8 < model.covariances_.min() < 1e-6
    assert np.diff(model.history_).min() > -1e-9


def test_collapsing_component_stops_at_floor_in_stream(rng):
    X = make_zero_inflated(rng)
    model = GaussianMixture(3, random_state=0)
    for batch in np.split(np.tile(X, (3, 1)), 300):
        model.partial_fit(batch)
    assert 1e-8 < model.covariances_.min() < 1e-5


def test_rounding_error_of_derived_column_is_not_resolved(dtype, rng):
    parts = (rng.normal(size=(2000, 3)) + 50).astype(dtype)
    X = np.c_[parts, parts.sum(axis=1)]
    covariance = QDA(shrinkage=None).fit(X, np.arange(2000) % 2).scalings_[0]
    assert covariance.min() > 5e-7
    model = GaussianMixture(2, random_state=0).fit(X)
    assert model.covariances_.dtype == dtype
    assert np.linalg.eigvalsh(model.covariances_.astype(float)).min() > 1e-7


def test_low_rank_whitening_resolves_same_variances_as_matrix(rng):
    X, y = rng.normal(size=(12, 30)), np.arange(12) % 2
    X[2] = X[0] + 1e-4 * rng.normal(size=30)
    low_rank, matrix = (LDA(shrinkage=None, store_covariance=store).fit(X, y) for store in (False, True))
    assert_allclose(low_rank.decision_function(X), matrix.decision_function(X), rtol=1e-2)


@pytest.mark.parametrize("reg_covar", ["auto", 1e-12])
@pytest.mark.parametrize("is_collinear", [False, True])
@pytest.mark.parametrize("deviation", [1e-5, 1e-3])
def test_search_accepts_tight_cluster(reg_covar, is_collinear, deviation, rng):
    X = make_tight_cluster(rng, deviation)[0]
    X = np.c_[X, X[:, 0]] if is_collinear else X
    search = GaussianMixtureSearch(GaussianMixture(reg_covar=reg_covar), [2, 3, 4], "full", random_state=0).fit(X)
    assert search.best_params_["n_components"] == 3
    assert search.results_["n_components"].tolist() == [2, 3, 4]
    assert search.results_["n_degenerate_starts"][1] == 0
    assert search.best_estimator_.covariances_[:, 1, 1].min() == pytest.approx(deviation**2, rel=0.3, abs=0)


def test_search_rejects_collapse_onto_repeated_zeros(rng):
    with pytest.warns(UserWarning, match="repeated values of column 0"):
        search = GaussianMixtureSearch(None, [1, 2, 3], "diag", random_state=0).fit(make_zero_inflated(rng))
    assert search.results_["degenerate"].tolist() == [False, True, True]
