"""Linear transforms of a sample that do not depend on its columns' units, and the partitions that they suggest."""

from functools import cached_property

import numpy as np

from ..._kernels import agglomerate_rows
from ..._typing import Array, Floats
from .sample import Sample

MAX_ROTATED_FEATURES = 64
_CLIPPED_FRACTION = 0.005  # of the rows, at each end of a column


class Views:
    """Each view is rounded to float32, so that a change of units does not even change how ties are broken."""

    def __init__(self, sample: Sample, complete: Floats, epsilon: float) -> None:
        """`complete` has the sample's rows without missing values, and `epsilon` is the precision of X."""
        self._weights, self._complete, self._epsilon = sample.weights, complete, epsilon

    @cached_property
    def standardized(self) -> Floats:
        return standardize_columns(self._clipped, self._weights)

    @cached_property
    def _clipped(self) -> Floats:
        """The rows, with values far beyond the range of all but a few moved nearer, so that they set no scale."""
        values, count = self._complete, max(2, int(_CLIPPED_FRACTION * len(self._complete)))
        if len(values) < 10 * count:
            return values
        low, high = np.partition(values, (count, -1 - count), axis=0)[[count, -1 - count]]
        margin = np.where(high > low, high - low, np.inf)
        clipped = values.clip(low - margin, high + margin)
        return values if (clipped == values).all() else clipped

    @cached_property
    def _principal(self) -> tuple[Floats, Floats]:
        return self._decompose(self.standardized)

    def _decompose(self, standardized: Floats) -> tuple[Floats, Floats]:
        """Return the principal components with unit variances, and their standard deviations before that."""
        roots = np.ones((1, 1)) if self._weights is None else np.sqrt(self._weights)[:, None]
        _, singular_values, axes = np.linalg.svd(standardized * roots, full_matrices=False)
        deviations = singular_values / np.sqrt(len(standardized))
        is_resolved = deviations > 1e3 * self._epsilon * deviations[0]
        if not is_resolved.any():
            return standardized, np.ones(standardized.shape[1])
        return standardized @ (axes[is_resolved].T / deviations[is_resolved]), deviations[is_resolved]

    @cached_property
    def scaled(self) -> Floats:
        """The rows in their own units, up to a common factor."""
        centered = self._clipped - self._clipped.mean(axis=0)
        return centered / (np.abs(centered).max() or 1)

    @cached_property
    def kmeans_views(self) -> list[Floats]:
        views = [self.standardized]
        if self._clipped is not self._complete:  # the extreme rows may be a small cluster
            views.append(standardize_columns(self._complete, self._weights))
        if 1 < self._complete.shape[1] <= MAX_ROTATED_FEATURES:
            whitened, deviations = self._principal
            views += [whitened * np.sqrt(deviations), whitened, compute_multimodal_view(whitened, self._weights)]
        return [view.astype(np.float32) for view in views]

    def create_agglomeration_view(self) -> Floats:
        """Return the half-whitened principal components, which are also mclust's choice."""
        if self._complete.shape[1] > MAX_ROTATED_FEATURES:
            return self.standardized.astype(np.float32)
        if self._clipped is self._complete:
            whitened, deviations = self._principal
        else:
            whitened, deviations = self._decompose(standardize_columns(self._complete, self._weights))
        return (whitened * np.sqrt(deviations)).astype(np.float32)


def standardize_columns(values: Floats, weights: Floats | None) -> Floats:
    """Return columns with mean 0 and variance 1. A constant column becomes 0."""
    centered = values - values[0]
    ranges = np.abs(centered).max(axis=0)
    centered /= np.where(ranges > 0, ranges, 1)  # so that no square overflows
    fractions = np.full(len(values), 1 / len(values)) if weights is None else weights / weights.sum()
    centered -= fractions @ centered
    deviations = np.sqrt(fractions @ centered**2)
    return centered / np.where(deviations > 0, deviations, 1)


def compute_multimodal_view(whitened: Floats, weights: Floats | None) -> Floats:
    """Return the axes of the fourth-moment matrix, each scaled by how far its kurtosis is below a Gaussian's.

    Clusters of similar size lie along the axes of low kurtosis, however elongated they are (Peña and Prieto, 2001).
    """
    fractions = np.full(len(whitened), 1 / len(whitened)) if weights is None else weights / weights.sum()
    fourth_moments = (whitened.T * (fractions * np.einsum("ij,ij->i", whitened, whitened))) @ whitened
    rotated = whitened @ np.linalg.eigh(fourth_moments)[1]
    squares = rotated * rotated
    return rotated * np.maximum(3 - fractions @ (squares * squares), 0.05)


class Hierarchy:
    """A model-based agglomeration, which has a partition for every number of clusters."""

    def __init__(self, view: Floats, weights: Floats | None) -> None:
        values = np.ascontiguousarray(view, np.float64)
        prior_scatter = float(np.average(values * values, axis=0, weights=weights).mean())
        self._merges = agglomerate_rows(values, weights, prior_scatter or 1.0)

    def cut(self, k: int) -> Array:
        """Return the labels of the partition into k clusters."""
        n_rows = len(self._merges) + 1
        kept, removed = self._merges[: n_rows - k].T
        roots = np.arange(n_rows)
        roots[removed] = kept
        while ((parents := roots[roots]) != roots).any():
            roots = parents
        return ((roots == np.arange(n_rows)).cumsum(dtype=np.int32) - 1)[roots]
