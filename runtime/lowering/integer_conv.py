"""Convolutions of 8-bit codes, and where floats would be faster."""

from math import prod
from typing import NamedTuple

from .._kernels import integer
from .._kernels.stream import Isa
from ..graph import Shape
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor, coarse
from .chain import StageSpec
from .chain_policy import chain_to_extend
from .codes import Rounding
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
"""Channels that do not fill a vector of codes are still quantized pixel by pixel, if each has its factor."""
CONVERSION_SLOTS = 2
"""For a vector of floats to be made from codes, or the other way."""
WINOGRAD_GAINS = {1: 1.4, 2: 2.5}
"""Over direct products, for signals and for pictures."""


class IntegerSpec(NamedTuple):
    window: Window
    groups: int
    depth: int
    width: int
    joined: int
    weight_bytes: int
    depthwise: bool
    is_signed: bool
    traits: int
    rounding: Rounding | None = None


class Layer(NamedTuple):
    """The operands of an integer convolution, whose `x` is codes, or floats to multiply by `factors` and quantize.

    Without `scales`, it gives the bits of its int32 sums.
    """

    x: Tensor
    scale: Tensor | None
    zero: Tensor
    weights: Tensor
    scales: Tensor | None
    zeros: Tensor | None = None
    bias: Tensor | None = None
    factors: Tensor | None = None


def is_depthwise(window: Window, groups: int, x: Shape, y: Shape) -> bool:
    return groups == x[1] == y[1] > 1 and not window.transposed


def convolve(builder: Builder, layer: Layer, window: Window, shape: Shape, groups: int, traits: int) -> Tensor:
    """`layer.x` is codes. The result is floats, until `codes.quantize` asks the layer for codes."""
    x, weights, isa = layer.x, layer.weights, builder.isa
    depthwise, depth = is_depthwise(window, groups, x.shape, shape), x.shape[1] // groups
    slots = _integer_slots(isa, window, x.shape, shape, groups, weights.size)
    if depthwise:
        panels, groups = CodePanels.depthwise(isa, weights), 1
    else:
        joined = _joined_taps(isa, window, depth, groups)
        # Joining an odd number of rows makes other pairs than those that were checked.
        traits &= ~integer.WEIGHTS_PAIRED if joined > 1 and depth % 2 else -1
        panels = CodePanels.choose(isa, weights, *window.weight_axes(weights.shape, groups), traits)
        panels = panels._replace(joined=joined, phased=window[:3] if window.transposed else ())
    packed = weight_operands(builder, panels, weights, layer.zeros, shape[1])
    nbytes, is_signed = prod(panels.packed_type(weights.shape)[1]), layer.zero.dtype.kind == "i"
    spec = IntegerSpec(
        window.for_chain(), groups, depth, panels.width, panels.joined, nbytes, depthwise, is_signed, traits
    )
    bias = layer.bias and builder.dense(layer.bias)
    stage = StageSpec(integer.IntegerConv, spec, *packed, layer.scales, bias, layer.scale, layer.zero, None)
    cost = slots * SLOT_COST
    chain = chain_to_extend(builder, x, window.overlap(), nbytes, shape[2], cost)
    chain.extend(builder.node, stage, shape, cost, 2.0 * window.positions(x.shape, shape) * weights.size, FLOAT)
    return chain.tensor(shape)


def _joined_taps(isa: Isa, window: Window, depth: int, groups: int) -> int:
    """Where channels would leave words part empty, as a picture's three do, a row of taps is read as one piece."""
    adjacent = groups == 1 and len(window.kernel) > 1 and window.dilations[-1] == 1 and not window.transposed
    return window.kernel[-1] if adjacent and depth % integer.tile_shape(isa)[1] else 1


def _integer_slots(isa: Isa, window: Window, x: Shape, y: Shape, groups: int, weights: int) -> float:
    """The microkernels fill up words and vectors, and scale each vector of sums."""
    (lanes, group, _), taps = integer.tile_shape(isa), prod(window.kernel)
    if is_depthwise(window, groups, x, y):
        return prod(y) / lanes * (SCALING_SLOTS + taps)
    depth, vectors = x[1] // groups, groups * -(-y[1] // groups // lanes)
    joined = _joined_taps(isa, window, depth, groups)
    products = window.positions(x, y) * (taps // joined) * (depth * joined + -(depth * joined) % group) * vectors
    return SCALING_SLOTS * prod(y) // y[1] * vectors + weights / SLOT_BYTES + products / integer.tile_speed(isa)


def float_is_faster(isa: Isa, window: Window, groups: int, layer: Layer, y: Shape) -> bool:
    """Floats have Winograd, forms that fill the lanes of narrow layers, and on some CPUs the wider vectors.

    Either way the input is rounded first. Integers win a near tie, since their weights take less memory.
    """
    x, weights = layer.x.shape, layer.weights
    if is_depthwise(window, groups, x, y):
        return False
    transforms = suits_winograd(window, groups, weights, y)
    x, y = [(*shape[:2], *map(coarse, shape[2:])) for shape in (x, y)]
    products, nbytes = window.positions(x, y) * weights.size / isa.lanes, 4 * weights.size
    if transforms:
        products, nbytes = products / WINOGRAD_GAINS[len(window.kernel)], 4 * nbytes
    floats, integers = products + nbytes / SLOT_BYTES, _integer_slots(isa, window, x, y, groups, weights.size)
    if layer.x.dtype != FLOAT:
        floats += CONVERSION_SLOTS * prod(x) / isa.lanes
    elif layer.factors is not None and x[1] < 2 * isa.lanes:
        integers += THIN_PIXEL_SLOTS * prod(x) // x[1]
    return 1.1 * (floats + CONVERSION_SLOTS * prod(y) / isa.lanes) < integers
