"""The step of assign_types.py that chooses what computes in float16.

The layers with constant weights do, and so does the light work that follows them: activations, sums, gates, pooling,
and the operators that only move elements. All else stays float32, since it soon leaves the range of float16, as squares
and exponentials do, or needs more digits, as coordinates do.
"""

import json
from enum import Enum
from math import prod

import numpy as np

from .._kernels.elementwise import has_float16
from .._kernels.stream import current_isa
from ..errors import ModelError
from ..graph import Array, Node
from ..lowering.functions import AFFINE, SOFTPLUS, Activation
from ..steps.tensor import FLOAT
from .conv_functions import function_of
from .quantized.parameters import keeps_values
from .rewrite import FLOAT_LAYERS, Rewriter
from .typed_graph import FLOAT16, TypedGraph, is_conv

LEAST_DEPTH = 8
"""A shallower matrix product gains nothing in float16, and is often of positions or coordinates."""
MOST_DEPTHWISE_TAPS = 256
MOST_AVERAGED = 32
"""A longer sum would come near the end of the range."""
SMALLEST, LARGEST = float(np.finfo(np.float16).tiny), float(np.finfo(np.float16).max)
_KEEP_PIXELS = ("Split", "Slice", "Concat", "MaxPool", "AveragePool", "Resize")


class Role(Enum):
    """What a float16 tensor is, which decides what may be done to it in that type."""

    IMAGE = "a convolution's result, or another feature map that is computed from one"
    PRODUCT = "a matrix product's result, with its bias, residual and activation"
    MOVED = "one of those in another shape, which may hold anything, such as a detector's boxes"


def requested_layers(graph: Rewriter, listed: str) -> set[str]:
    """Return the names of the layers to compute in float16: all if that is the precision, or else those `listed`."""
    try:
        names = json.loads(listed)
    except (ValueError, RecursionError):
        names = None
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ModelError('the metadata "weebill.float16_layers" must be a JSON list of the names of nodes')
    if not has_float16(current_isa()):
        return set()
    return {node.name for node in graph.nodes()} if graph.graph.precision == "float16" else set(names)


def choose_float16(typed: TypedGraph) -> None:
    graph, chooser = typed.graph, _Chooser(typed)
    nodes = [node for node in graph.nodes() if node not in typed.input_types and chooser.takes(node)]
    # Backwards, so that a tensor which is only moved on its way to a float32 reader is converted at its source.
    for node in reversed(nodes):
        readers = [reader for name in node.outputs for reader in graph.readers(name)]
        if not _moves(node) or any(FLOAT16 in typed.input_types.get(reader, {}).values() for reader in readers):
            _assign(typed, node)


def _moves(node: Node) -> bool:
    return node.op in ("Split", "Concat") or (keeps_values(node) and node.op not in ("MaxPool", "Resize"))


def _assign(typed: TypedGraph, node: Node) -> None:
    """Record a node's types. Elementwise work and a Gemm's bias go to the operators that take float16."""
    graph, name = typed.graph, node.name
    if function := function_of(graph, node):
        x = next(x for x in node.inputs if x not in graph.constants)
        nodes = [Node("weebill.Activation", [x], node.outputs, {"function": tuple(function)}, name)]
    elif node.op in ("Add", "Mul"):
        nodes = [Node(f"weebill.{node.op}", node.inputs, node.outputs, {"to": FLOAT16}, name)]
    elif node.op == "Gemm" and any(node.inputs[2:]):
        product = Node("Gemm", node.inputs[:2], [graph.name(node.outputs[0])], node.attrs, name)
        nodes = [product, Node("weebill.Add", [*product.outputs, node.inputs[2]], node.outputs, {"to": FLOAT16}, name)]
    else:
        nodes = [node]
    if nodes != [node]:
        graph.replace(node, *nodes)
    for part in nodes:
        takes_all = is_conv(part) or part.op in ("MatMul", "Gemm", "Concat", "weebill.Add", "weebill.Mul")
        positions = [index for index, x in enumerate(part.inputs) if x] if takes_all else [0]
        typed.assign(part, dict.fromkeys(positions, FLOAT16), FLOAT16)


def _fits(constant: Array) -> bool:
    return bool(constant.dtype == FLOAT and -LARGEST <= constant.min(initial=0) <= constant.max(initial=0) <= LARGEST)


def _suits(function: Activation) -> bool:
    """Activations suit float16, and so does a scale or a shift that it can hold."""
    if function.kind == AFFINE:
        return all(value == 0 or SMALLEST <= abs(value) <= LARGEST for value in (function.alpha, function.beta))
    return function.kind <= SOFTPLUS


class _Chooser:
    def __init__(self, typed: TypedGraph) -> None:
        self.graph = typed.graph
        self.layers = {node for node in typed.graph.nodes(*FLOAT_LAYERS) if self._is_layer(node)}
        self.roles: dict[str, Role] = {}

    def takes(self, node: Node) -> bool:
        """Return whether the next node in the graph's order can compute in float16."""
        role = self._role(node)
        if role is not None:
            self.roles.update(dict.fromkeys(filter(None, node.outputs), role))
        return role is not None

    def _is_layer(self, node: Node) -> bool:
        graph = self.graph
        if node.name not in graph.float16_layers:
            return False
        if node.op == "weebill.PackedMatMul":
            return bool(node.attrs["bits"] == 16)
        weights = graph.constants.get(node.inputs[1])
        if weights is None or weights.ndim < 2 or not weights.size or not self._constants_fit(node):
            return False
        if is_conv(node):
            is_depthwise = node.attrs.get("group", 1) > 1 and weights.shape[1] == 1
            return not is_depthwise or prod(weights.shape[2:]) <= MOST_DEPTHWISE_TAPS
        depth = weights.shape[-1 if node.attrs.get("transB") else -2]
        return bool(depth >= LEAST_DEPTH and node.attrs.get("alpha", 1) == 1 == node.attrs.get("beta", 1))

    def _constants_fit(self, node: Node) -> bool:
        return all(_fits(self.graph.constants[name]) for name in node.inputs if name in self.graph.constants)

    def _role(self, node: Node) -> Role | None:
        graph = self.graph
        if node in self.layers:
            return Role.IMAGE if is_conv(node) else Role.PRODUCT
        roles = {name: self.roles[name] for name in node.inputs if name in self.roles}
        if not roles or not node.outputs:
            return None
        if node.op == "Concat":
            if roles.keys() >= {*node.inputs} or (
                self.layers >= {*graph.readers(node.outputs[0])} and not graph.is_output(node.outputs[0])
            ):
                return Role.IMAGE if {*roles.values()} == {Role.IMAGE} else Role.MOVED
            return None
        is_short_average = node.op == "AveragePool" and prod(node.attrs["kernel_shape"]) <= MOST_AVERAGED
        if node.inputs[0] in roles and (node.op == "Split" or keeps_values(node) or is_short_average):
            return Role.IMAGE if roles[node.inputs[0]] is Role.IMAGE and node.op in _KEEP_PIXELS else Role.MOVED
        return self._elementwise_role(node, roles)

    def _elementwise_role(self, node: Node, roles: dict[str, Role]) -> Role | None:
        """`roles` are those of the node's float16 inputs. Work on a product must be able to join the product's step."""
        graph, function = self.graph, function_of(self.graph, node)
        if function is not None:
            if not _suits(function):
                return None
        elif node.op not in ("Add", "Mul") or node.inputs[0] == node.inputs[1] or not self._constants_fit(node):
            return None
        for name, role in roles.items():
            is_only_reader = graph.sole_reader(name) is not None
            if role is Role.PRODUCT and is_only_reader and (function or node.op == "Add"):
                return role
            others_suit = all(x in graph.constants or roles.get(x) is Role.IMAGE for x in node.inputs if x)
            if role is Role.IMAGE and (others_suit or (is_only_reader and not graph.producer(name, *_KEEP_PIXELS))):
                return role
        return None
