"""Silhouette coefficients, and the search over the number of clusters."""

import math
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics

from mixwell import KMeans, KMeansSearch, MiniBatchKMeans
from mixwell.cluster import silhouette_samples, silhouette_score
from reference.silhouette import compute_silhouettes

SCORES = {
    "silhouette": metrics.silhouette_score,
    "calinski_harabasz": metrics.calinski_harabasz_score,
    "davies_bouldin": metrics.davies_bouldin_score,
}


def make_blobs(n_rows=400, n_features=3):
    labels = np.arange(n_rows) % 4
    return np.random.default_rng(0).normal(size=(n_rows, n_features)) + 12 * np.eye(4, n_features)[labels], labels


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_silhouettes_match_reference_around_vector_edges(instruction_set, dtype):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(8), [1, 2, 3, 15, 16, 17, 65, 131]))
    X = make_blobs(len(labels), 5)[0].astype(dtype)
    actual = silhouette_samples(X, labels)
    assert actual.dtype == dtype
    expected = compute_silhouettes(X.tolist(), labels.tolist(), math.dist)
    np.testing.assert_allclose(actual, expected, atol=1e-6 if dtype == "f4" else 1e-14)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "manhattan", "chebyshev"])
@pytest.mark.parametrize("zero_row_count", [0, 2])
def test_silhouettes_match_scikit_learn(instruction_set, metric, zero_row_count):
    X, labels = make_blobs()
    X[:zero_row_count] = 0
    expected = metrics.silhouette_samples(X, labels, metric=metric)
    np.testing.assert_allclose(silhouette_samples(X, labels, metric=metric), expected, atol=1e-9)
    if metric != "chebyshev":
        np.testing.assert_allclose(silhouette_samples(sparse.csr_array(X), labels, metric=metric), expected, atol=1e-9)


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e9), (1e-200, 0), (1e200, 0)])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_silhouettes_do_not_depend_on_units(scale, offset, convert):
    X, labels = make_blobs()
    actual = silhouette_samples(convert(X * scale + offset), labels)
    np.testing.assert_allclose(actual, silhouette_samples(X, labels), atol=1e-6)


def test_silhouette_score_samples_the_rows_of_scikit_learn():
    X, labels = make_blobs()
    names = np.array(list("abcd"))[labels]
    expected = pytest.approx(metrics.silhouette_score(X, labels, sample_size=50, random_state=3))
    assert silhouette_score(pd.DataFrame(X), pd.Series(names), sample_size=50, random_state=3) == expected
    assert silhouette_score(da.from_array(X, (70, 3)), names, sample_size=50, random_state=3) == expected


def test_silhouette_score_takes_a_generator_with_any_metric():
    X, labels = make_blobs(n_features=1)  # on one column, these metrics are equal
    actual, expected = (
        silhouette_score(X, labels, metric=metric, sample_size=50, random_state=np.random.default_rng(0))
        for metric in ("chebyshev", "euclidean")
    )
    assert actual == pytest.approx(expected)


def test_silhouettes_are_thread_independent_and_store_no_distances():
    X, labels = make_blobs(6000)
    tracemalloc.start()
    results = [silhouette_samples(X, labels, n_threads=n_threads) for n_threads in (1, 7)]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(*results)
    assert peak_bytes < 1000 * len(X)


@pytest.mark.parametrize(
    ("X", "labels", "message"),
    [
        ([[0], [1], [2]], [0, 0, 0], "Number of labels is 1"),
        ([[0], [1], [2]], [0, 1, 2], "Number of labels is 3"),
        ([[0], [1], [2]], [0, 1], "labels"),
        ([[0], [1], [2]], [0, np.nan, 1], "missing value at row 1"),
        ([[0], [1], [np.nan]], [0, 0, 1], "NaN at row 2"),
    ],
)
def test_silhouette_score_rejects_invalid_input(X, labels, message):
    with pytest.raises(ValueError, match=message):
        silhouette_score(X, labels)


@pytest.mark.parametrize("criterion", SCORES)
@pytest.mark.parametrize("template", [None, MiniBatchKMeans(compute_labels=False)], ids=repr)
def test_search_selects_true_count_by_scikit_learn_criteria(criterion, template):
    X = make_blobs()[0]
    search = KMeansSearch(template, range(1, 7), criterion, random_state=0).fit(X)
    assert search.best_params_ == {"n_clusters": 4}
    assert search.best_criterion_ == pytest.approx(SCORES[criterion](X, search.labels_))
    assert search.results_["inertia"][3] == pytest.approx(-search.score(X))
    assert np.isnan(search.results_["criterion"]).tolist() == [True] + 5 * [False]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, lambda X: da.from_array(X, (150, 3))])
def test_search_counts_weights_as_repeated_rows(convert):
    X, weights = make_blobs()[0], np.random.default_rng(1).integers(4, size=400)
    search = KMeansSearch(n_clusters=4, random_state=0).fit(convert(X), sample_weight=weights)
    repeated = X.repeat(weights, axis=0)
    for name, compute_score in SCORES.items():
        assert search.results_[name][0] == pytest.approx(compute_score(repeated, search.predict(repeated)))


def test_search_estimates_silhouette_from_sample():
    X = make_blobs(5000)[0]
    search = KMeansSearch(KMeans(metric="cosine"), [3], sample_size=1000, random_state=0).fit(X)
    exact = silhouette_score(X, search.labels_, metric="cosine")
    assert 0 < abs(search.best_criterion_ - exact) < 0.03


def test_search_of_one_column_has_breaks():
    assert KMeansSearch().fit(pd.Series([0, 2, 20, 22, 40, 42])).breaks_.tolist() == [11, 31]


def test_search_rejects_template_with_initial_centers():
    with pytest.raises(ValueError, match="'init' is an array"):
        KMeansSearch(KMeans(2, init=np.eye(2, 3))).fit(make_blobs()[0])
