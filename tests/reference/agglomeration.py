"""Greedy model-based agglomeration, by exhaustive search."""

import functools
import math
from itertools import combinations


def agglomerate(rows, weights, prior_scatter):
    """Return the set of row indices that each merge creates."""

    @functools.cache
    def compute_term(cluster):
        weight, scatter = sum(weights[i] for i in cluster), 0
        for column in zip(*rows, strict=True):
            mean = sum(weights[i] * column[i] for i in cluster) / weight
            scatter += sum(weights[i] * (column[i] - mean) ** 2 for i in cluster)
        return weight * math.log((scatter + prior_scatter) / weight)

    clusters, merged = {frozenset([i]) for i in range(len(rows))}, []
    while len(clusters) > 1:
        left, right = min(
            combinations(clusters, 2),
            key=lambda pair: compute_term(pair[0] | pair[1]) - compute_term(pair[0]) - compute_term(pair[1]),
        )
        clusters = clusters - {left, right} | {left | right}
        merged.append(left | right)
    return merged
