"""The base of linear and quadratic discriminant analysis."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

from .._base.attributes import ModelAttribute
from .._base.classifier import (
    Classifier,
    ClassifierState,
    Summarizer,
    check_finite_attributes,
)
from .._base.parameters import check_flag, check_number, check_option, make_parameter_error
from .._base.probabilities import check_priors, estimate_class_priors
from .._data.conversion import convert_floats
from .._data.dataset import Dataset
from .._data.in_memory import InMemoryDataset
from .._kernels import Scatter
from .._stats.classes import ClassSummary, accumulate_class_moments, create_summary
from .._stats.covariance.types import COVARIANCE_TYPES
from .._typing import Array, Data, Floats


@dataclass(frozen=True, eq=False)
class Quadric:
    """The function ``x @ quadratic @ x + linear @ x + constant``, whose zeros separate two classes.

    Calling it on rows evaluates it about a point near the classes, which is accurate far from the origin too.

    Attributes
    ----------
    quadratic : ndarray of shape (n_features, n_features)
    linear : ndarray of shape (n_features,)
    constant : float
    """

    quadratic: Floats
    linear: Floats
    constant: float
    # The center, and the linear and constant terms of the same function of x - center.
    _centered: tuple[Floats, Floats, float] | None = field(default=None, repr=False)

    @classmethod
    def _from_centered(cls, center: Floats, quadratic: Floats, linear: Floats, constant: float) -> Quadric:
        shift = quadratic @ center
        centered = center, linear, constant
        return cls(quadratic, linear - 2 * shift, float(constant + (shift - linear) @ center), centered)

    def __iter__(self) -> Any:
        return iter((self.quadratic, self.linear, self.constant))

    def __call__(self, X: Data) -> Floats:
        """Return its value at one row or at several."""
        center, linear, constant = self._centered or (0, self.linear, self.constant)
        rows = convert_floats(X, "X")
        if rows.shape[-1:] != (len(linear),):
            raise ValueError(f"X has shape {rows.shape}, but the surface is over {len(linear)} features.")
        rows = rows - center
        return ((rows @ self.quadratic + linear) * rows).sum(axis=-1) + constant


@dataclass(frozen=True, kw_only=True, eq=False)
class DiscriminantState(ClassifierState):
    priors: Array | None
    means: Array | None

    def compute_surface(self, first: int, second: int) -> Quadric:
        """Return the log odds of the class at index `first` against that at `second`."""
        raise NotImplementedError

    def validate(self) -> None:
        super().validate()
        check_finite_attributes(means_=self.means)
        if self.priors is not None:
            check_priors("priors_", self.priors)


class DiscriminantModel[State: DiscriminantState](Classifier[State]):
    solver: str
    shrinkage: float | str | None
    priors: Data
    store_covariance: bool
    tol: float
    covariance_estimator: Any

    means_ = ModelAttribute[Array]()
    priors_ = ModelAttribute[Array]()

    _solvers: ClassVar[tuple[str, ...]]

    def decision_surface(self, a: Any, b: Any) -> Quadric:
        """Return the function whose zeros separate two classes: log P(a | x) - log P(b | x).

        Parameters
        ----------
        a, b : labels from `classes_`

        Returns
        -------
        Quadric
        """
        state = self._get_state()
        return state.compute_surface(state.get_class_index(a), state.get_class_index(b))

    @property
    def _is_adaptive(self) -> bool:
        """A regularizer that the user passes replaces the default one."""
        return self.shrinkage == "adaptive" and self.covariance_estimator is None

    def _select_scatter(self) -> Scatter:
        return Scatter.MATRICES

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_option("solver", self.solver, self._solvers)
        check_number("shrinkage", self.shrinkage, also=["adaptive", "auto", None], maximum=1)
        check_flag("store_covariance", self.store_covariance)
        check_number("tol", self.tol)
        if self.covariance_estimator is not None:
            if not hasattr(self.covariance_estimator, "fit"):
                raise make_parameter_error(
                    "covariance_estimator", self.covariance_estimator, "an object with a fit method", [None]
                )
            if self.shrinkage and self.shrinkage != "adaptive":
                raise ValueError(
                    "covariance_estimator and shrinkage parameters are not None. Only one of the two can be set."
                )

    def _check_partial_fit(self, previous: State | None) -> None:
        if self.shrinkage == "auto" or self.covariance_estimator is not None:
            name = 'shrinkage="auto"' if self.shrinkage == "auto" else "covariance_estimator"
            raise ValueError(f"partial_fit cannot be used with {name}, which needs all rows at once. Use fit.")
        if previous is not None and (statistics := previous.statistics) is not None:
            is_pooled = statistics.get_moments().pooled or statistics.scatter_root is not None
            if is_pooled != (self._select_scatter() == Scatter.POOLED):
                raise ValueError("partial_fit cannot resume after a change of priors, solver or shrinkage. Use fit.")

    def _create_summarizer(self, dataset: Dataset, previous: State | None) -> Summarizer:
        return partial(_summarize_partition, self._select_scatter(), type(self).__name__)

    def _estimate_priors(self, summary: ClassSummary) -> Floats:
        return estimate_class_priors(self.priors, summary.classes, summary.statistics.weight_sum)


def _summarize_partition(scatter: Scatter, estimator_name: str, dataset: InMemoryDataset) -> ClassSummary:
    labels = dataset.encode_labels(estimator_name)
    covariance_type = COVARIANCE_TYPES["tied" if scatter == Scatter.POOLED else "full"]
    advice = 'Use fewer features, or GaussianNB, which is "diag".'
    covariance_type.check_memory(len(labels.values), dataset.n_features, advice)
    return create_summary(dataset, labels, moments=accumulate_class_moments(dataset, labels, scatter))
