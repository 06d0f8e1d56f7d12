"""Plots of fitted models. Each function takes a Matplotlib axis, or creates one, and returns what it drew on.

They need the extra ``plot``.
"""

from ._clusters import clusters, pairs
from ._curves import criteria, history, prior_and_posterior
from ._gaussians import density
from ._profiles import profiles, silhouettes
from ._regions import decision_regions

__all__ = [
    "clusters",
    "criteria",
    "decision_regions",
    "density",
    "history",
    "pairs",
    "prior_and_posterior",
    "profiles",
    "silhouettes",
]
