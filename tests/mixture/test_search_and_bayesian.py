import copy
import json

import numpy as np
import pandas as pd
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris

from mixwell import BayesianGaussianMixture, GaussianMixture, GaussianMixtureSearch
from support import COVARIANCE_TYPES, add_missing_values, get_fitted_attributes, make_blobs

ignore_convergence_warning = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["faithful", "iris"])
def test_search_selects_same_model_as_mclust(name, seed, external_data_directory):
    X = load_iris().data if name == "iris" else pd.read_csv(external_data_directory / "reference/faithful.csv")
    expected = json.loads((external_data_directory / "reference/r_values.json").read_text())["best_by_bic"][name]
    search = GaussianMixtureSearch(covariance_types=COVARIANCE_TYPES, random_state=seed).fit(X)
    assert search.best_criterion_ == pytest.approx(expected.pop("bic"), abs=1)
    assert search.best_params_ == expected
    assert search.best_criterion_ == pytest.approx(search.best_estimator_.bic(X))
    assert pd.DataFrame(search.results_)["bic"].min() == search.best_criterion_


@pytest.mark.parametrize("name", ["wine", "iris", "faithful", "diabetes", "banknote", "crabs", "galaxies"])
def test_default_search_reaches_bic_of_mclust(name, external_data_directory):
    directory = external_data_directory / "reference"
    expected = json.loads((directory / "mclust_values.json").read_text())["default_fits"][name]["search"]["bic"]
    X = pd.read_csv(directory / f"tables/{name}.csv").drop(columns="class", errors="ignore")
    search = GaussianMixtureSearch(random_state=0).fit(X)
    results = pd.DataFrame(search.results_)
    assert len(results) == 14 * 9
    assert results["bic"].min() == search.best_criterion_ == pytest.approx(search.best_estimator_.bic(X))
    assert search.best_criterion_ < expected + 1
    assert search.best_estimator_.weights_.min() * len(X) > X.shape[1] + 1


@pytest.mark.parametrize("criterion", ["bic", "icl"])
def test_screened_results_match_separate_fits(criterion, rng):
    X, weights = make_blobs()[0], rng.integers(0, 4, 300)
    search = GaussianMixtureSearch(n_components=[1, 3], criterion=criterion, random_state=0)
    for row in pd.DataFrame(search.fit(X, sample_weight=weights).results_).itertuples():
        model = GaussianMixture(row.n_components, covariance_type=row.covariance_type, init_params="kmeans")
        model.set_params(random_state=0).fit(X, sample_weight=weights)
        assert row.criterion == pytest.approx(getattr(model, criterion)(X, weights), abs=0.2)
        assert row.n_parameters == model.n_parameters_


def test_search_does_not_depend_on_thread_count():
    X = make_blobs(separation=2)[0]
    first, second = (GaussianMixtureSearch(random_state=0, n_threads=count).fit(X) for count in (1, 3))
    assert_array_equal(first.results_["bic"], second.results_["bic"])


@pytest.mark.parametrize("tol", ["auto", 1e-4])
def test_search_keeps_known_components(tol):
    X, labels = make_blobs()
    known = np.where(np.arange(300) % 7 == 0, 2 - labels, -1)
    search = GaussianMixtureSearch(GaussianMixture(tol=tol), range(1, 5), ["EII", "VEE"], random_state=0)
    assert (search.fit_predict(X, known_components=known) == 2 - labels).mean() > 0.97
    assert set(search.results_["n_components"]) == {3, 4}
    with pytest.raises(ValueError, match="below n_components=2"):
        search.set_params(n_components=[1, 2]).fit(X, known_components=known)


@pytest.mark.parametrize("reg_covar", ["auto", 1e-6])
@pytest.mark.parametrize("missing_fraction", [0, 0.05])
def test_search_rejects_degenerate_binary_column(reg_covar, missing_fraction, rng):
    frame = pd.DataFrame(
        add_missing_values(np.c_[rng.normal(size=(300, 2)) / 3, rng.integers(2, size=300)], missing_fraction),
        columns=["a", "b", "flag"],
    )
    search = GaussianMixtureSearch(
        GaussianMixture(reg_covar=reg_covar), [1, 2, 3], ["full", "diag", "EVI", "EVV"], random_state=0
    )
    with pytest.warns(UserWarning, match="column 'flag'"):
        search.fit(frame)
    assert search.best_estimator_.marginal(["flag"]).covariances_.min() > 0.01
    assert search.results_["degenerate"].any()
    assert_array_equal(np.isnan(search.results_["bic"]), search.results_["degenerate"])


@pytest.mark.filterwarnings("ignore:.*repeated values of column 2")
@pytest.mark.parametrize("covariance_type", ["VEI", "VEV", "EEV", "tied", "tied_diag"])
@pytest.mark.parametrize("tol", ["auto", 1e-3])
def test_search_rejects_collapse_that_shared_parameters_keep_above_floor(covariance_type, tol, rng):
    labels = np.arange(400) % 2
    X = np.c_[rng.normal(size=(400, 2)) + 8 * labels[:, None], rng.random(400) < 0.3]
    X[np.flatnonzero(X[:, 2])[:2], 2] = 2
    search = GaussianMixtureSearch(GaussianMixture(tol=tol), [2, 4, 5], covariance_type, random_state=0)
    assert search.fit(X).best_estimator_.marginal([2]).covariances_.min() > 1 / 12


@pytest.mark.parametrize("extra", ["constant", "collinear"])
def test_search_accepts_constant_or_collinear_column(extra, dtype):
    X = make_blobs(d=2, k=2, separation=1e3)[0].astype(dtype)
    X = np.c_[X, np.full(300, 7, dtype) if extra == "constant" else X[:, 0]]
    search = GaussianMixtureSearch(
        n_components=[1, 2, 3], covariance_types=["full", "tied", "diag", "VEI", "EVI", "VEE"], random_state=0
    ).fit(X)
    assert search.best_params_["n_components"] == 2
    assert not search.results_["n_degenerate_starts"].any()


@pytest.mark.parametrize("criterion", ["bic", "aic", "icl"])
def test_search_uses_template_and_predicts_with_best_estimator(criterion, rng):
    X, weights = make_blobs()[0], rng.integers(1, 3, 300)
    template = GaussianMixture(prior="auto", tol=1e-4, init_params="k-means++")
    search = GaussianMixtureSearch(template, range(2, 5), "tied", criterion, random_state=0).fit(
        X, sample_weight=weights
    )
    best = search.best_estimator_
    assert (best.prior, best.tol, best.covariance_type) == ("auto", 1e-4, "tied")
    assert search.best_criterion_ == pytest.approx(getattr(best, criterion)(X, weights))
    assert_array_equal(search.predict_proba(X), best.predict_proba(X))
    assert not get_fitted_attributes(template)


@ignore_convergence_warning
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES[:4])
@pytest.mark.parametrize("kind", ["dirichlet_process", "dirichlet_distribution"])
@pytest.mark.parametrize(
    "priors", [{}, {"weight_concentration_prior": 3, "mean_precision_prior": 0.2, "degrees_of_freedom_prior": 7}]
)
def test_variational_iterations_match_scikit_learn(covariance_type, kind, priors):
    X = make_blobs(separation=2)[0]
    settings = {
        "n_components": 4,
        "covariance_type": covariance_type,
        "weight_concentration_prior_type": kind,
        "mean_precision_prior": None,
        "covariance_prior": None,
        **priors,
    }
    settings |= {"reg_covar": 0.01, "tol": 0, "max_iter": 6, "warm_start": True}
    sklearn_model, model = (
        sklearn.mixture.BayesianGaussianMixture(random_state=0, **settings).fit(X),
        BayesianGaussianMixture(**settings),
    )
    for name, value in copy.deepcopy(get_fitted_attributes(sklearn_model)).items():
        setattr(model, name, value)
    model.fit(X)
    for name, expected in get_fitted_attributes(sklearn_model.fit(X)).items():
        assert_allclose(np.ravel(getattr(model, name)), np.ravel(expected), rtol=1e-9, atol=1e-12, err_msg=name)
    assert_allclose(model.predict_proba(X), sklearn_model.predict_proba(X), atol=1e-10)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_variational_fit_empties_unneeded_components(covariance_type, dtype):
    model = BayesianGaussianMixture(n_components=6, covariance_type=covariance_type, random_state=0).fit(
        make_blobs(900)[0].astype(dtype)
    )
    assert (model.weights_ > 0.02).sum() == 3


def test_variational_integer_weights_equal_repeated_rows(rng):
    X, weights = make_blobs(separation=30)[0], rng.integers(0, 3, 300)
    model = BayesianGaussianMixture(
        n_components=3, weight_concentration_prior_type="dirichlet_distribution", random_state=0
    )
    weighted = model.fit(X, sample_weight=weights).score_samples(X)
    assert_allclose(model.fit(X.repeat(weights, axis=0)).score_samples(X), weighted)


@pytest.mark.parametrize("estimator_type", [GaussianMixtureSearch, BayesianGaussianMixture])
def test_fit_rejects_normalized_sample_weight(estimator_type):
    with pytest.raises(ValueError, match="sample_weight sums to 1"):
        estimator_type().fit(make_blobs()[0], sample_weight=np.full(300, 1 / 300))
