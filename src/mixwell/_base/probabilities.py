"""Probabilities and counts that users pass: matched by label, and normalized if they were rounded."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._data.categories import encode_vector, infer_dtype, to_object_array
from .._data.conversion import convert_floats
from .._data.errors import RowError
from .._data.frames import wrap_frame
from .._data.lookup import CategoryIndex, align_by_label, match_labels, split_labels
from .._data.measurements import find_first_row
from .._data.spelling import quote_value, quote_values
from .._typing import Array, Data, Floats
from .._warnings import emit_warning
from .observations import Sample, convert_sample
from .value import Value

_ROUNDING_ERROR = 0.005 + 1e-7  # of a float32 probability with two decimals
_MAX_ROUNDED_TERMS = 10


def normalize_rounded(probabilities: Floats) -> Floats | None:
    """Return probabilities that sum to 1, or None if rounding does not explain their sum."""
    error = abs((total := probabilities.sum()) - 1)
    if error > _ROUNDING_ERROR * min(len(probabilities), _MAX_ROUNDED_TERMS):
        return None
    return probabilities if error < 1e-15 else probabilities / total


def check_priors(name: str, priors: Array) -> None:
    if priors.min() < 0 or not 0 < priors.max() < np.inf:
        raise ValueError(f"{name} must be non-negative, finite and not all zero.")


def convert_class_priors(requested: Data, classes: Array, name: str = "priors") -> Floats:
    """Return a prior for each class. If their sum differs from 1 by more than rounding, the caller decides."""
    priors = convert_floats(align_by_label(requested, classes, name, "classes"), name).copy()
    if priors.shape != classes.shape:
        raise ValueError(f"Number of priors must match number of classes. Got {priors.size} for {len(classes)}.")
    check_priors("Priors", priors)
    return priors if (normalized := normalize_rounded(priors)) is None else normalized


def estimate_class_priors(requested: Data, classes: Array, weight_sum: Floats) -> Floats:
    """Return the normalized `requested` priors, or if they are None the class frequencies."""
    priors = weight_sum if requested is None else convert_class_priors(requested, classes)
    if requested is not None and abs(priors.sum() - 1) > 1e-5:
        emit_warning("The priors do not sum to 1. Renormalizing")
    return priors / priors.sum()


@dataclass(frozen=True, eq=False)
class CategoryValue(Value):
    """A distribution or prior with a parameter for each category. Without `categories`, they are codes from 0."""

    categories: Array | None = field(default=None, kw_only=True, repr=False, compare=False)

    def _validate_by_category(self, name: str) -> int:
        """Validate the vector `name`, whose labels become the categories. Return its length."""
        values, categories = getattr(self, name), self.categories
        if categories is not None:
            categories = categories.copy() if isinstance(categories, np.ndarray) else to_object_array(list(categories))
            values = align_by_label(values, categories, name, "categories")
        elif (labeled := split_labels(values)) is not None:
            categories, values = infer_dtype(labeled[0]), labeled[1]
            if categories.dtype.kind in "biuf" and np.array_equal(np.sort(categories), np.arange(len(values))):
                values = [values[index] for index in categories.argsort()]
                categories = None
        object.__setattr__(self, name, values)
        size = self._validate_vector(name)
        if categories is not None and (categories.shape != (size,) or len({*categories}) < size):
            raise ValueError(f"{name} needs {size} distinct labels, but has {quote_values(categories)}.")
        if categories is None:
            del vars(self)["categories"]  # the class has the default, and `vars` lists only numeric parameters
        else:
            self._set_field("categories", categories)
        return size

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, CategoryValue) or not super().__eq__(other):
            return False
        return self.categories is None or other.categories is None or np.array_equal(self.categories, other.categories)

    __hash__ = Value.__hash__

    def _convert_categories(self, x: Data, sample_weight: Data, size: int) -> Sample:
        """Return a sample as codes. Numbers are codes already, unless the categories are numbers."""
        categories = self.categories
        if categories is not None and (categories.dtype.kind in "iuf" or np.asarray(x).dtype.kind not in "iuf"):
            column = encode_vector(x if np.ndim(x) else [x])
            if column.codes.min(initial=0) < 0:
                raise RowError("x has a missing value at", int(column.codes.argmin()))
            indexer = CategoryIndex(categories).find(column.values)
            if len(unknown := np.flatnonzero(indexer < 0)):
                prefix = f"The categories are {quote_values(categories)}, but x has "
                prefix += f"{quote_value(column.values[unknown[0]])} at"
                raise RowError(prefix, find_first_row(column.codes, int(unknown[0])))
            x = indexer[column.codes]
        return convert_sample(x, sample_weight, "Categorical", 0, size - 1, integer_only=True)


def align_counts(counts: Data, categories: Array | None, size: int | None) -> tuple[Data, Array | None]:
    """Return labeled counts in the order of the categories, with 0 for those that they omit, and the categories.

    The labels are the keys of a mapping or a Series, or the column names of a frame. Without `categories`, they are
    codes below `size` if they can be, and otherwise become the categories.
    """
    if (labeled := split_labels(counts)) is not None:
        keys, values = labeled[0], convert_floats(labeled[1], "counts")
    elif (frame := wrap_frame(counts, allow_series=False)) is not None:
        keys, values = to_object_array(frame.columns), convert_floats(frame.to_numpy(), "counts")
    else:
        return counts, categories
    keys = infer_dtype(keys)
    expected = np.arange(size or len(keys)) if categories is None else categories
    indexer = match_labels(keys, expected, "counts")
    if indexer.min(initial=0) < 0 and len(keys) == len(expected):
        if categories is None:
            return values, keys
        if not isinstance(counts, Mapping) and np.array_equal(keys, np.arange(len(keys))):  # the default index
            return values, categories
    unknown = (indexer < 0) & values.any(axis=tuple(range(values.ndim - 1)))
    if unknown.any():
        raise ValueError(
            f"The counts are matched by label, but {quote_values(keys[unknown])} is not among the categories "
            f"{quote_values(expected)}."
        )
    aligned: Any = np.zeros((*values.shape[:-1], len(expected)))
    aligned[..., indexer[indexer >= 0]] = values[..., indexer >= 0]
    return aligned, categories
