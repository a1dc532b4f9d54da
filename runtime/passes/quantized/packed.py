"""Gives quantized constants to the products and look-ups that read them as they are, without expanding them."""

import numpy as np

from ... import ops
from ...dtypes import is_4bit
from ...errors import blaming
from ...graph import Array, Node, Shape
from ...lowering.packed import Format
from ...onnx.pairs import unpack_constants
from ...ops.quantized.blockwise import DequantizeBits, GatherBlockQuantized, is_packed, unpacked
from ...steps.tensor import FLOAT, INT64, Tensor, known
from ...system.huge_pages import Slabs
from ..packed import Packer, large_conv, uses_of
from ..rewrite import Rewriter

ROUNDING_LEVEL = 4
"""The `accuracy_level` at which MatMulNBits allows 8-bit activations."""


def keep_packed(graph: Rewriter, nodes: list[Node]) -> None:
    """`nodes` dequantize constants, or look them up. No int8 layer takes their results."""
    packer = Packer(graph)
    finders = {
        "weebill.DequantizeBits": _matmul_bits,
        "DequantizeLinear": _dequantize_linear,
        "com.microsoft.GatherBlockQuantized": _block_table,
    }
    for node in nodes:
        names = [*node.inputs, ""]
        if node.op == "com.microsoft.GatherBlockQuantized":
            del names[1]
        if (
            len(node.outputs) == 1
            and graph.producer(node.outputs[0]) is node
            and all(name in graph.constants for name in names if name)
        ):
            unpack_constants(graph.constants, names)
            values, scale = graph.constants[names[0]], graph.constants[names[1]]
            if values.size and values.dtype.kind in "iu" and values.itemsize == 1 and scale.dtype == FLOAT:
                finders[node.op](packer, node, values, scale, graph.constants.get(names[2]))
    packer.tie()


def _check(graph: Rewriter, node: Node) -> None:
    """Check the shapes of a node's constants, which kernels will trust. Any other input is a look-up's indices."""
    constants = graph.constants
    inputs = [known(constants[name]) if name in constants else Tensor(INT64, ()) for name in node.inputs if name]
    operator = ops.create(node)
    with blaming(node):
        operator.infer(*inputs)


def _matmul_bits(packer: Packer, node: Node, values: Array, scale: Array, zero: "Array | None") -> None:
    uses, op = uses_of(packer.graph, node.outputs[0]), DequantizeBits(node)
    if uses:
        _check(packer.graph, node)
        quantizes_input = op.attrs["accuracy_level"] == ROUNDING_LEVEL and op.block % 16 == 0
        form = Format(op.depth, op.columns, op.bits, op.block, True, quantizes_input)
        parts = values.reshape(op.columns, -1), scale.reshape(op.columns, -1)
        packer.replace([use.node for use in uses], form, *parts, None if zero is None else op.zero_points(zero))


def _block_table(packer: Packer, node: Node, values: Array, scale: Array, zero: "Array | None") -> None:
    op = GatherBlockQuantized(node)
    if values.ndim != 2 or op.attrs["gather_axis"] not in (0, -2) or op.attrs["quantize_axis"] not in (1, -1):
        return
    _check(packer.graph, node)
    if not is_packed(values.dtype):
        _replace_linear(packer, [node], values, scale, zero, op.attrs["block_size"], True)
        return
    depth = values.shape[1] * 8 // op.bits
    form = Format(depth, len(values), op.bits, min(op.attrs["block_size"], depth), True)
    packer.replace([node], form, values, scale, None if zero is None else unpacked(zero, op.bits)[:, : scale.shape[1]])


def _dequantize_linear(packer: Packer, node: Node, values: Array, scale: Array, zero: "Array | None") -> None:
    graph, block = packer.graph, node.attrs.get("block_size", 0)
    if node.attrs.get("output_dtype", 0) > 1 or (zero is not None and zero.size > 1 and zero.shape != scale.shape):
        return
    conv = large_conv(graph, node.outputs[0], values)
    if conv and not block and not is_4bit(values.dtype):
        _check(graph, node)
        if scale.size == 1 or (scale.ndim == 1 and node.attrs.get("axis", 1) % values.ndim == 0):
            shape = len(values), 1
            packer.replace_weights(conv, values, np.resize(scale, shape), _unsigned_zeros(values, zero, shape))
        return
    uses = values.ndim == 2 and uses_of(graph, node.outputs[0])
    if not uses or len({use.transposed for use in uses}) > 1:
        return
    # Values that are looked up first and dequantized later keep their scale in sight of the layers that follow.
    if scale.size == 1 and not is_4bit(values.dtype) and graph.sole_reader(node.outputs[0], "Gather"):
        return
    _check(graph, node)
    transposed = uses[0].transposed
    along_depth = node.attrs.get("axis", 1) % 2 == transposed
    if scale.size > 1 and (along_depth != bool(block) or scale.ndim != (2 if block else 1)):
        return
    if scale.size == 1 or not block:
        block, shape = values.size, (len(values), 1) if transposed else (1, values.shape[1])
        scale = np.resize(scale, shape)
    _replace_linear(packer, [use.node for use in uses], values, scale, zero, block, transposed)


def _replace_linear(
    packer: Packer, nodes: list[Node], values: Array, scale: Array, zero: "Array | None", block: int, transposed: bool
) -> None:
    """Replace the readers of values and zero points that lie one to a byte."""
    bits, zeros = 4 if is_4bit(values.dtype) else 8, _unsigned_zeros(values, zero, scale.shape)
    depth, columns = values.shape[::-1] if transposed else values.shape
    if bits == 4:
        values = _in_pairs(values, transposed, packer.graph.slabs)
    form = Format(depth, columns, bits, min(block, depth), transposed)
    packer.replace(nodes, form, values, scale, zeros)


def _unsigned_zeros(values: Array, zero: "Array | None", shape: Shape) -> "Array | None":
    """Return the zero points as a `Format` has them."""
    middle = 8 if is_4bit(values.dtype) else 128
    zeros = np.zeros(shape, np.int16) if zero is None else np.resize(zero.astype(np.int16), shape)
    if values.dtype.kind == "i":
        zeros += middle
    return None if (zeros == middle).all() else zeros.astype(np.uint8)


def _in_pairs(values: Array, transposed: bool, slabs: Slabs) -> Array:
    """Bit-pack each two rows of a matrix of 4-bit values into one row of unsigned bytes."""
    rows, columns = values.shape
    shape = (rows, -(-columns // 2)) if transposed else (-(-rows // 2), columns)
    result = slabs.empty(shape[0] * shape[1]).reshape(shape)
    fields, pairs = (x.T if transposed else x for x in (values.view(np.uint8), result))
    pairs[-1] = 0
    np.left_shift(fields[1::2], 4, out=pairs[: len(fields) // 2])
    # Two xors set the low bits, with no array besides the result.
    pairs ^= fields[0::2]
    pairs &= np.uint8(0xF0)
    pairs ^= fields[0::2]
    if values.dtype.kind == "i":
        pairs ^= np.uint8(0x88)
    return result
