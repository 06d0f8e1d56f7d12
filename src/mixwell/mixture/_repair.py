"""Repairing a converged run that is no useful optimum: it has lost a component, is at a saddle, or has collapsed."""

import math
from functools import cached_property, partial

import numpy as np

from .._base.parameters import create_generator
from .._stats.covariance.regularization import VarianceFloor
from .._typing import Array, Floats, Seed
from ._clutter import sample_without_clutter
from ._fitting import Initialize, MixtureFitter
from ._gaussian_problem import GaussianRun
from ._lattice_collapse import find_collapsed_columns
from ._m_step import MStep
from ._parameters import MixtureParameters
from ._race import Race
from ._race.lattice import find_lattice_steps
from ._race.sample import draw_sample
from ._race.trials import choose_trial_type, count_min_rows
from ._state import MixtureState

_MAX_FLOOR_ROUNDS = 4
_MAX_COINCIDENT_DISTANCE = 0.25  # between two means and two covariances, relative to the standard deviations
_MIN_SHIFT = 0.25  # in nats for each row: a warm start that gains more has been given other data


class RunRepairer:
    """Runs EM like `MixtureFitter.iter_runs`, and again if the result has one of the faults above."""

    def __init__(self, fitter: MixtureFitter[MixtureState], random_state: Seed) -> None:
        self._fitter, self._random_state = fitter, random_state

    @cached_property
    def _generator(self) -> np.random.Generator:
        return create_generator(self._random_state)

    def run(self, initialize: Initialize, is_raced: bool, previous_objective: float | None) -> GaussianRun:
        """`previous_objective` is that of the fit that a warm start continues."""
        fitter, is_warm = self._fitter, previous_objective is not None
        run = self._run_without_collapse(initialize, -math.inf if previous_objective is None else previous_objective)
        if is_raced or fitter.options.tol is not None or not run.converged or not self._is_suspect(run, is_warm):
            return run
        alternative = self._run_without_collapse(partial(self._race, run.last.after), -math.inf)
        # A warm start keeps an unused component for its cluster's return, unless the gain passes the BIC's penalty.
        k, dataset = fitter.n_components, fitter.dataset
        n_parameters = fitter.covariance_type.count_mixture_parameters(k, dataset.n_features) / k
        min_gain = n_parameters * math.log(dataset.n_rows) if is_warm else 0.01
        gain = (alternative.last.objective - run.last.objective) * fitter.objective_divisor
        return alternative if gain * dataset.n_rows / dataset.total_weight > min_gain else run

    def _is_suspect(self, run: GaussianRun, is_warm: bool) -> bool:
        fitter, parameters = self._fitter, run.last.after
        if fitter.n_components == 1 or (dataset := fitter.dataset).n_rows < 4 * fitter.n_components:
            return False
        gain = (run.objectives[-1] - run.objectives[0]) * fitter.objective_divisor / dataset.total_weight
        if is_warm and gain > _MIN_SHIFT:
            return True
        trial_type = choose_trial_type(fitter.covariance_type, dataset.n_rows, dataset.n_features, fitter.n_components)
        is_lost = parameters.weights * dataset.n_rows < count_min_rows(trial_type, dataset.n_features)
        if fitter.empties_components:
            return bool(np.count_nonzero(~is_lost) == 1 or _has_coincident_components(parameters, ~is_lost))
        return bool(is_lost.any() or _has_coincident_components(parameters, ~is_lost))

    def _race(self, current: MixtureParameters, m_step: MStep) -> MixtureParameters:
        """Return the winner of a race, with each component at the index of the nearest one in `current`."""
        from scipy.optimize import linear_sum_assignment

        dataset, k = self._fitter.dataset, self._fitter.n_components
        if current.gaussians.noise is not None:
            dataset = sample_without_clutter(dataset, k, self._generator)
        race = Race(dataset, k, self._generator)
        moments = race.find_moments(k, m_step.covariance_type)
        if race.sample.known is None:
            scales = np.sqrt(moments.compute_total_variance())
            offsets = (moments.mean[:, None] - current.gaussians.means) / np.where(scales > 0, scales, np.inf)
            moments = moments.reindex(linear_sum_assignment((offsets.clip(-1e6, 1e6) ** 2).sum(axis=2))[1], k)
        return m_step.estimate_parameters(moments)

    def _run_without_collapse(self, initialize: Initialize, previous_objective: float) -> GaussianRun:
        """If components collapse in discrete columns, start again with their rounding variances as the floor."""
        fitter, initial = self._fitter, None

        def initialize_once(m_step: MStep) -> MixtureParameters:
            nonlocal initial
            if initial is None:
                initial = initialize(m_step)
                return initial
            return initial if initial.moments is None else m_step.estimate_parameters(initial.moments)

        run, rounding = next(fitter.iter_runs([initialize_once], previous_objective)), None
        for _ in range(_MAX_FLOOR_ROUNDS):
            floor, moments = run.problem.maximization.regularizer, run.last.after.moments
            if not isinstance(floor, VarianceFloor) or not floor.was_clipped or moments is None:
                break
            assert floor.min_variance is not None
            is_collapsed = find_collapsed_columns(fitter.covariance_type, moments, floor.min_variance, fitter.dataset)
            if not is_collapsed.any():
                break
            rounding = self._compute_rounding_variances() if rounding is None else rounding
            if not (is_raised := is_collapsed & (rounding > floor.min_variance)).any():
                break
            raised = floor.copy_raised(np.where(is_raised, rounding, floor.min_variance))
            run = next(fitter.with_floor(raised).iter_runs([initialize_once], previous_objective))
        return run

    def _compute_rounding_variances(self) -> Floats:
        """They are 0 if each distinct row can have its own component, which is then the only possible answer."""
        values = draw_sample(self._fitter.dataset, self._fitter.n_components, self._generator).values
        has_few_rows = len({row.tobytes() for row in values}) <= self._fitter.n_components
        return np.zeros(values.shape[1]) if has_few_rows else find_lattice_steps(values) ** 2 / 12


def _has_coincident_components(parameters: MixtureParameters, is_used: Array) -> bool:
    """Two nearly equal components are a saddle point, which EM leaves too slowly to notice."""
    covariance_type, means = parameters.gaussians.covariance_type, parameters.gaussians.means
    storage, covariances = covariance_type.storage, parameters.covariances
    if covariance_type.tied:
        covariances = np.broadcast_to(covariances, (len(means), *covariances.shape[1:]))
    deviations = np.sqrt(storage.get_variances(covariances, means.shape[1]))
    for index in np.flatnonzero(is_used):
        is_near = (np.abs(means[:index] - means[index]) < _MAX_COINCIDENT_DISTANCE * deviations[index]).all(axis=1)
        for other in np.flatnonzero(is_near & is_used[:index]):
            if storage.are_close(covariances[[index]], covariances[[other]], _MAX_COINCIDENT_DISTANCE):
                return True
    return False
