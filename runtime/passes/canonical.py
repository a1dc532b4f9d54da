"""Turns a ModelFile into a Graph in the one form that everything later expects, which `Graph` describes."""

from collections.abc import Iterator, Sequence

import numpy as np

from .. import ops
from ..dtypes import type_name
from ..errors import InputError, ModelError, UnsupportedError, blaming, printable
from ..graph import Graph, Node, ValueInfo
from ..onnx.file import CURRENT, ModelFile, Unreadable
from ..ops.base import Operator
from ..ops.checks import check_types
from .inline import Flattener
from .types import declare_outputs

_LISTED = 50
_NEWEST = {"": CURRENT, "ai.onnx.ml": 5, "com.microsoft": 1}
"""The newest opset of each domain. A later one may have changed what an operator means."""
_BLOCKED_LAYOUT = "com.microsoft.nchwc."
"""The domain of the operators into which ONNX Runtime's optimizer rewrites convolutions for one CPU."""
_ANY = object()
_INERT_ATTRIBUTES = {
    "consumed_inputs": _ANY,  # a hint about memory, from before opset 6
    "spatial": 1,
    "weight_prepacked": 0,
    "kv_cache_bit_width": 0,
    # These three concern only inputs that are refused, and the last only `do_rotary`.
    **dict.fromkeys(["q_norm_epsilon", "k_norm_epsilon", "qk_norm_epsilon", "rotary_embedding_dim"], _ANY),
}
"""Where an operator does not read one of these attributes, it is accepted at the value that changes nothing."""


def normalize(file: ModelFile, outputs: Sequence[str] | None = None, target: int = CURRENT) -> Graph:
    """Return the part of the model that `outputs` need, with each operator in its form at opset `target`.

    The target is 13 or later, and no older than the file.
    The result shares the file's arrays: let go of the file, so that passes and packing can free them.
    """
    graph, problems = _normalize(file, outputs, target)
    if problems:
        raise refusal(problems)
    declare_outputs(graph)
    return graph


def refusal(problems: Sequence[str]) -> UnsupportedError:
    """Return the error for what `unsupported` lists, with what to do about it."""
    more = f"; and {len(problems) - _LISTED:,} more" if len(problems) > _LISTED else ""
    steps = dict.fromkeys(map(_next_step, problems))
    return UnsupportedError(
        f"the model uses what Weebill does not support: {'; '.join(problems[:_LISTED])}{more}. {' '.join(steps)}"
    )


def _next_step(problem: str) -> str:
    if problem.startswith("type ") or " (type " in problem:
        return "Export the model in float32 or float16."
    if problem.startswith(_BLOCKED_LAYOUT):
        return "ONNX Runtime optimised this file for one kind of CPU: load the file that it was optimised from."
    if problem.startswith("opset "):
        return "Upgrade Weebill, or bring the model to that opset with onnx.version_converter.convert_version."
    if problem.endswith("or later)"):
        return "Bring it to a later opset with onnx.version_converter."
    return "Supply an operator with weebill.register_op, or export the model without it."


def unsupported(file: ModelFile, outputs: Sequence[str] | None = None) -> list[str]:
    """List every operator, attribute and type that keeps the model from loading, each as a short printable phrase."""
    return _normalize(file, outputs, CURRENT)[1]


def _normalize(file: ModelFile, outputs: Sequence[str] | None, target: int) -> tuple[Graph, list[str]]:
    flat = Flattener(file)
    graph = flat.graph
    if outputs is not None:
        graph.outputs = _select(graph, outputs)
    if not graph.outputs:
        raise ModelError("the model has no outputs")
    needed = _keep_needed(graph)
    graph.constants = {name: value for name, value in graph.constants.items() if name in needed}
    if outputs is not None:
        graph.dropped = tuple([info.name for info in graph.inputs if info.name not in needed])
        graph.inputs = [info for info in graph.inputs if info.name in needed]
    graph.dropped += tuple([info.name for info in graph.overridable if info.name not in needed])
    graph.overridable = tuple([info for info in graph.overridable if info.name in needed])
    problems: dict[str, None] = {}
    graphs = list(graph.walk())
    used = {info.name for inner in graphs for info in inner.outputs}
    used.update([name for inner in graphs for node in inner.nodes for name in node.inputs])
    for inner in graphs:
        inner.nodes = [new for node in inner.nodes for new in _upgrade(node, flat, target, used, problems)]
    problems.update(dict.fromkeys(f"type {name}" for name in _opaque_types(graph)))
    return graph, list(problems)


def _select(graph: Graph, names: Sequence[str]) -> list[ValueInfo]:
    if not isinstance(names, list | tuple) or not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"outputs must be a list of one or more names, got {printable(repr(names))}")
    infos = {name: ValueInfo(name, None, None) for node in graph.nodes for name in node.outputs if name}
    infos.update({name: ValueInfo(name, value.dtype, value.shape) for name, value in graph.constants.items()})
    infos.update({info.name: info for info in graph.inputs + graph.outputs})
    for name in names:
        if name not in infos:
            from difflib import get_close_matches

            close = ", ".join(f'"{printable(other)}"' for other in get_close_matches(name, list(infos)[:10_000]))
            raise InputError(f'the model has no tensor "{printable(name)}"' + (close and f"; it has {close}"))
    return [infos[name] for name in dict.fromkeys(names)]


def _keep_needed(graph: Graph) -> set[str]:
    """Drop the nodes that no output needs, sort the rest, and return what they take from outside."""
    producers = {name: node for node in graph.nodes for name in node.outputs}
    reads: dict[Node, list[str]] = {}
    outside = set()
    wanted = [info.name for info in graph.outputs]
    while wanted:
        name = wanted.pop()
        node = producers.get(name)
        if node is None:
            outside.add(name)
        elif node not in reads:
            reads[node] = [name for name in node.inputs if name]
            for inner in node.subgraphs() if node.attrs else ():
                reads[node] += _keep_needed(inner)
            wanted += reads[node]

    # Depth first from each node in turn, so that a graph in a good order keeps it.
    done: dict[Node, None] = {}
    for first in graph.nodes:
        if first in reads and first not in done:
            for name in reads[first]:
                if name in producers and producers[name] not in done:
                    break
            else:
                done[first] = None
                continue
            path = {first: iter(reads[first])}
            while path:
                node, rest = next(reversed(path.items()))
                for name in rest:
                    earlier = producers.get(name)
                    if earlier is not None and earlier not in done:
                        if earlier in path:
                            raise ModelError(f"the graph has a cycle through {earlier}")
                        path[earlier] = iter(reads[earlier])
                        break
                else:
                    done[path.popitem()[0]] = None
    graph.nodes = list(done)
    return outside


def _upgrade(node: Node, flat: Flattener, target: int, used: set[str], problems: dict[str, None]) -> list[Node]:
    """Return the node in its current form, checked, so that passes can trust its attributes and its inputs' count."""
    op = node.op
    kind = None if op.startswith("weebill.") else ops.CUSTOM.get(op) or ops.find(op)
    if kind is None and op != "Constant":
        problems[printable(op)] = None
        return [node]
    if kind is None or Unreadable in map(type, node.attrs.values()):
        unread = [name for name, value in node.attrs.items() if kind is None or type(value) is Unreadable]
        problems[f'{printable(op)} (the type of attribute "{printable(unread[0])}" is not supported)'] = None
        return [node]
    domain = op.rpartition(".")[0]
    opset = flat.opsets[node].get(domain, 1 if domain else None)
    if opset is None:
        raise ModelError(f"{node}: the model does not say which opset it follows")
    if opset < kind.since:
        problems[f"{op} at opset {opset} (it needs {kind.since} or later)"] = None
        return [node]
    if op not in ops.CUSTOM and opset > (newest := _NEWEST.get(domain, opset)):
        problems[f"opset {opset} of {domain or 'ONNX'} (the newest that it reads is {newest})"] = None
        return [node]
    if kind.optional_outputs:
        _omit_unused_outputs(node, used)
    if op not in ops.CUSTOM and kind.most_outputs and any(node.outputs[kind.most_outputs :]):
        raise ModelError(f"{node}: it has {len(node.outputs)} outputs, but gives at most {kind.most_outputs}")
    try:
        if node.attrs and op not in ops.CUSTOM:
            _drop_inert_attributes(node, kind)
            check_types(node.attrs, kind.attributes)
        nodes = kind.upgrade(node, opset, target, flat)
        for new in nodes:
            (ops.find(new.op) or kind)(new)
    except UnsupportedError as error:
        problems[f"{op} ({error})"] = None
        return [node]
    except Exception:
        with blaming(node):
            raise
    return nodes


def _omit_unused_outputs(node: Node, used: set[str]) -> None:
    """Omit the optional outputs that an exporter has named and nothing reads, so that they need no support."""
    node.outputs[1:] = [name if name in used else "" for name in node.outputs[1:]]
    while not node.outputs[-1]:
        node.outputs.pop()


def _drop_inert_attributes(node: Node, kind: type[Operator]) -> None:
    for name in [name for name in node.attrs if name in _INERT_ATTRIBUTES and name not in kind.attributes]:
        value, inert = node.attrs[name], _INERT_ATTRIBUTES[name]
        if inert is _ANY or (type(value) is int and value == inert):
            del node.attrs[name]


def _opaque_types(graph: Graph) -> Iterator[str]:
    dtypes = [value.dtype for value in graph.constants.values()]
    for inner in graph.walk():
        dtypes += [info.dtype for info in inner.inputs + inner.outputs if info.dtype is not None]
        dtypes += [value.dtype for node in inner.nodes for value in node.attrs.values() if type(value) is np.ndarray]
    return (type_name(dtype) for dtype in dtypes if dtype.kind == "V")
