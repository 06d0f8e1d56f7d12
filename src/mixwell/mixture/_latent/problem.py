"""The E step and the M step of a latent class mixture, as the EM driver calls them."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._stats.families.schema import Schema
from ..._stats.gaussians import compute_log
from ..._stats.tables import Expectation, Statistics, TableDataset, TableModel, run_e_step
from ..._typing import Array, Floats
from .._em import Iteration
from .._extrapolation import extrapolate_points

_MIN_LOG_VALUE = -700.0
_MIN_SCALE = 1e-10  # of a perturbation unit, in the norm that sets the step length
_MAX_CHANGE = 5.0  # in one extrapolation, in perturbation units; a probability that reached 0 could not recover


class LatentParameters(NamedTuple):
    values: Floats  # see `Schema`
    source: Expectation | None = None  # what the M step estimated them from


@dataclass(frozen=True, slots=True)
class LatentProblem:
    """The `ComponentModel` of one data set. Its objective is the log posterior, for a unit of weight.

    The methods that take `values` also take several mixtures of `n_components` each, side by side.
    """

    dataset: TableDataset
    schema: Schema
    n_components: int
    priors: dict[str, Any]  # by the name of the family
    log_base_measure: float = 0.0

    def e_step(self, values: Floats) -> Expectation:
        return run_e_step(self.dataset, TableModel(self.schema, values), values.shape[1] // self.n_components)

    def m_step(self, weight_sum: Floats, statistics: Statistics) -> Floats:
        weights = weight_sum.reshape(-1, self.n_components)
        blocks = [family.estimate(statistics[family.name], self.priors[family.name]) for family in self.schema.families]
        return np.concatenate([compute_log(weights / weights.sum(axis=1, keepdims=True)).reshape(1, -1), *blocks])

    def compute_objectives(self, values: Floats, expectation: Expectation) -> Floats:
        total = expectation.log_likelihood + self.log_base_measure
        for family, block in self.schema.iter_values(values):
            total += family.compute_log_prior(block, self.priors[family.name]).reshape(len(total), -1).sum(axis=1)
        return total / self.dataset.total_weight

    def find_collapsed(self, parameters: LatentParameters) -> Array:
        """Return a mask of the mixtures in which some component has collapsed."""
        (values, source), mask = parameters, np.zeros(parameters.values.shape[1], bool)
        for family, block in self.schema.iter_values(values) if source else ():
            assert source is not None
            mask |= family.find_collapsed(block, source.statistics[family.name], self.priors[family.name])
        return np.any(mask.reshape(-1, self.n_components), axis=1)

    def normalize(self, values: Floats) -> Floats:
        """Make arbitrary `values` valid, in place."""
        log_weights = values[0].reshape(-1, self.n_components)
        values[0] = (log_weights - np.log(np.exp(log_weights).sum(axis=1, keepdims=True))).ravel()
        for family, block in self.schema.iter_values(values):
            family.normalize(block)
        return values

    def blend(self, values: Floats, center: Floats, fraction: float) -> Floats:
        """Move each mixture toward `center`, so that rows can enter components in which they were impossible."""
        center = np.tile(center, values.shape[1] // self.n_components)
        pairs = zip(self.schema.iter_values(values), self.schema.value_spans, strict=True)
        blocks = [family.blend(block, center[span], fraction) for (family, block), span in pairs]
        log_weights: Floats = np.logaddexp(values[:1], center[:1] + math.log(fraction))
        return self.normalize(np.concatenate([log_weights, *blocks]))

    def compute_scales(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the results of `Family.compute_scales` for all `values`."""
        units, roots = np.ones(values.shape), np.ones(values.shape)
        for family, span in zip(self.schema.families, self.schema.value_spans, strict=True):
            units[span], roots[span] = family.compute_scales(values[span])
        return units, roots * np.exp(values[0] / 2)

    def run_iteration(self, before: LatentParameters) -> Iteration[LatentParameters]:
        after = self.stabilize(before.values)
        assert after.source is not None
        return Iteration(float(self.compute_objectives(before.values, after.source)[0]), before, after)

    def extrapolate(
        self, first: LatentParameters, second: LatentParameters, third: LatentParameters, max_step_length: float
    ) -> tuple[float, Floats | None]:
        """The step length is measured by Fisher information, so that vanishing probabilities do not determine it."""
        units, roots = self.compute_scales(third.values)
        scales, iterates = np.maximum(roots, _MIN_SCALE / units), np.array([first.values, second.values, third.values])
        iterates[iterates == -np.inf] = _MIN_LOG_VALUE
        step_length, point = extrapolate_points(((iterates - iterates[2]) * scales).reshape(3, -1), max_step_length)
        if point is None:
            return step_length, None
        change = np.clip(point.reshape(scales.shape) / (scales * units), -_MAX_CHANGE, _MAX_CHANGE)
        return step_length, self.normalize(third.values + change * units)

    def stabilize(self, extrapolated: Floats) -> LatentParameters:
        expectation = self.e_step(extrapolated)
        return LatentParameters(self.m_step(expectation.weight_sum, expectation.statistics), expectation)
