"""A convolution takes over the functions of single elements that follow it, so that planning visits one node."""

from ..graph import Node
from ..lowering.functions import Activation
from ..ops.activation import activation_of
from ..ops.arithmetic import affine_of
from ..steps.tensor import FLOAT
from .rewrite import Rewriter

MOST_FUNCTIONS = 8


def attach_functions(graph: Rewriter) -> None:
    for conv in graph.nodes("Conv", "ConvTranspose", "weebill.IntegerConv", "weebill.IntegerConvTranspose"):
        integer = "Integer" in conv.op
        weights = graph.constants.get(conv.inputs[3 if integer else 1]) if len(conv.inputs) > 1 else None
        if weights is None or not (integer or weights.dtype == FLOAT) or len(conv.outputs) != 1 or "then" in conv.attrs:
            continue
        functions: list[Activation] = []
        last = conv
        while len(functions) < MOST_FUNCTIONS and (reader := graph.sole_reader(last.outputs[0])):
            function = activation_of(reader, graph.constants) or affine_of(reader, graph.constants, weights.ndim)
            if function is None or len(reader.outputs) != 1:
                break
            functions.append(function)
            last = reader
        if functions:
            attrs = {**conv.attrs, "then": tuple(functions)}
            op = conv.op if integer else f"weebill.{conv.op}"
            graph.replace(last, Node(op, conv.inputs, last.outputs, attrs, conv.name))
