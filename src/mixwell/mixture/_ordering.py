"""The canonical order of a mixture's components, so that one optimum has one numbering."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._typing import Array
from ._state import MixtureState


def find_canonical_order(weights: Array, keys: Array) -> Array:
    """Sort by falling weight. Weights that are equal up to rounding are sorted by the columns of `keys`, ascending."""
    order = np.argsort(-weights, kind="stable")
    tolerance = max(1e-9, 4 * float(np.finfo(weights.dtype).eps))
    is_lower = weights[order[1:]] < weights[order[:-1]] * (1 - tolerance)
    if is_lower.all():
        return order
    return order[np.lexsort((*keys[order].T[::-1], np.append(0, is_lower.cumsum())))]


def sort_components[State: MixtureState](state: State) -> State:
    order = find_canonical_order(state.weights, state.means)
    changes: dict[str, Any] = {}
    for path, axes in state.get_shapes().items() if (order[1:] < order[:-1]).any() else ():
        name, _, part = path.partition(".")
        if "k" not in axes or (value := changes.get(name, getattr(state, name))) is None:
            continue
        if part:
            changes[name] = replace(value, **{part: getattr(value, part)[order]})
        else:
            changes[name] = tuple(each[order] for each in value) if isinstance(value, tuple) else value[order]
    # Equal weights may differ in their last digits, which must not break their order.
    changes["weights"] = np.sort(state.weights)[::-1].copy()
    return replace(state, **changes)
