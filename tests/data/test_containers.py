"""Vector columns, tensors, sparse frames and readers give the result of a plain array, and masks mean missing."""

import threading
import time

import dask
import dask.array as da
import dask.dataframe as dd
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import mixwell
from mixwell._data import disk_source
from mixwell._data.containers import unwrap_container
from mixwell._data.conversion import convert_dense_or_sparse
from mixwell._data.opening import find_partition_source
from support import make_counts

X, Y = make_counts(600, 4)
X = X.astype(np.float32)
NAMES = list("abcd")
FRAME = pd.DataFrame(X, columns=NAMES)
MODELS = [
    mixwell.KMeans(3, random_state=0),
    mixwell.GaussianMixture(2, covariance_type="tied", random_state=0),
    mixwell.GaussianNB(),
    mixwell.MultinomialNB(),
    mixwell.CategoricalNB(),
    mixwell.NaiveBayes(),
]
parametrize_models = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr(disk_source, "_PARTITION_BYTES", (1600, 1600))


class Tensor:
    """Has the conversion methods of a PyTorch tensor, with their restrictions."""

    def __init__(self, values, requires_grad=False, device_type=1):
        self.values, self.requires_grad, self.device_type = values, requires_grad, device_type

    def __dlpack_device__(self):
        return self.device_type, 0

    def __dlpack__(self, **options):
        if self.requires_grad:
            raise BufferError("requires grad")
        return self.values.__dlpack__(**options)

    def detach(self):
        return Tensor(self.values, device_type=self.device_type)

    def float(self):
        return Tensor(self.values.astype(np.float32))


class Reader:
    """An array on disk that is not thread-safe, reuses its buffer, and drops its mask in `__array__`."""

    lock = threading.Lock()

    def __init__(self, values):
        self.values, self.buffer = values, values.copy()
        self.shape, self.ndim = values.shape, values.ndim

    @property
    def dtype(self):
        return self.values.dtype

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.values, dtype)

    def __getitem__(self, rows):
        assert self.lock.acquire(blocking=False), "concurrent read"
        time.sleep(0.001)
        result = self.buffer[: len(self.values[rows])]
        result[:] = self.values[rows]
        self.lock.release()
        return result


class JaxArray(Reader):
    """Can be sliced like a reader, but is in memory."""

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)


def to_arrow_vectors(values):
    return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), values.shape[1])


CONTAINERS = {
    "polars array series": pl.Series,
    "polars list frame": lambda X: pl.DataFrame({"e": X}).cast({"e": pl.List(pl.Float32)}),
    "polars vectors and scalars": lambda X: pl.DataFrame({"a": X[:, 0], "e": X[:, 1:]}),
    "pandas series": lambda X: pd.Series(list(X), index=np.arange(len(X))[::-1]),
    "pandas vectors and scalars": lambda X: pd.DataFrame({"e": list(X[:, :3]), "a": X[:, 3]}, np.arange(len(X)) // 2),
    "pandas arrow lists": lambda X: pd.DataFrame({"e": list(X)}, dtype=pd.ArrowDtype(pa.list_(pa.float32()))),
    "arrow sliced array": lambda X: to_arrow_vectors(np.vstack([X[:7], X]))[7:],
    "arrow chunked table": lambda X: pa.table({"e": pa.chunked_array(map(to_arrow_vectors, np.split(X, [100])))}),
    "arrow vectors and scalars": lambda X: pa.record_batch({"a": X[:, 0], "e": list(X[:, 1:])}),
    "record batch": lambda X: pa.record_batch(list(X.T), names=NAMES),
    "xarray": xr.DataArray,
    "tensor": lambda X: Tensor(X, requires_grad=True),
    "bfloat16 tensor": lambda X: Tensor(X.astype(ml_dtypes.bfloat16)),
    "jax": JaxArray,
    "bfloat16 jax": lambda X: JaxArray(X.astype(ml_dtypes.bfloat16)),
    "bfloat16": lambda X: X.astype(ml_dtypes.bfloat16),
}


@parametrize_models
@pytest.mark.parametrize("container", CONTAINERS)
def test_container_in_memory_matches_plain_array(model, container):
    values, method = CONTAINERS[container](X), "predict_proba" if hasattr(model, "predict_proba") else "transform"
    assert find_partition_source(values) is None
    actual, expected = (getattr(clone(model).fit(rows, Y), method)(rows) for rows in (values, X))
    assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("wrap", [Tensor, JaxArray, xr.DataArray, to_arrow_vectors])
def test_container_is_not_copied(wrap):
    assert np.shares_memory(unwrap_container(wrap(X)), X)


def test_labels_and_weights_may_be_tensors():
    weights = np.linspace(1, 2, len(X))
    actual = mixwell.GaussianNB().fit(Tensor(X), Tensor(Y), Tensor(weights, requires_grad=True))
    assert_array_equal(actual.theta_, mixwell.GaussianNB().fit(X, Y, weights).theta_)


@parametrize_models
def test_gpu_array_error_names_the_device(model):
    with pytest.raises(TypeError, match="X is on a GPU"):
        clone(model).fit(Tensor(X, requires_grad=True, device_type=2), Y)
    with pytest.raises(TypeError, match="sample_weight is on a GPU"):
        clone(model).fit(X, Y, Tensor(X[:, 0], device_type=2))


@pytest.mark.parametrize("model", MODELS[::5], ids=repr)
@pytest.mark.parametrize(
    "wrap",
    [
        pa.RecordBatch.from_pandas,
        xr.DataArray,
        lambda frame: xr.DataArray(frame).chunk(200),
        lambda frame: frame.astype(pd.SparseDtype(np.float32, 0)),
        lambda frame: pl.DataFrame({name: frame[[name, name]].to_numpy() for name in frame}),
    ],
)
def test_column_order_is_checked(model, wrap):
    model = clone(model).fit(wrap(FRAME), Y)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(wrap(FRAME[NAMES[::-1]]))


def test_naive_bayes_reads_vectors_beside_text():
    text = np.array(list("uvw"))[Y]
    with_vectors, expanded = pl.DataFrame({"e": X, "text": text}), FRAME.assign(text=text)
    actual, expected = (mixwell.NaiveBayes().fit(rows, Y).predict_proba(rows) for rows in (with_vectors, expanded))
    assert_array_equal(actual, expected)


@pytest.mark.parametrize("wrap", [pd.Series, pl.Series, pa.array])
def test_null_vectors_are_missing_and_ragged_ones_are_rejected(wrap):
    vectors = [[1.0, 2.0], None, [3.0, None], [5.0, 8.0]]
    assert_allclose(mixwell.GaussianNB().fit(wrap(vectors), [0] * 4).theta_, [[3, 5]])
    with pytest.raises(ValueError, match="2 values at first and 1 at row 4"):
        mixwell.KMeans(1).fit(wrap([*vectors, [1.0], [1.0, 2.0, 3.0]]))


def test_sparse_frame_stays_sparse():
    frame = pd.DataFrame.sparse.from_spmatrix(sparse.csr_array(X), columns=NAMES).assign(a=X[:, 0])
    assert len(convert_dense_or_sparse(frame).csr_arrays.values) == np.count_nonzero(X)
    for rows in frame, dd.from_pandas(frame, 3):
        assert_allclose(mixwell.KMeans(3, init=X[:3]).fit(rows).inertia_, mixwell.KMeans(3, init=X[:3]).fit(X).inertia_)
        assert_array_equal(mixwell.MultinomialNB().fit(rows, Y).feature_count_, np.eye(3)[Y].T @ X)


def store_rectilinear_zarr(directory):
    with zarr.config.set({"array.rectilinear_chunks": True}):
        array = zarr.create_array(directory, shape=X.shape, dtype=X.dtype, chunks=[[10, 290, 1, 49, 250], [1, 3]])
    array[:] = X
    return array


def store_xarray(directory):
    xr.DataArray(FRAME.to_numpy(), {"column": np.array(NAMES, object)}, ["row", "column"], "X").to_zarr(
        directory, consolidated=False, zarr_format=2
    )
    return xr.open_zarr(directory, chunks=None, consolidated=False).X


@pytest.mark.parametrize(
    "store",
    [
        store_rectilinear_zarr,
        store_xarray,
        lambda _: Reader(X.astype(ml_dtypes.bfloat16)),
        lambda _: da.from_array(X.astype(ml_dtypes.bfloat16), 250),
        lambda _: dd.from_pandas(CONTAINERS["pandas arrow lists"](X), 3),
        lambda _: dd.from_pandas(CONTAINERS["pandas arrow lists"](X), 3).e,
        lambda _: dd.from_pandas(FRAME.astype("float32[pyarrow]"), 3),
        lambda _: dd.from_pandas(FRAME.astype("Float32").astype({"a": "Int8"}), 3),
    ],
)
def test_partitioned_container_matches_plain_array_in_values_and_dtype(store, tmp_path):
    rows, model = store(tmp_path), mixwell.KMeans(3, init=X[:3], n_threads=3)
    assert find_partition_source(rows) is not None
    distances = clone(model).fit(rows).transform(rows)
    assert distances.dtype == np.asarray(distances).dtype == np.float32
    assert_allclose(np.asarray(distances), model.fit(X).transform(X), rtol=1e-5)


def test_lazy_output_has_its_declared_dtype_where_a_chunk_has_nulls():
    frame = FRAME.astype({"a": "Int8"})
    model = mixwell.GaussianMixture(2, covariance_type="tied", random_state=0).fit(frame)
    frame.loc[599, "a"] = pd.NA
    densities = model.score_samples(dd.from_pandas(frame, 3))
    assert {block.compute().dtype for block in densities.to_delayed()} == {densities.dtype}


@pytest.mark.parametrize("model", [mixwell.KMeans(3, init=X[:3]), mixwell.LinearDiscriminantAnalysis()], ids=repr)
def test_set_output_gives_a_frame_for_dask_input(model):
    frame, model = FRAME.set_axis(np.arange(600) * 2), clone(model).set_output(transform="pandas")
    expected = model.fit_transform(frame, Y)
    pd.testing.assert_frame_equal(model.transform(dd.from_pandas(frame, 3)), expected)
    pd.testing.assert_frame_equal(model.fit_transform(dd.from_pandas(frame, 3), Y), expected, atol=1e-4)
    result = model.set_output(transform="polars").fit(X, Y).transform(da.from_array(X, 250))
    assert result.columns == expected.columns.tolist()
    assert_allclose(result.to_numpy(), expected, atol=1e-4)


MASKED_STORES = {
    "memory": lambda values: values,
    "reader": Reader,
    "dask": lambda values: da.from_array(values, 170 + 60 * values.ndim),
}


def mask_row(values, row):
    values = np.ma.array(values, copy=True)
    values[row] = np.ma.masked
    return values


@pytest.mark.parametrize("model", [MODELS[2], *MODELS[4:]], ids=repr)
@pytest.mark.parametrize("store", [*MASKED_STORES.values(), list])
def test_masked_features_are_missing(model, store, rng):
    is_masked = rng.random(X.shape) < 0.1
    rows, with_nan = (
        store(np.ma.array(np.where(is_masked, 999, X.astype(float)), mask=is_masked)),
        np.where(is_masked, np.nan, X.astype(float)),
    )
    actual = clone(model).set_params(n_threads=3).fit(rows, Y).predict_proba(rows)
    assert_allclose(np.asarray(actual), clone(model).fit(with_nan, Y).predict_proba(with_nan))


@pytest.mark.parametrize("store_X", MASKED_STORES)
@pytest.mark.parametrize("store", MASKED_STORES)
def test_masked_labels_and_weights_are_missing(store_X, store):
    rows, store = MASKED_STORES[store_X](X), MASKED_STORES[store]
    with dask.config.set(scheduler="sync"):
        with pytest.raises(ValueError, match="missing label at row 470"):
            mixwell.GaussianNB().fit(rows, store(mask_row(Y, 470)))
        with pytest.raises(ValueError, match=r"sample_weight has a missing \(masked\) value at row 470"):
            mixwell.KMeans(2).fit(rows, sample_weight=store(mask_row(np.ones(600), 470)))
        model = mixwell.GaussianMixture(3, covariance_type="tied", random_state=0)
        actual = clone(model).fit(rows, known_components=store(mask_row(Y, slice(400, None))))
        expected = clone(model).fit(rows, known_components=np.where(np.arange(600) < 400, Y, -1))
    assert_array_equal(actual.means_, expected.means_)


@pytest.mark.filterwarnings("ignore:A column-vector y")
def test_masked_column_of_labels_is_missing():
    with pytest.raises(ValueError, match="missing label at row 470"):
        mixwell.GaussianNB().fit(X, mask_row(Y[:, None], 470))


def test_unknown_readers_are_used_by_one_thread_at_a_time():
    model = mixwell.GaussianNB(n_threads=4).fit(Reader(X), Reader(Y), Reader(np.ones(600)))
    assert_allclose(model.theta_, mixwell.GaussianNB().fit(X, Y).theta_, rtol=1e-6)


def test_zarr_is_read_in_parallel(tmp_path, monkeypatch):
    array = zarr.create_array(tmp_path, data=X, chunks=(300, 4))
    barrier, read = threading.Barrier(2, timeout=30), zarr.Array.__getitem__
    monkeypatch.setattr(zarr.Array, "__getitem__", lambda self, rows: (barrier.wait(), read(self, rows))[1])
    assert mixwell.MultinomialNB(n_threads=2).fit(array, Y).feature_count_.sum() == X.sum()
