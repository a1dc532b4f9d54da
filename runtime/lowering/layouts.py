"""How weights are prepacked for the GEMM microkernels."""

from itertools import product
from math import prod

import numpy as np

from ..graph import Array, DType, Shape
from ..records import NamedTuple
from ..steps.tensor import FLOAT, HALF, INT32


class Panels(NamedTuple):
    """Matrices of `depth` rows by `columns`, each cut into panels `width` columns wide and filled up with zeros.

    The source is reshaped to `view` and transposed by `order`; its axes then run over matrices, rows and columns.
    A plain [K, N] matrix is `Panels(width, K, N, (K, N), (0, 1))`. It packs to [matrices, panels, depth, width].
    Subnormal weights stay as they are: kernels run with the CPU's flag that reads them as zero.
    """

    width: int
    depth: int
    columns: int
    view: Shape
    order: Shape
    dtype: DType = FLOAT
    """The source's element type."""
    kr: int = 1
    """So many rows of a column lie together."""
    taps: int = 1
    """The rows are so many pieces, each of which is filled up to a multiple of `kr`."""
    phases: tuple[Shape, ...] = ()
    """A deconvolution's kernel, strides and dilations. The taps of each phase then lie together."""
    flips: bool = False
    """The top bit of each byte is flipped, which turns uint8 into int8 less 128, and int8 into uint8 plus 128."""
    halved: int = 0
    """If a vector has so many columns, it holds the first two rows of each, and then the other two."""

    def packed_type(self, shape: Shape) -> tuple[DType, Shape]:
        count, taps, rows, columns = self.sizes()
        return self.dtype, (count, -(-columns // self.width), taps * (rows + -rows % self.kr), self.width)

    def sizes(self) -> Shape:
        """Return the number of matrices, of taps, of rows in a tap, and of columns."""
        return prod(self.view) // max(1, self.depth * self.columns), self.taps, self.depth // self.taps, self.columns

    def matrices(self, source: Array) -> Array:
        """Return the source in the shape of `sizes`, as a view where that is possible."""
        source = source.reshape(self.view)
        if self.phases:
            source = source.take(phase_order(*self.phases), -1)
        return source.transpose(self.order).reshape(self.sizes())

    def pack(self, source: Array, packed: Array) -> None:
        matrices, kr = self.matrices(source), self.kr
        _, taps, rows, columns = matrices.shape
        words = packed.reshape(*packed.shape[:2], taps, -(-rows // kr), self.width, kr)
        zero = np.array(128, np.uint8).view(self.dtype) if self.flips else 0
        if columns % self.width:
            words[:, -1] = zero
        if rows % kr:
            words[:, :, :, -1] = zero
        if kr > 1 and rows % kr == 0 and matrices.strides[2] == source.itemsize == 1:
            # The rows that lie together already do so in the source, and are copied as one number.
            word = np.dtype(f"u{kr}")
            _fill(matrices.swapaxes(2, 3).view(word).swapaxes(2, 3), words.view(word)[..., 0])
        else:
            for row in range(kr):
                _fill(matrices[:, :, row::kr], words[..., row])
        if self.flips:
            packed ^= zero
        if self.halved:
            pairs = packed.view(np.uint16)
            pairs.reshape(-1, 2, self.halved)[...] = pairs.reshape(-1, self.halved, 2).swapaxes(1, 2).copy()

    def unpack(self, packed: Array, shape: Shape) -> Array:
        count, taps, rows, columns = self.sizes()
        panels, words = packed.shape[1], -(-rows // self.kr)
        if self.halved:
            packed = packed.reshape(-1, 2, self.halved, 2).swapaxes(1, 2)
        matrices = packed.reshape(count, panels, taps, words, self.width, self.kr).transpose(0, 2, 3, 5, 1, 4)
        matrices = matrices.reshape(count, taps, words * self.kr, panels * self.width)[:, :, :rows, :columns]
        source = matrices.reshape([self.view[axis] for axis in self.order]).transpose(np.argsort(self.order))
        if self.phases:
            source = source.take(np.argsort(phase_order(*self.phases)), -1)
        source = np.ascontiguousarray(source).reshape(shape)
        return (source.view(np.uint8) ^ np.uint8(128)).view(self.dtype) if self.flips else source


def _fill(matrices: Array, panels: Array) -> None:
    """Copy [matrices, taps, rows, columns] into [matrices, panels, taps, rows or more, width]."""
    (count, taps, rows, columns), width = matrices.shape, panels.shape[-1]
    whole, rest = divmod(columns, width)
    if whole:
        parts = matrices[..., : whole * width].reshape(count, taps, rows, whole, width)
        panels[:, :whole, :, :rows] = parts.transpose(0, 3, 1, 2, 4)
    if rest:
        panels[:, whole, :, :rows, :rest] = matrices[..., whole * width :]


class HalfPanels(NamedTuple):
    """Panels of float32 numbers that are all exact in float16, and are held in that type."""

    panels: Panels

    def packed_type(self, shape: Shape) -> tuple[DType, Shape]:
        return HALF, self.panels.packed_type(shape)[1]

    def pack(self, source: Array, packed: Array) -> None:
        self.panels.pack(source.astype(HALF), packed)

    def unpack(self, packed: Array, shape: Shape) -> Array:
        return self.panels.unpack(packed, shape).astype(FLOAT)


class ColumnSums(NamedTuple):
    """What the columns of int8 panels add up to. A deconvolution has a row for each tap; a phase uses its first."""

    panels: Panels

    def packed_type(self, shape: Shape) -> tuple[DType, Shape]:
        count, taps, _, columns = self.panels.sizes()
        return INT32, (count, taps if self.panels.phases else 1, columns + -columns % self.panels.width)

    def pack(self, source: Array, packed: Array) -> None:
        matrices = self.panels.matrices(source)
        sums = matrices.sum(2, INT32)
        if self.panels.flips:
            sums -= 128 * matrices.shape[2]
        phases = sorted(tap_phases(*self.panels.phases)) if self.panels.phases else [()]
        firsts = [tap for tap, phase in enumerate(phases) if tap == 0 or phase != phases[tap - 1]]
        packed[...] = 0
        packed[:, firsts, : sums.shape[2]] = np.add.reduceat(sums, firsts, 1, INT32)


def tap_phases(kernel: Shape, strides: Shape, dilations: Shape) -> list[Shape]:
    """Return, for each tap of a deconvolution, the phase of the outputs that it reaches."""
    axes = zip(kernel, strides, dilations, strict=True)
    return list(product(*[[k * dilation % stride for k in range(size)] for size, stride, dilation in axes]))


def phase_order(kernel: Shape, strides: Shape, dilations: Shape) -> list[int]:
    """Return the taps of a deconvolution, with those of each phase together."""
    phases = tap_phases(kernel, strides, dilations)
    return sorted(range(len(phases)), key=phases.__getitem__)
