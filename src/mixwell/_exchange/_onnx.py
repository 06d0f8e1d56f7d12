"""Exports estimators and pipelines as ONNX graphs."""

import json
from functools import singledispatch
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from sklearn.utils.validation import check_is_fitted

from .._base.classifier import ClassPredictor
from .._base.estimator import Estimator
from .._base.search import unwrap_search
from .._data.conversion import FLOAT32, FLOAT64
from .._data.spelling import quote_values
from .._kernels import Output
from .._stats.gaussians import compute_log
from .._stats.linear import LinearFunction
from .._typing import Array
from ..cluster._base import CenterModel
from ..discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from ..mixture import LatentClassMixture, MixtureDiscriminantAnalysis
from ..mixture._base import MixtureModel
from ..naive_bayes import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB, NaiveBayes
from . import _onnx_terms as terms
from ._onnx_graph import INPUT, Graph, Tensor
from ._precision import compute_center_spacings

# Squared distances are a matrix product unless the centers are few, or some are close for their distance from the rest.
_MAX_LOOPED_CENTERS, _MAX_EXPANDED_OFFSET = 16, 1e4


def export_model(model: Any, dtype: Any) -> Any:
    is_auto = isinstance(dtype, str) and dtype == "auto"
    if not is_auto and dtype not in (FLOAT32, FLOAT64):
        raise ValueError(f"The parameter 'dtype' of to_onnx must be \"auto\", float32 or float64, got {dtype!r}.")
    *transformers, estimator = _list_steps(model) or [model]
    if not isinstance(estimator := unwrap_search(estimator), Estimator):
        name = f"{type(estimator).__module__}.{type(estimator).__name__}"
        raise TypeError(f"to_onnx takes a mixwell estimator, not a {name}. from_sklearn converts scikit-learn's.")
    graph, rows = Graph(), INPUT
    for transformer in transformers:
        check_is_fitted(transformer)
        rows = _add_transformer(graph, rows, transformer)
    scores = _add_scores(estimator, graph, rows)
    labels = _convert_labels(estimator)
    if not isinstance(estimator, CenterModel):
        probabilities = graph.apply("Softmax", scores, axis=1)
        graph.reject_rows(graph.apply("IsNaN", probabilities), "The scores are not finite")
        graph.add_output("probabilities", probabilities, [len(labels)])
    if isinstance(estimator, MixtureModel):
        state = estimator._get_state()
        densities = terms.add_mixture_term(graph, rows, state.density, Output.SCORES, None)
        graph.add_output("log_density", graph.apply("Squeeze", terms.add_log_sum(graph, densities), [1]), [])
    if is_auto:
        dtype = FLOAT64 if graph.needs_float64_input else FLOAT32
    first_step = [*transformers, estimator][0]
    proto = graph.create_model(scores, labels, first_step.n_features_in_, np.dtype(dtype))
    if hasattr(first_step, "feature_names_in_"):
        proto.metadata_props.add(key="feature_names", value=json.dumps(first_step.feature_names_in_.tolist()))
    return proto


def _list_steps(model: Any) -> list[Any]:
    if isinstance(model, Pipeline):
        return [step for _, nested in model.steps for step in _list_steps(nested)]
    return [] if model is None or (isinstance(model, str) and model == "passthrough") else [model]


def _convert_labels(model: Any) -> Array:
    if not isinstance(model, ClassPredictor):
        return model._list_clusters()
    classes = model._get_state().classes
    if classes.dtype.kind in "iu" and classes.max() < 2**63:
        return classes.astype(np.int64)
    if classes.dtype.kind in "buf":
        return classes.astype(float) if classes.dtype.kind == "f" else classes
    if all(isinstance(label, str) for label in classes):
        return np.array([*map(str, classes)], object)
    raise ValueError(f"to_onnx requires classes that are numbers, booleans or text, got {quote_values(classes)}.")


def _add_transformer(graph: Graph, rows: Tensor, step: Any) -> Tensor:
    """A subclass may transform differently, so the types must match exactly."""
    center, scale = 0.0, 1.0
    if type(step) is StandardScaler:
        center, scale = step.mean_ if step.with_mean else center, step.scale_ if step.with_std else scale
    elif type(step) is RobustScaler:
        center, scale = step.center_ if step.with_centering else center, step.scale_ if step.with_scaling else scale
    elif type(step) is MinMaxScaler and not step.clip:
        center, scale = -step.min_ / step.scale_, 1 / step.scale_
    elif type(step) is MaxAbsScaler and not step.clip:
        scale = step.scale_
    elif type(step) is PCA:
        deviations = np.maximum(np.sqrt(step.explained_variance_), np.finfo(step.mean_.dtype).eps)
        graph.record_scale(step.mean_, step.components_ / deviations[:, None], step.mean_.dtype)
        axes = step.components_.T / (deviations if step.whiten else 1)
        return terms.add_linear_term(graph, rows, LinearFunction(axes, np.zeros(len(deviations)), step.mean_))
    elif isinstance(step, LinearDiscriminantAnalysis):
        state = step._get_state()
        graph.record_scale(state.center[:, None], state.projection.coefficients, state.coef.dtype)
        return terms.add_linear_term(graph, rows, state.projection)
    else:
        raise ValueError(
            f"to_onnx cannot export the pipeline step {step!r}. It exports StandardScaler, RobustScaler, MinMaxScaler "
            "and MaxAbsScaler without clip, PCA and mixwell.LinearDiscriminantAnalysis."
        )
    graph.record_scale(center, 1 / scale, np.result_type(center, scale))
    return graph.apply("Div", graph.apply("Sub", rows, center), scale)


@singledispatch
def _add_scores(model: Any, graph: Graph, rows: Tensor) -> Tensor:
    """Return a score for each row and label. Except for k-means, it is the log posterior up to a constant."""
    raise ValueError(f"to_onnx cannot export a {type(model).__name__}.")


@_add_scores.register(CenterModel)
def _add_center_scores(model: CenterModel[Any], graph: Graph, rows: Tensor) -> Tensor:
    state = model._get_state()
    terms.check_finite(graph, rows)
    if state.metric == "cosine":  # a row of zeros gets the score 0 for every center
        norms = graph.apply("Max", graph.reduce_columns("L2", rows), np.finfo(float).tiny)
        scores = graph.apply("MatMul", graph.apply("Div", rows, norms), state.centers.T)
        distances = graph.apply("Max", graph.apply("Sub", 1.0, scores), 0.0)
    else:
        spacings = compute_center_spacings(state.centers)
        graph.record_scale(state.centers, 1 / spacings, state.cluster_centers.dtype)
        centers = state.centers - (origin := np.quantile(state.centers, 0.5, axis=0, method="lower"))
        if len(centers) <= _MAX_LOOPED_CENTERS or np.abs(centers / spacings).max() > _MAX_EXPANDED_OFFSET:
            scores = graph.apply("Neg", squares := terms.add_squared_distances(graph, rows, state.centers))
        else:
            rows = graph.apply("Sub", rows, origin)
            scores = terms.add_linear_term(graph, rows, LinearFunction(2 * centers.T, -np.square(centers).sum(axis=1)))
            squares = graph.apply("Max", graph.apply("Sub", graph.reduce_columns("SumSquare", rows), scores), 0.0)
        distances = graph.apply("Sqrt", squares)
    graph.add_output("distances", distances, [len(state.centers)])
    return scores


@_add_scores.register(MixtureModel)
@_add_scores.register(QuadraticDiscriminantAnalysis)
@_add_scores.register(GaussianNB)
def _add_gaussian_scores(model: Any, graph: Graph, rows: Tensor) -> Tensor:
    state = model._get_state()
    terms.check_finite(graph, rows, model._allow_nan and state.gaussians.covariance_type.storage.ndim < 2)
    dtype = (state.theta if isinstance(model, GaussianNB) else state.means).dtype
    return terms.add_mixture_term(graph, rows, state.gaussians, Output.PROBABILITIES, dtype)


@_add_scores.register
def _add_class_mixture_scores(model: MixtureDiscriminantAnalysis, graph: Graph, rows: Tensor) -> Tensor:
    (state := model._get_state()).validate()
    mixtures = [mixture._get_state() for mixture in state.mixtures]
    terms.check_finite(graph, rows, all(each.gaussians.covariance_type.storage.ndim < 2 for each in mixtures))
    densities = (
        terms.add_log_sum(graph, terms.add_gaussian_term(graph, rows, each.gaussians, Output.SCORES, each.means.dtype))
        for each in mixtures
    )
    return graph.apply("Add", graph.apply("Concat", *densities, axis=1), state.compute_log_priors(state.priors))


@_add_scores.register
def _add_linear_scores(model: LinearDiscriminantAnalysis, graph: Graph, rows: Tensor) -> Tensor:
    state = model._get_state()
    terms.check_finite(graph, rows)
    graph.record_scale(state.center[:, None], state.centered_coefficients, state.coef.dtype)
    return terms.add_linear_term(graph, rows, state.discriminants)


@_add_scores.register
def _add_multinomial_scores(model: MultinomialNB, graph: Graph, rows: Tensor) -> Tensor:
    state = model._get_state()
    if state.concentration is not None:
        raise ValueError('to_onnx cannot export estimate="predictive", because ONNX has no log-gamma operator.')
    terms.check_finite(graph, rows)
    likelihoods = terms.add_count_term(graph, rows, state.feature_log_prob.T)
    return terms.add_log_priors(graph, [likelihoods], state.class_log_prior)


@_add_scores.register
def _add_complement_scores(model: ComplementNB, graph: Graph, rows: Tensor) -> Tensor:
    state = model._get_state()
    terms.check_finite(graph, rows)
    intercepts = state.class_log_prior if state.uses_class_prior else np.zeros(len(state.classes))
    return terms.add_linear_term(graph, rows, LinearFunction(state.coefficients, intercepts))


@_add_scores.register
def _add_bernoulli_scores(model: BernoulliNB, graph: Graph, rows: Tensor) -> Tensor:
    state = model._get_state()
    terms.check_finite(graph, rows)
    if state.binarize is not None:
        rows = graph.cast_to_float(graph.apply("Greater", rows, graph.round_to_input_dtype(float(state.binarize))))
    likelihoods = terms.add_linear_term(graph, rows, LinearFunction(state.log_odds, state.log_prob_all_absent))
    likelihoods = terms.exclude_classes(graph, likelihoods, rows, state.exclusion)
    return terms.add_log_priors(graph, [likelihoods], state.class_log_prior)


@_add_scores.register
def _add_table_scores(model: CategoricalNB | NaiveBayes | LatentClassMixture, graph: Graph, rows: Tensor) -> Tensor:
    state: Any = model._get_state()
    terms.check_finite(graph, rows, allow_nan=True)
    families = ["categorical"] * state.n_features_in if isinstance(model, CategoricalNB) else state.column_families
    log_priors = compute_log(state.weights) if isinstance(model, LatentClassMixture) else state.class_log_prior
    return terms.add_log_priors(graph, terms.add_table_terms(graph, rows, families, state), log_priors)
