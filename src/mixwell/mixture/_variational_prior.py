"""The "auto" priors of the variational mixture, which do not widen distant or tight clusters.

scikit-learn's priors add the covariance of all rows, and a cluster's squared offset from their mean, to the scatter of
each cluster. Such broad priors are what empties unneeded components, so they are limited twice: loosely at first, so
that neighboring clusters stay apart, and tightly once the components have been selected.
"""

from dataclasses import replace

import numpy as np

from .._data.conversion import FLOAT64
from .._stats.covariance.regularization import VarianceFloor
from .._stats.covariance.types import COVARIANCE_TYPES, CovarianceType
from .._stats.moments import Moments
from .._typing import Floats
from ._variational import VariationalPrior

TIED_TYPE_BY_NDIM = [COVARIANCE_TYPES[name] for name in ("tied_spherical", "tied_diag", "tied")]

# A prior adds at most the scatter of this many rows, or of this fraction of a cluster's rows if that is more.
_INITIAL_ROWS, _INITIAL_FRACTION = 50.0, 0.7
_FINAL_ROWS, _FINAL_FRACTION = 2.0, 0.02
_SPLIT_MARGIN = 3.0
_MIN_CHANGE = 1.5  # a prior that exceeds its limit by a smaller factor is kept
_MIN_CLUSTER_ROWS = 10  # for a cluster's own variance to count
_MIN_VARIANCE_RATIO = 1e-24  # to the pooled variance; below it, a cluster consists of repeated rows


def limit_initial_prior(
    prior: VariationalPrior, covariance_type: CovarianceType, clusters: Moments
) -> VariationalPrior:
    # Splitting one cluster into k parts divides its variance by up to k^2, which is no sign of distant clusters.
    split_ratio = _SPLIT_MARGIN * len(clusters.weight_sum) ** 2
    if _limit_prior(prior, covariance_type, clusters, split_ratio, split_ratio) is prior:
        return prior
    max_rows = max(_INITIAL_ROWS, _INITIAL_FRACTION * float(clusters.weight_sum.mean()))
    return _limit_prior(prior, covariance_type, clusters, max_rows, max_rows)


def limit_final_prior(prior: VariationalPrior, covariance_type: CovarianceType, clusters: Moments) -> VariationalPrior:
    is_large = clusters.weight_sum >= min(_MIN_CLUSTER_ROWS, clusters.weight_sum.max())
    weight_sum = clusters.weight_sum[is_large]
    max_rows = np.maximum(_FINAL_ROWS, _FINAL_FRACTION * weight_sum / (len(is_large) if covariance_type.tied else 1))
    ratios = np.ones(len(weight_sum))
    if not covariance_type.tied:  # a row of a tight cluster has less scatter than an average row
        scatter = clusters.scatter_diagonal
        pooled = scatter.sum(axis=0) / clusters.weight_sum.sum()
        ratios = (scatter[is_large] / np.where(pooled > 0, pooled, np.inf)).max(axis=1) / weight_sum
        ratios = np.where((ratios > _MIN_VARIANCE_RATIO) & (weight_sum >= _MIN_CLUSTER_ROWS), ratios.clip(max=1), 1)
    # The scatter is also divided by the prior's degrees of freedom, so that many rows do not widen a cluster.
    covariance_rows = ratios * (max_rows + prior.degrees_of_freedom)
    return _limit_prior(prior, covariance_type, clusters, (ratios * max_rows).min(), covariance_rows.min())


def _limit_prior(
    prior: VariationalPrior,
    covariance_type: CovarianceType,
    clusters: Moments,
    mean_rows: float,
    covariance_rows: float,
) -> VariationalPrior:
    """Limit each "auto" prior to that many times the covariance within `clusters`. Return `prior` if it is below."""
    storage, d, weight_sum = covariance_type.storage, len(prior.mean), clusters.weight_sum
    tied_type, floor = TIED_TYPE_BY_NDIM[storage.ndim], VarianceFloor(FLOAT64, d)
    # A column that varies only between clusters counts with its total variance, so that no component collapses in it.
    variances = floor.compute_within_variance(tied_type, clusters)
    is_constant = variances * weight_sum.sum() > 1e6 * clusters.scatter_diagonal.sum(axis=0)
    # Few rows underestimate the variance in some directions.
    ridge = variances * np.where(is_constant, 1, min(1, d / weight_sum.sum()) if storage.ndim == 2 else 0)
    factors = floor(tied_type, tied_type.estimate(clusters) + storage.from_variances(ridge[None]), clusters)[1]

    if prior.is_mean_precision_auto:
        offsets = clusters.mean[weight_sum >= min(0.5, weight_sum.max())] - prior.mean
        squared = storage.multiply(offsets, factors[0]) ** 2
        squared_distance = float((squared.mean, squared.max, squared.sum)[storage.ndim](axis=1).max())
        if prior.mean_precision * squared_distance > _MIN_CHANGE * mean_rows:
            prior = replace(prior, mean_precision=float(mean_rows / squared_distance))
    if prior.is_covariance_auto:
        limited = _limit_covariance(prior.covariance, factors / np.sqrt(covariance_rows), tied_type)
        prior = prior if limited is None else replace(prior, covariance=limited)
    return prior


def _limit_covariance(covariance: Floats, factors: Floats, tied_type: CovarianceType) -> Floats | None:
    """Clip `covariance` from above at the covariance that `factors` whiten. Return None if it is already below."""
    if tied_type.storage.ndim < 2:
        return np.minimum(covariance, factors**-2) if (covariance * factors**2).max() > _MIN_CHANGE else None
    values, vectors = np.linalg.eigh(factors[0].T @ covariance[0] @ factors[0])
    if values[-1] <= _MIN_CHANGE:
        return None
    root = np.sqrt(values.clip(0, 1))[:, None] * vectors.T @ tied_type.storage.compute_covariance_cholesky(factors)[0]
    return (root.T @ root)[None]
