"""The inputs that the trials of a race share: its samples, partitions and floors."""

import math
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from itertools import cycle, islice
from operator import itemgetter

import numpy as np

from ..._data.partitioned import NumericDataset
from ..._kernels import Rows, Scatter, factor_with_floor, partition_rows
from ..._parallel.blas import limit_blas_threads
from ..._stats.covariance.types import COVARIANCE_TYPES, CovarianceType
from ..._stats.moments import Moments
from ..._typing import Array, Floats
from ...cluster._fit import FitOptions, fit_kmeans
from .lattice import find_lattice_steps
from .moves import propose_moves
from .partitions import align_labels, impute_rows
from .sample import Sample, draw_sample
from .small_clusters import find_small_cluster_trial
from .tournament import Tournament
from .trials import TrialFloor, TrialRunner, choose_trial_type
from .views import MAX_ROTATED_FEATURES, Hierarchy, Views

_MIN_EXPLORATION_ROWS, _EXPLORATION_ROWS_PER_MEAN = 2000, 16  # the latter for each entry of the means
_MIN_HIERARCHY_ROWS, _MAX_HIERARCHY_ROWS, _HIERARCHY_ROWS_PER_FEATURE = 400, 2000, 128
_MAX_UNLIMITED_VALUES = 4096  # BLAS does not start threads for smaller products
_MAX_DIRECT_CLUSTERS, _MAX_DIRECT_PRODUCTS = 6, 25_000  # for `partition_rows`


class Race:
    """Finds initial moments for any number of components up to `max_k`, and for any covariance type.

    All of them share one sample, its views and its hierarchy. Trials explore on a part of the sample, and the best
    few are compared on all of it.
    """

    def __init__(self, dataset: NumericDataset, max_k: int, generator: np.random.Generator) -> None:
        self._dataset, self._max_k, self._generator, d = dataset, max_k, generator, dataset.n_features
        self._final = self.sample = draw_sample(dataset, max_k, generator)
        size = max(_MIN_EXPLORATION_ROWS, _EXPLORATION_ROWS_PER_MEAN * max_k * (d + 1))
        if len(self._final) > 1.5 * size:
            final = self._final.create_dataset(self._final.values, dataset.n_threads)
            self.sample = draw_sample(
                replace(final, known=self._final.known, allow_nan=dataset.allow_nan), max_k, generator, size
            )
        self._complete = self.sample.values
        if dataset.allow_nan:
            self._complete = impute_rows(self.sample, max_k, generator, dataset.n_threads)
        self._complete_rows = Rows.from_array(self._complete).slice_rows(0, len(self.sample), self.sample.weights)
        self._views = Views(self.sample, self._complete, float(np.finfo(dataset.dtype).eps))
        self._partitions: dict[tuple[int, bool], list[Array]] = {}
        self._floors: dict[bool, TrialFloor] = {}

    def find_moments(self, k: int, covariance_type: CovarianceType, scatter: Scatter | None = None) -> Moments:
        """Return the moments of the winner, with the data set's total weight. `scatter` overrides their kind."""
        scatter = covariance_type.scatter if scatter is None else scatter
        covariance_type = choose_trial_type(covariance_type, self._dataset.n_rows, self._dataset.n_features, k)
        with limit_blas_threads() if self._complete.size > _MAX_UNLIMITED_VALUES else nullcontext():
            runner = TrialRunner(self.sample, covariance_type, self._get_floor(covariance_type))
            tournament = Tournament(runner, self._complete_rows, k, self._dataset.n_threads, self._final is self.sample)
            tournament.run_initial_trials(partitions := self.get_partitions(k, covariance_type))
            tournament.run_moves(
                partial(propose_moves, runner, complete=self._complete, standardized=self._views.standardized)
            )
            winner = None
            if scatter == covariance_type.scatter:
                winner = find_small_cluster_trial(runner, self._complete_rows, partitions, tournament.get_winner())
            if winner is None and self._final is not self.sample:
                runner = TrialRunner(self._final, covariance_type, runner.floor)
                tournament.run_final(runner)
        winner = winner or tournament.get_winner()
        moments = winner.moments
        if scatter != covariance_type.scatter:
            assert winner.packed is not None
            moments = runner.accumulate_moments(winner.packed, moments.mean, scatter)[0]
        if not np.isfinite(moments.scatter).all():
            self._dataset.raise_non_finite_error()
        return moments.scale_weights(self._dataset.total_weight / moments.weight_sum.sum())

    def compute_kmeans_moments(self, k: int, covariance_type: CovarianceType) -> Moments:
        """Return the moments of k-means in the units of X, with the data set's total weight."""
        runner = TrialRunner(self.sample, covariance_type, self._get_floor(covariance_type))
        moments = runner.create_trial(self._complete_rows, self._run_kmeans(self._views.scaled, k), k).moments
        return moments.scale_weights(self._dataset.total_weight / moments.weight_sum.sum())

    def get_partitions(self, k: int, covariance_type: CovarianceType) -> list[Array]:
        """Return partitions of `sample`, of which equal ones are the same object. The first is mclust's."""
        # A spherical model depends on the units, and so many columns usually share theirs, as pixels do.
        has_units = not covariance_type.storage.ndim or self._complete.shape[1] > MAX_ROTATED_FEATURES
        if (k, has_units) not in self._partitions:
            views = [self._views.scaled, self._views.standardized] if has_units else self._views.kmeans_views
            partitions = [self._cut_hierarchy(k), *(self._run_kmeans(view, k) for view in views)]
            if self._complete.shape[1] == 1:
                partitions.insert(0, self._cut_quantiles(k))
            distinct: dict[bytes, Array] = {}
            self._partitions[k, has_units] = [
                distinct.setdefault(_get_partition_key(each), each) for each in partitions
            ]
        return self._partitions[k, has_units]

    def _cut_quantiles(self, k: int) -> Array:
        """Return groups of equal size in a single column, which mclust starts from."""
        ranks = self._complete[:, 0].argsort(kind="stable").argsort()
        return (ranks * k // len(ranks)).astype(np.int32)

    @property
    def complete_sample(self) -> Sample:
        """The largest sample without missing values."""
        return replace(self.sample, values=self._complete, allow_nan=False) if self.sample.allow_nan else self._final

    def compute_initial_moments(self, k: int, count: int, scatter: Scatter) -> list[Moments]:
        """Return the moments of at most `count` distinct partitions, for a search. The first is mclust's."""
        partitions = [np.zeros(len(self.sample), np.int32)]
        with limit_blas_threads() if self._complete.size > _MAX_UNLIMITED_VALUES else nullcontext():
            if k > 1:
                partitions = [self._cut_quantiles(k) if self._complete.shape[1] == 1 else self._cut_hierarchy(k)]
            if k > 1 and count > 1:
                standardized, *rotated = self._views.kmeans_views
                views = cycle([standardized, self._views.scaled, *reversed(rotated)])
                partitions += [self._run_kmeans(view, k) for view in islice(views, count - 1)]
        if self.sample.known is not None:
            partitions = [align_labels(labels, k, self.sample.known)[0] for labels in partitions]
        covariance_type, d = (
            COVARIANCE_TYPES["full" if scatter == Scatter.MATRICES else "diag"],
            self._complete.shape[1],
        )
        runner = TrialRunner(self.sample, covariance_type, TrialFloor(np.ones(d), np.ones(d, bool)))
        distinct = {_get_partition_key(labels): labels for labels in partitions}
        starts = [runner.create_trial(self._complete_rows, labels, k).moments for labels in distinct.values()]
        if not np.isfinite(starts[0].scatter).all():
            self._dataset.raise_non_finite_error()
        return [moments.scale_weights(self._dataset.total_weight / moments.total_weight) for moments in starts]

    def _run_kmeans(self, view: Floats, k: int) -> Array:
        if k <= _MAX_DIRECT_CLUSTERS and view.size * k <= _MAX_DIRECT_PRODUCTS:
            columns = np.array(view.T, np.float64, order="C")
            draws = self._generator.random((2 if k == 2 else 3, k))
            return min((partition_rows(columns, self.sample.weights, each, 30) for each in draws), key=itemgetter(1))[0]
        dataset = self.sample.create_dataset(view, self._dataset.n_threads)
        labels = fit_kmeans(dataset, k, self._generator, FitOptions(tol=1e-3, max_iter=30, refine=k > 4)).labels
        assert labels is not None
        return labels

    @cached_property
    def _hierarchy(self) -> tuple[Hierarchy, Floats, Array]:
        """The hierarchy, its view of the whole sample, and the indices of its rows."""
        view, d = self._views.create_agglomeration_view(), self._complete.shape[1]
        # Its time is quadratic in the rows, and more of them help only with many features or components.
        size = _HIERARCHY_ROWS_PER_FEATURE * d
        if self._dataset.n_rows <= _MAX_HIERARCHY_ROWS:
            size *= max(1, self._max_k - 1) ** 2
        max_size = min(_MAX_HIERARCHY_ROWS, _MAX_HIERARCHY_ROWS * 8 // math.isqrt(d))
        size = max(8 * self._max_k, _MIN_HIERARCHY_ROWS, min(size, max_size))
        indices = self.sample.draw_subset(size, self._generator)
        return Hierarchy(view[indices], self.sample.select_rows(indices).weights), view, indices

    def _cut_hierarchy(self, k: int) -> Array:
        hierarchy, view, indices = self._hierarchy
        labels = hierarchy.cut(min(k, len(indices)))
        if len(indices) == len(view):
            return labels
        # The other rows are classified by the hierarchy's own model.
        spherical, sample = COVARIANCE_TYPES["spherical"], Sample(view.astype(np.float64), None, None, False)
        floor = TrialFloor(np.full(view.shape[1], 1e-3 / view.shape[1]), np.ones(view.shape[1], bool))
        runner = TrialRunner(sample, spherical, floor)
        trial = runner.advance(runner.create_trial(sample.select_rows(indices).rows, labels, k), 0, 1)
        all_labels = runner.compute_scores(trial).argmax(axis=1).astype(np.int32)
        all_labels[indices] = labels
        return all_labels

    def _get_floor(self, covariance_type: CovarianceType) -> TrialFloor:
        """A column on a lattice of step h has a rounding variance of h^2 / 12, below which nothing is gained."""
        is_matrix = covariance_type.storage.ndim == 2
        if is_matrix not in self._floors:
            single_type, d = COVARIANCE_TYPES["full" if is_matrix else "diag"], self._complete.shape[1]
            runner = TrialRunner(self.sample, single_type, TrialFloor(np.ones(d), np.ones(d, bool)))
            overall = runner.create_trial(self._complete_rows, np.zeros(len(self.sample), np.int32), 1).moments
            if not np.isfinite(overall.scatter).all():
                self._dataset.raise_non_finite_error()
            variances = overall.scatter_diagonal[0] / overall.weight_sum
            rounding = find_lattice_steps(self.sample.values) ** 2 / 12
            noise = (2 * float(np.finfo(self._dataset.dtype).eps) * overall.mean[0]) ** 2
            min_variance = np.maximum(np.maximum(rounding, noise), 1e-24 * variances + 1e-300)
            conditional = factor_with_floor(single_type.estimate(overall), overall.weight_sum, min_variance)[2][0]
            is_collinear = conditional <= np.maximum(1e-3 * min_variance, 1e2 * noise)
            min_variance = np.where(is_collinear, np.maximum(min_variance, 1e-10 * variances), min_variance)
            self._floors[is_matrix] = TrialFloor(min_variance, is_collinear | (rounding > 1e-4 * variances))
        return self._floors[is_matrix]


def _get_partition_key(labels: Array) -> bytes:
    """Return the same key for partitions that differ only in their numbering."""
    first_rows = np.empty(labels.max() + 1, np.int64)
    first_rows[labels[::-1]] = np.arange(len(labels))
    return first_rows[labels].tobytes()
