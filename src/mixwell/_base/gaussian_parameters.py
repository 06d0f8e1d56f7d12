"""Validation of the weights and covariances that users pass, and conversion of fitted variances to their dtype."""

from typing import Any

import numpy as np

from .._stats.covariance.storage import NotPositiveDefiniteError
from .._stats.covariance.types import CovarianceType
from .._typing import Array, Data, Floats
from .parameters import check_array_parameter
from .probabilities import normalize_rounded


def check_weights(name: str, value: Data, k: int) -> Floats:
    weights = check_array_parameter(name, value, (k,))
    if weights.min() < 0 or weights.max() > 1:
        raise ValueError(
            f"The parameter {name!r} should be in the range [0, 1], but spans [{weights.min()}, {weights.max()}]."
        )
    if (normalized := normalize_rounded(weights)) is None:
        raise ValueError(f"The parameter {name!r} should be normalized, but its sum is {weights.sum():.7f}.")
    return normalized


def check_covariances(
    name: str, value: Data, covariance_type: CovarianceType, k: int, d: int, inverse: bool = False
) -> tuple[Floats, Floats]:
    """Return stacked covariances and `precisions_cholesky`. `value` holds covariances, or precisions if `inverse`."""
    storage = covariance_type.storage
    values = covariance_type.to_stacked(check_array_parameter(name, value, covariance_type.get_shape(k, d)))
    try:
        values = storage.symmetrize(values)
        if inverse:
            covariances = storage.compute_precisions(storage.compute_precisions_cholesky(values))
            return covariances, storage.factor_precisions(values)
        return values, storage.compute_precisions_cholesky(values)
    except NotPositiveDefiniteError:
        expected = "symmetric, positive-definite" if storage.ndim == 2 else "positive"
        raise ValueError(f"The parameter {name!r} should be {expected}.") from None


def cast_variances(variances: Floats, dtype: np.dtype[Any]) -> Array:
    """Convert variances or precisions, which overflow `dtype` before any other parameter does."""
    with np.errstate(over="ignore"):
        converted = variances.astype(dtype, order="C")
    if not np.isfinite(converted).all():
        advice = "Rescale X, or pass it as float64." if dtype == np.float32 else "Rescale X."
        raise ValueError(f"The variances of X are too large or too small to hold in {dtype}. {advice}")
    return converted
