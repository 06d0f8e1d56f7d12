"""The float32 kernels of the local search, against the reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mixwell._data.conversion import convert_dense
from mixwell._kernels import CandidateLists
from mixwell.cluster._local_search import LocalClusters
from reference import kmeans as reference
from support import sample_sizes_around, seeds

feature_counts = sample_sizes_around(1, 8, 16, 100)
row_dtypes = st.sampled_from(["f4", "f8", "u1", "f2"])


def create_clusters(seed, n, d, k, dtype="f8", is_weighted=False):
    """Random clusters, none empty, whose centers are their means. Also X, the weights and the generator."""
    rng = np.random.default_rng(seed)
    X, weights = (100 + 20 * rng.normal(size=(n, d))).clip(0, 255).astype(dtype), rng.uniform(0.6, 1.9, n)
    clusters = LocalClusters(convert_dense(X).with_weights(weights) if is_weighted else convert_dense(X), k)
    clusters.labels[:] = rng.permutation(np.r_[np.arange(k), rng.integers(k, size=n - k)])
    clusters.reset_means(np.arange(n, dtype=np.int32))
    return clusters, X.astype(float), weights if is_weighted else np.ones(n), rng


def compute_means(X, weights, labels, k):
    return reference.compute_cluster_means(
        X.tolist(), weights.tolist(), labels.tolist(), np.zeros((k, X.shape[1])).tolist()
    )


def compute_inertia(X, weights, labels):
    centers = compute_means(X, weights, labels, labels.max() + 1)
    return reference.compute_inertia(X.tolist(), weights.tolist(), centers, labels.tolist())


@given(seed=seeds, n=sample_sizes_around(8, 16, 64), d=feature_counts, dtype=row_dtypes, is_weighted=st.booleans())
def test_means_follow_added_and_removed_rows(instruction_set, seed, n, d, dtype, is_weighted):
    clusters, X, weights, rng = create_clusters(seed, n, d, 3, dtype, is_weighted)
    assert_allclose(clusters.get_centers(), compute_means(X, weights, clusters.labels, 3), atol=1e-4)
    rows = np.setdiff1d(np.arange(n), np.unique(clusters.labels, return_index=True)[1]).astype(np.int32)[::2].copy()
    clusters.move_rows(rows, rng.integers(3, size=len(rows), dtype=np.int32))
    assert_allclose(clusters.get_centers(), compute_means(X, weights, clusters.labels, 3), atol=1e-3)
    assert_allclose(clusters.weights / clusters.dataset.weight_scale, np.bincount(clusters.labels, weights), rtol=1e-5)


@pytest.mark.parametrize("exponent", [0, 1, 3])
@given(
    seed=seeds,
    rows_per_cluster=sample_sizes_around(2, 8, 16, 32, 64),
    d=feature_counts,
    k=sample_sizes_around(2, 6, 12),
    dtype=row_dtypes,
    is_weighted=st.booleans(),
)
def test_assignment_finds_candidate_of_lowest_cost(
    instruction_set, exponent, seed, rows_per_cluster, d, k, dtype, is_weighted
):
    n = min(rows_per_cluster * k, 200)
    clusters, X, weights, rng = create_clusters(seed, n, d, k, dtype, is_weighted)
    lists = [np.r_[c, rng.permutation(np.delete(np.arange(k), c))[: rng.integers(k)]] for c in range(k)]
    candidates = CandidateLists(np.concatenate(lists).astype(np.int32), np.cumsum([0, *map(len, lists)]), k)
    groups = clusters.group_rows(np.arange(n, dtype=np.int32), clusters.labels)
    spans = range(n // 3), range(n // 3, n)
    labels = np.concatenate([clusters.assign(groups, candidates, exponent, span) for span in spans])

    distances = np.array(reference.compute_squared_distances(X.tolist(), clusters.get_centers().tolist()))
    cluster_weights = np.bincount(clusters.labels, weights)
    for row, label in zip(groups.row_indices, labels, strict=True):
        own = lists[clusters.labels[row]]
        costs = distances[row, own]
        if exponent:
            costs = reference.compute_hartigan_costs(
                costs, weights[row], cluster_weights[own], exponent, weights.mean()
            )
        expected = pytest.approx(min(costs), rel=1e-4, abs=1e-2)
        assert clusters.costs[row] == expected
        assert costs[own.tolist().index(label)] == expected


@given(seed=seeds, n=sample_sizes_around(8, 32, 100), d=feature_counts, dtype=row_dtypes, is_weighted=st.booleans())
def test_proposed_moves_change_inertia_as_stated(instruction_set, seed, n, d, dtype, is_weighted):
    k = 4
    clusters, X, weights, _ = create_clusters(seed, n, d, k, dtype, is_weighted)
    groups, labels = clusters.reset_means(np.arange(n, dtype=np.int32)), clusters.labels
    in_child, gains, costs, partners = groups.propose_moves(np.tile(np.arange(k, dtype=np.int32), (k, 1)))
    inertia, scale = compute_inertia(X, weights, labels), clusters.dataset.weight_scale
    is_child = np.isin(np.arange(n), groups.row_indices[in_child])
    for c in range(k):
        gain = inertia - compute_inertia(X, weights, np.where(is_child & (labels == c), k, labels))
        assert gains[c] / scale == pytest.approx(gain, rel=1e-3, abs=1e-2)
        assert (gain > 0) == (len(np.unique(X[labels == c], axis=0)) > 1)
        merges = {j: compute_inertia(X, weights, np.where(labels == c, j, labels)) - inertia for j in {*range(k)} - {c}}
        assert [costs[c] / scale, merges[partners[c]]] == pytest.approx([min(merges.values())] * 2, rel=1e-3, abs=1e-2)


def test_split_separates_a_small_distant_group(instruction_set, rng):
    X = rng.normal(size=(500, 20))
    X[:7] += 30
    clusters = LocalClusters(convert_dense(X), 2)
    assert clusters.relocate_centers(np.arange(500, dtype=np.int32), 1) > 0
    assert_array_equal(clusters.labels == clusters.labels[0], np.arange(500) < 7)


@given(seed=seeds, d=feature_counts, k=sample_sizes_around(16, 256, 512), n_neighbors=sample_sizes_around(2, 8, 15))
def test_neighbors_are_nearest_up_to_quantization(instruction_set, seed, d, k, n_neighbors):
    clusters = create_clusters(seed, k, d, k)[0]
    clusters.update_neighbors(n_neighbors)
    neighbors, centers = clusters.neighbors, clusters.get_centers()
    assert_array_equal(neighbors[:, 0], np.arange(k))
    assert (np.diff(np.sort(neighbors), axis=1) > 0).all()
    distances = np.sqrt(reference.compute_squared_distances(centers[:: k // 8].tolist(), centers.tolist()))
    actual = np.sort(np.take_along_axis(distances, neighbors[:: k // 8], axis=1))
    assert_allclose(actual, np.sort(distances)[:, : neighbors.shape[1]], rtol=0.02, atol=0.02)


def test_neighbors_of_identical_centers_are_distinct(instruction_set):
    clusters = LocalClusters(convert_dense(np.ones((700, 9))), 700)
    clusters.update_neighbors(5)
    assert (np.diff(np.sort(clusters.neighbors), axis=1) > 0).all()


@pytest.mark.parametrize("n_threads", [1, 2, 7])
@pytest.mark.parametrize("keys_by_row", [False, True])
def test_grouping_is_a_stable_sort(n_threads, keys_by_row, rng):
    n, k = 40_000, 50
    clusters = LocalClusters(convert_dense(rng.random((n, 1)), n_threads), k)
    rows, row_keys = rng.permutation(n).astype(np.int32)[7:], rng.integers(1, k - 1, size=n, dtype=np.int32)
    groups = clusters.group_rows(rows, row_keys if keys_by_row else row_keys[rows], keys_by_row=keys_by_row)
    assert_array_equal(groups.row_indices, rows[np.argsort(row_keys[rows], kind="stable")])
    assert_array_equal(np.diff(groups.offsets, prepend=0), np.r_[0, np.bincount(row_keys[rows], minlength=k)])


def test_groups_reject_indices_out_of_range():
    clusters, indices = create_clusters(0, 10, 2, 3)[0], np.arange(10, dtype=np.int32)
    with pytest.raises(ValueError, match=r"\[-10, 10\) for rows"):
        clusters.group_rows(indices + 1, indices % 3)
    with pytest.raises(ValueError, match=r"\[0, 3\) for keys"):
        clusters.group_rows(indices, indices % 4)
    with pytest.raises(ValueError, match="offsets must increase by at least 1"):
        CandidateLists(indices[:3], np.array([0, 3, 3, 3]), 3)
