"""Reading rows of every type and layout, and selecting an instruction set."""

import ctypes
import mmap
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mixwell
from mixwell._kernels import TYPE_CODES, Rows


@pytest.mark.parametrize("value_dtype", list(TYPE_CODES), ids=str)
@pytest.mark.parametrize("d", [1, 3, 16, 37])
def test_copy_is_exact_for_every_dtype_and_layout(instruction_set, value_dtype, d, rng):
    X = (
        rng.integers(0, 256, (40, d * value_dtype.itemsize), np.uint8).view(value_dtype)
        if value_dtype.kind in "iu"
        else rng.normal(size=(40, d)).astype(value_dtype)
    )
    for rows in (X, np.asfortranarray(X), X[::-1, ::-1], X[::3]):
        assert_array_equal(Rows.from_array(rows).copy(), rows.astype(float))
        assert_array_equal(Rows.from_columns(list(rows.T)).copy(np.array([5, 2])), rows[[5, 2]].astype(float))


def test_copy_is_exact_for_every_float16_value(instruction_set):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(-1, 32)
    with np.errstate(invalid="ignore"):
        assert_array_equal(Rows.from_array(halves).copy(), halves.astype(float))


@pytest.mark.skipif(sys.platform != "linux", reason="uses mprotect")
@pytest.mark.parametrize("value_dtype", ["u1", "f2", "f4", "f8"])
def test_kernels_do_not_read_past_end_of_input(instruction_set, value_dtype, rng):
    """The array ends where an unreadable page begins."""
    size = 128 * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    for d in (1, 3, 7, 9, 20, 101):
        X = memory[:size].view(value_dtype)[-301 * d :].reshape(301, d)
        X[:] = rng.integers(0, 200, X.shape)
        clusters = mixwell.KMeans(20, random_state=0).fit(X)
        assert_array_equal(clusters.transform(X).argmin(axis=1), clusters.predict(X))
        assert np.isfinite(mixwell.GaussianMixture(2, tol=1.0, random_state=0).fit(X).score(X))


def run_show_config(instruction_set):
    code = "import mixwell; mixwell.show_config()"
    environment = os.environ | {"MIXWELL_ISA": instruction_set, "OMP_NUM_THREADS": "1"}
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)


def test_environment_variables_select_instruction_set_and_thread_count():
    assert {"instruction set: baseline", "threads: 1"} <= {*run_show_config("baseline").stdout.splitlines()}
    assert "MIXWELL_ISA is 'avx9', but this processor runs only baseline" in run_show_config("avx9").stderr
