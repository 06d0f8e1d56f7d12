"""Plots that compare the clusters: by their means, and by their silhouettes."""

from typing import Any

import numpy as np

from .._summary.layout import format_cluster, select_largest
from .._typing import Data
from ..cluster import silhouette_samples
from ..cluster._base import CenterModel
from ..mixture._base import MixtureModel
from ._clusters import prepare_sample
from ._drawing import (
    MAX_LEGEND_ENTRIES,
    Axes,
    add_cluster_legend,
    add_legend,
    create_cluster_palette,
    get_or_create_axes,
    set_axis_labels,
    set_text_ticks,
)
from ._projection import encode_columns, standardize_rows
from ._sampling import find_columns, sample_clusters, transform_rows, unwrap_model

_MAX_PROFILE_ENTRIES = 15
_MAX_CLUSTER_TICKS = 25


def profiles(model: Any, X: Data, features: Any = None, *, sample_weight: Data = None, ax: Axes | None = None) -> Axes:
    """Draw how far each cluster's means and category frequencies are from those of all rows: the summary's z-scores.

    Parameters
    ----------
    model : fitted k-means, mixture or search, or a Pipeline that ends with one
        The 12 largest clusters are drawn. For a Pipeline, the features are those of its last step.
    X : any data that the model predicts on
        All rows are used.
    features : names or indices, optional
        The default is the 15 features or categories that distinguish the clusters best.
    sample_weight : array of shape (n_samples,), optional
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    estimator, (X, names) = unwrap_model(model, "profiles"), transform_rows(model, X)
    summary = estimator.summary(X, sample_weight)
    profile, labels, sizes = summary._profile, summary.clusters["cluster"], summary.clusters["size"]
    profile = profile if names is None else profile._replace(feature_names=names)
    shown = select_largest(sizes, min(MAX_LEGEND_ENTRIES, int(np.count_nonzero(sizes))))
    if features is None:
        entries = profile.select_entries(shown, _MAX_PROFILE_ENTRIES)
    else:
        columns = find_columns(features, profile.feature_names, estimator.n_features_in_)
        entries = np.concatenate([np.flatnonzero(profile.columns == column) for column in columns])
    ax = get_or_create_axes(ax, figsize=(7.5, max(3, 1.2 + 0.3 * len(entries))))
    colors, positions = create_cluster_palette(labels), np.arange(len(entries))
    for index in shown:
        ax.plot(profile.statistics["z_score"][index, entries], positions, color=colors[index], marker="o", linewidth=1)
    ax.axvline(0, color="black", linewidth=0.8, zorder=1)
    set_text_ticks(ax.yaxis, positions, map(profile.format_entry, entries))
    ax.set_ylim(len(entries) - 0.5, -0.5)
    ax.grid(axis="y", color="0.9")
    add_cluster_legend(ax, labels, shown, is_outside=True)
    return set_axis_labels(ax, "standard deviations from the mean of all rows", "")


def silhouettes(model: Any, X: Data, *, max_rows: int = 10_000, ax: Axes | None = None) -> Axes:
    """Draw the silhouette coefficients of each cluster's rows in decreasing order, and their mean.

    Parameters
    ----------
    model : fitted k-means, mixture or search, or a Pipeline that ends with one
    X : any data that the model predicts on
        Distances are Euclidean, or in the metric of k-means. Noise is left out. A latent class mixture's numeric
        columns are standardized first, and each category is a 0/1 column.
    max_rows : int, default=10000
        The coefficients are those of a random sample if there are more.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    sample = prepare_sample(sample_clusters(model, X, max_rows, "silhouettes"))
    model, labels, (rows, sources) = sample.model, sample.model._list_clusters(), encode_columns(sample)
    if not isinstance(model, CenterModel | MixtureModel):  # standardized, rare categories would dominate the distances
        rows = np.where(np.isin(sources, [*sample.categories]), rows, standardize_rows(rows)[0])
    selected = sample.select_clustered_rows()
    rows, groups = rows[selected], sample.groups[selected]
    shown, sizes = np.unique(groups, return_counts=True)
    if not 1 < len(shown) < len(rows):
        raise ValueError(
            f"silhouettes needs rows of at least 2 clusters, and more rows than clusters. Got {len(rows)} row(s) of "
            f"{len(shown)} cluster(s)."
        )
    metric = model._get_state().metric if isinstance(model, CenterModel) else "euclidean"
    coefficients = silhouette_samples(rows, groups, metric=metric, n_threads=model.n_threads)
    ax, colors = get_or_create_axes(ax), create_cluster_palette(labels)
    starts = sizes.cumsum() - sizes + np.arange(len(shown)) * 0.1 * sizes.mean()
    for group, start, size in zip(shown, starts, sizes, strict=True):
        values = np.sort(coefficients[groups == group])[::-1]
        ax.stairs(values, start + np.arange(size + 1), orientation="horizontal", fill=True, color=colors[group])
    mean_line = ax.axvline(mean := coefficients.mean(), color="black", linestyle="--", linewidth=1)
    add_legend(ax, [mean_line], [f"mean: {mean:.2f}"], loc="lower right")
    ticks = select_largest(sizes, _MAX_CLUSTER_TICKS)
    set_text_ticks(ax.yaxis, (starts + sizes / 2)[ticks], map(format_cluster, labels[shown[ticks]]))
    ax.set(xlim=(min(0, coefficients.min()) - 0.05, 1), ylim=(starts[-1] + 1.1 * sizes[-1], -0.1 * sizes[0]))
    return set_axis_labels(ax, "silhouette coefficient", "cluster")
