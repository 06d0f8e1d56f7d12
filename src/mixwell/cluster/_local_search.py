"""Approximate clusters in float32, whose rows are compared only with the centers near their own."""

import numpy as np

from .._data.conversion import convert_dense
from .._data.in_memory import InMemoryDataset
from .._kernels import (
    CENTER_PADDING,
    CandidateLists,
    Centers,
    PackedCenters,
    Quantization,
    QuantizationParams,
    RowGroups,
    Rows,
    find_neighbors,
)
from .._parallel.pool import Job, resolve_thread_count, run_tasks
from .._parallel.ranges import run_parallel_ranges
from .._typing import Array, Floats
from ._quantization import QuantizationPolicy, estimate_assign_cycles, find_scaled_units

NO_PAIRS = np.empty(0, np.int64)

_PROBE_ROWS = 128
_SEARCH_BATCH_ROWS = 512


class LocalSearchError(ArithmeticError):
    """X is outside the limits of the local search. The exact algorithms either handle it or report the cause."""


class LocalClusters:
    """Centers in scaled units, with their weights, and a label for each row of a dense data set."""

    def __init__(self, dataset: InMemoryDataset, n_clusters: int) -> None:
        self.dataset, self.n_clusters = dataset, n_clusters
        self.origin, self.scale, in_float32 = find_scaled_units(dataset)
        if in_float32:
            self.origin = self.origin.astype(np.float32).astype(np.float64)
        self._params = QuantizationParams(Quantization.FLOAT32, self.origin, self.scale, in_float32, False)
        self._rows, self._n_threads = dataset.read(0, dataset.n_rows), resolve_thread_count(dataset.n_threads)
        self.centers = np.zeros((n_clusters, -(-dataset.n_features // CENTER_PADDING) * CENTER_PADDING), np.float32)
        self.weights = np.zeros(n_clusters)
        self.mean_weight = dataset.total_weight * dataset.weight_scale / dataset.n_rows
        self.labels = np.zeros(dataset.n_rows, np.int32)
        self.costs = np.zeros(dataset.n_rows, np.float32)  # from the last assignment of each row
        self.neighbors = np.empty((n_clusters, 0), np.int32)  # each row starts with the cluster itself

    def estimate_inertia(self) -> float:
        """Return the weighted sum of `costs`, in scaled units."""
        return float(self.get_weighted_costs().sum(dtype=float))

    def get_weighted_costs(self) -> Array:
        weights = self.dataset.weights
        return self.costs if weights is None else self.costs * (weights * self.dataset.weight_scale)

    def to_data_units(self, inertia: float) -> float:
        return inertia / self.scale / self.scale / self.dataset.weight_scale

    def check_precision(self) -> None:
        """The rounding of the centers to float32 must be negligible relative to the spread within clusters."""
        squared_norms = np.einsum("ij,ij->i", self.centers, self.centers, dtype=float)
        if (inertia := self.estimate_inertia()) > 1e-9 * (self.weights * squared_norms).sum():
            return
        has_spread = np.bincount(self.labels, self.costs > 0, self.n_clusters) > 1
        # A cluster of identical rows has no assignments to resolve, but its rounding error adds to the inertia.
        if not inertia > (self.weights * squared_norms * np.where(has_spread, 1e-9, 1e-11)).sum():
            raise LocalSearchError

    def set_centers(self, clusters: Array | slice, row_indices: Array) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            self.centers[clusters, : len(self.origin)] = (self.dataset.take(row_indices) - self.origin) * self.scale

    def get_centers(self) -> Floats:
        """Return the centers in the units of X."""
        return self.centers[:, : len(self.origin)] / np.float64(self.scale) + self.origin

    def get_row_weights(self, row_indices: Array) -> Floats | None:
        weights = self.dataset.weights
        return None if weights is None else weights[row_indices] * self.dataset.weight_scale

    def map_labels(self, table: Array) -> Array:
        """Return `table[labels]`."""
        out = np.empty_like(self.labels)

        def map_range(start: int, stop: int) -> None:
            table.take(self.labels[start:stop], out=out[start:stop], mode="clip")

        run_parallel_ranges(map_range, len(out), 10, self._n_threads)
        return out

    def group_rows(
        self, row_indices: Array, keys: Array, n_groups: int | None = None, keys_by_row: bool = False
    ) -> RowGroups:
        """By default there is one group for each cluster, and one key for each of `row_indices`."""
        shared = self._rows, self._params, self.dataset.weight_scale, self.centers, self.weights, self._n_threads
        return RowGroups(*shared, row_indices, keys, n_groups or self.n_clusters, keys_by_row)

    def group_by_label(self, row_indices: Array) -> RowGroups:
        return self.group_rows(row_indices, self.labels, keys_by_row=True)

    def assign(
        self, groups: RowGroups, candidates: CandidateLists, exponent: float, span: range, labels: Array | None = None
    ) -> Array:
        """Return the best candidate of the entries in `span`. Write it to `labels`, if given, and update `costs`."""
        best = groups.assign(candidates, exponent, self.mean_weight, span.start, span.stop, self.costs, labels)
        if best is None:
            raise LocalSearchError
        return best

    def relabel(self, groups: RowGroups, candidates: CandidateLists) -> Array:
        """Give each entry's row the label of its nearest candidate, without updating the means. Return those labels."""
        return self.assign(groups, candidates, 0, range(len(groups.row_indices)), self.labels)

    def move_rows(self, row_indices: Array, labels: Array) -> None:
        """Relabel rows, which are part of the means of their current clusters, and update the means."""
        keys = np.concatenate([self.labels[row_indices], labels])
        self.group_rows(np.concatenate([~row_indices, row_indices]), keys).update_means()
        self.labels[row_indices] = labels

    def reset_means(self, row_indices: Array) -> RowGroups:
        """Set each center to the mean of its rows among `row_indices`, and return those groups."""
        groups = self.group_by_label(row_indices)
        self.weights[:] = 0
        groups.update_means()
        return groups

    def update_neighbors(self, n_neighbors: int) -> None:
        k, values = self.n_clusters, self.centers[:, : len(self.origin)]
        if not np.abs(values).max() < 1e15:
            raise LocalSearchError
        self.neighbors = np.empty((k, min(k, n_neighbors)), np.int32)
        centers = convert_dense(values, self.dataset.n_threads)
        packed = _pack_centers(centers, values.astype(np.float64))
        labels = np.arange(k, dtype=np.int32)

        def search_range(start: int, stop: int) -> None:
            find_neighbors(packed, centers.read(start, stop), labels[start:stop], self.neighbors[start:stop])

        cycles_per_row = estimate_assign_cycles(centers, k) + k + 40 * n_neighbors
        run_parallel_ranges(search_range, k, cycles_per_row, centers.n_threads, unit=32)

    def find_distant_candidates(self, row_indices: Array, n_per_row: int) -> Array:
        """Search all centers for these rows. Return each (cluster, candidate) that `neighbors` lacks, as c * k + j."""
        dataset, labels = self.dataset, self.labels[row_indices]
        use_float64 = not dataset.read(0, 1).fits_float32
        sample = convert_dense(dataset.take(row_indices[:_PROBE_ROWS], use_float64), dataset.n_threads)
        packed, k = _pack_centers(sample, self.get_centers()), self.n_clusters
        pairs: list[Array] = []

        def search_batch(index: int, job: Job) -> None:
            span = slice(index * _SEARCH_BATCH_ROWS, (index + 1) * _SEARCH_BATCH_ROWS)
            rows, own = Rows.from_array(dataset.take(row_indices[span], use_float64)), labels[span]
            nearest = np.empty((len(own), 1 + n_per_row), np.int32)
            find_neighbors(packed, rows, own, nearest)
            is_distant = (self.neighbors[own, None] != nearest[:, 1:, None]).all(axis=2)
            pairs.append((own[:, None] * np.int64(k) + nearest[:, 1:])[is_distant])

        run_tasks(search_batch, -(-len(row_indices) // _SEARCH_BATCH_ROWS), self._n_threads)
        return np.unique(np.concatenate(pairs))

    def list_candidates(self, order: Array, extra_pairs: Array) -> CandidateLists:
        """Return the neighbors of the clusters in `order`, plus pairs from `find_distant_candidates`."""
        k, width = self.neighbors.shape
        clusters, candidates = np.divmod(extra_pairs, k)
        ranks = order.argsort()[clusters]
        centers = np.insert(self.neighbors[order].ravel(), (ranks + 1) * width, candidates)
        return CandidateLists(centers, np.concatenate([[0], (np.bincount(ranks, minlength=k) + width).cumsum()]), k)

    def relocate_centers(self, row_indices: Array, min_gain_to_cost: float) -> float:
        """Merge cheap pairs of clusters, and split others with the freed centers. Return the decrease in inertia.

        Afterwards each center is the mean of its rows among `row_indices`.
        """
        k, groups = self.n_clusters, self.reset_means(row_indices)
        in_child, gains, costs, partners = groups.propose_moves(self.neighbors)
        is_empty = self.weights == 0
        freed, split = _match_moves(gains, costs * min_gain_to_cost, partners, is_empty)
        if not len(freed):
            return 0.0
        merged_into, child_of = np.arange(k, dtype=np.int32), np.arange(k, dtype=np.int32)
        merged_into[freed], child_of[split] = partners[freed], freed
        is_changed, sizes = np.zeros(k, bool), np.diff(groups.offsets)
        is_changed[np.concatenate([freed, split, partners[freed]])] = True
        is_child = in_child & (child_of != np.arange(k)).repeat(sizes)
        child_rows, changed_rows = groups.row_indices[is_child], groups.row_indices[is_changed.repeat(sizes)]
        child_labels = child_of[self.labels[child_rows]]
        self.labels = self.map_labels(merged_into)
        self.labels[child_rows] = child_labels
        self.weights[is_changed], self.centers[freed] = 0, self.centers[split]
        self.group_by_label(changed_rows).update_means()
        return float(gains[split].sum() - costs[freed].sum(where=~is_empty[freed]))


def _pack_centers(rows: InMemoryDataset, values: Floats) -> PackedCenters:
    centers = Centers(values, False)
    return QuantizationPolicy(rows, len(centers), centers, always_probe=True).pack_centers(centers)


def _match_moves(gains: Floats, costs: Floats, partners: Array, is_empty: Array) -> tuple[Array, Array]:
    """Pair the cheapest merges with the best splits, on disjoint clusters. Return the freed and the split clusters."""
    costs = np.where(is_empty, 0, np.where(is_empty[partners], np.inf, costs))
    is_used, moves = np.zeros(len(gains), bool), []
    splits = (cluster for cluster in np.argsort(-gains, kind="stable").tolist() if not is_used[cluster])
    for freed in np.argsort(costs, kind="stable").tolist():
        partner = freed if is_empty[freed] else partners[freed]
        if is_used[freed] or is_used[partner]:
            continue
        is_used[freed] = is_used[partner] = True
        if (split := next(splits, None)) is None or not gains[split] > costs[freed]:
            break
        is_used[split] = True
        moves.append((freed, split))
    freed_clusters, split_clusters = np.array(moves, np.int32).reshape(-1, 2).T
    return freed_clusters, split_clusters
