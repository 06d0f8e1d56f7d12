"""Exact k-means, for dense and sparse rows."""

from ._balanced import BalancedKMeans
from ._kmeans import KMeans, k_means
from ._minibatch import MiniBatchKMeans
from ._plusplus import kmeans_plusplus
from ._search import KMeansSearch
from ._silhouette import silhouette_samples, silhouette_score

__all__ = [
    "BalancedKMeans",
    "KMeans",
    "KMeansSearch",
    "MiniBatchKMeans",
    "k_means",
    "kmeans_plusplus",
    "silhouette_samples",
    "silhouette_score",
]
