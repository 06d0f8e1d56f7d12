"""One estimator, used from several threads or across a fork."""

import copy
import multiprocessing
import os
import pickle
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.datasets import load_iris

import mixwell
from mixwell import plot
from mixwell._base import locks
from mixwell._serialization.registry import MODELS
from support import assert_same_state, make_counts

X, Y = make_counts(90)


@pytest.fixture
def frequent_thread_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("frequent_thread_switches")
@pytest.mark.parametrize("name", [name for name in MODELS if hasattr(MODELS[name], "partial_fit")])
def test_concurrent_partial_fit_equals_sequential(name):
    model = MODELS[name]()
    options = {"classes": [0, 1, 2]} if hasattr(type(model), "classes_") else {}
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    expected = clone(model)
    for _ in range(24):
        expected.partial_fit(X, Y, **options)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: model.partial_fit(X, Y, **options).predict(X), range(24)))
    assert_same_state(model, expected)


class BlockingRows:
    """Converting it blocks until `release` is set, and then raises KeyboardInterrupt."""

    def __init__(self):
        self.entered, self.release = threading.Event(), threading.Event()

    def __array__(self, dtype=None, copy=None):
        with locks.attribute_lock:
            self.entered.set()
            self.release.wait(60)
        raise KeyboardInterrupt


def resume_and_exit(model):
    model.theta_[0] += 1
    os._exit(int(model.partial_fit(X, Y).class_count_.sum() != 2 * len(X)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_locks_are_free_after_fork_copy_and_interrupt():
    model, rows = mixwell.GaussianNB().fit(X, Y), BlockingRows()
    with ThreadPoolExecutor(1) as pool:
        blocked = pool.submit(model.partial_fit, rows, Y)
        assert rows.entered.wait(60)
        child = multiprocessing.get_context("fork").Process(target=resume_and_exit, args=(model,), daemon=True)
        child.start()
        child.join(30)
        copies = [copy.copy(model), pickle.loads(pickle.dumps(model))]
        for each in copies:
            each.partial_fit(X, Y).predict(X)
        is_still_blocked = not blocked.done()
        rows.release.set()
        assert isinstance(blocked.exception(), KeyboardInterrupt)
    assert child.exitcode == 0
    assert is_still_blocked
    assert_same_state(model.partial_fit(X, Y), copies[0])


def test_lock_is_deleted_with_its_estimator():
    key = id(model := mixwell.GaussianNB().partial_fit(X, Y, classes=[0, 1, 2]))
    assert key in locks._instance_locks
    del model
    assert key not in locks._instance_locks


@pytest.mark.usefixtures("frequent_thread_switches")
def test_concurrent_in_place_edits_are_all_applied():
    model = mixwell.KMeans(4, init=X[:4] + np.eye(4, 5)).fit(X)
    expected = np.round(model.cluster_centers_) + 100
    model.cluster_centers_ = expected - 100
    centers = model.cluster_centers_

    def move_center(index):
        for _ in range(100):
            centers[index] += 1
            model.predict(X[:1])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(move_center, range(4)))
    assert not model.transform(expected).diagonal().any()


def test_load_and_plots_do_not_replace_the_warning_filters(tmp_path, monkeypatch):
    """`catch_warnings` is not thread-safe: two overlapping uses can leave the filters changed."""
    frame, labels = load_iris(return_X_y=True, as_frame=True)
    callers, catch_warnings = [], warnings.catch_warnings

    def record_caller(**kwargs):
        callers.append(sys._getframe(1).f_globals["__name__"])
        return catch_warnings(**kwargs)

    classifier, mixture = mixwell.GaussianNB().fit(frame, labels), mixwell.GaussianMixture(2, means_init=frame[::99])
    mixwell.save(mixture.fit(frame), tmp_path / "model")
    with monkeypatch.context() as patch:
        patch.setattr(warnings, "catch_warnings", record_caller)
        mixwell.load(tmp_path / "model")
        assert callers == []
        plot.clusters(mixture, frame, ax=Figure().subplots())
        plot.decision_regions(classifier, frame, ax=Figure().subplots())
    assert [name for name in callers if not name.startswith(("matplotlib", "pandas"))] == []
