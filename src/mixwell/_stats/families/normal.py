"""The Gaussian and the lognormal family."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._data.conversion import convert_dense
from ..._data.errors import RowError, describe_column
from ..._data.in_memory import InMemoryDataset
from ..._kernels import SectionKind
from ..._typing import Array, Floats
from ..covariance.resolution import FLOAT64_EPSILON
from ..gaussians import HALF_LOG_TWO_PI
from ..moments import Moments
from .base import Alpha, Family, TableReader

_MIN_RESOLVED_ROWS = 8  # fewer close values may be a coincidence
_TIE_FRACTION = 0.1  # of the count of the most frequent value
_MAX_COLLAPSED_VARIANCE_RATIO = 0.0025  # a floor above this fraction of the column's variance limits the density
_MIN_VARIANCE = 1e-300


class VarianceLimits(NamedTuple):
    floor: Floats
    overall: Floats  # the variance of each column
    row_weight: float


class GaussianFamily(Family[Moments, VarianceLimits]):
    """`values` are the means, and then the logarithms of the standard deviations."""

    name, fields, section_kind = "gaussian", ("theta", "var"), SectionKind.NORMAL

    def __init__(self, columns: Sequence[int]) -> None:
        super().__init__(columns)
        self.n_values = self.n_parameters = 2 * len(columns)
        self.n_entries = 3 * len(columns)

    def _split(self, values: Floats) -> tuple[Floats, Floats]:
        return values[: len(self.columns)], values[len(self.columns) :]

    def find_resolution(self, sample: InMemoryDataset) -> Floats:
        return np.array([*map(_find_spacing, sample.read(0, sample.n_rows).copy().T)])

    def create_reference(self, sample: InMemoryDataset | None) -> Floats:
        """Sums about the median do not cancel."""
        assert sample is not None
        values, columns = super().create_reference(sample), sample.read(0, sample.n_rows).copy().T
        values[: len(columns), 0] = [np.median(each) if len(each := x[np.isfinite(x)]) else 0 for x in columns]
        return values

    def pack(self, values: Floats, out: Floats) -> None:
        (means, log_deviations), d = self._split(values), len(self.columns)
        out[:d], out[d : 2 * d] = -HALF_LOG_TWO_PI - log_deviations, means
        out[2 * d :] = math.sqrt(0.5) * np.exp(-log_deviations)

    def convert_sums(self, sums: Floats, values: Floats) -> Moments:
        weight_sum, first, second = sums.reshape(3, len(self.columns), -1).transpose(0, 2, 1)
        shift = np.divide(first, weight_sum, out=np.zeros_like(first), where=weight_sum > 0)
        return Moments(weight_sum, self._split(values)[0].T + shift, np.maximum(second - first * shift, 0))

    def create_prior(self, statistics: Moments, alpha: Alpha, row_weight: float, resolution: Floats) -> VarianceLimits:
        """At the floor, the density times the spacing of the values is at most 1, as a probability is."""
        overall = statistics.compute_total_variance()
        spacing = np.where(np.isfinite(resolution), resolution, np.sqrt(overall) + (overall == 0))
        rounding_error = 4 * FLOAT64_EPSILON * np.abs(statistics.mean).min(axis=0)
        resolved: Floats = np.maximum(spacing, rounding_error)
        floor = (resolved**2 / (2 * math.pi)).clip(min=_MIN_VARIANCE)
        return VarianceLimits(floor, overall, row_weight)

    def estimate(self, statistics: Moments, prior: VarianceLimits) -> Floats:
        """Fewer than two rows have no variance of their own, so the floor rises to the variance of the column."""
        weight_sum, floor = statistics.weight_sum, prior.floor
        if weight_sum.min() < 2 * prior.row_weight:
            row_deficit: Floats = (2 - weight_sum / prior.row_weight).clip(0, 1)
            floor = np.maximum(floor, row_deficit**2 * prior.overall)
            weight_sum = np.where(weight_sum > 0, weight_sum, 1)
        variances: Floats = np.maximum(statistics.scatter / weight_sum, floor)
        log_deviations: Floats = np.log(variances.T) / 2
        return np.concatenate([statistics.mean.T, log_deviations])

    def compute_log_prior(self, values: Floats, prior: VarianceLimits) -> Floats:
        return np.zeros(values.shape[1])

    def find_collapsed(self, values: Floats, statistics: Moments, prior: VarianceLimits) -> Array:
        is_at_floor = self.to_fields(values)[1] < 2 * prior.floor
        is_at_floor &= prior.floor < _MAX_COLLAPSED_VARIANCE_RATIO * prior.overall
        return np.any(is_at_floor & (statistics.weight_sum < _MIN_RESOLVED_ROWS * prior.row_weight), axis=1)

    def compute_implied_statistics(self, values: Floats, weight_sum: Floats) -> Moments:
        means, variances = self.to_fields(values)
        return Moments(weight_sum[:, None].repeat(len(self.columns), axis=1), means, variances * weight_sum[:, None])

    def compute_scales(self, values: Floats) -> tuple[Floats, Floats]:
        deviations = np.exp(self._split(values)[1])
        ones = np.ones(deviations.shape)
        return np.concatenate([deviations, ones / 8]), np.concatenate([1 / deviations, math.sqrt(2) * ones])

    def blend(self, values: Floats, other: Floats, fraction: float) -> Floats:
        means, log_deviations = self._split(values)
        return np.concatenate([means, log_deviations + fraction * (self._split(other)[1] - log_deviations)])

    def to_fields(self, values: Floats) -> tuple[Floats, Floats]:
        means, log_deviations = self._split(values)
        return means.T.copy(), np.exp(2 * log_deviations.T, order="C")

    def from_fields(self, *fields: Floats) -> Floats:
        means, variances = fields
        self.check_field(self.fields[0], means, "finite", np.True_[...])
        self.check_field(self.fields[1], variances, "finite and positive", variances > 0)
        return np.concatenate([means.T, 0.5 * np.log(variances.T, dtype=np.float64)])

    def draw(self, values: Floats, position: int, labels: Array, generator: np.random.Generator) -> Array:
        means, log_deviations = self._split(values)
        return generator.normal(means[position, labels], np.exp(log_deviations[position])[labels])

    def predict(self, values: Floats, position: int, responsibilities: Floats) -> Array:
        return np.einsum("ic,c->i", responsibilities, values[position])


class LognormalFamily(GaussianFamily):
    """The Gaussian family of the logarithms."""

    name, fields, has_base_measure = "lognormal", ("lognormal_theta", "lognormal_var"), True

    def read(self, reader: TableReader) -> InMemoryDataset:
        dataset = super().read(reader)
        numbers = dataset.read(0, dataset.n_rows).copy()
        if (is_invalid := numbers <= 0).any():
            row, column = divmod(int(is_invalid.argmax()), dataset.n_features)
            location = f", {describe_column(dataset.feature_names, column)}."
            advice = "A lognormal column must hold positive numbers, or NaN for a missing value."
            raise RowError(f"X has {numbers[row, column]:g} at", row, f"{location} {advice}")
        logs = convert_dense(np.log(numbers, out=numbers), dataset.n_threads).with_nan_allowed()
        logs.feature_names = dataset.feature_names
        return logs

    def compute_log_base_measure(self, dataset: InMemoryDataset, start: int, stop: int) -> Floats:
        return -np.nansum(dataset.read(start, stop).copy(), axis=1)

    def draw(self, values: Floats, position: int, labels: Array, generator: np.random.Generator) -> Array:
        return np.exp(super().draw(values, position, labels, generator))

    def predict(self, values: Floats, position: int, responsibilities: Floats) -> Array:
        means, log_deviations = self._split(values)
        variances: Floats = np.exp(2 * log_deviations[position])
        expectations: Floats = np.exp(means[position] + variances / 2)
        return np.einsum("ic,c->i", responsibilities, expectations)


def _find_spacing(column: Floats) -> float:
    """Return the narrowest range that holds several rows which are not all equal, or infinity if there is none.

    That is 1 for counts, and follows the tightest cluster of measurements. The more often one value repeats, the more
    of the other rows the range must hold.
    """
    distinct, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    if len(distinct) < 2:
        return math.inf
    tie_count, counts[counts.argmax()] = counts.max(), 1
    ordered = distinct.repeat(counts)
    window = max(1, min(len(ordered) // _MIN_RESOLVED_ROWS, max(_MIN_RESOLVED_ROWS, int(_TIE_FRACTION * tie_count))))
    ranges = ordered[window:] - ordered[:-window]
    return float(ranges[ranges > 0].min())
