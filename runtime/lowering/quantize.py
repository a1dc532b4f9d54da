"""The steps of ONNX's quantization operators, whose scale and zero point may be computed in the run."""

import numpy as np

from .._kernels import linear as kernels
from .._kernels.pixelwise import DEQUANTIZE, QUANTIZE
from ..graph import DType
from ..steps.builder import Builder
from ..steps.quantized import INT8_STORAGE
from ..steps.tensor import FLOAT, Tensor, known
from .conversions import Conversion, Operands, as_stage, as_step, without_gaps


def convert(builder: Builder, x: Tensor, dtype: DType, scale: Tensor | None, zero_point: Tensor | None) -> Tensor:
    """Plan the step that quantizes float32 to int8 or uint8 with one scale, or that dequantizes those."""
    kind, integers = (DEQUANTIZE, x.dtype) if dtype == FLOAT else (QUANTIZE, dtype)
    is_signed = integers.kind == "i"
    return as_step(builder, x, dtype, Conversion(kind, None, is_signed, is_signed), Operands(scale, zero_point))


def quantize_image(builder: Builder, x: Tensor, scale: Tensor | None, zero_point: Tensor) -> Tensor:
    """Quantize an image inside a chain, for an int8 convolution that takes the same scale and zero point."""
    conversion = Conversion(QUANTIZE, zero_point_is_signed=zero_point.dtype.kind == "i")
    return as_stage(builder, x, INT8_STORAGE, conversion, Operands(scale, zero_point))


def fit_range(builder: Builder, x: Tensor) -> list[Tensor]:
    """Plan the search for the scale and the uint8 zero point that cover a tensor."""
    parameters = [builder.new(FLOAT, ()), builder.new(np.dtype(np.uint8), ())]
    x = without_gaps(builder, x) if x.size else known(np.zeros(1, FLOAT))
    extents = builder.descriptor(kernels.Extents, x.size)
    if builder.threads > 1 and extents.tasks > 2:
        parts = builder.new(FLOAT, (extents.tasks, 2))
        builder.step(extents, parts, x)
        x = parts
    builder.step(builder.descriptor(kernels.FitRange, x.size), *parameters, x)
    return parameters
