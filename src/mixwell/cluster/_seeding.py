"""Initial centers: greedy k-means++, and random rows."""

import math
from bisect import bisect_right
from functools import partial
from itertools import accumulate

import numpy as np

from .._data.in_memory import InMemoryDataset
from .._data.memory import check_memory
from .._data.partitioned import NumericDataset
from .._kernels import Centers, PackedCenters, QuantizationParams, Rows, SeedDistances, compute_pruning_thresholds
from .._parallel.executor import Block, BlockExecutor
from .._typing import Array, Floats
from ._quantization import QuantizationPolicy, estimate_assign_cycles


def check_enough_rows(dataset: NumericDataset, n_clusters: int) -> None:
    if dataset.n_rows < n_clusters:
        raise ValueError(f"n_samples={dataset.n_rows} should be >= n_clusters={n_clusters}.")


def draw_row_indices(dataset: InMemoryDataset, count: int, generator: np.random.Generator) -> Array:
    """Draw indices by weight. They repeat only if too few rows have positive weight."""
    if dataset.weights is None or dataset.weights.min() == dataset.weights.max():
        return (
            generator.choice(dataset.n_rows, count, replace=False)
            if count > 1
            else generator.integers(dataset.n_rows, size=1)
        )
    probabilities = dataset.weights / dataset.total_weight
    candidates = generator.choice(
        dataset.n_rows, min(count, int(np.count_nonzero(probabilities))), replace=False, p=probabilities
    )
    return np.resize(candidates, count)


def choose_seeds(
    dataset: InMemoryDataset, count: int, generator: np.random.Generator, n_trials: int | None = None
) -> tuple[Floats, Array]:
    executor = BlockExecutor(dataset, estimate_assign_cycles(dataset, 8))
    return run_kmeans_plusplus(executor, QuantizationPolicy(dataset, count), count, generator, n_trials)


def run_kmeans_plusplus(
    executor: BlockExecutor,
    policy: QuantizationPolicy,
    count: int,
    generator: np.random.Generator,
    n_trials: int | None = None,
) -> tuple[Floats, Array]:
    """Candidates are drawn by float64 distances; only the choice among them uses the prefilter."""
    dataset = executor.dataset
    n_trials = n_trials or 2 + int(math.log(count))
    n_bytes = 16.0 * (dataset.n_rows + count * dataset.n_features + n_trials * (dataset.n_features + 16))
    subject = f"k-means++ with {count:,} seeds and {n_trials:,} trials on {dataset.n_rows:,} rows"
    check_memory(n_bytes, f"{subject} of {dataset.n_features:,} features", "Use fewer of any.")
    seeds, indices = np.empty((count, dataset.n_features)), np.empty(count, np.int64)
    seed_rows = Rows.from_array(seeds)
    states = {block: SeedDistances(block.read(), dataset.weight_scale) for block in executor.blocks}

    def score_candidates(packed: PackedCenters, thresholds: Array, block: Block) -> Floats:
        return states[block].score_candidates(block.read(), packed, policy.get_quantized_rows(block), thresholds)

    def add_seed(seed: Centers, best_candidate: int, block: Block) -> int:
        n_reranked, finite = states[block].add_seed(block.read(), policy.params, seed, best_candidate)
        return n_reranked if finite else dataset.raise_non_finite_error()

    candidates, best_candidate = draw_row_indices(dataset, 1, generator), 0
    compress_columns = dataset.is_sparse and dataset.n_features > 4096 + 8 * n_trials * dataset.values_per_row
    for n_seeds in range(count):
        if n_seeds:
            packed = _pack_used_columns(dataset, policy.params, candidates) if compress_columns else None
            is_pruning_profitable = (
                not packed and 8 * n_seeds * n_trials * dataset.n_features < dataset.n_rows * dataset.values_per_row
            )
            packed = packed or PackedCenters(policy.params, Centers(dataset.take(candidates), dataset.is_sparse))
            policy.repack(packed)
            thresholds = compute_pruning_thresholds(
                packed.centers, seed_rows if is_pruning_profitable else None, n_seeds, policy.params.scale
            )
            gains, *others = executor.map(partial(score_candidates, packed, thresholds))
            best_candidate = int(sum(others, gains)[:n_trials].argmax())
        seeds[n_seeds], indices[n_seeds] = (
            dataset.take(candidates[best_candidate : best_candidate + 1]),
            candidates[best_candidate],
        )
        if n_seeds == count - 1 and n_seeds:
            break
        seed = Centers(seeds[n_seeds : n_seeds + 1], dataset.is_sparse)
        policy.record_work(dataset.n_rows * n_trials, sum(executor.map(partial(add_seed, seed, best_candidate))))
        if not len(candidates := _draw_candidates(states, generator, n_trials)):
            # Every row of positive weight coincides with a seed, so the remaining seeds are duplicates.
            duplicates = draw_row_indices(dataset, count, generator)
            duplicates = np.concatenate([duplicates[~np.isin(duplicates, indices[: n_seeds + 1])], duplicates])
            indices[n_seeds + 1 :] = duplicates[: count - n_seeds - 1]
            return dataset.take(indices), indices
    return seeds, indices


def _pack_used_columns(dataset: InMemoryDataset, params: QuantizationParams, candidates: Array) -> PackedCenters | None:
    """Pack sparse candidates in only the columns that they use, plus one of zeros. None if that saves nothing."""
    rows = dataset.extract(candidates)
    if rows.nnz >= dataset.n_features:
        return None
    columns, values = np.zeros(dataset.n_features, np.int32), np.zeros((len(candidates), rows.nnz + 1))
    columns[rows.indices] = np.arange(1, rows.nnz + 1)
    values[np.arange(len(candidates)).repeat(np.diff(rows.indptr)), columns[rows.indices]] = rows.data
    return PackedCenters(params, Centers(values, sparse=True), columns=columns)


def _draw_candidates(states: dict[Block, SeedDistances], generator: np.random.Generator, count: int) -> Array:
    """Draw rows in proportion to weight times squared distance from the seeds. Return none if all are 0."""
    nonzero = [(block.start, state) for block, state in states.items() if state.potential > 0]
    if not nonzero:
        return np.empty(0, np.int64)
    edges = [0.0, *accumulate(state.potential for _, state in nonzero)]
    candidates = []
    for fraction in generator.random(count).tolist():
        index = min(bisect_right(edges, fraction * edges[-1]), len(nonzero)) - 1
        candidates.append(nonzero[index][0] + nonzero[index][1].find_row(fraction * edges[-1] - edges[index]))
    return np.array(candidates, np.int64)
