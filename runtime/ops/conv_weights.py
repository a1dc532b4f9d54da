"""The layouts of convolution weights that are more than panels."""

from itertools import product
from typing import NamedTuple

import numpy as np

from ..graph import Array, DType, Shape
from ..lowering.layouts import Panels, panel_width


def choose_panels(lanes: int, columns: int, depth: int) -> tuple[int, int]:
    """The width of the panels, and their fold, for a matrix whose rows come in runs of `depth`."""
    # With four lanes, spreading a pair over a vector costs more than a fold of 2 saves.
    for fold, width in [(4, 1)] if lanes == 4 else [(4, lanes // 4), (2, lanes // 2), (2, 3 * lanes // 2)]:
        if depth % fold == 0 and width - lanes // 2 < columns <= width:
            return width, fold
    return panel_width(lanes, columns), 1


class Folded(NamedTuple):
    """Another layout of panels, with each `fold` rows interleaved: simd/gemm.h says why."""

    inner: "Panels | Phased | Transformed"
    fold: int

    def packed_type(self, shape: Shape) -> tuple[DType, Shape]:
        return self.inner.packed_type(shape)

    def pack(self, source: Array, packed: Array) -> None:
        self.inner.pack(source, packed)
        width = packed.shape[-1]
        packed.reshape(-1, width, self.fold)[...] = packed.reshape(-1, self.fold, width).swapaxes(1, 2).copy()


class Phased(NamedTuple):
    """A deconvolution's weights: panels, with the taps of each phase together."""

    panels: Panels
    kernel: Shape
    strides: Shape
    dilations: Shape

    def _order(self) -> list[int]:
        axes = zip(self.kernel, self.dilations, self.strides, strict=True)
        phases = list(product(*[[k * dilation % stride for k in range(size)] for size, dilation, stride in axes]))
        return sorted(range(len(phases)), key=phases.__getitem__)

    def packed_type(self, shape: Shape) -> tuple[DType, Shape]:
        return self.panels.packed_type(shape)

    def pack(self, source: Array, packed: Array) -> None:
        self.panels.pack(source.reshape(self.panels.view).take(self._order(), -1), packed)

    def unpack(self, packed: Array, shape: Shape) -> Array:
        return self.panels.unpack(packed, self.panels.view).take(np.argsort(self._order()), -1).reshape(shape)


class Transformed(NamedTuple):
    """3x3 weights at the 36 points of Winograd's F(4x4, 3x3), as one matrix of 36 * channels rows."""

    width: int

    def packed_type(self, shape: Shape) -> tuple[DType, Shape]:
        return np.dtype(np.float32), (-(-shape[0] // self.width), 6, 6, shape[1], self.width)

    def pack(self, source: Array, packed: Array) -> None:
        taps = np.zeros((3, 3, source.shape[1], self.width), np.float32)
        half = np.empty((6, *taps.shape[1:]), np.float32)
        for panel, target in enumerate(packed):
            part = source[panel * self.width : (panel + 1) * self.width]
            taps[..., : len(part)], taps[..., len(part) :] = part.transpose(2, 3, 1, 0), 0
            _spread(taps, half)
            _spread(half.swapaxes(0, 1), target.swapaxes(0, 1))


def _spread(taps: Array, points: Array) -> None:
    """From three taps to six points, along the first axis."""
    a, b, c = taps
    with np.errstate(all="ignore"):
        near, far = (a + c) / -6, a / 24 + c / 6
        points[0], points[5] = a / 4, c
        points[1], points[2] = near - b / 6, near + b / 6
        points[3], points[4] = far + b / 12, far - b / 12
