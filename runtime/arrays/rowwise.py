"""Row-wise quantization of embedding tables, in the formats of FBGEMM and PyTorch."""

from typing import TYPE_CHECKING, Any

from .._kernels.formats import DequantizeRowwise, MatMulRowwise, QuantizeRowwise
from .._kernels.launch import call
from ..errors import InputError, show_shape
from ..graph import Array
from .arguments import BYTE, FLOAT, bit_width, deliver, dense, floats, packed_bytes, rows_of, target, whole
from .launch import Done, launch

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

TRAILER = {8: 8, 4: 4, 2: 4}
"""These are the bytes of a row's scale and bias, by the bits of its values."""
WIDTHS = tuple(TRAILER)


def quantize_rowwise(x: "ArrayLike", bits: int = 8, *, out: "Array | None" = None, threads: int | None = None) -> Array:
    """Pack each row (the last axis) of a float array into uint8: values of 8, 4 or 2 bits, a scale and a bias."""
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


def matmul_rowwise(
    x: "ArrayLike", packed: "ArrayLike", bits: int = 8, *, out: "Array | None" = None, threads: int | None = None
) -> Array:
    """Return `x @ dequantize_rowwise(packed, bits).T` as float32, without unpacking the table.

    `x` is one query, or has a query along its last axis for each index of the others. The result has a score for each
    row of the table in that axis's place. The table can be a memory map of any size.
    """
    return call(_matmul, (x, packed), (bits,), out, threads)


def _matmul(x: Any, packed: Any, bits: int, out: "Array | None", threads: int | None) -> Done:
    bits = bit_width(bits, WIDTHS)
    array = floats("x", x)
    queries, count, columns, _ = rows_of("x", dense(array))
    table, rows, size, stride = table_rows(packed)
    _check_width(f"x has {columns} columns", columns, size, bits)
    y = target(out, (*array.shape[:-1], rows), FLOAT, (("x", x), ("packed", packed)))
    kernel = launch(MatMulRowwise, (count, rows, columns, stride, bits), threads, y, queries, table)
    return deliver(y, out), kernel, (queries, table)


def table_rows(packed: Any) -> tuple[Array, int, int, int]:
    """Check that a packed table is a matrix of bytes, and return what `rows_of` does."""
    table = packed_bytes(packed)
    if table.ndim != 2:
        raise InputError(f"packed must have 2 dimensions, but has shape {show_shape(table.shape)}")
    return rows_of("packed", table)


def columns_of(size: int, bits: int, columns: int | None) -> int:
    """Return the width of a table whose packed rows take `size` bytes: `columns` if that is given and fits."""
    if columns is None:
        return _most_columns(size, bits)
    columns = whole("columns", columns)
    _check_width(f"columns is {columns}", columns, size, bits)
    return columns


def _most_columns(size: int, bits: int) -> int:
    if size < TRAILER[bits]:
        raise InputError(f"rows of packed have {size} bytes, but a scale and a bias alone take {TRAILER[bits]}")
    return (size - TRAILER[bits]) * 8 // bits


def _check_width(subject: str, columns: int, size: int, bits: int) -> None:
    most = _most_columns(size, bits)
    least = max(0, most - 8 // bits + 1)
    if not least <= columns <= most:
        fits = f"{least} to {most}" if least < most else most
        raise InputError(f"{subject}, but packed rows of {size} bytes at {bits} bits hold {fits}")
