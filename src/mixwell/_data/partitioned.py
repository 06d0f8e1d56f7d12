"""Data that is read one partition at a time. A pass keeps only the merged result."""

import copy
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from .._typing import Array, Data, Floats, Merge
from .containers import unwrap_container
from .conversion import MAX_UNCHECKED_WEIGHT_SCALE, check_max_weight, check_weighted_squares, convert_weights
from .dataset import Dataset, LocalDataset
from .errors import RowError, WeightUnderflowError
from .in_memory import InMemoryDataset, compute_weight_scale, get_overflow_advice

type Converter[Local: LocalDataset] = Callable[[Data, int | None], Local]  # from X and n_threads


@dataclass(frozen=True, slots=True)
class Partition:
    """Corresponding rows of X, y and the weights, in the user's own containers."""

    X: Data
    y: Data = None
    sample_weight: Data = None
    n_threads: int | None = 1
    span: range | None = None  # its rows in the full data set; None if it is the full data set

    def convert[Local: LocalDataset](self, converter: Converter[Local], check_underflow: bool = True) -> Local:
        dataset = converter(self.X, self.n_threads)
        dataset.y, dataset.first_row = self.y, self.span.start if self.span else 0
        if self.sample_weight is None:
            return dataset
        dataset = dataset.with_weights(convert_weights(self.sample_weight, dataset.n_rows, self.span is None))
        if check_underflow and isinstance(dataset, InMemoryDataset):
            check_weighted_squares(dataset)
        return dataset

    def run[Result](self, function: Callable[[Partition], Result]) -> Result:
        """Call `function` on this partition. An error reports its row by the index in the full data set."""
        try:
            return function(self)
        except RowError as error:
            raise error.with_row_offset(self.span.start if self.span else 0) from None


class WeightSummary(NamedTuple):
    total: float
    scale: float
    min_positive: float


class PartitionSource(ABC):
    """A storage backend, which splits X, y and the weights into aligned partitions."""

    example_row: Data  # zeros, with the column names of X, and its dtypes where they are numeric
    is_weighted: bool
    n_threads: int | None

    @property
    @abstractmethod
    def spans(self) -> list[range]:
        """The rows of each partition. None is empty."""

    @abstractmethod
    def map_reduce[Result](
        self, function: Callable[[Partition], Result], merge: Merge[Result], read_rows: bool = True
    ) -> Result:
        """As `Dataset.map_reduce`. Without `read_rows`, only the weights of each partition are sure to be read."""

    @abstractmethod
    def map_rows(self, function: Callable[..., Any], trial_value: float) -> Any:
        """Concatenate `function` of each partition of X: an array with an entry for each row, or a tuple of them.

        It is first called on one row of `trial_value`, to raise errors early and to find the types of its results.
        The other calls have a second argument: an integer that is distinct for each partition.
        """

    def collect_rows(self, function: Callable[[Data], Any], trial_value: float) -> Any:
        """As `map_rows` for one output, but never lazy. If X has an index, the result is a pandas object with it."""
        return self.map_rows(function, trial_value)

    @cached_property
    def weight_summary(self) -> WeightSummary:
        if not self.is_weighted:
            return WeightSummary(float(self.spans[-1].stop), 1.0, 1.0)
        totals, maxima, minima = np.array(self.map_reduce(_summarize_weights, operator.add, read_rows=False)).T
        check_max_weight(maxima.max(), self.spans[-1].stop)
        return WeightSummary(float(totals.sum()), compute_weight_scale(maxima.max()), float(minima.min()))


def create_zero_row(n_features: int, dtype: np.dtype[Any]) -> Array:
    row = unwrap_container(np.zeros((1, n_features), dtype))
    return row if row.dtype.kind in "biufc" else np.zeros(row.shape)


def _summarize_weights(partition: Partition) -> list[tuple[float, float, float]]:
    weights: Floats = convert_weights(partition.sample_weight, len(partition.span or ()), is_full_dataset=False)
    return [(weights.sum(), weights.max(), weights.min(where=weights > 0, initial=np.inf))]


class PartitionedDataset[Local: LocalDataset = InMemoryDataset](Dataset[Local]):
    """It has those attributes of `InMemoryDataset` that describe all rows. Those that need a pass are lazy."""

    allow_nan = False
    unit_length = False
    _check_underflow = True

    def __init__(self, source: PartitionSource, converter: Converter[Local]) -> None:
        self.source, self.n_threads = source, source.n_threads
        self._example: Any = converter(source.example_row, 1)
        self.n_features, self.feature_names = self._example.n_features, self._example.feature_names
        self.dtype = self._example.dtype
        self._converter = converter
        self._transforms: tuple[Callable[[Local], Local], ...] = ()
        self._expects_sparse: bool | None = None

    @cached_property
    def n_rows(self) -> int:  # type: ignore[override]
        return self.source.spans[-1].stop

    @cached_property
    def total_weight(self) -> float:
        return self.source.weight_summary.total

    @property
    def weight_scale(self) -> float:
        return self.source.weight_summary.scale

    @property
    def min_weight(self) -> float:
        return self.source.weight_summary.min_positive

    @property
    def is_sparse(self) -> bool:
        """Once a model has planned for one storage format, every partition must have it."""
        self._expects_sparse = bool(self._example.is_sparse)
        return self._expects_sparse

    @property
    def values_per_row(self) -> float:
        """An estimate, for sparse rows."""
        return min(self.n_features, 100) if self.is_sparse else self.n_features

    def map_reduce[Result](self, function: Callable[[Local], Result], merge: Merge[Result]) -> Result:
        task = partial(_run_on_partition, self._converter, self._expects_sparse, self._transforms, function)
        try:
            return self.source.map_reduce(partial(task, self._check_underflow), merge)
        except WeightUnderflowError:
            if self.weight_scale >= MAX_UNCHECKED_WEIGHT_SCALE:
                raise
        self._check_underflow = False
        return self.map_reduce(function, merge)

    def map_partitions(self, transform: Callable[[Local], Local], **changes: Any) -> Self:
        transformed = copy.copy(self)
        vars(transformed).update(changes, _transforms=(*self._transforms, transform))
        return transformed

    def with_nan_allowed(self: PartitionedDataset) -> PartitionedDataset:
        return self.map_partitions(InMemoryDataset.with_nan_allowed, allow_nan=True)

    def raise_non_finite_error(self: PartitionedDataset) -> NoReturn:
        self.map_reduce(InMemoryDataset.check_finite, max)
        advice = get_overflow_advice(self.weight_scale)
        raise ValueError(f"Sums of squares overflow: the values of X are too large for the model's scale. {advice}")


def _run_on_partition[Result](
    converter: Converter[Any],
    expects_sparse: bool | None,
    transforms: tuple[Callable[[Any], Any], ...],
    function: Callable[[Any], Result],
    check_underflow: bool,
    partition: Partition,
) -> Result:
    dataset = partition.convert(converter, check_underflow)
    if expects_sparse is not None and dataset.is_sparse != expects_sparse:
        raise ValueError(f"The chunks of X should all be {'sparse' if expects_sparse else 'dense'}, as its `meta` is.")
    for transform in transforms:
        dataset = transform(dataset)
    return function(dataset)


type NumericDataset = InMemoryDataset | PartitionedDataset[InMemoryDataset]
