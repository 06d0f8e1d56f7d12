"""Gaussian mixtures, fitted by EM."""

from ._bayesian import BayesianGaussianMixture
from ._discriminant import MixtureDiscriminantAnalysis
from ._gaussian_mixture import GaussianMixture
from ._latent.estimator import LatentClassMixture
from ._latent.search import LatentClassSearch
from ._likelihood_ratio import likelihood_ratio_test
from ._search import GaussianMixtureSearch

__all__ = [
    "BayesianGaussianMixture",
    "GaussianMixture",
    "GaussianMixtureSearch",
    "LatentClassMixture",
    "LatentClassSearch",
    "MixtureDiscriminantAnalysis",
    "likelihood_ratio_test",
]
