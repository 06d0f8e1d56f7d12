import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster as peer
from sklearn.exceptions import ConvergenceWarning

from mixwell.cluster import KMeans, k_means
from reference import kmeans as reference
from support import is_same_partition, make_blobs, seeds

containers = pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])


@containers
@pytest.mark.parametrize(("n", "d", "k"), [(200, 1, 4), (6000, 2, 300), (5000, 12, 70), (4200, 130, 40)])
@pytest.mark.parametrize(("tol", "max_iter"), [(0, 300), (1e-2, 300), (0, 3)])
def test_lloyd_matches_scikit_learn_from_the_same_initialization(container, n, d, k, tol, max_iter, rng):
    X = container(rng.normal(size=(n, d)) + rng.normal(size=(k, d))[rng.integers(k, size=n)] / 2)
    initial_centers = sparse.csr_array(X)[:k].toarray()
    actual, expected = (
        estimator_type(k, init=initial_centers, tol=tol, max_iter=max_iter).fit(X)
        for estimator_type in (KMeans, peer.KMeans)
    )
    assert_array_equal(actual.labels_, expected.labels_, strict=True)
    assert_allclose(actual.cluster_centers_, expected.cluster_centers_, atol=1e-12)
    assert (actual.inertia_, actual.n_iter_) == (pytest.approx(expected.inertia_, rel=1e-12), expected.n_iter_)
    assert_array_equal(actual.predict(X), actual.labels_, strict=True)
    assert actual.score(X) == pytest.approx(expected.score(X), rel=1e-12)
    assert_allclose(actual.transform(X), expected.transform(X), atol=1e-6)
    assert_array_equal(actual.get_feature_names_out(), expected.get_feature_names_out())


def test_an_empty_cluster_is_relocated_as_in_scikit_learn(rng):
    X, initial_centers = rng.normal(size=(300, 2)), [[0, 0], [1, 1], [1e3, 1e3]]
    for max_iter in (1, 2, 50):
        actual, expected = (
            estimator_type(3, init=initial_centers, max_iter=max_iter).fit(X)
            for estimator_type in (KMeans, peer.KMeans)
        )
        assert_allclose(actual.cluster_centers_, expected.cluster_centers_, atol=1e-12)


@given(seed=seeds, d=st.sampled_from([1, 2, 9]), k=st.integers(1, 20), weighted=st.booleans())
def test_lloyd_decreases_inertia_to_a_fixed_point(instruction_set, seed, d, k, weighted):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(120, d)), rng.uniform(0.1, 3, 120) if weighted else np.ones(120)
    model = KMeans(k, tol=0, random_state=seed).fit(X, sample_weight=weights)
    assert (np.diff(model.history_) <= 1e-12 * model.inertia_).all()
    assert len(model.history_) == model.n_iter_ < 300
    rows, centers, labels = X.tolist(), model.cluster_centers_.tolist(), model.labels_.tolist()
    assert reference.find_nearest_centers(rows, centers) == labels
    assert_allclose(reference.compute_cluster_means(rows, weights.tolist(), labels, centers), centers, atol=1e-12)
    assert (
        model.history_[-1]
        == model.inertia_
        == pytest.approx(reference.compute_inertia(rows, weights.tolist(), centers, labels))
    )


def test_history_is_the_inertia_of_each_shorter_run(rng):
    X = rng.normal(size=(500, 3))
    shorter = [-KMeans(8, init=X[:8], max_iter=n).fit(X).score(X) for n in range(1, 7)]
    assert_allclose(KMeans(8, init=X[:8], max_iter=6).fit(X).history_, shorter, rtol=1e-12)


@pytest.mark.parametrize("hazard", ["ties", "duplicates", "outliers", "uneven", "bytes"])
@pytest.mark.parametrize(("d", "k"), [(2, 250), (24, 70), (128, 50)])
@pytest.mark.filterwarnings("ignore:Number of distinct clusters")  # a run cut short may leave some empty
def test_every_strategy_gives_the_labels_of_plain_lloyd(instruction_set, dtype, hazard, d, k, rng):
    """Large enough for groups, caches, threads and quantization changes. All distances check each step."""
    X = rng.normal(size=(4500, d))
    if hazard in ("ties", "bytes"):
        X = rng.integers(0, 40 if d == 2 else 3, X.shape)
    elif hazard == "duplicates":
        X = X[rng.integers(600, size=len(X))]
    elif hazard == "outliers":
        X[::500] *= 1e7
    else:
        X *= 10.0 ** np.linspace(-3, 3, d)
    X = X.astype(np.uint8 if hazard == "bytes" else dtype)
    initial_centers = X[np.sort(np.unique(X, axis=0, return_index=True)[1])[:k]]
    for max_iter in (1, 2, 9):
        model = KMeans(k, init=initial_centers, max_iter=max_iter, tol=0).fit(X)
        indices, distances = model.nearest_centers(X, k)  # ranking all centers bypasses the prefilter
        assert_array_equal(model.labels_, indices[:, 0])
        assert_array_equal(model.predict(X), indices[:, 0])
        assert_array_equal(model.nearest_centers(X, 3)[0], indices[:, :3])
        assert model.inertia_ == pytest.approx(np.square(distances[:, 0], dtype=float).sum(), rel=1e-6)


@containers
def test_integer_weights_equal_repeated_rows(container, rng):
    X, counts = rng.normal(size=(200, 3)), rng.integers(0, 4, 200)
    initial_centers = X[counts > 0][:6].copy()
    X[counts == 0] *= 1e12
    weighted = KMeans(6, init=initial_centers, tol=1e-2).fit(container(X), sample_weight=counts)
    repeated = KMeans(6, init=initial_centers, tol=1e-2).fit(container(X.repeat(counts, axis=0)))
    assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, atol=1e-12)
    assert_allclose(weighted.history_, repeated.history_)
    assert abs(KMeans(6, random_state=0).fit(container(X), sample_weight=counts).cluster_centers_).max() < 5


def test_float32_inertia_does_not_cancel():
    X = np.array([[-1.0001], [-0.9999], [0.9999], [1.0001]], np.float32)
    assert KMeans(2, random_state=0).fit(X).inertia_ == pytest.approx(4e-8, rel=1e-3)


@containers
@pytest.mark.parametrize(
    ("dtype_code", "shift", "factor"),
    [
        ("f8", 1e9, 1),
        ("f4", 1e4, 1),
        ("f4", 0, 1e-6),
        ("f4", 0, 1e6),
        ("f4", 0, 1e-30),
        ("f4", 0, 1e30),
        ("f8", 0, 1e-100),
        ("f8", 0, 1e100),
    ],
)
def test_fit_is_invariant_to_scale_and_offset(container, dtype_code, shift, factor):
    X = make_blobs(3000, 8, 5, separation=9)[0]
    plain = KMeans(5, random_state=0).fit(X)
    moved = container((X * factor + shift).astype(dtype_code))
    model = KMeans(5, random_state=0).fit(moved)
    assert is_same_partition(model.labels_, plain.labels_)
    assert_array_equal(model.predict(moved), model.labels_)
    assert model.inertia_ == pytest.approx(plain.inertia_ * factor**2, rel=1e-4)
    assert_allclose(model.transform(moved).min(axis=1) / factor, plain.transform(X).min(axis=1), rtol=5e-3)


@containers
@pytest.mark.parametrize("init", ["k-means++", "random", np.arange(14.0).reshape(7, 2)], ids=["++", "random", "given"])
def test_fewer_distinct_rows_than_clusters(container, dtype, init):
    X = container(np.tile([[0.1, 0.7], [0.3, 0], [5.1, 1 / 3]], (500, 1)).astype(dtype))
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(3\)"):
        model = KMeans(7, init=init, tol=0, random_state=0).fit(X)
    assert model.n_iter_ < 10
    assert np.isfinite(model.cluster_centers_).all()
    assert model.inertia_ == pytest.approx(0, abs=1e-20)
    assert_array_equal(model.labels_, model.predict(X))


@containers
@pytest.mark.parametrize("max_iter", [2, 300])
def test_labels_equal_predict_after_relocation(container, max_iter):
    X = container([[1.0], [2.0], [3.0]])
    model = KMeans(3, init=[[4], [0], [1]], tol=0, max_iter=max_iter).fit(X)
    assert_array_equal(model.labels_, model.predict(X))
    assert sorted(model.cluster_centers_.ravel()) == [1, 2, 3]


@containers
@pytest.mark.parametrize("init", ["k-means++", [[1], [100]], [[0], [2]]])
def test_weights_of_very_different_sizes(container, dtype, init):
    X = container(np.array([[1], [1], [5], [5], [100], [100]], dtype))
    model = KMeans(2, init=init, random_state=0).fit(X, sample_weight=[1e8] * 4 + [1e-8] * 2)
    expected = [3, 100] if init == [[1], [100]] else [1, 5]
    assert_allclose(np.sort(model.cluster_centers_.ravel()), expected, rtol=1e-12)


def test_small_weights_survive_cancellation_of_large_ones():
    X, weights = [[0.0], [3.9], [4.1], [9.9], [10.1]], [1e8, 1e8, 1e16, 1e-8, 3e-8]
    model = KMeans(3, init=[[-1], [3], [5]], tol=0, max_iter=1).fit(X, sample_weight=weights)
    assert model.labels_.tolist() == [0, 1, 2, 2, 2]
    model = KMeans(2, init=[[2], [6.1]], tol=0).fit(
        [[3.9], [4.1], [9.9], [10.1], [6.0]], sample_weight=[1e8, 1e8, 1e-8, 3e-8, 0]
    )
    assert model.inertia_ == pytest.approx(1e-8 * 5.8**2 + 3e-8 * 6**2)
    model = KMeans(2, init=[[2.0], [6.0]], tol=0).fit([[3.9], [4.1], [1e9], [1e9 + 4]], sample_weight=[1e8, 1e8, 1, 3])
    assert_allclose(model.cluster_centers_.ravel(), [4, 1e9 + 3], rtol=1e-15)
    assert model.inertia_ == pytest.approx(2e6 + 12, rel=1e-12)


def test_memory_does_not_grow_with_rows_times_clusters(rng):
    X = rng.random((250_000, 2))
    tracemalloc.start()
    model = KMeans(6000, init=X[:6000], max_iter=3, n_threads=2).fit(X)
    model.predict(X), model.score(X), model.nearest_centers(X[:50_000], 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes + 32 * len(X) + 2 * model.labels_.nbytes


def test_nearest_centers(rng):
    X = rng.normal(size=(3000, 5)).astype(np.float32)
    model = KMeans(40, random_state=0).fit(X)
    indices, distances = model.nearest_centers(X, 4)
    assert_array_equal(indices[:, 0], model.labels_)
    assert_allclose(distances, np.sort(model.transform(X), axis=1)[:, :4], rtol=1e-5, strict=True)
    with pytest.raises(ValueError, match="n=41"):
        model.nearest_centers(X, 41)


def test_init_and_n_init_control_restarts():
    X, calls = make_blobs()[0], []

    def take_first_rows(rows, k, random_state):
        calls.append(random_state.randint(100))
        return rows[:k]

    assert is_same_partition(KMeans(3, init=take_first_rows).fit(X).labels_, make_blobs()[1])
    assert len(calls) == 10
    with pytest.warns(RuntimeWarning, match="only one init"):
        KMeans(3, init=X[:3], n_init=4).fit(X)
    one, many = (KMeans(9, init="random", n_init=n_init, random_state=1).fit(X) for n_init in (1, 20))
    assert many.inertia_ < one.inertia_
    assert many.inertia_ == pytest.approx(-many.score(X))


def test_k_means_function_matches_unpickled_estimator():
    X = make_blobs()[0]
    model = pickle.loads(pickle.dumps(KMeans(3, random_state=0).fit(X)))
    centers, labels, inertia, n_iter = k_means(X, 3, random_state=0, return_n_iter=True)
    assert_array_equal(centers, model.cluster_centers_)
    assert_array_equal(labels, model.predict(X))
    assert (inertia, n_iter) == (model.inertia_, model.n_iter_)


@pytest.mark.parametrize("init", ["auto", "random"])
@pytest.mark.parametrize("n_extreme_rows", [1, 300])
def test_extreme_rows_do_not_loosen_the_default_tolerance(init, n_extreme_rows, rng):
    X = rng.gamma(2, 10, (4000, 3))
    X[:n_extreme_rows, 1] += 1e7
    model = KMeans(7, init=init, n_init=1, random_state=0).fit(X)
    assert model.inertia_ < 1.002 * KMeans(7, init=model.cluster_centers_, tol=0).fit(X).inertia_
