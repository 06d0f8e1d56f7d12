"""Categories and labels in another letter case, Unicode form or type, or with spaces."""

import datetime as dt
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from mixwell import BernoulliNB, CategoricalNB, GaussianNB, LinearDiscriminantAnalysis, MultinomialNB, NaiveBayes

Y = [0, 1] * 10
DAYS = pd.to_datetime(["2021-03-01", "2021-03-02"])


def make_table(pair, dtype=None):
    return pd.DataFrame({"c": pd.Series(list(pair) * 10, dtype=dtype)})


@pytest.mark.parametrize(
    ("fitted", "other"),
    [
        (make_table(["new york", "Straße"]), make_table([" New\u00a0 York", "STRASSE\t"])),
        (make_table(["café", "tea"]), make_table(["cafe\u0301", "\ufeff\uff54ea"])),
        (make_table(["red", "blue"]), make_table([b"red", b"Blue"])),
        (make_table(["Mr.", "Ms"]), make_table(["mr", "Ms."])),
        (make_table(["red", "blue"], "category"), pl.DataFrame({"c": ["RED", "Blue"] * 10})),
        (make_table([1, 2]), make_table(["1", " 2.0"])),
        (make_table(["1", "2"]), make_table([1.0, 2.0])),
        (make_table(["1", "2"]), make_table(["1.0", "2.0"])),
        (make_table(["01067", "80331"]), make_table([1067, 80331])),
        (make_table(["0.1", "0.7"]), make_table([0.1, 0.7], "float32")),
        (make_table([0.1, 0.7]), make_table([Decimal("0.1"), Decimal("0.7")])),
        (make_table([True, False]), make_table(["TRUE", "false"])),
        (make_table(["True", "False"]), make_table([True, False])),
        (make_table([True, False]), make_table([1.0, 0.0])),
        (make_table(DAYS), make_table(DAYS.date)),
        (make_table(DAYS.date), make_table(DAYS, "datetime64[ns]")),
        (make_table(DAYS, "datetime64[s]"), make_table(["2021-03-01", "2021-03-02T00:00"])),
        (make_table(["2021-03-01", "2021-03-02"]), pl.DataFrame({"c": list(DAYS.date) * 10})),
        (make_table(DAYS.tz_localize("Asia/Tokyo")), pa.table(make_table(DAYS.tz_localize("Asia/Tokyo")))),
        (make_table(pd.to_timedelta([1, 2], "h")), make_table([dt.timedelta(hours=h) for h in (1, 2)], object)),
    ],
)
@pytest.mark.parametrize("model", [CategoricalNB(), NaiveBayes({"c": "categorical"})], ids=repr)
def test_other_spelling_predicts_as_the_category(model, fitted, other):
    assert_array_equal(model.fit(fitted, Y).predict_proba(other), model.predict_proba(fitted))
    assert model.score(other, Y) == 1


def test_ambiguous_spelling_is_unknown_unless_the_case_decides():
    with pytest.warns(UserWarning, match="column 0 .* 'AB' and 'ab'"):
        model = CategoricalNB().fit([["ab"], ["AB"]], [0, 1])
    assert_array_equal(model.predict_proba([["Ab"], [" ab"], ["AB "]]), model.predict_proba([[None], ["ab"], ["AB"]]))


def test_strings_of_digits_are_distinct_codes():
    model = CategoricalNB().fit([["1.1"], ["1.10"], ["01"], ["1"]], [0, 1, 0, 1])
    assert model.predict_proba([["001"], ["1.100"], [1]]).tolist() == [[0.5, 0.5]] * 3


def test_declared_categories_take_other_spellings_in_a_fit():
    model = CategoricalNB(categories=[["low", "1"]]).fit([["LOW "], [1], ["low"]], [0, 1, 0])
    assert model.category_count_[0].tolist() == [[2, 0], [0, 1]]


def test_class_labels_match_in_any_spelling(rng):
    X, y = rng.normal(size=(20, 2)) + 9 * np.c_[Y, Y], np.array(["été", "7"])[Y]
    lda = LinearDiscriminantAnalysis().fit(X, y)
    assert lda.score(X, ["E\u0301TE\u0301", " 7"] * 10) == 1
    assert GaussianNB().fit(X, Y).score(X, ["0", "1.0"] * 10) == 1
    assert GaussianNB().fit(X, DAYS[Y]).score(X, DAYS.date[Y]) == 1
    assert lda.decision_surface("ÉTÉ", 7).constant == lda.decision_surface("été", "7").constant
    counts = MultinomialNB().fit(abs(X), y)
    assert counts.posterior(7.0) == counts.posterior("7") != counts.posterior("Été ")
    with pytest.raises(ValueError, match=r"no class 'ete'. The classes are '7', 'été'"):
        BernoulliNB().fit(X, y).posterior(0, "ete")


@pytest.mark.parametrize(("first", "second"), [("Red", "red "), (1, "1"), ("é", "e\u0301")])
@pytest.mark.parametrize("model_type", [CategoricalNB, NaiveBayes])
@pytest.mark.parametrize("other_count", [2, 2000])
def test_fit_names_near_duplicate_categories(model_type, first, second, other_count):
    values = [f"v{index}" for index in range(other_count)] + [first, "w", second, "w"]
    table, y = pd.DataFrame({"c": pd.Series(values, dtype=object)}), np.arange(len(values)) % 2

    def expect_warning():
        return pytest.warns(UserWarning, match=f"column 'c' (?=.*{first!r})(?=.*{ascii(second).replace('\\', '.')})")

    with expect_warning():
        model_type().fit(table, y)
    model = model_type().partial_fit(table[:-4], y[:-4], [0, 1]).partial_fit(table[-4:-2], y[-4:-2])
    with expect_warning():
        model.partial_fit(table[-2:], y[-2:])
    model.partial_fit(table[-2:], y[-2:])  # a second warning would be an error


def test_fit_names_near_duplicates_in_different_partitions():
    table = dd.from_pandas(pd.DataFrame({"c": ["a", "b", "A", "b"], "y": ["no", "yes", "No", "yes"]}), npartitions=2)
    with pytest.warns(UserWarning, match="'No' and 'no'"), pytest.warns(UserWarning, match="'A' and 'a'"):
        CategoricalNB().fit(table[["c"]], table["y"])


def test_partial_fit_names_the_class_that_a_label_resembles():
    with pytest.raises(ValueError, match="'Cat ' is another spelling of 'cat'"):
        GaussianNB().partial_fit([[0], [1]], ["Cat ", "dog"], ["cat", "dog"])
    with pytest.raises(ValueError, match="mixes int and str, such as 1 and '1'"):
        GaussianNB().fit([[0], [1]], [1, "1"])


def test_dates_and_timestamps_of_different_batches_are_one_category():
    model = CategoricalNB().partial_fit(make_table(DAYS, "datetime64[ns]"), Y, [0, 1])
    model.partial_fit(make_table([dt.date(2021, 3, 1), dt.date(2021, 3, 5)]), Y)
    assert model.category_count_[0].tolist() == [[20, 0, 0], [0, 10, 10]]
    assert model.score(make_table(DAYS), Y) == 1


@pytest.mark.parametrize(
    ("fitted", "other", "example"),
    [(["m", "f"], ["male", "female"], "'female', 'male'"), ([0, 1], [10, 20], "10, 20"), ([0, 1], [0.5, 1.5], "0.5")],
)
def test_column_of_mostly_unknown_values_is_reported(fitted, other, example):
    model = CategoricalNB().fit(make_table(fitted), Y)
    with pytest.warns(UserWarning, match=f"20 of the 20 values in column 'c' are unknown .* such as {example}"):
        model.predict(make_table(other))
    assert model.predict(make_table([other[0], fitted[1]])).tolist() == Y


def test_mostly_unknown_labels_are_reported():
    with pytest.warns(UserWarning, match="values in y are unknown"):
        assert GaussianNB().fit(np.c_[Y], ["n", "y"] * 10).score(np.c_[Y], ["no", "yes"] * 10) == 0


@pytest.mark.parametrize(("name", "quoted"), [("café ", "'café '"), ("cafe\u0301", r"'cafe\\u0301'")])
def test_feature_name_mismatch_quotes_the_names(name, quoted):
    with pytest.raises(ValueError, match=f"X has {quoted}, but the fit had 'café'"):
        GaussianNB().fit(pd.DataFrame({"café": Y}), Y).predict(pd.DataFrame({name: Y}))


@pytest.mark.parametrize("convert", [lambda table: table, lambda table: table.to_pandas(types_mapper=pd.ArrowDtype)])
@pytest.mark.parametrize("levels", [["z", "a", "unused"], [30, 10, 20], [dt.date(2020, 1, day) for day in (3, 1, 2)]])
def test_arrow_dictionary_has_its_levels(convert, levels):
    first = pa.DictionaryArray.from_arrays(pa.array([0, 1, None], pa.uint8()), levels)
    second = pa.DictionaryArray.from_arrays(pa.array([0, 1, 1], pa.uint8()), [levels[1], levels[0]])
    table, y = convert(pa.table({"c": pa.chunked_array([first, second])})), [0, 1, 1, 1, 0, 0]
    model = CategoricalNB().fit(table, y)
    assert model.categories_[0].tolist() == levels
    assert model.category_count_[0].tolist() == [[3, 0, 0], [0, 2, 0]]
    assert_array_equal(NaiveBayes().fit(table, y).predict_proba(table), model.predict_proba(table))
    assert GaussianNB().fit([[0], [1]], table[:2]["c"]).classes_.tolist() == [levels[1], levels[0]]


def test_null_in_an_arrow_dictionary_is_missing():
    table = pa.table({"c": pa.DictionaryArray.from_arrays([0, 1, 2, 3], ["a", None, "b", "a"])})
    assert CategoricalNB().fit(table, [0, 0, 1, 0]).category_count_[0].tolist() == [[2, 0], [0, 1]]
