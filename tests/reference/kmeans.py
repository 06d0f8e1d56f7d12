"""Lloyd's algorithm and k-means++ gains, without pruning."""

import math

from .linear_algebra import dot, subtract


def compute_squared_distance(a, b):
    return dot(subtract(a, b), subtract(a, b))


def compute_squared_distances(rows, centers):
    return [[compute_squared_distance(x, center) for center in centers] for x in rows]


def find_nearest_centers(rows, centers):
    """Returns the lowest index on a tie."""
    return [distances.index(min(distances)) for distances in compute_squared_distances(rows, centers)]


def compute_inertia(rows, weights, centers, labels):
    return dot(weights, [compute_squared_distance(x, centers[label]) for x, label in zip(rows, labels, strict=True)])


def compute_cluster_means(rows, weights, labels, centers):
    """A cluster with zero weight keeps its center."""
    means = []
    for c, center in enumerate(centers):
        cluster_weights = [w if label == c else 0.0 for w, label in zip(weights, labels, strict=True)]
        weight_sum = math.fsum(cluster_weights)
        means.append(
            [dot(cluster_weights, column) / weight_sum for column in zip(*rows, strict=True)] if weight_sum else center
        )
    return means


def normalize_row(row):
    length = math.hypot(*row)
    return [value / length for value in row] if length else row


def compute_seeding_gains(rows, weights, seeds, candidates):
    """How much adding each candidate would lower the weighted squared distances to the nearest seed."""
    closest = [min(distances) for distances in compute_squared_distances(rows, seeds)]
    to_candidates = compute_squared_distances(candidates, rows)
    return [
        dot(weights, [max(old - new, 0.0) for old, new in zip(closest, column, strict=True)])
        for column in to_candidates
    ]


def compute_hartigan_costs(squared_distances, weight, cluster_weights, exponent, mean_weight):
    """The costs of one row for its candidates, of which the first is its own cluster."""
    rest, effective_weight = cluster_weights[0] - weight, weight + (exponent - 1) * min(weight, mean_weight)
    stay = squared_distances[0] * (1 + effective_weight / rest) if rest > 0 else 0.0
    return [stay] + [
        squared_distance / (1 + effective_weight / (cluster_weight + 2 * exponent * mean_weight))
        for squared_distance, cluster_weight in zip(squared_distances[1:], cluster_weights[1:], strict=True)
    ]
