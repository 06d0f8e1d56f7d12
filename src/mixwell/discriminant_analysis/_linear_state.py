"""The fitted state of linear discriminant analysis, and how edits of its attributes change it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from .._base.classifier import Fields, check_finite_attributes, check_log_attributes
from .._data.conversion import FLOAT32, FLOAT64
from .._data.in_memory import InMemoryDataset
from .._data.memory import check_memory
from .._kernels import Output
from .._stats.covariance.shrinkage import estimate_pooled_shrinkage
from .._stats.linear import LinearFunction, Precision, score_linear
from .._typing import Array, Floats
from ._base import DiscriminantState, Quadric
from ._whitening import LowRankWhitening, MatrixWhitening, Whitener


def compute_discriminants(whitener: Whitener, centered_means: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the whitened means, and the centered coefficients and intercepts without the log priors."""
    whitened = whitener.apply(centered_means)
    return whitened, whitener.apply_transposed(whitened).T, -np.einsum("cr,cr->c", whitened, whitened) / 2


def uncenter_discriminants(center: Floats, coefficients: Floats, intercepts: Floats) -> tuple[Floats, Floats]:
    """Return `coef_` and `intercept_` for centered discriminants. Two classes get one row: their difference."""
    coef, intercept = coefficients.T, intercepts - center @ coefficients
    if len(intercepts) != 2:
        return coef, intercept
    with np.errstate(invalid="ignore"):
        return coef[1:] - coef[:1], intercept[1:] - intercept[:1]


def center_discriminants(center: Floats, coef: Array, intercept: Array, n_classes: int) -> Fields:
    """Return the state's centered discriminants for `coef_` and `intercept_`."""
    coefficients = np.ascontiguousarray(coef.T, np.float64)
    intercepts = intercept + center @ coefficients
    if n_classes == 2:  # this form also represents log odds of +inf
        coefficients, intercepts = np.pad(coefficients, [(0, 0), (1, 0)]), np.minimum(intercepts * [-1, 1], 0)
    return {"centered_coefficients": coefficients, "centered_intercepts": intercepts}


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearDiscriminantState(DiscriminantState):
    solver: str
    coef: Array
    intercept: Array
    xbar: Array
    # The discriminants as float64 functions of X - xbar, up to a term that all classes share. Predictions use these,
    # because `coef` and `intercept` lose their differences to rounding if the data is far from the origin.
    centered_coefficients: Floats
    centered_intercepts: Floats
    precision: Precision
    n_components: int
    scalings: Array | None = None
    explained_variance_ratio: Array | None = None
    covariance: Array | None = None
    whitening: Floats | None = None  # W, such that W @ W.T is the shared precision matrix; for edits of `means`
    is_adaptive: bool = False  # whether the fit had adaptive shrinkage; to derive W if it is too large to keep

    shapes: ClassVar = DiscriminantState.shapes | {
        "coef": "cd",
        "intercept": "c",
        "xbar": "d",
        "centered_coefficients": "dk",
        "centered_intercepts": "k",
        "priors": "k?",
        "means": "kd?",
        "scalings": "dr?",
        "covariance": "dd?",
        "whitening": "dw?",
        "statistics.scatter_root": "nd?",
    }

    @cached_property
    def center(self) -> Floats:
        return np.asarray(self.xbar, np.float64)

    @cached_property
    def discriminants(self) -> LinearFunction:
        return LinearFunction(self.centered_coefficients, self.centered_intercepts, self.center)

    @cached_property
    def decision_function(self) -> LinearFunction:
        if len(self.classes) == 2:
            return LinearFunction(np.diff(self.centered_coefficients), np.diff(self.centered_intercepts), self.center)
        if self.solver == "svd":
            return self.discriminants
        return LinearFunction(self.coef.T, self.intercept.astype(np.float64))

    @cached_property
    def projection(self) -> LinearFunction:
        if self.scalings is None:
            raise AttributeError("transform requires scalings_, which was not assigned.")
        axes = self.scalings[:, : self.n_components]
        return LinearFunction(axes, np.zeros(axes.shape[1]), None if self.solver == "eigen" else self.center)

    def evaluate(self, function: LinearFunction, dataset: InMemoryDataset, output: Output = Output.SCORES) -> Array:
        dtype = dataset.dtype if self.coef.dtype == FLOAT32 else FLOAT64
        return score_linear(dataset, function, output, dtype, self.precision)

    def score(self, dataset: InMemoryDataset, output: Output) -> Array:
        return self.evaluate(self.discriminants, dataset, output)

    def compute_surface(self, first: int, second: int) -> Quadric:
        coefficients, intercepts, d = self.centered_coefficients, self.centered_intercepts, self.n_features_in
        linear, constant = coefficients[:, first] - coefficients[:, second], intercepts[first] - intercepts[second]
        check_memory(24.0 * d * d, f"A quadric over {d:,} features", "Use coef_ and intercept_.")
        return Quadric._from_centered(self.center.copy(), np.zeros((d, d)), linear, constant)

    def strip_for_prediction(self) -> Self:
        return replace(self, statistics=None, means=None, covariance=None, whitening=None)

    def validate(self) -> None:
        super().validate()
        check_finite_attributes(coef_=self.coef, xbar_=self.xbar, scalings_=self.scalings)
        if len(self.coef) != (n_rows := 1 if len(self.classes) == 2 else len(self.classes)):
            raise ValueError(f"coef_ has {len(self.coef)} row(s), but {len(self.classes)} classes require {n_rows}.")
        if n_rows > 1:
            check_log_attributes(intercept_=self.intercept)

    def apply_edits(self, edits: Fields) -> Self:
        """Edits of `means` and `priors` shift the discriminants. Edits of `coef` and `intercept` then set them."""
        edited = super().apply_edits(edits)
        edited.validate()
        changed = {
            name
            for name in ("means", "priors", "coef", "intercept", "xbar", "scalings")
            if edits.get(name) is not None and not np.array_equal(edits[name], getattr(self, name))
        }
        if not changed:
            return edited
        state = self
        if changed & {"means", "priors"} and not changed >= {"coef", "intercept"}:
            state = self._shift_discriminants(edited, changed)
        coef = edited.coef if "coef" in changed else state.coef
        intercept = edited.intercept if "intercept" in changed else state.intercept
        coefficients, intercepts = state.centered_coefficients, state._shift_intercepts(intercept)
        if "xbar" in changed:
            if self.solver == "eigen":
                raise ValueError('xbar_ has no effect with solver="eigen". Edit intercept_ or scalings_ instead.')
            intercepts = None if intercepts is None else intercepts + (edited.center - self.center) @ coefficients
        if "coef" in changed or intercepts is None:
            centered = center_discriminants(edited.center, coef, intercept, len(self.classes))
        else:
            centered = {"centered_coefficients": coefficients, "centered_intercepts": intercepts}
        # The float32 error bounds of the fit do not hold for edited values.
        return replace(edited, coef=coef, intercept=intercept, precision="float64", **centered)

    def _shift_intercepts(self, intercept: Array) -> Floats | None:
        """Add the change in `intercept` to the centered intercepts, which keeps their precision. None if it is +inf."""
        shifts = np.zeros(len(self.classes))
        is_changed = intercept != self.intercept
        np.subtract(intercept, self.intercept, out=shifts[-len(intercept) :], where=is_changed, dtype=np.float64)
        is_valid = np.isfinite(self.intercept[is_changed]).all() and shifts.max() < np.inf
        return self.centered_intercepts + shifts if is_valid else None

    def _shift_discriminants(self, edited: Self, changed: set[str]) -> Self:
        """Add the effect of the edited means and priors, which preserves earlier edits of `coef` and `intercept`."""
        if self.means is None or self.priors is None or edited.means is None or edited.priors is None:
            raise ValueError("This model lacks means_ or priors_. Edit coef_ and intercept_ instead.")
        coefficients, intercepts = self.centered_coefficients, self.centered_intercepts
        centered_means = edited.means - self.center
        if "means" in changed:
            whitener = self._create_whitener()
            _, old_coefficients, old_intercepts = compute_discriminants(whitener, self.means - self.center)
            _, new_coefficients, new_intercepts = compute_discriminants(whitener, centered_means)
            coefficients = coefficients + (new_coefficients - old_coefficients)
            intercepts = intercepts + (new_intercepts - old_intercepts)
        if "priors" in changed:
            old_logs, new_logs = self.compute_log_priors(self.priors), self.compute_log_priors(edited.priors)
            without_priors = -np.einsum("cd,dc->c", centered_means, coefficients) / 2  # for an old prior of 0
            intercepts = np.subtract(intercepts, old_logs, out=without_priors, where=old_logs > -np.inf) + new_logs
        coef, intercept = uncenter_discriminants(self.center, coefficients, intercepts)
        if self.solver != "svd" and len(self.classes) != 2:  # restore the term that all classes share
            old_coef, old_intercept = uncenter_discriminants(
                self.center, self.centered_coefficients, self.centered_intercepts
            )
            index = old_intercept.argmax()
            coef = coef + (self.coef[index] - old_coef[index])
            intercept = intercept + (self.intercept[index] - old_intercept[index])
        return replace(
            self,
            coef=coef.astype(self.coef.dtype, order="C") if "means" in changed else self.coef,
            intercept=intercept.astype(self.intercept.dtype),
            centered_coefficients=coefficients,
            centered_intercepts=intercepts,
        )

    def _create_whitener(self) -> Whitener:
        if self.whitening is not None:
            return MatrixWhitening(self.whitening)
        if self.statistics is not None and self.statistics.scatter_root is not None:
            moments, row_counts = self.statistics.get_moments(), self.statistics.count_effective_rows()
            shrinkage = estimate_pooled_shrinkage(moments, row_counts) if self.is_adaptive else None
            return LowRankWhitening(self.statistics, shrinkage)
        raise ValueError(
            "Editing means_ requires the precision matrix, which a model from assigned attributes or from a version-1 "
            "file lacks. Edit coef_ and intercept_ instead, or fit again."
        )
