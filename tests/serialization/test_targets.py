"""Saving to and loading from file objects, links, pipes and devices, and failures of the environment."""

import errno
import gzip
import io
import os
import stat
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mixwell
from mixwell._serialization import output
from support import assert_same_state, make_blobs

MODEL = mixwell.GaussianNB().fit(*make_blobs())
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's special files and limits")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.mixwell"


@pytest.fixture(params=["unnamed", "named"])
def temporary_file_type(request, monkeypatch):
    if request.param == "named":
        monkeypatch.setattr(output, "_open_unnamed_file", lambda directory: None)
    return request.param


@pytest.mark.parametrize("open_file", [open, gzip.open])
def test_file_object_is_used_from_its_position_and_stays_open(open_file, path):
    with open_file(path, "ab") as file:
        file.write(b"prefix")
        mixwell.save(MODEL, file)
        assert not file.closed
    with open_file(path, "rb") as file:
        assert file.read(6) == b"prefix"
        assert_same_state(mixwell.load(file), MODEL)
        assert not file.closed


def test_short_writes_are_completed(path):
    class ShortWriter(io.BytesIO):
        def write(self, content):
            return super().write(content[:7])

    mixwell.save(MODEL, stream := ShortWriter())
    mixwell.save(MODEL, path)
    assert stream.getvalue() == path.read_bytes()


def test_misused_file_object_gets_a_clear_error():
    mixwell.save(MODEL, stream := io.BytesIO())
    with pytest.raises(ValueError, match=r"seek\(0\)"):
        mixwell.load(stream)
    with pytest.raises(ValueError, match="another archive follows"):
        mixwell.load(io.BytesIO(2 * stream.getvalue()))
    for invalid in (io.StringIO(), 1, None):
        with pytest.raises(TypeError, match="binary mode"):
            mixwell.save(MODEL, invalid)
        with pytest.raises(TypeError, match="binary mode"):
            mixwell.load(invalid)


@linux_only
def test_pipe_is_written_to_and_read_from(path):
    os.mkfifo(path)
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(mixwell.load, path)
        mixwell.save(MODEL, path)
    assert_same_state(loading.result(), MODEL)
    assert stat.S_ISFIFO(path.stat().st_mode)


@pytest.mark.usefixtures("temporary_file_type")
def test_symbolic_link_is_followed_and_permissions_are_kept(path, tmp_path):
    (link := tmp_path / "link").symlink_to(path)
    mixwell.save(MODEL, link)
    path.chmod(0o640)
    mixwell.save(prior := mixwell.priors.Beta(), link)
    assert link.is_symlink()
    assert mixwell.load(path) == prior
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


@pytest.mark.usefixtures("temporary_file_type")
def test_failed_write_names_the_target_and_the_cause(path, tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.raises(FileNotFoundError, match="directory does not exist"):
        mixwell.save(MODEL, tmp_path / "absent" / "model")
    with pytest.raises(OSError, match="Cannot save"):
        mixwell.save(MODEL, tmp_path)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"model\.mixwell.*No space left") as raised:
        mixwell.save(MODEL, path)
    assert raised.value.errno == errno.ENOSPC
    assert not any(tmp_path.iterdir())


@pytest.mark.usefixtures("temporary_file_type")
def test_concurrent_saves_to_one_path_leave_one_complete_file(path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda alpha: mixwell.save(mixwell.priors.Beta(alpha, 1), path), range(1, 41)))
    assert mixwell.load(path).alpha in range(1, 41)
    assert list(path.parent.iterdir()) == [path]


@linux_only
@pytest.mark.parametrize("function", ["fsync", "replace"])
def test_killed_save_leaves_no_file_after_the_next(function, temporary_file_type, path):
    source = f"""
import os, sys, mixwell
if {temporary_file_type == "named"}:
    mixwell._serialization.output._open_unnamed_file = lambda directory: None
os.{function} = lambda *args: os._exit(9)
mixwell.save(mixwell.priors.Beta(), sys.argv[1])
"""
    mixwell.save(MODEL, path)
    assert subprocess.run([sys.executable, "-c", source, path], check=False).returncode == 9
    assert_same_state(mixwell.load(path), MODEL)
    if (function, temporary_file_type) != ("fsync", "unnamed"):  # that case leaves no file at all
        mixwell.save(MODEL, path)
    assert_same_state(mixwell.load(path), MODEL)
    assert list(path.parent.iterdir()) == [path]


def test_large_array_is_not_copied(path):
    model = mixwell.KMeans(1).fit([[0.0]])
    model.labels_ = np.arange(1 << 24, dtype=np.int32)
    tracemalloc.start()
    try:
        mixwell.save(model, path)
        save_peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.reset_peak()
        loaded = mixwell.load(path)
        load_peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.array_equal(loaded.labels_, model.labels_)
    assert save_peak < 0.6 * model.labels_.nbytes
    assert load_peak < 1.1 * model.labels_.nbytes


@pytest.mark.parametrize(
    ("error", "message"), [(MemoryError(), "needs at least .* of memory"), (OSError(errno.EIO, "I/O error"), "I/O")]
)
def test_failure_of_the_environment_is_not_reported_as_damage(error, message, path, monkeypatch):
    def raise_error(*args):
        raise error

    mixwell.save(MODEL, path)
    monkeypatch.setattr(np.lib.format, "read_magic", raise_error)
    with pytest.raises(type(error), match=message):
        mixwell.load(path)
