"""LDA's shared covariance, as a map W that whitens it. With fewer rows than features no d x d matrix is formed."""

from dataclasses import dataclass

import numpy as np

from .._data.conversion import FLOAT64
from .._data.in_memory import InMemoryDataset
from .._kernels import Scatter
from .._stats.classes import ClassStatistics, ClassSummary, accumulate_class_moments, create_summary
from .._stats.covariance.regularization import FLOOR_FRACTION, VarianceFloor
from .._stats.covariance.shrinkage import PooledShrinkage
from .._stats.covariance.types import COVARIANCE_TYPES
from .._typing import Floats


@dataclass(frozen=True, slots=True)
class MatrixWhitening:
    matrix: Floats

    def apply(self, rows: Floats) -> Floats:
        """Return ``rows @ W``."""
        return rows @ self.matrix

    def apply_transposed(self, rows: Floats) -> Floats:
        """Return ``rows @ W.T``."""
        return rows @ self.matrix.T


class LowRankWhitening:
    """Whitens the covariance that `scatter_root` gives, after `shrinkage` or else the variance floor.

    With each feature scaled to its target or floor, that covariance is the identity except along at most n_rows axes.
    """

    def __init__(self, statistics: ClassStatistics, shrinkage: PooledShrinkage | None) -> None:
        assert statistics.scatter_root is not None
        root, moments = statistics.scatter_root / np.sqrt(statistics.weight_sum.sum()), statistics.get_moments()
        floor = VarianceFloor(FLOAT64, root.shape[1], data_dtype=statistics.dtype)
        if shrinkage is None:
            self._scales, axes, norms = floor.decompose_root(root, moments)
            self._axes, self._corrections = axes[norms > 1] / norms[norms > 1, None], 1 / norms[norms > 1] - 1
            return
        standardized, intensity = shrinkage.standardize(root), shrinkage.intensity
        eigenvalues, vectors = np.linalg.eigh(standardized @ standardized.T)
        target, axis_targets = shrinkage.compute_targets(eigenvalues)
        selected = eigenvalues > shrinkage.compute_rounding_noise(eigenvalues)
        variances = (1 - intensity) * eigenvalues[selected] + intensity * axis_targets[selected]
        self._axes = (vectors[:, selected] / np.sqrt(eigenvalues[selected])).T @ standardized
        self._corrections = np.sqrt(intensity * target / variances) - 1
        min_variance = FLOOR_FRACTION * floor.compute_within_variance(COVARIANCE_TYPES["tied_diag"], moments)
        self._scales = np.sqrt(np.where(shrinkage.scales > 0, intensity * target * shrinkage.scales**2, min_variance))

    def _rescale_axes(self, rows: Floats) -> Floats:
        return rows + (rows @ self._axes.T * self._corrections) @ self._axes

    def apply(self, rows: Floats) -> Floats:
        return self._rescale_axes(rows / self._scales)

    def apply_transposed(self, rows: Floats) -> Floats:
        return self._rescale_axes(rows) / self._scales


type Whitener = MatrixWhitening | LowRankWhitening


def compute_principal_axes(rows: Floats, tol: float) -> tuple[Floats, Floats]:
    """Return all singular values, and the right singular vectors of those above `tol` times the largest."""
    if min(rows.shape) < 32 or tol < 1e-5:  # otherwise the Gram matrix is accurate enough, and much faster
        _, singular_values, axes = np.linalg.svd(rows, full_matrices=False)
        return singular_values, axes[singular_values > tol * singular_values.max(initial=0)]
    is_tall = len(rows) > rows.shape[1]
    eigenvalues, eigenvectors = np.linalg.eigh(rows.T @ rows if is_tall else rows @ rows.T)
    singular_values = np.sqrt(np.maximum(eigenvalues[::-1], 0))
    selected = eigenvectors.T[::-1][singular_values > tol * singular_values[0]]
    return singular_values, selected if is_tall else selected @ rows / singular_values[: len(selected), None]


def summarize_high_dimensional(estimator_name: str, dataset: InMemoryDataset) -> ClassSummary:
    """The root is the R of a QR decomposition, so it reveals no more of the rows than the pooled scatter does."""
    labels = dataset.encode_labels(estimator_name)
    moments = accumulate_class_moments(dataset, labels, Scatter.PER_FEATURE)
    residuals = dataset.take(np.arange(dataset.n_rows)) - moments.mean[labels.codes]
    if dataset.weights is not None:
        residuals *= np.sqrt(dataset.weights)[:, None]
    return create_summary(dataset, labels, moments=moments, scatter_root=np.linalg.qr(residuals, mode="r"))
