"""The classes that a model file may name. Loading builds no others."""

from dataclasses import is_dataclass
from typing import Any

from .._stats.classes import ClassStatistics
from .._stats.counts import Counts
from .._stats.moments import Moments

MODELS: dict[str, Any] = {}  # estimators, priors and distributions: what `save` takes
STATISTICS: dict[str, Any] = {record.__name__: record for record in (ClassStatistics, Counts, Moments)}


def serializable[Model: type](model_type: Model) -> Model:
    """Register an estimator, or a prior or distribution, which is a dataclass. Its name is part of the file format."""
    MODELS[model_type.__name__] = model_type
    return model_type


def find_estimator_type(name: str) -> Any:
    return None if is_dataclass(model_type := MODELS.get(name)) else model_type


def find_record_type(name: str) -> Any:
    return model_type if is_dataclass(model_type := MODELS.get(name)) else STATISTICS.get(name)
