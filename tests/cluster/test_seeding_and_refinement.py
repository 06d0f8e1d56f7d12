import itertools
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats
from sklearn import cluster as peer

from mixwell import GaussianMixture, KMeans, kmeans_plusplus
from reference import kmeans as reference
from support import is_same_partition


def make_cluster_grid(side, rng, rows_per_cluster=40):
    labels = np.arange(side * side).repeat(rows_per_cluster)
    return 10.0 * np.column_stack(np.divmod(labels, side)) + rng.normal(size=(len(labels), 2)), labels


def test_plain_seeding_draws_by_weight_times_squared_distance():
    X, weights, runs = [[0.0], [1.0], [3.0], [4.0], [50.0]], [1, 2, 1, 3, 0], 4000
    seen = Counter(
        tuple(kmeans_plusplus(X, 2, sample_weight=weights, n_local_trials=1, random_state=s)[1]) for s in range(runs)
    )
    pairs, probabilities = (
        list(itertools.permutations(range(4), 2)),
        np.array(reference.compute_squared_distances(X, X)) * weights,
    )
    expected = [runs * weights[a] / 7 * probabilities[a, b] / probabilities[a].sum() for a, b in pairs]
    assert stats.chisquare([seen[pair] for pair in pairs], expected).pvalue > 1e-3


@pytest.mark.parametrize("d", [2, 20, 128])
def test_seed_potential_matches_scikit_learn(d, rng):
    X = rng.normal(size=(3000, d)) + 1.5 * rng.normal(size=(30, d))[rng.integers(30, size=3000)]

    def compute_potentials(choose):
        seeds = [choose(X, 30, random_state=seed)[0] for seed in range(25)]
        return [-KMeans(30, init=centers, max_iter=1).fit(centers).score(X) for centers in seeds]

    assert (
        stats.ttest_ind(
            compute_potentials(kmeans_plusplus), compute_potentials(peer.kmeans_plusplus), alternative="greater"
        ).pvalue
        > 1e-3
    )


@pytest.mark.parametrize("n_local_trials", [None, 1, 40, 300])
def test_seeds_are_distinct_rows(instruction_set, dtype, n_local_trials, rng):
    X = rng.normal(size=(25, 10)).astype(dtype).repeat(40, axis=0)
    centers, indices = kmeans_plusplus(X, 25, random_state=0, n_local_trials=n_local_trials)
    assert_array_equal(centers, X[indices], strict=True)
    assert len(np.unique(centers, axis=0)) == 25
    assert len(set(kmeans_plusplus(X, 30, random_state=0)[1])) == 30


def test_the_default_finds_every_cluster_where_plain_lloyd_does_not(rng):
    X, truth = make_cluster_grid(12, rng)
    plain = [KMeans(144, refine=False, random_state=seed).fit(X) for seed in range(10)]
    refined = [KMeans(144, random_state=seed).fit(X) for seed in range(10)]
    assert sum(is_same_partition(model.labels_, truth) for model in plain) < 5
    for before, after in zip(plain, refined, strict=True):
        assert is_same_partition(after.labels_, truth)
        assert_array_equal(after.history_[: before.n_iter_], before.history_)
        assert (np.diff(after.history_[before.n_iter_ - 1 :]) < 0).all()
        assert_array_equal(after.labels_, after.predict(X))
    assert is_same_partition(GaussianMixture(144, covariance_type="tied", random_state=0).fit_predict(X), truth)


def test_explicit_init_is_refined_only_with_refine_true(rng):
    X, truth = make_cluster_grid(4, rng)
    assert not is_same_partition(KMeans(16, init=X[:16]).fit_predict(X), truth)
    assert is_same_partition(KMeans(16, init=X[:16], refine=True).fit_predict(X), truth)


def test_refinement_never_increases_inertia(rng):
    X = rng.random((2000, 2)) ** 3
    for seed in range(15):
        plain, refined = (KMeans(25, refine=refine, random_state=seed).fit(X) for refine in (False, True))
        assert refined.inertia_ <= plain.inertia_
        assert refined.inertia_ == pytest.approx(-refined.score(X), rel=1e-12)
        assert_array_equal(refined.labels_, refined.predict(X))
