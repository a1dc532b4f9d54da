"""Deconvolutions as sub-pixel convolutions (Shi et al., 2016): one product makes all the phases of the output.

Where the kernel is a multiple of the stride, each pixel of a small convolution holds a block of the output as its
channels. That fills the vectors however few channels the output has. Other deconvolutions run a phase at a time.
"""

from math import prod

from .. import costs
from .._kernels.window import WINDOW_SUM, GemmConv, Spread
from ..graph import Shape
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor
from .chain import DeferredChain, StageSpec
from .conv import NO_ADDEND, ConvMethod, DepthwiseSpec, GemmConvSpec
from .gemm import float_config
from .layouts import Panels
from .window import Window

LEAST_PLANAR_PIXELS = 64
MOST_PLANAR_ROWS = 32
"""With more channels times phases, an overlapping deconvolution fills the vectors without help from the pixels."""


def by_sub_pixels(
    builder: Builder, window: Window, x: Tensor, weights: Tensor, bias: Tensor | None, shape: Shape
) -> Tensor | None:
    """Plan a deconvolution of one group, or return None if a phase at a time is the better way."""
    if max(window.dilations) > 1 or any(k % stride for k, stride in zip(window.kernel, window.strides, strict=True)):
        return None
    overlaps = tuple([k // stride for k, stride in zip(window.kernel, window.strides, strict=True)])
    blocks = tuple([-(-(n + pad) // s) for n, pad, s in zip(shape[2:], window.pads, window.strides, strict=True)])
    if x.dtype == FLOAT and x.deferred is None and x.weights is None and prod(x.shape[2:]) >= LEAST_PLANAR_PIXELS:
        tiles_exactly = max(overlaps) == 1 and not any(window.pads) and tuple(window.spans(x.shape[2:])) == shape[2:]
        is_narrow_signal = x.ndim == 3 and shape[1] * window.strides[0] <= MOST_PLANAR_ROWS and overlaps[0] <= 16
        if (tiles_exactly or is_narrow_signal) and x.is_dense():
            return _planar(builder, window, x, weights, bias, shape, blocks)
    if 2 * shape[1] > float_config(builder.isa, x.dtype).lanes or prod(window.strides) == 1:
        return None
    return _in_a_chain(builder, window, x, weights, bias, shape, overlaps, blocks)


def _planar(
    builder: Builder, window: Window, x: Tensor, weights: Tensor, bias: Tensor | None, shape: Shape, blocks: Shape
) -> Tensor:
    """Keep ONNX's layout, with the vectors along the pixels."""
    from .._kernels.deconv import Planar

    in_channels, out_channels, phases = x.shape[1], shape[1], prod(window.strides)
    overlap = prod(window.kernel) // phases
    depth, view = overlap * in_channels, (in_channels, out_channels, overlap, phases)
    packed = builder.packed(weights, Panels(depth, out_channels * phases, depth, view, (1, 3, 2, 0)))
    y = builder.new(x.dtype, (*shape[:2], *[n * stride for n, stride in zip(blocks, window.strides, strict=True)]))
    ones = (1,) * (5 - x.ndim)
    geometry = shape[0], in_channels, out_channels, prod(x.shape[2:]), ones + blocks, ones + window.strides, overlap
    builder.step(builder.descriptor(Planar, *geometry), y, x, packed, bias)
    return y.narrow(x.ndim - 1, window.pads[-1], shape[-1])


def _in_a_chain(
    builder: Builder,
    window: Window,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    shape: Shape,
    overlaps: Shape,
    blocks: Shape,
) -> Tensor:
    """The phases become the channels of one link, and the next link spreads them out."""
    config, axes = float_config(builder.isa, x.dtype), len(overlaps)
    in_channels, columns, taps = x.shape[1], prod(window.strides) * shape[1], prod(overlaps)
    width, fold = config.narrow_panel(columns, in_channels)
    # Along each axis, a tap of the deconvolution is a tap of the small convolution and then a phase.
    view = (*weights.shape[:2], *[size for pair in zip(overlaps, window.strides, strict=True) for size in pair])
    order = (*range(2, 2 + 2 * axes, 2), 0, *range(3, 3 + 2 * axes, 2), 1)
    packed = builder.packed(weights, Panels(width, taps * in_channels, columns, view, order, x.dtype, fold, taps))
    small = Window(overlaps, (1,) * axes, (1,) * axes, (0,) * axes, transposed=taps > 1)
    spec = GemmConvSpec(small.for_chain(), 1, width, fold, packed.buffer.nbytes)
    product_cost = costs.CONVOLUTION_MULTIPLY_ADD / min(config.lanes, columns)
    method = ConvMethod(GemmConv, spec, packed, spec.weight_bytes, small.overlap(), product_cost, NO_ADDEND)
    bias = bias and builder.dense(bias.broadcast((prod(window.strides), shape[1])))
    flops = 2.0 * shape[0] * prod(blocks) * weights.size
    chain = method.add(builder, x, bias, (shape[0], columns, *blocks), flops).deferred
    assert isinstance(chain, DeferredChain)
    spread = DepthwiseSpec(window._replace(kernel=window.strides).for_chain(), WINDOW_SUM)
    chain.extend(None, StageSpec(Spread, spread), shape, costs.SCALAR * prod(shape), 0)
    return chain.tensor(shape)
