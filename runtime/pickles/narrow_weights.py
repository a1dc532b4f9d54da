"""Float16 and block-quantized matrices, as the runtime holds them, in standard operators."""

from typing import NamedTuple

import numpy as np

from ..dtypes import UINT4
from ..graph import Array, DType, Shape
from .rewriting import Replacement

_FLOAT = 1
_INT8_ACTIVATIONS = 4
"""The `accuracy_level` of a MatMulNBits that quantizes its input."""


class Matrix(NamedTuple):
    """A matrix of `depth` rows by `columns`, in three constants that hold it `transposed` or not.

    - `values`: bytes with 8 // bits rows in each, the first in the low bits; only 8-bit values may be signed. At 16
      bits they are the bits of float16 numbers, and the other two are "".
    - `scales`: a row for each `block` of rows.
    - `zero_points`: likewise, as if the values were unsigned; or "" for 2^(bits - 1).
    """

    depth: int
    columns: int
    bits: int
    block: int
    transposed: bool
    values: str
    scales: str = ""
    zero_points: str = ""


def product(new: Replacement, a: str, matrix: Matrix, quantizes_input: bool) -> str:
    if not _has_whole_blocks(new, matrix):
        weights = _floats(new, matrix)
        return new.add("MatMul", a, new.add("Transpose", weights, perm=(1, 0)) if matrix.transposed else weights)
    blocks = new.constant(new.array(matrix.values).reshape(matrix.columns, -1, matrix.block * matrix.bits // 8))
    blocks = new.once((matrix.values, "blocks"), lambda: blocks)
    inputs = a, blocks, matrix.scales, _bit_packed_zero_points(new, matrix)
    sizes = {"K": matrix.depth, "N": matrix.columns, "bits": matrix.bits, "block_size": matrix.block}
    level = _INT8_ACTIVATIONS if quantizes_input else 0
    return new.add("com.microsoft.MatMulNBits", *inputs, **sizes, accuracy_level=level)


def look_up(new: Replacement, indices: str, matrix: Matrix) -> str:
    """Gather columns of a matrix that is held transposed."""
    if matrix.bits != 2 and not (_has_whole_blocks(new, matrix) and matrix.depth % matrix.block == 0):
        return new.add("Gather", _floats(new, matrix), indices)
    inputs = matrix.values, indices, matrix.scales, _bit_packed_zero_points(new, matrix)
    return new.add("com.microsoft.GatherBlockQuantized", *inputs, bits=matrix.bits, block_size=matrix.block)


def convolution_weights(new: Replacement, matrix: Matrix, shape: Shape) -> str:
    """The matrix is held transposed, with one block for each output channel."""
    values = new.array(matrix.values).reshape(shape)
    if matrix.bits == 16:
        return new.add("Cast", new.constant(values.view(np.float16)), to=_FLOAT)
    parts = values, new.array(matrix.scales).ravel(), _zero_points(new, matrix, values.dtype).ravel()
    return new.add("DequantizeLinear", *map(new.constant, parts), axis=0)


def _has_whole_blocks(new: Replacement, matrix: Matrix) -> bool:
    """Return whether the values lie as MatMulNBits has them."""
    values, padded = new.array(matrix.values), matrix.depth + -matrix.depth % matrix.block
    fits = matrix.transposed and values.dtype == np.uint8 and matrix.block % 8 == 0
    return bool(fits and values.shape[1] * 8 == padded * matrix.bits)


def _floats(new: Replacement, matrix: Matrix) -> str:
    def dequantize() -> str:
        values, axis = new.array(matrix.values), int(matrix.transposed)
        if matrix.bits == 16:
            return new.add("Cast", new.constant(values.view(np.float16)), to=_FLOAT)
        if matrix.bits == 4:
            nibbles = np.stack([values & 15, values >> 4], axis + 1)
            shape = (matrix.columns, -1) if matrix.transposed else (-1, matrix.columns)
            values = nibbles.reshape(shape).take(range(matrix.depth), axis).view(UINT4)
        inputs = new.constant(values), matrix.scales, new.constant(_zero_points(new, matrix, values.dtype))
        return new.add("DequantizeLinear", *inputs, axis=axis, block_size=matrix.block)

    return new.once((matrix.values, matrix.scales, matrix.zero_points, matrix.bits == 16 or matrix.block), dequantize)


def _zero_points(new: Replacement, matrix: Matrix, dtype: DType) -> Array:
    """Return them in the type of the values."""
    middle = np.full(new.array(matrix.scales).shape, 2 ** (matrix.bits - 1), np.uint8)
    unsigned = new.array(matrix.zero_points) if matrix.zero_points else middle
    return np.asarray(unsigned ^ middle if dtype.kind == "i" else unsigned).view(dtype)


def _bit_packed_zero_points(new: Replacement, matrix: Matrix) -> str:
    if not matrix.zero_points or new.array(matrix.zero_points).dtype.kind == "f":
        return matrix.zero_points
    zero_points, shifts = new.array(matrix.zero_points), np.arange(0, 8, matrix.bits, dtype=np.uint8)
    padded = np.pad(zero_points, [(0, 0), (0, -zero_points.shape[1] % shifts.size)])
    return new.constant((padded.reshape(matrix.columns, -1, shifts.size) << shifts).sum(2, np.uint8))
