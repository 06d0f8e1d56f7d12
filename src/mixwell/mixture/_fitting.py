"""Fitting a mixture of one size and covariance type to one data set. The estimators and the search share this."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from .._base.parameters import create_generator
from .._base.progress import track_progress
from .._data.partitioned import NumericDataset
from .._kernels import Scatter
from .._stats.covariance.regularization import Regularizer, Ridge, VarianceFloor
from .._stats.covariance.types import CovarianceType
from .._stats.expectation import ExpectationPass
from .._stats.moments import Moments, accumulate_overall_moments
from .._typing import Floats, Seed
from ..priors import Dirichlet, NormalInverseWishart
from ._criteria import sum_scores
from ._em import run_plain_em, run_squarem
from ._floor_probe import FloorProbe
from ._gaussian_problem import EMProblem, GaussianRun
from ._lattice_collapse import compute_batch_rounding_variances, find_collapsed_columns
from ._m_step import MStep, PosteriorModeMStep
from ._noise import create_expectation
from ._parameters import MixtureParameters
from ._priors import ComponentPrior
from ._race.sample import draw_sample
from ._state import GaussianMixtureState, MixtureState, export_history, export_parameters
from ._stepwise import MAX_BATCH_HISTORY, compute_implied_moments, update_running_moments
from ._stream import has_new_cluster, recluster_stream
from ._variational import VariationalMStep, VariationalPrior
from ._variational_prior import limit_final_prior, limit_initial_prior
from ._variational_state import VariationalState

# tol="auto" aims to end within the larger of these distances from the optimum. Since EM converges slowly, it stops
# only when the improvement is smaller than that by the safety factor.
_TARGET_TOTAL_NATS, _TARGET_NATS_PER_ROW, _SAFETY_FACTOR = 0.5, 1e-5, 50
_MAX_PRIOR_UPDATES = 3
_MIN_RELATIVE_WEIGHT, _MIN_WEIGHT_DIFFERENCE = 0.2, 0.03  # of a component that is not empty, and of distinct optima
_MAX_UNCHECKED_NARROWING = 1e3  # of a variance in the covariance prior

type Initialize = Callable[[MStep], MixtureParameters]


@dataclass(frozen=True, slots=True)
class EMOptions:
    """The estimator's parameters that control a run. None stands for "auto"."""

    tol: float | None
    reg_covar: float | None
    max_iter: int
    verbose: int
    verbose_interval: int
    target_nats_per_row: float = _TARGET_NATS_PER_ROW


class MixtureFitter[State: MixtureState](ABC):
    objective_name: str
    objective_divisor = 1.0
    empties_components = False  # whether a component without rows is a valid result
    _floor: VarianceFloor | None = None  # if all runs share one

    def __init__(self, dataset: NumericDataset, covariance_type: CovarianceType, k: int, options: EMOptions) -> None:
        self.dataset, self.covariance_type, self.n_components, self.options = dataset, covariance_type, k, options
        self._expectation, self._max_iterations = ExpectationPass(dataset, covariance_type, k), options.max_iter

    @abstractmethod
    def create_m_step(self) -> MStep: ...

    @abstractmethod
    def create_state(self, run: GaussianRun) -> State: ...

    def with_floor(self, floor: VarianceFloor) -> Self:
        fitter = copy(self)
        fitter._floor = floor
        return fitter

    def get_lower_bounds(self, run: GaussianRun) -> list[float]:
        return run.objectives

    def finish_run(self, run: GaussianRun) -> GaussianRun:
        """Return the run to export, given the best one."""
        return run

    def iter_runs(
        self, initializers: Iterable[Initialize], previous_objective: float = -math.inf
    ) -> Iterator[GaussianRun]:
        """Run EM once from each initialization."""
        dataset, options = self.dataset, self.options
        for initialize in initializers:
            problem = self._create_problem()
            initial, max_iter = initialize(problem.maximization), self._max_iterations
            if problem.probe is not None:
                problem.probe.start_run(is_estimated=initial.moments is not None)
            with track_progress(options.verbose, "EM", self.objective_name, options.verbose_interval) as report:
                if options.tol is None and max_iter:
                    # Weights that are all far below 1 scale the log-likelihood down, and the target with it.
                    total_nats = _TARGET_TOTAL_NATS * min(1, 1 / dataset.weight_scale)
                    target = max(total_nats, options.target_nats_per_row * dataset.total_weight)
                    min_improvement = target / _SAFETY_FACTOR / self.objective_divisor
                    run = run_squarem(problem, initial, min_improvement, max_iter, report)
                else:
                    run = run_plain_em(problem, initial, options.tol or 0, max_iter, report, previous_objective)
            yield run
            del run, problem, initial  # so that a losing run is freed before the next one starts

    def _create_problem(self) -> EMProblem:
        m_step = self.create_m_step()
        floor = m_step.regularizer
        probe = self.create_probe(floor) if isinstance(floor, VarianceFloor) and floor.is_deferred else None
        return EMProblem(self._expectation, m_step, self.objective_divisor, probe)

    def create_probe(self, floor: VarianceFloor) -> FloorProbe:
        return FloorProbe(self.dataset, self.covariance_type, self._expectation, floor)

    def _create_regularizer(self) -> Regularizer:
        d, reg_covar = self.dataset.n_features, self.options.reg_covar
        if self._floor is not None:
            return self._floor
        if reg_covar is not None:
            return Ridge(reg_covar, d)
        # The moments of a single component of complete rows do not depend on its parameters, so it cannot collapse.
        is_deferred = self.n_components > 1 or self.dataset.allow_nan
        get_observed = partial(accumulate_overall_moments, self.dataset, Scatter.PER_FEATURE)
        return VarianceFloor(
            self.dataset.dtype,
            d,
            is_deferred=is_deferred,
            get_observed=get_observed if self.dataset.allow_nan else None,
        )

    def _export_parameters(self, parameters: MixtureParameters) -> dict[str, Any]:
        fields = export_parameters(parameters, self.dataset.dtype)
        return fields | {"feature_names_in": self.dataset.feature_names, "requested_n_components": self.n_components}


class PosteriorModeFitter(MixtureFitter[GaussianMixtureState]):
    """Its objective is the log posterior, or without priors the log-likelihood, for a unit of weight."""

    def __init__(
        self,
        dataset: NumericDataset,
        covariance_type: CovarianceType,
        k: int,
        options: EMOptions,
        prior: NormalInverseWishart | str | None = None,
        weight_prior: Dirichlet | None = None,
        floor: VarianceFloor | None = None,
        noise_bounds: Floats | None = None,
    ) -> None:
        """If reg_covar is "auto", all runs use `floor` where one is passed. They always share the prior."""
        super().__init__(dataset, covariance_type, k, options)
        self._noise_bounds = noise_bounds
        self._expectation = create_expectation(dataset, covariance_type, k, noise_bounds)
        explicit_prior = None if isinstance(prior, str) else prior
        if explicit_prior is not None and len(explicit_prior.location) != dataset.n_features:
            raise ValueError(
                f"The prior is over {len(explicit_prior.location)} features, but X has {dataset.n_features}."
            )
        self._prior = None if prior is None else ComponentPrior(covariance_type, k, explicit_prior)
        self._concentration = alpha = None if weight_prior is None else weight_prior.alpha
        if alpha is not None and (len(alpha) != k or alpha.min() < 1):
            raise ValueError(
                f"weight_prior needs n_components={k} concentrations of at least 1, or the posterior has no mode. "
                f"Got {alpha.tolist()}. To empty unneeded components, use BayesianGaussianMixture."
            )
        self._floor = floor if options.reg_covar is None else None
        self.has_prior = prior is not None or weight_prior is not None
        self.objective_name = "log posterior" if self.has_prior else "log-likelihood"
        self.objective_divisor = dataset.total_weight
        # An accelerated run returns parameters whose objective it has computed, which takes one more E step.
        self._is_accelerated = options.tol is None
        self._max_iterations = options.max_iter and options.max_iter + self._is_accelerated

    def create_m_step(self) -> MStep:
        return PosteriorModeMStep(
            self.covariance_type, self._create_regularizer(), self._prior, self._concentration, self._noise_bounds
        )

    def with_floor_of(self, state: GaussianMixtureState | None) -> Self:
        """Keep the floor that was raised for `state`, if there is one and reg_covar is "auto"."""
        if state is None or state.min_variance is None or self.options.reg_covar is not None:
            return self
        return self.with_floor(VarianceFloor(self.dataset.dtype, state.n_features_in).copy_raised(state.min_variance))

    def get_lower_bounds(self, run: GaussianRun) -> list[float]:
        return run.objectives[:-1] if self._is_accelerated else run.objectives

    def get_parameters(self, run: GaussianRun) -> MixtureParameters:
        return run.last.before if self._is_accelerated else run.last.after

    def create_state(self, run: GaussianRun) -> GaussianMixtureState:
        parameters, objectives = self.get_parameters(run), run.objectives
        fields = self._export_parameters(parameters)
        if objectives and not self._is_accelerated:
            log_likelihood = sum_scores(self.dataset, parameters.gaussians, use_float32=True).log_likelihood
            objective = run.problem.maximization.compute_objective(log_likelihood, parameters.gaussians, parameters)
            objectives = [*objectives, objective / self.objective_divisor]
        return GaussianMixtureState(
            **fields,
            **export_history(self.get_lower_bounds(run), np.array(objectives[1:]), run.converged),
            has_prior=self.has_prior,
            min_variance=run.problem.maximization.regularizer.raised_min_variance,
            moments=parameters.moments,
            n_rows_seen=0 if parameters.moments is None else self.dataset.n_rows,
        )

    def run_stepwise_iteration(
        self, initialize: Initialize, previous: GaussianMixtureState | None, random_state: Seed
    ) -> GaussianMixtureState:
        """Update the running moments of `previous`, if there is one, with this data set as the batch."""
        dataset, problem = self.dataset, self._create_problem()
        before = initialize(problem.maximization)
        batch, log_likelihood = problem.e_step(before.gaussians)
        moments, n_rows_seen, history = batch, 0, np.array([log_likelihood / dataset.total_weight])
        if previous is not None:
            n_parameters = self.covariance_type.count_mixture_parameters(self.n_components, dataset.n_features)
            # Parameters that came from no rows count as one row each, so that a small batch does not replace them.
            n_rows_seen = previous.n_rows_seen or n_parameters
            running = previous.moments or compute_implied_moments(
                before, n_rows_seen * dataset.total_weight / dataset.n_rows
            )
            moments = update_running_moments(running, n_rows_seen, batch, n_parameters, dataset.n_rows)
            if self._noise_bounds is None and has_new_cluster(dataset, before, batch, n_rows_seen):
                moments = recluster_stream(dataset, self.covariance_type, running, batch, random_state) or moments
            history = np.append(previous.history[1 - MAX_BATCH_HISTORY :], history)
        after = problem.maximization.estimate_parameters(moments, before.gaussians)
        if problem.probe is not None and problem.probe.review_batch(moments, batch, before.covariances):
            after = problem.maximization.estimate_parameters(moments, before.gaussians)
        if (raised := self._raise_batch_floor(problem.maximization.regularizer, moments, random_state)) is not None:
            problem.maximization.regularizer = raised
            after = problem.maximization.estimate_parameters(moments, before.gaussians)

        fields = export_history(history.tolist(), history, converged=False)
        fields["min_variance"] = problem.maximization.regularizer.raised_min_variance
        if previous is None:
            fields |= self._export_parameters(after)
        else:
            fields |= export_parameters(after, previous.means.dtype) | {
                "feature_names_in": previous.feature_names_in,
                "requested_n_components": previous.requested_n_components,
                "n_iter": previous.n_iter + 1,
            }
        return GaussianMixtureState(**fields, moments=moments, n_rows_seen=n_rows_seen + dataset.n_rows)

    def _raise_batch_floor(self, floor: Regularizer, running: Moments, random_state: Seed) -> VarianceFloor | None:
        """Return a floor at the rounding variances of the discrete columns in which components have collapsed."""
        if not isinstance(floor, VarianceFloor) or not floor.was_clipped:
            return None
        assert floor.min_variance is not None
        is_collapsed = find_collapsed_columns(self.covariance_type, running, floor.min_variance, self.dataset)
        if not is_collapsed.any():
            return None
        values = draw_sample(self.dataset, self.n_components, create_generator(random_state)).values
        rounding = compute_batch_rounding_variances(values)
        is_raised = is_collapsed & (rounding > floor.min_variance)
        return floor.copy_raised(np.where(is_raised, rounding, floor.min_variance)) if is_raised.any() else None


class VariationalFitter(MixtureFitter[VariationalState]):
    """Its objective is the evidence lower bound, summed over rows."""

    objective_name = "lower bound"
    empties_components = True

    def __init__(
        self,
        dataset: NumericDataset,
        covariance_type: CovarianceType,
        k: int,
        options: EMOptions,
        prior: VariationalPrior,
        is_resumed: bool,
    ) -> None:
        """With `is_resumed`, the "auto" priors come from an earlier fit, which has already limited them."""
        super().__init__(dataset, covariance_type, k, options)
        self._prior, is_auto = prior, k > 1 and (prior.is_mean_precision_auto or prior.is_covariance_auto)
        self._needs_initial_limit = self._needs_final_limit = is_auto and not is_resumed

    def _get_prior(self, moments: Moments) -> VariationalPrior:
        """All runs share the prior, so that their lower bounds are comparable."""
        if self._needs_initial_limit:
            self._prior = limit_initial_prior(self._prior, self.covariance_type, moments)
            self._needs_initial_limit = False
        return self._prior

    def create_m_step(self) -> MStep:
        return VariationalMStep(self.covariance_type, self._create_regularizer(), self._get_prior)

    def _find_final_prior(self, problem: EMProblem, moments: Moments) -> VariationalPrior:
        covariance_type, d = self.covariance_type, self.dataset.n_features
        prior = limit_final_prior(self._prior, covariance_type, moments)
        before, after = (covariance_type.storage.get_variances(each.covariance, d) for each in (self._prior, prior))
        if (before <= _MAX_UNCHECKED_NARROWING * after).all():
            return prior
        # The variance of a discrete column may come only from small responsibilities, which this prior makes 0.
        trial = VariationalMStep(covariance_type, self._create_regularizer(), lambda moments: prior)
        sharpened = problem.e_step(trial.estimate_parameters(moments).gaussians)[0]
        return limit_final_prior(self._prior, covariance_type, sharpened)

    def finish_run(self, run: GaussianRun) -> GaussianRun:
        """Continue with the final "auto" priors. Narrower priors cannot decrease the objective in `history_`."""
        m_step = run.problem.maximization
        assert isinstance(m_step, VariationalMStep)
        candidate = m_step.race_winner
        for _ in range(_MAX_PRIOR_UPDATES if self._needs_final_limit else 0):
            if (moments := run.last.after.moments) is None:
                break
            prior = self._find_final_prior(run.problem, moments)
            if prior is self._prior:
                break
            self._prior, self._max_iterations = prior, self.options.max_iter - len(run.objectives)
            continued = next(self.iter_runs([operator.methodcaller("estimate_parameters", moments)]))
            converged = continued.converged if self._max_iterations else run.converged
            run = replace(continued, objectives=run.objectives + continued.objectives, converged=converged)
            if candidate is not None and self._is_distinct_optimum(candidate, run):
                self._max_iterations = self.options.max_iter
                alternative = next(self.iter_runs([operator.methodcaller("estimate_parameters", candidate)]))
                if alternative.converged and alternative.last.objective > run.last.objective + _TARGET_TOTAL_NATS:
                    run = alternative
            candidate = None
        return run

    def _is_distinct_optimum(self, candidate: Moments, run: GaussianRun) -> bool:
        """Broad priors distort overlapping clusters. But if they emptied a component, `candidate` is overfitted."""
        weights = np.sort(run.last.after.weights)
        difference = np.abs(weights - np.sort(candidate.weight_sum) / candidate.total_weight).sum()
        return bool(weights[0] * len(weights) > _MIN_RELATIVE_WEIGHT and difference > _MIN_WEIGHT_DIFFERENCE)

    def create_state(self, run: GaussianRun) -> VariationalState:
        parameters, prior = run.last.after, self._prior
        moments = parameters.moments
        weight_sum = parameters.weights * self.dataset.total_weight if moments is None else moments.weight_sum
        concentration, mean_precision, degrees_of_freedom = prior.compute_posterior(self.covariance_type, weight_sum)
        return VariationalState(
            **self._export_parameters(parameters),
            **export_history(run.objectives, np.array(run.objectives), run.converged),
            weight_concentration=concentration,
            mean_precision=mean_precision,
            degrees_of_freedom=self.covariance_type.to_public(degrees_of_freedom),
            weight_concentration_prior=prior.concentration,
            mean_precision_prior=prior.mean_precision,
            mean_prior=prior.mean,
            degrees_of_freedom_prior=prior.degrees_of_freedom,
            covariance_prior=prior.covariance[0],
        )
