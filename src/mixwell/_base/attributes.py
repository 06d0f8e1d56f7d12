"""Public fitted attributes: views of the immutable state that users may edit.

Reading a `ModelAttribute` gives a copy of the state's value, which is kept in the estimator's `__dict__`. The next
method call compares that copy with the state, and applies all differences at once. So a series of edits, such as
permuting several attributes in turn, never has to be consistent halfway. Once nothing else refers to a copy, it is
dropped, and method calls skip the comparison.

The values under `STATE_KEY` and `EXPOSED_KEY` are replaced and never modified, so a shallow copy of the `__dict__` is
an independent model.
"""

import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self, overload

import numpy as np

from .._typing import Array
from . import locks
from .state import FittedState

STATE_KEY = "_state"
EXPOSED_KEY = "_exposed"  # from the name of each attribute that the user may have edited, to an `_Exposure`

type Namespace = dict[str, Any]  # an estimator's __dict__
type Listing = tuple[tuple[str, str, bool, bool], ...]  # each attribute's name, field, is_listed and is_protected


def copy_floats(value: Any) -> Array:
    """Return a float32 or float64 copy in native byte order."""
    array = np.asarray(value)
    if array.dtype.kind not in "biufO":
        raise ValueError(f"expected real numbers, got {array.dtype}")
    return array.astype(np.float32 if array.dtype.char == "f" else np.float64)


def copy_float_list(values: Any) -> list[Array]:
    return [copy_floats(value) for value in values]


class FittedAttribute[Value]:
    """Exposes the state's field or property whose name is this attribute's without the trailing underscore.

    An attribute whose value is None does not exist. This base class is for results that no method uses, such as
    `labels_` and `n_iter_`: it does not copy the value.
    """

    tracks_in_place_edits = False
    is_listed = False  # whether each fit derives it for `vars(estimator)`, which always has the state's fields

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.field = name, name.removesuffix("_")

    @overload
    def __get__(self, estimator: None, owner: type) -> Self: ...
    @overload
    def __get__(self, estimator: object, owner: type) -> Value: ...
    def __get__(self, estimator: object, owner: type) -> Any:
        if estimator is None:
            return self
        namespace = vars(estimator)
        value = self._read(namespace) if STATE_KEY in namespace else namespace.get(self.name)
        if value is None:
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self.name!r}")
        return value

    def __set__(self, estimator: object, value: Value | None) -> None:
        namespace = vars(estimator)
        if self.tracks_in_place_edits and _has_read_only_array(value):
            value = self.expose(value)
        if STATE_KEY in namespace:
            with locks.attribute_lock:
                self._track(namespace, value, is_assigned=True)
        else:
            namespace[self.name] = value

    def __delete__(self, estimator: object) -> None:
        self.__get__(estimator, type(estimator))
        self.__set__(estimator, None)

    def _read(self, namespace: Namespace) -> Any:
        with locks.attribute_lock:
            if self.name in namespace[EXPOSED_KEY]:
                return namespace[self.name]
            state = namespace[STATE_KEY]
        value = self.expose(getattr(state, self.field))  # without the lock, since deriving a value can be slow
        if value is None or not self.tracks_in_place_edits:
            return value
        with locks.attribute_lock:
            if self.name not in namespace[EXPOSED_KEY] and namespace[STATE_KEY] is state:
                self._track(namespace, value, is_assigned=False)
                return value
        return self._read(namespace)  # another thread read it or applied edits in the meantime

    def _track(self, namespace: Namespace, value: Any, is_assigned: bool) -> None:
        exposed = namespace[EXPOSED_KEY] | {self.name: _Exposure(self, is_assigned)}
        namespace.update({self.name: value, EXPOSED_KEY: exposed})

    def expose(self, value: Any) -> Any:
        """Return what the user gets for the state's `value`."""
        return value

    def convert(self, value: Any) -> Any:
        """Return what the state stores for the user's `value`."""
        return value

    def is_unchanged(self, value: Any, stored: Any) -> bool:
        return value is stored


class ModelAttribute[Value](FittedAttribute[Value]):
    """A parameter of the model. Editing it, in place or by assignment, changes every method."""

    tracks_in_place_edits = True

    def __init__(self, copy: Callable[[Any], Any] = copy_floats) -> None:
        """`copy` converts a value of the user's to one that shares no memory with it."""
        self._copy = copy

    def expose(self, value: Any) -> Any:
        return _map_arrays(np.array, value)

    def convert(self, value: Any) -> Any:
        try:
            return None if value is None else self._copy(value)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{self.name} has an invalid value: {error}") from error

    def is_unchanged(self, value: Any, stored: Any) -> bool:
        return _are_equal(value, stored)


class ReadOnlyAttribute[Value](FittedAttribute[Value]):
    """A value that is derived from others and has no consistent edit. Editing it raises at once."""

    def __init__(self, advice: str, is_listed: bool = False) -> None:
        self._advice, self.is_listed = advice, is_listed

    def __set__(self, estimator: object, value: Value | None) -> None:
        if STATE_KEY in vars(estimator) and not _are_equal(value, getattr(estimator, self.name, None)):
            raise AttributeError(f"{self.name} of a fitted {type(estimator).__name__} is read-only. {self._advice}")
        if STATE_KEY not in vars(estimator):
            super().__set__(estimator, value)

    def expose(self, value: Any) -> Any:
        return _map_arrays(_view_read_only, value, _ReadOnlyList, _ReadOnlyDict)


class DerivedAttribute[Value](ReadOnlyAttribute[Value]):
    """A read-only value that no state stores, so an estimator without a fit ignores an assignment."""

    def __init__(self) -> None:
        super().__init__("It follows from the other fitted attributes.")

    def __set__(self, estimator: object, value: Value | None) -> None:
        if STATE_KEY in vars(estimator):
            super().__set__(estimator, value)


def _reject_edit(*args: object, **kwargs: object) -> Any:
    raise TypeError("This fitted attribute is read-only.")


class _ReadOnlyList(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _reject_edit
    append = clear = extend = insert = pop = remove = reverse = sort = _reject_edit

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class _ReadOnlyDict(dict[Any, Any]):
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _reject_edit

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _Exposure(NamedTuple):
    attribute: FittedAttribute[Any]
    is_assigned: bool  # the value is the user's own, and not a copy that a read returned


def list_attributes(state: FittedState, listing: Listing, namespace: Namespace) -> None:
    """Put read-only values in `namespace`, for code that inspects or copies `vars(estimator)`."""
    stored = state.__dict__
    for name, field, is_listed, is_protected in listing:
        if (value := getattr(state, field) if is_listed else stored.get(field)) is None:
            namespace.pop(name, None)
        elif not is_protected:
            namespace[name] = value
        elif type(value) is np.ndarray:  # the usual case, with fewer calls
            namespace[name] = view = value.view()
            view.setflags(False)  # type: ignore[call-arg]  # a keyword argument takes twice as long
        else:
            namespace[name] = _map_arrays(_view_read_only, value)


def create_listing(attributes: Iterable[FittedAttribute[Any]]) -> Listing:
    return tuple(
        (each.name, each.field, each.is_listed, isinstance(each, ModelAttribute | ReadOnlyAttribute))
        for each in attributes
    )


def find_edits(namespace: Namespace) -> dict[FittedAttribute[Any], Any]:
    state = namespace[STATE_KEY]
    return {
        attribute: namespace[name]
        for name, (attribute, _) in namespace[EXPOSED_KEY].items()
        if not attribute.is_unchanged(namespace[name], getattr(state, attribute.field))
    }


def apply_edits(listing: Listing, namespace: Namespace) -> FittedState:
    """Return the up-to-date state. Invalid edits raise ValueError, and stay pending for the user to correct."""
    with locks.attribute_lock:
        state, exposed = namespace[STATE_KEY], namespace[EXPOSED_KEY]
        still_exposed = {
            name: exposure
            for name, exposure in exposed.items()
            if exposure.attribute.tracks_in_place_edits and _may_be_aliased(namespace, name)
        }
        edits = {each.field: each.convert(value) for each, value in find_edits(namespace).items()}
        if edits:
            previous, state = state, state.apply_edits(edits)
            state.validate()
            for name, exposure in list(still_exposed.items()):
                field = exposure.attribute.field
                submitted = edits[field] if field in edits else getattr(previous, field)
                if not _keep_or_detach(exposure, namespace[name], submitted, getattr(state, field)):
                    del still_exposed[name]
        elif len(still_exposed) == len(exposed):
            return state
        namespace.update({STATE_KEY: state, EXPOSED_KEY: still_exposed})
        outdated = tuple(each for each in listing if (edits or each[0] in exposed) and each[0] not in still_exposed)
        list_attributes(state, outdated, namespace)
        return state


def _keep_or_detach(exposure: _Exposure, value: Any, submitted: Any, stored: Any) -> bool:
    """Whether `value` is still current. An outdated copy becomes read-only, since editing it would have no effect.

    `submitted` is its content when the edits were collected. Another thread may have edited `value` since.
    """
    has_stored_type = isinstance(value, np.ndarray) and isinstance(stored, np.ndarray) and value.dtype == stored.dtype
    if stored is not None and exposure.attribute.is_unchanged(submitted if has_stored_type else value, stored):
        return True
    if not exposure.is_assigned:
        _map_arrays(_set_read_only, value)
    return False


def _map_arrays(function: Callable[[Array], Array], value: Any, list_type: type = list, dict_type: type = dict) -> Any:
    if isinstance(value, np.ndarray):
        return function(value)
    if isinstance(value, list | tuple):
        items = (_map_arrays(function, item) for item in value)
        return tuple(items) if isinstance(value, tuple) else list_type(items)
    return dict_type(value) if isinstance(value, dict) else value


def _set_read_only(array: Array) -> Array:
    array.setflags(write=False)
    return array


def _view_read_only(array: Array) -> Array:
    return _set_read_only(array.view())


def _has_read_only_array(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_read_only_array, value))
    return isinstance(value, np.ndarray) and not value.flags.writeable


def _are_equal(value: Any, stored: Any) -> bool:
    if isinstance(stored, list | tuple):
        is_comparable = isinstance(value, list | tuple) and len(value) == len(stored)
        return is_comparable and all(map(_are_equal, value, stored, strict=True))
    if isinstance(stored, np.ndarray):
        return isinstance(value, np.ndarray) and value.dtype == stored.dtype and np.array_equal(value, stored)
    return np.ndim(value) == 0 and bool(value == stored)


def _count_references(container: Any, key: Any) -> int:
    return sys.getrefcount(container[key])


_SOLE_REFERENCE_COUNT = _count_references([object()], 0)


def _may_be_aliased(container: Any, key: Any) -> bool:
    """Whether `container[key]` can be modified other than through `container`. A view refers to its base array."""
    if isinstance(container[key], int | float | str | np.generic):
        return False
    if _count_references(container, key) > _SOLE_REFERENCE_COUNT:
        return True
    if isinstance(items := container[key], list | tuple):
        return any(_may_be_aliased(items, index) for index in range(len(items)))
    return not (isinstance(items, np.ndarray) and items.flags.owndata)
