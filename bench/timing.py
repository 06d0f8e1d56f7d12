"""Timing one call."""

import time


def measure_best_time(call, rounds=1, seconds=0.0):
    """Call at least `rounds` times and for at least `seconds` in total. Return the minimum time and the last result."""
    times = []
    while len(times) < rounds or sum(times) < seconds:
        start_time = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start_time)
    return min(times), result
