"""Stochastic row-wise quantization, in Caffe2's format."""

import os
from typing import TYPE_CHECKING, Any

from .._kernels.formats import DequantizeStochastic, QuantizeStochastic
from .._kernels.launch import call
from ..errors import InputError
from ..graph import Array
from .arguments import BYTE, FLOAT, bit_width, deliver, floats, packed_bytes, rows_of, target, whole
from .launch import Done, launch

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

WIDTHS = (8, 4, 2, 1)
HEADER = 10


def quantize_stochastic(
    x: "ArrayLike",
    bits: int = 8,
    *,
    seed: int | None = None,
    random: bool = True,
    out: "Array | None" = None,
    threads: int | None = None,
) -> Array:
    """Pack each row (the last axis) of a float array into uint8: a header, and values of 8, 4, 2 or 1 bits.

    A value is rounded up or down at random, so that it is right on average; or to nearest if `random` is false. A
    `seed` gives the same bytes on every machine. Without one, each call draws its own.
    """
    if seed is not None and not 0 <= (seed := whole("seed", seed)) < 1 << 64:
        raise InputError("seed must lie between 0 and 2**64 - 1")
    key = None if not random else os.urandom(8) if seed is None else seed.to_bytes(8, "little")
    return call(_quantize, (x, key), (bits,), out, threads)


def _quantize(x: Any, key: bytes | None, bits: int, out: "Array | None", threads: int | None) -> Done:
    bits = bit_width(bits, WIDTHS)
    array = floats("x", x, True)
    source, rows, columns, stride = rows_of("x", array)
    packed = target(out, (*array.shape[:-1], HEADER + (columns * bits + 7) // 8), BYTE, (("x", x),))
    geometry = (rows, columns, stride, bits, source.itemsize == 2)
    kernel = launch(QuantizeStochastic, geometry, threads, packed, source, key)
    return deliver(packed, out), kernel, (source, key)


def dequantize_stochastic(packed: "ArrayLike", *, out: "Array | None" = None, threads: int | None = None) -> Array:
    """Unpack the rows of `quantize_stochastic` to float32. Their headers give the bits and the width."""
    array = packed_bytes(packed)
    source, rows, size, stride = rows_of("packed", array)
    if size < HEADER:
        raise InputError(f"rows of packed have {size} bytes, but a header alone takes {HEADER}")
    if rows:
        bits, padding = source.item(0, 0), source.item(0, 1)
        if bits not in WIDTHS or padding >= 8 // bits or (padding and size == HEADER):
            raise InputError(f"row 0 of packed is damaged: its header gives {bits} bits and {padding} unused values")
        columns = (size - HEADER) * (8 // bits) - padding
    else:  # No header says how wide the rows are.
        bits, columns = 8, (getattr(out, "shape", ()) or (size - HEADER,))[-1]
    y = target(out, (*array.shape[:-1], columns), FLOAT, (("packed", array),))
    launch(DequantizeStochastic, (rows, columns, stride, bits), threads, y, source)
    return deliver(y, out)
