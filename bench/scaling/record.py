"""Records a call as a tree of jobs and tasks. All tasks run on the calling thread, and are timed by its CPU clock."""

import ctypes
import functools
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import threadpoolctl

import mixwell
from mixwell._kernels import set_job_recorder
from mixwell._parallel import blas, threads

_TICK_SECONDS = 1.3e-4
_PACKAGE_PREFIX = f"{Path(mixwell.__file__).parent}/"
_SCHEDULER_PREFIX = f"{_PACKAGE_PREFIX}_parallel/"


@dataclass(slots=True)
class RecordedJob:
    site: str
    n_threads: int
    needs_lock: bool  # whether its tasks are Python functions
    # A task is a list of steps. A step is a nested job, or the seconds between two of them.
    tasks: list[list] = field(default_factory=list)


@dataclass(slots=True)
class Recording:
    steps: list  # of the call itself, as in a task
    locked_fractions: dict[str, float]  # by call site: the fraction of its tasks' time that holds the interpreter lock
    serial_seconds: Counter  # by source line: sampled time outside any job


def sum_seconds(steps):
    return sum(sum(map(sum_seconds, step.tasks)) if isinstance(step, RecordedJob) else step for step in steps)


@functools.cache
def _load_sampler():
    with tempfile.TemporaryDirectory() as directory:
        library, source = Path(directory, "lock_sampler.so"), Path(__file__).with_name("lock_sampler.c")
        link_options = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", *link_options, "-o", library, source], check=True)
        return ctypes.CDLL(library)


def _find_call_site(frame):
    """Return the innermost line of the package that is outside the scheduler."""
    while frame is not None:
        path = frame.f_code.co_filename
        if path.startswith(_PACKAGE_PREFIX) and not path.startswith(_SCHEDULER_PREFIX):
            return f"{path.removeprefix(_PACKAGE_PREFIX)}:{frame.f_lineno} {frame.f_code.co_name}"
        frame = frame.f_back
    return "outside mixwell"


class _Recorder:
    def __init__(self):
        self.steps, self.site, self.serial_seconds = [], None, Counter()
        self.ticks_by_site = defaultdict(lambda: [0, 0])
        self._tick_counts = (ctypes.c_long * 2).in_dll(_load_sampler(), "tick_counts")

    def start_recording(self):
        self._last_ticks = self._tick_counts[:]
        self._step_start = self._last_sample = time.thread_time()

    def sample_line(self, signal_number, frame):
        now = time.thread_time()
        if self.site is None:
            self.serial_seconds[_find_call_site(frame)] += now - self._last_sample
        self._last_sample = now

    def end_step(self):
        self.steps.append(time.thread_time() - self._step_start)

    def _enter_site(self, site):
        ticks, totals = self._tick_counts[:], self.ticks_by_site[self.site]
        totals[0] += ticks[0] - self._last_ticks[0]
        totals[1] += ticks[1] - self._last_ticks[1]
        self._last_ticks, self.site = ticks, site

    def record_job(self, task, n_tasks, n_threads, needs_lock):
        self.end_step()
        job = RecordedJob(_find_call_site(sys._getframe(1)), n_threads, needs_lock)
        outer_steps, outer_site = self.steps, self.site
        outer_steps.append(job)
        self._enter_site(job.site)
        try:
            for index in range(n_tasks):
                job.tasks.append(steps := [])
                self.steps, self._step_start = steps, time.thread_time()
                task(index)
                self.end_step()
        finally:
            self._enter_site(outer_site)
            self.steps, self._step_start = outer_steps, time.thread_time()


def record_call(call, n_cores):
    """Record `call` as it would divide its work on `n_cores` cores. BLAS's own threading counts as serial."""
    recorder = _Recorder()
    with ExitStack() as stack:
        stack.enter_context(threadpoolctl.threadpool_limits(1, "blas"))
        stack.enter_context(mock.patch.object(threads, "_count_physical_cores", functools.partial(int, n_cores)))
        stack.enter_context(mock.patch.object(threads._limit, "count", None))
        stack.enter_context(mock.patch.dict(os.environ, OMP_NUM_THREADS=""))
        stack.enter_context(mock.patch.object(blas, "limit_blas_threads", functools.partial(nullcontext, n_cores)))
        stack.callback(set_job_recorder, None)
        set_job_recorder(recorder.record_job)
        stack.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, recorder.sample_line))
        _load_sampler().install_sampler()
        stack.callback(signal.setitimer, signal.ITIMER_REAL, 0)
        recorder.start_recording()
        signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)
        call()
        recorder.end_step()
    # A site without a tick counts as locked, which is the conservative choice.
    fractions = {site: ticks[1] / sum(ticks) if any(ticks) else 1.0 for site, ticks in recorder.ticks_by_site.items()}
    return Recording(recorder.steps, fractions, recorder.serial_seconds)
