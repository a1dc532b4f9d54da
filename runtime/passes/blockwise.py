"""Quantizes matrices in blocks, as MatMulNBits and GatherBlockQuantized have them.

Each block of a row has a scale of its own, and a product quantizes the matching block of its input as it runs, so an
outlier costs only its own block precision. `precision="int8"` does this at load, and the quantizer for a file.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..graph import Array, Graph, Node
from ..onnx.file import CURRENT
from ..onnx.unread import UnreadMatrix
from ..ops.decompose import Decomposition
from ..records import NamedTuple
from ..steps.tensor import FLOAT, HALF
from ..system.huge_pages import Slabs
from .identity import remove_identities
from .rewrite import Rewriter

LEAST_DEPTH = 16
"""This is the shortest block that MatMulNBits has."""
_INT8_ACTIVATIONS = 4
"""At this `accuracy_level`, MatMulNBits multiplies in integers."""
_LEAST_AT_LOAD = {"MatMul": 1 << 14, "Gemm": 1 << 14, "Gather": 1 << 20}
"""Fewer weights save too little to take an error that nobody has measured. A table saves only memory."""
_TILE = 1 << 16
"""So many weights are rounded at a time, so that NumPy's temporaries stay in the cache."""
_INT4_EXTREMES = (7.0, 7.4, 7.7, 8.0, 8.3, 8.7, 9.2)
"""The scale search maps a block's extreme weight to each of these magnitudes. Beyond 8 it is clipped."""


class Blocks(NamedTuple):
    """A matrix with a row of `depth` weights for each output. A weight is `(value - 2 ** (bits - 1)) * scale`."""

    values: Array
    """The values are [row, block, byte]. Two 4-bit values share a byte, the first in its low bits."""
    scales: Array
    depth: int
    bits: int


class Matrix(NamedTuple):
    """Weights with a row for each output or index, and all the nodes that multiply by them or look them up."""

    rows: Array
    readers: list[Node]


def quantize_at_load(graph: Graph, slabs: Slabs) -> None:
    """Quantize the large matrices of a normalized graph to 8 bits, and read any that stay float. They may be unread."""
    # No feed can replace such a matrix, because that would need its floats to be kept.
    large = {name for name, x in graph.constants.items() if x.ndim == 2 and x.size >= min(_LEAST_AT_LOAD.values())}
    graph.overridable = tuple([info for info in graph.overridable if info.name not in large])
    editor = Rewriter(graph)
    expose_matrices(editor)
    for rows, readers in find_matrices([*editor.nodes()], graph.constants):
        if rows.size >= min(_LEAST_AT_LOAD[node.op] for node in readers):
            blocks = quantize(rows, 8, block_size(rows.shape[1], 8), slabs)
            if np.isfinite(blocks.scales).all():
                replace_readers(editor, readers, blocks)
    editor.finish()
    graph.constants.update({name: np.asarray(value, order="C") for name, value in graph.constants.items()})


def expose_matrices(graph: Rewriter) -> None:
    """Leave unread just those matrices that only products and look-ups read, also through a Transpose or a Cast."""
    remove_identities(graph)
    for node in graph.nodes("Transpose", "Cast"):
        matrix: Any = graph.constants.get(node.inputs[0])
        transposes = node.op == "Transpose" and node.attrs.get("perm") in (None, (1, 0))
        if isinstance(matrix, UnreadMatrix) and len(node.outputs) == 1 and (transposes or node.attrs.get("to") == 1):
            folded: Any = matrix.T if transposes else matrix.astype(FLOAT)
            graph.constants[node.outputs[0]] = folded
            graph.replace(node)
    for name, value in graph.constants.items():
        uses = (_use(node, graph.constants) for node in graph.readers(name))
        if not isinstance(value, np.ndarray) and (graph.is_output(name) or any(not x or x[0] != name for x in uses)):
            graph.constants[name] = np.asarray(value, order="C")


def find_matrices(nodes: Sequence[Node], constants: dict[str, Array]) -> list[Matrix]:
    """Return the matrices that these nodes read, the largest first. Equal ones are one, as tied embeddings are."""
    by_constant: dict[tuple[str, bool], Matrix] = {}
    for node in nodes:
        if (use := _use(node, constants)) is not None:
            name, has_rows = use
            rows = constants[name] if has_rows else constants[name].T
            by_constant.setdefault(use, Matrix(rows, [])).readers.append(node)
    alike: dict[Any, list[Matrix]] = {}
    for matrix in by_constant.values():
        corner = np.asarray(matrix.rows[:4, :4], FLOAT).tobytes()
        candidates = alike.setdefault((matrix.rows.shape, corner), [])
        if candidates and _are_equal(candidates[0].rows, matrix.rows):
            candidates[0].readers.extend(matrix.readers)
        else:
            candidates.append(matrix)
    return sorted([matrix for group in alike.values() for matrix in group], key=lambda matrix: -matrix.rows.size)


def _use(node: Node, constants: dict[str, Array]) -> tuple[str, bool] | None:
    """Return the matrix that a node reads, and whether that has its rows as a `Matrix` does."""
    if node.op in ("MatMul", "Gemm"):
        (other, name), has_rows = node.inputs[:2], bool(node.attrs.get("transB"))
    elif node.op == "Gather" and node.attrs.get("axis", 0) in (0, -2):
        (name, other), has_rows = node.inputs, True
    else:
        return None
    value = constants.get(name)
    if value is None or other in constants or len(node.outputs) != 1 or value.dtype not in (FLOAT, HALF):
        return None
    return (name, has_rows) if value.ndim == 2 and value.size and value.shape[has_rows] >= LEAST_DEPTH else None


def _are_equal(a: Array, b: Array) -> bool:
    whole = np.asarray(a)
    return all(np.array_equal(whole[place], tile) for place, tile in tiles(b, 1))


def tiles(rows: Array, block: int) -> Iterator[tuple[tuple[slice, slice], Array]]:
    """Yield the place and the float32 values of each part of a matrix. Parts follow its memory, and split no block."""
    height, depth = rows.shape
    if rows.strides[0] >= rows.strides[1]:
        step = max(1, _TILE // depth)
        places = [(slice(start, start + step), slice(0, depth)) for start in range(0, height, step)]
    else:
        step = max(1, _TILE // (height * block)) * block
        places = [(slice(0, height), slice(start, start + step)) for start in range(0, depth, step)]
    return ((place, np.asarray(rows[place], FLOAT)) for place in places)


def block_size(depth: int, bits: int) -> int:
    """Longer blocks are faster and smaller, and shorter ones more exact. A size that divides the rows pads nothing."""
    sizes = (32, 16) if bits == 4 else (128, 64, 32, 16)
    return next((size for size in sizes if depth % size == 0), 32)


def quantize(rows: Array, bits: int, block: int, slabs: Slabs | None = None) -> Blocks:
    """Round each weight to the nearest value."""
    height, depth = rows.shape
    count = -(-depth // block)
    values = (slabs or Slabs()).empty(height * count * block * bits // 8).reshape(height, count, -1)
    blocks = Blocks(values, np.empty((height, count), FLOAT), depth, bits)
    with np.errstate(all="ignore"):
        for (down, across), tile in tiles(rows, block):
            weights = in_blocks(tile, block)
            scales = block_scales(weights, bits)
            place = down, slice(across.start // block, across.start // block + weights.shape[1])
            blocks.values[place], blocks.scales[place] = bit_packed(_nearest(weights, scales, bits), bits), scales
    return blocks


def matrix_scales(rows: Array, bits: int, block: int, importance: Array) -> Array:
    """Return `block_scales` of a whole matrix, for the `importance` of each of its columns as [1, column]."""
    scales = np.empty((len(rows), -(-rows.shape[1] // block)), FLOAT)
    for (down, across), tile in tiles(rows, block):
        found = block_scales(in_blocks(tile, block), bits, in_blocks(importance[:, across], block))
        scales[down, across.start // block :][:, : found.shape[1]] = found
    return scales


def in_blocks(rows: Array, block: int) -> Array:
    """Return a matrix as [row, block, weight], with zeros to fill its last block."""
    padding = -rows.shape[1] % block
    return (np.pad(rows, [(0, 0), (0, padding)]) if padding else rows).reshape(len(rows), -1, block)


def value_range(bits: int) -> tuple[int, int]:
    return (-8, 7) if bits == 4 else (-127, 127)


def bit_packed(values: Array, bits: int) -> Array:
    """Return signed values, which may be held as floats, as the bytes of `Blocks`."""
    unsigned = (values + 2 ** (bits - 1)).astype(np.uint8)
    return np.asarray(unsigned[..., 0::2] | unsigned[..., 1::2] << 4) if bits == 4 else np.asarray(unsigned)


def block_scales(weights: Array, bits: int, importance: "Array | None" = None) -> Array:
    """Return a scale for each block of [row, block, weight].

    At 4 bits the sign of the scale turns the extreme weight towards -8, the side that has one value more. A search then
    tries several magnitudes, refits each by least squares, and keeps the best, as llama.cpp's quantizers do. Each
    weight's squared error counts by its `importance`.
    """
    low, high = weights.min(2), weights.max(2)
    if bits == 8:
        return np.asarray(np.maximum(high, -low) / np.float32(127))
    extreme = np.where(high > -low, high, low)
    # In units of the extreme, no sum below can overflow or underflow.
    relative = weights * _reciprocal(-extreme)[..., None]
    best, most_explained = np.zeros_like(extreme), np.zeros_like(extreme)
    for magnitude in _INT4_EXTREMES:
        values = np.rint(relative * np.float32(magnitude)).clip(*value_range(4))
        weighted = values if importance is None else values * importance
        along, length = (np.einsum("rbw,rbw->rb", weighted, other) for other in (relative, values))
        fitted = along * _reciprocal(length)
        best = np.where(fitted * along > most_explained, fitted, best)
        most_explained = np.maximum(fitted * along, most_explained)
    return np.asarray(best * -extreme)


def _reciprocal(x: Array) -> Array:
    """Return 1 / x, and 0 where that would overflow."""
    result: Array = np.divide(1, x, out=np.zeros_like(x), where=np.abs(x) >= np.finfo(FLOAT).tiny)
    return result


def _nearest(weights: Array, scales: Array, bits: int) -> Array:
    values = weights * _reciprocal(scales)[..., None]
    return np.asarray(np.rint(values, out=values).clip(*value_range(bits), out=values))


def replace_readers(graph: Rewriter, readers: Sequence[Node], blocks: Blocks, integer: bool = True) -> None:
    """Make MatMul, Gemm and Gather nodes read one copy of `blocks`. With `integer`, products quantize their inputs."""
    height, count, block_bytes = blocks.values.shape
    block = block_bytes * 8 // blocks.bits
    # Float16 scales behind a Cast would be smaller, but ONNX Runtime gives zeros for them unless it folds constants.
    values, scales = graph.constant(blocks.values, "w"), graph.constant(blocks.scales, "s")
    if any(node.op == "Gather" for node in readers):
        table = graph.name("w")
        graph.prepend(Node("Reshape", [values, graph.constant(np.array([height, -1], np.int64))], [table]))
    for node in readers:
        new = Decomposition(node, CURRENT, graph)
        attrs = {"bits": blocks.bits, "block_size": block}
        if node.op == "Gather":
            y = new.add("com.microsoft.GatherBlockQuantized", table, node.inputs[1], scales, opset=1, **attrs)
            if count * block > blocks.depth:
                new.add("Slice", y, *[new.constant([bound]) for bound in (0, blocks.depth, -1)])
        else:
            a, _, addend = (*node.inputs, "")[:3]
            a = new.add("Transpose", a, perm=(1, 0)) if node.attrs.get("transA") else a
            attrs |= {"K": blocks.depth, "N": height, "accuracy_level": _INT8_ACTIVATIONS if integer else 0}
            y = new.add("com.microsoft.MatMulNBits", a, values, scales, opset=1, **attrs)
            y = _times(new, y, node.attrs.get("alpha", 1))
            if addend and node.attrs.get("beta", 1):
                new.add("Add", y, _times(new, addend, node.attrs.get("beta", 1)))
        new.nodes[-1].outputs = node.outputs
        graph.replace(node, *new.nodes)


def _times(new: Decomposition, x: str, factor: float) -> str:
    return x if factor == 1 else new.add("Mul", x, new.constant(factor, FLOAT))
