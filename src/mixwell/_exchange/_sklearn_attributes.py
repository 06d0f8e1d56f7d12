"""Derives the fitted attributes of a scikit-learn estimator from the state of a mixwell one."""

import copy
from functools import singledispatch
from typing import Any, NoReturn

import numpy as np
from scipy.special import digamma, polygamma
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads

from .._data.errors import describe_column
from .._data.spelling import quote_values
from .._typing import Array
from ..cluster import KMeans, MiniBatchKMeans
from ..discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from ..discriminant_analysis._linear_state import uncenter_discriminants
from ..mixture import BayesianGaussianMixture, GaussianMixture
from ..mixture._variational import compute_expected_weights, compute_log_penalties
from ..naive_bayes import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB
from ._precision import compute_center_spacings

# From rounding in scikit-learn's formulas, which do not center the data.
_NEGLIGIBLE_SCORE_ERROR, _MAX_SCORE_ERROR = 5e-4, 0.1


def export_attributes(model: Any, target: Any) -> Any:
    """Make `target` predict as `model` does, and return it or a Pipeline that ends with it."""
    _copy_attributes(model, target, "n_features_in_ feature_names_in_ classes_")
    if (origin := _set_attributes(model, target)) is None:
        return target
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler(with_std=False).fit(origin[None])
    if hasattr(target, "feature_names_in_"):
        scaler.feature_names_in_ = vars(target).pop("feature_names_in_")
    return make_pipeline(scaler.set_output(transform="default"), target)


def _copy_attributes(model: Any, target: Any, names: str) -> None:
    state = model._get_state()
    for name in names.split():
        value = getattr(state, name.removesuffix("_"), None)
        if value is not None and not hasattr(value, "__dask_graph__"):
            setattr(target, name, np.array(value, order="C") if isinstance(value, np.ndarray) else copy.deepcopy(value))


def _raise_no_equivalent(model: Any, reason: str) -> NoReturn:
    raise ValueError(f"scikit-learn has no equivalent of this {type(model).__name__}: {reason}.")


def _find_origin(model: Any, means: Array, deviations: Array, exponent: int) -> Array | None:
    """Return a point to subtract from X, if scores with terms of size (means / deviations) ** exponent need one."""
    origin, epsilon = np.median(means, axis=0), np.finfo(means.dtype).eps
    error, centered_error = (epsilon * np.abs(each / deviations).max() ** exponent for each in (means, means - origin))
    if min(error, centered_error) > _MAX_SCORE_ERROR:
        _raise_no_equivalent(model, f"its formulas cannot resolve the clusters in {means.dtype}. Use to_onnx instead")
    return origin if error > min(max(_NEGLIGIBLE_SCORE_ERROR, 100 * centered_error), _MAX_SCORE_ERROR) else None


@singledispatch
def _set_attributes(model: Any, target: Any) -> Array | None:
    """Return the point that `target` expects to be subtracted from X, or None."""
    raise NotImplementedError


@_set_attributes.register
def _set_center_attributes(model: KMeans | MiniBatchKMeans, target: Any) -> Array | None:
    state: Any = model._get_state()
    if state.metric != "euclidean":
        _raise_no_equivalent(model, f"its k-means has no metric={state.metric!r}")
    _copy_attributes(model, target, "cluster_centers_ labels_ inertia_ n_iter_ n_steps_")
    centers = target.cluster_centers_
    target.n_clusters = target._n_features_out = len(centers)
    target._n_threads = _openmp_effective_n_threads()
    if isinstance(model, MiniBatchKMeans):  # what `partial_fit` resumes from
        weights = np.zeros(len(centers)) if state.center_weights is None else state.center_weights
        target._counts, target._batch_size = weights.astype(centers.dtype), target.batch_size
        target._n_since_last_reassign = 0
    if (origin := _find_origin(model, centers, compute_center_spacings(state.centers), 2)) is not None:
        centers -= origin
    return origin


@_set_attributes.register
def _set_mixture_attributes(model: GaussianMixture | BayesianGaussianMixture, target: Any) -> Array | None:
    state: Any = model._get_state()
    if state.noise is not None:
        _raise_no_equivalent(model, "it has a noise component")
    covariance_type, (k, d) = state.gaussians.covariance_type, state.means.shape
    ndim, matrices = covariance_type.storage.ndim, "covariances_ precisions_ precisions_cholesky_"
    _copy_attributes(model, target, f"weights_ means_ {matrices} converged_ n_iter_ lower_bound_ lower_bounds_")
    target.n_components = k
    target.covariance_type = ("spherical", "diag", "tied" if covariance_type.tied else "full")[ndim]
    if isinstance(model, BayesianGaussianMixture):
        _copy_attributes(model, target, "weight_concentration_ mean_precision_ degrees_of_freedom_")
        priors = "weight_concentration", "mean_precision", "mean", "degrees_of_freedom", "covariance"
        _copy_attributes(model, target, " ".join(f"{name}_prior_" for name in priors))
        if not np.allclose(compute_expected_weights(state.weight_concentration), state.weights, rtol=0, atol=1e-6):
            target.weight_concentration_ = _convert_to_dirichlet(state)
            target.weights_ = compute_expected_weights(target.weight_concentration_).astype(state.weights.dtype)
        is_process = isinstance(target.weight_concentration_, tuple)
        target.weight_concentration_prior_type = "dirichlet_process" if is_process else "dirichlet_distribution"
    if covariance_type.tied and ndim < 2:  # scikit-learn shares only full matrices
        for name in vars(target).keys() & {*matrices.split(), "degrees_of_freedom_"}:
            setattr(target, name, np.repeat([getattr(target, name)], k, axis=0))
    deviations = 1 / covariance_type.storage.get_variances(state.gaussians.precisions_cholesky, d)
    exponent = 1 if target.covariance_type == "full" else 2  # the others expand the squared distance
    if (origin := _find_origin(model, target.means_, deviations, exponent)) is not None:
        for name in vars(target).keys() & {"means_", "mean_prior_"}:
            setattr(target, name, getattr(target, name) - origin)
    return origin


def _convert_to_dirichlet(state: Any) -> Array:
    """Return concentrations with the expected log weights of a stick-breaking posterior, up to a constant.

    scikit-learn breaks the stick in the order of the components, which a fit or an edit may have changed.
    """
    penalties = compute_log_penalties(state.mean_precision, state.degrees_of_freedom, state.n_features_in)
    expected = state.compute_log_weights() - penalties + np.log(state.weight_concentration[0].sum())
    concentration = np.where(expected > -2.22, np.exp(expected) + 0.5, -1 / np.minimum(expected + np.euler_gamma, -1))
    for _ in range(8):  # Newton's method for the inverse of digamma
        concentration -= (digamma(concentration) - expected) / polygamma(1, concentration)
    return concentration


@_set_attributes.register
def _set_linear_attributes(model: LinearDiscriminantAnalysis, target: Any) -> None:
    state = model._get_state()
    _copy_attributes(model, target, "priors_ means_ xbar_ scalings_ covariance_ explained_variance_ratio_")
    target.solver, target._max_components = state.solver, state.n_components
    if state.scalings is not None:
        target._n_features_out = len(state.projection.intercepts)
    magnitude = np.abs(state.center) @ np.abs(state.coef).max(axis=0)
    if magnitude * np.finfo(state.coef.dtype).eps < 1e-5:
        _copy_attributes(model, target, "coef_ intercept_")
    else:  # these are float64, and omit the large term that all classes share
        centered = state.centered_coefficients.copy(), state.centered_intercepts
        target.coef_, target.intercept_ = uncenter_discriminants(state.center, *centered)


@_set_attributes.register
def _set_quadratic_attributes(model: QuadraticDiscriminantAnalysis, target: Any) -> None:
    state = model._get_state()
    _copy_attributes(model, target, "means_ covariance_")
    axes, inverse_deviations, _ = np.linalg.svd(state.precisions_cholesky)
    target.rotations_, target.scalings_ = list(axes[:, :, ::-1]), list(inverse_deviations[:, ::-1] ** -2)
    target.priors_ = state.priors * np.isfinite(state.gaussians.log_weights)


@_set_attributes.register
def _set_gaussian_attributes(model: GaussianNB, target: Any) -> None:
    state = model._get_state()
    _copy_attributes(model, target, "class_count_ theta_ var_ epsilon_")
    target.class_prior_ = state.class_prior * np.isfinite(state.gaussians.log_weights)


@_set_attributes.register
def _set_count_attributes(model: BernoulliNB | ComplementNB | MultinomialNB, target: Any) -> None:
    state: Any = model._get_state()
    _copy_attributes(model, target, "class_count_ class_log_prior_ feature_count_ feature_log_prob_ feature_all_")
    logs = state.feature_log_prob
    if np.isneginf(logs).any() or (isinstance(model, BernoulliNB) and (np.exp(logs) == 1).any()):
        _raise_no_equivalent(model, "a feature value has probability 0, which gives NaN there. Fit with alpha > 0")
    if isinstance(model, BernoulliNB):
        target.binarize = state.binarize
    elif isinstance(model, MultinomialNB) and state.concentration is not None:
        _raise_no_equivalent(model, 'it has no estimate="predictive"')
    elif isinstance(model, ComplementNB) and state.uses_class_prior and np.ptp(state.class_log_prior):
        _raise_no_equivalent(model, "its scores ignore class_prior")


@_set_attributes.register
def _set_categorical_attributes(model: CategoricalNB, target: Any) -> None:
    state = model._get_state()
    for index, categories in enumerate(state.categories):
        if categories.tolist() != list(range(len(categories))):
            column = describe_column(state.feature_names_in, index)
            _raise_no_equivalent(
                model, f"it takes only the codes 0, 1, 2, ..., but {column} has {quote_values(categories)}"
            )
    _copy_attributes(model, target, "class_count_ class_log_prior_ category_count_ feature_log_prob_ n_categories_")
