"""`partial_fit` with many categories or classes, and predictions against many categories."""

import copy
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import mixwell as mw
from mixwell.naive_bayes import _categorical_model


def make_stream(row_count):
    rng, rows = np.random.default_rng(0), np.arange(row_count)
    table = pd.DataFrame(
        {"user": [f"u{row // 2}" for row in rows], "code": 3 * rows, "kind": rng.integers(3, size=row_count)}
    )
    return table, rng.integers(2, size=row_count), rng.random(row_count) * (rows % 7 > 0)


def fit_batches(model, table, y, weights, batch_size=20):
    for start in range(0, len(table), batch_size):
        rows = slice(start, start + batch_size)
        model.partial_fit(table[rows], y[rows], [0, 1], weights[rows])
    return model


@pytest.mark.parametrize("model", [mw.CategoricalNB(alpha=[1, 2, 3]), mw.NaiveBayes({"code": "categorical"})], ids=repr)
def test_deferred_merge_equals_immediate_merge(model, monkeypatch, tmp_path):
    table, y, weights = make_stream(1000)
    single_fit = copy.deepcopy(model).fit(table, y, weights)
    with monkeypatch.context() as patch:
        patch.setattr(_categorical_model, "_MIN_DEFERRED_ENTRIES", np.inf)
        expected = fit_batches(copy.deepcopy(model), table, y, weights).predict_proba(table)
    assert_allclose(expected, single_fit.predict_proba(table))
    model = copy.deepcopy(model)
    fit_batches(model, table[:900], y[:900], weights[:900])
    assert isinstance(model._find_resumed_state(), _categorical_model.DeferredState)
    unpickled = pickle.loads(pickle.dumps(model))
    mw.save(model, tmp_path / "model")
    for each in (unpickled, mw.load(tmp_path / "model"), model):
        fit_batches(each, table[900:], y[900:], weights[900:]).set_params(alpha=50)
        assert all(map(np.array_equal, each.categories_, single_fit.categories_, strict=True))
        assert_array_equal(each.predict_proba(table), expected)


def test_failed_batch_and_edits_apply_to_a_deferred_model():
    table, y, weights = make_stream(600)
    model, expected = fit_batches(mw.CategoricalNB(), table, y, weights), mw.CategoricalNB().fit(table, y, weights)
    with pytest.raises(ValueError, match="alpha"):
        model.set_params(alpha=0.5, estimate="map").partial_fit(table[:5], y[:5])
    with pytest.raises(ValueError, match="Negative"):
        model.set_params(alpha=1, estimate="mean").partial_fit(table[:5].assign(code=-1), y[:5])
    model.classes_ = np.array(["no", "yes"])
    model.partial_fit(table[:1], ["no"], sample_weight=[2])
    assert_allclose(
        model.predict_proba(table), expected.partial_fit(table[:1], [0], sample_weight=[2]).predict_proba(table)
    )


@pytest.mark.parametrize("model_type", [mw.CategoricalNB, mw.NaiveBayes])
def test_stream_smooths_a_linear_number_of_entries(model_type, monkeypatch):
    entry_counts, estimate_fields = [], model_type._estimate_fields

    def count_entries(self, summary, dataset):
        entry_counts.append(len(summary.statistics.counts.matrix))
        return estimate_fields(self, summary, dataset)

    monkeypatch.setattr(model_type, "_estimate_fields", count_entries)
    model = fit_batches(model_type(), *make_stream(20_000), batch_size=200)
    assert sum(entry_counts) < 5 * sum(map(len, model.categories_))


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_prediction_allocates_nothing_for_unused_categories(dtype):
    table = pd.DataFrame({"user": [f"u{row}" for row in range(50_000)]}, dtype=dtype)
    model = mw.CategoricalNB().fit(table, np.arange(50_000) % 2)
    rows = [table[7:8], pd.DataFrame({"user": ["U7"]}), pd.DataFrame({"user": ["new"]})]
    assert [model.predict(row).item() for row in rows] == [1, 1, 0]
    tracemalloc.start()
    for row in rows:
        model.predict(row)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 50_000


@pytest.mark.parametrize(
    "model_type",
    [
        mw.MultinomialNB,
        mw.ComplementNB,
        mw.BernoulliNB,
        mw.CategoricalNB,
        mw.GaussianNB,
        mw.NaiveBayes,
        mw.LinearDiscriminantAnalysis,
        mw.QuadraticDiscriminantAnalysis,
    ],
)
def test_too_many_classes_raise_with_the_size(model_type):
    X = {
        mw.MultinomialNB: sparse.eye_array(2, 2**20, format="csr"),
        mw.CategoricalNB: [[0], [2**20]],
        mw.NaiveBayes: np.eye(2, 50_000),
        mw.GaussianNB: np.eye(2, 50_000),
        mw.ComplementNB: np.eye(2, 2**20),
        mw.BernoulliNB: np.eye(2, 2**20),
    }.get(model_type, np.eye(2, 1000))
    classes = range(10**12) if model_type is mw.LinearDiscriminantAnalysis else np.arange(10**6)
    with pytest.raises(ValueError, match=r"1,000,000[,0]* classes .*would need about [\d,.]+ GB"):
        model_type().partial_fit(X, [0, 1], classes)
