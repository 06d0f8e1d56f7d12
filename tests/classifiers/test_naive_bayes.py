import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline

from mixwell import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB, NaiveBayes
from mixwell.priors import Dirichlet
from reference import naive_bayes as reference
from support import add_missing_values, make_blobs, make_counts

estimates = pytest.mark.parametrize("estimate", ["mean", "map", "mle", "predictive"])
count_models = pytest.mark.parametrize("estimator_type", [MultinomialNB, BernoulliNB, ComplementNB])


@estimates
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_multinomial_estimates_match_reference(estimate, convert):
    (X, y), alphas = make_counts(40), [1.5, 2, 1, 3, 4]
    X[5] = 0
    model = MultinomialNB(alpha=alphas, class_alpha=[2, 9, 1], estimate=estimate).fit(convert(X), y)
    counts, priors = (
        reference.count_features(X.tolist(), [1] * 40, y, 3),
        reference.estimate_probabilities([14, 13, 13], [2, 9, 1], estimate),
    )
    expected = [reference.compute_multinomial_posterior(row, counts, alphas, priors, estimate) for row in X.tolist()]
    assert_allclose(model.predict_proba(convert(X)), expected, rtol=1e-10)
    assert model.posterior(1) == Dirichlet(np.add(counts[1], alphas))
    assert model.class_posterior() == Dirichlet([16, 22, 14])


@estimates
def test_categorical_and_bernoulli_estimates_match_reference(estimate, rng):
    X, y, alphas = rng.integers(0, [2, 3], (100, 2)), np.arange(100) % 3, [[2, 2], [1, 4, 2.5]]
    counts = [
        reference.count_features([reference.encode_one_hot([x], [size]) for x in X[:, j]], [1] * 100, y, 3)
        for j, size in enumerate([2, 3])
    ]
    rows, priors = [[0, 2], [1, None], [None, 0], [None, None]], [0.34, 0.33, 0.33]
    expected = [reference.compute_categorical_posterior(row, counts, alphas, priors, estimate) for row in rows]
    model = CategoricalNB(alpha=[2, alphas[1]], estimate=estimate).fit(X, y)
    assert_allclose(model.predict_proba(rows), expected, rtol=1e-12)
    assert model.posterior(1, 2) == Dirichlet(np.add(counts[1][2], alphas[1]))
    assert_allclose(
        BernoulliNB(alpha=2, estimate=estimate).fit(X[:, :1], y).predict_proba([[1]]), expected[1:2], rtol=1e-12
    )


def test_reproduces_e1071_on_house_votes(external_data_directory):
    table = pd.read_csv(external_data_directory / "reference/HouseVotes84.csv")
    expected = json.loads((external_data_directory / "reference/r_values.json").read_text())[
        "house_votes_laplace_1_first_5_rows"
    ]
    votes = table.drop(columns="Class")
    for model in (CategoricalNB(), NaiveBayes()):
        assert_allclose(model.fit(votes, table["Class"]).predict_proba(votes[:5]), expected, rtol=1e-6)


COLORS = ["red", "blue", None, "green", "red", "red", "blue", None]
SIZES = [0, 1, 1, 2, None, 0, 1, 2]
TABLES = {
    "lists": lambda: [list(row) for row in zip(COLORS, SIZES, strict=True)],
    "lists with NaN": lambda: [
        [color or np.nan, np.nan if size is None else size] for color, size in zip(COLORS, SIZES, strict=True)
    ],
    "pandas": lambda: pd.DataFrame({"c": COLORS, "s": SIZES}),
    "pandas objects": lambda: pd.DataFrame({"c": COLORS, "s": SIZES}, dtype=object),
    "pandas nullable": lambda: pd.DataFrame({"c": COLORS, "s": SIZES}).convert_dtypes(),
    "pandas nullable values": lambda: pd.DataFrame({"c": COLORS, "s": SIZES}).convert_dtypes().to_numpy(),
    "pandas categorical": lambda: pd.DataFrame({"c": COLORS, "s": SIZES}, dtype="category"),
    "polars": lambda: pl.DataFrame({"c": COLORS, "s": SIZES}),
    "polars categorical": lambda: pl.DataFrame({"c": pl.Series(COLORS, dtype=pl.Categorical), "s": SIZES}),
    "polars enum": lambda: pl.DataFrame({"c": pl.Series(COLORS, dtype=pl.Enum(["red", "green", "blue"])), "s": SIZES}),
    "arrow": lambda: pa.table({"c": COLORS, "s": SIZES}),
    "arrow dictionary": lambda: pa.table({"c": pa.array(COLORS).dictionary_encode(), "s": SIZES}),
}


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("kind", TABLES)
def test_categories_are_independent_of_input_container(kind):
    y = [0, 1, 1, 0, 0, 1, 1, 0]
    codes = np.array([[{"blue": 0, "green": 1, "red": 2}.get(c), s] for c, s in zip(COLORS, SIZES, strict=True)], float)
    expected = CategoricalNB().fit(codes, y).predict_proba(codes)
    for model in (CategoricalNB(), NaiveBayes({1: "categorical"})):
        assert_allclose(model.fit(TABLES[kind](), y).predict_proba(TABLES["lists"]()), expected)
        assert_allclose(model.fit(TABLES["lists"](), y).predict_proba(TABLES[kind]()), expected)


def test_declared_categories_are_smoothed_and_unknown_values_ignored():
    y, priors, unseen = [0, 0, 0, 1], [[0.75, 0.25]], np.array([[0.75 / 6, 0.25 / 4]])
    unseen /= unseen.sum()
    levels = pd.DataFrame({"c": pd.Categorical(list("aabb"), list("cba"))})
    assert_allclose(CategoricalNB().fit(levels, y).predict_proba(pd.DataFrame({"c": ["c"]})), unseen)
    assert_allclose(
        CategoricalNB(categories=[list("abc")]).fit([["a"], ["a"], ["b"], ["b"]], y).predict_proba([["c"]]), unseen
    )
    assert_allclose(CategoricalNB(min_categories=3).fit([[0], [0], [1], [1]], y).predict_proba([[2]]), unseen)
    codes = CategoricalNB().fit([[0], [0], [2], [2]], y)
    assert_allclose(codes.predict_proba([[1]]), unseen)
    assert_allclose(codes.predict_proba([[3], [np.nan], [-1], [1e12]]), priors * 4)
    assert_allclose(CategoricalNB().fit(levels, y).predict_proba(pd.DataFrame({"c": ["new", None]})), priors * 2)
    with pytest.raises(ValueError, match="column 0 holds values such as 'one'"):
        codes.predict([["one"]])


def test_invalid_codes_raise_or_become_labels():
    with pytest.raises(ValueError, match="1000000000000 in column 0 is above the limit"):
        CategoricalNB().fit([[10**12], [0]], [0, 1])
    with pytest.raises(ValueError, match=r"Negative values .* row 1, column 0"):
        CategoricalNB().fit([[0], [-1]], [0, 1])
    assert CategoricalNB(categories=[[-1, 10**12]]).fit([[10**12], [-1]], [0, 1]).predict([[10**12]]) == 0
    fractional = CategoricalNB().partial_fit([[3.0]], [0], [0, 1]).partial_fit([[0.5], [1.5]], [1, 0])
    assert fractional.categories_[0].tolist() == [0.5, 1.5, 3]


def test_categories_may_arrive_in_any_batch():
    X, y = np.array([["z"], ["m"], [None], ["a"], ["z"]], object), np.array([0, 1, 1, 0, 0])
    streamed, single_fit = CategoricalNB(), CategoricalNB().fit(X, y)
    for row in [2, 0, 1, 3, 4]:
        streamed.partial_fit(X[[row]], y[[row]], [0, 1])
    assert_array_equal(streamed.categories_, single_fit.categories_)
    assert_array_equal(streamed.category_count_, single_fit.category_count_)


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_zero_alpha_handles_zero_probabilities(convert):
    X, y = convert([[1, 0, 0], [1, 0, 0], [0, 1, 0]]), [0, 0, 1]
    rows, expected = (
        convert([[1, 0, 0], [0, 1, 0], [1, 1, 0], [0, 0, 1]]),
        [[1, 0], [0, 1], [2 / 3, 1 / 3], [2 / 3, 1 / 3]],
    )
    for model in [MultinomialNB(alpha=0), BernoulliNB(alpha=0), BernoulliNB(estimate="mle")] + [
        CategoricalNB(alpha=0, min_categories=2)
    ] * (convert is np.array):
        assert_allclose(model.fit(X, y).predict_proba(rows), expected)
        assert np.isneginf(model.predict_joint_log_proba(rows)[2]).all()
    assert_allclose(ComplementNB(alpha=0).fit(X, y).predict_proba(rows)[:2], expected[:2], atol=1e-200)


@count_models
def test_result_is_independent_of_sparse_format(estimator_type):
    X, y = make_counts(50)
    X[7] = 0
    expected, (rows, columns) = estimator_type().fit(X, y).predict_proba(X), X.nonzero()
    indptr, descending = np.searchsorted(rows, np.arange(51)), np.lexsort((-columns, rows))
    unsorted = sparse.csr_array((X[rows, columns][descending], columns[descending], indptr), X.shape)
    fractional = sparse.csr_array((unsorted.data.repeat(2) / 2, unsorted.indices.repeat(2), 2 * indptr), X.shape)
    for converted in (unsorted, fractional, sparse.csc_matrix(X.astype(np.uint8)), sparse.coo_array(X)):
        assert_allclose(estimator_type().fit(converted, y).predict_proba(converted), expected)
    unsorted.indices[0] = 5
    with pytest.raises(ValueError, match="out of range"):
        estimator_type().fit(unsorted, y)


@count_models
@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_nan_error_reports_row_and_column(estimator_type, convert):
    X, y = make_counts()
    model, X[9, 2] = estimator_type().fit(X, y), np.nan
    for call in (model.predict, model.predict_proba, lambda X: model.fit(X, y)):
        with pytest.raises(ValueError, match="NaN at row 9, column 2"):
            call(convert(X))


def test_gaussian_nb_ignores_missing_values():
    X, y = make_blobs(separation=2)
    X = add_missing_values(X, 0.3)
    model = GaussianNB().fit(X, y)
    assert_allclose(model.theta_, [np.nanmean(X[y == c], axis=0) for c in range(3)])
    assert_allclose(model.var_, [np.nanvar(X[y == c], axis=0) for c in range(3)])
    joint = np.nansum(stats.norm.logpdf(X[:, None], model.theta_, np.sqrt(model.var_)), axis=2) + np.log(1 / 3)
    assert_allclose(model.predict_joint_log_proba(X), joint)
    X[y == 0, 1] = X[:, 2] = np.nan
    model.fit(X, y)
    assert_allclose([model.theta_[0, 1], model.var_[0, 1]], [np.nanmean(X[:, 1]), np.nanvar(X[:, 1])])
    rows = make_blobs()[0]
    assert_allclose(model.predict_proba(rows), GaussianNB().fit(X[:, :2], y).predict_proba(rows[:, :2]))


def make_mixed_table(rng, n=400):
    y = rng.integers(2, size=n)
    table = pd.DataFrame(
        {
            "height": add_missing_values(rng.normal(y)),
            "age": rng.integers(20, 60, n) + 5 * y,
            "town": np.array(["x", "y", "z", None], object)[rng.integers(3, size=n) + y],
            "member": rng.random(n) < 0.3 + 0.3 * y,
            "visits": add_missing_values(rng.poisson(1 + 2 * y), seed=1),
        }
    )
    return table, y


def test_mixed_likelihood_is_product_over_families(rng):
    table, y = make_mixed_table(rng)
    model = NaiveBayes({"visits": "poisson"}, alpha=0.5).fit(table, y)
    assert list(model.families_.items()) == list(
        zip(table, ["gaussian"] * 2 + ["categorical"] * 2 + ["poisson"], strict=True)
    )
    numbers, labels, visits = table[["height", "age"]], table[["town", "member"]], table["visits"].to_numpy()
    rates = [
        (np.nansum(visits[y == c]) + 0.5) / (np.isfinite(visits[y == c]).sum() + 0.5 / np.nanmean(visits))
        for c in (0, 1)
    ]
    joint = GaussianNB().fit(numbers, y).predict_joint_log_proba(numbers) - model.class_log_prior_
    joint += CategoricalNB(alpha=0.5).fit(labels, y).predict_joint_log_proba(labels)
    joint += np.nan_to_num(stats.poisson.logpmf(visits[:, None], rates))
    assert_allclose(model.predict_joint_log_proba(table), joint)
    assert_allclose(model.predict_proba(pl.from_pandas(table)), special.softmax(joint, axis=1))
    piped = make_pipeline(ColumnTransformer([], remainder="passthrough"), NaiveBayes({4: "poisson"}, alpha=0.5))
    assert_allclose(piped.fit(table, y).predict_proba(table), model.predict_proba(table))


@pytest.mark.parametrize(
    ("families", "message"),
    [
        ({"weight": "gaussian"}, "no feature 'weight'"),
        ({9: "gaussian"}, "no feature 9"),
        ({"age": "normal"}, "'gaussian'"),
        ({"age": "poisson", 1: "gaussian"}, "twice"),
        ({"town": "gaussian"}, "column 'town'"),
        ({"height": "poisson"}, "column 'height'"),
    ],
)
def test_invalid_families_raise(families, message, rng):
    with pytest.raises(ValueError, match=message):
        NaiveBayes(families).fit(*make_mixed_table(rng))


def test_temporal_column_requires_explicit_family(rng):
    table = pd.DataFrame({"day": pd.to_datetime(["2020-01-01", "2020-01-02"] * 2)})
    with pytest.raises(TypeError, match="column 'day'"):
        NaiveBayes().fit(table, [0, 1, 0, 1])
    assert NaiveBayes({"day": "categorical"}).fit(table, [0, 1, 0, 1]).predict(table).tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("missing_value", [None, np.nan])
def test_family_is_inferred_from_first_observed_value(missing_value):
    X, y = [[missing_value, missing_value], [1.5, missing_value], [2.5, "a"], [2.0, "b"], [1.0, "a"]], [0, 1, 0, 0, 1]
    streamed, single_fit = NaiveBayes(), NaiveBayes().fit(X, y)
    for row, label in zip(X, y, strict=True):
        streamed.partial_fit([row], [label], {0, 1})
        assert streamed.families_[1] == ("categorical" if isinstance(row[1], str) else "gaussian")
        assert_allclose(streamed.predict_proba(X)[0], np.exp(streamed.class_log_prior_))
    assert streamed.families_ == single_fit.families_ == {0: "gaussian", 1: "categorical"}
    assert_allclose(streamed.predict_proba(X), single_fit.predict_proba(X))
    assert NaiveBayes().fit(pd.DataFrame({"x": pd.arrays.SparseArray([0, 0.5])}), [0, 1]).families_ == {"x": "gaussian"}


def test_fractional_categories_match_in_either_precision():
    for fit_dtype, predict_dtype in [("f4", "f8"), ("f8", "f4")]:
        X = np.array([[0.1], [0.2]])
        assert CategoricalNB().fit(X.astype(fit_dtype), [0, 1]).predict(X.astype(predict_dtype)).tolist() == [0, 1]
