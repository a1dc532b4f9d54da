"""Tells by which parameters a tensor of a quantized graph has been rounded."""

from typing import NamedTuple

import numpy as np

from ...dtypes import element_type, is_4bit
from ...graph import DType, Node
from ...ops.quantized.linear import UINT8, code_range
from ...steps.tensor import FLOAT
from ..rewrite import Rewriter

_MOVERS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Expand", "DepthToSpace", "SpaceToDepth")


class QuantizationParameters(NamedTuple):
    """One constant scale for a whole tensor. `low` and `high` are the extreme codes, less the zero point."""

    scale: float
    low: int
    high: int
    zero: int
    dtype: DType

    @property
    def is_8bit(self) -> bool:
        return self.high - self.low == 255


def parameters_of_node(graph: Rewriter, node: Node | None) -> QuantizationParameters | None:
    """Those of a QuantizeLinear or a DequantizeLinear, if it works in float32 with one ordinary scale."""
    if node is None or node.attrs.get("block_size") or node.attrs.get("precision", 0) not in (0, 1):
        return None
    _, scale_name, zero_name, *_ = *node.inputs, ""
    scale, zero = graph.scalar(scale_name), graph.scalar(zero_name) if zero_name else 0
    if scale is None or zero is None or graph.constants[scale_name].dtype != FLOAT or not 1e-30 < scale < 1e30:
        return None
    declared = element_type(node.attrs["output_dtype"]) if node.attrs.get("output_dtype") else None
    dtype = graph.constants[zero_name].dtype if zero_name else None
    if node.op == "QuantizeLinear":
        if declared is not None and dtype is not None and (declared != dtype or is_4bit(declared) != is_4bit(dtype)):
            return None
        dtype = next(kind for kind in (dtype, declared, UINT8) if kind is not None)
    elif declared is not None and declared != FLOAT:
        return None
    elif source := parameters_of_node(graph, graph.producer(node.inputs[0], "QuantizeLinear")):
        dtype = source.dtype if dtype is None or dtype == source.dtype else None
    if dtype is None or dtype.kind not in "iu" or dtype.itemsize > 2 or len(node.outputs) != 1:
        return None
    low, high = code_range(np.dtype(dtype))
    return QuantizationParameters(scale, low - int(zero), high - int(zero), int(zero), dtype)


def keeps_values(node: Node) -> bool:
    """Whether each element of a node's only output is one of its first input, chosen in a way that scaling keeps."""
    if node.op == "Resize":
        cropping = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        return node.attrs.get("mode", "nearest") == "nearest" and not cropping
    return len(node.outputs) == 1 and (node.op in _MOVERS or node.op == "MaxPool")


def origin(graph: Rewriter, name: str, op: str) -> Node | None:
    """The node of type `op` that made the values of a tensor, before any nodes that keep them."""
    for _ in range(16):
        node = graph.producer(name)
        if node is None or not (keeps_values(node) or node.op == "Split"):
            return node if node is not None and node.op == op else None
        name = node.inputs[0]
    return None


def parameters_of(graph: Rewriter, name: str) -> QuantizationParameters | None:
    """Those by which a float tensor is known to be rounded."""
    return parameters_of_node(graph, origin(graph, name, "DequantizeLinear"))
