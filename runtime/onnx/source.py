"""Where a model's bytes come from. Files are read and never mapped: a mapping kills the process if its file shrinks."""

import os
import re
import stat
from contextlib import closing
from typing import Any

import numpy as np

from .. import limits
from ..errors import InputError, ModelError, blaming, pass_on, printable
from ..graph import Array
from ..system.huge_pages import Slabs
from .unread import Span


class BytesInFolder(bytes):
    """A model's bytes, whose external data lies in `folder`."""

    folder: str


class Source:
    """A regular file, or bytes in memory."""

    def __init__(self, source: Any) -> None:
        self.path: str | None = None
        self.folder = source.folder if isinstance(source, BytesInFolder) else None
        self.slabs = Slabs()
        self._file = None
        if isinstance(source, str | os.PathLike):
            self.path = os.fsdecode(source)
            self.folder = os.path.dirname(self.path)
            try:
                # Without O_NONBLOCK, opening a named pipe waits for a writer.
                self._file = open(self.path, "rb", buffering=0, opener=_open_without_waiting)  # noqa: SIM115
            except (OSError, ValueError) as error:
                pass_on(error)
                reason = getattr(error, "strerror", None) or error
                raise ModelError(f"expected a file, but it cannot be opened: {reason}") from None
            self.status = os.fstat(self._file.fileno())
            self.size = self.status.st_size
            if not stat.S_ISREG(self.status.st_mode):
                self.close()
                raise ModelError("expected a regular file, got a pipe or a device")
        else:
            try:
                self._bytes = np.frombuffer(source, np.uint8)
            except (TypeError, ValueError, BufferError) as error:
                pass_on(error)
                raise InputError(f"expected a model's path or its bytes, got {type(source).__name__}") from None
            self.size = self._bytes.size

    def read(self, offset: int, size: int) -> Array:
        data = self.slabs.empty(size)
        if self._file is None:
            data[:] = self._bytes[offset : offset + size]
            return data
        rest = data.data
        try:
            self._file.seek(offset)
            while len(rest):
                count = self._file.readinto(rest)
                if not count:
                    raise ModelError("the file shrank while it was being read")
                rest = rest[count:]
        except OSError as error:
            pass_on(error)
            raise ModelError(f"it cannot be read: {error.strerror}") from None
        return data

    def span(self, offset: int, size: int) -> Span:
        """Return some bytes that are to be read later, when this source is closed."""
        return Span(self._read_again, offset, size)

    def _read_again(self, offset: int, size: int) -> Array:
        if self.path is None:
            return self._bytes[offset : offset + size].copy()
        with blaming(printable(self.path)), closing(Source(self.path)) as again:
            again.status = self.status
            data = again.read(offset, size)
            again.check_unchanged()
        return data

    def check_unchanged(self) -> None:
        """Refuse what may be half of one file and half of another."""
        if self._file is not None:
            now = os.fstat(self._file.fileno())
            if any(getattr(now, name) != getattr(self.status, name) for name in ("st_ino", "st_size", "st_mtime_ns")):
                raise ModelError("the file changed while it was being read")

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def resolve(location: str, folder: str | None, model_path: str | None) -> str:
    """Return the path of the external data that a model in `folder` means."""
    if folder is None:
        raise ModelError("a model that keeps its weights in other files must be loaded from its path")
    if "\0" in location:
        raise ModelError("its name holds a null character")
    path = os.path.realpath(os.path.join(folder, location))
    homes = [os.path.realpath(folder)]
    if model_path:  # In a tree of links, the model and its data both lead into one other folder.
        homes.append(os.path.dirname(os.path.realpath(model_path)))
    homes += [blobs for home in homes for blobs in _hub_blobs(home)]
    inside = path.startswith(tuple([os.path.join(home, "") for home in homes]))
    if not inside or os.path.isabs(location) or os.path.normpath(location).split(os.sep)[0] == os.pardir:
        raise ModelError("it must be a relative path that stays inside the model's folder")
    return path


def _hub_blobs(folder: str) -> list[str]:
    """For a folder in a Hugging Face cache, return the folders into which its repository's links lead.

    Those are the repository's `blobs`, and the cache's own `blobs`, which newer clients share among repositories.
    """
    posix = folder.replace(os.sep, "/")
    if found := re.fullmatch(r"((.*)/\w+--[^/]+)/(blobs|snapshots/.+)", posix):
        return [os.path.normpath(f"{parent}/blobs") for parent in (found[1], found[2])]
    return [os.path.dirname(folder)] if re.fullmatch(r".*/blobs/[0-9a-f]{2}", posix) else []


class ExternalData:
    """The files beside a model that hold its tensors."""

    def __init__(self, source: Source, memory_limit: int | None) -> None:
        self._model_path, self._folder = source.path, source.folder
        self._memory_limit = memory_limit
        self._slabs: dict[str, Slabs] = {}
        self._parts: dict[tuple[str, int, int], Array] = {}
        self._used: dict[str, int] = {}
        self.statuses: dict[str, os.stat_result] = {}
        """By location, how each file was when it was first read."""

    def read(self, entries: dict[str, str], size: int, later: bool = False) -> "Array | Span":
        """Read the tensor that `entries` locate, or with `later` only check that it is there."""
        location = entries.get("location", "")
        try:
            return self._read(location, _number(entries, "offset"), _number(entries, "length"), size, later)
        except ModelError as error:
            raise ModelError(f'external data "{printable(location)}": {printable(str(error))}') from None

    def paths(self) -> tuple[str, ...]:
        """Return the model's file, if it has one, and the files of data that have been read so far."""
        return tuple(self._used) if self._model_path is None else (self._model_path, *self._used)

    def _read(self, location: str, offset: int, length: int, size: int, later: bool) -> "Array | Span":
        path = resolve(location, self._folder, self._model_path)
        if length not in (0, size):
            raise ModelError(f"the tensor's shape needs {size:,} bytes, but its length is {length:,}")
        key = (path, offset, size)
        source = Source(path)
        self.statuses.setdefault(location, source.status)
        try:
            if not 0 <= offset <= source.size - size:
                raise ModelError(f"expected {size:,} bytes at offset {offset:,}, but the file has {source.size:,}")
            self._used[path] = self._used.get(path, 0) + size
            if self._used[path] > limits.EXTERNAL_REUSE * source.size:
                raise ModelError(f"its tensors overlap, and take over {limits.EXTERNAL_REUSE} times its size")
            if later:
                return source.span(offset, size)
            if key not in self._parts:
                source.slabs = self._slabs.setdefault(path, Slabs(source.size, self._memory_limit))
                self._parts[key] = source.read(offset, size)
                source.check_unchanged()
        finally:
            source.close()
        return self._parts[key]


def _number(entries: dict[str, str], key: str) -> int:
    text = entries.get(key, "").strip() or "0"
    if not re.fullmatch(r"[-+]?[0-9]{1,20}", text):
        raise ModelError(f'its {key} "{printable(text, 40)}" is invalid')
    return int(text)
