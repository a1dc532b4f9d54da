"""A convolution whose dilated taps fall mostly in the padding, as a product for each tap over the pixels it reaches."""

from itertools import product
from math import prod

from .. import costs
from .._kernels.window import GemmConv
from ..graph import Shape
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor, channels_last, derive
from . import elementwise, float16
from .conv import NO_ADDEND, POINTWISE, ConvMethod, GemmConvSpec
from .functions import ADD
from .gemm import constant_weights, float_config
from .layouts import Panels
from .window import Window

LEAST_CHANNELS = 32
MOST_TAPS = 64


def by_taps(builder: Builder, window: Window, x: Tensor, weights: Tensor, bias: Tensor | None, shape: Shape) -> Tensor:
    """Plan a convolution that `is_sparse`. The tap that reaches every output goes first, and the others add to it."""
    x, (out_channels, in_channels), config = builder.stored(x), weights.shape[:2], float_config(builder.isa, x.dtype)
    width, taps = config.panel_width(out_channels), prod(window.kernel)
    packed = builder.packed(
        constant_weights(weights),
        Panels(width, in_channels, out_channels, (out_channels, in_channels, taps), (2, 1, 0), x.dtype),
    )
    nbytes = packed.buffer.nbytes // taps
    spec, y = GemmConvSpec(POINTWISE, 1, width, 1, nbytes), builder.new(x.dtype, shape, channels_last(len(shape)))
    product_cost = costs.CONVOLUTION_MULTIPLY_ADD / config.lanes
    combine = elementwise.combine if x.dtype == FLOAT else float16.combine
    reaches = list(product(*_reaches(window, shape[2:])))
    whole = next(tap for tap, reach in enumerate(reaches) if all(shift == 0 for shift, _ in reach))
    for tap in [whole, *range(whole), *range(whole + 1, taps)]:
        source, target = x, y
        if all(count > 0 for _, count in reaches[tap]):
            for axis, (shift, count) in enumerate(reaches[tap], 2):
                source, target = source.narrow(axis, max(shift, 0), count), target.narrow(axis, max(-shift, 0), count)
            method = ConvMethod(GemmConv, spec, packed.narrow(0, tap, 1), nbytes, 0, product_cost, NO_ADDEND)
            part = method.add(
                builder, source, bias if tap == whole else None, target.shape, 2.0 * target.size * in_channels
            )
            builder.write(part if tap == whole else combine(builder, ADD, target, builder.stored(part)), target)
    return y


def is_sparse(window: Window, x: Shape, weights: Tensor, shape: Shape) -> bool:
    """Return whether a dilated convolution in one group spares enough products to pay for a pass for each tap."""
    if max(window.strides) > 1 or min(weights.shape[:2]) < LEAST_CHANNELS or prod(window.kernel) > MOST_TAPS:
        return False
    return x[2:] == shape[2:] and derive(_spares, window, x[2:], min(weights.shape[:2]))


def _spares(window: Window, size: Shape, channels: int) -> bool:
    # Signals come in every length, and a change of method costs them another symbolic plan. A small gain does not pay.
    worthwhile = (1 if len(size) > 1 else 0.7) / (1.2 + 20 / channels)
    least_share = 1.0
    for taps, step, length in zip(window.kernel, window.dilations, size, strict=True):
        least_share *= max(0, 1 - (taps - 1) * step / length)
    if least_share >= worthwhile:
        return False
    axes = _reaches(window, size)
    share = prod([sum([max(count, 0) for _, count in axis]) for axis in axes]) / (prod(window.kernel) * prod(size))
    return share < worthwhile and all(0 in [shift for shift, _ in axis] for axis in axes)


def _reaches(window: Window, size: Shape) -> list[list[tuple[int, int]]]:
    """Return how far from an output each tap of each axis reads, and for how many outputs that is in the image."""
    axes = zip(window.kernel, window.dilations, window.pads, size, strict=True)
    return [[(k * step - pad, n - abs(k * step - pad)) for k in range(taps)] for taps, step, pad, n in axes]
