"""Graphs that are written node by node."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from ..models.catalog import Feed
from .arrays import Array
from .cases import CASES, Case
from .usage import Use


class Graph:
    """`g.Add(x, 1.0)` adds a node. A string is a tensor's name; floats, integers and arrays become constants."""

    def __init__(self, prefix: str = "t") -> None:
        self.prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.feed: Feed = {}

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        return partial(self.node, kind)

    def node(self, kind: str, *inputs: ArrayLike | None, outputs: int = 1, **attributes: Any) -> Any:
        """Return the name of its output, or a list of them."""
        names = [f"{self.prefix}{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(kind, list(map(self.name_of, inputs)), names, names[0], **attributes))
        return names[0] if outputs == 1 else names

    def input(self, example: ArrayLike) -> str:
        name = f"{self.prefix}_in{len(self.feed)}"
        self.feed[name] = np.asarray(example)
        return name

    def name_of(self, x: ArrayLike | None) -> str:
        if x is None or isinstance(x, str):
            return x or ""
        array = np.asarray(x)
        if array.dtype == np.float64 and not isinstance(x, np.ndarray | np.generic):
            array = array.astype(np.float32)
        self.constants.append(numpy_helper.from_array(array, f"{self.prefix}_c{len(self.constants)}"))
        return self.constants[-1].name

    def graph(self, *outputs: str) -> onnx.GraphProto:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feed.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        return helper.make_graph(self.nodes, self.prefix, inputs, results, self.constants)

    def done(self, *outputs: str, opset: int = 20, **use: Any) -> Case:
        """The finished case. The other arguments are fields of `Use`."""
        model = helper.make_model(self.graph(*outputs), opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
        return Case(onnx.shape_inference.infer_shapes(model), self.feed, Use(**use))


def op(
    name: str,
    kind: str,
    fed: Callable[[], Array | list[Array]],
    constants: Callable[[], list[Any]] = list,
    outputs: int = 1,
    opset: int = 20,
    tolerance: float = 1e-3,
    **attributes: Any,
) -> None:
    """Add a case of one node, whose first inputs are fed and whose others are constant."""

    def build() -> Case:
        g, arrays = Graph(), fed()
        inputs = map(g.input, arrays if isinstance(arrays, list) else [arrays])
        result = g.node(kind, *inputs, *constants(), outputs=outputs, **attributes)
        return g.done(*([result] if outputs == 1 else result), opset=opset, tolerance=tolerance)

    CASES[f"op_{name}"] = build
