import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture as sklearn_mixture
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

from mixwell import GaussianMixture
from mixwell._stats import moments
from reference import gaussian as reference
from support import (
    COVARIANCE_TYPES,
    assert_same_state,
    invert_covariances,
    is_same_partition,
    make_blobs,
    make_initial_parameters,
    make_random_covariances,
    seeds,
    to_matrices,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
each_covariance_type = pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
INIT_PARAMS = ["kmeans", "k-means++", "random", "random_from_data", "identity"]


def make_random_initialization(X, covariance_type, k, rng):
    precisions = invert_covariances(make_random_covariances(rng, covariance_type, k, X.shape[1]), covariance_type)
    return {
        "covariance_type": covariance_type,
        "weights_init": rng.dirichlet([9] * k),
        "means_init": X[:k],
        "precisions_init": precisions,
    }


def get_covariance_matrices(model):
    return to_matrices(model.covariances_, model.covariance_type, *model.means_.shape)


@each_covariance_type
@pytest.mark.parametrize("d", [1, 4, 11])
def test_one_iteration_matches_reference(instruction_set, covariance_type, d, rng):
    X, weights = make_blobs(90, d, separation=1.5)[0], rng.uniform(0, 2, 90)
    initialization = make_random_initialization(X, covariance_type, 3, rng)
    model = GaussianMixture(3, max_iter=1, **initialization).fit(X, sample_weight=weights)
    covariances = to_matrices(
        invert_covariances(initialization["precisions_init"], covariance_type), covariance_type, 3, d
    ).tolist()
    expected = reference.run_em_iteration(
        X.tolist(),
        weights.tolist(),
        initialization["weights_init"].tolist(),
        X[:3].tolist(),
        covariances,
        covariance_type,
    )
    for actual, expected_value in zip(
        (model.weights_, model.means_, get_covariance_matrices(model)), expected, strict=True
    ):
        assert_allclose(actual, expected_value, atol=1e-12)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES[:4])
@pytest.mark.parametrize("d", [2, 20])
def test_fit_matches_scikit_learn_from_same_initialization(covariance_type, d, dtype, rng):
    X = make_blobs(3000, d, separation=3)[0].astype(dtype)
    settings = make_random_initialization(X, covariance_type, 3, rng) | {"tol": 1e-3, "reg_covar": 1e-2}
    model, sklearn_model = (
        GaussianMixture(3, **settings).fit(X),
        sklearn_mixture.GaussianMixture(3, **settings).fit(X.astype(float)),
    )
    tolerance = {"rtol": 0, "atol": 2e-4 if dtype == np.float32 else 1e-10}
    assert (model.n_iter_, model.converged_) == (sklearn_model.n_iter_, sklearn_model.converged_)
    for name in ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"):
        assert_allclose(getattr(model, name), getattr(sklearn_model, name).astype(dtype), strict=True, **tolerance)
    assert_allclose([*model.lower_bounds_[1:], model.score(X)], model.history_, **tolerance)
    assert model.lower_bound_ == pytest.approx(sklearn_model.lower_bound_, abs=tolerance["atol"])
    assert_array_equal(model.predict(X), sklearn_model.predict(X), strict=True)
    for method in ("predict_proba", "score_samples", "score"):
        assert_allclose(getattr(model, method)(X), getattr(sklearn_model, method)(X.astype(float)), **tolerance)
    assert_allclose([model.aic(X), model.bic(X)], [sklearn_model.aic(X), sklearn_model.bic(X)], rtol=tolerance["atol"])


@each_covariance_type
def test_fit_matches_mclust_on_iris(covariance_type, external_data_directory):
    values = json.loads((external_data_directory / "reference" / "r_values.json").read_text())
    expected, (X, species) = (
        values["iris_em_started_from_species_means_and_covariances"][covariance_type],
        load_iris(return_X_y=True),
    )
    weight_sums, means, scatters = reference.compute_component_moments(
        X.tolist(), [1] * 150, np.eye(3)[species].tolist()
    )
    initialization = np.array(reference.estimate_covariances(weight_sums, scatters, covariance_type))
    initialization = {"diag": initialization.diagonal(axis1=1, axis2=2), "spherical": initialization[:, 0, 0]}.get(
        covariance_type.removeprefix("tied_"), initialization
    )
    precisions = invert_covariances(
        initialization[0] if covariance_type.startswith("tied") else initialization, covariance_type
    )
    settings = {"weights_init": [1 / 3] * 3, "means_init": means, "precisions_init": precisions}
    model = GaussianMixture(3, covariance_type=covariance_type, tol=1e-12, max_iter=5000, **settings).fit(X)
    assert 150 * model.score(X) == pytest.approx(expected["log_likelihood"], abs=1e-5)
    assert model.aic(X) / 2 + 150 * model.score(X) == pytest.approx(expected["n_parameters"])
    assert_allclose(model.weights_, expected["weights"], atol=1e-4)


@each_covariance_type
@given(
    seed=seeds,
    d=st.sampled_from([1, 3, 10]),
    k=st.integers(1, 6),
    init=st.sampled_from(INIT_PARAMS),
    rounded=st.booleans(),
)
def test_plain_em_never_decreases_likelihood(covariance_type, seed, d, k, init, rounded):
    """Rounded rows repeat, so components collapse onto the floor."""
    X = make_blobs(80, d, seed=seed, separation=2)[0]
    X = X.round() if rounded else X
    model = GaussianMixture(
        k, covariance_type=covariance_type, init_params=init, tol=0, max_iter=30, random_state=seed
    ).fit(X)
    assert np.diff(model.history_).min() > -1e-9


@each_covariance_type
def test_integer_weights_equal_repeated_rows(covariance_type, rng):
    X, counts = make_blobs(120, 10, separation=2)[0], rng.integers(0, 4, 120)
    initialization = make_random_initialization(X.copy(), covariance_type, 3, rng) | {"tol": 0, "max_iter": 8}
    X[counts == 0] += 1e8
    weighted = GaussianMixture(3, **initialization).fit(X, sample_weight=counts)
    repeated = GaussianMixture(3, **initialization).fit(X.repeat(counts, axis=0))
    assert_allclose(weighted.covariances_, repeated.covariances_, atol=1e-11)
    assert_allclose(weighted.history_, repeated.history_)
    assert weighted.icl(X, sample_weight=counts) == pytest.approx(repeated.icl(X.repeat(counts, axis=0)))


@each_covariance_type
@pytest.mark.parametrize("d", [3, 12])
@pytest.mark.parametrize(
    ("kind", "shift", "factor"),
    [
        ("f8", 1e9, 1),
        ("f4", 1e4, 1),
        ("f4", 0, 1e-6),
        ("f4", 0, 1e6),
        ("f4", 0, 1e-15),
        ("f8", 0, 1e-6),
        ("f8", 0, 1e100),
    ],
)
def test_fit_is_invariant_to_scale_and_offset(covariance_type, d, kind, shift, factor):
    X = make_blobs(600, d)[0]
    transformed = (X * factor + shift).astype(kind)
    plain, model = (
        GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(rows) for rows in (X, transformed)
    )
    tolerance = 1e-5 if kind == "f8" else 5e-3 if shift else 1e-4
    assert_allclose(model.predict_proba(transformed), plain.predict_proba(X), atol=tolerance)
    assert_allclose(model.covariances_.astype(float) / factor**2, plain.covariances_, atol=tolerance)


@each_covariance_type
@pytest.mark.parametrize("d", [1, 12])
@pytest.mark.parametrize("init", ["kmeans", "k-means++", "explicit"])
def test_distant_clusters_have_accurate_variances(covariance_type, d, dtype, init, rng):
    X = (rng.normal(size=(4000, d)) + 1e6 * (np.arange(4000) % 2)[:, None]).astype(dtype)
    initialization = {"init_params": init}
    if init == "explicit":
        initial_covariances = make_random_covariances(rng, covariance_type, 2, d) * 1e11
        initialization = {
            "means_init": np.outer([4e5, 6e5], np.ones(d)),
            "precisions_init": invert_covariances(initial_covariances, covariance_type),
            "init_params": "random",
        }
    model = GaussianMixture(
        2, covariance_type=covariance_type, tol=1e-9, max_iter=500, random_state=0, **initialization
    ).fit(X)
    assert_allclose(get_covariance_matrices(model).diagonal(axis1=1, axis2=2), 1, atol=0.12)


def test_float32_variances_do_not_cancel():
    X = np.array([[9999], [0]], np.float32)
    assert_allclose(GaussianMixture(2, covariance_type="spherical", reg_covar=0.1).fit(X).covariances_, 0.1, rtol=1e-6)


def test_predict_proba_is_normalized_for_distant_rows(dtype):
    model = GaussianMixture(3, random_state=0).fit(make_blobs()[0].astype(dtype))
    far = np.array([[1e6, 0, 0], [-1e6, 1e6, 3], [1e30, 1, 1]], dtype)
    assert_allclose(model.predict_proba(far).sum(axis=1), 1, rtol=1e-6)
    assert_array_equal(model.predict_proba(far).argmax(axis=1), model.predict(far))


@each_covariance_type
@pytest.mark.parametrize("init", INIT_PARAMS)
@pytest.mark.parametrize(
    "degeneracy",
    ["duplicates", "identical rows", "constant", "equal columns", "high-dimensional", "binary", "outlier", "underflow"],
)
def test_fit_handles_degenerate_data(covariance_type, init, degeneracy, dtype, rng):
    X = rng.normal(size=(6, 40) if degeneracy == "high-dimensional" else (200, 3))
    if degeneracy in ("duplicates", "identical rows"):
        X = X[np.arange(200) % (3 if degeneracy == "duplicates" else 1)]
    elif degeneracy == "equal columns":
        X[:, 0] = X[:, 1] = 1e8 * X[:, 1]
    elif degeneracy == "underflow":  # as in some sentence embeddings
        X[:, 2] *= 1e-33
    elif degeneracy == "outlier":
        X[0] *= 1e9
    elif degeneracy != "high-dimensional":
        X[:, 1] = 0.1 if degeneracy == "constant" else X[:, 1] > 0
    model = GaussianMixture(4, covariance_type=covariance_type, init_params=init, random_state=0).fit(X.astype(dtype))
    assert np.isfinite(np.linalg.cholesky(get_covariance_matrices(model))).all()
    assert np.isfinite(model.score_samples(X.astype(dtype))).all()
    assert model.weights_.sum() == pytest.approx(1)
    assert model.score(X.astype(dtype)) == pytest.approx(model.history_[-1], rel=1e-3)


@each_covariance_type
def test_fit_handles_empty_component(covariance_type):
    X = make_blobs(k=1)[0]
    model = GaussianMixture(
        2, covariance_type=covariance_type, means_init=[[6, 0, 0], [1e4, 0, 0]], tol=1e-3, random_state=0
    ).fit(X)
    assert_array_equal(model.weights_, [1, 0])
    assert model.score(X) == pytest.approx(GaussianMixture(covariance_type=covariance_type).fit(X).score(X))


def test_fit_reports_insufficient_reg_covar():
    with pytest.raises(ValueError, match=r"ill-defined empirical covariance .* reg_covar=0"):
        GaussianMixture(reg_covar=0).fit(np.ones((5, 2)))


def test_all_attributes_come_from_best_run(rng):
    X, settings = rng.normal(size=(300, 2)), {"init_params": "random_from_data", "tol": 1e-3, "max_iter": 12}
    model = GaussianMixture(5, n_init=5, random_state=np.random.default_rng(3), **settings)
    labels, shared = model.fit_predict(X), np.random.default_rng(3)
    singles = [GaussianMixture(5, random_state=shared, **settings).fit(X) for _ in range(5)]
    assert len({single.lower_bound_ for single in singles}) == 5
    assert_same_state(model, max(singles, key=lambda single: single.lower_bound_))
    assert_array_equal(labels, model.predict(X))


def test_identity_initialization_uses_distinct_rows():
    X = make_blobs(4)[0].repeat([500, 1, 1, 1], axis=0)
    initialization = GaussianMixture(3, init_params="identity", max_iter=0, random_state=0).fit(X)
    assert len({tuple(mean) for mean in initialization.means_} & set(map(tuple, X))) == 3
    assert_array_equal(initialization.covariances_, [np.eye(3)] * 3)
    assert_allclose(initialization.weights_, 1 / 3)
    assert (initialization.n_iter_, initialization.converged_) == (0, False)


def test_warm_start_resumes_unconverged_fit():
    X, settings = make_blobs(separation=2)[0], {"tol": 0, "random_state": 0}
    with pytest.warns(ConvergenceWarning, match="max_iter=6"):
        uninterrupted = GaussianMixture(3, max_iter=6, **settings).fit(X)
    resumed = GaussianMixture(3, max_iter=3, warm_start=True, **settings).fit(X).fit(X)
    assert_allclose(resumed.covariances_, uninterrupted.covariances_)
    with pytest.raises(ValueError, match="got n_components=4, expected 3"):
        resumed.set_params(n_components=4).fit(X)


@each_covariance_type
def test_from_parameters_scores_and_samples(covariance_type, rng):
    weights, means, covariances = (
        [0.3, 0.7],
        [[0, 0, 0], [4, 1, 0]],
        make_random_covariances(rng, covariance_type, 2, 3),
    )
    model, matrices = (
        GaussianMixture.from_parameters(weights, means, covariances, covariance_type),
        to_matrices(covariances, covariance_type, 2, 3),
    )
    X, labels = model.sample(60_000, random_state=0)
    for c in range(2):
        assert np.mean(labels == c) == pytest.approx(weights[c], abs=0.01)
        assert_allclose(X[labels == c].mean(axis=0), means[c], atol=0.05)
        assert_allclose(np.cov(X[labels == c].T), matrices[c], atol=0.08)
    assert_array_equal(model.sample(60_000, random_state=0)[0], X)
    densities, responsibilities = reference.run_e_step(X[::600].tolist(), weights, means, matrices.tolist())
    assert_allclose(model.score_samples(X[::600]), densities)
    assert model.icl(X[::600]) == pytest.approx(
        model.bic(X[::600]) - 2 * np.log(np.max(responsibilities, axis=1)).sum()
    )


@each_covariance_type
def test_sample_from_single_component(covariance_type, rng):
    assert GaussianMixture(covariance_type=covariance_type).fit(rng.normal(size=(10, 2))).sample(3)[0].shape == (3, 2)


def test_fit_rejects_model_larger_than_memory():
    with pytest.raises(ValueError, match=r'100,000 features would need about [\d,.]+ GB.*"diag"'):
        GaussianMixture(2).fit(np.zeros((3, 100_000), np.float32))


def test_memory_does_not_grow_with_rows(rng):
    X = np.asfortranarray(rng.integers(0, 255, (2_000_000, 4), np.uint8))
    model = GaussianMixture(8, max_iter=2, n_threads=2, **make_random_initialization(X, "full", 8, rng))
    tracemalloc.start()
    model.fit(X).score(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000


def test_fit_recovers_separated_clusters():
    X, truth = make_blobs(separation=12)
    assert is_same_partition(GaussianMixture(3, random_state=0).fit_predict(X), truth)


def test_underflowing_column_needs_no_extra_pass(monkeypatch):
    """Embeddings have such columns."""
    X, passes, sum_partition = make_blobs(separation=3)[0].astype(np.float32), [], moments._sum_partition
    X[:, 2] *= 1e-33
    monkeypatch.setattr(moments, "_sum_partition", lambda *args: passes.append(args) or sum_partition(*args))
    GaussianMixture(**make_initial_parameters(X, 3, "diag"), tol=1e9).fit(X)
    assert len(passes) == 2
