"""Makes random inputs for the commands, in the shapes that --shape gives or the model declares."""

import argparse
import re
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from ..dtypes import type_name
from ..engine.feed import quoted
from ..errors import InputError, MemoryLimitError, show_shape
from ..files.containers import is_container
from ..graph import Array, Shape, ValueInfo
from .inputs import read_feed, split_name


def parse_shape(text: str) -> Shape:
    if text in ("", "scalar"):
        return ()
    if not re.fullmatch(r"\d{1,10}([x,]\d{1,10}){0,31}", text.lower()):
        raise InputError(f"expected a shape such as 1x3x640x640, got {text!r}")
    return tuple(map(int, re.split("[xX,]", text)))


def is_fixed(info: ValueInfo) -> bool:
    return info.shape is not None and all(isinstance(size, int) for size in info.shape)


def _fits(shape: Shape, info: ValueInfo) -> bool:
    if info.shape is None:
        return True
    pairs = zip(shape, info.shape, strict=False)
    return len(shape) == len(info.shape) and all(a == b for a, b in pairs if isinstance(b, int))


def input_shapes(inputs: Sequence[ValueInfo], texts: Sequence[str], feed: dict[str, Array]) -> dict[str, Shape]:
    """Return the shape of each input tensor, from the feed, from --shape, or from what the model declares."""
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
    """Return a feed of what --input gives, then of what is `known`, and of random inputs for the rest."""
    return fill_feed(inputs, options.shape, (known or {}) | read_feed(inputs, options))


def is_optional(info: ValueInfo) -> bool:
    return info.dtype is not None and type_name(info.dtype).startswith("optional")


def _absent(info: ValueInfo) -> Any:
    if not is_optional(info):
        raise InputError(f"input {quoted([info.name])} is a {type_name(np.dtype(info.dtype))}: give it with --input")
    return None


def fill_feed(inputs: Sequence[ValueInfo], texts: Sequence[str], given: dict[str, Array]) -> dict[str, Array]:
    """Add the inputs that are not given, in the shapes of --shape.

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
