"""Fitting a search's candidates from shared initializations."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from .._base.restarts import select_best_run
from .._base.search import Candidate, Row
from .._data.in_memory import InMemoryDataset
from .._data.partitioned import NumericDataset
from .._kernels import Scatter
from .._stats.covariance.types import COVARIANCE_TYPES, CovarianceType
from .._stats.moments import Moments
from .._stats.precision import Scores
from ._clutter import sample_without_clutter
from ._criteria import CRITERIA, compute_criteria, derive_criteria
from ._degeneracy import DegeneracyDetector, create_compiled_problem, create_shared_floor, estimate_from_moments
from ._fitting import Initialize
from ._gaussian_mixture import GaussianMixture
from ._gaussian_problem import GaussianRun
from ._initialization import Initializer, accumulate_observed_moments
from ._lattice_collapse import LatticeCollapseDetector
from ._noise import find_bounds
from ._race import Race
from ._race.sample import draw_sample
from ._screening import Screening

type Key = tuple[int, str]  # the number of components, and mclust's name of the model

_MAX_SCREENED_FEATURES = 100  # with matrices. For more, LAPACK's factorizations repay the interpreter's overhead
_NO_CRITERIA = dict.fromkeys([*CRITERIA, "log_likelihood"], np.nan)


class CandidateGrid:
    """Fits the candidates of one search, which share their initializations and a variance floor.

    With `init_params="auto"`, a `Screening` first finds each candidate's best start. If it has solved the same problem
    as the template would, on all rows, only the winner is fitted again.
    """

    def __init__(
        self,
        dataset: NumericDataset,
        template: GaussianMixture,
        counts: list[int],
        names: list[str],
        criterion: str,
        generator: np.random.Generator,
    ) -> None:
        self.degenerate_columns: Counter[int] = Counter()  # for each column, the runs that collapsed in it alone
        self._dataset, self._template, self._names, self._criterion = dataset, template, names, criterion
        observed = accumulate_observed_moments(dataset)
        self._noise_bounds = find_bounds(dataset) if template.noise else None
        is_matrix = any(COVARIANCE_TYPES[name].storage.ndim == 2 for name in names)
        self._scatter = scatter = Scatter.MATRICES if is_matrix else Scatter.PER_FEATURE
        initial_rows = sample_without_clutter(dataset, max(counts), generator) if template.noise else dataset
        self._create_initializer = partial(Initializer, initial_rows, generator=generator, observed=observed)
        self._race = Race(initial_rows, max(counts), generator) if template.init_params == "auto" else None
        if self._race is None:
            finest = self._create_initializer(max(counts)).compute_kmeans_moments(scatter)
        else:
            self._get_partitions = cache(partial(self._race.compute_initial_moments, scatter=scatter))
            # Random seeds would ignore known components, to which partitions are aligned.
            n_partitions = 1 if self._race.sample.known is None else template.n_init
            finest = self._get_partitions(max(counts), n_partitions)[-1]
        overall = finest.merge_groups()
        self._floor = floor = create_shared_floor(dataset, finest.convert_scatter(Scatter.PER_FEATURE), overall)
        self._initial_floor, self._detectors = floor.min_variance, dict[str, DegeneracyDetector]()
        self._create_detector = partial(
            DegeneracyDetector, dataset, options=template._create_options(), floor=floor, overall=overall
        )

        self._lattice: LatticeCollapseDetector | None = None
        if template.prior is None:
            values = (draw_sample(dataset, max(counts), generator) if self._race is None else self._race.sample).values
            self._lattice = LatticeCollapseDetector(values, overall.compute_total_variance())

        self._screening: Screening | None = None
        self._finished: dict[Key, Candidate] = {}
        if self._race is None or (is_matrix and dataset.n_features > _MAX_SCREENED_FEATURES):
            return
        sample = self._race.complete_sample
        problem, is_singular = create_compiled_problem(sample, dataset.dtype, floor, finest, overall)
        largest = max(counts), COVARIANCE_TYPES["full" if is_matrix else "diag"]
        self._screening = screening = Screening(
            sample, problem, largest, criterion, dataset.total_weight, dataset.n_threads, self._lattice
        )
        types_by_count = {k: list(self._get_distinct_types(k).values()) for k in counts}
        screening.run_initial(
            types_by_count, lambda k: self._get_partitions(k, n_partitions), template.n_init - n_partitions, generator
        )
        screening.refine_leaders()
        n_rows = dataset.n_rows
        if isinstance(dataset, InMemoryDataset) and dataset.weights is not None:
            n_rows = int(np.count_nonzero(dataset.weights))
        if len(sample) == n_rows and not (is_singular or dataset.allow_nan) and _is_maximum_likelihood(template):
            self._adopt_screening(screening)

    @property
    def is_outdated(self) -> bool:
        """Whether a tight cluster has lowered the floor on singular data, which increases every later likelihood."""
        is_lowered = self._floor.min_variance is not self._initial_floor and self._template.reg_covar == "auto"
        return is_lowered and not self._finished and any(each.is_singular for each in self._detectors.values())

    def iter_candidates(self, k: int) -> Iterator[Candidate]:
        draw_initializers, candidates = cache(partial(self._draw_initializers, k)), dict[str, Candidate]()
        for name in self._names:
            if (model := self._simplify_model(k, name)) not in candidates:
                finished = self._finished.get((k, model))
                candidates[model] = finished or self._fit_candidate(k, COVARIANCE_TYPES[name], draw_initializers)
            row, create_state = candidates[model]
            yield Candidate({"n_components": k, "covariance_type": name} | row, create_state)

    def _simplify_model(self, k: int, name: str) -> str:
        """Return the same name for the types that are equivalent with one component or one feature."""
        model = COVARIANCE_TYPES[name].model
        if self._template.prior is not None:
            return model
        model = model.replace("V", "E") if k == 1 else model
        return model[0] + "II" if self._dataset.n_features == 1 else model

    def _get_distinct_types(self, k: int) -> dict[str, CovarianceType]:
        """Return the first requested type for each simplified model."""
        types: dict[str, CovarianceType] = {}
        for name in self._names:
            types.setdefault(self._simplify_model(k, name), COVARIANCE_TYPES[name])
        return types

    def _adopt_screening(self, screening: Screening) -> None:
        """Use the screening's results, and fit the best of them until one that was fitted is still the best."""
        self.degenerate_columns, entries = screening.collapsed_columns, {}
        for entry in screening.entries.values():
            run, key = entry.best_run, (entry.k, self._simplify_model(entry.k, entry.covariance_type.model))
            row = _create_row(None, entry.n_parameters, False)
            if run is not None:
                scores = Scores(screening.scale * run.log_likelihood, screening.scale * run.log_top_responsibility)
                criteria = derive_criteria(scores, entry.n_parameters, self._dataset.total_weight)
                row = _create_row(criteria, entry.n_parameters, run.is_converged)
            entries[key], self._finished[key] = (
                entry,
                Candidate(row | {"n_degenerate_starts": entry.n_degenerate}, None),
            )
        while valid := [key for key, each in self._finished.items() if not each.row["degenerate"]]:
            key = min(valid, key=lambda key: self._finished[key].row[self._criterion])
            if self._finished[key].create_state is not None:
                break
            self._finished[key] = self._fit_candidate(key[0], entries[key].covariance_type, dict)
            self._finished[key].row["n_degenerate_starts"] += entries[key].n_degenerate

    def _draw_initializers(self, k: int) -> dict[Initialize, int]:
        """Return the distinct ones with their multiplicities."""
        template = self._template
        if self._race is not None:
            return {partial(estimate_from_moments, moments): 1 for moments in self._get_partitions(k, template.n_init)}
        initializer = self._create_initializer(k)
        if template.init_params == "kmeans":
            return _draw_kmeans_initializers(initializer, template.n_init, self._scatter)
        return {partial(initializer.create_parameters, template.init_params, {}): 1 for _ in range(template.n_init)}

    def _fit_candidate(
        self, k: int, covariance_type: CovarianceType, draw_initializers: Callable[[], dict[Initialize, int]]
    ) -> Candidate:
        """Start from the screening's optimum. If there is none, or it becomes degenerate, try all initializations."""
        fitter = self._template._create_fitter(self._dataset, covariance_type.name, k, self._floor, self._noise_bounds)
        if (detector := self._detectors.get(name := covariance_type.unconstrained.name)) is None:
            detector = self._detectors[name] = self._create_detector(covariance_type.unconstrained)
        n_degenerate, best = 0, None

        def iter_valid_runs(initializers: dict[Initialize, int]) -> Iterator[GaussianRun]:
            nonlocal n_degenerate
            for run, multiplicity in zip(fitter.iter_runs(initializers), initializers.values(), strict=True):
                if (columns := detector.find_degenerate_columns(run.last.after, fitter)) is None:
                    columns = self._find_lattice_collapse(covariance_type, run.last.after.moments)
                if columns is None:
                    yield run
                else:
                    self.degenerate_columns.update(columns * multiplicity)
                    n_degenerate += multiplicity

        if self._screening is not None and (moments := self._screening.get_moments(k, covariance_type)) is not None:
            best = next(iter_valid_runs({partial(estimate_from_moments, moments): 1}), None)
        best = best or select_best_run(iter_valid_runs(draw_initializers()), lambda run: -run.last.objective)
        n_parameters = covariance_type.count_mixture_parameters(k, self._dataset.n_features, self._template.noise)
        counts = {"n_degenerate_starts": n_degenerate}
        if best is None:
            return Candidate(_create_row(None, n_parameters, False) | counts, None)
        criteria = compute_criteria(self._dataset, fitter.get_parameters(best).gaussians, use_float32=False)
        row = _create_row(criteria, n_parameters, best.converged) | counts
        return Candidate(row, partial(fitter.create_state, best))

    def _find_lattice_collapse(self, covariance_type: CovarianceType, moments: Moments | None) -> list[int] | None:
        if self._lattice is None or moments is None:
            return None
        own_type = COVARIANCE_TYPES["tied" if moments.pooled else "full" if moments.scatter.ndim == 3 else "diag"]
        column = self._lattice.find_column(
            covariance_type, moments.weight_sum, moments.mean, own_type.estimate(moments)
        )
        return None if column is None else [column]


def _is_maximum_likelihood(template: GaussianMixture) -> bool:
    """Whether the template's runs have the objective and the stopping rule of the screening's."""
    has_prior = template.prior is not None or template.weight_prior is not None
    return not (has_prior or template.noise) and template.tol == template.reg_covar == template.max_iter == "auto"


def _create_row(criteria: dict[str, float] | None, n_parameters: int, converged: bool) -> Row:
    row = {"n_parameters": n_parameters, "converged": converged, "degenerate": criteria is None}
    return (criteria or _NO_CRITERIA) | row


def _draw_kmeans_initializers(initializer: Initializer, n_init: int, scatter: Scatter) -> dict[Initialize, int]:
    """Return the distinct ones with their multiplicities. Only the first is refined, or all would be the same."""
    distinct: dict[bytes, Initialize] = {}
    multiplicities: Counter[Initialize] = Counter()
    for index in range(n_init):
        moments = initializer.compute_kmeans_moments(scatter, refined=index == 0)
        order = np.lexsort((*moments.mean.T.astype(np.float32), moments.weight_sum))
        offsets = (moments.mean[order] - moments.mean[order[0]]).astype(np.float32)
        key = moments.weight_sum[order].tobytes() + offsets.tobytes()
        multiplicities[distinct.setdefault(key, partial(estimate_from_moments, moments))] += 1
    return multiplicities
