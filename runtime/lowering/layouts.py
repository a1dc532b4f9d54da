"""The layouts in which the float microkernels read weights."""

from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from .._kernels.stream import Isa
from ..graph import Array, DType, Shape
from ..steps.tensor import FLOAT


class Panels(NamedTuple):
    """Matrices of `depth` rows by `columns`, each cut into panels `width` columns wide, the last filled with zeros.

    The source is reshaped to `view` and transposed by `order`; its axes then run over matrices, rows and columns.
    A plain [K, N] matrix is `Panels(width, K, N, (K, N), (0, 1))`. It packs to [matrices, panels, depth, width].
    `dtype` is the source's element type.
    Subnormal weights stay as they are: kernels run with the CPU's flag that reads them as zero.
    """

    width: int
    depth: int
    columns: int
    view: Shape
    order: Shape
    dtype: DType = FLOAT

    def packed_type(self, shape: Shape) -> tuple[DType, Shape]:
        matrices = prod(self.view) // max(1, self.depth * self.columns)
        return self.dtype, (matrices, -(-self.columns // self.width), self.depth, self.width)

    def pack(self, source: Array, packed: Array) -> None:
        self.fill(source.reshape(self.view).transpose(self.order), packed)

    def fill(self, matrices: Array, packed: Array) -> None:
        """Pack a source that is already transposed."""
        if matrices.shape[-1] != self.columns:
            matrices = matrices.reshape(len(packed), self.depth, self.columns)
        packed[:, -1:, :, (self.columns - 1) % self.width + 1 :] = 0
        # Writing through a view with the source's own axes spares a transposed copy of the whole.
        for panel, start in enumerate(range(0, self.columns, self.width)):
            part = matrices[..., start : start + self.width]
            target = packed[:, panel, :, : part.shape[-1]]
            shaped = target.reshape(part.shape)
            if np.may_share_memory(shaped, packed):
                shaped[...] = part
            else:
                target[...] = part.reshape(target.shape)

    def unpack(self, packed: Array, shape: Shape) -> Array:
        count, panels, depth, width = packed.shape
        matrices = packed.transpose(0, 2, 1, 3).reshape(count, depth, panels * width)[..., : self.columns]
        transposed = matrices.reshape([self.view[axis] for axis in self.order])
        return np.ascontiguousarray(transposed.transpose(np.argsort(self.order))).reshape(shape)


def lanes_of(isa: Isa, dtype: DType) -> int:
    """How many numbers of a float type a vector holds."""
    return isa.lanes * FLOAT.itemsize // dtype.itemsize


def panel_width(lanes: int, columns: int, widest: int = 3) -> int:
    """The `widest` tile, in vectors, is the fastest, unless two spare a narrow matrix a last panel of one."""
    vectors = max(1, -(-columns // lanes))
    return lanes * (2 if widest == 3 and vectors in (4, 10, 16) else min(vectors, widest))


def choose_panels(lanes: int, columns: int, depth: int) -> tuple[int, int]:
    """The width of the panels, and their fold, for a matrix whose rows come in runs of `depth`."""
    # With four lanes, spreading a pair over a vector costs more than a fold of 2 saves.
    for fold, width in [(4, 1)] if lanes == 4 else [(4, lanes // 4), (2, lanes // 2), (2, 3 * lanes // 2)]:
        if depth % fold == 0 and width - lanes // 2 < columns <= width:
            return width, fold
    return panel_width(lanes, columns), 1


def tap_phases(kernel: Shape, strides: Shape, dilations: Shape) -> list[Shape]:
    """For each tap of a deconvolution, the phase of the outputs that it reaches."""
    axes = zip(kernel, strides, dilations, strict=True)
    return list(product(*[[k * dilation % stride for k in range(size)] for size, stride, dilation in axes]))


def phase_order(kernel: Shape, strides: Shape, dilations: Shape) -> list[int]:
    """The taps of a deconvolution, with those of each phase together."""
    phases = tap_phases(kernel, strides, dilations)
    return sorted(range(len(phases)), key=phases.__getitem__)


class Phased(NamedTuple):
    """A deconvolution's weights: panels, with the taps of each phase together."""

    panels: Panels
    kernel: Shape
    strides: Shape
    dilations: Shape

    def packed_type(self, shape: Shape) -> tuple[DType, Shape]:
        return self.panels.packed_type(shape)

    def pack(self, source: Array, packed: Array) -> None:
        self.panels.pack(source.reshape(self.panels.view).take(phase_order(*self[1:]), -1), packed)

    def unpack(self, packed: Array, shape: Shape) -> Array:
        return self.panels.unpack(packed, self.panels.view).take(np.argsort(phase_order(*self[1:])), -1).reshape(shape)


class Folded(NamedTuple):
    """Another layout of panels, with each `fold` rows interleaved: simd/gemm.h says why."""

    inner: Panels | Phased
    fold: int

    def packed_type(self, shape: Shape) -> tuple[DType, Shape]:
        return self.inner.packed_type(shape)

    def pack(self, source: Array, packed: Array) -> None:
        self.inner.pack(source, packed)
        width = packed.shape[-1]
        packed.reshape(-1, width, self.fold)[...] = packed.reshape(-1, self.fold, width).swapaxes(1, 2).copy()

    def unpack(self, packed: Array, shape: Shape) -> Array:
        rows = packed.reshape(-1, packed.shape[-1], self.fold).swapaxes(1, 2)
        return self.inner.unpack(rows.reshape(packed.shape), shape)
