import dask.array as da
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, sparse
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine
from sklearn.metrics import silhouette_samples, silhouette_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import mixwell
from mixed_tables import make_frame
from mixwell import plot
from mixwell.priors import Beta, Dirichlet, Gamma, NormalMean, Pareto
from support import COVARIANCE_TYPES, add_missing_values, make_blobs, make_blobs_with_outliers


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.add_subplot()
    figure.draw_without_rendering()


def get_texts(artists):
    return [artist.get_text() for artist in artists]


def get_points(ax):
    return np.asarray(ax.collections[0].get_offsets())


@pytest.mark.parametrize("d", [1, 2, 5])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, lambda X: da.from_array(X, chunks=1000)])
def test_clusters_samples_and_projects_rows(d, container, ax):
    X = make_blobs(3000, d)[0]
    assert plot.clusters(mixwell.KMeans(3, random_state=0).fit(X), container(X), max_rows=600, ax=ax) is ax
    points, centers = ax.collections
    assert (len(points.get_offsets()), len(centers.get_offsets())) == (600, 3)
    for center, color in zip(centers.get_offsets(), centers.get_facecolors(), strict=True):
        in_cluster = (points.get_facecolors()[:, :3] == color[:3]).all(axis=1)
        assert_allclose(points.get_offsets()[in_cluster].mean(axis=0), center, atol=0.3)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_ellipse_contains_95_percent_of_samples(covariance_type, ax):
    model = mixwell.GaussianMixture(covariance_type=covariance_type).fit(make_blobs(d=4)[0] @ np.tril(np.ones((4, 4))))
    plot.clusters(model, model.sample(4000, 0)[0], ax=ax)
    inside = ax.patches[0].contains_points(ax.transData.transform(ax.collections[0].get_offsets()), radius=0)
    assert inside.mean() == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize("k", [2, 3])
def test_cluster_projection_separates_clusters_in_any_units(k, ax):
    X, y = load_wine(return_X_y=True)
    y, scales, projections = np.minimum(y, k - 1), 10.0 ** np.linspace(-4, 4, 13), []
    for rows in (X, X * scales + 1e3):
        ax.clear()
        plot.clusters(mixwell.GaussianMixture(k).fit(rows, known_components=y), rows, ax=ax)
        projections.append(get_points(ax))
    assert silhouette_score(projections[0][:, : k - 1], y) > 0.6
    assert_allclose(*projections, atol=1e-5)
    assert get_texts(ax.get_legend().get_texts()) == [*"012"[:k]]


@pytest.mark.parametrize(
    "X", [np.ones((20, 4)), np.eye(4)[:1], np.eye(60, 500), 1e150 * np.eye(5), np.outer(range(30), [1, 2, 3])]
)
def test_degenerate_rows_have_finite_projection(X, ax):
    model = mixwell.KMeans.from_centers(X[[0, -1]])
    assert np.isfinite(get_points(plot.clusters(model, X, ax=ax))).all()
    assert len(get_points(ax)) == len(X)


def test_clusters_draws_chosen_features_of_pipeline_input(ax):
    X, y = make_blobs()
    table = pd.DataFrame({"$a{$": 100 * X[:, 0], "b": X[:, 1], "kind": np.array([r"$\no$", "_u", "<v>"])[y]})
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), remainder=StandardScaler())
    pipeline = make_pipeline(encoder, mixwell.KMeansSearch(n_clusters=[2, 3], random_state=0)).fit(table)
    plot.clusters(pipeline, table, ["$a{$", "kind"], ax=ax)
    assert_array_equal(get_points(ax)[:, 0], table["$a{$"])
    assert_array_equal(np.array(get_texts(ax.get_yticklabels()))[get_points(ax)[:, 1].round().astype(int)], table.kind)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("$a{$", "kind")
    points = get_points(plot.clusters(pipeline, table, ax=Figure().subplots()))
    assert silhouette_score(points, pipeline.predict(table)) > 0.7
    labels = get_texts(plot.profiles(pipeline, table, ax=ax.figure.add_subplot()).get_yticklabels())
    assert labels == encoder.get_feature_names_out().tolist()
    for features, message in [("c", "no feature 'c'"), ([0, 1, 2], "Use pairs"), ([], "at least one")]:
        with pytest.raises(ValueError, match=message):
            plot.clusters(pipeline, table, features, ax=ax)


def test_noise_is_gray_and_has_no_center_or_silhouettes(ax):
    X = make_blobs_with_outliers()
    model = mixwell.GaussianMixture(3, noise=True, random_state=0).fit(X)
    points, centers = plot.clusters(model, X, ax=ax).collections
    assert_array_equal(np.ptp(points.get_facecolors()[:, :3], axis=1) == 0, np.arange(315) >= 300)
    assert len(centers.get_offsets()) == len(ax.patches) == 3
    assert len(plot.silhouettes(model, X, ax=Figure().subplots()).patches) == 3
    for panel in (
        ax,
        plot.profiles(model, X, ax=Figure().subplots()),
        plot.pairs(model, X, ax=Figure().subplots())[0, -1],
    ):
        assert get_texts(panel.get_legend().get_texts()) == ["0", "1", "2", "noise"]


def test_balanced_clusters_have_colors_of_labels(ax):
    X = np.random.default_rng(0).lognormal(size=(90, 2))
    pipeline = make_pipeline(StandardScaler(), mixwell.BalancedKMeans(3, random_state=0)).fit(X)
    points, centers = plot.clusters(pipeline, X, max_rows=60, ax=ax).collections
    labels = pipeline[-1].labels_[np.isin(X[:, 0], points.get_offsets()[:, 0])]
    assert_array_equal(points.get_facecolors()[:, :3], centers.get_facecolors()[labels, :3])


def test_pairs_draws_features_that_separate_clusters(ax):
    X = make_blobs(d=7, k=4)[0][:, ::-1] * [1e3, 1e3, 1e3, 1, 1, 1, 1]
    model = mixwell.GaussianMixture(4, covariance_type="diag").fit(X, known_components=np.arange(300) % 4)
    axes = plot.pairs(model, X, ax=ax)
    assert [panel.get_xlabel() for panel in axes[-1]] == [f"feature {index}" for index in (3, 4, 5, 6)]
    assert_array_equal(get_points(axes[2, 0]), X[:, [3, 5]])
    assert_allclose([patch.center for patch in axes[2, 0].patches], model.means_[:, [3, 5]])
    heights, edges, _ = axes[1, 1].patches[-1].get_data()
    assert_allclose(heights / heights.sum(), np.histogram(X[:, 4], edges)[0] / 300)


def test_plots_take_mixed_table_with_missing_values(ax):
    table = make_frame()[0].replace({"pro": r"$\pro$"})
    model = mixwell.LatentClassMixture(3, {"visits": "poisson", "spend": "lognormal"}, random_state=0).fit(table)
    panels = [ax.figure.add_subplot(2, 2, index) for index in (1, 2, 3)]
    assert silhouette_score(get_points(plot.clusters(model, table, ax=panels[0])), model.predict(table)) > 0.6
    assert r"plan = $\pro$" in get_texts(plot.profiles(model, table, ax=panels[1]).get_yticklabels())
    assert len(plot.silhouettes(model, table, ax=panels[2]).patches) == 3
    axes = plot.pairs(model, table, ["plan", "age"], ax=ax)
    assert (
        get_texts(axes[0, 0].get_yticklabels())
        == get_texts(axes[1, 0].get_xticklabels())
        == [r"$\pro$", "free", "team"]
    )
    points = axes[1, 0].collections[0].get_offsets().compressed().reshape(-1, 2)
    assert_array_equal(points[:, 1], table.dropna(subset=["plan", "age"]).age)


def test_mostly_missing_column_does_not_dominate_plots(ax, rng):
    labels = np.arange(400) % 2
    table = pd.DataFrame(rng.normal(labels[:, None], size=(400, 4))).add_prefix("complete_")
    table["mostly_missing"] = np.where(np.arange(400) < 10, rng.normal(50 * labels), np.nan)
    model = mixwell.LatentClassMixture(2).fit(table, known_components=labels)
    coordinates = get_points(plot.clusters(model, table, ax=Figure().subplots()))[:, 0]
    assert abs(np.corrcoef(coordinates, table.iloc[:, :4].sum(axis=1))[0, 1]) > 0.95
    assert [panel.get_xlabel() for panel in plot.pairs(model, table, ax=ax)[-1]] == [*table.columns[:4]]


def test_silhouettes_of_mixed_table_standardize_only_numeric_columns(ax, rng):
    numbers = make_blobs()[0]
    table = pd.DataFrame(numbers, columns=[*"abc"]).assign(city=rng.choice([*"abcdefghijklmnopqrst"], 300))
    model = mixwell.LatentClassMixture(3, random_state=0).fit(table)
    rows = np.hstack([StandardScaler().fit_transform(numbers), pd.get_dummies(table["city"])])
    expected = silhouette_score(rows, model.predict(table))
    assert plot.silhouettes(model, table, ax=ax).lines[0].get_xdata()[0] == pytest.approx(expected)


@pytest.mark.parametrize("values", [[0, 1], ["no", "yes"]])
def test_binary_column_that_is_constant_within_clusters_does_not_collapse_them(values, ax):
    X, labels = make_blobs()
    table = pd.DataFrame(X, columns=[*"abc"]).assign(flag=np.take(values, labels == 0))
    model = mixwell.LatentClassMixture(3).fit(table, known_components=labels)
    coordinates = pd.Series(get_points(plot.clusters(model, table, ax=ax))[:, 0])
    assert coordinates.groupby(labels).std().min() > 0.1 * coordinates.std()


def test_pairs_ranks_high_cardinality_column_last(ax):
    X, labels = make_blobs(d=4, separation=1)
    table = pd.DataFrame(X, columns=[*"abcd"]).assign(city=[f"city {index % 15}" for index in range(len(X))])
    model = mixwell.LatentClassMixture(3).fit(table, known_components=labels)
    assert [panel.get_xlabel() for panel in plot.pairs(model, table, ax=ax)[-1]] == [*"abcd"]


def test_profiles_draws_z_scores_of_cluster_means(ax):
    table = pd.DataFrame(make_blobs(d=40)[0]).add_prefix(r"$\x$")
    model = mixwell.KMeans(3, random_state=0).fit(table)
    names = get_texts(plot.profiles(model, table, ax=ax).get_yticklabels())
    assert (len(names), names[:3]) == (15, table.columns[:3].tolist())
    expected = (table.groupby(model.labels_).mean() - table.mean()) / table.std(ddof=0)
    assert_allclose([line.get_xdata() for line in ax.lines[:3]], expected[names])
    selected = plot.profiles(model, table, [r"$\x$7", 1], ax=Figure().subplots())
    assert_allclose(selected.lines[0].get_xdata(), expected.iloc[0, [7, 1]])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_silhouettes_match_scikit_learn(metric, ax):
    X = make_blobs(separation=3)[0]
    model = mixwell.KMeans(3, metric=metric, random_state=0).fit(X)
    plot.silhouettes(model, X, ax=ax)
    expected = silhouette_samples(X, model.labels_, metric=metric)
    for label in range(3):
        assert_allclose(ax.patches[label].get_data().values[::-1], np.sort(expected[model.labels_ == label]))
    assert ax.lines[0].get_xdata()[0] == pytest.approx(expected.mean())
    with pytest.raises(ValueError, match="at least 2 clusters"):
        plot.silhouettes(model, X[model.labels_ == 0], ax=ax)


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("estimator_type", [mixwell.LinearDiscriminantAnalysis, mixwell.GaussianNB])
def test_regions_agree_with_predictions_of_projected_rows(estimator_type, k, ax):
    X, y = load_wine(return_X_y=True)
    plot.decision_regions(estimator_type().fit(X, np.minimum(y, k - 1)), X, ax=ax)
    markers, (left, right, bottom, top), pixels = (
        ax.collections[-1],
        ax.images[0].get_extent(),
        ax.images[0].get_array(),
    )
    columns, rows = (
        ((markers.get_offsets() - [left, bottom]) / [right - left, top - bottom] * len(pixels)).astype(int).T
    )
    assert_array_equal(pixels[rows, columns], markers.get_facecolors())


def test_density_matches_marginal(ax):
    table = pd.DataFrame(add_missing_values(make_blobs()[0]), columns=["a", "$b", "c"])
    model = mixwell.GaussianMixture(3, random_state=0).fit(table)
    x, total = plot.density(model, table, "$b", ax=ax).lines[-1].get_data()
    assert_allclose(np.log(total), model.marginal(["$b"]).score_samples(pd.DataFrame({"$b": x})))
    assert len(plot.clusters(model, table, ax=ax).collections[0].get_offsets()) == 300


@pytest.mark.parametrize("estimator_type", [mixwell.LinearDiscriminantAnalysis, mixwell.QuadraticDiscriminantAnalysis])
def test_decision_boundary_matches_model_and_labels_are_literal(estimator_type, ax):
    X, y = make_blobs(d=2, k=2, separation=3)
    table, classes = pd.DataFrame(X * (1 + y[:, None]), columns=[r"$\bad{$", "b"]), np.array([r"$\no$", "_hidden"])
    model = estimator_type().fit(table, classes[y])
    plot.decision_regions(model, table, classes[y], ax=ax)
    assert np.abs(model.decision_surface(*classes)(ax.collections[0].get_paths()[0].vertices)).max() < 0.01
    assert [text.get_text() for text in ax.get_legend().get_texts()] == classes.tolist()
    assert ax.get_xlabel() == r"$\bad{$"


def test_history_of_one_iteration_has_integer_ticks(ax):
    model = mixwell.LatentClassMixture(1).fit(make_blobs()[0])
    assert len(model.history_) == 1
    assert all(tick.is_integer() for tick in plot.history(model, ax=ax).get_xticks())


def test_criteria_and_history_match_search_results(ax):
    search = mixwell.GaussianMixtureSearch(
        n_components=[3, 1, 2], covariance_types=["tied", "diag"], random_state=0
    ).fit(make_blobs()[0])
    plot.criteria(search, ax=ax)
    assert min(line.get_ydata().min() for line in ax.lines) == search.best_criterion_
    assert ax.lines[0].get_xdata().tolist() == [1, 2, 3]
    assert_allclose(plot.history(search, ax=ax).lines[-1].get_ydata(), search.best_estimator_.history_)


def test_criteria_is_scaled_to_best_models(ax):
    search = mixwell.GaussianMixtureSearch(covariance_types="diag", n_init=1, random_state=0)
    values = np.sort(search.fit(make_blobs(separation=100)[0]).results_["bic"][~search.results_["degenerate"]])
    bottom, top = plot.criteria(search, ax=ax).get_ylim()
    assert bottom < values[0] < values[3] < top
    assert top - bottom < 0.1 * np.ptp(values)


def test_criteria_of_kmeans_search_has_inertia_curve(ax):
    search = mixwell.KMeansSearch(n_clusters=[4, 1, 2, 3], random_state=0).fit(make_blobs()[0])
    plot.criteria(search, ax=ax)
    for axes, name in zip(ax.figure.axes, ["silhouette", "inertia"], strict=True):
        assert_array_equal(axes.lines[0].get_ydata(), search.results_[name][[1, 2, 3, 0]])
    assert get_texts(ax.get_legend().get_texts()) == ["silhouette", "inertia", "best"]


@pytest.mark.parametrize("prior", [Beta(0.5, 0.5), Gamma(1e-3, 1e-3), NormalMean(0, 1e9), Pareto(0.1, 0.1)])
def test_prior_and_posterior_range_covers_posterior(prior, ax):
    x, heights = plot.prior_and_posterior(prior, prior.update([1, 0, 1, 1] * 5), ax=ax).lines[1].get_data()
    assert integrate.trapezoid(heights, x) == pytest.approx(1, abs=0.05)


def test_unsupported_model_raises_type_error(ax):
    X, y = make_blobs()
    for call in (
        lambda: plot.clusters(mixwell.GaussianNB().fit(X, y), X),
        lambda: plot.pairs(make_pipeline(StandardScaler()), X),
        lambda: plot.profiles(mixwell.GaussianNB(), X),
        lambda: plot.silhouettes(mixwell.GaussianNB(), X),
        lambda: plot.density(mixwell.KMeans(), X),
        lambda: plot.decision_regions(mixwell.KMeans(), X),
        lambda: plot.criteria(mixwell.KMeans()),
        lambda: plot.prior_and_posterior(Dirichlet([1, 1]), Dirichlet([1, 2])),
    ):
        with pytest.raises(TypeError, match="draws"):
            call()
