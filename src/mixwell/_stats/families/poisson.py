"""Independent Poisson features, of which any value may be missing."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from ..._data.in_memory import InMemoryDataset
from ..._kernels import SectionKind
from ..._typing import Array, Floats
from ..gaussians import compute_log
from ..moments import Moments
from .base import Alpha, Family, TableReader
from .categorical import find_column_maxima


class RatePrior(NamedTuple):
    """For each column, a Gamma prior that is worth `events` events at the rate `overall`."""

    events: Floats
    overall: Floats
    has_events: Array


class PoissonFamily(Family[Moments, RatePrior]):
    """`values` are the logarithms of the rates. The scatter of the statistics is not used."""

    name, fields, section_kind, has_base_measure = "poisson", ("rates",), SectionKind.POISSON, True

    def __init__(self, columns: Sequence[int]) -> None:
        super().__init__(columns)
        self.n_values = self.n_parameters = len(columns)
        self.n_entries = 2 * len(columns)

    def read(self, reader: TableReader) -> InMemoryDataset:
        dataset = super().read(reader)
        find_column_maxima(dataset, "A Poisson column must hold non-negative integers, or NaN for a missing value.")
        return dataset

    def compute_log_base_measure(self, dataset: InMemoryDataset, start: int, stop: int) -> Floats:
        return -np.nansum(gammaln(dataset.read(start, stop).copy() + 1), axis=1)

    def pack(self, values: Floats, out: Floats) -> None:
        out[: len(values)], out[len(values) :] = -np.exp(values), values

    def convert_sums(self, sums: Floats, values: Floats) -> Moments:
        exposure, events = sums[: len(values)].T, sums[len(values) :].T
        return Moments(exposure, events / np.where(exposure > 0, exposure, 1), np.zeros(events.shape))

    def create_prior(self, statistics: Moments, alpha: Alpha, row_weight: float, resolution: Floats) -> RatePrior:
        """For "auto" it is worth one row."""
        events: Floats = (statistics.weight_sum * statistics.mean.clip(min=0)).sum(axis=0)
        has_events, exposure = events > 0, statistics.weight_sum.sum(axis=0)
        overall: Floats = (events + row_weight * ~has_events) / (exposure + row_weight * ~has_events)
        return RatePrior(row_weight * overall if alpha is None else np.full(len(overall), alpha), overall, has_events)

    def estimate(self, statistics: Moments, prior: RatePrior) -> Floats:
        """Return the posterior means. A column without any event has the same rate in all components."""
        events: Floats = statistics.weight_sum * statistics.mean.clip(min=0) + prior.events
        exposure, rates = statistics.weight_sum + prior.events / prior.overall, np.tile(prior.overall, (len(events), 1))
        np.divide(events, exposure, out=rates, where=prior.has_events & (exposure > 0))
        return compute_log(rates.T)

    def compute_log_prior(self, values: Floats, prior: RatePrior) -> Floats:
        if not prior.events.any():
            return np.zeros(values.shape[1])
        log_ratios = values - np.log(prior.overall)[:, None]
        return np.einsum("j,jc->c", prior.events, log_ratios - np.expm1(log_ratios))

    def compute_implied_statistics(self, values: Floats, weight_sum: Floats) -> Moments:
        return Moments(weight_sum[:, None].repeat(len(values), axis=1), np.exp(values.T), np.zeros(values.T.shape))

    def compute_scales(self, values: Floats) -> tuple[Floats, Floats]:
        roots = np.exp(values / 2)
        return 1 / np.maximum(roots, 1), roots

    def blend(self, values: Floats, other: Floats, fraction: float) -> Floats:
        return np.logaddexp(values, other.clip(max=0) + math.log(fraction))

    def to_fields(self, values: Floats) -> tuple[Floats]:
        return (np.exp(values.T, order="C"),)

    def from_fields(self, *fields: Floats) -> Floats:
        self.check_field("rates", fields[0], "finite and non-negative", fields[0] >= 0)
        return compute_log(fields[0].T.astype(np.float64))

    def draw(self, values: Floats, position: int, labels: Array, generator: np.random.Generator) -> Array:
        return generator.poisson(np.exp(values[position])[labels])

    def predict(self, values: Floats, position: int, responsibilities: Floats) -> Array:
        rates: Floats = np.exp(values[position])
        means: Floats = np.einsum("ic,c->i", responsibilities, rates)
        return means.round().astype(np.int64)
