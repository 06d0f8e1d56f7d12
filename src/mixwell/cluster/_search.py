"""The KMeansSearch estimator."""

import copy
import math
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClusterMixin, TransformerMixin

from .._base.parameters import check_integer, create_generator
from .._base.search import Candidate, ModelSearch, SearchState, delegate, limit_counts, parse_counts
from .._data.in_memory import InMemoryDataset
from .._data.partitioned import NumericDataset
from .._serialization import serializable
from .._typing import Array, Data, Seed
from ._balanced import BalancedKMeans
from ._base import CenterModel, CenterState
from ._criteria import compute_dispersion_indices
from ._kmeans import KMeans
from ._minibatch import MiniBatchKMeans
from ._sample import draw_importance_sample
from ._silhouette import compute_silhouettes
from ._sizes import BoundsError

_N_PILOT_SEEDS, _N_PILOT_ROWS = 32, 2048


class KMeansSearchState(SearchState):
    model_types: ClassVar = (KMeans, MiniBatchKMeans, BalancedKMeans)


@serializable
class KMeansSearch(TransformerMixin, ClusterMixin, ModelSearch[CenterModel[Any]]):  # type: ignore[misc]
    """Chooses the number of clusters of k-means.

    Parameters
    ----------
    estimator : KMeans, MiniBatchKMeans or BalancedKMeans, optional
        A template for the other parameters, such as `metric` and `n_init`. The default is ``KMeans()``.
    n_clusters : int or sequence of int, default=(2, 3, ..., 10)
        Counts above the number of rows are left out, as are those that cannot meet the template's size bounds. The
        criteria of one cluster are NaN, but its inertia is reported.
    criterion : "silhouette", "calinski_harabasz" or "davies_bouldin", default="silhouette"
        Higher is better for the first two, and lower for the last.
    sample_size : int or None, default=10000
        On more rows than this, silhouettes come from a weighted sample of about this size, which is the same for all
        candidates and keeps small, distant clusters. None uses all rows, in quadratic time. The fits and the other
        criteria always use all rows.
    random_state : int, RandomState or Generator, optional
        The default is the template's.
    verbose : int, default=0
        If not 0, show a progress bar.
    n_threads : int, optional
        The default is the template's.

    Attributes
    ----------
    best_estimator_ : KMeans, MiniBatchKMeans or BalancedKMeans
        The methods of the search call it, and so follow any edit of it. If no candidate has a criterion, as when all
        rows are equal, it is the first one.
    best_criterion_ : float
    best_params_ : dict
    results_ : dict of ndarrays
        Columns for a data frame, with a row for each candidate: n_clusters, inertia, silhouette, calinski_harabasz,
        davies_bouldin and criterion.
    labels_, cluster_centers_, inertia_, breaks_
        Those of `best_estimator_`.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(300, 2)) + [[0, 0], [9, 9], [0, 9]] * 100
    >>> KMeansSearch(random_state=0).fit(X).best_params_
    {'n_clusters': 3}
    """

    _state_type = KMeansSearchState
    _grid_parameters = ("n_clusters",)
    _criteria = ("silhouette", "calinski_harabasz", "davies_bouldin")
    _maximized_criteria = ("silhouette", "calinski_harabasz")
    _accepts_sparse = True

    def __init__(
        self,
        estimator: CenterModel[Any] | None = None,
        n_clusters: int | Iterable[int] = tuple(range(2, 11)),
        criterion: str = "silhouette",
        *,
        sample_size: int | None = 10_000,
        random_state: Seed = None,
        verbose: int = 0,
        n_threads: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.n_clusters = n_clusters
        self.criterion = criterion
        self.sample_size = sample_size
        self.random_state = random_state
        self.verbose = verbose
        self.n_threads = n_threads

    def fit(self, X: Data, y: Data = None, sample_weight: Data = None) -> Self:
        """Fit every candidate, and keep the best.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            A weight of 2 counts a row twice, in the fits and in the criteria.

        Returns
        -------
        self
        """
        self._check_parameters()
        requested_counts = parse_counts("n_clusters", self.n_clusters)
        template = self._create_template(n_clusters=limit_counts(requested_counts, 1)[0])
        if not (isinstance(template.init, str) or callable(template.init)):
            raise ValueError("The template's 'init' is an array, which fits only one candidate. Use a string.")
        if isinstance(template, MiniBatchKMeans):
            template.compute_labels = True
        dataset = template._open_training_data(X, sample_weight)[0]
        sample, indices = self._draw_sample(dataset, create_generator(template.random_state))
        first_candidate: list[Candidate] = []
        errors: list[BoundsError] = []

        def evaluate(n_clusters: int) -> list[Candidate]:
            model = copy.copy(template).set_params(n_clusters=n_clusters)
            try:
                state = model.fit(X, sample_weight=sample_weight)._get_state()
            except BoundsError as error:
                errors.append(error)
                return []
            row = {"n_clusters": n_clusters, "inertia": state.inertia} | _compute_criteria(
                state, dataset, sample, indices
            )
            candidate = Candidate(row, lambda: state)
            first_candidate[:] = first_candidate or [candidate]
            return [candidate]

        rows, best = self._evaluate_candidates(evaluate, limit_counts(requested_counts, dataset.n_rows))
        if not rows:
            raise errors[-1]
        self._finish_search(template, rows, best or first_candidate[0])
        return self

    def _draw_sample(self, dataset: NumericDataset, generator: np.random.Generator) -> tuple[InMemoryDataset, Array]:
        size = self.sample_size or dataset.n_rows
        return draw_importance_sample(dataset, size, min(size, _N_PILOT_ROWS), min(size, _N_PILOT_SEEDS), generator)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_integer("sample_size", self.sample_size, 3, also=[None])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def labels_(self) -> Array:
        return self.best_estimator_.labels_

    @property
    def cluster_centers_(self) -> Array:
        return self.best_estimator_.cluster_centers_

    @property
    def inertia_(self) -> float:
        return self.best_estimator_.inertia_

    @property
    def breaks_(self) -> Array:
        return self.best_estimator_.breaks_

    def fit_predict(self, X: Data, y: Data = None, sample_weight: Data = None) -> Array:
        """Fit, and return the label of each row of X under the best model."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Data, y: Data = None, sample_weight: Data = None) -> Array:
        """Fit, and return the distance from each row of X to each center of the best model."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def get_feature_names_out(self, input_features: Data = None) -> Array:
        """Return the names of the columns of `transform`."""
        return self._get_state().best_estimator.get_feature_names_out(input_features)

    predict = delegate(CenterModel.predict)
    transform = delegate(CenterModel.transform)
    nearest_centers = delegate(CenterModel.nearest_centers)
    score = delegate(CenterModel.score)
    summary = delegate(CenterModel.summary)


def _compute_criteria(
    state: CenterState, dataset: NumericDataset, sample: InMemoryDataset, indices: Array
) -> dict[str, float]:
    """`sample` has the rows `indices` of `dataset`."""
    labels = state.labels if isinstance(dataset, InMemoryDataset) else None
    calinski_harabasz, davies_bouldin = compute_dispersion_indices(dataset, state.centers, labels)
    silhouette = math.nan
    if not math.isnan(calinski_harabasz):
        sample_labels = state.index.assign_labels(sample) if labels is None else labels[indices]
        silhouettes = compute_silhouettes(sample, sample_labels, state.metric, sample.n_rows < dataset.n_rows)
        if (is_defined := ~np.isnan(silhouettes)).any():
            weights = None if sample.weights is None else sample.weights[is_defined]
            silhouette = float(np.average(silhouettes[is_defined], weights=weights))
    return {"silhouette": silhouette, "calinski_harabasz": calinski_harabasz, "davies_bouldin": davies_bouldin}
