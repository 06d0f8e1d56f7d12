"""Meets bounds on the clusters' sums of weights by moving and swapping rows. The problem is NP-hard, so it may fail."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._data.conversion import convert_dense_or_sparse
from .._kernels import Centers, weighted_bincount
from .._parallel.pool import raise_if_cancelled
from .._typing import Array, Floats
from ._prices import BalancedProblem, PriceSolver
from ._sizes import WEIGHT_TOLERANCE, BoundsError

# How many neighboring clusters, and rows of each, a search considers. The next applies if one finds nothing.
_SEARCH_WIDTHS = ((6, 24), (24, 96), (sys.maxsize, 96))
_MAX_DISTANT_CLUSTERS = 96
# For each attempt: the fraction by which it tightens the bounds, its limit on steps for each cluster, and its widths.
_ATTEMPTS = ((0.02, 1, _SEARCH_WIDTHS[:1]), (0.2, 2, _SEARCH_WIDTHS[:1]), (0.5, 40, _SEARCH_WIDTHS))
_EXTRA_CLUSTERS = 10  # added to n_clusters in the limit on steps
_MIN_RELATIVE_GAIN = 0.2  # of the best exchange: lower gains would take many more steps
_MIN_GAIN_TO_VIOLATION = 1e-3


class _Exchange(NamedTuple):
    gain: float  # the decrease in the sum of squared violations
    cost: float
    other: int
    outgoing: Array
    incoming: Array


class _Candidates(NamedTuple):
    """Sets of rows that could move to one other cluster: no row, single rows, and the several cheapest rows."""

    rows: Array  # by increasing cost
    spans: Array  # each set's start and stop in `rows`
    sizes: Floats
    costs: Floats


def repair_assignment(solver: PriceSolver, centers: Centers) -> None:
    """Make `solver.labels` meet the bounds on weights, or raise BoundsError.

    Optimal prices hold whole regions of clusters at their bounds, where a rounding error in the sizes can be moved but
    not absorbed. So each further attempt starts from the prices of tighter bounds, which leave every cluster slack.
    """
    problem, total_size = solver.problem, solver.problem.total_size
    assert problem.row_sizes is not None
    typical_size = float(np.einsum("i,i", problem.row_sizes, problem.row_sizes / total_size))
    for fraction, steps_per_cluster, search_widths in _ATTEMPTS:
        solver.solve_by_units(problem.bounds.tighten(fraction, 2 * typical_size, total_size))
        repair = _Repair(problem, centers, solver.prices, solver.labels)
        if repair.run(steps_per_cluster * (len(centers) + _EXTRA_CLUSTERS), search_widths):
            return
    raise repair.create_error()


class _Repair:
    """Squaring the violations lets one spread over neighbors that are at their bounds, toward those that are not."""

    def __init__(self, problem: BalancedProblem, centers: Centers, prices: Floats, labels: Array) -> None:
        assert problem.row_sizes is not None
        self._problem, self._centers, self._prices, self._labels = problem, centers, prices, labels
        self._total = problem.total_size  # sizes are fractions of it, so that their squares stay in range
        self._row_sizes = problem.row_sizes / self._total
        self._lower, self._upper = (bound / self._total for bound in problem.bounds)
        self._sizes = weighted_bincount(labels, self._row_sizes, len(centers))
        rows = np.flatnonzero(self._row_sizes)
        ends = np.bincount(labels[rows], minlength=len(centers)).cumsum()
        self._members = np.split(rows[labels[rows].argsort(kind="stable")], ends[:-1])

    def run(self, max_steps: int, search_widths: Sequence[tuple[int, int]]) -> bool:
        """Change the labels in place. Return whether they meet the bounds."""
        is_stuck = np.zeros(len(self._sizes), bool)
        for _ in range(max_steps):
            raise_if_cancelled()
            violations = self._compute_violations()
            cluster = int(np.where(is_stuck, 0, violations).argmax())
            if is_stuck[cluster] or violations[cluster] <= WEIGHT_TOLERANCE:
                break
            exchanges = (self._find_exchange(cluster, violations[cluster], *widths) for widths in search_widths)
            if (exchange := next(filter(None, exchanges), None)) is None:
                is_stuck[cluster] = True
                continue
            self._move_rows(exchange.outgoing, cluster, exchange.other)
            self._move_rows(exchange.incoming, exchange.other, cluster)
            is_stuck[:] = False
        return bool(self._compute_violations().max() <= WEIGHT_TOLERANCE)

    def create_error(self) -> BoundsError:
        worst, (lower, upper) = self._compute_violations().argmax(), self._problem.bounds
        return BoundsError(
            f'No assignment was found that meets the bounds with constraint="weight": cluster {worst} has weight '
            f"{self._sizes[worst] * self._total:.12g}, outside [{lower[worst]:.12g}, {upper[worst]:.12g}]. The largest "
            f"sample_weight is {self._row_sizes.max() * self._total:.12g}. Widen the range from size_min to size_max."
        )

    def _compute_violations(self) -> Floats:
        return np.abs(self._measure_violation(slice(None), self._sizes))

    def _measure_violation(self, cluster: int | slice, sizes: Floats) -> Floats:
        return sizes - np.minimum(np.maximum(sizes, self._lower[cluster]), self._upper[cluster])

    def _move_rows(self, rows: Array, source: int, target: int) -> None:
        self._labels[rows] = target
        self._members[source] = self._members[source][self._labels[self._members[source]] == source]
        self._members[target] = np.concatenate([self._members[target], rows])
        for cluster in source, target:
            self._sizes[cluster] = self._row_sizes[self._members[cluster]].sum()

    def _find_exchange(self, cluster: int, violation: float, n_neighbors: int, n_rows: int) -> _Exchange | None:
        """Return the cheapest exchange for its gain between `cluster` and one neighbor, or None if none gains."""
        offsets = self._centers.values - self._centers.values[cluster]
        others = np.einsum("ij,ij->i", offsets, offsets).argsort(kind="stable")
        others = others[others != cluster]
        if min(n_neighbors, len(others)) > _MAX_DISTANT_CLUSTERS:  # only those with the most slack
            is_too_large = self._sizes[cluster] > self._upper[cluster]
            slack = self._upper - self._sizes if is_too_large else self._sizes - self._lower
            others = others[np.argsort(-slack[others], kind="stable")[:_MAX_DISTANT_CLUSTERS]]
        min_gain = _MIN_GAIN_TO_VIOLATION * violation**2
        exchanges = [
            self._find_pair_exchange(cluster, other, n_rows, min_gain) for other in others[:n_neighbors].tolist()
        ]
        found = [each for each in exchanges if each is not None]
        min_gain = _MIN_RELATIVE_GAIN * max((each.gain for each in found), default=0)
        return min(
            (each for each in found if each.gain >= min_gain), key=lambda each: each.cost / each.gain, default=None
        )

    def _find_pair_exchange(self, cluster: int, other: int, n_rows: int, min_gain: float) -> _Exchange | None:
        outgoing, incoming = (
            self._list_candidates(cluster, other, n_rows),
            self._list_candidates(other, cluster, n_rows),
        )
        transfers = outgoing.sizes[:, None] - incoming.sizes
        penalties = self._measure_violation(cluster, self._sizes[cluster] - transfers) ** 2
        penalties += self._measure_violation(other, self._sizes[other] + transfers) ** 2
        gains = penalties[0, 0] - penalties
        if (max_gain := gains.max()) < min_gain:
            return None
        costs, is_large = outgoing.costs[:, None] + incoming.costs, gains >= _MIN_RELATIVE_GAIN * max_gain
        ratios = np.divide(costs, gains / max_gain, out=np.full_like(costs, np.inf), where=is_large)
        i, j = np.unravel_index(ratios.argmin(), ratios.shape)
        rows = outgoing.rows[slice(*outgoing.spans[i])], incoming.rows[slice(*incoming.spans[j])]
        return _Exchange(gains[i, j], costs[i, j], other, *rows)

    def _list_candidates(self, source: int, target: int, count: int) -> _Candidates:
        members, costs = self._members[source], np.empty(0)
        if len(members):
            rows = convert_dense_or_sparse(self._problem.dataset.extract(members)).read(0, len(members))
            old, new = (
                self._centers.compute_squared_distances(rows, np.full(len(members), cluster, np.int32))
                + self._prices[cluster]
                for cluster in (source, target)
            )
            costs = new - old
        order = costs.argsort(kind="stable")
        members, sizes = members[order], self._row_sizes[members[order]]
        costs = costs[order] * sizes
        singles = np.arange(min(count, len(members)))
        stops = np.minimum(2 << np.arange(max(0, len(members) - 1).bit_length()), len(members))
        spans = np.column_stack([np.concatenate([[0], singles, 0 * stops]), np.concatenate([[0], singles + 1, stops])])
        sums = (np.concatenate([[0], values[singles], values.cumsum()[stops - 1]]) for values in (sizes, costs))
        return _Candidates(members, spans, *sums)
