"""Fits on data on disk and in Dask match fits in memory."""

import os
import pickle
import time
from contextlib import nullcontext

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier

import mixwell
from mixwell._data import disk_source
from support import (
    add_missing_values,
    assert_same_state,
    get_fitted_attributes,
    is_same_partition,
    make_blobs,
    make_counts,
    make_initial_parameters,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = make_counts(1500, 10)
X, Y = X[Y.argsort(kind="stable")], np.sort(Y)  # so that most partitions lack some class
WEIGHTS = np.where(np.arange(1500) < 300, 0, np.random.default_rng(0).uniform(0.5, 2, 1500))
CENTERS = X[::400] + np.random.default_rng(1).random((4, 10))
MODELS = [
    mixwell.KMeans(4, init=CENTERS),
    mixwell.KMeans(4, init=CENTERS, metric="cosine", tol=0),
    mixwell.KMeans(6, init=np.vstack([CENTERS, CENTERS[:2] + 99]), refine=True, random_state=0),
    mixwell.KMeans(4, random_state=0),
    mixwell.MiniBatchKMeans(4, batch_size=200, random_state=0),
    *[
        mixwell.GaussianMixture(**make_initial_parameters(CENTERS, 3, covariance_type), tol=0, max_iter=5)
        for covariance_type in ("full", "tied", "diag")
    ],
    mixwell.GaussianMixture(2, prior="auto", max_iter=5, random_state=0),
    mixwell.BayesianGaussianMixture(n_components=3, tol=0, max_iter=5, random_state=0),
    mixwell.GaussianMixtureSearch(
        mixwell.GaussianMixture(tol=0, max_iter=3), [2, 3], ["tied", "spherical"], n_init=1, random_state=0
    ),
    mixwell.LinearDiscriminantAnalysis(),
    mixwell.LinearDiscriminantAnalysis("eigen", "auto"),
    mixwell.QuadraticDiscriminantAnalysis(),
    mixwell.GaussianNB(),
    mixwell.MultinomialNB(),
    mixwell.ComplementNB(),
    mixwell.BernoulliNB(),
    mixwell.CategoricalNB(),
    mixwell.KMeansSearch(n_clusters=[3, 4], random_state=0),
    mixwell.NaiveBayes({0: "poisson", 1: "categorical"}),
]
METHODS = ["predict", "predict_proba", "transform", "score_samples", "decision_function"]


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr(disk_source, "_PARTITION_BYTES", (20_000, 20_000))
    monkeypatch.setattr(disk_source, "MAX_IN_MEMORY_BYTES", 40_000)


def to_dask_array(values, unknown_chunks=False):
    array = da.from_array(values, chunks=((len(values) - 1001, 0, 1, 300, 700), *values.shape[1:]))
    return array[da.ones(len(values), chunks=array.chunks[:1], dtype=bool)] if unknown_chunks else array


@pytest.fixture(params=["memmap", "zarr", "hdf5", "dask", "unknown chunks", "dask frame"])
def store(request, tmp_path):
    is_hdf5 = request.param == "hdf5"
    hdf5_file = pytest.importorskip("h5py").File(tmp_path / "data.h5", "w") if is_hdf5 else nullcontext()
    with hdf5_file as file, dask.config.set(scheduler="sync"):

        def store_array(values):
            name, chunks = f"array{time.monotonic_ns()}", (130, 4)[: values.ndim]
            if request.param == "memmap":
                np.save(tmp_path / name, values)
                return np.load(tmp_path / f"{name}.npy", mmap_mode="r")
            if request.param == "zarr":
                return zarr.create_array(tmp_path / name, data=values, chunks=chunks)
            if request.param == "hdf5":
                return file.create_dataset(name, data=values, chunks=chunks)
            if request.param == "dask frame":
                return dd.from_pandas(pd.DataFrame(values) if values.ndim == 2 else pd.Series(values), 2 + values.ndim)
            return to_dask_array(values, request.param == "unknown chunks")

        yield store_array


def assert_same_fit(model, expected, X_stored, rows):
    for method in [name for name in METHODS if hasattr(model, name)]:
        actual = getattr(model, method)(X_stored)
        assert isinstance(actual, da.Array) == dask.is_dask_collection(X_stored)
        assert_allclose(np.asarray(actual), getattr(expected, method)(rows), rtol=1e-9, atol=1e-9, err_msg=method)
    for name in [name for name in ("labels_", "history_", "inertia_") if hasattr(expected, name)]:
        assert_allclose(np.asarray(getattr(model, name)), getattr(expected, name), rtol=1e-9, err_msg=name)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("weighted", [False, True])
def test_partitioned_fit_matches_in_memory_fit(model, store, weighted):
    y, weights = Y if is_classifier(model) else None, WEIGHTS if weighted else None
    expected, X_stored = clone(model).fit(X, y, weights), store(X)
    y_and_weights = [values if values is None or not weighted else store(values) for values in (y, weights)]
    model = clone(model).fit(X_stored, *y_and_weights)
    assert_same_fit(model, expected, X_stored, X)
    assert model.score(X_stored, *y_and_weights) == pytest.approx(expected.score(X, y, weights), rel=1e-9)


def test_partitioned_fit_with_missing_values_and_known_components(store):
    X_missing, known = X.copy(), np.where(np.arange(1500) % 9, -1, Y)
    X_missing[1200:] = add_missing_values(X[1200:])
    model, X_stored = (
        mixwell.GaussianMixture(**make_initial_parameters(CENTERS, 3), tol=0, max_iter=4),
        store(X_missing),
    )
    expected = clone(model).fit(X_missing, known_components=known)
    assert_same_fit(model.fit(X_stored, known_components=store(known)), expected, X_stored, X_missing)
    assert_allclose(np.asarray(model.impute(X_stored)), expected.impute(X_missing))


@pytest.mark.parametrize("model", [MODELS[0], MODELS[1], MODELS[4], mixwell.MultinomialNB()], ids=repr)
def test_sparse_dask_chunks_match_dense_fit(model):
    X_stored = to_dask_array(X).map_blocks(sparse.csr_matrix)
    assert_same_fit(clone(model).fit(X_stored, Y), clone(model).fit(X, Y), X_stored, X)


@pytest.mark.parametrize("estimator_type", [mixwell.KMeans, mixwell.GaussianMixture])
def test_default_initialization_finds_small_distant_cluster_in_few_passes(estimator_type, monkeypatch):
    monkeypatch.setattr(disk_source, "_PARTITION_BYTES", (1 << 20, 1 << 20))
    rows, labels = make_blobs(400_000, 2, 20, separation=14)
    rows[-5:], labels[-5:] = rows[:5] / 10 + 3000, 20

    class CountingArray:
        shape, dtype, n_read = rows.shape, rows.dtype, 0

        def __getitem__(self, row_slice):
            self.n_read += len(rows[row_slice])
            return rows[row_slice]

    model = estimator_type(21, random_state=0).fit(X_stored := CountingArray())
    assert is_same_partition(model.predict(rows), labels)
    assert X_stored.n_read <= 16 * len(rows)
    centers, indices = mixwell.kmeans_plusplus(X_stored, 21, random_state=0)
    assert_array_equal(centers, rows[indices])


@pytest.mark.parametrize(
    "model", [MODELS[0], MODELS[4], MODELS[5], MODELS[11], MODELS[-1]], ids=lambda model: type(model).__name__
)
def test_error_in_last_partition_names_row_and_preserves_state(model, store):
    model, X_invalid = clone(model).fit(X, Y), X.copy()
    expected_state, X_invalid[1490, 3] = get_fitted_attributes(model), np.inf
    with pytest.raises(ValueError, match="infinity at row 1490, column 3"):
        model.fit(store(X_invalid), Y)
    with pytest.raises(ValueError, match=r"sample_weight: -1\.0 at row 1499"):
        model.fit(store(X), Y, store(np.append(WEIGHTS[1:], -1)))
    with pytest.raises(ValueError, match=r"infinity at row 1490|infinity at row \d+.* chunk \d"):
        np.asarray(model.predict(store(X_invalid)))
    assert_same_state(model, expected_state)


@pytest.mark.parametrize(
    "wrap", [lambda array: array, lambda array: da.from_array(array, chunks=(250, -1), meta=np.empty((0, 0)))]
)
def test_read_error_names_row_and_cause(wrap):
    class FailingArray:
        shape, dtype, ndim = X.shape, X.dtype, 2

        def __getitem__(self, key):
            if np.index_exp[key][0].start == 1000:
                raise RuntimeError("device not ready")
            return X[key]

    model = mixwell.KMeans(3)
    with pytest.raises(OSError, match=r"rows? 1000.* device not ready"):
        model.fit(wrap(FailingArray()))
    assert not get_fitted_attributes(model)


def test_lazy_results_survive_refit_and_pickle():
    model = mixwell.KMeans(4, init=CENTERS).fit(X_stored := to_dask_array(X))
    (indices, distances), expected, labels = (
        model.nearest_centers(X_stored, 2),
        model.nearest_centers(X, 2),
        model.predict(X),
    )
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), labels)
    model.fit(X[::-1] + 1)
    assert_array_equal(dask.compute(indices, distances), expected)


def test_naive_bayes_fits_mixed_columns_in_parquet(tmp_path):
    table = pd.DataFrame(
        {"x": X[:, 0], "town": np.array(list("abcdefghijklmnopq"))[X[:, 1].astype(int)], "y": np.array(list("uvw"))[Y]}
    )
    dd.from_pandas(table, 5).to_parquet(tmp_path)
    X_stored = dd.read_parquet(tmp_path)
    model, expected = (
        mixwell.NaiveBayes().fit(X_stored[["x", "town"]], X_stored["y"]),
        mixwell.NaiveBayes().fit(table[["x", "town"]], table["y"]),
    )
    assert_allclose(
        model.predict_proba(X_stored[["x", "town"]]).compute(), expected.predict_proba(table[["x", "town"]])
    )
    assert model.predict(X_stored[["x", "town"]]).npartitions == X_stored.npartitions
    assert_array_equal(model.predict(X_stored[["x", "town"]]).compute(), expected.predict(table[["x", "town"]]))


def test_verbose_shows_progress_for_every_storage(store, capsys):
    clone(MODELS[0]).set_params(verbose=1).fit(store(X))
    assert "inertia" in capsys.readouterr().err


@pytest.mark.parametrize("model", MODELS[2::3], ids=lambda model: type(model).__name__)
def test_distributed_fit_matches_in_memory_fit(model, client):
    X_stored = to_dask_array(X, unknown_chunks=True)
    with dask.config.set(scheduler=client):
        assert_same_fit(
            clone(model).fit(X_stored, to_dask_array(Y), WEIGHTS), clone(model).fit(X, Y, WEIGHTS), X_stored, X
        )


@pytest.mark.parametrize("model", [MODELS[0], MODELS[5]], ids=lambda model: type(model).__name__)
def test_worker_death_does_not_change_result(model, disposable_client, monkeypatch):
    from mixwell._data.dask_source import DaskSource

    reduce, killed_pids, pass_counter = DaskSource.map_reduce, [], iter(range(10**6))

    def reduce_and_kill(self, *arguments, **options):
        if next(pass_counter) == 3:
            killed_pids.append(max(disposable_client.run(os.getpid).values()))
            os.kill(killed_pids[0], 9)
        return reduce(self, *arguments, **options)

    with dask.config.set(scheduler=disposable_client):
        expected = clone(model).fit(to_dask_array(X))
        monkeypatch.setattr(DaskSource, "map_reduce", reduce_and_kill)
        actual = clone(model).fit(to_dask_array(X))
    assert killed_pids
    assert_array_equal(actual.history_, expected.history_)
    assert_array_equal(actual.predict(X), expected.predict(X))


@pytest.mark.parametrize("y", [["a", "b"] * 749 + ["a", np.nan], np.ma.masked_equal(np.arange(1500) // 1499, 1)])
def test_missing_label_error_names_row(y, store):
    with pytest.raises(ValueError, match="missing label at row 1499"):
        mixwell.GaussianNB().fit(store(X), y)
