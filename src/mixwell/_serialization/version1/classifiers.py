"""Migrates classifiers and their statistics.

Version 1 saved the public attributes after any edit, although predictions used private copies of some. Where the two
disagree, the private copy is kept, so that the model predicts as it did.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..._stats.classes import ClassStatistics
from ..._stats.counts import Counts
from ..._stats.families.dirichlet import MIN_ALPHA, broadcast_alpha, broadcast_category_alpha
from ..._stats.moments import Moments
from ..._typing import Array, Floats
from .fields import StateMigration, Values, select_public

_STATISTICS_FIELDS = {Moments: "moments", Counts: "counts", np.ndarray: "scatter_root"}


def _migrate_statistics(values: Values) -> ClassStatistics:
    fields = {_STATISTICS_FIELDS[type(table)]: table for table in values["tables"]}
    return ClassStatistics(
        weight_sum=values["mass"], is_float32=values["in_float32"], families=values["families"], **fields
    )


def _convert_to_floats(value: Any) -> Array:
    array = np.asarray(value)
    return array.astype(np.float32 if array.dtype.char == "f" else np.float64, copy=False)


def _select_fields(attributes: Values, *float_fields: str) -> Values:
    """Return the fields of every classifier, and `float_fields`. An edit may have changed their types."""
    state = select_public(attributes, *float_fields)
    state |= {name: _convert_to_floats(state[name]) for name in float_fields if name in state}
    if "feature_names_in" in state:
        state["feature_names_in"] = np.asarray(state["feature_names_in"], object)
    return state | {"classes": np.asarray(attributes["classes_"]), "statistics": attributes["_statistics"]}


def _matches_discriminants(actual: Array, expected: Floats, magnitude: Floats, allow_shared_term: bool) -> bool:
    """Whether `actual` is `expected` up to rounding and, if allowed, a term that is equal in all classes."""
    if actual.shape != expected.shape or not np.array_equal(is_finite := np.isfinite(actual), np.isfinite(expected)):
        return False
    rows = is_finite.reshape(len(actual), -1).all(axis=1)
    errors = actual[rows] - expected[rows]
    tolerance = 64 * np.finfo(actual.dtype).eps * (np.abs(actual[rows]).max(axis=0, initial=0) + magnitude)
    return bool((np.abs(errors - errors[:1] * allow_shared_term) <= tolerance).all())


def _migrate_linear_discriminant(parameters: Values, attributes: Values) -> Values:
    names = "priors", "means", "coef", "intercept", "scalings", "explained_variance_ratio", "covariance"
    state = _select_fields(attributes, *names)
    center, coefficients, intercepts = attributes["_center"], attributes["_lines"], attributes["_offsets"]
    coef, intercept = coefficients.T, intercepts - center @ coefficients
    if is_binary := len(intercepts) == 2:
        coef, intercept = np.diff(coef, axis=0), np.diff(intercept)
    dtype, magnitudes = state["statistics"].dtype, np.abs(coefficients).max(axis=1)
    intercept_magnitude = np.abs(center) @ magnitudes + np.abs(intercepts[np.isfinite(intercepts)]).max()
    allow_shared_term = parameters["solver"] != "svd" and not is_binary
    if not (
        _matches_discriminants(state["coef"], coef, magnitudes, allow_shared_term)
        and _matches_discriminants(state["intercept"], intercept, intercept_magnitude, allow_shared_term)
    ):
        state |= {"coef": coef.astype(state["coef"].dtype), "intercept": intercept.astype(state["coef"].dtype)}
    return state | {
        "solver": parameters["solver"],
        "xbar": center.astype(dtype),
        "centered_coefficients": coefficients,
        "centered_intercepts": intercepts,
        "precision": "float32" if attributes["_narrow"] else "auto",
        "n_components": attributes["_n_features_out"],
    }


def _migrate_quadratic_discriminant(parameters: Values, attributes: Values) -> Values:
    covariances = attributes.get("covariance_")
    return _select_fields(attributes, "priors", "means") | {
        "precisions_cholesky": attributes["_factors"],
        "needs_float64": attributes["_floored"],
        "covariance": None if covariances is None else [*map(_convert_to_floats, covariances)],
    }


def _migrate_gaussian(parameters: Values, attributes: Values) -> Values:
    state = _select_fields(attributes, "class_prior", "theta", "var")
    return state | {"epsilon": attributes["epsilon_"], "needs_float64": attributes["_floored"]}


def _try_broadcast(broadcast: Callable[[Any, Any], Floats], alpha: Any, layout: Any) -> Floats | None:
    """Return None if `set_params` left a value that does not fit the model. Only the posteriors need it."""
    try:
        return broadcast(alpha, layout)
    except TypeError, ValueError:
        return None


def _migrate_dirichlet(parameters: Values, attributes: Values, *float_fields: str) -> Values:
    state = _select_fields(attributes, "class_log_prior", *float_fields)
    weight_sum, class_alpha = state["statistics"].weight_sum, parameters.get("class_alpha")
    class_alphas = _try_broadcast(broadcast_alpha, 0 if class_alpha is None else class_alpha, len(weight_sum))
    return state | {
        "class_concentration": None if class_alphas is None else weight_sum + class_alphas,
        "has_zero_probabilities": attributes["_has_zeros"],
        "estimate": parameters.get("estimate", "mean"),
    }


def _migrate_alpha(parameters: Values, counts: Counts) -> Values:
    if counts.categories is None:
        alphas = _try_broadcast(broadcast_alpha, parameters["alpha"], len(counts.matrix))
    else:
        alphas = _try_broadcast(broadcast_category_alpha, parameters["alpha"], counts.categories)
    return {"alpha": alphas if alphas is None or parameters["force_alpha"] else np.maximum(alphas, MIN_ALPHA)}


def _migrate_complement(parameters: Values, attributes: Values) -> Values:
    return _migrate_dirichlet(parameters, attributes, "feature_log_prob")


def _migrate_multinomial(parameters: Values, attributes: Values) -> Values:
    state = _migrate_dirichlet(parameters, attributes, "feature_log_prob")
    state |= _migrate_alpha(parameters, state["statistics"].counts)
    return state | {"concentration": attributes["_concentration"]}


def _migrate_bernoulli(parameters: Values, attributes: Values) -> Values:
    state = _migrate_dirichlet(parameters, attributes, "feature_log_prob")
    logs, expected = state["feature_log_prob"], -np.logaddexp(0, -attributes["_log_odds"].T)
    is_deterministic = attributes["_has_zeros"] & (np.isneginf(logs) | (logs == 0))  # its log odds are stored as 0
    is_unedited = is_deterministic | np.isclose(logs, expected, rtol=1e-9, atol=1e-12)
    return (state | _migrate_alpha(parameters, state["statistics"].counts)) | {
        "feature_log_prob": np.where(is_unedited, logs, expected),
        "binarize": parameters["binarize"],
        "log_odds": attributes["_log_odds"],
        "log_prob_all_absent": attributes["_log_all_absent"],
    }


def _migrate_categories(parameters: Values, attributes: Values, *float_fields: str) -> Values:
    """Predictions used `categories_`, so its labels replace those of the counts."""
    state = _migrate_dirichlet(parameters, attributes, *float_fields)
    statistics, labels = state["statistics"], iter(attributes["categories_"])
    families = statistics.families or ["categorical"] * len(statistics.counts.categories)
    categories = [
        np.asarray(next(labels)) if family == "categorical" else values
        for family, values in zip(families, statistics.counts.categories, strict=True)
    ]
    statistics = replace(statistics, counts=Counts(statistics.counts.matrix, categories))
    return state | {"statistics": statistics, "category_log_prob": attributes["_log_probabilities"]}


def _migrate_categorical(parameters: Values, attributes: Values) -> Values:
    state = _migrate_categories(parameters, attributes)
    return state | _migrate_alpha(parameters, state["statistics"].counts)


def _migrate_mixed(parameters: Values, attributes: Values) -> Values:
    return _migrate_categories(parameters, attributes, "theta", "var", "rates")


RECORD_MIGRATIONS: dict[str, Callable[[Values], Any]] = {
    "ClassStatistics": _migrate_statistics,
    "Counts": lambda values: Counts(values["table"], values["categories"]),
}
STATE_MIGRATIONS: dict[str, StateMigration] = {
    "LinearDiscriminantAnalysis": _migrate_linear_discriminant,
    "QuadraticDiscriminantAnalysis": _migrate_quadratic_discriminant,
    "GaussianNB": _migrate_gaussian,
    "MultinomialNB": _migrate_multinomial,
    "ComplementNB": _migrate_complement,
    "BernoulliNB": _migrate_bernoulli,
    "CategoricalNB": _migrate_categorical,
    "NaiveBayes": _migrate_mixed,
}
