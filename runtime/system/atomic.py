"""Writes a file so that it is either complete or unchanged."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from ..errors import InputError, ignoring, pass_on
from .platform import IS_WINDOWS


def partial_name() -> str:
    return f".weebill-{os.urandom(6).hex()}.part"


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a new file, which takes the place of `path` if the block ends without an error."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device must not be replaced.
            with open(path, "wb") as file:
                yield file
            return
        target = os.path.realpath(path)
        partial = os.path.join(os.path.dirname(target), partial_name())
        try:
            with open(partial, "xb") as file:
                with ignoring(OSError):
                    os.chmod(partial, os.stat(target).st_mode & 0o777)
                yield file
                file.flush()
                os.fsync(file.fileno())
                if IS_WINDOWS:
                    file.close()
                os.replace(partial, target)  # if possible while it is open, and so holds any lock on it
        finally:
            with ignoring(OSError):
                os.unlink(partial)
    except OSError as error:
        pass_on(error)
        raise InputError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from error
