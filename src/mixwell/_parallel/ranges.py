"""A parallel loop over independent items."""

import math
from collections.abc import Callable
from itertools import pairwise

from .pool import resolve_thread_count, run_tasks

MAX_TASKS = 64
_MIN_THREADED_CYCLES = 400_000  # below this, waking a thread costs more than it saves
_MIN_EFFICIENT_CYCLES = 1_000_000  # a task of this size spends about 1% of its time in the interpreter
_MIN_THREADED_VALUES = 1 << 15


def count_tasks(cycles: float) -> int:
    """Return a power of two that balances overhead against idle threads."""
    if cycles < _MIN_THREADED_CYCLES:
        return 1
    exponent = max(1 + math.log(cycles / _MIN_THREADED_CYCLES, 4), math.log2(cycles / _MIN_EFFICIENT_CYCLES))
    return min(MAX_TASKS, 1 << int(exponent))


def count_loop_threads(n_values: int, n_threads: int | None) -> int:
    """Return the thread count for a native loop over `n_values` values. A small one skips the default's lookup."""
    return 1 if n_values < _MIN_THREADED_VALUES else resolve_thread_count(n_threads)


def run_parallel_ranges(
    function: Callable[[int, int], object], n_items: int, cycles_per_item: float, n_threads: int | None, unit: int = 1
) -> None:
    """Call `function(start, stop)` on ranges that cover `n_items` items. Each start is a multiple of `unit`."""
    n_tasks = count_tasks(n_items * cycles_per_item)
    if n_tasks == 1:
        function(0, n_items)
        return
    ranges = list(pairwise([*range(0, n_items, unit * math.ceil(n_items / n_tasks / unit)), n_items]))
    run_tasks(lambda index, job: function(*ranges[index]), len(ranges), n_threads)
