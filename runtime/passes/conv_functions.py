"""A convolution takes over the functions of single elements that follow it, so that planning visits one node.

An integer convolution also takes over the conversion to int8 after those, which becomes part of its epilogue.
"""

from ..graph import Node
from ..lowering.functions import Activation
from ..ops.activation import activation_of
from ..ops.arithmetic import affine_of
from ..steps.tensor import FLOAT
from .quantized import INTEGER_CONVS
from .rewrite import Rewriter

MOST_FUNCTIONS = 8


def function_of(graph: Rewriter, node: Node, ndim: int = 1) -> Activation | None:
    """Return what a node does to each element of a float32 tensor of at least `ndim` dimensions, if that is all."""
    if len(node.outputs) != 1:
        return None
    return activation_of(node, graph.constants) or affine_of(node, graph.constants, ndim)


def attach_functions(graph: Rewriter) -> None:
    for conv in graph.nodes("Conv", "ConvTranspose", *INTEGER_CONVS):
        is_integer, weights = conv.op in INTEGER_CONVS, graph.constants.get(conv.inputs[1])
        if weights is None or not (is_integer or weights.dtype == FLOAT) or len(conv.outputs) != 1:
            continue
        functions: list[Activation] = []
        last, inputs, attrs = conv, [*conv.inputs], dict(conv.attrs)
        while len(functions) < MOST_FUNCTIONS and (reader := graph.sole_reader(last.outputs[0])):
            if (function := function_of(graph, reader, weights.ndim)) is None:
                break
            functions.append(function)
            last = reader
        reader = graph.sole_reader(last.outputs[0], "weebill.Convert")
        if is_integer and reader is not None and not isinstance(reader.attrs["to"], str):
            last, attrs["to"] = reader, reader.attrs["to"]
            inputs += reader.inputs[1:]
        if last is not conv:
            op = conv.op if is_integer else f"weebill.{conv.op}"
            graph.replace(last, Node(op, inputs, last.outputs, attrs | {"then": tuple(functions)}, conv.name))
