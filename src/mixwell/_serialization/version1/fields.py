"""What the migrations of all estimators share."""

from collections.abc import Callable
from typing import Any

type Values = dict[str, Any]
type StateMigration = Callable[[Values, Values], Values]  # from parameters and attributes to the fields of a state


def select_public(attributes: Values, *fields: str) -> Values:
    """Return the feature count and names, and `fields`, from the attributes of the same name with an underscore."""
    names = ("n_features_in", "feature_names_in", *fields)
    return {name: attributes[f"{name}_"] for name in names if f"{name}_" in attributes}
