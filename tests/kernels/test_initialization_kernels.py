"""The kernels of the mixtures' initialization, against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mixwell._kernels import agglomerate_rows, factor_with_floor, partition_rows
from reference.agglomeration import agglomerate
from support import is_same_partition


@pytest.mark.parametrize(("n", "d"), [(1, 2), (2, 1), (7, 3), (8, 1), (9, 2), (17, 5), (33, 2)])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_agglomeration_matches_reference(n, d, is_weighted, instruction_set, rng):
    X, weights = rng.normal(size=(n, d)), rng.uniform(0.2, 3, n) if is_weighted else np.ones(n)
    clusters, actual = {index: {index} for index in range(n)}, []
    for kept, removed in agglomerate_rows(X, weights if is_weighted else None, 0.7).tolist():
        clusters[kept] = clusters[kept] | clusters.pop(removed)
        actual.append(clusters[kept])
    assert actual == agglomerate(X.tolist(), weights.tolist(), 0.7)


@pytest.mark.parametrize("value", [0.0, np.nan, 1e300])
def test_agglomeration_merges_every_row_whatever_the_costs(value, instruction_set):
    merges = agglomerate_rows(np.full((19, 2), value) * np.arange(19)[:, None] / 19, None, 1.0)
    assert sorted([*merges[:, 1], merges[-1, 0]]) == list(range(19))


@pytest.mark.parametrize("n_covariances", [1, 3])
def test_floored_factor_inverts_covariance(n_covariances, rng):
    roots = rng.normal(size=(n_covariances, 5, 9))
    covariances, weights = roots @ roots.mT, np.array([1.0, 2, 5])
    factors, log_constants, variances = factor_with_floor(covariances, weights, np.full(5, 1e-9))
    assert_allclose(factors @ factors.mT, np.linalg.inv(covariances), atol=1e-12)
    assert_allclose(log_constants, np.log(weights / 8) - np.linalg.slogdet(2 * np.pi * covariances)[1] / 2)
    assert_allclose(variances, np.broadcast_to(np.linalg.cholesky(covariances).diagonal(0, 1, 2) ** 2, (3, 5)))


def test_floored_factor_raises_conditional_variance():
    factors, _, variances = factor_with_floor(np.full((1, 2, 2), 4.0), np.ones(1), np.array([1, 0.25]))
    assert_allclose(np.linalg.inv(factors[0] @ factors[0].T), [[4, 4], [4, 4.25]])
    assert variances.tolist() == [[4, 0]]


def test_small_kmeans_finds_separated_clusters(rng):
    y, weights = np.arange(90) % 3, rng.uniform(0.5, 2, 90)
    X = rng.normal(size=(90, 2)) + 100 * y[:, None]
    labels, inertia = partition_rows(X.T.copy(), weights, rng.random(3), 30)
    centers = np.array([np.average(X[y == label], axis=0, weights=weights[y == label]) for label in range(3)])
    assert is_same_partition(labels, y)
    assert inertia == pytest.approx(weights @ ((X - centers[y]) ** 2).sum(axis=1))
