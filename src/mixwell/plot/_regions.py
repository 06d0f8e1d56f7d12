"""The regions in which a classifier predicts each class."""

from typing import Any

import numpy as np
import scipy

from .._base.classifier import ClassPredictor
from .._data.memory import check_memory
from .._typing import Array, Data, Floats
from ..discriminant_analysis import LinearDiscriminantAnalysis
from ._drawing import (
    MAX_LEGEND_ENTRIES,
    NOISE_COLOR,
    Axes,
    add_legend,
    create_palette,
    create_patches,
    draw_points,
    get_or_create_axes,
    set_axis_labels,
)
from ._projection import Projection, compute_projection
from ._sampling import sample_rows

_GRID_SIZE = 300
_N_NEIGHBORS = 10


def decision_regions(model: Any, X: Data, y: Data = None, *, max_rows: int = 5_000, ax: Axes | None = None) -> Axes:
    """Draw where a classifier predicts each class, with the decision boundaries, under the rows.

    Parameters
    ----------
    model : fitted classifier of numeric features
    X : any data that the model predicts on
        With more than two features, the plot shows the plane of the first two discriminant coordinates. If the
        model's regions in that plane disagree with the prediction of a row, the regions are instead interpolated
        from the predictions of the rows. Rows with missing values are omitted.
    y : array of shape (n_samples,), optional
        The labels by which rows are colored. The default is their predictions.
    max_rows : int, default=5000
        A random sample is drawn if there are more.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    if not isinstance(model, ClassPredictor):
        raise TypeError(f"decision_regions draws a classifier, not a {type(model).__name__}.")
    if hasattr(model, "n_categories_") or {*getattr(model, "families_", {}).values()} - {"gaussian"}:
        raise TypeError("decision_regions draws continuous features, but this model has categorical or other families.")
    sample = sample_rows(model, X, y, max_rows)
    if not (is_complete := ~np.isnan(sample.values).any(axis=1)).any():
        raise ValueError("Every row of X has a missing value, so none can be drawn.")
    rows, model, d = sample.values[is_complete], sample.model, sample.values.shape[1]
    probabilities = model.predict_proba(rows)
    predictions = probabilities.argmax(axis=1)
    if d <= 2:
        projection = Projection(np.zeros(d), np.eye(d, 2), [*map(sample.get_name, range(d)), ""][:2])
        inverse = projection.basis.T
    else:
        scalings = model._get_state().scalings if isinstance(model, LinearDiscriminantAnalysis) else None
        axes = None if scalings is None else scalings[:, : min(2, len(model.classes_) - 1)].astype(float)
        projection = compute_projection(rows, predictions, axes)
        inverse = np.linalg.lstsq(projection.apply(rows), rows - projection.origin)[0]

    def score_plane(points: Floats) -> Floats:
        return np.maximum(model.predict_log_proba(projection.origin + points @ inverse), -1e300)

    subject = f"The scores of {len(model.classes_):,} classes on a grid"
    check_memory(24.0 * _GRID_SIZE**2 * len(model.classes_), subject, "Draw a model of fewer classes.")
    points, colors, ax = projection.apply(rows), create_palette(len(model.classes_)), get_or_create_axes(ax)
    if d == 1:
        points[:, 1] = np.random.default_rng(0).uniform(-1, 1, len(points))
        ax.set_yticks([])
    padding = np.where(np.ptp(points, axis=0) > 0, 0.08 * np.ptp(points, axis=0), 1)
    coordinates = np.linspace(points.min(axis=0) - padding, points.max(axis=0) + padding, _GRID_SIZE)
    grid = np.stack(np.meshgrid(*coordinates.T), axis=2)
    if d <= 2 or np.array_equal(score_plane(points).argmax(axis=1), predictions):
        _draw_regions(ax, grid, np.array([*map(score_plane, grid)]), colors, linewidth=1)
    else:
        scores = _interpolate_probabilities(points / padding, probabilities, grid / padding)
        _draw_regions(ax, grid, scores, colors, linewidth=0.2)
    classes = predictions if y is None else sample.groups[is_complete]
    draw_points(ax, points, np.where(classes[:, None] < 0, NOISE_COLOR, colors[classes]))
    if len(colors) <= MAX_LEGEND_ENTRIES:
        add_legend(ax, create_patches(colors), model.classes_)
    return set_axis_labels(ax, *projection.axis_labels)


def _interpolate_probabilities(points: Floats, probabilities: Array, grid: Floats) -> Floats:
    """Weight the nearest points by inverse distance, so that the result at a point is that point's probabilities."""
    tree, neighbor_ranks = scipy.spatial.KDTree(points), range(1, 1 + min(_N_NEIGHBORS, len(points)))

    def interpolate_row(grid_row: Floats) -> Floats:
        distances, neighbors = tree.query(grid_row, neighbor_ranks)
        weights = (distances + 1e-9) ** -4
        return np.einsum("gn,gnc->gc", weights / weights.sum(axis=1, keepdims=True), probabilities[neighbors])

    return np.array([*map(interpolate_row, grid)])


def _draw_regions(ax: Axes, grid: Floats, scores: Floats, colors: Floats, linewidth: float) -> None:
    predicted, half_step = scores.argmax(axis=2), (grid[1, 1] - grid[0, 0]) / 2
    extent = np.transpose([grid[0, 0] - half_step, grid[-1, -1] + half_step]).ravel()
    ax.imshow(colors[predicted], extent=extent, origin="lower", aspect="auto", alpha=0.2, interpolation="nearest")
    if np.ptp(predicted):
        second, first = np.unstack(np.partition(scores, -2)[:, :, -2:], axis=2)
        for index in np.unique(predicted):
            margin = scores[:, :, index] - np.where(predicted == index, second, first)
            ax.contour(*np.unstack(grid, axis=2), margin, [0], colors="black", linewidths=linewidth)
