"""The methods by which a float convolution runs: which kernel, and how its weights are packed."""

from math import prod
from typing import Any

from .. import costs
from .._kernels.chain import SMALL_CACHE, usable_cache
from .._kernels.window import WINDOW_WEIGHTED, Depthwise, GemmConv
from .._kernels.winograd import LEAST_PHASE_LENGTH, Winograd, Winograd1d, WinogradPhases, WinogradWeights
from ..graph import DType, Shape
from ..records import NamedTuple
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, HALF, Tensor, bucketed, channels_last, derive, pinned
from .chain import StageSpec, is_image
from .chain_policy import chain_to_extend
from .gemm import DeferredWeights, constant_weights, float_config
from .layouts import Panels
from .window import Window
from .winograd_blocks import MOST_TRANSFORMED_BYTES, Blocks, Layer, cheapest_blocks

POINTWISE = Window((1, 1, 1), (1, 1, 1), (1, 1, 1), (0, 0, 0))
NO_ADDEND = (None,)
MOST_MULTIPLIER = 5
"""From so many output channels for each input channel on, a GEMM for each group is faster than a depthwise layer."""
LEAST_TILES = 12
"""Winograd's method needs so many tiles. With fewer, transforming the weights costs more than it saves."""


class GemmConvSpec(NamedTuple):
    window: Window
    groups: int
    width: int
    fold: int
    weight_bytes: int
    addend: tuple[int, int] = (0, 0)
    phase_length: int = 0
    """For `WinogradPhases`, the outputs of one phase along the first axis."""


class WinogradSpec(NamedTuple):
    direct: GemmConvSpec
    weight_bytes: int
    side: int
    transformed: bool
    slice: int
    block: int
    block_bytes: int
    block_cost: float
    edges: Shape = ()


class Winograd1dSpec(NamedTuple):
    direct: GemmConvSpec
    pieces: tuple[tuple[int, int], ...]
    width: int
    weight_bytes: int


class DepthwiseSpec(NamedTuple):
    window: Window
    reduction: int


class ConvMethod(NamedTuple):
    """A stage, as far as the size of its input does not matter. `product_cost` is that of one multiply-add."""

    kind: Any
    spec: Any
    packed: Tensor
    weight_bytes: int
    overlap: int
    product_cost: float
    more_operands: tuple[Tensor | None, ...] = ()
    """These operands of the stage follow the weights and the bias."""

    def add(self, builder: Builder, x: Tensor, bias: Tensor | None, shape: Shape, flops: float) -> Tensor:
        """Plan the convolution of `x`, as the next link of a chain."""
        kind, spec, packed, weight_bytes, overlap, product_cost, more_operands = self
        cost = flops / 2 * product_cost + costs.STAGE * prod(shape) + costs.WEIGHT_BYTE * weight_bytes
        chain = chain_to_extend(builder, x, overlap, weight_bytes, shape[2], cost)
        if kind is Winograd:
            lanes = float_config(builder.isa, packed.dtype).lanes
            spec = spec._replace(edges=chain.upsampled_channels(lanes, spec.direct.window.pads == (1, 0, 1)))
        stage = StageSpec(kind, spec, packed, bias, *more_operands)
        chain.extend(builder.node, stage, shape, cost, flops)
        return chain.tensor(shape)


def convolve(
    builder: Builder, window: Window, groups: int, x: Tensor, weights: Tensor, bias: Tensor | None, shape: Shape
) -> Tensor:
    """Plan a convolution or a deconvolution that `fits_kernel`. `shape` is the result's."""
    bias = bias and builder.dense(bias)
    if groups > 1 and weights.shape[1] == 1 < weights.shape[0] // groups < MOST_MULTIPLIER and not window.transposed:
        x, groups = _with_repeated_channels(builder, x, weights.shape[0] // groups), weights.shape[0]
    if isinstance(weights.deferred, DeferredWeights) and weights.size > builder.isa.l2_bytes:
        x = builder.stored(x)  # The layer before is then done with its own unpacked weights, and their room is free.
    # Float16 has too few digits for any of Winograd's transforms but the smallest.
    transforms = not builder.low_memory and suits_winograd(window, groups, constant_weights(weights), shape)
    transforms = transforms and not (x.dtype == HALF and len(window.kernel) == 1)
    method = direct(builder, window, weights, groups, x.dtype)
    if transforms and len(window.kernel) == 1:
        method = winograd_1d(builder, method, constant_weights(weights))
    elif transforms:
        method = winograd(builder, method, 4 if x.dtype == FLOAT and _fills_tiles(shape, 4) else 2, shape)
    elif (
        x.dtype == FLOAT and not builder.low_memory and _suits_phases(window, groups, constant_weights(weights), shape)
    ):
        length = shape[2] // window.strides[0]
        cost = method.product_cost * (derive(_signal_saving, length) if len(shape) == 3 else (5 / 8) ** 2)
        spec = method.spec._replace(phase_length=length)
        method = method._replace(kind=WinogradPhases, spec=spec, overlap=5, product_cost=cost)
    return method.add(builder, x, bias, shape, window.positions(x.shape, shape) * (2.0 * weights.size))


def _with_repeated_channels(builder: Builder, x: Tensor, count: int) -> Tensor:
    """Return x with each channel so many times in a row, which makes a channel multiplier a depthwise convolution."""
    x, y = (
        builder.stored(x),
        builder.new(x.dtype, (x.shape[0], x.shape[1] * count, *x.shape[2:]), channels_last(x.ndim)),
    )
    for copy in range(count):
        builder.write(x, y.view(x.shape, (y.strides[0], count, *y.strides[2:]), copy))
    return y


def direct(builder: Builder, window: Window, weights: Tensor, groups: int, dtype: DType = FLOAT) -> ConvMethod:
    """Return the direct method, which has no transforms: a depthwise stage or an indirect GEMM."""
    # One channel counts as depthwise only at a stride of 1, where that stage puts its vectors along the pixels.
    depthwise = weights.shape[:2] == (groups, 1) and (groups > 1 or window.strides[-1] == 1)
    taps = prod(window.kernel)
    config = float_config(builder.isa, dtype)
    lanes, phases = config.lanes, window[:3] if window.transposed else ()
    if depthwise:
        panels = Panels(groups + -groups % lanes, taps, groups, (groups, taps), (1, 0), dtype, phases=phases)
        packed = builder.packed(constant_weights(weights), panels)
        return ConvMethod(
            Depthwise,
            DepthwiseSpec(window.for_chain(), WINDOW_WEIGHTED),
            packed,
            0,
            window.overlap(),
            costs.DEPTHWISE_MULTIPLY_ADD / lanes,
        )
    view, order = window.weight_axes(weights.shape, groups)
    depth, columns = view[order[2]], view[order[3]]
    if isinstance(weights.deferred, DeferredWeights):
        packed = weights.deferred.unpack()
        width, fold = packed.shape[-1], 1
    else:
        width, fold = config.narrow_panel(columns, depth)
        packed = builder.packed(weights, Panels(width, taps * depth, columns, view, order, dtype, fold, taps, phases))
    spec = GemmConvSpec(window.for_chain(), groups, width, fold, packed.buffer.nbytes)
    return ConvMethod(
        GemmConv,
        spec,
        packed,
        spec.weight_bytes,
        window.overlap(),
        costs.CONVOLUTION_MULTIPLY_ADD / min(lanes, columns),
        NO_ADDEND,
    )


def suits_winograd(window: Window, groups: int, weights: Tensor, shape: Shape) -> bool:
    """Return whether a convolution has enough channels and tiles to pay for Winograd's transforms.

    The small tile saves less, and so needs more channels.
    """
    if window.transposed or groups > 1 or weights.weights is None:
        return False
    if window[:3] != ((3, 3), (1, 1), (1, 1)):
        return window.strides == (1,) and _suits_signal(weights.shape, window.dilations[0], shape[2])
    out_channels, in_channels = weights.shape[:2]
    return (
        in_channels >= 16
        and out_channels >= 8
        and (_fills_tiles(shape, 4) or (min(in_channels, out_channels) >= 64 and _fills_tiles(shape, 2)))
    )


def _suits_signal(weights: Shape, dilation: int, length: int) -> bool:
    """Return whether a 1-D convolution is long enough to pay for a second, larger copy of its weights."""
    out_channels, in_channels, taps = weights
    long = length >= 4 * (out_channels + in_channels)
    return long and min(out_channels, in_channels) >= 16 and 3 <= taps <= 64 and dilation <= 64


def _suits_phases(window: Window, groups: int, weights: Tensor, shape: Shape) -> bool:
    """Return whether a deconvolution has two taps along each axis of a phase, and work that repays the transforms."""
    if not window.transposed or groups > 1 or weights.weights is None or min(weights.shape[:2]) < 32:
        return False
    if max(window.dilations) > 1 or window.kernel != tuple([2 * stride for stride in window.strides]):
        return False
    phase = [size // stride for size, stride in zip(shape[2:], window.strides, strict=True)]
    return len(phase) == 1 or (len(phase) == 2 and _fills_tiles((*shape[:2], *phase), 4))


def _signal_saving(phase_length: int) -> float:
    """Return the share of a 1-D deconvolution's products that `WinogradPhases` makes."""
    return 5 / 8 if phase_length >= LEAST_PHASE_LENGTH else 1.0


def _fills_tiles(shape: Shape, side: int) -> bool:
    tiles = -(-shape[2] // side) * -(-shape[3] // side)
    return tiles >= LEAST_TILES and (8 if side == 4 else 3) * tiles <= shape[2] * shape[3]


def winograd(builder: Builder, plain: ConvMethod, side: int, shape: Shape) -> ConvMethod:
    """Return Winograd's method for a 3x3 convolution, with tiles of `side` pixels.

    It starts from the weights of the direct method, so the model holds them once, whichever a size calls for.
    """
    weights, points, cache = plain.packed, (side + 2) ** 2, builder.isa.l2_bytes
    _, panels, depth, width = weights.shape
    config, itemsize = float_config(builder.isa, weights.dtype), weights.dtype.itemsize
    nbytes, count = plain.weight_bytes // 9 * points, depth // 9 * width
    blocks, block_cost = Blocks(nbytes <= MOST_TRANSFORMED_BYTES), 0.0
    if cache <= SMALL_CACHE:
        tiles, mr = bucketed(-(-shape[2] // side) * -(-shape[3] // side)), config.mr(width * plain.spec.fold)
        can_resume = plain.spec.fold == 1 and weights.dtype == FLOAT
        layer = Layer(side, pinned(tiles), depth // 9, panels, width, mr, itemsize, can_resume)
        blocks = cheapest_blocks(layer, usable_cache(cache, builder.threads), builder.threads)
        block_cost = layer.block_cost(blocks.transformed)
        nbytes = nbytes if blocks.transformed else plain.weight_bytes
    if blocks.transformed:
        weights = builder.new(weights.dtype, (panels, points, count))
        builder.step(builder.descriptor(WinogradWeights, side, panels, count, itemsize), weights, plain.packed)
    channels = blocks.slice + panels * width if blocks.slice else depth // 9 + width
    spec = WinogradSpec(plain.spec, nbytes, side, *blocks, points * blocks.block * channels * itemsize, block_cost)
    product_cost = costs.WINOGRAD_MULTIPLY_ADD[2, side] / config.lanes
    return ConvMethod(Winograd, spec, weights, nbytes, side + 1, product_cost, (plain.packed,))


def winograd_1d(builder: Builder, plain: ConvMethod, weights: Tensor) -> ConvMethod:
    """Return Winograd's F(4, 5), which prepacks the weights a second time, in panels as wide as the direct method's."""
    from .winograd_1d import Transformed1d, cut

    lanes = builder.isa.lanes
    width = plain.spec.width + -plain.spec.width % lanes
    packed = builder.packed(weights, Transformed1d(width))
    spec = Winograd1dSpec(plain.spec, cut(weights.shape[2])[1], width, packed.buffer.nbytes)
    product_cost = costs.WINOGRAD_MULTIPLY_ADD[1, 4] / lanes
    return ConvMethod(Winograd1d, spec, packed, spec.weight_bytes, plain.overlap, product_cost, (plain.packed,))


MOST_PHASES = 4096


def fits_kernel(x: Tensor, window: Window, shape: Shape) -> bool:
    return (
        is_image(x, FLOAT, HALF) and 0 not in shape and not (window.transposed and prod(window.strides) > MOST_PHASES)
    )
