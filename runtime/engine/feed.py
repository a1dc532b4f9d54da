"""Checks what a caller hands to `run`, and brings it to the form that kernels read."""

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np

from .._kernels.stream import Signature, by_position, overlapping
from ..dtypes import is_boxed, type_name
from ..errors import InputError, printable, show_shape
from ..graph import Array, DType, Shape, ValueInfo

C_ALIGNED = 0x101
"""NumPy's flags for a C-contiguous, aligned array."""
Targets: TypeAlias = "tuple[list[Array | None], list[str], Collection[str]]"
"""The caller's array for each output or None, the outputs' names, and the names whose array is used only if it fits."""


class Feeder(Signature):
    """`arrays(feed)` returns a dense, aligned array for each input. It calls these methods for all but plain feeds."""

    def __init__(self, inputs: Sequence[ValueInfo], ignored: Sequence[str] = ()) -> None:
        super().__init__([(x.name, None if _holds_objects(x) else x.dtype, _fixed_sizes(x)) for x in inputs])
        self._inputs = inputs
        self._names = dict.fromkeys([info.name for info in inputs])
        self._ignored = frozenset(ignored)
        self._absent = {x.name: None for x in inputs if x.dtype is not None and type_name(x.dtype).startswith("opt")}

    def complete(self, feed: Any) -> dict[str, Any]:
        """Check the names in a feed, and return it with None for each optional input that it leaves out."""
        if not isinstance(feed, Mapping):
            raise InputError(
                f"the feed must map the input names ({quoted(self._names)}) to arrays, but is {_kind(feed)}"
            )
        values = {**self._absent, **feed}
        if unknown := [name for name in values if name not in self._names and name not in self._ignored]:
            raise InputError(f"the model has no input {quoted(unknown)}; its inputs are {quoted(self._names)}")
        if missing := [name for name in self._names if name not in values]:
            raise InputError(f"the feed lacks input {quoted(missing)}; it has {quoted(values)}")
        return values

    def convert(self, position: int, value: Any) -> Array:
        """Return what was given for an input as a run holds it."""
        info = self._inputs[position]
        if _holds_objects(info):
            from .objects import fed

            array = fed(info, value, _convert)
        else:
            array = _convert(info, value)
        if not is_boxed(array):
            check_shape(info, array.shape)
        return array


def targets(out: Mapping[str, Array], positions: dict[str, int], count: int) -> "list[Array | None]":
    """Check `run`'s argument `out`, and return its array for each of the `count` outputs, or None."""
    if type(out) is not dict:
        if not isinstance(out, Mapping):
            raise InputError(f"out must map output names ({quoted(positions)}) to arrays, but is {_kind(out)}")
        out = dict(out)
    arrays = by_position(out, positions, count)
    if arrays is None:
        raise _wrong_target(out, positions)
    if suspects := set(overlapping(arrays)):
        # Their spans meet, but they may only interleave, as the columns of one matrix do.
        for first, second in combinations([name for name in out if positions[name] in suspects], 2):
            if np.shares_memory(out[first], out[second]):
                raise InputError(f"out[{quoted([second])}] overlaps out[{quoted([first])}]")
    return arrays


def _wrong_target(out: Mapping[str, Any], positions: dict[str, int]) -> InputError:
    if unknown := [name for name in out if name not in positions]:
        return InputError(f"out names {quoted(unknown)}, but the model's outputs are {quoted(positions)}")
    name = next(name for name, x in out.items() if not isinstance(x, np.ndarray) or not x.flags.writeable)
    kind = "read-only" if isinstance(out[name], np.ndarray) else _kind(out[name])
    return InputError(f"out[{quoted([name])}] must be a writeable array, but is {kind}")


def _holds_objects(info: ValueInfo) -> bool:
    return info.dtype is not None and info.dtype.hasobject


def _fixed_sizes(info: ValueInfo) -> Shape | None:
    """Return the declared shape with -1 for each free size."""
    if info.shape is None:
        return None
    return tuple([min(size, sys.maxsize) if isinstance(size, int) and size >= 0 else -1 for size in info.shape])


def check_shape(info: ValueInfo, shape: Shape) -> None:
    """Raise unless a shape has the declared rank and fixed sizes. Two free sizes of the same name may differ."""
    if info.shape is None:
        return
    if len(shape) != len(info.shape):
        problem = f"{len(info.shape)} dimensions ({show_shape(info.shape)}), but has {len(shape)} ({show_shape(shape)})"
    elif any(isinstance(want, int) and 0 <= want != got for want, got in zip(info.shape, shape, strict=True)):
        problem = f"shape {show_shape(info.shape)}, but has {show_shape(shape)}"
    else:
        return
    raise InputError(f"input {quoted([info.name])} must have {problem}")


def quoted(names: Iterable[object]) -> str:
    return printable(", ".join(f'"{name}"' for name in names), 400) or "none"


def _kind(value: object) -> str:
    return f"of type {type(value).__name__}"


def _convert(info: ValueInfo, value: Any) -> Array:
    """Floats convert to floats, integers to integers where they fit, and lists take the input's type."""
    label = f"input {quoted([info.name])}"
    try:
        array = np.asarray(value)
        if array.dtype.kind == "U" and type(value) in (list, tuple) and info.dtype is not None:
            # Numbers as text, such as a row of a CSV file. ONNX Runtime takes those too.
            array = array.astype(np.float64 if info.dtype.kind == "f" else np.int64)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(f"{label} is not a regular array of numbers: {printable(str(error))}") from error
    have: DType = array.dtype
    want = have.newbyteorder("=") if info.dtype is None else info.dtype
    untyped = type(value) in (list, tuple, int, float, bool, range)
    same_kind = have.kind == want.kind or (have.kind in "iu" and want.kind in "iu")
    if have.kind not in "biuf" or not (same_kind or untyped):
        given = f"is {have}" if isinstance(value, np.ndarray) or have.kind in "biuf" else f"is {_kind(value)}"
        raise InputError(f"{label} must be {want if want.kind in 'biuf' else 'numeric'}, but {given}")
    with np.errstate(all="ignore"):
        converted = np.require(array, want, ["C", "A"])
        if want.kind != "f" and not np.can_cast(have, want) and array.size:
            low, high = (0, 1) if want.kind == "b" else (np.iinfo(want).min, np.iinfo(want).max)
            fraction = have.kind == "f" and bool((np.rint(array) != array).any())
            if fraction or array.min().item() < low or array.max().item() > high:
                raise InputError(
                    f"{label} must be {want}, but holds {have} values that do not fit ({array.min()} to {array.max()})"
                )
    return converted.reshape(array.shape)
