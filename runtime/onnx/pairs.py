"""4-bit tensors as a file has them: two elements to a byte, the first in the low bits.

Everywhere else they lie one to a byte. But a large model's matrices stay bit-packed from the reader until the passes
take them, one at a time, so that loading never holds them all at twice their size.
"""

from collections.abc import Iterable

import numpy as np

from ..dtypes import INT4, UINT4
from ..graph import Array, DType, Shape

LEAST_BIT_PACKED = 1 << 16
"""A matrix of so many elements stays bit-packed. No pass reads the values of so large a matrix as a setting."""


def unpack(pairs: Array, dtype: DType, shape: Shape) -> Array:
    array = np.empty(shape, dtype)
    flat, pairs = array.reshape(-1), pairs.reshape(-1).view(dtype)
    # Shifting up and then down again extends the sign of int4.
    np.left_shift(pairs, 4, out=flat[0::2])
    flat[1::2] = pairs[: flat.size // 2]
    flat >>= 4
    return array


def left_bit_packed(pairs: Array, dtype: DType, shape: Shape) -> Array:
    """Return a large matrix bit-packed, with half its columns and a mark in its dtype. Unpack any other tensor."""
    if len(shape) != 2 or shape[1] % 2 or 2 * pairs.size < LEAST_BIT_PACKED:
        return unpack(pairs, dtype, shape)
    return pairs.view(np.dtype(dtype, metadata={"bit_packed": True})).reshape(shape[0], -1)


def is_bit_packed(array: Array) -> bool:
    return "bit_packed" in (array.dtype.metadata or ())


def unpack_constants(constants: dict[str, Array], names: Iterable[str]) -> bool:
    """Unpack those of these constants that are bit-packed, and return whether any was."""
    found = {name for name in names if name in constants and is_bit_packed(constants[name])}
    for name in found:
        pairs = constants[name]
        constants[name] = unpack(pairs, INT4 if pairs.dtype.kind == "i" else UINT4, (len(pairs), 2 * pairs.shape[1]))
    return bool(found)
