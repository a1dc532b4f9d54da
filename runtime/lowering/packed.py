"""Products and look-ups on weights that stay narrow: float16, or quantized values with a scale for each block."""

from typing import Any

import numpy as np

from .._kernels.gather import GatherPacked
from .._kernels.matmul import UnpackPanels
from .._kernels.stream import GemmConfig, Isa
from ..graph import Array, Shape
from ..records import NamedTuple
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, HALF, Tensor
from .gemm import DeferredWeights, Matrix, MatrixFormat
from .layouts import HalfPanels, Panels


class Format(NamedTuple):
    """How three constants hold a matrix of `depth` rows by `columns`, which they have `transposed` or not.

    - The values: bytes, with 8 // bits rows in each, the first in the low bits. Only 8-bit values may be signed.
      At 16 bits they are the bits of float16 numbers, and the other two are omitted.
    - The scales, with a row for each `block` of rows.
    - The zero points, likewise, as bytes or floats, and as if the values were unsigned; or omitted for 2^(bits - 1).

    With `quantizes_input`, a product quantizes its activations dynamically, to 8 bits.

    A convolution's matrix is transposed, and its constant has the `taps` of each channel together, where the matrix has
    the channels of each tap.
    """

    depth: int
    columns: int
    bits: int
    block: int
    transposed: bool
    quantizes_input: bool = False
    taps: int = 1
    half_scales: bool = False
    """Every scale is exact in float16."""


def config_of(isa: Isa, form: Format) -> GemmConfig:
    return isa.gemm("int8_blocks" if form.quantizes_input else "weight_only")


def _matrix(
    config: GemmConfig, form: Format, width: int, values: Tensor, scales: Tensor | None, zeros: Tensor | None
) -> Matrix:
    name = "float16 matmul" if form.bits == 16 else f"{form.bits}-bit matmul"
    column_bytes = values.size * values.dtype.itemsize // (form.columns + -form.columns % width)
    zero_bytes = 0 if zeros is None else zeros.dtype.itemsize
    known = MatrixFormat(name, form.depth, form.columns, width, form.bits, column_bytes, form.block, zero_bytes)
    known = known._replace(half_scales=scales is not None and scales.dtype == HALF)
    return Matrix(config, known, values, scales, zeros)


def _panels(x: Tensor, form: Format, width: int, taps: int = 1) -> Panels:
    """Return the layout of one of a format's constants."""
    if not form.transposed:
        rows, columns = x.shape
        return Panels(width, rows, columns, x.shape, (0, 1), x.dtype)
    columns, rows = x.shape
    return Panels(width, rows, columns, (columns, rows // taps, taps), (2, 1, 0), x.dtype)


def prepacked(
    builder: Builder,
    config: GemmConfig,
    form: Format,
    values: Tensor,
    scales: Tensor | None = None,
    zeros: Tensor | None = None,
) -> Matrix:
    """Prepack a format's constants for a configuration."""
    width = config.panel_width(form.columns)
    panels = _panels(values, form, width, form.taps)
    if form.bits < 16:
        is_signed = form.bits == 8 and config.signed_bytes
        panels = panels._replace(kr=config.kr, flips=is_signed != (values.dtype.kind == "i"))
    if scales is not None:
        # In float32, scales are a fifth of what a product of 4 bits reads. With 4 lanes, converting them is not free.
        layout = _panels(scales, form, width)
        narrows = form.half_scales and form.quantizes_input and config.lanes >= 8
        scales = builder.packed(scales, HalfPanels(layout) if narrows else layout)
    zeros = zeros and builder.packed(zeros, _panels(zeros, form, width))
    return _matrix(config, form, width, builder.packed(values, panels), scales, zeros)


def gather_columns(
    builder: Builder,
    indices: Tensor,
    form: Format,
    tied: bool,
    values: Tensor,
    scales: Tensor | None = None,
    zeros: Tensor | None = None,
) -> Tensor:
    """Look up columns of a transposed matrix: where they lie, or in the panels of a product that it is `tied` to."""
    y, config = builder.new(FLOAT, (*indices.shape, form.depth)), config_of(builder.isa, form)
    if not y.size:
        return y
    if tied:
        table, is_signed = prepacked(builder, config, form, values, scales, zeros), config.signed_bytes
    else:
        table, is_signed = _matrix(config, form, 1, values, scales, zeros), values.dtype.kind == "i"
    geometry = indices.size, table.format, is_signed and form.bits == 8, indices.dtype.itemsize == 8
    builder.step(builder.descriptor(GatherPacked, *geometry), y, builder.dense(indices), *table.operands)
    return y


def narrow_conv_weights(builder: Builder, name: str, form: Format, parts: list[Tensor | None], shape: Shape) -> Tensor:
    """Return the float32 weights of a convolution that are held as float16, or as bytes with a scale a channel."""
    values, *others = parts
    assert values is not None and values.weights is not None

    def unpack() -> Tensor:
        matrix = prepacked(builder, builder.isa.gemm("weight_only"), form, values, *others)
        y = builder.new(FLOAT, (1, matrix.values.shape[1], form.depth, matrix.format.width))
        builder.step(builder.descriptor(UnpackPanels, matrix.format), y, *matrix.operands)
        return y

    held = [x and x.weights for x in parts]
    floats = values.weights.derived(name, FLOAT, shape, lambda: _floats(held).reshape(shape))
    weights = Tensor(FLOAT, shape)
    weights.deferred = DeferredWeights(builder.node, floats, unpack)
    return weights


def _floats(parts: list[Any]) -> Array:
    values, scales, zeros = (x and x.source() for x in parts)
    if scales is None:
        return np.asarray(values.view(np.float16), FLOAT)
    unsigned = values.astype(FLOAT) + (128 if values.dtype.kind == "i" else 0)
    return np.asarray((unsigned - (128 if zeros is None else zeros)) * scales)
