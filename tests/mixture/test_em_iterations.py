"""Each iteration of plain, accelerated and stepwise EM, against objectives and updates that are computed here."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from mixwell import BayesianGaussianMixture, GaussianMixture
from mixwell._stats.covariance.types import COVARIANCE_TYPES as TYPES_BY_NAME
from mixwell._stats.gaussians import Gaussians
from mixwell.mixture._extrapolation import extrapolate_parameters
from mixwell.mixture._gaussian_problem import EMProblem
from reference import gaussian as reference
from support import COVARIANCE_TYPES, add_missing_values, make_blobs, make_initial_parameters, to_matrices

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
each_covariance_type = pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)


@pytest.fixture
def iterations(monkeypatch):
    """Every iteration that the driver runs, whether or not it is accepted."""
    recorded, run_iteration = [], EMProblem.run_iteration
    monkeypatch.setattr(EMProblem, "run_iteration", lambda *args: recorded.append(run_iteration(*args)) or recorded[-1])
    return recorded


def compute_log_likelihood(X, parameters):
    """The mean over rows, by SciPy, with each row's missing values marginalized out."""
    means, covariance_type = parameters.gaussians.means, parameters.gaussians.covariance_type
    matrices = to_matrices(covariance_type.to_public(parameters.covariances), covariance_type.name, *means.shape)
    total, is_observed = 0.0, ~np.isnan(X)
    for pattern in np.unique(is_observed[is_observed.any(axis=1)], axis=0):
        rows = X[(is_observed == pattern).all(axis=1)][:, pattern]
        log_densities = [
            np.atleast_1d(stats.multivariate_normal.logpdf(rows, mean[pattern], matrix[pattern][:, pattern]))
            for mean, matrix in zip(means, matrices, strict=True)
        ]
        total += special.logsumexp(log_densities, axis=0, b=parameters.weights[:, None]).sum()
    return total / len(X)


@each_covariance_type
@pytest.mark.parametrize("missing_fraction", [0, 0.15])
def test_every_iteration_of_accelerated_fit_increases_likelihood(covariance_type, missing_fraction, iterations):
    X = add_missing_values(make_blobs(200, 2, separation=1.5)[0], missing_fraction)
    model = GaussianMixture(3, covariance_type=covariance_type, init_params="kmeans", max_iter=25, random_state=0).fit(
        X
    )
    assert len(iterations) > 10
    before, after = np.array(
        [[compute_log_likelihood(X, each) for each in iteration[1:]] for iteration in iterations]
    ).T
    assert_allclose([iteration.objective for iteration in iterations], before, rtol=1e-12)
    assert (after - before).min() > -1e-12
    assert model.score(X) == pytest.approx(before.max(), abs=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_squarem_continues_only_from_extrapolations_that_improve(seed, iterations):
    GaussianMixture(5, random_state=seed).fit(make_blobs(300, 2, separation=1.5)[0])
    objective_by_output = {id(iteration.after): iteration.objective for iteration in iterations}
    parent_objectives = [objective_by_output.get(id(iteration.before)) for iteration in iterations]
    continued = np.array([objective for objective in parent_objectives if objective is not None])
    assert np.diff(continued).min() > -1e-12
    assert len(iterations) - len(continued) > 3  # there were extrapolations


def test_squarem_needs_half_the_passes_of_plain_em(monkeypatch, rng):
    X = np.concatenate([rng.normal(0, 1, 3000), rng.normal(2, 1, 1000)])[:, None]
    settings, passes, e_step = {"n_components": 2, "random_state": 0}, [], EMProblem.e_step
    monkeypatch.setattr(EMProblem, "e_step", lambda *args: passes.append(None) or e_step(*args))
    accelerated = GaussianMixture(**settings).fit(X)
    plain = GaussianMixture(**settings, tol=0, max_iter=2 * len(passes)).fit(X)
    assert accelerated.score(X) > plain.score(X)


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_extrapolation_finds_limit_of_linear_convergence(covariance_type, rng):
    """With errors that shrink by a constant rate, SQUAREM's step length is 1 / (1 - rate), and is exact."""
    limit, error = rng.normal(size=(2, 2, 3))

    def create_iterate(scale):
        diagonals = np.exp(limit + scale * error)
        factors = diagonals[:, :, None] * np.eye(3) if covariance_type == "full" else diagonals
        return Gaussians(TYPES_BY_NAME[covariance_type], scale * error[:, 0], limit - scale * error, factors)

    step_length, actual = extrapolate_parameters(*map(create_iterate, [1, 0.9, 0.81]), max_step_length=64)
    assert step_length == pytest.approx(10)
    for name in ("log_weights", "means", "precisions_cholesky"):
        assert_allclose(getattr(actual, name), getattr(create_iterate(0), name), atol=1e-10)


@pytest.mark.parametrize("d", [3, 90])
def test_extrapolation_finds_limit_of_off_diagonal_entries(d, rng):
    limit, error = np.triu(rng.normal(size=(2, 5, d, d)), 1)
    limit += np.diag(rng.uniform(0.5, 2, d))
    iterates = [
        Gaussians(TYPES_BY_NAME["full"], np.zeros(5), np.zeros((5, d)), limit + scale * error)
        for scale in (1, 0.75, 0.5625)
    ]
    step_length, actual = extrapolate_parameters(*iterates, max_step_length=64, n_threads=3)
    assert step_length == pytest.approx(4)
    assert_allclose(actual.precisions_cholesky, limit, atol=1e-10)


@pytest.mark.parametrize("covariance_type", ["full", "diag", "spherical"])
@pytest.mark.parametrize("prior_type", ["dirichlet_process", "dirichlet_distribution"])
def test_every_variational_iteration_increases_lower_bound(covariance_type, prior_type):
    """A number for tol gives plain iterations, all of which are in history_."""
    settings = {"covariance_type": covariance_type, "weight_concentration_prior_type": prior_type}
    model = BayesianGaussianMixture(n_components=5, tol=0, max_iter=150, random_state=0, **settings)
    assert np.diff(model.fit(make_blobs(separation=2)[0]).history_).min() > -1e-9


@each_covariance_type
def test_partial_fit_matches_reference_on_decayed_rows(covariance_type):
    """Stepwise EM is an M step on all rows so far, with their original responsibilities and decayed weights."""
    X = make_blobs(240, separation=2)[0]
    initial = make_initial_parameters(X, 3, covariance_type)
    model, row_weights, responsibilities = GaussianMixture(**initial), np.empty(0), []
    expected = [1 / 3] * 3, initial["means_init"].tolist(), [np.eye(3).tolist()] * 3
    for batch in np.split(X, [120, 200, 210]):
        if n_seen := len(row_weights):
            n_parameters = model.aic(X) / 2 + len(X) * model.score(X)
            row_weights *= n_parameters * (n_seen / n_parameters) ** 0.6 / row_weights.sum()
        row_weights = np.append(row_weights, np.ones(len(batch)))
        responsibilities += reference.run_e_step(batch.tolist(), *expected)[1]
        rows = X[: len(row_weights)].tolist()
        weight_sums, means, scatters = reference.compute_component_moments(rows, row_weights.tolist(), responsibilities)
        covariances = reference.estimate_covariances(weight_sums, scatters, covariance_type)
        expected = [weight_sum / sum(weight_sums) for weight_sum in weight_sums], means, covariances
        model.partial_fit(batch)
        actual = model.weights_, model.means_, to_matrices(model.covariances_, covariance_type, 3, 3)
        for actual_value, expected_value in zip(actual, expected, strict=True):
            assert_allclose(actual_value, expected_value, atol=1e-10)
