"""The pass that the Ledoit-Wolf shrinkage intensity needs."""

import numpy as np

from .._data.in_memory import InMemoryDataset
from .._parallel.executor import Block, BlockExecutor
from .._typing import Array, Floats


def accumulate_fourth_powers(dataset: InMemoryDataset, groups: Array, means: Floats, variances: Floats) -> Floats:
    """Return, for each group, the weighted sum of the fourth powers of its standardized rows' norms."""
    inverse_deviations = variances**-0.5

    def sum_block(block: Block) -> Floats:
        sums = np.zeros(len(means))
        for start, stop in block.iter_tiles(3 * dataset.n_features):
            rows, row_groups = dataset.read(start, stop), groups[start:stop]
            standardized = (rows.copy() - means[row_groups]) * inverse_deviations[row_groups]
            squared_norms = np.einsum("ij,ij->i", standardized, standardized)
            weighted = squared_norms if rows.weights is None else squared_norms * rows.weights
            sums += np.bincount(row_groups, squared_norms * weighted, len(sums))
        return sums

    return np.sum(BlockExecutor(dataset, 20 + 4 * dataset.n_features).map(sum_block), axis=0)
