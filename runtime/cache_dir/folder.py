"""The files in a cache folder: how they are told to be unchanged, written, and kept within a bound.

To hash a model at every load would take longer than the load. So a stamp remembers a file's digest for as long as its
inode, size and times stay the same.
"""

import os
import re
import stat
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from ..errors import InputError, ignoring
from ..records import NamedTuple
from ..system import platform
from ..system.memory import read
from .contents import Contents

DEFAULT_BYTES = 2 << 30
MOST_STAMPS = 256
_OURS = r"[0-9a-f]{24}(-[0-9a-f]{8}){1,2}\.(entry|stamp)|[0-9a-f]{8}\.stamp|\.weebill-[0-9a-f]{12}\.part"


class Listed(NamedTuple):
    """A file in the folder. `used` is when an entry was last loaded, or when any other file was written."""

    used: float
    name: str
    nbytes: int


def signature(status: os.stat_result) -> str:
    changed = 0 if platform.IS_WINDOWS else status.st_ctime_ns  # Windows gives the time of creation there.
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {changed}"


def open_regular(path: str) -> BinaryIO:
    """Open a regular file, and refuse a pipe without waiting for its writer."""
    file = open(path, "rb", buffering=0, opener=platform.open_for_reading)  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError(f"{path} is no regular file")
    return file


def _hash(file: BinaryIO, status: os.stat_result, trailer: int = 0) -> str:
    from hashlib import sha256

    hashed, left = sha256(), status.st_size - trailer
    while left > 0 and (data := file.read(min(left, 1 << 18))):
        hashed.update(data)
        left -= len(data)
    if signature(os.fstat(file.fileno())) != signature(status):
        raise OSError("the file changed while it was being read")
    return hashed.hexdigest()


def _watch_mappings(file: BinaryIO, status: os.stat_result) -> bool:
    """See to it that the next write through a mapping of this file moves its times, and return whether it will.

    Only a write to a clean page does so. Syncing cleans the pages, but not in a file system that lies in memory.
    Other systems than Linux promise nothing of the kind.
    """
    if sys.platform != "linux":
        return False
    device = f"{os.major(status.st_dev)}:{os.minor(status.st_dev)}"
    for mount in read("/proc/self/mountinfo").splitlines():
        if mount.split()[2] == device and mount.partition(" - ")[2].startswith(("tmpfs", "ramfs")):
            return False
    try:
        os.fsync(file.fileno())
    except OSError:
        return platform.is_read_only(file)
    return True


class Folder:
    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)
        limit = os.environ.get("WEEBILL_CACHE_DIR_BYTES") or str(DEFAULT_BYTES)
        if not limit.isdecimal():
            raise InputError(f"WEEBILL_CACHE_DIR_BYTES must be a number of bytes, but is {limit!r:.40}")
        self.limit = int(limit)

    def __truediv__(self, name: str) -> str:
        return os.path.join(self.path, name)

    def digest_of(self, path: str) -> tuple[str, str]:
        """Return the SHA-256 of a model's file, and the signature that the file had."""
        with open_regular(path) as file:
            name = f"{zlib.crc32(os.fsencode(os.path.abspath(path))):08x}"
            status = os.fstat(file.fileno())
            # Two firmware images can give different files the same inode and times, which are then whole seconds.
            is_image = status.st_ctime_ns % 10**9 == 0 and platform.is_read_only(file)
            return _hash(file, status) if is_image else self.digest(file, name), signature(status)

    def digest(self, file: BinaryIO, name: str, trailer: int = 0) -> str:
        """Return the SHA-256 of a file but for its `trailer`, from the stamp of this `name` if that is current."""
        status, began = os.fstat(file.fileno()), time.time_ns()
        with ignoring(OSError), open_regular(self / f"{name}.stamp") as stamp:
            digest, _, stamped = stamp.read(200).decode("latin-1").partition(" ")
            if stamped == signature(status) and len(digest) == 64:
                return digest
        is_watched = _watch_mappings(file, status)
        digest = _hash(file, status, trailer)
        # A change within the same tick of the file system's clock would leave no trace. FAT's ticks are seconds.
        tick = 2e9 if status.st_mtime_ns % 10**7 == 0 else 2e7
        if is_watched and min(abs(began - status.st_mtime_ns), abs(began - status.st_ctime_ns)) > tick:
            self._stamp(name, digest, status)
        return digest

    def _stamp(self, name: str, digest: str, status: os.stat_result) -> None:
        with ignoring(InputError), self._replacing(f"{name}.stamp") as file:
            file.write(f"{digest} {signature(status)}".encode())

    @contextmanager
    def _replacing(self, name: str) -> Iterator[BinaryIO]:
        from ..system.atomic import replacing

        with ignoring(OSError):
            os.makedirs(self.path, 0o700, exist_ok=True)
            if not stat.S_ISREG(os.lstat(self / name).st_mode):  # `replacing` would write through a link or a pipe
                os.unlink(self / name)
        with replacing(self / name) as file:
            with ignoring(OSError):
                platform.lock(file)  # which tells others that its writer lives
            yield file
            if platform.IS_WINDOWS:
                self._set_aside(name)

    def _set_aside(self, name: str) -> None:
        """A mapped file can still be renamed. As a part without a writer, it is removed once nobody maps it."""
        from ..system.atomic import partial_name

        with ignoring(OSError):
            os.rename(self / name, self / partial_name())

    def entries(self, prefix: str) -> list[str]:
        """List the entries that start with `prefix`, without their suffix."""
        names = os.listdir(self.path) if os.path.isdir(self.path) else []
        return [name.removesuffix(".entry") for name in names if name.startswith(prefix) and name.endswith(".entry")]

    def note_use(self, name: str) -> None:
        with ignoring(OSError):
            os.utime(self / f"{name}.stamp")

    def write(self, name: str, contents: Contents) -> None:
        """Replace an entry whole, or raise InputError and leave it as it was."""
        if contents.nbytes > self.limit:
            raise InputError(f"it takes {contents.nbytes:,} bytes, but WEEBILL_CACHE_DIR_BYTES is {self.limit:,}")
        with ignoring(OSError):
            self.shrink(self.limit - contents.nbytes, f"{name}.entry")
        with self._replacing(f"{name}.entry") as file:
            digest = contents.write(file)
            file.flush()
            os.utime(file.name, (time.time() - 10,) * 2)  # so that even a change in the same tick shows
            written = os.fstat(file.fileno())
        with ignoring(OSError):
            status = os.stat(self / f"{name}.entry")
            if (status.st_ino, status.st_mtime_ns) == (written.st_ino, written.st_mtime_ns):
                self._stamp(name, digest.hex(), status)
            self.shrink(self.limit - contents.nbytes, f"{name}.entry")  # others may have written meanwhile

    def files(self) -> list[Listed]:
        """List the files that Weebill has written, the least recently used first. Any others are never touched."""
        found = {}
        for name in filter(re.compile(_OURS).fullmatch, os.listdir(self.path) if os.path.isdir(self.path) else ()):
            with ignoring(OSError):
                found[name] = os.lstat(self / name)
        used = {name: found.get(name.replace(".entry", ".stamp"), status).st_mtime for name, status in found.items()}
        return sorted([Listed(used[name], name, status.st_size) for name, status in found.items()])

    def shrink(self, nbytes: int, spared: str) -> None:
        """Remove what dead writers have left, and the oldest entries until the others take at most `nbytes`."""
        stamps = MOST_STAMPS
        for used, name, size in reversed(self.files()):
            with ignoring(OSError):
                if name.endswith(".part"):
                    if size or time.time() - used > 1:  # A new one is not locked yet.
                        with open_regular(self / name) as part:
                            platform.lock(part, wait=False)
                            os.unlink(self / name)
                elif name.endswith(".stamp"):
                    if (stamps := stamps - 1) < 0:
                        os.unlink(self / name)
                elif name != spared and (nbytes := nbytes - size) < 0:
                    os.unlink(self / name)
