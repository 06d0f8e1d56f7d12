import pickle
from html.parser import HTMLParser

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import mixwell
from mixed_tables import make_frame
from support import add_missing_values, make_blobs, make_blobs_with_outliers

MODELS = [
    mixwell.KMeans(3, random_state=0),
    mixwell.KMeans(3, metric="cosine", random_state=0),
    mixwell.MiniBatchKMeans(3, random_state=0),
    mixwell.GaussianMixture(3, random_state=0),
    mixwell.BayesianGaussianMixture(n_components=3, random_state=0),
    mixwell.GaussianMixtureSearch(n_components=[2, 3], covariance_types="diag", random_state=0),
]


def get_matrix(summary, name):
    """Return a column of `features` as clusters x features."""
    return pd.DataFrame(summary.features).pivot(index="cluster", columns="feature", values=name)


def assert_same_summary(actual, expected):
    for name in ("clusters", "features"):
        pd.testing.assert_frame_equal(pd.DataFrame(getattr(actual, name)), pd.DataFrame(getattr(expected, name)))


def assert_matches_groupby(summary, table, labels):
    groups = table.groupby(labels)
    assert dict(zip(summary.clusters["cluster"], summary.clusters["size"], strict=True)) == groups.size().to_dict()
    assert_allclose(get_matrix(summary, "mean"), groups.mean())
    assert_allclose(get_matrix(summary, "std"), groups.std(ddof=0))
    assert_allclose(get_matrix(summary, "missing"), table.isna().groupby(labels).mean(), atol=1e-12)
    assert_allclose(get_matrix(summary, "z_score"), (groups.mean() - table.mean()) / table.std(ddof=0))
    imputed = table.fillna(table.mean())
    correlations = pd.DataFrame([imputed.corrwith(pd.Series(labels == label)) for label in np.unique(labels)])
    assert_allclose(get_matrix(summary, "correlation"), correlations)
    assert_array_equal(get_matrix(summary, "rank"), correlations.abs().rank(axis=1, ascending=False))


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_summary_matches_groupby_of_predictions(model):
    table = pd.DataFrame(make_blobs(d=4, separation=3)[0] * [1, 1, 1, 1e-3], columns=[*"abcd"])
    assert_matches_groupby(model.fit(table).summary(table), table, model.predict(table))


def test_summary_ignores_missing_values_and_reports_mixture_certainty():
    table = pd.DataFrame(add_missing_values(make_blobs(separation=3)[0]), columns=[*"abc"])
    model = mixwell.GaussianMixture(3, random_state=0).fit(table)
    summary, labels = model.summary(table), model.predict(table)
    assert_matches_groupby(summary, table, labels)
    assert_allclose(summary.clusters["certainty"], pd.Series(model.predict_proba(table).max(1)).groupby(labels).mean())


def test_mostly_missing_column_ranks_below_complete_one(rng):
    labels = np.arange(400) % 2
    table = pd.DataFrame({"complete": rng.normal(4 * labels), "mostly_missing": rng.normal(50 * labels)})
    table.loc[10:, "mostly_missing"] = np.nan
    summary = mixwell.LatentClassMixture(2).fit(table, known_components=labels).summary(table)
    assert get_matrix(summary, "rank")["complete"].tolist() == [1, 1]


def test_summary_of_mixed_table_has_category_frequencies():
    table = make_frame()[0].replace({"pro": "<b>pro"})
    search = mixwell.LatentClassSearch(mixwell.LatentClassMixture(families={"visits": "poisson"}), [3], random_state=0)
    summary, labels = search.fit(table).summary(table), search.predict(table)
    features = pd.DataFrame(summary.features)
    for name in table:
        actual = features[features.feature == name].sort_values(["cluster", "category"])
        observed = table[name].dropna()
        columns = pd.get_dummies(observed) if name in ("plan", "mobile") else observed
        assert_allclose(actual["mean"], np.ravel(columns.groupby(labels[observed.index]).mean().astype(float)))
        assert_allclose(actual.groupby("cluster").missing.max(), table[name].isna().groupby(labels).mean())
    assert "+ plan = <b>pro: " in str(summary)
    assert "plan = &lt;b&gt;pro" in summary._repr_html_()
    assert "\nmobile = True " in str(summary)
    assert "\nmobile = False " not in str(summary)
    for container in (pl.from_pandas(table), dd.from_pandas(table, npartitions=3)):
        assert_same_summary(search.summary(container), summary)
    weights = np.arange(len(table)) % 3
    assert_same_summary(search.summary(table, weights), search.summary(table.loc[table.index.repeat(weights)]))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_balanced_summary_uses_labels_only_for_training_data(metric):
    X, weights = np.random.default_rng(0).lognormal(size=(90, 2)).astype(np.float32), 1 + np.arange(90) % 3
    model = mixwell.BalancedKMeans(3, metric=metric, random_state=0).fit(X, sample_weight=weights)
    assert model.summary(X).clusters["size"].tolist() == [30, 30, 30]
    assert model.summary(X[::-1]).clusters["size"].tolist() == np.bincount(model.predict(X)).tolist() != [30, 30, 30]


def test_noise_is_last_cluster_and_does_not_affect_description_of_others():
    X = make_blobs_with_outliers()
    model = mixwell.GaussianMixture(3, noise=True, random_state=0).fit(X)
    summary, clean = model.summary(X), model.summary(X[:300])
    assert summary.clusters["cluster"].tolist() == [0, 1, 2, -1]
    assert summary.clusters["size"].tolist() == [100, 100, 100, 15]
    for name in ("z_score", "correlation"):
        assert_allclose(get_matrix(summary, name).loc[0:], get_matrix(clean, name).loc[0:])
    assert_allclose(get_matrix(summary, "correlation").loc[-1], np.corrcoef(np.arange(315) >= 300, X.T)[0, 1:])
    assert "3 clusters and noise, 315 rows" in str(summary)
    assert model.summary(X[300:]).clusters["fraction"].tolist() == [0, 0, 0, 1]


def test_kmeans_certainty_and_empty_cluster():
    summary = mixwell.KMeans.from_centers([[0.0, 7], [4, 7], [100, 7]]).summary([[0.0, 7], [1, 7], [4, 7]])
    assert_allclose(summary.clusters["certainty"], [(1 + 2 / 3) / 2, 1, np.nan])
    assert_allclose(get_matrix(summary, "mean"), [[0.5, 7], [4, 7], [np.nan, np.nan]])
    assert_array_equal(get_matrix(summary, "correlation")[1], [0, 0, np.nan])
    assert "nan" not in str(summary) + summary._repr_html_()
    assert mixwell.KMeans(1).fit([[0], [1]]).summary([[5]]).clusters["certainty"] == 1


@pytest.mark.parametrize("model", [MODELS[0], MODELS[3]], ids=lambda model: type(model).__name__)
def test_summary_is_independent_of_storage_weights_and_threads(model):
    X, counts = make_blobs(30_000)[0], np.arange(30_000) % 4
    expected = model.fit(X[:600]).summary(X.repeat(counts, axis=0))
    assert_same_summary(model.summary(X, counts), expected)
    assert_same_summary(model.summary(da.from_array(X, chunks=(7000, 3)), counts), expected)
    if isinstance(model, mixwell.KMeans):
        assert_same_summary(model.summary(sparse.csr_array(X), counts), expected)
    first, second = (model.set_params(n_threads=count).summary(X) for count in (1, 7))
    np.testing.assert_equal([first.clusters, first.features], [second.clusters, second.features])
    assert str(pickle.loads(pickle.dumps(first))) == str(first)


def test_summary_resolves_means_far_from_origin():
    X = make_blobs()[0]
    near, far = (mixwell.KMeans.from_centers(6 * np.eye(3) + offset).summary(X + offset) for offset in (0, 1e9))
    for name in ("std", "z_score", "correlation"):
        assert_allclose(far.features[name], near.features[name], atol=1e-5)
    assert "1,000,000,006.0" in str(far) or "1,000,000,005.9" in str(far)


def test_years_print_without_thousands_separator():
    X = [[1995.0], [2005.0]]
    assert str(mixwell.KMeans.from_centers(X).summary(X)).splitlines()[-3].split()[-3:] == ["2000", "1995", "2005"]


def test_names_stay_text_in_html_and_in_terminal():
    names = ["<script>alert(1)</script>", "a &amp; $b$", "\x1b[2Jc\nd"]
    table = pd.DataFrame(make_blobs()[0], columns=names)
    summary, tags, texts = mixwell.KMeans(3, random_state=0).fit(table).summary(table), set(), []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, attributes: tags.add(tag), texts.append
    parser.feed(summary._repr_html_())
    assert tags == {"div", "p", "br", "table", "thead", "tbody", "tr", "th", "td"}
    assert {*names[:2], r"\x1b[2Jc\nd"} <= {*texts}
    assert str(summary).replace("\n", "").isprintable()
    assert {*summary.features["feature"]} == {*names}


def test_large_summary_prints_only_largest_clusters_and_best_features():
    X = np.random.default_rng(0).normal(size=(2000, 300))
    X[:, 250] *= 50
    summary = mixwell.KMeans(40, random_state=0).fit(X).summary(X)
    assert len(summary.features["mean"]) == 40 * 300
    assert len(str(summary).splitlines()) < 80
    assert all(text in str(summary) for text in ("\nfeature 250 ", "12 largest", "30 of 300"))


@pytest.mark.parametrize("model", [MODELS[0], MODELS[3]], ids=lambda model: type(model).__name__)
def test_summary_rejects_invalid_input(model):
    table = pd.DataFrame(make_blobs(100_000)[0], columns=[*"abc"])
    model.fit(table[:300])
    with pytest.raises(ValueError, match="same order"):
        model.summary(table[[*"bac"]])
    table.iloc[90_000, 1] = np.inf
    with pytest.raises(ValueError, match=r"infinity at row 90,?000.*'b'"):
        model.summary(table)
