"""Inference in a mixture with point estimates: imputation, tails, uncertainty, submodels and criteria."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from .._base.attributes import DerivedAttribute, ModelAttribute
from .._base.estimator import row_wise
from .._base.features import check_features
from .._base.gaussian_parameters import check_covariances, check_weights
from .._base.parameters import check_array_parameter, check_flag, check_number, check_option, create_generator
from .._data.conversion import FLOAT64, convert_floats
from .._data.in_memory import InMemoryDataset
from .._data.opening import retry_allowing_nan
from .._data.partitioned import NumericDataset
from .._data.restoring import restore_container
from .._kernels import Output
from .._stats.covariance.constraints import satisfies_constraint
from .._stats.covariance.types import COVARIANCE_TYPES
from .._stats.scoring import score_gaussians
from .._typing import Array, Data, Seed
from ._adaptation import ADAPTABLE_PARAMETERS, adapt_parameters
from ._base import MixtureModel
from ._bootstrap import Bootstrap, run_bootstrap
from ._compiled_refit import refit_compiled
from ._conditioning import compute_conditional, compute_marginal
from ._criteria import compute_criteria, sum_scores
from ._imputation import draw_missing_values
from ._parameters import MixtureParameters, create_parameters
from ._state import GaussianMixtureState, export_parameters
from ._validation import order_by_component


class PointEstimateMixture(MixtureModel[GaussianMixtureState]):
    n_parameters_ = DerivedAttribute[int]()
    noise_weight_ = ModelAttribute[float](float)
    noise_bounds_ = ModelAttribute[Array]()

    _allow_nan = True

    @classmethod
    def from_parameters(cls, weights: Data, means: Data, covariances: Data, covariance_type: str = "full") -> Self:
        """Create a mixture that is ready to predict, score and sample.

        Parameters
        ----------
        weights : array of shape (n_components,)
        means : array of shape (n_components, n_features)
        covariances : array of the shape of `covariances_`
        covariance_type : str, default="full"

        Returns
        -------
        GaussianMixture
        """
        check_option("covariance_type", covariance_type, COVARIANCE_TYPES)
        resolved_type, means = COVARIANCE_TYPES[covariance_type], convert_floats(order_by_component(means), "means")
        if means.ndim != 2 or not means.size:
            raise ValueError(f"The parameter 'means' needs a row for each component, but has shape {means.shape}.")
        covariances = covariances if resolved_type.tied else order_by_component(covariances)
        covariances, factors = check_covariances("covariances", covariances, resolved_type, *means.shape)
        if resolved_type.is_constrained and not satisfies_constraint(resolved_type, covariances, factors):
            raise ValueError(
                f"The parameter 'covariances' does not satisfy the constraint of covariance_type={covariance_type!r}. "
                f"Use covariance_type={resolved_type.unconstrained.name!r}."
            )
        weights = check_weights("weights", order_by_component(weights), len(means))
        return cls._create_fitted(create_parameters(resolved_type, weights, means, covariances, factors), None)

    def impute(
        self, X: Data, sample_posterior: bool = False, as_frame: bool = False, random_state: Seed = None
    ) -> Data:
        """Return a copy of X in which each NaN is replaced, given the rest of its row.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
        sample_posterior : bool, default=False
            Whether to draw the values from their conditional distribution, and not to use its mean.
        as_frame : bool, default=False
            Whether the result has the type, the index and the columns of X.
        random_state : int, RandomState or Generator, optional
            With None, each call draws other values, as multiple imputation needs.

        Returns
        -------
        X_imputed : ndarray or data frame of shape (n_samples, n_features)
        """
        check_flag("sample_posterior", sample_posterior)
        check_flag("as_frame", as_frame)
        seed = [int(create_generator(random_state).integers(2**63))] if sample_posterior else None
        values = self._impute_rows(X, seed=seed)
        return restore_container(X, values) if as_frame else values

    @row_wise
    def _impute_rows(self, X: Data, seed: list[int] | None) -> Array:
        if seed is None:
            return self._predict(X, Output.IMPUTED)
        state = self._get_state()
        return draw_missing_values(self._convert_rows(X, state).with_nan_allowed(), state.gaussians, seed)

    @row_wise
    def tail_probability(self, X: Data) -> Array:
        """Return the probability that a draw from the model has a lower density than each row.

        Both densities are over the row's observed columns. For rows from the model the result is uniform on [0, 1],
        whichever values are missing, so a threshold of 0.01 flags 1% of them.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)

        Returns
        -------
        probabilities : ndarray of shape (n_samples,)
        """
        state = self._get_state()

        def evaluate(dataset: InMemoryDataset) -> Array:
            scores = score_gaussians(dataset, state.gaussians, Output.LOG_DENSITIES, FLOAT64, state.use_float32)
            return state.tail_model.evaluate(dataset, scores.values)

        return retry_allowing_nan(evaluate, self._convert_rows(X, state))

    def bootstrap(
        self,
        X: Data,
        n_resamples: int = 200,
        random_state: Seed = None,
        *,
        sample_weight: Data = None,
        known_components: Data = None,
    ) -> Bootstrap:
        """Estimate the uncertainty of the parameters, by refitting to randomly reweighted rows.

        Each fit starts from this model, so the components keep their order, and converges fully whatever `tol` is.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
            The rows that the model was fitted on.
        n_resamples : int, default=200
        random_state : int, RandomState or Generator, optional
            The default is the estimator's own.
        sample_weight, known_components : arrays of shape (n_samples,), optional
            As in `fit`. Weights count as repeated rows.

        Returns
        -------
        Bootstrap
            `standard_errors` and each bound of `interval(0.95)` have `weights`, `means` and `covariances`, and with
            noise `noise_weight`.
        """
        state, template = self._get_state(), copy(self).set_params(tol="auto", max_iter="auto", verbose=0)
        template.set_params(noise=state.noise_bounds is not None)
        self._check_parameters()
        initial, k = state.to_parameters(), len(state.means)
        dataset = template._open_training_dataset(X, sample_weight, known_components, k)
        check_features(state, dataset, type(self).__name__)
        is_maximum_likelihood = self.prior is None and self.weight_prior is None and self.reg_covar == "auto"
        is_maximum_likelihood &= state.min_variance is None

        def run_em(resample: NumericDataset) -> MixtureParameters:
            fitter = template._create_fitter(resample, state.covariance_type, k, noise_bounds=state.noise_bounds)
            fitter = fitter.with_floor_of(state)
            fitter.options = replace(fitter.options, target_nats_per_row=0)
            return fitter.get_parameters(next(fitter.iter_runs([lambda m_step: initial])))

        def refit(resample: NumericDataset) -> dict[str, Any]:
            fitted = (refit_compiled(resample, initial) if is_maximum_likelihood else None) or run_em(resample)
            covariances, noise = initial.gaussians.covariance_type.to_public(fitted.covariances), fitted.gaussians.noise
            estimates = {"weights": fitted.weights, "means": fitted.gaussians.means, "covariances": covariances}
            if initial.gaussians.noise is None:
                return estimates
            return estimates | {"noise_weight": 0.0 if noise is None else noise.weight}

        def run(dataset: NumericDataset) -> Bootstrap:
            sum_scores(dataset, state.gaussians, False, allow_nan=False)  # raises for values that are not finite
            seed = self.random_state if random_state is None else random_state
            return run_bootstrap(dataset, refit, n_resamples, seed, self.verbose)

        return retry_allowing_nan(run, dataset)

    def adapt(
        self, X: Data, relevance: float = 16.0, parameters: Iterable[str] = ("means",), *, sample_weight: Data = None
    ) -> Self:
        """Return a new mixture, whose components have moved toward the rows of X that they explain.

        A component that explains N rows moves N / (N + relevance) of the way to their estimate.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
        relevance : float, default=16
            The number of rows that each of this model's components counts as.
        parameters : sequence of "weights", "means" and "covariances", default=("means",)
            Those to adapt.
        sample_weight : array of shape (n_samples,), optional

        Returns
        -------
        GaussianMixture
        """
        state, names = self._get_state(), [parameters] if isinstance(parameters, str) else list(parameters)
        check_number("relevance", relevance)
        for name in names:
            check_option("parameters", name, ADAPTABLE_PARAMETERS)
        adapt = partial(adapt_parameters, original=state.to_parameters(), relevance=relevance, names=names)
        adapted = retry_allowing_nan(adapt, self._open_dataset(X, sample_weight=sample_weight, state=state))
        fields = export_parameters(adapted, state.means.dtype)
        fields["covariance_type"] = state.covariance_type
        model: Self = clone(self)
        model._set_state(
            GaussianMixtureState(
                **fields, feature_names_in=state.feature_names_in, requested_n_components=state.requested_n_components
            )
        )
        return model

    def marginal(self, features: Sequence[int | str]) -> Self:
        """Return the mixture over some of the features.

        Parameters
        ----------
        features : sequence of int or str
            Indices or names, in the order that the result takes them.

        Returns
        -------
        GaussianMixture
        """
        indices = self._get_feature_indices([features] if isinstance(features, str | int | np.integer) else features)
        return self._create_submodel(compute_marginal(self._get_state().to_parameters(), indices), indices)

    def condition(self, values: Mapping[int | str, float]) -> Self:
        """Return the mixture over the other features, given the values of some.

        Parameters
        ----------
        values : dict
            From indices or names to numbers.

        Returns
        -------
        GaussianMixture
        """
        if not hasattr(values, "keys"):
            raise TypeError(f"condition takes a dict from features to their values, not {type(values).__name__}.")
        state, keys = self._get_state(), list(values.keys())
        indices = self._get_feature_indices(keys)
        numbers = check_array_parameter("values", [values[key] for key in keys], (len(keys),))
        if not (free_features := sorted({*range(state.n_features_in)} - {*indices})):
            raise ValueError("values has an entry for every feature, which leaves none for the mixture to describe.")
        conditional = compute_conditional(state.to_parameters(), dict(zip(indices, numbers, strict=True)))
        return self._create_submodel(conditional, free_features)

    def aic(self, X: Data, sample_weight: Data = None) -> float:
        """Return the Akaike information criterion on X; lower is better."""
        return self._compute_criteria(X, sample_weight)["aic"]

    def bic(self, X: Data, sample_weight: Data = None) -> float:
        """Return the Bayesian information criterion on X; lower is better. Weights count as repeated rows."""
        return self._compute_criteria(X, sample_weight)["bic"]

    def icl(self, X: Data, sample_weight: Data = None) -> float:
        """Return the integrated completed likelihood on X; lower is better.

        It is the BIC minus twice the summed log probability of each row's most probable component, so
        it prefers components that do not overlap.
        """
        return self._compute_criteria(X, sample_weight)["icl"]

    def _compute_criteria(self, X: Data, sample_weight: Data) -> dict[str, float]:
        state = self._get_state()
        dataset = self._open_dataset(X, sample_weight=sample_weight, state=state)
        return compute_criteria(dataset, state.gaussians, state.use_float32)

    def _get_feature_indices(self, keys: Iterable[Any]) -> list[int]:
        indices = [self._get_feature_index(key) for key in keys]
        if not indices or len({*indices}) < len(indices):
            raise ValueError(f"Expected at least one feature, and none twice. Got {list(keys)!r}.")
        return indices

    def _create_submodel(self, parameters: MixtureParameters, features: list[int]) -> Self:
        names = self._get_state().feature_names_in
        names = None if names is None else names[features]
        return self._create_fitted(parameters, names, random_state=self.random_state, n_threads=self.n_threads)

    @classmethod
    def _create_fitted(cls, parameters: MixtureParameters, feature_names: Array | None, **settings: Any) -> Self:
        k, fields = len(parameters.weights), export_parameters(parameters, FLOAT64)
        model = cls(
            n_components=k, covariance_type=fields["covariance_type"], noise="noise_bounds" in fields, **settings
        )
        model._set_state(GaussianMixtureState(**fields, feature_names_in=feature_names, requested_n_components=k))
        return model
