"""Selects and formats what a printed summary shows."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._typing import Array, Floats

_MAX_CLUSTERS = 12
_MAX_ENTRIES = 30
_MAX_DISTINGUISHING_FEATURES = 3
_MIN_CORRELATION = 0.1
_MAX_NAME_LENGTH = 40


class Table(NamedTuple):
    rows: list[list[str]]  # the first is the header; a cell may have several lines
    text_columns: tuple[int, ...]  # aligned left, unlike numbers
    z_scores: Floats | None = None  # of the last cells of each row, for shading


class Profile(NamedTuple):
    """The clusters' statistics of each entry: a numeric column or one category. Entries are in column order."""

    feature_names: Array | None
    columns: Array  # the index of each entry's column
    categories: Array  # each entry's category, or None
    overall_means: Floats
    statistics: dict[str, Floats]  # clusters x entries
    order: Array  # for each cluster, the entries by rank

    def select_entries(self, clusters: Array, count: int) -> Array:
        """Return `count` entries: the best of each of `clusters`, then the second best of each, and so on.

        Of two categories only the last is selected, since it determines the first.
        """
        is_redundant = (np.bincount(self.columns)[self.columns] == 2) & (np.diff(self.columns, append=-1) == 0)
        candidates = self.order[clusters, : 2 * count].T.ravel()
        entries, first_positions = np.unique(candidates + is_redundant[candidates], return_index=True)
        return np.sort(entries[first_positions.argsort()][:count])

    def format_entry(self, entry: int) -> str:
        name, category = format_feature(self.feature_names, self.columns[entry]), self.categories[entry]
        return name if category is None else f"{name} = {format_name(category)}"

    def format_means(self, clusters: Any, entry: int) -> list[str]:
        """Return the overall mean, and then those of `clusters`."""
        means = np.append(self.overall_means[entry], self.statistics["mean"][clusters, entry])
        return _format_numbers(means) if self.categories[entry] is None else [*map(_format_fraction, means)]


type Report = list[str | Table]  # paragraphs and tables


def format_name(value: Any) -> str:
    """Return a user's column name or category on one short line, with control characters escaped."""
    if len(text := str(value)) > _MAX_NAME_LENGTH:
        text = f"{text[: _MAX_NAME_LENGTH - 14]}...{text[-11:]}"
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def format_feature(names: Array | None, index: int) -> str:
    return f"feature {index}" if names is None else format_name(names[index])


def format_cluster(label: int) -> str:
    return "noise" if label < 0 else str(label)


def _format_fraction(value: float) -> str:
    if np.isnan(value):
        return "-"
    return "<1%" if 0 < value < 0.005 else ">99%" if 0.995 <= value < 1 else f"{value:.0%}"


def _format_size(size: float) -> str:
    return f"{size:,.0f}" if (size == round(size) or size >= 1000) and size < 1e15 else f"{size:.4g}"


def _format_numbers(means: Floats) -> list[str]:
    """All get the same decimals: enough for three digits of the largest, and for two of their range."""
    if np.isnan(means).all():
        return ["-"] * len(means)
    magnitude, spread = np.nanmax(np.abs(means)) or 1.0, np.nanmax(means) - np.nanmin(means)
    exponent = math.floor(math.log10(magnitude))
    decimals = max(2 - exponent, 1 - math.floor(math.log10(spread)) if spread > 1e-14 * magnitude else -exponent)
    separator = "," if exponent > 3 else ""  # four digits may be a year
    spec = f"z{separator}.{max(decimals, 0)}f" if -5 < exponent < 15 else f".{decimals + exponent}e"
    return ["-" if np.isnan(mean) else format(mean, spec) for mean in means]


def select_largest(sizes: Floats, count: int) -> Array:
    return np.sort(np.argsort(-sizes, kind="stable")[:count])


def _describe_cluster(profile: Profile, cluster: int) -> str:
    """Return a line for each of the best entries, with at most one for a column."""
    lines: dict[int, str] = {}
    for entry in profile.order[cluster]:
        correlation = profile.statistics["correlation"][cluster, entry]
        if len(lines) == _MAX_DISTINGUISHING_FEATURES or not abs(correlation) >= _MIN_CORRELATION:
            break
        (overall, mean), sign = profile.format_means(cluster, entry), "+" if correlation > 0 else "-"
        lines.setdefault(profile.columns[entry], f"{sign} {profile.format_entry(entry)}: {mean} (all rows: {overall})")
    return "\n".join(lines.values())


def create_report(model_name: str, certainty_definition: str, clusters: dict[str, Array], profile: Profile) -> Report:
    labels, sizes = clusters["cluster"], clusters["size"]
    shown = select_largest(sizes, _MAX_CLUSTERS)
    entries = profile.select_entries(shown, _MAX_ENTRIES)
    cluster_rows = [["cluster", "size", "fraction", "certainty", "distinguishing features"]]
    for index in shown:
        fractions = (_format_fraction(clusters[name][index]) for name in ("fraction", "certainty"))
        description = _describe_cluster(profile, index)
        cluster_rows.append([format_cluster(labels[index]), _format_size(sizes[index]), *fractions, description])
    mean_rows = [["mean by cluster", "all rows", *map(format_cluster, labels[shown])]]
    mean_rows += [[profile.format_entry(entry), *profile.format_means(shown, entry)] for entry in entries]

    notes = [f"Certainty is {certainty_definition}."]
    if labels.min() < 0:
        notes.append("The means of all rows leave out the noise.")
    if len(shown) < len(labels):
        notes.append(f"These are the {len(shown)} largest clusters. The attribute clusters has all.")
    if len(entries) == _MAX_ENTRIES < len(profile.columns):
        notes.append(f"These are {len(entries)} of {len(profile.columns):,} means. The attribute features has all.")
    count, noise = int((labels >= 0).sum()), " and noise" if labels.min() < 0 else ""
    return [
        f"{model_name}: {count:,} cluster{'s' * (count != 1)}{noise}, {_format_size(sizes.sum())} rows",
        Table(cluster_rows, (0, 4)),
        Table(mean_rows, (0,), profile.statistics["z_score"][np.ix_(shown, entries)].T),
        "\n".join(notes),
    ]
