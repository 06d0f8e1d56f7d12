"""The NaiveBayes estimator, for tables whose columns have different distribution families."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._base.attributes import ModelAttribute, ReadOnlyAttribute, copy_float_list
from .._base.classifier import Fields, Summarizer
from .._base.features import check_family_parameter, index_families
from .._base.parameters import check_number
from .._data.categories import copy_categories
from .._data.columns import ColumnReader
from .._data.conversion import FLOAT64
from .._data.dataset import Dataset
from .._serialization import serializable
from .._stats.classes import ClassSummary, create_summary
from .._stats.counts import Counts
from .._stats.families.base import Family
from .._stats.families.bernoulli import report_one_based_columns
from .._stats.families.categorical import accumulate_category_counts, estimate_categorical, stack_features
from .._stats.families.gaussian import accumulate_observed_moments, estimate_normals
from .._stats.families.normal import GaussianFamily
from .._stats.families.schema import (
    INFERRED_ADVICE,
    Families,
    Schema,
    expand_to_all_columns,
    find_columns,
    infer_family,
)
from .._stats.moments import Moments
from .._typing import Array, Data, Floats
from ..priors import Beta, Dirichlet, Gamma, NormalInverseGamma
from ._categorical_model import CategoricalModel
from ._mixed_state import NaiveBayesState
from ._posterior import compute_column_posterior, select_columns

_OPTIONAL_FIELDS = ("bernoulli_prob", "lognormal_theta", "lognormal_var", "multinomial_prob")


@serializable
class NaiveBayes(CategoricalModel[NaiveBayesState]):
    """Naive Bayes for a table of mixed columns, with missing values ignored.

    Floats and integers are Gaussian. Strings, categoricals and booleans are categorical. Columns of
    objects are typed by their values. A column that has had no value yet is listed as Gaussian, but is
    ignored and a later batch can still change its family.

    Parameters
    ----------
    families : str or dict, optional
        One of "gaussian", "categorical", "bernoulli", "poisson", "lognormal" and "multinomial" for all columns, or a
        dict from names or indices for the columns to treat otherwise. The multinomial columns are one vector of counts.
    alpha : float, default=1.0
        Added to the count of each category or outcome. A Poisson rate gets a Gamma prior that is worth this
        many events at its column's overall rate.
    class_prior : array of shape (n_classes,), dict or Series, optional
        Fixed class probabilities. A dict or a Series is matched by label.
    class_alpha : float or array of shape (n_classes,), optional
        A Dirichlet prior on the class probabilities. Without it they are the class frequencies.
    var_smoothing, verbose, n_threads
        As for :class:`GaussianNB`.

    Attributes
    ----------
    families_ : dict
        From each column's name or index to its family.
    classes_, class_count_, class_log_prior_ : ndarrays of shape (n_classes,)
    theta_, var_ : ndarrays of shape (n_classes, n_gaussian_columns)
    rates_, bernoulli_prob_, lognormal_theta_, lognormal_var_, multinomial_prob_ : ndarrays
        Likewise, with a column for each column of their family.
    categories_, feature_log_prob_ : lists with an entry for each categorical column
        As for :class:`CategoricalNB`.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> X = [[1.5, "red", 0], [1.7, "red", 1], [3.0, "blue", 7], [3.4, None, 9]]
    >>> model = NaiveBayes({2: "poisson"}).fit(X, ["a", "a", "b", "b"])
    >>> model.families_, model.predict([[None, "blue", 6]]).tolist()
    ({0: 'gaussian', 1: 'categorical', 2: 'poisson'}, ['b'])
    """

    families_ = ReadOnlyAttribute[dict[Any, str]]("Fit with the parameter families instead.")
    theta_ = ModelAttribute[Floats]()
    var_ = ModelAttribute[Floats]()
    rates_ = ModelAttribute[Floats]()
    bernoulli_prob_ = ModelAttribute[Floats]()
    lognormal_theta_ = ModelAttribute[Floats]()
    lognormal_var_ = ModelAttribute[Floats]()
    multinomial_prob_ = ModelAttribute[Floats]()
    categories_ = ModelAttribute[list[Array]](copy_categories)
    feature_log_prob_ = ModelAttribute[list[Floats]](copy_float_list)

    _state_type = NaiveBayesState
    _required_attributes = (
        *("families", "class_count", "class_log_prior"),
        *("theta", "var", "rates", "categories", "feature_log_prob"),
    )

    def __init__(
        self,
        families: str | Mapping[Any, str] | None = None,
        *,
        alpha: float = 1.0,
        class_prior: Data = None,
        class_alpha: Any = None,
        var_smoothing: float | str = "adaptive",
        verbose: int = 0,
        n_threads: int | None = None,
    ) -> None:
        self.families = families
        self.alpha = alpha
        self.class_prior = class_prior
        self.class_alpha = class_alpha
        self.var_smoothing = var_smoothing
        self.verbose = verbose
        self.n_threads = n_threads

    def posterior(self, feature: int | str, label: Any) -> Beta | Dirichlet | Gamma | NormalInverseGamma:
        """Return the posterior of a column's parameters in a class.

        It is a Dirichlet for a categorical column, and over all multinomial columns for one of those. It is a Beta for
        a Bernoulli column, a Gamma for a Poisson one, and a NormalInverseGamma for a Gaussian one or for the logarithm
        of a lognormal one.
        """
        state = self._get_state()
        alpha = self.alpha if state.pseudocount is None else state.pseudocount
        return compute_column_posterior(state, self._get_feature_index(feature), state.get_class_index(label), alpha)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("alpha", self.alpha)
        check_number("var_smoothing", self.var_smoothing, also=["adaptive", "auto"])
        check_family_parameter(self.families)

    def _create_summarizer(self, dataset: Dataset, previous: NaiveBayesState | None) -> Summarizer:
        previous_families = [] if previous is None else previous.column_families
        fixed = index_families(self.families, dataset) | {
            index: family for index, family in enumerate(previous_families) if family
        }
        return partial(_summarize_partition, fixed, self._find_inferred_columns(dataset))

    def _find_inferred_columns(self, dataset: Dataset) -> dict[int, str]:
        return dict.fromkeys(range(dataset.n_features) - index_families(self.families, dataset).keys(), INFERRED_ADVICE)

    def _estimate_fields(self, summary: ClassSummary, dataset: Dataset | None) -> Fields:
        statistics = summary.statistics
        families, moments, counts = statistics.families or [], statistics.get_moments(), statistics.get_counts()
        fields: Fields = dict.fromkeys(("theta", "var", "rates", *_OPTIONAL_FIELDS), moments.mean[:, :0])
        for family in _create_numeric_families(families):
            selected = family.convert_moments(select_columns(moments, family.columns))
            if isinstance(family, GaussianFamily):
                estimates: Sequence[Any] = estimate_normals(selected, statistics, self.var_smoothing, FLOAT64)[:2]
            else:
                prior = family.create_prior(selected, float(self.alpha), 1, np.empty(0))
                estimates = family.to_fields(family.estimate(selected, prior))
            fields |= zip(family.fields, estimates, strict=True)
        return (
            self._estimate_class_fields(summary)
            | fields
            | {
                "pseudocount": float(self.alpha),
                "category_log_prob": estimate_categorical(counts, np.full(len(counts.matrix), float(self.alpha))),
                "has_zero_probabilities": self.alpha == 0,
            }
        )

    def _convert_assigned_attributes(self, values: Fields) -> Fields:
        families = list(values["families"].values())
        logs = stack_features(
            "feature_log_prob_", values["feature_log_prob"], values["categories"], values["classes"].size
        )
        counts = expand_to_all_columns(Counts(np.zeros(logs.shape), values["categories"]), families)
        fields = self._convert_class_attributes(values, counts=counts, families=families)
        fields |= {name: values.get(name) for name in ("theta", "var", "rates", *_OPTIONAL_FIELDS)}
        return fields | {"n_features_in": len(families), "category_log_prob": logs}


def _create_numeric_families(families: Families) -> list[Family[Any, Any]]:
    return Schema([None if name == "categorical" else name for name in families], []).families


def _summarize_partition(fixed: dict[int, str], inferred: dict[int, str], reader: ColumnReader) -> ClassSummary:
    """The moments and the counts span all columns, so that partitions merge even if one has no value in a column."""
    labels, weights = reader.encode_labels("NaiveBayes"), reader.weights
    k, d = len(labels.values), reader.n_features
    families = [infer_family(reader, index, fixed) for index in range(d)]
    moments, counts = Moments(np.zeros((k, d)), np.zeros((k, d)), np.zeros((k, d))), Counts(np.zeros((0, k)), [])
    report_one_based_columns(reader, find_columns(families, "bernoulli"))
    for family in _create_numeric_families(families):
        numbers, indices = replace(family.read_summands(reader), allow_nan=False), family.columns
        observed = accumulate_observed_moments(numbers if weights is None else numbers.with_weights(weights), labels)
        moments.weight_sum[:, indices], moments.mean[:, indices] = observed.weight_sum, observed.mean
        moments.scatter[:, indices] = observed.scatter
    if indices := find_columns(families, "categorical"):
        counts = accumulate_category_counts(reader, indices, labels, inferred)
    counts, observed_weights = expand_to_all_columns(counts, families), moments.weight_sum.sum(axis=0)
    families = [
        family if index in fixed or family == "categorical" or observed_weights[index] else None
        for index, family in enumerate(families)
    ]
    return create_summary(reader, labels, moments=moments, counts=counts, families=families)
