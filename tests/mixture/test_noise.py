import io

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp
from sklearn.metrics import adjusted_rand_score

import mixwell
from mixwell import GaussianMixture, GaussianMixtureSearch
from support import MCLUST_MODELS, add_missing_values


def make_cluttered_blobs(rng, noise_fraction=0.2, n_rows=600, d=3):
    labels = np.where(rng.random(n_rows) < noise_fraction, -1, rng.integers(2, size=n_rows))
    X = rng.normal(size=(n_rows, d)) + 8 * labels[:, None]
    X[labels < 0] = rng.uniform(-20, 30, (np.count_nonzero(labels < 0), d))
    return X, labels


@pytest.fixture
def fitted(rng):
    X = make_cluttered_blobs(rng)[0]
    return GaussianMixture(2, noise=True, random_state=0).fit(X), X


def compute_joint_log_densities(model, X):
    """Return each row's weighted log density under each component and the noise, over its observed columns."""
    joint, widths = np.empty((len(X), 3)), np.ptp(model.noise_bounds_, axis=0)
    for row, values in zip(joint, X, strict=True):
        observed = ~np.isnan(values)
        row[:] = np.log([*model.weights_, model.noise_weight_ / widths[observed].prod()])
        for index in range(2 * observed.any()):
            covariance = model.covariances_[index][observed][:, observed]
            row[index] += stats.multivariate_normal.logpdf(values[observed], model.means_[index, observed], covariance)
    return joint


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_scoring_methods_match_formula(fitted, missing_fraction):
    model, X = fitted[0], add_missing_values(fitted[1][:60], missing_fraction)
    joint = compute_joint_log_densities(model, X)
    log_densities = logsumexp(joint, axis=1)
    assert_allclose(model.score_samples(X), log_densities, atol=1e-12)
    assert_allclose(model.predict_log_proba(X), joint - log_densities[:, None], atol=1e-9)
    assert_allclose(model.predict_proba(X), np.exp(joint - log_densities[:, None]), atol=1e-12)
    assert_array_equal(model.predict(X), np.array([0, 1, -1])[joint.argmax(axis=1)])
    assert model.n_parameters_ == 21
    assert model.icl(X) == pytest.approx(21 * np.log(60) - 2 * joint.max(axis=1).sum())


def test_fit_is_fixed_point_of_em(fitted):
    model, X = fitted
    responsibilities = model.predict_proba(X)
    assert_array_equal(model.noise_bounds_, [X.min(axis=0), X.max(axis=0)])
    assert_allclose([*model.weights_, model.noise_weight_], responsibilities.mean(axis=0), atol=1e-4)
    assert_allclose(model.covariances_[0], np.cov(X.T, aweights=responsibilities[:, 0], bias=True), atol=1e-3)
    assert model.history_[-1] == pytest.approx(model.score(X))


@pytest.mark.parametrize(
    ("name", "noise_fraction", "missing_fraction"),
    [(name, 0.2, 0) for name in MCLUST_MODELS]
    + [("VVV", 0, 0), ("VVV", 0.6, 0), ("VVV", 0.2, 0.05), ("VEI", 0.2, 0.05)],
)
def test_fit_separates_noise_from_clusters(name, noise_fraction, missing_fraction, rng):
    X, labels = make_cluttered_blobs(rng, noise_fraction)
    model = GaussianMixture(2, covariance_type=name, noise=True, random_state=0)
    assert adjusted_rand_score(labels, model.fit_predict(add_missing_values(X, missing_fraction))) > 0.93
    assert model.noise_weight_ == pytest.approx((labels < 0).mean(), abs=0.02)
    assert model.weights_.sum() + model.noise_weight_ == pytest.approx(1)


@pytest.mark.parametrize(("d", "error"), [(1, 100), (2, 1e6), (20, 100)])
def test_mistyped_row_is_noise_and_other_labels_stay(d, error, dtype, rng):
    X, labels = make_cluttered_blobs(rng, 0, d=d)
    X[0, 0], labels[0] = error, -1
    predicted = GaussianMixture(2, noise=True, random_state=0).fit_predict(np.c_[X, np.full(600, 7)].astype(dtype))
    assert predicted[0] == -1
    assert adjusted_rand_score(labels, predicted) > 0.98


def test_weights_partitions_and_streams_give_same_fit(rng):
    X, weights = make_cluttered_blobs(rng, n_rows=1000)[0], rng.integers(0, 3, 1000)
    repeated = rng.permutation(X.repeat(weights, axis=0))
    weighted, chunked, streamed = (GaussianMixture(2, noise=True, random_state=0) for _ in range(3))
    X[weights == 0] = 1e9
    score = weighted.fit(X, sample_weight=weights).score(repeated)
    assert chunked.fit(da.from_array(repeated, chunks=(400, 3))).score(repeated) == pytest.approx(score, abs=1e-4)
    for batch in np.array_split(repeated, 5):
        mixwell.save(streamed.partial_fit(batch), file := io.BytesIO())
        streamed = mixwell.load(io.BytesIO(file.getvalue()))
    assert_array_equal(streamed.noise_bounds_, weighted.noise_bounds_)
    assert streamed.score(repeated) == pytest.approx(score, abs=0.02)


def test_known_row_is_never_noise(fitted):
    model, X = fitted
    known = np.full(600, -1)
    known[index := model.score_samples(X).argmin()] = 0
    guided = GaussianMixture(2, noise=True, random_state=0).fit(X, known_components=known)
    assert guided.covariances_[0].trace() > 1.2 * model.covariances_.trace(axis1=1, axis2=2).max()
    assert model.predict(X)[index] == -1


def test_draws_follow_model_and_have_uniform_tail_probability(fitted):
    model = fitted[0]
    rows, labels = model.sample(5000, random_state=0)
    assert (labels == -1).mean() == pytest.approx(model.noise_weight_, abs=0.02)
    assert (
        stats.kstest(model.tail_probability(add_missing_values(rows, 0.1)).clip(max=1 - 1e-9), "uniform").pvalue > 0.01
    )


def test_imputation_agrees_with_conditional(fitted):
    model = fitted[0]
    conditional, rows = model.condition({0: 3.0}), np.tile([3.0, np.nan, np.nan], (4000, 1))
    joint, marginal = model.score_samples([[3.0, 1, 2]]), model.marginal([0]).score_samples([[3.0]])
    assert_allclose(conditional.score_samples([[1, 2]]), joint - marginal)
    mean = conditional.weights_ @ conditional.means_ + conditional.noise_weight_ * conditional.noise_bounds_.mean(
        axis=0
    )
    assert_allclose(model.impute(rows[:1])[0], [3, *mean])
    draws = model.impute(rows, sample_posterior=True, random_state=0)
    assert stats.ks_2samp(draws[:, 1], conditional.sample(4000, random_state=1)[0][:, 0]).pvalue > 0.01


def test_bootstrap_adaptation_and_summary_include_noise(fitted):
    model, X = fitted
    assert model.bootstrap(X, 20).standard_errors.noise_weight == pytest.approx(np.sqrt(0.16 / 600), rel=0.5)
    adapted = model.adapt(X, parameters=("weights", "means", "covariances"))
    assert adapted.score(X) == pytest.approx(model.score(X), abs=1e-4)
    assert model.summary(X).clusters["cluster"].tolist() == [0, 1, -1]


def test_edited_weights_still_sum_to_one(fitted):
    model, X = fitted
    model.noise_weight_ = 0.5
    model.predict(X)
    assert_allclose(model.score_samples(X[:9]), logsumexp(compute_joint_log_densities(model, X[:9]), axis=1))
    model.weights_ = [3.0, 1.0]
    model.predict(X)
    assert_allclose(model.weights_, [0.375, 0.125])
    assert 0.25 < model.partial_fit(X).noise_weight_ < 0.45


def test_invalid_uses_raise(fitted):
    model, X = fitted
    with pytest.raises(ValueError, match="noise component"):
        mixwell.to_sklearn(model)
    with pytest.raises(ValueError, match="requires noise to match"):
        model.set_params(noise=False).partial_fit(X)
    model.fit(X[:100]).noise_weight_ = 0.1
    with pytest.raises(ValueError, match="noise=True"):
        model.predict(X)
    with pytest.raises(ValueError, match="infinity at row 600"):
        GaussianMixture(noise=True).fit(np.r_[X, [[0, np.inf, 0]]])


@pytest.mark.parametrize("missing_fraction", [0, 0.03])
def test_search_selects_clusters_among_noise(missing_fraction, rng):
    X, labels = make_cluttered_blobs(rng, n_rows=400)
    X = add_missing_values(X, missing_fraction)
    search = GaussianMixtureSearch(GaussianMixture(noise=True), range(1, 4), ["EII", "VEV", "VVV"], random_state=0)
    assert adjusted_rand_score(labels, search.fit_predict(X)) > 0.93
    assert search.best_params_ == {"n_components": 2, "covariance_type": "EII"}
    assert search.best_criterion_ == pytest.approx(search.best_estimator_.bic(X))
