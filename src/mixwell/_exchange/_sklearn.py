"""Converts fitted estimators to and from the scikit-learn classes of the same names."""

import copy
import importlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._base.estimator import Estimator
from .._base.search import ModelSearch
from .._serialization.registry import find_estimator_type
from .._stats.moments import Moments
from ._sklearn_attributes import export_attributes

_MODULES = {
    **dict.fromkeys(["KMeans", "MiniBatchKMeans"], "cluster"),
    **dict.fromkeys(["GaussianMixture", "BayesianGaussianMixture"], "mixture"),
    **dict.fromkeys(["LinearDiscriminantAnalysis", "QuadraticDiscriminantAnalysis"], "discriminant_analysis"),
    **dict.fromkeys(["BernoulliNB", "CategoricalNB", "ComplementNB", "GaussianNB", "MultinomialNB"], "naive_bayes"),
}
_OUTPUT_CONFIG_KEY = "_sklearn_output_config"  # where `set_output` stores its argument


def to_sklearn(model: Any) -> Any:
    """Return a scikit-learn estimator that predicts as the fitted `model` does, and shares no memory with it.

    Parameters
    ----------
    model : fitted estimator, or a Pipeline or another meta-estimator that holds some

    Returns
    -------
    estimator
        Of the class with the same name. A search gives its best estimator. If the data is too far from the origin for
        scikit-learn's arithmetic, it is a Pipeline that first centers X.

    Examples
    --------
    >>> from mixwell import GaussianNB
    >>> to_sklearn(GaussianNB().fit([[0.0], [1.0], [8.0], [9.0]], [0, 0, 1, 1])).predict([[7.0]]).tolist()
    [1]
    """
    return _convert_nested(model, lambda value: isinstance(value, Estimator), _export_estimator, "mixwell")


def from_sklearn(model: Any) -> Any:
    """Return a mixwell estimator that predicts as the fitted scikit-learn `model` does, and shares no memory with it.

    Parameters
    ----------
    model : fitted estimator, or a Pipeline or another meta-estimator that holds some

    Returns
    -------
    estimator
        Of the class with the same name, and with the same parameters.
    """
    return _convert_nested(model, _has_mixwell_class, _import_estimator, "scikit-learn")


def _convert_nested(model: Any, is_source: Callable[[Any], bool], convert: Callable[[Any], Any], library: str) -> Any:
    """Return a deep copy of `model`, in which each estimator that satisfies `is_source` is converted."""
    if not (sources := list(_find_nested(model, is_source, set()))):
        raise TypeError(
            f"Expected one of {library}'s {', '.join(_MODULES)}, or a Pipeline that holds one. "
            f"Got a {type(model).__module__}.{type(model).__name__}."
        )
    check_is_fitted(model)
    return copy.deepcopy(model, {id(source): convert(source) for source in sources})


def _find_nested(value: Any, is_source: Callable[[Any], bool], visited: set[int]) -> Iterator[Any]:
    if id(value) in visited:
        return
    visited.add(id(value))
    if is_source(value):
        yield value
        return
    if isinstance(value, BaseEstimator) or type(value).__module__.startswith("sklearn."):
        value = getattr(value, "__dict__", None)
    if isinstance(value, dict | list | tuple):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _find_nested(member, is_source, visited)


def _find_sklearn_type(name: str) -> Any:
    return getattr(importlib.import_module(f"sklearn.{_MODULES[name]}"), name) if name in _MODULES else None


def _has_mixwell_class(value: Any) -> bool:
    """A subclass may predict differently, so the type must match exactly."""
    return type(value) is _find_sklearn_type(type(value).__name__)


def _copy_output_config(source: Any, target: Any) -> None:
    if _OUTPUT_CONFIG_KEY in vars(source):
        target.set_output(**vars(source)[_OUTPUT_CONFIG_KEY])


def _export_estimator(model: Any) -> Any:
    """An unfitted `model` is the template of a meta-estimator, so only its parameters are converted."""
    if isinstance(model, ModelSearch) and model._find_state() is not None:
        model = model.best_estimator_
    name = type(model).__name__
    if (sklearn_type := _find_sklearn_type(name)) is None or type(model) is not find_estimator_type(name):
        raise ValueError(f"scikit-learn has no equivalent of {name}. Use to_onnx instead.")
    target, parameters = sklearn_type(), model.get_params(deep=False)
    for key in target.get_params(deep=False):
        with suppress(ValueError):  # a value that only mixwell takes, such as "adaptive", becomes the default
            sklearn_type(**{key: parameters[key]})._validate_params()
            setattr(target, key, copy.deepcopy(parameters[key]))
    _copy_output_config(model, target)
    return target if model._find_state() is None else export_attributes(model, target)


def _import_estimator(source: Any) -> Any:
    name, parameters = type(source).__name__, copy.deepcopy(source.get_params(deep=False))
    if name == "ComplementNB":  # scikit-learn's scores ignore it
        parameters["class_prior"] = None
    model = find_estimator_type(name)(**parameters)
    _copy_output_config(source, model)
    if not hasattr(source, "n_features_in_"):
        return model
    if name == "QuadraticDiscriminantAnalysis" and min(map(len, source.scalings_)) < source.n_features_in_:
        raise ValueError(
            "This QuadraticDiscriminantAnalysis has a class with fewer rows than features, and ignores the directions "
            "that they do not span. mixwell has no equivalent, so fit mixwell's class instead."
        )
    attributes = (attribute.name for attribute in model._fitted_attributes)
    vars(model).update({key: copy.deepcopy(vars(source)[key]) for key in attributes if key in vars(source)})
    state = model._get_state()
    # These statistics let `partial_fit` resume.
    if name == "MiniBatchKMeans":
        state = replace(state, center_weights=source._counts.astype(float))
    elif name == "GaussianNB":
        weight_sum = np.outer(state.class_count, np.ones(state.n_features_in))
        moments = Moments(weight_sum, state.theta.astype(float), weight_sum * (state.var - state.epsilon))
        statistics = replace(state.statistics, moments=moments, is_float32=state.theta.dtype == np.float32)
        state = replace(state, statistics=statistics)
    model._set_state(state)
    return model
