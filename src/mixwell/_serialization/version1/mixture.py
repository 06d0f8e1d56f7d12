"""Migrates Gaussian mixtures and their search.

Version 1 stored the current parameters and attributes, even if `set_params` or an edit had made them disagree.
"""

import numpy as np

from ..._stats.covariance.representations import REPRESENTATIONS, complete_representations
from ..._stats.covariance.types import COVARIANCE_TYPES, CovarianceType
from ..._stats.moments import Moments
from ..._typing import Array
from .fields import StateMigration, Values, select_public

_PRIORS = ("weight_concentration", "mean_precision", "mean", "degrees_of_freedom", "covariance")


def _convert_floats(value: object) -> Array:
    array = np.asarray(value)
    return array.astype(np.float32 if array.dtype.char == "f" else np.float64, copy=False)[()]


def _infer_covariance_type(parameter: str, state: Values, moments: Moments | None) -> CovarianceType:
    """Return the type that the arrays fit. If they fit several, the parameter decides."""
    for name in sorted(COVARIANCE_TYPES, key=lambda name: name != parameter):
        candidate = COVARIANCE_TYPES[name]
        has_shape = state["precisions_cholesky"].shape == candidate.get_shape(*state["means"].shape)
        if has_shape and (moments is None or moments.pooled == (name == "tied")):
            return candidate
    raise ValueError(
        f"precisions_cholesky_ has shape {state['precisions_cholesky'].shape}, which fits no covariance type"
    )


def _migrate_mixture(parameters: Values, attributes: Values) -> Values:
    state = select_public(attributes, "converged", "n_iter", "history", "lower_bounds", "lower_bound")
    state |= {name: _convert_floats(attributes[f"{name}_"]) for name in ("weights", "means", *REPRESENTATIONS)}
    covariance_type = _infer_covariance_type(parameters["covariance_type"], state, attributes.get("_moments"))
    try:
        state |= complete_representations(covariance_type, {name: state[name] for name in REPRESENTATIONS})
    except ValueError:  # some were edited, and predictions used only the factors
        state |= complete_representations(covariance_type, {"precisions_cholesky": state["precisions_cholesky"]})
    return state | {"covariance_type": covariance_type.name, "requested_n_components": len(state["means"])}


def _migrate_gaussian_mixture(parameters: Values, attributes: Values) -> Values:
    state, moments = _migrate_mixture(parameters, attributes), attributes["_moments"]
    n_rows_seen = 0 if moments is None else attributes["_n_rows_seen"]
    # Without a prior the means are those of the moments, unless they were edited and the moments are stale.
    means = state["means"]
    if moments and parameters["prior"] is None and not np.array_equal(moments.mean.astype(means.dtype), means):
        moments = None
    has_prior = parameters["prior"] is not None or parameters["weight_prior"] is not None
    return state | {"has_prior": has_prior, "moments": moments, "n_rows_seen": n_rows_seen}


def _migrate_variational(parameters: Values, attributes: Values) -> Values:
    concentration = _convert_floats(attributes["weight_concentration_"])
    return {
        **select_public(attributes, *(f"{name}_prior" for name in _PRIORS)),
        **_migrate_mixture(parameters, attributes),
        "weight_concentration": tuple(concentration) if concentration.ndim == 2 else concentration,
        "mean_precision": _convert_floats(attributes["mean_precision_"]),
        "degrees_of_freedom": _convert_floats(attributes["degrees_of_freedom_"]),
    }


def _migrate_search(parameters: Values, attributes: Values) -> Values:
    state = select_public(attributes, "best_estimator", "best_criterion", "best_params", "results")
    results, names = state["results"], (parameters["criterion"], "bic", "aic", "icl")
    matches = (name for name in names if np.array_equal(results.get(name), results["criterion"], equal_nan=True))
    return state | {"criterion": next(matches, parameters["criterion"])}


STATE_MIGRATIONS: dict[str, StateMigration] = {
    "GaussianMixture": _migrate_gaussian_mixture,
    "BayesianGaussianMixture": _migrate_variational,
    "GaussianMixtureSearch": _migrate_search,
}
