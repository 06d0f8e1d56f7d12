"""Naive Bayes for counts: MultinomialNB and ComplementNB."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from .._base.attributes import ReadOnlyAttribute
from .._base.classifier import Fields, check_finite_attributes
from .._base.parameters import check_flag
from .._base.probabilities import convert_class_priors
from .._data.dataset import Dataset
from .._data.in_memory import InMemoryDataset
from .._kernels import Output
from .._serialization import serializable
from .._stats.classes import ClassSummary
from .._stats.counts import create_features, mask_zero_probabilities
from .._stats.families.dirichlet import compute_pseudocounts
from .._stats.families.multinomial import create_dirichlet_multinomial_term, estimate_multinomial
from .._stats.gaussians import compute_log
from .._stats.linear import LinearFunction, create_linear_term, score_terms
from .._typing import Array, Data, Floats
from ..priors import Dirichlet
from ._base import COUNTS_ADVICE, CountModel, CountState, create_posterior

_MIN_LOG_PROBABILITY = float(np.log(np.finfo(np.float64).tiny))


@dataclass(frozen=True, kw_only=True, eq=False)
class MultinomialNBState(CountState):
    concentration: Floats | None = None  # the sum of each class's posterior concentrations, with "predictive" only

    shapes: ClassVar = CountState.shapes | {"concentration": "k?"}

    @cached_property
    def operands(self) -> tuple[Floats, LinearFunction | None]:
        """The finite log probabilities, features x classes, and the function that detects zero likelihoods."""
        coefficients = np.ascontiguousarray(self.feature_log_prob.T, np.float64)
        if not self.has_zero_probabilities:
            return coefficients, None
        coefficients, zero_probability_mask = mask_zero_probabilities(coefficients)
        return coefficients, LinearFunction(zero_probability_mask, np.zeros(len(self.classes)))

    def score(self, dataset: InMemoryDataset, output: Output) -> Array:
        coefficients, exclusion = self.operands
        terms = [create_linear_term(dataset, create_features(dataset), coefficients, exclusion)]
        if self.concentration is not None:
            terms.append(create_dirichlet_multinomial_term(dataset, coefficients, self.concentration))
        return self.score_terms(dataset, terms, output)

    def apply_edits(self, edits: Fields) -> Self:
        if (logs := edits.get("feature_log_prob")) is not None:
            edits = edits | {"has_zero_probabilities": bool(np.isneginf(logs).any())}
        return super().apply_edits(edits)


@serializable
class MultinomialNB(CountModel[MultinomialNBState]):
    """Naive Bayes for rows of counts, such as the words of documents. X may be sparse.

    Parameters
    ----------
    alpha : float, array of shape (n_features,), dict or Series, default=1.0
        The Dirichlet prior on each class's probabilities.
    force_alpha : bool, default=True
        If false, an `alpha` below 1e-10 is replaced by 1e-10.
    fit_prior : bool, default=True
        If false, all classes are equally probable a priori.
    class_prior : array of shape (n_classes,), dict or Series, optional
        Fixed class probabilities. A dict or a Series is matched by label, here and in `alpha` and `class_alpha`.
    class_alpha : float, array of shape (n_classes,), dict or Series, optional
        A Dirichlet prior on the class probabilities. Without it they are the class frequencies.
    estimate : "mean", "map", "mle" or "predictive", default="mean"
        Predict from the posterior's mean (as scikit-learn does), from its mode, from the counts alone, or
        by averaging over the posterior exactly, which gives the Dirichlet-multinomial.
    verbose : int, default=0
        If not 0, show a progress bar.
    n_threads : int, optional
        The default is the number of physical cores. The result does not depend on it.

    Attributes
    ----------
    classes_, class_count_, class_log_prior_ : ndarrays of shape (n_classes,)
    feature_count_, feature_log_prob_ : ndarrays of shape (n_classes, n_features)
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> model = MultinomialNB().fit([[3, 0], [0, 3]], ["a", "b"])
    >>> model.predict_proba([[1, 0]]).round(6).tolist(), model.posterior("a").alpha.tolist()
    ([[0.8, 0.2]], [4.0, 1.0])
    """

    _state_type = MultinomialNBState

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Data = None,
        class_alpha: Any = None,
        estimate: str = "mean",
        verbose: int = 0,
        n_threads: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.force_alpha = force_alpha
        self.fit_prior = fit_prior
        self.class_prior = class_prior
        self.class_alpha = class_alpha
        self.estimate = estimate
        self.verbose = verbose
        self.n_threads = n_threads

    def posterior(self, label: Any) -> Dirichlet:
        """Return the posterior of one class's feature probabilities."""
        state = self._get_state()
        index = state.get_class_index(label)
        counts, probabilities = state.get_counts().matrix[:, index], np.exp(state.feature_log_prob[index])
        return create_posterior(state.compute_posterior(counts, slice(None), probabilities), state.feature_names_in)

    def _estimate_fields(self, summary: ClassSummary, dataset: Dataset | None) -> Fields:
        counts = summary.statistics.get_counts().matrix
        alphas = self._convert_alpha(summary)
        pseudocounts = compute_pseudocounts(alphas, self.estimate)
        has_zeros = not pseudocounts.all()
        if self.estimate == "predictive" and has_zeros:
            raise ValueError('estimate="predictive" needs every alpha to be above 0, or there is no posterior.')
        return self._estimate_class_fields(summary) | {
            "alpha": alphas,
            "feature_log_prob": estimate_multinomial(counts, pseudocounts, self.n_threads).T,
            "has_zero_probabilities": has_zeros,
            "concentration": counts.sum(axis=0) + alphas.sum() if self.estimate == "predictive" else None,
        }

    def _convert_assigned_attributes(self, values: Fields) -> Fields:
        fields = super()._convert_assigned_attributes(values)
        if self.estimate == "predictive" and "feature_count" in values:
            fields["concentration"] = np.sum(values["feature_count"], axis=1) + fields["alpha"].sum()
        return fields


@dataclass(frozen=True, kw_only=True, eq=False)
class ComplementNBState(CountState):
    uses_class_prior: bool = False  # whether it was given: estimated priors do not enter the scores

    @property
    def feature_all(self) -> Floats | None:
        return np.einsum("ec->e", self.get_counts().matrix) if self.is_resumable else None

    @cached_property
    def coefficients(self) -> Floats:
        return np.ascontiguousarray(self.feature_log_prob.T, np.float64)

    def score(self, dataset: InMemoryDataset, output: Output) -> Array:
        terms = [create_linear_term(dataset, create_features(dataset), self.coefficients)]
        if self.uses_class_prior or len(self.classes) == 1:
            return self.score_terms(dataset, terms, output)
        return score_terms(dataset, terms, np.zeros(len(self.classes)), output, False)

    def validate(self) -> None:
        super().validate()
        check_finite_attributes(feature_log_prob_=self.feature_log_prob)


@serializable
class ComplementNB(CountModel[ComplementNBState]):
    """Naive Bayes for counts that scores each class by the counts of all the other classes (Rennie et al., 2003).

    Parameters
    ----------
    alpha, force_alpha, verbose, n_threads
        As for :class:`MultinomialNB`.
    fit_prior : bool, default=True
        It sets only `class_log_prior_`. Estimated priors do not enter the scores.
    class_prior : array of shape (n_classes,), dict or Series, optional
        Fixed class probabilities, whose logs are added to the scores.
    norm : bool, default=False
        Whether to scale each class's weights to sum to 1.

    Attributes
    ----------
    classes_, class_count_, class_log_prior_ : ndarrays of shape (n_classes,)
    feature_count_, feature_log_prob_ : ndarrays of shape (n_classes, n_features)
        The second holds the weights of the features.
    feature_all_ : ndarray of shape (n_features,)
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> ComplementNB().fit([[3, 0], [0, 3]], ["a", "b"]).predict([[0, 2]]).tolist()
    ['b']
    """

    feature_all_ = ReadOnlyAttribute[Floats](COUNTS_ADVICE)
    class_log_prior_ = ReadOnlyAttribute[Floats]("Fit with class_prior, or edit feature_log_prob_ instead.")

    _state_type = ComplementNBState
    _required_attributes = ("feature_log_prob",)

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Data = None,
        norm: bool = False,
        verbose: int = 0,
        n_threads: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.force_alpha = force_alpha
        self.fit_prior = fit_prior
        self.class_prior = class_prior
        self.norm = norm
        self.verbose = verbose
        self.n_threads = n_threads

    def _estimate_fields(self, summary: ClassSummary, dataset: Dataset | None) -> Fields:
        check_flag("norm", self.norm)
        counts = summary.statistics.get_counts().matrix
        alphas = self._convert_alpha(summary)
        logs = estimate_multinomial(np.einsum("ec->e", counts)[:, None] - counts, alphas, self.n_threads)
        np.maximum(logs, _MIN_LOG_PROBABILITY, out=logs)  # so that a feature that only one class has stays finite
        divisors = np.einsum("ec->c", logs) if self.norm else -np.ones(counts.shape[1])
        return self._estimate_class_fields(summary) | {
            "feature_log_prob": np.divide(logs, np.where(divisors == 0, -1, divisors), out=logs).T,
            "has_zero_probabilities": False,
            "uses_class_prior": self.class_prior is not None,
        }

    def _convert_assigned_attributes(self, values: Fields) -> Fields:
        n_classes = values["classes"].size
        log_priors = np.array(values.get("class_log_prior", np.full(n_classes, -np.log(n_classes))), np.float64)
        if uses_class_prior := self.class_prior is not None:
            log_priors = compute_log(convert_class_priors(self.class_prior, values["classes"], "class_prior"))
        fields = super()._convert_assigned_attributes(values | {"class_log_prior": log_priors})
        return fields | {"uses_class_prior": uses_class_prior, "has_zero_probabilities": False}
