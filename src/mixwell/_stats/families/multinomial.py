"""Rows of counts: the multinomial, and the Dirichlet-multinomial as a correction to it."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from ..._data.in_memory import InMemoryDataset
from ..._kernels import SectionKind
from ..._typing import Array, Floats
from ..counts import Counts, convert_to_log_probabilities, log_rising_factorial, run_entry_tiles, select_pseudocounts
from ..gaussians import compute_log
from ..moments import Moments
from ..scoring import Term
from .base import Alpha, OutcomeFamily, TableReader, check_counts

_BATCH_VALUES = 1 << 16
_AUTO_MEAN_PSEUDOCOUNT = 0.1  # most of many outcomes are rare, and one observation would not smooth them


def estimate_multinomial(counts: Floats, pseudocounts: Floats, n_threads: int | None = 1) -> Floats:
    """Return the log probabilities, features x classes, of one multinomial for each class."""
    totals, logs = np.einsum("ec->c", counts) + pseudocounts.sum(), np.empty(counts.shape)

    def smooth_tile(entries: slice) -> None:
        smoothed = np.add(counts[entries], select_pseudocounts(pseudocounts, entries), out=logs[entries])
        convert_to_log_probabilities(smoothed, totals, len(counts), may_be_empty=True)

    run_entry_tiles(smooth_tile, counts, n_threads)
    return logs


def _compute_log_correction(alphas: Floats, counts: Floats) -> Floats:
    """The log of the rising factorial divided by the power. It is 0 for counts of 0 and 1."""
    return log_rising_factorial(alphas, counts) - counts * np.log(alphas)


def create_dirichlet_multinomial_term(dataset: InMemoryDataset, log_means: Floats, concentration: Floats) -> Term:
    """Return the Dirichlet-multinomial's log-likelihood minus that of the multinomial at the posterior mean."""
    batch_size = max(1, _BATCH_VALUES // len(concentration))

    def compute_term(start: int, stop: int) -> Array:
        rows = sparse.coo_array(dataset.extract(np.arange(start, stop)))
        if rows.data.min(initial=0) < 0:
            dataset.check_non_negative("MultinomialNB (input X)")
        counts, scores = rows.data.astype(np.float64), np.zeros((stop - start, len(concentration)))
        row_totals, inverse = np.unique(np.bincount(rows.row, counts, len(scores)), return_inverse=True)
        repeated = np.flatnonzero((counts != 0) & (counts != 1))
        for batch in np.split(repeated, range(batch_size, len(repeated), batch_size)):
            alphas = np.exp(log_means[rows.col[batch]]) * concentration
            np.add.at(scores, rows.row[batch], _compute_log_correction(alphas, counts[batch, None]))
        return scores - _compute_log_correction(concentration, row_totals[:, None])[inverse]

    return compute_term


class MultinomialFamily(OutcomeFamily):
    """All its columns together are one vector of counts, in which NaN is 0."""

    name, fields, section_kind, has_base_measure = "multinomial", ("multinomial_prob",), SectionKind.COUNTS, True
    mean_total = 1.0  # of the counts in a row, which the model does not describe

    def __init__(self, columns: Sequence[int]) -> None:
        super().__init__(columns, [len(columns)])

    def read(self, reader: TableReader) -> InMemoryDataset:
        check_counts(dataset := super().read(reader), self.name)
        return dataset

    def convert_moments(self, moments: Moments) -> Counts:
        return Counts((moments.weight_sum * np.maximum(moments.mean, 0)).T)

    def find_empty_columns(self, statistics: Counts) -> Array:
        return np.zeros(len(self.columns), bool)

    def compute_log_base_measure(self, dataset: InMemoryDataset, start: int, stop: int) -> Floats:
        rows = sparse.coo_array(dataset.extract(np.arange(start, stop)))
        counts = np.nan_to_num(rows.data.astype(np.float64))
        log_factorials = np.bincount(rows.row, gammaln(counts + 1), stop - start)
        return np.asarray(gammaln(np.bincount(rows.row, counts, stop - start) + 1) - log_factorials)

    def create_prior(self, statistics: Counts, alpha: Alpha, row_weight: float, resolution: Floats) -> Floats:
        prior = super().create_prior(statistics, alpha, row_weight, resolution)
        return prior * max(1, _AUTO_MEAN_PSEUDOCOUNT * len(prior)) if alpha is None else prior

    def compute_implied_statistics(self, values: Floats, weight_sum: Floats) -> Counts:
        return super().compute_implied_statistics(values, weight_sum * self.mean_total)

    def to_fields(self, values: Floats) -> tuple[Floats]:
        return (np.exp(values.T, order="C"),)

    def from_fields(self, *fields: Floats) -> Floats:
        is_valid = (fields[0] >= 0) & fields[0].any(axis=-1, keepdims=True)
        self.check_field(self.fields[0], fields[0], "non-negative, and not all 0 in any row", is_valid)
        return compute_log(fields[0].T / fields[0].sum(axis=1, dtype=np.float64))

    def draw(self, values: Floats, position: int, labels: Array, generator: np.random.Generator) -> Array:
        """Independent Poisson counts are multinomial given their total."""
        return generator.poisson(self.mean_total * np.exp(values[position])[labels])

    def predict(self, values: Floats, position: int, responsibilities: Floats) -> Array:
        return np.zeros(len(responsibilities), np.int64)
