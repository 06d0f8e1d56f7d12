"""The code path that scores a row depends on its dtype and on the batch size. The result must not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from mixwell import GaussianMixture, LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from support import make_blobs, make_random_covariances


def cast_to_float32(model):
    for name in ("weights_", "means_", "precisions_cholesky_"):
        setattr(model, name, getattr(model, name).astype(np.float32))
    return model


@pytest.mark.parametrize("n", [1, 100, 700], ids=["one row", "by components", "by rows"])
def test_large_full_mixture_matches_scipy(n, dtype, rng):
    k, d = 20, 150
    weights, means = rng.dirichlet(np.ones(k)), rng.normal(0, 0.1, (k, d))
    covariances, weights[:12] = make_random_covariances(rng, "full", k, d), 0
    covariances[15] += 2000  # collinear enough to need float64
    weights, X = weights / weights.sum(), rng.normal(size=(n, d)).astype(dtype)
    model = GaussianMixture.from_parameters(weights, means, covariances)
    model, tolerance = (cast_to_float32(model), 1e-3) if dtype == np.float32 else (model, 1e-8)
    densities = [multivariate_normal(mean, matrix).logpdf(X) for mean, matrix in zip(means, covariances, strict=True)]
    scores = np.reshape(densities, (k, n)).T + [np.log(weight) if weight else -np.inf for weight in weights]
    assert_allclose(model.predict_proba(X), softmax(scores, axis=1), atol=tolerance)
    assert_allclose(model.score_samples(X), logsumexp(scores, axis=1), atol=tolerance)
    assert_array_equal(model.predict(X), scores.argmax(axis=1))
    counts = rng.integers(1, 4, n)
    expected = np.average(logsumexp(scores, axis=1), weights=counts)
    assert model.score(X, sample_weight=counts) == pytest.approx(expected, abs=tolerance)
    X[-1, 7] = np.inf
    with pytest.raises(ValueError, match=f"infinity at row {n - 1}, column 7"):
        model.predict(X)


@pytest.mark.parametrize("d", [2, 400], ids=["by rows", "by components"])
def test_distant_rows_near_boundary_are_rescored_in_float64(d, rng):
    means = np.zeros((4, d))
    means[:, 0] = [0, 1, 1e3, -1e3]
    model = cast_to_float32(GaussianMixture.from_parameters(np.full(4, 0.25), means, np.tile(np.eye(d), (4, 1, 1))))
    X = np.zeros((100, d), np.float32)
    X[:, 0], X[::3, 1], X[1, 1] = rng.normal(size=100), 1e4, 1e5
    expected = 1 / (1 + np.exp(X[:, 0].astype(float) - 0.5))
    assert_allclose(model.predict_proba(X)[:, 0], expected, atol=1e-4)
    assert_array_equal(model.predict(X), expected < 0.5)
    X[50, 0] = np.nan
    assert model.predict_proba(X)[50] == pytest.approx(0.25, abs=1e-5)


@pytest.mark.parametrize("estimator_type", [LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis])
@pytest.mark.parametrize("n", [200, 2000], ids=["unprobed", "probed"])
@pytest.mark.parametrize("offset", [0, 1e4])
def test_float32_scores_match_float64_with_distant_classes(estimator_type, n, offset):
    X, y = make_blobs(n, d=6, k=10, separation=300)
    X[y == 1] += X[y == 0].mean(axis=0) - X[y == 1].mean(axis=0) + 0.5
    X = (X + offset).astype(np.float32)
    model = estimator_type().fit(X, y)
    assert_allclose(model.predict_proba(X), model.predict_proba(X.astype(float)), atol=1e-4)
    assert_array_equal(model.predict(X), model.predict(X.astype(float)))
    if estimator_type is LinearDiscriminantAnalysis:
        exact = model.transform(X.astype(float))
        assert (np.abs(model.transform(X) - exact) <= 1e-4 * exact.std(axis=0)).all()
    X[n // 2, 3] = np.nan
    with pytest.raises(ValueError, match=f"NaN at row {n // 2}, column 3"):
        model.predict(X)
