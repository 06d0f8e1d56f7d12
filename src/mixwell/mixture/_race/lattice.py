"""Columns whose values lie on a lattice, such as counts, yes/no answers and rounded measurements."""

import numpy as np

from ..._typing import Floats


def find_lattice_steps(values: Floats) -> Floats:
    """Return the resolution of each column: the smallest difference of two values, or 0 if there is none.

    If most values repeat but are unevenly spaced, as logarithms of counts are, it is their typical difference.
    NaN is ignored.
    """
    differences = np.diff(np.sort(values, axis=0), axis=0)
    is_step = differences > 0
    steps, n_steps = differences.min(axis=0, where=is_step, initial=np.inf), is_step.sum(axis=0)
    is_uneven = 2 * (is_step & (differences < 1.01 * steps)).sum(axis=0) < n_steps
    for column in np.flatnonzero(is_uneven & (4 * n_steps < len(values))):
        distinct, counts = np.unique(values[~np.isnan(values[:, column]), column], return_counts=True)
        gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
        counts[counts.argmax()] = 0  # one repeated value, such as 0, says nothing about the others
        if counts.sum() > 4 * len(distinct):
            steps[column] = np.quantile(np.minimum(gaps[1:], gaps[:-1]).repeat(counts), 0.5, method="lower")
    return np.where(steps < np.inf, steps, 0)
