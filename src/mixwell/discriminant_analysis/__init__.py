"""Linear and quadratic discriminant analysis: a Gaussian for each class."""

from ._base import Quadric
from ._linear import LinearDiscriminantAnalysis
from ._quadratic import QuadraticDiscriminantAnalysis

__all__ = ["LinearDiscriminantAnalysis", "QuadraticDiscriminantAnalysis", "Quadric"]
