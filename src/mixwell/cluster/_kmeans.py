"""The KMeans estimator."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from .._base.parameters import check_flag, check_integer, check_number, check_option, create_generator
from .._serialization import serializable
from .._typing import Data, Seed
from ._approximate import is_annealing_faster
from ._base import CenterModel, CenterState
from ._fit import FitOptions, fit_kmeans, fit_kmeans_by_annealing
from ._initializer import create_initializer
from ._metric import convert_inertia
from ._sample import draw_initialization_sample
from ._univariate import fit_univariate

_MIN_ANNEALED_CLUSTERS = 128


@serializable
class KMeans(CenterModel[CenterState]):
    """K-means clustering. The labels and the inertia are always exact for the returned centers.

    Parameters
    ----------
    n_clusters : int, default=8
    init : "auto", "k-means++", "hierarchical", "random", array or callable, default="auto"
        "auto" is "hierarchical" where `algorithm` chooses local search, and otherwise "k-means++". "hierarchical"
        clusters within about ``sqrt(n_clusters)`` coarse clusters. An array has shape (n_clusters, n_features). A
        callable is given X, `n_clusters` and `random_state`, and returns centers.
    n_init : int or "auto", default="auto"
        The number of runs; the one with the lowest inertia is kept. "auto" is 10 for "random" or a callable, else 1.
    max_iter : int, default=300
        The limit on Lloyd iterations.
    tol : float or "auto", default="auto"
        Lloyd's algorithm stops when the squared shifts of the centers sum to at most `tol` times the mean variance
        of the features, or when no label changes. "auto" is 1e-4, with a variance that extreme rows do not inflate.
        After local search, Lloyd's algorithm runs only if `tol` is a number.
    verbose : int, default=0
        If not 0, show a progress bar.
    random_state : int, RandomState or Generator, optional
    copy_x : bool, default=True
        Accepted as in scikit-learn. X is never changed.
    algorithm : "auto", "lloyd" or "elkan", default="auto"
        With ``init="auto"``, "auto" trains 128 or more clusters of large, dense data by annealed local search, which
        is faster and finds a better optimum. On one column it finds the global optimum, with sorted centers. In all
        other cases, and with "lloyd" or "elkan", a fit is exact Lloyd's algorithm, with shortcuts that never change
        a label.
    metric : "euclidean" or "cosine", default="euclidean"
        With "cosine", centers have unit length, and distances and inertia are 1 - cos. A row of zeros
        gets label 0, is at distance 1 from every center and moves none.
    refine : "auto", True or False, default="auto"
        After a run has converged, relocate misplaced centers and keep only improvements. "auto" does so
        for runs started by k-means++.
    n_threads : int, optional
        The default is the number of physical cores. The result does not depend on it.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
    breaks_ : ndarray of shape (n_clusters - 1,)
        Only for one column: the increasing thresholds between neighboring clusters.
    labels_ : ndarray of shape (n_samples,)
        Always equal to ``predict(X)``.
    inertia_ : float
        The weighted sum of squared distances to the nearest center.
    history_ : ndarray of shape (n_iter_,)
        The inertia after each iteration. A round of refinement that is kept counts as one, and so does local search.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if X has column names that are strings.

    Examples
    --------
    >>> model = KMeans(2, random_state=0).fit([[0, 0], [0, 2], [10, 0], [10, 2]])
    >>> sorted(model.cluster_centers_.tolist()), model.inertia_
    ([[0.0, 1.0], [10.0, 1.0]], 4.0)
    """

    _state_type = CenterState

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "auto",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float | str = "auto",
        verbose: int = 0,
        random_state: Seed = None,
        copy_x: bool = True,
        algorithm: str = "auto",
        metric: str = "euclidean",
        refine: bool | str = "auto",
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.refine = refine
        self.n_threads = n_threads

    def fit(self, X: Data, y: Data = None, sample_weight: Data = None) -> Self:
        """Find the centers.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
            A numeric Series is one column.
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            A weight of 2 counts a row twice, and a row of weight 0 has no influence.

        Returns
        -------
        self
        """
        self._check_parameters()
        generator, k = create_generator(self.random_state), self.n_clusters
        dataset, zero_row_weight = self._open_training_data(X, sample_weight)
        options = FitOptions(self._resolve_n_init(10), self.max_iter, self.tol, verbose=self.verbose)
        if self._is_automatic and dataset.n_features == 1 and self.metric == "euclidean":
            result = fit_univariate(dataset, k, generator, options)
        elif self._is_automatic and is_annealing_faster(dataset, k, _MIN_ANNEALED_CLUSTERS):
            options = replace(options, refine=self.refine != "auto" and bool(self.refine))
            result = fit_kmeans_by_annealing(dataset, k, generator, options)
        else:
            initialize = create_initializer(
                self.init, k, X, dataset, lambda: draw_initialization_sample(dataset, k, generator)[0], generator
            )
            options = replace(options, refine=initialize is None if self.refine == "auto" else bool(self.refine))
            result = fit_kmeans(dataset, k, generator, options, initialize)
        self._warn_of_duplicates(k - result.n_empty)
        history = convert_inertia(np.array(result.history), self.metric, zero_row_weight)
        state = CenterState(
            n_features_in=dataset.n_features,
            feature_names_in=dataset.feature_names,
            cluster_centers=result.centers.astype(dataset.dtype, copy=False),
            metric=self.metric,
            labels=result.labels,
            inertia=float(history[-1]),
            history=history,
            n_iter=len(history),
        )
        self._set_state_with_labels(X, dataset, state)
        return self

    @property
    def _is_automatic(self) -> bool:
        return self.algorithm == "auto" and isinstance(self.init, str) and self.init == "auto"

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_integer("max_iter", self.max_iter, 1)
        check_number("tol", self.tol, also=["auto"])
        check_flag("copy_x", self.copy_x)
        check_option("algorithm", self.algorithm, ("auto", "lloyd", "elkan"))
        check_flag("refine", self.refine, also=["auto"])


def k_means(
    X: Data, n_clusters: int, *, sample_weight: Data = None, return_n_iter: bool = False, **parameters: Any
) -> tuple[Any, ...]:
    """Run k-means as a function.

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (n_samples, n_features)
    n_clusters : int
    sample_weight : array of shape (n_samples,), optional
    return_n_iter : bool, default=False
    **parameters
        Those of :class:`KMeans`.

    Returns
    -------
    centers, labels, inertia
        Followed by the number of iterations if `return_n_iter` is true.
    """
    model = KMeans(n_clusters, **parameters).fit(X, sample_weight=sample_weight)
    return (model.cluster_centers_, model.labels_, model.inertia_, model.n_iter_)[: 4 if return_n_iter else 3]
