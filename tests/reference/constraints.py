"""The 14 covariance models as sets of matrices, and the likelihood that an M step maximizes over them."""

import numpy as np
from scipy.linalg import expm


def compute_deviance(estimates, covariances, weights):
    """Return minus twice the log-likelihood of rows with these sample covariances, up to a constant."""
    traces = np.trace(np.linalg.solve(estimates, covariances), axis1=1, axis2=2)
    return weights @ (np.linalg.slogdet(estimates)[1] + traces)


def draw_factors(model, k, d, rng):
    """Return random log volumes, log shapes and skew-symmetric generators of rotations, shared as `model` says."""
    volumes, shapes, generators = (
        np.broadcast_to(rng.normal(size=(k if letter == "V" else 1, *shape)) * (letter != "I"), (k, *shape))
        for letter, shape in zip(model, [(1,), (d,), (d, d)], strict=True)
    )
    return volumes, shapes - shapes.mean(axis=1, keepdims=True), generators - generators.mT


def draw_covariances(model, k, d, rng):
    volumes, shapes, generators = draw_factors(model, k, d, rng)
    axes = expm(generators)
    return axes * np.exp(volumes + shapes)[:, None] @ axes.mT


def decompose_covariances(model, covariances):
    """Return the variances and the axes, as columns, in an order that is the same for all components."""
    k, d, _ = covariances.shape
    if model[2] == "I":
        axes = np.broadcast_to(np.eye(d), (k, d, d))
    else:
        axes = np.linalg.eigh(covariances[[0] * k] if model[2] == "E" else covariances)[1]
    return np.einsum("cij,cil,clj->cj", axes, covariances, axes), axes


def measure_violation(model, covariances):
    """Return the largest relative departure of the matrices from the model."""
    variances, axes = decompose_covariances(model, covariances)
    log_volumes = np.log(variances).mean(axis=1, keepdims=True)
    violations = [np.abs(axes * variances[:, None] @ axes.mT - covariances).max() / variances.max()]
    for letter, values in zip(model[:2], [log_volumes, np.log(variances) - log_volumes], strict=True):
        violations.append({"V": 0, "E": np.ptp(values, axis=0).max(), "I": np.abs(values).max()}[letter])
    return max(violations)


def perturb_covariances(model, covariances, step, rng):
    """Return nearby matrices of the same model."""
    variances, axes = decompose_covariances(model, covariances)
    volumes, shapes, generators = draw_factors(model, *variances.shape, rng)
    axes = axes @ expm(step * generators)
    return axes * (variances * np.exp(step * (volumes + shapes)))[:, None] @ axes.mT
