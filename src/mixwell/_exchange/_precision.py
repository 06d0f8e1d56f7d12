"""The scale against which the rounding errors of distances to k-means centers are measured."""

import numpy as np

from .._data.conversion import convert_dense
from .._typing import Floats
from ..cluster._nearest import CenterIndex


def compute_center_spacings(centers: Floats) -> Floats:
    """Return a column with the distance from each center to the nearest other one, or infinity if that is 0."""
    squared = CenterIndex(centers).rank_centers(convert_dense(centers), min(2, len(centers)))[1][:, -1:]
    return np.where(squared > 0, np.sqrt(squared), np.inf)
