"""Prints the speedup over one thread: measured on this machine's cores, and projected to more cores."""

import argparse
import re
import sys
import warnings
from collections import Counter

import threadpoolctl

from mixwell._parallel.threads import get_default_thread_count

from ..data import DataUnavailableError
from ..timing import measure_best_time
from .cases import ALL_CASES, LARGE_CASES, MIN_TARGET_SECONDS, TARGET_CORES, TARGET_SPEEDUP
from .record import RecordedJob, record_call, sum_seconds
from .replay import Replay

_MAX_PROJECTION_ERROR = 0.15  # relative, of the speedup on two threads


def measure_seconds(call, n_threads, rounds):
    with threadpoolctl.threadpool_limits(n_threads):
        return measure_best_time(call, rounds, 0.2)[0]


def print_sites(recording, replay, count):
    """Print the `count` lines and the `count` jobs that take longest in `replay`."""
    serial_seconds = sum(step for step in recording.steps if not isinstance(step, RecordedJob))
    print(f"    {1e3 * serial_seconds:9.1f} ms of {1e3 * replay.seconds:.1f} ms are outside any job. Sampled by line:")
    for site, seconds in recording.serial_seconds.most_common(count):
        print(f"    {1e3 * seconds:9.1f} ms  {site}")
    n_jobs, n_tasks, task_seconds = Counter(), Counter(), Counter()
    for job in recording.steps:
        if isinstance(job, RecordedJob):
            n_jobs[job.site] += 1
            n_tasks[job.site] += len(job.tasks)
            task_seconds[job.site] += sum_seconds([job])
    print(f"    {'projected':>12}{'speedup':>9}{'jobs':>7}{'tasks/job':>11}{'us/task':>9}{'locked':>8}")
    for site, seconds in replay.seconds_by_site.most_common(count):
        print(
            f"    {1e3 * seconds:9.1f} ms{task_seconds[site] / seconds:8.1f}x{n_jobs[site]:7}"
            f"{n_tasks[site] / n_jobs[site]:11.1f}{1e6 * task_seconds[site] / max(1, n_tasks[site]):9.0f}"
            f"{recording.locked_fractions[site]:8.1%}  {site}"
        )


def report_case(name, call, arguments):
    """Return whether the case met its target, and the projection matched the measurement."""
    n_cores = 1 if arguments.project_only else get_default_thread_count()
    measured_counts = sorted({min(2**power, n_cores) for power in range(1, n_cores.bit_length() + 1)} - {1})
    one_thread_seconds = sum_seconds(record_call(call, 1).steps)
    if one_thread_seconds < MIN_TARGET_SECONDS:  # imports and caches of the first call would distort it
        one_thread_seconds = sum_seconds(record_call(call, 1).steps)
    print(f"{name}: {one_thread_seconds:.3f} s on one thread", flush=True)
    if one_thread_seconds < arguments.min_seconds:
        return True
    has_target, has_passed = name in LARGE_CASES or one_thread_seconds > MIN_TARGET_SECONDS, True
    baseline = measure_seconds(call, 1, arguments.rounds) if measured_counts else None
    for count in sorted({*measured_counts, *arguments.cores}):
        recording = record_call(call, count)
        replay = Replay(recording, count)
        # A recording that was slower than the one on one thread is charged for it. A faster one gets no credit.
        projected = min(one_thread_seconds, sum_seconds(recording.steps)) / replay.seconds
        line = f"  {count:3} cores: projected {projected:5.2f}x"
        if count in measured_counts:
            measured = baseline / measure_seconds(call, count, arguments.rounds)
            line += f", measured {measured:5.2f}x"
            if count == 2 and abs(projected / measured - 1) > _MAX_PROJECTION_ERROR:
                line, has_passed = f"{line}  MISMATCH", False
        if count == TARGET_CORES and has_target and projected < TARGET_SPEEDUP:
            line, has_passed = f"{line}  MISSED {TARGET_SPEEDUP}x", False
        print(line, flush=True)
        if count == TARGET_CORES and arguments.sites:
            print_sites(recording, replay, arguments.sites)
    return has_passed


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.scaling", description=__doc__)
    parser.add_argument("-k", dest="pattern", default="^cores-", help="a regular expression that selects cases")
    parser.add_argument("--cores", type=int, nargs="+", default=[8, 32, 64], help="the core counts to project to")
    parser.add_argument("--project-only", action="store_true", help="measure no wall-clock time, as on a busy machine")
    parser.add_argument("--rounds", type=int, default=2, help="of each measurement")
    parser.add_argument("--min-seconds", type=float, default=0, help="skip cases that take less on one thread")
    parser.add_argument(
        "--sites", type=int, default=0, metavar="N", help=f"list the N slowest lines and jobs on {TARGET_CORES} cores"
    )
    arguments, has_passed = parser.parse_args(), True
    warnings.simplefilter("ignore")
    for name, prepare in ALL_CASES.items():
        if re.search(arguments.pattern, name):
            try:
                has_passed &= report_case(name, prepare(), arguments)
            except DataUnavailableError as reason:
                print(f"Skipping {name}: it {reason}.")
    return 0 if has_passed else 1


sys.exit(main())
