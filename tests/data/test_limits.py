"""A request that cannot fit in memory or on disk gets an error that states its size and the limit."""

import errno
import os
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import mixwell
from mixwell._data import disk_source, memory
from mixwell.distributions import Categorical, MultivariateNormal
from mixwell.priors import Beta, Dirichlet, NormalInverseGamma
from support import make_blobs

X, Y = make_blobs(60)
MANY_ROWS = np.broadcast_to(X[0], (10**13, 3))  # it takes no memory
WIDE = np.random.default_rng(0).random((4, 10**6), np.float32)
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs cgroups, resource limits and fallocate")


@pytest.mark.parametrize(
    "request_too_much",
    [
        lambda: mixwell.KMeans(3).fit(X).transform(MANY_ROWS),
        lambda: mixwell.KMeans(3).fit(X).nearest_centers(MANY_ROWS, 2),
        lambda: mixwell.KMeans(3).fit(X).predict(MANY_ROWS),
        lambda: mixwell.GaussianMixture(3).fit(X).predict_proba(MANY_ROWS),
        lambda: mixwell.GaussianMixture(3).fit(X).sample(10**13),
        lambda: mixwell.GaussianNB().fit(X, Y).predict(MANY_ROWS),
        lambda: mixwell.LinearDiscriminantAnalysis().fit(X, Y).decision_function(MANY_ROWS),
        lambda: mixwell.LinearDiscriminantAnalysis().fit(WIDE, [0, 0, 1, 1]).decision_surface(0, 1),
        lambda: mixwell.kmeans_plusplus(sparse.eye_array(10**5, 10**7, format="csr"), 10**5),
        lambda: MultivariateNormal.fit(WIDE),
        lambda: Categorical.fit([0, 1], n_categories=10**13),
        lambda: Beta().sample(10**13),
        lambda: Dirichlet([1, 1]).sample(10**13),
        lambda: NormalInverseGamma(0, 1, 1, 1).sample(10**13),
    ],
)
def test_oversized_request_error_states_the_size(request_too_much):
    with pytest.raises(ValueError, match=r"would need about [\d,.]+ GB of memory"):
        request_too_much()


@requires_linux
@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": 10**8}),
        ("0::/pod/app", {"pod/memory.max": 10**8, "pod/app/memory.max": "max"}),
        ("5:cpu:/other\n4:memory:/docker/app\n0::/", {"memory/memory.limit_in_bytes": 10**8}),
    ],
)
def test_cgroup_limit_counts(membership, limits, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_CGROUP_DIRECTORY", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP_FILE", tmp_path / "cgroup")
    (tmp_path / "cgroup").write_text(membership)
    memory.check_memory(2e8, "It", "")
    for name, limit in limits.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit}\n")
    with pytest.raises(ValueError, match=r"200 MB of memory, but the container's memory limit \(cgroup\) is 100 MB"):
        memory.check_memory(2e8, "It", "")


@requires_linux
def test_address_space_limit_counts():
    frame, process = pd.DataFrame.sparse.from_spmatrix(sparse.eye_array(10**6, 100, format="csc")), psutil.Process()
    original = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 3 * 10**8, original[1]))
    try:
        with pytest.raises(ValueError, match=r"sparse frame X would need about 800 MB .* RLIMIT_AS"):
            mixwell.GaussianMixture().fit(frame)
    finally:
        process.rlimit(psutil.RLIMIT_AS, original)


@pytest.fixture
def stored_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_source, "MAX_IN_MEMORY_BYTES", 1000)
    np.save(tmp_path / "rows", X)
    return np.load(tmp_path / "rows.npy", mmap_mode="r+")


def test_full_temporary_directory_error_names_tmpdir(stored_rows, monkeypatch):
    model = mixwell.KMeans(3).fit(X)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(OSError, match=r"shape \(60, 3\) .* TMPDIR") as caught:
        model.transform(stored_rows)
    assert caught.value.errno == errno.ENOSPC


@requires_linux
def test_output_file_is_reserved_before_it_is_mapped(stored_rows, monkeypatch):
    def exceed_quota(descriptor, offset, length):
        raise OSError(errno.EDQUOT, f"quota of {length} bytes exceeded")

    monkeypatch.setattr(os, "posix_fallocate", exceed_quota)
    with pytest.raises(OSError, match=r"quota of 1440 bytes exceeded.* TMPDIR"):
        mixwell.KMeans(3).fit(X).transform(stored_rows)


def test_wide_output_is_filled_in_slices_of_a_partition(stored_rows, monkeypatch):
    monkeypatch.setattr(disk_source, "_MAX_RESULT_BYTES", 7 * 24)
    model = mixwell.KMeans(3).fit(X)
    assert_array_equal(model.transform(stored_rows), model.transform(X))
    stored_rows[58, 1] = np.inf
    with pytest.raises(ValueError, match="infinity at row 58, column 1"):
        model.transform(stored_rows)
