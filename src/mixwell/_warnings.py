"""Warnings that point at the user's call, whatever the call depth."""

import os
import warnings
from contextvars import ContextVar

import sklearn

# scikit-learn's frames are skipped too, since `set_output` and meta-estimators wrap the estimators' methods.
_LIBRARY_DIRECTORIES = tuple(os.path.dirname(path) + os.sep for path in (__file__, sklearn.__file__))

# Unlike `warnings.catch_warnings`, it affects only the calling thread.
WARNINGS_ENABLED = ContextVar("WARNINGS_ENABLED", default=True)


def emit_warning(message: str, category: type[Warning] = UserWarning) -> None:
    if WARNINGS_ENABLED.get():
        warnings.warn(message, category, skip_file_prefixes=_LIBRARY_DIRECTORIES)
