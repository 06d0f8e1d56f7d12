import io
import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mixwell
from mixwell import BayesianGaussianMixture, GaussianMixture
from reference.constraints import draw_covariances, measure_violation
from support import CONSTRAINED_MODELS, COVARIANCE_TYPES, MCLUST_MODELS, add_missing_values

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def get_matrices(model):
    covariances = model.covariances_.astype(float)
    return covariances if covariances.ndim == 3 else covariances[:, None] * np.eye(model.n_features_in_)


def create_mixture(name, rng):
    covariances = draw_covariances(name, 3, 3, rng)
    covariances = covariances.diagonal(axis1=1, axis2=2) if name[2] == "I" else covariances
    return GaussianMixture.from_parameters([0.5, 0.3, 0.2], 9 * np.eye(3), covariances, name)


def draw_rows(name, rng, n_rows=600):
    return rng.permutation(create_mixture(name, rng).sample(n_rows, rng)[0])


@pytest.mark.parametrize("table", ["iris", "crabs"])
@pytest.mark.parametrize("name", MCLUST_MODELS)
def test_fit_from_classes_reaches_mclust(name, table, external_data_directory):
    directory = external_data_directory / "reference"
    expected = json.loads((directory / "mclust_values.json").read_text())["em_started_from_the_classes"][table][name]
    X = pd.read_csv(directory / f"tables/{table}.csv")
    labels = pd.factorize(X.pop("class"))[0]
    excesses = []
    for tol in ("auto", 1e-9):
        model = GaussianMixture(labels.max() + 1, covariance_type=name, tol=tol, max_iter=2000, warm_start=True)
        model.fit(X, known_components=labels).fit(X)
        excesses.append(model.score(X) * len(X) - expected["log_likelihood"])
    assert min(excesses) > -0.01
    # Plain EM follows mclust's path, except that mclust's M step for a shared orientation can stop short.
    assert excesses[1] < 0.01 or name[1:] == "VE"
    assert model.n_parameters_ == expected["n_parameters"]


@pytest.mark.parametrize(
    ("name", "alias"), list(zip(COVARIANCE_TYPES, ["VVV", "EEE", "VVI", "VII", "EEI", "EII"], strict=True))
)
def test_mclust_name_is_alias(name, alias, rng):
    X = draw_rows("VEE", rng)
    models = [GaussianMixture(3, covariance_type=each, random_state=0).fit(X) for each in (name, alias)]
    assert_array_equal(*(model.partial_fit(X).covariances_ for model in models))


@pytest.mark.parametrize("name", CONSTRAINED_MODELS)
@pytest.mark.parametrize("settings", [{}, {"prior": "auto"}])
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_iterations_increase_objective_within_constraint(name, settings, missing_fraction, rng):
    X = add_missing_values(draw_rows("EVV", rng, 200), missing_fraction)
    model = GaussianMixture(4, covariance_type=name, tol=0, max_iter=15, init_params="kmeans", random_state=0)
    model.set_params(**settings).fit(X)
    assert np.diff(model.history_).min() > -1e-10
    assert measure_violation(name, get_matrices(model)) < 1e-8


@pytest.mark.parametrize("name", CONSTRAINED_MODELS)
def test_fit_recovers_model_from_every_source(name, rng):
    truth = create_mixture(name, rng)
    X, weights = rng.permutation(truth.sample(1500, rng)[0]), rng.integers(1, 3, 1500)
    repeated = rng.permutation(X.repeat(weights, axis=0))
    weighted, chunked, streamed = (GaussianMixture(3, covariance_type=name, random_state=0) for _ in range(3))
    score = weighted.fit(X, sample_weight=weights).score(repeated)
    assert truth.score(repeated) < score < truth.score(repeated) + 0.03
    assert chunked.fit(da.from_array(repeated, chunks=(1200, 3))).score(repeated) == pytest.approx(score, abs=1e-4)
    for batch in np.array_split(repeated, 6):
        mixwell.save(streamed.partial_fit(batch), file := io.BytesIO())
        streamed = mixwell.load(io.BytesIO(file.getvalue()))
    assert streamed.score(repeated) == pytest.approx(score, abs=0.02)
    assert measure_violation(name, get_matrices(streamed)) < 1e-8


@pytest.mark.parametrize("name", CONSTRAINED_MODELS)
@pytest.mark.parametrize("reg_covar", ["auto", 1e-3])
def test_regularization_keeps_constraint_on_singular_data(name, reg_covar, rng):
    X = draw_rows("VEV", rng, 90)
    for rows in (np.c_[X, np.full(90, 7.0), X[:, 0]], X[:4], X[:3].repeat(9, axis=0)):
        model = GaussianMixture(3, covariance_type=name, reg_covar=reg_covar, max_iter=30, random_state=0).fit(rows)
        assert np.linalg.eigvalsh(get_matrices(model)).min() > 0
        assert np.ptp(np.linalg.slogdet(get_matrices(model))[1]) < 1e-4 or name[0] == "V"
        assert measure_violation(name, get_matrices(model)) < 1e-4 or name[1:] == "VE"  # whose axes may be ambiguous


@pytest.mark.parametrize("name", CONSTRAINED_MODELS)
def test_columns_of_very_different_units_give_finite_fit(name, rng):
    X = draw_rows("VEI", rng) * [1e-8, 1, 1e8]
    model = GaussianMixture(3, covariance_type=name, random_state=0).fit(X)
    nested = GaussianMixture(3, covariance_type="tied_diag", random_state=0).fit(X)
    assert model.score(X) > nested.score(X)


def test_edited_covariances_hold_until_next_fit(rng):
    X = draw_rows("EEV", rng)
    model = GaussianMixture(3, covariance_type="EEV", warm_start=True, random_state=0).fit(X)
    model.covariances_[0] *= 3
    expected = GaussianMixture.from_parameters(model.weights_, model.means_, model.covariances_)
    assert_allclose(model.score_samples(X), expected.score_samples(X))
    assert measure_violation("EEV", model.fit(X).covariances_) < 1e-8


def test_marginal_and_conditional_are_unconstrained(rng):
    model = create_mixture("EVE", rng)
    assert model.marginal([0, 1]).covariance_type == model.condition({0: 1.0}).covariance_type == "full"


def test_from_parameters_rejects_violated_constraint(rng):
    with pytest.raises(ValueError, match="constraint of covariance_type='VEE'"):
        GaussianMixture.from_parameters([0.5, 0.5], np.eye(2), draw_covariances("VVV", 2, 2, rng), "VEE")


def test_variational_mixture_rejects_constrained_type(rng):
    with pytest.raises(ValueError, match="covariance_type"):
        BayesianGaussianMixture(covariance_type="VEV").fit(rng.normal(size=(20, 2)))
