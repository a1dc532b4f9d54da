"""Sums, products and means of int8 tensors."""

from math import prod

from .._kernels.integer import Int8Mean
from .._kernels.pixelwise import COMBINE_ADD, COMBINE_MULTIPLY, Int8Arithmetic
from ..graph import DType
from ..records import NamedTuple
from ..steps.builder import Builder
from ..steps.quantized import QuantParams, quant_params
from ..steps.tensor import FLOAT, Tensor, broadcast_shape, channels_last
from .chain import DeferredChain, ImageStrides, StageSpec, has_adjacent_channels, image_strides, lies_as_image
from .chain_policy import chain_to_change
from .conversions import from_float32, to_float32
from .elementwise import apply, arithmetic
from .functions import CLAMP, MUL, Activation

Bounds = tuple[float, float]


class ArithmeticSpec(NamedTuple):
    """The fields of `struct int8_operation` in pyx/simd/int8_pixels.h. Each pair is the link's, then the operand's."""

    first: int
    last: int
    strides: ImageStrides
    combination: int
    zero_points: tuple[int, int]
    factors: tuple[float, float]
    rounding: tuple[float, ...]


def rounding(params: QuantParams, clamp: Bounds | None) -> tuple[float, ...]:
    """Return the fields of `struct rounding` in pyx/simd/rounding.h, which clamps after it has quantized."""
    least, most = (0, params.highest) if clamp is None else params.quantize(clamp).tolist()
    return 1 / params.scale, params.zero_point, min(least, most), most


def combine(builder: Builder, kind: int, a: Tensor, b: Tensor, dtype: DType, clamp: Bounds | None) -> Tensor:
    """Plan the sum (ADD) or the product (MUL) of two int8 tensors, which broadcast. It is clamped, then quantized."""
    shape = broadcast_shape(a.shape, b.shape)
    # The one that has more to gain from going on stays in its chain.
    operand, link = sorted([a, b], key=lambda x: (x.shape == shape, _link_count(x)))
    whole = builder.stored(operand).broadcast(shape)
    if link.shape != shape or not lies_as_image(link) or not has_adjacent_channels(whole):
        floats = arithmetic(builder, kind, to_float32(builder, a), to_float32(builder, b))
        return from_float32(builder, apply(builder, floats, Activation(CLAMP, *clamp)) if clamp else floats, dtype)
    first, second, result = (quant_params(x) for x in (link.dtype, operand.dtype, dtype))
    combination, factors = COMBINE_ADD, (first.scale / result.scale, second.scale / result.scale)
    if kind == MUL:
        combination, factors = COMBINE_MULTIPLY, (factors[0] * second.scale, 0.0)
    zero_points = first.zero_point, second.zero_point
    spec = ArithmeticSpec(0, shape[1], image_strides(whole), combination, zero_points, factors, rounding(result, clamp))
    chain = chain_to_change(builder, link)
    chain.append(StageSpec(Int8Arithmetic, spec, whole), dtype)
    return chain.tensor(shape)


def _link_count(x: Tensor) -> int:
    return len(x.deferred.links) if isinstance(x.deferred, DeferredChain) else 0


def mean(builder: Builder, x: Tensor) -> Tensor:
    """Plan the mean of each channel of an int8 image. The result is float32."""
    order, (batch, channels, *size), params = channels_last(x.ndim), x.shape, quant_params(x.dtype)
    x, y = builder.dense(x, order), builder.new(FLOAT, (batch, channels) + (1,) * len(size), order)
    builder.step(builder.descriptor(Int8Mean, batch, prod(size), channels, params.scale, params.zero_point), y, x)
    return y
