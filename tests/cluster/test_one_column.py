"""The global optimum of k-means on one column."""

from fractions import Fraction
from itertools import combinations, pairwise

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from mixwell import KMeans, _kernels
from mixwell.cluster import _univariate


def compute_exact_cost(groups):
    """Each group is a list of (value, weight)."""
    total = Fraction()
    for group in groups:
        pairs = [(Fraction(value), Fraction(weight)) for value, weight in group]
        mean = sum(value * weight for value, weight in pairs) / sum(weight for _, weight in pairs)
        total += sum(weight * (value - mean) ** 2 for value, weight in pairs)
    return total


def compute_optimal_costs(values, weights, max_count):
    """Return the optimum for 1 to max_count clusters, by the quadratic dynamic program."""
    offsets, edge_padding = values - values[:, None], ((0, 1), (1, 0))  # from each segment's first value
    weight, first, second = (np.pad(np.triu(weights * offsets**power).cumsum(1), edge_padding) for power in range(3))
    costs = second - np.divide(first**2, weight, out=np.full_like(first, -np.inf), where=weight > 0)
    best = [costs[0]]
    for _ in range(max_count - 1):
        best.append((best[-1][:, None] + costs).min(axis=0))
    return np.array(best)[:, -1]


@settings(max_examples=6 * settings().max_examples)
@given(
    values=st.lists(
        st.tuples(st.sampled_from([0, 0, 1e9, -1e12]), st.integers(-20, 20)).map(sum),
        min_size=1,
        max_size=8,
        unique=True,
    ),
    data=st.data(),
)
def test_fit_equals_exhaustive_search(values, data):
    weight_choices = data.draw(st.sampled_from([[1], [1, 2, 7], [1e-8, 1, 1e8]]))
    weights = [data.draw(st.sampled_from(weight_choices)) for _ in values]
    k, pairs = data.draw(st.integers(1, len(values))), sorted(zip(values, weights, strict=True))
    expected = min(
        compute_exact_cost(pairs[start:stop] for start, stop in pairwise([0, *edges, len(pairs)]))
        for edges in combinations(range(1, len(pairs)), k - 1)
    )
    model = KMeans(k).fit(np.array(values, float)[:, None], sample_weight=weights)
    rows = list(zip(values, weights, model.labels_, strict=True))
    actual = compute_exact_cost([row[:2] for row in rows if row[2] == label] for label in range(k))
    assert actual <= expected * (1 + Fraction(1, 10**10))
    assert_array_equal(model.labels_, np.searchsorted(model.breaks_, values))


@pytest.mark.parametrize("distribution", ["lognormal", "evenly spaced", "geometric"])
def test_fit_equals_quadratic_program_for_every_count(instruction_set, distribution, rng):
    values = {
        "lognormal": np.sort(rng.lognormal(size=300)),
        "evenly spaced": np.arange(300.0),  # many counts are optimal under one penalty
        "geometric": 1.02 ** np.arange(300.0),
    }[distribution]
    weights = np.ones(300) if distribution == "evenly spaced" else rng.random(300)
    expected = compute_optimal_costs(values, weights, 299)
    for k in [*range(1, 12), *range(12, 300, 41), 299]:
        assert KMeans(k).fit(values[:, None], sample_weight=weights).inertia_ == pytest.approx(expected[k - 1], 1e-9, 0)


def test_penalty_from_binned_values_gives_the_same_optimum(monkeypatch, rng):
    X = np.append(rng.lognormal(size=60_000), 1e30)[:, None]
    binned = KMeans(20).fit(X)
    assert binned.cluster_centers_[-1] == 1e30
    monkeypatch.setattr(_univariate, "_MIN_BINS", len(X))
    assert_allclose(binned.cluster_centers_[:-1], KMeans(19).fit(X[:-1]).cluster_centers_, 1e-12)


def test_segments_continue_across_kernel_calls():
    edges = _kernels.find_segments(np.arange(3e6), np.ones(3_000_000), 1e18 / 6)
    assert edges.tolist() == [0, 1_000_000, 2_000_000, 3_000_000]


@pytest.mark.parametrize(
    "convert",
    [
        pd.Series,
        pl.Series,
        lambda values: pd.Series(values, dtype="Int64", name="income"),
        lambda values: dd.from_pandas(pd.Series(values, name="income"), 2),
        lambda values: da.from_array(np.array(values, "f4")[:, None], 2),
    ],
)
def test_fit_takes_a_series(convert):
    column = convert([30, 1, 10, 3, 12, 30])
    model = KMeans(3).fit(column)
    assert model.cluster_centers_.tolist() == [[2], [11], [30]]
    assert model.breaks_.tolist() == [6.5, 20.5]
    assert_array_equal(model.labels_, [2, 0, 1, 0, 1, 2])
    assert_array_equal(model.predict(column), model.labels_)


def test_large_partitioned_column_is_solved_from_a_sample(monkeypatch, rng):
    X = rng.lognormal(size=(20_000, 1))
    monkeypatch.setattr(_univariate, "_MAX_COLLECTED_ROWS", 1000)
    monkeypatch.setattr(_univariate, "_SAMPLE_ROWS", 4000)
    model = KMeans(8, random_state=0).fit(da.from_array(X, 5000))
    assert (np.diff(model.cluster_centers_[:, 0]) > 0).all()
    assert model.inertia_ == pytest.approx(KMeans(8).fit(X).inertia_, 0.02)


def test_too_few_distinct_values_warn_and_zero_weights_have_no_influence():
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)"):
        model = KMeans(3).fit([[5], [1], [5], [99]], sample_weight=[1, 1, 1, 0])
    assert model.cluster_centers_.tolist() == [[1], [5], [5]]
    assert model.labels_.tolist() == [1, 0, 1, 1]


def test_underflowing_distances_raise():
    X = np.array([[1.0], [2.0], [8.0], [9.0]])
    assert KMeans(2).fit_predict(X * 1e-145).tolist() == [0, 0, 1, 1]
    with pytest.raises(ValueError, match="underflow: two centers of X differ by 7e-200"):
        KMeans(2).fit(X * 1e-200)


def test_breaks_follow_edited_centers_and_need_one_column():
    model = KMeans(2).fit([[0.0], [4.0]])
    model.cluster_centers_[0] = 8
    assert model.breaks_.tolist() == [6]
    assert not hasattr(KMeans(2).fit(np.eye(2)), "breaks_")
