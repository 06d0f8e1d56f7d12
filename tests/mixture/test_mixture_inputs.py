"""Missing values in wide rows, labeled initial values, and extreme weights and grids."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from mixwell import BayesianGaussianMixture, GaussianMixture, GaussianMixtureSearch
from mixwell._data.conversion import convert_dense
from mixwell._kernels import Scatter
from mixwell._stats.moments import accumulate_overall_moments
from mixwell.mixture._initialization import INIT_PARAMS
from support import COVARIANCE_TYPES, add_missing_values, make_blobs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("init", INIT_PARAMS)
@pytest.mark.parametrize("missing_fraction", [0.02, 0.3])
def test_fit_handles_missing_values_in_few_wide_rows(covariance_type, init, missing_fraction, dtype, rng):
    X = add_missing_values(200.0 * (rng.random((14, 26)) < np.linspace(-0.2, 1.2, 26)), missing_fraction).astype(dtype)
    for seed in range(2):
        model = GaussianMixture(4, covariance_type=covariance_type, init_params=init, max_iter=20, random_state=seed)
        assert np.isfinite(model.fit(X).score_samples(X)).all()
        assert np.isfinite(model.impute(X)).all()


@pytest.mark.parametrize("covariance_type", ["full", "diag", "tied_diag"])
@pytest.mark.parametrize("n_components", [1, 2])
def test_constant_column_with_missing_values_stays_at_floor(covariance_type, n_components, dtype):
    X = add_missing_values(np.c_[make_blobs(k=2)[0], np.zeros(300)], 0.1).astype(dtype)
    settings = {"init_params": "random_from_data", "tol": 0, "max_iter": 60, "random_state": 0}
    model = GaussianMixture(n_components, covariance_type=covariance_type, **settings).fit(X)
    assert 1e-7 < model.marginal([3]).covariances_.min() < 1e-4
    for _ in range(60):
        model.partial_fit(X)
    assert 1e-7 < model.marginal([3]).covariances_.min() < 1e-4


def test_zero_column_has_exact_moments_about_any_reference(rng):
    dataset = convert_dense(np.zeros((7, 50))).with_weights(rng.random(7))
    moments = accumulate_overall_moments(dataset, Scatter.MATRICES, 1e-33 * rng.normal(size=50))
    assert not moments.mean.any()
    assert not moments.scatter.any()


@pytest.mark.parametrize(
    ("counts", "expected"), [(range(1, 10**30), [1, 2, 3, 4, 5]), (range(10**30 + 1, 0, -2), [5, 3, 1])]
)
@pytest.mark.filterwarnings("ignore:.* starts were degenerate")
def test_search_does_not_expand_long_range(counts, expected):
    search = GaussianMixtureSearch(n_components=counts, covariance_types="tied").fit(np.arange(5.0)[:, None])
    assert search.results_["n_components"].tolist() == expected


def test_initial_values_are_matched_by_label():
    frame = pd.DataFrame(make_blobs()[0], columns=list("abc"))
    weights, means, precisions = pd.Series([0.2, 0.3, 0.5]), frame[:3], pd.Series([1.0, 2.0, 3.0])
    initial = {"weights_init": weights[::-1], "means_init": means.iloc[[1, 2, 0], ::-1]}
    model = GaussianMixture(3, covariance_type="spherical", max_iter=0, precisions_init=precisions[::-1], **initial)
    created = GaussianMixture.from_parameters(weights[::-1], means[::-1], 1 / precisions[::-1], "spherical")
    for actual in (model.fit(frame), created):
        assert_allclose(actual.weights_, weights)
        assert_allclose(actual.means_, means)
        assert_allclose(actual.precisions_, precisions)


def test_variational_priors_are_matched_by_label():
    frame = pd.DataFrame(make_blobs()[0], columns=list("abc"))
    reordered = frame[list("cab")]
    model = BayesianGaussianMixture(mean_prior=reordered.mean(), covariance_prior=reordered.cov()).fit(frame)
    assert_allclose(model.mean_prior_, frame.mean())
    assert_allclose(model.covariance_prior_, frame.cov())


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag"])
@pytest.mark.parametrize("scale", [1e-200, 1e200])
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_fit_is_invariant_to_scale_of_weights(covariance_type, scale, missing_fraction, dtype, rng):
    X, weights = add_missing_values(make_blobs()[0], missing_fraction).astype(dtype), rng.uniform(0.5, 2, 300)
    expected, actual = (
        GaussianMixture(3, covariance_type=covariance_type, random_state=0)
        .fit(X, sample_weight=factor * weights)
        .partial_fit(X[:100], sample_weight=factor * weights[:100])
        for factor in (1, scale)
    )
    assert_allclose(actual.covariances_, expected.covariances_, atol=1e-3)
    assert actual.score(X, sample_weight=scale * weights) == pytest.approx(
        expected.score(X, sample_weight=weights), abs=1e-4
    )
