"""The overall size of the sample weights changes no estimate that has no prior."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import mixwell
from mixwell.distributions import MultivariateNormal, Poisson
from support import make_counts

X, Y = make_counts(300, 4)
X += 9 * np.eye(4)[Y]
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, 300)
MODELS = [
    mixwell.KMeans(3, random_state=0),
    mixwell.MiniBatchKMeans(3, random_state=0),
    mixwell.GaussianMixture(3, tol=0, max_iter=3, random_state=0),
    mixwell.LinearDiscriminantAnalysis(),
    mixwell.QuadraticDiscriminantAnalysis(),
    mixwell.GaussianNB(),
    mixwell.MultinomialNB(alpha=0),
    mixwell.CategoricalNB(alpha=0),
]
parametrize_stores = pytest.mark.parametrize("store", [np.asarray, lambda values: da.from_array(values, 150)])
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@parametrize_stores
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("scale", [1e-290, 1e-200, 1e200, 1e290])
def test_scaled_weights_give_the_same_model(model, store, scale):
    actual, expected = (clone(model).fit(store(X), Y, weights) for weights in (WEIGHTS * scale, WEIGHTS))
    is_clusterer = hasattr(model, "n_clusters")
    method = "transform" if is_clusterer else "predict_proba"
    assert_allclose(getattr(actual, method)(X), getattr(expected, method)(X), atol=1e-9)
    score = actual.score(store(X), Y, WEIGHTS * scale)
    assert score / (scale if is_clusterer else 1) == pytest.approx(expected.score(X, Y, WEIGHTS))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_scaled_weights_give_the_same_distribution(scale):
    covariance = np.cov(X.T, aweights=WEIGHTS, ddof=0)
    assert_allclose(MultivariateNormal.fit(X, WEIGHTS * scale).covariance, covariance)
    assert Poisson.fit(X[:, 0], WEIGHTS * scale).rate == pytest.approx(np.average(X[:, 0], weights=WEIGHTS))


@parametrize_stores
@pytest.mark.parametrize("model", [MODELS[0], MODELS[5]], ids=repr)
@pytest.mark.parametrize(("weight", "unit"), [(1e-200, 1e-70), (1e-320, 1), (1e200, 1e70), (1e306, 1)])
def test_weighted_sums_outside_float64_are_rejected(model, store, weight, unit):
    with pytest.raises(ValueError, match="sample_weight"):
        clone(model).fit(store(X * unit), Y, np.full(300, weight))


def test_negligible_weights_in_one_partition_are_accepted():
    weights = np.repeat([1, 1e-320], 150)
    actual = mixwell.GaussianNB().fit(da.from_array(X, 150), Y, weights)
    assert_allclose(actual.var_, mixwell.GaussianNB().fit(X[:150], Y[:150]).var_)
