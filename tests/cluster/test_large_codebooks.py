"""Default fits with many clusters, which train by local search."""

import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

from mixwell import KMeans, MiniBatchKMeans
from support import assert_same_state, is_same_partition

K = 160
X = np.random.default_rng(0).normal(size=(6000, 40)) * np.linspace(0.2, 2, 40)
estimator_types = pytest.mark.parametrize("estimator_type", [KMeans, MiniBatchKMeans])


def make_separated_clusters(rng, k, d, rows_per_cluster):
    labels = rng.permutation(np.arange(k * rows_per_cluster) % k)
    return 6 * rng.normal(size=(k, d))[labels] + rng.normal(size=(len(labels), d)), labels


def assert_exact_and_full(model, rows, weights=None, metric="sqeuclidean"):
    distances = cdist(np.asarray(rows, float), model.cluster_centers_.astype(float), metric)
    weights = np.ones(len(distances)) if weights is None else weights
    assert_allclose(distances[np.arange(len(distances)), model.labels_], distances.min(axis=1), rtol=1e-12, atol=1e-7)
    assert_array_equal(model.labels_, model.predict(rows))
    assert model.inertia_ == pytest.approx(weights @ distances.min(axis=1), rel=1e-6)
    assert np.bincount(np.asarray(model.labels_), weights, model.n_clusters).all()


@pytest.mark.parametrize("rows_per_cluster", [4, 37, 250])
def test_default_beats_lloyd(instruction_set, rows_per_cluster, rng):
    k = 512 if rows_per_cluster == 4 else K
    rows = (rng.normal(size=(k * rows_per_cluster, 40)) * np.linspace(0.2, 2, 40)).astype(np.float32)
    model = KMeans(k, random_state=0).fit(rows)
    assert model.n_iter_ == 1
    assert_exact_and_full(model, rows)
    assert model.inertia_ < KMeans(k, algorithm="lloyd", random_state=0).fit(rows).inertia_


@estimator_types
@pytest.mark.parametrize(
    "convert",
    [
        lambda X: (20 * X + 128).clip(0, 255).astype(np.uint8),
        lambda X: X.astype(np.float16),
        lambda X: X.astype(">f8"),
        lambda X: pd.DataFrame(np.tile(X, 3)),
        lambda X: X + 1e9,
        lambda X: X * 1e-100,
        lambda X: (X * 1e30).astype(np.float32),
    ],
    ids=["uint8", "float16", "big-endian", "frame", "offset", "tiny", "huge"],
)
def test_any_dtype_layout_and_units_give_a_good_exact_fit(estimator_type, convert):
    rows = convert(X)
    model = estimator_type(K, random_state=0).fit(rows)
    assert_exact_and_full(model, rows)
    assert model.inertia_ < KMeans(K, algorithm="lloyd", random_state=0).fit(rows).inertia_


@estimator_types
@pytest.mark.parametrize("scale", [1, 1e-100])
def test_weights_shape_the_fit(estimator_type, scale, rng):
    rows, weights = X.copy(), scale * rng.lognormal(0, 1.5, len(X)) * (rng.random(len(X)) > 0.1)
    rows[weights == 0] += 1e4
    model = estimator_type(K, random_state=0).fit(rows, sample_weight=weights)
    assert_exact_and_full(model, rows, weights)
    assert model.inertia_ < KMeans(K, algorithm="lloyd", random_state=0).fit(rows, sample_weight=weights).inertia_


@estimator_types
def test_cosine_centers_have_unit_length(estimator_type):
    model = estimator_type(K, metric="cosine", random_state=0).fit(X)
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
    assert_exact_and_full(model, X, metric="cosine")
    assert model.inertia_ < KMeans(K, metric="cosine", algorithm="lloyd", random_state=0).fit(X).inertia_


@estimator_types
def test_result_is_identical_at_any_thread_count(estimator_type, rng):
    rows = rng.normal(size=(12_000, 100)).astype(np.float32)
    first, *others = (estimator_type(K, random_state=0, n_threads=n).fit(rows) for n in (1, 2, 7))
    for other in others:
        assert_same_state(first, other)


@pytest.mark.parametrize(("k", "d", "rows_per_cluster"), [(400, 64, 20), (200, 16, 150)])
@pytest.mark.parametrize("seed", range(3))
def test_default_finds_every_separated_cluster(k, d, rows_per_cluster, seed):
    rows, labels = make_separated_clusters(np.random.default_rng(seed), k, d, rows_per_cluster)
    assert is_same_partition(KMeans(k, random_state=seed).fit_predict(rows), labels)


def test_numeric_tol_ends_with_lloyd_at_a_fixed_point():
    model = KMeans(K, tol=0, random_state=0).fit(X)
    means = [X[model.labels_ == cluster].mean(axis=0) for cluster in range(K)]
    assert_allclose(model.cluster_centers_, means, atol=1e-12)
    assert model.inertia_ <= KMeans(K, random_state=0).fit(X).inertia_


@pytest.mark.parametrize("parameters", [{"algorithm": "lloyd"}, {"algorithm": "elkan"}, {"init": "k-means++"}])
def test_explicit_algorithm_or_init_is_exact_lloyd(parameters):
    expected = KMeans(K, init="k-means++", algorithm="lloyd", random_state=0).fit(X)
    assert_same_state(KMeans(K, random_state=0, **parameters).fit(X), expected)


@pytest.mark.parametrize(
    "container", [np.asarray, sparse.csr_array, lambda X: sparse.hstack([sparse.csr_array(X)] * 8)]
)
@pytest.mark.parametrize("k", [1, 2, 50])
@pytest.mark.filterwarnings("ignore:Number of distinct clusters")  # one iteration may leave some empty
def test_hierarchical_init_beats_random_rows(container, k, rng):
    rows = container(make_separated_clusters(rng, 50, 40, 30)[0])
    hierarchical, random = (
        KMeans(k, init=init, n_init=1, max_iter=1, random_state=0).fit(rows) for init in ("hierarchical", "random")
    )
    assert hierarchical.inertia_ <= random.inertia_ * (1 + 1e-9)
    assert_array_equal(hierarchical.labels_, hierarchical.predict(rows))


@pytest.mark.parametrize("extreme", [1e7, 1e30, 1e100])
def test_extreme_row_gets_its_own_cluster(extreme):
    rows = np.r_[X, np.full((1, 40), extreme)]
    model = KMeans(K, random_state=0).fit(rows)
    assert_exact_and_full(model, rows)
    assert model.inertia_ < 1.05 * KMeans(K, random_state=0).fit(X).inertia_


def test_clusters_below_float32_resolution_are_resolved(rng):
    rows = X + 1e10 * rng.normal(size=(4, 40))[np.arange(len(X)) % 4]
    expected = KMeans(K, algorithm="lloyd", random_state=0).fit(rows).inertia_
    assert KMeans(K, random_state=0).fit(rows).inertia_ < 1.01 * expected


@estimator_types
def test_fewer_distinct_rows_than_clusters_warns(estimator_type):
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(100\)"):
        assert estimator_type(K, random_state=0).fit(X[:100].repeat(60, axis=0)).inertia_ < 1e-20


@estimator_types
def test_many_duplicates_leave_no_cluster_empty(estimator_type):
    rows = np.r_[np.zeros((5000, 40)), X[:1000]]
    assert_exact_and_full(estimator_type(K, random_state=0).fit(rows), rows)


@pytest.mark.parametrize("model", [KMeans(K), MiniBatchKMeans(K, max_iter=1, compute_labels=False)], ids=repr)
@pytest.mark.parametrize("weight", [0, 1])
def test_nan_error_names_row_and_column(model, weight):
    rows, weights = X.copy(), np.where(np.arange(len(X)) == 4321, weight, 1)
    rows[4321, 5] = np.nan
    with pytest.raises(ValueError, match="NaN at row 4321, column 5"):
        model.fit(rows, sample_weight=None if weight else weights)


def test_partitioned_data_takes_few_passes(rng):
    rows, reads = rng.normal(size=(90_000, 8)), []

    def count_read(block):
        reads.append(len(block))
        return block

    model = KMeans(K, random_state=0).fit(da.from_array(rows, (15_000, -1)).map_blocks(count_read, meta=rows[:0]))
    assert sum(reads) <= 6 * len(rows)
    assert_exact_and_full(model, rows)
    assert model.inertia_ < 1.01 * KMeans(K, random_state=0).fit(rows).inertia_


def test_memory_stays_within_the_limit(rng):
    rows = rng.random((250_000, 4))
    tracemalloc.start()
    model = KMeans(2000, random_state=0, n_threads=2).fit(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes + 32 * len(rows) + model.labels_.nbytes


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("d", [2, 20, 128])
def test_repeated_queries_of_any_layout_are_exact(instruction_set, metric, d, dtype, rng):
    centers, queries = rng.uniform(0, 99, (300, d)).astype(dtype), rng.integers(1, 99, (2100, d))
    model = KMeans.from_centers(centers, metric)
    distances = cdist(queries, model.cluster_centers_.astype(float), metric)
    order = distances.argsort(axis=1, kind="stable")
    layouts = [queries.astype(code) for code in ("f4", "u1", "f8")]
    for rows in [*layouts, np.asfortranarray(layouts[0]), sparse.csr_array(queries)]:
        for n in (1, 1, 3, 70, 2100):
            actual = np.c_[model.predict(rows[:n]), model.nearest_centers(rows[:n], 2)[0]]
            expected = np.take_along_axis(distances[:n], order[:n, [0, 0, 1]], axis=1)
            assert_allclose(
                np.take_along_axis(distances[:n], actual, axis=1),
                expected,
                rtol=1e-12,
                atol=1e-7 * (metric == "cosine"),
            )


def test_packed_centers_follow_an_edit(rng):
    centers = rng.normal(size=(500, 128)).astype(np.float32)
    model = KMeans.from_centers(centers)
    assert [model.predict(centers[7:8])[0] for _ in range(3)] == [7] * 3
    model.cluster_centers_[[7, 9]] = centers[[9, 7]]
    assert model.predict(centers[7:8])[0] == model.nearest_centers(centers[7:8])[0].item() == 9


def test_from_centers_copies_values_and_keeps_names():
    frame = pd.DataFrame({"a": [0.0, 4.0], "b": [3.0, 0.0]}, dtype=np.float32)
    model = KMeans.from_centers(frame)
    frame.iloc[0, 0] = 99
    assert_array_equal(model.cluster_centers_, np.float32([[0, 3], [4, 0]]), strict=True)
    assert (model.n_clusters, model.feature_names_in_.tolist()) == (2, ["a", "b"])
    assert_allclose(KMeans.from_centers([[0, 3], [4, 0]], metric="cosine").cluster_centers_, [[0, 1], [1, 0]])


@pytest.mark.parametrize(
    ("centers", "metric", "message"),
    [
        ([1, 2], "euclidean", r"shape \(n_clusters, n_features\)"),
        ([[1, np.nan]], "euclidean", "centers contains NaN"),
        ([[0, 0]], "cosine", "all zeros"),
        ([[1, 2]], "manhattan", "'metric' parameter"),
    ],
)
def test_from_centers_rejects_invalid_input(centers, metric, message):
    with pytest.raises(ValueError, match=message):
        KMeans.from_centers(centers, metric)
