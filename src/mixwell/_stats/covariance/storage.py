"""The algebra of the three storage formats of a covariance: a matrix, its diagonal, or one variance.

Every array has a leading axis over covariances. `precisions_cholesky` holds upper-triangular factors U with
U @ U.T equal to the precision, so (x - mean) @ U has the identity as its covariance.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ..._kernels import compute_precisions_cholesky, sum_logs
from ..._parallel.blas import run_matrix_ranges
from ..._typing import Array, Floats


class NotPositiveDefiniteError(ValueError):
    pass


class ClippedAxes(NamedTuple):
    """The eigenpairs of one matrix that were below the floor, after each feature was divided by its scale."""

    values: Floats
    vectors: Floats  # as columns
    scales: Floats
    max_value: float  # the matrix's largest eigenvalue


class Clipping(NamedTuple):
    covariances: Floats
    precisions_cholesky: Floats
    counts: Array  # of clipped eigenvalues, for each covariance
    axes: dict[int, ClippedAxes]  # by the index of the covariance; only for matrices


class CovarianceStorage(ABC):
    ndim: int

    @abstractmethod
    def count_parameters(self, d: int) -> int: ...

    @abstractmethod
    def from_variances(self, variances: Floats) -> Floats:
        """Return the covariances in this format that are nearest to the diagonal ones with these variances."""

    @abstractmethod
    def get_variances(self, covariances: Floats, d: int) -> Floats: ...

    @abstractmethod
    def compute_precisions_cholesky(self, covariances: Floats) -> Floats:
        """Return the factors U, or raise NotPositiveDefiniteError."""

    @abstractmethod
    def factor_precisions(self, precisions: Floats) -> Floats:
        """Return the factors U, or raise NotPositiveDefiniteError."""

    @abstractmethod
    def compute_precisions(self, precisions_cholesky: Floats) -> Floats: ...

    @abstractmethod
    def compute_covariance_cholesky(self, precisions_cholesky: Floats) -> Floats:
        """Return the inverse factors, which transform standard normal rows to rows with these covariances."""

    @abstractmethod
    def multiply(self, rows: Floats, factor: Floats) -> Floats:
        """Return `rows` times a single Cholesky factor."""

    @abstractmethod
    def clip_eigenvalues(self, covariances: Floats, floor: Floats, conditioning: float) -> Clipping:
        """Return the likeliest covariances above diag(floor).

        A matrix is also kept above `conditioning` times its own diagonal.
        """

    def from_scatter(self, scatter: Floats) -> Floats:
        return self.from_variances(scatter)

    def symmetrize(self, covariances: Floats) -> Floats:
        """Remove asymmetry from rounding. Raise NotPositiveDefiniteError if there is more."""
        return covariances

    def are_close(self, left: Floats, right: Floats, tolerance: float) -> bool:
        """Whether covariances or precisions agree, relative to the variances in `left`."""
        return bool((np.abs(left - right) <= tolerance * np.abs(left)).all())

    def compute_log_determinants(self, precisions_cholesky: Floats, d: int, use_float64: bool = True) -> Floats:
        """Return the log determinants of the factors, which are first rounded to float32 unless `use_float64`."""
        return (
            sum_logs(self.get_variances(precisions_cholesky, d), use_float64)
            if self.ndim
            else d * sum_logs(precisions_cholesky[:, None], use_float64)
        )


class DiagonalStorage(CovarianceStorage):
    ndim = 1

    def count_parameters(self, d: int) -> int:
        return d

    def from_variances(self, variances: Floats) -> Floats:
        return variances

    def get_variances(self, covariances: Floats, d: int) -> Floats:
        return covariances

    def compute_precisions_cholesky(self, covariances: Floats) -> Floats:
        return 1 / self.factor_precisions(covariances)

    def factor_precisions(self, precisions: Floats) -> Floats:
        if not precisions.min() > 0:
            raise NotPositiveDefiniteError
        return np.sqrt(precisions)

    def compute_precisions(self, precisions_cholesky: Floats) -> Floats:
        return precisions_cholesky**2

    def compute_covariance_cholesky(self, precisions_cholesky: Floats) -> Floats:
        return 1 / precisions_cholesky

    def multiply(self, rows: Floats, factor: Floats) -> Floats:
        return rows * factor

    def clip_eigenvalues(self, covariances: Floats, floor: Floats, conditioning: float) -> Clipping:
        clipped = np.maximum(covariances, self.from_variances(floor[None]))
        counts = (clipped > covariances).reshape(len(clipped), -1).sum(axis=1)
        return Clipping(clipped, 1 / np.sqrt(clipped), counts, {})


class ScalarStorage(DiagonalStorage):
    ndim = 0

    def count_parameters(self, d: int) -> int:
        return 1

    def from_variances(self, variances: Floats) -> Floats:
        return variances.sum(axis=1) / variances.shape[1]

    def get_variances(self, covariances: Floats, d: int) -> Floats:
        return covariances[:, None].repeat(d, axis=1)


class MatrixStorage(CovarianceStorage):
    ndim = 2

    def count_parameters(self, d: int) -> int:
        return d * (d + 1) // 2

    def from_scatter(self, scatter: Floats) -> Floats:
        return scatter

    def symmetrize(self, covariances: Floats) -> Floats:
        if not self.are_close(covariances, covariances.transpose(0, 2, 1), 1e-5):
            raise NotPositiveDefiniteError
        return (covariances + covariances.transpose(0, 2, 1)) / 2

    def are_close(self, left: Floats, right: Floats, tolerance: float) -> bool:
        scales = np.sqrt(np.abs(left.diagonal(axis1=1, axis2=2)))
        return bool((np.abs(left - right) <= tolerance * scales[:, None] * scales[:, :, None]).all())

    def from_variances(self, variances: Floats) -> Floats:
        return variances[:, :, None] * np.eye(variances.shape[1])

    def get_variances(self, covariances: Floats, d: int) -> Floats:
        return covariances.diagonal(axis1=1, axis2=2)

    def compute_precisions_cholesky(self, covariances: Floats) -> Floats:
        precisions_cholesky, failed = _factor_covariances(covariances)
        if failed:
            raise NotPositiveDefiniteError
        return precisions_cholesky

    def factor_precisions(self, precisions: Floats) -> Floats:
        try:  # reversing both axes turns a lower factor into an upper one
            return _map_matrices(lambda subset: np.linalg.cholesky(subset[:, ::-1, ::-1])[:, ::-1, ::-1], precisions)
        except np.linalg.LinAlgError:
            raise NotPositiveDefiniteError from None

    def compute_precisions(self, precisions_cholesky: Floats) -> Floats:
        def multiply_by_transpose(subset: Floats) -> Floats:
            products = subset @ subset.transpose(0, 2, 1)
            return (products + products.transpose(0, 2, 1)) / 2

        return _map_matrices(multiply_by_transpose, precisions_cholesky)

    def compute_covariance_cholesky(self, precisions_cholesky: Floats) -> Floats:
        return np.array([lapack.dtrtri(factor)[0] for factor in precisions_cholesky])

    def multiply(self, rows: Floats, factor: Floats) -> Floats:
        return rows @ factor

    def clip_eigenvalues(self, covariances: Floats, floor: Floats, conditioning: float) -> Clipping:
        precisions_cholesky, clipping_indices = _factor_covariances(covariances, floor, conditioning)
        n_clipped = np.zeros(len(precisions_cholesky), np.int64)
        axes: dict[int, ClippedAxes] = {}
        if clipping_indices:
            covariances = covariances.copy()

            def clip_range(start: int, stop: int) -> None:
                subset = clipping_indices[start:stop]
                selected = covariances[subset]
                scales = np.sqrt(np.maximum(floor, conditioning * selected.diagonal(axis1=1, axis2=2)))[:, :, None]
                values, vectors = np.linalg.eigh(selected / scales / scales.transpose(0, 2, 1))
                n_clipped[subset] = (values < 1).sum(axis=1)
                lowest = slice(n_clipped[subset].max())
                corrections = scales * vectors[:, :, lowest] * np.sqrt(np.maximum(1 - values[:, None, lowest], 0))
                covariances[subset] = selected = selected + corrections @ corrections.transpose(0, 2, 1)
                precisions_cholesky[subset] = self.compute_precisions_cholesky(selected)
                for i, index in enumerate(subset):
                    if count := n_clipped[index]:
                        axes[index] = ClippedAxes(
                            values[i, :count], vectors[i, :, :count], scales[i, :, 0], values[i, -1]
                        )

            run_matrix_ranges(clip_range, len(clipping_indices), len(floor), 3 * len(floor) ** 3)
        return Clipping(covariances, precisions_cholesky, n_clipped, axes)


def _map_matrices(function: Callable[[Floats], Floats], matrices: Floats) -> Floats:
    results = np.empty(matrices.shape)

    def fill_range(start: int, stop: int) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            results[start:stop] = function(matrices[start:stop])

    run_matrix_ranges(fill_range, *matrices.shape[:2])
    return results


def _factor_covariances(
    covariances: Floats, floor: Floats | None = None, conditioning: float = 0
) -> tuple[Floats, list[int]]:
    """Return the factors, and the indices of the matrices that are not positive definite or may need clipping."""
    precisions_cholesky, needs_clipping = np.empty(covariances.shape), np.empty(len(covariances), bool)

    def fill_range(start: int, stop: int) -> None:
        compute_precisions_cholesky(
            covariances[start:stop], precisions_cholesky[start:stop], needs_clipping[start:stop], floor, conditioning
        )

    if covariances.size < 1000:  # skip the scheduling overhead: a search makes thousands of small calls
        compute_precisions_cholesky(covariances, precisions_cholesky, needs_clipping, floor, conditioning)
    else:
        run_matrix_ranges(fill_range, *covariances.shape[:2])
    return precisions_cholesky, needs_clipping.nonzero()[0].tolist()
