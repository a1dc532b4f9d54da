"""Pooling, as a link of a chain."""

from math import prod

import numpy as np

from .. import costs
from .._kernels.chain import Stage
from .._kernels.pixelwise import COMBINE_DIVIDE
from .._kernels.window import WINDOW_MAX, WINDOW_SUM, Depthwise
from ..graph import Array, Shape
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, HALF, Tensor, derive, known
from .chain import DeferredChain, StageSpec
from .conv import DepthwiseSpec, float_chain, float_result
from .functions import AFFINE, Activation
from .window import Window

MOST_HALF_TERMS = 32


def max_pool(builder: Builder, x: Tensor, window: Window, shape: Shape) -> Tensor:
    if x.dtype == FLOAT:
        return float_result(builder, _pool(builder, x, window, shape, WINDOW_MAX), shape)
    from .._kernels.integer import MaxOfCodes

    return _pool(builder, x, window, shape, WINDOW_MAX, MaxOfCodes).tensor(shape)


def average_pool(builder: Builder, x: Tensor, window: Window, shape: Shape, counts: list["int | Array"]) -> Tensor:
    """`counts` says for each axis how many taps count at each output: one number, or an array that broadcasts."""
    chain = _pool(builder, x, window, shape, WINDOW_SUM)
    whole = prod([count for count in counts if isinstance(count, int)])
    divisors = [count for count in counts if not isinstance(count, int)]
    # Only the reciprocal of a power of two is exact. Any other would move the mean of equal values.
    if divisors or whole & (whole - 1):
        divisors = divisors or [np.ones(())]
    else:
        chain.then(Activation(AFFINE, 1 / whole))
    for index, divisor in enumerate(divisors):
        table = known(derive(_for_each_channel, divisor, 1 if index else whole, shape[1]))
        spread = table.broadcast((shape[0], *shape[2:], shape[1]))
        chain.combine(spread.transpose([0, x.ndim - 1, *range(1, x.ndim - 1)]), COMBINE_DIVIDE)
    return float_result(builder, chain, shape)


def _for_each_channel(counts: Array, factor: int, channels: int) -> Array:
    return np.repeat((counts[..., None] * factor).astype(FLOAT), channels, -1)


def _pool(
    builder: Builder, x: Tensor, window: Window, shape: Shape, reduction: int, kind: type[Stage] = Depthwise
) -> DeferredChain:
    # It goes on in float16 if its input is, but for a sum so long that it would come near the end of the range.
    short = reduction == WINDOW_MAX or prod(window.kernel) <= MOST_HALF_TERMS
    dtype = HALF if builder.half and builder.half.is_half(x) and short else x.dtype
    chain = float_chain(builder, x, dtype, window.overlap(), 0, shape[2])
    no_weights = (None, None) if kind is Depthwise else ()
    stage = StageSpec(kind, DepthwiseSpec(window.for_chain(), reduction), *no_weights)
    count = 1.0 * prod(shape) * prod(window.kernel)
    chain.extend(builder.node, stage, shape, costs.STAGE * count / 2, count)
    return chain
