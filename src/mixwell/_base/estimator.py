"""The base of all estimators: reading input, and replacing the fitted state atomically."""

import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils._set_output import _get_output_config
from sklearn.utils.metadata_routing import AutoRequestMixin, MethodMetadataRequest

from .._data.conversion import convert_dense, convert_dense_or_sparse
from .._data.errors import RowError
from .._data.opening import find_partition_source, open_dataset
from .._data.partitioned import Converter
from .._typing import Array, Data
from .attributes import (
    EXPOSED_KEY,
    STATE_KEY,
    FittedAttribute,
    Listing,
    ModelAttribute,
    apply_edits,
    create_listing,
    find_edits,
    list_attributes,
)
from .features import check_features, get_feature_index
from .locks import make_exclusive
from .parameters import check_integer
from .state import FittedState

_REQUEST_KEY = "_metadata_request"  # where scikit-learn's `set_fit_request` and its like store their arguments


def row_wise[Method: Callable[..., Any]](method: Method) -> Method:
    """Decorate a method whose result has an entry for each row of X, to run on each partition on disk or in Dask.

    If the method has a `seed` keyword, a list of integers or None, each partition gets an independent one.
    """

    @functools.wraps(method)
    def run_on_any_data(self: Estimator[Any], X: Data, *args: Any, **kwargs: Any) -> Any:
        if type(X) is np.ndarray or (source := find_partition_source(X, n_threads=self.n_threads)) is None:
            return method(self, X, *args, **kwargs)
        model = self._copy_for_partitions()
        is_frame_requested = (
            method.__name__ == "transform" and _get_output_config("transform", self)["dense"] != "default"
        )
        map_rows = source.collect_rows if is_frame_requested else source.map_rows

        def run_on_partition(rows: Data, partition_key: int = 0) -> Any:
            seeds = {"seed": [*kwargs["seed"], partition_key]} if kwargs.get("seed") else {}
            return method(model, rows, *args, **kwargs | seeds)

        return map_rows(run_on_partition, self._trial_value)

    return cast(Method, run_on_any_data)


class Estimator[State: FittedState](AutoRequestMixin, BaseEstimator):  # type: ignore[misc]
    """A fit ends with `_set_state`. Other methods start with `_get_state`, and read the model from that alone."""

    n_threads: int | None
    verbose: int

    n_features_in_ = FittedAttribute[int]()
    feature_names_in_ = ModelAttribute[Array](functools.partial(np.array, dtype=object))

    _state_type: ClassVar[type[FittedState]]
    _fitted_attributes: ClassVar[tuple[FittedAttribute[Any], ...]]
    _listing: ClassVar[Listing]
    _accepts_sparse = False
    _allow_nan = False
    _trial_value = 0.0  # a value that is valid at prediction, in every column

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        members = (inspect.getattr_static(cls, name) for name in dir(cls) if name.endswith("_"))
        cls._fitted_attributes = tuple(member for member in members if isinstance(member, FittedAttribute))
        cls._listing = create_listing(cls._fitted_attributes)
        if inspect.isfunction(partial_fit := vars(cls).get("partial_fit")):
            cls.partial_fit = make_exclusive(partial_fit)  # two concurrent calls would resume from the same state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._accepts_sparse
        tags.input_tags.allow_nan = self._allow_nan
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return STATE_KEY in self.__dict__ or self._find_state() is not None

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the state and any pending edits, and no other copy of a fitted attribute."""
        namespace = dict(super().__getstate__())
        if STATE_KEY not in namespace:
            return namespace
        edits = {attribute.name: value for attribute, value in find_edits(namespace).items()}
        for attribute in self._fitted_attributes:
            namespace.pop(attribute.name, None)
        return namespace | {EXPOSED_KEY: edits}

    def __setstate__(self, namespace: dict[str, Any]) -> None:
        super().__setstate__(namespace)
        if STATE_KEY in namespace:
            self._set_state(namespace[STATE_KEY])
            for name, value in namespace[EXPOSED_KEY].items():
                setattr(self, name, value)

    def _set_state(self, state: State) -> None:
        """It is one assignment, so that an error or Ctrl-C cannot leave attributes of two fits."""
        namespace = self.__dict__.copy()
        namespace[STATE_KEY], namespace[EXPOSED_KEY] = state, {}
        list_attributes(state, self._listing, namespace)
        self.__dict__ = namespace

    def _find_state(self) -> State | None:
        """Return the state with the user's edits applied, or None if the estimator is not fitted."""
        namespace = self.__dict__
        if STATE_KEY in namespace:
            if namespace[EXPOSED_KEY]:
                return cast(State, apply_edits(self._listing, namespace))
            return namespace[STATE_KEY]
        assigned = [each for each in self._fitted_attributes if namespace.get(each.name) is not None]
        if not assigned:
            return None
        state = self._create_state({each.field: each.convert(namespace[each.name]) for each in assigned})
        if state is not None:
            state.validate()
            self._set_state(state)
            for attribute in assigned:
                if attribute.tracks_in_place_edits:
                    setattr(self, attribute.name, namespace[attribute.name])
        return state

    def _get_state(self) -> State:
        if (state := self._find_state()) is None:
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' with appropriate arguments before "
                "using this estimator."
            )
        return state

    def _create_state(self, values: dict[str, Any]) -> State | None:
        """Build a state from attributes that the user assigned without fitting. Return None if some are missing."""
        return None

    def _check_state(self) -> None:
        """Raise if the state is unusable. `load` calls it before a file's arrays can reach a kernel."""
        state = self._get_state()
        state.validate()
        model = self._copy_without_feature_names()
        with np.errstate(all="ignore"), suppress(RowError):  # the trial row may be too far from the model
            model.predict(np.full((1, state.n_features_in), self._trial_value))

    def _get_extra_attributes(self) -> dict[str, Any]:
        """Return what `set_output`, metadata requests or the user added to the instance, for a model file."""
        reserved = self._get_reserved_names()
        extras = {name: value for name, value in vars(self).copy().items() if name not in reserved}
        if _REQUEST_KEY in extras:
            extras[_REQUEST_KEY] = {
                method: {name: request.requests[name] for name in sorted(request._explicit_requests)}
                for method, request in vars(extras[_REQUEST_KEY]).items()
                if isinstance(request, MethodMetadataRequest) and request._explicit_requests
            }
        return extras

    def _set_extra_attributes(self, extras: dict[str, Any]) -> None:
        if reserved := extras.keys() & {*self._get_reserved_names(), *dir(type(self))}:
            raise ValueError(f"the extra attribute {min(reserved)!r} would replace a member of {type(self).__name__}")
        if _REQUEST_KEY in extras:
            routing = self.get_metadata_routing()
            for method, aliases in extras[_REQUEST_KEY].items():
                for name, alias in aliases.items():
                    getattr(routing, method).add_request(param=name, alias=alias)
            extras = extras | {_REQUEST_KEY: routing}
        self.__dict__.update(extras)

    def _get_reserved_names(self) -> set[str]:
        return {*self._get_param_names(), *(each.name for each in self._fitted_attributes), STATE_KEY, EXPOSED_KEY}

    def _copy_with_state(self, state: State) -> Self:
        model = object.__new__(type(self))
        model.__dict__ = self.__dict__.copy()
        model._set_state(state)
        return model

    def _copy_without_feature_names(self) -> Self:
        """Return a model that predicts on plain arrays without a warning."""
        return self._copy_with_state(replace(self._get_state(), feature_names_in=None))

    def _copy_for_partitions(self) -> Self:
        """Return the model that each partition gets. Later fits and edits do not affect it, or a lazy result."""
        model = self._copy_with_state(self._get_state().strip_for_prediction())
        model.n_threads = 1
        model.__dict__.pop(_REQUEST_KEY, None)  # it refers to the original model
        return model

    def _check_parameters(self) -> None:
        check_integer("n_threads", self.n_threads, 1, also=[None])
        check_integer("verbose", int(self.verbose) if isinstance(self.verbose, np.bool_) else self.verbose, 0)

    @property
    def _converter(self) -> Converter[Any]:
        return convert_dense_or_sparse if self._accepts_sparse else convert_dense

    def _open_dataset(self, X: Data, y: Data = None, sample_weight: Data = None, state: State | None = None) -> Any:
        """Return X, from any storage, as a `Dataset`. With `state`, it must have the features of that fit."""
        dataset = open_dataset(self._converter, X, y, sample_weight, self.n_threads)
        if state is not None:
            check_features(state, dataset, type(self).__name__)
        return dataset

    def _convert_rows(self, X: Data, state: State) -> Any:
        """Return X, which is in memory, as a `LocalDataset` with the features of the fit."""
        dataset = self._converter(X, self.n_threads)
        check_features(state, dataset, type(self).__name__)
        return dataset

    def _get_feature_index(self, key: Any) -> int:
        state = self._get_state()
        return get_feature_index(key, state.feature_indices, state.n_features_in)
