"""Drawing random rows from a mixture."""

import math
from functools import cache

import numpy as np

from .._data.dataset import LocalDataset
from .._data.memory import check_sample_memory
from .._parallel.blas import run_blas_ranges
from .._parallel.pool import Job, run_tasks
from .._parallel.ranges import run_parallel_ranges
from .._stats.gaussians import Gaussians
from .._typing import Array, Floats
from ._noise import NOISE_LABEL

_TILE_VALUES = 1 << 16


def sample_mixture(
    weights: Floats, gaussians: Gaussians, n_samples: int, generator: np.random.Generator, n_threads: int | None
) -> tuple[Floats, Array]:
    """Return the rows, sorted by component with any noise last, and their components."""
    check_sample_memory(n_samples, gaussians.means.shape[1] + 1)
    n_noise_rows = 0 if gaussians.noise is None else generator.binomial(n_samples, gaussians.noise.weight)
    counts = generator.multinomial(n_samples - n_noise_rows, weights / weights.sum())
    X, labels = sample_components(counts, gaussians, generator, n_threads), np.arange(len(counts)).repeat(counts)
    if gaussians.noise is None:
        return X, labels
    noise_rows = gaussians.noise.draw_rows(n_noise_rows, generator)
    return np.concatenate([X, noise_rows]), np.append(labels, np.full(n_noise_rows, NOISE_LABEL))


def sample_components(
    counts: Array, gaussians: Gaussians, generator: np.random.Generator, n_threads: int | None
) -> Floats:
    """Return `counts[c]` rows from each component c, sorted by component."""
    covariance_type, means, d = gaussians.covariance_type, gaussians.means, gaussians.means.shape[1]
    storage, n_samples = covariance_type.storage, int(counts.sum())
    if not n_samples:
        return np.empty((0, d))
    X, boundaries, components = np.empty((n_samples, d)), [0, *counts.cumsum().tolist()], counts.nonzero()[0].tolist()
    seed, tile_rows = int(generator.integers(2**63)), max(1, _TILE_VALUES // d)

    def draw_tile(index: int, job: Job) -> None:
        np.random.default_rng([seed, index]).standard_normal(out=X[index * tile_rows : (index + 1) * tile_rows])

    if n_samples <= tile_rows:
        generator.standard_normal(out=X)
    else:
        run_tasks(draw_tile, math.ceil(n_samples / tile_rows), n_threads)

    def compute_factor(index: int) -> Floats:
        precisions_cholesky = np.asarray(gaussians.precisions_cholesky[index : index + 1], np.float64, order="C")
        return storage.compute_covariance_cholesky(precisions_cholesky)[0]

    compute_tied_factor = cache(compute_factor)

    def transform_components(first: int, last: int) -> None:
        for component in components[first:last]:
            covariance_cholesky = compute_tied_factor(0) if covariance_type.tied else compute_factor(component)
            for start in range(boundaries[component], boundaries[component + 1], tile_rows):
                rows = X[start : min(start + tile_rows, boundaries[component + 1])]
                np.add(storage.multiply(rows, covariance_cholesky), means[component], out=rows)

    count = len(components)
    if storage.ndim == 2:
        run_blas_ranges(transform_components, count, X.size * (4 + d / 8) / count + d**3 / 8, n_threads)
    else:
        run_parallel_ranges(transform_components, count, 4 * X.size / count, n_threads)
    return X


def draw_template_indices(dataset: LocalDataset, n_rows: int, generator: np.random.Generator) -> Array:
    """Return `n_rows` row indices in random order, each as often as its weight, whose missing values to simulate."""
    if dataset.weights is None:
        return generator.permutation(n_rows)
    edges = dataset.weights.cumsum()
    return generator.permutation(np.searchsorted(edges, (np.arange(n_rows) + 0.5) * (edges[-1] / n_rows)))
