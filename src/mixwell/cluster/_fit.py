"""A complete k-means fit: initialization, Lloyd's algorithm and refinement, for each restart."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._base.progress import track_progress
from .._base.restarts import select_best_run
from .._data.in_memory import InMemoryDataset
from .._data.partitioned import NumericDataset
from .._kernels import weighted_bincount
from .._parallel.executor import BlockExecutor
from .._typing import Array, Floats
from ._annealing import choose_fast_schedule, choose_thorough_schedule
from ._approximate import ApproximateClustering, is_annealing_faster, train_approximately
from ._assigner import Assigner
from ._bounded import BoundedAssigner
from ._lloyd import Tolerance, compute_tolerance, run_lloyd
from ._nearest import compute_inertia
from ._quantization import QuantizationPolicy, estimate_assign_cycles
from ._refine import refine_centers
from ._sample import draw_initialization_sample, draw_training_sample
from ._seeding import run_kmeans_plusplus
from ._streamed import StreamedAssigner

_SAMPLE_ROWS_PER_CLUSTER = 256
_MIN_QUICKLY_ANNEALED_CLUSTERS = 16
_MAX_FULL_PASSES = 3  # over partitioned data, after training on a sample of it

type Initializer = Callable[[], Floats]  # returns new initial centers on each call


@dataclass(frozen=True, slots=True)
class FitOptions:
    n_init: int = 1
    max_iter: int = 300
    tol: float | str = "auto"
    refine: bool = True
    verbose: int = 0


@dataclass(slots=True)
class Clustering:
    centers: Floats
    labels: Array | None  # only for rows in memory
    history: list[float]
    n_empty: int


def fit_kmeans(
    dataset: NumericDataset,
    n_clusters: int,
    generator: np.random.Generator,
    options: FitOptions,
    initialize: Initializer | None = None,
) -> Clustering:
    """Without `initialize`, each run starts from k-means++."""
    if isinstance(dataset, InMemoryDataset):
        # Bounds typically skip about half of the distances or more.
        executor = BlockExecutor(dataset, estimate_assign_cycles(dataset, max(16, n_clusters // 2)))
        policy = QuantizationPolicy(dataset, n_clusters)
        initialize = initialize or (lambda: run_kmeans_plusplus(executor, policy, n_clusters, generator)[0])
        return _run_restarts(
            initialize, lambda centers: BoundedAssigner(executor, policy, centers), dataset, generator, options
        )
    if initialize is None:  # the search for a good optimum runs on a sample, and full passes only finish it
        sample = draw_initialization_sample(dataset, n_clusters, generator)[0]
        if sample.n_rows == dataset.n_rows:
            return fit_kmeans(sample, n_clusters, generator, options)
        initialize = fit_kmeans(sample, n_clusters, generator, replace(options, verbose=0)).centers.copy
        options = replace(options, n_init=1, refine=False)
    return _run_restarts(initialize, lambda centers: StreamedAssigner(dataset, centers), dataset, generator, options)


def fit_kmeans_by_annealing(
    dataset: NumericDataset, n_clusters: int, generator: np.random.Generator, options: FitOptions
) -> Clustering:
    """Train approximately, and assign all rows exactly. Lloyd's algorithm follows only as far as it is needed."""
    sample = dataset
    if not isinstance(sample, InMemoryDataset):
        sample = draw_training_sample(dataset, n_clusters, _SAMPLE_ROWS_PER_CLUSTER, generator)
    has_all_rows, schedule = sample.n_rows == dataset.n_rows, choose_thorough_schedule(sample, n_clusters)

    def run_once() -> Clustering:
        if (trained := train_approximately(sample, n_clusters, generator, schedule, options.verbose)) is None:
            return fit_kmeans(sample, n_clusters, generator, replace(options, n_init=1, refine=True))
        if isinstance(options.tol, str) and not options.refine:
            labels = np.empty(sample.n_rows, np.int32)
            inertia = compute_inertia(sample, trained.centers, labels)
            if weighted_bincount(labels, sample.weights, n_clusters).all():
                return Clustering(trained.centers, labels, [inertia], 0)
        return fit_kmeans(sample, n_clusters, generator, replace(options, n_init=1), trained.centers.copy)

    best = select_best_run((run_once() for _ in range(options.n_init)), lambda run: run.history[-1], 1e-10)
    assert best is not None
    if has_all_rows:
        return best
    max_iter = min(options.max_iter, _MAX_FULL_PASSES) if isinstance(options.tol, str) else options.max_iter
    options = replace(options, n_init=1)
    best = fit_kmeans(dataset, n_clusters, generator, replace(options, max_iter=max_iter), best.centers.copy)
    if best.n_empty and max_iter < options.max_iter:
        options = replace(options, max_iter=options.max_iter - max_iter)
        return fit_kmeans(dataset, n_clusters, generator, options, best.centers.copy)
    return best


def train_quickly(
    sample: InMemoryDataset, n_clusters: int, generator: np.random.Generator, options: FitOptions, always_anneal: bool
) -> ApproximateClustering:
    """Train by a short local search of at most `options.max_iter` epochs, or by exact k-means if that is faster."""
    schedule = replace(choose_fast_schedule(sample, n_clusters), max_epochs=options.max_iter)
    anneals = always_anneal or is_annealing_faster(sample, n_clusters, _MIN_QUICKLY_ANNEALED_CLUSTERS)

    def run_once() -> ApproximateClustering:
        if anneals and (trained := train_approximately(sample, n_clusters, generator, schedule, options.verbose)):
            return trained
        result = fit_kmeans(sample, n_clusters, generator, FitOptions(verbose=options.verbose))
        assert result.labels is not None
        weights = weighted_bincount(result.labels, sample.weights, n_clusters)
        return ApproximateClustering(result.centers, weights, result.history[-1], len(result.history))

    best = select_best_run((run_once() for _ in range(options.n_init)), lambda run: run.inertia)
    assert best is not None
    return best


def _run_restarts(
    initialize: Initializer,
    create_assigner: Callable[[Floats], Assigner],
    dataset: NumericDataset,
    generator: np.random.Generator,
    options: FitOptions,
) -> Clustering:
    tolerance: Tolerance | None = None

    def run_once() -> Clustering:
        nonlocal tolerance
        centers = initialize()
        if dataset.dtype == np.float32:  # labels must be those of the centers as the user gets them
            centers[:] = centers.astype(np.float32)
        with track_progress(options.verbose, "k-means", "inertia") as report:
            assigner = create_assigner(centers)
            if tolerance is None:
                tolerance = compute_tolerance(options.tol, assigner.clusters)
            history, converged = run_lloyd(assigner, options.max_iter, tolerance, report)
            if options.refine and converged:
                refine_centers(assigner, history, options.max_iter, tolerance, generator, report)
        clusters = assigner.clusters
        del assigner  # frees the bounds before the labels are concatenated
        return Clustering(centers, clusters.get_labels(), history, len(clusters.empty))

    best = select_best_run((run_once() for _ in range(options.n_init)), lambda run: run.history[-1], 1e-10)
    assert best is not None
    return best
