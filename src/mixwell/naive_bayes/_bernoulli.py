"""The BernoulliNB estimator."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from .._base.classifier import Fields
from .._base.parameters import check_number
from .._data.dataset import Dataset
from .._data.in_memory import InMemoryDataset
from .._kernels import Output
from .._serialization import serializable
from .._stats.classes import ClassSummary
from .._stats.counts import create_features
from .._stats.families.bernoulli import compute_log_odds, create_exclusion, estimate_bernoulli
from .._stats.families.dirichlet import compute_pseudocounts
from .._stats.gaussians import compute_log
from .._stats.linear import LinearFunction, create_linear_term, score_terms
from .._typing import Array, Data, Floats
from ..priors import Beta
from ._base import CountModel, CountState


def _derive_odds_fields(feature_log_prob: Array) -> Fields:
    if feature_log_prob.ndim != 2 or not (feature_log_prob <= 0).all():
        raise ValueError("feature_log_prob_ must have shape (n_classes, n_features), and values of at most 0.")
    log_present = np.ascontiguousarray(feature_log_prob.T, np.float64)
    log_absent = compute_log(-np.expm1(log_present))
    has_zeros = bool(np.isneginf(log_present).any() or np.isneginf(log_absent).any())
    log_odds, log_all_absent = compute_log_odds(log_present, log_absent, has_zeros)
    return {"log_odds": log_odds, "log_prob_all_absent": log_all_absent, "has_zero_probabilities": has_zeros}


@dataclass(frozen=True, kw_only=True, eq=False)
class BernoulliNBState(CountState):
    binarize: float | None
    # A fit computes these from the counts, because `feature_log_prob` loses the complement of a probability near 1.
    log_odds: Floats
    log_prob_all_absent: Floats

    shapes: ClassVar = CountState.shapes | {"log_odds": "dk", "log_prob_all_absent": "k"}

    @cached_property
    def exclusion(self) -> LinearFunction | None:
        return create_exclusion(self.feature_log_prob.T) if self.has_zero_probabilities else None

    def score(self, dataset: InMemoryDataset, output: Output) -> Array:
        odds_term = create_linear_term(dataset, create_features(dataset, self.binarize), self.log_odds, self.exclusion)
        if not self.has_zero_probabilities:
            return score_terms(dataset, [odds_term], self.class_log_prior + self.log_prob_all_absent, output, False)

        # A row with zero likelihood in every class gets the priors, so the constant cannot be added to those.
        def compute_term(start: int, stop: int) -> Array:
            scores = odds_term(start, stop)
            return np.add(scores, self.log_prob_all_absent, out=scores)

        return self.score_terms(dataset, [compute_term], output)

    def apply_edits(self, edits: Fields) -> Self:
        if (logs := edits.get("feature_log_prob")) is not None:
            edits = edits | _derive_odds_fields(logs)
        return super().apply_edits(edits)


@serializable
class BernoulliNB(CountModel[BernoulliNBState]):
    """Naive Bayes for features that are present or absent. X may be sparse.

    Parameters
    ----------
    alpha : float or array of shape (n_features,), default=1.0
        Each probability has the prior ``Beta(alpha, alpha)``.
    binarize : float or None, default=0.0
        A value above it is present. With None, X must hold zeros and ones already.
    force_alpha, fit_prior, class_prior, class_alpha, estimate, verbose, n_threads
        As for :class:`MultinomialNB`. Here the exact predictive equals the posterior mean.

    Attributes
    ----------
    classes_, class_count_, class_log_prior_ : ndarrays of shape (n_classes,)
    feature_count_, feature_log_prob_ : ndarrays of shape (n_classes, n_features)
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> BernoulliNB().fit([[1, 0], [1, 1], [0, 1]], ["a", "a", "b"]).posterior(0, "a")
    Beta(alpha=3.0, beta=1.0)
    """

    _state_type = BernoulliNBState

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        binarize: float | None = 0.0,
        fit_prior: bool = True,
        class_prior: Data = None,
        class_alpha: Any = None,
        estimate: str = "mean",
        verbose: int = 0,
        n_threads: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.force_alpha = force_alpha
        self.binarize = binarize
        self.fit_prior = fit_prior
        self.class_prior = class_prior
        self.class_alpha = class_alpha
        self.estimate = estimate
        self.verbose = verbose
        self.n_threads = n_threads

    def posterior(self, feature: int | str, label: Any) -> Beta:
        """Return the posterior of the probability that a feature, by index or name, is present in a class."""
        state = self._get_state()
        class_index, feature_index = state.get_class_index(label), self._get_feature_index(feature)
        present = state.get_counts().matrix[feature_index, class_index]
        assert state.class_count is not None
        counts = np.array([present, state.class_count[class_index] - present])
        log_probability = state.feature_log_prob[class_index, feature_index]
        probabilities = np.array([np.exp(log_probability), -np.expm1(log_probability)])
        return Beta(*state.compute_posterior(counts, [feature_index] * 2, probabilities))

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("binarize", self.binarize, also=[None])

    def _estimate_fields(self, summary: ClassSummary, dataset: Dataset | None) -> Fields:
        counts, weight_sum = summary.statistics.get_counts().matrix, summary.statistics.weight_sum
        alphas = self._convert_alpha(summary)
        pseudocounts = compute_pseudocounts(alphas, self.estimate)
        if self.binarize is None and (counts > weight_sum * (1 + 1e-9)).any():
            raise ValueError("With binarize=None, X must hold zeros and ones, but it has larger values.")
        log_present, log_odds, log_all_absent = estimate_bernoulli(counts, weight_sum, pseudocounts, self.n_threads)
        return self._estimate_class_fields(summary) | {
            "alpha": alphas,
            "binarize": self.binarize,
            "feature_log_prob": log_present.T,
            "log_odds": log_odds,
            "log_prob_all_absent": log_all_absent,
            "has_zero_probabilities": not pseudocounts.all(),
        }

    def _convert_assigned_attributes(self, values: Fields) -> Fields:
        fields = super()._convert_assigned_attributes(values) | {"binarize": self.binarize}
        return fields | _derive_odds_fields(values["feature_log_prob"])
