"""The default number of threads, and its integration with threadpoolctl."""

import functools
import os
import threading

import joblib
import threadpoolctl


class _ThreadLimit(threading.local):
    """threadpoolctl asks that a limit apply only to the thread that set it."""

    count: int | None = None


_limit = _ThreadLimit()


@functools.cache
def _count_physical_cores() -> int:
    return int(joblib.cpu_count(only_physical_cores=True))


def get_default_thread_count() -> int:
    """Return the number of physical cores, capped by OMP_NUM_THREADS and by this thread's `threadpoolctl` limit."""
    count = _count_physical_cores()
    outer_level = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outer_level.isdecimal() and int(outer_level) > 0:
        count = min(count, int(outer_level))
    return min(count, _limit.count or count)


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = "mixwell"
    internal_api = "mixwell"
    filename_prefixes = ("_mixwell",)
    check_symbols = ("PyInit__mixwell",)

    def get_num_threads(self) -> int:
        return _limit.count or _count_physical_cores()

    def set_num_threads(self, num_threads: int) -> None:
        _limit.count = max(1, num_threads)

    def get_version(self) -> None:
        return None


threadpoolctl.register(_Controller)
