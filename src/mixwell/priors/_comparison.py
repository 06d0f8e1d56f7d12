"""Comparing the arms of an experiment, by deterministic integration of their posteriors."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import scipy
from scipy.special import logit, ndtr

from .._base.parameters import check_flag
from .._typing import Array, Floats
from ._base import ArmPrior, compute_tail_probabilities

# The grid is refined until the log odds of a distribution function differ by at most one step between neighbors.
_LOG_ODDS_STEP, _NEGLIGIBLE_PROBABILITY = 0.04, 1e-11
_MAX_SUBDIVISIONS, _MAX_REFINEMENTS = 16, 40
_TILE_VALUES = 1 << 20
_NORMAL_NODES = np.linspace(-6, 6, 513)
_MAX_NEGATIVE_PROBABILITY = 1e-4  # of the baseline of a relative lift


class Comparison:
    """The result of `compare`. Each array has an entry for each arm.

    Attributes
    ----------
    probability_best : ndarray of shape (n_arms,)
    expected_loss : ndarray of shape (n_arms,)
        The expected distance from the best arm, in the units of the parameter: the cost of choosing this arm now.
    arms : ndarray of shape (n_arms,)
        The labels, or the indices if there are none.
    """

    def __init__(self, posteriors: ArmPrior, minimize: bool) -> None:
        self._posteriors, self._sign = posteriors, -1 if minimize else 1
        self.arms: Array = np.arange(posteriors.n_arms or 0) if posteriors.arms is None else posteriors.arms
        centers, scales = posteriors._locate_coordinates()
        self._leader = int((self._sign * centers).argmax())
        # All coordinates are multiplied by the sign, so that the best arm is the highest.
        grid = self._sign * centers[self._leader] + scales[self._leader] * np.sinh(np.linspace(-60, 60, 121))
        self._grid, self._log_cdfs = self._refine_grid(np.unique(grid))
        self.probability_best = self._integrate_probability_best()

    def __repr__(self) -> str:
        return f"Comparison(arms={self.arms}, probability_best={self.probability_best.round(4)})"

    def _compute_log_cdfs(self, grid: Floats) -> Floats:
        with np.errstate(all="ignore"):
            cdfs = self._posteriors._compute_cdf(self._sign * grid[:, None])
        return np.log(np.maximum(cdfs if self._sign > 0 else 1 - cdfs, 1e-300))

    def _split_grid(self, grid: Floats) -> list[Floats]:
        return np.array_split(grid, math.ceil(len(grid) * len(self.arms) / _TILE_VALUES))

    def _summarize_points(self, grid: Floats) -> Floats:
        """Return two columns of log distribution functions: that of the maximum, and that of the leader."""
        tiles = map(self._compute_log_cdfs, self._split_grid(grid))
        return np.concatenate([np.stack([tile.sum(axis=1), tile[:, self._leader]], axis=1) for tile in tiles])

    def _refine_grid(self, grid: Floats) -> tuple[Floats, Floats]:
        log_cdfs = self._summarize_points(grid)
        for _ in range(_MAX_REFINEMENTS):
            log_odds = logit(np.exp(log_cdfs).clip(_NEGLIGIBLE_PROBABILITY, 1 - _NEGLIGIBLE_PROBABILITY))
            steps = np.diff(log_odds, axis=0).max(axis=1)
            counts = np.ceil(steps / _LOG_ODDS_STEP).clip(1, _MAX_SUBDIVISIONS).astype(int)
            cells = np.arange(len(counts)).repeat(counts)
            fractions = (np.arange(len(cells)) - (counts.cumsum() - counts)[cells]) / counts[cells]
            if not len(added := np.setdiff1d(grid[cells] + fractions * np.diff(grid)[cells], grid)):
                break
            order = (grid := np.concatenate([grid, added])).argsort()
            grid, log_cdfs = grid[order], np.concatenate([log_cdfs, self._summarize_points(added)])[order]
        is_used = (log_cdfs[:, 1] > math.log(_NEGLIGIBLE_PROBABILITY)) & (log_cdfs[:, 0] < -_NEGLIGIBLE_PROBABILITY)
        span = slice(max(is_used.argmax() - 1, 0), len(grid) + 1 - is_used[::-1].argmax())
        return grid[span], log_cdfs[span]

    def _integrate_probability_best(self) -> Floats:
        """Divide the maximum's probability in each cell among the arms, by the increase of their log CDFs."""
        totals, previous = np.zeros(len(self.arms)), np.empty((0, len(self.arms)))
        for tile in self._split_grid(self._grid):
            log_cdfs = np.concatenate([previous, self._compute_log_cdfs(tile)])
            increases, previous = np.diff(log_cdfs, axis=0).clip(0), log_cdfs[-1:]
            probabilities = np.diff(np.exp(log_cdfs.sum(axis=1))).clip(0)
            totals += (increases * (probabilities / increases.sum(axis=1).clip(1e-300))[:, None]).sum(axis=0)
        return totals / totals.sum()

    @cached_property
    def expected_loss(self) -> Floats:
        means = self._sign * self._posteriors._create_marginal().mean()
        if not np.isfinite(means).all():
            raise ValueError(f"expected_loss is undefined: arm {np.isfinite(means).argmin()} has no finite mean.")
        max_cdf, leader_cdf = np.exp(self._log_cdfs).T
        values = self._sign * self._posteriors._to_values(self._sign * self._grid)
        return (np.trapezoid(leader_cdf - max_cdf, values) + (means[self._leader] - means)).clip(0)

    def lift_interval(
        self, confidence: float = 0.95, baseline: Any = None, relative: bool = True
    ) -> tuple[Floats, Floats]:
        """Return the lower and the upper ends of the credible interval of each arm's lift over the baseline.

        Parameters
        ----------
        confidence : float, default=0.95
        baseline : index or label, optional
            The default is the first arm. Its own lift is 0.
        relative : bool, default=True
            Whether the lift is ``arm / baseline - 1``, and not ``arm - baseline``.
        """
        check_flag("relative", relative)
        probabilities = compute_tail_probabilities(confidence)
        baseline_index = 0 if baseline is None else self._posteriors._get_arm_index(baseline)
        distributions = [arm._create_marginal() for arm in self._posteriors]
        if relative and (negative := distributions[baseline_index].cdf(0)) > _MAX_NEGATIVE_PROBABILITY:
            raise ValueError(
                f"A relative lift needs a positive baseline, but it is negative with probability {negative:.2g}. "
                "Use relative=False."
            )
        bounds = np.zeros((2, len(distributions)))
        with np.errstate(all="ignore"):
            for index, distribution in enumerate(distributions):
                if index != baseline_index:
                    lift = _Lift(distribution, distributions[baseline_index], relative)
                    bounds[:, index] = [lift.compute_quantile(probability) for probability in probabilities]
        return bounds[0], bounds[1]


class _Lift:
    """The distribution of the difference, or of the ratio minus 1, of two independent parameters."""

    def __init__(self, arm: Any, baseline: Any, relative: bool) -> None:
        self._arm, self._baseline, self._relative = arm, baseline, relative
        arm_width, baseline_width = (
            np.ptp(quartiles) / (max(quartiles[0], 0) if relative else 1)
            for quartiles in (arm.ppf([0.25, 0.75]), baseline.ppf([0.25, 0.75]))
        )
        # Integrate over the narrower one, as a function of which the other's CDF is smooth.
        self._is_arm_narrower = arm_width < baseline_width
        self._nodes = (arm if self._is_arm_narrower else baseline).ppf(ndtr(_NORMAL_NODES))
        self._nodes = self._nodes.clip(1e-300) if relative else self._nodes

    def _compute_cdf(self, contrast: float) -> float:
        """`contrast` is the ratio or the difference."""
        if not self._is_arm_narrower:
            cdfs = self._arm.cdf(self._nodes * contrast if self._relative else self._nodes + contrast)
        else:
            cdfs = self._baseline.sf(self._nodes / max(contrast, 0.0) if self._relative else self._nodes - contrast)
        return float(np.average(cdfs, weights=np.exp(-(_NORMAL_NODES**2) / 2)))

    def compute_quantile(self, probability: float) -> float:
        # The union bound brackets the quantile between contrasts of the two parameters' own quantiles.
        tails = [probability / 2, (1 + probability) / 2]
        arm, baseline = self._arm.ppf(tails)[:, None], self._baseline.ppf(1 - np.array(tails))
        corners = arm / baseline.clip(1e-300) if self._relative else arm - baseline
        low, high = corners.min(), corners.max()
        if probability in (0, 1):
            contrast = high if probability else low
        elif self._relative:  # a ratio may span hundreds of orders of magnitude
            ends = np.arcsinh([low, high]).clip(-700, 700)
            contrast = math.sinh(_find_root(lambda value: self._compute_cdf(math.sinh(value)) - probability, *ends))
        else:
            contrast = _find_root(lambda value: self._compute_cdf(value) - probability, low, high)
        return float(contrast - self._relative)


def _find_root(function: Callable[[float], float], low: float, high: float) -> float:
    """Return the root of an increasing function, or the end that is nearest to it."""
    if function(low) >= 0 or function(high) <= 0:
        return low if function(low) >= 0 else high
    return float(scipy.optimize.brentq(function, low, high, xtol=1e-9 * (high - low)))


def compare(posteriors: ArmPrior | Iterable[ArmPrior] | Mapping[Any, ArmPrior], minimize: bool = False) -> Comparison:
    """Compare independent posteriors of one family. For `NormalInverseGamma`, it compares the means.

    Parameters
    ----------
    posteriors : prior with arms, sequence of priors, or dict from labels to priors
    minimize : bool, default=False
        Whether the lowest parameter is the best, as for a cost or a failure rate.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> from mixwell.priors import Beta
    >>> compare([Beta(1, 1), Beta(2, 1)]).probability_best.round(3).tolist()
    [0.333, 0.667]
    """
    check_flag("minimize", minimize)
    if not isinstance(posteriors, ArmPrior):
        posteriors = _stack_priors(posteriors)
    if (posteriors.n_arms or 1) < 2:
        raise ValueError("compare needs at least 2 arms, but got 1.")
    return Comparison(posteriors, minimize)


def _stack_priors(posteriors: Any) -> ArmPrior:
    is_labeled = hasattr(posteriors, "keys")
    labeled = (
        dict(posteriors) if is_labeled else dict(enumerate(posteriors if np.iterable(posteriors) else [posteriors]))
    )
    priors = list(labeled.values())
    if len({*map(type, priors)}) != 1 or not isinstance(priors[0], ArmPrior) or any(each.n_arms for each in priors):
        names = ", ".join(sorted({type(each).__name__ for each in priors})) or "none"
        raise TypeError(
            "compare takes one prior with arms, or several with scalar parameters of one family: Beta, Gamma, "
            f"NormalMean, NormalInverseGamma or Pareto. Got {names}."
        )
    prior_type: Any = type(priors[0])
    parameters = np.array([each._get_parameters() for each in priors]).T
    stacked: ArmPrior = prior_type(*parameters, arms=list(labeled) if is_labeled else None)
    return stacked
