"""Nothing leaks, and sizes beyond 32 bits work."""

import gc
import itertools
import sys
import threading

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import is_classifier

import mixwell
from support import add_missing_values, make_counts


@pytest.mark.filterwarnings("ignore")
def test_ten_thousand_fits_leak_no_resources():
    X, y = make_counts(60, 9)
    short_fit = {"max_iter": 2, "random_state": 0}
    fits = [
        (mixwell.KMeans(3, **short_fit), X),
        (mixwell.KMeans(3, metric="cosine", **short_fit), sparse.csr_array(X)),
        (mixwell.MiniBatchKMeans(3, **short_fit), X),
        (mixwell.BalancedKMeans(3, n_init=1, **short_fit), X),
        (mixwell.GaussianMixture(2, **short_fit), X.astype(np.float32)),
        (mixwell.GaussianMixture(**short_fit), add_missing_values(X)),
        (mixwell.LinearDiscriminantAnalysis(), X),
        (mixwell.QuadraticDiscriminantAnalysis(), X),
        (mixwell.BernoulliNB(), sparse.csr_array(X)),
        (mixwell.CategoricalNB(), X.astype(str)),
        (mixwell.GaussianNB(), add_missing_values(X)),
    ]

    def measure_usage_after_fits(fit_count):
        for model, rows in itertools.islice(itertools.cycle(fits), fit_count):
            model.fit(rows, y if is_classifier(model) else None).predict(rows)
        del rows  # it may be X
        gc.collect()
        return np.array(
            [psutil.Process().memory_info().rss, sys.getallocatedblocks(), sys.getrefcount(X), threading.active_count()]
        )

    before = measure_usage_after_fits(1000)
    n_bytes, n_objects, n_references, n_threads = measure_usage_after_fits(10_000) - before
    assert n_bytes < 2e6
    assert n_objects < 500  # half of what one object from each fit of one model would add
    assert n_references == 0
    assert n_threads <= 0


def test_fit_handles_more_than_2_to_the_31_elements(tmp_path):
    """The file is sparse, so its zeros use no disk space. Only the last rows, beyond 2**31 bytes, are nonzero."""
    n, d = 2**22 + 100, 512
    X = np.asarray(np.memmap(tmp_path / "rows", np.uint8, "w+", shape=(n, d)))
    X[-100::2], X[-99::2] = 200, 210
    y = np.arange(n) >= n - 100
    clusters = mixwell.KMeans(2, init=np.full((2, d), [[1], [99]])).fit(X)
    assert (clusters.labels_ == y).all()
    assert clusters.inertia_ == pytest.approx(100 * d * 25)
    assert_allclose(mixwell.MultinomialNB().fit(X, y).feature_count_, np.full((2, d), [[0], [20_500]]))
    gaussian = mixwell.GaussianNB().fit(X, y)
    assert_allclose(gaussian.var_[1], 25)
    assert (gaussian.predict(X) == y).all()
