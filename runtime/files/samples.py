"""Feeds from files, and results to files: .npy, .npz, pictures and sounds. Every error names its file."""

import io
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias

import numpy as np

from ..engine.feed import quoted
from ..errors import InputError, WeebillError, blame, pass_on, printable
from ..graph import Array, ValueInfo
from ..system.atomic import replacing
from . import pictures, sounds
from .containers import flattened, gathered
from .pictures import PictureOptions

if TYPE_CHECKING:
    from PIL.Image import Image

FilePath: TypeAlias = str | os.PathLike[str]

SUFFIXES = (".npy", ".npz", *pictures.SUFFIXES)
_READABLE = (*SUFFIXES, ".wav")
_NPY, _NPZ = b"\x93NUMPY", (b"PK\x03\x04", b"PK\x05\x06")


def suffix(path: FilePath) -> str:
    return os.path.splitext(path)[1].lower()


def sample_files(folder: FilePath) -> list[str]:
    """List the samples in a folder and its subfolders, sorted. Hidden files and other kinds of file are left out."""
    if not os.path.isdir(folder):
        raise InputError(f"{os.fspath(folder)}: expected a folder of samples, but there is no such folder")
    paths = []
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # Links may lead to one folder twice, or in a circle.
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths += [os.path.join(parent, name) for name in files if name[0] != "." and suffix(name) in _READABLE]
    return sorted(paths)


@contextmanager
def _opened(path: FilePath) -> Iterator[tuple[BinaryIO, bytes]]:
    """Yield a file and its first bytes, which tell its kind better than its name does."""
    try:
        with open(path, "rb") as opened:
            file: BinaryIO = opened if opened.seekable() else io.BytesIO(opened.read())
            if not (start := file.read(12)):
                raise InputError("the file is empty")
            if suffix(path) in (".npy", ".npz") and not start.startswith((_NPY, *_NPZ)):
                raise InputError(f"expected a file from numpy.save or numpy.savez, but it starts with {start[:6]!r}")
            file.seek(0)
            yield file, start
    except OSError as error:
        pass_on(error)
        raise InputError(f"{os.fspath(path)}: {error.strerror or error}") from error
    except (WeebillError, MemoryError) as error:
        raise blame(os.fspath(path), error) from error


@contextmanager
def _decoding() -> Iterator[None]:
    """Turn what NumPy, zipfile and zlib raise for a damaged, encrypted or oddly compressed file into an InputError."""
    try:
        yield
    except (
        *(ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError),  # the header of an array
        *(EOFError, RuntimeError, zipfile.BadZipFile, zlib.error),
    ) as error:
        raise InputError(printable(str(error), 400) or type(error).__name__) from error


def _arrays(file: BinaryIO) -> dict[str, Array]:
    with _decoding(), np.load(file, allow_pickle=False) as archive:
        arrays = {name: archive[name] for name in archive.files}
    if strays := [name for name, array in arrays.items() if not isinstance(array, np.ndarray)]:
        raise InputError(f"expected only arrays in the archive, but it holds {quoted(strays)}")
    return arrays


def read_arrays(path: FilePath) -> dict[str, Array]:
    """Read a .npz file."""
    with _opened(path) as (file, start):
        if not start.startswith(_NPZ):
            raise InputError("expected a .npz file")
        return _arrays(file)


def read_sample(path: FilePath, inputs: Sequence[ValueInfo], options: PictureOptions | None = None) -> dict[str, Any]:
    """Read a feed for some or all of `inputs`. The keys of a .npz are input names; any other file is the only input."""
    with _opened(path) as (file, start):
        names = [info.name for info in inputs]
        if start.startswith(_NPZ):
            feed = _arrays(file)
            if list(feed) == ["arr_0"] and len(names) == 1:  # What numpy.savez calls an array without a name.
                return {names[0]: feed["arr_0"]}
            feed = gathered(feed, inputs)
            if not feed or not feed.keys() <= set(names):
                raise InputError(f"its keys are {quoted([*feed])}, but the model's inputs are {quoted(names)}")
            return feed
        if len(inputs) != 1:
            raise InputError(f"it holds one array, but the model's inputs are {quoted(names)}")
        return gathered({names[0]: _array(file, start, inputs[0], options)}, inputs)


def read_input(path: FilePath, info: ValueInfo, options: PictureOptions | None = None) -> Any:
    """Read one input. Of a .npz, that is the array with its name, or the only array."""
    with _opened(path) as (file, start):
        if not start.startswith(_NPZ):
            return gathered({info.name: _array(file, start, info, options)}, [info])[info.name]
        arrays = gathered(_arrays(file), [info])
        if len(arrays) == 1:
            return arrays.popitem()[1]
        if info.name not in arrays:
            raise InputError(f"expected the key {quoted([info.name])}, but its keys are {quoted([*arrays])}")
        return arrays[info.name]


def read_picture(path: FilePath) -> "Image":
    """Read a picture as a viewer shows it."""
    with _opened(path) as (file, _):
        return pictures.open_picture(file)


def is_picture(path: FilePath) -> bool:
    """Return whether a sample is read as a picture."""
    with _opened(path) as (_, start):
        return not start.startswith((_NPY, *_NPZ)) and not sounds.is_sound(start)


def sample_rate(path: FilePath) -> int | None:
    """Return the rate of a sample that is a sound."""
    with _opened(path) as (file, start):
        return sounds.read_sound(file).rate if sounds.is_sound(start) else None


def _array(file: BinaryIO, start: bytes, info: ValueInfo, options: PictureOptions | None) -> Array:
    if sounds.is_sound(start):
        return sounds.to_input(sounds.read_sound(file), info)
    if not start.startswith(_NPY):
        return pictures.to_input(file, info, options or PictureOptions())
    with _decoding():
        array: Array = np.load(file, allow_pickle=False)
    return array


def write_arrays(path: FilePath, arrays: Mapping[str, Any]) -> None:
    """Write a .npz file. Unlike with numpy.savez, any name will do as a key."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in flattened(arrays).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def write_array(path: FilePath, name: str, array: Array, bgr: bool = False) -> None:
    """Write one output as a .npy file or as a picture, by the suffix of `path`."""
    if suffix(path) == ".npy":
        with replacing(path) as file:
            np.save(file, array)
        return
    try:
        picture = pictures.from_output(array, bgr)
    except WeebillError as error:
        raise blame(f'output "{printable(name)}"', error) from error
    from PIL import Image

    if (kind := Image.registered_extensions().get(suffix(path))) not in Image.SAVE:
        raise InputError(
            f"cannot write {os.fspath(path)}: expected a name that ends in .npy, or in a format that Pillow writes"
        )
    with replacing(path) as file:
        picture.save(file, kind)
