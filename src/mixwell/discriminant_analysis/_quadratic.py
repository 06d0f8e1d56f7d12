"""The QuadraticDiscriminantAnalysis estimator."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from .._base.attributes import ModelAttribute, ReadOnlyAttribute, copy_float_list
from .._base.classifier import Fields, get_last_axis_size
from .._base.estimator import row_wise
from .._base.gaussian_parameters import check_covariances
from .._base.parameters import check_number
from .._data.conversion import FLOAT64
from .._data.dataset import Dataset
from .._data.in_memory import InMemoryDataset
from .._kernels import Output
from .._serialization import serializable
from .._stats.classes import ClassSummary, estimate_class_means
from .._stats.covariance.regularization import VarianceFloor
from .._stats.covariance.shrinkage import shrink_class_covariances
from .._stats.covariance.types import COVARIANCE_TYPES
from .._stats.gaussians import HALF_LOG_TWO_PI, CachedGaussians, Gaussians
from .._stats.scoring import score_gaussians
from .._typing import Array, Data, Floats
from ._base import DiscriminantModel, DiscriminantState, Quadric
from ._shrinkage import estimate_covariances

_FULL = COVARIANCE_TYPES["full"]


def _factor_covariances(covariances: list[Array], k: int, d: int) -> Fields:
    """Covariances that the user gives may be nearly singular, so they are scored in float64."""
    precisions_cholesky = check_covariances("covariance_", covariances, _FULL, k, d)[1]
    return {"precisions_cholesky": precisions_cholesky, "needs_float64": True}


@dataclass(frozen=True, kw_only=True, eq=False)
class QuadraticDiscriminantState(DiscriminantState):
    priors: Array
    means: Array
    precisions_cholesky: Floats
    needs_float64: bool  # a clipped eigenvalue makes float32 scores inaccurate
    covariance: list[Array] | None = None

    shapes: ClassVar = DiscriminantState.shapes | {
        "priors": "k",
        "means": "kd",
        "precisions_cholesky": "kdd",
        "needs_float64": "",
        "covariance": "k?",
    }

    @cached_property
    def gaussians(self) -> Gaussians:
        means = np.ascontiguousarray(self.means, np.float64)
        return CachedGaussians(_FULL, self.compute_log_priors(self.priors), means, self.precisions_cholesky)

    @cached_property
    def principal_axes(self) -> tuple[Array, Array]:
        """The standard deviations along each class's principal axes, and those axes as rows."""
        covariance_cholesky = _FULL.storage.compute_covariance_cholesky(self.precisions_cholesky)
        _, deviations, axes = np.linalg.svd(covariance_cholesky.astype(self.means.dtype))
        return deviations, axes

    @property
    def scalings(self) -> list[Array]:
        return list(self.principal_axes[0] ** 2)

    @property
    def rotations(self) -> list[Array]:
        return [axes.T for axes in self.principal_axes[1]]

    def score(self, dataset: InMemoryDataset, output: Output) -> Array:
        use_float32 = self.means.dtype == np.float32 and not self.needs_float64
        return score_gaussians(dataset, self.gaussians, output, FLOAT64, use_float32).values

    def compute_surface(self, first: int, second: int) -> Quadric:
        pair = [first, second]
        means, log_constants = self.gaussians.means[pair], self.gaussians.compute_log_constants()[pair]
        left, right = _FULL.storage.compute_precisions(self.precisions_cholesky[pair])
        offset = (means[0] - means[1]) / 2  # of the first mean from the midpoint
        constant = log_constants[0] - log_constants[1] - offset @ (left - right) @ offset / 2
        return Quadric._from_centered(means[1] + offset, (right - left) / 2, (left + right) @ offset, constant)

    def apply_edits(self, edits: Fields) -> Self:
        if edits.get("covariance") is not None:
            edits = edits | _factor_covariances(edits["covariance"], len(self.classes), self.n_features_in)
        return super().apply_edits(edits)

    def strip_for_prediction(self) -> Self:
        return replace(super().strip_for_prediction(), covariance=None)


@serializable
class QuadraticDiscriminantAnalysis(DiscriminantModel[QuadraticDiscriminantState]):
    """A classifier with a Gaussian for each class, each with its own covariance.

    Parameters
    ----------
    solver : "svd" or "eigen", default="svd"
        Both use the same statistics. As in scikit-learn, "eigen" does not apply a numeric `reg_param`.
    shrinkage : "adaptive", None, "auto" or float from 0 to 1, default="adaptive"
        "adaptive" moves a class's covariance toward the pooled one if it has fewer than 5 rows for each feature,
        or a constant column. A numeric `reg_param` or a `covariance_estimator` replaces it. A number is how far
        to move each covariance toward a multiple of the identity. "auto" is Ledoit and Wolf's amount on
        standardized columns, and takes a second pass.
    priors : array of shape (n_classes,), optional
        Fixed class probabilities. The default is the class frequencies.
    reg_param : float from 0 to 1, or "auto", default="auto"
        A number r makes each covariance ``(1 - r) * S + r * I``. "auto" instead raises only the
        variances that the data cannot resolve to a floor, so singular data fits.
    store_covariance : bool, default=False
    tol : float, default=1e-4
        With a numeric `reg_param`, `fit` rejects a covariance that has an eigenvalue this small.
    covariance_estimator : estimator, optional
        Such as those of ``sklearn.covariance``. It needs the rows in memory.
    verbose : int, default=0
        If not 0, show a progress bar.
    n_threads : int, optional
        The default is the number of physical cores. The result does not depend on it.

    Attributes
    ----------
    classes_, priors_ : ndarrays of shape (n_classes,)
    means_ : ndarray of shape (n_classes, n_features)
    covariance_ : list of ndarrays of shape (n_features, n_features)
        Only with `store_covariance`.
    scalings_, rotations_ : lists of ndarrays of shape (n_features,) and (n_features, n_features)
        The variances along each class's principal axes, largest first, and those axes as columns. They are
        computed on first use.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> model = QuadraticDiscriminantAnalysis().fit([[-1], [1], [-9], [9]], ["near", "near", "far", "far"])
    >>> model.predict([[0.5], [-20]]).tolist()
    ['near', 'far']
    """

    covariance_ = ModelAttribute[list[Array]](copy_float_list)
    scalings_ = ReadOnlyAttribute[list[Array]]("Assign covariance_ instead.")
    rotations_ = ReadOnlyAttribute[list[Array]]("Assign covariance_ instead.")

    _state_type = QuadraticDiscriminantState
    _required_attributes = ("priors", "means")
    _solvers = ("svd", "eigen")

    def __init__(
        self,
        *,
        solver: str = "svd",
        shrinkage: float | str | None = "adaptive",
        priors: Data = None,
        reg_param: float | str = "auto",
        store_covariance: bool = False,
        tol: float = 1e-4,
        covariance_estimator: Any = None,
        verbose: int = 0,
        n_threads: int | None = None,
    ) -> None:
        self.solver = solver
        self.shrinkage = shrinkage
        self.priors = priors
        self.reg_param = reg_param
        self.store_covariance = store_covariance
        self.tol = tol
        self.covariance_estimator = covariance_estimator
        self.verbose = verbose
        self.n_threads = n_threads

    @row_wise
    def decision_function(self, X: Data) -> Array:
        """Return each class's log posterior, up to a constant for each row.

        With two classes, return only the second class's minus the first's.
        """
        state = self._get_state()
        scores = state.score(self._convert_rows(X, state), Output.SCORES)
        if scores.shape[1] == 2:
            return scores[:, 1] - scores[:, 0]
        return np.add(scores, state.n_features_in * HALF_LOG_TWO_PI, out=scores)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("reg_param", self.reg_param, also=["auto"], maximum=1)

    def _estimate_fields(self, summary: ClassSummary, dataset: Dataset | None) -> Fields:
        statistics, d = summary.statistics, summary.n_features
        moments, dtype = statistics.get_moments(), statistics.dtype
        covariances = estimate_covariances(self, moments, summary.classes, dataset)
        if self._is_adaptive and isinstance(self.reg_param, str):
            covariances = shrink_class_covariances(covariances, moments, statistics.count_effective_rows())
        floor = VarianceFloor(FLOAT64, d, data_dtype=dtype)
        if not isinstance(self.reg_param, str):
            if self.solver == "svd":
                covariances = (1 - self.reg_param) * covariances + self.reg_param * np.eye(d)
            if dataset is not None:  # partial_fit keeps the floor, because its first batches may be singular
                self._check_full_rank(covariances, summary.classes)
                floor = VarianceFloor(FLOAT64, d, np.zeros(d), data_dtype=dtype)
        covariances, precisions_cholesky = floor(_FULL, covariances, moments)
        return {
            "priors": self._estimate_priors(summary),
            "means": estimate_class_means(moments).astype(dtype),
            "precisions_cholesky": precisions_cholesky,
            "needs_float64": floor.was_clipped,
            "covariance": list(covariances.astype(dtype)) if self.store_covariance else None,
        }

    def _check_full_rank(self, covariances: Floats, classes: Array) -> None:
        n_clipped = _FULL.storage.clip_eigenvalues(covariances, np.full(covariances.shape[1], self.tol), 1e-15)[2]
        if n_clipped.any():
            raise np.linalg.LinAlgError(
                f"The covariance matrix of class {classes[n_clipped.argmax()]} is not full rank: it has an eigenvalue "
                f'below tol={self.tol:g}. Increase the value of `reg_param` or `shrinkage`, or use reg_param="auto".'
            )

    def _create_state(self, values: Fields) -> QuadraticDiscriminantState | None:
        has_covariances = "covariance" in values or values.keys() >= {"scalings", "rotations"}
        return super()._create_state(values) if has_covariances else None

    def _convert_assigned_attributes(self, values: Fields) -> Fields:
        if values.keys() >= {"scalings", "rotations"} and "covariance" not in values:
            rotations, scalings = np.asarray(values["rotations"], np.float64), np.asarray(values["scalings"])
            covariances = list(rotations * scalings[:, None] @ rotations.mT)
        else:
            covariances = values["covariance"]
        d = get_last_axis_size(values["means"])
        fields = {name: values.get(name) for name in ("priors", "means", "covariance")}
        return fields | {"n_features_in": d} | _factor_covariances(covariances, values["classes"].size, d)
