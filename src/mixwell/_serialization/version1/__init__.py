"""The migration from format version 1, in which an estimator was saved as its `__dict__`, caches included."""

from typing import Any

from ..._stats.moments import Moments
from ..encoding import Decoder
from ..registry import find_estimator_type
from . import classifiers, cluster, mixture
from .fields import StateMigration

_STATE_MIGRATIONS: dict[str, StateMigration] = (
    cluster.STATE_MIGRATIONS | mixture.STATE_MIGRATIONS | classifiers.STATE_MIGRATIONS
)
_PRIVATE_ATTRIBUTES = {
    *("_counts", "_n_since_reassigning", "_stream_seed", "_moments", "_n_rows_seen", "_offsets", "_statistics"),
    *("_center", "_lines", "_narrow", "_n_features_out", "_factors", "_floored", "_has_rows", "_has_zeros"),
    *("_concentration", "_log_odds", "_log_all_absent", "_log_probabilities", "_all_codes", "_families"),
}


class Version1Decoder(Decoder):
    def build_record(self, name: str, values: dict[str, Any]) -> Any:
        if name == "Moments":
            return Moments(values["mass"], values["mean"], values["scatter"], values["pooled"])
        if name in classifiers.RECORD_MIGRATIONS:
            return classifiers.RECORD_MIGRATIONS[name](values)
        return super().build_record(name, values)

    def build_estimator(
        self, name: str, parameters: dict[str, Any], state: dict[str, Any] | None, extras: dict[str, Any]
    ) -> Any:
        attributes = state or {}
        is_fitted = "n_features_in_" in attributes
        state = _STATE_MIGRATIONS[name](parameters, attributes) if is_fitted else None
        extras = {key: value for key, value in attributes.items() if key not in _PRIVATE_ATTRIBUTES}
        extras = {key: value for key, value in extras.items() if not hasattr(find_estimator_type(name), key)}
        return super().build_estimator(name, parameters, state, extras)
