import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from mixwell import KMeans, kmeans_plusplus
from reference import kmeans as reference
from support import assert_same_state


@pytest.fixture
def X(rng):
    values = rng.integers(1, 9, (400, 30)) * (rng.random((400, 30)) < 0.2)
    values[::17] = 0
    return values.astype(float)


def split_and_shuffle_entries(X, rng):
    """Each value split in two, in random order within its row."""
    csr = sparse.csr_array(X)
    rows = np.repeat(np.arange(len(X)), 2 * np.diff(csr.indptr))
    order = np.lexsort((rng.random(len(rows)), rows))
    return sparse.csr_array(
        (csr.data.repeat(2)[order] / 2, csr.indices.repeat(2)[order], 2 * csr.indptr), shape=X.shape
    )


def use_int64_indices(X, rng):
    csr = sparse.csr_array(X)
    csr.indices, csr.indptr = csr.indices.astype(np.int64), csr.indptr.astype(np.int64)
    return csr


@pytest.mark.parametrize(
    "convert", [split_and_shuffle_entries, use_int64_indices, "csr", "csc", "coo", "lil", "dok", "bsr", "integers"]
)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_fit_equals_dense_fit(X, convert, metric, rng):
    if convert == "integers":
        matrix = sparse.csr_matrix(X.astype(np.int8))
    else:
        matrix = convert(X, rng) if callable(convert) else sparse.csr_matrix(X).asformat(convert)
    before = matrix.copy()
    actual, dense = (KMeans(7, metric=metric, random_state=0).fit(rows) for rows in (matrix, X))
    assert_array_equal(actual.labels_, dense.labels_)
    assert_allclose(actual.cluster_centers_, dense.cluster_centers_, atol=1e-12)
    assert_allclose(actual.history_, dense.history_)
    assert_allclose(actual.transform(matrix), dense.transform(X), atol=1e-12)
    assert_array_equal(actual.nearest_centers(matrix, 2)[0], dense.nearest_centers(X, 2)[0])
    if matrix.format == "csr":
        assert_same_state(*({"data": m.data, "indices": m.indices} for m in (matrix, before)))


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
@pytest.mark.parametrize("index", [-1, 400, 2**32 + 1])
def test_sparse_indices_out_of_range_are_rejected(X, layout, index):
    matrix = sparse.csr_array(X).asformat(layout)
    if layout == "coo":
        matrix.coords = matrix.row, np.append(matrix.col[1:].astype(np.int64), index)
    else:
        matrix.indices = np.append(matrix.indices[1:].astype(np.int64), index)
    with pytest.raises(ValueError, match=f"index out of range: {index}"):
        KMeans(2).fit(matrix)


def test_sparse_nan_error_names_row_and_column(X):
    X[5, 7] = np.nan
    with pytest.raises(ValueError, match="NaN at row 5, column 7"):
        KMeans(2).fit(sparse.csr_array(X))


def test_sparse_input_is_never_made_dense(rng):
    n, d = 20_000, 50_000
    X = sparse.csr_array((rng.random(5 * n), (np.arange(n).repeat(5), rng.integers(d, size=5 * n))), shape=(n, d))
    tracemalloc.start()
    assert KMeans(4, random_state=0).fit(X).transform(X).shape == (n, 4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n * d / 100


def test_cosine_is_spherical_k_means(X, dtype, rng):
    X, weights = (X * rng.uniform(0.1, 1e3, (400, 1))).astype(dtype), rng.uniform(0.5, 2, 400)
    model = KMeans(5, metric="cosine", tol=0, random_state=0).fit(X, sample_weight=weights)
    units, centers = list(map(reference.normalize_row, X.tolist())), model.cluster_centers_.tolist()
    dissimilarity = 1 - np.array(units) @ np.array(centers).T
    means = reference.compute_cluster_means(units, weights.tolist(), model.labels_.tolist(), centers)
    tolerance = 10 * float(np.finfo(dtype).eps)
    assert_allclose(centers, list(map(reference.normalize_row, means)), atol=tolerance)
    assert_allclose(model.transform(X), dissimilarity, atol=tolerance)
    assert_allclose(model.nearest_centers(X, 2)[1], np.sort(dissimilarity, axis=1)[:, :2], atol=tolerance)
    assert_array_equal(model.labels_, dissimilarity.argmin(axis=1))
    assert_array_equal(model.labels_, model.predict(X))
    assert model.inertia_ == pytest.approx(weights @ dissimilarity.min(axis=1), rel=10 * tolerance)
    assert model.score(X, sample_weight=weights) == pytest.approx(-model.inertia_, rel=10 * tolerance)
    assert (np.diff(model.history_) <= tolerance * model.inertia_).all()


def test_cosine_is_invariant_to_extreme_row_norms(rng):
    X = rng.normal(size=(400, 5))
    plain = KMeans(5, metric="cosine", random_state=0).fit(X)
    stretched = KMeans(5, metric="cosine", random_state=0).fit(X * 10.0 ** rng.integers(-250, 250, (400, 1)))
    assert_array_equal(stretched.labels_, plain.labels_)


def test_cosine_rejects_zero_vectors():
    with pytest.raises(ValueError, match="not all zeros"):
        KMeans(1, metric="cosine").fit(np.zeros((3, 2)))
    with pytest.raises(ValueError, match="center 1 is"):
        KMeans(2, metric="cosine", init=[[1, 0], [0, 0]]).fit(np.eye(2))
    opposed = KMeans(1, metric="cosine", random_state=0).fit([[1, 0], [-1, 0]])
    assert (np.linalg.norm(opposed.cluster_centers_), opposed.inertia_) == (1, 2)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("n_trials", [None, 40])
def test_empty_columns_do_not_change_the_seeds(metric, n_trials, instruction_set, rng):
    """With many columns, candidates are packed in only the columns that they use."""
    X = sparse.csr_array(rng.random((700, 50)) * (rng.random((700, 50)) < 0.1))
    high_dimensional = sparse.csr_array((X.data, X.indices * 400, X.indptr), (700, 20_000))
    seed_indices = [
        kmeans_plusplus(rows, 12, random_state=0, n_local_trials=n_trials)[1] for rows in (X, high_dimensional)
    ]
    assert_array_equal(*seed_indices)
    assert_array_equal(
        *(KMeans(12, metric=metric, refine=False, random_state=0).fit(rows).labels_ for rows in (X, high_dimensional))
    )
