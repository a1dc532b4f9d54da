"""Finds the layer whose values are too large for float16."""

from collections.abc import Iterable, Mapping

import numpy as np

from ..graph import Array, Node

LARGEST = float(np.finfo(np.float16).max)
LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "MaxPool", "AveragePool")
"""What computes in float16. Other tensors, such as an attention mask, may be as large as they like."""


def _peak(x: Array) -> float:
    return float(np.abs(x).max(initial=0, where=np.isfinite(x))) if x.dtype.kind == "f" else 0.0


def first_overflow(
    nodes: Iterable[Node], exact: Mapping[str, Array], found: Mapping[str, Array]
) -> tuple[Node, float] | None:
    """Return the first node that gives infinity or NaN where float32 does not, or is a layer with values out of range.

    It comes with the largest value that it reads or writes in float32.
    """
    exact = {name: x for name, x in exact.items() if isinstance(x, np.ndarray)}
    for node in nodes:
        largest = max([_peak(exact[name]) for name in (*node.inputs, *node.outputs) if name in exact], default=0)
        lost = any(_is_lost(found[name], exact[name]) for name in node.outputs if name in found and name in exact)
        if lost or (node.op in LAYERS and largest > LARGEST):
            return node, largest
    return None


def _is_lost(found: Array, exact: Array) -> bool:
    comparable = exact.dtype.kind == "f" and found.shape == exact.shape
    return comparable and bool((np.isfinite(exact) & ~np.isfinite(found)).any())
