"""The methods of a fitted set of centers, however it was trained."""

import operator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from .._base.attributes import FittedAttribute, ModelAttribute
from .._base.estimator import row_wise
from .._base.parameters import check_integer, check_option
from .._base.state import FittedState
from .._data.conversion import FLOAT32, FLOAT64, convert_dense_or_sparse, convert_floats, convert_rows_or_series
from .._data.in_memory import InMemoryDataset
from .._data.layout import to_row_major
from .._data.memory import check_memory
from .._data.partitioned import Converter, NumericDataset
from .._data.sampling import collect_dataset
from .._summary.model import ClusteringModel
from .._typing import Array, Data, Floats
from .._warnings import emit_warning
from ._metric import METRICS, convert_inertia, find_zero_rows, normalize_centers, normalize_dataset, normalize_rows
from ._nearest import CenterIndex, compute_inertia
from ._seeding import check_enough_rows

_MAX_ROW_MAJOR_COPY_BYTES = 4 << 20


@dataclass(frozen=True, kw_only=True, eq=False)
class CenterState(FittedState):
    cluster_centers: Array
    metric: str
    labels: Array | None = None
    inertia: float | None = None
    history: Array | None = None
    n_iter: int | None = None

    shapes: ClassVar = {"cluster_centers": "kd"}

    def __getstate__(self) -> dict[str, Any]:
        """Lazy labels are left out: their task graph reads the training data, which may have changed or gone."""
        return super().__getstate__() | ({"labels": None} if hasattr(self.labels, "__dask_graph__") else {})

    @cached_property
    def centers(self) -> Floats:
        return np.ascontiguousarray(self.cluster_centers, np.float64)

    @cached_property
    def index(self) -> CenterIndex:
        return CenterIndex(self.centers)

    def apply_edits(self, edits: dict[str, Any]) -> Self:
        state = super().apply_edits(edits)
        if state.metric == "cosine" and "cluster_centers" in edits:
            state.validate()
            centers = state.cluster_centers
            if not np.allclose(np.linalg.norm(centers, axis=1), 1, rtol=0, atol=16 * np.finfo(centers.dtype).eps):
                return replace(state, cluster_centers=normalize_centers(state.centers).astype(centers.dtype))
        return state

    def strip_for_prediction(self) -> Self:
        return self if self.labels is None else replace(self, labels=None)

    def validate(self) -> None:
        super().validate()
        check_option("metric", self.metric, METRICS)
        if np.isinf(self.cluster_centers).any():
            raise ValueError("cluster_centers_ contains infinity.")

    def get_result_dtype(self, dataset: InMemoryDataset) -> np.dtype[Any]:
        return dataset.dtype if self.cluster_centers.dtype == FLOAT32 else FLOAT64


class CenterModel[State: CenterState](
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    TransformerMixin,  # type: ignore[misc]
    ClusterMixin,  # type: ignore[misc]
    ClusteringModel[State],
):
    n_clusters: int
    init: Any
    n_init: int | str
    metric: str

    cluster_centers_ = ModelAttribute[Array]()
    labels_ = FittedAttribute[Array]()
    inertia_ = FittedAttribute[float]()
    history_ = FittedAttribute[Array]()
    n_iter_ = FittedAttribute[int]()

    _accepts_sparse = True
    _certainty_definition = "the mean of 1 - (distance to the nearest center) / (distance to the second nearest)"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self._get_state().cluster_centers)

    @property
    def breaks_(self) -> Floats:
        """The increasing thresholds between neighboring clusters of one column."""
        state = self._get_state()
        if state.n_features_in != 1 or state.metric != "euclidean":
            raise AttributeError('breaks_ requires a model of one column with metric="euclidean".')
        halves = np.sort(state.centers[:, 0]) / 2
        return halves[:-1] + halves[1:]

    @property
    def _converter(self) -> Converter[Any]:
        return convert_rows_or_series

    @classmethod
    def from_centers(cls, centers: Data, metric: str = "euclidean") -> Self:
        """Make a model that is ready to predict, from centers that were trained elsewhere.

        Parameters
        ----------
        centers : array, data frame or sparse matrix of shape (n_clusters, n_features)
            They are copied. float32 stays float32, and column names become the feature names.
        metric : "euclidean" or "cosine", default="euclidean"
            With "cosine", the centers are scaled to unit length.

        Returns
        -------
        model
        """
        check_option("metric", metric, METRICS)
        if np.ndim(centers) != 2 or 0 in np.shape(centers):
            raise ValueError(f"centers must have shape (n_clusters, n_features), got {np.shape(centers)}.")
        dataset = convert_dense_or_sparse(centers)
        values = convert_floats(dataset.take(np.arange(dataset.n_rows)), "centers").astype(dataset.dtype, copy=False)
        model = cls(dataset.n_rows, metric=metric)
        state = model._create_state({"cluster_centers": values, "feature_names_in": dataset.feature_names})
        assert state is not None
        model._set_state(state)
        return model

    def fit_predict(self, X: Data, y: Data = None, sample_weight: Data = None) -> Array:
        """Fit, and return the label of each row of X."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Data, y: Data = None, sample_weight: Data = None) -> Array:
        """Fit, and return the distance from each row of X to each center."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    @row_wise
    def predict(self, X: Data) -> Array:
        """Return the index of the nearest center to each row: the lowest on a tie.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """
        state, dataset = self._convert_query(X)
        labels = state.index.assign_labels(dataset)
        labels[find_zero_rows(dataset)] = 0
        return labels

    @row_wise
    def transform(self, X: Data) -> Array:
        """Return the distance from each row to each center.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        distances : ndarray of shape (n_samples, n_clusters)
        """
        state, dataset = self._convert_query(X)
        distances = state.index.compute_all_distances(dataset, state.get_result_dtype(dataset))
        distances[find_zero_rows(dataset)] = 1
        return distances

    @row_wise
    def nearest_centers(self, X: Data, n: int = 1) -> tuple[Array, Array]:
        """Return the `n` nearest centers to each row, nearest first, without computing all distances.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
        n : int, default=1

        Returns
        -------
        indices, distances : ndarrays of shape (n_samples, n)
        """
        check_integer("n", n, 1)
        state, dataset = self._convert_query(X)
        if n > len(state.cluster_centers):
            raise ValueError(f"n={n} exceeds the number of centers, {len(state.cluster_centers)}.")
        indices, squared = state.index.rank_centers(dataset, n)
        distances = np.divide(squared, 2, out=squared) if dataset.unit_length else np.sqrt(squared, out=squared)
        zero_rows = find_zero_rows(dataset)
        indices[zero_rows], distances[zero_rows] = np.arange(n), 1
        return indices, distances.astype(state.get_result_dtype(dataset), copy=False)

    def score(self, X: Data, y: Data = None, sample_weight: Data = None) -> float:
        """Return minus the inertia of X.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
        y : ignored
        sample_weight : array of shape (n_samples,), optional

        Returns
        -------
        score : float
        """
        state = self._get_state()
        dataset, zero_row_weight = _apply_metric(self._open_dataset(X, None, sample_weight, state), state.metric)
        if isinstance(dataset, InMemoryDataset):
            inertia = state.index.compute_inertia(dataset)
        else:  # packed centers cannot be sent to other processes
            inertia = dataset.map_reduce(partial(compute_inertia, centers=state.centers), operator.add)
        return -convert_inertia(inertia, state.metric, zero_row_weight)

    def _list_clusters(self) -> Array:
        return np.arange(self._n_features_out)

    def _assign_clusters(self, dataset: InMemoryDataset) -> tuple[Array, Floats]:
        state = self._get_state()
        dataset = normalize_rows(dataset) if state.metric == "cosine" else dataset
        indices, squared = state.index.rank_centers(dataset, min(2, len(state.centers)))
        if len(state.centers) == 1:
            return indices[:, 0], np.ones(dataset.n_rows)
        ratios = np.divide(squared[:, 0], squared[:, 1], out=np.ones(dataset.n_rows), where=squared[:, 1] > 0)
        indices[find_zero_rows(dataset)] = 0
        return indices[:, 0].copy(), 1 - np.sqrt(ratios)

    def _convert_query(self, X: Data) -> tuple[State, InMemoryDataset]:
        state = self._get_state()
        dataset = self._convert_rows(X, state)
        return state, normalize_rows(dataset) if state.metric == "cosine" else dataset

    def _create_state(self, values: dict[str, Any]) -> State | None:
        if (centers := values.get("cluster_centers")) is None:
            return None
        n_features = centers.shape[-1] if centers.ndim else 0
        values = {"n_features_in": n_features, "metric": self.metric} | values
        state: Any = self._state_type(**values)
        return state.apply_edits({"cluster_centers": centers})

    def _set_state_with_labels(self, X: Data, dataset: NumericDataset, state: State) -> None:
        """Partitioned data gets its labels from `predict`, which is lazy in Dask."""
        if not isinstance(dataset, InMemoryDataset):
            state = replace(state, labels=self._copy_with_state(state).predict(X))
        elif state.labels is not None:
            state.labels[find_zero_rows(dataset)] = 0
        self._set_state(state)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_integer("n_clusters", self.n_clusters, 1)
        check_integer("n_init", self.n_init, 1, also=["auto"])
        check_option("metric", self.metric, METRICS)
        if isinstance(self.init, str) or self.init is None:
            check_option("init", self.init, ("auto", "hierarchical", "k-means++", "random"))

    def _open_training_data(
        self, X: Data, sample_weight: Data, state: State | None = None, in_memory: bool = False
    ) -> tuple[NumericDataset, float]:
        """Return the rows under the metric, and the weight of the zero rows it excludes. `state` is being resumed."""
        return self._prepare_training_data(self._open_dataset(X, None, sample_weight, state), state, in_memory)

    def _prepare_training_data(
        self, dataset: NumericDataset, state: State | None = None, in_memory: bool = False
    ) -> tuple[NumericDataset, float]:
        if state is None:
            check_enough_rows(dataset, self.n_clusters)
            subject = f"{self.n_clusters:,} centers of {dataset.n_features:,} features"
            check_memory(32.0 * self.n_clusters * dataset.n_features, subject, "Use fewer of either.")
        if in_memory or isinstance(dataset, InMemoryDataset):
            dataset = to_row_major(collect_dataset(dataset), _MAX_ROW_MAJOR_COPY_BYTES)
        dataset, zero_row_weight = _apply_metric(dataset, self.metric)
        if state is None and not dataset.total_weight:
            raise ValueError('With metric="cosine", X needs a row that has positive weight and is not all zeros.')
        return dataset, zero_row_weight

    def _warn_of_duplicates(self, n_distinct: int) -> None:
        if n_distinct < self.n_clusters:
            emit_warning(
                f"Number of distinct clusters ({n_distinct}) found smaller than n_clusters ({self.n_clusters}). "
                "Possibly due to duplicate points in X.",
                ConvergenceWarning,
            )

    def _resolve_n_init(self, n_random_inits: int) -> int:
        """`n_random_inits` is the meaning of "auto" for init="random" and for a callable."""
        is_random = isinstance(self.init, str) or callable(self.init)
        if isinstance(self.n_init, str):
            return n_random_inits if callable(self.init) or (is_random and self.init == "random") else 1
        if not is_random and self.n_init != 1:
            message = f"Explicit initial center position passed: performing only one init in {type(self).__name__}"
            emit_warning(f"{message} instead of n_init={self.n_init}.", RuntimeWarning)
        return self.n_init if is_random else 1


def _apply_metric(dataset: NumericDataset, metric: str) -> tuple[NumericDataset, float]:
    return normalize_dataset(dataset) if metric == "cosine" else (dataset, 0.0)
