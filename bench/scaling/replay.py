"""Replays a recording on any number of cores, by discrete-event simulation. It ignores memory bandwidth and caches.

The caller of a job and any idle workers claim its tasks in order. Each step first holds the interpreter lock, for the
fraction of its time that was sampled at its call site.
"""

import heapq
import itertools
from collections import Counter

from .record import RecordedJob

_JOIN_SECONDS = 2e-6  # until a polling worker starts on a job
_WAKE_SECONDS = 5e-5  # the same for a sleeping worker
_POLL_SECONDS = 2.5e-4  # how long an idle worker polls before it sleeps
_LOCK_TRANSFER_SECONDS = 1e-6


class _RunningJob:
    def __init__(self, job):
        self.job, self.caller, self.n_claimed, self.n_workers = job, None, 0, 0


class Replay:
    """Each thread is a generator, which yields the time at which it continues, or None to wait for a resumption."""

    def __init__(self, recording, n_cores):
        self.seconds, self.seconds_by_site = 0.0, Counter()  # the latter for the jobs that are not nested
        self._fractions, self._lock_free_at = recording.locked_fractions, 0.0
        self._events, self._order, self._open_jobs = [], itertools.count(), []
        self._idle_since = dict.fromkeys(range(n_cores - 1), -1.0)
        self._resume(self._run_steps(recording.steps, None), 0.0)
        while self._events:
            self.seconds, _, self._thread = heapq.heappop(self._events)
            if (resume_at := next(self._thread, None)) is not None:
                self._resume(self._thread, resume_at)

    def _resume(self, thread, resume_at):
        heapq.heappush(self._events, (resume_at, next(self._order), thread))

    def _run_steps(self, steps, job):
        for step in steps:
            if isinstance(step, RecordedJob):
                start = self.seconds
                yield from self._run_job(step)
                if job is None:
                    self.seconds_by_site[step.site] += self.seconds - start
            elif job is None or not job.needs_lock:
                yield self.seconds + step
            else:
                start = max(self.seconds, self._lock_free_at + _LOCK_TRANSFER_SECONDS)
                self._lock_free_at = start + step * self._fractions[job.site]
                yield start + step

    def _run_job(self, job):
        running = _RunningJob(job)
        self._open_jobs.append(running)
        for index in sorted(index for index in self._idle_since if index < job.n_threads - 1)[: len(job.tasks) - 1]:
            is_asleep = self.seconds - self._idle_since.pop(index) > _POLL_SECONDS
            self._resume(self._run_worker(index), self.seconds + (_WAKE_SECONDS if is_asleep else _JOIN_SECONDS))
        yield from self._run_unclaimed_tasks(running)
        self._open_jobs.remove(running)
        if running.n_workers:
            running.caller = self._thread
            yield None

    def _run_unclaimed_tasks(self, running):
        while running.n_claimed < len(running.job.tasks):
            running.n_claimed += 1
            yield from self._run_steps(running.job.tasks[running.n_claimed - 1], running.job)

    def _find_job(self, index):
        for running in self._open_jobs:
            if running.n_claimed < len(running.job.tasks) and index < running.job.n_threads - 1:
                return running
        return None

    def _run_worker(self, index):
        while running := self._find_job(index):
            running.n_workers += 1
            yield from self._run_unclaimed_tasks(running)
            running.n_workers -= 1
            if running.caller is not None and not running.n_workers:
                self._resume(running.caller, self.seconds + _JOIN_SECONDS)
        self._idle_since[index] = self.seconds
