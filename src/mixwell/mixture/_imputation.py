"""Drawing missing values from their conditional distribution, given the rest of their rows."""

import math

import numpy as np

from .._data.conversion import FLOAT64, convert_dense
from .._data.in_memory import InMemoryDataset
from .._data.memory import allocate_rows
from .._kernels import Output
from .._parallel.pool import Job, run_tasks
from .._stats.gaussians import Gaussians
from .._typing import Array, Floats
from ._noise import score_mixture
from ._sampling import sample_components

_TILE_VALUES, _MIN_TILE_ROWS = 1 << 18, 1024


def draw_missing_values(dataset: InMemoryDataset, gaussians: Gaussians, seed: list[int]) -> Array:
    """Return the rows, with each NaN replaced by a draw. `dataset` must allow NaN."""
    (k, d), n = gaussians.means.shape, dataset.n_rows
    completed, tile_rows = allocate_rows((n, d), dataset.dtype), max(_MIN_TILE_ROWS, _TILE_VALUES // (k + d))

    def complete_tile(index: int, job: Job) -> None:
        start = index * tile_rows
        values = dataset.read(start, min(start + tile_rows, n)).copy()
        if np.isinf(values).any():
            dataset.raise_non_finite_error()
        if (is_incomplete := np.isnan(values).any(axis=1)).any():
            generator = np.random.default_rng([index, *seed])
            values[is_incomplete] = _complete_rows(values[is_incomplete], gaussians, generator)
        completed[start : start + tile_rows] = values

    run_tasks(complete_tile, math.ceil(n / tile_rows), dataset.n_threads)
    return completed


def _complete_rows(rows: Floats, gaussians: Gaussians, generator: np.random.Generator) -> Floats:
    """By Matheron's rule: draw a whole row from a component, and regress its missing part on the observed residual."""
    cumulative = _score_rows(rows, gaussians, Output.PROBABILITIES).cumsum(axis=1)
    labels = (cumulative <= generator.random((len(rows), 1)) * cumulative[:, -1:]).sum(axis=1)
    counts = np.bincount(labels, minlength=len(gaussians.means))[: len(gaussians.means)]
    draws, order = sample_components(counts, gaussians, generator, 1), labels.argsort(kind="stable")
    if gaussians.noise is not None:
        draws = np.concatenate([draws, gaussians.noise.draw_rows(len(rows) - len(draws), generator)])
    residuals, factors = rows[order] - draws, gaussians.precisions_cholesky
    for component, stop in zip(np.flatnonzero(counts), counts.cumsum()[counts > 0], strict=True):
        span, factor = slice(stop - counts[component], stop), factors[component % len(factors)][None]
        centered = Gaussians(gaussians.covariance_type, np.zeros(1), np.zeros((1, rows.shape[1])), factor)
        draws[span] += _score_rows(residuals[span], centered, Output.IMPUTED)
    return np.where(np.isnan(rows), draws[order.argsort()], rows)


def _score_rows(rows: Floats, gaussians: Gaussians, output: Output) -> Floats:
    return score_mixture(convert_dense(rows, 1).with_nan_allowed(), gaussians, output, FLOAT64).values
