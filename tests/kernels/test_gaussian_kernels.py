"""The Gaussian kernels against the reference, on each instruction set and in each precision."""

import math
from itertools import groupby

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from mixwell._kernels import (
    ROW_WEIGHT_PADDING,
    MomentLayout,
    Output,
    PackedGaussians,
    Rows,
    Scatter,
    Whitening,
    sum_logs,
)
from mixwell._stats.covariance.types import COVARIANCE_TYPES
from mixwell._stats.gaussians import Gaussians
from reference import gaussian as reference
from reference import missing_values
from support import make_random_covariances, sample_sizes_around, seeds, to_matrices

pytestmark = pytest.mark.usefixtures("instruction_set")

# Row counts around the sizes of vectors, row panels, moment batches and tiles.
# Feature counts around the sizes of vectors, unrolled loops and register blocks.
many_rows = st.tuples(sample_sizes_around(2, 4, 8, 16, 32, 64, 128, 256, 512), st.integers(1, 10))
many_features = st.tuples(sample_sizes_around(4, 33), sample_sizes_around(6, 8, 12, 16, 24, 32, 48, 64))
# The other types are aliases of these, or differ from "full" and "diag" only in the M step.
KERNEL_COVARIANCE_TYPES = ["full", "tied", "diag", "spherical", "tied_diag", "tied_spherical"]
shapes = many_rows | many_features
TOLERANCE = {np.float32: 3e-5, np.float64: 1e-12}


def make_gaussians(name, weights, means, covariances):
    covariance_type = COVARIANCE_TYPES[name]
    cholesky = covariance_type.storage.compute_precisions_cholesky(covariance_type.to_stacked(covariances))
    return Gaussians(covariance_type, np.log(weights), means, cholesky)


def check_moments(layout, flat, scatter, expected, tolerance):
    weight_sums, means, scatters = map(np.array, expected)
    actual_weight_sums, actual_means, actual_scatters, finite, _ = layout.center_sums(flat, 1.0, None)
    expected_scatters = {
        Scatter.PER_FEATURE: scatters.diagonal(axis1=1, axis2=2),
        Scatter.MATRICES: scatters,
        Scatter.POOLED: scatters.sum(axis=0, keepdims=True),
    }[scatter]
    assert finite
    assert_allclose(actual_weight_sums, weight_sums, rtol=tolerance)
    assert_allclose(actual_means, means, atol=tolerance)
    assert_allclose(actual_scatters, expected_scatters, atol=tolerance * weight_sums.sum())


@pytest.mark.parametrize("covariance_type", KERNEL_COVARIANCE_TYPES)
@given(shape=shapes, k=st.sampled_from([1, 2, 3, 4, 5, 7]), weighted=st.booleans(), seed=seeds)
@example(shape=(40, 3), k=17, weighted=True, seed=0)
@example(shape=(530, 9), k=2, weighted=True, seed=0)
def test_e_step_matches_reference(covariance_type, dtype, shape, k, weighted, seed):
    (n, d), rng, tolerance = shape, np.random.default_rng(seed), TOLERANCE[dtype]
    X, means = rng.normal(size=(n, d)).astype(dtype), (rng.normal(size=(k, d)) / d**0.5).astype(dtype).astype(float)
    weights, covariances = rng.dirichlet(np.full(k, 5)), make_random_covariances(rng, covariance_type, k, d)
    row_weights = rng.uniform(0.1, 2, n) if weighted else np.ones(n)
    matrices = to_matrices(covariances, covariance_type, k, d).tolist()
    densities, responsibilities = reference.run_e_step(X.tolist(), weights.tolist(), means.tolist(), matrices)

    packed = make_gaussians(covariance_type, weights, means, covariances).pack(dtype == np.float64)
    rows = Rows.from_array(X).slice_rows(0, n, row_weights if weighted else None)
    actual = np.empty(n, dtype), np.empty((n, k), dtype), np.empty(n, np.int64)
    for output, out in zip([Output.LOG_DENSITIES, Output.PROBABILITIES, Output.LABELS], actual, strict=True):
        packed.score(rows, output, out)
    total, log_top = packed.score(rows)
    assert_allclose(actual[0], densities, rtol=tolerance)
    assert_allclose(actual[1], responsibilities, rtol=tolerance * 3)
    assert_allclose(
        np.array(responsibilities)[np.arange(n), actual[2]], np.max(responsibilities, axis=1), rtol=tolerance
    )
    assert total == pytest.approx(row_weights @ densities, rel=tolerance)
    assert log_top == pytest.approx(row_weights @ np.log(np.max(responsibilities, axis=1)), abs=tolerance * n)

    expected = reference.compute_component_moments(X.tolist(), row_weights.tolist(), responsibilities)
    for scatter in Scatter:
        layout = MomentLayout(means, scatter, 0.5, packed.use_float64)
        flat = np.zeros(layout.size)
        packed.summarize(rows, layout, flat)
        assert flat[-2] == pytest.approx(total, rel=tolerance)
        check_moments(layout, flat, scatter, expected, 3 * tolerance)


@pytest.mark.parametrize("d", [9, 11, 13, 14, 15, 24])
def test_e_step_accumulates_overlapping_components_by_row_vectors(dtype, d, rng):
    """Every row is selected for both components. `d + 1` is around the multiples of both sizes of Gram block."""
    X, means = rng.normal(size=(300, d)).astype(dtype), (rng.normal(size=(2, d)) / d).astype(dtype).astype(float)
    packed = make_gaussians("full", [0.3, 0.7], means, np.tile(np.eye(d), (2, 1, 1))).pack(dtype == np.float64)
    weights, responsibilities = rng.uniform(0.1, 2, len(X)), np.empty((len(X), 2), dtype)
    rows = Rows.from_array(X).slice_rows(0, len(X), weights)
    packed.score(rows, Output.PROBABILITIES, responsibilities)
    layout = MomentLayout(means, Scatter.MATRICES, 1.0, packed.use_float64)
    packed.summarize(rows, layout, flat := np.zeros(layout.size))
    expected = reference.compute_component_moments(X.tolist(), weights.tolist(), responsibilities.tolist())
    check_moments(layout, flat, Scatter.MATRICES, expected, 3 * TOLERANCE[dtype])


@given(shape=shapes, k=st.integers(1, 5), scatter=st.sampled_from([Scatter.MATRICES, Scatter.PER_FEATURE]), seed=seeds)
def test_row_weights_and_add_weighted_match_fused_e_step(dtype, shape, k, scatter, seed):
    (n, d), rng = shape, np.random.default_rng(seed)
    X, means = rng.normal(size=(n, d)).astype(rng.choice(["f4", "f8"])), rng.normal(size=(k, d)) / d**0.5
    gaussians = make_gaussians("full", np.full(k, 1 / k), means, make_random_covariances(rng, "full", k, d))
    packed, layout = gaussians.pack(dtype == np.float64), MomentLayout(means, scatter, 0.5, dtype == np.float64)
    weights, known = rng.uniform(0.1, 2, n), rng.integers(-k, k, n, dtype=np.int32)
    rows, (expected, actual) = Rows.from_array(X).slice_rows(0, n, weights), np.zeros((2, layout.size))
    packed.summarize(rows, layout, expected, known)
    row_weights = np.full((k + 1, math.ceil(n / ROW_WEIGHT_PADDING) * ROW_WEIGHT_PADDING), np.nan, dtype)
    for start in range(0, n, ROW_WEIGHT_PADDING):
        span = slice(start, min(start + ROW_WEIGHT_PADDING, n))
        span_rows = rows.slice_rows(span.start, span.stop, weights[span])
        actual[-2:] += packed.compute_row_weights(span_rows, layout, row_weights, start, known[span])
    layout.add_weighted(rows, row_weights, actual, 3)
    for sums in (expected, actual):
        layout.center_sums(sums, 1.0, None)  # overwrites the upper triangles, which are undefined
    assert_allclose(actual, expected, rtol=TOLERANCE[dtype], atol=TOLERANCE[dtype] * n)


@given(shape=shapes, k=st.integers(1, 3), scatter=st.sampled_from(list(Scatter)), seed=seeds)
def test_add_labeled_matches_reference(dtype, shape, k, scatter, seed):
    (n, d), rng = shape, np.random.default_rng(seed)
    k = min(k, n)
    X, weights = rng.normal(size=(n, d)).astype(dtype), rng.uniform(0.1, 2, n)
    labels = rng.permutation(n).astype(np.int32) % k
    layout = MomentLayout(rng.normal(size=(k, d)), scatter, 1.0, dtype == np.float64)
    flat = np.zeros(layout.size)
    layout.add_labeled(Rows.from_array(X).slice_rows(0, n, weights), labels, flat)
    sharded = np.zeros(layout.size)
    for shard in range(layout.max_shards):
        layout.add_labeled(Rows.from_array(X).slice_rows(0, n, weights), labels, sharded, shard, layout.max_shards)
    assert sharded.tobytes() == flat.tobytes()
    expected = reference.compute_component_moments(X.tolist(), weights.tolist(), np.eye(k)[labels].tolist())
    check_moments(layout, flat, scatter, expected, TOLERANCE[dtype])


@pytest.mark.parametrize("d", [255, 257, 263, 519])
@pytest.mark.parametrize("scatter", [Scatter.MATRICES, Scatter.POOLED])
def test_add_labeled_spans_cache_blocks_of_features(dtype, d, scatter, rng):
    X, labels = rng.normal(size=(300, d)).astype(dtype), np.arange(300, dtype=np.int32) % 2
    layout = MomentLayout(np.zeros((2, d)), scatter, 1.0, dtype == np.float64)
    layout.add_labeled(Rows.from_array(X), labels, flat := np.zeros(layout.size))
    groups = np.array([X[0::2], X[1::2]], float)
    expected = [150, 150], groups.mean(axis=1), [150 * np.cov(rows.T, bias=True) for rows in groups]
    check_moments(layout, flat, scatter, expected, TOLERANCE[dtype])


def test_exp_and_log_are_accurate_to_three_ulp(dtype):
    """With means -1/2 and 1/2 and exact inputs, the scores differ by exactly x."""
    x = -np.arange(0, 80 if dtype == np.float32 else 700, 1 / 8)
    use_float64, spherical = dtype == np.float64, COVARIANCE_TYPES["spherical"]
    log_weights = np.full(2, math.log(2 * math.pi) / 2)
    packed = Gaussians(spherical, log_weights, np.array([[-0.5], [0.5]]), np.ones(2)).pack(use_float64)
    responsibilities, rows = np.empty((len(x), 2), dtype), Rows.from_array(x.astype(dtype)[:, None])
    packed.score(rows, Output.PROBABILITIES, responsibilities)
    assert_allclose(responsibilities[:, 1], [math.exp(v) / (1 + math.exp(v)) for v in x], rtol=3 * np.finfo(dtype).eps)
    for k in range(1, 70):  # the log density of k identical components is log(k)
        equal = Gaussians(spherical, log_weights[:1].repeat(k), np.zeros((k, 1)), np.ones(k)).pack(use_float64)
        assert equal.score(rows.slice_rows(0, 1))[0] == pytest.approx(math.log(k), rel=3 * float(np.finfo(dtype).eps))


def test_e_step_does_not_skip_rows_of_tiny_component(dtype, rng):
    """All its responsibilities are far below the threshold at which a large component skips a row."""
    d, weight = 12, 1e-12 if dtype == np.float32 else 1e-100
    X, means, weights = rng.normal(size=(700, d)).astype(dtype), np.zeros((2, d)), [1.0, weight]
    packed = Gaussians(COVARIANCE_TYPES["spherical"], np.log(weights), means, np.array([1, 0.8])).pack(
        dtype == np.float64
    )
    layout = MomentLayout(means, Scatter.MATRICES, 1.0, packed.use_float64)
    flat = np.zeros(layout.size)
    packed.summarize(Rows.from_array(X), layout, flat)
    responsibilities = reference.run_e_step(
        X.tolist(), weights, means.tolist(), [np.eye(d).tolist(), (np.eye(d) / 0.64).tolist()]
    )[1]
    check_moments(
        layout,
        flat,
        Scatter.MATRICES,
        reference.compute_component_moments(X.tolist(), [1] * 700, responsibilities),
        TOLERANCE[dtype],
    )


@pytest.mark.parametrize("covariance_type", KERNEL_COVARIANCE_TYPES)
@given(
    shape=st.tuples(sample_sizes_around(4, 8, 32), st.integers(1, 10), sample_sizes_around(2, 4, 8))
    | st.tuples(sample_sizes_around(128, 256), st.integers(1, 3), st.integers(1, 2))
    | st.tuples(st.integers(2, 5), sample_sizes_around(16), st.integers(1, 3)),
    missing_rate=st.sampled_from([0.1, 0.6]),
    seed=seeds,
)
def test_e_step_with_missing_values_matches_reference(covariance_type, shape, missing_rate, seed):
    (n, d, k), rng = shape, np.random.default_rng(seed)
    X, means, row_weights = rng.normal(size=(n, d)), rng.normal(size=(k, d)) / d**0.5, rng.uniform(0.1, 2, n)
    X[rng.random(X.shape) < missing_rate] = np.nan
    order, n_complete = Rows.from_array(X).order_by_missing_pattern()
    X, patterns = X[order], [tuple(row) for row in np.isnan(X[order])]
    assert sorted(order) == list(range(n))
    assert [any(pattern) for pattern in patterns] == [row >= n_complete for row in range(n)]
    assert d > 11 or len(list(groupby(patterns))) == len(set(patterns))

    weights, covariances = rng.dirichlet(np.full(k, 5)), make_random_covariances(rng, covariance_type, k, d)
    matrices = to_matrices(covariances, covariance_type, k, d).tolist()
    *outputs, moments = missing_values.run_e_step(X.tolist(), row_weights, weights, means.tolist(), matrices)
    packed = make_gaussians(covariance_type, weights, means, covariances).pack(True, True)
    rows = Rows.from_array(X).slice_rows(0, n, row_weights)
    buffers = {Output.LOG_DENSITIES: np.empty(n), Output.PROBABILITIES: np.empty((n, k)), Output.IMPUTED: X.copy()}
    for (output, out), expected in zip(buffers.items(), outputs, strict=True):
        packed.score(rows, output, out, allow_nan=True)
        assert_allclose(out, expected, atol=1e-12)
    for scatter in Scatter:
        layout = MomentLayout(means, scatter, 0.5, True)
        packed.summarize(rows, layout, flat := np.zeros(layout.size), allow_nan=True)
        check_moments(layout, flat, scatter, moments, 3e-12)


@given(shape=shapes, seed=seeds)
def test_add_observed_skips_missing_values(shape, seed):
    (n, d), rng = shape, np.random.default_rng(seed)
    X, weights, labels = rng.normal(size=(n + 2, d)), rng.uniform(0.1, 2, n + 2), np.arange(n + 2, dtype=np.int32) % 2
    X[2:][rng.random((n, d)) < 0.3] = np.nan
    layout = MomentLayout(rng.normal(size=(2 * d, 1)), Scatter.PER_FEATURE, 1.0, True)
    layout.add_observed(Rows.from_array(X).slice_rows(0, n + 2, weights), labels, flat := np.zeros(layout.size))
    groups = [((labels == c) & ~np.isnan(X[:, j]), j) for c in range(2) for j in range(d)]
    expected = [
        reference.compute_moments(X[observed, j, None].tolist(), weights[observed].tolist()) for observed, j in groups
    ]
    check_moments(layout, flat, Scatter.PER_FEATURE, list(zip(*expected, strict=True)), 1e-12)


@given(n=sample_sizes_around(4, 16, 64), k=sample_sizes_around(2, 4, 8, 16), seed=seeds)
def test_score_normalizes_precomputed_scores_and_respects_known_labels(dtype, n, k, seed):
    rng = np.random.default_rng(seed)
    scores, log_constants, known = (
        rng.normal(size=(n, k)).astype(dtype),
        rng.normal(size=k),
        rng.integers(-1, k, n, np.int32),
    )
    packed, out = (
        PackedGaussians(Whitening.PRECOMPUTED, None, None, log_constants, dtype == np.float64),
        np.empty((n, k), dtype),
    )
    responsibilities = np.array([reference.apply_bayes_rule(row)[1] for row in (scores + log_constants).tolist()])
    for output, expected in [
        (Output.SCORES, scores + log_constants),
        (Output.LOG_PROBABILITIES, np.log(responsibilities)),
    ]:
        packed.score(Rows.from_array(scores), output, out)
        assert_allclose(out, expected, atol=TOLERANCE[dtype])
    packed.score(Rows.from_array(scores), Output.PROBABILITIES, out, known)
    assert_allclose(out, np.where(known[:, None] < 0, responsibilities, np.eye(k)[known]), atol=TOLERANCE[dtype])


@pytest.mark.parametrize("output", [Output.LABELS, Output.SCORES, Output.PROBABILITIES, Output.LOG_PROBABILITIES])
def test_float32_score_flags_near_ties(output):
    packed = Gaussians(COVARIANCE_TYPES["spherical"], np.zeros(2), np.array([[0.0, 0], [100, 0]]), np.ones(2)).pack(
        False
    )
    # Scores that are small and tied, large and tied, large and distinct, too large for float32, and NaN.
    X = np.float32([[50, 10], [50, 1000], [-1000, 0], [-1e12, 0], [np.nan, 0]])
    out = np.empty(5, np.int64) if output == Output.LABELS else np.empty((5, 2), np.float32)
    assert math.isnan(packed.score(Rows.from_array(X), output, out, max_exact_score=1e4)[0])
    assert (out < 0 if output == Output.LABELS else np.isnan(out[:, 0])).tolist() == [False, True, False, True, True]


@pytest.mark.parametrize("use_float64", [False, True])
def test_sum_logs_matches_reference_over_extreme_ranges(use_float64, rng):
    values = np.exp(rng.uniform(-80, 80, (5, 700)) * [[1], [0.1], [1], [1], [0]] + [[0], [20], [0], [0], [0]])
    values[2, 3], values[3, :3] = 0, 1e300 if use_float64 else 1e38
    rounded = values.astype(np.float64 if use_float64 else np.float32).tolist()
    expected = [math.fsum(math.log(value) if value else -math.inf for value in row) for row in rounded]
    assert_allclose(sum_logs(values, use_float64), expected, rtol=1e-14, atol=1e-11)
