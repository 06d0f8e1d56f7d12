"""Data and comparisons that several test modules use."""

import re

import numpy as np
from hypothesis import strategies as st

COVARIANCE_TYPES = ["full", "tied", "diag", "spherical", "tied_diag", "tied_spherical"]
CONSTRAINED_MODELS = ["VEI", "EVI", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV"]
MCLUST_MODELS = ["EII", "VII", "EEI", "VVI", "EEE", "VVV", *CONSTRAINED_MODELS]

seeds = st.integers(0, 2**32 - 1)


def sample_sizes_around(*edges):
    """Sizes just below, at and just above each edge of a tile."""
    return st.sampled_from(sorted({size for edge in edges for size in (edge - 1, edge, edge + 1) if size > 0}))


def make_blobs(n=300, d=3, k=3, seed=0, separation=6.0):
    """Unit-variance clusters of equal size, with their labels."""
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % k
    directions = np.eye(d)[np.arange(k) % d] * (1 + np.arange(k) // d)[:, None]
    return separation * directions[labels] + rng.normal(size=(n, d)), labels


def make_blobs_with_outliers():
    """Three clusters of 100 rows, and then 15 distant outliers."""
    return np.vstack([make_blobs()[0], np.random.default_rng(1).uniform(-100, 100, (15, 3))])


def is_same_partition(a, b):
    return len(set(zip(a.tolist(), b.tolist(), strict=True))) == len(set(a.tolist())) == len(set(b.tolist()))


def make_random_covariances(rng, covariance_type, k, d):
    """In the shape of `covariances_`."""
    leading_shape = () if covariance_type.startswith("tied") else (k,)
    if covariance_type.endswith("spherical"):
        return rng.uniform(0.5, 2, leading_shape)
    if covariance_type.endswith("diag"):
        return rng.uniform(0.5, 2, (*leading_shape, d))
    root = rng.normal(size=(*leading_shape, d, d)) / np.sqrt(2 * d)
    return root @ np.swapaxes(root, -1, -2) + 0.5 * np.eye(d)


def to_matrices(covariances, covariance_type, k, d):
    values = np.asarray(covariances, float)
    if covariance_type.endswith("spherical"):
        values = values[..., None] * np.ones(d)
    if covariance_type not in ("full", "tied"):
        values = values[..., None] * np.eye(d)
    return np.broadcast_to(values, (k, d, d))


def invert_covariances(covariances, covariance_type):
    return np.linalg.inv(covariances) if covariance_type in ("full", "tied") else 1 / covariances


def get_fitted_attributes(model):
    return {
        name: getattr(model, name) for name in dir(model) if re.fullmatch("[a-z].*_", name) and hasattr(model, name)
    }


def assert_same_state(a, b):
    a, b = (model if isinstance(model, dict) else get_fitted_attributes(model) for model in (a, b))
    assert a.keys() == b.keys()
    for name in a:
        np.testing.assert_equal(a[name], b[name], err_msg=name)


def make_initial_parameters(X, k, covariance_type="full"):
    """All initial parameters of a mixture, so that a fit uses no random numbers."""
    d = X.shape[1]
    shape = (() if covariance_type.startswith("tied") else (k,)) + {"l": (d, d), "d": (d, d), "g": (d,)}[
        covariance_type[-1]
    ] * ("spherical" not in covariance_type)
    precisions = np.broadcast_to(np.eye(d), shape) if covariance_type in ("full", "tied") else np.ones(shape)
    means = np.nan_to_num(np.asarray(X[:k], float))
    return {
        "n_components": k,
        "covariance_type": covariance_type,
        "weights_init": np.full(k, 1 / k),
        "means_init": means,
        "precisions_init": precisions,
    }


def add_missing_values(X, fraction=0.15, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < fraction, np.nan, X)


def make_counts(n=300, d=5, k=3, seed=0):
    """Small non-negative integers, which every classifier accepts, and their labels."""
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % k
    return rng.poisson(rng.uniform(0.3, 3, (k, d))[labels]).astype(float), labels
