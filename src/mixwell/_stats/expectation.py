"""Passes that accumulate the moments of each component, with rows weighted by their responsibilities."""

import math
from functools import partial

import numpy as np

from .._data.in_memory import InMemoryDataset
from .._data.partitioned import NumericDataset
from .._kernels import ROW_WEIGHT_PADDING, MomentLayout, PackedGaussians, Scatter
from .._parallel.executor import Block, BlockExecutor
from .._parallel.ranges import MAX_TASKS, count_loop_threads, run_parallel_ranges
from .._typing import Floats
from .covariance.types import CovarianceType
from .gaussians import Gaussians, estimate_scoring_cycles
from .moments import MIN_ROWS_PER_PARTIAL, Moments, accumulate_overall_moments, estimate_moment_cycles, sum_moments
from .scoring import iter_scoring_tiles, split_by_missing_values

# Subtracting the between-component scatter from the total multiplies the rounding error by the ratio of the total
# to the result. These are the largest ratios allowed, keyed by use_float64.
_MAX_TOTAL_TO_WITHIN = {True: 1e4, False: 30.0}
_MAX_TOTAL_TO_RESIDUAL = 1e9
_MIN_VALUES_TO_SUBTRACT = 1 << 14  # for a smaller X, the subtraction costs more than the products that it saves

# From these sizes, the components give enough tasks, and a copy of the sums for each thread would not fit its cache.
_MIN_SHARDED_COMPONENTS, _MIN_SHARDED_FEATURES, _MIN_SHARDED_VALUES = 16, 32, 1 << 17
_MAX_ROW_WEIGHTS = 1 << 21  # or the size of the sums, if that is larger
_MAX_TASK_CYCLES = 200_000_000  # Ctrl-C is noticed between tasks


class ExpectationPass:
    """The E step over one data set, fused with the accumulation of moments, so there is no n x k array."""

    def __init__(self, dataset: NumericDataset, covariance_type: CovarianceType, n_components: int) -> None:
        self._dataset, self._scatter, d = dataset, covariance_type.scatter, dataset.n_features
        self._cycles = (12 if dataset.allow_nan else 2) * estimate_scoring_cycles(covariance_type, n_components, d)
        self._total: Moments | None = None
        self._use_subtraction = self._scatter == Scatter.POOLED and d > 8 and not dataset.allow_nan
        self._use_subtraction &= dataset.n_rows * d > _MIN_VALUES_TO_SUBTRACT
        self._use_float64 = (
            dataset.dtype != np.float32 or dataset.allow_nan or dataset.min_weight * dataset.weight_scale < 1e-10
        )

    def run(self, gaussians: Gaussians, min_variance: Floats | None) -> tuple[Moments, float]:
        """Return the moments and the total log-likelihood. `min_variance` is as in `sum_moments`."""
        if self._use_subtraction:
            moments, log_likelihood, use_float64 = self._accumulate(gaussians, Scatter.PER_FEATURE, min_variance)
            if (pooled := self._pool_by_subtraction(gaussians, moments, use_float64)) is not None:
                return pooled, log_likelihood
            self._use_subtraction = False
        return self._accumulate(gaussians, self._scatter, min_variance)[:2]

    def count_threads(self, n_values: int) -> int:
        """Return the number of threads for a loop over `n_values` parameters between two passes."""
        return count_loop_threads(n_values, self._dataset.n_threads)

    def _accumulate(
        self, gaussians: Gaussians, scatter: Scatter, min_variance: Floats | None
    ) -> tuple[Moments, float, bool]:
        """The last result is whether the pass used float64."""
        use_float64 = self._use_float64 or gaussians.needs_float64()
        sum_partition = partial(_sum_expectations, gaussians, scatter)
        result = sum_moments(
            self._dataset, self._cycles, sum_partition, gaussians.means, scatter, use_float64, min_variance
        )
        if result is None:
            if use_float64:
                self._dataset.raise_non_finite_error()
            self._use_float64 = True
            return self._accumulate(gaussians, scatter, min_variance)
        moments, log_likelihood = result[0], float(result[1][0])
        if not use_float64:
            # The rounding error of a log constant is the same for every row, so it would hide small improvements.
            is_used = moments.weight_sum > 0
            log_constants = gaussians.compute_log_constants(use_float64)[is_used]
            log_likelihood += float(moments.weight_sum[is_used] @ (log_constants - log_constants.astype(np.float32)))
        return moments, log_likelihood, use_float64

    def _pool_by_subtraction(self, gaussians: Gaussians, moments: Moments, use_float64: bool) -> Moments | None:
        """Compute the pooled scatter as the total minus the between-component scatter. Return None if that cancels.

        The total is the same in every iteration, so a pass for a tied covariance needs no outer products of rows.
        """
        if self._total is None:
            self._total = accumulate_overall_moments(self._dataset, Scatter.MATRICES, moments.merge_groups().mean[0])
        total, total_diagonal = self._total, self._total.scatter_diagonal[0]
        if (total_diagonal > _MAX_TOTAL_TO_WITHIN[use_float64] * moments.scatter_diagonal.sum(axis=0)).any():
            return None
        # The error also matters relative to a column's variance given the others, which may be far smaller.
        factor = gaussians.precisions_cholesky[0]
        if (np.einsum("ij,ij->i", factor, factor) * (total_diagonal / total.weight_sum)).max() > _MAX_TOTAL_TO_RESIDUAL:
            return None
        # A mean's rounding error is relative to its magnitude, which matters if that far exceeds the deviations.
        if (total.mean[0] ** 2 * total.weight_sum > 1e10 * total_diagonal)[total_diagonal > 0].any():
            return None
        between = (moments.mean - total.mean) * np.sqrt(moments.weight_sum)[:, None]
        return Moments(moments.weight_sum, moments.mean, total.scatter - np.einsum("ci,cj->ij", between, between), True)


def _sum_expectations(gaussians: Gaussians, scatter: Scatter, executor: BlockExecutor, layout: MomentLayout) -> Floats:
    dataset, (k, d) = executor.dataset, gaussians.means.shape
    packed = gaussians.pack(layout.use_float64, dataset.allow_nan, n_threads=executor.count_threads())
    is_large = layout.size >= _MIN_SHARDED_VALUES and k >= _MIN_SHARDED_COMPONENTS and d >= _MIN_SHARDED_FEATURES
    if is_large and scatter == Scatter.MATRICES and not dataset.allow_nan:
        return _sum_by_components(packed, executor, layout)

    def accumulate_complete(block: Block, sums: Floats) -> None:
        packed.summarize(block.read(), layout, sums, None if dataset.known is None else dataset.known[block.span])

    def accumulate_with_missing(block: Block, sums: Floats) -> None:
        for tile in iter_scoring_tiles(block, dataset.n_features):
            for rows, known, allow_nan, _, _ in split_by_missing_values(dataset, *tile):
                packed.summarize(rows, layout, sums, known, allow_nan)

    accumulate = accumulate_with_missing if dataset.allow_nan else accumulate_complete
    return executor.reduce(accumulate, np.zeros(layout.size), MIN_ROWS_PER_PARTIAL)


def _sum_by_components(packed: PackedGaussians, executor: BlockExecutor, layout: MomentLayout) -> Floats:
    """Needs no partial results. For each batch of rows, threads first divide the rows, and then the components."""
    dataset, (k, d), n_threads = executor.dataset, layout.references.shape, executor.count_threads()
    max_rows = min(
        max(_MAX_ROW_WEIGHTS, layout.size) / (k if dataset.is_zero_copy else k + d),
        _MAX_TASK_CYCLES * min(k, MAX_TASKS) / (executor.cycles_per_row / 2),  # each phase takes at most half a pass
    )
    batch_size = dataset.n_rows / math.ceil(dataset.n_rows / max_rows)
    batch_size = ROW_WEIGHT_PADDING * math.ceil(batch_size / ROW_WEIGHT_PADDING)
    sums = np.zeros(layout.size)
    row_weights = np.empty((k + 1, batch_size), np.float64 if layout.use_float64 else np.float32)

    def add_batch(batch: slice) -> None:
        rows = dataset.read(batch.start, batch.stop)
        known = None if dataset.known is None else dataset.known[batch]
        totals_by_start: dict[int, tuple[float, float]] = {}

        def weigh_range(start: int, stop: int) -> None:
            weights, scales, labels = (
                None if values is None else values[start:stop] for values in (rows.weights, rows.scales, known)
            )
            range_rows = rows.slice_rows(start, stop, weights, scales)
            totals_by_start[start] = packed.compute_row_weights(range_rows, layout, row_weights, start, labels)

        run_parallel_ranges(weigh_range, len(rows), executor.cycles_per_row, n_threads, ROW_WEIGHT_PADDING)
        layout.add_weighted(rows, row_weights, sums, n_threads)
        with np.errstate(over="ignore", invalid="ignore"):
            sums[-2:] += np.sum([totals_by_start[start] for start in sorted(totals_by_start)], axis=0)

    for start in range(0, dataset.n_rows, batch_size):
        add_batch(slice(start, min(start + batch_size, dataset.n_rows)))
    return sums


def accumulate_random_moments(dataset: InMemoryDataset, references: Floats, scatter: Scatter, seed: int) -> Moments:
    """Return the moments of uniformly random responsibilities, for as many components as there are `references`."""
    k = len(references)
    cycles = k * estimate_moment_cycles(scatter, dataset.n_features)
    result = sum_moments(dataset, cycles, partial(_sum_random, k, seed), references, scatter)
    return dataset.raise_non_finite_error() if result is None else result[0]


def _sum_random(k: int, seed: int, executor: BlockExecutor, layout: MomentLayout) -> Floats:
    def accumulate_block(block: Block, sums: Floats) -> None:
        generator = np.random.default_rng([seed, block.start])  # so the result does not depend on the threads
        for start, stop in block.iter_tiles(k):
            rows, responsibilities = executor.dataset.read(start, stop), 1 - generator.random((k, stop - start))
            responsibilities *= (1 if rows.weights is None else rows.weights) / responsibilities.sum(axis=0)
            for component, weights in enumerate(responsibilities):
                labels = np.full(len(rows), component, np.int32)
                layout.add_labeled(rows.slice_rows(0, len(rows), weights), labels, sums)

    return executor.reduce(accumulate_block, np.zeros(layout.size), MIN_ROWS_PER_PARTIAL)
