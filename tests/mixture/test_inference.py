"""Tail probabilities, posterior draws, adaptation, and the containers that a mixture takes and returns."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from scipy import stats

from mixwell import GaussianMixture, GaussianMixtureSearch, KMeans
from support import COVARIANCE_TYPES, add_missing_values, make_blobs, make_random_covariances, to_matrices


def make_mixture(covariance_type="full", d=3):
    rng = np.random.default_rng(1)
    means, covariances = 1.5 * rng.normal(size=(3, d)), make_random_covariances(rng, covariance_type, 3, d)
    return GaussianMixture.from_parameters([0.6, 0.3, 0.1], means, covariances, covariance_type)


@pytest.mark.parametrize("d", [1, 2, 20])
def test_tail_probability_of_one_gaussian_is_the_chi_square_tail(d):
    model = GaussianMixture.from_parameters([1], np.zeros((1, d)), [1], "spherical")
    radii = np.linspace(0, 30, 200)
    actual = model.tail_probability(radii[:, None] * np.eye(d)[0])
    np.testing.assert_allclose(actual, stats.chi2.sf(radii**2, d), rtol=5e-3)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_tail_probability_is_uniform_for_each_number_of_missing_values(covariance_type):
    model = make_mixture(covariance_type)
    X = add_missing_values(model.sample(40_000, 0)[0], 0.4)
    probabilities, missing_counts = model.tail_probability(X), np.isnan(X).sum(axis=1)
    for count in range(3):
        assert stats.kstest(probabilities[missing_counts == count], "uniform").pvalue > 1e-3
    assert (probabilities[missing_counts == 3] == 1).all()


def test_tail_probability_is_accurate_in_the_far_tail_of_overlapping_components():
    model = GaussianMixture.from_parameters([0.5, 0.499, 0.001], [[0], [0], [0]], [1, 1.5, 9], "spherical")
    x = np.array([0.5, 2, 4, 6, 10, 20, 40])[:, None]
    expected = 2 * stats.norm.sf(x / np.sqrt(model.covariances_)) @ model.weights_
    errors = np.abs(model.tail_probability(x) / expected - 1)
    assert (errors < np.where(expected > 1e-9, 0.01, 0.1)).all()
    assert model.tail_probability([[1e9]]) == 0


def test_tail_probability_depends_only_on_the_row_and_the_current_model():
    model = make_mixture()
    X = add_missing_values(model.sample(40, 0)[0])
    expected = model.tail_probability(X)
    np.testing.assert_allclose([make_mixture().tail_probability(row[None])[0] for row in X[:4]], expected[:4])
    np.testing.assert_allclose(model.tail_probability(da.from_array(X, (15, 3))), expected)
    model.means_ += 1e9
    np.testing.assert_allclose(model.tail_probability(X + 1e9), expected, atol=1e-3)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_posterior_draws_have_the_conditional_moments(covariance_type):
    model = make_mixture(covariance_type)
    X = np.tile([np.nan, 0.5, np.nan], (40_000, 1))
    draws, conditional = model.impute(X, sample_posterior=True, random_state=0), model.condition({1: 0.5})
    weights, means = conditional.weights_, conditional.means_
    covariances = to_matrices(conditional.covariances_, covariance_type, 3, 2)
    expected = np.tensordot(weights, covariances, 1) + np.cov(means.T, aweights=weights, ddof=0)
    assert (draws[:, 1] == 0.5).all()
    assert np.isnan(X[:, 0]).all()
    np.testing.assert_allclose(draws[:, ::2].mean(axis=0), weights @ means, atol=0.03)
    np.testing.assert_allclose(np.cov(draws[:, ::2].T), expected, atol=0.08)


def test_posterior_draws_are_reproducible_and_independent_between_partitions():
    model, X = make_mixture(), np.full((50_000, 3), np.nan, np.float32)
    draws = [model.set_params(n_threads=count).impute(X, True, random_state=0) for count in (1, 3)]
    np.testing.assert_array_equal(*draws)
    assert draws[0].dtype == np.float32
    assert len(np.unique(np.asarray(model.impute(da.from_array(X[:30], (10, 3)), True, random_state=0)))) == 90
    with pytest.raises(ValueError, match="infinity at row 1"):
        model.impute([[0, 0, 0], [np.nan, np.inf, 0]], True)


FRAME = pd.DataFrame({"a": [0.5, None, 1], "b": [1, 2, 3], "c": pd.array([None, 1, 2], "Int64")}, index=[7, 8, 9])


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame.copy,
        pl.from_pandas,
        lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
        lambda frame: pa.RecordBatch.from_pandas(frame, preserve_index=False),
        lambda frame: xr.DataArray(frame.astype(float)),
        lambda frame: dd.from_pandas(frame, 2),
    ],
)
def test_impute_as_frame_keeps_the_container(convert):
    model, X = make_mixture(), convert(FRAME)
    model.feature_names_in_ = ["a", "b", "c"]
    result = model.impute(X, as_frame=True)
    assert type(result) is type(X)
    frame = result.compute() if isinstance(X, dd.DataFrame) else getattr(result, "to_pandas", lambda: result)()
    assert frame.columns.tolist() == ["a", "b", "c"]
    np.testing.assert_allclose(frame.to_numpy(), model.impute(FRAME))
    if isinstance(X, pd.DataFrame | dd.DataFrame | xr.DataArray):
        assert frame.index.tolist() == [7, 8, 9]
    if not isinstance(X, dd.DataFrame | xr.DataArray):
        assert frame["b"].dtype == np.int64
    if isinstance(X, pd.DataFrame):
        pd.testing.assert_frame_equal(X, FRAME)


@pytest.mark.parametrize("convert", [pd.Series, pl.Series, pa.array, lambda x: dd.from_pandas(pd.Series(x), 2)])
def test_series_is_one_column(convert):
    x = make_blobs(100, 1, 2)[0][:, 0]
    for model in (KMeans(2, random_state=0), GaussianMixture(2, random_state=0)):
        expected = model.fit(x[:, None]).score(x[:, None])
        assert model.fit(convert(x)).score(convert(x)) == pytest.approx(expected, rel=1e-4)
    incomplete = convert(np.array([1.0, np.nan]))
    result = model.impute(incomplete, as_frame=True)
    assert type(result) is type(incomplete)
    np.testing.assert_allclose(np.asarray(result), [1, x.mean()])


def test_adapt_follows_the_textbook_formulas():
    model, X = make_mixture("diag"), make_blobs(40, separation=1)[0]
    responsibilities = model.predict_proba(X)
    counts = responsibilities.sum(axis=0)[:, None]
    alpha = counts / (counts + 5)
    weights = (alpha * counts / 40)[:, 0] + (1 - alpha[:, 0]) * model.weights_
    means = alpha * (responsibilities.T @ X) / counts + (1 - alpha) * model.means_
    second_moments = alpha * (responsibilities.T @ X**2) / counts + (1 - alpha) * (model.covariances_ + model.means_**2)
    adapted = model.adapt(X, 5, ["weights", "means", "covariances"])
    np.testing.assert_allclose(adapted.weights_, weights / weights.sum())
    np.testing.assert_allclose(adapted.means_, means)
    np.testing.assert_allclose(adapted.covariances_, second_moments - means**2)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("name", ["weights", "means", "covariances"])
def test_adapt_changes_only_the_requested_parameter(covariance_type, name):
    model, X = make_mixture(covariance_type), add_missing_values(make_blobs(60, separation=2)[0])
    adapted = model.adapt(X, parameters=name)
    assert adapted.score(X) > model.score(X) == make_mixture(covariance_type).score(X)
    for other in {"weights_", "means_", "covariances_"} - {f"{name}_"}:
        np.testing.assert_allclose(getattr(adapted, other), getattr(model, other))
    np.testing.assert_allclose(model.adapt(X, 1e12, name).score(X), model.score(X))


def test_adapt_keeps_a_component_that_explains_no_rows(rng):
    model = GaussianMixture.from_parameters([0.5, 0.5], [[0], [1e6]], [1, 4], "spherical")
    X = rng.normal(1, 2, (30, 1))
    adapted = model.adapt(X, 0, ["weights", "means", "covariances"])
    np.testing.assert_allclose(adapted.means_.ravel(), [X.mean(), 1e6])
    np.testing.assert_allclose(adapted.covariances_, [X.var(), 4])
    with pytest.raises(ValueError, match="'parameters'"):
        model.adapt(X, parameters=["variances"])


def test_predict_log_proba_does_not_underflow():
    model = GaussianMixture.from_parameters([0.5, 0.5], [[0], [100]], [1, 1], "spherical")
    np.testing.assert_allclose(model.predict_log_proba([[0], [np.nan]]), [[0, -5000], np.log([0.5, 0.5])])


def test_search_delegates_inference_to_its_best_estimator():
    X = make_blobs(90)[0]
    search = GaussianMixtureSearch(n_components=3, covariance_types="diag", random_state=0).fit(X)
    best = search.best_estimator_
    assert search.n_parameters_ == best.n_parameters_ == 2 + 9 + 9
    np.testing.assert_array_equal(search.tail_probability(X), best.tail_probability(X))
    np.testing.assert_allclose(np.exp(search.predict_log_proba(X)), best.predict_proba(X))
    np.testing.assert_array_equal(search.adapt(X[:9]).means_, best.adapt(X[:9]).means_)
    np.testing.assert_array_equal(search.bootstrap(X, 2).resamples.means, best.bootstrap(X, 2).resamples.means)
