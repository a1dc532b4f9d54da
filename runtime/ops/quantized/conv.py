"""Convolutions of 8-bit codes: ConvInteger, and what the passes make of a quantized Conv or ConvTranspose."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..._kernels import integer
from ..._kernels.stream import Isa
from ...graph import Array, Node, Shape
from ...lowering.chain import PASS_COST, StageSpec, is_image
from ...lowering.chain_policy import chain_to_extend
from ...lowering.elementwise import MUL, apply
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, Tensor, known
from ...steps.weights import Weights
from ..arithmetic import arithmetic
from ..base import Operator, Type
from ..conv import Conv, ConvTranspose, fits_kernel
from ..window import Window
from .linear import code_range, convert
from .operands import INT32, CodePanels, centred, check_codes, weight_operands, with_factors
from .requantize import requantize_image

# Time is estimated in slots. A slot is one float multiply-add of whole vectors.
SLOT_COST = 0.2
"""In nanoseconds."""
SLOT_BYTES = 6
"""The weights that arrive from memory in a slot."""
SCALING_SLOTS = 3
THIN_PIXEL_SLOTS = 16
"""Channels that do not fill a vector of cells are still quantized pixel by pixel."""
WINOGRAD_GAINS = {1: 1.4, 2: 2.5}
"""Over direct products, for signals and for pictures."""


class IntegerSpec(NamedTuple):
    window: Window
    groups: int
    width: int
    weight_bytes: int
    depthwise: bool
    is_signed: bool
    holds: bool
    paired: bool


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


def _convolve(
    builder: Builder, layer: Layer, window: Window, shape: Shape, groups: int, holds: bool, paired: bool
) -> Tensor:
    x, weights = layer.x, layer.weights
    lanes = integer.tile_shape(builder.isa)[0]
    depthwise = groups == x.shape[1] == shape[1] > 1
    if depthwise:
        view = (1, groups, 1, prod(window.kernel))
        panels, groups = CodePanels(groups + -groups % lanes, 1, view, (0, 3, 2, 1), weights.dtype.kind == "i"), 1
    else:
        panels = CodePanels.choose(builder.isa, weights, *window.weight_axes(weights.shape, groups), paired)
    if window.transposed:
        panels = panels._replace(phased=window[:3])
    packed = weight_operands(builder, panels, weights, layer.zeros, shape[1])
    nbytes = prod(panels.packed_type(weights.shape)[1])
    spec = IntegerSpec(
        window.for_chain(), groups, panels.width, nbytes, depthwise, layer.zero.dtype.kind == "i", holds, paired
    )
    bias = layer.bias and builder.dense(layer.bias)
    stage = StageSpec(integer.IntegerConv, spec, *packed, layer.scales, bias, layer.scale, layer.zero, layer.factors)
    slots = _integer_slots(builder.isa, window, x.shape, shape, groups, weights.size)
    cost = slots * SLOT_COST + PASS_COST * (x.size + prod(shape))
    chain = chain_to_extend(builder, x, window.overlap(), nbytes, shape[2], cost)
    chain.extend(builder.node, stage, shape, cost, 2.0 * window.positions(x.shape, shape) * weights.size)
    return chain.tensor(shape)


def _integer_slots(isa: Isa, window: Window, x: Shape, y: Shape, groups: int, weights: int) -> float:
    """The tiles fill up words and vectors, and scale each vector of sums."""
    lanes, group, _ = integer.tile_shape(isa)
    taken, vectors = weights // prod(window.kernel) // y[1], groups * -(-y[1] // groups // lanes)
    products = window.positions(x, y) * prod(window.kernel) * (taken + -taken % group) * vectors
    slots = SCALING_SLOTS * prod(y) // y[1] * vectors + weights / SLOT_BYTES
    if x[1] < 2 * lanes * groups:
        slots += THIN_PIXEL_SLOTS * prod(x) // x[1] * groups
    return slots + products / integer.tile_speed(isa)


def float_is_faster(isa: Isa, plain: Conv, window: Window, x: Shape, weights: Tensor, y: Shape) -> bool:
    """Floats have Winograd, forms that fill the lanes of narrow layers, and on some CPUs the wider vectors.

    Either way the input is rounded first. Integers win a near tie, since their weights take less memory.
    """
    products, nbytes = window.positions(x, y) * weights.size / isa.lanes, 4 * weights.size
    if plain.suits_winograd(window, weights, y):
        products, nbytes = products / WINOGRAD_GAINS[len(window.kernel)], 4 * nbytes
    return 1.1 * (products + nbytes / SLOT_BYTES) < _integer_slots(isa, window, x, y, plain.groups, weights.size)


class IntegerConv(Operator):
    """Its inputs are a `Layer`'s. The weights are constant, with a scale and a zero point for each output channel.

    `holds` says that x lies on its grid already, and `paired` that the weights suit pyx/simd/paired.c. `then` lists
    functions to apply to each element of the result.
    """

    names = ("weebill.IntegerConv", "weebill.IntegerConvTranspose")
    attributes = {**ConvTranspose.attributes, "then": (), "holds": False, "paired": False}
    arity = (5, 8)
    weight_inputs = (3,)
    takes_deferred = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        kind = ConvTranspose if node.op.endswith("Transpose") else Conv
        attrs = {name: value for name, value in node.attrs.items() if name in ConvTranspose.attributes}
        self.plain = kind(Node(kind.__name__, node.inputs[:2], node.outputs, attrs, node.name))
        self._floats: Tensor | None = None

    def plan(self, builder: Builder, *inputs: Any) -> Tensor:
        layer = Layer(*inputs)
        x, factors = with_factors(builder, layer.x, layer.factors, 1)
        layer, weights = layer._replace(x=x, factors=factors), layer.weights
        window, shape = self.plain.geometry(x.shape, weights.shape, layer.bias.shape if layer.bias else None)
        is_static = layer.zero.value is not None
        if not fits_kernel(x, window, shape) or (
            is_static and float_is_faster(builder.isa, self.plain, window, x.shape, weights, shape)
        ):
            planned = self.plain.plan(
                builder, self._on_grid(builder, layer), self._dequantized(layer, window), layer.bias
            )
            y = planned[0] if isinstance(planned, list) else planned
        else:
            y = _convolve(builder, layer, window, shape, self.plain.groups, self.attrs["holds"], self.attrs["paired"])
        for function in self.attrs["then"]:
            y = apply(builder, y, function)
        return y

    def _on_grid(self, builder: Builder, layer: Layer) -> Tensor:
        """The floats that the input's codes stand for."""
        x, scale, zero, factors = *layer[:3], layer.factors
        if self.attrs["holds"]:
            return x
        if is_image(x) and scale and scale.value is not None and zero.value is not None:
            low, high = (end - zero.data.item() for end in code_range(zero.dtype))
            return requantize_image(builder, x, (scale.data.item(), low, high), None, factors)
        x = x if factors is None else arithmetic(builder, MUL, x, factors)
        return convert(builder, convert(builder, x, zero.dtype, scale, zero), FLOAT, scale, zero)

    def _dequantized(self, layer: Layer, window: Window) -> Tensor:
        """The weights as floats, made once."""
        if self._floats is None:
            assert layer.weights.weights is not None and layer.scales is not None
            view, order = window.weight_axes(layer.weights.shape, self.plain.groups)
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
    takes_deferred = False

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
        if not fits_kernel(Tensor(FLOAT, x.shape), window, shape):
            return self.plan_numpy(builder, x, w, x_zero, w_zero)
        zero = x_zero or known(np.zeros((), x.dtype))
        layer = Layer(convert(builder, x, FLOAT, None, zero), None, zero, w, None, w_zero)
        bits = builder.stored(_convolve(builder, layer, window, shape, self.groups, True, False))
        sums = bits.view(shape, bits.strides)
        sums.dtype = INT32
        return sums
