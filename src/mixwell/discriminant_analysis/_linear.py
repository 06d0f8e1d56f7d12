"""The LinearDiscriminantAnalysis estimator."""

from functools import partial
from typing import Any

import numpy as np
from scipy import linalg
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from .._base.attributes import ModelAttribute, ReadOnlyAttribute
from .._base.classifier import Fields, Summarizer, get_last_axis_size
from .._base.estimator import row_wise
from .._base.parameters import check_integer
from .._data.conversion import FLOAT64
from .._data.dataset import Dataset
from .._data.in_memory import InMemoryDataset
from .._kernels import Scatter
from .._serialization import serializable
from .._stats.classes import ClassSummary, estimate_class_means
from .._stats.covariance.regularization import FLOOR_FRACTION, VarianceFloor
from .._stats.covariance.shrinkage import PooledShrinkage, estimate_pooled_shrinkage, shrink_pooled_covariance
from .._stats.covariance.types import COVARIANCE_TYPES
from .._stats.gaussians import compute_log
from .._stats.moments import Moments
from .._typing import Array, Data, Floats
from ._base import DiscriminantModel
from ._linear_state import LinearDiscriminantState, center_discriminants, compute_discriminants, uncenter_discriminants
from ._shrinkage import estimate_covariances
from ._whitening import LowRankWhitening, MatrixWhitening, Whitener, compute_principal_axes, summarize_high_dimensional

_MAX_FLOAT32_SCORE = 500  # float32 scores up to this magnitude give probabilities to about 1e-4


def _compute_total_deviations(moments: Moments) -> Floats:
    """Return each column's standard deviation over all classes, with fewer calls than `compute_total_variance`."""
    total_weight = moments.weight_sum.sum()
    fractions, offsets = moments.weight_sum / total_weight, moments.mean - moments.mean[moments.weight_sum.argmax()]
    offsets -= fractions @ offsets
    offsets *= np.sqrt(fractions)[:, None]
    return np.sqrt(moments.scatter_diagonal.sum(axis=0) / total_weight + np.einsum("cj,cj->j", offsets, offsets))


@serializable
class LinearDiscriminantAnalysis(
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    TransformerMixin,  # type: ignore[misc]
    DiscriminantModel[LinearDiscriminantState],
):
    """A classifier with a Gaussian for each class and one covariance for all, and the projection that separates them.

    Singular data fits: a variance that the data cannot resolve, in any direction, is raised to a floor.

    Parameters
    ----------
    solver : "svd", "lsqr" or "eigen", default="svd"
        All use the same statistics, in scikit-learn's conventions. "svd" pools the classes' covariances by
        their counts, and centers `coef_` and `transform`. The others pool them by `priors`.
    shrinkage : "adaptive", None, "auto" or float from 0 to 1, default="adaptive"
        "adaptive" moves the covariance toward a diagonal one if there are fewer than 5 rows for each feature,
        not counting one for each class. A `covariance_estimator` replaces it. A number is how far to move the
        covariance toward a multiple of the identity. "auto" is Ledoit and Wolf's amount for each class, on
        standardized columns, and takes a second pass.
    priors : array of shape (n_classes,), optional
        Fixed class probabilities. The default is the class frequencies.
    n_components : int, optional
        The columns of `transform`. The default, and the maximum, is ``min(n_classes - 1, n_features)``.
    store_covariance : bool, default=False
    tol : float, default=1e-4
        With "svd", directions whose standard deviation is below this fraction of the largest are omitted from
        `transform`. Above 1e-3, so are those of the standardized covariance.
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
    coef_, intercept_ : ndarrays of shape (n_classes, n_features) and (n_classes,)
        With two classes there is one row: the second class's minus the first's.
    covariance_ : ndarray of shape (n_features, n_features)
        With "svd", only with `store_covariance`.
    xbar_ : ndarray of shape (n_features,)
        The mean of the classes' means, by `priors_`.
    scalings_ : ndarray of shape (n_features, rank)
    explained_variance_ratio_ : ndarray of shape (n_components,)
        The fractions of the variance between classes along its principal axes, after whitening.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> model = LinearDiscriminantAnalysis().fit([[-1], [1], [3], [5]] * 4, ["a", "a", "b", "b"] * 4)
    >>> surface = model.decision_surface("b", "a")
    >>> surface.linear.tolist(), surface.constant
    ([4.0], -8.0)
    """

    coef_ = ModelAttribute[Array]()
    intercept_ = ModelAttribute[Array]()
    scalings_ = ModelAttribute[Array]()
    xbar_ = ModelAttribute[Array]()
    covariance_ = ReadOnlyAttribute[Array]("Edit coef_ and intercept_, or fit with shrinkage or covariance_estimator.")
    explained_variance_ratio_ = ReadOnlyAttribute[Array]("Edit scalings_ to change the projection.")

    _state_type = LinearDiscriminantState
    _required_attributes = ("coef", "intercept")
    _solvers = ("svd", "lsqr", "eigen")

    def __init__(
        self,
        solver: str = "svd",
        shrinkage: float | str | None = "adaptive",
        priors: Data = None,
        n_components: int | None = None,
        store_covariance: bool = False,
        tol: float = 1e-4,
        covariance_estimator: Any = None,
        *,
        verbose: int = 0,
        n_threads: int | None = None,
    ) -> None:
        self.solver = solver
        self.shrinkage = shrinkage
        self.priors = priors
        self.n_components = n_components
        self.store_covariance = store_covariance
        self.tol = tol
        self.covariance_estimator = covariance_estimator
        self.verbose = verbose
        self.n_threads = n_threads

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        """`get_feature_names_out` reads it."""
        return len(self._get_state().projection.intercepts)

    @row_wise
    def decision_function(self, X: Data) -> Array:
        """Return ``X @ coef_.T + intercept_``: each class's log posterior, up to a constant for each row.

        With two classes, return only the second class's minus the first's.
        """
        state = self._get_state()
        scores = state.evaluate(state.decision_function, self._convert_rows(X, state))
        return scores[:, 0] if len(state.classes) == 2 else scores

    @row_wise
    def transform(self, X: Data) -> Array:
        """Project rows onto the directions that best separate the classes.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)

        Returns
        -------
        X_new : ndarray of shape (n_samples, n_components)
        """
        state = self._get_state()
        dataset = self._convert_rows(X, state)
        if not len(state.projection.intercepts):
            return np.empty((dataset.n_rows, 0), state.coef.dtype)
        return state.evaluate(state.projection, dataset)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_integer("n_components", self.n_components, 1, also=[None])

    def _select_scatter(self) -> Scatter:
        pools_by_priors = self.priors is not None and (self.solver != "svd" or self.store_covariance)
        needs_class_scatters = pools_by_priors or self.shrinkage == "auto" or self.covariance_estimator is not None
        return Scatter.MATRICES if needs_class_scatters else Scatter.POOLED

    def _create_summarizer(self, dataset: Dataset, previous: LinearDiscriminantState | None) -> Summarizer:
        has_fixed_target = self.shrinkage and not self._is_adaptive
        needs_matrix = self.solver != "svd" or has_fixed_target or self.store_covariance or self.tol**2 > FLOOR_FRACTION
        is_high_dimensional = isinstance(dataset, InMemoryDataset) and dataset.n_rows < dataset.n_features
        if is_high_dimensional and not needs_matrix and self._select_scatter() == Scatter.POOLED:
            return partial(summarize_high_dimensional, type(self).__name__)
        return super()._create_summarizer(dataset, previous)

    def _estimate_whitener(
        self, summary: ClassSummary, priors: Floats, shrinkage: PooledShrinkage | None, dataset: Dataset | None
    ) -> tuple[Whitener, Any, Any]:
        """Also return the value of `covariance_` and the clipped covariance that was whitened, or None for both."""
        if summary.statistics.scatter_root is not None:
            return LowRankWhitening(summary.statistics, shrinkage), None, None
        moments, weight_sum = summary.statistics.get_moments(), summary.statistics.weight_sum
        covariances = estimate_covariances(self, moments, summary.classes, dataset)
        pooled = covariances[0] if moments.pooled else np.tensordot(priors, covariances, 1)
        reported = within = shrink_pooled_covariance(pooled, shrinkage)
        if self.solver == "svd" and not moments.pooled:
            within = shrink_pooled_covariance(np.tensordot(weight_sum / weight_sum.sum(), covariances, 1), shrinkage)
        floor = VarianceFloor(FLOAT64, summary.n_features, data_dtype=summary.statistics.dtype)
        (within,), (matrix,) = floor(COVARIANCE_TYPES["tied"], within[None], moments)
        if self.solver == "svd" and self.tol**2 > FLOOR_FRACTION:
            deviations = np.sqrt(within.diagonal())
            variances, axes = np.linalg.eigh(within / deviations / deviations[:, None])
            matrix = (axes / np.sqrt(variances) / deviations[:, None])[:, variances > self.tol**2]
        return MatrixWhitening(matrix), reported, within

    def _estimate_fields(self, summary: ClassSummary, dataset: Dataset | None) -> Fields:
        statistics, k, d = summary.statistics, len(summary.classes), summary.n_features
        moments, weight_sum, dtype = statistics.get_moments(), statistics.weight_sum, statistics.dtype
        priors, means = self._estimate_priors(summary), estimate_class_means(moments)
        n_components = int(self.n_components or min(k - 1, d))
        if n_components > min(k - 1, d):
            raise ValueError(
                "n_components cannot be larger than min(n_features, n_classes - 1). "
                f"There are {d} feature(s) and {k} class(es)."
            )
        shrinkage = estimate_pooled_shrinkage(moments, statistics.count_effective_rows()) if self._is_adaptive else None
        whitener, covariance, within = self._estimate_whitener(summary, priors, shrinkage, dataset)
        xbar = means[0] + priors @ (means - means[0])
        center = xbar.astype(dtype).astype(np.float64)
        whitened_means, coefficients, intercepts = compute_discriminants(whitener, means - center)
        intercepts += compute_log(priors * (weight_sum > 0))
        coef, intercept = uncenter_discriminants(center, coefficients, intercepts)
        if k != 2 and self.solver != "svd":  # scikit-learn's convention includes a term that all classes share
            shared_coef = whitener.apply_transposed(whitener.apply(center))
            coef, intercept = coef + shared_coef, intercept - shared_coef @ center / 2

        between = np.sqrt(priors)[:, None] * (whitened_means - priors @ whitened_means)
        singular_values, axes = compute_principal_axes(between, self.tol)
        if self.solver != "eigen":
            scalings = whitener.apply_transposed(axes).T
        elif shrinkage is None:
            # scikit-learn's axes. With shrinkage or priors the difference is indefinite, so it gives no variances.
            total = estimate_covariances(self, moments.merge_groups(), None, dataset)[0]
            scalings = linalg.eigh(total - covariance, within)[1][:, ::-1]
        else:
            scalings = whitener.apply_transposed(np.linalg.eigh(between.T @ between)[1].T[::-1]).T
        # The sign of an axis is arbitrary. Making its largest loading positive is independent of the summation order.
        variances, deviations = singular_values**2, _compute_total_deviations(moments)
        loadings = scalings * deviations[:, None]
        scalings = scalings * np.sign(loadings[np.abs(loadings).argmax(axis=0), np.arange(loadings.shape[1])])

        public = {"priors": priors, "means": means, "xbar": xbar, "coef": coef, "intercept": intercept}
        public |= {"scalings": scalings, "explained_variance_ratio": variances[:n_components] / (variances.sum() or 1)}
        if self.store_covariance or self.solver != "svd":
            public["covariance"] = covariance
        magnitudes = np.abs(coefficients)
        fits_float32 = (deviations @ magnitudes).max() < _MAX_FLOAT32_SCORE and 1e-20 < magnitudes.max() < 1e20
        with np.errstate(over="ignore"):
            return {name: values.astype(dtype, order="C") for name, values in public.items()} | {
                "solver": self.solver,
                "centered_coefficients": np.ascontiguousarray(coefficients),
                "centered_intercepts": intercepts,
                "precision": "float32" if fits_float32 else "auto",
                "n_components": n_components,
                "is_adaptive": self._is_adaptive,
                "whitening": whitener.matrix if isinstance(whitener, MatrixWhitening) else None,
            }

    def _convert_assigned_attributes(self, values: Fields) -> Fields:
        k, d = values["classes"].size, get_last_axis_size(values["coef"])
        ratios = values.get("explained_variance_ratio")
        fields: Fields = {"n_features_in": d, "priors": None, "means": None, "xbar": np.zeros(d)} | values
        fields |= {
            "solver": self.solver,
            "precision": "float64",
            "n_components": (self.n_components or k - 1) if ratios is None else len(ratios),
        }
        placeholders: Fields = {"centered_coefficients": np.zeros((d, k)), "centered_intercepts": np.zeros(k)}
        state = LinearDiscriminantState(**fields, **placeholders)
        state.validate()  # so that a wrong shape is reported by name
        return fields | center_discriminants(state.center, state.coef, state.intercept, k)
