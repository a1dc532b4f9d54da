"""Layers that step back from int8 to float16. The file lists them in its metadata, and stays a float32 graph."""

import json
from collections.abc import Sequence
from math import sqrt

import numpy as np

from ..dtypes import type_code
from ..graph import Node
from .editing import Editor, add_node
from .forms import Form

LARGEST_VALUE = float(np.finfo(np.float16).max) / 16
"""A layer whose calibrated values reach further stays in float32, since other inputs might overflow."""


def in_float16(form: Form) -> Form:
    """Change a form that computes in float32 into one that computes in float16."""
    form.float16 = True
    form.name = "float16" if form.bits == 32 else f"{form.name} in float16"
    return form


def list_layers(editor: Editor, forms: Sequence[Form]) -> None:
    if names := [form.weights.node.name for form in forms if form.float16]:
        editor.graph.metadata["weebill.float16_layers"] = json.dumps(names)


def simulate(editor: Editor, forms: Sequence[Form]) -> None:
    """Give the float16 layers about the error that they will have, on a CPU that cannot compute in float16.

    A layer's input is rounded, and its output gets the noise of as many rounded additions as it has products.
    """
    for seed, form in enumerate(form for form in forms if form.float16):
        weights = form.weights
        node = editor.copies[weights.node]
        halves = add_node(editor, node, "Cast", node.inputs[:1], {"to": type_code(np.dtype(np.float16))})
        editor.set_input(node, 0, add_node(editor, node, "Cast", [halves], {"to": type_code(np.dtype(np.float32))}))
        spread = 2**-12 * sqrt(weights.values.size / weights.values.shape[weights.output_axis])
        identity, y = editor.detach_output(weights.node)
        attrs = {"low": 1 - spread, "high": 1 + spread, "seed": float(seed)}
        noise = add_node(editor, identity, "RandomUniformLike", [y], attrs)
        editor.replace(identity, Node("Mul", [y, noise], identity.outputs))
