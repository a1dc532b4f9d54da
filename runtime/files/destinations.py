"""Checks a file that is to be written, before the work begins."""

import os
from collections.abc import Iterable

from ..errors import InputError, printable
from .samples import FilePath


def check_writable(path: FilePath) -> None:
    name = printable(os.fspath(path))
    if os.path.isdir(path):
        raise InputError(f"cannot write {name}: it is a folder")
    if not os.path.isdir(os.path.dirname(os.path.realpath(path))):
        raise InputError(f"cannot write {name}: its folder does not exist")


def check_spares(path: FilePath, inputs: Iterable[FilePath]) -> None:
    """Refuse to write over one of `inputs`, by whatever name or link. They are read only if there is a file to lose."""
    for source in inputs if os.path.isfile(path) else ():
        if os.path.exists(source) and os.path.samefile(path, source):
            raise InputError(
                f"{printable(os.fspath(path))}: the output would replace the input {printable(os.fspath(source))}: "
                "choose another name for it"
            )
