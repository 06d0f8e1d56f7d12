"""The tables of a summary, computed from statistics by cluster."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.categories import to_object_array
from .._stats.counts import split_by_feature
from .._stats.moments import Moments
from .._typing import Array, Floats
from .formatting import format_html, format_text
from .layout import Profile, Report, create_report


@dataclass(frozen=True, slots=True)
class ClusterStatistics:
    weight_sum: Floats  # k
    certainty_sum: Floats  # k
    moments: Moments  # of the observed values of each numeric column
    counts: Floats  # the categories of all categorical columns x k

    def merge(self, other: ClusterStatistics) -> ClusterStatistics:
        return ClusterStatistics(
            self.weight_sum + other.weight_sum,
            self.certainty_sum + other.certainty_sum,
            self.moments.merge(other.moments),
            self.counts + other.counts,
        )


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A description of clusters, which prints as text and as HTML. Its tables are dicts of arrays of equal length.

    Attributes
    ----------
    clusters : dict
        A row for each cluster. "cluster" is its label, "size" the total weight of its rows, "fraction" its part of
        all rows, and "certainty" the mean certainty of their assignments, from 0 to 1.
    features : dict
        A row for each cluster and each numeric feature or category, by cluster and then by "rank". "feature" is the
        column's name or index, and "category" is None for a numeric one. "mean" and "std" describe the observed values
        in the cluster, where a category counts as a 0/1 column, so that its mean is its frequency. "overall_mean" is
        that of all rows except noise, and "z_score" is the difference in overall standard deviations. "missing" is the
        fraction of the cluster without a value. "correlation" is that of the feature with membership in the cluster,
        where a missing value counts as the overall mean, and "rank" orders the features by its magnitude, from 1.
    """

    clusters: dict[str, Array]
    features: dict[str, Array]
    _profile: Profile
    _report: Report

    def __repr__(self) -> str:
        return format_text(self._report)

    def _repr_html_(self) -> str:
        return format_html(self._report)


def create_summary(
    model_name: str,
    certainty_definition: str,
    labels: Array,
    feature_names: Array | None,
    categories: dict[int, Array],
    statistics: ClusterStatistics,
) -> Summary:
    sizes = statistics.weight_sum
    columns, entry_categories, moments = _join_entries(categories, statistics)
    names = columns if feature_names is None else feature_names[columns]
    is_noise = labels < 0  # outliers would inflate the overall deviations, and hide the differences of the clusters
    is_included = ~is_noise if sizes[~is_noise].any() else is_noise
    overall = _merge_clusters(moments, is_included)
    overall_means = np.where(overall.weight_sum > 0, overall.mean, np.nan)[0]
    matrices = _compare_clusters(moments, overall, sizes, sizes[is_included].sum())
    if is_noise.any():
        with_noise = _compare_clusters(moments, moments.merge_groups(), sizes, sizes.sum())
        matrices["correlation"][is_noise] = with_noise["correlation"][is_noise]
    # A feature with two categories has two opposite correlations. The rounding lets the positive one come first.
    strengths = np.nan_to_num(np.abs(matrices["correlation"]).round(12), nan=-1)
    order = np.lexsort((matrices["correlation"] < 0, -strengths))
    features = {"cluster": labels.repeat(len(columns)), "rank": np.tile(np.arange(1, len(columns) + 1), len(labels))}
    entry_values = {"feature": names, "category": entry_categories, "overall_mean": overall_means}
    for name, values in (entry_values | matrices).items():
        features[name] = np.take_along_axis(np.broadcast_to(values, order.shape), order, axis=1).ravel()
    clusters = {"cluster": labels, "size": sizes, "fraction": sizes / sizes.sum()}
    clusters["certainty"] = _divide(statistics.certainty_sum, sizes)
    profile = Profile(feature_names, columns, entry_categories, overall_means, matrices, order)
    return Summary(clusters, features, profile, create_report(model_name, certainty_definition, clusters, profile))


def _merge_clusters(moments: Moments, mask: Array) -> Moments:
    return Moments(moments.weight_sum[mask], moments.mean[mask], moments.scatter[mask]).merge_groups()


def _divide(numerator: Floats, denominator: Floats, default: Any = np.nan) -> Floats:
    result = np.full(np.broadcast_shapes(numerator.shape, denominator.shape), default, float)
    return np.divide(numerator, denominator, out=result, where=denominator > 0)


def _join_entries(categories: dict[int, Array], statistics: ClusterStatistics) -> tuple[Array, Array, Moments]:
    """Return the column index, the category and the moments of each numeric column or category, in column order."""
    numeric = statistics.moments
    columns = np.delete(np.arange(numeric.mean.shape[1] + len(categories)), [*categories]).tolist()
    entry_categories, parts = [None] * len(columns), [(numeric.weight_sum, numeric.mean, numeric.scatter)]
    all_counts = split_by_feature(statistics.counts, [*categories.values()])
    for (index, values), counts in zip(categories.items(), all_counts, strict=True):
        totals = np.broadcast_to(counts.sum(axis=0), counts.shape).T
        frequencies = _divide(counts.T, totals, 0)
        parts.append((totals, frequencies, totals * frequencies * (1 - frequencies)))
        columns += [index] * len(values)
        entry_categories += list(values) if values.dtype.kind in "mM" else values.tolist()
    order = np.argsort(columns, kind="stable")
    weight_sum, mean, scatter = (np.hstack(arrays)[:, order] for arrays in zip(*parts, strict=True))
    return np.array(columns)[order], to_object_array(entry_categories)[order], Moments(weight_sum, mean, scatter)


def _compare_clusters(moments: Moments, overall: Moments, sizes: Floats, total_size: float) -> dict[str, Floats]:
    """Return matrices of clusters x entries, which are NaN where a cluster has no observed value.

    `total_size` is the weight of the rows that `overall` describes, including those with missing values.
    """
    weights, sizes = moments.weight_sum, sizes[:, None]
    means = np.where(weights > 0, moments.mean, np.nan)
    deviations = np.sqrt(_divide(overall.scatter, overall.weight_sum))
    is_constant = deviations <= 4 * np.finfo(float).eps * np.abs(overall.mean)
    z_scores = (means - overall.mean) / np.where(is_constant, np.inf, deviations)
    observed_fractions = _divide(weights, sizes)
    odds = _divide(sizes, total_size - sizes, 0)
    correlations = z_scores * observed_fractions * np.sqrt(_divide(odds, overall.weight_sum / total_size))
    return {
        "mean": means,
        "std": np.sqrt(_divide(moments.scatter, weights)),
        "missing": np.maximum(1 - observed_fractions, 0).round(12),
        "z_score": z_scores,
        "correlation": np.clip(correlations, -1, 1),
    }
