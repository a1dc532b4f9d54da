"""int8 convolutions: ConvInteger, and what the passes make of a quantized Conv or ConvTranspose."""

import numpy as np

from ...graph import Array, Node
from ...lowering.chain import PLAIN, Epilogue, followed_by
from ...lowering.conv import fits_kernel
from ...lowering.conversions import dequantize_for_layer, from_float32, is_per_channel
from ...lowering.elementwise import apply
from ...lowering.functions import Activation
from ...lowering.integer_conv import Layer, Result, convolve, float_is_faster
from ...lowering.quantize import convert, quantize_image
from ...lowering.window import Window
from ...steps.builder import Builder
from ...steps.quantized import INT8_STORAGE
from ...steps.tensor import FLOAT, INT32, Tensor, known
from ..base import Type
from ..conv import Conv, FusedConv
from ..typed import dtype_of
from .operands import centred, check_quantized


class IntegerConv(FusedConv):
    """A convolution by constant 8-bit weights, with a scale and a zero point for each output channel.

    Its inputs are a `Layer`'s. The first is an int8 tensor; or float32, which is quantized by a scale and a zero point
    that the run has computed. The result has the type `to`. `traits` are the weights', as in pyx/simd/gemm.h.
    Until the types are assigned, `input` holds the parameters of an int8 input.
    """

    names = ("weebill.IntegerConv", "weebill.IntegerConvTranspose")
    attributes = {**FusedConv.attributes, "traits": 0, "to": "float32", "input": None}
    arity = (3, 8)
    weight_inputs = (1,)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.dtype = dtype_of(self.attrs["to"])
        self.output_types = (self.dtype,)
        self.functions = [Activation(*function) for function in self.attrs["then"]]
        self.epilogue: Epilogue | None = PLAIN
        """This is all the functions as one epilogue, or None if no epilogue can hold them."""
        for function in self.functions:
            self.epilogue = self.epilogue and followed_by(self.epilogue, function)

    def plan(self, builder: Builder, *inputs: Tensor | None) -> Tensor:
        layer, groups = Layer(*inputs), self.plain.groups  # type: ignore[arg-type]
        x, weights, bias, factors = layer.x, layer.weights, layer.bias, layer.factors
        self.plain.check_types(Tensor(FLOAT, ()), bias)
        window, shape = self.plain.geometry(x.shape, weights.shape, bias.shape if bias else None)
        is_dynamic = layer.zero_point is not None
        if not fits_kernel(Tensor(FLOAT, x.shape), window, shape) or (
            not is_dynamic and float_is_faster(builder.isa.target, window, groups, layer, shape)
        ):
            y = self.plain.plan(builder, _rounded_floats(builder, layer, window), self._weights(layer, window), bias)
        else:
            if layer.zero_point is not None:
                layer = layer._replace(x=quantize_image(builder, x, layer.scale, layer.zero_point))
            geometry = window, shape, groups, self.attrs["traits"]
            if self.epilogue and (factors is None or is_per_channel(factors, shape)):
                return convolve(builder, layer, Result(self.dtype, self.epilogue), *geometry)
            y = convolve(builder, layer._replace(factors=None), Result(FLOAT), *geometry)
        for function in self.functions:
            y = apply(builder, y, function)
        return from_float32(builder, y, self.dtype, factors)

    def _weights(self, layer: Layer, window: Window) -> Tensor:
        """Return the weights dequantized."""
        weights, scales, zero_points = layer.weights, layer.weight_scales, layer.weight_zero_points
        held = weights.weights
        assert held is not None and scales is not None
        view, order = window.weight_axes(weights.shape, self.plain.groups)

        def dequantize() -> Array:
            floats = held.source().astype(FLOAT)
            matrices = floats.reshape(view).transpose(order)
            if zero_points is not None:
                matrices -= zero_points.data.reshape(view[0], 1, 1, -1)
            matrices *= scales.data.reshape(view[0], 1, 1, -1)
            return floats

        return held.derived(self.node.outputs[0], FLOAT, weights.shape, dequantize)


def _rounded_floats(builder: Builder, layer: Layer, window: Window) -> Tensor:
    """Return the floats that a layer's quantized input stands for."""
    if layer.zero_point is None:
        return dequantize_for_layer(builder, layer.x, window.overlap(), FLOAT.itemsize * layer.weights.size)
    quantized = convert(builder, layer.x, layer.zero_point.dtype, layer.scale, layer.zero_point)
    return convert(builder, quantized, FLOAT, layer.scale, layer.zero_point)


class ConvInteger(Conv):
    names = ("ConvInteger",)
    since = 10
    arity = (2, 4)
    takes_deferred = False
    output_types = (INT32,)

    def infer(self, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None) -> Type:
        _, shape = self.geometry(x.shape, w.shape, None)
        check_quantized(x, x_zero)
        check_quantized(w, w_zero, w.shape[:1])
        return INT32, shape

    def evaluate(self, x: Array, w: Array, x_zero: "Array | None" = None, w_zero: "Array | None" = None) -> Array:
        return super().evaluate(centred(x, x_zero, 0), centred(w, w_zero, w.ndim - 1))

    def plan(
        self, builder: Builder, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
    ) -> Tensor:
        _, shape = self.infer(x, w, x_zero, w_zero)
        window, _ = self.geometry(x.shape, w.shape, None)
        if not fits_kernel(Tensor(FLOAT, x.shape), window, shape):
            return self.plan_numpy(builder, x, w, x_zero, w_zero)[0]
        zero = x_zero or known(np.zeros((), x.dtype))
        if x.dtype != INT8_STORAGE:
            x = quantize_image(builder, convert(builder, x, FLOAT, None, zero), None, zero)
        layer = Layer(x, w, weight_zero_points=w_zero, zero_point=zero)
        return builder.stored(convolve(builder, layer, Result(INT32), window, shape, self.groups, 0))
