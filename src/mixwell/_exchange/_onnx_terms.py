"""Log-likelihoods in an ONNX graph. Each function returns a matrix with a column for each class or component."""

from typing import Any

import numpy as np

from .._data.conversion import FLOAT64
from .._data.spelling import quote_values
from .._kernels import Output
from .._stats.counts import mask_zero_probabilities
from .._stats.families.gaussian import create_diagonal_gaussians
from .._stats.families.schema import FAMILIES, Families, find_columns
from .._stats.gaussians import HALF_LOG_TWO_PI, Gaussians, compute_log
from .._stats.linear import LinearFunction
from .._typing import Array, Floats
from ._onnx_graph import Graph, Tensor


def check_finite(graph: Graph, rows: Tensor, allow_nan: bool = False) -> None:
    graph.reject_rows(graph.apply("IsInf", rows), "X contains infinity")
    if not allow_nan:
        graph.reject_rows(graph.apply("IsNaN", rows), "X contains NaN, which this graph does not accept")


def split_missing(graph: Graph, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return `rows` with 0 for NaN, and a matrix that is 0 for NaN and 1 elsewhere."""
    is_missing = graph.apply("IsNaN", rows)
    return graph.apply("Where", is_missing, 0.0, rows), graph.cast_to_float(graph.apply("Not", is_missing))


def add_linear_term(graph: Graph, rows: Tensor, function: LinearFunction) -> Tensor:
    rows = rows if function.center is None else graph.apply("Sub", rows, function.center)
    return graph.apply("Add", graph.apply("MatMul", rows, function.coefficients), function.intercepts)


def exclude_classes(graph: Graph, scores: Tensor, rows: Tensor, exclusion: LinearFunction | None) -> Tensor:
    """Set the scores to -inf where `exclusion` is positive."""
    if exclusion is None:
        return scores
    return graph.apply("Where", graph.apply("Greater", add_linear_term(graph, rows, exclusion), 0.0), -np.inf, scores)


def add_count_term(graph: Graph, counts: Tensor, log_probabilities: Floats) -> Tensor:
    """Return ``counts @ log_probabilities``, in which 0 * log(0) is 0."""
    coefficients, mask = mask_zero_probabilities(log_probabilities)
    exclusion = LinearFunction(mask, np.zeros(mask.shape[1])) if mask.any() else None
    return exclude_classes(graph, graph.apply("MatMul", counts, coefficients), counts, exclusion)


def add_table_terms(graph: Graph, rows: Tensor, families: Families, state: Any) -> list[Tensor]:
    """Return the terms of independent columns with the parameters in `state`, up to a constant for each row."""
    categorical = zip(find_columns(families, "categorical"), state.categories, state.feature_log_prob, strict=True)
    terms = [
        _add_categorical_term(graph, graph.select_columns(rows, index), categories, logs)
        for index, categories, logs in categorical
        if len(categories)
    ]
    for name, family in FAMILIES.items():
        if name != "categorical" and (indices := find_columns(families, name)):
            parameters = [getattr(state, field) for field in family.fields]
            terms.append(_add_family_term(graph, graph.select_columns(rows, indices), name, *parameters))
    return terms


def _add_family_term(graph: Graph, columns: Tensor, family: str, *parameters: Floats) -> Tensor:
    if family == "lognormal":
        graph.reject_rows(graph.apply("LessOrEqual", columns, 0.0), "A lognormal column must hold positive numbers")
        columns = graph.apply("Log", columns)
    if family in ("gaussian", "lognormal"):
        gaussians = create_diagonal_gaussians(np.zeros(len(parameters[0])), *parameters)
        return add_gaussian_term(graph, columns, gaussians, Output.PROBABILITIES, FLOAT64)
    (counts, is_observed), values = split_missing(graph, columns), parameters[0].T
    graph.reject_rows(graph.apply("Less", counts, 0.0), f"A {family} column must not hold negative numbers")
    if family == "multinomial":
        return add_count_term(graph, counts, compute_log(values / values.sum(axis=0)))
    if family == "poisson":
        graph.reject_rows(
            graph.apply("Less", graph.apply("Floor", counts), counts), "A poisson column must hold integers"
        )
        expected_counts = graph.apply("MatMul", is_observed, values)
        return graph.apply("Sub", add_count_term(graph, counts, compute_log(values)), expected_counts)
    is_present = graph.cast_to_float(graph.apply("Greater", counts, 0.0))
    outcomes = graph.apply("Concat", is_present, graph.apply("Sub", is_observed, is_present), axis=1)
    return add_count_term(graph, outcomes, compute_log(np.vstack([values, 1 - values])))


def _add_categorical_term(graph: Graph, column: Tensor, categories: Array, log_probabilities: Floats) -> Tensor:
    """`column` is a vector. A value that is NaN or not in `categories` adds 0."""
    if categories.dtype.kind not in "biuf":
        raise ValueError(
            f"to_onnx requires numeric input, but the model has the categories {quote_values(categories)}. "
            "Encode them as numbers before the fit."
        )
    values = categories.astype(float)
    rounded = np.where(values == values.round(), values, values.astype(np.float32))  # 0.1 is 0.1 in either precision
    graph.needs_float64_input |= bool((rounded.astype(np.float32) != rounded).any())
    indices = {key: index for keys in (rounded, values) for index, key in enumerate(keys.tolist())}
    table = np.pad(log_probabilities.T, [(0, 1), (0, 0)])
    return graph.apply("Gather", table, graph.map_values(column, indices, len(categories)))


def add_squared_distances(graph: Graph, rows: Tensor, centers: Floats) -> Tensor:
    return graph.map_components(
        lambda body, center: body.reduce_columns("SumSquare", body.apply("Sub", rows, center)), centers
    )


def add_gaussian_term(
    graph: Graph, rows: Tensor, gaussians: Gaussians, output: Output, dtype: np.dtype[Any] | None
) -> Tensor:
    """Return the weighted log densities. With diagonal covariances NaN is a missing value.

    Each mean is subtracted before anything is squared, so the result is accurate far from the origin. `dtype` is
    that of the fit, or None if this term should not affect the type of the input.
    """
    (k, d), storage = gaussians.means.shape, gaussians.covariance_type.storage
    factors = np.asarray(gaussians.select_precisions_cholesky(output), float)
    scales = np.broadcast_to(storage.get_variances(factors, d), (k, d))
    if dtype is not None:
        graph.record_scale(gaussians.means, scales, dtype)
    if storage.ndim == 2:
        constants = gaussians.compute_log_constants()
        if gaussians.covariance_type.tied:  # the rows are whitened once
            center = np.median(gaussians.means, axis=0)
            whitened = graph.apply("MatMul", graph.apply("Sub", rows, center), factors[0])
            squares = add_squared_distances(graph, whitened, (gaussians.means - center) @ factors[0])
        else:
            squares = graph.map_components(
                lambda body, mean, factor: body.reduce_columns(
                    "SumSquare", body.apply("MatMul", body.apply("Sub", rows, mean), factor)
                ),
                gaussians.means,
                factors,
            )
        return graph.apply("Sub", constants, graph.apply("Mul", squares, 0.5))

    values, is_observed = split_missing(graph, rows)
    squares = graph.map_components(
        lambda body, mean, scale: body.reduce_columns(
            "SumSquare", body.apply("Mul", body.apply("Sub", values, mean), body.apply("Mul", is_observed, scale))
        ),
        gaussians.means,
        scales,
    )
    log_scales = np.log(np.broadcast_to(storage.get_variances(gaussians.precisions_cholesky, d), (k, d)))
    normalizers = LinearFunction(log_scales.T - HALF_LOG_TWO_PI, gaussians.log_weights)
    return graph.apply("Sub", add_linear_term(graph, is_observed, normalizers), graph.apply("Mul", squares, 0.5))


def add_mixture_term(
    graph: Graph, rows: Tensor, gaussians: Gaussians, output: Output, dtype: np.dtype[Any] | None
) -> Tensor:
    """As `add_gaussian_term`, with a last column for any noise component."""
    if (noise := gaussians.noise) is None:
        return add_gaussian_term(graph, rows, gaussians, output, dtype)
    density = LinearFunction(-noise.log_widths[:, None], np.array([noise.log_weight]))
    noise_scores = add_linear_term(graph, split_missing(graph, rows)[1], density)
    return graph.apply("Concat", add_gaussian_term(graph, rows, gaussians, Output.SCORES, dtype), noise_scores, axis=1)


def add_log_sum(graph: Graph, scores: Tensor) -> Tensor:
    """Return log(sum(exp(scores))) of each row, as a matrix of one column."""
    largest = graph.apply("Max", graph.reduce_columns("Max", scores), -np.finfo(float).max)
    total = graph.reduce_columns("Sum", graph.apply("Exp", graph.apply("Sub", scores, largest)))
    return graph.apply("Add", graph.apply("Log", total), largest)


def add_log_priors(graph: Graph, terms: list[Tensor], log_priors: Floats) -> Tensor:
    """Return the sum of `terms` and `log_priors`. A row with zero likelihood in every class gets the priors."""
    scores = graph.apply("Sum", *terms, log_priors)
    is_impossible = graph.apply("Equal", graph.reduce_columns("Max", scores), -np.inf)
    return graph.apply("Where", is_impossible, log_priors, scores)
