"""Writing and reading the archive."""

import hashlib
import io
import json
import math
import os
import zipfile
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from typing import IO, Any
from zoneinfo import ZoneInfoNotFoundError

import numpy as np
from numpy.lib import format as npy
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._data.memory import check_memory
from .._typing import Array
from .._warnings import emit_warning
from .encoding import Decoder, Encoder
from .output import open_output
from .registry import MODELS
from .scalars import ARRAY_KINDS
from .version1 import Version1Decoder

FORMAT_VERSION = 2
MAX_JSON_BYTES = 256 << 20

_DECODERS = {1: Version1Decoder, FORMAT_VERSION: Decoder}
_HEADER, _MODEL = "format.json", "model.json"
_CHUNK_BYTES = 1 << 20

type PathOrFile = str | bytes | os.PathLike[Any] | IO[bytes]


def save(model: Any, path: PathOrFile) -> None:
    """Write a fitted estimator, a prior or a distribution to one file.

    A regular file is replaced atomically, so a failure leaves an earlier one unchanged. A file object, a pipe or a
    device is written to.

    Parameters
    ----------
    model : estimator, prior or distribution
    path : str, path or binary file object

    Examples
    --------
    >>> import tempfile, mixwell
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save(mixwell.KMeans(1).fit([[1.0], [3.0]]), f"{directory}/model.mixwell")
    ...     load(f"{directory}/model.mixwell").cluster_centers_.tolist()
    [[2.0]]
    """
    from .. import __version__

    if not isinstance(model, tuple(MODELS.values())):
        raise TypeError(
            f"save takes one of mixwell's models and then a path, but the first is a {type(model).__name__}."
        )
    if type(model) not in MODELS.values():
        raise TypeError(f"A model file cannot store the subclass {type(model).__name__}. Use pickle.")
    is_path = _check_path_or_file(path, "write")
    if isinstance(model, BaseEstimator):
        check_is_fitted(model)
    encoder = Encoder()
    tree = encoder.encode(model, "The model")
    model_json = json.dumps(tree, allow_nan=False).encode()
    if len(model_json) > MAX_JSON_BYTES:
        raise ValueError(f"The model's names, labels and categories exceed the limit of {MAX_JSON_BYTES >> 20} MB.")
    try:
        Decoder(encoder.arrays.__getitem__).decode(tree)
    except (ArithmeticError, LookupError, NotImplementedError, TypeError, ValueError) as error:
        raise ValueError(f"The model was not saved, because load would reject it: {error}") from error
    for name, description in dict.fromkeys((each.name, each.description) for each in encoder.unsaved):
        emit_warning(
            f"The parameter {name!r} is {description}, which a model file cannot store. The loaded model predicts "
            f"the same, but needs set_params({name}=...) before another fit."
        )
    if is_path:
        with open_output(os.fsdecode(path)) as file:  # type: ignore[arg-type]
            _write_archive(file, model_json, encoder.arrays, __version__)
    else:
        _write_archive(path, model_json, encoder.arrays, __version__)


def _check_path_or_file(path: PathOrFile, method: str) -> bool:
    """Return whether it is a path."""
    if isinstance(path, str | bytes | os.PathLike) and not hasattr(path, method):
        return True
    if not hasattr(path, method) or isinstance(path, io.TextIOBase):
        raise TypeError(f"path must be a path or a file object in binary mode, but is a {type(path).__name__}.")
    return False


class _SequentialWriter:
    """Hides `seek`, which would corrupt a file in append mode or a compressed stream, and completes short writes."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def write(self, content: bytes) -> int:
        remaining = content
        while (size := self._file.write(remaining)) is not None and size < len(remaining):
            remaining = remaining[size:]
        return len(content)

    def flush(self) -> None:
        self._file.flush()


class _HashedMember:
    """An open member of the archive, with the digest of the bytes that were read or written."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.digest = file, hashlib.sha256()

    def read(self, size: int = -1) -> bytes:
        self.digest.update(content := self.file.read(size))
        return content

    def write(self, content: Buffer) -> None:
        self.digest.update(content)
        self.file.write(content)


def _write_archive(file: Any, model_json: bytes, arrays: list[Array], version: str) -> None:
    writer: Any = _SequentialWriter(file)
    with zipfile.ZipFile(writer, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MODEL), model_json)
        digests = {_MODEL: hashlib.sha256(model_json).hexdigest()}
        for index, array in enumerate(arrays):
            info = zipfile.ZipInfo(f"{index}.npy")
            info.file_size = array.nbytes  # from this estimate zipfile decides whether the member needs ZIP64
            with archive.open(info, "w") as member_file:
                member: Any = _HashedMember(member_file)
                npy.write_array(member, array, (1, 0), allow_pickle=False)
            digests[info.filename] = member.digest.hexdigest()
        header = {"format": "mixwell", "version": FORMAT_VERSION, "written_by": version, "sha256": digests}
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header))


class _NewerFormatError(ValueError):
    pass


def load(path: PathOrFile) -> Any:
    """Read what :func:`save` wrote. It runs no code from the file, and builds only the classes that `save` stores.

    Parameters
    ----------
    path : str, path or binary file object
        A file object must hold one model, from its current position to its end.

    Returns
    -------
    estimator, prior or distribution

    Raises
    ------
    ValueError
        If the file is not a model file, is damaged, is of a newer format, or is larger than the machine's memory.
    MemoryError
        If an allocation fails.
    """
    if _check_path_or_file(path, "read"):
        with open(path, "rb") as file:  # type: ignore[arg-type]
            return _load_file(file, repr(os.fsdecode(path)))  # type: ignore[arg-type]
    return _load_file(path, f"The {type(path).__name__}")


def _load_file(file: Any, subject: str) -> Any:
    if not (hasattr(file, "seekable") and file.seekable()):  # a zip archive's index is at its end
        file = io.BytesIO(file.read())
    start = file.tell()
    file.seek(0, os.SEEK_END)
    stop = file.tell()
    if 0 < start == stop:
        raise ValueError(f"{subject} is positioned at its end. Call seek(0) before load.")
    check_memory(stop - start, f"{subject}, if it is a model file,", "Load it on a machine with more.")
    try:
        return _read_archive(file, start, stop)
    except _NewerFormatError as error:
        raise ValueError(f"{subject} {error}") from None
    except MemoryError as error:
        size = f"{(stop - start) / 1e6:,.0f} MB"
        raise MemoryError(f"{subject} needs at least {size} of memory to load, and less is available.") from error
    except ImportError, OSError, ZoneInfoNotFoundError:  # these are faults of the environment
        raise
    except Exception as error:  # a damaged file can cause any other type of error
        reason = str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
        raise ValueError(f"{subject} is not a mixwell model file, or is truncated or altered ({reason}).") from error


def _read_archive(file: IO[bytes], start: int, stop: int) -> Any:
    with zipfile.ZipFile(file) as archive:
        # Members are uncompressed, so reading one can never take more memory than the file's size.
        members, size = archive.infolist(), stop - start
        offsets = [member.header_offset for member in members]
        if min(offsets, default=None) != start or max(offsets) > stop:
            raise ValueError("its archive does not begin at the file's position, or another archive follows it")
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            raise ValueError("it has compressed members")
        if sum(max(member.file_size, member.compress_size) for member in members) > size:
            raise ValueError("its members claim to be larger than the file")
        if any(member.filename.endswith(".json") and member.file_size > MAX_JSON_BYTES for member in members):
            raise ValueError(f"its JSON is larger than the limit of {MAX_JSON_BYTES >> 20} MB")
        header = json.loads(archive.read(_HEADER))
        if header["format"] != "mixwell" or type(header["version"]) is not int or header["version"] < 1:
            raise ValueError("its header is not mixwell's")
        if header["version"] > FORMAT_VERSION:
            raise _NewerFormatError(
                f"has the newer format version {header['version']}, and this mixwell reads up to "
                f"{FORMAT_VERSION}. Upgrade mixwell."
            )
        unread_digests = dict(header["sha256"])

        @contextmanager
        def open_member(name: str) -> Iterator[_HashedMember]:
            with archive.open(name) as member_file:
                yield (member := _HashedMember(member_file))
            if member.digest.hexdigest() != unread_digests.pop(name):
                raise ValueError(f"the checksum of {name} does not match")

        def read_array(index: int) -> Array:
            with open_member(name := f"{index}.npy") as member:
                return _parse_array(member, archive.getinfo(name).file_size)

        with open_member(_MODEL) as member:
            model_json = member.read()
        model = _DECODERS[header["version"]](read_array).decode(json.loads(model_json))
    if not isinstance(model, tuple(MODELS.values())):
        raise ValueError("it holds no model")
    if isinstance(model, BaseEstimator):
        check_is_fitted(model)
    return model


def _parse_array(member: Any, member_size: int) -> Array:
    """It is read in chunks, so it needs no memory beyond the result."""
    if npy.read_magic(member) != (1, 0):
        raise ValueError("an array is not in version 1.0 of NumPy's format")
    shape, is_fortran_order, dtype = npy.read_array_header_1_0(member)
    n_bytes = member_size - member.file.tell()
    if dtype.kind not in ARRAY_KINDS or not dtype.itemsize or math.prod(shape) * dtype.itemsize != n_bytes:
        raise ValueError(f"an array claims the shape {shape} and type {dtype}, which its data does not have")
    array = np.empty(shape, dtype, "F" if is_fortran_order else "C")
    content = array.ravel("K").view(np.uint8).data
    for offset in range(0, n_bytes, _CHUNK_BYTES):
        content[offset : offset + _CHUNK_BYTES] = member.read(_CHUNK_BYTES)
    return array
