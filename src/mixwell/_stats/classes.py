"""A classifier's sufficient statistics. Each partition finds its own classes, and merging takes their union."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._data.categories import EncodedColumn, check_classes, get_indexer, union_categories
from .._data.dataset import LocalDataset
from .._data.in_memory import InMemoryDataset
from .._data.lookup import make_unknown_labels_error
from .._kernels import Scatter, weighted_bincount
from .._typing import Array, Floats
from .counts import Counts
from .covariance.types import COVARIANCE_TYPES
from .families.schema import Families, merge_families
from .moments import Moments, accumulate_moments, reindex_with_zeros

_WEIGHT_BATCH_ROWS = 1 << 16
_MAX_FREQUENCY_WEIGHT = 2.0**53  # every larger float64 is an integer


@dataclass(frozen=True, slots=True, kw_only=True)
class ClassStatistics:
    """Statistics by class index. The labels are kept separately, so renaming a class does not affect them."""

    weight_sum: Floats  # k
    is_float32: bool = False  # whether the first batch was, which sets the dtype of the fitted attributes
    moments: Moments | None = None
    counts: Counts | None = None
    # Replaces the pooled scatter R.T @ R if there are fewer rows than features. `moments` are then per feature.
    scatter_root: Floats | None = None
    families: Families | None = None
    # With `moments`: the Euclidean norm of each class's weights, or None if all weights are 1.
    weight_norm: Floats | None = None
    has_frequency_weights: bool = True  # whether every weight is an integer, and so may be a number of rows

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.is_float32 else np.float64)

    def get_moments(self) -> Moments:
        assert self.moments is not None
        return self.moments

    def get_counts(self) -> Counts:
        assert self.counts is not None
        return self.counts

    def compute_weight_norm(self) -> Floats:
        return np.sqrt(self.weight_sum) if self.weight_norm is None else self.weight_norm

    def count_effective_rows(self) -> Floats:
        """Frequency weights count rows. Other weights have no scale, so they give Kish's effective sample size."""
        if self.has_frequency_weights:
            return self.weight_sum
        norm = self.compute_weight_norm()
        return np.divide(self.weight_sum, norm, out=np.sign(self.weight_sum), where=norm > 0) ** 2

    def expand_scatter_root(self) -> ClassStatistics:
        """Return equivalent statistics with a full pooled scatter, which can be merged."""
        if (root := self.scatter_root) is None:
            return self
        COVARIANCE_TYPES["tied"].check_memory(len(self.weight_sum), root.shape[1], "Use fit, or fewer features.")
        moments = replace(self.get_moments(), scatter=(root.T @ root)[None], pooled=True)
        return replace(self, moments=moments, scatter_root=None)


@dataclass(frozen=True, slots=True)
class ClassSummary:
    """The result of a pass over labeled rows: the statistics, and what their axes refer to."""

    classes: Array
    n_features: int
    feature_names: Array | None
    statistics: ClassStatistics

    def expand_scatter_root(self) -> ClassSummary:
        statistics = self.statistics.expand_scatter_root()
        return self if statistics is self.statistics else replace(self, statistics=statistics)

    def reindex(self, classes: Array) -> ClassSummary:
        """Return the summary over `classes`, a superset of `self.classes`. The added classes are empty."""
        statistics = self.statistics
        if classes is not self.classes and not np.array_equal(classes, self.classes):
            indexer, n_classes = get_indexer(classes, self.classes), len(classes)
            if indexer.min() < 0:
                raise make_unknown_labels_error(self.classes[indexer < 0], classes)
            norm = statistics.weight_norm
            statistics = replace(
                statistics,
                weight_sum=reindex_with_zeros(statistics.weight_sum, indexer, n_classes),
                weight_norm=None if norm is None else reindex_with_zeros(norm, indexer, n_classes),
                moments=statistics.moments and statistics.moments.reindex(indexer, n_classes),
                counts=statistics.counts and statistics.counts.reindex(indexer, n_classes),
            )
        return ClassSummary(classes, self.n_features, self.feature_names, statistics)

    def merge(self, other: ClassSummary) -> ClassSummary:
        classes = self.classes
        if classes is not other.classes and not np.array_equal(classes, other.classes):
            check_classes(classes := union_categories(classes, other.classes))
        left, right = self.reindex(classes).statistics, other.reindex(classes).statistics
        has_weights = left.weight_norm is not None or right.weight_norm is not None
        statistics = ClassStatistics(
            weight_sum=left.weight_sum + right.weight_sum,
            weight_norm=np.hypot(left.compute_weight_norm(), right.compute_weight_norm()) if has_weights else None,
            has_frequency_weights=left.has_frequency_weights and right.has_frequency_weights,
            is_float32=left.is_float32,
            moments=left.moments and left.moments.merge(right.get_moments()),
            counts=left.counts and left.counts.merge(right.get_counts()),
            families=left.families
            and right.families
            and merge_families(left.families, right.families, self.feature_names),
        )
        return ClassSummary(classes, self.n_features, self.feature_names, statistics)


def create_summary(dataset: LocalDataset, labels: EncodedColumn, **fields: Any) -> ClassSummary:
    """`fields` are those of `ClassStatistics` that the classifier needs besides the class weights."""
    weight_sum = weighted_bincount(labels.codes, dataset.weights, len(labels.values))
    if dataset.weights is not None and "moments" in fields:
        fields |= _summarize_weights(dataset.weights, labels.codes, weight_sum)
    statistics = ClassStatistics(weight_sum=weight_sum, is_float32=dataset.dtype == np.float32, **fields)
    return ClassSummary(labels.values, dataset.n_features, dataset.feature_names, statistics)


def _summarize_weights(weights: Floats, codes: Array, weight_sum: Floats) -> dict[str, Any]:
    scale, squares, is_frequency = float(weight_sum.max()) or 1.0, np.zeros(len(weight_sum)), True
    for start in range(0, len(weights), _WEIGHT_BATCH_ROWS):
        batch = weights[(rows := slice(start, start + _WEIGHT_BATCH_ROWS))]
        squares += weighted_bincount(codes[rows], np.square(batch / scale), len(squares))
        is_frequency = is_frequency and bool((np.rint(batch) == batch).all() and batch.max() < _MAX_FREQUENCY_WEIGHT)
    return {"weight_norm": scale * np.sqrt(squares), "has_frequency_weights": is_frequency}


def accumulate_class_moments(dataset: InMemoryDataset, labels: EncodedColumn, scatter: Scatter) -> Moments:
    """To avoid cancellation, each class is summed about one of its own rows, from an evenly spaced sample."""
    k = len(labels.values)
    sampled = np.arange(0, dataset.n_rows, 1 + dataset.n_rows // (1024 + 32 * k) // 2 * 2)[::-1]
    if dataset.weights is not None:
        sampled = sampled[dataset.weights[sampled] > 0]
    reference_rows = np.full(k, sampled[-1] if len(sampled) else 0)
    reference_rows[labels.codes[sampled]] = sampled
    return accumulate_moments(dataset, labels.codes, dataset.take(reference_rows), scatter)


def estimate_class_means(moments: Moments) -> Floats:
    """A class with no values in a column gets that column's overall mean, or 0 if the column has none."""
    if moments.weight_sum.all():
        return moments.mean
    overall = replace(moments, scatter=moments.scatter_diagonal).merge_groups()
    overall_mean = np.where(overall.column_weight_sum > 0, overall.mean, 0)
    return np.where(moments.column_weight_sum > 0, moments.mean, overall_mean)
