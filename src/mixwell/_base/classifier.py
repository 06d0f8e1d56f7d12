"""The base of the classifiers. A fit is one pass for statistics by class, and an estimate from those."""

import operator
from collections.abc import Callable, Hashable, Iterator, Set
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import ClassifierMixin

from .._data.categories import check_classes, encode_labels, encode_values, get_indexer, to_object_array
from .._data.conversion import check_max_weight
from .._data.dataset import Dataset, LocalDataset
from .._data.lookup import CategoryIndex, check_class_spellings
from .._data.memory import check_memory
from .._data.spelling import quote_value, quote_values
from .._kernels import Output
from .._stats.classes import ClassStatistics, ClassSummary
from .._stats.gaussians import compute_log
from .._typing import Array, Data, Floats
from .attributes import ModelAttribute
from .estimator import Estimator, row_wise
from .progress import track_progress
from .state import FittedState

_BYTES_PER_LABEL = 64  # while labels are encoded
_STATISTICS_COPIES = 4  # the statistics of the batch and of all rows, the parameters and a temporary array

type Summarizer = Callable[[Any], ClassSummary]
type Fields = dict[str, Any]  # of a state, or fitted attributes by their names without the trailing underscore


@dataclass(frozen=True, kw_only=True, eq=False)
class ClassifierState(FittedState):
    classes: Array
    statistics: ClassStatistics | None = None  # None or incomplete if the attributes were assigned without a fit

    shapes: ClassVar = {"classes": "k", "statistics.weight_sum": "k?", "statistics.moments.mean": "kd?"}

    @property
    def class_count(self) -> Floats | None:
        return None if self.statistics is None else self.statistics.weight_sum

    @property
    def is_resumable(self) -> bool:
        """Whether it has the statistics that `partial_fit` adds to."""
        return self.statistics is not None and self.statistics.moments is not None

    def score(self, dataset: Any, output: Output) -> Array:
        """Return `output` for each row of a local data set."""
        raise NotImplementedError

    @cached_property
    def class_lookup(self) -> CategoryIndex:
        return CategoryIndex(self.classes)

    def get_class_index(self, label: Any) -> int:
        if not isinstance(label, Hashable) or (index := self.class_lookup.find(to_object_array([label]))[0]) < 0:
            raise ValueError(f"There is no class {quote_value(label)}. The classes are {quote_values(self.classes)}.")
        return int(index)

    def compute_log_priors(self, priors: Array) -> Floats:
        """A class without training rows has no estimate, so it gets the prior 0."""
        has_rows = True if self.statistics is None else self.statistics.weight_sum > 0
        return compute_log(np.asarray(priors, np.float64) * has_rows)

    def apply_edits(self, edits: Fields) -> Self:
        if (classes := edits.get("classes")) is not None and classes.ndim == 1:
            check_classes(classes)
            check_distinct("classes_", classes)
        return replace(self, **edits)

    def strip_for_prediction(self) -> Self:
        if self.statistics is None:
            return self
        return replace(self, statistics=ClassStatistics(weight_sum=self.statistics.weight_sum))


class ClassPredictor[State: ClassifierState](ClassifierMixin, Estimator[State]):  # type: ignore[misc]
    """What a fitted classifier can do, however it was estimated."""

    classes_ = ModelAttribute[Array](np.array)

    @row_wise
    def predict(self, X: Data) -> Array:
        """Return the most probable class of each row.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """
        state = self._get_state()
        codes = state.score(self._convert_rows(X, state), Output.LABELS)
        check_memory(len(codes) * state.classes.itemsize, "The predicted labels", "Pass fewer rows at a time.")
        return state.classes.take(codes)

    @row_wise
    def predict_proba(self, X: Data) -> Array:
        """Return the probability of each class, given each row.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        state = self._get_state()
        return state.score(self._convert_rows(X, state), Output.PROBABILITIES)

    @row_wise
    def predict_log_proba(self, X: Data) -> Array:
        """Return the log of `predict_proba`, which stays accurate where that underflows."""
        state = self._get_state()
        return state.score(self._convert_rows(X, state), Output.LOG_PROBABILITIES)

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """Return the accuracy: the weighted fraction of rows whose class is predicted correctly."""
        state = self._get_state()
        dataset = self._open_dataset(X, y, sample_weight, state)
        state = state if isinstance(dataset, LocalDataset) else state.strip_for_prediction()
        correct, total = dataset.map_reduce(partial(_count_correct, state, type(self).__name__), operator.add)
        check_max_weight(min(total, 1))
        return float(correct / total)


class Classifier[State: ClassifierState](ClassPredictor[State]):
    """A classifier that is estimated from sufficient statistics."""

    # What a user must assign, besides `classes_`, for an estimator to predict without a fit.
    _required_attributes: ClassVar[tuple[str, ...]]

    def _create_summarizer(self, dataset: Dataset, previous: State | None) -> Summarizer:
        """Return a picklable function that summarizes one partition. `previous` is the state being resumed."""
        raise NotImplementedError

    def _estimate_fields(self, summary: ClassSummary, dataset: Dataset | None) -> Fields:
        """Return the state's model parameters. `dataset` holds the summarized rows, or is None in `partial_fit`."""
        raise NotImplementedError

    def _convert_assigned_attributes(self, values: Fields) -> Fields:
        """Return the state's fields, with `n_features_in`, from attributes that were assigned without a fit."""
        raise NotImplementedError

    def _check_partial_fit(self, previous: State | None) -> None:
        """Raise for parameters whose estimate needs more than the statistics."""

    def _check_summary(self, summary: ClassSummary, dataset: Dataset, previous: State | None) -> None:
        """Report what only the merged partitions and batches show."""
        if previous is None:
            check_class_spellings("y", summary.classes)

    def _find_resumed_state(self) -> State | None:
        """Return the state that `partial_fit` adds a batch to."""
        return self._find_state()

    def _create_state(self, values: Fields) -> State | None:
        if not values.keys() >= {"classes", *self._required_attributes}:
            return None
        fields = self._convert_assigned_attributes(values)
        fields |= {name: values[name] for name in ("classes", "n_features_in", "feature_names_in") if name in values}
        return cast(State, self._state_type(**fields))

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Estimate the model.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
            A weight of 2 counts a row twice.

        Returns
        -------
        self
        """
        self._check_parameters()
        dataset = self._open_dataset(X, y, sample_weight)
        summary = self._summarize_dataset(dataset, None)
        self._check_summary(summary, dataset, None)
        self._set_state(self._estimate_state(summary, dataset))
        return self

    def partial_fit(self, X: Data, y: Data, classes: Data = None, sample_weight: Data = None) -> Self:
        """Add a batch of rows. The result is that of one `fit` on all rows so far.

        The model is estimated again from the statistics of all rows, which replaces any edited parameters. Renamed
        classes and categories keep their new names.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        classes : array of shape (n_classes,)
            All classes that any batch may have. It is required on the first call.
        sample_weight : array of shape (n_samples,), optional

        Returns
        -------
        self
        """
        self._check_parameters()
        previous = self._find_resumed_state()
        if previous is not None and not previous.is_resumable:
            raise ValueError(
                "partial_fit needs the statistics of an earlier fit, but this model's attributes were assigned. "
                "Use fit, or partial_fit on a clone."
            )
        self._check_partial_fit(previous)
        classes = self._resolve_classes(classes, previous)
        dataset = self._open_dataset(X, y, sample_weight, previous)
        self._set_state(self._add_batch(dataset, classes, previous))
        return self

    def _add_batch(self, dataset: Dataset, classes: Array, previous: State | None) -> State:
        summary = self._summarize_batch(dataset, classes, previous)
        if previous is not None and previous.statistics is not None:
            statistics = previous.statistics.expand_scatter_root()
            summary = replace(summary, feature_names=previous.feature_names_in, statistics=statistics).merge(summary)
        self._check_summary(summary, dataset, previous)
        return self._estimate_state(summary, None)

    def _summarize_batch(self, dataset: Dataset, classes: Array, previous: State | None) -> ClassSummary:
        summary = self._summarize_dataset(dataset, previous).expand_scatter_root()
        if previous is None:
            subject = f"A model of {len(classes):,} classes and {summary.n_features:,} features"
            n_bytes = _STATISTICS_COPIES * len(classes) * _compute_bytes_per_class(summary.statistics)
            check_memory(n_bytes, subject, "Pass fewer classes, or use fewer features.")
        return summary.reindex(classes)

    def _resolve_classes(self, classes: Data, previous: State | None) -> Array:
        if classes is None:
            if previous is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            return previous.classes
        classes = list(classes) if isinstance(classes, Set | Iterator) else classes
        check_memory(_BYTES_PER_LABEL * len(classes), f"A list of {len(classes):,} classes", "Pass fewer classes.")
        classes = encode_labels(classes, len(classes), type(self).__name__).values
        if previous is None or np.array_equal(classes, previous.classes):
            return classes
        if len(classes) != len(previous.classes) or get_indexer(classes, previous.classes).min() < 0:
            raise ValueError(
                f"`classes={classes!r}` is not the same as on last call to partial_fit, was: {previous.classes!r}"
            )
        return previous.classes  # renamed classes need not be sorted

    def _summarize_dataset(self, dataset: Dataset, previous: State | None) -> ClassSummary:
        with track_progress(self.verbose, type(self).__name__, "weight of rows") as report:
            summary = dataset.map_reduce(self._create_summarizer(dataset, previous), ClassSummary.merge)
            if self.verbose:
                report(summary.statistics.weight_sum.sum())
        return summary

    def _estimate_state(self, summary: ClassSummary, dataset: Dataset | None) -> State:
        if not summary.statistics.weight_sum.any():
            check_max_weight(0)
        state_type: Callable[..., Any] = self._state_type
        state: State = state_type(
            n_features_in=summary.n_features,
            feature_names_in=summary.feature_names,
            classes=summary.classes,
            statistics=summary.statistics,
            **self._estimate_fields(summary, dataset),
        )
        return state


def _count_correct(state: ClassifierState, estimator_name: str, dataset: LocalDataset) -> Floats:
    """Return the weight of the correctly classified rows, and that of all rows."""
    predicted = state.score(dataset, Output.LABELS)
    labels, weights = dataset.encode_labels(estimator_name), dataset.weights
    is_correct = state.class_lookup.remap_codes(labels, "y") == predicted
    if weights is None:
        return np.array([np.count_nonzero(is_correct), len(is_correct)], float)
    return np.array([weights.sum(where=is_correct), weights.sum()])


def _compute_bytes_per_class(statistics: ClassStatistics) -> float:
    n_bytes = statistics.weight_sum.nbytes + (0 if statistics.counts is None else statistics.counts.matrix.nbytes)
    if (moments := statistics.moments) is not None:
        n_bytes += moments.weight_sum.nbytes + moments.mean.nbytes + (0 if moments.pooled else moments.scatter.nbytes)
    return n_bytes / len(statistics.weight_sum)


def check_finite_attributes(**attributes: Array | None) -> None:
    for name, values in attributes.items():
        if values is not None and not np.isfinite(values).all():
            raise ValueError(f"{name} must be finite.")


def check_log_attributes(**attributes: Array) -> None:
    """A log may be -inf, for a probability of 0."""
    for name, values in attributes.items():
        if values.max(initial=0) == np.inf:
            raise ValueError(f"{name} must not contain +inf.")


def check_distinct(name: str, values: Array) -> None:
    if len(encode_values(values).values) < len(values):
        raise ValueError(f"{name} must not include a missing value, or one value twice.")


def get_last_axis_size(values: Array) -> int:
    """A scalar gives 0, so that the state's validation reports its shape."""
    return values.shape[-1] if values.ndim else 0
