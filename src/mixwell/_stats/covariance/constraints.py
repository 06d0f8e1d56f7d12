"""Covariances that share some, but not all, of their volume, shape and orientation."""

import numpy as np

from ..._kernels import constrain_covariances
from ..._parallel.blas import run_matrix_ranges
from ..._typing import Floats
from .resolution import FLOAT64_EPSILON
from .types import CovarianceType

_MAX_ROUNDS = 50
_MAX_OPERATIONS = 2e8  # in the rounds of one call. EM converges with any number of rounds


def apply_constraint(
    covariance_type: CovarianceType, covariances: Floats, weights: Floats, previous_factors: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return the likeliest covariances of a constrained type, and their `precisions_cholesky`.

    `covariances` are the positive-definite estimates of the components on their own, from rows of total `weights`.
    Regularizing those first keeps the constraint exact. A shared orientation has local optima, so its iteration starts
    from the `precisions_cholesky` of the previous parameters, where there are any.
    """
    model, d = covariance_type.model, covariances.shape[1]
    constrained, weights, axes = np.array(covariances, order="C"), weights / weights.sum(), None
    if model[1:] == "EV":
        axes = _compute_axes(constrained)
    elif model[1:] == "VE" and previous_factors is None:
        axes = _compute_axes(np.einsum("c,cij->ij", weights, constrained)[None])
    elif model[1:] == "VE":
        assert previous_factors is not None
        axes = _compute_shared_axes(covariance_type.storage.compute_precisions(previous_factors))
    max_rounds = int(min(_MAX_ROUNDS, 2 + _MAX_OPERATIONS / (constrained.size * (1 if axes is None else d) + d**3)))
    constrain_covariances(model, weights, constrained, axes, _MAX_ROUNDS if constrained.ndim == 2 else max_rounds)
    # Rotating variances that differ by a factor of 1e16 can make a matrix indefinite.
    return covariance_type.storage.clip_eigenvalues(constrained, np.zeros(d), 4 * d * FLOAT64_EPSILON)[:2]


def satisfies_constraint(covariance_type: CovarianceType, covariances: Floats, factors: Floats) -> bool:
    """Whether `covariances` are of this type, apart from rounding to a few digits."""
    nearest = apply_constraint(covariance_type, covariances, np.ones(len(covariances)), factors)[0]
    return covariance_type.storage.are_close(covariances, nearest, 1e-2)


def _compute_shared_axes(matrices: Floats) -> Floats:
    """Return the common eigenvectors, from a combination in which equal eigenvalues are unlikely."""
    coefficients = np.sqrt(np.arange(2, 2 + len(matrices))) / np.einsum("cii->c", matrices)
    return _compute_axes(np.einsum("c,cij->ij", coefficients, matrices)[None])


def _compute_axes(matrices: Floats) -> Floats:
    axes = np.empty(matrices.shape)

    def fill_range(start: int, stop: int) -> None:
        axes[start:stop] = np.linalg.eigh(matrices[start:stop])[1].mT

    run_matrix_ranges(fill_range, len(matrices), matrices.shape[1], 3 * matrices.shape[1] ** 3)
    return axes
