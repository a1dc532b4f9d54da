"""Convolutions of 8-bit codes: ConvInteger, and what the passes make of a quantized Conv or ConvTranspose."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from .._kernels import integer
from ..builder import Builder
from ..graph import Array, Node, Shape
from ..tensor import FLOAT, Tensor, known
from ..weights import Weights
from .arithmetic import arithmetic
from .base import Operator, Type
from .chain import PASS_COST, Stage, is_image
from .chaining import chain_to_extend
from .conv import MOST_PHASES, Conv, ConvTranspose
from .expression import MUL
from .integer_operands import INT32, CodePanels, centred, check_codes, weight_operands, with_factors
from .quantize import code_range, convert
from .requantize import requantize
from .window import Window


class IntegerSpec(NamedTuple):
    window: Window
    groups: int
    width: int
    weight_bytes: int
    depthwise: bool
    is_signed: bool
    holds: bool


class Layer(NamedTuple):
    """The operands of an integer convolution. Without `scales`, it gives the bits of its int32 sums."""

    x: Tensor
    scale: Tensor | None
    zero: Tensor
    weights: Tensor
    scales: Tensor | None
    zeros: Tensor | None = None
    bias: Tensor | None = None
    factors: Tensor | None = None


def _fits_kernel(x: Tensor, window: Window, shape: Shape) -> bool:
    return is_image(x) and 0 not in shape and not (window.transposed and prod(window.strides) > MOST_PHASES)


def _axes(weights: Shape, groups: int, transposed: bool) -> tuple[Shape, Shape]:
    """How to reshape and transpose weights, so that their axes run over groups, taps, inputs and outputs."""
    return (groups, weights[0] // groups, weights[1], prod(weights[2:])), (0, 3, 1, 2) if transposed else (0, 3, 2, 1)


def _convolve(builder: Builder, layer: Layer, window: Window, shape: Shape, groups: int, holds: bool) -> Tensor:
    x, weights = layer.x, layer.weights
    lanes, group, _ = integer.tile_shape(builder.isa)
    depthwise = groups == x.shape[1] == shape[1] > 1
    if depthwise:
        view = (1, groups, 1, prod(window.kernel))
        panels, groups = CodePanels(groups + -groups % lanes, 1, view, (0, 3, 2, 1), weights.dtype.kind == "i"), 1
    else:
        panels = CodePanels.choose(builder.isa, weights, *_axes(weights.shape, groups, window.transposed))
    if window.transposed:
        panels = panels._replace(phased=window[:3])
    packed = weight_operands(builder, panels, weights, layer.zeros, shape[1])
    nbytes = prod(panels.packed_type(weights.shape)[1])
    spec = IntegerSpec(window.for_chain(), groups, panels.width, nbytes, depthwise, layer.zero.dtype.kind == "i", holds)
    bias = layer.bias and builder.dense(layer.bias)
    stage = Stage(integer.IntegerConv, spec, *packed, layer.scales, bias, layer.scale, layer.zero, layer.factors)
    flops = 2.0 * shape[0] * prod((x.shape if window.transposed else shape)[2:]) * weights.size
    cost = flops / ((2 if depthwise else 6 * group) * min(lanes, shape[1])) + PASS_COST * (x.size + prod(shape))
    chain = chain_to_extend(builder, x, window.overlap(), nbytes)
    chain.extend(builder.node, stage, shape, cost + nbytes / 40, flops)
    return chain.tensor(shape)


def float_is_faster(builder: Builder, plain: Conv, layer: Layer, window: Window, shape: Shape) -> bool:
    """Winograd beats products of 16-bit cells, and a narrow deconvolution has a float form that fills its lanes."""
    lanes, group, _ = integer.tile_shape(builder.isa)
    if window.transposed:
        return 2 * shape[1] <= lanes
    return group < 4 and plain.suits_winograd(window, layer.weights, shape)


class IntegerConv(Operator):
    """Its inputs are a `Layer`'s. The weights are constant, with a scale and a zero point for each output channel.

    `holds` says that x lies on its grid already.
    """

    names = ("weebill.IntegerConv", "weebill.IntegerConvTranspose")
    attributes = {**ConvTranspose.attributes, "holds": False}
    arity = (5, 8)
    packs = (3,)
    takes_pending = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        kind = ConvTranspose if node.op.endswith("Transpose") else Conv
        attrs = {name: value for name, value in node.attrs.items() if name != "holds"}
        self.plain = kind(Node(kind.__name__, node.inputs[:2], node.outputs, attrs, node.name))
        self._floats: Tensor | None = None

    def plan(self, builder: Builder, *inputs: Any) -> "Tensor | list[Tensor]":
        layer = Layer(*inputs)
        x, factors = with_factors(builder, layer.x, layer.factors, 1)
        layer = layer._replace(x=x, factors=factors)
        window, shape = self.plain.geometry(
            x.shape, layer.weights.shape, None if layer.bias is None else layer.bias.shape
        )
        if _fits_kernel(x, window, shape) and (
            layer.zero.value is None or not float_is_faster(builder, self.plain, layer, window, shape)
        ):
            return _convolve(builder, layer, window, shape, self.plain.groups, self.attrs["holds"])
        if factors is not None:
            x = arithmetic(builder, MUL, x, factors)
        if not self.attrs["holds"]:
            x = self._on_grid(builder, x, *inputs[1:3])
        return self.plain.plan(builder, x, self._dequantized(layer, window), layer.bias)

    @staticmethod
    def _on_grid(builder: Builder, x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        if scale.value is None or zero.value is None:
            return convert(builder, convert(builder, x, zero.dtype, scale, zero), FLOAT, scale, zero)
        low, high = code_range(zero.dtype)
        return requantize(builder, x, (scale.data.item(), low - zero.data.item(), high - zero.data.item()))

    def _dequantized(self, layer: Layer, window: Window) -> Tensor:
        """The weights as floats, made once."""
        if self._floats is None:
            assert layer.weights.weights is not None and layer.scales is not None
            view, order = _axes(layer.weights.shape, self.plain.groups, window.transposed)
            source = layer.weights.weights.source().astype(FLOAT)
            matrices = source.reshape(view).transpose(order)
            if layer.zeros is not None:
                matrices -= layer.zeros.data.reshape(view[0], 1, 1, -1)
            matrices *= layer.scales.data.reshape(view[0], 1, 1, -1)
            floats = Tensor(FLOAT, source.shape)
            floats.weights = Weights(source)
            self._floats = floats
        return self._floats


class ConvInteger(Conv):
    names = ("ConvInteger",)
    since = 10
    arity = (2, 4)
    takes_pending = False

    def infer(self, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None) -> Type:
        _, shape = self.geometry(x.shape, w.shape, None)
        check_codes(x, x_zero)
        check_codes(w, w_zero, w.shape[:1])
        return INT32, shape

    def evaluate(self, x: Array, w: Array, x_zero: "Array | None" = None, w_zero: "Array | None" = None) -> Array:
        return super().evaluate(centred(x, x_zero, 0), centred(w, w_zero, w.ndim - 1))

    def plan(
        self, builder: Builder, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
    ) -> "Tensor | list[Tensor]":
        _, shape = self.infer(x, w, x_zero, w_zero)
        window, _ = self.geometry(x.shape, w.shape, None)
        if not _fits_kernel(Tensor(FLOAT, x.shape), window, shape):
            return self.plan_numpy(builder, x, w, x_zero, w_zero)
        zero = x_zero or known(np.zeros((), x.dtype))
        layer = Layer(convert(builder, x, FLOAT, None, zero), None, zero, w, None, w_zero)
        bits = builder.stored(_convolve(builder, layer, window, shape, self.groups, True))
        sums = bits.view(shape, bits.strides)
        sums.dtype = INT32
        return sums
