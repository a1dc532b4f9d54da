"""Pooling, as a link of a chain."""

from math import prod

import numpy as np

from .. import costs
from .._kernels.chain import Stage
from .._kernels.pixelwise import COMBINE_DIVIDE
from .._kernels.window import WINDOW_MAX, WINDOW_SUM, Depthwise
from ..graph import Array, DType, Shape
from ..steps.builder import Builder
from ..steps.tensor import Tensor, derive, known
from ..system.memory import require_table
from .chain import DeferredChain, StageSpec
from .chain_policy import chain_to_extend
from .conv import DepthwiseSpec
from .functions import AFFINE, Activation
from .window import Window


def max_pool(builder: Builder, x: Tensor, window: Window, shape: Shape) -> Tensor:
    """A large window is taken along the last axis first, and then along the others, which gives the same maximum."""
    *others, last = window.kernel
    if prod(window.kernel) > 2 * (prod(others) + last) and window.strides[-1] == 1:
        ones, zeros = (1,) * len(others), (0,) * len(others)
        along = Window((*ones, last), (*ones, 1), (*ones, window.dilations[-1]), (*zeros, window.pads[-1]))
        x = max_pool(builder, x, along, (*x.shape[:-1], shape[-1]))
        window = window._replace(kernel=(*others, 1), pads=(*window.pads[:-1], 0))
    if x.dtype.kind == "f":
        return _pool(builder, x, window, shape, WINDOW_MAX).tensor(shape)
    from .._kernels.integer import Int8MaxPool

    return _pool(builder, x, window, shape, WINDOW_MAX, Int8MaxPool).tensor(shape)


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
        table = known(derive(_for_each_channel, divisor, 1 if index else whole, shape[1], x.dtype))
        spread = table.broadcast((shape[0], *shape[2:], shape[1]))
        chain.combine(spread.transpose([0, x.ndim - 1, *range(1, x.ndim - 1)]), COMBINE_DIVIDE)
    return chain.tensor(shape)


def _for_each_channel(counts: Array, factor: int, channels: int, dtype: DType) -> Array:
    require_table(counts.size * channels)
    return np.repeat((counts[..., None] * factor).astype(dtype), channels, -1)


def _pool(
    builder: Builder, x: Tensor, window: Window, shape: Shape, reduction: int, kind: type[Stage] = Depthwise
) -> DeferredChain:
    chain = chain_to_extend(builder, x, window.overlap(), 0, shape[2])
    no_weights = (None, None) if kind is Depthwise else ()
    stage = StageSpec(kind, DepthwiseSpec(window.for_chain(), reduction), *no_weights)
    count = 1.0 * prod(shape) * prod(window.kernel)
    chain.extend(builder.node, stage, shape, costs.STAGE * count / 2, count)
    return chain
