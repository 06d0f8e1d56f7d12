"""Compiled maximum-likelihood runs of all of a search's candidates on one complete sample.

The effort follows the criterion. The further a run is from the best, the sooner it counts as converged, and only the
leading candidates get further runs, which start from their neighbors in the grid.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, cycle
from operator import attrgetter

import numpy as np

from .._kernels import CompiledProblem, CompiledRun, advance_runs
from .._parallel.ranges import run_parallel_ranges
from .._stats.covariance.types import COVARIANCE_TYPES, CovarianceType
from .._stats.gaussians import estimate_scoring_cycles
from .._stats.moments import Moments
from .._stats.precision import Scores
from .._typing import Array, Floats
from ._criteria import derive_criteria
from ._lattice_collapse import LatticeCollapseDetector
from ._race.sample import Sample

type Statistics = tuple[Floats, Floats, Floats]  # weight sums, means, and covariances as matrices or diagonals

# A run has converged when six passes gain less than the largest of: this many nats, this fraction of its candidate's
# distance from the best criterion, and this fraction of its distance from the candidate's best log-likelihood.
_MIN_TOLERANCE, _GAP_FRACTION, _LAG_FRACTION = 0.02, 1 / 150, 1 / 4
_MAX_PASSES = 2000
_MAX_PENDING_VALUES = 1 << 22  # in the runs that advance together
_SEEDED_MODELS, _SEEDED_CYCLES, _MAX_SEEDING_ROWS = ("EEI", "EEE", "EII", "EEE"), 2, 1000
_MAX_CALL_CYCLES = 5e8  # of the processor, for one run. Ctrl-C is noticed between calls
_CANDIDATES_PER_LEADER, _MAX_LEADER_GAP, _MAX_ROUNDS = 16, 60.0, 6
_N_DONORS = 3  # other covariance types whose optimum a leading candidate starts from
_MIN_GAIN = 0.5  # in nats, of an optimum that counts as new

_get_log_likelihood, _get_criterion = attrgetter("log_likelihood"), attrgetter("criterion")


@dataclass(slots=True, eq=False)
class Entry:
    """The runs of one candidate. The first run is never stopped for lagging behind the others."""

    k: int
    covariance_type: CovarianceType
    n_parameters: int
    penalty: float  # the criterion at a log-likelihood of 0
    runs: list[CompiledRun]
    best_run: CompiledRun | None = None  # None if all are degenerate
    n_degenerate: int = 0  # of the initial runs
    collapsed_columns: list[int] = field(default_factory=list)  # of the runs that were removed for a lattice collapse
    criterion: float = math.inf
    donors: dict[Entry, float] = field(default_factory=dict)  # their log-likelihoods when runs last started from them


class Screening:
    def __init__(
        self,
        sample: Sample,
        problem: CompiledProblem,
        largest: tuple[int, CovarianceType],
        criterion: str,
        total_weight: float,
        n_threads: int | None,
        lattice: LatticeCollapseDetector | None,
    ) -> None:
        """`sample` has the rows of `problem`, and represents a data set of `total_weight`."""
        self.entries: dict[tuple[int, str], Entry] = {}
        self.collapsed_columns: Counter[int] = Counter()  # for each column, the initial runs that collapsed in it alone
        self.scale = total_weight / len(sample)
        self._shape, self._problem, self._n_threads = sample.values.shape, problem, n_threads
        self._criterion, self._total_weight, self._lattice = criterion, total_weight, lattice
        self._n_known = 0 if sample.known is None else int(sample.known.max()) + 1
        self._scales = sample.values.std(axis=0) + 1e-100
        (n, d), (max_k, covariance_type) = self._shape, largest
        self._sample, self._has_matrices = sample, covariance_type.storage.ndim == 2
        self._pass_cycles = 2 * n * estimate_scoring_cycles(covariance_type, max_k, d) + max_k * d ** (
            covariance_type.storage.ndim + 1
        )
        self._max_gap = _MAX_LEADER_GAP * max(1, n * d / 2000)

    def run_initial(
        self,
        types_by_count: dict[int, list[CovarianceType]],
        get_partitions: Callable[[int], list[Moments]],
        n_seeded: int,
        generator: np.random.Generator,
    ) -> None:
        """Start each candidate from the partitions for its count, and from `n_seeded` sets of random rows as means."""
        d, pending, n_values = self._shape[1], list[Entry](), 0
        seeded = self._create_seeded_runs([k for k in types_by_count if k > 1], n_seeded, generator)
        for k, covariance_types in types_by_count.items():
            starts = [self._convert_moments(moments) for moments in get_partitions(k)]
            distinct = {round(run.log_likelihood, 1): run for run in seeded.pop(k, ()) if not run.is_degenerate}
            starts += [run.get_statistics() for run in distinct.values()]
            for each in covariance_types:
                n_parameters = each.count_mixture_parameters(k, d)
                penalty = derive_criteria(Scores(0, 0), n_parameters, self._total_weight)[self._criterion]
                runs = [CompiledRun(self._problem, each.model, *start) for start in starts]
                pending.append(self.entries.setdefault((k, each.model), Entry(k, each, n_parameters, penalty, runs)))
                n_values += len(runs) * k * d**each.storage.ndim
            if n_values > _MAX_PENDING_VALUES:
                self._converge_initial(pending)
                pending, n_values = [], 0
        self._converge_initial(pending)

    def _create_seeded_runs(
        self, counts: list[int], n_seeded: int, generator: np.random.Generator
    ) -> dict[int, list[CompiledRun]]:
        """Run a few cycles with a tied covariance, which resembles k-means in a metric that is learned."""
        if not (counts and n_seeded):
            return {}
        values, d = self._sample.values, self._shape[1]
        indices = _draw_seeds(self._sample, self._scales, len(counts) * n_seeded, max(counts), generator)
        models = [model for model in _SEEDED_MODELS if self._has_matrices or model[2] == "I"]
        runs = {}
        for k, seeds in zip(counts, values[indices].reshape(len(counts), n_seeded, -1, d), strict=True):
            weight_sum, variances = np.ones(k), np.tile(self._scales**2 / (2 * k ** (2 / d)), (k, 1))
            runs[k] = [
                CompiledRun(self._problem, model, weight_sum, means[:k], variances)
                for model, means in zip(cycle(models), seeds, strict=False)
            ]
        all_runs = list(chain.from_iterable(runs.values()))
        self._advance(all_runs, [_MIN_TOLERANCE] * len(all_runs), _SEEDED_CYCLES)
        return runs

    def _converge_initial(self, entries: list[Entry]) -> None:
        self._converge(entries)
        for entry in entries:
            columns = [run.collapsed_column for run in entry.runs if run.is_degenerate] + entry.collapsed_columns
            entry.n_degenerate = len(columns)
            self.collapsed_columns.update(column for column in columns if column is not None)
            _drop_trailing_runs(entry)

    def _convert_moments(self, moments: Moments) -> Statistics:
        covariances = COVARIANCE_TYPES["full" if moments.scatter.ndim == 3 else "diag"].estimate(moments)
        return moments.weight_sum / self.scale, moments.mean, np.ascontiguousarray(covariances)

    def get_moments(self, k: int, covariance_type: CovarianceType) -> Moments | None:
        """Return the moments at a candidate's best optimum, or None if all its runs are degenerate."""
        if (run := self.entries[k, covariance_type.model].best_run) is None:
            return None
        weight_sum, means, covariances = run.get_statistics()
        return Moments(weight_sum, means, np.ascontiguousarray((covariances.T * weight_sum).T)).scale_weights(
            self.scale
        )

    def refine_leaders(self) -> None:
        entries = list(self.entries.values())
        for _ in range(_MAX_ROUNDS):
            self._converge(entries)
            ranking = sorted(entries, key=_get_criterion)
            best, max_criterion = ranking[0], ranking[0].criterion + self._max_gap * self.scale
            leaders = [
                each for each in ranking[: 2 + len(entries) // _CANDIDATES_PER_LEADER] if each.criterion < max_criterion
            ]
            starts = {
                each: list(self._iter_starts(each, ranking))
                for each in dict.fromkeys(leaders + self._list_neighbors(best))
                if each.k > 1
            }
            if not any(starts.values()):
                return
            for entry, new_starts in starts.items():
                entry.runs += [CompiledRun(self._problem, entry.covariance_type.model, *start) for start in new_starts]
            self._converge([*starts])
            for entry in starts:
                _drop_trailing_runs(entry)
        self._converge(entries)

    def _list_neighbors(self, entry: Entry) -> list[Entry]:
        keys = ((entry.k + step, entry.covariance_type.model) for step in (-1, 1))
        return [self.entries[key] for key in keys if key in self.entries]

    def _iter_starts(self, entry: Entry, ranking: list[Entry]) -> Iterator[Statistics]:
        """Yield starts from the optima of other types, and of the adjacent sizes, that `entry` has not tried yet."""
        donors = [other for other in ranking if other.k == entry.k and other is not entry][:_N_DONORS]
        for donor in donors + self._list_neighbors(entry):
            run = donor.best_run
            if run is None or not run.log_likelihood > entry.donors.get(donor, -math.inf) + _MIN_GAIN:
                continue
            entry.donors[donor], statistics = run.log_likelihood, run.get_statistics()
            if donor.k == entry.k:
                yield statistics
            elif donor.k < entry.k:
                yield from _iter_splits(statistics, self._scales)
            else:
                yield from _iter_removals(statistics, self._n_known)

    def _converge(self, entries: list[Entry]) -> None:
        """Advance the runs of `entries` in rounds of growing length, with tolerances that follow their criteria."""
        max_cycles, is_icl = 1, self._criterion == "icl"
        while entries:
            best_criterion = min(map(_get_criterion, self.entries.values()))
            runs, tolerances, unfinished = list[CompiledRun](), list[float](), []
            for entry in entries:
                gap = (entry.criterion - best_criterion) / self.scale if entry.criterion < math.inf else 0
                min_tolerance, count = max(_MIN_TOLERANCE, _GAP_FRACTION * gap), len(runs)
                best = -math.inf if entry.best_run is None else entry.best_run.log_likelihood
                for index, run in enumerate(entry.runs):
                    lag = best - run.log_likelihood if run.n_passes else 0
                    if lag and gap > self._max_gap:
                        continue
                    tolerance = max(min_tolerance, _LAG_FRACTION * lag if index else 0)
                    if run.can_advance(tolerance) and run.n_passes < _MAX_PASSES:
                        runs.append(run)
                        tolerances.append(tolerance)
                if len(runs) > count:
                    unfinished.append(entry)
            self._advance(runs, tolerances, max_cycles)
            entries, max_cycles = unfinished, 2 * max_cycles
            for entry in entries:
                entry.best_run = best_run = self._select_run(entry)
                entry.criterion = math.inf
                if best_run is not None:
                    fit = best_run.log_likelihood + (best_run.log_top_responsibility if is_icl else 0)
                    entry.criterion = entry.penalty - 2 * self.scale * fit

    def _select_run(self, entry: Entry) -> CompiledRun | None:
        """Return the likeliest run that is not degenerate, and remove likelier ones with a lattice collapse."""
        while entry.runs and not (run := max(entry.runs, key=_get_log_likelihood)).is_degenerate:
            if self._lattice is None:
                return run
            weight_sum, means, covariances = run.get_statistics()
            column = self._lattice.find_column(entry.covariance_type, self.scale * weight_sum, means, covariances)
            if column is None:
                return run
            entry.runs.remove(run)
            entry.collapsed_columns.append(column)
        return None

    def _advance(self, runs: list[CompiledRun], tolerances: list[float], max_cycles: int) -> None:
        max_cycles = max(1, min(max_cycles, int(_MAX_CALL_CYCLES / 3 / self._pass_cycles)))

        def advance_range(start: int, stop: int) -> None:
            advance_runs(runs[start:stop], tolerances[start:stop], max_cycles)

        run_parallel_ranges(advance_range, len(runs), max_cycles * self._pass_cycles, self._n_threads)


def _draw_seeds(sample: Sample, scales: Floats, n_sets: int, k: int, generator: np.random.Generator) -> Array:
    """Return `n_sets` x `k` row indices. A row's probability follows its distance from the earlier seeds of its set.

    Unlike the squared distance of k-means++, that seldom selects outliers, onto which a component would collapse.
    """
    subset = sample.draw_subset(max(_MAX_SEEDING_ROWS, 4 * k), generator)
    rows = (sample.values[subset] - sample.values[0]) / scales
    weights, norms = 1 if sample.weights is None else sample.weights[subset], np.einsum("ij,ij->i", rows, rows)
    indices, fractions = np.empty((n_sets, k), np.int64), generator.random((k, n_sets, 1))
    distances = np.full((n_sets, len(rows)), 4 * norms.max())
    for step in range(k):
        edges = (np.sqrt(np.abs(distances)) * weights).cumsum(axis=1)
        indices[:, step] = chosen = (edges >= fractions[step] * edges[:, -1:]).argmax(axis=1)
        distances = np.minimum(distances, norms + norms[chosen, None] - 2 * np.einsum("sj,ij->si", rows[chosen], rows))
    return subset[indices]


def _drop_trailing_runs(entry: Entry) -> None:
    """The second run takes over if the best one becomes degenerate under a lower tolerance."""
    entry.runs = sorted(entry.runs, key=_get_log_likelihood, reverse=True)[:2]


def _iter_splits(statistics: Statistics, scales: Floats) -> Iterator[Statistics]:
    """Replace each component in turn by its two halves across its longest axis, in units of `scales`."""
    weight_sum, means, covariances = statistics
    matrices = covariances if covariances.ndim == 3 else covariances[:, None] * np.eye(len(scales))
    variances, axes = np.linalg.eigh(matrices / scales / scales[:, None])
    offsets = axes[:, :, -1] * np.sqrt(2 / math.pi * variances[:, -1:].clip(min=0)) * scales
    for index, offset in enumerate(offsets):
        order, halves = np.append(np.arange(len(means)), index), [index, -1]
        new_weight_sum, new_means, new_matrices = weight_sum[order], means[order], matrices[order]
        new_weight_sum[halves] /= 2
        new_means[halves] += [offset, -offset]
        new_matrices[halves] -= offset * offset[:, None]
        yield new_weight_sum, new_means, new_matrices


def _iter_removals(statistics: Statistics, first_index: int) -> Iterator[Statistics]:
    weight_sum, means, covariances = statistics
    for is_kept in ~np.eye(len(means), dtype=bool)[first_index:]:
        yield weight_sum[is_kept], means[is_kept], covariances[is_kept]
