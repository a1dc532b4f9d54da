"""Turns --input and its picture options into a feed."""

import argparse
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..dtypes import type_name
from ..engine.feed import quoted
from ..errors import InputError, MemoryLimitError, show_shape
from ..files.containers import is_container
from ..files.destinations import check_spares, check_writable
from ..files.pictures import PictureOptions, layout
from ..files.samples import is_picture, read_input, read_sample, sample_rate, suffix
from ..graph import Array, ValueInfo
from ..onnx.reader import read_model

_RATE_INPUTS = ("sr", "sample_rate", "sampling_rate")


def _size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9]\d{0,4})[x,]([1-9]\d{0,4})", text.lower())
    if match is None:
        raise argparse.ArgumentTypeError(f"expected WIDTHxHEIGHT, such as 640x320, got {text!r}")
    return int(match[1]), int(match[2])


def _numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a number, or several with commas between, got {text!r}") from None


def add_picture_arguments(parser: argparse.ArgumentParser, mean: float = 0, std: float = 1) -> None:
    add = parser.add_argument_group("pictures", "Pixels are scaled to 0..1, then become (x - mean) / std.").add_argument
    add("--size", type=_size, metavar="WxH", help="resize to this width and height")
    add("--letterbox", action="store_true", help="resize without stretching, and fill the rest with grey")
    add("--mean", type=_numbers, default=(mean,), metavar="M[,M,M]", help=f"one, or one a channel (default: {mean})")
    add("--std", type=_numbers, default=(std,), metavar="S[,S,S]", help=f"one, or one a channel (default: {std})")
    add("--bgr", action="store_true", help="the model's channels are blue, green, red")


def picture_options(options: argparse.Namespace) -> PictureOptions:
    return PictureOptions(options.size, options.mean, options.std, options.bgr, options.letterbox)


def add_arguments(parser: argparse.ArgumentParser, shapes: bool = False) -> None:
    explanation = "a .npy, a picture, a .wav, a .npz of several inputs, or numbers such as sr=16000 or scales=[0,1,0]"
    parser.add_argument("-i", "--input", action="append", default=[], metavar="[NAME=]FILE", help=explanation)
    if shapes:
        explanation = "an input's shape, such as x=1x3x640x640; without a name, that of every input that it fits"
        parser.add_argument("--shape", action="append", default=[], metavar="[NAME=]SHAPE", help=explanation)
    add_picture_arguments(parser)


def split_name(text: str, names: Collection[str], side: str = "input") -> tuple[str | None, str]:
    """Split NAME=VALUE, either of which may hold an equals sign. The name is None where there is none."""
    for name in sorted(names, key=len, reverse=True):
        if text.startswith(f"{name}="):
            return name, os.path.expanduser(text[len(name) + 1 :])  # Not every shell expands a ~ there.
    name, equals, _ = text.partition("=")
    if equals and not os.path.exists(text) and not os.path.isdir(os.path.dirname(name)):
        raise InputError(f"the model has no {side} {quoted([name])}; its {side}s are {quoted([*names])}")
    return None, text


def check_outputs(options: argparse.Namespace, paths: Iterable[str | None]) -> None:
    """Refuse, before the work, a file that cannot be written or that the command reads."""
    for path in filter(None, paths):
        check_writable(path)
        check_spares(path, _files_read(options))


def _files_read(options: argparse.Namespace) -> Iterator[str]:
    file = read_model(options.model, options.memory_limit)
    yield from file.paths
    names = [info.name for info in file.graph.inputs]
    yield from (split_name(text, names)[1] for text in options.input)
    yield from filter(None, [getattr(options, "labels", None)])


def read_feed(inputs: Sequence[ValueInfo], options: argparse.Namespace) -> dict[str, Array]:
    """Read the inputs that --input gives."""
    infos = {info.name: info for info in inputs}
    feed: dict[str, Array] = {}
    for text in options.input:
        name, path = split_name(text, infos)
        if name is None:
            part = read_sample(path, inputs, picture_options(options))
        elif (dtype := infos[name].dtype) is not None and dtype.hasobject and not os.path.exists(path):
            part = {name: _objects(path, infos[name])}
        elif _is_literal(path):
            part = {name: _literal(path, infos[name])}
        else:
            part = {name: read_input(path, infos[name], picture_options(options))}
        if twice := part.keys() & feed.keys():
            raise InputError(f"input {quoted([*twice])} is given twice")
        feed |= part
    for path, rate in sample_rates(inputs, options).items():
        for name in infos.keys() & _RATE_INPUTS:
            if (feed.setdefault(name, _literal(str(rate), infos[name])) != rate).any():
                raise InputError(f"{path} has {rate:,} samples a second, but input {quoted([name])} says otherwise")
    if picture_options(options) != PictureOptions() and not picture_files(inputs, options):
        raise InputError("--size, --letterbox, --mean, --std and --bgr are for pictures, but no --input is one")
    return feed


def _is_literal(text: str) -> bool:
    return bool(re.fullmatch(r"\[.*\]|true|false|-?\d[\d.eE+-]*", text)) and not os.path.exists(text)


def _literal(text: str, info: ValueInfo) -> Array:
    try:
        given = np.array(json.loads(text))
        value = given.astype(info.dtype or given.dtype)
        if given.dtype.kind not in "biuf" or (value.dtype.kind != "f" and (value != given).any()):
            raise ValueError
    except (ValueError, TypeError, OverflowError):
        raise InputError(f"input {quoted([info.name])} takes {info.dtype} numbers, got {text}") from None
    return value.reshape((1,) * len(info.shape or ())) if value.ndim == 0 else value


def _objects(text: str, info: ValueInfo) -> Any:
    """Parse one string, or JSON that holds several strings, a sequence or a map."""
    if suffix(text) in (".npy", ".npz"):
        raise InputError(f"{text}: there is no such file")
    if not (is_container(info) or text.startswith("[")):
        return np.full((1,) * len(info.shape or ()), text, object)
    try:
        value = json.loads(text)
        if isinstance(value, dict) and "map(int" in type_name(np.dtype(info.dtype)):
            return {int(key): item for key, item in value.items()}  # JSON's keys are all strings.
    except (ValueError, RecursionError):
        raise InputError(f"input {quoted([info.name])} takes a file or JSON, got {text}") from None
    return value if is_container(info) else np.array(value, object)


def sample_rates(inputs: Sequence[ValueInfo], options: argparse.Namespace) -> dict[str, int]:
    """Return the rate of each file of --input that is a sound."""
    paths = [split_name(text, [info.name for info in inputs])[1] for text in options.input]
    return {path: rate for path in filter(os.path.isfile, paths) if (rate := sample_rate(path))}


def picture_files(inputs: Sequence[ValueInfo], options: argparse.Namespace) -> dict[str, str]:
    """Return the file of each input that was read from a picture."""
    given = [split_name(text, [info.name for info in inputs]) for text in options.input]
    piped = picture_options(options) != PictureOptions()  # A pipe cannot be read again to tell.
    return {
        name or inputs[0].name: path
        for name, path in given
        if (is_picture(path) if os.path.isfile(path) else piped and os.path.exists(path))
    }


@contextmanager
def size_hint(inputs: Sequence[ValueInfo], feed: dict[str, Array], options: argparse.Namespace) -> Iterator[None]:
    """Suggest --size if the run in this block fails on a picture, whose size is the likely cause."""
    try:
        yield
    except (InputError, MemoryLimitError) as error:
        names = list(picture_files(inputs, options))
        if not names or len(feed) < len(inputs):
            raise
        if isinstance(error, MemoryLimitError):
            raise MemoryLimitError(f"{error}; --size makes the picture smaller") from error
        axes, _ = layout(next(info for info in inputs if info.name == names[0]))
        size = [feed[names[0]].shape[axes.index(side)] for side in "WH"]
        nearest = [max(round(side / 32), 1) * 32 for side in size]
        advice = f"try --size {show_shape(nearest)}" if nearest != size else "try another --size"
        raise InputError(f"{error}; the model may not take a {show_shape(size)} picture: {advice}") from error
