"""From the command line to a feed: --input and its picture options, and --shape."""

import argparse
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np

from ..dtypes import type_name
from ..engine.feed import quoted
from ..errors import InputError, MemoryLimitError, show_shape
from ..files.containers import is_container
from ..files.destinations import check_spares, check_writable
from ..files.pictures import PictureOptions
from ..files.samples import is_picture, read_input, read_sample, suffix
from ..graph import Array, Shape, ValueInfo
from ..onnx.reader import read_model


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
    parser._negative_number_matcher = re.compile(r"-\.?\d")  # Before Python 3.13, -0.5,-0.5 is taken for an option.
    add = parser.add_argument_group("pictures", "Pixels are scaled to 0..1, then become (x - mean) / std.").add_argument
    add("--size", type=_size, metavar="WxH", help="resize to this width and height")
    add("--letterbox", action="store_true", help="resize without stretching, and fill the rest with grey")
    add("--mean", type=_numbers, default=(mean,), metavar="M[,M,M]", help=f"one, or one a channel (default: {mean})")
    add("--std", type=_numbers, default=(std,), metavar="S[,S,S]", help=f"one, or one a channel (default: {std})")
    add("--bgr", action="store_true", help="the model's channels are blue, green, red")


def picture_options(options: argparse.Namespace) -> PictureOptions:
    return PictureOptions(options.size, options.mean, options.std, options.bgr, options.letterbox)


def add_arguments(parser: argparse.ArgumentParser, shapes: bool = False) -> None:
    explanation = "a .npy, a picture, a .npz of several inputs, or numbers such as sr=16000 or scales=[0,1,0]"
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


def parse_shape(text: str) -> Shape:
    if text in ("", "scalar"):
        return ()
    if not re.fullmatch(r"\d{1,10}([x,]\d{1,10}){0,31}", text.lower()):
        raise InputError(f"expected a shape such as 1x3x640x640, got {text!r}")
    return tuple(map(int, re.split("[xX,]", text)))


def read_feed(inputs: Sequence[ValueInfo], options: argparse.Namespace) -> dict[str, Array]:
    """The inputs that --input gives."""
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
    """One string, or in JSON several, a sequence or a map."""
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


def picture_files(inputs: Sequence[ValueInfo], options: argparse.Namespace) -> dict[str, str]:
    """The inputs that were read from pictures, and their files."""
    given = [split_name(text, [info.name for info in inputs]) for text in options.input]
    piped = picture_options(options) != PictureOptions()  # A pipe cannot be read again to tell.
    return {
        name or inputs[0].name: path
        for name, path in given
        if (is_picture(path) if os.path.isfile(path) else piped and os.path.exists(path))
    }


@contextmanager
def size_hint(inputs: Sequence[ValueInfo], feed: dict[str, Array], options: argparse.Namespace) -> Iterator[None]:
    """Around a run: where it fails on a picture, the picture's size is the likely cause."""
    try:
        yield
    except (InputError, MemoryLimitError) as error:
        names = list(picture_files(inputs, options))
        if not names or len(feed) < len(inputs):
            raise
        if isinstance(error, MemoryLimitError):
            raise MemoryLimitError(f"{error}; --size makes the picture smaller") from error
        height, width = sorted(sorted(enumerate(feed[names[0]].shape), key=lambda axis: axis[1])[-2:])
        nearest = [max(round(side / 32), 1) * 32 for _, side in (width, height)]
        advice = f"try --size {show_shape(nearest)}" if nearest != [width[1], height[1]] else "try another --size"
        raise InputError(f"{error}; the model may not take a {width[1]}x{height[1]} picture: {advice}") from error


def is_fixed(info: ValueInfo) -> bool:
    return info.shape is not None and all(isinstance(size, int) for size in info.shape)


def _fits(shape: Shape, info: ValueInfo) -> bool:
    if info.shape is None:
        return True
    pairs = zip(shape, info.shape, strict=False)
    return len(shape) == len(info.shape) and all(a == b for a, b in pairs if isinstance(b, int))


def input_shapes(inputs: Sequence[ValueInfo], texts: Sequence[str], feed: dict[str, Array]) -> dict[str, Shape]:
    """The shape of every tensor among the inputs: from the feed, from --shape, or from what the model declares."""
    inputs = [info for info in inputs if not is_container(info)]
    shapes: dict[str, Shape] = {}
    for text in texts:
        name, rest = split_name(text, [info.name for info in inputs])
        shape = parse_shape(rest)
        chosen = [info for info in inputs if name in (None, info.name)]
        if not (fitting := [info.name for info in chosen if _fits(shape, info)]):
            declared = ", ".join(f"{quoted([info.name])} is {show_shape(info.shape or ())}" for info in chosen)
            raise InputError(f"the shape {show_shape(shape)} does not fit: {declared or 'the model has no inputs'}")
        shapes |= {each: shape for each in fitting if name is not None or each not in shapes}
    shapes |= {info.name: feed[info.name].shape for info in inputs if info.name in feed}
    named: dict[int | str | None, int] = {}
    for info in inputs:
        pairs = zip(info.shape or (), shapes.get(info.name, ()), strict=False)
        named |= {axis: size for axis, size in pairs if isinstance(axis, str)}
    return {info.name: shapes[info.name] if info.name in shapes else _declared(info, named) for info in inputs}


def _declared(info: ValueInfo, named: dict[int | str | None, int]) -> Shape:
    """A free size is that of the same name in another input. One that is left is a batch of 1, unless it is last."""
    sizes = [named.get(size, size) for size in info.shape or ()]
    free = [axis for axis, size in enumerate(sizes) if not isinstance(size, int)]
    if info.shape is None or len(free) > 1 or (free and 0 < free[0] == len(sizes) - 1):
        declared = "not declared" if info.shape is None else show_shape(info.shape)
        raise InputError(f"the shape of input {quoted([info.name])} is {declared}: give its sizes with --shape")
    return tuple(size if isinstance(size, int) else 1 for size in sizes)


def make_feed(
    inputs: Sequence[ValueInfo], options: argparse.Namespace, known: dict[str, Array] | None = None
) -> dict[str, Array]:
    """What --input gives, then what is `known`; the rest is made up."""
    return fill_feed(inputs, options.shape, (known or {}) | read_feed(inputs, options))


def is_optional(info: ValueInfo) -> bool:
    return info.dtype is not None and type_name(info.dtype).startswith("optional")


def _absent(info: ValueInfo) -> Any:
    if not is_optional(info):
        raise InputError(f"input {quoted([info.name])} is a {type_name(np.dtype(info.dtype))}: give it with --input")
    return None


def fill_feed(inputs: Sequence[ValueInfo], texts: Sequence[str], given: dict[str, Array]) -> dict[str, Array]:
    """Make up the inputs that are not given, in the shapes of --shape.

    Floats are random from 0 to 1, and bytes from 0 to 127. Other integers are 1, which suits indices and masks.
    Strings are "1", and an optional is absent.
    """
    feed, shapes = dict(given), input_shapes(inputs, texts, given)
    random = np.random.default_rng(0)
    feed |= {info.name: _absent(info) for info in inputs if is_container(info) and info.name not in feed}
    for name, dtype, _ in inputs:
        if name not in feed:
            shape, dtype = shapes[name], dtype or np.dtype(np.float32)
            try:
                if dtype.kind == "f":
                    feed[name] = random.random(shape, np.float32).astype(dtype, copy=False)
                elif dtype.itemsize == 1 and dtype.kind != "b":
                    feed[name] = random.integers(0, 128, shape, dtype)
                else:
                    feed[name] = np.full(shape, "1" if dtype.hasobject else 1, dtype)
            except (ValueError, MemoryError):
                size = prod(shape) * dtype.itemsize
                raise MemoryLimitError(f"an input of {show_shape(shape)} needs {size:,} bytes") from None
    return {info.name: feed[info.name] for info in inputs}
