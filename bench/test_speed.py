"""Times one library on every case. `python -m bench` runs this once per library, in a process of its own."""

import time

import pytest

from bench.data import DataUnavailableError
from bench.memory import measure_peak_bytes
from bench.timing import measure_best_time

_MAX_REPEATED_SECONDS = 3  # a longer call is timed once, after one warm-up call


@pytest.mark.filterwarnings("ignore")
def test_speed(benchmark, case, library):
    try:
        X, call, compute_objective = case.prepare(library)
    except DataUnavailableError as reason:
        pytest.skip(str(reason))
    time.sleep(0.2)  # lets the idle threads of the preparation's BLAS calls stop spinning
    start_time = time.perf_counter()
    peak = measure_peak_bytes(call)
    seconds, rounds = time.perf_counter() - start_time, 1
    if seconds < _MAX_REPEATED_SECONDS:
        peak = measure_peak_bytes(call)  # without the one-time allocations of the first call
        rounds = max(2, min(2000, int(1 / measure_best_time(call)[0])))
    result = benchmark.pedantic(call, rounds=rounds)
    size = X.nbytes if hasattr(X, "nbytes") else X.data.nbytes + X.indices.nbytes
    benchmark.extra_info.update(
        case=case.name, objective=float(compute_objective(result)), peak_bytes=peak, input_bytes=size
    )
