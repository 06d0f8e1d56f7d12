import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from mixwell import KMeans, MiniBatchKMeans
from support import is_same_partition, make_blobs


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("d", [3, 40])
def test_steps_match_scikit_learn(container, d, dtype, rng):
    X, weights = make_blobs(3000, d, 5, separation=3)[0].astype(dtype), rng.uniform(0.5, 2, 3000)
    settings = {"n_clusters": 5, "init": X[:5], "n_init": 1, "reassignment_ratio": 0}
    actual, expected = MiniBatchKMeans(**settings), sklearn.cluster.MiniBatchKMeans(**settings)
    for rows in np.split(np.arange(3000), 3):
        for model in (actual, expected):
            model.partial_fit(container(X[rows]), sample_weight=weights[rows])
    assert_allclose(actual.cluster_centers_, expected.cluster_centers_, atol=1e-4 if dtype == np.float32 else 1e-12)
    assert (actual.inertia_, actual.n_steps_) == pytest.approx((expected.inertia_, expected.n_steps_), rel=1e-5)
    assert actual.cluster_centers_.dtype == dtype


@pytest.mark.parametrize(
    "container", [np.asarray, sparse.csr_array, lambda X: X.astype(np.uint8), lambda X: X.astype("f4")]
)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_minibatch_inertia_is_close_to_lloyd(container, metric):
    X = container((4 * make_blobs(20_000, 12, 6, separation=12)[0] + 20).clip(0).round())
    model = MiniBatchKMeans(6, metric=metric, n_init=3, random_state=0).fit(X)
    assert model.inertia_ < 1.01 * KMeans(6, metric=metric, random_state=0).fit(X).inertia_
    assert_array_equal(model.labels_, model.predict(X))
    assert model.inertia_ == pytest.approx(-model.score(X))
    assert model.n_iter_ < 20


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_few_distinct_points_get_distinct_centers(seed, init):
    X = np.repeat(np.mgrid[:4, :4].reshape(2, 16).T, 1 + 10 * np.arange(16) ** 2, axis=0)
    model = MiniBatchKMeans(11, init=init, batch_size=100, random_state=seed).fit(X)
    assert len(np.unique(model.cluster_centers_, axis=0)) == 11


def test_rows_without_weight_have_no_influence():
    X, weights = make_blobs(3000)[0], np.arange(3000) % 2
    X[weights == 0] += 1e6
    assert np.abs(MiniBatchKMeans(3, random_state=0).fit(X, sample_weight=weights).cluster_centers_).max() < 10


def test_stopping_rules_and_compute_labels():
    X = make_blobs(2000)[0]
    model = MiniBatchKMeans(3, batch_size=100, max_iter=5, max_no_improvement=None, random_state=0)
    assert (model.fit(X).n_steps_, model.n_iter_) == (100, 5)
    exact = model.inertia_
    assert model.set_params(compute_labels=False).fit(X).inertia_ == pytest.approx(exact, rel=0.1)
    assert not hasattr(model, "labels_")
    assert model.set_params(tol=1e-3).fit(X).n_steps_ < 50


def test_fewer_distinct_rows_than_clusters_warns():
    with pytest.warns(ConvergenceWarning, match="distinct clusters"):
        assert np.isfinite(MiniBatchKMeans(3).fit(np.ones((10, 2))).cluster_centers_).all()


@pytest.mark.parametrize("types", [["u1"], ["f2"], ["i2", "u1"], ["i8", "f4"]], ids="-".join)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_column_major_fit_equals_row_major_fit(types, metric, rng):
    """Large enough that early batches are drawn in place, and later ones from a row-major copy."""
    values = rng.integers(0, 200, (150_000, 32))
    table = pd.DataFrame({j: column.astype(types[j % len(types)]) for j, column in enumerate(values.T)})
    model = MiniBatchKMeans(5, max_iter=1, max_no_improvement=None, metric=metric, random_state=0)
    expected = model.fit(values.astype(float)).cluster_centers_
    np.testing.assert_array_equal(model.fit(table).cluster_centers_, expected)


@pytest.mark.parametrize(("n", "d", "k"), [(3000, 3, 5), (80_000, 4, 6), (30_000, 24, 60), (8000, 50, 300)])
def test_default_inertia_is_within_one_percent_of_kmeans(n, d, k, rng):
    X = rng.standard_t(6, (n, d)) * np.linspace(0.3, 2, d)
    model = MiniBatchKMeans(k, random_state=0).fit(X)
    assert model.inertia_ < 1.01 * KMeans(k, random_state=0).fit(X).inertia_
    assert len(np.unique(model.labels_)) == k


def test_default_inertia_on_heavy_tails_is_within_one_percent_of_kmeans(rng):
    X = rng.pareto(2.5, (60_000, 40))
    assert MiniBatchKMeans(100, random_state=0).fit(X).inertia_ < 1.01 * KMeans(100, random_state=0).fit(X).inertia_


@pytest.mark.parametrize(("n", "d", "k"), [(9000, 2, 3), (200_000, 3, 3), (40_000, 30, 40)])
@pytest.mark.parametrize("seed", range(3))
def test_small_distant_cluster_is_kept(n, d, k, seed):
    X = make_blobs(n, d, k - 1, seed)[0]
    X[:12] += 2000
    labels = MiniBatchKMeans(k, random_state=seed).fit_predict(X)
    assert_array_equal(labels == labels[0], np.arange(n) < 12)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("batch_rows", [150, 700])
def test_stream_sorted_by_cluster_finds_every_cluster(container, metric, batch_rows, rng):
    labels = np.arange(12).repeat(500)
    X = 12 * rng.normal(size=(12, 10))[labels] + rng.normal(size=(6000, 10))
    model = MiniBatchKMeans(12, metric=metric, random_state=0)
    for start in range(0, len(X), batch_rows):
        model.partial_fit(container(X[start : start + batch_rows]))
    assert is_same_partition(model.predict(X), labels)


def test_sparse_zeros_give_zero_centers():
    with pytest.warns(ConvergenceWarning, match="distinct clusters"):
        assert not MiniBatchKMeans(3).fit(sparse.csr_array((20, 4))).cluster_centers_.any()
