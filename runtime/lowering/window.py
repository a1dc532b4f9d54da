"""The geometry that convolutions, deconvolutions and pooling share."""

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import Any

import numpy as np

from ..graph import Array, Shape
from ..records import NamedTuple


def spatial(values: Shape, neutral: int = 1) -> Shape:
    """Extend values for one to three spatial axes to a chain's three: rows, depth and width."""
    if len(values) == 2:
        return values[0], neutral, values[1]
    return values if len(values) == 3 else (values[0], neutral, neutral)


class Window(NamedTuple):
    """A sliding window, by spatial axis. `pads` are those before the input, or what a deconvolution crops there."""

    kernel: Shape
    strides: Shape
    dilations: Shape
    pads: Shape
    transposed: bool = False

    def for_chain(self) -> "Window":
        kernel, strides, dilations, pads, transposed = self
        return Window(spatial(kernel), spatial(strides), spatial(dilations), spatial(pads, 0), transposed)

    def overlap(self) -> int:
        """Return how many input rows two neighbouring bands both read."""
        span = (self.kernel[0] - 1) * self.dilations[0]
        return span // self.strides[0] if self.transposed else max(0, span + 1 - self.strides[0])

    def positions(self, x: Shape, y: Shape) -> int:
        """Return how often each weight is used, from an input of shape `x` to an output of shape `y`."""
        if not self.transposed:
            return y[0] * prod(y[2:])
        # A phase multiplies the zeros around its input too, which under a large kernel are nearly all of it.
        return y[0] * max(prod(x[2:]), prod(y[2:]) // prod(self.strides))

    def weight_axes(self, weights: Shape, groups: int) -> tuple[Shape, Shape]:
        """Return how to reshape and transpose weights, so that their axes run over groups, taps, inputs and outputs."""
        view = (groups, weights[0] // groups, weights[1], prod(self.kernel))
        return view, (0, 3, 1, 2) if self.transposed else (0, 3, 2, 1)

    def taps(self, count: Shape) -> Iterator[tuple[Any, Any]]:
        """Yield each position in the kernel, with the index of what it meets in `count` steps over a padded array."""
        for position in product(*map(range, self.kernel)):
            axes = zip(position, self.dilations, self.strides, count, strict=True)
            yield position, (..., *[slice(k * d, k * d + (n - 1) * s + 1, s) for k, d, s, n in axes])

    def tap_offsets(self, strides: Shape) -> Array:
        """Return how far each tap lies from the first, in an image with these strides. They are in row-major order."""
        offsets = np.zeros((), np.int64)
        for taps, dilation, stride in zip(self.kernel, self.dilations, strides, strict=True):
            offsets = np.add.outer(offsets, np.arange(taps, dtype=np.int64) * (dilation * stride))
        return offsets.ravel()

    def spans(self, count: Shape) -> list[int]:
        """Return how far `count` windows reach along each axis."""
        axes = zip(self.kernel, self.dilations, self.strides, count, strict=True)
        return [(n - 1) * s + (k - 1) * d + 1 for k, d, s, n in axes]

    def padded(self, x: Array, count: Shape, fill: Any = 0) -> Array:
        """Return `x` with the borders that `count` windows need."""
        ends = zip(self.pads, self.spans(count), x.shape[2:], strict=True)
        widths = [(0, 0), (0, 0), *[(pad, max(0, span - pad - size)) for pad, span, size in ends]]
        return np.pad(x, widths, constant_values=fill)
