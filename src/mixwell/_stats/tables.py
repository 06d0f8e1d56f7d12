"""Passes over a table whose columns are independent within each component."""

import copy
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, NoReturn, Self

import numpy as np
from scipy import sparse

from .._data.conversion import FLOAT64, convert_dense_or_sparse
from .._data.dataset import LocalDataset
from .._data.in_memory import InMemoryDataset, compute_weight_scale
from .._data.partitioned import PartitionedDataset
from .._kernels import Entry, Output, Section, run_table_pass
from .._parallel.executor import Block, BlockExecutor
from .._typing import Array, Floats
from .counts import Counts
from .families.base import ReadSection, TableReader
from .families.bernoulli import complete_sparse_sums, convert_to_sparse_coefficients
from .families.schema import Schema
from .linear import score_terms
from .moments import Moments
from .scoring import Term

SPARSE_FAMILIES = ("bernoulli", "multinomial")

type Statistics = dict[str, Counts | Moments]  # by the name of the family


@dataclass(frozen=True, slots=True)
class _SectionSource:
    """What an executor reads: the sections of a range of rows."""

    n_rows: int
    n_features: int
    row_bytes: float
    n_threads: int | None
    readers: list[ReadSection]
    is_zero_copy: bool = True

    def read(self, start: int, stop: int) -> Any:
        return [read_section(start, stop) for read_section in self.readers]


class EncodedTable(LocalDataset):
    """Rows in memory, as the kernel reads them. `datasets` has the columns of each family of `schema`."""

    dtype, y, first_row = FLOAT64, None, 0
    weights: Floats | None = None
    known: Array | None = None  # for each row, its component or -1
    weight_scale = 1.0

    def __init__(self, schema: Schema, datasets: list[InMemoryDataset], n_threads: int | None) -> None:
        self.schema, self.datasets, self.n_threads = schema, datasets, n_threads
        self.n_rows, self.n_features = datasets[0].n_rows, len(schema.column_families)
        self.total_weight = float(self.n_rows)
        self._readers = [family.prepare_sections(rows) for family, rows in zip(schema.families, datasets, strict=True)]
        self._executors: dict[tuple[int, int | None], BlockExecutor] = {}
        self.has_sparse_bits = datasets[0].is_sparse and schema.families[0].name == "bernoulli"

    @classmethod
    def from_reader(cls, schema: Schema, reader: TableReader) -> Self:
        if isinstance(reader, InMemoryDataset):
            check_sparse_families({*schema.column_families})
        table = cls(schema, [family.read(reader) for family in schema.families], reader.n_threads)
        table.y, table.first_row, table.feature_names = reader.y, reader.first_row, reader.feature_names
        return table if reader.weights is None else table.with_weights(reader.weights)

    def with_weights(self, weights: Floats) -> Self:
        table = copy.copy(self)
        table.weights, table.total_weight, table._executors = weights, float(weights.sum()), {}
        table.weight_scale = compute_weight_scale(weights.max())
        return table

    def without_known(self) -> Self:
        table = copy.copy(self)
        table.known = None
        return table

    @cached_property
    def lookups_per_row(self) -> float:
        """Roughly, the vector additions for one row and 8 components."""
        costs = {"bernoulli": 0.25, "categorical": 1, "multinomial": 1}
        pairs = zip(self.schema.families, self.datasets, strict=True)
        return sum(rows.values_per_row * (1 if rows.is_sparse else costs.get(family.name, 2)) for family, rows in pairs)

    def estimate_cycles(self, width: int) -> float:
        """Estimate the processor cycles of a pass, for one row and `width` components."""
        return (40 + 4 * self.lookups_per_row) * max(1, width / 8)

    def get_executor(self, width: int) -> BlockExecutor:
        if (key := (width, self.n_threads)) not in self._executors:
            row_bytes = sum(rows.row_bytes for rows in self.datasets)
            source = _SectionSource(self.n_rows, self.n_features, row_bytes, self.n_threads, self._readers)
            self._executors[key] = BlockExecutor(source, self.estimate_cycles(width))
        return self._executors[key]

    def read_sections(self, start: int, stop: int) -> list[Section]:
        return [read_section(start, stop) for read_section in self._readers]

    def compute_log_base_measure(self, start: int, stop: int) -> Floats:
        total = np.zeros(stop - start)
        for family, rows in zip(self.schema.families, self.datasets, strict=True):
            if family.has_base_measure:
                total += family.compute_log_base_measure(rows, start, stop)
        return total

    def check_magnitudes(self) -> None:
        """Raise for a value that is infinite, or whose square is."""
        for family, rows in zip(self.schema.families, self.datasets, strict=True):
            if family.name != "categorical" and abs(rows.check_finite()[2]) > 1e140:
                rows.raise_non_finite_error()

    def raise_non_finite_error(self) -> NoReturn:
        self.check_magnitudes()
        raise ValueError("Weighted sums of the values of X overflow. Rescale X or sample_weight.")


type TableDataset = EncodedTable | PartitionedDataset[EncodedTable]


def check_sparse_families(names: set[str | None]) -> None:
    if len(names) > 1 or not names <= {*SPARSE_FAMILIES}:
        raise TypeError(
            'Sparse data was passed for X, which requires families="bernoulli" or families="multinomial". '
            "Otherwise use X.toarray()."
        )


@dataclass(frozen=True, eq=False)
class TableModel:
    """The parameters of one mixture, or of several with the same number of components."""

    schema: Schema
    values: Floats

    def __getstate__(self) -> dict[str, Any]:
        return {"schema": self.schema, "values": self.values}

    @cached_property
    def _dense_coefficients(self) -> Floats:
        return self.schema.pack(self.values)

    @cached_property
    def _sparse_coefficients(self) -> Floats:
        convert_to_sparse_coefficients(coefficients := self.schema.pack(self.values))
        return coefficients

    def get_coefficients(self, table: EncodedTable) -> Floats:
        return self._sparse_coefficients if table.has_sparse_bits else self._dense_coefficients

    def create_term(self, table: EncodedTable, output: Output) -> Term:
        """The scores exclude the log weights, and also the base measure if that does not affect `output`."""
        coefficients, k = self.get_coefficients(table), self.values.shape[1]

        def compute_term(start: int, stop: int) -> Array:
            scores: Floats = run_table_pass(table.read_sections(start, stop), coefficients, k)
            if not scores.min() > -np.inf and not scores.max(axis=1).min() > -np.inf:
                checked_once()
            if output in (Output.SCORES, Output.LOG_DENSITIES):
                scores += table.compute_log_base_measure(start, stop)[:, None]
            return scores

        checked_once = cache(table.check_magnitudes)
        return compute_term

    def score(self, table: EncodedTable, output: Output) -> Array:
        """A row that is impossible in every component gets the weights as its probabilities."""
        log_weights = np.ascontiguousarray(self.values[0])
        return score_terms(table.datasets[0], [self.create_term(table, output)], log_weights, output, True)


@dataclass(frozen=True, slots=True)
class Expectation:
    """The result of an E step. The totals have an entry for each mixture, and exclude the base measure."""

    weight_sum: Floats
    statistics: Statistics
    log_likelihood: Floats
    log_top_responsibility: Floats


def run_e_step(dataset: TableDataset, model: TableModel, n_mixtures: int = 1) -> Expectation:
    schema, width = model.schema, model.values.shape[1]
    sums = dataset.map_reduce(partial(_sum_partition, model, n_mixtures), operator.add)[:, :width]
    statistics = {
        family.name: family.convert_sums(sums[span], values)
        for (family, values), span in zip(schema.iter_values(model.values), schema.entry_spans, strict=True)
    }
    return Expectation(sums[Entry.WEIGHT], statistics, sums[Entry.CONSTANT, :n_mixtures], sums[Entry.TOP, :n_mixtures])


def _sum_partition(model: TableModel, n_mixtures: int, table: EncodedTable) -> Floats:
    coefficients, width, weights, known = (
        model.get_coefficients(table),
        model.values.shape[1],
        table.weights,
        table.known,
    )

    def accumulate_block(block: Block, sums: Floats) -> None:
        sections: Any = block.read()
        run_table_pass(
            sections,
            coefficients,
            width // n_mixtures,
            n_mixtures,
            sums,
            None if weights is None else weights[block.span],
            None if known is None else known[block.span],
        )

    min_rows = 4 * len(coefficients) / max(1, table.lookups_per_row)
    sums = table.get_executor(width).reduce(accumulate_block, np.zeros(coefficients.shape), min_rows)
    if not np.isfinite(sums[Entry.HEADER_SIZE :, :width]).all():
        table.raise_non_finite_error()
    if table.has_sparse_bits:
        complete_sparse_sums(sums)
    return sums


def sum_log_base_measure(dataset: TableDataset, schema: Schema) -> float:
    if not any(family.has_base_measure for family in schema.families):
        return 0.0
    return dataset.map_reduce(_sum_partition_base_measure, operator.add)


def _sum_partition_base_measure(table: EncodedTable) -> float:
    def sum_block(block: Block) -> float:
        total = 0.0
        for start, stop in block.iter_tiles(1 + int(table.lookups_per_row)):
            terms = table.compute_log_base_measure(start, stop)
            total += float(np.sum(terms if table.weights is None else terms * table.weights[start:stop]))
        return total

    return sum(table.get_executor(32).map(sum_block))


def draw_sample(
    dataset: TableDataset, schema: Schema, size: int, seed: int, known_weight: float = 0, row_weight: float = 1
) -> EncodedTable:
    """Return about `size` rows in memory, drawn by weight without replacement, which weigh `row_weight` on average.

    Rows of a known component, whose total weight is `known_weight`, are also sampled as if they were all rows.
    """
    scale = size / dataset.total_weight if dataset.n_rows > size else math.inf
    extract = partial(_extract_sample, scale, size / known_weight if known_weight else 0.0, row_weight, seed)
    *pieces, weights, known = zip(*dataset.map_reduce(extract, operator.add), strict=True)
    stack: Callable[..., Any] = (
        partial(sparse.vstack, format="csr") if sparse.issparse(pieces[0][0]) else np.concatenate
    )
    datasets = [convert_dense_or_sparse(stack(each), dataset.n_threads).with_nan_allowed() for each in pieces]
    sample = EncodedTable(schema, datasets, dataset.n_threads).with_weights(np.concatenate(weights))
    sample.known = np.concatenate(known) if known_weight else None
    return sample


def _extract_sample(
    scale: float, known_scale: float, row_weight: float, seed: int, table: EncodedTable
) -> list[tuple[Any, ...]]:
    """The random numbers do not depend on the partitioning."""
    weights: Floats = np.ones(table.n_rows) if table.weights is None else table.weights
    known: Array = np.full(table.n_rows, -1, np.int32) if table.known is None else table.known
    with np.errstate(invalid="ignore", over="ignore"):
        scales: Floats = np.where(known < 0, scale, max(scale, known_scale))
        probabilities: Floats = (weights * scales).clip(max=1)
    fractions = np.random.Generator(np.random.PCG64(seed).advance(table.first_row)).random(table.n_rows)
    rows = np.flatnonzero(fractions < probabilities)
    sample_weights = weights[rows] / probabilities[rows] * min(1, scale * row_weight)
    return [(*(each.extract(rows) for each in table.datasets), sample_weights, known[rows])] if len(rows) else []
