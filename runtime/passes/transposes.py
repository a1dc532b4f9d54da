"""Remove a Transpose and its inverse, between which there is only elementwise work.

Converters from TensorFlow leave such a pair between two convolutions, where it would end their chain.
"""

from ..graph import Array, Node, Shape
from .rewrite import Rewriter

_ELEMENTWISE = (
    *("Add", "Sub", "Mul", "Div", "Max", "Min", "PRelu", "Clip"),
    *("Relu", "LeakyRelu", "Elu", "Gelu", "HardSigmoid", "HardSwish", "Sigmoid", "Tanh"),
)


def cancel_transposes(graph: Rewriter) -> None:
    for last in graph.nodes("Transpose"):
        order, between, x = last.attrs.get("perm", ()), [], last.inputs[0]
        while (node := graph.sole_producer(x, *_ELEMENTWISE)) and (variable := _only_variable(graph, node, len(order))):
            between.append(node)
            x = variable
        first = graph.producer(x, "Transpose")
        if first is None or not _are_inverse(first.attrs.get("perm", ()), order):
            continue
        x = first.inputs[0]
        for node in reversed(between):
            inputs = [
                graph.constant(_transposed(graph.constants[name], order)) if name in graph.constants else name and x
                for name in node.inputs
            ]
            x = graph.name(node.outputs[0])
            graph.insert(last, Node(node.op, inputs, [x], node.attrs, node.name))
        graph.bypass(last, x)


def _only_variable(graph: Rewriter, node: Node, ndim: int) -> str | None:
    """Return a node's one input that is not constant, if the constants are small and add no axes to it."""
    variables = {name for name in node.inputs if name and name not in graph.constants}
    constants = [graph.constants[name] for name in node.inputs if name in graph.constants]
    are_vectors = all(value.ndim <= ndim and value.size == max(value.shape, default=1) for value in constants)
    return variables.pop() if len(variables) == 1 and are_vectors else None


def _are_inverse(first: Shape, second: Shape) -> bool:
    axes = list(range(len(first)))
    return bool(axes) and sorted(first) == sorted(second) == axes and [first[axis] for axis in second] == axes


def _transposed(value: Array, order: Shape) -> Array:
    return value if value.size == 1 else value.reshape((1,) * (len(order) - value.ndim) + value.shape).transpose(order)
