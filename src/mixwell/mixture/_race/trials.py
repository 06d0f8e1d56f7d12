"""Trial runs: plain EM on a sample, with as little work as possible besides the kernels, and their ranking."""

import math
from dataclasses import dataclass, field

import numpy as np

from ..._kernels import MomentLayout, Output, PackedGaussians, Rows, Scatter, Whitening, factor_with_floor
from ..._parallel.pool import raise_if_cancelled
from ..._stats.covariance.constraints import apply_constraint
from ..._stats.covariance.types import COVARIANCE_TYPES, CovarianceType
from ..._stats.gaussians import estimate_scoring_cycles
from ..._stats.moments import Moments
from ..._typing import Array, Floats
from .sample import Sample

_MAX_REMAINING_RATIO = 25  # of the improvement that a run can still make to that of its last iteration
_MIN_ROW_SURPLUS = 1.5  # the rows that a race of covariance matrices needs, relative to those that make them regular
_COLLAPSED_FRACTION = 1e-3  # of the floor


@dataclass(frozen=True, slots=True)
class TrialFloor:
    min_variance: Floats  # for each column, given the earlier columns
    is_exempt: Array  # for each column, whether a component at the floor still counts as valid


@dataclass(slots=True)
class Trial:
    """The state of a run. `packed` has the likelihood `log_likelihood`, and its responsibilities have `moments`."""

    moments: Moments
    packed: PackedGaussians | None = None
    log_likelihood: float = -math.inf
    improvement: float = math.inf  # in the last iteration
    n_iterations: int = 0
    is_degenerate: Array = field(default_factory=lambda: np.zeros(0, bool))  # for each component
    n_degenerate: int = 0
    fit: float = -math.inf  # the log-likelihood, without the gain from variances below the floor
    score: float = -math.inf  # `fit` minus its expected overfitting


class TrialRunner:
    def __init__(self, sample: Sample, covariance_type: CovarianceType, floor: TrialFloor) -> None:
        self.sample, self.covariance_type, self.floor = sample, covariance_type, floor
        self._is_matrix = covariance_type.storage.ndim == 2
        self._whitening = covariance_type.whitening if self._is_matrix else Whitening.DIAGONAL
        self._min_variance = floor.min_variance
        if not covariance_type.storage.ndim:
            self._min_variance = np.full(len(floor.min_variance), floor.min_variance.min())

    def estimate_pass_cycles(self, k: int) -> float:
        cycles = estimate_scoring_cycles(self.covariance_type, k, len(self._min_variance))
        return len(self.sample) * cycles * (6 if self.sample.allow_nan else 2)

    def create_trial(self, rows: Rows, labels: Array, k: int) -> Trial:
        """Start from a partition of complete `rows`."""
        references, scatter = np.zeros((k, len(self._min_variance))), self.covariance_type.scatter
        for kind in (Scatter.PER_FEATURE, scatter):  # the first pass finds the means
            layout = MomentLayout(references, kind, 1, True)
            sums = np.zeros(layout.size)
            layout.add_labeled(rows, labels, sums)
            weight_sum, references, centered = layout.center_sums(sums, 1, None)[:3]
        return Trial(Moments(weight_sum, references, centered, scatter == Scatter.POOLED))

    def advance(self, trial: Trial, tolerance: float, max_iterations: int, target: float = -math.inf) -> Trial:
        """Iterate until the improvement is below `tolerance`, or is too small to reach the log-likelihood `target`."""
        sample, covariance_type, factors, variances = self.sample, self.covariance_type, None, None
        moments, packed, log_likelihood, improvement = trial.moments, None, trial.log_likelihood, trial.improvement
        count = 0
        while count < max_iterations and improvement > tolerance:
            if log_likelihood + _MAX_REMAINING_RATIO * improvement < target and trial.n_iterations + count > 3:
                break
            raise_if_cancelled()
            factors, log_constants, variances = self._estimate_gaussians(moments, factors)
            precisions = None
            if sample.allow_nan:
                precisions = factors @ factors.transpose(0, 2, 1) if self._is_matrix else factors * factors
            packed = PackedGaussians(self._whitening, moments.mean, factors, log_constants, True, precisions)
            moments, total = self.accumulate_moments(packed, moments.mean, covariance_type.scatter)
            if not total > -math.inf:
                return Trial(trial.moments, improvement=0, n_degenerate=len(log_constants) + 1)
            log_likelihood, improvement, count = total, total - log_likelihood, count + 1
        if variances is None:
            return trial
        advanced = Trial(moments, packed, log_likelihood, improvement, trial.n_iterations + count)
        self._evaluate(advanced, variances)
        return advanced

    def _estimate_gaussians(self, moments: Moments, previous_factors: Floats | None) -> tuple[Floats, Floats, Floats]:
        """Run an M step, and return the results of `factor_with_floor`."""
        covariance_type, weight_sum = self.covariance_type, moments.weight_sum
        if covariance_type.scatter == Scatter.MATRICES:  # the same for a component with rows, and three times as fast
            covariances = moments.scatter / (weight_sum + 1e-300)[:, None, None]
        else:
            covariances = covariance_type.estimate(moments)
        estimate = factor_with_floor(covariances, weight_sum, self._min_variance)
        if not covariance_type.is_constrained:
            return estimate
        deficits = np.maximum(self._min_variance - estimate[2], 0)
        deficits += 1e-10 * covariance_type.storage.get_variances(covariances, deficits.shape[1])
        covariances += covariance_type.storage.from_variances(deficits)
        covariances = apply_constraint(covariance_type, covariances, weight_sum, previous_factors)[0]
        return *factor_with_floor(covariances, weight_sum, self._min_variance)[:2], estimate[2]

    def accumulate_moments(self, packed: PackedGaussians, means: Floats, scatter: Scatter) -> tuple[Moments, float]:
        """Run an E step. The log-likelihood is -inf if a sum is not finite."""
        sample, layout = self.sample, MomentLayout(means, scatter, 1, True)
        sums = np.zeros(layout.size)
        packed.summarize(sample.rows, layout, sums, sample.known, sample.allow_nan)
        weight_sum, mean, centered, is_finite, _ = layout.center_sums(sums, 1, None)
        return Moments(weight_sum, mean, centered, scatter == Scatter.POOLED), sums.item(-2) if is_finite else -math.inf

    def compute_scores(self, trial: Trial) -> Floats:
        """Return each row's weighted log density under each component."""
        assert trial.packed is not None
        scores = np.empty((len(self.sample), len(trial.moments.mean)))
        trial.packed.score(self.sample.rows, Output.SCORES, scores, None, self.sample.allow_nan)
        return scores

    def _evaluate(self, trial: Trial, variances: Floats) -> None:
        """`variances` are the conditional variances before the floor was applied."""
        row_counts = weight_sum = trial.moments.weight_sum
        if self.sample.weights is not None:  # many rows of low weight also determine a component
            labels = self.compute_scores(trial).argmax(axis=1)
            row_counts = np.maximum(weight_sum, np.bincount(labels, minlength=len(weight_sum)))
        d, covariance_type = variances.shape[1], self.covariance_type
        is_degenerate, trial.fit = row_counts < count_min_rows(covariance_type, d), trial.log_likelihood
        if (variances < self._min_variance).any():
            # Rounding to a lattice hides the variance below the floor, and rows with that variance would score less.
            ratios = np.minimum(variances, self._min_variance) / self._min_variance
            trial.fit -= float(weight_sum @ (1 - ratios).sum(axis=1)) / 2
            is_degenerate |= ((ratios < _COLLAPSED_FRACTION) & ~self.floor.is_exempt).any(axis=1)
        trial.is_degenerate, trial.score = is_degenerate, trial.fit
        trial.n_degenerate = int(np.count_nonzero(is_degenerate))
        if not covariance_type.tied:
            trial.score -= self.estimate_overfitting(row_counts)

    def estimate_overfitting(self, row_counts: Array) -> float:
        """Return the small-sample term of the corrected AIC for Gaussians of these sizes (Hurvich and Tsai, 1989)."""
        count_parameters, d = self.covariance_type.count_mixture_parameters, self.sample.values.shape[1]
        size, n_parameters = d if self._is_matrix else 1, count_parameters(2, d) - count_parameters(1, d) - 1
        return n_parameters * (size + 2) * float((1 / np.maximum(row_counts - (size + 2), 1)).sum())


def count_min_rows(covariance_type: CovarianceType, d: int) -> float:
    """Return the number of rows below which a component fits its rows exactly, or nearly so."""
    if covariance_type.tied:
        return 1.5
    return (d if covariance_type.storage.ndim == 2 else 1) + 1.5


def choose_trial_type(covariance_type: CovarianceType, n_rows: int, d: int, k: int) -> CovarianceType:
    """Return "diag" if there are so few rows that the likelihood of covariance matrices rewards only overfitting."""
    min_rows = d + k if covariance_type.tied else k * count_min_rows(covariance_type, d)
    has_too_few_rows = covariance_type.storage.ndim == 2 and n_rows < _MIN_ROW_SURPLUS * min_rows
    return COVARIANCE_TYPES["diag"] if has_too_few_rows else covariance_type
