"""Tensors of 8-bit codes between layers. They are links of chains, or lie in the arena, like floats."""

from math import isnan, prod
from typing import NamedTuple

import numpy as np

from .. import costs
from .._kernels import integer, pixelwise
from .._kernels.pixelwise import CODE_OFFSET, COMBINE_ADD, COMBINE_MULTIPLY
from ..graph import Array, Shape
from ..steps.builder import Builder
from ..steps.deferred import order_of
from ..steps.tensor import FLOAT, Tensor, broadcast_shape, channels_last, known
from .chain import CODE, PLAIN, DeferredChain, StageSpec, has_adjacent_channels, image_strides, is_image
from .chain_policy import chain_to_change, chain_to_extend
from .elementwise import apply, arithmetic
from .functions import CLAMP, MUL, Activation
from .quantize import convert, without_gaps


class Rounding(NamedTuple):
    """As in pyx/simd/rounding.h."""

    reciprocal: float
    zero: int
    least: int
    most: int


class Quantization(NamedTuple):
    """What the codes from 0 to 255 stand for: (code - zero) * scale."""

    scale: float
    zero: int

    def codes(self, values: "Array | tuple[float, ...]") -> Array:
        with np.errstate(over="ignore"):
            steps = np.rint(np.asarray(values, FLOAT) / np.float32(self.scale))
        return np.asarray(np.clip(steps + self.zero, 0, 255), np.uint8)

    def values(self) -> Array:
        return np.arange(-self.zero, 256 - self.zero, dtype=FLOAT) * np.float32(self.scale)

    def rounding(self, clamp: tuple[float, float] | None = None) -> Rounding:
        """Clamping floats comes to the same as clamping their codes."""
        least, most = (0, 255) if clamp is None else self.codes(clamp).tolist()
        return Rounding(1 / self.scale, self.zero, min(least, most), most)

    def operands(self) -> tuple[Tensor, Tensor]:
        """The scale and the zero point, as QuantizeLinear would take them for codes of type `CODE`."""
        return known(np.array(self.scale, FLOAT)), known(np.array(self.zero - CODE_OFFSET, CODE))


class ChannelsSpec(NamedTuple):
    first: int
    last: int


class QuantizeSpec(NamedTuple):
    first: int
    last: int
    is_signed: bool


class DequantizeSpec(NamedTuple):
    first: int
    last: int
    scale: float
    zero: int


class CombineSpec(NamedTuple):
    first: int
    last: int
    strides: Shape
    combination: int
    zeros: tuple[int, int]
    factors: tuple[float, float]
    rounding: Rounding


def lies_as_image(x: Tensor) -> bool:
    """Whether a chain can hold it, and its channels are adjacent, or are going to be."""
    if not is_image(x, x.dtype):
        return False
    if x.deferred is None:
        return x.shape[1] > 1 and has_adjacent_channels(x)
    return (order_of(x) or (0,))[-1] == 1


def quantize(
    builder: Builder, x: Tensor, quantization: Quantization, factors: Tensor | None = None, for_chain: bool = False
) -> Tensor:
    """The codes of floats, each first multiplied by its channel's factor. An integer layer rounds in its epilogue.

    They lie as the floats do, unless they are `for_chain`.
    """
    chain = x.deferred
    if isinstance(chain, DeferredChain) and chain.stages[-1].kind is integer.IntegerConv:
        stage = chain.stages[-1]
        kind, low, high, *affine = stage.epilogue
        clamps = kind == CLAMP and affine == [1, 0] and factors is None and not (isnan(low) or isnan(high))
        stage.spec = stage.spec._replace(rounding=quantization.rounding((low, high) if clamps else None))
        stage.operands, stage.epilogue = (*stage.operands[:-1], factors), PLAIN if clamps else stage.epilogue
        chain.retype(CODE)
        return chain.tensor(x.shape)
    if lies_as_image(x) or (is_image(x) and (for_chain or factors is not None)):
        return quantize_image(builder, x, *quantization.operands(), factors)
    x = x if factors is None else arithmetic(builder, MUL, x, factors)
    return convert(builder, x, CODE, *quantization.operands())


def quantize_image(builder: Builder, x: Tensor, scale: Tensor | None, zero: Tensor, factors: Tensor | None) -> Tensor:
    """As a link of its own. The scale and the zero point may be computed in the run."""
    chain = chain_to_extend(builder, x)
    spec = QuantizeSpec(0, x.shape[1], zero.dtype.kind == "i")
    stage = StageSpec(pixelwise.QuantizeStage, spec, scale, zero, factors)
    chain.extend(None, stage, x.shape, 2 * costs.STAGE * x.size, 0, CODE)
    return chain.tensor(x.shape)


def dequantize(builder: Builder, x: Tensor, quantization: Quantization, overlap: int = 0, weights: int = 0) -> Tensor:
    """If the layer that reads the floats has such an `overlap` and so many bytes of `weights` that it will start a new
    chain, then the chain before ends in the codes.
    """
    if not lies_as_image(x):
        return convert(builder, x, FLOAT, *quantization.operands())
    chain = chain_to_extend(builder, x, overlap, weights)
    stage = StageSpec(pixelwise.DequantizeStage, DequantizeSpec(0, x.shape[1], *quantization))
    chain.extend(None, stage, x.shape, costs.STAGE * x.size, 0, FLOAT)
    return chain.tensor(x.shape)


def look_up(builder: Builder, x: Tensor, table: Array) -> Tensor:
    """`table` has a code from 0 to 255 for each such code."""
    if 0 in x.shape:
        return x
    if not lies_as_image(x):
        x = without_gaps(builder, x)
        signal = x.view((1, 1, x.size), (x.size, 1, 1))
        return builder.stored(_look_up(builder, signal, table)).view(x.shape, x.strides)
    return _look_up(builder, x, table)


def _look_up(builder: Builder, x: Tensor, table: Array) -> Tensor:
    chain = chain_to_change(builder, x)
    held = np.concatenate([table[-CODE_OFFSET:], table[:-CODE_OFFSET]]) ^ np.uint8(CODE_OFFSET)
    chain.append(StageSpec(pixelwise.LookUp, ChannelsSpec(0, x.shape[1]), known(held)))
    return chain.tensor(x.shape)


def combine(
    builder: Builder,
    kind: int,
    operands: list[tuple[Tensor, Quantization]],
    result: Quantization,
    clamp: tuple[float, float] | None,
) -> Tensor:
    """The codes of the sum (ADD) or the product (MUL) of two tensors of codes, which broadcast."""
    shape = broadcast_shape(operands[0][0].shape, operands[1][0].shape)
    # The one that has more to gain from going on stays in its chain.
    (x, second), (y, first) = sorted(operands, key=lambda pair: (pair[0].shape == shape, _links(pair[0])))
    whole = builder.stored(x).broadcast(shape)
    if y.shape != shape or not lies_as_image(y) or not has_adjacent_channels(whole):
        a, b = [dequantize(builder, codes, quantization) for codes, quantization in operands]
        floats = arithmetic(builder, kind, a, b)
        return quantize(builder, floats if clamp is None else apply(builder, floats, Activation(CLAMP, *clamp)), result)
    combination, factors = COMBINE_ADD, (first.scale / result.scale, second.scale / result.scale)
    if kind == MUL:
        combination, factors = COMBINE_MULTIPLY, (factors[0] * second.scale, 0.0)
    zeros, rounding = (first.zero, second.zero), result.rounding(clamp)
    spec = CombineSpec(0, shape[1], image_strides(whole), combination, zeros, factors, rounding)
    chain = chain_to_change(builder, y)
    chain.append(StageSpec(pixelwise.CombineCodes, spec, whole))
    return chain.tensor(shape)


def _links(x: Tensor) -> int:
    return len(x.deferred.links) if isinstance(x.deferred, DeferredChain) else 0


def mean(builder: Builder, x: Tensor, quantization: Quantization) -> Tensor:
    """Of each channel of an image, as floats."""
    order = channels_last(x.ndim)
    x = builder.dense(x, order)
    y = builder.new(FLOAT, x.shape[:2] + (1,) * (x.ndim - 2), order)
    builder.step(
        builder.descriptor(integer.MeanOfCodes, x.shape[0], prod(x.shape[2:]), x.shape[1], *quantization), y, x
    )
    return y
