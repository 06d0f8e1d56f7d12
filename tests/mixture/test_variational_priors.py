"""The variational mixture's density, and its "auto" priors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

from mixwell import BayesianGaussianMixture, GaussianMixture
from support import COVARIANCE_TYPES, is_same_partition, to_matrices

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
each_covariance_type = pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)


def make_clusters(rng, centers, row_count=600):
    y = np.arange(row_count) % len(centers)
    return rng.normal(size=(row_count, len(centers[0]))) + np.array(centers)[y], y


def get_used_variances(model):
    matrices = to_matrices(model.covariances_, model.covariance_type, *model.means_.shape)
    return matrices.diagonal(axis1=1, axis2=2)[model.weights_ > 0.02]


@each_covariance_type
@pytest.mark.parametrize("prior_type", ["dirichlet_process", "dirichlet_distribution"])
def test_density_integrates_to_one(covariance_type, prior_type, rng):
    X, grid = make_clusters(rng, [[-2], [2]], 20)[0], np.linspace(-40, 40, 8001)[:, None]
    model = BayesianGaussianMixture(
        n_components=4, covariance_type=covariance_type, weight_concentration_prior_type=prior_type, random_state=0
    ).fit(X)
    assert np.exp(model.score_samples(grid)).sum() * 0.01 == pytest.approx(1, abs=1e-6)
    assert model.score(X) == pytest.approx(model.score_samples(X).mean())
    plain = GaussianMixture.from_parameters(model.weights_, model.means_, model.covariances_, covariance_type)
    assert_allclose(model.score_samples(X), plain.score_samples(X))
    assert_allclose(model.sample(50, random_state=0)[0], plain.sample(50, random_state=0)[0])


@each_covariance_type
@pytest.mark.parametrize("distance", [30, 1e6])
@pytest.mark.parametrize("settings", [{}, {"init_params": "k-means++", "n_init": 2}, {"tol": 0, "max_iter": 5}])
def test_distant_clusters_keep_their_width(covariance_type, distance, settings, dtype, rng):
    X = make_clusters(rng, [[0, 0], [distance, distance]])[0].astype(dtype)
    model = BayesianGaussianMixture(n_components=2, covariance_type=covariance_type, random_state=0, **settings).fit(X)
    assert_allclose(get_used_variances(model), 1, atol=0.25)
    assert len(model.history_) == model.n_iter_ <= settings.get("max_iter", np.inf)
    # In float32, the first bound has the rounding error of the narrow initial components.
    assert np.diff(model.history_[1:]).min(initial=0) > -1e-3


@pytest.mark.parametrize("covariance_type", ["full", "diag", "spherical"])
@pytest.mark.parametrize("n_components", [3, 7])
def test_neighboring_clusters_stay_apart_beside_distant_cluster(covariance_type, n_components, rng):
    X, y = make_clusters(rng, [[0, 0], [10, 0], [1e5, 0]])
    model = BayesianGaussianMixture(n_components=n_components, covariance_type=covariance_type, random_state=0).fit(X)
    assert is_same_partition(model.predict(X), y)
    assert_allclose(get_used_variances(model), np.ones((3, 2)), atol=0.3)


@pytest.mark.parametrize("covariance_type", ["full", "diag", "spherical"])
def test_tight_cluster_keeps_its_width(covariance_type, rng):
    X, y = make_clusters(rng, [[0, 0], [20, 20], [-20, -20]])
    X[y == 0] *= 1e-5
    model = BayesianGaussianMixture(n_components=3, covariance_type=covariance_type, random_state=0).fit(X)
    assert_allclose(np.sort(get_used_variances(model)[:, 0]), [1e-10, 1, 1], rtol=0.3)


def test_binary_column_does_not_collapse(rng):
    X, y = make_clusters(rng, [[0], [50]])
    model = BayesianGaussianMixture(n_components=2, random_state=0).fit(np.c_[X, y])
    variance_floor = 1e-6 * y.var()
    assert get_used_variances(model)[:, 1].min() > 10 * variance_floor


@pytest.mark.parametrize("seed", range(3))
def test_broad_initial_priors_do_not_distort_overlapping_clusters(seed):
    X, y = load_iris(return_X_y=True)
    model = BayesianGaussianMixture(n_components=3, random_state=seed).fit(X)
    assert adjusted_rand_score(y, model.predict(X)) > 0.85
    assert np.diff(model.history_).min() > -1e-9


def test_explicit_priors_are_not_limited(rng):
    X = make_clusters(rng, [[0, 0], [100, 100]])[0]
    priors = {"covariance_prior": 500 * np.eye(2), "mean_prior": [0, 0]}
    model = BayesianGaussianMixture(n_components=2, random_state=0, **priors).fit(X)
    assert_array_equal(model.covariance_prior_, priors["covariance_prior"])
    assert model.mean_precision_prior_ == 1
    with pytest.raises(ValueError, match="covariance_prior"):
        model.set_params(covariance_prior="total").fit(X)


def test_warm_start_keeps_auto_priors(rng):
    X = make_clusters(rng, [[0, 0], [100, 100]])[0]
    model = BayesianGaussianMixture(n_components=2, warm_start=True, random_state=0).fit(X)
    expected_prior, expected_bound = model.covariance_prior_.copy(), model.lower_bound_
    assert_array_equal(model.fit(X).covariance_prior_, expected_prior)
    assert model.lower_bound_ == pytest.approx(expected_bound)
