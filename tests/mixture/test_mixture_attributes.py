"""The fitted attributes are the model: edits, assignment without a fit, set_params, and version-1 files."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

import mixwell
from mixwell import BayesianGaussianMixture, GaussianMixture, GaussianMixtureSearch
from mixwell._serialization.version1 import Version1Decoder
from mixwell._stats import gaussians
from support import COVARIANCE_TYPES, add_missing_values, assert_same_state, get_fitted_attributes, invert_covariances

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
each_covariance_type = pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
each_prior_type = pytest.mark.parametrize("prior_type", ["dirichlet_process", "dirichlet_distribution"])
COVARIANCE_ATTRIBUTES = ("covariances_", "precisions_", "precisions_cholesky_")


def make_distinct_clusters():
    """Three overlapping clusters that differ in size, mean and covariance."""
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 600, p=[0.5, 0.3, 0.2])
    transforms = np.array([0.5, 1, 2])[:, None, None] * (np.eye(3) + 0.3 * rng.normal(size=(3, 3, 3)))
    return 4 * np.eye(3)[labels] + np.einsum("ni,nij->nj", rng.normal(size=(600, 3)), transforms[labels])


X = make_distinct_clusters()


def fit_mixture(covariance_type="full", dtype=float, **parameters):
    return GaussianMixture(3, covariance_type=covariance_type, random_state=0, **parameters).fit(X.astype(dtype))


def fit_variational(prior_type, n_components=3, **parameters):
    parameters |= {"weight_concentration_prior_type": prior_type, "random_state": 0}
    return BayesianGaussianMixture(n_components=n_components, **parameters).fit(X)


def select_components(model, indices):
    for name in ("weights_", "means_", *(() if "tied" in model.covariance_type else COVARIANCE_ATTRIBUTES)):
        setattr(model, name, getattr(model, name)[indices])
    return model


def assert_same_results(actual, expected):
    for compute_result in (
        lambda model: model.predict(X),
        lambda model: model.predict_proba(X),
        lambda model: model.score(X),
        lambda model: model.bic(X),
        lambda model: model.impute(add_missing_values(X)),
        lambda model: model.sample(20, random_state=0)[0],
        lambda model: model.marginal([2, 0]).score_samples(X[:, [2, 0]]),
        lambda model: model.condition({1: 2.0}).score_samples(X[:, [0, 2]]),
        lambda model: copy.copy(model).set_params(warm_start=True, tol=0, max_iter=1).fit(X).means_,
        *(lambda model, name=name: getattr(model, name) for name in ("weights_", *COVARIANCE_ATTRIBUTES)),
    ):
        assert_allclose(compute_result(actual), compute_result(expected), rtol=1e-9, atol=1e-12)


@each_covariance_type
@pytest.mark.parametrize(("name", "factor"), list(zip(COVARIANCE_ATTRIBUTES, [9, 1 / 9, 1 / 3], strict=True)))
@pytest.mark.parametrize("in_place", [False, True])
def test_editing_one_covariance_attribute_changes_every_method(covariance_type, name, factor, in_place, tmp_path):
    model = fit_mixture(covariance_type)
    expected = GaussianMixture.from_parameters(model.weights_, model.means_, 9 * model.covariances_, covariance_type)
    value = getattr(model, name)
    model.predict_proba(X)  # fills the caches
    if in_place and np.ndim(value):
        value *= factor
    else:
        setattr(model, name, factor * value)
    mixwell.save(model, tmp_path / "model")
    for actual in (model, mixwell.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_same_results(actual, expected)


@each_covariance_type
@pytest.mark.parametrize("prior", [None, "auto"])
def test_permuting_components_is_exact_and_partial_fit_follows(covariance_type, prior, dtype):
    original, order = fit_mixture(covariance_type, dtype, prior=prior), [2, 0, 1]
    model = select_components(copy.deepcopy(original), order)
    assert_allclose(model.predict_proba(X), original.predict_proba(X)[:, order], atol=1e-7)
    for name in COVARIANCE_ATTRIBUTES:
        assert_array_equal(
            getattr(model, name), getattr(original, name)[() if "tied" in covariance_type else order], strict=True
        )
    model.partial_fit(X[:50])
    select_components(original.partial_fit(X[:50]), order)
    for name in ("weights_", "means_", "covariances_"):
        assert_allclose(getattr(model, name), getattr(original, name), rtol=1e-6 if dtype == np.float32 else 1e-11)


@each_covariance_type
def test_dropping_component_normalizes_weights_and_partial_fit_follows(covariance_type):
    model = select_components(fit_mixture(covariance_type), [2, 0])
    weights, means, covariances = model.weights_ / model.weights_.sum(), model.means_.copy(), model.covariances_.copy()
    assert_same_results(model, GaussianMixture.from_parameters(weights, means, covariances, covariance_type))
    model.partial_fit(means[:1], sample_weight=[1e-9])
    for actual, expected in [(model.weights_, weights), (model.means_, means), (model.covariances_, covariances)]:
        assert_allclose(actual, expected, atol=1e-8)


@each_covariance_type
@pytest.mark.parametrize("name", ["weights_", "means_", "covariances_"])
def test_partial_fit_resumes_from_edited_value(covariance_type, name):
    model = fit_mixture(covariance_type)
    setattr(model, name, np.array([0.1, 0.1, 0.8]) if name == "weights_" else 2 * getattr(model, name))
    expected = {name: getattr(model, name).copy() for name in ("weights_", "means_", "covariances_")}
    model.partial_fit(X[:1], sample_weight=[1e-9])  # a negligible batch leaves the running moments as they are
    for attribute, value in expected.items():
        assert_allclose(getattr(model, attribute), value, atol=1e-8)


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"weights_": [0.5, 0.5]}, r"weights_ has shape \(2,\)"),
        ({"weights_": [1, 1, -1]}, "weights_ must be non-negative"),
        ({"means_": np.full((3, 3), np.inf)}, "means_ must be an array of finite"),
        ({"means_": None}, "means_ must be an array of finite"),
        ({"means_": np.zeros((3, 2))}, r"covariances_ has shape \(3, 3, 3\)"),
        ({"covariances_": np.ones((3, 3, 3))}, "covariances_ must be symmetric and positive definite"),
        ({"precisions_cholesky_": np.zeros((3, 3, 3))}, "must be nonsingular"),
        ({"covariances_": [np.eye(3)] * 3, "precisions_": [2 * np.eye(3)] * 3}, "describe different covariances"),
    ],
)
def test_invalid_edit_raises_until_corrected(edits, message):
    model, expected = fit_mixture(), fit_mixture()
    for name, value in edits.items():
        setattr(model, name, value)
    with pytest.raises(ValueError, match=message):
        model.predict(X)
    for name in edits:
        setattr(model, name, getattr(expected, name))
    assert_array_equal(model.score_samples(X), expected.score_samples(X))


@each_covariance_type
def test_set_params_affects_only_next_fit(covariance_type):
    model, other_type = fit_mixture(covariance_type), "tied" if covariance_type == "diag" else "diag"
    expected = model.score(X), model.bic(X), model.marginal([0]).covariances_, model.sample(5)[0]
    model.set_params(covariance_type=other_type)
    np.testing.assert_equal(
        (model.score(X), model.bic(X), model.marginal([0]).covariances_, model.sample(5)[0]), expected
    )
    with pytest.raises(ValueError, match=f"partial_fit requires covariance_type .* expected '{covariance_type}'"):
        model.partial_fit(X)
    assert_same_state(model.fit(X), fit_mixture(other_type))


@each_covariance_type
def test_assigning_attributes_makes_unfitted_mixture_usable(covariance_type):
    fitted, model = fit_mixture(covariance_type), GaussianMixture(covariance_type=covariance_type)
    model.weights_, model.means_ = fitted.weights_.tolist(), fitted.means_
    with pytest.raises(NotFittedError):
        model.predict(X)
    model.precisions_ = invert_covariances(fitted.covariances_, covariance_type)
    assert_same_results(model, fitted)


def test_lower_triangular_factor_scores_as_in_scikit_learn():
    fitted, models = fit_mixture(), (GaussianMixture(3), sklearn.mixture.GaussianMixture(3))
    for model in models:
        model.weights_, model.means_, model.covariances_ = fitted.weights_, fitted.means_, fitted.covariances_
        model.precisions_cholesky_ = np.linalg.cholesky(np.linalg.inv(fitted.covariances_))
    assert_allclose(*(model.score_samples(X) for model in models))


@pytest.mark.parametrize(
    "model",
    [
        GaussianMixture(3, covariance_type="tied_spherical", random_state=0),
        BayesianGaussianMixture(n_components=6, random_state=0),
        BayesianGaussianMixture(n_components=3, covariance_type="tied", random_state=0),
        GaussianMixtureSearch(n_components=[2, 3], covariance_types="full", random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_copying_all_fitted_attributes_reproduces_model(model, dtype, tmp_path):
    frame, target = pd.DataFrame(X.astype(dtype), columns=list("abc")), type(model)(**model.get_params(deep=False))
    for name, value in get_fitted_attributes(model.fit(frame)).items():
        setattr(target, name, value)
    mixwell.save(target, tmp_path / "model")
    for actual in (target, mixwell.load(tmp_path / "model")):
        assert_array_equal(actual.score_samples(frame), model.score_samples(frame), strict=True)


def test_repeated_predictions_pack_once(monkeypatch):
    model, calls, packed_type = fit_mixture(), [], gaussians.PackedGaussians
    monkeypatch.setattr(gaussians, "PackedGaussians", lambda *args: calls.append(None) or packed_type(*args))
    for row in X[:5]:
        model.predict(row[None])
    assert len(calls) == 1
    monkeypatch.setattr(gaussians, "get_instruction_set", lambda: "another")
    model.predict(X[:1])
    assert len(calls) == 2


@each_prior_type
@pytest.mark.parametrize("permute_posterior", [False, True])
def test_permuting_variational_components_is_exact(prior_type, permute_posterior):
    original, order = fit_variational(prior_type, 7), [6, 2, 0, 5, 1, 4, 3]
    model = select_components(copy.deepcopy(original), order)
    for name in ("weight_concentration_", "mean_precision_", "degrees_of_freedom_") * permute_posterior:
        setattr(model, name, np.asarray(getattr(model, name))[..., order])
    assert_allclose(model.predict_proba(X), original.predict_proba(X)[:, order], atol=1e-12)
    assert_array_equal(model.degrees_of_freedom_, original.degrees_of_freedom_[order])


@each_prior_type
def test_variational_weights_and_concentration_follow_each_other(prior_type):
    original, weights = fit_variational(prior_type), np.array([0.1, 0.7, 0.2])
    model, other = copy.deepcopy(original), copy.deepcopy(original)
    model.weights_ = weights
    expected = original.predict_proba(X) * weights / original.weights_
    assert_allclose(model.predict_proba(X), expected / expected.sum(axis=1, keepdims=True), atol=5e-3)
    other.weight_concentration_ = model.weight_concentration_
    assert_allclose(other.score_samples(X), model.score_samples(X))
    assert_allclose(other.weights_, weights)
    other.weights_, other.weight_concentration_ = weights[::-1], original.weight_concentration_
    with pytest.raises(ValueError, match="not the expectation of weight_concentration_"):
        other.predict(X)


@each_prior_type
def test_dropping_empty_variational_components_keeps_predictions(prior_type):
    original = fit_variational(prior_type, 7)
    is_kept = original.weights_ > 0.02
    assert not is_kept.all()
    model = select_components(copy.deepcopy(original), is_kept)
    assert_array_equal(np.flatnonzero(is_kept)[model.predict(X[:100])], original.predict(X[:100]))
    assert_array_equal(model.mean_precision_, original.mean_precision_[is_kept])
    assert model.set_params(warm_start=True).fit(X).weights_.shape == (is_kept.sum(),)


def test_edited_variational_posterior_predicts_as_in_scikit_learn():
    sklearn_model, model = sklearn.mixture.BayesianGaussianMixture(n_components=3), fit_variational("dirichlet_process")
    model.mean_precision_[0] = 0.5
    model.degrees_of_freedom_[1] = 4
    probabilities = model.predict_proba(X)
    stick_order = np.argsort(-model.weight_concentration_[1])  # scikit-learn breaks the sticks in index order
    reordered = select_components(copy.deepcopy(model), stick_order)
    reordered.predict(X)  # applies the edit to the posterior attributes
    vars(sklearn_model).update(get_fitted_attributes(reordered))
    assert_allclose(probabilities[:, stick_order], sklearn_model.predict_proba(X), atol=1e-12)
    with pytest.raises(AttributeError, match="read-only"):
        model.mean_prior_ = np.zeros(3)


def test_search_follows_edits_of_best_estimator(tmp_path):
    search = GaussianMixtureSearch(n_components=3, covariance_types="full", random_state=0).fit(X)
    expected = search.predict_proba(X)[:, ::-1]
    select_components(search.best_estimator_, [2, 1, 0])
    mixwell.save(search, tmp_path / "search")
    for actual in (search, mixwell.load(tmp_path / "search")):
        assert_allclose(actual.predict_proba(X), expected, atol=1e-12)
    search.best_estimator_ = search.best_estimator_.marginal([0])
    assert search.score(X[:, :1]) == search.best_estimator_.score(X[:, :1])
    assert search.n_features_in_ == 1


def migrate_version_1(model, parameters=(), **attributes):
    """Migrate what version 1 would have saved after `set_params` and assignments."""
    private = {"_moments": model._get_state().moments, "_n_rows_seen": len(X)}
    attributes = copy.deepcopy(get_fitted_attributes(model)) | private | attributes
    return Version1Decoder(None).build_estimator(
        "GaussianMixture", model.get_params() | dict(parameters), attributes, {}
    )


@pytest.mark.parametrize(("fitted_type", "parameter"), [("full", "diag"), ("diag", "tied"), ("tied", "diag")])
def test_version_1_file_saved_after_set_params_keeps_fitted_type(fitted_type, parameter):
    model = fit_mixture(fitted_type)
    loaded = migrate_version_1(model, {"covariance_type": parameter, "n_components": 5})
    assert_array_equal(loaded.score_samples(X), model.score_samples(X))


def test_version_1_file_saved_after_edits_predicts_as_before():
    model = fit_mixture()
    assert_same_results(migrate_version_1(model, covariances_=9 * model.covariances_), model)
    loaded = migrate_version_1(model, means_=(model.means_ + 1).tolist())
    assert_allclose(loaded.partial_fit(X[:1]).means_, model.means_ + 1, atol=0.5)
