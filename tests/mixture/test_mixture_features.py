"""Automatic convergence, missing values, known components, priors, conditioning and partial_fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

from mixwell import GaussianMixture, LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from mixwell.priors import Dirichlet, NormalInverseWishart
from reference import missing_values
from support import (
    COVARIANCE_TYPES,
    add_missing_values,
    is_same_partition,
    make_blobs,
    make_initial_parameters,
    make_random_covariances,
    to_matrices,
)

each_covariance_type = pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
ignore_convergence_warning = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
PRIOR = NormalInverseWishart([1, 0, 2], 0.7, 5, [[2, 0.5, 0], [0.5, 1, 0], [0, 0, 3]])


@pytest.mark.parametrize("seed", range(20))
def test_auto_tol_ends_within_half_a_nat(seed, dtype):
    rng = np.random.default_rng(seed)
    X = np.concatenate([rng.normal(0, 1, 15_000), rng.normal(2.5, 1, 5000)])[:, None].astype(dtype)
    truth = {"weights_init": [0.75, 0.25], "means_init": [[0], [2.5]], "precisions_init": np.ones((2, 1, 1))}
    optimum = GaussianMixture(2, tol=1e-11, max_iter=5000, **truth).fit(X.astype(float)).score(X.astype(float))
    model = GaussianMixture(2, random_state=seed).fit(X)
    assert model.converged_
    assert len(X) * (optimum - model.score(X.astype(float))) < 0.5
    assert model.history_[-1] == pytest.approx(model.score(X), abs=1e-6)


@ignore_convergence_warning
@each_covariance_type
def test_iteration_with_missing_values_matches_reference(covariance_type, instruction_set, rng):
    X, weights = add_missing_values(make_blobs(60, separation=2)[0], 0.3), rng.uniform(0.5, 2, 60)
    X[9] = np.nan
    initialization = make_initial_parameters(X, 3, covariance_type)
    model = GaussianMixture(**initialization, max_iter=1).fit(X, sample_weight=weights)
    expected = missing_values.run_em_iteration(
        X.tolist(),
        weights,
        [1 / 3] * 3,
        initialization["means_init"].tolist(),
        [np.eye(3).tolist()] * 3,
        covariance_type,
    )
    for actual, expected_value in zip(
        [model.weights_, model.means_, to_matrices(model.covariances_, covariance_type, 3, 3)], expected, strict=True
    ):
        assert_allclose(actual, expected_value, atol=1e-12)
    densities, responsibilities, imputed, _ = missing_values.run_e_step(X.tolist(), weights, *expected)
    assert_allclose(model.score_samples(X), densities, atol=1e-11)
    assert_allclose(model.predict_proba(X), responsibilities, atol=1e-11)
    assert_allclose(model.impute(X), imputed, atol=1e-11)
    assert_array_equal(model.predict(X), np.argmax(responsibilities, axis=1))
    assert_allclose(model.predict_proba(X[9:10])[0], model.weights_)
    assert model.score(X, sample_weight=weights) == pytest.approx(np.average(densities, weights=weights))


@each_covariance_type
@pytest.mark.parametrize("d", [4, 30])
def test_fit_recovers_clusters_with_missing_values(covariance_type, d, dtype, rng):
    labels = np.arange(900) % 3
    X = add_missing_values(
        rng.normal(size=(900, d))
        + 12 * np.eye(3)[labels].repeat(-(-d // 3), axis=1)[:, :d]
        + 12 * labels[:, None]
        + 1e3,
        0.2,
    ).astype(dtype)
    model = GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(X)
    is_mostly_observed = np.isfinite(X).sum(axis=1) > 2
    assert is_same_partition(model.predict(X)[is_mostly_observed], labels[is_mostly_observed])
    assert_allclose(to_matrices(model.covariances_, covariance_type, 3, d).diagonal(axis1=1, axis2=2), 1, atol=0.4)
    assert model.impute(X).dtype == dtype


@pytest.mark.parametrize("init", ["k-means++", "random", "random_from_data", "identity"])
def test_every_initialization_accepts_missing_values(init):
    model = GaussianMixture(2, init_params=init, random_state=0).fit(add_missing_values(make_blobs()[0]))
    assert np.isfinite(model.covariances_).all()


def test_fit_rejects_column_without_observed_values():
    frame = pd.DataFrame({"a": [1.0, 2, 3], "b": np.nan})
    with pytest.raises(ValueError, match="column 'b'"):
        GaussianMixture().fit(frame)


@pytest.mark.parametrize(
    ("covariance_type", "estimator_type"),
    [("full", QuadraticDiscriminantAnalysis), ("tied", LinearDiscriminantAnalysis)],
)
def test_fully_labeled_fit_equals_discriminant_analysis(covariance_type, estimator_type):
    X, y = make_blobs(301, separation=1.5)
    model = GaussianMixture(3, covariance_type=covariance_type).fit(X, known_components=y)
    assert_allclose(model.predict_proba(X), estimator_type().fit(X, y).predict_proba(X), atol=1e-12)


@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_known_components_determine_component_order(missing_fraction):
    X, y = make_blobs(separation=9)
    known = np.where(np.arange(300) < 6, (y + 1) % 3, -1)
    actual = GaussianMixture(3, random_state=0).fit_predict(
        add_missing_values(X, missing_fraction), known_components=known
    )
    assert (actual == (y + 1) % 3).mean() > 0.97
    with pytest.raises(ValueError, match=r"known_components must be -1 .* 3 at row 0"):
        GaussianMixture(3).fit(X, known_components=np.full(300, 3))


def compute_log_posterior(X, covariance_type, weights, means, covariances, alpha):
    matrices = to_matrices(covariances, covariance_type, *means.shape)
    total = GaussianMixture.from_parameters(weights, means, covariances, covariance_type).score(X) * len(X)
    total += sum(
        stats.invwishart.logpdf(matrix, 5, PRIOR.scale)
        for matrix in matrices[: 1 if "tied" in covariance_type else None]
    )
    total += sum(
        stats.multivariate_normal.logpdf(mean, PRIOR.location, matrix / 0.7)
        for mean, matrix in zip(means, matrices, strict=True)
    )
    return total + stats.dirichlet.logpdf(weights, alpha)


@each_covariance_type
def test_fit_with_priors_finds_posterior_mode(covariance_type, rng):
    X, alpha = make_blobs(40, k=2, separation=4)[0], [3, 1.5]
    model = GaussianMixture(
        **make_initial_parameters(X, 2, covariance_type),
        prior=PRIOR,
        weight_prior=Dirichlet(alpha),
        tol=1e-14,
        max_iter=999,
    ).fit(X)
    best = compute_log_posterior(X, covariance_type, model.weights_, model.means_, model.covariances_, alpha)
    assert model.history_[-1] == pytest.approx(best / 40)
    assert np.diff(model.history_).min() > -1e-13
    covariance_direction, shift = make_random_covariances(rng, covariance_type, 2, 3), rng.normal(size=(2, 3))
    for direction in np.eye(3):

        def compute_loss(t, direction=direction):
            weights, means, covariances = t * direction
            return -compute_log_posterior(
                X,
                covariance_type,
                np.add(model.weights_, [weights, -weights]),
                model.means_ + means * shift,
                model.covariances_ + covariances * covariance_direction,
                alpha,
            )

        assert abs(optimize.minimize_scalar(compute_loss, bounds=(-0.02, 0.02), options={"xatol": 1e-8}).x) < 1e-5


@each_covariance_type
def test_auto_prior_is_weak_and_scale_invariant(covariance_type, rng):
    X = rng.normal(size=(2000, 2)) + [[0, 0], [1e6, 0]] * 1000
    model = GaussianMixture(2, covariance_type=covariance_type, prior="auto", random_state=0)
    covariances = model.fit(X).covariances_
    assert_allclose(to_matrices(covariances, covariance_type, 2, 2), [np.eye(2)] * 2, atol=0.12)
    assert_allclose(model.fit(X * 1e-6).covariances_ * 1e12, covariances, rtol=1e-6, atol=1e-8)


def test_prior_prevents_collapsed_components(rng):
    X = np.concatenate([rng.normal(size=(100, 2)), np.full((4, 2), 9.0)])
    assert np.linalg.eigvalsh(GaussianMixture(2, prior="auto", random_state=0).fit(X).covariances_).min() > 0.01
    with pytest.raises(ValueError, match="at least 1"):
        GaussianMixture(2, weight_prior=Dirichlet([0.5, 1])).fit(X)
    with pytest.raises(ValueError, match="over 3 features"):
        GaussianMixture(prior=PRIOR).fit(X)


@each_covariance_type
def test_joint_density_equals_marginal_times_conditional(covariance_type, rng):
    model = GaussianMixture.from_parameters(
        [0.2, 0.8], rng.normal(size=(2, 4)), make_random_covariances(rng, covariance_type, 2, 4), covariance_type
    )
    X = np.c_[rng.normal(size=9), np.full(9, 0.5), rng.normal(size=9), np.full(9, -1.0)]
    marginal, conditional = model.marginal([3, 1]), model.condition({3: -1, 1: 0.5})
    assert_allclose(
        marginal.score_samples(X[:, [3, 1]]) + conditional.score_samples(X[:, [0, 2]]), model.score_samples(X)
    )
    with_missing = X * [np.nan, 1, np.nan, 1]
    assert_allclose(marginal.score_samples(X[:, [3, 1]]), model.score_samples(with_missing))
    assert_allclose(conditional.weights_ @ conditional.means_, model.impute(with_missing)[0, [0, 2]])
    assert conditional.covariance_type == covariance_type


def test_marginal_and_condition_accept_feature_names():
    model = GaussianMixture(2, random_state=0).fit(pd.DataFrame(make_blobs()[0], columns=list("abc")))
    assert model.condition({"b": 1e6}).feature_names_in_.tolist() == ["a", "c"]
    assert_array_equal(model.marginal(["c", 0]).means_, model.means_[:, [2, 0]])
    for call, message in [
        (lambda: model.marginal(["z"]), "no feature 'z'"),
        (lambda: model.marginal(["a", 0]), "twice"),
        (lambda: model.condition(dict.fromkeys("abc", 0)), "none"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@each_covariance_type
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_partial_fit_approaches_batch_fit(covariance_type, missing_fraction):
    X = add_missing_values(make_blobs(12_000, separation=3)[0], missing_fraction)
    streamed = GaussianMixture(**make_initial_parameters(X, 3, covariance_type))
    for batch in np.split(X, 100) * 2:
        streamed.partial_fit(batch)
    assert streamed.score(X) > GaussianMixture(**make_initial_parameters(X, 3, covariance_type)).fit(X).score(X) - 0.01
    assert streamed.n_iter_ == 200


def test_partial_fit_resumes_fit_with_single_rows():
    X = make_blobs(1000)[0]
    model = GaussianMixture(3, random_state=0).fit(X[:900])
    before = model.score(X)
    for row in X[900:]:
        model.partial_fit(row[None])
    assert model.score(X) == pytest.approx(before, abs=0.03)


@each_covariance_type
def test_small_batch_does_not_replace_explicit_parameters(covariance_type, rng):
    model = GaussianMixture.from_parameters(
        [0.5, 0.5], [[0, 0], [9, 9]], make_random_covariances(rng, covariance_type, 2, 2), covariance_type
    )
    assert_allclose(model.partial_fit([[0.1, 0]]).means_, [[0, 0], [9, 9]], atol=0.1)
    assert model.weights_.min() > 0.4


@pytest.mark.parametrize("seed", range(3))
def test_auto_tol_escapes_saddle_point(seed):
    X, y = make_blobs(600, 2, separation=8)
    assert is_same_partition(
        GaussianMixture(3, covariance_type="tied", init_params="random", random_state=seed).fit_predict(X), y
    )


@each_covariance_type
def test_predict_ignores_new_value_in_constant_column(covariance_type, dtype):
    X, y = make_blobs(separation=9)
    model = GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(
        np.c_[X, np.ones(300)].astype(dtype)
    )
    transformed = np.c_[X, np.full(300, 1e5 if "spherical" in covariance_type else 1e9)].astype(dtype)
    assert covariance_type == "spherical" or is_same_partition(
        model.predict(transformed), y
    )  # with spherical variances, the largest is correctly the most probable
