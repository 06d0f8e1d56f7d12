"""Threads, forks and interruptions."""

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
import zarr
from numpy.testing import assert_array_equal
from scipy import sparse

from mixwell import GaussianMixture, KMeans
from mixwell._parallel.blas import run_matrix_ranges
from mixwell._parallel.pool import run_tasks
from mixwell._parallel.threads import get_default_thread_count
from support import assert_same_state, get_fitted_attributes, make_blobs

parametrize_estimators = pytest.mark.parametrize("estimator_type", [KMeans, GaussianMixture])
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


@pytest.mark.parametrize(
    ("estimator_type", "d", "k", "container"),
    [
        (KMeans, 3, 300, np.asarray),
        (KMeans, 100, 40, np.asarray),
        (KMeans, 20, 9, sparse.csr_array),
        (GaussianMixture, 3, 9, np.asarray),
        (GaussianMixture, 20, 9, np.asarray),
    ],
)
def test_results_are_bitwise_identical_at_any_thread_count(estimator_type, d, k, container, dtype):
    X = container(make_blobs(30_000, d, k, separation=3)[0].astype(dtype))
    serial_fit, *parallel_fits = (
        estimator_type(k, tol=1e-2, random_state=0, n_threads=n_threads).fit(X) for n_threads in (1, 2, 7)
    )
    for parallel_fit in parallel_fits:
        assert_same_state(serial_fit, parallel_fit)
        assert serial_fit.score(X) == parallel_fit.score(X)


@requires_posix
@parametrize_estimators
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_forked_child_starts_new_workers(estimator_type):
    X = make_blobs(100_000)[0]
    parent = estimator_type(3, random_state=0, n_threads=3).fit(X)

    def fit_again():
        assert_same_state(estimator_type(3, random_state=0, n_threads=3).fit(X), parent)
        assert sum(thread.name == "mixwell" for thread in threading.enumerate()) >= 1

    child = multiprocessing.get_context("fork").Process(target=fit_again, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@requires_posix
@parametrize_estimators
@pytest.mark.parametrize("n_threads", [1, 3])
def test_keyboard_interrupt_preserves_previous_fit(estimator_type, n_threads, rng):
    """The interrupted fit would take hours."""
    X_small = make_blobs()[0]
    model = estimator_type(3, random_state=0, n_threads=n_threads).fit(X_small)
    before, settings = get_fitted_attributes(model), model.get_params()
    model.set_params(n_init=10**6, tol=0)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(rng.random((200_000, 20)))
    signal.signal(signal.SIGINT, previous_handler)
    assert_same_state(model, before)
    assert_same_state(model.set_params(**settings).fit(X_small), before)


@parametrize_estimators
def test_concurrent_predict_matches_serial_predict(estimator_type):
    X = make_blobs(80_000, 8, 20)[0]
    model = estimator_type(20, random_state=0, n_threads=3).fit(X)
    batches = [X[start::2] for start in range(32)]
    with ThreadPoolExecutor(8) as pool:
        for batch, labels in zip(batches, pool.map(model.predict, batches), strict=True):
            assert_array_equal(labels, model.predict(batch))


def test_run_tasks_is_concurrent_and_raises_lowest_index_error():
    barrier = threading.Barrier(4, timeout=30)

    def task(index, job):
        barrier.wait()
        time.sleep(0.01 * (4 - index))
        if index:
            raise KeyError(index)

    with pytest.raises(KeyError, match="1"):
        run_tasks(task, 4, 4)


def test_threadpoolctl_limits_default_thread_count():
    default_count = get_default_thread_count()
    with threadpoolctl.threadpool_limits(1):
        assert get_default_thread_count() == 1
    assert get_default_thread_count() == default_count


def test_threadpoolctl_limits_in_two_threads_are_independent(monkeypatch):
    monkeypatch.setattr("mixwell._parallel.threads._count_physical_cores", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:

        def get_thread_counts():
            return [pool.submit(get_default_thread_count).result() for pool in (first, second)]

        first_limit = first.submit(threadpoolctl.threadpool_limits, 2, "mixwell").result()
        second_limit = second.submit(threadpoolctl.threadpool_limits, 3, "mixwell").result()
        assert get_thread_counts() == [2, 3]
        first.submit(first_limit.restore_original_limits).result()
        assert get_thread_counts() == [8, 3]
        second.submit(second_limit.restore_original_limits).result()
        assert get_thread_counts() == [8, 8]


def test_keyboard_interrupt_cancels_nested_tasks_of_workers():
    has_started, outer_jobs, completed = threading.Event(), [], []

    def run_inner_task(index, job):
        has_started.set()
        while not outer_jobs[0].stopped:
            time.sleep(0.001)
        completed.append(index)

    def run_outer_task(index, job):
        outer_jobs.append(job)
        if threading.current_thread() is threading.main_thread():
            has_started.wait(30)
            raise KeyboardInterrupt
        run_tasks(run_inner_task, 100, 1)
        completed.append("partition")

    with pytest.raises(KeyboardInterrupt):
        run_tasks(run_outer_task, 2, 2)
    assert completed == [0]


def test_keyboard_interrupt_does_not_wait_for_a_blocked_read(tmp_path, monkeypatch):
    array = zarr.create_array(tmp_path, data=make_blobs(100_000)[0], chunks=(50_000, 3))
    has_started, may_finish, has_finished = (threading.Event() for _ in range(3))

    def read_rows(self, rows):
        if threading.current_thread() is threading.main_thread():
            has_started.wait(30)
            raise KeyboardInterrupt
        has_started.set()
        may_finish.wait(30)
        has_finished.set()

    model = KMeans(3, n_threads=2).fit(make_blobs()[0])
    monkeypatch.setattr(zarr.Array, "__getitem__", read_rows)
    with pytest.raises(KeyboardInterrupt):
        model.predict(array)
    assert not has_finished.is_set()
    may_finish.set()


@parametrize_estimators
def test_progress_is_shown_only_if_verbose(estimator_type, capsys):
    estimator_type(3).fit(make_blobs()[0])
    assert capsys.readouterr() == ("", "")
    model = estimator_type(3, verbose=1).fit(make_blobs()[0])
    assert f"{model.n_iter_} iterations" in capsys.readouterr().err


def test_random_state_follows_scikit_learn_conventions():
    X = np.random.default_rng(0).random((200, 2))
    legacy = np.random.RandomState(0)
    first, second = (KMeans(9, random_state=legacy).fit(X).labels_ for _ in range(2))
    assert (first != second).any()
    np.random.seed(0)  # noqa: NPY002
    assert_array_equal(KMeans(9).fit(X).labels_, first)


def get_blas_thread_counts():
    return [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]


def test_blas_thread_count_is_restored_after_concurrent_errors():
    before, counts_during_call, barrier = get_blas_thread_counts(), [], threading.Barrier(2)

    def raise_error(start, stop):
        barrier.wait(timeout=30)
        counts_during_call.append(get_blas_thread_counts())
        barrier.wait(timeout=30)
        raise ArithmeticError

    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(run_matrix_ranges, raise_error, 1, 100) for _ in range(2)]
    assert [type(call.exception()) for call in calls] == [ArithmeticError] * 2
    assert counts_during_call == [[1] * len(before)] * 2
    assert get_blas_thread_counts() == before
    with threadpoolctl.threadpool_limits(1):  # a later limit still takes effect
        assert get_blas_thread_counts() == [1] * len(before)


def test_high_dimensional_fit_is_independent_of_blas_threads():
    X, fits = make_blobs(200, d=130, k=4)[0], []
    for limit in (1, 2):
        with threadpoolctl.threadpool_limits(limit, "blas"):
            fits.append(GaussianMixture(4, tol=1, random_state=0).fit(X))
    assert_same_state(*fits)
