"""The schedule of a race: which trials run, for how long, and which one wins."""

import math
from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np

from ..._kernels import Rows, Scatter
from ..._parallel.ranges import run_parallel_ranges
from ..._stats.covariance.types import COVARIANCE_TYPES
from ..._typing import Array
from .partitions import align_labels
from .trials import Trial, TrialRunner

_MAX_CYCLES, _MIN_PASSES, _MAX_PASSES = 1e9, 20, 2000  # of all trials together
_MIN_THREADED_PASS_CYCLES = 100_000  # shorter passes hold the GIL for most of their time
_COARSE_TOLERANCE, _FINE_TOLERANCE = 2e-3, 5e-5  # in nats for each row
_MAX_ITERATIONS, _TIED_ITERATIONS = 60, 8
_PASSES_PER_MOVE, _MOVES_PER_ROUND = 10, 4
_MIN_GAIN = 0.5  # in nats
_MIN_VOTES = 3  # initializations that must reach the best optimum to end the search for others
_N_FINALISTS = 3


class Tournament:
    """The trials for one number of components and one covariance type.

    Each stage gives its trials the same limits, so that they can run on any number of threads.
    """

    def __init__(self, runner: TrialRunner, complete_rows: Rows, k: int, n_threads: int | None, is_final: bool) -> None:
        """Without `is_final`, a larger sample may prefer another optimum, so agreement does not end the search."""
        self._runner, self._complete_rows, self._k, self._n_threads = runner, complete_rows, k, n_threads
        self._remaining_passes = int(min(_MAX_PASSES, max(_MIN_PASSES, _MAX_CYCLES / runner.estimate_pass_cycles(k))))
        self._trials: list[Trial] = []
        self._min_fit = -math.inf
        self._has_consensus, self._is_final = False, is_final

    def get_winner(self) -> Trial:
        return min(self._trials, key=self._get_rank)

    def _get_rank(self, trial: Trial) -> tuple[int, bool, float]:
        return trial.n_degenerate, trial.fit < self._min_fit, -trial.score

    def run_initial_trials(self, partitions: list[Array]) -> None:
        """No winner is less likely than the trial of the first partition, unless that is degenerate."""
        votes = Counter(map(id, partitions))
        starts = [self._create_trial(labels) for labels in {id(each): each for each in partitions}.values()]
        self._trials = self._advance(starts, _COARSE_TOLERANCE)
        best = self.get_winner()
        n_votes = sum(count for trial, count in zip(self._trials, votes.values(), strict=True) if _agree(trial, best))
        self._has_consensus = self._is_final and n_votes >= _MIN_VOTES and not best.n_degenerate
        is_tied_useful = self._runner.covariance_type.scatter == Scatter.MATRICES and not self._has_consensus
        if is_tied_useful and self._remaining_passes > 4 * _MAX_ITERATIONS:
            starts = self._map(self._run_tied_phase, starts[1:][-2:], _TIED_ITERATIONS)
            self._trials += self._advance(starts, _COARSE_TOLERANCE)

        reference, others = self._trials[0], self._select_distinct(len(self._trials))
        others = [trial for trial in others if trial is not reference and not _agree(trial, reference)]
        self._trials[0] = reference = self._advance([reference], _FINE_TOLERANCE, 4 * _MAX_ITERATIONS)[0]
        self._min_fit = -math.inf if reference.n_degenerate else reference.fit - _MIN_GAIN
        self._trials = [reference, *self._advance(others, _FINE_TOLERANCE, target=self._get_target())]
        self._has_consensus &= self.get_winner().n_degenerate == 0 and _agree(self.get_winner(), best, 10)

    def _run_tied_phase(self, start: Trial) -> Trial:
        """A shared covariance lets parallel, elongated clusters form before a component can fit a part of each."""
        tied = TrialRunner(self._runner.sample, COVARIANCE_TYPES["tied"], self._runner.floor)
        tolerance = _COARSE_TOLERANCE / 4 * len(tied.sample)
        advanced = tied.advance(Trial(start.moments.convert_scatter(Scatter.POOLED)), tolerance, _TIED_ITERATIONS)
        if advanced.packed is None:
            return start
        return Trial(tied.accumulate_moments(advanced.packed, advanced.moments.mean, Scatter.MATRICES)[0])

    def run_moves(self, propose: Callable[..., list[Array]]) -> None:
        """Try the most promising moves from the best trial, for as long as one of them improves it."""
        best = self.get_winner()
        if self._has_consensus or self._k == 1:
            return
        count = _MOVES_PER_ROUND + min(2, self._k - 3)
        if not self._is_final:  # moves are then cheap relative to the fit
            count = max(count, min(3 * count, self._remaining_passes // (4 * _PASSES_PER_MOVE)))
        while self._remaining_passes >= _PASSES_PER_MOVE * count and best.packed is not None:
            self._remaining_passes -= _PASSES_PER_MOVE  # for the proposals
            starts = [self._create_trial(labels) for labels in propose(best, count=count)]
            self._trials += self._advance(starts, _FINE_TOLERANCE, target=self._get_target())
            self._trials, previous = self._select_distinct(_N_FINALISTS), best
            best = self._trials[0]
            if best.n_degenerate == previous.n_degenerate and best.score < previous.score + _MIN_GAIN:
                return

    def run_final(self, runner: TrialRunner) -> None:
        """Compare the best distinct trials on the larger sample of `runner`."""
        finalists = [Trial(trial.moments) for trial in self._select_distinct(_N_FINALISTS)]
        self._runner, self._min_fit = runner, -math.inf
        self._remaining_passes = int(max(_MIN_PASSES / 2, _MAX_CYCLES / runner.estimate_pass_cycles(self._k)))
        self._trials = self._advance(finalists, _COARSE_TOLERANCE / 4)

    def _select_distinct(self, count: int) -> list[Trial]:
        distinct: list[Trial] = []
        for trial in sorted(self._trials, key=self._get_rank):
            if len(distinct) < count and not any(_agree(trial, other) for other in distinct):
                distinct.append(trial)
        return distinct

    def _get_target(self) -> float:
        """Return about the log-likelihood that a trial needs to win."""
        best = self.get_winner()
        return -math.inf if best.n_degenerate else (best.fit + best.score) / 2

    def _create_trial(self, labels: Array) -> Trial:
        if (known := self._runner.sample.known) is not None:
            labels = align_labels(labels, self._k, known)[0]
        return self._runner.create_trial(self._complete_rows, labels, self._k)

    def _advance(
        self, trials: list[Trial], tolerance: float, max_iterations: int = _MAX_ITERATIONS, target: float = -math.inf
    ) -> list[Trial]:
        if not trials:
            return []
        min_iterations = 2 if trials[0].packed is None else 0
        count = max(min_iterations, min(max_iterations, self._remaining_passes // len(trials)))
        tolerance *= len(self._runner.sample)
        advance = partial(self._runner.advance, tolerance=tolerance, max_iterations=count, target=target)
        results = self._map(advance, trials, count)
        for before, after in zip(trials, results, strict=True):
            self._remaining_passes -= max(0, after.n_iterations - before.n_iterations)
        return results

    def _map(self, function: Callable[[Trial], Trial], trials: list[Trial], n_passes: int) -> list[Trial]:
        results, cycles = trials.copy(), self._runner.estimate_pass_cycles(self._k)

        def process_range(start: int, stop: int) -> None:
            results[start:stop] = [function(trial) for trial in trials[start:stop]]

        cycles_per_trial = n_passes * cycles if cycles > _MIN_THREADED_PASS_CYCLES else 0
        run_parallel_ranges(process_range, len(results), cycles_per_trial, self._n_threads)
        return results


def _agree(left: Trial, right: Trial, slack: float = 1) -> bool:
    """Whether two trials seem to approach the same optimum."""
    weights = left.moments.weight_sum
    tolerance = slack * weights.sum()
    if not abs(left.score - right.score) < 5e-3 * tolerance:
        return False
    return bool(np.abs(np.sort(weights) - np.sort(right.moments.weight_sum)).sum() < 0.03 * tolerance)
