"""The BalancedKMeans estimator."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from .._base.parameters import check_flag, check_integer, check_number, check_option, create_generator
from .._data.in_memory import InMemoryDataset
from .._data.memory import check_memory
from .._kernels import Centers
from .._parallel.executor import BlockExecutor
from .._serialization import serializable
from .._typing import Array, Data, Floats, Seed
from ._balanced_fit import assign_within_bounds, fit_balanced
from ._base import CenterModel, CenterState
from ._fit import FitOptions
from ._initializer import create_initializer
from ._metric import convert_inertia, normalize_dataset, normalize_rows
from ._prices import BalancedProblem
from ._sizes import CONSTRAINTS, WEIGHT_TOLERANCE, convert_size_bound, resolve_bounds

_MAX_AUTO_RUNS, _AUTO_RUNS_BUDGET = 10, 5e6  # the budget counts the operations of one pass in all runs
_BYTES_PER_ROW, _BYTES_PER_CLUSTER = 48.0, 1024.0


@dataclass(frozen=True, kw_only=True, eq=False)
class BalancedState(CenterState):
    constraint: str
    size_min: Floats | None = None
    size_max: Floats | None = None
    unweighted_inertia: float | None = None  # of `labels`; it identifies the training data

    shapes: ClassVar = CenterState.shapes | {"size_min": "k?", "size_max": "k?", "unweighted_inertia": "?"}

    def validate(self) -> None:
        super().validate()
        check_option("constraint", self.constraint, CONSTRAINTS)
        for name in "size_min", "size_max":
            convert_size_bound(name, getattr(self, name), len(self.cluster_centers), self.constraint)


@serializable
class BalancedKMeans(CenterModel[BalancedState]):
    """K-means clustering with bounds on the size of each cluster. The training data must be in memory.

    Parameters
    ----------
    n_clusters : int, default=8
    size_min, size_max : number or array of shape (n_clusters,), optional
        If both are None, the numbers of rows differ by at most 1, and sums of weights differ from their mean by at
        most the largest weight. Otherwise, None is no bound.
    constraint : "count" or "weight", default="count"
        "count" bounds the number of rows, and `labels_` is then an optimal assignment to `cluster_centers_`. "weight"
        bounds the sum of `sample_weight`. That is a heuristic, which either meets the bounds or raises ValueError.
    metric : "euclidean" or "cosine", default="euclidean"
    init : "auto", "k-means++", "hierarchical", "random", array or callable, default="auto"
        "auto" and "k-means++" start from k-means without bounds, and train on growing samples of large data. The
        others are as in :class:`KMeans`.
    n_init : int or "auto", default="auto"
        The number of runs; the one with the lowest inertia is kept. "auto" is 10 for "random" or a callable, and 1 for
        an array or "hierarchical". Otherwise it falls from 10 on small data to 1 on large data.
    max_iter : int, default=300
    tol : float or "auto", default="auto"
        "auto" stops when moving the centers lowers the inertia by less than 0.01%. A number is as in :class:`KMeans`.
    random_state : int, RandomState or Generator, optional
    verbose : int, default=0
        If not 0, show a progress bar.
    n_threads : int, optional
        The default is the number of physical cores. The result does not depend on it.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
    labels_ : ndarray of shape (n_samples,)
        They meet the bounds, so they differ from ``predict(X)``, which gives the nearest centers.
    inertia_ : float
        The weighted sum of squared distances to the centers of `labels_`.
    history_ : ndarray of shape (n_iter_,)
        The inertia after each iteration on all rows. Early iterations only nearly meet the bounds.
    n_iter_ : int
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> model = BalancedKMeans(2, random_state=0).fit([[0], [1], [2], [30]])
    >>> sorted(model.cluster_centers_.tolist())
    [[0.5], [16.0]]
    """

    _state_type = BalancedState

    def __init__(
        self,
        n_clusters: int = 8,
        size_min: Data = None,
        size_max: Data = None,
        constraint: str = "count",
        metric: str = "euclidean",
        *,
        init: Any = "auto",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float | str = "auto",
        random_state: Seed = None,
        verbose: int = 0,
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.size_min = size_min
        self.size_max = size_max
        self.constraint = constraint
        self.metric = metric
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.verbose = verbose
        self.n_threads = n_threads

    def fit(self, X: Data, y: Data = None, sample_weight: Data = None) -> Self:
        """Find the centers, and labels that meet the bounds.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            It multiplies a row's squared distance and its share in the mean. With ``constraint="count"``, every row
            counts as one toward the sizes, whatever its weight.

        Returns
        -------
        self
        """
        self._check_parameters()
        generator, k = create_generator(self.random_state), self.n_clusters
        rows = self._open_in_memory(X, sample_weight)
        dataset, zero_row_weight = self._prepare_training_data(rows)
        assert isinstance(dataset, InMemoryDataset)
        settings = self._convert_settings()
        problem = _create_problem(dataset, rows.weights, k, **settings)
        initialize = create_initializer(self.init, k, X, dataset, lambda: dataset, generator)
        n_init = self._resolve_n_init(_MAX_AUTO_RUNS)
        if initialize is None and self.n_init == "auto":
            n_runs = _AUTO_RUNS_BUDGET // (dataset.n_rows * k * (dataset.values_per_row + 8))
            n_init = int(np.clip(n_runs, 1, _MAX_AUTO_RUNS))
        options = FitOptions(n_init, self.max_iter, self.tol, verbose=self.verbose)
        result = fit_balanced(problem, generator, options, initialize)
        history = convert_inertia(np.array(result.history), self.metric, zero_row_weight)
        state = BalancedState(
            n_features_in=dataset.n_features,
            feature_names_in=dataset.feature_names,
            cluster_centers=result.centers.astype(dataset.dtype, copy=False),
            metric=self.metric,
            labels=result.labels,
            inertia=float(history[-1]),
            history=history,
            n_iter=len(history),
            unweighted_inertia=_sum_squared_distances(dataset, result.centers.astype(dataset.dtype), result.labels),
            **settings,
        )
        self._set_state(state)
        return self

    def predict(self, X: Data, constrained: bool = False, sample_weight: Data = None) -> Array:
        """Return the index of each row's nearest center, or labels that meet the bounds on X.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
        constrained : bool, default=False
            Apply the `size_min`, `size_max` and `constraint` of the fit to X, which must then be in memory.
        sample_weight : array of shape (n_samples,), optional
            As in `fit`. It has an effect only if `constrained`.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """
        check_flag("constrained", constrained)
        if not constrained:
            return super().predict(X)
        state = self._get_state()
        rows = self._open_in_memory(X, sample_weight, state)
        dataset = normalize_dataset(rows)[0] if state.metric == "cosine" else rows
        assert isinstance(dataset, InMemoryDataset)
        k = len(state.centers)
        problem = _create_problem(dataset, rows.weights, k, state.constraint, state.size_min, state.size_max)
        return assign_within_bounds(problem, state.centers)

    def _find_training_assignment(self, dataset: Any) -> Array | None:
        state = self._get_state()
        if not isinstance(dataset, InMemoryDataset) or state.labels is None or len(state.labels) != dataset.n_rows:
            return None
        labels = np.ascontiguousarray(state.labels, np.int32)
        if state.unweighted_inertia is None or labels.min() < 0 or labels.max() >= len(state.centers):
            return None
        dataset = normalize_rows(dataset) if state.metric == "cosine" else dataset
        inertia = _sum_squared_distances(dataset, state.centers, labels)
        return labels if np.isclose(inertia, state.unweighted_inertia, rtol=1e-9, atol=0) else None

    def _open_in_memory(self, X: Data, sample_weight: Data, state: BalancedState | None = None) -> InMemoryDataset:
        if not isinstance(dataset := self._open_dataset(X, None, sample_weight, state), InMemoryDataset):
            raise ValueError("Size constraints need X in memory, but it is on disk or in Dask. Use np.array(X).")
        return dataset

    def _convert_settings(self) -> dict[str, Any]:
        bounds = {
            name: convert_size_bound(name, getattr(self, name), self.n_clusters, self.constraint)
            for name in ("size_min", "size_max")
        }
        return bounds | {"constraint": self.constraint}

    def _create_state(self, values: dict[str, Any]) -> BalancedState | None:
        return super()._create_state(self._convert_settings() | values)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_option("constraint", self.constraint, CONSTRAINTS)
        check_integer("max_iter", self.max_iter, 1)
        check_number("tol", self.tol, also=["auto"])


def _sum_squared_distances(dataset: InMemoryDataset, values: Array, labels: Array) -> float:
    centers = Centers(np.ascontiguousarray(values, np.float64), dataset.is_sparse)
    executor = BlockExecutor(dataset, 10 + dataset.values_per_row)
    return float(
        sum(executor.map(lambda block: centers.compute_squared_distances(block.read(), labels[block.span]).sum()))
    )


def _create_problem(
    dataset: InMemoryDataset,
    weights: Floats | None,
    n_clusters: int,
    constraint: str,
    size_min: Floats | None,
    size_max: Floats | None,
) -> BalancedProblem:
    """`weights` are the user's. Under the cosine metric, those of `dataset` are 0 for rows of zeros."""
    n_rows, row_sizes = dataset.n_rows, weights if constraint == "weight" else None
    subject = f"Balancing {n_rows:,} rows in {n_clusters:,} clusters"
    check_memory(_BYTES_PER_ROW * n_rows + _BYTES_PER_CLUSTER * n_clusters, subject, "Use fewer of either.")
    unit = "the number of rows" if row_sizes is None else "the sum of sample_weight"
    bounds = resolve_bounds(size_min, size_max, n_clusters, n_rows, row_sizes, unit)
    if row_sizes is None or row_sizes.min() < row_sizes.max():
        return BalancedProblem(dataset, bounds, row_sizes)
    # Bounds on equal weights are bounds on counts, which have an exact solution.
    tolerance = WEIGHT_TOLERANCE * n_rows
    size_min = None if size_min is None else size_min / row_sizes[0] - tolerance
    size_max = None if size_max is None else size_max / row_sizes[0] + tolerance
    unit = f"the number of rows, in units of their sample_weight {row_sizes[0]:.12g},"
    return BalancedProblem(dataset, resolve_bounds(size_min, size_max, n_clusters, n_rows, None, unit))
