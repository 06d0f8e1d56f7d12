"""Fitting latent class mixtures to one data set. The estimator and the search share this."""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..._base.progress import track_progress
from ..._base.restarts import select_best_run
from ..._data.errors import describe_column
from ..._data.memory import check_memory
from ..._stats.counts import Counts
from ..._stats.families.base import Alpha
from ..._stats.families.normal import GaussianFamily
from ..._stats.families.schema import Schema
from ..._stats.tables import (
    EncodedTable,
    Statistics,
    TableDataset,
    TableModel,
    draw_sample,
    run_e_step,
    sum_log_base_measure,
)
from ..._typing import Array, Floats
from .._em import EMRun, run_plain_em, run_squarem
from .._state import export_history
from .._stepwise import MAX_BATCH_HISTORY, count_effective_rows
from .initialization import Initializer, choose_sample_size
from .problem import LatentParameters, LatentProblem
from .state import LatentState

# tol="auto" stops at this improvement for each row. It is tighter for few rows, whose passes cost little.
_MIN_IMPROVEMENT_RANGE, _MAX_EXACT_ROWS = (1e-10, 2e-7), 1000
_RESOLUTION_ROWS = 4000
_FULL_RACE_SIZE, _FULL_RACE_ITERATIONS = 4, (5, 10)
_RESUME_BLEND_FRACTION = 1e-12
_BYTES_PER_VALUE = 160  # of the parameters: the iterates of SQUAREM, the coefficients and the sums

type LatentRun = EMRun[LatentProblem, LatentParameters]


@dataclass(frozen=True, slots=True)
class LatentOptions:
    """The estimator's parameters that control a fit. None stands for "auto"."""

    alpha: Alpha
    init_params: str
    n_init: int
    tol: float | None
    max_iter: int
    verbose: int


class LatentFitter:
    """It holds what the fits of all sizes share: the overall statistics and the priors."""

    def __init__(
        self,
        dataset: TableDataset,
        schema: Schema,
        options: LatentOptions,
        frame_library: str | None,
        previous: LatentState | None = None,
    ) -> None:
        """With `previous`, the priors also describe the rows that it has seen."""
        self.dataset, self.schema, self.options, self._frame_library = dataset, schema, options, frame_library
        self._row_weight, self._log_base_measure = (
            min(1, 1 / dataset.weight_scale),
            sum_log_base_measure(dataset, schema),
        )
        samples: list[Any] = [None] * len(schema.families)
        if any(isinstance(family, GaussianFamily) for family in schema.families):
            samples = draw_sample(dataset, schema, _RESOLUTION_ROWS, seed=0).datasets
        pairs = list(zip(schema.families, samples, strict=True))
        self._resolutions = {family.name: family.find_resolution(sample) for family, sample in pairs}
        reference = np.concatenate([np.zeros((1, 1)), *(family.create_reference(sample) for family, sample in pairs)])
        unlabeled: Any = dataset.map_partitions(EncodedTable.without_known)
        self._overall = run_e_step(unlabeled, TableModel(schema, reference)).statistics
        if previous is None:
            self._check_observed()
        else:
            for name, statistics in previous.get_statistics().items():
                self._overall[name] = _merge(self._overall[name], statistics.merge_groups())
                self._resolutions[name] = np.minimum(self._resolutions[name], previous.resolutions[name])
        self._priors = self._create_priors(options.alpha)

    def _check_observed(self) -> None:
        for family in self.schema.families:
            if (is_empty := family.find_empty_columns(self._overall[family.name])).any():
                column = describe_column(self.dataset.feature_names, family.columns[int(is_empty.argmax())])
                raise ValueError(f"Every value in {column} of X is missing. Drop the column.")

    def _create_priors(self, alpha: Alpha) -> dict[str, Any]:
        return {
            family.name: family.create_prior(
                self._overall[family.name], alpha, self._row_weight, self._resolutions[family.name]
            )
            for family in self.schema.families
        }

    def create_problem(self, k: int) -> LatentProblem:
        n_values = self.schema.n_entries * max(k, 8)
        check_memory(
            _BYTES_PER_VALUE * n_values, f"A model of {n_values:,} values", "Use fewer components or categories."
        )
        return LatentProblem(self.dataset, self.schema, k, self._priors, self._log_base_measure)

    @cached_property
    def _known_weight(self) -> float:
        return self.dataset.map_reduce(_sum_known_weights, operator.add)

    def _find_center(self, k: int) -> Floats:
        """Return the values in which each component describes its known rows and one average row."""
        smoothed = LatentProblem(self.dataset, self.schema, 1, self._create_priors(None))
        center = smoothed.m_step(np.ones(1), self._overall).repeat(k, axis=1)
        if self._known_weight:
            known_rows: Any = self.dataset.map_partitions(_select_known_rows)
            known = run_e_step(known_rows, TableModel(self.schema, center)).statistics
            average = {
                family.name: family.compute_implied_statistics(values, np.full(k, self._row_weight))
                for family, values in self.schema.iter_values(center)
            }
            center = smoothed.m_step(np.ones(k), {name: _merge(known[name], average[name]) for name in known})
        center[0] = -math.log(k)
        return center

    def initialize(self, problem: LatentProblem, generator: np.random.Generator) -> Floats:
        k = problem.n_components
        initializer = Initializer(problem, self._find_center(k), generator)
        if k == 1:
            return initializer.center
        if self.options.init_params == "random":
            return initializer.draw_population(1)[:, 0]
        size = choose_sample_size(self.dataset.map_reduce(operator.methodcaller("estimate_cycles", 8 * k), max) / 8, k)
        seed = int(generator.integers(2**63))
        sample = draw_sample(self.dataset, self.schema, size, seed, self._known_weight, self._row_weight)
        sampled = LatentProblem(sample, self.schema, k, self._priors)
        optima = replace(initializer, problem=sampled).find_optima()
        if self.dataset.n_rows <= size:
            return optima[0].values
        population = np.stack([each.values for each in optima[:_FULL_RACE_SIZE]], axis=1)
        population = initializer.blend(population, k / size)
        return (population if len(optima) == 1 else initializer.race(population, _FULL_RACE_ITERATIONS))[:, 0]

    def run_em(self, problem: LatentProblem, values: Floats) -> LatentRun:
        """The last objective is that of `get_parameters`."""
        options, initial = self.options, LatentParameters(values)
        with track_progress(
            options.verbose, "EM", "log-likelihood" if options.alpha == 0 else "log posterior"
        ) as report:
            if options.tol is None and options.max_iter:
                low, high = _MIN_IMPROVEMENT_RANGE
                min_improvement = min(high, low * max(1, problem.dataset.n_rows / _MAX_EXACT_ROWS))
                return run_squarem(problem, initial, min_improvement, options.max_iter + 1, report)
            run = run_plain_em(problem, initial, options.tol or 0, options.max_iter, report, -math.inf)
        last = problem.run_iteration(run.last.after)
        return replace(run, objectives=[*run.objectives, last.objective], last=last)

    def fit(self, k: int, generator: np.random.Generator) -> LatentRun:
        """Return the best run."""
        problem = self.create_problem(k)

        def iter_runs() -> Iterator[LatentRun]:
            for _ in range(self.options.n_init if k > 1 else 1):
                yield self.run_em(problem, self.initialize(problem, generator))

        def compute_loss(run: LatentRun) -> float:
            """Any run without a collapsed component is better than any with one."""
            return math.asinh(-run.last.objective) + 1000 * float(problem.find_collapsed(run.last.before)[0])

        best = select_best_run(iter_runs(), compute_loss)
        assert best is not None
        return best

    def resume_values(self, previous: LatentState) -> Floats:
        """Return the values for a run that continues from `previous`, in which no row is impossible."""
        k = len(previous.weights)
        return self.create_problem(k).blend(self._adopt_values(previous), self._find_center(k), _RESUME_BLEND_FRACTION)

    def _adopt_values(self, previous: LatentState) -> Floats:
        """Return the values of `previous` for this schema. A new category is equally likely in all components."""
        blocks = [previous.model.values[:1]]
        for family, (old_family, values) in zip(
            self.schema.families, previous.schema.iter_values(previous.model.values), strict=True
        ):
            blocks.append(values)
            if family.n_values != old_family.n_values:
                zeros = Counts(np.zeros((family.n_values, values.shape[1])), self.schema.categories)
                blocks[-1] = zeros.merge(Counts(values, previous.categories)).matrix
        return np.concatenate(blocks)

    def create_state(self, run: LatentRun, keeps_order: bool = False) -> LatentState:
        values, source = run.last.before
        order = self._order_components(values, keeps_order)
        statistics = {name: each.select_groups(order) for name, each in source.statistics.items()} if source else None
        history = export_history(run.objectives[:-1], np.array(run.objectives[1:]), run.converged)
        return self._export(values[:, order], statistics, self.dataset.total_weight, self.dataset.n_rows, history)

    def _order_components(self, values: Floats, keeps_order: bool) -> Array:
        return (
            np.arange(values.shape[1]) if keeps_order or self._known_weight else np.argsort(-values[0], kind="stable")
        )

    def run_stepwise_iteration(self, previous: LatentState) -> LatentState:
        """Update the running statistics of `previous`, with this data set as the batch."""
        dataset, problem = self.dataset, self.create_problem(len(previous.weights))
        batch, n_rows_seen = problem.e_step(self._adopt_values(previous)), previous.n_rows_seen
        decay = count_effective_rows(n_rows_seen, max(1, previous.n_parameters)) / n_rows_seen
        total_weight = previous.total_weight + dataset.total_weight
        growth = total_weight / (decay * previous.total_weight + dataset.total_weight)
        statistics = {
            name: _merge(batch.statistics[name], running.scale_weights(decay)).scale_weights(growth)
            for name, running in previous.get_statistics().items()
        }
        values = problem.m_step(decay * previous.total_weight * previous.weights + batch.weight_sum, statistics)
        score = (batch.log_likelihood[0] + self._log_base_measure) / dataset.total_weight
        history = np.append(previous.history[1 - MAX_BATCH_HISTORY :], score)
        fields = export_history(history.tolist(), history, converged=False) | {"n_iter": previous.n_iter + 1}
        state = self._export(values, statistics, total_weight, n_rows_seen + dataset.n_rows, fields)
        kept = {
            name: getattr(previous, name) for name in ("feature_names_in", "frame_library", "requested_n_components")
        }
        return replace(state, **kept, has_prior=False)

    def _export(
        self, values: Floats, statistics: Statistics | None, total_weight: float, n_rows: int, history: dict[str, Any]
    ) -> LatentState:
        counts = self._overall.get("multinomial")
        return LatentState(
            n_features_in=self.dataset.n_features,
            feature_names_in=self.dataset.feature_names,
            column_families=[*map(str, self.schema.column_families)],
            categories=self.schema.categories,
            requested_n_components=values.shape[1],
            frame_library=self._frame_library,
            multinomial_total=float(counts.matrix.sum() / total_weight) if isinstance(counts, Counts) else 0.0,
            weights=np.exp(values[0]),
            **self.schema.to_fields(values),
            **history,
            has_prior=self.options.alpha != 0,
            statistics=statistics,
            total_weight=total_weight,
            n_rows_seen=n_rows,
            resolutions=self._resolutions,
        )


def _merge(left: Any, right: Any) -> Any:
    """Merge two `Counts`, in the order of the categories of `left`, or two `Moments`."""
    return left.merge(right)


def _sum_known_weights(table: EncodedTable) -> float:
    return 0.0 if table.known is None else _select_known_rows(table).total_weight


def _select_known_rows(table: EncodedTable) -> EncodedTable:
    assert table.known is not None
    return table.with_weights((table.known >= 0) * (1.0 if table.weights is None else table.weights))
