"""Covariances of groups of rows: shrunk by a fixed or the Ledoit-Wolf intensity, or from the user's estimator."""

import copy
import operator
from functools import partial
from typing import Any

import numpy as np

from .._data.dataset import Dataset
from .._data.in_memory import InMemoryDataset
from .._stats.covariance.types import COVARIANCE_TYPES
from .._stats.fourth_moments import accumulate_fourth_powers
from .._stats.moments import Moments
from .._typing import Array, Floats


def estimate_covariances(model: Any, moments: Moments, classes: Array | None, dataset: Dataset | None) -> Floats:
    """Return a covariance for each scatter of `moments`. The groups are the `classes`, or with None all rows."""
    covariances = COVARIANCE_TYPES["tied" if moments.pooled else "full"].estimate(moments)
    if model.covariance_estimator is not None:
        if not isinstance(dataset, InMemoryDataset):
            raise ValueError("covariance_estimator needs the rows in memory, but X is on disk or in Dask.")
        return _fit_covariance_estimator(model.covariance_estimator, dataset, classes, covariances.shape)
    if model.shrinkage == "auto":
        assert dataset is not None
        return _shrink_ledoit_wolf(covariances, moments, classes, dataset)
    if not model.shrinkage or model.shrinkage == "adaptive":  # each model applies that rule to its own structure
        return covariances
    return _shrink_covariances(covariances, np.array(model.shrinkage), np.ones(1))


def _shrink_ledoit_wolf(covariances: Floats, moments: Moments, classes: Array | None, dataset: Dataset) -> Floats:
    variances = covariances.diagonal(axis1=1, axis2=2)
    max_variances = variances.max(axis=0)  # the scale of a column in the groups where it is constant
    variances = np.where(variances > 0, variances, np.where(max_variances > 0, max_variances, 1))
    fourth_powers = dataset.map_reduce(partial(_sum_fourth_powers, classes, moments.mean, variances), operator.add)
    # The intensity is the sampling error of the correlations, over their squared distance from a multiple of I.
    d, weight_sum = variances.shape[1], np.where(moments.weight_sum > 0, moments.weight_sum, 1)
    deviations = np.sqrt(variances)
    correlations = covariances / deviations[:, :, None] / deviations[:, None]
    squared_norms = np.einsum("cij,cij->c", correlations, correlations)
    distances = squared_norms - np.einsum("cii->c", correlations) ** 2 / d
    errors = np.clip((fourth_powers / weight_sum - squared_norms) / weight_sum, 0, np.maximum(distances, 0))
    intensities = np.divide(errors, distances, out=np.zeros(len(weight_sum)), where=distances > 0)
    return _shrink_covariances(covariances, intensities, variances)


def _shrink_covariances(covariances: Floats, intensities: Floats, scales: Floats) -> Floats:
    """The target is the multiple of diag(scales) that has the same trace once each variance is divided by its scale."""
    diagonal = np.arange(covariances.shape[1])
    mean_variances = (covariances[:, diagonal, diagonal] / scales).mean(axis=1)
    shrunk = covariances * (1 - intensities).reshape(-1, 1, 1)
    shrunk[:, diagonal, diagonal] += (intensities * mean_variances)[:, None] * scales
    return shrunk


def _encode_groups(dataset: InMemoryDataset, classes: Array | None) -> Array:
    return np.zeros(dataset.n_rows, np.int32) if classes is None else dataset.encode_labels("").remap_codes(classes)


def _sum_fourth_powers(classes: Array | None, means: Floats, variances: Floats, dataset: InMemoryDataset) -> Floats:
    return accumulate_fourth_powers(dataset, _encode_groups(dataset, classes), means, variances)


def _fit_covariance_estimator(
    estimator: Any, dataset: InMemoryDataset, classes: Array | None, shape: tuple[int, ...]
) -> Floats:
    if dataset.weights is not None:
        raise ValueError("covariance_estimator takes no sample_weight. Use shrinkage with weights.")
    groups, covariances = _encode_groups(dataset, classes), np.empty(shape)
    for group, covariance in enumerate(covariances):
        fitted = copy.deepcopy(estimator)
        fitted.fit(dataset.take(np.flatnonzero(groups == group)))
        if not hasattr(fitted, "covariance_"):
            raise ValueError(f"{type(estimator).__name__} does not have a covariance_ attribute")
        covariance[:] = fitted.covariance_
    return covariances
