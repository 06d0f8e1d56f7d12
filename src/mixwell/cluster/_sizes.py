"""Bounds on the sizes of clusters: their numbers of rows, or their sums of weights."""

from typing import Any, NamedTuple

import numpy as np

from .._base.parameters import make_parameter_error
from .._typing import Floats

CONSTRAINTS = ("count", "weight")
WEIGHT_TOLERANCE = 1e-12  # the rounding of a sum of weights, relative to the total


class BoundsError(ValueError):
    """No assignment meets the bounds, or none was found."""


class SizeBounds(NamedTuple):
    lower: Floats
    upper: Floats

    def convert_to_counts(self, rows_per_size: float) -> SizeBounds:
        """Return proportional, feasible bounds. Rounding their running sums keeps tight bounds tight."""
        lower = np.diff(np.floor(self.lower.cumsum() * rows_per_size), prepend=0)
        slack = np.diff(np.ceil((self.upper - self.lower).cumsum() * rows_per_size + 1), prepend=0)
        return SizeBounds(lower, lower + slack)

    def tighten(self, fraction: float, max_margin: float, total_size: float) -> SizeBounds:
        """Move each bound by `fraction` of its distance, at most `max_margin`, to sizes that sum to `total_size`."""
        lower, upper = self
        widths = upper - lower
        sizes = lower + widths * np.clip((total_size - lower.sum()) / (widths.sum() or 1), 0, 1)
        return SizeBounds(
            lower + fraction * np.minimum(sizes - lower, max_margin) * (lower > 0),
            upper - fraction * np.minimum(upper - sizes, max_margin),
        )


def convert_size_bound(name: str, value: Any, n_clusters: int, constraint: str) -> Floats | None:
    """Validate the parameter `name`, and return its value for each cluster."""
    if value is None:
        return None
    kind = "an integer" if constraint == "count" else "a number"
    error = make_parameter_error(name, value, f"{kind} of at least 0, or {n_clusters} of them", [None])
    try:
        bound = np.array(value, float)
    except TypeError, ValueError:
        raise error from None
    is_valid = (bound >= 0) & ((bound == bound.round()) | (constraint == "weight"))
    if isinstance(value, str | bool) or bound.shape not in ((), (n_clusters,)) or not is_valid.all():
        raise error
    return np.broadcast_to(bound, n_clusters).copy()


def resolve_bounds(
    size_min: Floats | None, size_max: Floats | None, n_clusters: int, n_rows: int, weights: Floats | None, unit: str
) -> SizeBounds:
    """Fill in the defaults, or raise if no assignment can meet the bounds.

    `weights` are the sizes of the rows, or None if all are 1. `unit` names the total in messages.
    """
    total, max_weight = (n_rows, 1) if weights is None else (weights.sum(), weights.max())
    if size_min is None and size_max is None:
        mean = total / n_clusters
        limits = (np.floor(mean), np.ceil(mean)) if weights is None else (max(0, mean - max_weight), mean + max_weight)
        return SizeBounds(np.full(n_clusters, limits[0]), np.full(n_clusters, limits[1]))
    lower = np.zeros(n_clusters) if size_min is None else size_min
    if size_max is not None and (lower > size_max).any():
        index = int(np.argmax(lower > size_max))
        raise ValueError(f"size_min={lower[index]:.12g} exceeds size_max={size_max[index]:.12g} for cluster {index}.")
    upper = np.full(n_clusters, float(total)) if size_max is None else np.minimum(size_max, total)
    tolerance = 0 if weights is None else WEIGHT_TOLERANCE * total
    if weights is None:
        lower, upper = np.ceil(lower), np.floor(upper)
    subject = f"over the {n_clusters} clusters, but {unit} is {total:.12g}"
    if lower.sum() > total + tolerance:
        raise BoundsError(f"The bounds are infeasible: size_min sums to {lower.sum():.12g} {subject}.")
    if upper.sum() < total - tolerance:
        raise BoundsError(f"The bounds are infeasible: size_max sums to {upper.sum():.12g} {subject}.")
    if (lower > upper).any():
        raise BoundsError(f"The bounds are infeasible: no number of rows fits cluster {np.argmax(lower > upper)}.")
    if weights is not None and max_weight > upper.max() + tolerance:
        raise BoundsError(
            f"The bounds are infeasible: row {weights.argmax()} has sample_weight {max_weight:.12g}, but size_max is "
            f"at most {upper.max():.12g}."
        )
    if weights is not None and (surplus := (weights - lower.max()).clip(min=0).sum()) > total - lower.sum() + tolerance:
        raise BoundsError(
            f"The bounds are infeasible: size_min sums to {lower.sum():.12g} {subject}, of which {surplus:.12g} is in "
            "single rows beyond size_min."
        )
    return SizeBounds(lower, upper)
