"""The MiniBatchKMeans estimator."""

import math
import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from .._base.attributes import FittedAttribute
from .._base.parameters import check_flag, check_integer, check_number, create_generator
from .._base.restarts import select_best_run
from .._data.conversion import convert_dense
from .._data.in_memory import InMemoryDataset
from .._data.partitioned import NumericDataset
from .._data.sampling import RowSampler
from .._kernels import weighted_bincount
from .._serialization import serializable
from .._typing import Data, Floats, Seed
from .._warnings import emit_warning
from ._approximate import ApproximateClustering
from ._base import CenterModel, CenterState
from ._batches import BatchOptions, RunningMeans, draw_batches, run_batches
from ._fit import FitOptions, fit_kmeans, train_quickly
from ._initializer import create_initializer
from ._metric import convert_inertia
from ._nearest import compute_inertia
from ._sample import draw_training_sample
from ._seeding import choose_seeds
from ._stream import has_distant_row, is_unlike_history, recluster_with_history

_SAMPLE_ROWS_PER_CLUSTER = 512


@dataclass(frozen=True, kw_only=True, eq=False)
class MiniBatchState(CenterState):
    center_weights: Floats | None = None  # the weight of the rows in each running mean; None if never trained
    n_steps: int = 0
    n_rows_since_reassignment: int = 0
    stream_seed: int = 0

    shapes: ClassVar = CenterState.shapes | {"center_weights": "k?"}

    def apply_edits(self, edits: dict[str, Any]) -> Self:
        """Each edited center takes the weight of the nearest previous center, so weights follow a permutation."""
        centers = edits.get("cluster_centers")
        if self.center_weights is not None and centers is not None and centers.shape[1:] == (self.n_features_in,):
            replace(self, cluster_centers=centers, center_weights=None).validate()
            edits = edits | {"center_weights": self.center_weights[self.index.assign_labels(convert_dense(centers))]}
        return super().apply_edits(edits)


@serializable
class MiniBatchKMeans(CenterModel[MiniBatchState]):
    """K-means from small random batches, or from a stream through `partial_fit`.

    Parameters
    ----------
    n_clusters : int, default=8
    init : "auto", "k-means++", "hierarchical", "random", array or callable, default="auto"
        "auto" and "hierarchical" train the centers on an importance sample of 512 rows for each cluster, by a short
        local search. For few clusters, or small or sparse data, "auto" runs exact k-means on the sample instead,
        regardless of `max_iter`. If X is not much larger than the sample, that is the whole fit and counts as one
        step. The other values are as for :class:`KMeans`, on `init_size` random rows, and are followed by
        scikit-learn's algorithm.
    max_iter : int, default=100
        The maximum number of rows to assign, as a multiple of the rows of X. With 1, a large codebook gets the
        hierarchical initialization and one pass of local search.
    batch_size : int, default=1024
    verbose : int, default=0
        If not 0, show a progress bar.
    compute_labels : bool, default=True
        Whether to end by finding `labels_` and the exact `inertia_`.
    random_state : int, RandomState or Generator, optional
    tol : float, default=0.0
        If above 0, stop when a batch's squared shifts of the centers sum to at most `tol` times the mean
        variance of the features.
    max_no_improvement : int or None, default=10
        Stop after this many batches in a row that do not lower the smoothed inertia.
    init_size : int, optional
        Unless `init` is "auto" or "hierarchical", the default is three batches, or
        ``3 * n_clusters`` if that would be fewer rows than clusters.
    n_init : int or "auto", default="auto"
        Initializations to compare; only the best is run. "auto" is 3 for "random" or a callable, else 1.
    reassignment_ratio : float, default=0.01
        A center with less than this fraction of the largest cluster's weight moves to a random row. With
        "auto" or "hierarchical" as `init`, any value above 0 instead relocates centers where that lowers the inertia.
    metric : "euclidean" or "cosine", default="euclidean"
    n_threads : int, optional
        The default is the number of physical cores. The result does not depend on it.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
    labels_ : ndarray of shape (n_samples,)
        Only with `compute_labels`.
    inertia_ : float
        Without `compute_labels`, an estimate from the last batches.
    history_ : ndarray of shape (n_steps_,)
        The smoothed estimate of the inertia at each batch of `fit`.
    n_iter_ : int
        The rows that `fit` drew, as a multiple of the rows of X, rounded up.
    n_steps_ : int
        The number of batches.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if X has column names that are strings.

    Examples
    --------
    >>> model = MiniBatchKMeans(2, init=[[0.0], [9.0]]).partial_fit([[0.0], [10.0]]).partial_fit([[2.0], [12.0]])
    >>> model.cluster_centers_.ravel().tolist()
    [1.0, 11.0]
    """

    n_steps_ = FittedAttribute[int]()

    _state_type = MiniBatchState

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "auto",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Seed = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        metric: str = "euclidean",
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.n_threads = n_threads

    def fit(self, X: Data, y: Data = None, sample_weight: Data = None) -> Self:
        """Find the centers.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            Rows are drawn in proportion to it.

        Returns
        -------
        self
        """
        self._check_parameters()
        dataset, zero_row_weight = self._open_training_data(X, sample_weight)
        generator, k = create_generator(self.random_state), self.n_clusters
        stream_seed, batch_size = int(generator.integers(2**63)), min(self.batch_size, dataset.n_rows)
        sampler = RowSampler(dataset)
        if self._trains_on_sample and self.init_size is None:
            sample = draw_training_sample(dataset, k, _SAMPLE_ROWS_PER_CLUSTER, generator)
        else:
            sample = sampler.draw(min(self._count_init_rows(batch_size), max(dataset.n_rows, 3 * k)), generator)
        if self._trains_on_sample:
            trained = self._train_on_sample(sample, generator)
            centers, counts = trained.centers, trained.weights * (sample.n_rows / sample.total_weight)
            history, n_epochs = [trained.inertia], trained.n_epochs * sample.n_rows / dataset.n_rows
        else:
            centers, counts, n_epochs = self._initialize_centers(None, sample, generator), np.zeros(k), 0.0
        n_rows_since_reassignment = 0
        is_trained = self._trains_on_sample and self.init_size is None and sample.n_rows == dataset.n_rows
        if not is_trained or self.max_no_improvement is None:
            means = RunningMeans(sample, centers, counts)
            max_steps = self.max_iter * dataset.n_rows // batch_size
            batches = draw_batches(dataset, sampler, batch_size, max_steps, np.random.default_rng(stream_seed))
            options = BatchOptions(self._get_reassignment_ratio(), self.tol, self.max_no_improvement, self.verbose)
            history = run_batches(means, batches, dataset, generator, options)
            centers, counts = means.centers.values, means.counts.copy()
            n_epochs = len(history) * batch_size / dataset.n_rows
            n_rows_since_reassignment = means.n_rows_since_reassignment
        if not counts.all():
            self._warn_of_duplicates(len({center.tobytes() for center in centers}))
        has_read_all_rows = is_trained and sample.weights is None
        if not self.compute_labels and not has_read_all_rows:  # this pass validates the other rows
            dataset.map_reduce(partial(compute_inertia, centers=centers[:1]), operator.add)
        estimates = convert_inertia(np.array(history), self.metric, zero_row_weight)
        state = MiniBatchState(
            n_features_in=dataset.n_features,
            feature_names_in=dataset.feature_names,
            cluster_centers=centers.astype(dataset.dtype),
            metric=self.metric,
            inertia=float(estimates[-1]),
            history=estimates,
            n_iter=max(1, min(self.max_iter, math.ceil(n_epochs))),
            center_weights=counts,
            n_steps=len(history),
            n_rows_since_reassignment=n_rows_since_reassignment,
            stream_seed=stream_seed,
        )
        self._finish_fit(X, dataset, zero_row_weight, state, generator if self._trains_on_sample else None)
        return self

    def partial_fit(self, X: Data, y: Data = None, sample_weight: Data = None) -> Self:
        """Take one step, with all of X as the batch. The first call also initializes the centers from X.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
            In memory.
        y : ignored
        sample_weight : array of shape (n_samples,), optional

        Returns
        -------
        self
        """
        self._check_parameters()
        state = self._find_state()
        if state is not None and state.metric != self.metric:
            raise ValueError(
                f"partial_fit requires metric={state.metric!r}, as in the fitted model: got {self.metric!r}."
            )
        dataset, zero_row_weight = self._open_training_data(X, sample_weight, state, in_memory=True)
        assert isinstance(dataset, InMemoryDataset)
        state = state or self._initialize_stream(X, dataset)
        dataset.dtype = state.cluster_centers.dtype
        weights = np.zeros(len(state.centers)) if state.center_weights is None else state.center_weights
        means = RunningMeans(dataset, state.centers.copy(), weights, state.n_rows_since_reassignment)
        generator, rows = np.random.default_rng([state.stream_seed, state.n_steps]), dataset.read(0, dataset.n_rows)
        labels = means.assign_labels(rows)
        if (
            self._trains_on_sample
            and self.reassignment_ratio
            and (
                is_unlike_history(labels, dataset.weights, weights)
                or has_distant_row(dataset, labels, state.index, weights)
            )
        ):
            centers, weights = recluster_with_history(dataset, state.centers, weights, generator)
        else:
            means.step(rows, labels, self._get_reassignment_ratio(), generator)
            centers, weights = means.centers.values, means.counts.copy()
        state = replace(
            state,
            cluster_centers=centers.astype(dataset.dtype),
            labels=None,
            center_weights=weights,
            n_steps=state.n_steps + 1,
            n_rows_since_reassignment=means.n_rows_since_reassignment,
        )
        self._finish_fit(X, dataset, zero_row_weight, state)
        return self

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_integer("max_iter", self.max_iter, 1)
        check_integer("batch_size", self.batch_size, 1)
        check_flag("compute_labels", self.compute_labels)
        check_number("tol", self.tol)
        check_integer("max_no_improvement", self.max_no_improvement, 0, also=[None])
        check_integer("init_size", self.init_size, 1, also=[None])
        check_number("reassignment_ratio", self.reassignment_ratio)

    def _count_init_rows(self, batch_size: int) -> int:
        size = self.init_size or 3 * batch_size
        if self.init_size and size < self.n_clusters:
            message = f"init_size={size} should be larger than n_clusters={self.n_clusters}. Using 3 * n_clusters."
            emit_warning(message, RuntimeWarning)
        return size if size >= self.n_clusters else 3 * self.n_clusters

    def _initialize_stream(self, X: Data, dataset: InMemoryDataset) -> MiniBatchState:
        generator, size = (
            create_generator(self.random_state),
            self._count_init_rows(min(self.batch_size, dataset.n_rows)),
        )
        uses_all_rows = dataset.n_rows <= size or (self._trains_on_sample and self.init_size is None)
        sample = dataset if uses_all_rows else RowSampler(dataset).draw(size, generator)
        if self._trains_on_sample:
            centers = self._train_on_sample(sample, generator).centers
        else:
            centers = self._initialize_centers(X if sample is dataset else None, sample, generator)
        return MiniBatchState(
            n_features_in=dataset.n_features,
            feature_names_in=dataset.feature_names,
            cluster_centers=centers.astype(dataset.dtype),
            metric=self.metric,
            stream_seed=int(generator.integers(2**63)),
        )

    def _initialize_centers(self, X: Data, sample: InMemoryDataset, generator: np.random.Generator) -> Floats:
        initialize = create_initializer(self.init, self.n_clusters, X, sample, lambda: sample, generator)
        initialize = initialize or (lambda: choose_seeds(sample, self.n_clusters, generator)[0])
        n_init = self._resolve_n_init(3)
        candidates = (initialize().astype(sample.dtype).astype(np.float64) for _ in range(n_init))
        best = select_best_run(candidates, lambda centers: compute_inertia(sample, centers) if n_init > 1 else 0)
        assert best is not None
        return best

    @property
    def _trains_on_sample(self) -> bool:
        return isinstance(self.init, str) and self.init in ("auto", "hierarchical")

    def _get_reassignment_ratio(self) -> float:
        """After training, a small cluster is there for a reason, so only a center without any rows is reassigned."""
        return min(self.reassignment_ratio, 1e-100) if self._trains_on_sample else self.reassignment_ratio

    def _train_on_sample(self, sample: InMemoryDataset, generator: np.random.Generator) -> ApproximateClustering:
        options = FitOptions(n_init=self._resolve_n_init(3), max_iter=self.max_iter, verbose=self.verbose)
        return train_quickly(sample, self.n_clusters, generator, options, self.init == "hierarchical")

    def _finish_fit(
        self,
        X: Data,
        dataset: NumericDataset,
        zero_row_weight: float,
        state: MiniBatchState,
        generator: np.random.Generator | None = None,
    ) -> None:
        """With `generator`, Lloyd's algorithm fills the clusters that the exact labels leave empty."""
        if not self.compute_labels:
            self._set_state(state)
            return
        labels = np.empty(dataset.n_rows, np.int32) if isinstance(dataset, InMemoryDataset) else None
        inertia = dataset.map_reduce(partial(compute_inertia, centers=state.centers, labels=labels), operator.add)
        k, weights = len(state.centers), dataset.weights if isinstance(dataset, InMemoryDataset) else None
        if generator and labels is not None and not weighted_bincount(labels, weights, k).all():
            filled = fit_kmeans(dataset, k, generator, FitOptions(max_iter=2, refine=False), state.centers.copy)
            labels, inertia = filled.labels, filled.history[-1]
            state = replace(state, cluster_centers=filled.centers.astype(dataset.dtype))
        state = replace(state, labels=labels, inertia=convert_inertia(inertia, self.metric, zero_row_weight))
        self._set_state_with_labels(X, dataset, state)
