"""Convolutions of 8-bit codes: ConvInteger, and what the passes make of a quantized Conv or ConvTranspose."""

from typing import Any

import numpy as np

from ...graph import Array
from ...lowering import codes
from ...lowering.chain import CODE, is_image
from ...lowering.codes import Quantization
from ...lowering.conv import fits_kernel
from ...lowering.elementwise import arithmetic
from ...lowering.functions import MUL
from ...lowering.integer_conv import Layer, convolve, float_is_faster
from ...lowering.quantize import convert
from ...lowering.requantize import requantize_image
from ...lowering.window import Window
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, INT32, Tensor, known
from ..base import Type
from ..conv import Conv, FusedConv
from .linear import code_range
from .operands import centred, check_codes, with_factors


def _static_quantization(layer: Layer) -> Quantization | None:
    if layer.scale is None or not (layer.scale.is_known and layer.zero.is_known):
        return None
    return Quantization(layer.scale.data.item(), layer.zero.data.item() - code_range(layer.zero.dtype)[0])


def _rounded_floats(builder: Builder, layer: Layer, window: Window) -> Tensor:
    """The floats that the input's codes stand for."""
    x, scale, zero, factors, quantization = *layer[:3], layer.factors, _static_quantization(layer)
    if quantization and x.dtype != FLOAT:
        return codes.dequantize(builder, x, quantization, window.overlap(), 4 * layer.weights.size)
    if quantization and is_image(x):
        bounds = -quantization.zero, 255 - quantization.zero
        return requantize_image(builder, x, (quantization.scale, *bounds), None, factors)
    x = x if factors is None else arithmetic(builder, MUL, x, factors)
    return convert(builder, convert(builder, x, zero.dtype, scale, zero), FLOAT, scale, zero)


class IntegerConv(FusedConv):
    """Its inputs are a `Layer`'s. The weights are constant, with a scale and a zero point for each output channel.

    `already_quantized` says that x is codes, and `traits` are the weights', as in pyx/simd/integer.h.
    """

    names = ("weebill.IntegerConv", "weebill.IntegerConvTranspose")
    attributes = {**FusedConv.attributes, "already_quantized": False, "traits": 0}
    arity = (5, 8)
    weight_inputs = (3,)
    output_types = (FLOAT,)

    def convolve(self, builder: Builder, *inputs: Any) -> Tensor:
        layer, groups = Layer(*inputs), self.plain.groups
        self.plain.check_types(Tensor(FLOAT, ()), layer.bias)
        if not self.attrs["already_quantized"]:
            x, factors = with_factors(builder, layer.x, layer.factors, 1)
            layer = layer._replace(x=x, factors=factors)
        x, weights, quantization = layer.x, layer.weights, _static_quantization(layer)
        window, shape = self.plain.geometry(x.shape, weights.shape, layer.bias.shape if layer.bias else None)
        if not fits_kernel(Tensor(FLOAT, x.shape), window, shape) or (
            quantization and float_is_faster(builder.isa.target, window, groups, layer, shape)
        ):
            x = _rounded_floats(builder, layer, window)
            return self.plain.plan(builder, x, self._dequantized(layer, window), layer.bias)
        if x.dtype == FLOAT and quantization:
            x = codes.quantize(builder, x, quantization, layer.factors, for_chain=True)
        elif x.dtype == FLOAT:
            x = codes.quantize_image(builder, x, layer.scale, layer.zero, layer.factors)
        return convolve(builder, layer._replace(x=x), window, shape, groups, self.attrs["traits"])

    def _dequantized(self, layer: Layer, window: Window) -> Tensor:
        weights, scales, zeros = layer.weights, layer.scales, layer.zeros
        assert weights.weights is not None and scales is not None
        view, order = window.weight_axes(weights.shape, self.plain.groups)

        def dequantize(source: Array) -> Array:
            floats = source.astype(FLOAT)
            matrices = floats.reshape(view).transpose(order)
            if zeros is not None:
                matrices -= zeros.data.reshape(view[0], 1, 1, -1)
            matrices *= scales.data.reshape(view[0], 1, 1, -1)
            return floats

        return weights.weights.derived(self.node.outputs[0], FLOAT, dequantize)


class ConvInteger(Conv):
    names = ("ConvInteger",)
    since = 10
    arity = (2, 4)
    takes_deferred = False
    output_types = (INT32,)

    def infer(self, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None) -> Type:
        _, shape = self.geometry(x.shape, w.shape, None)
        check_codes(x, x_zero)
        check_codes(w, w_zero, w.shape[:1])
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
        if x.dtype != CODE:
            x = codes.quantize_image(builder, convert(builder, x, FLOAT, None, zero), None, zero, None)
        bits = builder.stored(convolve(builder, Layer(x, None, zero, w, None, w_zero), window, shape, self.groups, 0))
        sums = bits.view(shape, bits.strides)
        sums.dtype = INT32
        return sums
