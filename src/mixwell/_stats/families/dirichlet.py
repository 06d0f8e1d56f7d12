"""Dirichlet priors on probabilities: their concentrations, pseudocounts and posteriors."""

import numpy as np

from ..._data.conversion import convert_floats
from ..._data.lookup import align_by_label
from ..._typing import Array, Data, Floats

MIN_ALPHA = 1e-10  # unless force_alpha is set


def broadcast_alpha(alpha: Data, size: int, description: str = "features") -> Floats:
    """Return `size` concentrations, from one number or one for each."""
    if type(alpha) is float and 0 <= alpha < np.inf:
        return np.full(size, alpha)
    alphas = convert_floats(alpha, "alpha")
    if alphas.shape not in ((), (size,)):
        raise ValueError(
            f"When alpha is an array, it should have one entry for each of the {size} {description}. "
            f"Got shape {alphas.shape}."
        )
    if alphas.min(initial=0) < 0:
        raise ValueError("All values in alpha must be greater than 0, or equal to it.")
    return np.full(size, alphas)


def broadcast_feature_alpha(alpha: Data, feature_names: Array | None, n_features: int) -> Floats:
    """As `broadcast_alpha`. A mapping or a Series is matched to the features by name."""
    return broadcast_alpha(_align_features(alpha, feature_names, n_features), n_features)


def _align_features(alpha: Data, feature_names: Array | None, n_features: int) -> Data:
    return align_by_label(alpha, n_features if feature_names is None else feature_names, "alpha", "features")


def broadcast_category_alpha(alpha: Data, categories: list[Array], feature_names: Array | None = None) -> Floats:
    """Return a concentration for each category of each feature, from one number or an entry for each feature."""
    if not np.iterable(alpha):
        return broadcast_alpha(alpha, sum(map(len, categories)))
    if len(entries := list(_align_features(alpha, feature_names, len(categories)))) != len(categories):
        raise ValueError(f"alpha has {len(entries)} entries, but needs one for each of the {len(categories)} features.")
    alphas = []
    for index, (entry, values) in enumerate(zip(entries, categories, strict=True)):
        subject = f"categories of feature {index}"
        aligned = align_by_label(entry, values, "alpha", subject)
        alphas.append(broadcast_alpha(aligned, len(values), f"{subject} (declare them with `categories`)"))
    return np.concatenate(alphas)


def compute_pseudocounts(alphas: Floats, estimate: str, name: str = "alpha") -> Floats:
    """Return what `estimate` adds to the counts."""
    if estimate != "map":
        return np.zeros(len(alphas)) if estimate == "mle" else alphas
    if alphas.min(initial=1) < 1:
        raise ValueError(f'estimate="map" needs every {name} to be at least 1, or the posterior may have no mode.')
    return alphas - 1


def compute_posterior(counts: Floats, alphas: Floats, estimate: str, probabilities: Floats) -> Floats:
    """Return the concentrations of the posterior whose point estimate is `probabilities`.

    They are ``counts + alphas``, unless the probabilities were edited. Then they have the same sum.
    """
    pseudocounts = compute_pseudocounts(alphas, estimate)
    smoothed = counts + pseudocounts
    implied = probabilities * (smoothed.sum() / probabilities.sum())
    is_edited = np.abs(implied - smoothed).max() > 1e-10 * smoothed.sum()
    return implied + (alphas - pseudocounts) if is_edited else counts + alphas
