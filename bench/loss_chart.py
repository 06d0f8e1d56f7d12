"""Draws docs/loss.png: loss against training time, for 4,096 clusters of the gloss embeddings."""

import argparse
import json
import time

from . import data
from .codebook_cases import compute_loss, train_codebook
from .processes import parse_interpreter_option, run_python

N_CLUSTERS = 4096
# For each library: its legend entry, and the label and settings of each point.
SERIES = {
    "mixwell": (
        "mixwell",
        {
            "MiniBatchKMeans(max_iter=1)": {"estimator": "MiniBatchKMeans", "max_iter": 1, "compute_labels": False},
            "MiniBatchKMeans": {"estimator": "MiniBatchKMeans", "compute_labels": False},
            "KMeans": {},
        },
    ),
    "e-means": ("faiss e-means", {"1 epoch": {"nepochs": 1}, "2 epochs": {"nepochs": 2}, "default": {}}),
    "superkmeans": ("hierarchical SuperKMeans", {"default": {}}),
}


def measure_points(library):
    """Yield the seconds and the loss of one run with each setting."""
    X = data.load_rows("gloss_embeddings", "f4")
    train_codebook(library, X[:2000], 16)  # keeps the imports out of the times
    for settings in SERIES[library][1].values():
        start_time = time.perf_counter()
        centers = train_codebook(library, X, N_CLUSTERS, **settings)
        yield time.perf_counter() - start_time, compute_loss(X, centers)


def draw_chart(interpreters):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    ax = figure.add_subplot(xscale="log", xlabel="training time (s)", ylabel="mean squared distance to the center")
    for library, (legend_entry, settings) in SERIES.items():
        arguments = ["-m", "bench.loss_chart", "--measure", library]
        process = run_python(library, arguments, interpreters.get(library), capture_output=True, check=True)
        points = json.loads(process.stdout.splitlines()[-1])
        ax.plot(*zip(*points, strict=True), "o-", label=legend_entry)
        for label, point in zip(settings, points, strict=True):
            ax.annotate(label, point, (5, 5), textcoords="offset points", fontsize=8)
    ax.set_xticks([0.5, 1, 2, 5, 10, 20], ["0.5", "1", "2", "5", "10", "20"])
    ax.legend()
    figure.savefig("docs/loss.png", dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.loss_chart", description=__doc__)
    parser.add_argument("--python", action="append", default=[], type=parse_interpreter_option, metavar="LIBRARY=PATH")
    parser.add_argument("--measure", choices=list(SERIES), help="print one library's points instead")
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(list(measure_points(options.measure))))
    else:
        draw_chart({library: path for option in options.python for library, path in option.items()})
