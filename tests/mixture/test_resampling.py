"""The bootstrap and the likelihood ratio test, against theory and seeded simulations."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mixwell import BayesianGaussianMixture, GaussianMixture, KMeans, LatentClassMixture
from mixwell.mixture import _compiled_refit, likelihood_ratio_test
from support import COVARIANCE_TYPES, add_missing_values, assert_same_state, get_fitted_attributes, make_blobs


def test_bootstrap_standard_errors_match_theory_for_separated_clusters():
    X, _ = make_blobs(900, 2, 3, separation=20)
    model = GaussianMixture(3, covariance_type="diag", random_state=0).fit(X)
    before = get_fitted_attributes(model)
    errors = model.bootstrap(X, 300, random_state=0).standard_errors
    np.testing.assert_allclose(errors.weights, np.sqrt(2 / 9 / 900), rtol=0.15)
    np.testing.assert_allclose(errors.means, np.sqrt(model.covariances_ / 300), rtol=0.15)
    np.testing.assert_allclose(errors.covariances, model.covariances_ * np.sqrt(2 / 300), rtol=0.25)
    assert_same_state(before, model)


def test_bootstrap_intervals_cover_the_true_parameters():
    truth = GaussianMixture.from_parameters([0.6, 0.4], [[0, 0], [4, 1]], [[1, 2], [1, 1]], "diag")
    is_covered = []
    for seed in range(25):
        X = truth.sample(400, seed)[0]
        model = GaussianMixture(2, covariance_type="diag", means_init=truth.means_, random_state=0).fit(X)
        lower, upper = model.bootstrap(X, 19, seed).interval(0.8)
        for name in ("weights", "means", "covariances"):
            value = getattr(truth, f"{name}_")
            is_covered += ((getattr(lower, name) < value) & (value < getattr(upper, name))).ravel().tolist()
    assert 0.72 < np.mean(is_covered) < 0.88


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_bootstrap_keeps_the_component_order_with_missing_values(covariance_type):
    X = add_missing_values(make_blobs(150)[0])  # equal weights, whose order differs between resamples
    model = GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(X)
    result = model.bootstrap(X, 8)
    assert np.abs(result.resamples.means - model.means_).max() < 1
    assert np.shape(result.standard_errors.covariances) == np.shape(model.covariances_)


def test_bootstrap_counts_weights_as_repeated_rows(rng):
    X, counts = rng.normal(size=(60, 1)), rng.integers(0, 9, 60)
    model = GaussianMixture().fit(X, sample_weight=counts)
    errors = model.bootstrap(X, 400, 0, sample_weight=counts).standard_errors
    assert errors.means.item() == pytest.approx(np.sqrt(model.covariances_.item() / counts.sum()), rel=0.12)


def test_bootstrap_does_not_depend_on_tol_threads_or_partitions():
    X = make_blobs(6000, separation=3)[0]
    model = GaussianMixture(3, random_state=0, n_threads=1).fit(X)
    expected = model.bootstrap(X, 4).resamples.means
    np.testing.assert_array_equal(model.set_params(n_threads=3, tol=1.0).bootstrap(X, 4).resamples.means, expected)
    np.testing.assert_allclose(model.bootstrap(da.from_array(X, (4000, 3)), 2).resamples.means, expected[:2], atol=1e-5)


def test_bootstrap_rejects_invalid_arguments():
    X = make_blobs()[0]
    model = GaussianMixture().fit(X)
    with pytest.raises(ValueError, match="n_resamples"):
        model.bootstrap(X, 1)
    with pytest.raises(ValueError, match="of memory"):
        model.bootstrap(X, 10**12)
    with pytest.raises(ValueError, match="expecting 3 features"):
        model.bootstrap(X[:, :2])
    with pytest.raises(ValueError, match="sums to 1,"):
        model.bootstrap(X, sample_weight=np.full(len(X), 1 / len(X)))
    with pytest.raises(ValueError, match="confidence"):
        model.bootstrap(X, 2).interval(95)


def test_likelihood_ratio_pvalues_are_uniform_under_the_null_hypothesis(rng):
    model = GaussianMixture(covariance_type="tied", init_params="kmeans", tol=1e-4)
    results = [likelihood_ratio_test(model, rng.normal(size=(50, 2)), 2, seed) for seed in range(36)]
    counts = np.bincount([round(3 * result.pvalue) - 1 for result in results], minlength=3)
    assert stats.chisquare(counts).pvalue > 0.01


@pytest.mark.parametrize("estimator_type", [GaussianMixture, BayesianGaussianMixture])
def test_likelihood_ratio_test_detects_a_second_component(estimator_type):
    X, model = make_blobs(120, 2, 2)[0], estimator_type(random_state=0)
    result = likelihood_ratio_test(model, X, 9)
    gain = estimator_type(n_components=2, random_state=0).fit(X).score(X) - estimator_type().fit(X).score(X)
    assert result.pvalue == 0.1
    assert result.statistic == pytest.approx(2 * len(X) * gain, rel=1e-3)
    assert not hasattr(model, "means_")


def test_simulated_rows_have_the_missing_values_of_the_weighted_data(rng):
    X, counts = add_missing_values(make_blobs(50)[0]), rng.integers(0, 4, 50)
    model = GaussianMixture(2, random_state=0).fit(X)
    rows = model._create_simulator(model._open_dataset(X, sample_weight=counts))(counts.sum(), rng)
    assert np.isnan(rows).sum(axis=0).tolist() == (counts @ np.isnan(X)).tolist()


def test_likelihood_ratio_test_rejects_invalid_estimators():
    X = make_blobs()[0]
    with pytest.raises(ValueError, match="mixtures"):
        likelihood_ratio_test(KMeans(2), X)
    with pytest.raises(ValueError, match="means_init"):
        likelihood_ratio_test(GaussianMixture(means_init=X[:1]), X)


def test_likelihood_ratio_test_takes_latent_class_mixtures(rng):
    probabilities = np.where(np.arange(200) % 2, 0.9, 0.1)[:, None]
    X = pd.DataFrame(np.where(rng.random((200, 6)) < probabilities, "yes", "no")).mask(rng.random((200, 6)) < 0.1)
    pvalues = [likelihood_ratio_test(LatentClassMixture(k, n_init=1), X, 4, 0).pvalue for k in (1, 2)]
    assert pvalues[0] == 0.2 < pvalues[1]


@pytest.mark.parametrize("covariance_type", [*COVARIANCE_TYPES, "VEI", "EVI", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV"])
def test_compiled_refit_matches_the_general_driver(covariance_type, monkeypatch):
    X, labels = make_blobs(200, 3, 2, separation=3)
    X[labels == 1] *= [1, 2, 0.7]
    X, known = X + 1e6, np.where(np.arange(200) < 10, labels, -1)
    model = GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit(X, known_components=known)
    assert _compiled_refit.refit_compiled(model._open_dataset(X), model._get_state().to_parameters()) is not None
    actual = model.bootstrap(X, 3, known_components=known).resamples
    monkeypatch.setattr(_compiled_refit, "_MAX_PASS_CYCLES", 0)
    for name, expected in vars(model.bootstrap(X, 3, known_components=known).resamples).items():
        np.testing.assert_allclose(getattr(actual, name), expected, rtol=0, atol=0.01)


def test_inference_includes_the_noise_component(rng):
    X = np.vstack([make_blobs(360, 2, 2)[0], rng.uniform(-20, 20, (40, 2))])
    model = GaussianMixture(2, noise=True, random_state=0).fit(X)
    assert model.bootstrap(X, 30).standard_errors.noise_weight == pytest.approx(np.sqrt(0.09 / 400), rel=0.4)
    rows = add_missing_values(model.sample(20_000, 0)[0])
    rows = rows[~np.isnan(rows).all(axis=1)]
    assert stats.kstest(model.tail_probability(rows), "uniform").pvalue > 1e-3
    draws = model.impute(np.tile([-19.0, np.nan], (500, 1)), sample_posterior=True, random_state=0)[:, 1]
    low, high = model.noise_bounds_[:, 1]
    assert stats.kstest(draws, stats.uniform(low, high - low).cdf).pvalue > 1e-3
    assert model.adapt(X[:50], parameters=["weights", "covariances"]).noise_weight_ == model.noise_weight_


def test_likelihood_ratio_test_warns_only_about_the_observed_data():
    model = GaussianMixture(2, init_params="random", tol=0.0, max_iter=1)
    with pytest.warns(UserWarning, match="did not converge") as records:
        likelihood_ratio_test(model, make_blobs()[0], 3, 0)
    assert len(records) == 2
