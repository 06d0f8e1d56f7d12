"""Roofline lower bounds on the time of the headline benchmarks."""

import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np

from . import data
from .timing import measure_best_time

EXP_FLOPS = 30  # of a float64 exp, by a polynomial


def measure_machine():
    """Return the float64 FLOP/s of a large matrix product and the read bandwidth in bytes/s, on all cores."""
    square, cores = np.ones((3000, 3000)), joblib.cpu_count(only_physical_cores=True)
    flops = 2 * len(square) ** 3 / measure_best_time(lambda: square @ square, 5)[0]
    time.sleep(0.2)
    arrays = [np.ones(1 << 26, np.float32) for _ in range(cores)]
    with ThreadPoolExecutor(cores) as pool:
        return flops, sum(array.nbytes for array in arrays) / measure_best_time(
            lambda: list(pool.map(np.max, arrays)), 5
        )[0]


def compute_min_time(name, input_bytes, flops, bandwidth):
    """None for a case whose work depends on its iteration count. A multiply-add is two operations."""
    kind, *name_fields = name.split("-")
    if kind == "em":  # 11 passes score every pair; sums may skip rows, so they count only where none are skipped
        (n, d), covariance_type, k = (
            data.load_rows(name_fields[0], name_fields[1]).shape,
            name_fields[2],
            int(name_fields[3][1:]),
        )
        scoring = {"full": k * d * (d + 3), "tied": d * (d + 1) + 2 * k * d, "diag": 4 * k * d, "spherical": 2 * k * d}
        operations = n * (11 * (scoring[covariance_type] + k * EXP_FLOPS) + 10 * k * d * (d + 3) * (d <= 8))
        return max(operations / flops / (2 if name_fields[1] == "f4" else 1), 11 * input_bytes / bandwidth)
    if kind == "lloyd":  # bounds could in principle skip all but one assignment in float32, and one pass for the sums
        X, k = data.load_rows(name_fields[0], name_fields[1]), int(name_fields[2][1:])
        return max(X.size * k / flops, 2 * input_bytes / bandwidth)
    if kind == "classify":
        X, y = data.load(name_fields[1])
        n, d, k = *X.shape, len(np.unique(y))
        row_operations = {"Lin": d * (d + 1) + 2 * k * d, "Qua": (k + 1) * d * (d + 3), "Gau": 4 * (k + 1) * d}.get(
            name_fields[0][:3], 0
        )
        return max(n * (row_operations + k * EXP_FLOPS) / flops, (2 * input_bytes + 8 * n * k) / bandwidth)
    return None
