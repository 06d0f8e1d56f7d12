"""The LatentClassMixture estimator: its parameters, and fitting."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ..._base.features import check_family_parameter, index_families
from ..._base.parameters import check_flag, check_integer, check_number, check_option, create_generator
from ..._serialization import serializable
from ..._typing import Array, Data, Seed
from .._bootstrap import Bootstrap, run_bootstrap
from .._convergence import check_resumed_size, resolve_max_iter, warn_not_converged
from .._validation import check_row_count
from .fitting import LatentFitter, LatentOptions
from .generation import find_frame_library
from .model import LatentClassModel
from .state import LatentState
from .table import encode_dataset, infer_schema

_RANDOM_N_INIT = 10  # for n_init="auto"


@serializable
class LatentClassMixture(LatentClassModel):
    """A mixture for tables of mixed columns, which are independent within each component. It is fitted by EM.

    Missing values, and categories that the fit did not see, are left out of their rows.

    Parameters
    ----------
    n_components : int, default=1
    families : str or dict, optional
        One of "gaussian", "categorical", "bernoulli", "poisson", "lognormal" and "multinomial" for all columns, or a
        dict from names or indices for some. By default strings, categoricals and booleans are categorical, numbers
        that are all 0 or 1 are Bernoulli, and other numbers are Gaussian. X may be sparse if it is all "bernoulli"
        or all "multinomial".
    alpha : float or "auto", default="auto"
        A number is added to each count, as in :class:`NaiveBayes`, and 0 gives the maximum-likelihood fit. "auto" adds
        one average row to the counts of each component.
    init_params : "auto" or "random", default="auto"
        "auto" searches for the best optimum, from many initializations and variations of the best of them. "random"
        is one random initialization.
    n_init : int or "auto", default="auto"
        The number of runs, of which the best is kept. "auto" is 1, or 10 with ``init_params="random"``.
    tol : float or "auto", default="auto"
        "auto" accelerates EM, and continues to the optimum. A number runs plain EM until an iteration changes the mean
        log-likelihood by less than it.
    max_iter : int or "auto", default="auto"
        For the run that follows the initialization. "auto" is 2,000, or 100 if `tol` is a number.
    random_state : int, RandomState or Generator, optional
    warm_start : bool, default=False
        Whether `fit` continues from the fitted attributes.
    verbose : int, default=0
        If not 0, show a progress bar.
    n_threads : int, optional
        The default is the number of physical cores. The result does not depend on it.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        In falling order, unless `known_components` or an earlier fit fixes the order.
    families_ : dict
        From each column's name or index to its family.
    categories_, feature_log_prob_ : lists with an entry for each categorical column
        Its categories, and their log probabilities, of shape (n_components, n_categories).
    theta_, var_, lognormal_theta_, lognormal_var_, bernoulli_prob_, rates_, multinomial_prob_ : ndarrays
        The parameters of the other families, with a row for each component and a column for each of the family's
        columns. All parameters are editable.
    n_parameters_ : int
    converged_, n_iter_, history_, lower_bound_, lower_bounds_, n_features_in_, feature_names_in_
        As for :class:`GaussianMixture`.

    Examples
    --------
    >>> X = [["red", 0], ["red", 1], ["red", 0], ["red", None], ["blue", 9], [None, 8], ["blue", 7]]
    >>> model = LatentClassMixture(2, {1: "poisson"}, random_state=0).fit(X)
    >>> model.predict(X).tolist(), model.impute([[None, 9]]).tolist()
    ([0, 0, 0, 0, 1, 1, 1], [['blue', 9]])
    """

    def __init__(
        self,
        n_components: int = 1,
        families: str | Mapping[Any, str] | None = None,
        *,
        alpha: float | str = "auto",
        init_params: str = "auto",
        n_init: int | str = "auto",
        tol: float | str = "auto",
        max_iter: int | str = "auto",
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: int = 0,
        n_threads: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.families = families
        self.alpha = alpha
        self.init_params = init_params
        self.n_init = n_init
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.n_threads = n_threads

    def fit(self, X: Data, y: Data = None, sample_weight: Data = None, known_components: Data = None) -> Self:
        """Estimate the parameters.

        Parameters
        ----------
        X : data frame, array or sparse matrix of shape (n_samples, n_features)
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            A weight of 2 counts a row twice, and a row of weight 0 has no influence.
        known_components : array of shape (n_samples,), optional
            Each row's component, or -1 where it is unknown. `history_` then includes their likelihood.

        Returns
        -------
        self
        """
        self._check_parameters()
        previous = self._find_resumable_state("warm_start") if self.warm_start else None
        state = self._fit_state(X, sample_weight, known_components, previous)
        warn_not_converged(state.converged, self._create_options().max_iter)
        self._set_state(state)
        return self

    def fit_predict(self, X: Data, y: Data = None, sample_weight: Data = None, known_components: Data = None) -> Array:
        """Fit, and return the most probable component of each row of X, as `predict` does."""
        return self.fit(X, None, sample_weight, known_components).predict(X)

    def partial_fit(self, X: Data, y: Data = None, sample_weight: Data = None, known_components: Data = None) -> Self:
        """Take one step of stepwise EM on a batch, which may have new categories. The first call is a full fit.

        Batches should be random samples of the stream, since older ones are gradually forgotten. The parameters are
        those of `fit`.

        Returns
        -------
        self
        """
        self._check_parameters()
        if (previous := self._find_resumable_state("partial_fit")) is None:
            self._set_state(self._fit_state(X, sample_weight, known_components, None))
        else:
            fitter = self._create_fitter(X, sample_weight, known_components, len(previous.weights), previous, True)
            self._set_state(fitter.run_stepwise_iteration(previous))
        return self

    def bootstrap(
        self,
        X: Data,
        n_resamples: int = 200,
        random_state: Seed = None,
        *,
        sample_weight: Data = None,
        known_components: Data = None,
    ) -> Bootstrap:
        """Estimate the uncertainty of the parameters, as :meth:`GaussianMixture.bootstrap` does.

        Returns
        -------
        Bootstrap
            It has `weights`, and the attributes of the families, such as `theta` and `rates`. `probabilities` is a
            dict from each categorical column to the probabilities of its categories.
        """
        self._check_parameters()
        state = self._get_state()
        k, keys = len(state.weights), [key for key, name in state.families.items() if name == "categorical"]
        dataset = encode_dataset(self._open_dataset(X, known_components, sample_weight, state), state.schema, k)
        options = replace(self._create_options(), tol=None, max_iter=resolve_max_iter("auto", None), verbose=0)
        fitter = LatentFitter(dataset, state.schema, options, None)
        problem, initial = fitter.create_problem(k), fitter.resume_values(state)

        def refit(resample: Any) -> dict[str, Any]:
            values = fitter.run_em(replace(problem, dataset=resample), initial).last.before.values
            fields = state.schema.to_fields(values)
            probabilities = dict(zip(keys, map(np.exp, fields.pop("feature_log_prob")), strict=True))
            return {"weights": np.exp(values[0]), "probabilities": probabilities} | fields

        seed = self.random_state if random_state is None else random_state
        return run_bootstrap(dataset, refit, n_resamples, seed, self.verbose)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_integer("n_components", self.n_components, 1)
        check_family_parameter(self.families)
        check_number("alpha", self.alpha, also=["auto"])
        check_option("init_params", self.init_params, ["auto", "random"])
        check_integer("n_init", self.n_init, 1, also=["auto"])
        check_number("tol", self.tol, also=["auto"])
        check_integer("max_iter", self.max_iter, 0, also=["auto"])
        check_flag("warm_start", self.warm_start)

    def _create_options(self) -> LatentOptions:
        alpha, tol = (None if isinstance(value, str) else float(value) for value in (self.alpha, self.tol))
        auto_n_init = _RANDOM_N_INIT if self.init_params == "random" else 1
        n_init = auto_n_init if isinstance(self.n_init, str) else self.n_init
        return LatentOptions(alpha, self.init_params, n_init, tol, resolve_max_iter(self.max_iter, tol), self.verbose)

    def _find_resumable_state(self, subject: str) -> LatentState | None:
        if (state := self._find_state()) is not None:
            check_resumed_size(subject, self.n_components, len(state.weights), state.requested_n_components)
        return state

    def _create_fitter(
        self,
        X: Data,
        sample_weight: Data,
        known_components: Data,
        k: int,
        previous: LatentState | None = None,
        is_batch: bool = False,
    ) -> LatentFitter:
        """With `is_batch`, the rows add to those of `previous`."""
        dataset = self._open_dataset(X, known_components, sample_weight, previous)
        if not is_batch:
            check_row_count(dataset, k)
        requested = index_families(self.families, dataset)
        schema = infer_schema(dataset, requested, None if previous is None else previous.schema)
        table, options = encode_dataset(dataset, schema, k), self._create_options()
        return LatentFitter(table, schema, options, find_frame_library(X), previous if is_batch else None)

    def _fit_state(
        self, X: Data, sample_weight: Data, known_components: Data, previous: LatentState | None
    ) -> LatentState:
        k = self.n_components if previous is None else len(previous.weights)
        fitter = self._create_fitter(X, sample_weight, known_components, k, previous)
        if previous is None:
            return fitter.create_state(fitter.fit(k, create_generator(self.random_state)))
        run = fitter.run_em(fitter.create_problem(k), fitter.resume_values(previous))
        return fitter.create_state(run, keeps_order=True)
