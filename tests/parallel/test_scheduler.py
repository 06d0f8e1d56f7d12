"""The division of passes among threads, and the pool that runs them."""

import operator
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from mixwell import GaussianMixture, QuadraticDiscriminantAnalysis
from mixwell._data.conversion import convert_dense
from mixwell._data.disk_source import DiskSource
from mixwell._kernels import Rows, drain_partials, set_job_recorder
from mixwell._parallel import executor
from mixwell._parallel.pool import resolve_thread_count, run_tasks
from mixwell._stats import expectation
from mixwell._stats.covariance.types import COVARIANCE_TYPES
from mixwell._stats.gaussians import Gaussians
from support import add_missing_values, assert_same_state, make_blobs, make_initial_parameters

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def small_partials(monkeypatch):
    """Only two partial results are held on one thread, as for statistics of many megabytes."""
    monkeypatch.setattr(executor.BlockExecutor, "_count_resident_partials", lambda self, size: 2)
    monkeypatch.setattr(executor, "_MAX_SMALL_PARTIALS_BYTES_PER_THREAD", 0)


def count_tasks_by_job(call):
    task_counts = []

    def record_job(run_task, n_tasks, n_threads, needs_gil):
        task_counts.append(n_tasks)
        for index in range(n_tasks):
            run_task(index)

    set_job_recorder(record_job)
    try:
        call()
    finally:
        set_job_recorder(None)
    return task_counts


def fit_mixture(X, initial, n_threads, sample_weight=None):
    model = GaussianMixture(tol=0, max_iter=2, n_threads=n_threads, **initial)
    return model.fit(X, sample_weight=sample_weight)


@pytest.mark.parametrize("order", ["C", "F"])
def test_em_by_components_matches_fused_em_at_any_thread_count(dtype, order, monkeypatch, rng):
    X, weights = np.asarray(make_blobs(3000, 33, 16, separation=1)[0], dtype, order=order), rng.random(3000)
    initial = make_initial_parameters(X, 16)
    fused = fit_mixture(X, initial, 1, weights)
    monkeypatch.setattr(expectation, "_MIN_SHARDED_VALUES", 0)
    monkeypatch.setattr(expectation, "_MAX_ROW_WEIGHTS", 0)  # three batches
    serial, parallel = (fit_mixture(X, initial, n_threads, weights) for n_threads in (1, 5))
    assert_same_state(serial, parallel)
    assert_allclose(serial.covariances_, fused.covariances_, atol=1e4 * np.finfo(dtype).eps)
    assert_allclose(serial.lower_bound_, fused.lower_bound_, rtol=100 * np.finfo(dtype).eps)


def test_em_with_large_statistics_has_tasks_for_many_threads():
    X = make_blobs(4096, 128, 64)[0]
    initial = make_initial_parameters(X, 64)
    assert_same_state(fit_mixture(X, initial, 1), fit_mixture(X, initial, 5))
    assert count_tasks_by_job(partial(fit_mixture, X, initial, 32)).count(64) >= 4  # two phases of two iterations


@pytest.mark.usefixtures("small_partials")
def test_rounds_of_partial_results_are_independent_of_thread_count():
    X = make_blobs(20_000, 12, 4)[0]
    initial, X = make_initial_parameters(X, 4), add_missing_values(X)
    serial, *parallel_fits = (fit_mixture(X, initial, n_threads) for n_threads in (1, 3, 40))
    for parallel in parallel_fits:
        assert_same_state(serial, parallel)


@pytest.mark.usefixtures("small_partials")
def test_class_shards_are_independent_of_thread_count():
    X, y = make_blobs(20_000, 40, 70)
    serial, *parallel_fits = (QuadraticDiscriminantAnalysis(n_threads=count).fit(X, y) for count in (1, 3, 16))
    for parallel in parallel_fits:
        assert_same_state(serial, parallel)
    assert count_tasks_by_job(partial(QuadraticDiscriminantAnalysis(n_threads=16).fit, X, y))[0] >= 8


@pytest.mark.usefixtures("small_partials")
@pytest.mark.parametrize("n_threads", [1, 3])
def test_concurrent_reductions_share_one_executor(n_threads):
    shared = executor.BlockExecutor(convert_dense(np.ones((5000, 1)), n_threads=n_threads), 1e4)

    def sum_rows(factor):
        def accumulate(block, sums):
            if factor == 0 and block is shared.blocks[-1]:
                raise ArithmeticError
            sums += (factor or 1) * len(block.read())

        return shared.reduce(accumulate, np.ones((3, 700)), 1)

    with pytest.raises(ArithmeticError):
        sum_rows(0)
    with ThreadPoolExecutor(4) as pool:
        for factor, total in enumerate(pool.map(sum_rows, range(1, 30)), 1):
            assert (total == 1 + 5000 * factor).all()


@pytest.mark.parametrize("size", [1, 2049, 40_001])
def test_drain_partials_adds_in_order_and_resets(size, rng):
    partials, total = rng.normal(size=(5, size + 3)), rng.normal(size=size)
    expected = sum(partials[:, :size], total.copy())
    drain_partials(partials, total, 3)
    assert_array_equal(total, expected)
    assert not partials[:, :size].any()
    assert partials[:, size:].all()


def test_jobs_run_each_task_once_whether_workers_poll_or_sleep():
    for repetition in range(600):
        indices = []
        run_tasks(lambda index, job, indices=indices: indices.append(index), repetition % 9, 2 + repetition % 3)
        assert sorted(indices) == list(range(repetition % 9))
        time.sleep(repetition % 5 * 1e-4)


def test_nested_jobs_stay_within_thread_count():
    run_tasks(lambda index, job: None, 8, 8)
    threads, default_counts = set(), set()

    def run_inner_task(index, job):
        time.sleep(0.001)
        threads.add(threading.get_ident())
        default_counts.add(resolve_thread_count(None))

    run_tasks(lambda index, job: run_tasks(run_inner_task, 8, None), 4, 3)
    assert len(threads) <= 3
    assert default_counts == {3}


def test_system_exit_in_worker_reaches_caller():
    barrier = threading.Barrier(2, timeout=30)

    def exit_in_worker(index, job):
        barrier.wait()
        if threading.current_thread() is not threading.main_thread():
            raise SystemExit

    with pytest.raises(SystemExit):
        run_tasks(exit_in_worker, 2, 2)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_kernel_handles_signals_within_one_incomplete_row():
    d = 800
    gaussians = Gaussians(COVARIANCE_TYPES["full"], np.zeros(1), np.zeros((1, d)), np.eye(d)[None])
    packed, rows = gaussians.pack(True, True), Rows.from_array(np.where(np.arange(d) % 10, np.nan, 0)[None])
    n_signals = 0

    def raise_at_third_signal(number, frame):  # without checks in the kernel, all its signals would count as one
        nonlocal n_signals
        if (n_signals := n_signals + 1) == 3:
            raise KeyboardInterrupt

    previous_handler = signal.signal(signal.SIGVTALRM, raise_at_third_signal)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.005, 0.005)
    try:
        with pytest.raises(KeyboardInterrupt):
            packed.score(rows, allow_nan=True)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous_handler)


@pytest.mark.parametrize("n_partitions", [1, 2, 5, 8, 13])
def test_disk_results_merge_in_order_along_fixed_tree(n_partitions):
    array = zarr.create_array({}, shape=(n_partitions << 15, 1), chunks=(1 << 15, 1), dtype="f8")
    serial, parallel = (DiskSource(array, None, None, n_threads) for n_threads in (1, 4))
    assert len(serial.spans) == n_partitions
    assert parallel.map_reduce(lambda partition: [partition.span], operator.add) == serial.spans
    trees = [source.map_reduce(lambda partition: partition.span, lambda *pair: pair) for source in (serial, parallel)]
    assert trees[0] == trees[1]
