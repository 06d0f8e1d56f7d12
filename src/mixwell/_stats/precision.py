"""Scores float32 rows in float32, and rescores in float64 those whose result rounding may have changed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._data.conversion import convert_dense
from .._data.in_memory import InMemoryDataset
from .._kernels import Output
from .._typing import Array

_MIN_FLOAT32_ROWS = 64  # for fewer, checking whether float32 is accurate costs more than float32 saves
_PROBE_ROWS = 32
MIN_PROBED_ROWS = 8 * _PROBE_ROWS
_SEARCH_BATCH_ROWS = 1 << 18
_RESCORE_BATCH_VALUES = 1 << 21


@dataclass(slots=True)
class Scores:
    log_likelihood: float
    log_top_responsibility: float
    values: Any = None  # the requested `Output` for each row

    def __add__(self, other: Scores) -> Scores:
        return Scores(
            self.log_likelihood + other.log_likelihood, self.log_top_responsibility + other.log_top_responsibility
        )


# Scores any rows, in float64 if the flag is set. If a row needs float64, the log-likelihood is not finite.
type ScoringPass = Callable[[InMemoryDataset, bool], Scores]


def is_float32_profitable(dataset: InMemoryDataset) -> bool:
    return dataset.dtype == np.float32 and not dataset.allow_nan and dataset.n_rows >= _MIN_FLOAT32_ROWS


def _find_rows_needing_float64(values: Array) -> Array:
    """The float32 kernel flags such a row with a negative label, or NaN as its first value."""
    first_column = values.reshape(len(values), -1)[:, 0]
    return np.flatnonzero(first_column < 0 if values.dtype.kind == "i" else np.isnan(first_column))


def _select_rows(dataset: InMemoryDataset, indices: Array) -> InMemoryDataset:
    rows = convert_dense(dataset.take(indices, use_float64=False), n_threads=dataset.n_threads)
    return replace(rows, known=None if dataset.known is None else dataset.known[indices], sampled_from=dataset)


def probe_float32(run_pass: ScoringPass, dataset: InMemoryDataset, output: Output) -> bool:
    """Like `compare_precisions`, but with too few rows to pay for that, it allows float32 only if rows are rescored."""
    if dataset.n_rows < (1 if output == Output.SCORES else 4) * MIN_PROBED_ROWS:
        return output != Output.SCORES
    return compare_precisions(run_pass, dataset, output)


def compare_precisions(run_pass: ScoringPass, dataset: InMemoryDataset, output: Output) -> bool:
    """Return whether, on a sample, float32 scores match float64, or other outputs need few rows rescored."""
    sample = _select_rows(dataset, np.arange(_PROBE_ROWS) * (dataset.n_rows // _PROBE_ROWS))
    approximate = run_pass(sample, False).values
    if output != Output.SCORES:
        return 3 * len(_find_rows_needing_float64(approximate)) < _PROBE_ROWS
    exact = run_pass(sample, True).values
    with np.errstate(over="ignore", invalid="ignore"):
        return bool((np.abs(approximate - exact) <= 1e-5 * np.abs(exact - exact[::-1]).mean(axis=0)).all())


def score_with_float64_fallback(run_pass: ScoringPass, dataset: InMemoryDataset, use_float32: bool) -> Scores:
    """Run the pass, and rescore the flagged rows in float64. That corrects `values`, but not the totals."""
    scores = run_pass(dataset, not use_float32)
    if math.isfinite(scores.log_likelihood):
        return scores
    if not use_float32:
        dataset.raise_non_finite_error()
    if scores.values is None:
        return score_with_float64_fallback(run_pass, dataset, False)
    batch_size = max(1, _RESCORE_BATCH_VALUES // dataset.n_features)
    for start in range(0, dataset.n_rows, _SEARCH_BATCH_ROWS):
        flagged = start + _find_rows_needing_float64(scores.values[start : start + _SEARCH_BATCH_ROWS])
        for first in range(0, len(flagged), batch_size):
            indices = flagged[first : first + batch_size]
            scores.values[indices] = score_with_float64_fallback(run_pass, _select_rows(dataset, indices), False).values
    return scores
