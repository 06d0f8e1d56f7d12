"""SQUAREM's extrapolation, in coordinates where every point is a valid mixture."""

import math

import numpy as np

from .._kernels import FactorIterates
from .._stats.gaussians import Gaussians
from .._typing import Floats
from ._noise import add_noise

_MIN_LOG_WEIGHT = -700.0
_MAX_LOG_SCALE_CHANGE = 10.0  # of a standard deviation, in one extrapolation


def extrapolate_points(
    points: Floats, max_step_length: float, other_norms: tuple[float, float] = (0, 0)
) -> tuple[float, Floats | None]:
    """Return the step length, and the extrapolation from the three rows of `points` if it goes beyond the last.

    `other_norms` are the squared norms of the first and the second difference in any further coordinates.
    """
    first_difference, second_difference = points[1] - points[0], points[2] - 2 * points[1] + points[0]
    numerator = float(np.einsum("i,i", first_difference, first_difference)) + other_norms[0]
    denominator = float(np.einsum("i,i", second_difference, second_difference)) + other_norms[1]
    step_length = min(max_step_length, math.sqrt(numerator / denominator)) if denominator > 0 else 0.0
    if not step_length > 1:
        return step_length, None
    return step_length, points[0] + 2 * step_length * first_difference + step_length * step_length * second_difference


def extrapolate_parameters(
    first: Gaussians, second: Gaussians, third: Gaussians, max_step_length: float, n_threads: int = 1
) -> tuple[float, Gaussians | None]:
    """Return the step length, and the extrapolation from three consecutive iterates.

    The extrapolation is None if it would not go beyond `third`, or would change a variance implausibly. The
    coordinates are the log weights, the means, and the Cholesky factors with the logarithm of their diagonal.
    """
    iterates, (k, d), is_matrix = (first, second, third), first.means.shape, first.covariance_type.storage.ndim == 2
    log_weights = np.maximum([each.log_weights for each in iterates], _MIN_LOG_WEIGHT)
    means = np.array([each.means for each in iterates])
    factors = [each.precisions_cholesky for each in iterates]
    diagonals = [each.diagonal(axis1=1, axis2=2) for each in factors] if is_matrix else factors
    log_diagonals = np.log(diagonals).reshape(3, len(factors[0]), -1)
    triangles = FactorIterates(factors, n_threads) if is_matrix else None

    # The step length must not depend on the columns' units, so each is scaled by its typical standard deviation.
    mean_scales = np.exp(log_diagonals[2].sum(axis=0) / len(factors[0]))
    scaled_means = (means - means[2]) * mean_scales
    triangle_norms = (0, 0) if triangles is None else triangles.sum_squared_differences(1 / mean_scales)
    points = np.concatenate([log_weights, scaled_means.reshape(3, -1), log_diagonals.reshape(3, -1)], axis=1)
    if noises := [each.noise for each in iterates if each.noise is not None]:
        if len(noises) < len(iterates):
            return 0.0, None
        # The logarithm of a weight that converges to 0 would decrease forever, and dominate the step length.
        points = np.column_stack([points, [2 * math.sqrt(noise.weight) for noise in noises]])

    step_length, point = extrapolate_points(points, max_step_length, triangle_norms)
    if point is None:
        return step_length, None

    new_log_diagonals = point[k + k * d : k + k * d + log_diagonals[0].size].reshape(log_diagonals.shape[1:])
    if not np.abs(new_log_diagonals - log_diagonals[2]).max() < _MAX_LOG_SCALE_CHANGE:
        return step_length, None
    if triangles is None:
        new_factors = np.exp(new_log_diagonals).reshape(factors[0].shape)
    else:
        new_factors = triangles.extrapolate(step_length)
        np.exp(new_log_diagonals, out=new_factors.reshape(len(new_factors), -1)[:, :: d + 1])
    gaussians = Gaussians(
        first.covariance_type,
        point[:k] - point[:k].max(),
        third.means + point[k : k + k * d].reshape(k, d) / mean_scales,
        new_factors,
    )
    return step_length, add_noise(gaussians, point[-1] ** 2 / 4, noises[-1].bounds) if noises else gaussians
