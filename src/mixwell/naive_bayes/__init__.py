"""Naive Bayes classifiers, with Dirichlet priors."""

from ._bernoulli import BernoulliNB
from ._categorical import CategoricalNB
from ._gaussian import GaussianNB
from ._mixed import NaiveBayes
from ._multinomial import ComplementNB, MultinomialNB

__all__ = ["BernoulliNB", "CategoricalNB", "ComplementNB", "GaussianNB", "MultinomialNB", "NaiveBayes"]
