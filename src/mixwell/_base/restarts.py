"""The restart loop of every iterative fit."""

from collections.abc import Callable, Iterable


def select_best_run[Run](
    runs: Iterable[Run], key: Callable[[Run], float], relative_tolerance: float = 0.0
) -> Run | None:
    """Return the run with the lowest `key`, or None if there is none. It holds only the best run so far.

    A later run must be lower by more than `relative_tolerance`, so rounding does not decide between equal optima.
    """
    best, threshold = None, 0.0
    for run in runs:
        value = key(run)
        if best is None or value < threshold:
            best, threshold = run, value * (1 - relative_tolerance if value > 0 else 1 + relative_tolerance)
        del run  # a losing run is freed before the next one starts
    return best
