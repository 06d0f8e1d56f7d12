"""MAP adaptation of a mixture to new rows (Reynolds, Quatieri and Dunn, 2000)."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from .._data.partitioned import NumericDataset
from .._stats.covariance.regularization import VarianceFloor
from ._m_step import PosteriorModeMStep
from ._noise import create_expectation
from ._parameters import MixtureParameters, create_parameters
from ._stepwise import compute_implied_moments

ADAPTABLE_PARAMETERS = ("weights", "means", "covariances")


def adapt_parameters(
    dataset: NumericDataset, original: MixtureParameters, relevance: float, names: Collection[str]
) -> MixtureParameters:
    """Run one E step, and update the parameters in `names`. Each original component counts as `relevance` rows."""
    gaussians, covariance_type, k = original.gaussians, original.gaussians.covariance_type, len(original.weights)
    noise = gaussians.noise
    observed = create_expectation(dataset, covariance_type, k, None if noise is None else noise.bounds).run(
        gaussians, None
    )[0]
    unit_moments = compute_implied_moments(replace(original, weights=np.ones(k)), 1)
    merged = unit_moments.scale_weights(relevance).merge(observed)
    weights, covariances, factors = original.weights, original.covariances, gaussians.precisions_cholesky
    means = merged.mean if "means" in names else gaussians.means
    if "weights" in names:
        counts = observed.weight_sum
        fractions = np.divide(counts, counts + relevance, out=np.zeros(k), where=counts > 0)
        weights = fractions * counts / dataset.total_weight + (1 - fractions) * weights
    if "covariances" in names:
        scatter = merged.scatter + merged.compute_offset_scatter(merged.mean - means, merged.weight_sum)
        is_empty = merged.weight_sum == 0
        if not covariance_type.tied:  # without rows or relevance, a component keeps its covariance
            scatter[is_empty] = unit_moments.scatter[is_empty]
            merged = replace(merged, weight_sum=merged.weight_sum + is_empty)
        m_step = PosteriorModeMStep(covariance_type, VarianceFloor(dataset.dtype, dataset.n_features), None, None)
        estimate = m_step.estimate_parameters(replace(merged, mean=means, scatter=scatter), gaussians)
        covariances, factors = estimate.covariances, estimate.gaussians.precisions_cholesky
    weights = weights * (original.weights.sum() / weights.sum())  # noise keeps its weight
    return create_parameters(covariance_type, weights, means, covariances, factors, noise=noise)
