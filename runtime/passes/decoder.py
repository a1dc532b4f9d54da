"""Prepares an optimised decoder for `Generator`: only the last logits, and KV caches that can be rewound."""

from ..graph import Node, ValueInfo
from ..steps.tensor import INT64
from .rewrite import Rewriter

_ELEMENTWISE = ("Add", "Cast", "Div", "Identity", "Mul", "Sub", "Tanh", "weebill.Convert")
_BY_ROW = (
    "MatMul",
    "weebill.IntegerMatMul",
    "weebill.PackActivations",
    "weebill.PackedMatMul",
    "weebill.QuantizeBlocks",
)
"""Each row of these operators' results depends on one row of their first input."""


def prepare_decoder(graph: Rewriter, logits: str, unbounded: tuple[str, ...]) -> None:
    """Add three inputs, the starts, ends and axes of a Slice, which says for which tokens `logits` are computed.

    The sliding-window caches among the `unbounded` inputs keep all their tokens. Attention still sees only the window.
    """
    bounds = [graph.name(name) for name in ("starts", "ends", "axes")]
    graph.graph.inputs += [ValueInfo(name, INT64, (1,)) for name in bounds]
    _slice_early(graph, logits, bounds)
    for node in graph.nodes("com.microsoft.GroupQueryAttention"):
        if node.attrs.get("sliding_window_cache") and not set(node.inputs).isdisjoint(unbounded):
            attrs = node.attrs | {"sliding_window_cache": 0}
            graph.replace(node, Node(node.op, node.inputs, node.outputs, attrs, node.name))


def _slice_early(graph: Rewriter, name: str, bounds: list[str]) -> None:
    """Slice the input of the last layers that treat each token by itself, the language-model head among them."""
    node, first = graph.producer(name), None
    if node is None or graph.readers(name):
        return
    if node.op == "If":
        for branch in node.subgraphs():
            _slice_early(graph, branch.outputs[node.outputs.index(name)].name, bounds)
    while node is not None and (position := _row_input(graph, node)) is not None:
        if node.op in _BY_ROW:
            first = node
        elif first is not None:
            break
        node = graph.sole_producer(node.inputs[position])
    if first is not None:
        rows = graph.name("last")
        graph.insert(first, Node("Slice", [first.inputs[0], *bounds], [rows]))
        graph.set_input(first, 0, rows)


def _row_input(graph: Rewriter, node: Node) -> int | None:
    """Return the position of the one input whose rows are the tokens, if the node treats each by itself."""
    if node.op in _BY_ROW:
        return 0
    computed = [position for position, name in enumerate(node.inputs) if name and name not in graph.constants]
    return computed[0] if node.op in _ELEMENTWISE and len(computed) == 1 else None
