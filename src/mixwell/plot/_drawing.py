"""Axes, colors and text."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .._summary.layout import format_cluster, format_name
from .._typing import Array, Floats

try:
    import matplotlib
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("mixwell.plot needs Matplotlib: install mixwell with its extra [plot].") from error

type Axes = Any

MAX_LEGEND_ENTRIES = 12
NOISE_COLOR = (0.6, 0.6, 0.6, 1.0)

# Feature names and class labels are literal text: $ and _ must not be parsed as math.
_LITERAL_TEXT = {"parse_math": False, "usetex": False}


def get_or_create_axes(ax: Axes | None, **figure_options: Any) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained", **figure_options)[1]


def create_palette(color_count: int) -> Floats:
    """No color is gray, which marks noise and unknown classes."""
    if color_count <= 9:
        return np.delete(matplotlib.colormaps["tab10"](np.arange(10)), 7, axis=0)[:color_count]
    if color_count <= 18:
        return np.delete(matplotlib.colormaps["tab20"](np.r_[0:20:2, 1:20:2]), [7, 17], axis=0)[:color_count]
    return matplotlib.colormaps["turbo"](np.arange(color_count) * 0.618034 % 1)  # adjacent indices differ most


def create_cluster_palette(labels: Array) -> Floats:
    return np.where(labels[:, None] < 0, NOISE_COLOR, create_palette(len(labels)))


def create_patches(colors: Floats) -> list[Any]:
    from matplotlib.patches import Patch

    return [Patch(color=color) for color in colors]


def draw_points(ax: Axes, points: Floats, colors: Any, size_factor: float = 1, **style: Any) -> None:
    size = max(2, size_factor * min(6000 / len(points), 18))
    ax.scatter(*points.T, c=colors, s=size, rasterized=len(points) > 2000, linewidths=0, **style)


def set_axis_labels(ax: Axes, x: object, y: object) -> Axes:
    ax.set_xlabel(str(x), **_LITERAL_TEXT)
    ax.set_ylabel(str(y), **_LITERAL_TEXT)
    return ax


def set_text_ticks(axis: Any, positions: Array, labels: Iterable[str], **style: Any) -> None:
    axis.set_ticks(positions, [*labels], **_LITERAL_TEXT, **style)


def add_legend(
    ax: Axes, handles: list[Any], labels: Iterable[object], is_outside: bool = False, **options: Any
) -> None:
    inside, outside = {"loc": "best", "ncols": 1 + len(handles) // 9}, {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    options = {"fontsize": "small"} | (outside if is_outside else inside) | options
    legend = ax.legend(handles, ["-"] * len(handles), **options)  # `legend` drops labels that start with _
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=format_name(label), **_LITERAL_TEXT)


def add_cluster_legend(ax: Axes, labels: Array, indices: Array, is_outside: bool = False) -> None:
    """List the clusters at `indices` of `labels`, unless they are too many."""
    if len(indices) <= MAX_LEGEND_ENTRIES:
        patches = create_patches(create_cluster_palette(labels)[indices])
        add_legend(ax, patches, map(format_cluster, labels[indices]), is_outside, title="cluster")
