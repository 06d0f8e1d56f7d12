import json
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.covariance import OAS
from sklearn.datasets import load_iris

from mixwell import LinearDiscriminantAnalysis as LDA
from mixwell import QuadraticDiscriminantAnalysis as QDA
from reference import gaussian as reference
from support import make_blobs

each_estimator = pytest.mark.parametrize("estimator_type", [LDA, QDA])


@each_estimator
def test_probabilities_match_reference(estimator_type, instruction_set, rng):
    (X, y), weights = make_blobs(60, separation=2), rng.uniform(0.5, 2, 60)
    weight_sums, means, scatters = reference.compute_component_moments(X.tolist(), weights, np.eye(3)[y].tolist())
    covariances = reference.estimate_covariances(weight_sums, scatters, "tied" if estimator_type is LDA else "full")
    expected = reference.run_e_step(X.tolist(), np.divide(weight_sums, sum(weight_sums)), means, covariances)[1]
    assert_allclose(estimator_type().fit(X, y, weights).predict_proba(X), expected, rtol=1e-10)


@each_estimator
def test_probabilities_match_r_mass_package_on_iris(estimator_type, external_data_directory):
    values, (X, y) = (
        json.loads((external_data_directory / "reference/r_values.json").read_text()),
        load_iris(return_X_y=True),
    )
    expected = values[f"iris_{'lda' if estimator_type is LDA else 'qda'}_mle_posterior"]
    assert_allclose(estimator_type().fit(X, y).predict_proba(X[values["iris_rows_zero_based"]]), expected, rtol=1e-6)


@each_estimator
@pytest.mark.parametrize("shift", [0, 1e9])
def test_decision_surface_equals_log_odds(estimator_type, shift):
    X, y = make_blobs(301, separation=2)
    X = X * (1 + y[:, None]) + shift
    model = estimator_type().fit(X, np.array(["a", "b", "c"])[y])
    surface, logs = model.decision_surface("c", "a"), model.predict_log_proba(X)
    assert_allclose(surface(X), logs[:, 2] - logs[:, 0], atol=1e-5 if shift else 1e-11)
    assert surface.quadratic.any() == (estimator_type is QDA)
    if not shift:
        A, b, c = surface
        assert_allclose(np.einsum("ni,ij,nj->n", X, A, X) + X @ b + c, surface(X), atol=1e-11)
    with pytest.raises(ValueError, match="no class 'z'"):
        model.decision_surface("a", "z")


@pytest.mark.parametrize("solver", ["svd", "lsqr", "eigen"])
def test_lda_fits_classes_with_zero_variance(solver):
    assert LDA(solver).fit([[0], [1], [1]], [0, 1, 1]).predict([[0], [1], [1]]).tolist() == [0, 1, 1]


@each_estimator
def test_singular_classes_predict_their_training_rows(estimator_type, dtype, rng):
    line, few_rows = np.outer(rng.normal(size=20), np.ones(6)) + 9, rng.normal(size=(3, 6)) - 9
    X = np.vstack([rng.normal(size=(50, 6)), line, few_rows, [[30, 0, 0, 0, 0, 0]]]).astype(dtype)
    y = np.repeat([0, 1, 2, 3], [50, 20, 3, 1])
    assert_array_equal(estimator_type().fit(X, y).predict(X), y)
    high_dimensional = rng.normal(size=(8, 40)).astype(dtype)
    assert_array_equal(
        estimator_type().fit(high_dimensional, np.arange(8) % 2).predict(high_dimensional), np.arange(8) % 2
    )


def test_qda_rejects_singular_class_with_numeric_reg_param():
    with pytest.raises(np.linalg.LinAlgError, match="class 1 is not full rank"):
        QDA(reg_param=0).fit([[0], [1], [5], [5]], [0, 0, 1, 1])


def test_lda_allocates_one_scatter_for_all_classes(rng):
    X, y = rng.normal(size=(40_000, 60)), np.arange(40_000) // 2
    tracemalloc.start()
    LDA().fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 60 * 60 * 8 / 4


@each_estimator
def test_automatic_shrinkage_takes_weights(estimator_type, rng):
    (X, y), weights = make_blobs(40, 6), rng.integers(1, 4, 40)
    weighted = estimator_type(shrinkage="auto").fit(X, y, weights)
    repeated = estimator_type(shrinkage="auto").fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(weighted.predict_log_proba(X), repeated.predict_log_proba(X), atol=1e-9)


@each_estimator
@pytest.mark.parametrize("parameters", [{"shrinkage": "auto"}, {"covariance_estimator": OAS()}], ids=str)
def test_partial_fit_rejects_parameters_that_need_all_rows(estimator_type, parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        estimator_type(**parameters).partial_fit(*make_blobs(), classes=[0, 1, 2])


@each_estimator
def test_fit_rejects_model_larger_than_memory(estimator_type):
    with pytest.raises(ValueError, match="GB of memory"):
        estimator_type(store_covariance=True).fit(np.ones((2, 300_000)), [0, 1])


def test_high_dimensional_lda_matches_full_covariance_fit(rng):
    X, y, weights = rng.normal(size=(30, 50)) * np.geomspace(1e-3, 1e3, 50), np.arange(30) % 3, rng.uniform(0.5, 2, 30)
    low_rank, full_rank = (
        LDA().fit(X[:20], y[:20], weights[:20]),
        LDA(store_covariance=True).fit(X[:20], y[:20], weights[:20]),
    )
    assert_allclose(low_rank.decision_function(X), full_rank.decision_function(X), rtol=1e-6)
    assert_allclose(low_rank.transform(X), full_rank.transform(X), rtol=1e-6)
    low_rank.partial_fit(X[20:], y[20:], sample_weight=weights[20:])
    assert_allclose(low_rank.decision_function(X), full_rank.fit(X, y, weights).decision_function(X), rtol=1e-6)
    high_dimensional = rng.normal(size=(6, 300_000))
    assert_array_equal(LDA().fit(high_dimensional, y[:6]).predict(high_dimensional), y[:6])


@pytest.mark.parametrize(("k", "d"), [(40, 60), (60, 40)])
def test_lda_axes_from_gram_matrix_match_svd(k, d, rng):
    y = np.arange(10 * k) % k
    X = rng.normal(size=(len(y), d)) + (rng.normal(size=(k, d)) * np.geomspace(100, 0.1, d))[y]
    from_gram, from_svd = (LDA(tol=tol).fit(X, y) for tol in (1e-4, 1e-6))
    assert_allclose(from_gram.transform(X), from_svd.transform(X), atol=1e-6)
    assert_allclose(from_gram.explained_variance_ratio_, from_svd.explained_variance_ratio_, atol=1e-14)


@pytest.mark.parametrize("noise", [1, 1e-4])
def test_float32_transform_of_few_rows_on_many_axes_is_accurate(noise, rng):
    """With little noise the last two features almost cancel, which float32 arithmetic cannot resolve."""
    y = np.arange(3000) % 150
    X = rng.normal(size=(150, 160))[y] + rng.normal(size=(3000, 160))
    X[:, -1] = X[:, -2] + noise * X[:, -1]
    model = LDA(shrinkage=None).fit(X := X.astype(np.float32), y)
    assert_allclose(model.transform(X[:100]), model.transform(X[:100].astype(np.float64)), atol=3e-5)
