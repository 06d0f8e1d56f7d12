"""The predictive distribution of a Pareto prior. It subclasses `scipy.stats`, so it is imported on first use."""

import numpy as np
import scipy

from .._typing import Floats


class ParetoPredictive(scipy.stats.rv_continuous):  # type: ignore[misc]
    """Uniform(0, high) with high ~ Pareto(1, shape): a constant density on [0, 1], and a power-law tail."""

    def _pdf(self, x: Floats, shape: Floats) -> Floats:
        return shape / (shape + 1) * np.maximum(x, 1) ** -(shape + 1)

    def _cdf(self, x: Floats, shape: Floats) -> Floats:
        return (shape * np.minimum(x, 1) + 1 - np.maximum(x, 1) ** -shape) / (shape + 1)

    def _ppf(self, q: Floats, shape: Floats) -> Floats:
        scaled_tail = (1 - q) * (shape + 1)
        return np.where(scaled_tail >= 1, q * (shape + 1) / shape, np.minimum(scaled_tail, 1) ** (-1 / shape))

    def _munp(self, order: int, shape: Floats) -> Floats:
        return np.where(shape > order, shape / np.where(shape > order, shape - order, 1) / (order + 1), np.inf)
