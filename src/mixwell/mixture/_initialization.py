"""The initial parameters of EM: the choices of `init_params`."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from .._data.errors import describe_column
from .._data.in_memory import InMemoryDataset
from .._data.partitioned import NumericDataset
from .._kernels import Scatter
from .._stats.covariance.regularization import FLOOR_FRACTION, Ridge
from .._stats.expectation import accumulate_random_moments
from .._stats.moments import Moments, accumulate_moments, accumulate_overall_moments
from .._typing import Floats
from ..cluster._fit import FitOptions, fit_kmeans
from ..cluster._sample import draw_initialization_sample
from ..cluster._seeding import choose_seeds, draw_row_indices
from ._m_step import MStep
from ._parameters import MixtureParameters, create_parameters
from ._race import Race
from ._race.partitions import align_labels, impute_sample

INIT_PARAMS = ("auto", "kmeans", "k-means++", "random", "random_from_data", "identity")


class Initializer:
    """Draws initializations from rows in memory: all rows, or a sample if they are partitioned or contain NaN."""

    def __init__(
        self, dataset: NumericDataset, k: int, generator: np.random.Generator, observed: Moments | None
    ) -> None:
        """`observed` is the result of `accumulate_observed_moments`."""
        self._dataset, self._k, self._generator, self._observed = dataset, k, generator, observed

    @cached_property
    def _sample(self) -> InMemoryDataset:
        return draw_initialization_sample(self._dataset, self._k, self._generator)[0]

    def _get_complete_rows(self) -> InMemoryDataset:
        if self._observed is None:
            return self._sample
        return impute_sample(self._sample, self._observed, self._k, self._generator)

    def compute_kmeans_moments(self, scatter: Scatter, refined: bool = True) -> Moments:
        dataset, k = self._get_complete_rows(), self._k
        if _is_fully_known(dataset):
            references = np.zeros((k, dataset.n_features))
            if scatter != Scatter.PER_FEATURE:  # nearly collinear columns need sums about the means
                references = accumulate_moments(dataset, dataset.known, references, Scatter.PER_FEATURE).mean
            return accumulate_moments(dataset, dataset.known, references, scatter)
        if k == 1:
            return accumulate_overall_moments(
                dataset, scatter, dataset.take(draw_row_indices(dataset, 1, self._generator))[0]
            )
        clustering = fit_kmeans(dataset, k, self._generator, FitOptions(tol=1e-4, refine=refined))
        assert clustering.labels is not None
        labels, centers = clustering.labels, clustering.centers
        if dataset.known is not None:
            labels, component_by_cluster = align_labels(labels, k, dataset.known)
            centers = centers[component_by_cluster.argsort()]
        return accumulate_moments(dataset, labels, centers, scatter)

    def create_parameters(self, init_params: str, fixed_values: dict[str, Floats], m_step: MStep) -> MixtureParameters:
        """`fixed_values` are the user's initial parameters, and `init_params` supplies the others."""
        if fixed_values.keys() >= {"weights", "means", "covariances"}:
            return create_parameters(m_step.covariance_type, **fixed_values, moments=None, noise=None)
        # The components of a race have no relation to given means, and their shapes would mislead the first E step.
        drawn = self._draw_parameters(
            "kmeans" if init_params == "auto" and "means" in fixed_values else init_params, m_step
        )
        if not fixed_values:
            return drawn
        values = {"weights": drawn.weights, "means": drawn.gaussians.means, "covariances": drawn.covariances}
        values["precisions_cholesky"] = drawn.gaussians.precisions_cholesky
        return create_parameters(m_step.covariance_type, **(values | fixed_values), moments=None, noise=None)

    def _draw_parameters(self, init_params: str, m_step: MStep) -> MixtureParameters:
        covariance_type, k, generator = m_step.covariance_type, self._k, self._generator
        if init_params == "auto" and k > 1 and not _is_fully_known(self._dataset):
            moments = Race(self._dataset, k, generator).find_moments(k, covariance_type)
            return _raise_zero_weights(m_step.estimate_parameters(moments))
        if init_params in ("auto", "kmeans"):
            parameters = m_step.estimate_parameters(self.compute_kmeans_moments(covariance_type.scatter))
            return parameters if self._sample.known is None else _raise_zero_weights(parameters)
        dataset = self._get_complete_rows()
        if init_params == "random":
            seed = int(generator.integers(2**63))
            references = dataset.take(draw_row_indices(dataset, 1, generator)).repeat(k, axis=0)
            return m_step.estimate_parameters(
                accumulate_random_moments(dataset, references, covariance_type.scatter, seed)
            )
        means = (
            choose_seeds(dataset, k, generator)[0]
            if init_params == "k-means++"
            else _choose_distinct_rows(dataset, k, generator)
        )
        if not np.isfinite(means).all():
            dataset.raise_non_finite_error()

        # Narrow components make the first E step an assignment to the nearest mean, as in scikit-learn.
        if init_params == "identity":
            variance = 1.0
        elif isinstance(m_step.regularizer, Ridge) and m_step.regularizer.amount > 0:
            variance = m_step.regularizer.amount
        else:
            variance = (
                FLOOR_FRACTION
                * accumulate_overall_moments(dataset, Scatter.PER_FEATURE, means[0]).compute_total_variance().mean()
            )
        covariances = covariance_type.storage.from_variances(
            np.full((1 if covariance_type.tied else k, dataset.n_features), variance or 1.0)
        )
        return create_parameters(covariance_type, np.full(k, 1 / k), means, covariances)


def _is_fully_known(dataset: NumericDataset) -> bool:
    return isinstance(dataset, InMemoryDataset) and dataset.known is not None and dataset.known.min() >= 0


def _raise_zero_weights(parameters: MixtureParameters) -> MixtureParameters:
    """The sample may lack all known rows of a component. A weight of 0 would give those rows zero likelihood."""
    if parameters.weights.all():
        return parameters
    log_weights = np.maximum(parameters.gaussians.log_weights, math.log(1e-100))
    return replace(parameters, gaussians=replace(parameters.gaussians, log_weights=log_weights))


def accumulate_observed_moments(dataset: NumericDataset) -> Moments | None:
    """Return the moments of each column's observed values, or None if the data set has no missing values."""
    if not dataset.allow_nan:
        return None
    observed = accumulate_overall_moments(dataset, Scatter.PER_FEATURE)
    if not observed.weight_sum.all():
        name = describe_column(dataset.feature_names, int(observed.weight_sum.argmin()))
        raise ValueError(
            f"Every value in {name} of X is missing (NaN), in the rows with positive weight. Drop that column."
        )
    return observed


def _choose_distinct_rows(dataset: InMemoryDataset, k: int, generator: np.random.Generator) -> Floats:
    """Return distinct random rows if there are enough, because EM never separates identical components."""
    rows = dataset.take(draw_row_indices(dataset, min(dataset.n_rows, 4 * k), generator))
    first_indices = np.sort(np.unique(rows, axis=0, return_index=True)[1])
    return rows[first_indices[:k]] if len(first_indices) >= k else choose_seeds(dataset, k, generator, n_trials=1)[0]
