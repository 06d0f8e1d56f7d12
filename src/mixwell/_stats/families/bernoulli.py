"""Binary features. A row's log-likelihood is that of all features absent, plus the log odds of those present."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..._data.columns import ColumnReader
from ..._data.conversion import convert_dense
from ..._data.in_memory import InMemoryDataset
from ..._data.lookup import MIN_REPORTED_ROWS
from ..._kernels import Entry, Rows, Section, SectionKind, pack_bits
from ..._parallel.executor import BlockExecutor
from ..._typing import Array, Floats
from ..._warnings import emit_warning
from ..counts import Counts, convert_to_log_probabilities, mask_zero_probabilities, run_entry_tiles, select_pseudocounts
from ..gaussians import compute_log
from ..linear import LinearFunction
from ..moments import Moments
from .base import OutcomeFamily, ReadSection, TableReader, check_counts

_PROBED_ROWS = 64
_MIN_LOG_ABSENT = -750.0  # for sparse rows, whose log odds must be below infinity; its exponential is 0


def estimate_bernoulli(
    counts: Floats, weight_sum: Floats, pseudocounts: Floats, n_threads: int | None
) -> tuple[Floats, Floats, Floats]:
    """Return the log probabilities of presence, features x classes, and the results of `compute_log_odds`."""
    log_present, log_odds, log_absent_by_tile = np.empty(counts.shape), np.empty(counts.shape), {}
    has_zeros = not pseudocounts.all()

    def smooth_tile(entries: slice) -> None:
        tile_pseudocounts = select_pseudocounts(pseudocounts, entries)
        present = np.add(counts[entries], tile_pseudocounts, out=log_present[entries])
        absent = np.subtract(weight_sum, counts[entries], out=log_odds[entries])
        if has_zeros:
            absent[absent < 1e-12 * weight_sum] = 0  # the rounding error of summing the same weights in two orders
        absent += tile_pseudocounts
        totals = present + absent
        for smoothed in (present, absent):
            convert_to_log_probabilities(smoothed, totals, 2, may_be_empty=has_zeros)
        log_absent_by_tile[entries.start] = compute_log_odds(present, absent, has_zeros, log_odds[entries])[1]

    run_entry_tiles(smooth_tile, counts, n_threads)
    first, *others = (log_absent_by_tile[start] for start in sorted(log_absent_by_tile))
    return log_present, log_odds, sum(others, first)


def compute_log_odds(
    log_present: Floats, log_absent: Floats, has_zeros: bool, out: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return the log odds, and each class's log probability of all features absent. Both take log(0) as 0."""
    if has_zeros:
        log_present, log_absent = mask_zero_probabilities(log_present)[0], mask_zero_probabilities(log_absent)[0]
    log_all_absent = np.einsum("ec->c", log_absent)  # before `out`, which may be `log_absent`, is written
    return np.subtract(log_present, log_absent, out=out), log_all_absent


def create_exclusion(log_present: Floats) -> LinearFunction:
    """Return the function that counts, for each class, a row's features whose value has probability 0."""
    never_present, always_present = np.isneginf(log_present), log_present == 0
    coefficients = np.subtract(never_present, always_present, dtype=np.float64, order="C")
    return LinearFunction(coefficients, always_present.sum(axis=0, dtype=np.float64))


class BernoulliFamily(OutcomeFamily):
    """A value above 0 is present. Each column has two entries: absent, and then present."""

    name, fields, section_kind = "bernoulli", ("bernoulli_prob",), SectionKind.BITS

    def __init__(self, columns: Sequence[int]) -> None:
        super().__init__(columns, [2] * len(columns))

    def read_summands(self, reader: TableReader) -> InMemoryDataset:
        check_counts(dataset := self.read(reader), self.name)
        signs: Floats = np.sign(dataset.read(0, dataset.n_rows).copy())
        return convert_dense(signs.astype(np.float32), dataset.n_threads)

    def convert_moments(self, moments: Moments) -> Counts:
        present = np.clip(moments.mean, 0, 1).T
        return Counts(_interleave(1 - present, present) * moments.weight_sum.T.repeat(2, axis=0))

    def prepare_sections(self, dataset: InMemoryDataset) -> ReadSection:
        if dataset.csr_arrays is not None:
            check_counts(replace(dataset, allow_nan=False), self.name)
            indptr, indices, values = dataset.csr_arrays
            rows = Rows.from_csr(indptr, 2 * indices + 1, np.sign(values), self.n_entries)
            assert rows is not None
            return lambda start, stop: Section.from_rows(SectionKind.COUNTS, rows.slice_rows(start, stop))
        bits_per_value, words = self._pack_rows(dataset, 1)
        return lambda start, stop: Section.from_bits(words[start:stop], len(self.columns), bits_per_value)

    def _pack_rows(self, dataset: InMemoryDataset, bits_per_value: int) -> tuple[int, Array]:
        words = np.empty((dataset.n_rows, (dataset.n_features * bits_per_value + 31) // 32), np.uint32)
        executor = BlockExecutor(dataset, 10 + dataset.n_features)
        flags = executor.map(lambda block: pack_bits(block.read(), bits_per_value, words[block.span]))
        has_nan, has_invalid = map(any, zip(*flags, strict=True))
        if has_invalid:
            check_counts(dataset, self.name)
        return self._pack_rows(dataset, 2) if has_nan and bits_per_value == 1 else (bits_per_value, words)

    def to_fields(self, values: Floats) -> tuple[Floats]:
        return (np.exp(values[1::2].T, order="C"),)

    def from_fields(self, *fields: Floats) -> Floats:
        self.check_field(self.fields[0], fields[0], "from 0 to 1", (fields[0] >= 0) & (fields[0] <= 1))
        present = fields[0].T.astype(np.float64)
        return compute_log(_interleave(1 - present, present))

    def draw(self, values: Floats, position: int, labels: Array, generator: np.random.Generator) -> Array:
        present: Floats = np.exp(values[2 * position + 1])
        return (generator.random(len(labels)) < present[labels]).astype(np.int64)

    def predict(self, values: Floats, position: int, responsibilities: Floats) -> Array:
        present: Floats = np.exp(values[2 * position + 1])
        probabilities: Floats = np.einsum("ic,c->i", responsibilities, present)
        return (probabilities > 0.5).astype(np.int64)


def report_one_based_columns(reader: ColumnReader, columns: list[int]) -> None:
    """Answers that are coded 1 and 2 would all be present. Only a column whose first rows suggest that is searched."""
    if not columns or reader.n_rows < MIN_REPORTED_ROWS:
        return
    dataset = reader.read_numbers(columns)
    head = dataset.read(0, min(_PROBED_ROWS, dataset.n_rows)).copy()
    is_suspect: Array = (np.fmin.reduce(head) >= 1) & (np.fmax.reduce(head) == 2)
    for position in np.flatnonzero(is_suspect).tolist():
        values = reader.read_numbers([columns[position]]).read(0, reader.n_rows).copy()
        if np.unique(values[values == values]).tolist() == [1, 2]:
            emit_warning(
                f"In X, {reader.describe_column(columns[position])} holds only 1 and 2, and the Bernoulli family takes "
                'both as present. Use the family "categorical", or the codes 0 and 1.'
            )
            return


def _interleave(absent: Floats, present: Floats) -> Floats:
    return np.stack([absent, present], axis=1).reshape(2 * len(present), present.shape[1])


def convert_to_sparse_coefficients(coefficients: Floats) -> None:
    """For a table of only Bernoulli columns: replace the terms of absent values by a constant, in place."""
    absent, present = coefficients[Entry.HEADER_SIZE :: 2], coefficients[Entry.HEADER_SIZE + 1 :: 2]
    np.maximum(absent, _MIN_LOG_ABSENT, out=absent)
    present -= absent
    coefficients[Entry.CONSTANT] += absent.sum(axis=0)


def complete_sparse_sums(sums: Floats) -> None:
    """For a table of only Bernoulli columns: derive the counts of absent values, in place."""
    np.maximum(sums[Entry.WEIGHT] - sums[Entry.HEADER_SIZE + 1 :: 2], 0, out=sums[Entry.HEADER_SIZE :: 2])
