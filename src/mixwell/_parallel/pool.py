"""One persistent thread pool, which survives `fork` and stops promptly on Ctrl-C. `_kernels/pool.pxi` implements it."""

import math
from collections.abc import Callable

from .._kernels import Job as Job
from .._kernels import get_running_job as get_running_job
from .._kernels import raise_if_cancelled as raise_if_cancelled
from .threads import get_default_thread_count


def resolve_thread_count(n_threads: int | None) -> int:
    """Inside a task the default is its job's count, since a `threadpoolctl` limit is local to the caller's thread."""
    return n_threads or (get_default_thread_count() if (job := get_running_job()) is None else job.n_threads)


def run_tasks(
    task: Callable[[int, Job], object], n_tasks: int, n_threads: int | None, interrupt_timeout: float = math.inf
) -> None:
    """Call `task(index, job)` for each index. A long task should return early once `job.stopped` is set.

    If several tasks raise, the error of the lowest index propagates, as it would on one thread.
    After Ctrl-C it waits for the running tasks, for at most `interrupt_timeout` seconds.
    """
    Job(task, n_tasks, resolve_thread_count(n_threads)).run(interrupt_timeout)
