"""Weighted samples for the distributions and priors, validated against the family's support."""

from dataclasses import dataclass

import numpy as np

from .._data.conversion import convert_dense, convert_floats, convert_weights
from .._data.errors import RowError
from .._data.memory import check_memory
from .._data.opening import open_dataset
from .._kernels import Scatter
from .._stats.moments import Moments, accumulate_overall_moments
from .._typing import Array, Data, Floats


@dataclass(frozen=True, slots=True)
class Sample:
    values: Floats  # excludes observations of weight 0
    weights: Floats

    @property
    def weight_sum(self) -> float:
        return float(self.weights.sum())

    def compute_weighted_sum(self, values: Array | None = None) -> float:
        """`values` has one entry per observation. The default is the observations themselves."""
        return float((self.weights * (self.values if values is None else values)).sum())

    def count_categories(self, n_categories: int) -> Floats:
        check_memory(32.0 * n_categories, f"Counting {n_categories:,} categories", "Use fewer.")
        return np.bincount(self.values.astype(np.int64), self.weights, n_categories).astype(float)

    def compute_moments(self) -> tuple[float, float]:
        """Return the weighted mean, and the weighted sum of squared deviations from it."""
        if not len(self.values):
            return 0.0, 0.0
        moments = compute_row_moments(self.values[:, None], self.weights)
        return float(moments.mean[0, 0]), float(moments.scatter[0, 0, 0])

    def compute_max(self, initial: float) -> float:
        return float(self.values.max(initial=initial))

    def check_not_empty(self) -> Sample:
        if not len(self.values):
            raise ValueError("x is empty, or every sample_weight is zero: there is nothing to estimate from.")
        return self


def convert_sample(
    x: Data,
    sample_weight: Data,
    family: str,
    minimum: float = -np.inf,
    maximum: float | Floats = np.inf,
    integer_only: bool = False,
    ndim: int = 1,
) -> Sample:
    """An observation is a scalar if `ndim` is 1, and a row if it is 2. Error messages name `family`."""
    values = convert_floats(x, "x")
    if values.ndim == ndim - 1:
        values = values[None]
    elif ndim == 1 and values.shape[1:] == (1,):
        values = values[:, 0]
    if values.ndim != ndim:
        raise ValueError(f"A {family} sample needs {ndim} dimension(s), but x has shape {values.shape}.")
    outside = (values < minimum) | (values > maximum)
    if (outside := outside | (values != values.round()) if integer_only else outside).any():
        limit = np.broadcast_to(maximum, values.shape)[outside][0]
        support = f"{'integers' if integer_only else 'numbers'} from {minimum:g}" + (
            f" to {limit:.15g}" if limit < np.inf else " up"
        )
        message = f"The support of {family} is the {support}, but x has {values[outside][0]:.15g} at"
        raise RowError(message, int(np.argwhere(outside)[0, 0]))
    if sample_weight is None:
        return Sample(values, np.ones(len(values)))
    weights = convert_weights(sample_weight, len(values), is_full_dataset=False)
    return Sample(values[weights > 0], weights[weights > 0])


def convert_trials(successes: Data, trials: Data, sample_weight: Data) -> tuple[Sample, Sample]:
    """Return the success counts and the trial counts. `trials` is a scalar, or has one entry per observation."""
    counts = convert_floats(trials, "trials")
    if counts.ndim and counts.shape != np.shape(successes):
        raise ValueError(f"trials has shape {counts.shape}, but the successes have {np.shape(successes)}.")
    if (counts < 0).any() or (counts != counts.round()).any():
        raise ValueError("trials must be integers of at least 0.")
    sample = convert_sample(
        successes, sample_weight, "Binomial", 0, counts.ravel() if counts.ndim else counts, integer_only=True
    )
    return sample, convert_sample(np.broadcast_to(counts, np.shape(successes)), sample_weight, "Binomial")


def compute_row_moments(X: Data, sample_weight: Data) -> Moments:
    dataset = open_dataset(convert_dense, X, None, sample_weight)
    check_memory(32.0 * dataset.n_features**2, f"The covariance of {dataset.n_features:,} features", "Use fewer.")
    return accumulate_overall_moments(dataset, Scatter.MATRICES)
