"""Checking and looking up features by name or index."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._data.categories import to_object_array
from .._data.dataset import Dataset
from .._data.lookup import CategoryIndex
from .._data.spelling import quote_value, quote_values
from .._stats.families.schema import FAMILIES
from .._warnings import emit_warning
from .parameters import check_option, make_parameter_error
from .state import FittedState, index_feature_names


def check_features(state: FittedState, dataset: Dataset, estimator_name: str) -> None:
    """Check that `dataset` has the features that the model was fitted on."""
    expected, actual = state.feature_names_in, dataset.feature_names
    if expected is not None and actual is not None:
        if expected.tolist() != actual.tolist():
            raise ValueError(_describe_mismatch(expected.tolist(), actual.tolist()))
    elif actual is not None:
        emit_warning(f"X has feature names, but {estimator_name} was fitted without feature names")
    elif expected is not None:
        message = f"X does not have valid feature names, but {estimator_name} was fitted with feature names"
        emit_warning(message)
    if dataset.n_features != state.n_features_in:
        raise ValueError(
            f"X has {dataset.n_features} features, but {estimator_name} is expecting {state.n_features_in} features "
            "as input."
        )


def get_feature_index(key: Any, indices_by_name: dict[str, int], n_features: int) -> int:
    """Return the non-negative index of a feature that is given by name or by index."""
    if isinstance(key, str) and key in indices_by_name:
        return indices_by_name[key]
    if isinstance(key, int | np.integer) and not isinstance(key, bool) and -n_features <= key < n_features:
        return int(key) % n_features
    names = list(indices_by_name)
    choices = f", or one of the names {', '.join(map(quote_value, names[:20]))}" if names else ""
    raise ValueError(f"There is no feature {key!r}. Expected an index below {n_features}{choices}.")


def check_family_parameter(families: Any) -> None:
    if not isinstance(families, str | Mapping | None):
        raise make_parameter_error("families", families, "a family or a dict from columns to families", [None])
    for family in [families] if isinstance(families, str) else (families or {}).values():
        check_option("families", family, FAMILIES)


def index_families(families: str | Mapping[Any, str] | None, dataset: Dataset) -> dict[int, str]:
    """Return the parameter `families` by column index."""
    if not families:
        return {}
    if isinstance(families, str):
        return dict.fromkeys(range(dataset.n_features), families)
    indices, d = index_feature_names(dataset.feature_names), dataset.n_features
    by_index = {get_feature_index(key, indices, d): family for key, family in families.items()}
    if len(by_index) < len(families):
        raise ValueError("families names one column twice: by its name and by its index.")
    return by_index


def _describe_mismatch(expected: list[str], actual: list[str]) -> str:
    """The headings and unquoted lists are those of scikit-learn, whose estimator checks match them."""

    def format_section(heading: str, lines: list[str]) -> str:
        shown = lines[:5] + ["..."] * (len(lines) > 5)
        return heading + "\n" + "".join(f"- {line}\n" for line in shown) if lines else ""

    unseen, missing = sorted({*actual} - {*expected}), sorted({*expected} - {*actual})
    details = format_section("Feature names unseen at fit time:", unseen)
    details += format_section("Feature names seen at fit time, yet now missing:", missing)
    if unseen and missing:
        # The lists above do not show a difference in spaces or Unicode form.
        pairs = CategoryIndex(to_object_array(missing)).find_near_duplicates(to_object_array(unseen), {})[0]
        missing, unseen = map(list, zip(*pairs, strict=True)) if pairs else (missing, unseen)
        details += f"X has {quote_values(unseen)}, but the fit had {quote_values(missing)}.\n"
    elif unseen or missing:
        details += f"X {'adds' if unseen else 'lacks'} {quote_values(unseen or missing)}.\n"
    elif moved := [(old, new) for old, new in zip(expected, actual, strict=False) if old != new]:
        lines = [f"{new} is where {old} was" for old, new in moved]
        details = format_section("Feature names must be in the same order as they were in fit.", lines)
        details += f"The order in the fit was {quote_values(expected)}.\n"
    return "The feature names should match those that were passed during fit.\n" + details
