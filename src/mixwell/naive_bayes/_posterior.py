"""The posterior of one column's parameters in one class of NaiveBayes."""

from collections.abc import Sequence

import numpy as np

from .._data.errors import describe_column
from .._stats.families.dirichlet import compute_posterior
from .._stats.families.schema import FAMILIES
from .._stats.moments import Moments
from ..priors import Beta, Dirichlet, Gamma, NormalInverseGamma
from ._base import create_posterior
from ._mixed_state import NaiveBayesState


def select_columns(moments: Moments, indices: Sequence[int]) -> Moments:
    return Moments(moments.weight_sum[:, indices], moments.mean[:, indices], moments.scatter[:, indices])


def compute_column_posterior(
    state: NaiveBayesState, column: int, class_index: int, alpha: float
) -> Beta | Dirichlet | Gamma | NormalInverseGamma:
    """Each posterior is centered on the fitted attributes, so it follows edits of them."""
    description = describe_column(state.feature_names_in, column)
    if not state.is_resumable or state.statistics is None or (name := state.column_families[column]) is None:
        raise ValueError(f"posterior requires a fit to rows that have values in {description}.")
    columns = state.columns_by_family[name]
    position = columns.index(column)
    if name == "categorical":
        entries = slice(*state.entry_offsets[position : position + 2])
        counts, logs = state.get_counts().matrix[entries, class_index], state.category_log_prob[entries, class_index]
        concentration = compute_posterior(counts, np.full(len(counts), alpha), "mean", np.exp(logs))
        return create_posterior(concentration, state.categories[position])

    family, moments = FAMILIES[name](columns), select_columns(state.statistics.get_moments(), columns)
    estimate, *others = (getattr(state, field)[class_index] for field in family.fields)
    if name == "multinomial":
        total = family.convert_moments(moments).matrix[:, class_index].sum() + alpha * len(columns)
        names = None if state.feature_names_in is None else state.feature_names_in[columns]
        return create_posterior(total * estimate / estimate.sum(), names)
    value, count = float(estimate[position]), float(moments.weight_sum[class_index, position])
    if name == "bernoulli":
        return Beta(value * (count + 2 * alpha), (1 - value) * (count + 2 * alpha))
    if name == "poisson":
        exposure = count + alpha / float(family.create_prior(moments, alpha, 1, np.empty(0)).overall[position])
        return Gamma(value * exposure, exposure)
    if count <= 1:
        raise ValueError(
            f"The posterior of {description} requires more than one value in the class, but it has {count:g}."
        )
    return NormalInverseGamma(value, count, (count - 1) / 2, count * float(others[0][position]) / 2)
