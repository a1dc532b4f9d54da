"""Tells by which parameters a tensor of a quantized graph has been rounded."""

import numpy as np

from ...dtypes import element_type, is_4bit
from ...graph import DType, Node
from ...ops.quantized.linear import UINT8, integer_range
from ...steps.quantized import QuantParams
from ...steps.tensor import FLOAT
from ..rewrite import Rewriter

_MOVERS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Expand", "DepthToSpace", "SpaceToDepth")


def parameters_of_node(graph: Rewriter, node: Node | None) -> QuantParams | None:
    """Return the parameters of a QuantizeLinear or a DequantizeLinear, if it has one ordinary float32 scale."""
    if node is None:
        return None
    if node not in graph.quant_params and (params := _read_parameters(graph, node)):
        graph.quant_params[node] = params
    return graph.quant_params.get(node)


def _read_parameters(graph: Rewriter, node: Node) -> QuantParams | None:
    if node.attrs.get("block_size") or node.attrs.get("precision", 0) > 1 or len(node.outputs) != 1:
        return None
    _, scale_name, zero_name, *_ = *node.inputs, ""
    scale, zero_point = graph.scalar(scale_name), graph.scalar(zero_name) if zero_name else 0
    if scale is None or zero_point is None or graph.constants[scale_name].dtype != FLOAT or not 1e-30 < scale < 1e30:
        return None
    dtype = integer_type(graph, node)
    if dtype is None or dtype.kind not in "iu" or dtype.itemsize > 2:
        return None
    low, high = integer_range(dtype)
    return QuantParams(scale, int(zero_point) - low, high - low)


def integer_type(graph: Rewriter, node: Node) -> "DType | None":
    """Return the type of the quantized side of such a node, if it is known and the node is consistent."""
    zero_point = graph.constants.get(node.inputs[2]) if len(node.inputs) > 2 else None
    declared = node.attrs.get("output_dtype", 0)
    types = [] if zero_point is None else [zero_point.dtype]
    if node.op == "QuantizeLinear":
        types += [element_type(declared)] if declared else [] if types else [UINT8]
    elif declared > 1:
        return None
    elif (source := graph.producer(node.inputs[0], "QuantizeLinear")) and _has_constant_zero_point(graph, source):
        types += [dtype] if (dtype := integer_type(graph, source)) is not None else []
    agree = types and types[0] == types[-1] and is_4bit(types[0]) == is_4bit(types[-1])
    return types[0] if agree else None


def _has_constant_zero_point(graph: Rewriter, node: Node) -> bool:
    return all(name in graph.constants for name in node.inputs[2:] if name)


def keeps_values(node: Node) -> bool:
    """Return whether a node's only output picks elements of its first input, in a way that scaling does not change."""
    if node.op == "Resize":
        cropping = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        return node.attrs.get("mode", "nearest") == "nearest" and not cropping
    return len(node.outputs) == 1 and (node.op in _MOVERS or node.op == "MaxPool")


def origin(graph: Rewriter, name: str, op: str) -> Node | None:
    """Return the node of type `op` that made the values of a tensor, before any nodes that keep them."""
    for _ in range(16):
        node = graph.producer(name)
        if node is None or not (keeps_values(node) or node.op == "Split"):
            return node if node is not None and node.op == op else None
        name = node.inputs[0]
    return None


def parameters_of(graph: Rewriter, name: str) -> QuantParams | None:
    """Return the parameters by which a float tensor is known to be rounded."""
    return parameters_of_node(graph, origin(graph, name, "DequantizeLinear"))


def without_factors(graph: Rewriter, name: str) -> tuple[str, str]:
    """Split a product with constant factors into its two inputs. They are finite, so a border's zeros stay zeros."""
    product = graph.producer(name, "Mul")
    if product is not None and (split := graph.split_constant(product)):
        x, factors = split
        if factors.size > 1 and factors.dtype == FLOAT and np.isfinite(factors).all():
            return x, product.inputs[1] if product.inputs[0] == x else product.inputs[0]
    return name, ""
