"""Gives a whole model one namespace: functions are inlined, names made unique, and constants moved to the top."""

from array import array as compact_list
from typing import Any

import numpy as np

from .. import limits
from ..errors import ModelError, UnsupportedError, printable
from ..graph import SMALL_ARRAY_BYTES, Array, Graph, Node, ValueInfo
from ..onnx.file import Function, ModelFile, Reference
from ..records import NamedTuple
from ..system.memory import require

_NODE_BYTES = 2500
"""The bytes of Python objects that a node takes, from here to the first plan."""
_FEEDS_OVERRIDE = 4
"""The IR version from which an input's initializer is only its default."""
_LITERALS: dict[str, Any] = {
    **dict.fromkeys(["value_float", "value_floats"], np.float32),
    **dict.fromkeys(["value_int", "value_ints"], np.int64),
    **dict.fromkeys(["value_string", "value_strings"], object),
}


class _Scope:
    """The new names of what a graph or one call of a function defines, and the context in which its nodes are read."""

    def __init__(self, outer: "_Scope | None", depth: int, opsets: dict[str, int], attrs: dict[str, Any]) -> None:
        if depth > limits.NESTING:
            raise UnsupportedError(f"subgraphs or function calls are nested more than {limits.NESTING} deep")
        self.names = {"": ""}
        self.outer = outer
        self.depth = depth
        self.opsets = opsets
        self.attrs = attrs
        self.fallback: _Scope | None = None
        """Where a graph that was handed to a function finds the names that its caller does not define."""

    def find(self, name: str, reader: object) -> str:
        scopes = [self]
        for scope in scopes:
            if name in scope.names:
                return scope.names[name]
            scopes += [other for other in (scope.outer, scope.fallback) if other and other not in scopes]
        raise ModelError(f'{reader} needs "{printable(name)}", which nothing defines')


class _Closure(NamedTuple):
    """A graph as the attribute of a function's call. It is copied wherever the function's body refers to it."""

    graph: Graph
    scope: _Scope


class Flattener:
    """Copies a file's graph, leaving the file as it is. The outermost graph keeps its names."""

    def __init__(self, file: ModelFile) -> None:
        self.opsets: dict[Node, dict[str, int]] = {}
        """The opsets in force at each node of the copy."""
        self._functions = file.functions
        self._constants: dict[str, Array] = {}
        self._first_names: dict[int, str] = {}
        self._equal_constants: dict[str, str] = {}
        """Maps a small constant to an earlier, equal one that nodes read in its place."""
        self._used: set[str] = set()
        self._count = self._nodes = self._fields = 0
        defaults = file.graph.constants if file.ir_version >= _FEEDS_OVERRIDE else {}
        self._overridable = {info.name: info for info in file.graph.inputs if info.name in defaults}
        self.graph = self._graph(file.graph, _Scope(None, 0, file.opsets, {}))
        self.graph.overridable = tuple([_typed(info, defaults[info.name]) for info in self._overridable.values()])
        self.graph.constants = self._constants
        self.graph.metadata = dict(file.graph.metadata)

    def name(self, hint: str = "t") -> str:
        name = hint
        while name in self._used:
            self._count += 1
            name = f"{hint[:100]}~{self._count}"
        self._used.add(name)
        return name

    def constant(self, value: Array) -> str:
        name = self.name("c")
        self.graph.constants[name] = np.asarray(value, order="C")
        return name

    def _define(self, scope: _Scope, names: list[str]) -> None:
        for name in names:
            if name:
                if name in scope.names:
                    raise ModelError(f'"{printable(name)}" is defined twice')
                scope.names[name] = self.name(name)

    def _charge(self, graph: Graph) -> None:
        """Count a graph before copying it: functions that call one another can expand without bound."""
        self._nodes += len(graph.nodes)
        self._fields += len(graph.inputs) + len(graph.outputs) + len(graph.constants)
        self._fields += sum([len(node.inputs) + len(node.outputs) + len(node.attrs) for node in graph.nodes])
        if self._nodes > limits.NODES or self._fields > limits.FIELDS:
            raise UnsupportedError(f"the model has more than {limits.NODES:,} nodes or {limits.FIELDS:,} fields")
        require(_NODE_BYTES * self._nodes, "the graph", _NODE_BYTES * len(graph.nodes))

    def _graph(self, graph: Graph, scope: _Scope) -> Graph:
        self._charge(graph)
        inputs = [info for info in graph.inputs if info.name not in graph.constants]
        if not all(info.name for info in [*inputs, *graph.outputs]) or "" in graph.constants:
            raise ModelError("an input, an output or an initializer has no name")
        made = [name for node in graph.nodes for name in node.outputs]
        self._define(scope, [*[info.name for info in inputs], *graph.constants, *made])
        nodes: list[Node] = []
        for name, value in graph.constants.items():
            self._hoist(scope.names[name], value, scope, nodes)
        self._copy(graph.nodes, scope, nodes, "")
        inputs = [info._replace(name=scope.names[info.name]) for info in inputs]
        return Graph(nodes, inputs, [info._replace(name=scope.find(info.name, "an output")) for info in graph.outputs])

    def _hoist(self, name: str, value: Array, scope: _Scope, into: list[Node]) -> None:
        """Add a constant. All calls of a function share its constants, so that they are converted and packed once."""
        first = name if name in self._overridable else self._first_names.setdefault(id(value), name)
        if first is name:
            self._constants[name] = value
        elif value.nbytes <= SMALL_ARRAY_BYTES:
            self._constants[name], self._equal_constants[name] = value, first
        else:
            self._alias(first, name, scope, into)

    def _alias(self, old: str, new: str, scope: _Scope, into: list[Node]) -> None:
        into.append(Node("Identity", [old], [new]))
        self.opsets[into[-1]] = scope.opsets if "" in scope.opsets else {"": 1}

    def _copy(self, nodes: list[Node], scope: _Scope, into: list[Node], prefix: str) -> None:
        names, equal_constants = scope.names, self._equal_constants
        new_name = names.__getitem__
        for node in nodes:
            outputs = [*map(new_name, node.outputs)]
            attrs = self._attributes(node, scope) if node.attrs else {}
            if node.op == "Constant" and (value := _constant_value(node, attrs)) is not None:
                self._hoist(outputs[0] or self.name(), value, scope, into)
                continue
            inputs = [names[name] if name in names else scope.find(name, node) for name in node.inputs]
            if equal_constants:
                inputs = [equal_constants.get(name, name) for name in inputs]
            copy = Node(node.op, inputs, outputs, attrs, prefix + node.name)
            if node.op in self._functions:
                self._inline(copy, self._functions[node.op], scope, into)
            else:
                while inputs and not inputs[-1]:
                    inputs.pop()
                while outputs and not outputs[-1]:
                    outputs.pop()
                self.opsets[copy] = scope.opsets
                into.append(copy)

    def _attributes(self, node: Node, scope: _Scope) -> dict[str, Any]:
        attrs, is_call = {}, node.op in self._functions
        for name, value in node.attrs.items():
            if name.startswith("__") and not is_call:  # ONNX leaves these names to tools.
                continue
            if type(value) is Reference:
                value = scope.attrs.get(value.name)
            if type(value) is Graph:
                value = _Closure(value, scope)
            if type(value) is _Closure and not is_call:
                inner = _Scope(value.scope, scope.depth + 1, value.scope.opsets, value.scope.attrs)
                inner.fallback = scope
                value = self._graph(value.graph, inner)
            if type(value) is tuple:
                self._fields += len(value)
            elif type(value) in (list, compact_list):
                self._fields += len(value) // limits.LIST_SHARE
            if value is not None:
                attrs[name] = value
        return attrs

    def _inline(self, call: Node, function: Function, caller: _Scope, into: list[Node]) -> None:
        body = function.body
        self._charge(body)
        if len(call.inputs) > len(body.inputs) or len(call.outputs) > len(body.outputs):
            raise ModelError(f"{call}: it has more inputs or outputs than its function")
        self._fields += len(function.attributes) + len(function.opsets) + len(caller.opsets)
        scope = _Scope(None, caller.depth + 1, caller.opsets | function.opsets, function.attributes | call.attrs)
        arguments = iter(call.inputs)
        scope.names.update({info.name: next(arguments, "") for info in body.inputs if info.name})
        self._define(scope, [name for node in body.nodes for name in node.outputs])
        self._copy(body.nodes, scope, into, f"{call.name[-200:]}/")
        for info, name in zip(body.outputs, call.outputs, strict=False):
            if name:
                self._alias(scope.find(info.name, call), name, scope, into)


def _typed(info: ValueInfo, default: Array) -> ValueInfo:
    return info._replace(dtype=default.dtype) if info.dtype is None else info


def _constant_value(node: Node, attrs: dict[str, Any]) -> "Array | None":
    """Return the value of a Constant. For an unsupported kind it is None: the node stays, and is refused if needed."""
    if len(attrs) != 1 or len(node.outputs) != 1 or node.inputs:
        raise ModelError(f"{node}: expected one attribute, one output and no input")
    ((kind, value),) = attrs.items()
    if kind in ("value", "sparse_value") and isinstance(value, np.ndarray):
        return value
    if kind not in _LITERALS:
        return None
    try:
        if "string" in kind:
            "".join(value)  # It raises for anything but strings.
        return np.array(value, _LITERALS[kind])
    except (TypeError, ValueError, OverflowError):
        raise ModelError(f'{node}: attribute "{kind}" has the wrong type') from None
