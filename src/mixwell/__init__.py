"""Generative models on vectorized, threaded kernels, with scikit-learn's interface."""

import importlib
from types import ModuleType

from . import distributions, priors
from ._config import show_config
from ._exchange import from_sklearn, to_onnx, to_sklearn
from ._serialization.archive import load, save
from ._summary.result import Summary
from .cluster import BalancedKMeans, KMeans, KMeansSearch, MiniBatchKMeans, k_means, kmeans_plusplus
from .discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from .mixture import (
    BayesianGaussianMixture,
    GaussianMixture,
    GaussianMixtureSearch,
    LatentClassMixture,
    LatentClassSearch,
    MixtureDiscriminantAnalysis,
)
from .naive_bayes import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB, NaiveBayes

__version__ = "0.1.0"

__all__ = [
    "BalancedKMeans",
    "BayesianGaussianMixture",
    "BernoulliNB",
    "CategoricalNB",
    "ComplementNB",
    "GaussianMixture",
    "GaussianMixtureSearch",
    "GaussianNB",
    "KMeans",
    "KMeansSearch",
    "LatentClassMixture",
    "LatentClassSearch",
    "LinearDiscriminantAnalysis",
    "MiniBatchKMeans",
    "MixtureDiscriminantAnalysis",
    "MultinomialNB",
    "NaiveBayes",
    "QuadraticDiscriminantAnalysis",
    "Summary",
    "distributions",
    "from_sklearn",
    "k_means",
    "kmeans_plusplus",
    "load",
    "priors",
    "save",
    "show_config",
    "to_onnx",
    "to_sklearn",
]


def __getattr__(name: str) -> ModuleType:
    if name != "plot":  # it needs Matplotlib, so it is imported on first use
        raise AttributeError(f"module 'mixwell' has no attribute {name!r}")
    return importlib.import_module(".plot", __name__)
