"""Fitting a Gaussian mixture to each class, with covariances that are comparable between the classes."""

import operator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._base.progress import ReportProgress
from .._data.categories import get_indexer
from .._data.conversion import FLOAT64
from .._data.in_memory import InMemoryDataset
from .._data.memory import check_memory
from .._data.opening import retry_allowing_nan
from .._data.partitioned import NumericDataset
from .._data.sampling import ExtractedRows, concatenate_rows
from .._data.spelling import quote_value
from .._stats.classes import ClassSummary
from .._stats.covariance.regularization import VarianceFloor
from .._stats.covariance.shrinkage import shrink_class_covariances, shrink_class_variances
from .._stats.covariance.types import COVARIANCE_NAMES, COVARIANCE_TYPES
from .._stats.moments import Moments, concatenate_moments
from .._typing import Array, Floats
from ._fitting import Initialize
from ._gaussian_mixture import GaussianMixture
from ._initialization import Initializer, accumulate_observed_moments
from ._ordering import sort_components
from ._parameters import create_parameters
from ._search import GaussianMixtureSearch
from ._state import export_parameters

_MAX_AUTO_COMPONENTS = 5
_MAX_COLLECTED_VALUES, _MIN_COLLECTED_ROWS = 1 << 24, 4096  # in all and for each class, of data on disk or in Dask
_ESTIMATOR_NAME = "MixtureDiscriminantAnalysis"


class ClassMixtureFitter:
    """Only classes with rows are fitted, and all arrays here have an entry for each of those."""

    def __init__(
        self, dataset: NumericDataset, summary: ClassSummary, covariance_type: str, generator: np.random.Generator
    ) -> None:
        statistics, d = summary.statistics, dataset.n_features
        has_rows = statistics.weight_sum > 0
        self._dataset, self._covariance_type, self._generator = dataset.with_nan_allowed(), covariance_type, generator
        self._classes, self._row_counts = summary.classes[has_rows], statistics.count_effective_rows()[has_rows]
        self._weight_scales = self._row_counts / statistics.weight_sum[has_rows]
        is_matrix = covariance_type == "auto" or COVARIANCE_TYPES[covariance_type].storage.ndim == 2
        self._base_type = COVARIANCE_TYPES["full" if is_matrix else "diag"]
        self._base_type.check_memory(len(self._classes), d, 'Use covariance_type="diag", or fewer features.')
        self._fractions = np.ones(len(self._classes))
        if not isinstance(dataset, InMemoryDataset):
            max_rows = max(_MIN_COLLECTED_ROWS, _MAX_COLLECTED_VALUES / d / len(self._classes))
            row_counts = dataset.map_reduce(partial(_count_class_rows, self._classes), operator.add)
            self._fractions = np.minimum(max_rows / row_counts, 1)

    def fit(self, n_components: int | str, report: ReportProgress) -> list[GaussianMixture]:
        samples = self._collect_classes()
        singles = [self._select_mixture(sample, [1], [self._base_type.name]) for sample in samples]
        moments = concatenate_moments([self._get_moments(single) for single in singles])
        raw = self._base_type.estimate(moments)
        is_singular, is_shrunk = (
            (covariances != raw).reshape(len(raw), -1).any(axis=1)
            for covariances in (self._apply_floor(raw, moments), self._regularize(moments))
        )
        mixtures = []
        for index, sample in enumerate(samples):
            mixture = self._fit_class(sample, n_components, bool(is_singular[index])) or singles[index]
            if is_shrunk[index] and mixture.n_components == 1:
                mixture = singles[index]
            else:
                is_shrunk[index] = is_singular[index]
            mixtures.append(mixture if self._fractions[index] == 1 else self._refit_to_all_rows(mixture, index))
            report(index + 1)
        if is_shrunk.any():
            self._replace_covariances(mixtures, singles, is_shrunk)
        return mixtures

    def _collect_classes(self) -> list[InMemoryDataset]:
        """Return the rows of each class in memory, or a random fraction of them, with weights that count rows."""
        dataset, seed = self._dataset, int(self._generator.integers(2**63))
        if isinstance(dataset, InMemoryDataset):
            n_bytes = dataset.n_rows * dataset.n_features * dataset.dtype.itemsize
            check_memory(n_bytes, "A copy of X that is sorted by class", "Pass X as a memory map.")
        extracts = dataset.map_reduce(partial(_extract_classes, self._classes, self._fractions, seed), operator.add)
        samples = []
        for index, scale in enumerate(self._weight_scales):
            rows = extracts[index :: len(self._classes)]
            sample = concatenate_rows(rows * (2 if sum(len(each.indices) for each in rows) == 1 else 1), dataset)
            sample = replace(sample, sampled_from=None, allow_nan=any(np.isnan(each.values).any() for each in rows))
            if sample.weights is not None or self._row_counts[index] == 1:  # a single row counts once, in two halves
                weights = np.ones(sample.n_rows) if sample.weights is None else sample.weights * scale
                total = self._row_counts[index] * self._fractions[index]
                sample = sample.with_weights(weights * (total / weights.sum()))
            try:
                accumulate_observed_moments(sample)
            except ValueError as error:
                raise ValueError(f"In class {quote_value(self._classes[index])}: {error}") from error
            samples.append(sample)
        return samples

    def _fit_class(self, sample: InMemoryDataset, n_components: int | str, is_singular: bool) -> GaussianMixture | None:
        """If every run with the requested number of components is degenerate, fewer are used."""
        if (row_count := min(sample.n_rows, int(sample.total_weight + 1e-6))) < 2:
            return None
        types = [self._covariance_type]
        if self._covariance_type == "auto":  # `_regularize` needs scatter matrices
            types = ["full", "tied"] if is_singular else list(COVARIANCE_NAMES)
        if isinstance(n_components, str):
            min_rows = sample.n_features if self._base_type.name == "full" else 2
            # Directions at the variance floor dominate the BIC, so a singular class needs ample rows for a comparison.
            max_count = min(_MAX_AUTO_COMPONENTS, row_count // ((5 if is_singular else 1) * min_rows + 1))
            if max_count < 2 and is_singular:
                return None
            return self._select_mixture(sample, [*range(1, max(max_count, 1) + 1)], types)
        counts = range(min(n_components, row_count), 0, -1)
        return next(filter(None, (self._select_mixture(sample, [count], types) for count in counts)), None)

    def _select_mixture(self, sample: InMemoryDataset, counts: list[int], types: list[str]) -> Any:
        """Return the candidate with the lowest BIC, or None if all are degenerate."""
        seed, n_threads = int(self._generator.integers(2**63)), self._dataset.n_threads
        if counts == [1] and len(types) == 1:
            model = GaussianMixture(covariance_type=types[0], random_state=seed, n_threads=n_threads)
            initializer = Initializer(sample, 1, self._generator, accumulate_observed_moments(sample))
            return _run_em(model, partial(initializer.create_parameters, "kmeans", {}), sample)
        search = GaussianMixtureSearch(None, counts, types, random_state=seed, n_threads=n_threads)
        template = search._create_template(n_init=search.n_init)
        rows, best, _ = search._search_grid(sample, template, counts, types)
        if best is None:
            return None
        search._finish_search(template, rows, best)
        return template._copy_with_state(sort_components(template._get_state()))

    def _refit_to_all_rows(self, mixture: GaussianMixture, index: int) -> GaussianMixture:
        initial, scale = mixture._get_state().to_parameters(), self._weight_scales[index]
        select_class = partial(_weight_class, self._classes[index : index + 1], scale)
        dataset = self._dataset.map_partitions(select_class, total_weight=self._row_counts[index], allow_nan=False)
        return retry_allowing_nan(partial(_run_em, mixture, lambda m_step: initial), dataset)

    def _get_moments(self, mixture: GaussianMixture) -> Moments:
        """Return a group for each covariance. That of a tied one has the first mean, which shows the magnitudes."""
        state = mixture._get_state()
        moments, sum_if_tied = state.moments, state.gaussians.covariance_type.sum_if_tied
        assert moments is not None
        weight_sum = sum_if_tied(moments.weight_sum)
        return Moments(weight_sum, moments.mean[: len(weight_sum)], sum_if_tied(moments.scatter))

    def _apply_floor(self, covariances: Floats, moments: Moments) -> Floats:
        floor = VarianceFloor(FLOAT64, self._dataset.n_features, data_dtype=self._dataset.dtype)
        return floor(self._base_type, covariances, moments)[0]

    def _regularize(self, moments: Moments) -> Floats:
        """Apply the shrinkage and the common floor of the Gaussian classifiers, with a class for each group."""
        raw, row_counts = self._base_type.estimate(moments), moments.weight_sum
        if self._base_type.name == "full":
            return self._apply_floor(shrink_class_covariances(raw, moments, row_counts), moments)
        row_counts = np.broadcast_to(row_counts[:, None], raw.shape)
        return self._apply_floor(shrink_class_variances(raw, moments, row_counts), moments)

    def _replace_covariances(
        self, mixtures: list[GaussianMixture], singles: list[GaussianMixture], is_selected: Array
    ) -> None:
        """The other classes contribute to the pooled covariance, and are not changed."""
        groups = [self._get_moments((mixtures if flag else singles)[i]) for i, flag in enumerate(is_selected)]
        edges = np.cumsum([len(group.weight_sum) for group in groups])
        by_class = np.split(self._regularize(concatenate_moments(groups)), edges[:-1])
        is_spherical = self._covariance_type != "auto" and not COVARIANCE_TYPES[self._covariance_type].storage.ndim
        for index in np.flatnonzero(is_selected):
            state, covariances = mixtures[index]._get_state(), by_class[index]
            covariance_type = state.gaussians.covariance_type.unconstrained
            if is_spherical:
                covariance_type = COVARIANCE_TYPES[self._covariance_type]
                covariances = covariance_type.storage.from_variances(covariances)
            parameters = create_parameters(covariance_type, state.weights, state.gaussians.means, covariances)
            mixtures[index].covariance_type = covariance_type.name
            mixtures[index]._set_state(replace(state, **export_parameters(parameters, state.means.dtype), moments=None))


def _run_em(model: GaussianMixture, initialize: Initialize, dataset: NumericDataset) -> GaussianMixture:
    fitter = model._create_fitter(dataset, model.covariance_type, model.n_components)
    return model._copy_with_state(fitter.create_state(next(fitter.iter_runs([initialize]))))


def _find_class_indices(classes: Array, partition: InMemoryDataset) -> Array:
    """Return each row's index in `classes`, or -1 if it has another class or no weight."""
    labels = partition.encode_labels(_ESTIMATOR_NAME)
    indices = get_indexer(classes, labels.values)[labels.codes]
    return indices if partition.weights is None else np.where(partition.weights > 0, indices, -1)


def _count_class_rows(classes: Array, partition: InMemoryDataset) -> Array:
    return np.bincount(_find_class_indices(classes, partition) + 1, minlength=len(classes) + 1)[1:]


def _extract_classes(classes: Array, fractions: Floats, seed: int, partition: InMemoryDataset) -> list[ExtractedRows]:
    class_indices = _find_class_indices(classes, partition)
    if fractions.min() < 1:
        draws = np.random.default_rng([seed, partition.first_row]).random(partition.n_rows)
        class_indices[draws >= fractions[class_indices]] = -1
    order, weights = class_indices.argsort(kind="stable"), partition.weights
    groups = np.split(order, np.searchsorted(class_indices[order], np.arange(len(classes))))[1:]
    return [ExtractedRows(partition.extract(rows), rows, None if weights is None else weights[rows]) for rows in groups]


def _weight_class(classes: Array, scale: float, partition: InMemoryDataset) -> InMemoryDataset:
    weights = scale * (_find_class_indices(classes, partition) == 0)
    weighted = partition.with_weights(weights if partition.weights is None else weights * partition.weights)
    return replace(weighted, allow_nan=False)
