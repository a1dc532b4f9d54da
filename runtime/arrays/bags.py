"""Embedding bags, straight from packed rows."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .._kernels.formats import BadLookup, EmbeddingBag, damaged_row
from .._kernels.launch import call
from ..errors import InputError, printable, show_shape
from ..graph import Array
from .arguments import FLOAT, bit_width, deliver, dense, floats, integers, target
from .launch import Done, launch
from .rowwise import WIDTHS, columns_of, table_rows

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

INDEX_TYPES = (np.dtype(np.int64), np.dtype(np.int32))


def embedding_bag(
    packed: "ArrayLike",
    indices: "ArrayLike",
    offsets: "ArrayLike | None" = None,
    *,
    bits: int = 8,
    mode: str = "sum",
    weights: "ArrayLike | None" = None,
    include_last_offset: bool = False,
    columns: int | None = None,
    out: "Array | None" = None,
    threads: int | None = None,
) -> Array:
    """Return the "sum", "mean" or "max" of each bag of rows of a table from `quantize_rowwise`, as float32.

    Bag j is `indices[offsets[j]:offsets[j + 1]]`, and the last one runs to the end unless `include_last_offset`. 2-D
    indices are one bag a row. `weights`, one for each index, scale the rows of a sum. An empty bag gives zeros. Only
    the rows that are named are read, so the table can be a memory map of any size.
    """
    return call(_bags, (packed, indices, offsets, weights), (bits, mode, include_last_offset, columns), out, threads)


def _bags(
    packed: Any,
    indices: Any,
    offsets: Any,
    weights: Any,
    bits: int,
    mode: str,
    include_last_offset: bool,
    columns: int | None,
    out: "Array | None",
    threads: int | None,
) -> Done:
    inputs = (("packed", packed), ("indices", indices), ("offsets", offsets), ("weights", weights))
    bits = bit_width(bits, WIDTHS)
    if not isinstance(mode, str) or mode not in ("sum", "mean", "max"):
        raise InputError(f'mode must be "sum", "mean" or "max", but is {printable(repr(mode))}')
    table, rows, size, stride = table_rows(packed)
    columns = columns_of(size, bits, columns)
    lookups = _positions("indices", indices)
    starts = None if offsets is None else _positions("offsets", offsets)
    bags = _bag_count(lookups, starts, include_last_offset)
    factors = None if weights is None else _factors(weights, lookups, mode)
    y = target(out, (bags, columns), FLOAT, inputs)
    limits = (0, 0) if starts is None else (starts.size, starts.itemsize)
    geometry = (rows, columns, stride, bits, mode, bags, lookups.size, lookups.itemsize, *limits)
    try:
        kernel = launch(EmbeddingBag, geometry, threads, y, table, lookups, starts, factors)
    except BadLookup as error:
        place = np.unravel_index(error.args[0], lookups.shape)
        row, where = int(np.asarray(indices)[place]), ", ".join(map(str, place))
        if not 0 <= row < rows:
            raise InputError(f"indices[{where}] is {row}, out of range for a table of {rows} rows") from None
        if factors is not None and not np.isfinite(factors[place]):
            raise InputError(f"weights[{where}] is {factors[place]}, but must be finite") from None
        raise damaged_row(row, bits) from None
    return deliver(y, out), kernel, (table, lookups, starts, factors)


def _positions(name: str, value: Any) -> Array:
    array = integers(name, value)
    return dense(array) if array.dtype in INDEX_TYPES else array.astype(np.int64, order="C")


def _bag_count(indices: Array, offsets: "Array | None", include_last_offset: bool) -> int:
    if indices.ndim != (2 if offsets is None else 1):
        raise InputError(
            "indices must be 1-D with offsets, or 2-D without, "
            f"but have shape {show_shape(indices.shape)} {'without' if offsets is None else 'with'} offsets"
        )
    if offsets is None:
        return len(indices)
    if offsets.ndim != 1:
        raise InputError(f"offsets must be 1-D, but have shape {show_shape(offsets.shape)}")
    if include_last_offset and not offsets.size:
        raise InputError("offsets are empty, but include_last_offset needs at least one")
    return offsets.size - 1 if include_last_offset else offsets.size


def _factors(weights: Any, indices: Array, mode: str) -> Array:
    if mode != "sum":
        raise InputError(f'weights apply only to mode "sum", but mode is "{mode}"')
    factors = floats("weights", weights)
    if factors.shape != indices.shape:
        raise InputError(
            f"weights must have the shape of indices, {show_shape(indices.shape)}, but have {show_shape(factors.shape)}"
        )
    return dense(factors)
