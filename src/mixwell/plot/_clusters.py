"""Scatter plots of rows in the colors of their clusters."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from .._summary.layout import format_name
from .._typing import Array, Data, Floats
from ..cluster._base import CenterModel
from ..mixture._base import MixtureModel
from ._drawing import (
    Axes,
    add_cluster_legend,
    create_cluster_palette,
    draw_points,
    get_or_create_axes,
    set_axis_labels,
    set_text_ticks,
)
from ._gaussians import draw_ellipses, project_covariances
from ._projection import compute_group_means, compute_projection, encode_columns, rank_columns
from ._sampling import Sample, count_columns, sample_clusters

_DEFAULT_PAIR_FEATURES = 4
_MAX_PAIR_FEATURES = 12
_MAX_CATEGORY_TICKS = 12
_HISTOGRAM_BINS = 25


def clusters(model: Any, X: Data, features: Any = None, *, max_rows: int = 10_000, ax: Axes | None = None) -> Axes:
    """Draw rows in the colors of their clusters, with the centers and, for a Gaussian mixture, 95% ellipses.

    Parameters
    ----------
    model : fitted k-means, mixture or search, or a Pipeline that ends with one
    X : any data that the model predicts on
    features : one or two names or indices of columns of X, optional
        By default, more than two features are projected onto the discriminant coordinates of the clusters.
    max_rows : int, default=10000
        A random sample is drawn if there are more.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    use_input_columns = features is not None or (isinstance(model, Pipeline) and count_columns(X) in (1, 2))
    sample = prepare_sample(sample_clusters(model, X, max_rows, "clusters", use_input_columns))
    columns = range(sample.values.shape[1]) if features is None else sample.find_columns(features)
    if features is not None and len(columns) > 2:
        raise ValueError(f"clusters draws one or two features, got {len(columns)}. Use pairs for more.")
    ax, labels = get_or_create_axes(ax), sample.model._list_clusters()
    if len(columns) <= 2:
        _draw_columns(ax, sample, [*columns])
    else:
        (rows, sources), selected = encode_columns(sample), sample.select_clustered_rows()
        is_binary = _find_binary_columns(sample.values)[sources] | np.isin(sources, [*sample.categories])
        projection = compute_projection(rows[selected], sample.groups[selected], is_binary=is_binary)
        centers = projection.apply(_find_centers(sample, rows))
        _draw_clusters(ax, sample, projection.apply(rows), centers, projection.basis)
        set_axis_labels(ax, *projection.axis_labels)
    add_cluster_legend(ax, labels, np.unique(sample.groups))
    return ax


def pairs(model: Any, X: Data, features: Any = None, *, max_rows: int = 5_000, ax: Axes | None = None) -> Array:
    """Draw a matrix of scatter plots for each pair of features, with each feature's histogram on the diagonal.

    Parameters
    ----------
    model : fitted k-means, mixture or search, or a Pipeline that ends with one
    X : any data that the model predicts on
    features : up to 12 names or indices of columns of X, optional
        The default is the four that separate the clusters best. Columns of more than 12 categories rank last.
    max_rows : int, default=5000
        A random sample is drawn if there are more.
    ax : Axes, optional
        A subplot, which the matrix replaces.

    Returns
    -------
    ndarray of Axes, of shape (n_features, n_features)
    """
    sample = prepare_sample(sample_clusters(model, X, max_rows, "pairs", use_input_columns=True))
    columns = _select_pair_columns(sample) if features is None else sample.find_columns(features)
    if (size := len(columns)) > _MAX_PAIR_FEATURES:
        raise ValueError(f"pairs draws at most {_MAX_PAIR_FEATURES} features, got {size}.")
    ax = get_or_create_axes(ax, figsize=(2 + 2 * size, 1 + 2 * size))
    axes = ax.get_subplotspec().subgridspec(size, size).subplots(sharex="col", sharey="row", squeeze=False)
    ax.remove()
    for (row, column), panel in np.ndenumerate(axes):
        if row == column:
            _draw_histograms(panel, sample, columns[row])
        else:
            _draw_columns(panel, sample, [columns[column], columns[row]], size_factor=0.4)
        set_axis_labels(panel, sample.get_name(columns[column]), sample.get_name(columns[row]))
        panel.label_outer()
    if size == 1:
        axes[0, 0].set(yticks=[], ylabel="")
    labels = sample.model._list_clusters()
    add_cluster_legend(axes[0, -1], labels, np.unique(sample.groups), is_outside=True)
    return axes


def _select_pair_columns(sample: Sample) -> list[int]:
    """An axis cannot label more than `_MAX_CATEGORY_TICKS` categories."""
    ranked = sorted(rank_columns(sample), key=lambda index: len(sample.categories.get(index, ())) > _MAX_CATEGORY_TICKS)
    return sorted(ranked[:_DEFAULT_PAIR_FEATURES])


def prepare_sample(sample: Sample) -> Sample:
    """Return the rows as the model compares them: imputed by a Gaussian mixture, or of unit length for cosine."""
    if not sample.has_model_columns:
        return sample
    model, values = sample.model, sample.values
    if isinstance(model, MixtureModel) and np.isnan(values).any():
        return replace(sample, values=sample.model.impute(values))
    if isinstance(model, CenterModel) and model._get_state().metric == "cosine":
        return replace(sample, values=values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-300))
    return sample


def _find_centers(sample: Sample, rows: Floats, columns: Any = slice(None)) -> Floats:
    """Return the model's centers in `columns` if it has such parameters, and else the means of `rows` by cluster."""
    model = sample.model
    if sample.has_model_columns and isinstance(model, CenterModel | MixtureModel):
        return (model.cluster_centers_ if isinstance(model, CenterModel) else model.means_)[:, columns].astype(float)
    return compute_group_means(rows, sample.groups, len(model._list_clusters()))


def _draw_clusters(
    ax: Axes, sample: Sample, points: Floats, centers: Floats, basis: Floats | None, size_factor: float = 1
) -> None:
    """`basis` maps the model's features to the plane. A mixture's components without rows are left out."""
    model, labels = sample.model, sample.model._list_clusters()
    colors = create_cluster_palette(labels)
    shown = np.arange(len(labels)) if isinstance(model, CenterModel) else np.unique(sample.groups)
    shown = shown[labels[shown] >= 0]
    draw_points(ax, points, colors[sample.groups], size_factor, alpha=0.6)
    if basis is not None and sample.has_model_columns and isinstance(model, MixtureModel):
        draw_ellipses(ax, centers[shown], project_covariances(model, basis)[shown], colors[shown])
    marker_size = size_factor * (90 if len(shown) <= 30 else 30)
    ax.scatter(*centers[shown].T, c=colors[shown], marker="X", s=marker_size, edgecolors="black", zorder=3)


def _draw_columns(ax: Axes, sample: Sample, columns: list[int], size_factor: float = 1) -> None:
    """Categories, 0/1 values and the second coordinate of one column get random offsets, so rows do not coincide."""
    points = sample.values[:, columns]
    centers, basis = _find_centers(sample, points, columns), None
    for axis, (position, column) in zip((ax.xaxis, ax.yaxis), enumerate(columns), strict=False):
        if column in sample.categories or _find_binary_columns(points)[position]:
            points[:, position] += np.random.default_rng(column).uniform(-0.3, 0.3, len(points))
        if column in sample.categories:
            centers[:, position] = np.nan  # a mean of category indices has no meaning
            _set_category_ticks(axis, sample.categories[column])
    if len(columns) == 1:
        points = np.column_stack([points, np.random.default_rng(0).uniform(-1, 1, len(points))])
        centers = np.pad(centers, [(0, 0), (0, 1)])
        ax.set_yticks([])
    else:
        basis = (np.arange(sample.values.shape[1])[:, None] == columns).astype(float)
    _draw_clusters(ax, sample, points, centers, basis, size_factor)
    set_axis_labels(ax, *[*map(sample.get_name, columns), ""][:2])


def _find_binary_columns(values: Floats) -> Array:
    """Return a mask of the columns whose distinct observed values are 0 and 1."""
    is_zero, is_one = values == 0, values == 1
    return np.asarray((is_zero | is_one | np.isnan(values)).all(axis=0) & is_zero.any(axis=0) & is_one.any(axis=0))


def _set_category_ticks(axis: Any, categories: Array) -> None:
    ticks = np.arange(len(categories))[:: 1 + (len(categories) - 1) // _MAX_CATEGORY_TICKS or 1]
    style = {"rotation": 45, "rotation_mode": "xtick"} if axis.axis_name == "x" else {}
    set_text_ticks(axis, ticks, map(format_name, categories[ticks]), **style)


def _draw_histograms(ax: Axes, sample: Sample, column: int) -> None:
    """Stack the clusters' histograms, so that their outline is that of all rows. They do not affect the y axis."""
    from matplotlib.patches import StepPatch

    is_observed = ~np.isnan(sample.values[:, column])
    values, groups = sample.values[is_observed, column], sample.groups[is_observed]
    if column in sample.categories:
        edges = np.arange(len(sample.categories[column]) + 1) - 0.5
        for axis in (ax.xaxis, ax.yaxis):
            _set_category_ticks(axis, sample.categories[column])
    elif len(values) and np.ptp(values) <= 2 * _HISTOGRAM_BINS and (values == values.round()).all():
        edges = np.arange(values.min(), values.max() + 2) - 0.5
    else:
        edges = np.histogram_bin_edges(values, _HISTOGRAM_BINS)
    colors, baseline = create_cluster_palette(sample.model._list_clusters()), np.zeros(len(edges) - 1)
    scale = 0.95 / np.histogram(values, edges)[0].max(initial=1)
    style: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "alpha": 0.8, "linewidth": 0}
    for group in np.unique(groups):
        heights = baseline + scale * np.histogram(values[groups == group], edges)[0]
        style.update(baseline=baseline, facecolor=colors[group])
        ax.add_patch(StepPatch(heights, edges, **style))
        baseline = heights
    ax.autoscale_view()
