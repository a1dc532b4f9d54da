"""Checks the types of a node's attributes as a file gives them, before anything computes with them."""

from collections.abc import Mapping
from typing import Any

from ..errors import ModelError, printable

# An attribute has the type of its default. Where that does not tell, ONNX gives a name the same type everywhere.
_EXAMPLES: dict[str, Any] = {
    **dict.fromkeys(["axis", "block_size", "blocksize", "dtype", "end", "hidden_size", "k", "K", "N"], 0),
    **dict.fromkeys(["num_groups", "num_outputs", "size", "to"], 0),
    **dict.fromkeys(["clip", "seed"], 0.0),
    **dict.fromkeys(["axes", "dilations", "ends", "kernel_shape", "output_padding", "output_shape", "pads"], (0,)),
    **dict.fromkeys(["perm", "shape", "split", "starts", "strides"], (0,)),
    **dict.fromkeys(["activation_alpha", "activation_beta", "scales"], (0.0,)),
    "activations": ("",),
    "equation": "",
}
_KINDS: dict[type, tuple[str, set[type]]] = {
    int: ("integer", {int}),
    float: ("number", {int, float}),
    str: ("string", {str}),
}


def check_types(attrs: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    for name, value in attrs.items():
        example: Any = _EXAMPLES.get(name, defaults.get(name))
        listed = type(example) is tuple and len(example) > 0
        if kind := _KINDS.get(type(example[0] if listed else example)):
            word, types = kind
            if not (type(value) is tuple and types.issuperset(map(type, value)) if listed else type(value) in types):
                wanted = f"a list of {word}s" if listed else f"one {word}"
                raise ModelError(f'attribute "{name}" must be {wanted}, but is {printable(repr(value), 80)}')
