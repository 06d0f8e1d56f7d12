"""What the estimators that run EM share: their parameters, warm starts, and the choice of the best run."""

import math
import reprlib
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any, ClassVar

import numpy as np

from .._base.attributes import FittedAttribute, ModelAttribute
from .._base.features import check_features
from .._base.parameters import check_flag, check_integer, check_number, check_option, create_generator
from .._base.restarts import select_best_run
from .._data.partitioned import NumericDataset
from .._stats.covariance.types import COVARIANCE_TYPES
from .._typing import Array, Data, Floats
from .._warnings import emit_warning
from ._base import MixtureModel
from ._convergence import check_resumed_size, resolve_max_iter, warn_not_converged
from ._fitting import EMOptions, Initialize, MixtureFitter
from ._gaussian_problem import GaussianRun
from ._initialization import INIT_PARAMS, Initializer, accumulate_observed_moments
from ._isolated_rows import IsolatedRow, exclude_rows, find_isolated_rows, select_outliers
from ._repair import RunRepairer
from ._state import MixtureState

_MAX_EXCLUSION_ROUNDS = 4
# Tail probabilities times the row count. An isolated row above the first is excluded only if all restarts isolate
# some row too, and one above the second is never excluded.
_OUTLIER_THRESHOLDS = 1e-30, 1e-6
_RESTART_INIT_PARAMS = ("kmeans", *("random", "random_from_data") * 4)


class EMEstimator[State: MixtureState](MixtureModel[State]):
    n_components: int
    covariance_type: str
    tol: float | str
    reg_covar: float | str
    max_iter: int | str
    n_init: int
    init_params: str
    warm_start: bool
    verbose_interval: int

    converged_ = FittedAttribute[bool]()
    n_iter_ = FittedAttribute[int]()
    history_ = FittedAttribute[Floats]()
    lower_bound_ = ModelAttribute[float](lambda value: np.asarray(value, float).item())  # a warm start reads it
    lower_bounds_ = FittedAttribute[list[float]]()

    _state_type: ClassVar[type[MixtureState]]

    def fit_predict(self, X: Data, y: Data = None, sample_weight: Data = None, **fit_parameters: Any) -> Array:
        """Fit, and return the most probable component of each row of X, as `predict` does."""
        return self.fit(X, sample_weight=sample_weight, **fit_parameters).predict(X)

    def _create_state(self, values: dict[str, Any]) -> Any:
        check_option("covariance_type", self.covariance_type, COVARIANCE_TYPES)
        return self._state_type.from_attributes(self.covariance_type, self.n_components, values)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_integer("n_components", self.n_components, 1)
        check_option("covariance_type", self.covariance_type, COVARIANCE_TYPES)
        check_number("tol", self.tol, also=["auto"])
        check_number("reg_covar", self.reg_covar, also=["auto"])
        check_integer("max_iter", self.max_iter, 0, also=["auto"])
        check_integer("n_init", self.n_init, 1)
        check_option("init_params", self.init_params, INIT_PARAMS)
        check_flag("warm_start", self.warm_start)
        check_integer("verbose_interval", self.verbose_interval, 1)

    def _create_options(self) -> EMOptions:
        tol, reg_covar = (None if isinstance(value, str) else value for value in (self.tol, self.reg_covar))
        max_iter = resolve_max_iter(self.max_iter, tol)
        return EMOptions(tol, reg_covar, max_iter, self.verbose, self.verbose_interval)

    def _find_resumable_state(self, subject: str) -> State | None:
        """Return the state for `subject` to continue from, or None if the estimator is not fitted."""
        if (state := self._find_state()) is None:
            return None
        check_resumed_size(subject, self.n_components, len(state.means), state.requested_n_components)
        if COVARIANCE_TYPES[self.covariance_type].name != state.covariance_type:
            raise ValueError(
                f"{subject} requires covariance_type to match the fitted model: got "
                f"covariance_type={self.covariance_type!r}, expected {state.covariance_type!r}."
            )
        return state

    def _count_components(self, previous: State | None) -> int:
        return self.n_components if previous is None else len(previous.means)

    def _get_fixed_initial_values(self, dataset: NumericDataset) -> dict[str, Floats]:
        """Return the initial parameters that the user passed, as arguments of `create_parameters`."""
        return {}

    def _prepare_initialization(self, dataset: NumericDataset, previous: State | None) -> tuple[Initialize, bool]:
        """Also return whether the initialization is the winner of a race."""
        if previous is not None:
            check_features(previous, dataset, type(self).__name__)
            return lambda m_step: previous.to_parameters(), False
        fixed_values, generator = self._get_fixed_initial_values(dataset), create_generator(self.random_state)
        initializer = Initializer(dataset, self.n_components, generator, accumulate_observed_moments(dataset))
        is_raced = self.init_params == "auto" and not fixed_values
        return partial(initializer.create_parameters, self.init_params, fixed_values), is_raced

    def _fit_best_run(
        self,
        create_fitter: Callable[[NumericDataset], MixtureFitter[State]],
        dataset: NumericDataset,
        previous: State | None,
    ) -> State:
        excluded: list[IsolatedRow] = []
        for remaining_rounds in reversed(range(_MAX_EXCLUSION_ROUNDS + 1)):
            fitter = create_fitter(exclude_rows(dataset, excluded))
            initialize, is_raced = self._prepare_initialization(fitter.dataset, previous)
            best = self._select_run(fitter, initialize, is_raced, previous)
            if not (remaining_rounds and is_raced and best.converged) or fitter.empties_components:
                break
            rows = find_isolated_rows(fitter.dataset, best.last.after) if fitter.options.reg_covar is None else []
            if not rows:
                break
            excluded += rows
        for threshold in _OUTLIER_THRESHOLDS if excluded else ():
            outliers = select_outliers(excluded, best.last.after, threshold / dataset.n_rows)
            if len(outliers) == len(excluded):
                break
            restored = create_fitter(exclude_rows(dataset, outliers))
            run, has_isolated_rows = self._run_without_isolated_rows(restored, best)
            if not has_isolated_rows or threshold == _OUTLIER_THRESHOLDS[-1]:
                fitter, best, excluded = restored, run, outliers
                break
        if excluded:
            emit_warning(
                f"The fit excludes {len(excluded)} outlier(s) of X, onto which a component collapses from every "
                f"initialization. Their row indices are {reprlib.repr(sorted(row.index for row in excluded))}.",
                UserWarning,
            )
        return fitter.create_state(fitter.finish_run(best))

    def _run_without_isolated_rows(
        self, fitter: MixtureFitter[State], reduced: GaussianRun
    ) -> tuple[GaussianRun, bool]:
        """Continue `reduced`, a run on fewer rows, and then try other starts, until no row has its own component.

        Also returns whether all starts failed.
        """
        dataset, repairer = fitter.dataset, RunRepairer(fitter, self.random_state)
        generator, observed = create_generator(self.random_state), accumulate_observed_moments(dataset)
        create_parameters = Initializer(dataset, fitter.n_components, generator, observed).create_parameters
        starts: list[Initialize] = [methodcaller("estimate_parameters", reduced.last.after.moments)]
        starts += [partial(create_parameters, init_params, {}) for init_params in _RESTART_INIT_PARAMS]
        for initialize in starts:
            run = repairer.run(initialize, True, None)
            if not find_isolated_rows(dataset, run.last.after):
                return run, False
        return run, True

    def _select_run(
        self, fitter: MixtureFitter[State], initialize: Initialize, is_raced: bool, previous: State | None
    ) -> GaussianRun:
        repairer = RunRepairer(fitter, self.random_state)
        if previous is not None:
            accumulate_observed_moments(fitter.dataset)  # rejects a column in which every value is missing
            return repairer.run(initialize, is_raced, previous.lower_bound)

        def compute_loss(run: GaussianRun) -> float:
            return -lower_bounds[-1] if (lower_bounds := fitter.get_lower_bounds(run)) else math.inf

        best = select_best_run((repairer.run(initialize, is_raced, None) for _ in range(self.n_init)), compute_loss)
        assert best is not None
        return best

    def _finish_fit(self, state: State) -> None:
        """The warning comes first, so that raising it as an error leaves the estimator unchanged."""
        warn_not_converged(state.converged, self._create_options().max_iter)
        self._set_state(state)
