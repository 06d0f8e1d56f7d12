"""Marginal and conditional distributions of a mixture, which are mixtures with the same covariance storage."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from .._stats.gaussians import HALF_LOG_TWO_PI
from ._parameters import MixtureParameters, create_parameters


def compute_marginal(parameters: MixtureParameters, features: list[int]) -> MixtureParameters:
    covariance_type, covariances = parameters.gaussians.covariance_type.unconstrained, parameters.covariances
    for axis in range(covariance_type.storage.ndim):
        covariances = covariances.take(features, axis=1 + axis)
    means = parameters.gaussians.means.take(features, axis=1)
    noise = parameters.gaussians.noise and replace(
        parameters.gaussians.noise, bounds=parameters.gaussians.noise.bounds[:, features]
    )
    return create_parameters(covariance_type, parameters.weights, means, covariances, noise=noise)


def compute_conditional(parameters: MixtureParameters, values: dict[int, float]) -> MixtureParameters:
    """Return the mixture over the other features, given `values`, whose keys are feature indices."""
    covariance_type, observed_features = parameters.gaussians.covariance_type.unconstrained, list(values)
    storage = covariance_type.storage
    free_features = [index for index in range(parameters.gaussians.means.shape[1]) if index not in values]
    observed = compute_marginal(parameters, observed_features).gaussians
    free = compute_marginal(parameters, free_features)
    differences, means, covariances = (
        np.array([*values.values()]) - observed.means,
        free.gaussians.means,
        free.covariances,
    )
    with np.errstate(over="ignore", invalid="ignore"):
        if storage.ndim == 2:
            whitened = (differences[:, None] @ observed.precisions_cholesky)[:, 0]
            loadings = parameters.covariances[:, free_features][:, :, observed_features] @ observed.precisions_cholesky
            means = means + (loadings @ whitened[:, :, None])[:, :, 0]
            covariances = covariances - loadings @ loadings.transpose(0, 2, 1)
        else:
            whitened = differences * storage.get_variances(observed.precisions_cholesky, len(values))
        log_determinants = storage.compute_log_determinants(observed.precisions_cholesky, len(values))
        scores = observed.log_weights + log_determinants - (whitened**2).sum(axis=1) / 2
    if observed.noise is not None:  # the other scores lack the Gaussians' constant factor
        noise_score = observed.noise.log_weight - observed.noise.log_widths.sum() + len(values) * HALF_LOG_TWO_PI
        scores = np.append(scores, noise_score)
    if not np.isfinite(scores.max()):
        raise ValueError("The given values are too far from every component: their squared distances overflow.")
    weights = softmax(scores)
    if (noise := free.gaussians.noise) is not None:
        weights, noise = np.maximum(weights[:-1], 1e-300), replace(noise, weight=float(weights[-1]))
    return create_parameters(covariance_type, weights, means, covariances, noise=noise)
