"""Curves that need no data: convergence, criteria and priors."""

from typing import Any

import numpy as np

from .._base.search import ModelSearch, unwrap_search
from .._typing import Floats
from ..cluster._base import CenterModel
from ..priors._scalar import ScalarPrior
from ._drawing import NOISE_COLOR, Axes, add_legend, create_palette, get_or_create_axes, set_axis_labels

_CRITERION_NAMES = {
    "silhouette": "silhouette",
    "calinski_harabasz": "Calinski-Harabasz",
    "davies_bouldin": "Davies-Bouldin",
}
_MIN_VISIBLE_MODELS = 4
_MIN_CRITERION_SPAN = 10  # a smaller difference in BIC is not decisive


def history(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a fit's objective after each iteration.

    Parameters
    ----------
    model : fitted k-means, mixture or search
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    model = unwrap_search(model)
    if not len(values := getattr(model, "history_", ())):
        raise ValueError(f"This {type(model).__name__} has no history_: it needs an iterative fit first.")
    ax = get_or_create_axes(ax)
    ax.plot(np.arange(1, len(values) + 1), values, marker="." if len(values) <= 50 else None)
    ax.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    return set_axis_labels(
        ax, "iteration", "inertia" if isinstance(model, CenterModel) else model._get_state().objective_name
    )


def criteria(search: ModelSearch[Any], *, ax: Axes | None = None) -> Axes:
    """Draw a search's criterion against the size of the model, with a line for each covariance type if it has those.

    An information criterion is scaled to the best models. A search of k-means also gets its inertia, on a second axis.

    Parameters
    ----------
    search : fitted GaussianMixtureSearch, LatentClassSearch or KMeansSearch
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    if not isinstance(search, ModelSearch):
        raise TypeError(f"criteria draws a search such as GaussianMixtureSearch, not a {type(search).__name__}.")
    criterion, results, ax = search._get_state().criterion, search.results_, get_or_create_axes(ax)
    size_name, *group_names = search._grid_parameters
    name = _CRITERION_NAMES.get(criterion, criterion.upper())
    sizes, values = results[size_name], results["criterion"]
    order, groups = sizes.argsort(), results[group_names[0]] if group_names else np.full(len(sizes), name)
    labels, handles = list(dict.fromkeys(groups)), []
    for index, (label, color) in enumerate(zip(labels, create_palette(len(labels)), strict=True)):
        rows = order[groups[order] == label]
        handles += ax.plot(sizes[rows], values[rows], color=color, marker="os^D"[index % 4], markersize=4)
    if "inertia" in results:
        inertia_ax = ax.twinx()
        handles += inertia_ax.plot(sizes[order], results["inertia"][order], color=NOISE_COLOR, linestyle="--")
        labels.append("inertia")
        inertia_ax.set(ylabel="inertia", ylim=(0, None))
        ax.set_zorder(inertia_ax.get_zorder() + 1)  # so that the legend covers the inertia curve
        ax.patch.set_visible(False)
    else:
        _limit_to_best(ax, values)
    best = search.best_params_[size_name], search.best_criterion_
    handles.append(ax.scatter(*best, s=160, facecolor="none", edgecolor="black", zorder=3))
    add_legend(ax, handles, [*labels, "best"], is_outside=len(labels) > 4)
    ax.xaxis.get_major_locator().set_params(integer=True)
    direction = "higher" if criterion in search._maximized_criteria else "lower"
    return set_axis_labels(ax, size_name.removeprefix("n_"), f"{name} ({direction} is better)")


def _limit_to_best(ax: Axes, values: Floats) -> None:
    """Show the best third of the information criteria, and at least the best four. Far worse ones would hide them."""
    if len(values := np.sort(values[np.isfinite(values)])) > _MIN_VISIBLE_MODELS:
        span = max(values[max(_MIN_VISIBLE_MODELS, len(values) // 3) - 1] - values[0], _MIN_CRITERION_SPAN)
        ax.set_ylim(values[0] - 0.1 * span, min(values[0] + 1.5 * span, values[-1] + 0.1 * span))


def prior_and_posterior(
    prior: ScalarPrior, posterior: ScalarPrior, *, confidence: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Draw the densities of one parameter before and after the data, and shade the credible interval.

    Parameters
    ----------
    prior, posterior : Beta, Gamma, NormalMean or Pareto
        For a Dirichlet, pass ``marginal(category)``.
    confidence : float, default=0.95
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    if not (isinstance(prior, ScalarPrior) and isinstance(posterior, ScalarPrior)):
        raise TypeError("prior_and_posterior draws scalar priors. For a Dirichlet, pass marginal(category).")
    if prior.n_arms or posterior.n_arms:
        raise ValueError("prior_and_posterior draws one arm. Select it with posterior[arm].")
    prior_distribution, posterior_distribution, (low, high) = (
        prior.to_scipy(),
        posterior.to_scipy(),
        posterior.interval(confidence),
    )
    posterior_range, prior_range = posterior_distribution.ppf([0.0005, 0.9995]), prior_distribution.ppf([0.001, 0.999])
    max_extension = 5 * np.ptp(posterior_range)  # or a diffuse prior would compress the posterior to a line
    x_limits = (
        min(posterior_range[0], max(prior_range[0], posterior_range[0] - max_extension)),
        max(posterior_range[1], min(prior_range[1], posterior_range[1] + max_extension)),
    )
    x = np.unique(
        np.concatenate([np.linspace(*x_limits, 400), np.linspace(posterior_range[0], posterior_range[1], 400)])
    )
    ax = get_or_create_axes(ax)
    lines = [*ax.plot(x, prior_distribution.pdf(x), linestyle="--"), *ax.plot(x, posterior_distribution.pdf(x))]
    interval_x = np.linspace(max(low, x_limits[0]), min(high, x_limits[1]), 200)
    interval_patch = ax.fill_between(
        interval_x, posterior_distribution.pdf(interval_x), color=lines[1].get_color(), alpha=0.25, linewidth=0
    )
    add_legend(ax, [*lines, interval_patch], ["prior", "posterior", f"{100 * confidence:g}% interval"])
    quartile_densities = posterior_distribution.pdf(posterior_distribution.ppf([0.25, 0.5, 0.75]))
    ax.set_ylim(0, min(ax.get_ylim()[1], 4 * quartile_densities.max()))  # a density may be unbounded
    return set_axis_labels(ax, "parameter", "density")
