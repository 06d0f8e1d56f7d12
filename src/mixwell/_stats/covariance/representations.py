"""Keeping a covariance, its precision and the precision's Cholesky factor consistent."""

from collections.abc import Mapping

import numpy as np

from ..._typing import Array, Floats
from .storage import CovarianceStorage, NotPositiveDefiniteError
from .types import CovarianceType

REPRESENTATIONS = ("precisions_cholesky", "covariances", "precisions")  # in order of priority

_TOLERANCE = 1e-2  # admits the rounding of ill-conditioned float32 matrices


def complete_representations(covariance_type: CovarianceType, values: Mapping[str, Array]) -> dict[str, Array]:
    """Return all `REPRESENTATIONS`, in the shape of `covariances_`, from the one or more that are in `values`.

    Those are returned unchanged, except for a factor that is not upper triangular with a positive diagonal. Raises
    ValueError if they are not positive definite, or disagree.
    """
    storage, names = covariance_type.storage, [name for name in REPRESENTATIONS if name in values]
    source, dtype = names[0], values[names[0]].dtype
    stacked = {name: covariance_type.to_stacked(values[name]) for name in names}
    with np.errstate(all="ignore"):
        try:
            factors = _compute_factors(storage, source, stacked[source])
        except NotPositiveDefiniteError:
            expected = "symmetric and positive definite" if storage.ndim == 2 else "positive"
            expected = "nonsingular" if source == "precisions_cholesky" else expected
            raise ValueError(f"{source}_ must be {expected}.") from None
        inverse_factors = storage.compute_covariance_cholesky(factors)
        derived = {
            "precisions_cholesky": factors,
            "covariances": storage.compute_precisions(inverse_factors.mT if storage.ndim == 2 else inverse_factors),
            "precisions": storage.compute_precisions(factors),
        }
        for name in names[1:]:
            if not storage.are_close(derived[name], stacked[name], _TOLERANCE):
                raise ValueError(
                    f"{name}_ and {source}_ describe different covariances. Make them agree, or assign only one: the "
                    "others are derived from it."
                )
        result = {name: covariance_type.to_public(value.astype(dtype)) for name, value in derived.items()}
    is_refactored = source == "precisions_cholesky" and factors is not stacked[source]
    return result | {name: values[name] for name in names[is_refactored:]}


def _compute_factors(storage: CovarianceStorage, name: str, values: Floats) -> Floats:
    if name == "covariances":
        return storage.compute_precisions_cholesky(storage.symmetrize(values))
    if name == "precisions":
        return storage.factor_precisions(storage.symmetrize(values))
    if storage.get_variances(values, 1).min() > 0 and not (storage.ndim == 2 and np.tril(values, -1).any()):
        return values
    # scikit-learn accepts any square root of the precision, such as a lower-triangular one. The kernels do not.
    return storage.factor_precisions(storage.compute_precisions(values))
