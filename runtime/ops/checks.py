"""Checks of the small inputs that operators take as arguments: shapes, axes and counts."""

import sys
from collections.abc import Iterable, Mapping
from math import isfinite, prod
from typing import Any

import numpy as np

from .. import limits
from ..dtypes import is_boxed
from ..errors import InputError, MemoryLimitError, ModelError, UnsupportedError, blaming, printable, show_shape
from ..graph import Array, Node, Shape
from ..steps.tensor import Tensor
from .base import Editor, axis_index


def integers(value: "Array | Tensor", what: str) -> list[int]:
    """Return the elements of a list of integers, which is an array or a shape input."""
    if value.ndim > 1 or (value.dtype.kind not in "iuO" and value.size):
        raise InputError(f"{what} must be a list of integers, got {value.dtype} of shape {show_shape(value.shape)}")
    return elements(value)


def number(value: "Array | Tensor", what: str) -> Any:
    """Return the only element of an array or of a shape input."""
    if value.size != 1:
        raise InputError(f"{what} must be one number, got shape {show_shape(value.shape)}")
    return elements(value)[0]


def integer(value: "Array | Tensor", what: str) -> int:
    """Return the only element of an array or of a shape input, as an integer. A float is rounded towards zero."""
    item = number(value, what)
    if value.dtype.kind == "f" and not isfinite(item):
        raise InputError(f"{what} must be an integer, got {item}")
    return item if value.dtype.kind in "iuO" else int(item)


def elements(value: "Array | Tensor") -> list[Any]:
    """Return the elements of an array or of a known tensor, in one flat list."""
    items: list[Any] = value.tolist() if isinstance(value, Tensor) else value.reshape(-1).tolist()
    if items and type(items[0]) is str:
        raise InputError("a size, an axis or a count must be a number, not a string")
    return items


def distinct_axes(axes: Iterable[int], ndim: int) -> list[int]:
    result = [axis_index(axis, ndim) for axis in axes]
    if len(result) > 1 and len(set(result)) != len(result):
        raise InputError(f"axes {printable(str(result))} name one axis twice")
    return result


def checked_shape(sizes: Iterable[int]) -> Shape:
    """Return sizes that came from a model's data as a shape, or raise if no tensor can have it."""
    shape = tuple(sizes)
    if len(shape) > limits.RANK:
        raise UnsupportedError(f"the result has {len(shape):,} dimensions, and the limit is {limits.RANK}")
    # The strides of an empty tensor must fit too, so its other sizes still count.
    extent = prod(shape) or prod(filter(None, shape))
    if any(size < 0 for size in shape) or extent > 2**63 - 1:
        raise InputError(f"shape {show_shape(shape)} is impossible")
    if sys.maxsize < 1 << 32 and extent > sys.maxsize:
        raise MemoryLimitError(f"shape {show_shape(shape)} is more than a 32-bit system can address")
    return shape


def choice(attrs: dict[str, Any], name: str, *options: str) -> str:
    value: str = attrs[name]
    if value not in options:
        listed = ", ".join(filter(None, options))
        raise UnsupportedError(f'{name} "{printable(str(value))}" is not supported, only {listed}')
    return value


def attributes_to_inputs(node: Node, editor: Editor, *names: str) -> None:
    """Move attributes that a later opset made int64 inputs, in this order, to after the node's first input."""
    values = [node.attrs.pop(name, None) for name in names]
    while values and values[-1] is None:
        values.pop()
    node.inputs += ["" if value is None else editor.constant(np.array(value, np.int64)) for value in values]


def constant_axes(node: Node, constants: Mapping[str, Array]) -> Shape | None:
    """Return the axes that a Reduce node lists, as it writes them, or None if it lists none or they are computed."""
    if len(node.inputs) > 1 and node.inputs[1] in constants:
        with blaming(node):
            return tuple(integers(constants[node.inputs[1]], "axes")) or None
    return node.attrs.get("axes") or None


def check_tensor(*inputs: Array) -> None:
    """A dynamic operator gets its inputs unchecked, so one may be a boxed container."""
    if any(map(is_boxed, inputs)):
        raise InputError("it takes tensors, not a sequence, a map or an absent optional")


def check_floats(x: Tensor) -> None:
    if x.dtype.kind != "f":
        raise InputError(f"it takes floats, not {x.dtype}")


def check_numbers(*inputs: Tensor) -> None:
    for x in inputs:
        if x.dtype.kind not in "fiu":
            raise InputError(f"it takes numbers, not {x.dtype}")


def check_index_type(indices: Tensor) -> None:
    if indices.dtype.kind != "i":
        raise InputError(f"indices must be int32 or int64, got {indices.dtype}")


def check_range(what: str, values: Array, stop: int) -> None:
    if (outside := values[(values < 0) | (values >= stop)]).size:
        raise InputError(f"{what} {outside[0]} is out of range: it must be from 0 to {stop - 1}")


def check_input_shape(name: str, x: Tensor | None, *shapes: Shape) -> None:
    """Check that an optional input is omitted, or has one of these shapes."""
    if x is not None and x.shape not in shapes:
        wanted = " or ".join(map(show_shape, shapes))
        raise InputError(f"{name} must have shape {wanted}, but has {show_shape(x.shape)}")


# An attribute has the type of its default. Where that does not tell, ONNX gives a name the same type everywhere.
_EXAMPLES: dict[str, Any] = {
    **dict.fromkeys(["axis", "block_size", "blocksize", "dtype", "end", "hidden_size", "k", "K", "N"], 0),
    **dict.fromkeys(["ignore_index", "num_groups", "n_targets", "num_outputs", "opset", "size", "to"], 0),
    **dict.fromkeys(["clip", "seed"], 0.0),
    **dict.fromkeys(["axes", "dilations", "ends", "kernel_shape", "output_padding", "output_shape", "pads"], (0,)),
    **dict.fromkeys(["perm", "shape", "split", "starts", "strides"], (0,)),
    **dict.fromkeys(["activation_alpha", "activation_beta", "scales"], (0.0,)),
    "activations": ("",),
    **dict.fromkeys(["direction", "equation"], ""),
}
_KINDS: dict[type, tuple[str, set[type]]] = {
    int: ("integer", {int}),
    float: ("number", {int, float}),
    str: ("string", {str}),
}


def check_types(attrs: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    """Check that each attribute of a node has the type that its operator expects."""
    for name, value in attrs.items():
        example: Any = defaults.get(name)
        example = example if type(example) in _KINDS else _EXAMPLES.get(name, example)
        listed = type(example) is tuple and len(example) > 0
        if kind := _KINDS.get(type(example[0] if listed else example)):
            word, types = kind
            items = value if type(value) is tuple else (value,)
            if (type(value) is tuple) != listed or not types.issuperset(map(type, items)):
                wanted = f"a list of {word}s" if listed else f"one {word}"
                raise ModelError(f'attribute "{name}" must be {wanted}, but is {printable(repr(value), 80)}')
