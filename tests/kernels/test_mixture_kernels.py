import numpy as np
import pytest
from numpy.testing import assert_allclose

from mixwell import GaussianMixture
from mixwell._kernels import CompiledProblem, CompiledRun, Rows, advance_runs, constrain_covariances
from reference.constraints import compute_deviance, draw_covariances, measure_violation, perturb_covariances
from support import MCLUST_MODELS, make_blobs


@pytest.mark.parametrize("model", MCLUST_MODELS)
def test_constrained_covariances_maximize_likelihood(model, instruction_set, rng):
    for k, d in [(1, 3), (2, 1), (3, 2), (4, 5), (3, 8), (2, 17)]:
        weights, samples = rng.uniform(1, 5, k), rng.normal(size=(k, 20 * d, d))
        roots = np.linalg.cholesky(draw_covariances(model, k, d, rng))
        covariances = roots @ samples.mT @ samples @ roots.mT / (20 * d)
        covariances = (covariances + covariances.mT) / 2
        axes = np.tile(np.eye(d), (k, 1, 1)) if model[1:] == "EV" else None
        axes = np.linalg.eigh(covariances[:1])[1].mT.copy() if model[1:] == "VE" else axes
        estimates = (covariances.diagonal(axis1=1, axis2=2) if model[2] == "I" else covariances).copy()
        constrain_covariances(model, weights, estimates, axes, 1000)
        estimates = estimates[:, None] * np.eye(d) if model[2] == "I" else estimates
        assert measure_violation(model, estimates) < 1e-9
        deviance = compute_deviance(estimates, covariances, weights)
        for _ in range(3):
            nearby = perturb_covariances(model, estimates, 1e-5, rng)
            assert compute_deviance(nearby, covariances, weights) > deviance - 1e-12


def create_run(X, labels, model, weights=None, known=None):
    d, groups = X.shape[1], [X[labels == label] for label in range(labels.max() + 1)]
    rows = Rows.from_array(X).slice_rows(0, len(X), weights)
    problem = CompiledProblem(rows, known, np.zeros(d), np.full(d, 1e-6), np.full(d, 1e-20), 6, d + 1)
    means = np.array([group.mean(axis=0) for group in groups])
    covariances = np.array([np.cov(group.T, bias=True).reshape(d, d) for group in groups])
    return CompiledRun(problem, model, np.bincount(labels).astype(float), means, covariances)


@pytest.mark.parametrize("model", MCLUST_MODELS)
def test_compiled_run_reaches_optimum_of_estimator(model, instruction_set, rng):
    for d in (1, 3, 10):
        (X, labels), weights = make_blobs(d=d, separation=3), rng.uniform(0.5, 2, 300)
        known = np.where(np.arange(300) < 100, labels, -1).astype(np.int32)
        run = create_run(X, labels, model, weights, known)
        advance_runs([run], [1e-7], 1000)
        expected = GaussianMixture(3, covariance_type=model, init_params="kmeans", random_state=0)
        expected.fit(X, sample_weight=weights, known_components=known)
        assert run.is_converged
        assert run.log_likelihood == pytest.approx(expected.history_[-1] * weights.sum(), abs=0.01)
        assert_allclose(run.get_statistics()[1], expected.means_, atol=0.01)


def test_compiled_run_names_collapsed_column(rng):
    labels = np.arange(200) % 2
    run = create_run(np.c_[rng.normal(size=200), labels], np.where(np.arange(200) < 10, 0, labels), "VVV")
    advance_runs([run], [0.01], 100)
    assert (run.is_degenerate, run.collapsed_column, run.log_likelihood) == (True, 1, -np.inf)
