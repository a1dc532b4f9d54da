"""Elementwise operations and casts on any element type, as parts of the programs of elementwise.py.

The kernel computes in float32, float64, int32 and int64, and does a few things on bytes. Another type is widened to one
of those, and the result is narrowed again, in the same pass. Only uint64 has no wider type, and is left to NumPy.
"""

from functools import cache
from math import inf
from typing import Any

import numpy as np

from .._kernels.elementwise import typed_operations
from .._kernels.stream import current_isa
from ..graph import DType
from ..steps.builder import Builder
from ..steps.tensor import BOOL, FLOAT, HALF, INT32, INT64, Tensor, derive, known
from . import elementwise, functions
from .elementwise import DeferredElementwise, Instruction, expression
from .functions import TYPED, Activation

DOUBLE = np.dtype(np.float64)
TYPE_NAMES: dict[DType, str] = {
    BOOL: "boolean",
    **{np.dtype(name): name for name in ("uint8", "int8", "uint16", "int16", "uint32", "int32", "int64")},
    **{np.dtype(name): name for name in ("float16", "float32", "float64")},
}
"""The types that the kernels take, as pyx/simd/typed.c names them."""

_WIDER: dict[DType, DType] = {
    **{np.dtype(name): INT32 for name in ("bool", "uint8", "int8", "uint16", "int16")},
    np.dtype(np.uint32): INT64,
    HALF: FLOAT,
}
_COMPARISONS = ("equal", "not_equal", "less", "less_equal")
_DIVISIONS = ("div", "fmod", "mod")
_FLOAT_KINDS = {
    "add": functions.ADD,
    "sub": functions.SUB,
    "mul": functions.MUL,
    "div": functions.DIV,
    "max": functions.MAX,
    "min": functions.MIN,
    "prelu": functions.PRELU,
}
_FUNCTION_NAMES = {
    functions.ABS: "abs",
    functions.CEIL: "ceil",
    functions.COS: "cos",
    functions.ERF: "erf",
    functions.EXP: "exp",
    functions.FLOOR: "floor",
    functions.LOG: "log",
    functions.ROUND: "round",
    functions.SIGN: "sign",
    functions.SIN: "sin",
    functions.SQRT: "sqrt",
    functions.TANH: "tanh",
}
_MOST_CAST_WHILE_PLANNING = 64


@cache
def _operations() -> set[str]:
    return typed_operations(current_isa())


@cache
def compute_type(operation: str, dtype: DType) -> "DType | None":
    """Return the type in which the kernel applies an operation to `dtype`, or None if it cannot."""
    for candidate in dtype, _WIDER.get(dtype, dtype):
        if candidate == FLOAT and operation in _FLOAT_KINDS:
            return FLOAT
        if f"{operation} {TYPE_NAMES.get(candidate)}" in _operations():
            return candidate
    return None


def scalar(value: Any, dtype: DType) -> Tensor:
    """Return a constant of one element. An integer that is out of the type's range wraps around."""
    return known(np.array(value).astype(dtype))


def _instruction(operation: str, *dtypes: DType) -> Instruction:
    return TYPED, " ".join([operation, *[TYPE_NAMES[dtype] for dtype in dtypes]]), 0.0, 0.0


def cast(builder: Builder, x: Tensor, dtype: DType) -> Tensor:
    """Convert numbers to another type, as NumPy's `astype` does."""
    if x.dtype == dtype:
        return x
    if type(x.value) is np.ndarray and x.size <= _MOST_CAST_WHILE_PLANNING:
        return known(x.value.astype(dtype))
    if x.dtype not in TYPE_NAMES or dtype not in TYPE_NAMES:
        y = builder.new(dtype, x.shape)
        builder.numpy(np.asarray, [x], [y])
        return y
    work = x.deferred
    widening = _instruction("cast", dtype, x.dtype) if dtype in _WIDER and _WIDER[dtype] == x.dtype else None
    if type(work) is DeferredElementwise and len(work.program) > 2 and work.program[-1] == widening:
        # The tensor was only widened, so the two casts cancel.
        y = Tensor(dtype, x.shape)
        y.deferred = DeferredElementwise(work.node, work.program[:-1], work.leaves)
        return y
    if dtype == BOOL:
        return binary(builder, "not_equal", x, scalar(0, x.dtype))
    instruction = _instruction("cast", x.dtype, dtype)
    if instruction[1] in _operations():
        return expression(builder, instruction, dtype, x)
    between = _WIDER[x.dtype] if x.dtype in _WIDER else _WIDER[dtype]
    return cast(builder, cast(builder, x, between), dtype)


def binary(builder: Builder, operation: str, a: Tensor, b: Tensor) -> Tensor:
    """Apply an operation that has a `compute_type` to two tensors of one type, which broadcast."""
    dtype = a.dtype
    if dtype == FLOAT and operation in _FLOAT_KINDS:
        return elementwise.arithmetic(builder, _FLOAT_KINDS[operation], a, b)
    wide = compute_type(operation, dtype)
    assert wide is not None
    if wide != dtype:
        y = binary(builder, operation, cast(builder, a, wide), cast(builder, b, wide))
        return y if operation in _COMPARISONS else cast(builder, y, dtype)
    y = expression(builder, _instruction(operation, dtype), BOOL if operation in _COMPARISONS else dtype, a, b)
    # A division by zero must fail under the name of its own node.
    return builder.stored(y) if operation in _DIVISIONS and dtype.kind != "f" else y


def with_number(builder: Builder, operation: str, x: Tensor, value: Any) -> Tensor:
    """Apply an operation to a tensor and a number, which may be a size that varies."""
    if x.dtype == FLOAT:
        return binary(builder, operation, x, scalar(float(value), FLOAT))
    return binary(builder, operation, x, known(derive(_as_array, value, x.dtype), False, ()))


def _as_array(value: Any, dtype: DType) -> Any:
    return np.array(value).astype(dtype)


def has_function(kind: int, dtype: DType) -> bool:
    """Return whether `apply` takes a function of this kind on this type."""
    if dtype in (FLOAT, HALF):
        return True
    if kind in (functions.CLAMP, functions.AFFINE, functions.SQUARE):
        return dtype in TYPE_NAMES
    if kind in (functions.SIGMOID, functions.RECIPROCAL):
        return bool(dtype == DOUBLE)
    return kind in _FUNCTION_NAMES and compute_type(_FUNCTION_NAMES[kind], dtype) is not None


def apply(builder: Builder, x: Tensor, function: Activation) -> Tensor:
    """Apply a function to each element, where `has_function` holds."""
    (kind, alpha, beta), dtype = function, x.dtype
    if dtype == FLOAT:
        return elementwise.apply(builder, x, function)
    if dtype in _WIDER:
        return cast(builder, apply(builder, cast(builder, x, _WIDER[dtype]), function), dtype)
    if kind == functions.CLAMP:
        x = x if alpha == -inf else with_number(builder, "max", x, alpha)
        return x if beta == inf else with_number(builder, "min", x, beta)
    if kind == functions.AFFINE:
        x = with_number(builder, "mul", x, alpha)
        return with_number(builder, "add", x, beta) if beta else x
    if kind == functions.SQUARE:
        x = builder.stored(x)
        return binary(builder, "mul", x, x)
    if kind == functions.SIGMOID:
        power = apply(builder, with_number(builder, "mul", x, -1), Activation(functions.EXP))
        return binary(builder, "div", scalar(1, dtype), with_number(builder, "add", power, 1))
    if kind == functions.RECIPROCAL:
        return binary(builder, "div", scalar(1, dtype), x)
    return expression(builder, _instruction(_FUNCTION_NAMES[kind], dtype), dtype, x)


_POWERS = {
    1: (),
    2: (functions.SQUARE,),
    4: (functions.SQUARE, functions.SQUARE),
    0.5: (functions.SQRT,),
    -1: (functions.RECIPROCAL,),
    -0.5: (functions.SQRT, functions.RECIPROCAL),
}


def power(builder: Builder, x: Tensor, exponent: float) -> Tensor:
    """Raise floats to a constant power, by cheaper functions where those will do."""
    if exponent == 3:
        x = builder.stored(x)
        return binary(builder, "mul", apply(builder, x, Activation(functions.SQUARE)), x)
    if exponent not in _POWERS:
        return with_number(builder, "pow", x, exponent)
    for kind in _POWERS[exponent]:
        x = apply(builder, x, Activation(kind))
    return x
