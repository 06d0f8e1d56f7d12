"""Distributions that are estimated from one sample: by maximum likelihood or, with a prior, by the posterior mode."""

from ._categorical import Bernoulli, Binomial, Categorical, Multinomial
from ._normal import MultivariateNormal, Normal
from ._poisson import Poisson
from ._uniform import Uniform

__all__ = ["Bernoulli", "Binomial", "Categorical", "Multinomial", "MultivariateNormal", "Normal", "Poisson", "Uniform"]
