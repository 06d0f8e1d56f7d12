"""Large data: a 4 GB file under a 1 GB cap on the heap, two Dask workers, and a stream."""

import argparse
import importlib.util
import resource
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import mixwell

from . import data
from .common import sample_distinct_rows
from .timing import measure_best_time

N_COMPONENTS, N_FEATURES = 16, 8


def make_blobs(n, seed):
    rng = np.random.default_rng(seed)
    centers = 4 * np.random.default_rng(0).normal(size=(N_COMPONENTS, N_FEATURES))
    return centers[rng.integers(N_COMPONENTS, size=n)] + rng.normal(size=(n, N_FEATURES))


def create_mixture(rows, n_iter):
    precisions = np.tile(np.diag(1 / rows.var(axis=0)), (N_COMPONENTS, 1, 1))
    initial_parameters = {
        "weights_init": np.full(N_COMPONENTS, 1 / N_COMPONENTS),
        "means_init": sample_distinct_rows(rows, N_COMPONENTS),
        "precisions_init": precisions,
    }
    return mixwell.GaussianMixture(N_COMPONENTS, tol=0, max_iter=n_iter, **initial_parameters)


def fit_capped(path):
    resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
    X = np.load(path, mmap_mode="r")
    for model in (mixwell.KMeans(N_COMPONENTS, random_state=0), mixwell.GaussianMixture(N_COMPONENTS, random_state=0)):
        seconds = measure_best_time(lambda model=model: model.fit(X))[0]
        print(f"{model}: {seconds:.1f} s, {model.n_iter_} iterations, objective {model.history_[-1]:.7g}")
    head = np.array(X[:10_000])
    for model in (
        mixwell.KMeans(N_COMPONENTS, init=sample_distinct_rows(head, N_COMPONENTS), max_iter=3, tol=0),
        create_mixture(head, 3),
    ):
        subset_seconds, full_seconds = (
            measure_best_time(lambda rows=rows, model=model: model.fit(rows), 2)[0] for rows in (X[: len(X) // 10], X)
        )
        print(
            f"{type(model).__name__}, 3 iterations: {full_seconds:.2f} s,",
            f"{full_seconds / subset_seconds:.1f}x the time on a tenth of the rows",
        )


def measure_disk():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "rows.npy"
        X = np.lib.format.open_memmap(path, "w+", np.float64, (62_500_000, N_FEATURES))
        for seed, rows in enumerate(np.split(X, 125), 1):
            rows[:] = make_blobs(len(rows), seed)
        X.flush()
        subprocess.run([sys.executable, "-m", "bench.large", "--capped", path], check=True)


def measure_cluster():
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    lazy = da.empty((10_000_000, N_FEATURES), chunks=(500_000, N_FEATURES)).map_blocks(
        lambda block, block_id: make_blobs(len(block), 1 + block_id[0]), meta=np.empty((0, 0))
    )
    X = lazy.compute()
    initial_centers, n_iter = sample_distinct_rows(X, N_COMPONENTS), 10
    in_memory_seconds = measure_best_time(lambda: create_mixture(X[:10_000], n_iter).fit(X), 2)[0]
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as workers,
        Client(workers),
    ):
        wait(persisted := lazy.persist())
        distributed_seconds = measure_best_time(lambda: create_mixture(X[:10_000], n_iter).fit(persisted), 2)[0]
        print(
            f"EM, {n_iter} iterations: {distributed_seconds:.2f} s on two workers,",
            f"{distributed_seconds / in_memory_seconds:.2f}x the time in memory",
        )
        if importlib.util.find_spec("dask_ml"):
            from dask_ml.cluster import KMeans as Peer
        else:
            print("dask-ml is not installed, so the peer is scikit-learn in memory.")
            from sklearn.cluster import KMeans as Peer
        for title, settings in [
            ("from shared initial centers", {"init": initial_centers, "max_iter": n_iter, "tol": 0}),
            ("by default", {"random_state": 0}),
        ]:
            for estimator_type in (mixwell.KMeans, Peer):
                library = estimator_type.__module__.split(".")[0]
                rows = X if library == "sklearn" else persisted
                seconds, model = measure_best_time(partial(estimator_type(N_COMPONENTS, **settings).fit, rows))
                print(
                    f"{library} KMeans {title}: {seconds:.2f} s,",
                    f"{model.n_iter_} iterations, inertia {float(model.inertia_):.7g}",
                )


def measure_stream():
    X = np.random.default_rng(0).permutation(data.load_rows("flights_dithered", "f8"))
    batch_score = create_mixture(X, 50).fit(X).score(X)
    for batch_size in (256, 1000, 10_000, 30_000):
        model = create_mixture(X, 1)
        seconds = measure_best_time(
            lambda model=model, batch_size=batch_size: [
                model.partial_fit(batch) for batch in np.array_split(X, len(X) // batch_size) * 5
            ]
        )[0]
        print(
            f"Five passes in batches of {batch_size}: {seconds:.2f} s,",
            f"{model.score(X) - batch_score:+.4f} nat per row relative to 50 iterations",
        )


MEASUREMENTS = {"disk": measure_disk, "cluster": measure_cluster, "stream": measure_stream}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.large", description=__doc__)
    parser.add_argument("--only", choices=list(MEASUREMENTS))
    parser.add_argument("--capped", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.capped:
        fit_capped(arguments.capped)
    else:
        for name, measure in MEASUREMENTS.items():
            if arguments.only in (None, name):
                measure()
