"""Equal sizes, one column and silhouettes, with each library's defaults."""

from functools import partial

import numpy as np

from . import data
from .common import Case, import_attribute


def sample_rows(name, dtype, n_rows):
    X = data.load_rows(name, dtype)
    return X if n_rows is None else X[np.random.default_rng(0).choice(len(X), n_rows, replace=False)]


def compute_labeled_loss(X, labels):
    """The mean squared distance from a row to the mean of its cluster."""
    groups = np.split(X[np.argsort(labels, kind="stable")].astype(float), np.bincount(labels).cumsum()[:-1])
    return sum(((group - group.mean(axis=0)) ** 2).sum() for group in groups if len(group)) / len(X)


def prepare_equal_sizes(name, dtype, n_rows, k, library):
    """Balanced e-means only approximates the sizes, and its labels are not timed."""
    X = sample_rows(name, dtype, n_rows)
    if library == "e-means":
        from faiss.contrib.e_means.e_means_balanced_numpy import NumpyEmeansBalanced

        def train():
            model = NumpyEmeansBalanced(X.shape[1], k)
            model.train(X)
            return model

        return X, train, lambda model: compute_labeled_loss(X, model.assign(X)[1])
    if library == "k-means-constrained":
        from k_means_constrained import KMeansConstrained

        model = KMeansConstrained(k, size_min=len(X) // k, size_max=-(-len(X) // k), random_state=0)
    else:
        model = import_attribute(library, "cluster", "BalancedKMeans")(k, random_state=0)
    return X, lambda: model.fit(X).labels_, partial(compute_labeled_loss, X)


def prepare_one_column(k, library):
    X = np.random.default_rng(0).lognormal(size=(1_000_000, 1))
    if library == "ckmeans":
        from ckmeans import ckmeans

        return X, lambda: ckmeans(X[:, 0], k), lambda groups: sum(len(each) * np.var(each) for each in groups) / len(X)
    model = import_attribute(library, "cluster", "KMeans")(k)
    return X, lambda: model.fit(X).labels_, partial(compute_labeled_loss, X)


def prepare_silhouette(name, dtype, library):
    """The clusters are the deciles of the first column."""
    X = sample_rows(name, dtype, 30_000)
    labels = X[:, 0].argsort(kind="stable").argsort() * 10 // len(X)
    score = import_attribute(library, "metrics" if library == "scikit-learn" else "cluster", "silhouette_score")
    return X, partial(score, X, labels), float


def generate_clustering_cases():
    prepare = partial(prepare_equal_sizes, "flights", "f8", 20_000, 32)
    yield Case("balanced-flights-n20000-k32", 30, ("mixwell", "k-means-constrained"), prepare)
    prepare = partial(prepare_equal_sizes, "fashion_pca", "f4", None, 100)
    yield Case("balanced-fashion_pca-k100", 1, ("mixwell", "e-means"), prepare)
    yield Case(
        "balanced-noise_1000000_16-k1000",
        0,
        ("mixwell",),
        partial(prepare_equal_sizes, "noise_1000000_16", "f4", None, 1000),
    )
    for k, target_ratio in (8, 2), (64, 10):
        yield Case(f"one-column-lognormal-k{k}", target_ratio, ("mixwell", "ckmeans"), partial(prepare_one_column, k))
    for name, dtype in ("flights", "f8"), ("fashion_pca", "f4"):
        prepare = partial(prepare_silhouette, name, dtype)
        yield Case(f"silhouette-{name}-{dtype}-n30000", 5, ("mixwell", "scikit-learn"), prepare)
