"""The estimators' locks. They are not attributes, so pickling and copying ignore them, and `fork` resets them."""

import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

attribute_lock = threading.RLock()  # guards the tracking of edits; a model without pending edits predicts without it

_instance_locks: dict[int, threading.RLock] = {}  # by `id`, since a subclass may be unhashable


def _reset_locks() -> None:
    """The threads that hold them do not exist in the child. A state is replaced atomically, so it is consistent."""
    global attribute_lock
    attribute_lock = threading.RLock()
    _instance_locks.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_locks)


def make_exclusive(method: Callable[..., Any]) -> Callable[..., Any]:
    """Return `method` wrapped so that one thread at a time runs it on each instance."""

    @functools.wraps(method)
    def run_with_lock(self: object, *args: Any, **kwargs: Any) -> Any:
        if (lock := _instance_locks.get(key := id(self))) is None:
            weakref.finalize(self, _instance_locks.pop, key, None)
            lock = _instance_locks.setdefault(key, threading.RLock())
        with lock:
            return method(self, *args, **kwargs)

    return run_with_lock
