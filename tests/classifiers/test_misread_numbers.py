"""Numbers that were read as text, and measurements that would be fitted as categories."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

from mixwell import CategoricalNB, GaussianMixture, GaussianNB, KMeans, MultinomialNB, NaiveBayes

Y = np.arange(200) % 2
VALUES = np.random.default_rng(0).uniform(1000, 9000, 200).round(2)


def replace_cell(values, cell):
    return [*values[:150], cell, *values[151:]]


MISREAD = [
    (replace_cell(VALUES.astype(str).tolist(), "?"), r"'\?' at row 150"),
    (replace_cell(VALUES.tolist(), "n.a."), "'n.a.' at row 150"),
    (replace_cell([f"{value / 100:.0f}" for value in VALUES], "-"), "'-' at row 150"),
    (replace_cell(VALUES.astype(str).tolist(), "<0.01"), "'<0.01' at row 150"),
    (replace_cell(VALUES.astype(str).tolist(), "12,5"), "'12,5' at row 150"),
    ([str(value).replace(".", ",") for value in VALUES], r"'\d+,\d+' at row"),
    ([f"${value:,}" for value in VALUES], r"'\$\d,\d+.\d+' at row"),
]


@pytest.mark.parametrize(("cells", "message"), MISREAD)
@pytest.mark.parametrize("model_type", [NaiveBayes, CategoricalNB, GaussianNB, MultinomialNB, KMeans, GaussianMixture])
def test_error_names_column_and_cell(model_type, cells, message):
    table = pd.DataFrame({"count": Y, "pay": cells})
    for X, column in [(table, "'pay'"), (table.to_numpy(), "1"), (table.to_numpy().tolist(), "1")]:
        with pytest.raises(ValueError, match=f"(?=.*column {column})(?=.*{message})"):
            model_type().fit(X, Y)


@pytest.mark.parametrize("model_type", [NaiveBayes, GaussianNB])
@pytest.mark.parametrize("convert", [pl.from_pandas, lambda table: dd.from_pandas(table, npartitions=2)])
def test_error_names_the_row_in_any_container(model_type, convert):
    with pytest.raises(ValueError, match=r"(?=.*column 'pay')(?=.*'-' at row 150)"):
        model_type().fit(convert(pd.DataFrame({"pay": MISREAD[2][0]})), Y)


def test_text_in_a_gaussian_column_is_named_after_the_fit():
    model, table = NaiveBayes().fit(pd.DataFrame({"pay": VALUES}), Y), pd.DataFrame({"pay": ["1.5", None, "?"]})
    for call in (model.predict, lambda X: model.partial_fit(X, [0, 1, 0])):
        with pytest.raises(ValueError, match=r"'\?' at row 2, column 'pay'"):
            call(table)


def test_placeholder_among_few_numbers_raises():
    with pytest.raises(ValueError, match=r"'\?' at row 150"):
        NaiveBayes().fit(pd.DataFrame({"size": replace_cell([str(row % 10) for row in range(200)], "?")}), Y)
    with pytest.raises(ValueError, match=r"'\?' at row 2"):
        NaiveBayes().fit([[cell] for cell in ["1.5", "2.25", "?", "0.1", "7", "3.9", "4.4", "8.1"]], Y[:8])


def test_categorical_nb_rejects_measurements():
    with pytest.raises(
        ValueError, match=r"column 1 holds measurements, with 200 distinct values: it has \d+.\d+ at row"
    ):
        CategoricalNB().fit(np.c_[Y, VALUES], Y)
    model = CategoricalNB()
    for value in VALUES[:32]:
        model.partial_fit([[value]], [0], [0, 1])
    with pytest.raises(ValueError, match="column 0 holds measurements"):
        model.partial_fit([[0.5]], [0])
    assert model.class_count_.tolist() == [32, 0]


@pytest.mark.parametrize(
    "levels",
    [
        [str(code) for code in range(10_000, 10_200)],
        [f"{code:05}" for code in range(900, 1099)] + ["?"],
        [str(code) for code in range(10_000, 10_049)] + ["unknown"],
        ["1", "2", "3", "4", "5", "6", "7", "8+"],
        ["K", *map(str, range(1, 20))],
        ["0,5", "1,0", "1,5", "2,0", "2,5", "3,0", "3,5", "?"],
        [f"{prefix}{code}.1" for prefix in ("", "V") for code in range(50)],
        np.arange(0.5, 5.5, 0.5).astype(str).tolist(),
    ],
)
@pytest.mark.parametrize("model_type", [NaiveBayes, CategoricalNB])
def test_categorical_columns_still_fit(model_type, levels):
    table = pd.DataFrame({"c": levels * (200 // len(levels))})
    assert model_type().fit(table, Y).score(table, Y) == 1


def test_few_fractional_levels_are_categories():
    X = np.tile(np.arange(0.5, 10.5, 0.5), 10)[:, None]
    assert CategoricalNB().fit(X, Y).score(X, Y) == 1


@pytest.mark.parametrize("cells", [VALUES.tolist(), MISREAD[0][0]])
def test_declared_columns_are_never_rejected(cells):
    table = pd.DataFrame({"c": cells})
    for model, X in [
        (CategoricalNB(categories=[cells]), table),
        (NaiveBayes({"c": "categorical"}), table),
        (CategoricalNB(), table.astype("category")),
        (NaiveBayes(), pl.DataFrame({"c": pl.Series(map(str, cells), dtype=pl.Categorical)})),
    ]:
        assert model.partial_fit(X[:100], Y[:100], [0, 1]).partial_fit(X[100:], Y[100:]).score(X, Y) == 1
