"""Converts between numbers and tensors of strings, for Cast."""

from typing import Any

import numpy as np

from ..dtypes import STRING
from ..errors import InputError, printable
from ..graph import Array, DType


def holds_strings(x: Array) -> bool:
    """Tell strings from the other arrays of objects, which hold symbolic sizes."""
    return x.dtype.hasobject and x.size > 0 and isinstance(x.item(0), str)


def format_numbers(x: Array) -> Array:
    return np.array([*map(_format, x.ravel().tolist())], STRING).reshape(x.shape)


def _format(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.8g}".replace("inf", "INF").replace("nan", "NaN")
    return value if isinstance(value, str) else str(int(value))


def parse_numbers(x: Array, dtype: DType) -> Array:
    """Read plain or scientific notation. An integer type drops the fraction, and wraps around as a cast does."""
    values: list[Any] = []
    for text in x.ravel().tolist():
        try:
            values.append(_parse_integer(text) % 2**64 if dtype.kind in "iu" else float(text))
        except (ValueError, OverflowError):
            raise InputError(f'cannot read "{printable(text, 40)}" as {dtype}') from None
    return np.array(values, np.uint64 if dtype.kind in "iu" else np.float64).astype(dtype).reshape(x.shape)


def _parse_integer(text: str) -> int:
    try:
        return int(text)  # A float would lose digits from 2**53 on.
    except ValueError:
        return int(float(text))
