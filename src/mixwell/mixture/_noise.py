"""The passes over rows of a mixture that may have a uniform noise component.

The kernels know only Gaussians. Scoring appends the noise's column to their scores, and the E step gives them each
row with the weight that the noise leaves.
"""

import math
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from .._data.conversion import FLOAT64
from .._data.in_memory import InMemoryDataset
from .._data.partitioned import NumericDataset
from .._kernels import Output, PackedGaussians, Rows, Whitening
from .._parallel.executor import Block, BlockExecutor
from .._stats.covariance.types import CovarianceType
from .._stats.expectation import ExpectationPass
from .._stats.gaussians import Gaussians, UniformNoise, estimate_scoring_cycles
from .._stats.moments import Moments
from .._stats.precision import Scores
from .._stats.scoring import allocate_output, create_gaussian_term, iter_scoring_tiles, score_gaussians
from .._typing import Floats

NOISE_LABEL = -1

_INITIAL_WEIGHT, _MAX_WEIGHT = 0.05, 1 - 1e-15
_MIN_LOG_RESPONSIBILITY = -500.0  # so that no weight sum underflows to 0, from which EM could not recover


def find_bounds(dataset: NumericDataset) -> Floats:
    """Return each column's minimum and maximum, as two rows, over the rows of positive weight."""
    bounds = dataset.map_reduce(_find_partition_bounds, merge_bounds)
    with np.errstate(over="ignore"):
        if np.isposinf(bounds[1] - bounds[0]).any() or np.isinf(bounds[:, bounds[0] == bounds[1]]).any():
            dataset.raise_non_finite_error()
    return bounds


def merge_bounds(left: Floats, right: Floats) -> Floats:
    return np.array([np.minimum(left[0], right[0]), np.maximum(left[1], right[1])])


def _find_partition_bounds(dataset: InMemoryDataset) -> Floats:
    empty = np.full((2, dataset.n_features), [[np.inf], [-np.inf]])

    def find_block_bounds(block: Block) -> Floats:
        low, high = empty
        for start, stop in block.iter_tiles(dataset.n_features):
            values = dataset.read(start, stop).copy()
            values = values if dataset.weights is None else values[dataset.weights[start:stop] > 0]
            low, high = (
                np.fmin(low, np.fmin.reduce(values, initial=np.inf)),
                np.fmax(high, np.fmax.reduce(values, initial=-np.inf)),
            )
        return np.array([low, high])

    return reduce(merge_bounds, BlockExecutor(dataset, 10 * dataset.n_features).map(find_block_bounds), empty)


def add_noise(gaussians: Gaussians, weight: float, bounds: Floats) -> Gaussians:
    """Return `gaussians`, with their weights scaled to leave `weight` for noise within `bounds`.

    In a constant column the noise gets the density that the Gaussians have, so that the column favors neither.
    """
    if (is_constant := bounds[0] >= bounds[1]).any():
        storage, means = gaussians.covariance_type.storage, gaussians.means[0]
        deviations = 1 / storage.get_variances(gaussians.precisions_cholesky, len(means)).min(axis=0)
        radii = np.maximum(math.sqrt(math.pi / 2) * deviations, np.spacing(np.abs(means)))
        bounds = np.where(is_constant, [means - radii, means + radii], bounds)
    weight = min(weight, _MAX_WEIGHT)
    log_weights = gaussians.log_weights + (math.log1p(-weight) - np.logaddexp.reduce(gaussians.log_weights))
    noise = UniformNoise(weight, bounds)
    return Gaussians(gaussians.covariance_type, log_weights, gaussians.means, gaussians.precisions_cholesky, noise)


def create_expectation(
    dataset: NumericDataset, covariance_type: CovarianceType, k: int, noise_bounds: Floats | None
) -> ExpectationPass:
    if noise_bounds is None:
        return ExpectationPass(dataset, covariance_type, k)
    return _NoiseExpectationPass(dataset, covariance_type, k, noise_bounds)


class _NoiseExpectationPass(ExpectationPass):
    """The E step with noise within `bounds`. It adds an initial noise component to Gaussians that have none."""

    def __init__(self, dataset: NumericDataset, covariance_type: CovarianceType, k: int, bounds: Floats) -> None:
        super().__init__(dataset, covariance_type, k)
        self._bounds = bounds

    def run(self, gaussians: Gaussians, min_variance: Floats | None) -> tuple[Moments, float]:
        if gaussians.noise is None or not gaussians.noise.weight:
            gaussians = add_noise(gaussians, _INITIAL_WEIGHT, self._bounds)
        return self._dataset.map_reduce(partial(_accumulate_partition, gaussians, min_variance), _merge_results)


def _accumulate_partition(
    gaussians: Gaussians, min_variance: Floats | None, dataset: InMemoryDataset
) -> tuple[Moments, float]:
    gaussian_scores = score_gaussians(dataset, gaussians, Output.LOG_DENSITIES, FLOAT64, use_float32=False).values
    weights, remaining = np.ones(dataset.n_rows) if dataset.weights is None else dataset.weights, gaussian_scores

    def divide_block(block: Block) -> Floats:
        sums = np.zeros(2)
        for start, stop in iter_scoring_tiles(block, dataset.n_features):
            scores = np.array([gaussian_scores[start:stop], _score_noise(dataset, gaussians, start, stop)])
            best = np.maximum(*scores)
            shares = np.exp(np.maximum(scores - best, _MIN_LOG_RESPONSIBILITY))
            totals = shares[0] + shares[1]
            shares *= weights[start:stop] / totals
            remaining[start:stop] = shares[0]
            sums += shares[1].sum(), (weights[start:stop] * (best + np.log(totals))).sum()
        return sums

    noise_weight_sum, log_likelihood = np.sum(BlockExecutor(dataset, 60).map(divide_block), axis=0).tolist()
    expectation = ExpectationPass(dataset.with_weights(remaining), gaussians.covariance_type, len(gaussians.means))
    return replace(expectation.run(gaussians, min_variance)[0], noise_weight_sum=noise_weight_sum), log_likelihood


def _merge_results(left: tuple[Moments, float], right: tuple[Moments, float]) -> tuple[Moments, float]:
    return left[0].merge(right[0]), left[1] + right[1]


def _score_noise(dataset: InMemoryDataset, gaussians: Gaussians, start: int, stop: int) -> Floats:
    """Return the noise's weighted log density over each row's observed columns. A known row is never noise."""
    noise = gaussians.noise
    assert noise is not None
    scores = np.full(stop - start, noise.log_weight - noise.log_widths.sum())
    if dataset.allow_nan:
        scores += (np.isnan(dataset.read(start, stop).copy()) * noise.log_widths).sum(axis=1)
    return scores if dataset.known is None else np.where(dataset.known[start:stop] < 0, scores, -np.inf)


def score_mixture(
    dataset: InMemoryDataset, gaussians: Gaussians, output: Output, dtype: np.dtype[Any], use_float32: bool = True
) -> Scores:
    """Like `score_gaussians`, but any noise is a last component with the label `NOISE_LABEL`."""
    if gaussians.noise is None:
        return score_gaussians(dataset, gaussians, output, dtype, use_float32)
    (k, d), is_imputed = gaussians.means.shape, output == Output.IMPUTED
    score_tile = create_gaussian_term(dataset, gaussians, Output.SCORES)
    normalizer = PackedGaussians(Whitening.PRECOMPUTED, None, None, np.zeros(k + 1), True)
    out: Any = allocate_output(output, dataset.n_rows, k + 1, d, dtype)
    if is_imputed:
        out, output = score_gaussians(dataset, gaussians, output, dtype, use_float32).values, Output.PROBABILITIES
    center = gaussians.noise.bounds.mean(axis=0)

    def score_block(block: Block) -> Scores:
        total = Scores(0, 0)
        for start, stop in iter_scoring_tiles(block, k + d):
            scores = np.column_stack([score_tile(start, stop), _score_noise(dataset, gaussians, start, stop)])
            rows, values = dataset.read(start, stop), allocate_output(output, stop - start, k + 1, d, FLOAT64)
            total += Scores(
                *normalizer.score(Rows.from_array(scores).slice_rows(0, len(rows), rows.weights), output, values)
            )
            if values is None:
                continue
            if is_imputed:
                means = (1 - values[:, k:]) * out[start:stop] + values[:, k:] * center
                values = np.where(np.isnan(rows.copy()), means, out[start:stop])
            with np.errstate(over="ignore"):
                out[start:stop] = np.where(values == k, NOISE_LABEL, values) if output == Output.LABELS else values
        return total

    executor = BlockExecutor(dataset, 20 * k + estimate_scoring_cycles(gaussians.covariance_type, k, d))
    return replace(sum(executor.map(score_block), Scores(0, 0)), values=out)
