"""LatentClassMixture on each kind of input, and on invalid input."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from mixed_tables import ALL_FAMILIES, make_frame, make_rows
from mixwell import LatentClassMixture
from mixwell.mixture._latent import fitting

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
FRAME, SEGMENTS = make_frame(300)
FAMILIES = {"visits": "poisson", "spend": "lognormal"}
FEW_ITERATIONS = {"init_params": "random", "n_init": 1, "tol": 0, "max_iter": 3, "random_state": 0}
CONVERSIONS = {
    "polars": pl.from_pandas,
    "polars-categorical": lambda frame: pl.from_pandas(frame).cast({"plan": pl.Categorical, "visits": pl.Int32}),
    "arrow": pa.Table.from_pandas,
    "nullable": pd.DataFrame.convert_dtypes,
    "categorical": lambda frame: frame.astype({"plan": "category"}),
    "dask": lambda frame: dd.from_pandas(frame, npartitions=3),
}


@pytest.mark.parametrize("name", CONVERSIONS)
def test_frames_give_the_same_model(name):
    X = CONVERSIONS[name](FRAME)
    expected, actual = (LatentClassMixture(3, FAMILIES, **FEW_ITERATIONS).fit(each) for each in (FRAME, X))
    assert_allclose(np.asarray(actual.predict_proba(X)), expected.predict_proba(FRAME), atol=1e-9)
    imputed = actual.impute(X)
    assert type(imputed) is type(X)
    imputed = imputed.compute() if name == "dask" else imputed
    imputed = pd.DataFrame({column: imputed[column].to_numpy() for column in FRAME})
    for column, values in expected.impute(FRAME).items():
        assert imputed[column].tolist() == (values.tolist() if column == "plan" else pytest.approx(values.tolist()))
    assert len(actual.predict(actual.sample(5)[0])) == 5


@pytest.mark.parametrize("family", ["bernoulli", "multinomial"])
def test_sparse_counts_give_the_dense_model(family):
    X = make_rows(["poisson"] * 20, 200)[0] // 3
    expected = LatentClassMixture(3, family, **FEW_ITERATIONS).fit(X)
    for rows in (sparse.csc_array(X), da.from_array(X, (80, 20)).map_blocks(sparse.csr_array)):
        actual = LatentClassMixture(3, family, **FEW_ITERATIONS).fit(rows)
        assert_allclose(np.asarray(actual.score_samples(rows)), expected.score_samples(X), rtol=1e-10)


def test_search_on_a_sample_does_not_depend_on_storage(monkeypatch):
    monkeypatch.setattr(fitting, "choose_sample_size", lambda cycles_per_row, k: 100)
    local, partitioned = (
        LatentClassMixture(3, FAMILIES, random_state=0).fit(X) for X in (FRAME, dd.from_pandas(FRAME, npartitions=2))
    )
    assert np.mean(local.predict(FRAME) == SEGMENTS) > 0.98
    assert_allclose(partitioned.theta_, local.theta_, rtol=1e-6)


def test_weights_count_as_repeated_rows(rng):
    counts, frame = rng.integers(3, size=len(FRAME)), FRAME.copy()
    frame.loc[counts == 0, ["age", "plan"]] = [1e6, "unseen"]
    weighted = LatentClassMixture(3, FAMILIES, random_state=0).fit(frame, sample_weight=counts)
    repeated = LatentClassMixture(3, FAMILIES, random_state=0).fit(frame.loc[frame.index.repeat(counts)])
    assert_allclose(weighted.predict_proba(FRAME), repeated.predict_proba(FRAME), atol=1e-4)
    tiny = LatentClassMixture(3, FAMILIES, alpha=0, random_state=0).fit(frame, sample_weight=counts * 1e-200)
    assert_allclose(tiny.theta_, repeated.theta_, rtol=1e-2)


def test_result_does_not_depend_on_thread_count():
    X, families = make_rows(ALL_FAMILIES, 20_000, missing_fraction=0.05)[0], dict(enumerate(ALL_FAMILIES))
    first, *others = (LatentClassMixture(9, families, **FEW_ITERATIONS, n_threads=n).fit(X) for n in (1, 2, 7))
    for model in others:
        assert_array_equal(model.history_, first.history_)
        assert_array_equal(model.var_, first.var_)


def test_binary_numbers_and_labels_give_the_same_model():
    X = make_rows(["bernoulli"] * 6, 100, missing_fraction=0.1)[0]
    labels = pd.DataFrame(X).replace({0: "no", 1: "yes"})
    numeric = LatentClassMixture(2, **FEW_ITERATIONS).fit(X)
    assert set(numeric.families_.values()) == {"bernoulli"}
    assert LatentClassMixture(2, "bernoulli", **FEW_ITERATIONS).fit(labels).score(labels) == pytest.approx(
        numeric.score(X)
    )
    with pytest.raises(ValueError, match="family 'bernoulli' for column 0, but these rows suggest 'gaussian'"):
        numeric.partial_fit(X * 3)
    with pytest.warns(UserWarning, match="column 0 holds only 1 and 2"):
        LatentClassMixture(2, "bernoulli", **FEW_ITERATIONS).fit(X + 1)


@pytest.mark.parametrize(
    ("family", "value", "message"),
    [
        ("gaussian", np.inf, "infinity at row 2, column 'b'"),
        ("gaussian", 1e160, "overflow.* at row 2, column 'b'"),
        ("lognormal", 0, "0 at row 2, column 'b'. A lognormal column"),
        ("poisson", 1.5, "1.5 at row 2, column 'b'. A Poisson column"),
        ("bernoulli", -1, "Negative values.* at row 2, column 'b'"),
        ("multinomial", -1, "Negative values.* at row 2, column 'b'"),
        ("multinomial", np.inf, "infinity at row 2, column 'b'"),
    ],
)
def test_invalid_value_is_named_and_keeps_the_model(family, value, message):
    X = pd.DataFrame({"a": [1.0, 2, 3, 4], "b": [1.0, 1, 3, 4]})
    model = LatentClassMixture(2, family, **FEW_ITERATIONS).fit(X)
    expected, invalid = model.score(X), X.assign(b=[1, 1, value, 4])
    for method in (model.fit, model.partial_fit, model.predict, model.score):
        with pytest.raises(ValueError, match=message):
            method(invalid)
    assert model.score(X) == expected


def test_invalid_tables_are_rejected():
    with pytest.raises(ValueError, match="Every value in column 'age' of X is missing"):
        LatentClassMixture(2).fit(FRAME.assign(age=np.nan))
    with pytest.raises(ValueError, match="column 'age' holds numbers that were read as text"):
        LatentClassMixture(2).fit(FRAME.assign(age=FRAME["age"].round(1).astype(str).fillna("?")))
    with pytest.raises(ValueError, match="column 'id' holds a different value in nearly every row"):
        LatentClassMixture(2).fit(FRAME.assign(id=[f"customer {index}" for index in FRAME.index]))
    with pytest.raises(TypeError, match='requires families="bernoulli"'):
        LatentClassMixture(2).fit(sparse.eye_array(4))
    with pytest.warns(UserWarning, match="differ only in letter case"):
        LatentClassMixture().fit([["red"], ["Red "]])
