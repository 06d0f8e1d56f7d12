"""The bases of the naive Bayes classifiers: joint log probabilities, Dirichlet priors and count matrices."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import softmax

from .._base.attributes import ModelAttribute, ReadOnlyAttribute
from .._base.classifier import (
    Classifier,
    ClassifierState,
    Fields,
    Summarizer,
    check_log_attributes,
    get_last_axis_size,
)
from .._base.estimator import row_wise
from .._base.parameters import check_flag, check_number, check_option, make_parameter_error
from .._base.probabilities import convert_class_priors
from .._data.conversion import convert_floats
from .._data.dataset import Dataset
from .._data.in_memory import InMemoryDataset
from .._data.lookup import align_by_label
from .._kernels import Output
from .._stats.classes import ClassStatistics, ClassSummary, create_summary
from .._stats.counts import Counts, accumulate_counts, create_features
from .._stats.families.dirichlet import MIN_ALPHA, broadcast_feature_alpha, compute_posterior, compute_pseudocounts
from .._stats.families.multinomial import estimate_multinomial
from .._stats.gaussians import compute_log
from .._stats.linear import score_terms
from .._stats.scoring import Term
from .._typing import Array, Data, Floats
from .._warnings import emit_warning
from ..priors import Dirichlet

ESTIMATES = ("mean", "map", "mle", "predictive")
COUNTS_ADVICE = "Edit feature_log_prob_, or add counts with partial_fit."


def create_posterior(concentration: Floats, labels: Array | None) -> Dirichlet:
    """Numeric labels are left out, so that the integers that `update` takes are always indices."""
    return Dirichlet(concentration, categories=None if labels is None or labels.dtype.kind in "iuf" else labels)


class NaiveModel[State: ClassifierState](Classifier[State]):
    class_count_ = ReadOnlyAttribute[Floats]("Edit the class priors, or add rows with partial_fit.", is_listed=True)

    @row_wise
    def predict_joint_log_proba(self, X: Data) -> Array:
        """Return log P(x, class) for each row and class, of shape (n_samples, n_classes)."""
        state = self._get_state()
        return state.score(self._convert_rows(X, state), Output.SCORES)


@dataclass(frozen=True, kw_only=True, eq=False)
class DirichletState(ClassifierState):
    class_log_prior: Array
    class_concentration: Floats | None  # of the posterior of the class probabilities
    has_zero_probabilities: bool  # whether a row may have zero likelihood in some class
    alpha: Floats | None = None  # the prior's concentration for each entry of the count matrix
    estimate: str = "mean"

    shapes: ClassVar = ClassifierState.shapes | {
        "class_log_prior": "k",
        "class_concentration": "k?",
        "has_zero_probabilities": "",
    }

    @property
    def is_resumable(self) -> bool:
        return self.statistics is not None and self.statistics.counts is not None

    def get_counts(self) -> Counts:
        if self.statistics is None or self.statistics.counts is None:
            raise ValueError("The posterior requires class_count_ and feature_count_, which were not assigned.")
        return self.statistics.counts

    def compute_posterior(self, counts: Floats, entries: slice | list[int], probabilities: Array) -> Floats:
        """Return the posterior concentrations of one distribution, whose outcomes have the alphas at `entries`."""
        if self.alpha is None:
            raise ValueError("The posterior requires alpha, but the value in the model file was invalid. Fit again.")
        return compute_posterior(counts, self.alpha[entries], self.estimate, probabilities)

    def score_terms(self, dataset: InMemoryDataset, terms: list[Term], output: Output) -> Array:
        log_priors = np.ascontiguousarray(self.class_log_prior, np.float64)
        return score_terms(dataset, terms, log_priors, output, self.has_zero_probabilities)

    def apply_edits(self, edits: Fields) -> Self:
        state = super().apply_edits(edits)
        if self.class_concentration is None or np.array_equal(state.class_log_prior, self.class_log_prior):
            return state
        state.validate()
        return replace(state, class_concentration=softmax(state.class_log_prior) * self.class_concentration.sum())

    def validate(self) -> None:
        super().validate()
        if not np.isfinite(self.class_log_prior.max()):
            raise ValueError("class_log_prior_ must have a finite value, and must not contain +inf.")


class DirichletModel[State: DirichletState](NaiveModel[State]):
    """A classifier whose feature and class probabilities have Dirichlet priors."""

    alpha: Any
    class_alpha: Any = None
    estimate = "mean"
    force_alpha = True
    fit_prior = True
    class_prior: Data = None

    class_log_prior_ = ModelAttribute[Floats]()

    def class_posterior(self) -> Dirichlet:
        """Return the posterior of the class probabilities. Without `class_alpha`, it holds the counts alone."""
        state = self._get_state()
        if (concentration := state.class_concentration) is None:
            raise ValueError("class_posterior requires class_count_ and a valid class_alpha.")
        return create_posterior(concentration, state.classes)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_flag("force_alpha", self.force_alpha)
        check_flag("fit_prior", self.fit_prior)
        check_option("estimate", self.estimate, ESTIMATES)
        for name, alternatives in [("alpha", []), ("class_alpha", [None])]:
            if not hasattr(value := getattr(self, name), "__len__") or isinstance(value, str):
                check_number(name, value, also=alternatives)

    def _clip_alphas(self, alphas: Floats) -> Floats:
        if self.force_alpha or alphas.min(initial=1) >= MIN_ALPHA:
            return alphas
        message = f"alpha too small will result in numeric errors, setting alpha = {MIN_ALPHA:.1e}."
        emit_warning(f"{message} Use `force_alpha=True` to keep alpha unchanged.")
        return np.maximum(alphas, MIN_ALPHA)

    def _convert_class_alpha(self, classes: Array) -> Floats:
        requested = align_by_label(
            0 if self.class_alpha is None else self.class_alpha, classes, "class_alpha", "classes"
        )
        alphas, n_classes = convert_floats(requested, "class_alpha"), classes.size
        if alphas.shape not in ((), (n_classes,)) or alphas.min() < 0:
            raise make_parameter_error(
                "class_alpha", self.class_alpha, f"a number of at least 0, or one for each of {n_classes} classes"
            )
        return np.full(n_classes, alphas)

    def _estimate_class_fields(self, summary: ClassSummary) -> Fields:
        weight_sum, n_classes = summary.statistics.weight_sum, len(summary.classes)
        alphas = None if self.class_alpha is None else self._convert_class_alpha(summary.classes)
        if self.class_prior is not None:
            log_priors = compute_log(convert_class_priors(self.class_prior, summary.classes, "class_prior"))
        elif not self.fit_prior:
            log_priors = np.full(n_classes, -np.log(n_classes))
        elif alphas is None:
            log_priors = compute_log(weight_sum / weight_sum.sum())
        else:
            pseudocounts = compute_pseudocounts(alphas, self.estimate, "class_alpha")
            log_priors = estimate_multinomial(weight_sum[:, None], pseudocounts)[:, 0]
        concentration = weight_sum if alphas is None else weight_sum + alphas
        return {"class_log_prior": log_priors, "class_concentration": concentration, "estimate": self.estimate}

    def _convert_class_attributes(self, values: Fields, **statistics: Any) -> Fields:
        """Return the fields of `DirichletState` for assigned attributes. `statistics` are used with `class_count`."""
        fields = {"class_log_prior": values["class_log_prior"], "class_concentration": None, "estimate": self.estimate}
        if "class_count" in values:
            weight_sum = np.array(values["class_count"], np.float64)
            fields["statistics"] = ClassStatistics(weight_sum=weight_sum, **statistics)
            fields["class_concentration"] = weight_sum + self._convert_class_alpha(values["classes"])
        return fields | {"has_zero_probabilities": True}


@dataclass(frozen=True, kw_only=True, eq=False)
class CountState(DirichletState):
    feature_log_prob: Array

    shapes: ClassVar = DirichletState.shapes | {
        "feature_log_prob": "kd",
        "alpha": "d?",
        "statistics.counts.matrix": "dk?",
    }

    @property
    def feature_count(self) -> Floats | None:
        return self.get_counts().matrix.T if self.is_resumable else None

    def validate(self) -> None:
        super().validate()
        check_log_attributes(feature_log_prob_=self.feature_log_prob)


class CountModel[State: CountState](DirichletModel[State]):
    """A classifier whose features are the columns of a dense or sparse matrix."""

    binarize: float | None = None

    feature_count_ = ReadOnlyAttribute[Floats](COUNTS_ADVICE, is_listed=True)
    feature_log_prob_ = ModelAttribute[Floats]()

    _accepts_sparse = True
    _required_attributes: ClassVar[tuple[str, ...]] = ("class_log_prior", "feature_log_prob")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        tags.input_tags.positive_only = self.binarize is None
        return tags

    def _create_summarizer(self, dataset: Dataset, previous: State | None) -> Summarizer:
        return partial(_summarize_partition, self.binarize, type(self).__name__)

    def _convert_alpha(self, summary: ClassSummary) -> Floats:
        return self._clip_alphas(broadcast_feature_alpha(self.alpha, summary.feature_names, summary.n_features))

    def _convert_assigned_attributes(self, values: Fields) -> Fields:
        d, counts = get_last_axis_size(values["feature_log_prob"]), None
        if "feature_count" in values:
            counts = Counts(np.array(np.transpose(values["feature_count"]), np.float64, order="C"))
        return self._convert_class_attributes(values, counts=counts) | {
            "n_features_in": d,
            "feature_log_prob": values["feature_log_prob"],
            "alpha": self._clip_alphas(broadcast_feature_alpha(self.alpha, values.get("feature_names_in"), d)),
        }


def _summarize_partition(threshold: float | None, estimator_name: str, dataset: InMemoryDataset) -> ClassSummary:
    labels = dataset.encode_labels(estimator_name)
    matrix = accumulate_counts(dataset, create_features(dataset, threshold), labels, f"{estimator_name} (input X)")
    return create_summary(dataset, labels, counts=Counts(matrix))
