"""Each threaded path on a small input. `.ci/sanitize-threads` runs this file under ThreadSanitizer."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier

import mixwell
from mixwell._parallel import executor, ranges
from mixwell._parallel.pool import run_tasks
from mixwell._stats import expectation
from support import add_missing_values, assert_same_state, make_blobs, make_counts, make_initial_parameters

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = make_blobs(1500, 33, 16, separation=2)
COUNTS = make_counts(1500, 16, 3)[0]
SHORT_FIT = {"max_iter": 3, "random_state": 0}


def create_mixture(rows, k, covariance_type="full"):
    return mixwell.GaussianMixture(max_iter=4, **make_initial_parameters(rows, k, covariance_type))


CASES = {
    "full by components": (create_mixture(X, 16), X),
    "full in 4 features": (create_mixture(X[:, :4], 3), X[:, :4]),
    "full in 12 features": (create_mixture(X[:, :12], 3), X[:, :12].astype(np.float32)),
    "full with many factors": (create_mixture(np.tile(X[:200], 2) + np.eye(200, 66), 16), np.tile(X[:200], 2)),
    "tied": (create_mixture(X, 3, "tied"), X),
    "diag": (create_mixture(X, 3, "diag"), np.asfortranarray(X)),
    "missing values": (create_mixture(X[:, :10], 3), add_missing_values(X[:, :10])),
    "default mixture": (mixwell.GaussianMixture(2, **SHORT_FIT), X[:300, :3]),
    "latent classes": (mixwell.LatentClassMixture(2, n_init=3, init_params="random", **SHORT_FIT), COUNTS > 1),
    "k-means": (mixwell.KMeans(40, **SHORT_FIT), X.astype(np.float32)),
    "k-means in 2 features": (mixwell.KMeans(5, **SHORT_FIT), X[:, :2]),
    "sparse k-means": (mixwell.KMeans(5, metric="cosine", **SHORT_FIT), sparse.csr_array(COUNTS)),
    "mini-batch k-means": (mixwell.MiniBatchKMeans(20, **SHORT_FIT), X),
    "LDA": (mixwell.LinearDiscriminantAnalysis(), X),
    "QDA": (mixwell.QuadraticDiscriminantAnalysis(), X),
    "Gaussian naive Bayes": (mixwell.GaussianNB(), add_missing_values(X)),
    "multinomial naive Bayes": (mixwell.MultinomialNB(), sparse.csr_array(COUNTS)),
    "categorical naive Bayes": (mixwell.CategoricalNB(), COUNTS),
}


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr(ranges, "_MIN_THREADED_CYCLES", 1000)
    monkeypatch.setattr(expectation, "_MIN_SHARDED_VALUES", 0)
    monkeypatch.setattr(executor.BlockExecutor, "_count_resident_partials", lambda self, size: 2)
    monkeypatch.setattr(executor, "_MAX_SMALL_PARTIALS_BYTES_PER_THREAD", 0)


@pytest.mark.parametrize("name", CASES)
def test_small_tasks_on_four_threads_match_one_thread(name):
    template, rows = CASES[name]
    labels = Y if is_classifier(template) else None
    serial, parallel = (clone(template).set_params(n_threads=count).fit(rows, labels) for count in (1, 4))
    assert_same_state(serial, parallel)
    assert_array_equal(serial.predict(rows), parallel.predict(rows))


@pytest.mark.parametrize("n_threads", [2, 4])
def test_nested_jobs_of_concurrent_callers_share_workers(n_threads):
    model = create_mixture(X, 16).set_params(n_threads=n_threads).fit(X[:400])
    results = []

    def predict_in_tasks():
        run_tasks(lambda index, job: results.append(model.predict_proba(X[:400])), 3, n_threads)

    with ThreadPoolExecutor(3) as pool:
        for call in [pool.submit(predict_in_tasks) for _ in range(3)]:
            call.result()
    assert_array_equal(results, [model.predict_proba(X[:400])] * 9)
