"""The method `summary` of every clustering model, and the pass over the rows that it takes."""

from functools import partial
from typing import Any, ClassVar

import numpy as np

from .._base.estimator import Estimator
from .._base.state import FittedState
from .._data.categories import EncodedColumn
from .._data.in_memory import InMemoryDataset
from .._data.memory import check_memory
from .._kernels import weighted_bincount
from .._parallel.executor import Block, BlockExecutor
from .._stats.families.categorical import accumulate_category_counts
from .._stats.families.gaussian import accumulate_observed_moments
from .._stats.moments import Moments
from .._typing import Array, Data, Floats
from .result import ClusterStatistics, Summary, create_summary

_BYTES_PER_ENTRY = 200  # of `Summary.features`, with the temporary arrays


class ClusteringModel[State: FittedState](Estimator[State]):
    """What `summary` and the plots need of k-means or a mixture. A cluster's index refers to `_list_clusters`."""

    _certainty_definition: ClassVar[str] = "the mean probability of the assigned cluster"

    def summary(self, X: Data, sample_weight: Data = None) -> Summary:
        """Describe the rows of X that `predict` assigns to each cluster. It takes one pass.

        For :class:`BalancedKMeans` on its training data, the clusters are those of `labels_`.

        Parameters
        ----------
        X : any data that the model predicts on
        sample_weight : array of shape (n_samples,), optional
            A weight of 2 counts a row twice.

        Returns
        -------
        Summary
        """
        model = self._copy_for_partitions()
        state, clusters, categories = model._get_state(), model._list_clusters(), model._get_categories()
        dataset = self._open_dataset(X, None, sample_weight, state)
        n_entries = len(clusters) * (state.n_features_in + sum(map(len, categories.values())))
        check_memory(_BYTES_PER_ENTRY * n_entries, f"A summary of {n_entries:,} means", "Use fewer features.")
        task = partial(_summarize_partition, model, self._find_training_assignment(dataset))
        statistics = dataset.map_reduce(task, ClusterStatistics.merge)
        names = dataset.feature_names if state.feature_names_in is None else state.feature_names_in
        return create_summary(type(self).__name__, self._certainty_definition, clusters, names, categories, statistics)

    def _list_clusters(self) -> Array:
        """Return the labels that `predict` can give, in the order of the columns of `predict_proba`."""
        raise NotImplementedError

    def _assign_clusters(self, dataset: Any) -> tuple[Array, Floats]:
        """Return the int32 cluster index of each row of a local data set, and its certainty from 0 to 1."""
        raise NotImplementedError

    def _find_training_assignment(self, dataset: Any) -> Array | None:
        """Return the fit's cluster indices if `dataset` is its data and they may differ from `_assign_clusters`."""
        return None

    def _get_categories(self) -> dict[int, Array]:
        """Return the categories of each categorical column, by its index."""
        return {}


def assign_most_probable(model: Any, dataset: InMemoryDataset, cycles_per_row: float) -> tuple[Array, Floats]:
    """Implement `_assign_clusters` by `predict_proba` on tiles of rows, which needs no n x k array."""
    model, width = model._copy_without_feature_names(), len(model._list_clusters()) + int(dataset.values_per_row)
    model.n_threads, dataset = 1, dataset.with_nan_allowed() if model._allow_nan else dataset
    indices, certainties = np.empty(dataset.n_rows, np.int32), np.empty(dataset.n_rows)

    def assign_block(block: Block) -> None:
        for start, stop in block.iter_tiles(width, min_rows=512):
            probabilities = model.predict_proba(dataset.extract(np.arange(start, stop)))
            indices[start:stop], certainties[start:stop] = select_most_probable(probabilities)

    BlockExecutor(dataset, cycles_per_row).map(assign_block)
    return indices, certainties


def select_most_probable(probabilities: Array) -> tuple[Array, Floats]:
    indices = probabilities.argmax(axis=1)
    return indices.astype(np.int32), probabilities[np.arange(len(indices)), indices]


def _summarize_partition(model: ClusteringModel[Any], assignment: Array | None, dataset: Any) -> ClusterStatistics:
    clusters, categories, weights = model._list_clusters(), model._get_categories(), dataset.weights
    indices, certainties = model._assign_clusters(dataset)
    if assignment is not None:
        indices, certainties = assignment, certainties * (assignment == indices)
    labels, k = EncodedColumn(clusters, indices), len(clusters)
    moments, counts = Moments(np.zeros((k, 0)), np.zeros((k, 0)), np.zeros((k, 0))), np.zeros((0, k))
    if isinstance(dataset, InMemoryDataset):
        moments = accumulate_observed_moments(dataset, labels)
    elif numeric_columns := [index for index in range(dataset.n_features) if index not in categories]:
        numbers = dataset.read_numbers(numeric_columns)
        moments = accumulate_observed_moments(numbers if weights is None else numbers.with_weights(weights), labels)
    if categories:
        counts = accumulate_category_counts(dataset, [*categories], labels, {}, [*categories.values()]).matrix
    certainty_sum = weighted_bincount(indices, certainties if weights is None else certainties * weights, k)
    return ClusterStatistics(weighted_bincount(indices, weights, k), certainty_sum, moments, counts)
