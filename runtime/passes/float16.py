"""Compute float16 models in float32. Their inputs and outputs stay float16, and a Cast to float16 still rounds."""

import numpy as np

from ..graph import Graph, Node, ValueInfo
from ..steps.tensor import FLOAT, HALF
from .rewrite import Rewriter

_FLOAT_CODE, _HALF_CODE = 1, 10


def keep_halves(graph: Rewriter) -> None:
    """The weights of products, look-ups and large convolutions are widened only as they are used."""
    names = [name for name, value in graph.constants.items() if value.dtype == HALF and value.ndim >= 2 and value.size]
    if names:
        from . import packed

        packed.keep_halves(graph, names)


def widen_float16(graph: Rewriter) -> None:
    for name, value in graph.constants.items():
        if value.dtype == HALF:
            graph.constants[name] = value.astype(FLOAT)
    for node in graph.nodes():
        if node.attrs:
            _widen_attributes(graph, node)
    for info in graph.graph.inputs:
        if _is_half(info) and graph.readers(info.name):
            wide = graph.name(info.name)
            graph.redirect(info.name, wide)
            graph.prepend(Node("Cast", [info.name], [wide], {"to": _FLOAT_CODE}, info.name))
    for name in {info.name: None for info in graph.graph.outputs if _is_half(info)}:
        if name in graph.constants or graph.producer(name):
            wide = graph.rename(name)
            graph.append(Node("Cast", [wide], [name], {"to": _HALF_CODE}))


def _is_half(info: ValueInfo) -> bool:
    return info.dtype is not None and info.dtype == HALF


def _widen_attributes(graph: Rewriter, node: Node) -> None:
    for key, value in node.attrs.items():
        if type(value) is int:
            if value == _HALF_CODE and key in ("dtype", "output_dtype", "output_datatype"):
                node.attrs[key] = _FLOAT_CODE
        elif type(value) is np.ndarray and value.dtype == HALF:
            node.attrs[key] = value.astype(FLOAT)
        elif type(value) is Graph:
            for infos in (value.inputs, value.outputs):
                infos[:] = [info._replace(dtype=FLOAT) if _is_half(info) else info for info in infos]
    if node.op == "Cast" and node.attrs["to"] == _HALF_CODE:
        half = graph.name(node.outputs[0])
        rounded = Node("Cast", node.inputs, [half], node.attrs, node.name)
        graph.replace(node, rounded, Node("Cast", [half], node.outputs, {"to": _FLOAT_CODE}, node.name))
