"""Independent normal features of sparse rows, at a cost proportional to the stored values. A stored NaN is missing."""

from dataclasses import replace
from functools import reduce
from itertools import pairwise

import numpy as np

from ..._data.categories import EncodedColumn
from ..._data.conversion import convert_dense
from ..._data.in_memory import CsrArrays, InMemoryDataset
from ..._kernels import Features, Output, Rows, Scatter
from ..._typing import Array, Floats
from ..gaussians import HALF_LOG_TWO_PI, CachedGaussians, Gaussians
from ..moments import Moments, accumulate_moments
from ..scoring import Term, create_gaussian_term

_MIN_BATCH_VALUES = 1 << 20  # stored values that are summarized at a time
_DENSE_TILE_VALUES = 1 << 17
# Expanding (x - mean)^2 / variance into powers of x has an absolute error of eps * mean^2 / variance.
_MAX_SQUARED_OFFSET = 1e5


def _slice_csr(dataset: InMemoryDataset, start: int, stop: int) -> CsrArrays:
    assert dataset.csr_arrays is not None
    indptr, indices, values = dataset.csr_arrays
    entries = slice(indptr[start], indptr[stop])
    return CsrArrays(indptr[start : stop + 1] - indptr[start], indices[entries], values[entries])


def accumulate_sparse_moments(dataset: InMemoryDataset, labels: EncodedColumn) -> Moments:
    """Return per-feature moments, with a weight sum for each class and column."""
    batch_values = max(_MIN_BATCH_VALUES, 4 * len(labels.values) * dataset.n_features)
    batch_size = int(batch_values / max(1, dataset.values_per_row))
    bounds = pairwise([*range(0, dataset.n_rows, batch_size), dataset.n_rows])
    return reduce(Moments.merge, (_accumulate_batch(dataset, labels, start, stop) for start, stop in bounds))


def _accumulate_batch(dataset: InMemoryDataset, labels: EncodedColumn, start: int, stop: int) -> Moments:
    """Merge the moments of the stored values, grouped by class and column, with those of the implicit zeros."""
    indptr, indices, values = _slice_csr(dataset, start, stop)
    k, d, lengths, codes = len(labels.values), dataset.n_features, np.diff(indptr), labels.codes[start:stop]
    groups = (codes.astype(np.int64) * d).repeat(lengths) + indices
    row_weights = None if dataset.weights is None else dataset.weights[start:stop]
    weights = None if row_weights is None else row_weights.repeat(lengths)
    # Both sums add in row order, so a column that is stored in every row has a zero weight of exactly 0.
    zero_weights = np.bincount(codes, row_weights, k)[:, None] - np.bincount(groups, weights, k * d).reshape(k, d)
    moments = Moments(zero_weights.astype(np.float64, copy=False), np.zeros((k, d)), np.zeros((k, d)))
    if not len(values):
        return moments
    slots = np.zeros(k * d, np.int32)  # for each group that has a stored value, its index in `stored_groups`
    slots[groups] = 1
    stored_groups = np.flatnonzero(slots)
    slots[stored_groups] = np.arange(len(stored_groups))
    value_slots, references = slots[groups], np.empty((len(stored_groups), 1))
    references[value_slots, 0] = values
    column = replace(convert_dense(values[:, None], dataset.n_threads), allow_nan=True)
    column.sampled_from = dataset.with_nan_allowed()
    stored = accumulate_moments(
        column if weights is None else column.with_weights(weights), value_slots, references, Scatter.PER_FEATURE
    )
    arrays = [array.reshape(-1, 1) for array in (moments.weight_sum, moments.mean, moments.scatter)]
    weight_sum, mean, scatter = (array[stored_groups] for array in arrays)
    merged = stored.merge(Moments(weight_sum, mean, scatter))
    if not np.isfinite(merged.scatter).all():
        column.raise_non_finite_error()
    for array, merged_values in zip(arrays, (merged.weight_sum, merged.mean, merged.scatter), strict=True):
        array[stored_groups] = merged_values
    return moments


class SparseGaussianScorer:
    """Log densities of sparse rows: that of a row of zeros, plus a quadratic polynomial of each stored value.

    The polynomial would cancel in a column where some mean is far from 0. Nearly all rows of that class store such a
    column, so there are few of them, and they are scored as dense columns.
    """

    def __init__(self, gaussians: Gaussians, output: Output) -> None:
        scales, means = gaussians.select_precisions_cholesky(output), gaussians.means
        self._features = Features(means.shape[1])
        with np.errstate(over="ignore"):
            is_dense = ((means * scales) ** 2).max(axis=0) > _MAX_SQUARED_OFFSET
        self._dense_indices = np.where(is_dense, is_dense.cumsum() - 1, -1)
        dense_arrays = (np.ascontiguousarray(array[:, is_dense]) for array in (means, gaussians.precisions_cholesky))
        self._dense_gaussians = CachedGaussians(gaussians.covariance_type, np.zeros(len(means)), *dense_arrays)
        scales = scales * ~is_dense
        log_normalizers = (np.log(gaussians.precisions_cholesky) - HALF_LOG_TWO_PI) * ~is_dense
        self._zero_terms = np.ascontiguousarray((log_normalizers - (means * scales) ** 2 / 2).T)
        self._zero_row_scores = self._zero_terms.sum(axis=0)
        self._linear = np.ascontiguousarray((means * scales * scales).T)
        self._quadratic = np.ascontiguousarray((scales**2 / -2).T)

    def create_term(self, dataset: InMemoryDataset) -> Term:
        """The scores exclude the classes' log priors."""

        def compute_term(start: int, stop: int) -> Array:
            with np.errstate(over="ignore", invalid="ignore"):
                scores = self._score_sparse_columns(_slice_csr(dataset, start, stop))
            if n_dense := self._dense_gaussians.means.shape[1]:
                step = max(1, _DENSE_TILE_VALUES // n_dense)
                for first, last in pairwise([*range(start, stop, step), stop]):
                    scores[first - start : last - start] += self._score_dense_columns(dataset, first, last)
            return scores

        return compute_term

    def _score_sparse_columns(self, csr: CsrArrays) -> Floats:
        def multiply(values: Floats, coefficients: Floats) -> Floats:
            rows = Rows.from_csr(csr.indptr, csr.indices, values, len(coefficients))
            assert rows is not None
            return self._features.multiply(rows, coefficients)

        has_missing = (is_missing := np.isnan(csr.values)).any()
        values = np.where(is_missing, 0, csr.values) if has_missing else csr.values
        scores = multiply(values, self._linear)
        scores += multiply(values * values, self._quadratic)
        scores += self._zero_row_scores
        if has_missing:
            scores -= multiply(is_missing.astype(np.float64), self._zero_terms)
        return scores

    def _score_dense_columns(self, dataset: InMemoryDataset, start: int, stop: int) -> Floats:
        indptr, indices, values = _slice_csr(dataset, start, stop)
        entries = np.flatnonzero((columns := self._dense_indices[indices]) >= 0)
        tile = np.zeros((stop - start, self._dense_gaussians.means.shape[1]))
        tile[np.searchsorted(indptr, entries, side="right") - 1, columns[entries]] = values[entries]
        rows = replace(convert_dense(tile), allow_nan=bool(np.isnan(tile).any()), sampled_from=dataset)
        return create_gaussian_term(rows, self._dense_gaussians, Output.SCORES)(0, len(tile))
