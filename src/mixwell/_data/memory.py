"""Rejects a request that cannot fit in memory, before any of it is allocated."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from .._typing import Array

_MIN_CHECKED_BYTES = 1 << 26
_CGROUP_MEMBERSHIP_FILE, _CGROUP_DIRECTORY = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def check_memory(n_bytes: float, subject: str, advice: str) -> None:
    """Raise if `n_bytes` more than the process already uses would exceed the machine's memory or a limit on it."""
    if n_bytes < _MIN_CHECKED_BYTES:
        return
    limit, used, source = min(_iter_memory_limits(), key=lambda each: each[0] - each[1])
    if n_bytes > limit - used:
        raise ValueError(
            f"{subject} would need about {format_size(n_bytes)} of memory, but {source} {format_size(limit)}, "
            f"of which this process uses {format_size(used)}. {advice}"
        )


def allocate_rows(shape: tuple[int, ...], dtype: Any, n_copies: int = 1) -> Array:
    """Return an uninitialized output, or raise if `n_copies` times its size cannot fit."""
    if (size := math.prod(shape)) > _MIN_CHECKED_BYTES // 256:
        n_bytes = n_copies * size * np.dtype(dtype).itemsize
        check_memory(n_bytes, f"An output of shape {shape}", "Pass fewer rows at a time.")
    return np.empty(shape, dtype)


def check_sample_memory(n_samples: int, values_per_sample: int) -> None:
    """`values_per_sample` counts the float64 values of the result and of temporary arrays."""
    check_memory(8.0 * n_samples * values_per_sample, f"n_samples={n_samples:,}", "Draw fewer at a time.")


def format_size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:.0f} MB"


def _iter_memory_limits() -> Iterator[tuple[int, int, str]]:
    """Yield each limit in bytes, the bytes of this process that count toward it, and its description."""
    import psutil

    process = psutil.Process()
    usage = process.memory_info()
    private_bytes = usage.rss - getattr(usage, "shared", 0)  # the pages of mapped files can be evicted
    yield psutil.virtual_memory().total, private_bytes, "this machine has"
    if not psutil.LINUX:
        return
    for limit in _iter_cgroup_limits():
        yield limit, private_bytes, "the container's memory limit (cgroup) is"
    for name, used in ("RLIMIT_AS", usage.vms), ("RLIMIT_DATA", usage.data):
        if (limit := process.rlimit(getattr(psutil, name))[0]) != psutil.RLIM_INFINITY:
            yield limit, used, f"{name} is"


def _iter_cgroup_limits() -> Iterator[int]:
    """Yield the limits of this process's cgroup and its ancestors, in versions 1 and 2.

    A container may mount its own cgroup as the root, in which case the directories below that do not exist.
    """
    with suppress(OSError):
        for line in _CGROUP_MEMBERSHIP_FILE.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            cgroup = PurePosixPath(name.lstrip("/"))
            for ancestor in (cgroup, *cgroup.parents):
                directory = _CGROUP_DIRECTORY / controllers / ancestor
                with suppress(OSError, ValueError):  # "max" means no limit
                    yield int((directory / ("memory.limit_in_bytes" if controllers else "memory.max")).read_text())
