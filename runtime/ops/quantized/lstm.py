"""The LSTM that ONNX Runtime's dynamic quantizer writes."""

from typing import Any

import numpy as np

from ...dtypes import type_name
from ...errors import InputError, show_shape
from ...graph import Array, Node
from ...lowering.recurrent import Int8Weights, project_int8
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, Tensor, known
from ..base import Type
from ..recurrent import LSTM
from .operands import check_quantized

_MOST_TERMS = 2**31 // 255**2
"""A longer sum of products might not fit in an int32 accumulator."""
_FLOAT_INPUTS = 5
"""So many of LSTM's own inputs follow the weights. The scale and the zero point of W and of R come after them."""


def _fake_quantized(x: Array) -> Array:
    """Return x as DynamicQuantizeLinear and DequantizeLinear leave it."""
    low, high = np.fmin.reduce(x, None, initial=0), np.fmax.reduce(x, None, initial=0)
    scale = (high - low) / np.float32(255) or np.float32(1)
    zero_point = np.rint(-low / scale).clip(0, 255)
    return np.asarray(np.rint(x / scale).clip(-zero_point, 255 - zero_point) * scale)


class DynamicQuantizeLSTM(LSTM):
    """An LSTM with transposed int8 weights. The whole input is quantized dynamically, and so is each step's state."""

    names = ("com.microsoft.DynamicQuantizeLSTM",)
    since = 1
    added_in = {}
    attributes = {name: default for name, default in LSTM.attributes.items() if name != "layout"}
    arity = (3, 12)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.attrs["layout"] = 0

    def infer(self, x: Tensor, w: Tensor, r: Tensor, *others: Tensor | None) -> list[Type]:
        parameters = [tensor for tensor in others[_FLOAT_INPUTS:] if tensor is not None]
        if len(parameters) != 4:
            raise InputError("W and R each need a scale and a zero point")
        if x.dtype != FLOAT:
            raise InputError(f"X must be float32, but is {type_name(x.dtype)}")
        for name, values, (scale, zero_point) in (("W", w, parameters[:2]), ("R", r, parameters[2:])):
            if values.ndim != 3:
                raise InputError(f"{name} must have 3 dimensions, but is {show_shape(values.shape)}")
            shapes = values.shape[:1], values.shape[::2]
            check_quantized(values, zero_point, *shapes)
            if scale.dtype != FLOAT or (scale.size != 1 and scale.shape not in shapes):
                shown = f"{type_name(scale.dtype)} of shape {show_shape(scale.shape)}"
                raise InputError(f"a scale that is {shown} does not fit {name} of shape {show_shape(values.shape)}")
        floats = [Tensor(FLOAT, (values.shape[0], values.shape[2], values.shape[1])) for values in (w, r)]
        return super().infer(x, *floats, *others[:_FLOAT_INPUTS])

    def evaluate(self, x: Array, w: Array, r: Array, *others: Any) -> list[Array]:
        def dequantized(values: Array, *parameters: Array) -> Array:
            scale, zero_point = (p.reshape(len(values) if p.size > 1 else 1, 1, -1) for p in parameters)
            return np.asarray((values.astype(FLOAT) - zero_point) * scale).swapaxes(1, 2)

        optional, parameters = others[:_FLOAT_INPUTS], others[_FLOAT_INPUTS:]
        weights = dequantized(w, *parameters[:2]), dequantized(r, *parameters[2:])
        return super().evaluate(_fake_quantized(x), *weights, *optional)

    def step(self, f: list[Any], x: Array, r: Array, bias: Array, peepholes: Any, *states: Array) -> list[Array]:
        return super().step(f, x, r, bias, peepholes, _fake_quantized(states[0]), states[1])

    def plan(self, builder: Builder, x: Tensor, w: Tensor, r: Tensor, *others: Any) -> list[Tensor]:
        self.infer(x, w, r, *others)
        if 0 in x.shape or 0 in r.shape or max(w.shape[1], r.shape[1]) > _MOST_TERMS:
            return self.plan_numpy(builder, x, w, r, *others)
        parameters = [_for_each_column(builder.stored(tensor), w) for tensor in others[_FLOAT_INPUTS:]]
        projection = project_int8(builder, x, Int8Weights(w, *parameters[:2]), Int8Weights(r, *parameters[2:]))
        return self.plan_steps(builder, projection, *others[:_FLOAT_INPUTS])


def _for_each_column(parameter: Tensor, weights: Tensor) -> Tensor:
    """Broadcast a scale or a zero point to [directions, columns]."""
    if parameter.is_known:  # A view would not be known, and its zero points would be converted in each run.
        rows = parameter.data.reshape(1 if parameter.size == 1 else weights.shape[0], -1)
        return known(np.broadcast_to(rows, weights.shape[::2]))
    strides = (0, 0) if parameter.size == 1 else (*parameter.strides, 0)[:2]
    return parameter.view(weights.shape[::2], strides)
