"""Products and look-ups on weights that stay packed: halves, or codes with a scale for each block."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from .._kernels import matmul as kernels
from .._kernels.gather import GatherPacked
from ..graph import Array, DType, Shape
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, HALF, Tensor
from ..steps.weights import Weights
from .layouts import lanes_of, panel_width
from .matmul import DeferredMatMul, has_dense_rows


class Format(NamedTuple):
    """How three constants hold a matrix of `depth` rows by `columns`, which they have `transposed` or not.

    - The codes: bytes, with 8 // bits rows in each, the first in the low bits. Only 8-bit codes may be signed.
      At 16 bits they are the bits of halves, and the other two are omitted.
    - The scales, with a row for each `block` of rows.
    - The zero points, likewise, as bytes or floats, and as if the codes were unsigned; or omitted for 2^(bits - 1).

    With `rounded`, a product may round its other operand to 8 bits. A convolution's matrix is transposed, and its
    constant has the `taps` of each channel together, where the matrix has the channels of each tap.
    """

    depth: int
    columns: int
    bits: int
    block: int
    transposed: bool
    rounded: bool = False
    taps: int = 1


class NarrowPanels(NamedTuple):
    """One of a `Format`'s constants as [panels, words, width, group]: `group` rows of a column lie together.

    Signed bytes gain 128.
    """

    dtype: DType
    width: int
    group: int
    transposed: bool
    taps: int

    def packed_type(self, shape: Shape) -> tuple[DType, Shape]:
        rows, columns = shape[::-1] if self.transposed else shape
        return self.dtype, (-(-columns // self.width), -(-rows // self.group), self.width, self.group)

    def pack(self, source: Array, packed: Array) -> None:
        packed[-1], packed[:, -1] = 0, 0
        if self.taps > 1:
            source = source.reshape(len(source), -1, self.taps).swapaxes(1, 2).copy().reshape(source.shape)
        if self.transposed and self.group == 4 and source.shape[1] % 4 == 0:
            _fill(source.view(np.uint32).T, packed.view(np.uint32)[..., 0])
        else:
            for row in range(self.group):
                _fill((source.T if self.transposed else source)[row :: self.group], packed[..., row])
        if self.dtype.kind == "i":
            packed ^= np.int8(-128)

    def unpack(self, packed: Array, shape: Shape) -> Array:
        rows, columns = shape[::-1] if self.transposed else shape
        matrix = packed.transpose(1, 3, 0, 2).reshape(-1, len(packed) * self.width)[:rows, :columns]
        if self.transposed:
            matrix = matrix.reshape(self.taps, -1, columns).T
        matrix = np.ascontiguousarray(matrix).reshape(shape)
        return matrix ^ np.int8(-128) if self.dtype.kind == "i" else matrix


def _fill(matrix: Array, panels: Array) -> None:
    rows, width = len(matrix), panels.shape[2]
    whole, rest = divmod(matrix.shape[1], width)
    panels[:whole, :rows] = matrix[:, : whole * width].reshape(rows, whole, width).swapaxes(0, 1)
    panels[whole:, :rows, :rest] = matrix[:, whole * width :]


def _in_panels(builder: Builder, form: Format, parts: list[Tensor | None]) -> tuple[int, list[Tensor | None]]:
    """The width of the panels, and the three constants in them."""
    width = kernels.packed_width(builder.isa, form.rounded)
    return width, [
        x and builder.packed(x, NarrowPanels(x.dtype, width, group, form.transposed, taps))
        for x, group, taps in zip(parts, (1 if form.bits == 16 else 4, 1, 1), (form.taps, 1, 1), strict=True)
    ]


def _storage(form: Format, codes: Tensor | None, zeros: Tensor | None) -> Shape:
    """What the kernels need to find a panel."""
    assert codes is not None
    return form.bits, form.block, codes.strides[0] * codes.dtype.itemsize, 0 if zeros is None else zeros.dtype.itemsize


def round_rows(builder: Builder, a: Tensor, bits: int, block: int) -> Tensor:
    """The rows of A as the integer microkernels of a packed product read them, in 32-bit words."""
    a, (*rows, depth) = builder.dense(a), a.shape
    y = builder.new(FLOAT, (*rows, kernels.rounded_words(builder.isa, depth, block)))
    if y.size:
        builder.step(builder.descriptor(kernels.RoundRows, prod(rows), depth, bits, block), y, a)
    return y


class DeferredPackedMatMul(DeferredMatMul):
    """A times one packed matrix. If that is `rounded`, A comes from `round_rows`."""

    __slots__ = ("form", "parts")

    def __init__(self, builder: Builder, a: Tensor, form: Format, parts: list[Tensor | None]) -> None:
        width, self.parts = _in_panels(builder, form, parts)
        self.form = form
        super().__init__(builder, a if has_dense_rows(a) else builder.dense(a), a, None, width)

    def emit(self, builder: Builder, tensor: Tensor, destination: Tensor | None) -> Tensor:
        y = destination if destination is not None and has_dense_rows(destination) else builder.new(FLOAT, tensor.shape)
        form, (codes, scales, zeros) = self.form, self.parts
        strides = y.strides, self.a.strides, (0,) * y.ndim, (self.addend or y).strides
        geometry = y.shape[:-1], strides, form.depth, form.columns, _storage(form, codes, zeros), form.rounded
        kernel = builder.descriptor(kernels.PackedMatMul, *geometry, self.function, self.affine)
        builder.step(kernel, y, self.a, codes, self.addend, self.bias, scales, zeros, node=self.node)
        return y


def multiply_halves(builder: Builder, a: Tensor, form: Format, halves: Tensor) -> Tensor:
    """Plan a product by float16 weights in their own type."""
    width = panel_width(lanes_of(builder.isa, HALF), form.columns)
    panels = builder.packed(halves, NarrowPanels(halves.dtype, width, 1, form.transposed, form.taps))
    b = Tensor(HALF, (1, 1), (0, 0), panels.buffer)
    y = Tensor(HALF, (*a.shape[:-1], form.columns))
    y.deferred = DeferredMatMul(builder, a if has_dense_rows(a) else builder.dense(a), b, None, width)
    return y


def gather_columns(builder: Builder, indices: Tensor, form: Format, parts: list[Tensor | None], tied: bool) -> Tensor:
    """Look up columns of a transposed matrix: where they lie, or in the panels of a product that it is `tied` to."""
    y = builder.new(FLOAT, (*indices.shape, form.depth))
    if y.size:
        width, (codes, scales, zeros) = _in_panels(builder, form, parts) if tied else (1, parts)
        is_signed = not tied and codes is not None and codes.dtype.kind == "i"
        geometry = form.columns, indices.size, form.depth, width, _storage(form, codes, zeros), is_signed
        kernel = builder.descriptor(GatherPacked, *geometry, indices.dtype.itemsize == 8)
        builder.step(kernel, y, codes, builder.dense(indices), scales, zeros)
    return y


class PackedKernels(Weights):
    """The float weights of a convolution, held as halves or as bytes with a scale for each output channel."""

    __slots__ = ("form", "parts")

    def __init__(self, name: str, form: Format, parts: list[Tensor | None], shape: Shape) -> None:
        held = [x.weights if x else None for x in parts]
        assert held[0] is not None
        super().__init__(held[0].store, lambda: _floats(held).reshape(shape), shape)
        held[0].adopt(name, self)
        self.form, self.parts = form, parts

    def expanded(self, builder: Builder) -> Tensor:
        form = self.form
        width, (codes, scales, zeros) = _in_panels(builder, form, self.parts)
        y = builder.new(FLOAT, (1, -(-form.columns // width), form.depth, width))
        kernel = builder.descriptor(kernels.ExpandPanels, y.shape[1], form.depth, _storage(form, codes, zeros))
        builder.step(kernel, y, codes, scales, zeros)
        return y


def _floats(parts: list[Any]) -> Array:
    codes, scales, zeros = (x and x.source() for x in parts)
    if scales is None:
        return np.asarray(codes.view(np.float16), FLOAT)
    unsigned = codes.astype(FLOAT) + 128 * (codes.dtype.kind == "i")
    return np.asarray((unsigned - (128 if zeros is None else zeros)) * scales)
