"""Lloyd's algorithm under size bounds: its assigner, and a complete fit."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from .._base.progress import ReportProgress, track_progress
from .._base.restarts import select_best_run
from .._kernels import INERTIA, WEIGHT_SUM, Centers, weighted_bincount
from .._parallel.executor import Block, BlockExecutor
from .._typing import Array, Floats, Merge
from ._assigner import Assigner, Relabel
from ._clusters import Clusters, GetLabels, IncrementalClusters
from ._fit import FitOptions, Initializer, fit_kmeans
from ._lloyd import Tolerance, compute_tolerance, run_lloyd
from ._nearest import CenterIndex
from ._prices import BalancedProblem, PriceSolver
from ._repair import repair_assignment
from ._sizes import BoundsError, SizeBounds

_AUTO_TOL = 1e-4  # the relative decrease in inertia from moving the centers
_SAMPLE_TOL = 1e-3
_MIN_APPROXIMATE_ROWS_PER_CLUSTER = 64
_SAMPLE_RATIO, _MIN_SAMPLE_ROWS, _MIN_SAMPLE_ROWS_PER_CLUSTER = 6, 2000, 32
_MAX_UNBOUNDED_ITER = 30
_MAX_MEAN_TO_MEDIAN = 20  # of the clusters' variances, in the tolerance
_MAX_WEIGHTED_ITER, _MAX_FINAL_WEIGHTED_ITER = 40, 6


class BalancedAssigner(Assigner):
    """Until `is_exact` is set, the labels only nearly meet the bounds. That takes a fraction of the time."""

    clusters: IncrementalClusters

    def __init__(
        self, problem: BalancedProblem, centers: Floats, prices: Floats, generator: np.random.Generator
    ) -> None:
        dataset = problem.dataset
        if dataset.dtype == np.float32:  # labels must be those of the centers as the user gets them
            centers[:] = centers.astype(np.float32)
        self.clusters = IncrementalClusters(BlockExecutor(dataset, 10 + dataset.values_per_row / 4), centers)
        self.solver = PriceSolver(problem, self.clusters.centers, prices, generator)
        self.is_exact = problem.row_sizes is None and problem.rows_per_cluster < _MIN_APPROXIMATE_ROWS_PER_CLUSTER

    def assign(self, shifts: Floats) -> bool:
        solver = self.solver
        if solver.problem.row_sizes is None:
            if not solver.solve_approximately() or self.is_exact:
                solver.solve_exactly()
        elif self.is_exact:
            solver.solve_by_units(solver.problem.bounds)
        else:
            solver.solve_approximately()
        return self.clusters.update_sums(self._get_labels) > 0

    def repair_labels(self) -> None:
        """Meet bounds on weights, which `assign` does only up to the rounding of units to whole rows."""
        repair_assignment(self.solver, self.clusters.centers)
        self.clusters.update_sums(self._get_labels)

    def accumulate(self, target: Clusters, relabel: Relabel) -> None:
        assert isinstance(target, IncrementalClusters)
        target.update_sums(lambda block: relabel(block.start, block.read(), self._get_labels(block), target.centers))

    def map_reduce[Result](
        self, function: Callable[[BlockExecutor, GetLabels], Result], merge: Merge[Result]
    ) -> Result:
        return function(self.clusters.executor, self._get_labels)

    def _get_labels(self, block: Block) -> Array:
        return self.solver.labels[block.span]


class BalancedClustering(NamedTuple):
    centers: Floats
    labels: Array
    history: list[float]


def assign_within_bounds(problem: BalancedProblem, centers: Floats) -> Array:
    """The result is optimal for bounds on counts. Samples have a fixed seed, so it is repeatable."""
    points = Centers(centers, problem.dataset.is_sparse)
    solver = PriceSolver(problem, points, np.zeros(len(centers)), np.random.default_rng(0))
    solver.solve_approximately()
    if problem.row_sizes is not None:
        repair_assignment(solver, points)
        return solver.labels
    solver.solve_exactly()
    return _reassign_zero_weight_rows(problem, centers, solver.labels)


def _reassign_zero_weight_rows(problem: BalancedProblem, centers: Floats, labels: Array) -> Array:
    """They count toward the sizes, but cost nothing anywhere. Give them the nearest centers that the bounds allow."""
    weights = problem.dataset.weights
    if weights is None or problem.row_sizes is not None or not len(rows := np.flatnonzero(weights == 0)):
        return labels
    counts = np.bincount(labels[weights > 0], minlength=len(centers))
    bounds = SizeBounds(*(np.clip(bound - counts, 0, len(rows)) for bound in problem.bounds))
    labels[rows] = assign_within_bounds(problem.select_rows(rows, bounds, None), centers)
    return labels


def fit_balanced(
    problem: BalancedProblem, generator: np.random.Generator, options: FitOptions, initialize: Initializer | None
) -> BalancedClustering:
    """Without `initialize`, each run starts from the centers of a sample."""

    def run_once() -> BalancedClustering:
        if initialize is None:
            centers, prices = _initialize_from_sample(problem, generator, options)
        else:
            centers, prices = initialize(), np.zeros(len(problem.bounds.lower))
        assigner = BalancedAssigner(problem, centers, prices, generator)
        with track_progress(options.verbose, "balanced k-means", "inertia") as report:
            history = _train(assigner, options, report)
        return BalancedClustering(centers, assigner.solver.labels, history)

    def iter_runs() -> Iterator[BalancedClustering]:
        for _ in range(options.n_init):
            try:
                yield run_once()
            except BoundsError as error:
                errors.append(error)

    errors: list[BoundsError] = []
    if (best := select_best_run(iter_runs(), lambda run: run.history[-1], 1e-10)) is None:
        raise errors[-1]
    _reassign_zero_weight_rows(problem, best.centers, best.labels)
    return best


def _train(assigner: BalancedAssigner, options: FitOptions, report: ReportProgress) -> list[float]:
    """Iterate with approximate sizes, and finish with labels that meet the bounds. Return the history."""
    clusters, is_by_weight = assigner.clusters, assigner.solver.problem.row_sizes is not None
    assigner.assign(clusters.shifts)
    tolerance = _create_relative_tolerance(clusters, _AUTO_TOL)
    final_tolerance = tolerance if isinstance(options.tol, str) else compute_tolerance(options.tol, clusters)
    history = []
    if not assigner.is_exact:
        max_iter = min(options.max_iter - 1, _MAX_WEIGHTED_ITER if is_by_weight else options.max_iter)
        # Approximate sizes make the centers jitter, so a lower tolerance might never be met.
        early_tolerance = final_tolerance if final_tolerance.absolute > tolerance.absolute else tolerance
        history = run_lloyd(assigner, max_iter, early_tolerance, report).history
    assigner.is_exact = True
    max_iter = min(options.max_iter - len(history), _MAX_FINAL_WEIGHTED_ITER if is_by_weight else options.max_iter)
    history += run_lloyd(assigner, max_iter, final_tolerance, report).history
    if is_by_weight:
        assigner.repair_labels()
        history[-1] = clusters.inertia
    return history


def _create_relative_tolerance(clusters: Clusters, tol: float) -> Tolerance:
    """Stop when moving the centers gains `tol` of the inertia, less that of a few clusters with extreme rows."""
    sums, k = clusters.sums[clusters.sums[:, INERTIA] > 0], len(clusters.sums)
    max_variance = _MAX_MEAN_TO_MEDIAN * np.median(sums[:, INERTIA] / sums[:, WEIGHT_SUM]) if len(sums) else 0
    return Tolerance(tol * k * float(max_variance), tol * k / clusters.dataset.total_weight)


def _initialize_from_sample(
    problem: BalancedProblem, generator: np.random.Generator, options: FitOptions
) -> tuple[Floats, Floats]:
    """Return centers and prices. Centers drift far in small steps under size bounds, which is cheaper on a sample."""
    n_rows, k = problem.dataset.n_rows // _SAMPLE_RATIO, len(problem.bounds.lower)
    if n_rows < max(_MIN_SAMPLE_ROWS, _MIN_SAMPLE_ROWS_PER_CLUSTER * k):
        return _initialize_without_bounds(problem, generator), np.zeros(k)
    sample = problem.draw_sample(n_rows, generator)
    centers, prices = _initialize_from_sample(sample, generator, options)
    assigner = BalancedAssigner(sample, centers, prices, generator)
    assigner.assign(assigner.clusters.shifts)
    run_lloyd(
        assigner, options.max_iter, _create_relative_tolerance(assigner.clusters, _SAMPLE_TOL), lambda value: None
    )
    return centers, assigner.solver.prices


def _initialize_without_bounds(problem: BalancedProblem, generator: np.random.Generator) -> Floats:
    """Return the centers of k-means, ordered so that larger clusters get larger bounds."""
    dataset, (lower, upper) = problem.dataset, problem.bounds
    centers = fit_kmeans(dataset, len(lower), generator, FitOptions(max_iter=_MAX_UNBOUNDED_ITER)).centers
    sizes = weighted_bincount(CenterIndex(centers).assign_labels(dataset), problem.row_sizes, len(lower))
    centers[np.argsort(lower + upper, kind="stable")] = centers[sizes.argsort(kind="stable")]
    return centers
