"""The components of a Gaussian mixture in a plot."""

from typing import Any

import numpy as np
import scipy

from .._base.search import unwrap_search
from .._typing import Data, Floats
from ..mixture._base import MixtureModel
from ._drawing import Axes, add_legend, create_palette, get_or_create_axes, set_axis_labels
from ._sampling import sample_rows


def project_covariances(model: MixtureModel[Any], basis: Floats) -> Floats:
    """Return ``basis.T @ covariance @ basis`` for each component."""
    state = model._get_state()
    covariance_type = state.gaussians.covariance_type
    stacked = covariance_type.to_stacked(state.covariances)
    products = (
        stacked @ basis
        if covariance_type.storage.ndim == 2
        else covariance_type.storage.get_variances(stacked, len(basis))[:, :, None] * basis
    )
    return np.broadcast_to(basis.T @ products, (len(state.means), basis.shape[1], basis.shape[1]))


def draw_ellipses(ax: Axes, centers: Floats, covariances: Floats, colors: Floats) -> None:
    """Draw the contour of each bivariate normal that holds 95% of its probability."""
    from matplotlib.patches import Ellipse

    for center, variances, directions, color in zip(centers, *np.linalg.eigh(covariances), colors, strict=True):
        height, width = 2 * np.sqrt(-2 * np.log(0.05) * np.maximum(variances, 0))
        angle = np.degrees(np.arctan2(*directions[::-1, 1]))
        ax.add_patch(Ellipse(center, width, height, angle=angle, fill=False, edgecolor=color, linewidth=1.5))


def density(
    model: Any,
    X: Data,
    feature: int | str | None = None,
    *,
    bins: Any = "auto",
    max_rows: int = 200_000,
    ax: Axes | None = None,
) -> Axes:
    """Draw a mixture's density of one feature, and its components, over that feature's histogram.

    Parameters
    ----------
    model : fitted Gaussian mixture or search
    X : any data that the model predicts on
    feature : int or str, optional
        Its index or name, if there are several.
    bins : int, str or array, default="auto"
        As Matplotlib's ``hist`` takes it.
    max_rows : int, default=200000
        A random sample is drawn if there are more.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    if not isinstance(model := unwrap_search(model), MixtureModel):
        raise TypeError(f"density draws a Gaussian mixture, not a {type(model).__name__}.")
    sample = sample_rows(model, X, None, max_rows, assigns_groups=False)
    rows = sample.values
    if feature is None and rows.shape[1] > 1:
        raise ValueError(f"The mixture has {rows.shape[1]} features. Pass feature= to select one.")
    j = model._get_feature_index(feature or 0)
    means, deviations = (
        model.means_[:, j].astype(float),
        np.sqrt(project_covariances(model, np.eye(rows.shape[1], 1, -j))[:, 0, 0]),
    )
    ax = get_or_create_axes(ax)
    heights, edges, bars = ax.hist(rows[~np.isnan(rows[:, j]), j], bins, density=True, color="0.8")
    x_limits = edges[0] - 0.05 * np.ptp(edges), edges[-1] + 0.05 * np.ptp(edges)
    # Add points around each mean, since a narrow peak could fall between evenly spaced points.
    peak_x = means[:, None] + deviations[:, None] * np.linspace(-4, 4, 41)
    x = np.unique(np.concatenate([np.linspace(*x_limits, 400), peak_x.ravel().clip(*x_limits)]))
    component_densities = model.weights_ * scipy.stats.norm.pdf(x[:, None], means, deviations)
    lines = [
        ax.plot(x, component_density, color=color, linewidth=1)[0]
        for component_density, color in zip(component_densities.T, create_palette(len(means)), strict=True)
    ]
    densities = component_densities.sum(axis=1)
    if (noise := model._get_state().noise) is not None:
        densities += np.exp(noise.log_weight - noise.log_widths[j])
    total = ax.plot(x, densities, color="black", linewidth=2.5, zorder=1.5)
    ax.set_ylim(0, 1.05 * max(heights.max(), min(densities.max(), 3 * heights.max())))
    add_legend(ax, [bars[0], *total, lines[0]], ["rows", "mixture", "a component"])
    return set_axis_labels(ax, sample.get_name(j), "density")
