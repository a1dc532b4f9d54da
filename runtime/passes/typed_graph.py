"""The types that assign_types.py has chosen so far, and the conversions that follow from them."""

from typing import Any

import numpy as np

from ..graph import Node
from ..ops.typed import ElementType
from ..steps.tensor import HALF
from .rewrite import Rewriter

FLOAT32, FLOAT16 = "float32", "float16"
_TAKE_ANY_TYPE = ("weebill.Convert", "Shape", "Size")


class TypedGraph:
    def __init__(self, graph: Rewriter) -> None:
        self.graph = graph
        self.types: dict[str, ElementType] = {}
        """The type of each tensor that is no longer float32."""
        self.input_types: dict[Node, dict[int, ElementType]] = {}
        """The types that a node needs, by the position of the input. It takes its other inputs as they were."""
        self._converted: dict[Any, str] = {}

    def assign(self, node: Node, inputs: dict[int, ElementType], result: ElementType) -> None:
        """Record the types that a node of the graph takes and gives."""
        self.input_types[node] = inputs
        if result != FLOAT32:
            self.types.update(dict.fromkeys(filter(None, node.outputs), result))

    def add(self, before: Node, op: str, inputs: list[str], result: ElementType, **attrs: Any) -> str:
        """Insert a node that takes its inputs in the types that they have, and return its output."""
        node = Node(op, inputs, [self.graph.name(inputs[0])], attrs, before.name)
        self.graph.insert(before, node)
        self.assign(node, {index: self.types[x] for index, x in enumerate(inputs) if x in self.types}, result)
        return node.outputs[0]

    def insert_conversions(self) -> None:
        graph = self.graph
        for name in [name for name in self.types if graph.is_output(name) and graph.producer(name)]:
            self._return_as_float32(name)
        readers = {reader: None for name in self.types for reader in graph.readers(name)} | self.input_types
        for node in graph.nodes():
            if node in readers and node.op not in _TAKE_ANY_TYPE:
                needed = self.input_types.get(node, {})
                for index, name in enumerate(node.inputs):
                    if needed.get(index, FLOAT32) != self.types.get(name, FLOAT32):
                        graph.set_input(node, index, self._convert(node, name, needed.get(index, FLOAT32)))

    def _return_as_float32(self, name: str) -> None:
        graph, inner, producer = self.graph, self.graph.name(name), self.graph.producer(name)
        assert producer is not None
        outputs = [inner if output == name else output for output in producer.outputs]
        renamed = Node(producer.op, producer.inputs, outputs, producer.attrs, producer.name)
        graph.replace(producer, renamed, Node("weebill.Convert", [inner], [name], {"to": FLOAT32}, producer.name))
        graph.redirect(name, inner)
        self.input_types[renamed], self.types[inner] = self.input_types.pop(producer), self.types.pop(name)

    def _convert(self, reader: Node, name: str, to: ElementType) -> str:
        """Return a tensor in another type. Each reader dequantizes for itself, so that the floats stay in its chain."""
        graph = self.graph
        dequantizes = not isinstance(self.types.get(name, FLOAT32), str)
        key = name, to, reader if dequantizes else graph.home(reader)
        if key not in self._converted:
            if to == FLOAT16 and name in graph.constants:
                self._converted[key] = self._narrow(name)
            else:
                self._converted[key] = self.add(reader, "weebill.Convert", [name], to, to=to, for_chain=is_conv(reader))
        return self._converted[key]

    def _narrow(self, name: str) -> str:
        """Return a constant in float16. Weights that nothing needs in float32 are replaced, for a later pickle too."""
        graph = self.graph
        with np.errstate(over="ignore"):
            narrow = graph.constants[name].astype(HALF)
        needed = {
            self.input_types.get(node, {}).get(index)
            for node in graph.readers(name)
            for index, x in enumerate(node.inputs)
            if x == name
        }
        if needed != {FLOAT16} or graph.is_output(name) or narrow.size == 1:
            return graph.constant(narrow, name)
        graph.constants[name], self.types[name] = narrow, FLOAT16
        if graph.graph.unfused is not None:
            graph.graph.unfused.constants.pop(name, None)
        return name


def is_conv(node: Node) -> bool:
    return node.op.endswith(("Conv", "ConvTranspose"))
