"""The probability that a draw from a mixture has a lower density than a given row, over that row's observed columns.

If each draw were scored by its own component alone, that would be a weighted sum of chi-square tails. Overlapping
components make it smaller, by a factor that is estimated from fixed draws. Their radii are stratified and cover the far
tail, so the relative error stays small there.
"""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.special import chdtrc, chdtri

from .._data.conversion import FLOAT64, convert_dense
from .._data.in_memory import InMemoryDataset
from .._kernels import Output
from .._parallel.blas import run_blas_tasks
from .._parallel.pool import Job
from .._stats.scoring import score_gaussians
from .._typing import Array, Floats
from ._conditioning import compute_marginal
from ._parameters import MixtureParameters

# All patterns with the same number of missing values share a budget of draws, within these limits for each.
_DRAW_BUDGET, _MIN_DRAWS, _MAX_DRAWS = 1 << 18, 1 << 10, 1 << 16
_MAX_DRAWN_VALUES = 1 << 21
_MIN_DRAWS_PER_COMPONENT = 32
_DRAWS_PER_KNOT, _MAX_KNOTS = 16, 2048
_STRATUM_EXPONENT = 3  # a radius has the tail probability u ** 3, for uniform u
_NEGLIGIBLE_OVERLAP = 1e-5  # in nats; rounding must not separate draws of equal density
_MAX_CACHED_PATTERNS = 256
_TILE_VALUES = 1 << 18


class TailTable:
    """The distribution function of the log density of a draw from one mixture."""

    def __init__(self, parameters: MixtureParameters, n_draws: int) -> None:
        gaussians, is_used = parameters.gaussians, parameters.weights > 0
        (k, d), storage = gaussians.means.shape, gaussians.covariance_type.storage
        peaks, self._n_features = gaussians.compute_log_constants(), d
        self._peaks, self._weights = peaks[is_used], parameters.weights[is_used] / parameters.weights.sum()
        self._max_log_density = float(np.logaddexp.reduce(self._peaks))

        n_draws, self._noise_weight = min(n_draws, _MAX_DRAWN_VALUES // d), 0.0
        if gaussians.noise is not None:  # its density is constant, so the Gaussians' density alone orders the rows
            noise_rows = convert_dense(gaussians.noise.draw_rows(n_draws, np.random.default_rng(0)), 1)
            self._noise_weight = gaussians.noise.weight
            self._noise_quantiles = np.sort(
                score_gaussians(noise_rows, gaussians, Output.LOG_DENSITIES, FLOAT64).values
            )
        n_draws //= k
        standard_rows, squared_radii, strata = _draw_standard_rows(max(_MIN_DRAWS_PER_COMPONENT, n_draws), d)
        gaussians = replace(gaussians, means=gaussians.means - gaussians.means[0])  # for accuracy far from the origin
        factors = storage.compute_covariance_cholesky(gaussians.precisions_cholesky)
        rows = [
            storage.multiply(standard_rows, factors[index % len(factors)]) + gaussians.means[index]
            for index in np.flatnonzero(is_used)
        ]
        dataset = convert_dense(np.concatenate(rows), 1)
        log_densities = score_gaussians(dataset, gaussians, Output.LOG_DENSITIES, FLOAT64).values
        own_log_densities = (self._peaks[:, None] - squared_radii / 2).ravel()
        is_overlapping = log_densities - own_log_densities > _NEGLIGIBLE_OVERLAP
        log_densities = np.where(is_overlapping, log_densities, own_log_densities)

        draw_weights, order = np.outer(self._weights, strata).ravel(), log_densities.argsort()
        step = max(_DRAWS_PER_KNOT, len(order) // _MAX_KNOTS)
        quantiles = log_densities[order[step - 1 :: step]]
        grid = self._max_log_density - np.linspace(0, self._to_radii(quantiles[0]), len(quantiles) // 2) ** 2
        knots = np.unique(np.concatenate([quantiles, grid, self._peaks]))
        knots = np.append(knots[(knots >= quantiles[0]) & (knots < self._max_log_density)], np.inf)
        mixture_tail, own_tail = (
            np.bincount(np.searchsorted(knots, values), draw_weights, len(knots)).cumsum()
            for values in (log_densities, own_log_densities)
        )
        ratios, knots[-1] = mixture_tail / own_tail, self._max_log_density
        probabilities = np.maximum.accumulate(ratios * self._compute_own_tail(knots))
        self._min_knot, self._far_ratio = knots[0], ratios[0]
        self._radii, self._log_probabilities = self._to_radii(knots)[::-1], np.log(probabilities.clip(max=1))[::-1]

    def _to_radii(self, log_densities: Floats) -> Floats:
        """The log probability is smooth in this coordinate, also at the mode."""
        return np.sqrt(np.maximum(self._max_log_density - log_densities, 0))

    def _compute_own_tail(self, log_densities: Floats) -> Floats:
        total = np.zeros(len(log_densities))
        for weight, peak in zip(self._weights.tolist(), self._peaks.tolist(), strict=True):
            total += weight * chdtrc(self._n_features, 2 * np.maximum(peak - log_densities, 0))
        return total

    def evaluate(self, log_densities: Floats) -> Floats:
        probabilities = np.exp(np.interp(self._to_radii(log_densities), self._radii, self._log_probabilities))
        if (is_far := log_densities < self._min_knot).any():
            probabilities[is_far] = self._far_ratio * self._compute_own_tail(log_densities[is_far])
        if self._noise_weight:
            noise_tail = np.searchsorted(self._noise_quantiles, log_densities) / len(self._noise_quantiles)
            probabilities += self._noise_weight * (noise_tail - probabilities)
        return probabilities


@lru_cache(maxsize=8)
def _draw_standard_rows(count: int, d: int) -> tuple[Floats, Floats, Floats]:
    """Return an importance sample of the standard normal: antithetic rows, their squared radii and their weights."""
    n_pairs = count // 2
    edges = np.linspace(0, 1, 2 * n_pairs + 1) ** _STRATUM_EXPONENT
    squared_radii = chdtri(d, (edges[:-1] + edges[1:]) / 2)
    directions = np.random.default_rng(0).standard_normal((n_pairs, d))
    directions = np.stack([directions, -directions], axis=1).reshape(-1, d)
    return directions * np.sqrt(squared_radii / (directions**2).sum(axis=1))[:, None], squared_radii, np.diff(edges)


class TailModel:
    """A table for each pattern of missing values. A row's result does not depend on the other rows of a call."""

    def __init__(self, parameters: MixtureParameters) -> None:
        self._parameters, self._n_features = parameters, parameters.gaussians.means.shape[1]
        self._tables: dict[tuple[int, ...], TailTable] = {}

    def _get_table(self, observed_features: tuple[int, ...]) -> TailTable:
        if (table := self._tables.get(observed_features)) is None:
            n_patterns = math.comb(self._n_features, len(observed_features))
            parameters = self._parameters
            if n_patterns > 1:
                parameters = compute_marginal(parameters, [*observed_features])
            table = TailTable(parameters, min(_MAX_DRAWS, max(_MIN_DRAWS, _DRAW_BUDGET // n_patterns)))
            if len(self._tables) < _MAX_CACHED_PATTERNS or n_patterns == 1:
                self._tables[observed_features] = table
        return table

    def evaluate(self, dataset: InMemoryDataset, log_densities: Floats) -> Floats:
        """`log_densities` are those of the rows of `dataset`. A row with no observed value gets 1."""
        d, probabilities = self._n_features, np.ones(len(log_densities))
        if not dataset.allow_nan:
            return self._get_table(tuple(range(d))).evaluate(log_densities)
        groups = _group_by_pattern(dataset)

        def evaluate_group(index: int, job: Job) -> None:
            pattern, indices = groups[index]
            if observed_features := tuple(np.flatnonzero(np.unpackbits(pattern, count=d) == 0).tolist()):
                probabilities[indices] = self._get_table(observed_features).evaluate(log_densities[indices])

        run_blas_tasks(evaluate_group, len(groups), dataset.n_threads)
        return probabilities


def _group_by_pattern(dataset: InMemoryDataset) -> list[tuple[Array, Array]]:
    """Return each bit mask of missing values with the indices of its rows, in the order of the number of bits."""
    n, tile_rows = dataset.n_rows, max(1, _TILE_VALUES // dataset.n_features)
    tiles = (dataset.read(start, min(start + tile_rows, n)).copy() for start in range(0, n, tile_rows))
    masks = np.concatenate([np.packbits(np.isnan(tile), axis=1) for tile in tiles])
    order = np.lexsort((*masks.T, np.bitwise_count(masks).sum(axis=1)))
    masks = masks[order]
    starts = np.flatnonzero((masks[1:] != masks[:-1]).any(axis=1)) + 1
    return list(zip(masks[np.append(0, starts)], np.split(order, starts), strict=True))
