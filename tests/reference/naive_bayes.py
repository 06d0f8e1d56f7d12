"""Feature encodings, counts by class and naive Bayes posteriors."""

import math

from .gaussian import apply_bayes_rule
from .linear_algebra import dot


def encode_one_hot(row, sizes):
    """A value that is not a valid code of its feature is encoded as all zeros."""
    return [float(x == code) for x, size in zip(row, sizes, strict=True) for code in range(size)]


def binarize(row, threshold):
    return [float(x > threshold) for x in row]


def count_features(rows, weights, labels, n_classes):
    """Returns an n_classes x n_entries matrix."""
    class_weights = [[w * (label == c) for w, label in zip(weights, labels, strict=True)] for c in range(n_classes)]
    return [[dot(w, column) for column in zip(*rows, strict=True)] for w in class_weights]


def multiply(rows, coefficients):
    return [[dot(row, column) for column in zip(*coefficients, strict=True)] for row in rows]


def estimate_probabilities(counts, alphas, method):
    """Probabilities from a Dirichlet posterior."""
    pseudocounts = {"mean": alphas, "predictive": alphas, "map": [a - 1 for a in alphas], "mle": [0] * len(alphas)}[
        method
    ]
    return [(n + a) / (math.fsum(counts) + math.fsum(pseudocounts)) for n, a in zip(counts, pseudocounts, strict=True)]


def log_dirichlet_multinomial(counts, alphas):
    """The log probability of one sequence with these counts, as a product of posterior predictive probabilities."""
    posterior, total = list(alphas), 0.0
    for j, count_j in enumerate(counts):
        for _ in range(int(count_j)):
            total += math.log(posterior[j] / math.fsum(posterior))
            posterior[j] += 1
    return total


def compute_multinomial_posterior(row, counts, alphas, priors, method):
    if method == "predictive":
        scores = [
            log_dirichlet_multinomial(row, [n + a for n, a in zip(class_counts, alphas, strict=True)])
            for class_counts in counts
        ]
    else:
        scores = [
            dot(row, map(math.log, estimate_probabilities(class_counts, alphas, method))) for class_counts in counts
        ]
    return apply_bayes_rule([math.log(prior) + score for prior, score in zip(priors, scores, strict=True)])[1]


def compute_categorical_posterior(row, counts_by_feature, alphas_by_feature, priors, method):
    """A None in `row` is a missing value, and is ignored."""
    scores = [math.log(prior) for prior in priors]
    for x, counts, alphas in zip(row, counts_by_feature, alphas_by_feature, strict=True):
        if x is not None:
            scores = [
                score + math.log(estimate_probabilities(class_counts, alphas, method)[x])
                for score, class_counts in zip(scores, counts, strict=True)
            ]
    return apply_bayes_rule(scores)[1]
