"""Row-wise quantization of embedding tables, in the formats of FBGEMM and PyTorch."""

from typing import TYPE_CHECKING, Any

from .._kernels.formats import DequantizeRowwise, QuantizeRowwise
from .._kernels.launch import call
from ..errors import InputError
from ..graph import Array
from .arguments import BYTE, FLOAT, bit_width, deliver, floats, packed_bytes, rows_of, target, whole
from .launch import Done, launch

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

TRAILER = {8: 8, 4: 4, 2: 4}
"""The bytes of a row's scale and bias, by the width of its codes."""
WIDTHS = tuple(TRAILER)


def quantize_rowwise(x: "ArrayLike", bits: int = 8, *, out: "Array | None" = None, threads: int | None = None) -> Array:
    """Pack each row (the last axis) of a float array into uint8: codes of 8, 4 or 2 bits, a scale and a bias."""
    return call(_quantize, (x,), (bits,), out, threads)


def _quantize(x: Any, bits: int, out: "Array | None", threads: int | None) -> Done:
    bits = bit_width(bits, WIDTHS)
    array = floats("x", x, True)
    source, rows, columns, stride = rows_of("x", array)
    packed = target(out, (*array.shape[:-1], (columns * bits + 7) // 8 + TRAILER[bits]), BYTE, (("x", x),))
    kernel = launch(QuantizeRowwise, (rows, columns, stride, bits, source.itemsize == 2), threads, packed, source)
    return deliver(packed, out), kernel, (source,)


def dequantize_rowwise(
    packed: "ArrayLike",
    bits: int = 8,
    *,
    columns: int | None = None,
    out: "Array | None" = None,
    threads: int | None = None,
) -> Array:
    """Unpack the rows of `quantize_rowwise` to float32. `columns` restores a width that ends inside a byte."""
    return call(_dequantize, (packed,), (bits, columns), out, threads)


def _dequantize(packed: Any, bits: int, columns: int | None, out: "Array | None", threads: int | None) -> Done:
    bits = bit_width(bits, WIDTHS)
    array = packed_bytes(packed)
    source, rows, size, stride = rows_of("packed", array)
    columns = columns_of(size, bits, columns)
    y = target(out, (*array.shape[:-1], columns), FLOAT, (("packed", array),))
    kernel = launch(DequantizeRowwise, (rows, columns, stride, bits), threads, y, source)
    return deliver(y, out), kernel, (source,)


def columns_of(size: int, bits: int, columns: int | None) -> int:
    """The width of a table whose packed rows take `size` bytes."""
    most = (size - TRAILER[bits]) * 8 // bits
    if most < 0:
        raise InputError(f"rows of packed have {size} bytes, but a scale and a bias alone take {TRAILER[bits]}")
    if columns is None:
        return most
    columns, least = whole("columns", columns), max(0, most - 8 // bits + 1)
    if not least <= columns <= most:
        fits = f"{least} to {most}" if least < most else most
        raise InputError(f"columns is {columns}, but packed rows of {size} bytes at {bits} bits hold {fits}")
    return columns
