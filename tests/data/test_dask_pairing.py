"""Labels, weights and lazy outputs stay with their rows when Dask reorders them, or an error names the cause."""

from collections import Counter

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mixwell

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"id": RNG.permutation(600), "y": RNG.integers(2, size=600), "unused": 1.0})
TABLE["a"] = RNG.normal(size=600) + 20 * TABLE.y
TABLE["w"] = np.exp(TABLE.a - 20 * TABLE.y)  # so that a mispaired weight shifts the means


def merge_halves(frame):
    return frame[["id", "a", "unused"]].merge(frame[["id", "y", "w"]].repartition(npartitions=3), on="id")


def filter_rows(frame):
    return frame[frame.id % 3 > 0]


OPERATIONS = {
    "merge": merge_halves,
    "shuffle": lambda frame: frame.shuffle("id"),
    "sort": lambda frame: frame.sort_values("y"),
    "set_index": lambda frame: frame.set_index("id"),
    "filter": filter_rows,
    "merge, filter": lambda frame: filter_rows(merge_halves(frame)),
    "merge, repartition": lambda frame: merge_halves(frame).repartition(npartitions=7),
    "unseeded permutation": lambda frame: frame.map_partitions(
        lambda rows: rows.sample(frac=1, ignore_index=True), clear_divisions=True
    ),
}


@pytest.fixture(params=["disk", "tasks", "p2p"])
def frame(request):
    scheduler = request.getfixturevalue("client") if request.param == "p2p" else "threads"
    with dask.config.set({"scheduler": scheduler, "dataframe.shuffle.method": request.param}):
        yield dd.from_pandas(TABLE, 4)


def compute_class_means(table):
    return [[np.average(rows.a, weights=rows.w)] for _, rows in table.groupby("y")]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_columns_of_one_frame_stay_paired(frame, operation):
    rows, expected = (
        OPERATIONS[operation](frame),
        compute_class_means(filter_rows(TABLE) if "filter" in operation else TABLE),
    )
    model = mixwell.GaussianNB().fit(rows[["a"]], rows.y, rows.w)
    assert_allclose(model.theta_, expected)
    assert model.score(rows[["a"]], rows.y, rows.w) == 1


def test_multi_pass_and_incremental_fits_stay_paired(frame):
    rows, expected = merge_halves(frame), compute_class_means(TABLE)
    X, init = rows[["a"]], [[0.0], [20.0]]
    assert_allclose(mixwell.KMeans(2, init=init).fit(X, sample_weight=rows.w).cluster_centers_, expected)
    streamed = mixwell.MiniBatchKMeans(2, init=init).partial_fit(X, sample_weight=rows.w)
    assert_allclose(streamed.cluster_centers_, expected)
    mixture = mixwell.GaussianMixture(2, random_state=0).fit(X, sample_weight=rows.w, known_components=rows.y)
    assert_allclose(mixture.means_, expected)
    assert_allclose(mixwell.GaussianNB().partial_fit(X, rows.y, [0, 1], rows.w).theta_, expected)


def test_labels_in_other_partitions_of_one_merge_stay_paired(frame):
    rows = merge_halves(frame)
    model = mixwell.GaussianNB().fit(rows[["a"]].repartition(npartitions=2), rows.y, rows.w)
    assert_allclose(model.theta_, compute_class_means(TABLE))


@pytest.mark.parametrize("operation", ["merge", "set_index", "filter"])
def test_lazy_predictions_line_up_with_their_frame(frame, operation):
    rows, model = OPERATIONS[operation](frame), mixwell.GaussianNB().fit(TABLE[["a"]], TABLE.y)
    labels, probabilities = model.predict(rows[["a"]]), model.predict_proba(rows[["a"]])
    if operation == "filter":
        assert_array_equal(labels.compute(), rows.y.compute())
        return
    assigned = rows.assign(label=labels, probability=probabilities[1])[["y", "label", "probability"]].compute()
    assert_array_equal(assigned.label, assigned.y)
    assert_array_equal(assigned.probability.round(), assigned.y)
    assert_array_equal(*dask.compute(labels, rows.y))


@pytest.mark.parametrize("operation", ["shuffle", "sort", "set_index"])
def test_pandas_labels_follow_the_index_through_a_shuffle(frame, operation):
    table = TABLE.set_index("id") if operation == "set_index" else TABLE
    model = mixwell.GaussianNB().fit(OPERATIONS[operation](frame)[["a"]], table.y, table.w)
    assert_allclose(model.theta_, compute_class_means(TABLE))


def test_separately_indexed_frames_are_paired_by_index(frame):
    X, others = frame[["id", "a"]].set_index("id"), frame[["id", "y", "w"]].set_index("id")
    assert_allclose(mixwell.GaussianNB().fit(X, others.y, others.w).theta_, compute_class_means(TABLE))


def test_from_pandas_sorting_is_followed_or_rejected():
    table = TABLE.set_index("id")
    rows, expected = dd.from_pandas(table, 3), compute_class_means(TABLE)
    assert_allclose(mixwell.GaussianNB().fit(rows[["a"]], table.y, table.w).theta_, expected)
    assert_allclose(mixwell.GaussianNB().fit(table[["a"]], rows.y, rows.w).theta_, expected)
    unsorted = dd.from_pandas(table, 3, sort=False)
    assert_allclose(mixwell.GaussianNB().fit(unsorted[["a"]], table.y.to_numpy(), table.w).theta_, expected)
    with pytest.raises(ValueError, match="from_pandas sorted X by its index"):
        mixwell.GaussianNB().fit(rows[["a"]], table.y.to_numpy())
    with pytest.raises(ValueError, match=r"Cannot pair y .* index"):
        mixwell.GaussianNB().fit(rows[["a"]], unsorted.y)
    duplicated = TABLE.set_index(TABLE.id // 2)
    with pytest.raises(ValueError, match="index differs"):
        mixwell.GaussianNB().fit(dd.from_pandas(duplicated[["a"]], 3), duplicated.y)


def test_index_that_restarts_in_each_partition_is_not_followed(tmp_path):
    dd.from_pandas(TABLE, 4).to_parquet(tmp_path, write_index=False)
    model = mixwell.GaussianNB().fit(dd.read_parquet(tmp_path)[["a"]], TABLE.y, TABLE.set_index("id").w)
    assert_allclose(model.theta_, compute_class_means(TABLE))


@pytest.mark.parametrize(
    "select",
    [
        lambda rows: (rows[["a"]], TABLE.y),
        lambda rows: (rows[["a"]], TABLE.y.to_numpy()),
        lambda rows: (rows[["a"]], dd.from_pandas(TABLE.y, 4)),
        lambda rows: (rows[["a"]], rows.y.values),
        lambda rows: (rows[["a"]].compute(), rows.y),
        lambda rows: (rows[["a"]].to_dask_array(lengths=True), rows.y.to_dask_array(lengths=True)),
    ],
)
def test_labels_that_cannot_follow_a_merge_are_rejected(select):
    with pytest.raises(ValueError, match=r"Cannot pair y .* merge"):
        mixwell.GaussianNB().fit(*select(merge_halves(dd.from_pandas(TABLE, 4))))


def test_constant_weights_and_string_labels_go_with_a_merge():
    rows = merge_halves(dd.from_pandas(TABLE, 4))
    labels = mixwell.GaussianNB().fit(rows[["a"]], rows.y.astype(str), np.ones(600)).predict(rows[["a"]])
    assert labels.dtype == labels.compute().dtype
    assert_array_equal(*dask.compute(labels, rows.y.astype(str)))


def test_slices_of_one_nondeterministic_array_stay_paired():
    values = da.from_array(TABLE[["a", "y", "w"]].to_numpy(), (150, -1))
    values = values.map_blocks(lambda rows: np.random.default_rng().permutation(rows))
    model = mixwell.GaussianNB().fit(values[:, :1], values[:, 1], values[:, 2])
    assert_allclose(model.theta_, compute_class_means(TABLE))


def test_shuffle_for_a_scalar_does_not_prevent_pairing():
    frame = dd.from_pandas(TABLE, 4)
    X = frame[["a"]] * (frame.id.nunique() / 600)
    assert_allclose(mixwell.GaussianNB().fit(X, TABLE.y.to_numpy(), frame.w).theta_, compute_class_means(TABLE))


@pytest.mark.parametrize("failure", ["read", "validation"])
@pytest.mark.parametrize("combine", [lambda X: X, lambda X: X.shuffle("id"), lambda X: X - X.id.mean()])
def test_error_path_reads_each_partition_a_bounded_number_of_times(failure, combine):
    reads = Counter()

    def read_partition(index):
        reads[index] += 1
        if index == 27 and failure == "read":
            raise RuntimeError("device not ready")
        return pd.DataFrame({"id": np.arange(5) + 5 * index, "a": np.inf if index == 27 else 1.0})

    X = combine(dd.from_map(read_partition, range(30), meta=read_partition(0)[:0]))
    with dask.config.set(scheduler="sync"), pytest.raises(Exception, match=r"device not ready|infinity"):
        mixwell.GaussianNB().fit(X, X.id > 70)
    assert reads.total() <= 4 * 30
