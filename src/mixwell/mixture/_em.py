"""The EM driver of every mixture: plain iterations, or ones accelerated by SQUAREM (Varadhan and Roland, 2008)."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from .._base.progress import ReportProgress

# On a plateau, a few passes improve as little as at the optimum, so improvement is measured over this many.
_WINDOW_PASSES = 12
_RELATIVE_ROUNDING_ERROR = 4e-16
_STEP_LENGTH_FACTOR = 4


class Iteration[Parameters](NamedTuple):
    objective: float
    before: Parameters  # the input of the E step
    after: Parameters  # the output of the M step


class ComponentModel[Parameters, Extrapolated = Any](Protocol):
    """What the driver needs of a kind of mixture, for one run on one data set."""

    def run_iteration(self, before: Parameters) -> Iteration[Parameters]:
        """Run an E step and an M step. The objective is that of `before`."""

    def extrapolate(
        self, first: Parameters, second: Parameters, third: Parameters, max_step_length: float
    ) -> tuple[float, Extrapolated | None]:
        """Return the result of `extrapolate_points` for three consecutive iterates, as the input of an E step."""

    def stabilize(self, extrapolated: Extrapolated) -> Parameters:
        """Run an E step and an M step, without the objective. It may raise ValueError."""


@dataclass(frozen=True, slots=True)
class EMRun[Problem, Parameters]:
    problem: Problem
    objectives: list[float]  # one for each accepted iteration
    last: Iteration[Parameters]
    converged: bool


def run_plain_em[Problem: ComponentModel[Any], Parameters](
    problem: Problem,
    initial: Parameters,
    tol: float,
    max_iter: int,
    report: ReportProgress,
    previous_objective: float,
) -> EMRun[Problem, Parameters]:
    """Iterate with scikit-learn's stopping rule. `previous_objective` is -inf, except in a warm start."""
    iteration, converged = Iteration(previous_objective, initial, initial), False
    objectives: list[float] = []
    while len(objectives) < max_iter and not converged:
        previous_objective = iteration.objective
        iteration = problem.run_iteration(iteration.after)
        converged = abs(iteration.objective - previous_objective) < tol
        objectives.append(iteration.objective)
        report(iteration.objective)
    return EMRun(problem, objectives, iteration, converged)


def run_squarem[Problem: ComponentModel[Any], Parameters](
    problem: Problem, initial: Parameters, min_improvement: float, max_iter: int, report: ReportProgress
) -> EMRun[Problem, Parameters]:
    """Repeat SQUAREM cycles: two EM iterations, an extrapolation, and an EM iteration that stabilizes it."""
    monitor = _ConvergenceMonitor(initial, min_improvement, max_iter, report)
    first = monitor.record(problem.run_iteration(initial))
    if not monitor.should_stop:  # the initial parameters may be far from where EM is smooth, so skip them
        first = monitor.record(problem.run_iteration(first.after))

    max_step_length = 1.0
    while not monitor.should_stop:
        second = monitor.record(problem.run_iteration(first.after))
        if monitor.should_stop:
            break
        step_length, extrapolated = problem.extrapolate(first.before, second.before, second.after, max_step_length)
        stabilized = None if extrapolated is None else _try_extrapolation(problem, extrapolated, second, monitor)
        if monitor.should_stop:
            break
        if stabilized is None and step_length > 1:
            max_step_length = max(1.0, max_step_length / _STEP_LENGTH_FACTOR)
        elif step_length == max_step_length:
            max_step_length *= _STEP_LENGTH_FACTOR
        first = monitor.record(stabilized or problem.run_iteration(second.after))
    return EMRun(problem, monitor.objectives, monitor.best, monitor.converged)


def _try_extrapolation[Parameters, Extrapolated](
    problem: ComponentModel[Parameters, Extrapolated],
    extrapolated: Extrapolated,
    baseline: Iteration[Parameters],
    monitor: _ConvergenceMonitor[Parameters],
) -> Iteration[Parameters] | None:
    """Stabilize `extrapolated` and return the next iteration, or None if that is worse than `baseline`."""
    try:
        stabilized = problem.stabilize(extrapolated)
        monitor.count_pass()
        if monitor.should_stop:
            return None
        iteration = problem.run_iteration(stabilized)
        if iteration.objective >= baseline.objective:
            return iteration
    except ValueError:  # extrapolated parameters may overflow or collapse where plain iterations do not
        pass
    monitor.count_pass()
    return None


class _ConvergenceMonitor[Parameters]:
    """Keeps the best iteration of an accelerated run, and decides when to stop.

    The run has converged at a fixed point, or when the last passes together improved by less than `min_improvement`.
    """

    def __init__(self, initial: Parameters, min_improvement: float, max_iter: int, report: ReportProgress) -> None:
        self.best = Iteration(-math.inf, initial, initial)
        self.objectives: list[float] = []
        self.converged = self.should_stop = False
        self._best_by_pass: list[float] = []
        self._min_improvement, self._max_iter, self._report = min_improvement, max_iter, report

    def record(self, iteration: Iteration[Parameters]) -> Iteration[Parameters]:
        """Count a pass, and return `iteration`. One that rounding or `reg_covar` made worse is not accepted."""
        objective = iteration.objective
        is_fixed_point = abs(objective - self.best.objective) <= _RELATIVE_ROUNDING_ERROR * abs(objective)
        # The second iteration always replaces the first, so that the result is the output of an M step.
        if objective >= self.best.objective or (len(self.objectives) < 2 and not is_fixed_point):
            self.best = iteration
        if self.best is iteration or is_fixed_point:
            if self.objectives:
                self._report(self.best.objective)
            self.objectives.append(self.best.objective)
        if is_fixed_point:
            self.converged = self.should_stop = True
        else:
            self.count_pass()
        return iteration

    def count_pass(self) -> None:
        self._best_by_pass.append(self.best.objective)
        if len(self._best_by_pass) > _WINDOW_PASSES:
            start, middle, end = self._best_by_pass[-1 - _WINDOW_PASSES :: _WINDOW_PASSES // 2]
            # Growing improvements mean that the run is leaving a saddle point.
            self.converged = bool(end - start < self._min_improvement and end - middle <= middle - start)
        self.should_stop = self.converged or len(self.objectives) >= self._max_iter
