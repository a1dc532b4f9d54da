"""Makes the caches that a model only adds to, such as `present = Concat(past, new)`, update in place.

It is applied to an optimised graph, when a state or a binding has said which outputs are fed back to which inputs.
ops/attention/in_place.py describes what it writes.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from ..graph import DType, Node, ValueInfo
from ..records import NamedTuple
from .attention import defer_repeats
from .rewrite import Rewriter

_WRITERS = {
    "Concat": {0: 0},
    "TensorScatter": {0: 0},
    "Attention": {1: 4, 2: 5},
    "com.microsoft.GroupQueryAttention": {1: 3, 2: 4},
    "com.microsoft.MultiHeadAttention": {1: 6, 2: 7},
}
"""For each operator that can update a cache: the position of each present output, and that of its past input."""


class InPlaceCache(NamedTuple):
    """An input that has become an extent. The graph's inputs end in the storage of each, and then one flag."""

    name: str
    axis: int
    dtype: DType
    """This is the element type of the cache's storage."""


class _Write(NamedTuple):
    node: Node
    output: int
    returned_by: Node | None
    """If an Identity lies between the node's output and the result of its graph, this is that Identity."""


def update_in_place(graph: Rewriter, pairs: Mapping[str, str], halves: bool = False) -> list[InPlaceCache]:
    """Rewrite those pairs of output and input that allow it. With `halves`, float32 keys and values are float16."""
    model, flag = graph.graph, graph.name("overwritten")
    positions = {info.name: position for position, info in enumerate(model.inputs)}
    caches: list[InPlaceCache] = []
    writes_of: dict[Node, list[tuple[_Write, str, str, bool]]] = {}
    for present, past in pairs.items():
        info, writes = model.inputs[positions[past]], _writes(graph, present, past)
        writers = {write.node for write in writes}
        # Any other reader might run after the update, and see it.
        is_private = all(node in writers or node.op == "Shape" for node in graph.readers(past))
        if not writes or not is_private or graph.is_output(past) or not info.shape or info.dtype is None:
            continue
        axes = {_axis(node) % len(info.shape) for node in writers}
        if len(axes) > 1:
            continue
        half = halves and info.dtype == np.float32 and len(info.shape) == 4
        half = half and all(node.op != "TensorScatter" for node in writers)
        caches.append(InPlaceCache(past, axes.pop(), np.dtype(np.float16) if half else info.dtype))
        storage, extent = graph.name(past), graph.name(past)
        model.inputs[positions[past]] = ValueInfo(extent, info.dtype, None)
        model.inputs.append(ValueInfo(storage, caches[-1].dtype, None))
        graph.prepend(Node("weebill.Filled", [storage, extent], [past]))
        for write in writes:
            writes_of.setdefault(write.node, []).append((write, storage, extent, half))
    if caches:
        model.inputs.append(ValueInfo(flag, np.dtype(np.int32), None))

    for node, own in writes_of.items():
        inner = Node("weebill.Append" if node.op == "Concat" else node.op, node.inputs, node.outputs, node.attrs)
        inputs, outputs, results, numbers = [*node.inputs], [*node.outputs], [], []
        for (_, output, returned_by), storage, extent, _ in own:
            position = _WRITERS[node.op][output]
            inputs[position] = extent
            inputs.append(storage)
            numbers.append((position, output))
            results.append(graph.name(outputs[output]))
            if returned_by is None:  # The graph's result keeps its name, and its readers get the cache.
                results[-1], outputs[output] = outputs[output], results[-1]
                graph.redirect(results[-1], outputs[output])
        attrs = {"node": inner, "caches": tuple(numbers)}
        graph.replace(node, Node("weebill.InPlace", [*inputs, flag], results + outputs, attrs, node.name))
        for ((_, output, returned_by), _, _, half), result in zip(own, results, strict=True):
            if returned_by is not None:
                graph.set_input(returned_by, 0, result)
            if half:
                _widen(graph, outputs[output])
    if halves:
        defer_repeats(graph)
    return caches


def appended_axes(graph: Rewriter, names: Iterable[str]) -> dict[str, int]:
    """Return the axis along which the model adds to each of these tensors, for those that it adds to."""
    return {name: _axis(node) for name in names for node in graph.readers(name) if node.op in _WRITERS}


def _axis(node: Node) -> int:
    return int(node.attrs.get("axis", -2))


def _writes(graph: Rewriter, name: str, past: str) -> list[_Write]:
    """Return the nodes that make a graph's result from `past`: one, or one for each branch that does."""
    node, returned_by = graph.producer(name), None
    if node is None or [info.name for info in graph.home(node).outputs].count(name) != 1:
        return []
    if node.op == "If" and not graph.readers(name):
        position = node.outputs.index(name)
        return [write for branch in node.subgraphs() for write in _writes(graph, branch.outputs[position].name, past)]
    if node.op == "Identity" and not graph.readers(name):
        name, returned_by = node.inputs[0], node
        node = graph.producer(name)
    if node is None or node.attrs.get("sliding_window_cache") or (node.op == "Concat" and len(node.inputs) != 2):
        return []
    output = node.outputs.index(name)
    positions = [position for position, source in enumerate(node.inputs) if source == past]
    return [_Write(node, output, returned_by)] if positions == [_WRITERS.get(node.op, {}).get(output)] else []


def _widen(graph: Rewriter, name: str) -> None:
    """Give the readers of a float16 tensor float32, but only after any repeat of its heads."""
    for node in graph.readers(name):
        if node.op in ("Unsqueeze", "Expand") and not graph.is_output(node.outputs[0]):
            _widen(graph, node.outputs[0])
        elif node.op != "Shape":
            wide = graph.name(name)
            graph.insert(node, Node("weebill.WidenCache", [name], [wide]))
            for position in [position for position, source in enumerate(node.inputs) if source == name]:
                graph.set_input(node, position, wide)
