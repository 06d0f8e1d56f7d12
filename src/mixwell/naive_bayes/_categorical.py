"""The CategoricalNB estimator."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from .._base.attributes import ModelAttribute, ReadOnlyAttribute, copy_float_list
from .._base.classifier import Fields, Summarizer, check_distinct
from .._base.parameters import check_integer, make_parameter_error
from .._data.categories import copy_categories, infer_dtype
from .._data.columns import ColumnReader
from .._data.dataset import Dataset
from .._serialization import serializable
from .._stats.classes import ClassSummary, create_summary
from .._stats.counts import Counts
from .._stats.families.categorical import accumulate_category_counts, estimate_categorical, stack_features
from .._stats.families.dirichlet import broadcast_category_alpha, compute_pseudocounts
from .._typing import Array, Data, Floats
from ..priors import Dirichlet
from ._base import COUNTS_ADVICE, create_posterior
from ._categorical_model import CategoricalModel, DeferredState
from ._categorical_state import CategoricalState


@serializable
class CategoricalNB(CategoricalModel[CategoricalState]):
    """Naive Bayes for categorical features: integer codes, strings, booleans or data frame categoricals.

    At prediction, another spelling of a category is that category. A missing value, or one that is not among its
    feature's categories, is ignored for that row.

    Parameters
    ----------
    alpha : float, sequence, dict or Series, default=1.0
        The Dirichlet prior on each feature's probabilities in each class. A sequence has an entry for each feature: a
        number, or one for each of its categories. A dict or a Series is matched by label, at either level.
    min_categories : int or array of shape (n_features,), optional
        The minimum number of codes of each feature that holds codes.
    categories : "auto" or a sequence of values for each feature, default="auto"
        With "auto", integers are codes from 0 to the largest, a categorical has its levels, and any other
        column has the values that were seen.
    force_alpha, fit_prior, class_prior, class_alpha, estimate, verbose, n_threads
        As for :class:`MultinomialNB`. Here the exact predictive equals the posterior mean.

    Attributes
    ----------
    classes_, class_count_, class_log_prior_ : ndarrays of shape (n_classes,)
    categories_ : list of ndarrays
    n_categories_ : ndarray of shape (n_features,)
    category_count_, feature_log_prob_ : lists of ndarrays of shape (n_classes, n_categories)
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> model = CategoricalNB().fit([["red"], ["red"], ["blue"], [None]], ["a", "a", "b", "b"])
    >>> model.categories_[0].tolist(), model.posterior(0, "a").alpha.tolist()
    (['blue', 'red'], [1.0, 3.0])
    """

    categories_ = ModelAttribute[list[Array]](copy_categories)
    feature_log_prob_ = ModelAttribute[list[Floats]](copy_float_list)
    category_count_ = ReadOnlyAttribute[list[Floats]](COUNTS_ADVICE)
    n_categories_ = ReadOnlyAttribute[Array]("Fit with min_categories or categories instead.")

    _state_type = CategoricalState
    _required_attributes = ("class_count", "class_log_prior", "category_count", "feature_log_prob")

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Data = None,
        min_categories: Data = None,
        class_alpha: Any = None,
        estimate: str = "mean",
        categories: Any = "auto",
        verbose: int = 0,
        n_threads: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.force_alpha = force_alpha
        self.fit_prior = fit_prior
        self.class_prior = class_prior
        self.min_categories = min_categories
        self.class_alpha = class_alpha
        self.estimate = estimate
        self.categories = categories
        self.verbose = verbose
        self.n_threads = n_threads

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = tags.input_tags.categorical = tags.input_tags.positive_only = True
        return tags

    def posterior(self, feature: int | str, label: Any) -> Dirichlet:
        """Return the posterior of a feature's probabilities in a class, in the order of its `categories_`."""
        state = self._get_state()
        class_index, feature_index = state.get_class_index(label), self._get_feature_index(feature)
        entries = slice(*state.entry_offsets[feature_index : feature_index + 2])
        counts, logs = state.get_counts().matrix[entries, class_index], state.category_log_prob[entries, class_index]
        return create_posterior(state.compute_posterior(counts, entries, np.exp(logs)), state.categories[feature_index])

    def _create_summarizer(self, dataset: Dataset, previous: CategoricalState | None) -> Summarizer:
        if not np.iterable(self.min_categories):
            check_integer("min_categories", self.min_categories, 1, also=[None])
        min_sizes = np.asarray(0 if self.min_categories is None else self.min_categories)
        if min_sizes.dtype.kind not in "iu":
            raise ValueError(f"'min_categories' should have integral type. Got {min_sizes.dtype} instead.")
        is_compact = isinstance(previous, DeferredState) and dataset.n_rows * dataset.n_features < previous.entry_count
        inferred = self._find_inferred_columns(dataset)
        return partial(_summarize_partition, self._convert_declared_categories(), inferred, min_sizes, is_compact)

    def _find_inferred_columns(self, dataset: Dataset) -> dict[int, str]:
        advice = "pass categories=, or make the column a categorical"
        return {} if self._has_declared_categories() else dict.fromkeys(range(dataset.n_features), advice)

    def _has_declared_categories(self) -> bool:
        return not isinstance(self.categories, str)

    def _can_defer(self) -> bool:
        """An alpha for each category can only be validated against the merged categories."""
        entries = self.alpha.values() if isinstance(self.alpha, Mapping) else self.alpha
        return not self._has_declared_categories() and not (np.iterable(entries) and any(map(np.iterable, entries)))

    def _convert_declared_categories(self) -> list[Array] | None:
        if isinstance(self.categories, str) and self.categories == "auto":
            return None
        if not np.iterable(self.categories) or any(
            isinstance(values, str) or not np.iterable(values) for values in self.categories
        ):
            raise make_parameter_error("categories", self.categories, "a sequence of values for each feature", ["auto"])
        declared = [infer_dtype(np.array(list(values), object)) for values in self.categories]
        for index, values in enumerate(declared):
            check_distinct(f"The categories of feature {index}", values)
        return declared

    def _estimate_fields(self, summary: ClassSummary, dataset: Dataset | None) -> Fields:
        counts = summary.statistics.get_counts()
        alphas = self._clip_alphas(broadcast_category_alpha(self.alpha, counts.get_categories(), summary.feature_names))
        logs = estimate_categorical(counts, compute_pseudocounts(alphas, self.estimate))
        return self._estimate_class_fields(summary) | {
            "alpha": alphas,
            "category_log_prob": logs,
            "has_zero_probabilities": bool(logs.min(initial=0) == -np.inf),
        }

    def _convert_assigned_attributes(self, values: Fields) -> Fields:
        logs, n_classes = values["feature_log_prob"], values["classes"].size
        categories = values.get("categories") or [np.arange(each.shape[-1]) for each in logs]
        counts = Counts(stack_features("category_count_", values["category_count"], categories, n_classes), categories)
        return self._convert_class_attributes(values, counts=counts) | {
            "n_features_in": len(categories),
            "alpha": self._clip_alphas(
                broadcast_category_alpha(self.alpha, categories, values.get("feature_names_in"))
            ),
            "category_log_prob": stack_features("feature_log_prob_", logs, categories, n_classes),
        }


def _summarize_partition(
    declared: list[Array] | None, inferred: dict[int, str], min_sizes: Array, is_compact: bool, reader: ColumnReader
) -> ClassSummary:
    d = reader.n_features
    if min_sizes.shape not in ((), (d,)):
        raise ValueError(
            f"'min_categories' should have shape ({d},) when an array-like is provided. Got {min_sizes.shape}."
        )
    if declared is not None and len(declared) != d:
        raise ValueError(f"categories has {len(declared)} entries, but X has {d} features.")
    labels = reader.encode_labels("CategoricalNB")
    sizes = None if declared else np.full(d, min_sizes)
    counts = accumulate_category_counts(reader, range(d), labels, inferred, declared, sizes, is_compact)
    return create_summary(reader, labels, counts=counts)
