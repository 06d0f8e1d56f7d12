"""What all benchmark cases share: the libraries, the case record and the k-means objective."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.metrics import pairwise_distances_argmin_min

BASELINE = "baseline"  # another build of mixwell, in another interpreter
# The top-level module of each library.
PEERS = {
    "scikit-learn": "sklearn",
    "intelex": "sklearnex",
    "oneDAL": "daal4py",
    "faiss": "faiss",
    "e-means": "faiss",
    "superkmeans": "superkmeans",
    "stepmix": "stepmix",
    "ckmeans": "ckmeans",
    "k-means-constrained": "k_means_constrained",
}
LIBRARIES = {"mixwell": "mixwell", BASELINE: "mixwell", **PEERS}


@dataclass(frozen=True)
class Case:
    name: str
    target_ratio: float  # the minimum speed ratio to the fastest peer
    libraries: tuple[str, ...]
    prepare: Callable  # library -> (X, call, objective of the call's result)


def import_attribute(library, module, name):
    return getattr(importlib.import_module(f"{LIBRARIES[library]}.{module}"), name)


def sample_distinct_rows(X, k):
    rows = X[np.random.default_rng(0).choice(X.shape[0], 4 * k, replace=False)]
    rows = rows.toarray() if sparse.issparse(rows) else rows
    return rows[np.sort(np.unique(rows, axis=0, return_index=True)[1])[:k]]


def compute_inertia(X, centers):
    """The nearest centers come from a matrix product in the dtype of X, and the distances to them from float64."""
    if sparse.issparse(X):
        return float((pairwise_distances_argmin_min(X, centers.astype(X.dtype))[1].astype(float) ** 2).sum())
    origin, total = centers.mean(axis=0).astype(X.dtype), 0.0
    shifted = (centers - origin).astype(X.dtype)
    half_norms = np.einsum("ij,ij->i", shifted, shifted) / 2
    for rows in np.array_split(X, 1 + len(X) * len(centers) // 2**21):
        residuals = rows - centers[((rows - origin) @ shifted.T - half_norms).argmax(axis=1)].astype(float)
        total += np.einsum("ij,ij", residuals, residuals)
    return float(total)
