"""Convolutions of 8-bit codes: ConvInteger, and what the passes make of a quantized Conv or ConvTranspose."""

from typing import Any

import numpy as np

from ...graph import Array
from ...lowering.chain import is_image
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


class IntegerConv(FusedConv):
    """Its inputs are a `Layer`'s. The weights are constant, with a scale and a zero point for each output channel.

    `holds` says that x lies on its grid already, and `paired` that the weights suit pyx/simd/paired.c.
    """

    names = ("weebill.IntegerConv", "weebill.IntegerConvTranspose")
    attributes = {**FusedConv.attributes, "holds": False, "paired": False}
    arity = (5, 8)
    weight_inputs = (3,)
    output_types = (FLOAT,)

    def convolve(self, builder: Builder, *inputs: Any) -> Tensor:
        layer = Layer(*inputs)
        x, factors = with_factors(builder, layer.x, layer.factors, 1)
        layer, weights = layer._replace(x=x, factors=factors), layer.weights
        window, shape = self.plain.geometry(x.shape, weights.shape, layer.bias.shape if layer.bias else None)
        is_static = layer.zero.is_known
        if not fits_kernel(x, window, shape) or (
            is_static and float_is_faster(builder.isa, window, self.plain.groups, x.shape, weights, shape)
        ):
            return self.plain.plan(builder, self._on_grid(builder, layer), self._dequantized(layer, window), layer.bias)
        return convolve(builder, layer, window, shape, self.plain.groups, self.attrs["holds"], self.attrs["paired"])

    def _on_grid(self, builder: Builder, layer: Layer) -> Tensor:
        """The floats that the input's codes stand for."""
        x, scale, zero, factors = *layer[:3], layer.factors
        if self.attrs["holds"]:
            return x
        if is_image(x) and scale and scale.is_known and zero.is_known:
            low, high = (end - zero.data.item() for end in code_range(zero.dtype))
            return requantize_image(builder, x, (scale.data.item(), low, high), None, factors)
        x = x if factors is None else arithmetic(builder, MUL, x, factors)
        return convert(builder, convert(builder, x, zero.dtype, scale, zero), FLOAT, scale, zero)

    def _dequantized(self, layer: Layer, window: Window) -> Tensor:
        codes, scales, zeros = layer.weights, layer.scales, layer.zeros
        assert codes.weights is not None and scales is not None
        view, order = window.weight_axes(codes.shape, self.plain.groups)

        def dequantize(source: Array) -> Array:
            floats = source.astype(FLOAT)
            matrices = floats.reshape(view).transpose(order)
            if zeros is not None:
                matrices -= zeros.data.reshape(view[0], 1, 1, -1)
            matrices *= scales.data.reshape(view[0], 1, 1, -1)
            return floats

        return codes.weights.derived(self, FLOAT, dequantize)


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
        layer = Layer(convert(builder, x, FLOAT, None, zero), None, zero, w, None, w_zero)
        bits = builder.stored(convolve(builder, layer, window, shape, self.groups, True, False))
        sums = bits.view(shape, bits.strides)
        sums.dtype = INT32
        return sums
