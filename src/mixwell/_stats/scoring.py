"""Scores rows in memory against Gaussians."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._data.in_memory import InMemoryDataset
from .._data.memory import allocate_rows
from .._kernels import Output, PackedGaussians, Rows, Whitening
from .._parallel.executor import Block, BlockExecutor
from .._parallel.ranges import run_parallel_ranges
from .._typing import Array, Floats
from .gaussians import Gaussians, estimate_scoring_cycles
from .precision import Scores, is_float32_profitable, score_with_float64_fallback

type Term = Callable[[int, int], Array]  # returns a new n x k array of scores for the rows from start to stop

_MIN_TILE_ROWS = 512  # enough that rows often share a pattern of missing values
_PACKED_BATCH_VALUES = 1 << 18  # entries of full Cholesky factors that fit in the cache


def allocate_output(output: Output, n: int, k: int, d: int, dtype: np.dtype[Any]) -> Array | None:
    if output == Output.NOTHING:
        return None
    if output == Output.LABELS:
        return allocate_rows((n,), np.int64)
    return allocate_rows((n,) if output == Output.LOG_DENSITIES else (n, d if output == Output.IMPUTED else k), dtype)


def split_by_missing_values(
    dataset: InMemoryDataset, start: int, stop: int
) -> Iterator[tuple[Rows, Array | None, bool, Array, Floats]]:
    """Yield the complete rows, then the others, as (rows, known components, allow_nan, row indices, values)."""
    all_rows = dataset.read(start, stop)
    order, n_complete = all_rows.order_by_missing_pattern()
    for index, selected in enumerate([order[:n_complete], order[n_complete:]]):
        if len(selected):
            values, indices = all_rows.copy(selected), selected + start
            rows = Rows.from_array(values).slice_rows(
                0, len(selected), None if all_rows.weights is None else all_rows.weights[selected]
            )
            yield rows, None if dataset.known is None else dataset.known[indices], index > 0, indices, values


def iter_scoring_tiles(block: Block, width: int) -> Iterator[tuple[int, int]]:
    return block.iter_tiles(width, _MIN_TILE_ROWS)


def _score_range(
    packed: PackedGaussians,
    dataset: InMemoryDataset,
    start: int,
    stop: int,
    output: Output,
    out: Array | None,
) -> Scores:
    """`out` covers only the rows from `start` to `stop`, and has the kernel's dtype."""
    if not dataset.allow_nan:
        known = None if dataset.known is None else dataset.known[start:stop]
        return Scores(
            *packed.score(dataset.read(start, stop), output, out, known, False, _get_max_exact_score(dataset, output))
        )
    total = Scores(0, 0)
    for rows, known, allow_nan, indices, values in split_by_missing_values(dataset, start, stop):
        result = None if out is None else np.empty((len(rows), *out.shape[1:]), out.dtype)
        if output == Output.IMPUTED:
            result = values.copy()
        total += Scores(*packed.score(rows, output, result, known, allow_nan))
        if out is not None:
            out[indices - start] = result
    return total


def _get_max_exact_score(dataset: InMemoryDataset, output: Output) -> float:
    """Above this magnitude float32 scores are too coarse to compare. A log density needs only relative accuracy."""
    return math.inf if output in (Output.NOTHING, Output.LOG_DENSITIES) else 1e4 + 30 * dataset.n_features


def _get_kernel_dtype(output: Output, use_float64: bool) -> type:
    return np.int64 if output == Output.LABELS else np.float64 if use_float64 else np.float32


def _score_by_rows(
    gaussians: Gaussians, output: Output, dtype: np.dtype[Any], dataset: InMemoryDataset, use_float64: bool
) -> Scores:
    k, d = gaussians.means.shape
    out = allocate_output(output, dataset.n_rows, k, d, dtype)  # rejects too many rows before any block exists
    executor = BlockExecutor(dataset, estimate_scoring_cycles(gaussians.covariance_type, k, d))
    packed = gaussians.pack(use_float64, dataset.allow_nan, output, executor.count_threads())
    kernel_dtype = _get_kernel_dtype(output, use_float64)
    is_direct = out is None or out.dtype == kernel_dtype

    def score_block(block: Block) -> Scores:
        total = Scores(0, 0)
        for start, stop in (
            [(block.start, block.span.stop)]
            if is_direct and not dataset.allow_nan
            else iter_scoring_tiles(block, k + d)
        ):
            target = None if out is None else out[start:stop]
            buffer = target if is_direct else np.empty_like(target, kernel_dtype)
            total += _score_range(packed, dataset, start, stop, output, buffer)
            if out is not None and not is_direct:
                with np.errstate(over="ignore"):
                    out[start:stop] = buffer
        return dataset.raise_non_finite_error() if use_float64 and not math.isfinite(total.log_likelihood) else total

    first, *others = executor.map(score_block)
    total = sum(others, first)
    total.values = out
    return total


def _score_by_components(
    gaussians: Gaussians, output: Output, dtype: np.dtype[Any], dataset: InMemoryDataset, use_float64: bool
) -> Scores:
    """For few rows and large full covariances: each thread packs and scores a cache-sized batch of components."""
    (k, d), n, precisions_cholesky = gaussians.means.shape, dataset.n_rows, gaussians.select_precisions_cholesky(output)
    rows, scores = dataset.read(0, n), np.empty((n, k), np.float64 if use_float64 else np.float32)
    batch_size = max(1, _PACKED_BATCH_VALUES // d**2)

    def score_components(first: int, last: int) -> None:
        for start in range(first, last, batch_size):
            batch = slice(start, min(start + batch_size, last))
            components = Gaussians(
                gaussians.covariance_type,
                np.zeros(batch.stop - start),
                gaussians.means[batch],
                precisions_cholesky[batch],
            )
            packed = PackedGaussians(
                Whitening.FULL,
                components.means,
                components.precisions_cholesky,
                components.log_weights,
                use_float64 or components.needs_float64(),
            )
            buffer = np.empty((n, len(components.means)), np.float64 if packed.use_float64 else np.float32)
            packed.score(rows, Output.SCORES, buffer)
            with np.errstate(over="ignore"):
                scores[:, batch] = buffer

    run_parallel_ranges(score_components, k, (n + 32) * d * d / 24, dataset.n_threads)
    scores[np.isnan(scores).any(axis=1)] = np.nan  # the kernel could miss a single NaN among finite scores
    out = allocate_output(output, n, k, d, np.dtype(_get_kernel_dtype(output, use_float64)))
    normalizer = PackedGaussians(Whitening.PRECOMPUTED, None, None, gaussians.compute_log_constants(), use_float64)
    weighted = Rows.from_array(scores).slice_rows(0, n, dataset.weights)
    totals = normalizer.score(weighted, output, out, dataset.known, False, _get_max_exact_score(dataset, output))
    with np.errstate(over="ignore"):
        return Scores(*totals, out if out is None or output == Output.LABELS else out.astype(dtype, copy=False))


def score_gaussians(
    dataset: InMemoryDataset, gaussians: Gaussians, output: Output, dtype: np.dtype[Any], use_float32: bool = True
) -> Scores:
    """Run one pass. With `use_float32`, float32 rows are scored in float32 wherever that is accurate enough."""
    k, d = gaussians.means.shape
    use_float32 = use_float32 and is_float32_profitable(dataset)
    is_large_model = (
        gaussians.covariance_type.whitening == Whitening.FULL and d >= 32 and k * d * d > _PACKED_BATCH_VALUES / 2
    )

    def run_pass(rows: InMemoryDataset, use_float64: bool) -> Scores:
        if is_large_model and not rows.allow_nan and rows.n_rows <= min(32 * k, 2048):
            return _score_by_components(gaussians, output, dtype, rows, use_float64)
        return _score_by_rows(gaussians, output, dtype, rows, use_float64 or gaussians.needs_float64())

    return score_with_float64_fallback(run_pass, dataset, use_float32)


def create_gaussian_term(dataset: InMemoryDataset, gaussians: Gaussians, output: Output) -> Term:
    packed = gaussians.pack(True, dataset.allow_nan, output)

    def compute_term(start: int, stop: int) -> Array:
        scores = np.empty((stop - start, len(gaussians.means)))
        is_finite = math.isfinite(_score_range(packed, dataset, start, stop, Output.SCORES, scores).log_likelihood)
        return scores if is_finite else dataset.raise_non_finite_error()

    return compute_term


def create_density_term(dataset: InMemoryDataset, mixtures: list[Gaussians]) -> Term:
    """The term has a column for each mixture, which holds its log density."""
    packed_mixtures = [mixture.pack(True, dataset.allow_nan, Output.LOG_DENSITIES) for mixture in mixtures]

    def compute_term(start: int, stop: int) -> Array:
        scores = np.empty((len(mixtures), stop - start))
        for packed, out in zip(packed_mixtures, scores, strict=True):
            if not math.isfinite(_score_range(packed, dataset, start, stop, Output.LOG_DENSITIES, out).log_likelihood):
                dataset.raise_non_finite_error()
        return np.ascontiguousarray(scores.T)

    return compute_term
