"""The interface of a family: the distribution of some columns of a table, within each class or component."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import softmax

from ..._data.columns import ColumnReader
from ..._data.in_memory import InMemoryDataset
from ..._kernels import Section, SectionKind
from ..._parallel.executor import Block, BlockExecutor
from ..._typing import Array, Floats
from ..counts import Counts, convert_to_log_probabilities
from ..moments import Moments

type TableReader = ColumnReader | InMemoryDataset  # the second holds sparse rows
type ReadSection = Callable[[int, int], Section]  # of the rows from start to stop
type Alpha = float | None  # None stands for "auto"


class Family[Statistics: (Counts, Moments), Prior](ABC):
    """The methods that take `values` work on any number of components at once.

    `values` holds the parameters, with a column for each component. They are unconstrained: probabilities, rates and
    standard deviations are logarithms.
    """

    name: ClassVar[str]
    fields: ClassVar[tuple[str, ...]]  # the fitted attributes, without the trailing underscore
    section_kind: ClassVar[SectionKind]
    has_base_measure: ClassVar[bool] = False

    n_values: int  # the rows of `values`
    n_entries: int  # the rows of the kernel's coefficients and sums
    n_parameters: int  # the free parameters of one component

    def __init__(self, columns: Sequence[int]) -> None:
        self.columns = columns

    def read(self, reader: TableReader) -> InMemoryDataset:
        """Return the columns as the unweighted numbers that the kernel takes, in which NaN is a missing value."""
        return (reader.read_numbers(self.columns) if isinstance(reader, ColumnReader) else reader).with_nan_allowed()

    def read_summands(self, reader: TableReader) -> InMemoryDataset:
        """Return the numbers whose moments in each class `convert_moments` takes."""
        return self.read(reader)

    def convert_moments(self, moments: Moments) -> Statistics:
        assert not isinstance(self, OutcomeFamily)
        return moments  # type: ignore[return-value]

    def prepare_sections(self, dataset: InMemoryDataset) -> ReadSection:
        return lambda start, stop: Section.from_rows(self.section_kind, dataset.read(start, stop))

    def compute_log_base_measure(self, dataset: InMemoryDataset, start: int, stop: int) -> Floats:
        """Return the term of each row's log probability that no parameter affects, and that the kernel omits."""
        raise NotImplementedError

    def find_resolution(self, sample: InMemoryDataset) -> Floats:
        """Return, for each column whose density is unbounded, the spacing of its values."""
        return np.empty(0)

    def create_reference(self, sample: InMemoryDataset | None) -> Floats:
        """Return the `values` of one component, with which a pass gives the overall statistics."""
        return np.zeros((self.n_values, 1))

    @abstractmethod
    def pack(self, values: Floats, out: Floats) -> None:
        """Write the kernel's coefficients."""

    @abstractmethod
    def convert_sums(self, sums: Floats, values: Floats) -> Statistics:
        """Return the statistics from the sums of a pass with `values`."""

    @abstractmethod
    def create_prior(self, statistics: Statistics, alpha: Alpha, row_weight: float, resolution: Floats) -> Prior:
        """Only the total of `statistics` over the components is used. `row_weight` is the weight of a typical row."""

    @abstractmethod
    def estimate(self, statistics: Statistics, prior: Prior) -> Floats: ...

    @abstractmethod
    def compute_log_prior(self, values: Floats, prior: Prior) -> Floats:
        """Return, for each component, the term that `estimate` maximizes together with the log-likelihood."""

    def find_empty_columns(self, statistics: Statistics) -> Array:
        """Return a mask of the columns in which every value is missing."""
        assert isinstance(statistics, Moments)
        return np.asarray(~statistics.weight_sum.any(axis=0))

    def find_collapsed(self, values: Floats, statistics: Statistics, prior: Prior) -> Array:
        """Return a mask of the components that owe their density to a few equal values."""
        return np.zeros(values.shape[1], bool)

    @abstractmethod
    def compute_implied_statistics(self, values: Floats, weight_sum: Floats) -> Statistics: ...

    def normalize(self, values: Floats) -> None:
        """Make arbitrary `values` valid, in place."""
        return

    @abstractmethod
    def compute_scales(self, values: Floats) -> tuple[Floats | float, Floats | float]:
        """Return the unit in which to perturb each value, and the root of its Fisher information in one row."""

    def blend(self, values: Floats, other: Floats, fraction: float) -> Floats:
        """Return `values` moved toward `other`, so that no probability stays 0."""
        return np.logaddexp(values + np.log1p(-fraction), other + np.log(fraction))

    @abstractmethod
    def to_fields(self, values: Floats) -> tuple[Any, ...]: ...

    @abstractmethod
    def from_fields(self, *fields: Any) -> Floats:
        """Return `values`, or raise ValueError if a fitted attribute is invalid."""

    @abstractmethod
    def draw(self, values: Floats, position: int, labels: Array, generator: np.random.Generator) -> Array:
        """Return a value of the column `columns[position]` from each of the components `labels`."""

    @abstractmethod
    def predict(self, values: Floats, position: int, responsibilities: Floats) -> Array:
        """Return the value to impute in the column `columns[position]`, for each row of `responsibilities`."""

    def check_field(self, name: str, value: Array, requirement: str, is_valid: Array) -> None:
        if value.ndim != 2 or value.shape[1] != len(self.columns):
            raise ValueError(f"{name}_ has shape {value.shape}, but X has {len(self.columns)} {self.name} column(s).")
        if not (is_valid & np.isfinite(value)).all():
            raise ValueError(f"{name}_ must be {requirement}.")


class Outcomes(NamedTuple):
    """Consecutive ranges of entries, one for each distribution that has any outcome."""

    starts: Array
    sizes: Array

    @classmethod
    def from_sizes(cls, all_sizes: Sequence[int]) -> Self:
        sizes = np.array([size for size in all_sizes if size], np.int64)
        return cls(sizes.cumsum() - sizes, sizes)

    def sum_entries(self, matrix: Floats) -> Floats:
        """Return, for each entry, the total of its distribution."""
        if len(matrix) == 2 * len(self.sizes) and self.sizes.max(initial=2) == 2:  # `reduceat` is slow for short ranges
            return (matrix[::2] + matrix[1::2]).repeat(2, axis=0)
        return np.add.reduceat(matrix, self.starts).repeat(self.sizes, axis=0)


def estimate_outcomes(counts: Floats, pseudocounts: Floats, outcomes: Outcomes) -> Floats:
    """Return the log probabilities, in the layout of `counts`."""
    smoothed, sizes = counts + pseudocounts[:, None], outcomes.sizes
    totals = outcomes.sum_entries(smoothed)
    convert_to_log_probabilities(smoothed, totals, sizes.repeat(sizes)[:, None], may_be_empty=True)
    return smoothed


class OutcomeFamily(Family[Counts, Floats]):
    """Distributions over a finite number of outcomes. `values` are log probabilities, and a prior is pseudocounts."""

    def __init__(self, columns: Sequence[int], sizes: Sequence[int]) -> None:
        """`sizes` has the number of outcomes of each distribution."""
        super().__init__(columns)
        self._outcomes, self._offsets = Outcomes.from_sizes(sizes), [*accumulate(sizes, initial=0)]
        self.n_values = self.n_entries = sum(sizes)
        self.n_parameters = self.n_values - len(self._outcomes.sizes)

    def pack(self, values: Floats, out: Floats) -> None:
        out[...] = values

    def convert_sums(self, sums: Floats, values: Floats) -> Counts:
        return Counts(sums)

    def create_prior(self, statistics: Counts, alpha: Alpha, row_weight: float, resolution: Floats) -> Floats:
        """For "auto", each distribution gets one observation, divided as in all rows together."""
        if alpha is not None:
            return np.full(self.n_values, float(alpha))
        counts = statistics.matrix.sum(axis=1) / row_weight + 1 / self._outcomes.sizes.repeat(self._outcomes.sizes)
        return row_weight * counts / self._outcomes.sum_entries(counts)

    def estimate(self, statistics: Counts, prior: Floats) -> Floats:
        return estimate_outcomes(statistics.matrix, prior, self._outcomes)

    def find_empty_columns(self, statistics: Counts) -> Array:
        totals = np.concatenate([[0], statistics.matrix.any(axis=1).cumsum()])
        return np.diff(totals[self._offsets]) == 0

    def compute_log_prior(self, values: Floats, prior: Floats) -> Floats:
        return np.einsum("e,ec->c", prior, values) if prior.any() else np.zeros(values.shape[1])

    def compute_implied_statistics(self, values: Floats, weight_sum: Floats) -> Counts:
        return self.convert_sums(np.exp(values) * weight_sum, values)

    def normalize(self, values: Floats) -> None:
        values -= np.log(self._outcomes.sum_entries(np.exp(values)))

    def compute_scales(self, values: Floats) -> tuple[float, Floats]:
        return 1.0, np.exp(values / 2)


def draw_outcomes(log_probabilities: Floats, labels: Array, generator: np.random.Generator) -> Array:
    """Return the index of an outcome for each label. `log_probabilities` is outcomes x components."""
    outcomes = np.empty(len(labels), np.int64)
    for component, probabilities in enumerate(softmax(log_probabilities, axis=0).T):
        rows = np.flatnonzero(labels == component)
        outcomes[rows] = generator.choice(len(probabilities), len(rows), p=probabilities)
    return outcomes


def check_counts(dataset: InMemoryDataset, family_name: str) -> None:
    """Raise for a negative or an infinite value."""

    def is_valid(values: Floats) -> bool:
        is_complete = dataset.allow_nan or not np.isnan(values).any()
        return (
            is_complete
            and np.fmin.reduce(values, None, initial=0) == 0
            and np.fmax.reduce(values, None, initial=0) < np.inf
        )

    def is_valid_block(block: Block) -> bool:
        return all(is_valid(dataset.read(*tile).copy()) for tile in block.iter_tiles(dataset.n_features))

    csr, executor = dataset.csr_arrays, BlockExecutor(dataset, 10 + 2 * dataset.values_per_row)
    if not (all(executor.map(is_valid_block)) if csr is None else is_valid(csr.values)):
        dataset.check_finite()
        dataset.check_non_negative(f"a {family_name} column of X", " A missing value is NaN.")
