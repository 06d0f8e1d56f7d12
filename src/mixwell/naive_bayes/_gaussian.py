"""The GaussianNB estimator."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from .._base.attributes import ModelAttribute, ReadOnlyAttribute
from .._base.classifier import (
    ClassifierState,
    Fields,
    Summarizer,
    check_finite_attributes,
    get_last_axis_size,
)
from .._base.gaussian_parameters import cast_variances
from .._base.parameters import check_number
from .._base.probabilities import check_priors, convert_class_priors
from .._data.conversion import FLOAT64
from .._data.dataset import Dataset
from .._data.in_memory import InMemoryDataset
from .._data.opening import retry_allowing_nan
from .._kernels import Output
from .._serialization import serializable
from .._stats.classes import ClassStatistics, ClassSummary, create_summary
from .._stats.covariance.types import COVARIANCE_TYPES
from .._stats.families.gaussian import accumulate_observed_moments, create_diagonal_gaussians, estimate_normals
from .._stats.families.sparse_gaussian import SparseGaussianScorer
from .._stats.gaussians import Gaussians
from .._stats.linear import score_terms
from .._stats.scoring import score_gaussians
from .._typing import Array, Data
from ._base import NaiveModel


def check_normal_attributes(means: Array, variances: Array) -> None:
    check_finite_attributes(theta_=means, var_=variances)
    if variances.min(initial=1) <= 0:
        raise ValueError("var_ must be positive.")


@dataclass(frozen=True, kw_only=True, eq=False)
class GaussianNBState(ClassifierState):
    class_prior: Array
    theta: Array
    var: Array
    epsilon: Any  # a NumPy scalar, or None if it was not assigned
    # Away from a clipped variance's mean, all classes may get the same huge score, which hides the rest in float32.
    needs_float64: bool

    shapes: ClassVar = ClassifierState.shapes | {"class_prior": "k", "theta": "kd", "var": "kd", "needs_float64": ""}

    @cached_property
    def gaussians(self) -> Gaussians:
        return create_diagonal_gaussians(self.compute_log_priors(self.class_prior), self.theta, self.var)

    @cached_property
    def sparse_joint_scorer(self) -> SparseGaussianScorer:
        return SparseGaussianScorer(self.gaussians, Output.SCORES)

    @cached_property
    def sparse_posterior_scorer(self) -> SparseGaussianScorer:
        return SparseGaussianScorer(self.gaussians, Output.PROBABILITIES)

    def score(self, dataset: InMemoryDataset, output: Output) -> Array:
        is_float32 = self.theta.dtype == np.float32
        dtype, use_float32 = dataset.dtype if is_float32 else FLOAT64, is_float32 and not self.needs_float64
        if dataset.is_sparse:
            scorer = self.sparse_joint_scorer if output == Output.SCORES else self.sparse_posterior_scorer
            dataset = dataset.with_nan_allowed()
            return score_terms(dataset, [scorer.create_term(dataset)], self.gaussians.log_weights, output, False, dtype)
        return retry_allowing_nan(
            lambda rows: score_gaussians(rows, self.gaussians, output, dtype, use_float32), dataset
        ).values

    def validate(self) -> None:
        super().validate()
        check_priors("class_prior_", self.class_prior)
        check_normal_attributes(self.theta, self.var)


@serializable
class GaussianNB(NaiveModel[GaussianNBState]):
    """Naive Bayes for normally distributed features. X may be sparse. A NaN is a missing value, and is ignored.

    Parameters
    ----------
    priors : array of shape (n_classes,), optional
        Fixed class probabilities. The default is the class frequencies.
    var_smoothing : "adaptive", "auto" or float, default="adaptive"
        "adaptive" moves the variances of a class with few rows toward the pooled ones, and gives a class a variance
        where it is constant. "auto" only applies the variance floor, which "adaptive" also has. Neither depends on
        the columns' units. A number, times the largest variance of any column, is instead added to all variances.
    verbose : int, default=0
        If not 0, show a progress bar.
    n_threads : int, optional
        The default is the number of physical cores. The result does not depend on it.

    Attributes
    ----------
    classes_, class_count_, class_prior_ : ndarrays of shape (n_classes,)
    theta_, var_ : ndarrays of shape (n_classes, n_features)
        The means and the variances.
    epsilon_ : float
        What was added to the variances, which is 0 unless `var_smoothing` is a number.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> model = GaussianNB().fit([[0.0, 1.0], [2.0, 2.0], [8.0, np.nan], [10.0, 3.0]], [0, 0, 1, 1])
    >>> model.theta_.tolist(), model.predict([[7.0, np.nan]]).tolist()
    ([[1.0, 1.5], [9.0, 3.0]], [1])
    """

    class_prior_ = ModelAttribute[Array]()
    theta_ = ModelAttribute[Array]()
    var_ = ModelAttribute[Array]()
    epsilon_ = ReadOnlyAttribute[float]("Edit var_, or fit with another var_smoothing.")

    _state_type = GaussianNBState
    _required_attributes = ("class_prior", "theta", "var")
    _accepts_sparse = _allow_nan = True

    def __init__(
        self,
        *,
        priors: Data = None,
        var_smoothing: float | str = "adaptive",
        verbose: int = 0,
        n_threads: int | None = None,
    ) -> None:
        self.priors = priors
        self.var_smoothing = var_smoothing
        self.verbose = verbose
        self.n_threads = n_threads

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("var_smoothing", self.var_smoothing, also=["adaptive", "auto"])

    def _create_summarizer(self, dataset: Dataset, previous: GaussianNBState | None) -> Summarizer:
        return _summarize_partition

    def _estimate_fields(self, summary: ClassSummary, dataset: Dataset | None) -> Fields:
        weight_sum, dtype = summary.statistics.weight_sum, summary.statistics.dtype
        if self.priors is None:
            priors = weight_sum / weight_sum.sum()
        elif abs((priors := convert_class_priors(self.priors, summary.classes)).sum() - 1) > 1e-5:
            raise ValueError(f"The sum of the priors should be 1, but is {priors.sum():g}.")
        normals = estimate_normals(summary.statistics.get_moments(), summary.statistics, self.var_smoothing, dtype)
        return {
            "class_prior": priors.astype(dtype),
            "theta": normals.means.astype(dtype),
            "var": cast_variances(normals.variances, dtype),
            "epsilon": dtype.type(normals.epsilon),
            "needs_float64": normals.was_clipped,
        }

    def _convert_assigned_attributes(self, values: Fields) -> Fields:
        fields = {name: values.get(name) for name in ("class_prior", "theta", "var", "epsilon")}
        if "class_count" in values:
            fields["statistics"] = ClassStatistics(weight_sum=np.array(values["class_count"], np.float64))
        return fields | {"n_features_in": get_last_axis_size(values["theta"]), "needs_float64": True}


def _summarize_partition(dataset: InMemoryDataset) -> ClassSummary:
    labels = dataset.encode_labels("GaussianNB")
    COVARIANCE_TYPES["diag"].check_memory(len(labels.values), dataset.n_features, "Use fewer features or classes.")
    return create_summary(dataset, labels, moments=accumulate_observed_moments(dataset, labels))
