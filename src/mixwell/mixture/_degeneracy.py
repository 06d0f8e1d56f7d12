"""The variance floor that a search's candidates share, and the detection of runs that have collapsed onto it."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._data.partitioned import NumericDataset
from .._kernels import CompiledProblem, factor_with_floor
from .._stats.covariance.regularization import FLOOR_FRACTION, VarianceFloor
from .._stats.covariance.types import COVARIANCE_TYPES, CovarianceType
from .._stats.gaussians import Gaussians
from .._stats.moments import Moments
from .._typing import Floats
from ._fitting import EMOptions, PosteriorModeFitter
from ._m_step import MStep
from ._parameters import MixtureParameters
from ._race.sample import Sample
from ._race.trials import count_min_rows

_FLOOR_MULTIPLE = 2  # a variance below this multiple of the floor counts as being at the floor
_RIDGE_MULTIPLE = 1e3  # of the floor
_SMALL_COMPONENT_FRACTION = 1e-3  # of the variance within components. Few rows can lie this near a hyperplane by chance


class DegeneracyDetector:
    """A run is degenerate if a component is at the variance floor in more directions than a single Gaussian is."""

    def __init__(
        self,
        dataset: NumericDataset,
        covariance_type: CovarianceType,
        options: EMOptions,
        floor: VarianceFloor,
        overall: Moments,
    ) -> None:
        self._floor, self._type, self._n_features = floor, covariance_type, dataset.n_features
        ridge = (options.reg_covar or 0) * (1 + dataset.allow_nan)  # imputed values carry it into the next estimate
        self._ridge = self._type.storage.from_variances(np.full((1, dataset.n_features), ridge))
        fitter = PosteriorModeFitter(dataset, self._type, 1, replace(options, reg_covar=None), floor=floor)
        initialize = partial(estimate_from_moments, overall)
        if dataset.allow_nan:  # imputation hides collinear columns, which only EM reveals
            self._single = next(fitter.iter_runs([initialize])).last.after.moments
        else:
            self._single = initialize(fitter.create_m_step()).moments
        self._measure_baseline()

    def _measure_baseline(self) -> None:
        assert self._single is not None
        floor = self._floor
        self._baseline = self._measure_deficits(floor(self._type, self._type.estimate(self._single), self._single)[0])
        self._baseline_floor = floor.min_variance

    @property
    def is_singular(self) -> bool:
        """Whether a single Gaussian is at the floor, which then affects the likelihood of every run."""
        return self._baseline[1] > 0

    def _measure_deficits(self, covariances: Floats) -> tuple[Floats, int]:
        """Clip above the floor. Return each variance's relative increase, and the largest count of eigenvalues."""
        storage, min_variance = self._type.storage, self._floor.min_variance
        assert min_variance is not None
        clipped, _, counts, _ = storage.clip_eigenvalues(
            covariances, _FLOOR_MULTIPLE * min_variance, _FLOOR_MULTIPLE * self._floor.conditioning
        )
        return storage.get_variances(clipped - covariances, self._n_features) / min_variance, int(counts.max())

    def find_degenerate_columns(self, parameters: MixtureParameters, fitter: PosteriorModeFitter) -> list[int] | None:
        """Return None if no component is degenerate.

        Otherwise return the column that is the cause, or no column if the cause is several, or too few rows.
        """
        covariances = parameters.covariances
        if fitter.covariance_type.model[:2] == "EV" and parameters.moments is not None and not fitter.has_prior:
            covariances = _restore_volumes(parameters.gaussians, covariances, parameters.moments)
        covariances = covariances - self._ridge
        deficits, count = self._measure_deficits(covariances)
        if count > self._baseline[1] and parameters.moments is not None:
            probe = fitter.create_probe(self._floor)
            if probe.review_moments(parameters.moments, _FLOOR_MULTIPLE):
                deficits, count = self._measure_deficits(covariances)
        if self._baseline_floor is not self._floor.min_variance:
            self._measure_baseline()
        if count <= self._baseline[1]:
            return [] if _has_too_few_rows(parameters, fitter) else None
        excess = deficits - self._baseline[0]
        has_single_cause = excess.max(axis=1) > 0.9 * np.abs(excess).sum(axis=1)
        if parameters.moments is not None and not self._type.tied:
            has_single_cause &= parameters.moments.weight_sum > self._n_features + 1
        return excess[has_single_cause].argmax(axis=1)[:1].tolist()


def _has_too_few_rows(parameters: MixtureParameters, fitter: PosteriorModeFitter) -> bool:
    """Whether a matrix with its own shape or orientation can align itself with the hyperplane that holds its rows."""
    dataset, covariance_type = fitter.dataset, fitter.covariance_type
    if fitter.has_prior or fitter.n_components == 1 or covariance_type.storage.ndim < 2:
        return False
    min_weight_sum = dataset.min_weight * count_min_rows(covariance_type, dataset.n_features)
    return "V" in covariance_type.model[1:] and bool(parameters.weights.min() * dataset.total_weight < min_weight_sum)


def _restore_volumes(gaussians: Gaussians, covariances: Floats, moments: Moments) -> Floats:
    """Give each component its own volume. An equal volume hides a collapse, by inflating all of its variances."""
    covariance_type, (k, d) = gaussians.covariance_type, gaussians.means.shape
    products = covariance_type.storage.compute_precisions(gaussians.precisions_cholesky) * covariance_type.estimate(
        moments
    )
    return (covariances.T * (products.reshape(k, -1).sum(axis=1) / d)).T


def create_shared_floor(dataset: NumericDataset, finest: Moments, overall: Moments) -> VarianceFloor:
    """Base one floor on the variance within the finest clustering, so that all likelihoods are comparable."""
    probe, full = VarianceFloor(dataset.dtype, dataset.n_features), COVARIANCE_TYPES["full"]
    if overall.scatter.ndim == 3:
        probe(full, full.estimate(overall), overall)
    # With collinear columns, the floor must exceed the limit that rounding sets, which differs between components.
    fraction = max(FLOOR_FRACTION, 30 * probe.conditioning * probe.was_clipped)
    within_variance = probe.compute_within_variance(COVARIANCE_TYPES["tied_diag"], finest)
    floor = VarianceFloor(dataset.dtype, dataset.n_features, fraction * within_variance)
    if overall.scatter.ndim == 3 and probe.was_clipped:
        floor(full, full.estimate(overall), overall)
    floor.is_deferred = True
    return floor


def estimate_from_moments(moments: Moments, m_step: MStep) -> MixtureParameters:
    return m_step.estimate_parameters(moments.convert_scatter(m_step.covariance_type.scatter))


def create_compiled_problem(
    sample: Sample, dtype: np.dtype[Any], floor: VarianceFloor, finest: Moments, overall: Moments
) -> tuple[CompiledProblem, bool]:
    """Also return whether a column is constant or collinear. A ridge then hides that, and changes the likelihoods."""
    min_variance, is_matrix, d = floor.min_variance, overall.scatter.ndim == 3, sample.values.shape[1]
    assert min_variance is not None
    single_type, pooled_type = (
        COVARIANCE_TYPES[name] for name in (("full", "tied") if is_matrix else ("diag", "tied_diag"))
    )
    total = single_type.estimate(overall)
    min_total = np.maximum(min_variance, floor.conditioning * single_type.storage.get_variances(total, d)[0])
    is_dependent = factor_with_floor(total, overall.weight_sum, min_variance)[2][0] < _FLOOR_MULTIPLE * min_total
    factors = factor_with_floor(pooled_type.estimate(finest), finest.weight_sum, min_variance)[0][0]
    within_variance = 1 / (factors**2).reshape(d, -1).sum(axis=1)  # given the other columns
    rounding = (2 * float(np.finfo(dtype).eps) * np.abs(sample.values).max(axis=0)) ** 2
    resolution = np.minimum(rounding + 1e-18 * min_variance, min_variance)
    small_floor = np.maximum(_SMALL_COMPONENT_FRACTION * within_variance, min_variance)
    ridge = np.where(is_dependent, _RIDGE_MULTIPLE * min_total, 0)
    row_weight, min_cluster_rows = (
        1 if sample.weights is None else sample.weights.min(),
        2 * (d if is_matrix else 1) + 4,
    )
    min_weight_sums = row_weight * min_cluster_rows, row_weight * count_min_rows(COVARIANCE_TYPES["full"], d)
    problem = CompiledProblem(sample.rows, sample.known, ridge, small_floor, resolution, *min_weight_sums)
    return problem, bool(is_dependent.any())
