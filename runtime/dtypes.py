"""ONNX's element types as NumPy's.

int4 and uint4 are held one to a byte, as int8 and uint8 that carry a mark in the dtype's metadata. The mark survives
views, copies and pickling, but `==` and `hash` ignore it: ask `is_4bit`. A type that Weebill cannot compute with is
read as an empty void dtype, marked likewise, so that it is refused only where it is used.

A quantized tensor inside a plan has a marked dtype too, which carries its scale: see steps/quantized.py.

Strings are Python's, in arrays of objects. A sequence, a map or an optional has a marked dtype of objects. Inside a run
such a value is boxed: it is a list, a dict or None, as the one element of an array with a marked dtype.
"""

from typing import Any

import numpy as np

from .errors import UnsupportedError
from .graph import Array, DType

INT4 = np.dtype(np.int8, metadata={"onnx": "int4"})
UINT4 = np.dtype(np.uint8, metadata={"onnx": "uint4"})
STRING = np.dtype(object)
_BOX = np.dtype(object, metadata={"onnx": "container"})

_NAMES = (
    *("undefined", "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool", "float16"),
    *("float64", "uint32", "uint64", "complex64", "complex128", "bfloat16", "float8e4m3fn", "float8e4m3fnuz"),
    *("float8e5m2", "float8e5m2fnuz", "uint4", "int4", "float4e2m1", "float8e8m0", "uint2", "int2"),
)
_DTYPES: dict[int, DType] = {code: np.dtype(_NAMES[code]) for code in (1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13)}
_DTYPES |= {8: STRING, 21: UINT4, 22: INT4}


def opaque(name: str) -> DType:
    return np.dtype("V1", metadata={"onnx": name})


def read_type(code: int) -> DType:
    """Return the dtype of an element type, opaque if it is not supported."""
    if code in _DTYPES:
        return _DTYPES[code]
    return opaque(_NAMES[code] if 0 <= code < len(_NAMES) else f"number {code}")


def element_type(code: int) -> DType:
    """Return the dtype that an attribute such as Cast's `to` asks for."""
    dtype = read_type(code)
    if dtype.kind in "VO":
        raise UnsupportedError(f"type {type_name(dtype)} is not supported")
    return dtype


def type_name(dtype: DType) -> str:
    """Return NumPy's name for a type, or ONNX's where NumPy has none."""
    name = "string" if dtype.hasobject else dtype.name
    return str(dtype.metadata.get("onnx", name)) if dtype.metadata else name


def onnx_name(dtype: DType) -> str:
    """Return the whole type of a value, as ONNX writes it: tensor(float), or seq(map(int64,tensor(float)))."""
    name = type_name(dtype)
    return name if container(dtype) else f"tensor({ {'float32': 'float', 'float64': 'double'}.get(name, name) })"


def type_code(dtype: DType) -> int:
    return _NAMES.index(type_name(dtype))


def is_4bit(dtype: DType) -> bool:
    return dtype.metadata is not None and type_name(dtype) in ("int4", "uint4")


def container_type(kind: str, *parts: DType) -> DType:
    """Return the type of a "seq" or an "optional" of one type, or of a "map" from one to another."""
    for part in parts:
        if part.kind == "V":
            return part
    name = f"{kind}({','.join([*map(type_name, parts[:-1]), onnx_name(parts[-1])])})"
    return np.dtype(object, metadata={"onnx": name, "container": (kind, *parts)})


def container(dtype: DType) -> tuple[Any, ...] | None:
    """Return the arguments of `container_type`, or None for a tensor's type."""
    return dtype.metadata.get("container") if dtype.metadata else None


def boxed(value: Any, dtype: DType = _BOX) -> Array:
    box = np.empty((), dtype)
    box[()] = value
    return box


def is_boxed(array: Array) -> bool:
    return array.dtype.hasobject and array.dtype.metadata is not None


def unboxed(array: Array) -> Any:
    """Return what a box holds. A tensor stays as it is."""
    return array.item() if is_boxed(array) else array
