"""Convolutions of 8-bit codes, and where floats would be faster."""

from math import prod
from typing import NamedTuple

from .._kernels import integer
from .._kernels.stream import Isa
from ..graph import Shape
from ..steps.builder import Builder
from ..steps.tensor import Tensor
from .chain import PASS_COST, StageSpec
from .chain_policy import chain_to_extend
from .conv import suits_winograd
from .integer_layouts import CodePanels, weight_operands
from .window import Window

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


def convolve(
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


def float_is_faster(isa: Isa, window: Window, groups: int, x: Shape, weights: Tensor, y: Shape) -> bool:
    """Floats have Winograd, forms that fill the lanes of narrow layers, and on some CPUs the wider vectors.

    Either way the input is rounded first. Integers win a near tie, since their weights take less memory.
    """
    products, nbytes = window.positions(x, y) * weights.size / isa.lanes, 4 * weights.size
    if suits_winograd(window, groups, weights, y):
        products, nbytes = products / WINOGRAD_GAINS[len(window.kernel)], 4 * nbytes
    return 1.1 * (products + nbytes / SLOT_BYTES) < _integer_slots(isa, window, x, y, groups, weights.size)
