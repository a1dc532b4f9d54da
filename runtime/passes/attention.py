"""Fuses decomposed attention: a product, scalings and masks, a softmax and another product become one node."""

from math import inf

from ..graph import Node
from .rewrite import Rewriter

MOST_CHANGES = 4


def fuse_attention(graph: Rewriter) -> None:
    _drop_expansions(graph)
    for softmax in graph.nodes("Softmax", "weebill.FlatSoftmax"):
        before = _scores(graph, softmax.inputs[0], MOST_CHANGES)
        after = _weighting(graph, softmax) if before else None
        if not before or not after:
            continue
        nodes = [*before, softmax, *after]
        made = [node.outputs[0] for node in nodes]
        others = [name for node in nodes[1:-1] for name in node.inputs if name not in made]
        inputs = [*nodes[0].inputs, nodes[-1].inputs[1], *others]
        fuse_nodes(graph, "weebill.Attention", nodes, inputs, softmax.name, changes=len(before) - 1)
    defer_repeats(graph)


def defer_repeats(graph: Rewriter) -> None:
    for node in graph.nodes("weebill.Attention", "Attention"):
        _, keys, values, *_ = node.inputs
        _defer_copy(graph, keys)
        _defer_copy(graph, values)


def fuse_nodes(graph: Rewriter, op: str, nodes: list[Node], inputs: list[str], name: str, **attrs: int) -> None:
    """Replace the last of `nodes` with an operator of ops/fused.py that stands for them all."""
    numbers = {tensor: str(number) for number, tensor in enumerate(inputs + [node.outputs[0] for node in nodes])}
    parts = tuple([Node(n.op, [numbers[tensor] for tensor in n.inputs], n.outputs, n.attrs, n.name) for n in nodes])
    graph.replace(nodes[-1], Node(op, inputs, nodes[-1].outputs, {"nodes": parts, **attrs}, name))


def _defer_copy(graph: Rewriter, name: str) -> None:
    """Where keys or values are repeated or widened, let the views on their way to attention defer that copy."""
    way = []
    while node := graph.producer(name, "Reshape", "Transpose", "Mul"):
        way.append(node)
        name = node.inputs[0]
        if node.op == "Mul" and not graph.producer(name, "Reshape", "Transpose"):
            name = node.inputs[1]
    for node in way if graph.producer(name, "Expand", "weebill.WidenCache") else ():
        if node.op != "Mul":
            graph.replace(node, Node(f"weebill.{node.op}", node.inputs, node.outputs, node.attrs, node.name))


def _drop_expansions(graph: Rewriter) -> None:
    """A mask need not be expanded to the shape of the scores, which would be a second reader of them."""
    for where in graph.nodes("Where"):
        expand = graph.producer(where.inputs[0], "Expand")
        shape = graph.producer(expand.inputs[1], "Shape") if expand else None
        if expand and shape and not shape.attrs and shape.inputs[0] in where.inputs[1:]:
            graph.set_input(where, 0, expand.inputs[0])


def _scores(graph: Rewriter, name: str, changes_left: int) -> list[Node] | None:
    """Return the nodes from a MatMul to `name`, if each has no other reader than the next."""
    node = graph.sole_producer(name, "MatMul", "Add", "Sub", "Mul", "Div", "Where")
    if node is None or node.op == "MatMul":
        return None if node is None or node.inputs[1] in graph.constants else [node]
    if node.op == "Where":
        _, if_true, if_false = node.inputs
        fills = {if_true: graph.scalar(if_false, 4), if_false: graph.scalar(if_true, 4)}
        sources = [source for source, fill in fills.items() if fill is not None and fill < inf]
    else:
        sources = node.inputs if node.op in ("Add", "Mul") else node.inputs[:1]
    for source in sources if changes_left else ():
        if nodes := _scores(graph, source, changes_left - 1):
            return [*nodes, node]
    return None


def _weighting(graph: Rewriter, softmax: Node) -> list[Node] | None:
    """Return the nodes from a softmax to the MatMul by the values. PyTorch clears the NaN of wholly masked rows."""
    name, nodes = softmax.outputs[0], []
    readers = sorted(graph.readers(name), key=lambda node: node.op)
    if [node.op for node in readers] == ["IsNaN", "Where"] and not graph.is_output(name):
        where = readers[1]
        if graph.match(where, ("Where", ("IsNaN", "p"), 0, "p")) and graph.home(where) is graph.home(softmax):
            name, nodes = where.outputs[0], readers
    last = graph.sole_reader(name, "MatMul")
    if last is None or last.inputs[0] != name or last.inputs[1] in graph.constants:
        return None
    return [*nodes, last]
