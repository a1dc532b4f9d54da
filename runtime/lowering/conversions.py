"""Conversions between element types: quantize, dequantize, requantize, look-up, and the casts of float16.

Each is a stage of a chain where its input lies as an image, and otherwise a step. See pyx/conv/conversions.pxi.
"""

from math import lcm

import numpy as np

from .. import costs
from .._kernels.pixelwise import DEQUANTIZE, LOOK_UP, NARROW, QUANTIZE, REQUANTIZE, WIDEN, ConvertStage, ConvertStep
from ..graph import Array, DType, Shape
from ..records import NamedTuple
from ..steps.builder import Builder
from ..steps.quantized import INT8_OFFSET, INT8_STORAGE, QuantParams, quant_params
from ..steps.tensor import FLOAT, HALF, Tensor, known
from .chain import DeferredChain, StageSpec, is_image, lies_as_image
from .chain_policy import chain_to_change, chain_to_extend, is_worth_extending
from .elementwise import arithmetic
from .functions import MUL

MOST_REPEATED_FACTORS = 512


class Conversion(NamedTuple):
    """A kind of conversion. Without `params`, one that needs them takes them from its `Operands`."""

    kind: int
    params: QuantParams | None = None
    is_signed: bool = INT8_STORAGE.kind == "i"
    """Whether the quantized side is held as int8 or as uint8."""
    zero_point_is_signed: bool = False
    first: int = 0
    last: int = 0
    """A stage converts the channels from `first` to `last`."""
    run: int = 1
    """The number of pixels for which a stage's factors are repeated."""


class Operands(NamedTuple):
    scale: Tensor | None = None
    zero_point: Tensor | None = None
    factors: Tensor | None = None
    """Floats are multiplied by these, one for each channel, before they are rounded."""
    table: Tensor | None = None


NO_OPERANDS = Operands()


def without_gaps(builder: Builder, x: Tensor) -> Tensor:
    """Return the tensor stored without gaps, its axes in whichever order they have."""
    x = builder.stored(x)
    return builder.dense(x, x.order())


def as_step(builder: Builder, x: Tensor, dtype: DType, conversion: Conversion, operands: Operands) -> Tensor:
    """Plan a conversion as a step of its own. The result lies as the input does."""
    if operands.factors is not None:
        x, operands = arithmetic(builder, MUL, x, operands.factors), operands._replace(factors=None)
    x = without_gaps(builder, x)
    y = builder.new(dtype, x.shape, x.order())
    if x.size:
        in_place = conversion.kind == REQUANTIZE and operands.table is None
        builder.step(builder.descriptor(ConvertStep, conversion, x.size), y, x, *operands, in_place=in_place)
    return y


def as_stage(builder: Builder, x: Tensor, dtype: DType, conversion: Conversion, operands: Operands) -> Tensor:
    """Plan a conversion of an image as a stage of the chain that makes or loads it."""
    if operands.factors is not None and conversion.run == 1:
        # A microkernel takes four vectors at a time, and is slow on what is left of a row.
        factors = operands.factors.data
        count = lcm(factors.size, 4 * builder.isa.lanes)
        if factors.size < count <= MOST_REPEATED_FACTORS:
            conversion = conversion._replace(run=count // factors.size)
            operands = operands._replace(factors=known(np.resize(factors, count)))
    stage = StageSpec(ConvertStage, conversion._replace(last=x.shape[1]), *operands)
    if conversion.kind in (REQUANTIZE, LOOK_UP):
        chain = chain_to_change(builder, x)
        chain.append(stage, dtype)
    else:
        chain = chain_to_extend(builder, x)
        chain.extend(None, stage, x.shape, costs.STAGE * x.size * (2 if conversion.kind == QUANTIZE else 1), 0, dtype)
    return chain.tensor(x.shape)


def _convert(
    builder: Builder, x: Tensor, dtype: DType, conversion: Conversion, operands: Operands, for_chain: bool = False
) -> Tensor:
    """`for_chain` says that a chain will read the result, which should therefore be channels-last."""
    in_chain = lies_as_image(x) or ((for_chain or operands.factors is not None) and is_image(x, x.dtype))
    if in_chain:
        return as_stage(builder, x, dtype, conversion, operands)
    return as_step(builder, x, dtype, conversion, operands)


def to_float32(builder: Builder, x: Tensor) -> Tensor:
    """Dequantize an int8 tensor, or widen a float16 one."""
    if x.dtype == FLOAT:
        return x
    conversion = Conversion(WIDEN) if x.dtype == HALF else Conversion(DEQUANTIZE, quant_params(x.dtype))
    return _convert(builder, x, FLOAT, conversion, NO_OPERANDS)


def as_float32(builder: Builder, x: Tensor) -> Tensor:
    """Cast the input of a QuantizeLinear, which ONNX allows to be of other types too."""
    if x.dtype == FLOAT:
        return x
    y = builder.new(FLOAT, x.shape)
    builder.numpy(np.asarray, [x], [y])
    return y


def from_float32(
    builder: Builder, x: Tensor, dtype: DType, factors: Tensor | None = None, for_chain: bool = False
) -> Tensor:
    """Narrow to float16; or multiply by the constant `factors`, and quantize to an int8 type."""
    if factors is not None and not is_per_channel(factors, x.shape):
        x, factors = arithmetic(builder, MUL, x, factors), None
    if dtype == FLOAT:
        return x
    conversion = Conversion(NARROW) if dtype == HALF else Conversion(QUANTIZE, quant_params(dtype))
    return _convert(builder, x, dtype, conversion, Operands(factors=factors), for_chain)


def is_per_channel(factors: Tensor, shape: Shape, axis: int = 1) -> bool:
    """Return whether a constant broadcasts to `shape` with one number for each index of `axis`."""
    wanted = tuple([size if index == axis else 1 for index, size in enumerate(shape)])
    return len(shape) > axis >= 0 and (1,) * (len(shape) - factors.ndim) + factors.shape == wanted


def requantize(builder: Builder, x: Tensor, params: QuantParams, table: Tensor | None = None) -> Tensor:
    """Quantize floats and dequantize them in one pass. With a table, each quantized value gives its float there."""
    return _convert(builder, x, FLOAT, Conversion(REQUANTIZE, params), Operands(table=table))


def look_up(builder: Builder, x: Tensor, table: Array, dtype: DType) -> Tensor:
    """Replace each value of an int8 tensor by its entry in a table of 256, which are of the int8 type `dtype`."""
    by_byte = np.concatenate([table[-INT8_OFFSET:], table[:-INT8_OFFSET]]) ^ np.uint8(INT8_OFFSET)
    return _convert(builder, x, dtype, Conversion(LOOK_UP), Operands(table=known(by_byte)))


def pending_quantization(x: Tensor) -> Operands | None:
    """Return the operands of the stage that has just quantized a tensor, if its chain ends there."""
    if isinstance(x.deferred, DeferredChain):
        stage = x.deferred.stages[-1]
        if stage.kind is ConvertStage and stage.spec.kind == QUANTIZE:
            return Operands(*stage.operands)
    return None


def dequantize_for_layer(builder: Builder, x: Tensor, overlap: int, weight_bytes: int) -> Tensor:
    """Dequantize the input of a layer that runs in float32. The last two arguments are `is_worth_extending`'s.

    If the layer is going to start a new chain, the one before ends in int8. If not, quantizing and dequantizing
    become one stage.
    """
    if not lies_as_image(x):
        return to_float32(builder, x)
    chain, operands = x.deferred, pending_quantization(x)
    if (
        operands
        and isinstance(chain, DeferredChain)
        and (len(chain.links) == 2 or is_worth_extending(builder, chain, overlap, weight_bytes, 0, 0.0))
    ):
        (stage,) = chain.links.pop().stages
        return as_stage(builder, chain.tensor(x.shape), FLOAT, stage.spec._replace(kind=REQUANTIZE), operands)
    return to_float32(builder, chain_to_extend(builder, x, overlap, weight_bytes).tensor(x.shape))
