"""What the integer layers share: the layout of their weights, and the checks and forms of their other operands."""

from itertools import product
from typing import NamedTuple

import numpy as np

from ..._kernels.integer import tile_shape
from ..._kernels.stream import Isa
from ...dtypes import type_name
from ...errors import InputError, show_shape
from ...graph import Array, DType, Shape
from ...lowering.elementwise import MUL
from ...steps.builder import Builder
from ...steps.tensor import Tensor, known
from ..arithmetic import arithmetic, common_type
from .requantize import as_floats

INT32 = np.dtype(np.int32)


class CodePanels(NamedTuple):
    """Packs to int8 [matrices, panels, taps, words, width, group]: `group` rows of a column lie together.

    The source is reshaped to `view` and transposed by `order`; its axes then run over matrices, taps, rows and columns.
    Unsigned codes lose 128. A deconvolution has its kernel, strides and dilations in `phased`, and the taps of each
    phase together.
    """

    width: int
    group: int
    view: Shape
    order: Shape
    is_signed: bool
    phased: tuple[Shape, ...] = ()

    @classmethod
    def choose(cls, isa: Isa, weights: Tensor, view: Shape, order: Shape, paired: bool = False) -> "CodePanels":
        """The widest panels, unless those of two vectors spare a narrow matrix a last panel of one."""
        lanes, group, widest = tile_shape(isa, paired)
        vectors = -(-view[order[3]] // lanes)
        width = lanes * (2 if vectors in (4, 10, 16) else min(vectors, widest))
        return cls(width, group, view, order, weights.dtype.kind == "i")

    def sizes(self) -> Shape:
        return tuple([self.view[axis] for axis in self.order])

    def packed_type(self, shape: Shape) -> tuple[DType, Shape]:
        count, taps, rows, columns = self.sizes()
        return np.dtype(np.int8), (count, -(-columns // self.width), taps, -(-rows // self.group), *self[:2])

    def phases(self) -> list[Shape]:
        """That of each tap."""
        axes = zip(*self.phased, strict=True)
        return list(product(*[[k * dilation % stride for k in range(size)] for size, stride, dilation in axes]))

    def _tap_order(self) -> list[int]:
        phases = self.phases()
        return sorted(range(len(phases)), key=phases.__getitem__)

    def matrices(self, source: Array) -> Array:
        signed = source if self.is_signed else (source ^ np.uint8(128)).view(np.int8)
        matrices = signed.reshape(self.view).transpose(self.order)
        return matrices.take(self._tap_order(), 1) if self.phased else matrices

    def pack(self, source: Array, packed: Array) -> None:
        count, panels, taps, words, width, group = packed.shape
        matrices = self.matrices(source)
        if matrices.shape[2:] != (words * group, panels * width):
            filled = np.zeros((count, taps, words * group, panels * width), np.int8)
            filled[:, :, : matrices.shape[2], : matrices.shape[3]] = matrices
            matrices = filled
        for row in range(group):
            packed[..., row] = (
                matrices[:, :, row::group].reshape(count, taps, words, panels, width).transpose(0, 3, 1, 2, 4)
            )

    def unpack(self, packed: Array, shape: Shape) -> Array:
        count, taps, rows, columns = self.sizes()
        matrices = packed.transpose(0, 2, 3, 5, 1, 4).reshape(count, taps, -1, packed.shape[1] * self.width)
        if self.phased:
            matrices = matrices.take(np.argsort(self._tap_order()), 1)
        source = np.ascontiguousarray(matrices[:, :, :rows, :columns].transpose(np.argsort(self.order))).reshape(shape)
        return source if self.is_signed else source.view(np.uint8) ^ np.uint8(128)


class ColumnSums(NamedTuple):
    """What the panels' columns add up to. A deconvolution has a row for each tap, and a phase's sums at its first."""

    panels: CodePanels

    def packed_type(self, shape: Shape) -> tuple[DType, Shape]:
        count, taps, _, columns = self.panels.sizes()
        return INT32, (count, taps if self.panels.phased else 1, columns + -columns % self.panels.width)

    def pack(self, source: Array, packed: Array) -> None:
        sums = self.panels.matrices(source).sum(2, INT32)
        phases = sorted(self.panels.phases())
        firsts = [tap for tap, phase in enumerate(phases) if tap == 0 or phase != phases[tap - 1]]
        packed[...] = 0
        packed[:, firsts, : sums.shape[2]] = np.add.reduceat(sums, firsts, 1, INT32)


def weight_operands(
    builder: Builder, panels: CodePanels, weights: Tensor, zero_point: Tensor | None, columns: int
) -> list[Tensor | None]:
    """The packed weights, their sums, and a zero point for each of `columns`, unless the packed codes need none."""

    def zeros(given: "Array | None") -> Array:
        points = np.zeros(1, INT32) if given is None else given.astype(INT32).reshape(-1)
        return np.broadcast_to(points if panels.is_signed else points - 128, columns)

    points: Tensor | None
    if zero_point is None or zero_point.value is not None:
        values = zeros(None if zero_point is None else zero_point.value)
        points = known(values) if values.any() else None
    else:
        points = builder.new(INT32, (columns,))
        builder.numpy(zeros, [zero_point], [points])
    # The sums come first, while the weights still have their source.
    sums = builder.packed(weights, ColumnSums(panels))
    return [builder.packed(weights, panels), sums, points]


def check_codes(x: Tensor, zero_point: Tensor | None, *shapes: Shape) -> None:
    """The zero point is one number, or has one of `shapes`."""
    if x.dtype.kind not in "iu" or x.dtype.itemsize != 1:
        raise InputError(f"codes must be int8 or uint8, but are {type_name(x.dtype)}")
    if zero_point is not None and zero_point.dtype != x.dtype:
        raise InputError(f"a zero point is {type_name(zero_point.dtype)}, but its codes are {type_name(x.dtype)}")
    if zero_point is not None and zero_point.size != 1 and zero_point.shape not in shapes:
        shown = show_shape(zero_point.shape)
        raise InputError(f"a zero point of shape {shown} does not fit codes of shape {show_shape(x.shape)}")


def centred(x: Array, zero_point: "Array | None", trailing: int) -> Array:
    """The codes less their zero point. A list of those runs along the axis that has `trailing` others after it."""
    if zero_point is None:
        return x.astype(INT32)
    shape = () if zero_point.size == 1 else zero_point.shape + (1,) * trailing * (zero_point.ndim == 1)
    return np.asarray(x.astype(INT32) - zero_point.reshape(shape).astype(INT32))


def with_factors(builder: Builder, x: Tensor, factors: Tensor | None, axis: int) -> tuple[Tensor, Tensor | None]:
    """Leave the product of x and a constant to the kernel that quantizes, if there is a factor for each of `axis`."""
    if factors is None:
        return as_floats(builder, x), None
    common_type(x, factors)
    if x.ndim > axis >= 0 and factors.ndim <= x.ndim:
        wanted = tuple([size if index == axis else 1 for index, size in enumerate(x.shape)])
        if (1,) * (x.ndim - factors.ndim) + factors.shape == wanted:
            return x, factors
    return arithmetic(builder, MUL, x, factors), None
