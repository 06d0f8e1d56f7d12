"""Conversion to and from scikit-learn keeps the predictions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster, discriminant_analysis, mixture, naive_bayes
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mixwell
from mixwell._stats.covariance.types import COVARIANCE_TYPES
from support import make_blobs, make_counts

SKLEARN_TYPES = ["full", "tied", "diag", "spherical"]
CONTINUOUS_MODELS = [
    cluster.KMeans(3, random_state=0),
    cluster.MiniBatchKMeans(3, random_state=0),
    *(mixture.GaussianMixture(3, covariance_type=name, random_state=0) for name in SKLEARN_TYPES),
    *(
        mixture.BayesianGaussianMixture(n_components=2, covariance_type=name, max_iter=500, random_state=0)
        for name in SKLEARN_TYPES
    ),
    *(discriminant_analysis.LinearDiscriminantAnalysis(solver) for solver in ("svd", "lsqr", "eigen")),
    discriminant_analysis.QuadraticDiscriminantAnalysis(reg_param=0.1, store_covariance=True),
    naive_bayes.GaussianNB(),
]
COUNT_MODELS = [
    naive_bayes.BernoulliNB(binarize=1),
    naive_bayes.CategoricalNB(),
    naive_bayes.ComplementNB(norm=True),
    naive_bayes.MultinomialNB(alpha=0.5),
]


def create_mixwell_model(sklearn_model):
    """The parameters that were not set keep mixwell's defaults."""
    defaults = type(sklearn_model)().get_params()
    parameters = {name: value for name, value in sklearn_model.get_params().items() if value != defaults[name]}
    return getattr(mixwell, type(sklearn_model).__name__)(**parameters)


def assert_same_predictions(actual, expected, X, tolerance=1e-9, methods=()):
    assert_array_equal(actual.predict(X), expected.predict(X))
    for name in ("predict_proba", *methods):
        if hasattr(expected, name) and hasattr(actual, name):
            assert_allclose(getattr(actual, name)(X), getattr(expected, name)(X), atol=tolerance, err_msg=name)


@pytest.mark.parametrize(
    ("template", "k"),
    [
        (model, k)
        for model in CONTINUOUS_MODELS + COUNT_MODELS
        for k in (2, 3)[not hasattr(model, "decision_function") :]
    ],
    ids=repr,
)
def test_conversion_keeps_predictions_in_both_directions(template, k, tmp_path):
    X, y = make_counts(k=k) if template in COUNT_MODELS else make_blobs(d=5, k=k, separation=3)
    X, y = pd.DataFrame(X, columns=[*"abcde"]), np.array([*"xyz"])[y]
    methods = ["decision_function", "predict_joint_log_proba"]
    methods += ["transform"] * (getattr(template, "solver", "") != "lsqr")
    methods += ["score_samples"] * (type(template) is mixture.GaussianMixture)

    model = create_mixwell_model(template).fit(X, y)
    exported = mixwell.to_sklearn(model)
    assert type(exported) is type(template)
    assert b"mixwell" not in pickle.dumps(exported)
    assert_same_predictions(exported, model, X, methods=methods)
    assert_same_predictions(mixwell.from_sklearn(exported), model, X, methods=methods)
    exported._validate_params()

    source = clone(template).fit(X, y)
    mixwell.save(mixwell.from_sklearn(source), tmp_path / "model")
    imported = mixwell.load(tmp_path / "model")
    assert type(imported) is type(model)
    assert imported.get_params().items() >= source.get_params().items()
    assert_same_predictions(imported, source, X, methods=methods)


@pytest.mark.parametrize("template", CONTINUOUS_MODELS, ids=repr)
@pytest.mark.parametrize(("dtype", "offset"), [("f8", 1e9), ("f4", 1e4)])
def test_conversion_keeps_predictions_at_any_offset(template, dtype, offset):
    X, y = make_blobs(separation=3)
    X = pd.DataFrame((X + offset).astype(dtype), columns=[*"abc"])
    model = create_mixwell_model(template).fit(X, y)
    exported = mixwell.to_sklearn(model)
    assert_same_predictions(exported, model, X, 2e-5)
    assert_same_predictions(mixwell.from_sklearn(exported), model, X, 2e-5)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_every_covariance_type_exports_same_density(covariance_type):
    X = make_blobs(120, separation=3)[0] @ np.tril(np.ones((3, 3)))
    model = mixwell.GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit(X)
    assert_same_predictions(exported := mixwell.to_sklearn(model), model, X, methods=["score_samples"])
    assert exported.sample(5)[0].shape == (5, 3)


def test_search_exports_best_estimator():
    X = make_blobs()[0]
    for search in (mixwell.KMeansSearch(n_clusters=[2, 3]), mixwell.GaussianMixtureSearch(None, [1, 3], "diag")):
        assert_same_predictions(mixwell.to_sklearn(search.set_params(random_state=0).fit(X)), search, X)


@pytest.mark.parametrize("covariance_type", ["tied_diag", "tied_spherical"])
def test_variational_mixture_exports_shared_variances(covariance_type):
    X = make_blobs()[0]
    model = mixwell.BayesianGaussianMixture(n_components=3, covariance_type=covariance_type, random_state=0).fit(X)
    assert_same_predictions(mixwell.to_sklearn(model), model, X)


@pytest.mark.parametrize(
    "template", [naive_bayes.GaussianNB(var_smoothing=0), cluster.MiniBatchKMeans(3, random_state=0), *COUNT_MODELS]
)
def test_partial_fit_resumes_after_conversion_and_leaves_source_unchanged(template):
    X, y = make_counts() if template in COUNT_MODELS else make_blobs()
    source = clone(template).fit(X, y)
    pickled, imported = pickle.dumps(source), mixwell.from_sklearn(source)
    exported = mixwell.to_sklearn(imported).partial_fit(X[:60], y[:60])
    imported.partial_fit(X[:60], y[:60])
    assert pickle.dumps(source) == pickled
    source.partial_fit(X[:60], y[:60])
    for model in (imported, exported):
        assert_same_predictions(model, source, X, methods=["transform"])


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(StandardScaler(), mixwell.LinearDiscriminantAnalysis(), mixwell.GaussianNB()).set_output(
            transform="pandas"
        ),
        make_pipeline(make_column_transformer((mixwell.KMeans(2), [0, 1])), LogisticRegression()),
        GridSearchCV(mixwell.GaussianNB(), {"var_smoothing": [1e-9, 1]}, cv=2),
        CalibratedClassifierCV(mixwell.GaussianNB(), cv=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_nested_estimators_are_converted(model):
    X, y = make_blobs(separation=3)
    exported = mixwell.to_sklearn(model.fit(X, y))
    assert b"mixwell" not in pickle.dumps(exported)
    assert_same_predictions(exported, model, X)
    imported = mixwell.from_sklearn(exported)
    assert b"mixwell" in pickle.dumps(imported)
    assert_same_predictions(imported, model, X)


def test_export_follows_fit_and_edits_but_not_later_parameters():
    X = make_blobs()[0]
    model = mixwell.GaussianMixture(3, covariance_type="diag", random_state=0).fit(X)
    model.means_[0] += 1
    assert_same_predictions(mixwell.to_sklearn(model.set_params(n_components=5, covariance_type="tied")), model, X)


def test_imported_complement_model_ignores_class_prior_as_source_does():
    X, y = make_counts()
    source = naive_bayes.ComplementNB(class_prior=[0.98, 0.01, 0.01]).fit(X, y)
    assert_same_predictions(mixwell.from_sklearn(source), source, X)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (mixwell.KMeans(2, metric="cosine"), "metric='cosine'"),
        (mixwell.MultinomialNB(estimate="predictive"), "predictive"),
        (mixwell.MultinomialNB(alpha=0), "probability 0"),
        (mixwell.ComplementNB(class_prior=[0.5, 0.25, 0.25]), "class_prior"),
        (mixwell.CategoricalNB(categories=[range(-1, 20)] * 5), "only the codes"),
        (mixwell.GaussianMixture(noise=True), "noise"),
        (mixwell.NaiveBayes(), "NaiveBayes"),
        (mixwell.MixtureDiscriminantAnalysis(1, covariance_type="diag"), "MixtureDiscriminantAnalysis"),
        (mixwell.BalancedKMeans(), "BalancedKMeans"),
        (mixwell.LatentClassSearch(n_components=1), "LatentClassMixture"),
    ],
    ids=repr,
)
def test_model_without_equivalent_raises_with_reason(model, reason):
    X, y = make_counts()
    with pytest.raises(ValueError, match=f"no equivalent.*{reason}"):
        mixwell.to_sklearn(model.fit(X * (y[:, None] != np.arange(5)), y))


def test_centers_that_scikit_learn_cannot_resolve_raise():
    with pytest.raises(ValueError, match="cannot resolve the clusters in float64"):
        mixwell.to_sklearn(mixwell.KMeans.from_centers([[0], [1], [1e9], [1e9 + 1]]))


def test_reordered_stick_breaking_mixture_keeps_probabilities():
    X = make_blobs(separation=3)[0]
    model = mixwell.BayesianGaussianMixture(n_components=6, random_state=0).fit(X)
    for name in ("weights_", "means_", "covariances_"):
        setattr(model, name, getattr(model, name)[::-1])
    assert_same_predictions(exported := mixwell.to_sklearn(model), model, X)
    assert_same_predictions(mixwell.from_sklearn(exported), model, X)


def test_invalid_argument_raises():
    X, y = make_blobs()
    for convert, model, error in [
        (mixwell.to_sklearn, mixwell.KMeans(), NotFittedError),
        (mixwell.from_sklearn, cluster.KMeans(), NotFittedError),
        (mixwell.to_sklearn, cluster.KMeans(2).fit(X), TypeError),
        (mixwell.from_sklearn, LogisticRegression().fit(X, y), TypeError),
    ]:
        with pytest.raises(error):
            convert(model)
