"""The layouts in which the integer microkernels read weights."""

from typing import NamedTuple

import numpy as np

from .._kernels.integer import tile_shape, weight_order
from .._kernels.stream import Isa
from ..graph import Array, DType, Shape
from ..steps.builder import Builder
from ..steps.tensor import INT32, Tensor, known, pinned
from .layouts import panel_width, phase_order, tap_phases


class CodePanels(NamedTuple):
    """Packs to int8 [matrices, panels, taps, words, width, group]: `group` rows of a column lie together.

    The source is reshaped to `view` and transposed by `order`; its axes then run over matrices, taps, rows and columns.
    Unsigned codes lose 128. A deconvolution has its kernel, strides and dilations in `phased`, and the taps of each
    phase together. Each `joined` taps count as one, with all their rows. With `halved` columns to a vector, that holds
    the first two rows of each, and then the other two.
    """

    width: int
    group: int
    view: Shape
    order: Shape
    is_signed: bool
    halved: int = 0
    phased: tuple[Shape, ...] = ()
    joined: int = 1

    @classmethod
    def choose(cls, isa: Isa, weights: Tensor, view: Shape, order: Shape, traits: int = 0) -> "CodePanels":
        lanes, group, widest = tile_shape(isa, traits)
        width, halved = panel_width(lanes, view[order[3]], widest), lanes * weight_order(isa)[1]
        return cls(width, group, view, order, weights.dtype.kind == "i", halved)

    @classmethod
    def depthwise(cls, isa: Isa, weights: Tensor) -> "CodePanels":
        """One panel, whose rows are the taps."""
        (lanes, _, widest), channels = tile_shape(isa), weights.shape[0]
        width, view = channels + -channels % (lanes * widest), (1, 1, channels, weights.size // channels)
        return cls(width, weight_order(isa)[0], view, (0, 1, 3, 2), weights.dtype.kind == "i")

    def sizes(self) -> Shape:
        count, taps, rows, columns = [self.view[axis] for axis in self.order]
        return count, taps // self.joined, rows * self.joined, columns

    def packed_type(self, shape: Shape) -> tuple[DType, Shape]:
        count, taps, rows, columns = self.sizes()
        return np.dtype(np.int8), (count, -(-columns // self.width), taps, -(-rows // self.group), *self[:2])

    def matrices(self, source: Array) -> Array:
        signed = source if self.is_signed else (source ^ np.uint8(128)).view(np.int8)
        matrices = signed.reshape(self.view).transpose(self.order).reshape(self.sizes())
        return matrices.take(phase_order(*self.phased), 1) if self.phased else matrices

    def pack(self, source: Array, packed: Array) -> None:
        count, panels, taps, words, width, group = packed.shape
        matrices = self.matrices(source)
        if matrices.shape[2:] != (words * group, panels * width):
            filled = np.zeros((count, taps, words * group, panels * width), np.int8)
            filled[:, :, : matrices.shape[2], : matrices.shape[3]] = matrices
            matrices = filled
        for row in range(group):
            rows = matrices[:, :, row::group].reshape(count, taps, words, panels, width).transpose(0, 3, 1, 2, 4)
            target = self._row(packed, row)
            target[...] = rows.reshape(target.shape)

    def _row(self, packed: Array, row: int) -> Array:
        """A view of one row of each word."""
        if not self.halved:
            return packed[..., row]
        return packed.reshape(*packed.shape[:4], -1, 2, self.halved, 2)[..., row // 2, :, row % 2]

    def unpack(self, packed: Array, shape: Shape) -> Array:
        count, taps, rows, columns = self.sizes()
        packed = np.stack([self._row(packed, row) for row in range(self.group)], -1).reshape(packed.shape)
        matrices = packed.transpose(0, 2, 3, 5, 1, 4).reshape(count, taps, -1, packed.shape[1] * self.width)
        if self.phased:
            matrices = matrices.take(np.argsort(phase_order(*self.phased)), 1)
        matrices = matrices[:, :, :rows, :columns].reshape([self.view[axis] for axis in self.order])
        source = np.ascontiguousarray(matrices.transpose(np.argsort(self.order))).reshape(shape)
        return source if self.is_signed else source.view(np.uint8) ^ np.uint8(128)


class ColumnSums(NamedTuple):
    """What the panels' columns add up to. A deconvolution has a row for each tap, and a phase's sums at its first."""

    panels: CodePanels

    def packed_type(self, shape: Shape) -> tuple[DType, Shape]:
        count, taps, _, columns = self.panels.sizes()
        return INT32, (count, taps if self.panels.phased else 1, columns + -columns % self.panels.width)

    def pack(self, source: Array, packed: Array) -> None:
        sums = self.panels.matrices(source).sum(2, INT32)
        phases = sorted(tap_phases(*self.panels.phased)) if self.panels.phased else [()]
        firsts = [tap for tap, phase in enumerate(phases) if tap == 0 or phase != phases[tap - 1]]
        packed[...] = 0
        packed[:, firsts, : sums.shape[2]] = np.add.reduceat(sums, firsts, 1, INT32)


def weight_operands(
    builder: Builder, panels: CodePanels, weights: Tensor, zero_point: Tensor | None, columns: int
) -> list[Tensor | None]:
    """The packed weights, their sums, and a zero point for each of `columns`, unless the packed codes need none."""
    columns = pinned(columns)

    def zeros(given: "Array | None") -> Array:
        points = np.zeros(1, INT32) if given is None else given.astype(INT32).reshape(-1)
        return np.broadcast_to(points if panels.is_signed else points - 128, columns)

    points: Tensor | None
    if zero_point is None or zero_point.is_known:
        values = zeros(None if zero_point is None else zero_point.data)
        points = known(values) if values[: zero_point.size if zero_point else 1].any() else None
    else:
        points = builder.new(INT32, (columns,))
        builder.numpy(zeros, [zero_point], [points])
    # The sums come first, while the weights still have their source.
    sums = builder.packed(weights, ColumnSums(panels))
    return [builder.packed(weights, panels), sums, points]
