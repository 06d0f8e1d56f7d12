"""Peak resident memory, from /proc on Linux, so that it includes every allocator."""

import ctypes
import gc
from pathlib import Path


def _read_status_bytes(field):
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return 1024 * int(line.split()[1])


def measure_peak_bytes(call):
    """The peak increase in resident memory during `call`, its outputs included."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _read_status_bytes("VmRSS")
    call()
    return _read_status_bytes("VmHWM") - before
