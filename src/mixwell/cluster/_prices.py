"""Assignment under size bounds. A row goes to the center of least cost plus price, and the prices enforce the bounds.

Prices are first adjusted on a shortlist of centers for each row, which nearly meets the bounds. Shortest augmenting
paths then move the few remaining rows, which makes the assignment optimal.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from .._data.in_memory import InMemoryDataset
from .._data.sampling import ExtractedRows, RowSampler, concatenate_rows
from .._kernels import AssignmentFlow, Centers, Shortlists
from .._parallel.executor import Block, BlockExecutor
from .._parallel.pool import Job, raise_if_cancelled, run_tasks
from .._parallel.ranges import count_tasks
from .._typing import Array, Floats
from ._nearest import compute_inertia
from ._sizes import SizeBounds

_SAMPLE_RATIO, _MIN_SAMPLE_ROWS, _MIN_SAMPLE_ROWS_PER_CLUSTER = 5, 100, 3
_COARSE_UNITS_PER_CLUSTER, _FINE_UNITS_PER_CLUSTER = 48, 512
_MAX_UNITS_PER_ROW, _MAX_UNIT_VALUES = 16, 1 << 22  # units are copies of rows
_MAX_STEPS = 24  # on the same shortlists
# The total deviation from the target sizes, over the total size.
_TARGET_IMBALANCE, _MAX_IMBALANCE, _MAX_RETRIED_IMBALANCE = 0.003, 0.03, 0.75
_STEP_GROWTH, _STEP_DECAY = 1.25, 0.5
_MAX_TASK_CYCLES = 100_000_000


@dataclass(frozen=True, slots=True)
class BalancedProblem:
    """If `row_sizes` is None, the bounds count rows, and the data set's weights multiply the costs."""

    dataset: InMemoryDataset
    bounds: SizeBounds
    row_sizes: Floats | None = None

    @property
    def total_size(self) -> float:
        return self.dataset.n_rows if self.row_sizes is None else float(self.row_sizes.sum())

    @property
    def rows_per_cluster(self) -> float:
        return self.dataset.n_rows / len(self.bounds.lower)

    def select_rows(self, indices: Array, bounds: SizeBounds, weights: Floats | None) -> BalancedProblem:
        """Return a problem on the counts of those rows."""
        return BalancedProblem(
            concatenate_rows([ExtractedRows(self.dataset.extract(indices), indices, weights)], self.dataset), bounds
        )

    def draw_sample(self, n_rows: int, generator: np.random.Generator) -> BalancedProblem:
        """Return a problem on counts that has about the same optimal centers and prices."""
        dataset, bounds = self.dataset, self.bounds.convert_to_counts(n_rows / self.total_size)
        if self.row_sizes is not None:
            return BalancedProblem(RowSampler(dataset).draw(n_rows, generator), bounds)
        indices = generator.choice(dataset.n_rows, n_rows, replace=False, shuffle=False)
        if dataset.weights is not None and not dataset.weights[indices].any():
            indices[0] = dataset.weights.argmax()
        indices.sort()
        return self.select_rows(indices, bounds, None if dataset.weights is None else dataset.weights[indices])


class PriceSolver:
    """Solves one problem for a sequence of centers. Each solution starts from the prices of the one before."""

    def __init__(
        self, problem: BalancedProblem, centers: Centers, prices: Floats, generator: np.random.Generator
    ) -> None:
        self.problem, self._centers, self._generator = problem, centers, generator
        dataset = problem.dataset if problem.row_sizes is None else replace(problem.dataset, weights=None)
        self._cycles_per_distance = 1 + dataset.values_per_row / (1 if dataset.is_sparse else 8)
        self._executor = BlockExecutor(dataset, 20 + len(centers) * self._cycles_per_distance)
        self._cost_scale = _choose_cost_scale(dataset, centers.values)
        self._use_float64 = not 1e-25 < self._cost_scale < 1e25 or not 1e-10 < dataset.weight_scale < 1e10
        self._prices = prices * self._cost_scale
        self._steps: Floats | None = None  # the change in a cluster's price for each unit of its imbalance
        self.labels = np.empty(dataset.n_rows, np.int32)

    @property
    def prices(self) -> Floats:
        return self._prices / self._cost_scale

    def solve_approximately(self) -> bool:
        """Set `labels`. Return whether gradient steps from the previous prices nearly met the bounds.

        Such steps cannot move many rows far. If they fail, they start again from the optimal prices of a sample.
        """
        if self._converge_prices():
            return True
        problem, k = self.problem, len(self._centers)
        n_rows = problem.dataset.n_rows // _SAMPLE_RATIO
        if problem.row_sizes is not None:
            self.solve_by_units(problem.bounds, _COARSE_UNITS_PER_CLUSTER)
        elif n_rows >= max(_MIN_SAMPLE_ROWS, _MIN_SAMPLE_ROWS_PER_CLUSTER * k):
            self._solve_sample(problem.draw_sample(n_rows, self._generator))
            self._converge_prices()
        return False

    def solve_by_units(self, bounds: SizeBounds, units_per_cluster: int = _FINE_UNITS_PER_CLUSTER) -> None:
        """Divide the total weight into equal units, assign those optimally, and give each row the label of its units.

        The units are evenly spaced over the rows in the order of `labels`, so they keep each cluster's weight.
        """
        problem, order = self.problem, self.labels.argsort(kind="stable")
        assert problem.row_sizes is not None
        max_units = min(_MAX_UNITS_PER_ROW * len(order), int(_MAX_UNIT_VALUES / (1 + problem.dataset.values_per_row)))
        n_units = max(1, len(order) // _SAMPLE_RATIO, min(units_per_cluster * len(self._centers), max_units))
        ends = problem.row_sizes[order].cumsum()
        indices = order[ends.searchsorted((np.arange(n_units) + 0.5) / n_units * ends[-1])]
        unit_bounds = bounds.convert_to_counts(n_units / ends[-1])
        unit_labels = self._solve_sample(problem.select_rows(indices, unit_bounds, None))
        self._assign_cheapest()
        self.labels[indices] = unit_labels

    def _solve_sample(self, sample: BalancedProblem) -> Array:
        """Adopt the optimal prices of `sample`, and return its labels."""
        solver = PriceSolver(sample, self._centers, self.prices, self._generator)
        solver.solve_approximately()
        solver.solve_exactly()
        self._prices, self._steps = solver.prices * self._cost_scale, None
        return solver.labels

    def _converge_prices(self) -> bool:
        imbalance = self._adjust_prices()
        if _MAX_IMBALANCE < imbalance < _MAX_RETRIED_IMBALANCE:
            imbalance = self._adjust_prices()
        return imbalance <= _MAX_IMBALANCE

    def _assign_cheapest(self) -> Array:
        """Set `labels` to the centers of least cost plus price. Return each row's gap to its second cheapest."""
        gaps = np.empty(len(self.labels), np.float32)

        def label_block(block: Block) -> None:
            shortlists = Shortlists(block.read(), self._centers, self._cost_scale, self._prices, True, is_exact=True)
            self.labels[block.span], gaps[block.span] = shortlists.indices[0], shortlists.gaps[0]

        self._executor.map(label_block)
        return gaps

    def solve_exactly(self) -> None:
        """Set `labels` to an optimal assignment that meets bounds on counts."""
        dataset, k = self._executor.dataset, len(self._centers)
        gaps, prices = self._assign_cheapest(), np.append(self._prices, 0)
        lower, upper = (bound.astype(np.int64) for bound in self.problem.bounds)
        rows = dataset.read(0, dataset.n_rows)
        flow = AssignmentFlow(rows, self._centers, self._cost_scale, lower, upper, prices, self.labels, gaps)
        cycles = 4 * dataset.n_rows * k * self._cycles_per_distance
        n_tasks = min(k, max(count_tasks(cycles), math.ceil(cycles / _MAX_TASK_CYCLES)))

        def build_edges(index: int, job: Job) -> None:
            flow.build_edges(index * k // n_tasks, (index + 1) * k // n_tasks)

        if not flow.is_optimal:
            run_tasks(build_edges, n_tasks, dataset.n_threads)
        while not flow.is_optimal:
            raise_if_cancelled()
            if not flow.augment():
                dataset.raise_non_finite_error()
        self._prices = prices[:k] - prices[k]

    def _adjust_prices(self) -> float:
        """Make new shortlists, and take gradient steps on the dual problem. Return the remaining imbalance."""
        problem, prices, executor = self.problem, self._prices, self._executor
        dataset, (lower, upper), total_size = executor.dataset, problem.bounds, problem.total_size
        use_float64 = self._use_float64 or dataset.dtype != np.float32
        shortlists = executor.map(
            lambda block: Shortlists(block.read(), self._centers, self._cost_scale, prices, use_float64)
        )
        n_tasks = min(len(shortlists), count_tasks(5 * dataset.n_rows))
        block_sizes = np.empty((len(shortlists), len(prices)))

        def measure_sizes(new_prices: Floats) -> Floats:
            changes = (new_prices - prices).astype(np.float32)

            def select_labels(task: int, job: Job) -> None:
                for index in range(task, len(shortlists), n_tasks):
                    span = executor.blocks[index].span
                    row_sizes = None if problem.row_sizes is None else problem.row_sizes[span]
                    block_sizes[index] = shortlists[index].select(changes, row_sizes, self.labels[span])

            run_tasks(select_labels, n_tasks, dataset.n_threads)
            return block_sizes.sum(axis=0)

        # Centers beyond a shortlist would win after a change of more than its last gap.
        gaps = np.concatenate([each.gaps[:, :: 1 + dataset.n_rows // 512] for each in shortlists], axis=1)
        gaps = gaps[min(len(gaps), max(1, len(prices) - 1)) - 1]
        max_change = float(gaps[np.isfinite(gaps)].sum(dtype=float)) / len(gaps)
        max_step = 4 * max_change * len(prices) / total_size
        steps = np.full(len(prices), max_step / 16) if self._steps is None else self._steps
        steps = np.clip(2 * steps, 1e-6 * max_step, max_step)
        current, previous_excess, best = prices, np.zeros(len(prices)), (math.inf, prices)
        for _ in range(_MAX_STEPS):
            sizes = measure_sizes(latest := current)
            # A positive price must hold its cluster at the upper bound, and a negative one at the lower.
            excess = sizes - np.minimum(
                np.maximum(sizes, np.where(current > 0, upper, lower)), np.where(current < 0, lower, upper)
            )
            if (imbalance := float(np.abs(excess).sum()) / total_size) < best[0]:
                best = imbalance, current
            if imbalance <= _TARGET_IMBALANCE:
                break
            agreement = np.sign(excess) * previous_excess
            steps[agreement > 0] *= _STEP_GROWTH
            steps[agreement < 0] *= _STEP_DECAY
            proposed = np.minimum(np.maximum(current + steps * excess, prices - max_change), prices + max_change)
            current, previous_excess = np.where(np.sign(proposed) * current < 0, 0, proposed), excess
        imbalance, self._prices, self._steps = *best, steps
        if self._prices is not latest:
            measure_sizes(self._prices)
        return imbalance


def _choose_cost_scale(dataset: InMemoryDataset, centers: Floats) -> float:
    """Return a power of two that brings the larger costs near 1. It also checks that the rows are finite."""
    mean_weight = dataset.total_weight / dataset.n_rows
    with np.errstate(over="ignore"):
        cost = compute_inertia(dataset, centers[:1]) / dataset.n_rows + mean_weight * np.ptp(centers, axis=0).max() ** 2
    if not math.isfinite(cost):
        dataset.raise_non_finite_error()
    return 2.0 ** -max(-1000, math.frexp(cost)[1])
