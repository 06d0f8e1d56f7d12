"""Parallel loops over many small BLAS and LAPACK calls, each of which runs on one thread.

NumPy and SciPy each load a BLAS thread pool whose idle threads spin. Calls that alternate between the two pools,
or between them and our kernels, can take ten times as long as on one thread.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import threadpoolctl

from .pool import Job, get_running_job, resolve_thread_count, run_tasks
from .ranges import run_parallel_ranges

_MIN_THREADED_SIZE = 32  # BLAS keeps smaller matrices on the calling thread
_MIN_SATURATING_SIZE = 1000  # one matrix of this size keeps all of BLAS's threads busy
_MAX_CONCURRENT_FITS = 64  # each may hold an OpenBLAS buffer, of which the wheels of NumPy and SciPy have 128

_lock = threading.Lock()
_active_limits: list[tuple[Any, int]] = []  # at most one, with the thread count that it replaced


@functools.cache
def _get_blas_libraries() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def _restore_limits() -> None:
    global _lock
    _lock = threading.Lock()
    while _active_limits:
        _active_limits.pop()[0].restore_original_limits()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore_limits)


@contextmanager
def limit_blas_threads() -> Iterator[int]:
    """Limit BLAS to one thread, and yield its previous thread count.

    That many concurrent calls are safe: OpenBLAS has two buffers for each thread of its largest pool.
    threadpoolctl lets only the thread that set a limit restore it, so concurrent callers do not set their own.
    """
    lock = _lock
    if not lock.acquire(blocking=False):
        yield max((count for _, count in _active_limits.copy()), default=1)
        return
    try:
        libraries = _get_blas_libraries()
        n_blas_threads = min((library.num_threads or 1 for library in libraries.lib_controllers), default=1)
        with libraries.limit(limits=1) as limit:
            _active_limits.append((limit, n_blas_threads))
            yield n_blas_threads
    finally:
        _active_limits.clear()
        lock.release()


def run_blas_ranges(
    function: Callable[[int, int], object], n_items: int, cycles_per_item: float, n_threads: int | None
) -> None:
    """Like `run_parallel_ranges`, for a function that calls BLAS. It uses no more threads than BLAS was allowed."""
    with limit_blas_threads() as n_blas_threads:
        if n_threads is None and (job := get_running_job()) is not None:
            n_threads = job.n_threads
        run_parallel_ranges(function, n_items, cycles_per_item, min(n_blas_threads, n_threads or n_blas_threads))


def run_blas_tasks(task: Callable[[int, Job], object], n_tasks: int, n_threads: int | None) -> None:
    """Like `run_tasks`, for tasks that are whole fits.

    BLAS has one thread throughout, for any `n_threads`. Otherwise one task would change it under another, and with it
    the last bits of a result.
    """
    with limit_blas_threads():
        run_tasks(task, n_tasks, min(resolve_thread_count(n_threads), _MAX_CONCURRENT_FITS))


def run_matrix_ranges(
    function: Callable[[int, int], object], n_matrices: int, size: int, extra_cycles_per_matrix: float = 0
) -> None:
    """Call `function(start, stop)` on ranges that cover `n_matrices` matrices of shape (size, size)."""
    cycles_per_matrix = extra_cycles_per_matrix + size**3 / 4 + 40 * size**2
    if _MIN_THREADED_SIZE <= size < _MIN_SATURATING_SIZE:
        run_blas_ranges(function, n_matrices, cycles_per_matrix, None)
    else:
        run_parallel_ranges(function, n_matrices, cycles_per_matrix, 1)
