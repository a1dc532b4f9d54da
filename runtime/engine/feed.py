"""Checks what a caller hands to `run`, and brings it to the form that kernels read."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._kernels.stream import overlap
from ..dtypes import is_boxed, type_name
from ..errors import InputError, printable, show_shape
from ..graph import Array, DType, Shape, ValueInfo

C_ALIGNED = 0x101
"""NumPy's flags for a C-contiguous, aligned array."""


class Feeder:
    """Turns a feed into one dense, aligned array for each of a model's inputs."""

    def __init__(self, inputs: Sequence[ValueInfo], ignored: Sequence[str] = ()) -> None:
        self._inputs = inputs
        self._ignored = frozenset(ignored)
        groups: dict[Any, list[Shape | None]] = {}
        self._accepted = {info.name: groups.setdefault(_fixed_sizes(info), [None]) for info in inputs}
        """The shape that passed last. Inputs with the same fixed sizes share it, as a decoder's caches do."""
        self._absent = {x.name: None for x in inputs if x.dtype is not None and type_name(x.dtype).startswith("opt")}
        self._objects = any(info.dtype is not None and info.dtype.hasobject for info in inputs)

    def arrays(self, feed: Mapping[str, Any]) -> list[Array]:
        if type(feed) is not dict and not isinstance(feed, Mapping):
            raise InputError(f"the feed must map the input names ({self._names()}) to arrays, but is {_kind(feed)}")
        if feed.keys() != self._accepted.keys():
            feed = {**self._absent, **feed}
            if set(feed) - self._ignored != self._accepted.keys():
                raise self._wrong_names(feed)
        arrays = []
        for info in self._inputs:
            name, dtype = info.name, info.dtype
            array = feed[name]
            if self._objects and dtype is not None and dtype.hasobject:
                from .objects import fed

                array = fed(info, array, _convert)
                if not is_boxed(array):
                    check_shape(info, array.shape)
                arrays.append(array)
                continue
            if type(array) is not np.ndarray or dtype is None or array.dtype != dtype or ~array.flags.num & C_ALIGNED:
                array = _convert(info, array)
            if array.shape != self._accepted[name][0]:
                check_shape(info, array.shape)
                self._accepted[name][0] = array.shape
            arrays.append(array)
        return arrays

    def _names(self) -> str:
        return quoted(list(self._accepted))

    def _wrong_names(self, feed: Mapping[str, Any]) -> InputError:
        unknown = [name for name in feed if name not in self._accepted and name not in self._ignored]
        if unknown:
            return InputError(f"the model has no input {quoted(unknown)}; its inputs are {self._names()}")
        missing = [name for name in self._accepted if name not in feed]
        return InputError(f"the feed lacks input {quoted(missing)}; it has {quoted(list(feed))}")


def targets(out: Mapping[str, Array], names: Sequence[str]) -> dict[int, tuple[str, Array]]:
    """Check `run`'s argument `out`, and return its entries by the output's position."""
    if not isinstance(out, Mapping):
        raise InputError(f"out must map output names ({quoted(names)}) to arrays, but is {_kind(out)}")
    found: dict[int, tuple[str, Array]] = {}
    for name, array in out.items():
        if name not in names:
            raise InputError(f"out names {quoted([name])}, but the model's outputs are {quoted(names)}")
        if not isinstance(array, np.ndarray) or not array.flags.writeable:
            kind = "read-only" if isinstance(array, np.ndarray) else _kind(array)
            raise InputError(f"out[{quoted([name])}] must be a writeable array, but is {kind}")
        for other, taken in found.values():
            if overlap(array, taken) and np.shares_memory(array, taken):
                raise InputError(f"out[{quoted([name])}] overlaps out[{quoted([other])}]")
        found[names.index(name)] = (name, array)
    return found


def _fixed_sizes(info: ValueInfo) -> tuple[int | None, ...] | None:
    return None if info.shape is None else tuple([size if isinstance(size, int) else None for size in info.shape])


def check_shape(info: ValueInfo, shape: Shape) -> None:
    """Only fixed sizes bind: two free sizes of the same name may differ."""
    if info.shape is None:
        return
    if len(shape) != len(info.shape):
        problem = f"{len(info.shape)} dimensions ({show_shape(info.shape)}), but has {len(shape)} ({show_shape(shape)})"
    elif any(isinstance(want, int) and 0 <= want != got for want, got in zip(info.shape, shape, strict=True)):
        problem = f"shape {show_shape(info.shape)}, but has {show_shape(shape)}"
    else:
        return
    raise InputError(f"input {quoted([info.name])} must have {problem}")


def quoted(names: Sequence[object]) -> str:
    return printable(", ".join(f'"{name}"' for name in names), 400) or "none"


def _kind(value: object) -> str:
    return f"of type {type(value).__name__}"


def _convert(info: ValueInfo, value: Any) -> Array:
    """Floats convert to floats, integers to integers where they fit, and lists take the input's type."""
    label = f"input {quoted([info.name])}"
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(f"{label} is not a regular array: {printable(str(error))}") from error
    have: DType = array.dtype
    want = have.newbyteorder("=") if info.dtype is None else info.dtype
    untyped = type(value) in (list, tuple, int, float, bool, range)
    same_family = have.kind == want.kind or (have.kind in "iu" and want.kind in "iu")
    if have.kind not in "biuf" or not (same_family or untyped):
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
