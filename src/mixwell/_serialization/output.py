"""Opens the target of `save`, so that no failure leaves a partial file."""

import errno
import hashlib
import os
import platform
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

_DESCRIPTOR_DIRECTORY = Path("/proc/self/fd")


@contextmanager
def open_output(path: str) -> Iterator[IO[bytes]]:
    """Replace a regular file atomically, following symbolic links. Write directly to a pipe or a device."""
    try:
        target = Path(path).resolve()
        # The link to an open file that has no name, such as /proc/self/fd/3, resolves to a path that does not exist.
        if os.path.exists(path) and not target.is_file():
            with open(path, "wb") as file:
                yield file
        elif (descriptor := _open_unnamed_file(target.parent)) is not None:
            with open(descriptor, "wb") as file:
                _copy_permissions(target, file)
                yield file
                _sync_file(file)
                _link_over_target(descriptor, target)
        else:
            with _replace_from_named_file(target) as file:
                yield file
    except OSError as error:  # its own message names no file, or a temporary one
        reason = "its directory does not exist" if error.errno == errno.ENOENT else error.strerror or str(error)
        raise OSError(error.errno, f"Cannot save to {path!r}: {reason}.") from error


def _open_unnamed_file(directory: Path) -> int | None:
    """Return a file that disappears with its process, or None where the system or the file system has none."""
    if hasattr(os, "O_TMPFILE") and _DESCRIPTOR_DIRECTORY.is_dir():
        with suppress(OSError):
            return os.open(directory, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


def _link_over_target(descriptor: int, target: Path) -> None:
    """A link cannot replace a file, so it is made under a staging name and then renamed.

    A file with that name is always a complete save of this target. Its process may be concurrent, or may have been
    killed, so whichever process finds it renames it.
    """
    staging_path = target.with_name(f".mixwell-{_hash_name(target.name)}")
    is_linked = False
    while not is_linked:
        with suppress(FileExistsError):
            os.link(_DESCRIPTOR_DIRECTORY / str(descriptor), staging_path, follow_symlinks=True)
            is_linked = True
        try:
            with suppress(FileNotFoundError):
                staging_path.replace(target)
        except BaseException:
            if is_linked:
                staging_path.unlink(missing_ok=True)
            raise


@contextmanager
def _replace_from_named_file(target: Path) -> Iterator[IO[bytes]]:
    """The name has the host and the process, so that a later save can delete the file of a killed process."""
    import psutil

    prefix = f".mixwell-{_hash_name(platform.node())}-"
    for path in target.parent.glob(f"{prefix}*-*"):
        with suppress(OSError, ValueError):
            if not psutil.pid_exists(int(path.name.split("-")[2])):
                path.unlink()
    temporary_path = target.with_name(f"{prefix}{os.getpid()}-{secrets.token_hex(8)}")
    try:
        with temporary_path.open("xb") as file:
            _copy_permissions(target, file)
            yield file
            _sync_file(file)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def _copy_permissions(target: Path, file: IO[bytes]) -> None:
    with suppress(FileNotFoundError):
        os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))


def _sync_file(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


def _hash_name(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]
