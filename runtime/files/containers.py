"""Strings, sequences, maps and optionals as plain arrays, which a .npz file holds without pickles.

A sequence `y` is `y[0]`, `y[1]` and so on. A map is its values under `y` and its keys under `y.keys`, and a sequence of
maps with the same keys has a row in `y` for each. Keys are sorted. An absent optional is nothing.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..dtypes import container
from ..errors import InputError, printable, show_shape
from ..graph import Array, DType, ValueInfo


def is_container(info: ValueInfo) -> bool:
    return info.dtype is not None and container(info.dtype) is not None


def show_size(value: Any) -> str:
    if isinstance(value, list | dict):
        return f"{'a list' if isinstance(value, list) else 'a map'} of {len(value):,}"
    return "absent" if value is None else show_shape(np.shape(value))


def flattened(values: Mapping[str, Any]) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for name, value in values.items():
        if isinstance(value, dict):
            keys = sorted(value)
            arrays |= {name: np.array([value[key] for key in keys]), f"{name}.keys": np.array(keys)}
        elif isinstance(value, list) and value:
            if all(isinstance(item, dict) and item.keys() == value[0].keys() for item in value):
                keys = sorted(value[0])
                arrays[name] = np.array([[item[key] for key in keys] for item in value])
                arrays[f"{name}.keys"] = np.array(keys)
            else:
                arrays |= flattened({f"{name}[{index}]": item for index, item in enumerate(value)})
        elif value is not None:
            array = np.asarray(value)
            arrays[name] = array.astype(str) if array.dtype.hasobject else array
    return arrays


def gathered(arrays: Mapping[str, Array], infos: Iterable[ValueInfo]) -> dict[str, Any]:
    """Undo `flattened` for the containers among `infos`. One array will also do for a sequence of its slices."""
    values: dict[str, Any] = dict(arrays)
    for name, dtype, _ in filter(is_container, infos):
        if name in values or f"{name}[0]" in values:
            values[name] = _take(values, name, dtype)
    return values


def _take(arrays: dict[str, Any], name: str, dtype: "DType | None") -> Any:
    parts = None if dtype is None else container(dtype)
    if parts is None:
        return arrays.pop(name)
    if parts[0] == "optional":
        return _take(arrays, name, parts[1]) if name in arrays or container(parts[1]) else None
    if f"{name}.keys" in arrays:
        keys, table = arrays.pop(f"{name}.keys"), arrays.pop(name)
        if keys.ndim != 1 or table.shape[-1:] != keys.shape or table.ndim != (2 if parts[0] == "seq" else 1):
            raise InputError(f'"{printable(name)}" does not have one value for each of its keys')
        maps = [dict(zip(keys.tolist(), row, strict=True)) for row in np.atleast_2d(table).tolist()]
        return maps if parts[0] == "seq" else maps[0]
    if name in arrays:
        return list(np.atleast_1d(arrays.pop(name))) if parts[0] == "seq" else arrays.pop(name)
    items: list[Any] = []
    while (key := f"{name}[{len(items)}]") in arrays:
        items.append(_take(arrays, key, parts[1]))
    return items
