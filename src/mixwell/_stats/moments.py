"""Weighted means and scatters of groups of rows."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._data.in_memory import InMemoryDataset
from .._data.partitioned import NumericDataset
from .._kernels import MomentLayout, Scatter
from .._parallel.executor import Block, BlockExecutor
from .._parallel.ranges import count_loop_threads
from .._typing import Array, Floats

# Sums about a reference point have a relative error of eps * (mean - reference)^2 / variance. These limits on that
# ratio, keyed by use_float64, keep the error below about 1e-12 in float64 and 1e-5 in float32.
_MAX_SHIFT_RATIO = {True: 1e4, False: 1e2}
_MAX_RESIDUE = {True: 1e-12, False: 1e-5}
MIN_ROWS_PER_PARTIAL = 512

type SumPartition = Callable[[BlockExecutor, MomentLayout], Floats]  # returns the flat sums of one partition


@dataclass(frozen=True, slots=True)
class Moments:
    """The sufficient statistics of k Gaussians. A scatter is the weighted sum of outer products of deviations."""

    weight_sum: Floats  # k, or k x d if each column has its own
    mean: Floats  # k x d; a group with zero weight keeps its reference point
    scatter: Floats  # about the means: k x d (diagonals only), k x d x d, or 1 x d x d if pooled
    pooled: bool = False
    noise_weight_sum: float = 0.0  # of a mixture's noise component

    @property
    def total_weight(self) -> float:
        return float(self.weight_sum.sum()) + self.noise_weight_sum

    @property
    def scatter_diagonal(self) -> Floats:
        return self.scatter if self.scatter.ndim == 2 else self.scatter.diagonal(axis1=1, axis2=2)

    @property
    def column_weight_sum(self) -> Floats:
        """The weight sums, in a shape that broadcasts against `mean`."""
        return self.weight_sum.reshape(len(self.weight_sum), -1)

    def compute_offset_scatter(self, offsets: Floats, weight_sum: Floats) -> Floats:
        """Return the scatters of point masses of weight `weight_sum` at `offsets` from the means."""
        weighted = offsets * np.sqrt(weight_sum.reshape(len(weight_sum), -1))
        if self.scatter.ndim == 2:
            return weighted * weighted
        if self.pooled:
            return (weighted.T @ weighted)[None]
        return weighted[:, :, None] * weighted[:, None, :]

    def merge(self, other: Moments) -> Moments:
        """Return the moments of the union of both sets of rows, by Chan's formula."""
        weight_sum, left_weight = self.weight_sum + other.weight_sum, self.column_weight_sum
        right_fraction = np.divide(
            other.weight_sum, weight_sum, out=np.zeros(weight_sum.shape), where=weight_sum > 0
        ).reshape(left_weight.shape)
        offsets = np.where((left_weight > 0) & (right_fraction > 0), other.mean - self.mean, 0)
        mean = np.where(
            right_fraction > 0.5, other.mean - (1 - right_fraction) * offsets, self.mean + right_fraction * offsets
        )
        with np.errstate(over="ignore"):
            return Moments(
                weight_sum,
                mean,
                self.scatter + other.scatter + self.compute_offset_scatter(offsets, left_weight * right_fraction),
                self.pooled,
                self.noise_weight_sum + other.noise_weight_sum,
            )

    def with_prior(self, weight_sum: float, location: Floats) -> Moments:
        """Add `weight_sum` at `location` to every group, which is the effect of a conjugate prior on the means."""
        return self.merge(Moments(np.full(len(self.weight_sum), weight_sum), location[None], np.zeros(()), self.pooled))

    def scale_weights(self, factor: float) -> Moments:
        return Moments(
            self.weight_sum * factor, self.mean, self.scatter * factor, self.pooled, self.noise_weight_sum * factor
        )

    def reindex(self, indices: Array, n_groups: int) -> Moments:
        """Return moments of `n_groups` groups, with these at `indices` and all others empty."""
        scatter = self.scatter if self.pooled else reindex_with_zeros(self.scatter, indices, n_groups)
        weight_sum, mean = (reindex_with_zeros(values, indices, n_groups) for values in (self.weight_sum, self.mean))
        return Moments(weight_sum, mean, scatter, self.pooled)

    def select_groups(self, indices: Array) -> Moments:
        return Moments(self.weight_sum[indices], self.mean[indices], self.scatter[indices])

    def convert_scatter(self, scatter: Scatter) -> Moments:
        """Reduce per-group matrices to the kind `scatter`. Diagonals can only stay diagonals."""
        if scatter == Scatter.POOLED:
            return replace(self, scatter=self.scatter.sum(axis=0, keepdims=True), pooled=True)
        return replace(self, scatter=self.scatter_diagonal.copy()) if scatter == Scatter.PER_FEATURE else self

    def merge_groups(self) -> Moments:
        """Return the moments of all groups as a single group."""
        weight_sum = self.column_weight_sum
        total = weight_sum.sum(axis=0, keepdims=True)
        anchor = np.take_along_axis(self.mean, weight_sum.argmax(axis=0, keepdims=True), axis=0)
        offsets = np.where(weight_sum > 0, self.mean - anchor, 0)
        shift = (offsets * weight_sum).sum(axis=0) / np.where(total > 0, total, 1)
        between = replace(self, pooled=True).compute_offset_scatter(offsets - shift, weight_sum).sum(axis=0)
        return Moments(
            total.reshape(1, *self.weight_sum.shape[1:]), anchor + shift, (self.scatter.sum(axis=0) + between)[None]
        )

    def compute_total_variance(self) -> Floats:
        """Return each column's variance over all groups together."""
        overall = replace(self, scatter=self.scatter_diagonal).merge_groups()
        return overall.scatter[0] / np.where(overall.column_weight_sum[0] > 0, overall.column_weight_sum[0], 1)


def reindex_with_zeros(values: Floats, indices: Array, size: int, axis: int = 0) -> Floats:
    """Return an array with `size` entries along `axis`: `values` at `indices`, and zeros elsewhere."""
    result = np.zeros((*values.shape[:axis], size, *values.shape[axis + 1 :]))
    result.swapaxes(0, axis)[indices] = values.swapaxes(0, axis)
    return result


def estimate_moment_cycles(scatter: Scatter, d: int) -> float:
    """Estimate the processor cycles that adding one row to one group takes."""
    return 15 + d + (0 if scatter == Scatter.PER_FEATURE else d * d / 24)


def sum_moments(
    dataset: NumericDataset,
    cycles_per_row: float,
    sum_partition: SumPartition,
    references: Floats,
    scatter: Scatter,
    use_float64: bool = True,
    min_variance: Floats | None = None,
) -> tuple[Moments, Floats] | None:
    """Accumulate moments about `references`, and repeat the pass about the means if cancellation was too large.

    `min_variance` is, for each column, a variance below which accuracy does not matter. Returns the moments and
    the kernel's two totals (the log-likelihood and the log top responsibility), or None if a sum is not finite.
    """
    absolute_tolerance = None if min_variance is None else min_variance * _MAX_SHIFT_RATIO[use_float64] ** 2
    if absolute_tolerance is None and not use_float64:  # squares that underflow would do so again in another pass
        absolute_tolerance = np.full(references.shape[1], float(np.finfo(np.float32).tiny))
    for _ in range(4):
        layout_arguments = references, scatter, dataset.weight_scale, use_float64
        sums = dataset.map_reduce(
            partial(_sum_partition, cycles_per_row, sum_partition, layout_arguments), operator.add
        )
        sums = sums if sums.flags.carray else sums.copy()  # a deserialized array may be read-only or unaligned
        n_threads = count_loop_threads(len(sums), dataset.n_threads)
        weight_sum, mean, centered_scatter, is_finite, is_accurate = MomentLayout(*layout_arguments).center_sums(
            sums, _MAX_SHIFT_RATIO[use_float64], absolute_tolerance, n_threads
        )
        if not is_finite or not -np.inf < sums[-2] < np.inf:
            return None
        if is_accurate:
            break
        # A mean of 0 comes out as the rounding error of the reference, and no further pass would make it exact.
        references = np.where(np.abs(mean) < _MAX_RESIDUE[use_float64] * np.abs(references), 0, mean)
    return Moments(weight_sum, mean, centered_scatter, scatter == Scatter.POOLED), sums[-2:]


def _sum_partition(
    cycles_per_row: float,
    sum_partition: SumPartition,
    layout_arguments: tuple[Floats, Scatter, float, bool],
    dataset: InMemoryDataset,
) -> Floats:
    return sum_partition(dataset.get_executor(cycles_per_row), MomentLayout(*layout_arguments))


def accumulate_moments(dataset: NumericDataset, labels: Array | None, references: Floats, scatter: Scatter) -> Moments:
    """Return the moments of each group in `labels`, which needs rows in memory, or of all rows if it is None.

    `references` near the means save a pass. With `allow_nan`, each column has its own weight sum, and the scatter
    is diagonal.
    """
    cycles, sum_partition = estimate_moment_cycles(scatter, dataset.n_features), partial(_sum_labeled, labels)
    if dataset.allow_nan:
        flat_references = np.nan_to_num(references).reshape(-1, 1)
        result = sum_moments(dataset, cycles, sum_partition, flat_references, Scatter.PER_FEATURE)
    else:
        result = sum_moments(dataset, cycles, sum_partition, references, scatter)
    if result is None:
        dataset.raise_non_finite_error()
    moments = result[0]
    if dataset.allow_nan:
        weight_sum, mean, scatter_diagonal = (
            values.reshape(references.shape) for values in (moments.weight_sum, moments.mean, moments.scatter)
        )
        return Moments(weight_sum, mean, scatter_diagonal)
    return moments


def _sum_labeled(labels: Array | None, executor: BlockExecutor, layout: MomentLayout) -> Floats:
    allow_nan = executor.dataset.allow_nan

    def accumulate_shard(block: Block, sums: Floats, shard: int, n_shards: int) -> None:
        rows = block.read()
        block_labels = np.zeros(len(rows), np.int32) if labels is None else labels[block.span]
        if allow_nan:
            layout.add_observed(rows, block_labels, sums)
        else:
            layout.add_labeled(rows, block_labels, sums, shard, n_shards)

    max_shards = 1 if allow_nan else layout.max_shards
    return executor.reduce_shards(accumulate_shard, np.zeros(layout.size), MIN_ROWS_PER_PARTIAL, max_shards)


def accumulate_overall_moments(dataset: NumericDataset, scatter: Scatter, reference: Floats | None = None) -> Moments:
    """Return the moments of all rows as a single group."""
    return accumulate_moments(
        dataset, None, np.zeros((1, dataset.n_features)) if reference is None else reference[None], scatter
    )


def concatenate_moments(groups: list[Moments]) -> Moments:
    """Return the components of all `groups`, none of which may be pooled."""
    weight_sum, mean, scatter = (
        np.concatenate([getattr(each, name) for each in groups]) for name in ("weight_sum", "mean", "scatter")
    )
    return Moments(weight_sum, mean, scatter)
