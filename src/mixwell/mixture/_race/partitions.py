"""Partitions of rows that have known components or missing values."""

from dataclasses import replace

import numpy as np

from ..._data.in_memory import InMemoryDataset
from ..._kernels import Rows, Scatter
from ..._stats.moments import Moments, accumulate_moments, accumulate_overall_moments
from ..._typing import Array, Floats
from ...cluster._fit import FitOptions, fit_kmeans
from .sample import Sample

_IMPUTATION_ROUNDS = 2


def align_labels(labels: Array, k: int, known: Array) -> tuple[Array, Array]:
    """Renumber the clusters to agree with as many known rows as possible, and give those rows their known labels.

    Also returns each cluster's new index.
    """
    from scipy.optimize import linear_sum_assignment

    is_known = known >= 0
    agreement = np.bincount(labels[is_known].astype(np.int64) * k + known[is_known], minlength=k * k).reshape(k, k)
    component_by_cluster = linear_sum_assignment(agreement, maximize=True)[1].astype(np.int32)
    return np.where(is_known, known, component_by_cluster[labels]), component_by_cluster


def impute_sample(
    sample: InMemoryDataset, observed: Moments, k: int, generator: np.random.Generator
) -> InMemoryDataset:
    """Impute with the column means, then with the means of k-means clusters, plus noise of the clusters' variance."""
    values = sample.take(np.arange(sample.n_rows))
    is_missing = np.isnan(values)
    weights = np.ones(len(values)) if sample.weights is None else sample.weights
    # Imputed rows lie between the clusters, and would form their own clusters if they had their full weight.
    reduced_weights = weights * ((1 - is_missing.mean(axis=1)) ** 4 + 1e-12)
    imputed = replace(
        sample, rows=Rows.from_array(values), row_bytes=8 * sample.n_features, allow_nan=False
    ).with_weights(reduced_weights)
    np.copyto(values, observed.mean, where=is_missing)
    get_centers, within = None, observed
    for _ in range(_IMPUTATION_ROUNDS if k > 1 else 0):
        clustering = fit_kmeans(
            imputed, k, generator, FitOptions(tol=1e-4, max_iter=30, refine=get_centers is None), get_centers
        )
        get_centers, within = (
            clustering.centers.copy,
            accumulate_moments(sample, clustering.labels, clustering.centers, Scatter.PER_FEATURE),
        )
        np.copyto(values, within.mean[clustering.labels], where=is_missing)
    weight_sum = within.weight_sum.sum(axis=0)
    variances = np.divide(
        within.scatter.sum(axis=0), weight_sum, out=observed.compute_total_variance(), where=weight_sum > 0
    )
    values[is_missing] += np.sqrt(variances)[is_missing.nonzero()[1]] * generator.standard_normal(is_missing.sum())
    return imputed.with_weights(reduced_weights * (sample.total_weight / imputed.total_weight))


def impute_rows(sample: Sample, k: int, generator: np.random.Generator, n_threads: int | None) -> Floats:
    """Apply `impute_sample` to standardized columns, and return the rows in their own units."""
    dataset = sample.create_dataset(sample.values, n_threads).with_nan_allowed()
    observed = accumulate_overall_moments(dataset, Scatter.PER_FEATURE)
    center, variances = observed.mean[0], observed.compute_total_variance()
    scales = np.sqrt(np.where(variances > 0, variances, 1))
    dataset = sample.create_dataset(
        ((sample.values - center) / scales).astype(np.float32), n_threads
    ).with_nan_allowed()
    imputed = impute_sample(dataset, accumulate_overall_moments(dataset, Scatter.PER_FEATURE), k, generator)
    return np.where(np.isnan(sample.values), center + scales * imputed.take(np.arange(len(sample))), sample.values)
