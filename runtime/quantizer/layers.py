"""The nodes that have weights worth quantizing, and one view of those weights for every operator."""

from math import prod

import numpy as np

from ..graph import Array, Graph, Node

BLOCK = 512
"""The most weights of one output whose rounding errors make up for one another. Statistics grow with its square."""


class WeightView:
    """Input `index` of a node. `output_axis` has a scale for each entry, and sums run along `input_axis`."""

    def __init__(self, node: Node, index: int, values: Array, output_axis: int, input_axis: int) -> None:
        self.node = node
        self.index = index
        self.values = values
        self.output_axis = output_axis
        self.input_axis = input_axis
        self.ties: dict[str, bool] = {}
        """For tied embeddings, each constant that holds these weights, and whether it is the table's transpose."""

    def output_range(self, values: Array) -> Array:
        """Return the largest magnitude for each output channel, in a shape that broadcasts to the weights'."""
        others = tuple(axis for axis in range(values.ndim) if axis != self.output_axis)
        largest: Array = np.maximum(values.max(others, keepdims=True), -values.min(others, keepdims=True))
        return largest


class Layer(WeightView):
    """Weights that multiply the node's first input, so that it can be observed and quantized too.

    Such a layer is a sum of matrix products, one a block. A row of the input holds `channels` x `taps` numbers, and a
    block takes a run of them. Where a row is one pixel, the kernel's positions count as further outputs.
    """

    def __init__(self, node: Node, values: Array) -> None:
        inputs_last = node.op == "Conv" or bool(node.attrs.get("transB"))
        super().__init__(node, 1, values, int(not inputs_last), int(inputs_last))
        self.is_matrix = node.op in ("MatMul", "Gemm")
        self.channel_axis = 1 if not self.is_matrix else -2 if node.attrs.get("transA") else -1
        """The axis of the input that holds its channels."""
        groups = node.attrs.get("group", 1)
        first, second, *kernel = values.shape
        first //= groups
        outputs, self.group_channels = (first, second) if inputs_last else (second, first)
        self.channels = groups * self.group_channels
        self.is_depthwise = node.op == "Conv" and groups > 1 and values.shape[:2] == (groups, 1)
        self.taps = prod(kernel) if node.op == "Conv" and prod(kernel) <= BLOCK else 1
        run = max(size for size in range(1, BLOCK // self.taps + 1) if self.group_channels % size == 0)
        self.block_size = run * self.taps
        split, taps = (self.group_channels // run, run), (self.taps, prod(kernel) // self.taps)
        self._shape = (groups, outputs, *split, *taps) if inputs_last else (groups, *split, outputs, *taps)
        self._order = (0, 2, 3, 4, 1, 5) if inputs_last else (0, 1, 2, 4, 3, 5)

    def to_blocks(self, values: Array) -> Array:
        """Arrange what broadcasts to the weights' shape as [block, input, output]."""
        arranged = np.broadcast_to(values, self.values.shape).reshape(self._shape).transpose(self._order)
        return arranged.reshape(self.channels * self.taps // self.block_size, self.block_size, -1)

    def from_blocks(self, blocks: Array) -> Array:
        arranged = blocks.reshape([self._shape[axis] for axis in self._order])
        return arranged.transpose(np.argsort(self._order)).reshape(self.values.shape)

    def by_input(self, per_channel: Array) -> Array:
        """Spread one number a channel over [block, input, 1]."""
        return np.repeat(per_channel, self.taps).reshape(-1, self.block_size, 1)


def find_weights(graph: Graph) -> list[WeightView]:
    """Return all the weights that can be quantized, in subgraphs too."""
    found = []
    for node in (node for inner in graph.walk() for node in inner.nodes):
        for index in {"Gather": (0,), "MatMul": (0, 1), "LSTM": (1, 2), "GRU": (1, 2)}.get(node.op, (1,)):
            values = graph.constants.get(node.inputs[index]) if index < len(node.inputs) else None
            if values is not None and values.dtype == np.float32 and values.size and values.ndim > 1:
                weights = _weights(node, index, values)
                if weights is not None and np.isfinite(values).all():
                    found.append(weights)
    return found


def tied(found: list[WeightView]) -> list[WeightView]:
    """Where a matrix product has the weights of an embedding table, that layer stands for all their readers."""
    for table in [each for each in found if each.node.op == "Gather"]:
        heads = [each for each in found if isinstance(each, Layer) and each.is_matrix and _has_rows(each, table.values)]
        if heads:
            group = [each for each in found if each in heads or each.values is table.values]
            heads[0].ties |= {each.node.inputs[each.index]: bool(each.output_axis) for each in heads}
            heads[0].ties |= {table.node.inputs[0]: False}
            found = [each for each in found if each is heads[0] or each not in group]
    return found


def _has_rows(layer: Layer, table: Array) -> bool:
    rows = layer.values.T if layer.output_axis else layer.values
    return rows.shape == table.shape and np.array_equal(rows[0], table[0]) and np.array_equal(rows, table)


def _weights(node: Node, index: int, values: Array) -> WeightView | None:
    if node.op in ("Conv", "ConvTranspose"):
        groups = node.attrs.get("group", 1)
        return Layer(node, values) if values.ndim > 2 and groups > 0 and len(values) % groups == 0 else None
    if node.op == "MatMul" and index == 0:
        return WeightView(node, 0, values, values.ndim - 2, values.ndim - 1)
    if node.op in ("MatMul", "Gemm"):
        return (
            Layer(node, values) if values.ndim == 2 else WeightView(node, 1, values, values.ndim - 1, values.ndim - 2)
        )
    if node.op in ("LSTM", "GRU") and values.ndim == 3:
        return WeightView(node, index, values, 1, 2)
    # A row of a table needs a few entries to pay for its scale.
    if node.op == "Gather" and values.ndim == 2 and node.attrs.get("axis", 0) in (0, -2) and values.shape[1] >= 4:
        return WeightView(node, 0, values, 0, 1)
    return None
