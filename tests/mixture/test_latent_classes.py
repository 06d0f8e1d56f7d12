"""LatentClassMixture and LatentClassSearch: their iterations, optima and methods."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from mixed_tables import ALL_FAMILIES, N_CATEGORIES, flatten_components, make_frame, make_rows, read_components
from mixwell import LatentClassMixture, LatentClassSearch, NaiveBayes
from mixwell.mixture import likelihood_ratio_test
from reference import latent_classes as reference

FRAME, SEGMENTS = make_frame()
FAMILIES = {"visits": "poisson", "spend": "lognormal"}
BY_INDEX = dict(enumerate(ALL_FAMILIES))


@pytest.fixture(scope="module")
def model():
    return LatentClassMixture(3, FAMILIES, random_state=0).fit(FRAME)


@pytest.mark.parametrize("alpha", [0, 0.7])
def test_iteration_matches_reference(alpha, rng):
    X, labels = make_rows(ALL_FAMILIES, 150, missing_fraction=0.1)
    weights, known = rng.uniform(1, 3, len(X)), np.where(rng.random(len(X)) < 0.2, labels, -1)
    model = LatentClassMixture(3, BY_INDEX, alpha=alpha, init_params="random", n_init=1, max_iter=0, random_state=0)
    model.fit(X, None, weights, known)
    initial = model.weights_.tolist(), read_components(model, ALL_FAMILIES)
    weighted = np.array(reference.run_e_step(X.tolist(), ALL_FAMILIES, *initial, known)[1]).T * weights
    with pytest.warns(ConvergenceWarning):
        model.set_params(tol=0, max_iter=1).fit(X, None, weights, known)
    sizes = [N_CATEGORIES] * X.shape[1]
    expected = [
        reference.estimate_component(X.tolist(), ALL_FAMILIES, sizes, each, weights, alpha) for each in weighted
    ]
    assert_allclose(flatten_components(read_components(model, ALL_FAMILIES)), flatten_components(expected), rtol=1e-9)
    assert_allclose(model.weights_, weighted.sum(axis=1) / weights.sum())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("alpha", [0, "auto", 2])
def test_plain_iterations_increase_objective(alpha):
    X = make_rows(ALL_FAMILIES, 300, missing_fraction=0.1)[0]
    settings = {"init_params": "random", "n_init": 1, "tol": 0, "max_iter": 40, "random_state": 0}
    model = LatentClassMixture(4, BY_INDEX, alpha=alpha, **settings).fit(X)
    assert model.n_iter_ == 40
    assert np.diff(model.history_).min() > -1e-12
    assert (model.history_[-1] == pytest.approx(model.score(X), abs=1e-12)) == (alpha == 0)


def test_known_components_give_naive_bayes():
    X, labels = make_rows(ALL_FAMILIES, 200, missing_fraction=0.1)
    mixture = LatentClassMixture(3, BY_INDEX, alpha=1, random_state=0).fit(X, known_components=labels)
    classifier = NaiveBayes(BY_INDEX, var_smoothing="auto").fit(X, labels)
    assert_allclose(mixture.predict_log_proba(X), classifier.predict_log_proba(X), atol=1e-8)


def test_few_known_components_fix_the_order():
    known = np.where(np.arange(len(FRAME)) < 15, 2 - SEGMENTS, -1)
    labels = LatentClassMixture(3, FAMILIES, random_state=0).fit_predict(FRAME, known_components=known)
    assert np.mean(labels == 2 - SEGMENTS) > 0.98


def test_segments_are_recovered_in_order_of_size(model):
    assert np.mean(model.predict(FRAME) == SEGMENTS) > 0.98
    assert list(model.families_.values()) == ["gaussian", "categorical", "poisson", "categorical", "lognormal"]
    assert model.n_parameters_ == 2 + 3 * (2 + 2 + 1 + 1 + 2)
    assert model.bic(FRAME) == pytest.approx(26 * np.log(600) - 2 * model.score_samples(FRAME).sum())
    assert model.icl(FRAME) == pytest.approx(model.bic(FRAME) - 2 * model.predict_log_proba(FRAME).max(axis=1).sum())


# The best total log-likelihoods of 30 starts of StepMix 3.0.0.
@pytest.mark.parametrize(
    ("path", "dropped", "families", "k", "expected"),
    [
        ("HouseVotes84.csv", ["Class"], None, 5, -2830.4348),
        ("tables/zoo.csv", ["class"], "categorical", 7, -484.0404),
        ("tables/survey.csv", [], None, 4, -3959.6502),
    ],
)
def test_default_fit_reaches_best_of_30_starts(path, dropped, families, k, expected, external_data_directory):
    X = pd.read_csv(external_data_directory / "reference" / path, keep_default_na=False, na_values="NA")
    model = LatentClassMixture(k, families, alpha=0, random_state=0).fit(X := X.drop(columns=dropped))
    assert model.score(X) * len(X) > expected - 1e-3


def test_default_fit_finds_many_separated_components():
    X, labels = make_rows(["bernoulli"] * 30 + ["gaussian"] * 3, 480, k=12)
    model = LatentClassMixture(12, random_state=0).fit(X)
    assert adjusted_rand_score(labels, model.predict(X)) > 0.98


def test_discrete_gaussian_columns_do_not_collapse(rng):
    labels = np.arange(400) % 2
    X = np.column_stack([rng.normal(5 * labels), rng.poisson(0.3, 400), rng.integers(1, 3, 400)])
    model = LatentClassMixture(2, alpha=0, random_state=0).fit(X)
    assert adjusted_rand_score(labels, model.predict(X)) > 0.9
    assert model.var_.min() > 0.15


@pytest.mark.parametrize("k", [2, 3])
def test_mistyped_row_scores_as_anomaly(k, rng):
    X = rng.normal(size=(300, 3)) + 6 * (np.arange(300) % 2)[:, None]
    X[7, 1] = 6000
    assert LatentClassMixture(k, alpha=0, random_state=0).fit(X).score_samples(X).argmin() == 7


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1, 1e9)])
def test_distant_and_tight_clusters_keep_their_variances(scale, offset, rng):
    clusters = [rng.normal(0, 1, 300), rng.normal(1e6, 1e-2, 200)]
    model = LatentClassMixture(2, random_state=0).fit(offset + scale * np.concatenate(clusters)[:, None])
    assert_allclose(model.var_[:, 0], [scale**2 * each.var() for each in clusters], rtol=1e-4)


def test_impossible_row_gets_the_weights():
    model = LatentClassMixture(2, alpha=0, random_state=0).fit(
        [["a", "x"]] * 6 + [["b", "y"]] * 2, known_components=[0] * 6 + [1] * 2
    )
    assert_allclose(model.predict_proba([["a", "y"], ["new", "y"], [None, None]]), [[0.75, 0.25], [0, 1], [0.75, 0.25]])
    assert_allclose(model.score_samples([["a", "y"], [None, None]]), [-np.inf, 0], atol=1e-15)


def test_edits_change_every_method():
    model = LatentClassMixture(3, FAMILIES, random_state=0).fit(FRAME)
    expected = model.predict_proba(FRAME)[:, [1, 0]]
    for name in ("weights_", "theta_", "var_", "rates_", "lognormal_theta_", "lognormal_var_"):
        setattr(model, name, getattr(model, name)[[1, 0]])
    model.feature_log_prob_ = [logs[[1, 0]] for logs in model.feature_log_prob_]
    assert_allclose(model.predict_proba(FRAME), expected / expected.sum(axis=1, keepdims=True), atol=1e-9)
    assert model.partial_fit(FRAME[SEGMENTS < 2]).theta_[:, 0] == pytest.approx([45, 25], abs=1)
    model.var_[0, 0] = 0
    with pytest.raises(ValueError, match="var_ must be finite and positive"):
        model.predict(FRAME)


def test_sample_refits_to_the_model(model):
    rows, labels = model.sample(4000)
    assert list(rows) == list(FRAME)
    refitted = NaiveBayes(FAMILIES).fit(rows, labels)
    for name in ("theta_", "var_", "rates_", "lognormal_theta_", "lognormal_var_"):
        assert_allclose(getattr(refitted, name), getattr(model, name), rtol=0.15)
    assert_allclose(np.exp(refitted.feature_log_prob_[0]), np.exp(model.feature_log_prob_[0]), atol=0.04)


def test_impute_fills_in_conditional_estimates(model):
    imputed, probabilities, is_missing = model.impute(FRAME), model.predict_proba(FRAME), FRAME.isna()
    pd.testing.assert_frame_equal(imputed.mask(is_missing), FRAME)
    assert_allclose(imputed["age"][is_missing["age"]], (probabilities @ model.theta_[:, 0])[is_missing["age"]])
    plans = model.categories_[0][(probabilities @ np.exp(model.feature_log_prob_[0])).argmax(axis=1)]
    assert_array_equal(imputed["plan"][is_missing["plan"]], plans[is_missing["plan"]])
    drawn = model.impute(FRAME, sample_posterior=True, random_state=0)
    assert not drawn.isna().any(axis=None)
    assert (drawn["age"] - imputed["age"])[is_missing["age"]].std() == pytest.approx(4, abs=1.5)


def test_impute_keeps_sparse_pandas_column(model):
    dtypes = {"visits": pd.SparseDtype(float, 0)}
    pd.testing.assert_frame_equal(model.impute(FRAME.astype(dtypes)), model.impute(FRAME).astype(dtypes))


def test_partial_fit_approaches_fit_and_learns_new_categories(model):
    stream = LatentClassMixture(3, FAMILIES, random_state=0)
    for start in range(0, 600, 100):
        stream.partial_fit(FRAME[start : start + 100])
    assert stream.score(FRAME) > model.score(FRAME) - 0.03
    stream.partial_fit(FRAME[SEGMENTS == 2].assign(plan="custom"))
    assert stream.categories_[0].tolist() == ["custom", "free", "pro", "team"]
    assert stream.feature_log_prob_[0][:, 0].argmax() == stream.theta_.argmax()


def test_warm_start_continues_from_the_fit():
    model = LatentClassMixture(3, FAMILIES, random_state=0, warm_start=True).fit(FRAME)
    expected = model.theta_
    assert_allclose(model.fit(FRAME).theta_, expected, rtol=1e-6)
    assert model.n_iter_ < 15


def test_bootstrap_gives_standard_errors_of_separated_segments(model):
    errors, sizes = model.bootstrap(FRAME, 60, random_state=0).standard_errors, 600 * model.weights_
    assert_allclose(errors.weights, np.sqrt(model.weights_ * (1 - model.weights_) / 600), rtol=0.3)
    assert_allclose(errors.theta[:, 0], np.sqrt(model.var_[:, 0] / (0.9 * sizes)), rtol=0.3)
    assert errors.probabilities["plan"].shape == (3, 3)


def test_likelihood_ratio_test_rejects_one_component():
    result = likelihood_ratio_test(LatentClassMixture(1, FAMILIES), FRAME[:100], n_resamples=4, random_state=0)
    assert result.statistic > 5 * result.null_distribution.max() > 0


def test_unused_levels_of_categorical_dtype_do_not_affect_fit(model):
    dtype = pd.CategoricalDtype(["team", "pro", "free", *(f"unused {index}" for index in range(600))])
    fitted = LatentClassMixture(3, FAMILIES, random_state=0).fit(X := FRAME.astype({"plan": dtype}))
    assert fitted.categories_[0].tolist() == ["team", "pro", "free"]
    assert fitted.bic(X) == pytest.approx(model.bic(FRAME))
    assert fitted.partial_fit(X[X["plan"] != "pro"][:20]).score(X) == pytest.approx(model.score(FRAME), abs=0.02)


@pytest.mark.filterwarnings("error")
def test_search_warns_about_undeclared_high_cardinality_column():
    X = FRAME.assign(city=[f"city {index % 200}" for index in range(600)])
    with pytest.warns(UserWarning, match="'city' has 200 categories in 600 rows"):
        LatentClassSearch(n_components=[1]).fit(X)
    LatentClassSearch(LatentClassMixture(families={"city": "categorical"}), [1]).fit(X)


def test_search_selects_three_segments():
    search = LatentClassSearch(LatentClassMixture(families=FAMILIES), range(2, 5), random_state=0).fit(FRAME)
    assert search.best_params_ == {"n_components": 3}
    assert search.best_criterion_ == pytest.approx(search.bic(FRAME))
    assert search.results_["icl"][1] == pytest.approx(search.icl(FRAME))
