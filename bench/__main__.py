"""Prints each benchmark side by side: time, ratio to the fastest peer, objective and peak memory."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import pytest

from .cases import CASES
from .common import BASELINE, LIBRARIES, PEERS
from .processes import is_installed, parse_interpreter_option, run_python

RESULTS_DIRECTORY = Path(".benchmarks")


def measure_library(library, pattern, interpreter):
    """Return {case name: measurements}, and whether the process ran without a failure."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "runs.json"
        arguments = ["-m", "pytest", "bench", "-q", "-rs", "--library", library, "-k", pattern]
        arguments += ["--benchmark-json", path, "--benchmark-quiet"]
        arguments += ["-W", "ignore::pytest_benchmark.logger.PytestBenchmarkWarning"]  # `pattern` may select no case
        process = run_python(library, arguments, interpreter, capture_output=True)
        runs = json.loads(path.read_text() or "{}").get("benchmarks", []) if path.exists() else []
    succeeded = process.returncode in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
    messages = [line for line in process.stdout.splitlines() if line.startswith(("SKIPPED", "E  "))]
    if not succeeded:
        messages += [*process.stderr.splitlines(), f"the process exited with status {process.returncode}"]
    for message in messages:
        print(f"{library}: {message}", file=sys.stderr)
    completed = [run for run in runs if run["extra_info"]]
    return {
        run["extra_info"]["case"]: {"time": run["stats"]["min"], **run["extra_info"]} for run in completed
    }, succeeded


def print_table(results):
    print(f"{'':<46}{'time':>12}{'ratio':>9}{'objective':>17}{'peak':>10}")
    for case in CASES:
        runs = {library: by_case[case.name] for library, by_case in results.items() if case.name in by_case}
        if "mixwell" not in runs:
            continue
        peer_time = min((run["time"] for library, run in runs.items() if library in PEERS), default=float("nan"))
        verdict = "MISSED" if peer_time / runs["mixwell"]["time"] < case.target_ratio else ""
        input_megabytes = runs["mixwell"]["input_bytes"] / 1e6
        print(f"{case.name}  (X is {input_megabytes:.0f} MB; target {case.target_ratio}x) {verdict}")
        for library, run in runs.items():
            figures = f"{1e3 * run['time']:>9.3f} ms{peer_time / run['time']:>8.2f}x{run['objective']:>17.9g}"
            print(f"    {library:<42}{figures}{run['peak_bytes'] / 1e6:>7.0f} MB")
        if BASELINE in runs:
            print(f"    speedup over the baseline: {runs[BASELINE]['time'] / runs['mixwell']['time']:.2f}x")


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("-k", dest="pattern", default="", help="a pytest expression that selects cases")
    parser.add_argument("--saved-peers", action="store_true", help="reuse the peers' last results")
    parser.add_argument(
        "--python",
        action="append",
        default=[],
        type=parse_interpreter_option,
        metavar="LIBRARY=PATH",
        help=f"run LIBRARY in another interpreter: {', '.join(LIBRARIES)}, or peers for every peer. "
        f"{BASELINE} is another build of mixwell. Repeatable; the last value for a library applies",
    )
    arguments = parser.parse_args()
    interpreters = {library: path for option in arguments.python for library, path in option.items()}
    RESULTS_DIRECTORY.mkdir(exist_ok=True)
    results, all_succeeded = {}, True
    for library in LIBRARIES:
        path, interpreter = RESULTS_DIRECTORY / f"{library}.json", interpreters.get(library)
        saved_results = json.loads(path.read_text()) if path.exists() else {}
        if library == BASELINE and interpreter is None:
            continue
        if arguments.saved_peers and library in PEERS:
            results[library] = saved_results
        elif is_installed(library, interpreter):
            results[library], succeeded = measure_library(library, arguments.pattern, interpreter)
            all_succeeded &= succeeded
            path.write_text(json.dumps(saved_results | results[library]))
        else:
            print(f"Skipping {library}: it is not installed in {interpreter or sys.executable}.")
    print_table(results)
    return 0 if all_succeeded else 1


sys.exit(main())
