"""Conjugate priors. Each is an immutable value: `update` returns the posterior, which is the next prior."""

from ._comparison import compare
from ._dirichlet import Dirichlet
from ._normal import NormalInverseGamma, NormalInverseWishart
from ._scalar import Beta, Gamma, NormalMean, Pareto

__all__ = [
    "Beta",
    "Dirichlet",
    "Gamma",
    "NormalInverseGamma",
    "NormalInverseWishart",
    "NormalMean",
    "Pareto",
    "compare",
]
