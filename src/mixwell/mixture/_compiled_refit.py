"""Refitting a mixture to few rows in one compiled call, since Python's overhead would dominate each iteration."""

import numpy as np

from .._data.in_memory import InMemoryDataset
from .._data.partitioned import NumericDataset
from .._kernels import CompiledProblem, CompiledRun, advance_runs
from .._stats.covariance.constraints import apply_constraint
from .._stats.gaussians import estimate_scoring_cycles
from .._stats.moments import Moments
from ._parameters import MixtureParameters, create_parameters

_MAX_PASS_CYCLES = 1e6
_MAX_SQUAREM_CYCLES = 150  # with the limit above, this keeps a call well below a second
_MIN_IMPROVEMENT = 0.005  # in nats, over two cycles
_MIN_VARIANCE_FRACTION = 1e-2  # of the initial variance, below which a component may be collapsing


def refit_compiled(dataset: NumericDataset, initial: MixtureParameters) -> MixtureParameters | None:
    """Return the maximum-likelihood estimate from finite rows, or None if it needs the general EM driver."""
    gaussians, covariance_type = initial.gaussians, initial.gaussians.covariance_type
    (k, d), storage = gaussians.means.shape, covariance_type.storage
    if not isinstance(dataset, InMemoryDataset) or dataset.allow_nan or gaussians.noise is not None:
        return None
    row_cycles = 2 * estimate_scoring_cycles(covariance_type, k, d)
    if dataset.n_rows * row_cycles + d * gaussians.precisions_cholesky.size > _MAX_PASS_CYCLES:
        return None
    precisions = storage.get_variances(storage.compute_precisions(gaussians.precisions_cholesky), d)
    floor = _MIN_VARIANCE_FRACTION / precisions.max(axis=0)
    problem = CompiledProblem(dataset.read(0, dataset.n_rows), dataset.known, np.zeros(d), floor, floor, 0, 0)
    covariances = initial.covariances if storage.ndim == 2 else storage.get_variances(initial.covariances, d)
    covariances = np.ascontiguousarray(np.broadcast_to(covariances, (k, *covariances.shape[1:])))
    run = CompiledRun(problem, covariance_type.model, initial.weights * dataset.n_rows, gaussians.means, covariances)
    advance_runs([run], [_MIN_IMPROVEMENT], _MAX_SQUAREM_CYCLES)
    if not run.is_converged:
        return None
    weight_sum, means, covariances = run.get_statistics()
    covariances, factors = covariance_type.estimate(Moments(weight_sum, means, (covariances.T * weight_sum).T)), None
    if covariance_type.is_constrained:
        covariances, factors = apply_constraint(covariance_type, covariances, weight_sum, gaussians.precisions_cholesky)
    covariances = np.ascontiguousarray(covariances)
    return create_parameters(covariance_type, weight_sum / weight_sum.sum(), means, covariances, factors)
