"""Approximate training and sampling must keep the small, distant clusters that exact k-means finds."""

import dask.array as da
import numpy as np
import pytest
from sklearn.datasets import make_blobs

from mixwell import KMeans, MiniBatchKMeans


def make_rows_with_outliers(n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 4))
    X[1:20] *= 1000
    X[0] = 1e7
    return X


@pytest.mark.parametrize("is_partitioned", [False, True])
def test_an_extreme_row_does_not_hide_other_outliers(is_partitioned):
    X = make_rows_with_outliers(100_000)
    expected = KMeans(128, init="k-means++", max_iter=30, random_state=0).fit(X).inertia_
    for seed in range(8, 12) if is_partitioned else range(6):
        model = KMeans(128, random_state=seed).fit(da.from_array(X, (25_000, 4)) if is_partitioned else X)
        assert model.inertia_ < 1.03 * expected
        assert len(np.unique(model.predict(X))) == 128


def test_the_mini_batch_sample_keeps_outliers():
    X = make_rows_with_outliers(250_000)
    assert MiniBatchKMeans(32, random_state=0).fit(X).inertia_ < 1.03 * KMeans(32, random_state=0).fit(X).inertia_


@pytest.mark.parametrize("estimator_type", [KMeans, MiniBatchKMeans])
@pytest.mark.parametrize("value", [1.2345678e9, 1.2345678e10, 1.2345678e12])
def test_the_center_of_an_extreme_row_is_not_rounded(estimator_type, value):
    X = np.random.default_rng(0).normal(size=(12_000, 16))
    X[5, 0] = value
    expected = KMeans(128, init="k-means++", random_state=0).fit(X).inertia_
    assert estimator_type(128, random_state=0).fit(X).inertia_ < 1.01 * expected


def test_one_epoch_leaves_no_cluster_empty():
    X = make_blobs(12_000, 16, centers=50, random_state=0)[0]
    for seed in range(10):
        model = MiniBatchKMeans(128, max_iter=1, random_state=seed).fit(X)
        assert len(np.unique(model.labels_)) == 128
        np.testing.assert_array_equal(model.labels_, model.predict(X))


@pytest.mark.parametrize(("shuffle", "batch_size"), [(False, 1), (True, 1), (True, 10)])
def test_a_stream_of_small_batches_finds_late_clusters(shuffle, batch_size):
    X = make_blobs(1500, 8, centers=20, center_box=(-20, 20), shuffle=shuffle, random_state=0)[0]
    model = MiniBatchKMeans(20, random_state=0).partial_fit(X[:20])
    for start in range(20, len(X), batch_size):
        model.partial_fit(X[start : start + batch_size])
    assert -model.score(X) < 1.02 * KMeans(20, random_state=0).fit(X).inertia_
