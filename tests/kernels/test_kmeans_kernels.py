"""The k-means kernels against the reference, for each instruction set, input type and quantization."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from mixwell import _kernels as kernels
from mixwell._data.conversion import convert_dense_or_sparse
from mixwell._kernels import (
    Bounds,
    Centers,
    PackedCenters,
    Quantization,
    QuantizationParams,
    QuantizedRows,
    Rows,
    SeedDistances,
)
from mixwell.cluster._center_history import CenterHistory
from mixwell.cluster._nearest import CenterIndex
from reference import kmeans as reference
from support import sample_sizes_around, seeds

pytestmark = pytest.mark.usefixtures("instruction_set")

# Row counts around the sizes of vectors and chunks, feature counts around words and vectors,
# and center counts around register tiles and spans.
shapes = (
    st.tuples(sample_sizes_around(4, 8, 16, 512), sample_sizes_around(2, 4), sample_sizes_around(2, 8, 16))
    | st.tuples(sample_sizes_around(16), sample_sizes_around(8, 16, 32, 64), sample_sizes_around(4, 16, 48))
    | st.tuples(sample_sizes_around(8, 32), sample_sizes_around(3), sample_sizes_around(32, 64, 256))
)
distributions = st.sampled_from(["none", "ties", "duplicates", "outliers", "mixed scales", "offset", "near ties"])


@pytest.fixture(params=["float32", "float32 in place", "int16", "int8", "int8 in place", "sparse"])
def strategy(request, instruction_set):
    if request.param.startswith("int8") and not kernels.has_byte_dot(request.param.endswith("in place")):
        pytest.skip("no byte dot product")
    return request.param


def draw_points(rng, count, d, distribution, dtype):
    points = rng.normal(size=(count, d))
    if distribution == "ties" or dtype == np.uint8:
        points = rng.integers(0, 3 if distribution == "ties" else 256, (count, d)).astype(float)
    elif distribution == "duplicates":
        points = np.random.default_rng(0).normal(size=(5, d))[rng.integers(5, size=count)]
    elif distribution == "outliers":
        points *= rng.choice([1, 1, 1, 1e4, 1e9, 3e15, 1e20], (count, 1))
    elif distribution == "mixed scales":
        points *= 10.0 ** np.linspace(-6, 6, d)
    elif distribution == "offset":
        points += 1e5 * rng.integers(2, size=(count, 1))
    elif distribution == "near ties":
        points = rng.integers(0, 2, (count, d)) + 1e-6 * points
    return points.astype(dtype)


class Problem:
    def __init__(self, strategy, dtype, shape, distribution, seed):
        (n, d, self.k), self.rng, self.distribution = shape, np.random.default_rng(seed), distribution
        in_place, self.sparse = strategy.endswith("in place"), strategy == "sparse"
        self.dtype = {"float32 in place": np.float32, "int8 in place": np.uint8}.get(strategy, dtype)
        self.d = d = 4 * -(-d // 4) if strategy == "int8 in place" else d
        self.X = draw_points(self.rng, n, d, distribution, self.dtype)
        if self.sparse:
            self.X *= self.rng.random((n, d)) < 0.6
        self.weights = self.rng.choice([0, 0.5, 1, 3], n)
        self.weights[0] = 1
        self.dataset = convert_dense_or_sparse(sparse.csr_array(self.X) if self.sparse else self.X).with_weights(
            self.weights
        )
        self.rows = self.dataset.read(0, n)
        self.centers = Centers(self.draw_centers(), self.sparse)
        quantizations = {
            "float32": Quantization.FLOAT32,
            "int16": Quantization.INT16,
            "int8": Quantization.INT8,
            "sparse": Quantization.SPARSE,
        }
        origin = (
            np.zeros(d)
            if self.sparse or strategy == "float32 in place"
            else np.median(self.X, axis=0).astype(float).round()
        )
        self.params = QuantizationParams(
            quantizations[strategy.split()[0]], origin, 1.0 if in_place else 0.25, self.rows.fits_float32, in_place
        )

    def draw_centers(self):
        return draw_points(self.rng, self.k, self.d, self.distribution, self.dtype).astype(float)

    def pack_centers(self, *groups):
        packed = PackedCenters(self.params, self.centers, *groups)
        packed.pack()
        return packed

    def compute_reference_distances(self):
        return np.array(reference.compute_squared_distances(self.X.tolist(), self.centers.values.tolist()))

    def check_labels(self, labels):
        """`labels` must equal those of an exhaustive search, which must match the reference up to rounding."""
        exhaustive = np.empty((len(labels), 1), np.int32)
        assert self.centers.rank(self.rows, exhaustive, np.empty(exhaustive.shape))
        assert_array_equal(labels, exhaustive[:, 0])
        squared_distances = self.compute_reference_distances()
        assert_allclose(
            squared_distances[np.arange(len(labels)), labels],
            squared_distances.min(axis=1),
            rtol=1e-10 if self.sparse else 1e-14,
        )
        if self.distribution == "ties":
            assert_array_equal(labels, squared_distances.argmin(axis=1))


@given(shape=shapes, distribution=distributions, seed=seeds)
def test_assign_matches_exhaustive_search(strategy, dtype, shape, distribution, seed):
    problem = Problem(strategy, dtype, shape, distribution, seed)
    labels = np.empty(len(problem.X), np.int32)
    assert problem.pack_centers().assign(problem.rows, labels)[2]
    problem.check_labels(labels)


@given(
    shape=shapes, distribution=distributions, group_size=st.sampled_from([0, 16, 32]), cached=st.booleans(), seed=seeds
)
@example(shape=(40, 2, 600), distribution="none", group_size=288, cached=True, seed=0)
def test_reassign_matches_exhaustive_search(strategy, dtype, shape, distribution, group_size, cached, seed):
    problem = Problem(strategy, dtype, shape, distribution, seed)
    n, k, rng, values = len(problem.X), problem.k, problem.rng, problem.centers.values
    grouped = 0 < group_size < k and not problem.sparse
    packed = problem.pack_centers(*((rng.permutation(k).astype(np.int32), group_size) if grouped else ()))
    bounds, quantized = Bounds(n, packed), QuantizedRows(problem.params, n) if cached else None
    for step in (0.5, 2**-6, 1, 0):  # the fraction of the way to new random centers; 1 relocates a few
        assert packed.reassign(problem.rows, bounds, quantized)[2]
        problem.check_labels(bounds.labels)
        moves = step * (problem.draw_centers() - values) * (rng.random((k, 1)) < (0.1 if step == 1 else 0.8))
        before = values.copy()
        values[:] = (values + moves).astype(np.float32)
        problem.centers.refresh(0, k)
        packed.pack()
        packed.set_drift(np.linalg.norm(values - before, axis=1))


@pytest.mark.parametrize("strategy", ["float32", "int16", "int8"], indirect=True)
@pytest.mark.parametrize("oscillates", [0, 1], ids=["random walk", "oscillation"])
@given(distribution=distributions, seed=seeds)
@settings(max_examples=5)
def test_reassign_with_center_history_matches_exhaustive_search(strategy, oscillates, distribution, seed):
    """Runs more iterations than EPOCHS, so that the epoch tags wrap around."""
    problem = Problem(strategy, np.float32, (70, 9, 50), distribution, seed)
    values, groups = problem.centers.values, (problem.rng.permutation(50).astype(np.int32), 16)
    packed, history = problem.pack_centers(*groups), CenterHistory(problem.dataset, problem.centers, *groups)
    bounds, before, initial = Bounds(70, packed), values.copy(), values.copy()
    for _ in range(2 * kernels.EPOCHS + 3):
        packed.pack()
        packed.set_drift(np.linalg.norm(values - before, axis=1), *history.advance())
        assert packed.reassign(problem.rows, bounds, None)[2]
        problem.check_labels(bounds.labels)
        before, start = values.copy(), initial if oscillates else values
        values[:] = (start + 0.1 * (problem.draw_centers() - start) * (problem.rng.random((50, 1)) < 0.3)).astype("f4")


@pytest.mark.parametrize("strategy", ["int16", "int8", "int8 in place"], indirect=True)
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("pattern", [[1], [1, 1, 0, 0], [1, 0, 0, 0], [1, 1, -1, -1], [1] + [0] * 63])
def test_assign_does_not_overflow_on_collinear_rows(strategy, pattern, sign):
    """A row that equals a center gives the largest dot product that a quantization allows."""
    problem = Problem(strategy, np.float32, (1, 200, 40), "none", 0)
    direction = sign * np.resize(pattern, problem.d)
    points = 128 + np.linspace(-120, 120, 40).round()[:, None] * direction
    rows = Rows.from_array(points.astype(problem.dtype))
    params = QuantizationParams(
        problem.params.quantization, np.full(problem.d, 128.0), 1.0, True, strategy.endswith("in place")
    )
    packed, labels = PackedCenters(params, Centers(points, False)), np.empty(40, np.int32)
    packed.pack()
    assert packed.assign(rows, labels)[1] <= 40 * 3
    assert_array_equal(labels, np.arange(40))


def test_assign_is_exact_when_candidates_exceed_buffer_capacity(strategy):
    problem = Problem(strategy, np.float32, (520, 8, 300), "duplicates", 0)
    labels = np.empty(520, np.int32)
    packed = problem.pack_centers(*(() if problem.sparse else (problem.rng.permutation(300).astype(np.int32), 32)))
    assert packed.assign(problem.rows, labels)[2]
    problem.check_labels(labels)


def test_reassign_skips_rows_when_centers_are_unchanged(strategy):
    problem = Problem(strategy, np.float32, (600, 20, 40), "none", 0)
    packed = problem.pack_centers()
    bounds = Bounds(600, packed)
    n_scored, n_reranked, _ = packed.reassign(problem.rows, bounds, None)
    assert n_scored >= 600 * 40 > 20 * n_reranked
    assert packed.reassign(problem.rows, bounds, None)[0] < n_scored / 100


@given(shape=shapes, distribution=distributions, n_best=st.sampled_from([1, 2, 5, 20]), seed=seeds)
def test_rank_matches_exhaustive_search(strategy, dtype, shape, distribution, n_best, seed):
    problem = Problem(strategy, dtype, shape, distribution, seed)
    size = len(problem.X), min(n_best, problem.k)
    exhaustive, prefiltered = ((np.empty(size, np.int32), np.empty(size)) for _ in range(2))
    assert problem.centers.rank(problem.rows, *exhaustive)
    assert problem.centers.rank(problem.rows, *prefiltered, problem.pack_centers())
    assert_array_equal(prefiltered, exhaustive)
    assert_allclose(exhaustive[1], np.sort(problem.compute_reference_distances(), axis=1)[:, : size[1]], rtol=1e-10)
    if distribution == "ties":
        assert_array_equal(
            exhaustive[0], np.argsort(problem.compute_reference_distances(), axis=1, kind="stable")[:, : size[1]]
        )


@given(shape=shapes, distribution=st.sampled_from(["none", "ties", "duplicates", "offset"]), seed=seeds)
def test_seed_distances_match_reference(strategy, dtype, shape, distribution, seed):
    problem = Problem(strategy, dtype, shape, distribution, seed)
    X, weights, n = problem.X.tolist(), problem.weights, len(problem.X)
    state, quantized, seeds = (
        SeedDistances(problem.rows, 0.5),
        QuantizedRows(problem.params, n),
        np.empty((3, problem.d)),
    )
    squared_scale = problem.params.scale**2
    for n_seeds in range(3):
        problem.centers = Centers(problem.draw_centers(), problem.sparse)
        packed, best_candidate = problem.pack_centers(), problem.k - 1
        if n_seeds:
            thresholds = kernels.compute_pruning_thresholds(
                problem.centers, Rows.from_array(seeds), n_seeds, problem.params.scale
            )
            gains = (
                state.score_candidates(problem.rows, packed, quantized, thresholds)[: problem.k] / squared_scale / 0.5
            )
            expected = reference.compute_seeding_gains(
                X, weights.tolist(), seeds[:n_seeds].tolist(), problem.centers.values.tolist()
            )
            # The prefilter's error is relative to the norms of rows and candidates.
            size = weights.sum() * max(
                np.square(problem.X, dtype=float).sum(1).max(), np.square(problem.centers.values).sum(1).max()
            )
            assert_allclose(gains, expected, atol=size * (2e-2 if strategy.startswith("int8") else 2e-4) + 1e-9)
        seeds[n_seeds] = problem.centers.values[best_candidate]
        new_seed = Centers(seeds[n_seeds : n_seeds + 1], problem.sparse)
        assert state.add_seed(problem.rows, problem.params, new_seed, best_candidate)[1]
        closest = np.min(reference.compute_squared_distances(X, seeds[: n_seeds + 1].tolist()), axis=1)
        actual = state.closest[:n].astype(float) / squared_scale
        assert ((actual >= closest * (1 - 2e-7)) & (actual <= closest * 1.001)).all()  # the kernel's contract
        assert state.potential / squared_scale / 0.5 == pytest.approx(weights @ actual, rel=1e-12)
    contributions = 0.5 * weights * state.closest[:n]
    for row in np.flatnonzero(contributions > 1e-9 * contributions.sum())[::7]:
        assert state.find_row(contributions[:row].sum() + contributions[row] / 2) == row


@pytest.mark.parametrize("layout", ["float32", "sparse"])
@given(shape=shapes, cosine=st.booleans(), seed=seeds)
@example(shape=(2049, 5, 3), cosine=False, seed=0)
def test_cluster_sums_and_center_updates_match_reference(layout, dtype, shape, cosine, seed):
    problem = Problem(layout, dtype, shape, "none", seed)
    n, k, centers, weights = len(problem.X), problem.k, problem.centers, problem.weights.tolist()
    X, rows = problem.X.tolist(), problem.rows
    if cosine:
        scales = np.empty(n)
        rows.compute_inverse_norms(scales)
        X, rows = list(map(reference.normalize_row, X)), rows.slice_rows(0, n, problem.weights, scales)
    sums, summed_labels, shifts = (
        np.zeros((k, kernels.CLUSTER_FIELDS + problem.d)),
        np.full(n, -1, np.int32),
        np.empty(k),
    )
    labels = problem.rng.integers(k, size=n, dtype=np.int32)
    for _ in range(2):
        before, n_moved = centers.values.copy(), np.count_nonzero(problem.weights[labels != summed_labels])
        assert kernels.update_cluster_sums(rows, centers, labels, summed_labels, sums) == n_moved
        inertia, empty, _ = kernels.inspect_cluster_sums(centers, sums)
        assert inertia == pytest.approx(
            reference.compute_inertia(X, weights, before.tolist(), labels.tolist()), rel=1e-10, abs=1e-10
        )
        assert empty == sorted({*range(k)} - {*labels[problem.weights > 0].tolist()})
        kernels.move_centers(centers, sums, shifts, cosine, False, 0, k)
        means = np.array(reference.compute_cluster_means(X, weights, labels.tolist(), before.tolist()))
        for c in sorted({*range(k)} - {*empty}) if cosine else ():
            means[c] = reference.normalize_row(means[c].tolist()) if np.linalg.norm(means[c]) > 1e-12 else before[c]
        assert_allclose(centers.values, means, atol=1e-11)
        assert_allclose(shifts, np.linalg.norm(means - before, axis=1), atol=1e-11)
        labels = np.where(problem.rng.random(n) < 0.3, (labels + 1) % k, labels)


@pytest.mark.parametrize("layout", ["float32", "sparse"])
@given(
    shape=shapes | st.tuples(sample_sizes_around(32, 64), sample_sizes_around(16), sample_sizes_around(4)),
    distribution=distributions,
    seed=seeds,
)
def test_transform_matches_reference(layout, dtype, shape, distribution, seed):
    problem = Problem(layout, dtype, shape, distribution, seed)
    actual = CenterIndex(problem.centers.values).compute_all_distances(problem.dataset, np.dtype(dtype))
    assert actual.dtype == dtype
    assert_allclose(actual, np.sqrt(problem.compute_reference_distances()), rtol=2e-6 if dtype == np.float32 else 1e-10)


@pytest.mark.parametrize("use_float64", [False, True])
@given(shape=shapes, distribution=distributions, seed=seeds)
def test_direct_assignment_matches_exhaustive_search(strategy, dtype, use_float64, shape, distribution, seed):
    problem = Problem(strategy, dtype, shape, distribution, seed)
    if not problem.sparse:
        labels, exact = np.empty(len(problem.X), np.int32), np.empty((len(problem.X), 1), np.int32)
        assert problem.centers.assign(problem.rows, labels, use_float64)
        problem.centers.rank(problem.rows, exact, np.empty(exact.shape))
        problem.check_labels(labels)
        assert_array_equal(labels, exact[:, 0])


@pytest.mark.parametrize("n_threads", [2, 5])
def test_cluster_sums_do_not_depend_on_thread_count(instruction_set, n_threads, rng):
    n, k, d = 5000, 11, 40
    weights = rng.integers(3, size=n).astype(float)
    rows = kernels.Rows.from_array(rng.normal(size=(n, d))).slice_rows(0, n, weights)
    centers, label_steps = kernels.Centers(rng.normal(size=(k, d)), False), rng.integers(k, size=(2, n), dtype="i4")

    def run_steps(n_threads):
        summed_labels, sums = np.full(n, -1, np.int32), np.zeros((k, kernels.CLUSTER_FIELDS + d))
        counts = [
            kernels.update_cluster_sums(rows, centers, step, summed_labels, sums, n_threads) for step in label_steps
        ]
        return counts, summed_labels, sums

    for actual, expected in zip(run_steps(n_threads), run_steps(1), strict=True):
        assert_array_equal(actual, expected)
