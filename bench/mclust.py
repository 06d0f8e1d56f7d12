"""The default search against R's `Mclust`: time and BIC. It needs Rscript with mclust.

Usage: python -m bench.mclust [--repetitions N] [table ...]
A table is a CSV file of numbers with a header, or the name of one in the external data's reference/tables.
"""

import argparse
import subprocess
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

from mixwell import GaussianMixtureSearch

from .data import find_external_file

TABLES = ("galaxies", "diabetes", "iris", "faithful", "crabs", "banknote", "wine", "gvhd")

# A call of over two seconds is not repeated.
R_PROGRAM = """
suppressMessages(library(mclust)); arguments <- commandArgs(TRUE)
X <- read.csv(arguments[1]); X <- X[names(X) != "class"]; seconds <- Inf
for (index in seq_len(as.integer(arguments[2]))) {
  set.seed(1); start <- Sys.time(); fit <- Mclust(X, verbose = FALSE)
  seconds <- min(seconds, as.numeric(Sys.time() - start, units = "secs")); if (seconds > 2) break
}
cat(seconds, format(-fit$bic, digits = 12), fit$modelName, fit$G)
"""


def compare_on_table(path, n_repetitions):
    command = ["Rscript", "-e", " ".join(line + ";" * (line[-1] not in "{;") for line in R_PROGRAM.strip().split("\n"))]
    output = subprocess.run([*command, path, str(n_repetitions)], check=True, capture_output=True, text=True).stdout
    peer_seconds, peer_bic, peer_model, peer_count = output.split()
    X = pd.read_csv(path).drop(columns="class", errors="ignore").to_numpy(np.float64)
    search = GaussianMixtureSearch(random_state=0)
    seconds = min(timeit.repeat(lambda: search.fit(X), number=1, repeat=n_repetitions))
    print(
        f"| {path.stem} | {X.shape[0]} x {X.shape[1]} | {1e3 * seconds:.1f} ms | {float(peer_seconds) / seconds:.1f} "
        f"| {search.best_criterion_ - float(peer_bic):.1f} | {', '.join(map(str, search.best_params_.values()))} "
        f"| {peer_count}, {peer_model} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=TABLES)
    parser.add_argument("--repetitions", type=int, default=3)
    arguments = parser.parse_args()
    print("| Table | Shape | Time | Speedup | BIC minus mclust's | Selected | By mclust |\n" + "|---" * 7 + "|")
    for table in arguments.tables:
        path = table if table.endswith(".csv") else find_external_file(f"reference/tables/{table}.csv")
        compare_on_table(Path(path), arguments.repetitions)


if __name__ == "__main__":
    main()
