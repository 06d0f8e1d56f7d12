"""The default fit finds good optima, in one numbering, and neither loses components nor lets them collapse."""

import json
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.metrics import adjusted_rand_score

from mixwell import BayesianGaussianMixture, GaussianMixture, load, save
from mixwell.mixture._race import trials
from mixwell.priors import Dirichlet


def make_stripes(rng, n_rows=900, n_noise_columns=0):
    y = np.arange(n_rows) % 3
    columns = rng.normal(0, 20, n_rows), 3 * y + rng.normal(0, 0.3, n_rows), rng.normal(size=(n_rows, n_noise_columns))
    return np.column_stack(columns), y


def make_clusters(rng, sizes, d=3, separation=8):
    y = np.repeat(np.arange(len(sizes)), sizes)
    return rng.normal(size=(len(y), d)) + separation * np.eye(len(sizes), d)[y], y


def make_customers(rng, n_rows=3000):
    y = rng.choice(3, n_rows, p=[0.5, 0.3, 0.2])
    measurements = rng.normal(np.array([[30, 10], [45, 11], [60, 10.4]])[y], [5, 0.3])
    return np.c_[measurements, rng.poisson(np.array([[2, 0.3], [9, 1], [1, 0.04]])[y])], y


def fit_labels(X, k, seed=0, **settings):
    return GaussianMixture(k, random_state=seed, **settings).fit_predict(X)


@pytest.mark.parametrize("name", ["wine", "iris", "faithful", "diabetes", "banknote", "crabs", "galaxies", "gvhd"])
def test_default_fit_reaches_log_likelihood_of_mclust(name, external_data_directory):
    expected = json.loads((external_data_directory / "reference/mclust_values.json").read_text())["default_fits"][name]
    X = pd.read_csv(external_data_directory / f"reference/tables/{name}.csv").drop(columns="class", errors="ignore")
    for seed in range(3):
        model = GaussianMixture(expected["n_components"], random_state=seed).fit(X)
        assert model.score(X) * len(X) > expected["full_log_likelihood"] - 2
        assert model.weights_.min() * len(X) > X.shape[1] + 2


@pytest.mark.parametrize(("k", "expected"), [(2, 22974.8), (4, 26197.1)])
def test_default_fit_reaches_log_likelihood_of_mclust_on_30_columns(k, expected):
    X = load_breast_cancer().data
    assert GaussianMixture(k, random_state=0).fit(X).score(X) * len(X) > expected - 2


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "tied_diag", "VEV", "EVI"])
def test_parallel_stripes_are_found(covariance_type, rng):
    X, y = make_stripes(rng, n_noise_columns=2)
    for seed in range(2):
        assert adjusted_rand_score(y, fit_labels(X, 3, seed, covariance_type=covariance_type)) > 0.98


@pytest.mark.parametrize("variant", ["rotated", "missing", "weighted", "known", "large", "dask", "variational"])
def test_parallel_stripes_are_found_in_every_kind_of_fit(variant, rng):
    X, y = make_stripes(rng, 40_000 if variant in ("large", "dask") else 900)
    model, rows, arguments = GaussianMixture(3, random_state=0), X, {}
    if variant == "rotated":
        rows = X = X @ [[0.8, 0.6], [-0.6, 0.8]]
    elif variant == "missing":
        rows = np.where(rng.random(X.shape) < 0.15, np.nan, X)
    elif variant == "weighted":
        arguments["sample_weight"] = rng.exponential(size=len(X))
    elif variant == "known":
        arguments["known_components"] = np.where(np.arange(len(X)) < 3, y, -1)
    elif variant == "dask":
        rows = da.from_array(X, (15_000, 2))
    elif variant == "variational":
        model = BayesianGaussianMixture(n_components=3, random_state=0)
    labels = model.fit(rows, **arguments).predict(X)
    assert (labels == y).mean() > 0.99 if variant == "known" else adjusted_rand_score(y, labels) > 0.98


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag"])
@pytest.mark.parametrize(("load", "missing_fraction"), [(load_wine, 0), (load_iris, 0), (load_iris, 0.1)])
def test_units_change_no_label(load, missing_fraction, covariance_type, rng):
    X = load().data
    X[rng.random(X.shape) < missing_fraction] = np.nan
    expected = fit_labels(X, 3, covariance_type=covariance_type)
    assert_array_equal(
        fit_labels(X * 10 ** rng.uniform(-3, 3, X.shape[1]), 3, covariance_type=covariance_type), expected
    )


def test_small_distant_cluster_is_in_the_sample(rng):
    X = np.r_[make_clusters(rng, [60_000, 40_000])[0], rng.normal(300, 1, (12, 3))]
    assert_allclose(GaussianMixture(3, random_state=0).fit(X).weights_ * len(X), [60_000, 40_000, 12], rtol=1e-3)


def test_race_work_does_not_grow_past_the_sample(rng, monkeypatch):
    sizes, accumulate_moments = [], trials.TrialRunner.accumulate_moments

    def record_size(runner, *arguments):
        sizes.append(len(runner.sample))
        return accumulate_moments(runner, *arguments)

    monkeypatch.setattr(trials.TrialRunner, "accumulate_moments", record_size)
    GaussianMixture(3, max_iter=0, random_state=0).fit(make_stripes(rng, 500_000)[0])
    assert 1000 < max(sizes) < 20_000


@pytest.mark.parametrize("estimator_type", [GaussianMixture, BayesianGaussianMixture])
@pytest.mark.parametrize("sizes", [[50, 200, 100], [100, 100, 100]])
def test_one_optimum_has_one_numbering(estimator_type, sizes, rng):
    X = make_clusters(rng, sizes, separation=30)[0]
    settings = (
        {"weight_concentration_prior_type": "dirichlet_distribution"} if estimator_type != GaussianMixture else {}
    )
    models = [
        estimator_type(n_components=3, init_params=init_params, random_state=seed, **settings).fit(X)
        for init_params in ("auto", "kmeans")
        for seed in range(3)
    ]
    for model in models:
        assert np.diff(model.weights_).max() <= 0
        assert_array_equal(model.predict(X), models[0].predict(X))


@pytest.mark.parametrize("argument", ["means_init", "known_components", "warm_start"])
def test_order_that_the_user_fixed_is_kept(argument, rng):
    X, y = make_clusters(rng, [50, 200, 100], separation=30)
    model = GaussianMixture(3, means_init=None if argument == "known_components" else 30 * np.eye(3), random_state=0)
    model.fit(X, known_components=np.where(np.arange(350) % 25, -1, y) if argument == "known_components" else None)
    if argument == "warm_start":
        model.set_params(warm_start=True, means_init=None).fit(X)
    assert_array_equal(model.predict(X), y)


def test_weight_prior_keeps_its_components(rng):
    X = make_clusters(rng, [100, 100], separation=30)[0]
    model = GaussianMixture(2, weight_prior=Dirichlet([1, 201]), random_state=0).fit(X)
    assert_allclose(model.weights_, [0.25, 0.75])


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
@pytest.mark.parametrize("transform", [np.asarray, np.log1p, lambda counts: 0.01 * (counts > 0)])
def test_discrete_column_causes_no_collapse(transform, covariance_type, rng):
    X, y = make_customers(rng)
    X[:, 3] = transform(X[:, 3])
    model = GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(X)
    variances = model.covariances_[:, 3, 3] if covariance_type == "full" else model.covariances_[:, 3]
    assert adjusted_rand_score(y, model.predict(X)) > 0.85
    assert variances.min() > 0.01 * X[:, 3].var()


def make_customers_with_zero_counts(rng):
    X, y = make_customers(rng, 2000)
    X[y == 2, 3] = 0
    return X, y


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_bootstrap_and_partial_fit_keep_floor_of_discrete_column(covariance_type, rng, tmp_path):
    X, y = make_customers_with_zero_counts(rng)
    save(GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(X), tmp_path / "model")
    model, index = load(tmp_path / "model"), (..., 3, 3) if covariance_type == "full" else (..., 3)
    expected = model.covariances_[index].copy()
    assert expected.min() == pytest.approx(1 / 12)
    assert_allclose(model.bootstrap(X, 5).resamples.covariances[index].mean(axis=0), expected, rtol=0.15)
    assert_allclose(model.partial_fit(X[y == 2]).covariances_[index], expected, rtol=0.05)


def test_edited_covariances_discard_floor_of_discrete_column(rng):
    X = make_customers_with_zero_counts(rng)[0]
    model = GaussianMixture(3, random_state=0).fit(X)
    model.means_, model.covariances_ = model.means_ / 100, model.covariances_ / 100**2
    assert model.partial_fit(X / 100).covariances_[:, 3, 3].min() < 1 / 100**2


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_discrete_column_causes_no_collapse_in_stream(covariance_type, rng):
    X, y = make_customers_with_zero_counts(rng)
    model = GaussianMixture(3, covariance_type=covariance_type, random_state=0)
    for batch in np.split(X, 10):
        model.partial_fit(batch)
    assert adjusted_rand_score(y, model.predict(X)) > 0.85
    assert model.marginal([3]).covariances_.min() > 0.08


def test_rare_binary_column_keeps_maximum_likelihood_variance(rng):
    X, y = make_clusters(rng, [2000, 1000], separation=40)
    X[:, 2] = rng.random(len(X)) < 0.01
    model = GaussianMixture(2, random_state=0).fit(X)
    assert_allclose(
        model.covariances_, [np.cov(X[y == label].T, bias=True) for label in range(2)], rtol=1e-8, atol=1e-12
    )


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize(("error", "n_rows", "is_dask"), [(80, 300, False), (1e6, 300, False), (1e6, 40_000, True)])
def test_typing_error_is_the_least_likely_row(error, n_rows, is_dask, covariance_type, rng):
    X = make_clusters(rng, [n_rows // 2] * 2)[0]
    X[7, 1] = error
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"The fit excludes 1 outlier.*\[7\]")
        model = GaussianMixture(2, covariance_type=covariance_type, random_state=0)
        model.fit(da.from_array(X, (15_000, 3)) if is_dask else X)
    assert model.score_samples(X).argmin() == 7
    assert model.weights_.min() * n_rows > 2.5


def test_excluded_outlier_is_reported_and_leaves_the_clusters_intact(rng):
    X = make_clusters(rng, [200, 100], d=1, separation=20)[0]
    with pytest.warns(UserWarning, match=r"excludes 1 outlier.*\[300\]"):
        model = GaussianMixture(2, random_state=0).fit(np.r_[X, [[1e9]]])
    assert_allclose(model.means_, GaussianMixture(2, random_state=0).fit(X).means_)


@pytest.mark.parametrize("seed", [254, 297, 328])
def test_rows_of_clean_sample_are_not_excluded(seed):
    """In these samples, the winner of the race collapses onto one or two ordinary rows."""
    X = np.random.default_rng(seed).normal(size=(100, 2))
    model = GaussianMixture(2, random_state=0).fit(X)
    assert_allclose(model.weights_ @ model.means_, X.mean(axis=0))
    assert model.weights_.min() * len(X) > 2.5


@pytest.mark.parametrize("covariance_type", ["full", "tied", "spherical"])
def test_distant_initial_means_lose_no_component(covariance_type, rng):
    X = rng.normal(size=(600, 2)) + np.repeat([0, 8, 16], 200)[:, None]
    model = GaussianMixture(3, covariance_type=covariance_type, means_init=[[900] * 2, [100] * 2, [500] * 2])
    assert_allclose(np.sort(model.set_params(random_state=0).fit(X).means_[:, 0]), [0, 8, 16], atol=0.3)


@pytest.mark.parametrize("estimator_type", [GaussianMixture, BayesianGaussianMixture])
@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag"])
def test_saddle_point_is_not_a_result(estimator_type, covariance_type, rng):
    X, y = make_clusters(rng, [5000, 5000])
    model = estimator_type(n_components=2, covariance_type=covariance_type, init_params="random", random_state=0)
    assert adjusted_rand_score(y, model.fit_predict(X)) > 0.99


def test_identical_initial_components_separate(rng):
    X, y = make_clusters(rng, [300, 300])
    settings = {"means_init": np.zeros((2, 3)), "weights_init": [0.5, 0.5], "precisions_init": [np.eye(3)] * 2}
    assert adjusted_rand_score(y, fit_labels(X, 2, **settings)) > 0.99


@pytest.mark.parametrize("was_present", [True, False])
def test_warm_start_finds_cluster_that_was_absent(was_present, rng):
    X, y = make_clusters(rng, [400, 300, 200], separation=30)
    model = GaussianMixture(3, warm_start=True, random_state=0)
    if was_present:
        model.fit(X)
    labels = model.fit(X[y < 2]).fit(X).predict(X)
    assert_array_equal(labels, y) if was_present else assert_allclose(adjusted_rand_score(y, labels), 1)


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "tied_spherical"])
@pytest.mark.parametrize(("sizes", "batch_size"), [([1500] * 3, 500), ([300, 3000, 700, 1000], 170), ([400] * 3, 10)])
def test_sorted_stream_gives_the_model_of_one_fit(sizes, batch_size, covariance_type, rng):
    X = make_clusters(rng, sizes, d=4)[0]
    model = GaussianMixture(len(sizes), covariance_type=covariance_type, random_state=0)
    expected = model.fit(X).score(X)
    model = GaussianMixture(**model.get_params())
    for start in range(0, len(X), batch_size):
        model.partial_fit(X[start : start + batch_size])
    assert model.score(X) > expected - 0.05
    assert_allclose(np.sort(model.weights_), np.sort(sizes) / len(X), atol=0.04)


@pytest.mark.parametrize("init_params", ["auto", "kmeans"])
@pytest.mark.parametrize(("n", "d", "k"), [(200, 60, 4), (120, 30, 4), (60, 20, 3), (200, 130, 4)])
def test_separated_clusters_with_fewer_rows_than_features_are_found(init_params, n, d, k, rng):
    y = np.arange(n) % k
    X = 2 * rng.normal(size=(k, d))[y] + rng.normal(size=(n, d))
    assert adjusted_rand_score(y, GaussianMixture(k, init_params=init_params, random_state=0).fit_predict(X)) == 1


@pytest.mark.parametrize(
    ("sizes", "d"),
    [((900, 60, 40), 50), ((900, 70, 90), 50), ((500, 480, 20), 30), ((2000, 30), 40), ((400, 200, 100, 12), 16)],
)
def test_separated_cluster_with_a_singular_covariance_is_kept(sizes, d, rng):
    y = np.repeat(np.arange(len(sizes)), sizes)
    X = 3 * rng.normal(size=(len(sizes), d))[y] + rng.normal(size=(len(y), d))
    assert adjusted_rand_score(y, GaussianMixture(len(sizes), random_state=0).fit_predict(X)) == 1
