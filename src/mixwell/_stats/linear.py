"""Scores rows with a linear function, or with a sum of terms, and normalizes the scores over the classes."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from .._data.conversion import FLOAT32, FLOAT64
from .._data.in_memory import InMemoryDataset
from .._kernels import Features, Output, PackedGaussians, Rows, Whitening
from .._parallel.executor import Block, BlockExecutor
from .._typing import Array, Floats
from .precision import (
    MIN_PROBED_ROWS,
    Scores,
    compare_precisions,
    is_float32_profitable,
    probe_float32,
    score_with_float64_fallback,
)
from .scoring import Term, allocate_output

# The arithmetic for float32 rows. "auto" uses float32 only if a sample of the rows shows it to be accurate.
type Precision = Literal["float32", "auto", "float64"]


_MIN_PACKED_COLUMNS = 64  # of coefficients; fewer are packed quickly on each call
_PROBE_COLUMNS = 16


class Operands(NamedTuple):
    features: Features
    coefficients: Array
    panels: Array | None


@dataclass(frozen=True, eq=False)
class LinearFunction:
    """``(X - center) @ coefficients + intercepts``. It converts its arrays for the kernel once for each dtype."""

    coefficients: Array  # d x k
    intercepts: Floats
    center: Floats | None = None

    @cached_property
    def float32_operands(self) -> Operands:
        with np.errstate(over="ignore"):
            return self._convert_operands(FLOAT32)

    @cached_property
    def float64_operands(self) -> Operands:
        return self._convert_operands(FLOAT64)

    def _convert_operands(self, dtype: np.dtype[Any]) -> Operands:
        center = None if self.center is None else self.center.astype(dtype)
        features = Features(len(self.coefficients), center=center, use_float64=dtype == FLOAT64)
        coefficients = np.ascontiguousarray(self.coefficients, dtype)
        panels = features.pack_panels(coefficients) if len(self.intercepts) >= _MIN_PACKED_COLUMNS else None
        return Operands(features, coefficients, panels)

    @cached_property
    def probe_function(self) -> LinearFunction:
        """The outputs with the largest coefficients, which risk the most cancellation, and evenly spaced others."""
        by_norm = np.argsort(np.abs(self.coefficients).sum(axis=0), kind="stable")
        evenly_spaced = np.linspace(0, len(by_norm) - 1, _PROBE_COLUMNS // 2, dtype=int)
        columns = np.union1d(by_norm[-_PROBE_COLUMNS // 2 :], evenly_spaced)
        return LinearFunction(self.coefficients[:, columns], self.intercepts[columns], self.center)


def score_linear(
    dataset: InMemoryDataset, function: LinearFunction, output: Output, dtype: np.dtype[Any], precision: Precision
) -> Array:
    """Return `output`, as `dtype`, for the scores that `function` gives each row."""
    intercepts = function.intercepts
    tolerances = math.inf if output == Output.SCORES else 1e4, 0.0

    def run_pass(rows: InMemoryDataset, use_float64: bool, function: LinearFunction = function) -> Scores:
        features, coefficients, panels = function.float64_operands if use_float64 else function.float32_operands
        term = create_linear_term(rows, features, coefficients, panels=panels)
        return _sum_terms(rows, [term], function.intercepts, output, use_float64, False, dtype, tolerances)

    use_float32 = precision != "float64" and dtype == FLOAT32 and is_float32_profitable(dataset)
    if use_float32 and precision == "auto":
        if output != Output.SCORES:  # the intercepts are as large as the products whose rounding errors add up
            tolerances = 0, 0.01 + 1e-4 * np.abs(intercepts).max(where=np.isfinite(intercepts), initial=0)
        probe = partial(probe_float32, run_pass)
        if output == Output.SCORES and dataset.n_rows < MIN_PROBED_ROWS and len(intercepts) >= 8 * _PROBE_COLUMNS:
            probe = partial(compare_precisions, partial(run_pass, function=function.probe_function))
        use_float32 = (
            len(intercepts) > 2 and np.abs(function.coefficients[:, 0]).max() > 1e-20 and probe(dataset, output)
        )
    return score_with_float64_fallback(run_pass, dataset, use_float32).values


def create_linear_term(
    dataset: InMemoryDataset,
    features: Features,
    coefficients: Array,
    exclusion: LinearFunction | None = None,
    panels: Array | None = None,
) -> Term:
    """A class gets the score -inf for each row on which `exclusion` is positive."""

    def compute_term(start: int, stop: int) -> Array:
        rows = dataset.read(start, stop)
        scores = features.multiply(rows, coefficients, panels)
        if exclusion is not None:
            if not np.isfinite(scores).all():
                dataset.raise_non_finite_error()
            scores[features.multiply(rows, exclusion.coefficients) + exclusion.intercepts > 0] = -np.inf
        return scores

    return compute_term


def score_terms(
    dataset: InMemoryDataset,
    terms: list[Term],
    log_priors: Floats,
    output: Output,
    has_zero_probabilities: bool,
    dtype: np.dtype[Any] = FLOAT64,
) -> Array:
    """Return `output`, as `dtype`, for the float64 scores ``log_priors + sum(terms)``.

    With `has_zero_probabilities`, a term may be -inf. A row with zero likelihood in every class gets the priors.
    """
    return _sum_terms(dataset, terms, log_priors, output, True, has_zero_probabilities, dtype, (math.inf, 0)).values


def _sum_terms(
    dataset: InMemoryDataset,
    terms: list[Term],
    intercepts: Floats,
    output: Output,
    use_float64: bool,
    has_zero_probabilities: bool,
    dtype: np.dtype[Any],
    tolerances: tuple[float, float],
) -> Scores:
    """`tolerances` are the kernel's `max_exact_score` and `tie_tolerance`. The log-likelihood is only 0 or NaN."""
    k = len(intercepts)
    normalizer = PackedGaussians(Whitening.PRECOMPUTED, None, None, intercepts, use_float64)
    out = allocate_output(output, dataset.n_rows, k, k, dtype)
    assert out is not None

    def score_block(block: Block) -> float:
        total = 0.0
        for start, stop in block.iter_tiles(2 * k, min_rows=96 if use_float64 else 192):
            scores = terms[0](start, stop)
            for term in terms[1:]:
                scores += term(start, stop)
            if has_zero_probabilities:
                zero_likelihood_rows = np.flatnonzero((scores + intercepts).max(axis=1) == -np.inf)
                scores[zero_likelihood_rows] = 0
            target = scores if use_float64 and out.dtype == np.float32 else out[start:stop]
            total += 0 * normalizer.score(Rows.from_array(scores), output, target, None, False, *tolerances)[0]
            if use_float64 and total:
                dataset.raise_non_finite_error()
            if target is scores:
                with np.errstate(over="ignore"):
                    out[start:stop] = scores
            if has_zero_probabilities and output in (Output.SCORES, Output.LOG_DENSITIES):
                out[start + zero_likelihood_rows] = -np.inf
        return total

    cycles_per_term = 20 + 5 * k + dataset.values_per_row * (1 + k / (2 if dataset.is_sparse else 8))
    return Scores(sum(BlockExecutor(dataset, len(terms) * cycles_per_term).map(score_block)), 0, out)
