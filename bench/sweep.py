"""Times random cases against scikit-learn, each library in a process of its own, and lists the worst first."""

import argparse
import json
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np

from .processes import run_python
from .sweep_cases import draw_cases, prepare_call
from .timing import measure_best_time

SECONDS_PER_CASE = 0.25
PEER_TIMEOUT_SECONDS = 30  # a longer call is stopped and counts as this long, which can only understate a ratio


def time_call(call):
    """One call if it is long, and otherwise the best of two or of as many as fit in SECONDS_PER_CASE."""
    first = measure_best_time(call)[0]
    return first if first >= 2 else min(first, measure_best_time(call, seconds=SECONDS_PER_CASE - first)[0])


def raise_timeout(*_):
    raise TimeoutError


def time_library(library, seed, count):
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, raise_timeout)
    for case in draw_cases(seed, count):
        try:
            call = prepare_call(case, library)
            time.sleep(0.1)  # lets idle BLAS threads stop spinning
            signal.alarm(PEER_TIMEOUT_SECONDS * (library != "mixwell"))
            yield time_call(call)
        except TimeoutError:
            yield PEER_TIMEOUT_SECONDS
        except (ValueError, np.linalg.LinAlgError) as error:
            if library == "mixwell":
                raise
            print(f"scikit-learn rejects {case}: {str(error)[:80]}", file=sys.stderr)
            yield float("nan")
        finally:
            signal.alarm(0)


def print_summary(title, ratios):
    if len(ratios):
        counts = f"{np.mean(ratios >= 2):.0%} at least 2x, {np.sum(ratios < 0.9)} slower"
        print(
            f"{title}: {len(ratios)} cases, geometric mean {np.exp(np.log(ratios).mean()):.1f}x,",
            f"{counts}, worst {ratios.min():.2f}x",
        )


def measure_import_time(statement):
    return measure_best_time(lambda: subprocess.run([sys.executable, "-c", statement], check=True), rounds=4)[0]


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.sweep", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--show", type=int, default=25, help="how many of the worst to list")
    parser.add_argument("--saved-peers", action="store_true", help="reuse scikit-learn's last times for this seed")
    parser.add_argument("--library", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    seed, count = arguments.seed, arguments.cases
    if arguments.library:
        print(json.dumps(list(time_library(arguments.library, seed, count))))
        return
    times = {}
    for library in ("mixwell", "sklearn"):
        path = Path(f".benchmarks/sweep-{seed}-{count}-{library}.json")
        if library == "mixwell" or not (arguments.saved_peers and path.exists()):
            command = [
                "-m",
                "bench.sweep",
                f"--seed={seed}",
                f"--cases={count}",
                f"--library={library}",
            ]
            path.parent.mkdir(exist_ok=True)
            path.write_text(run_python(library, command, stdout=subprocess.PIPE, check=True).stdout)
        times[library] = np.array(json.loads(path.read_text()))
    cases, ratios = list(draw_cases(seed, count)), times["sklearn"] / times["mixwell"]
    for index in ratios.argsort()[: arguments.show]:
        print(f"{ratios[index]:6.2f}x {1e3 * times['mixwell'][index]:10.3f} ms  #{index:<4}{cases[index]}")
    print_summary("All", ratios[np.isfinite(ratios)])
    print_summary("Where scikit-learn takes over 0.1 s", ratios[times["sklearn"] > 0.1])
    peer = "import sklearn.cluster, sklearn.mixture, sklearn.naive_bayes, sklearn.discriminant_analysis"
    print(
        f"import mixwell: {measure_import_time('import mixwell'):.2f} s;",
        f"the same modules of scikit-learn: {measure_import_time(peer):.2f} s",
    )


if __name__ == "__main__":
    main()
