"""Observations of one arm or of several, with the interface of `Sample`, and parameters by arm."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._base.observations import convert_sample
from .._base.probabilities import align_counts
from .._data.categories import infer_dtype
from .._data.containers import is_pandas
from .._data.conversion import convert_floats
from .._data.lookup import align_by_label, split_labels
from .._typing import Array, Data, Floats

NUMBER_TYPES = float, int, np.floating, np.integer, np.bool_


class Support(NamedTuple):
    """The arguments of `convert_sample` for a family of observations."""

    family: str
    minimum: float = -math.inf
    maximum: float = math.inf
    integer_only: bool = False

    def contains(self, value: float) -> bool:
        is_in_range = self.minimum <= value <= self.maximum and math.isfinite(value)
        return is_in_range and (not self.integer_only or value.is_integer())


class SingleObservation:
    """One number of weight 1. It avoids NumPy, whose overhead would dominate a bandit's update."""

    __slots__ = ("values",)
    weight_sum = 1.0

    def __init__(self, value: float) -> None:
        self.values = value

    def compute_weighted_sum(self, values: float | None = None) -> float:
        return self.values if values is None else values

    def compute_moments(self) -> tuple[float, float]:
        return self.values, 0.0

    def compute_max(self, initial: float) -> float:
        return max(initial, self.values)


@dataclass(frozen=True, slots=True)
class GroupedSample:
    """Each statistic has an entry for each arm."""

    values: Floats
    weights: Floats
    arm_indices: Array
    n_arms: int

    @classmethod
    def create(cls, x: Data, sample_weight: Data, support: Support, arm_indices: Array, n_arms: int) -> GroupedSample:
        sample = convert_sample(x, sample_weight, *support)
        if arm_indices.ndim and len(arm_indices) != np.size(x):
            raise ValueError(f"arm has {len(arm_indices)} entries, but x has {np.size(x)}.")
        indices = np.broadcast_to(arm_indices, np.size(x))
        if sample_weight is not None:  # as `convert_sample` does with the values
            indices = indices[np.broadcast_to(convert_floats(sample_weight, "sample_weight") > 0, len(indices))]
        return cls(sample.values, sample.weights, indices, n_arms)

    @property
    def weight_sum(self) -> Floats:
        return self.compute_weighted_sum(1.0)

    def compute_weighted_sum(self, values: Any = None) -> Floats:
        return np.bincount(self.arm_indices, self.weights * (self.values if values is None else values), self.n_arms)

    def compute_moments(self) -> tuple[Floats, Floats]:
        weight_sum = self.weight_sum
        means = self.compute_weighted_sum() / np.where(weight_sum > 0, weight_sum, 1)
        return means, self.compute_weighted_sum((self.values - means[self.arm_indices]) ** 2)

    def compute_max(self, initial: Floats) -> Floats:
        maxima = initial.copy()
        np.maximum.at(maxima, self.arm_indices, self.values)
        return maxima


def broadcast_arms(values: dict[str, Data], arms: Array | None = None, n_arms: int | None = None) -> tuple[Any, ...]:
    """Return the labels of the arms or None, and then each of `values` as a float64 vector, or all as scalars.

    A dict or a Series is matched to `arms` by label, and an arm that it omits gets 0. If there are no arms yet, the
    first distinct labels become theirs, in the same order.
    """
    arrays = []
    for name, value in values.items():
        if arms is None and _has_default_index(value) and n_arms in (None, len(value)):
            value = value.to_numpy()
        elif (labeled := split_labels(value)) is not None:
            keys = infer_dtype(labeled[0])
            if len({*keys.tolist()}) < len(keys) or (arms is not None and np.array_equal(keys, arms)):
                value = labeled[1]
            elif n_arms is None:
                arms, value = None if np.array_equal(keys, np.arange(len(keys))) else keys, labeled[1]
            else:
                value, arms = align_counts(value, arms, n_arms)
        arrays.append(array := convert_floats(value, name))
        if array.ndim > 1 or not array.size or (array.ndim and len(array) != (n_arms := n_arms or len(array))):
            expected = f"of {n_arms} arms" if n_arms else "arm"
            raise ValueError(f"{name} has shape {array.shape}, but must be a number or have one for each {expected}.")
    return arms, *(np.full(n_arms, array) if n_arms else float(array) for array in arrays)


def _has_default_index(values: Data) -> bool:
    return is_pandas(values) and np.array_equal(values.index, np.arange(len(values)))


def check_counts(**counts: Any) -> None:
    for name, values in counts.items():
        if (smallest := values if type(values) is float else values.min()) < 0:
            raise ValueError(f"{name} must be at least 0, but has {smallest:g}.")


def check_exposure(counts: Any, exposure: Any) -> None:
    check_counts(exposure=exposure)
    is_impossible = (exposure == 0) & (counts > 0)
    if is_impossible is not False and np.any(is_impossible):
        raise ValueError(f"exposure is 0 at index {np.argmax(is_impossible)}, where the count is not.")


def align_to_series(exposure: Data, x: Data) -> Data:
    """Return a Series of exposures in the order of a Series of counts, if their indices differ."""
    if not (is_pandas(exposure) and is_pandas(x)) or exposure.index.equals(x.index):
        return exposure
    return align_by_label(exposure, x.index.to_numpy(), "exposure", "rows of x")
