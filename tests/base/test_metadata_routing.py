"""`sample_weight` reaches every estimator through scikit-learn's meta-estimators."""

import io
import pickle

import numpy as np
import pytest
import sklearn
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline

import mixwell
from mixwell._serialization.registry import MODELS
from support import make_counts

X, Y = make_counts(120)
X += np.random.default_rng(0).integers(3, size=X.shape)
WEIGHTS = np.random.default_rng(1).uniform(0.1, 5, len(X))
TRAIN, TEST = np.arange(80), np.arange(80, 120)


@pytest.fixture(autouse=True)
def enable_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.fixture(params=[name for name in MODELS if issubclass(MODELS[name], BaseEstimator)])
def model(request):
    model = MODELS[request.param]()
    options = {"random_state": 0} | ({"n_components": [1]} if "Search" in request.param else {})
    return model.set_params(**{name: value for name, value in options.items() if name in model.get_params()})


def test_sample_weight_is_routed_by_default(model):
    fitted = clone(model).fit(X[TRAIN], Y[TRAIN], sample_weight=WEIGHTS[TRAIN])
    expected = fitted.score(X[TEST], Y[TEST], sample_weight=WEIGHTS[TEST])
    assert expected != fitted.score(X[TEST], Y[TEST])
    for estimator in (model, make_pipeline("passthrough", model)):
        results = cross_validate(estimator, X, Y, cv=[(TRAIN, TEST)], params={"sample_weight": WEIGHTS})
        assert results["test_score"].tolist() == [expected]
    search = GridSearchCV(model, {"n_threads": [1]}, cv=[(TRAIN, TEST)]).fit(X, Y, sample_weight=WEIGHTS)
    assert search.best_score_ == expected


def test_composite_methods_get_their_metadata():
    for model, method, metadata in [
        (mixwell.KMeans(3, random_state=0), "fit_transform", {}),
        (mixwell.MiniBatchKMeans(3, random_state=0), "fit_predict", {}),
        (mixwell.LinearDiscriminantAnalysis(), "fit_transform", {}),
        (mixwell.BayesianGaussianMixture(n_components=2, random_state=0), "fit_predict", {}),
        (mixwell.GaussianMixture(3).set_fit_request(known_components=True), "fit_predict", {"known_components": Y}),
    ]:
        actual = getattr(make_pipeline(clone(model)), method)(X, Y, sample_weight=WEIGHTS, **metadata)
        model.fit(X, Y, sample_weight=WEIGHTS, **metadata)
        np.testing.assert_array_equal(actual, getattr(model, method.removeprefix("fit_"))(X))


def copy_through_file(model):
    mixwell.save(model, stream := io.BytesIO())
    return mixwell.load(io.BytesIO(stream.getvalue()))


@pytest.mark.parametrize("copy_model", [copy_through_file, clone, lambda model: pickle.loads(pickle.dumps(model))])
def test_explicit_requests_survive_and_defaults_stay_defaults(copy_model):
    model = mixwell.GaussianNB().set_fit_request(sample_weight="fit_weight").fit(X, Y)
    copied = copy_model(model.set_partial_fit_request(classes=True, sample_weight=False))
    routing = sklearn.utils.metadata_routing.get_routing_for_object(copied)
    assert routing.fit.requests == {"sample_weight": "fit_weight"}
    assert routing.partial_fit.requests == {"classes": True, "sample_weight": False}
    assert routing.score.requests == {"sample_weight": True}
    pipeline = make_pipeline(copied).fit(X, Y, fit_weight=WEIGHTS)
    assert pipeline[0].class_count_.sum() == pytest.approx(WEIGHTS.sum())


def test_default_requests_can_be_disabled():
    with sklearn.config_context(enable_metadata_auto_requests=False), pytest.raises(UnsetMetadataPassedError):
        make_pipeline(mixwell.GaussianNB()).fit(X, Y, sample_weight=WEIGHTS)
