"""K-means with bounds on the sizes of its clusters."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from mixwell import BalancedKMeans, KMeans, KMeansSearch, _kernels


def compute_optimal_cost(costs, lower, upper):
    """Each cluster gets `upper` slots. Filler rows take the unused ones, but none of the first `lower`."""
    slots = np.repeat(np.arange(costs.shape[1]), upper)
    is_required = np.concatenate([np.arange(high) < low for low, high in zip(lower, upper, strict=True)])
    fillers = np.tile(np.where(is_required, np.inf, 0), (len(slots) - len(costs), 1))
    matrix = np.vstack([costs[:, slots], fillers])
    return matrix[linear_sum_assignment(matrix)].sum()


def assert_optimal(X, centers, labels, lower=None, upper=None, weights=1):
    n, k = len(X), len(centers)
    lower, upper = ([n // k] * k, [-(-n // k)] * k) if lower is None else (lower, upper)
    sizes, costs = np.bincount(labels, minlength=k), (cdist(X, centers, "sqeuclidean").T * weights).T
    assert_array_equal(sizes, np.clip(sizes, lower, upper))
    cost = costs[np.arange(n), labels].sum()
    assert cost == pytest.approx(compute_optimal_cost(costs, lower, upper), rel=1e-10, abs=1e-10)
    return cost


@settings(max_examples=4 * settings().max_examples)
@given(n=st.integers(1, 40), d=st.integers(1, 3), data=st.data())
def test_labels_equal_linear_sum_assignment_in_cost(n, d, data):
    elements = data.draw(st.sampled_from([st.integers(0, 2), st.integers(-99, 99)]))
    X, other = data.draw(arrays(float, (2, n, d), elements=elements, fill=st.nothing()))
    k = data.draw(st.integers(1, min(n, 8)))
    weights = data.draw(st.none() | arrays(float, n, elements=st.sampled_from([0, 1, 2.5, 40])).filter(np.any))
    bounds = []
    if data.draw(st.booleans()):
        sizes = np.bincount(data.draw(arrays(int, n, elements=st.integers(0, k - 1), fill=st.nothing())), minlength=k)
        below, above = data.draw(arrays(int, (2, k), elements=st.integers(0, 3)))
        bounds = [np.maximum(sizes - below, 0), sizes + above]
    model = BalancedKMeans(k, *bounds, n_init=1, random_state=0).fit(X, sample_weight=weights)
    factors = 1 if weights is None else weights
    cost = assert_optimal(X, model.cluster_centers_, model.labels_, *bounds, weights=factors)
    assert model.inertia_ == pytest.approx(cost, abs=1e-8)
    labels = model.predict(other, constrained=True, sample_weight=weights)
    assert_optimal(other, model.cluster_centers_, labels, *bounds, weights=factors)


@pytest.mark.parametrize(("n", "k", "n_values"), [(401, 3, 1000), (300, 70, 1000), (300, 45, 3), (250, 50, 1)])
def test_labels_are_optimal_with_omitted_edges_and_duplicates(instruction_set, dtype, n, k, n_values, rng):
    X = rng.integers(n_values, size=(n, 2)).astype(dtype)
    model = BalancedKMeans(k, n_init=1, max_iter=5, random_state=0).fit(X)
    assert_optimal(X, model.cluster_centers_, model.labels_)
    shifted = X / 3 + 2000  # all rows start in a few clusters
    assert_optimal(shifted, model.cluster_centers_, model.predict(shifted, constrained=True))


@pytest.mark.parametrize(("k", "n_features", "n_digits"), [(4, 2, 9), (40, 2, 9), (40, 12, 9), (25, 2, 0)])
def test_no_cycle_of_moves_improves_a_large_assignment(k, n_features, n_digits, rng):
    X = (rng.lognormal(size=(6000, n_features)) + 30 * (rng.random((6000, 1)) < 0.3)).round(n_digits)
    model = BalancedKMeans(k, n_init=1, max_iter=8, random_state=0).fit(X)
    costs = cdist(X, model.cluster_centers_, "sqeuclidean")
    for labels in model.labels_, model.predict(X, constrained=True):
        assert set(np.bincount(labels)) == {6000 // k}
        paths = np.array([(costs[labels == c] - costs[labels == c, c, None]).min(axis=0) for c in range(k)]) + 1e-9
        for via in range(k):
            paths = np.minimum(paths, paths[:, via, None] + paths[via])
        assert paths.diagonal().min() > 0


@pytest.mark.parametrize("k", [1, 3, 5, 600])
def test_shortlists_hold_the_cheapest_centers(instruction_set, dtype, k, rng):
    X, centers, prices = rng.random((67, 5)).astype(dtype), rng.random((k, 5)), rng.random(k)
    shortlists = _kernels.Shortlists(
        _kernels.Rows.from_array(X), _kernels.Centers(centers, False), 2, prices, dtype is np.float64
    )
    costs = 2 * cdist(X, centers, "sqeuclidean") + prices
    assert_array_equal(shortlists.indices[:k].T, costs.argsort()[:, :4])
    assert_allclose(shortlists.gaps[: k - 1].T, np.sort(costs)[:, 1:4] - costs.min(axis=1)[:, None], atol=1e-6)


@pytest.mark.parametrize(
    "transform",
    [lambda X: X + 1e9, lambda X: X * 2.0**-200, lambda X: X * 2.0**200, sparse.csr_array, np.asfortranarray],
)
def test_labels_do_not_depend_on_units_or_layout(transform, rng):
    X = rng.normal(size=(200, 3))
    actual, expected = (BalancedKMeans(5, random_state=0).fit(rows).labels_ for rows in (transform(X), X))
    assert_array_equal(actual, expected)


def test_bounds_per_cluster_are_matched_to_groups_of_those_sizes(rng):
    groups = np.repeat([0, 1, 2], [300, 30, 100])
    X = rng.normal(size=(430, 2)) + 20 * groups[:, None]
    assert_array_equal(BalancedKMeans(3, size_max=[300, 30, 100], random_state=0).fit_predict(X), groups)


def test_predict_is_the_nearest_center_and_constraints_come_from_the_fit(rng):
    X = rng.lognormal(size=(90, 2))
    model = BalancedKMeans(3, random_state=0).fit(X).set_params(size_max=90)
    assert_array_equal(model.predict(X), KMeans.from_centers(model.cluster_centers_).predict(X))
    assert np.bincount(model.predict(X)).max() > 30
    assert np.bincount(model.predict(X[:60], constrained=True)).tolist() == [20, 20, 20]


def test_rows_of_zero_weight_count_as_rows_and_move_no_center():
    model = BalancedKMeans(2, size_max=4, random_state=0).fit(
        [[0], [10], [1], [9], [1e9]], sample_weight=[1, 1, 0, 0, 0]
    )
    assert model.cluster_centers_[model.labels_].ravel().tolist() == [0, 10, 0, 10, 10]


def test_cosine_metric_balances_rows_of_zeros_too(rng):
    X = rng.normal(size=(60, 3)) * rng.lognormal(size=(60, 1))
    X[:20] = 0
    model = BalancedKMeans(4, metric="cosine", random_state=0).fit(X)
    norms = np.linalg.norm(X, axis=1)
    cost = assert_optimal(
        X / np.maximum(norms, 1e-9)[:, None], model.cluster_centers_, model.labels_, weights=norms > 0
    )
    assert model.inertia_ == pytest.approx(cost / 2 + 20)


@pytest.mark.parametrize(("n", "k", "tolerance"), [(40, 4, 0.05), (2000, 12, 0.002), (2000, 12, None)])
def test_weight_constraint_meets_the_bounds_with_compact_clusters(n, k, tolerance, rng):
    X, weights = rng.random((n, 2)), rng.lognormal(size=n) * (rng.random(n) < 0.9)
    mean = weights.sum() / k
    margin = weights.max() if tolerance is None else tolerance * mean
    bounds = [] if tolerance is None else [mean - margin, mean + margin]
    model = BalancedKMeans(k, *bounds, constraint="weight", random_state=0).fit(X, sample_weight=weights)
    for labels in model.labels_, model.predict(X, constrained=True, sample_weight=weights):
        assert np.abs(np.bincount(labels, weights) - mean).max() <= margin
    assert model.inertia_ == pytest.approx(weights @ ((X - model.cluster_centers_[model.labels_]) ** 2).sum(axis=1))
    assert model.inertia_ < (2 if n < 100 else 1.1) * KMeans(k, random_state=0).fit(X, sample_weight=weights).inertia_


@pytest.mark.parametrize(("size_min", "size_max"), [(0.99, 1.01), (0, 1.02)])
def test_weight_constraint_meets_tight_bounds_on_skewed_data(size_min, size_max):
    generator, n, k = np.random.default_rng(0), 2000, 20
    group_centers = 100 * generator.random((12, 2))
    groups = generator.choice(12, n, p=generator.dirichlet(np.ones(12)))
    X = group_centers[groups] + generator.normal(size=(n, 2)) * generator.lognormal(1, 0.6, (n, 1))
    weights = generator.lognormal(size=n)
    weights *= k / weights.sum()
    model = BalancedKMeans(k, size_min, size_max, "weight", n_init=1, random_state=0).fit(X, sample_weight=weights)
    for labels in model.labels_, model.predict(X, constrained=True, sample_weight=weights):
        sizes = np.bincount(labels, weights, k)
        assert_allclose(sizes, sizes.clip(size_min, size_max), rtol=1e-10)
    # Rows repeated in proportion to their weights may be split, so their optimal cost is nearly a lower bound.
    units = X.repeat(np.round(500 * weights).astype(int), axis=0)
    relaxed = BalancedKMeans(k, *(round(bound * len(units) / k) for bound in (size_min, size_max)))
    relaxed.cluster_centers_ = model.cluster_centers_
    relaxed_cost = ((units - model.cluster_centers_[relaxed.predict(units, constrained=True)]) ** 2).sum()
    assert model.inertia_ < 1.05 * relaxed_cost * k / len(units)


def test_equal_weights_are_balanced_exactly(rng):
    X = rng.random((30, 2))
    model = BalancedKMeans(3, size_max=1.0, constraint="weight", random_state=0).fit(X, sample_weight=np.full(30, 0.1))
    assert_optimal(X, model.cluster_centers_, model.labels_)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"size_min": 3}, "size_min sums to 6 over the 2 clusters, but the number of rows is 3"),
        ({"size_max": [1, 1]}, "size_max sums to 2 over the 2 clusters, but the number of rows is 3"),
        ({"size_min": [0, 2], "size_max": [3, 1]}, "size_min=2 exceeds size_max=1 for cluster 1"),
        ({"size_max": 1.5}, "'size_max' parameter must be an integer"),
        ({"size_min": [1, 1, 1]}, "or 2 of them"),
        ({"size_max": 6, "constraint": "weight"}, "the sum of sample_weight is 16"),
        ({"size_max": [5.5, 5.5, 5.5], "n_clusters": 3, "constraint": "weight"}, "row 2 has sample_weight 6"),
        ({"size_min": 5.3, "n_clusters": 3, "constraint": "weight"}, "0.7 is in single rows"),
        ({"size_max": [np.inf, np.nan]}, "'size_max' parameter must be"),
        ({"size_max": 9, "constraint": "weight"}, "No assignment was found.* has weight 10"),
    ],
)
def test_infeasible_bounds_raise_with_the_numbers(parameters, message):
    with pytest.raises(ValueError, match=message):
        BalancedKMeans(2).set_params(**parameters).fit(np.eye(3), sample_weight=[5, 5, 6])


def test_partitioned_data_is_rejected():
    with pytest.raises(ValueError, match="need X in memory"):
        BalancedKMeans(2).fit(da.ones((4, 2)))


def test_large_fit_is_thread_independent_and_within_the_memory_limit(rng):
    X = rng.normal(size=(40_000, 8)).astype(np.float32)
    expected = BalancedKMeans(100, max_iter=3, random_state=0, n_threads=7).fit(X)
    tracemalloc.start()
    actual = BalancedKMeans(100, max_iter=3, random_state=0, n_threads=1).fit(X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < X.nbytes + 32 * len(X)
    assert set(np.bincount(actual.labels_)) == {400}
    assert_array_equal(actual.labels_, expected.labels_)
    assert_array_equal(actual.cluster_centers_, expected.cluster_centers_)


def test_search_takes_a_balanced_template(rng):
    X = rng.normal(size=(90, 2)) + [[0, 0], [9, 9], [0, 9]] * 30
    search = KMeansSearch(BalancedKMeans(size_max=40), range(2, 5), random_state=0).fit(X)
    assert search.results_["n_clusters"].tolist() == [3, 4]
    assert np.bincount(search.predict(X / 99, constrained=True)).max() == 40
