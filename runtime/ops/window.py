"""The geometry that convolutions, deconvolutions and pooling share."""

from collections.abc import Iterator, Mapping
from itertools import product
from math import prod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..errors import InputError, ModelError, show_shape
from ..graph import Array, Node, Shape
from ..lowering.chain import spatial
from .base import Operator
from .checks import checked_shape, choice

LARGEST = 1 << 28
"""Of a stride, a dilation, a pad or a window's span, so that the kernels can index with them on 32 bits."""


class Window(NamedTuple):
    """For each spatial axis. `pads` are those before the input, or what a deconvolution crops from its start."""

    kernel: Shape
    strides: Shape
    dilations: Shape
    pads: Shape
    transposed: bool = False

    def for_chain(self) -> "Window":
        kernel, strides, dilations, pads, transposed = self
        return Window(spatial(kernel), spatial(strides), spatial(dilations), spatial(pads, 0), transposed)

    def overlap(self) -> int:
        """How many input rows two neighbouring bands both read."""
        span = (self.kernel[0] - 1) * self.dilations[0]
        return span // self.strides[0] if self.transposed else max(0, span + 1 - self.strides[0])

    def positions(self, x: Shape, y: Shape) -> int:
        """How often each weight is used, from an input of shape `x` to an output of shape `y`."""
        return y[0] * prod((x if self.transposed else y)[2:])

    def weight_axes(self, weights: Shape, groups: int) -> tuple[Shape, Shape]:
        """How to reshape and transpose weights, so that their axes run over groups, taps, inputs and outputs."""
        view = (groups, weights[0] // groups, weights[1], prod(self.kernel))
        return view, (0, 3, 1, 2) if self.transposed else (0, 3, 2, 1)

    def taps(self, count: Shape) -> Iterator[tuple[Any, Any]]:
        """Each position in the kernel, with the index of what it meets in `count` steps over a padded array."""
        for position in product(*map(range, self.kernel)):
            axes = zip(position, self.dilations, self.strides, count, strict=True)
            yield position, (..., *[slice(k * d, k * d + (n - 1) * s + 1, s) for k, d, s, n in axes])

    def spans(self, count: Shape) -> list[int]:
        """How far `count` windows reach along each axis."""
        axes = zip(self.kernel, self.dilations, self.strides, count, strict=True)
        return [(n - 1) * s + (k - 1) * d + 1 for k, d, s, n in axes]

    def padded(self, x: Array, count: Shape, fill: Any = 0) -> Array:
        """`x` with the borders that `count` windows need."""
        ends = zip(self.pads, self.spans(count), x.shape[2:], strict=True)
        widths = [(0, 0), (0, 0), *[(pad, max(0, span - pad - size)) for pad, span, size in ends]]
        return np.pad(x, widths, constant_values=fill)


class Windowed(Operator):
    """An operator with ONNX's window attributes."""

    attributes: ClassVar[Mapping[str, Any]] = {
        "auto_pad": "NOTSET",
        "dilations": (),
        "kernel_shape": (),
        "pads": (),
        "strides": (),
    }

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.auto_pad = choice(self.attrs, "auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "") or "NOTSET"
        for name in "dilations", "kernel_shape", "pads", "strides", "output_padding", "output_shape":
            values, least = self.attrs.get(name, ()), int(name in ("dilations", "kernel_shape", "strides"))
            if type(values) is not tuple or not all(type(n) is int and least <= n <= LARGEST for n in values):
                raise ModelError(f"{name} must be a list of integers from {least} to {LARGEST}, but is {values!r:.80}")

    def per_axis(self, name: str, count: int, default: int) -> Shape:
        values: Shape = self.attrs[name] or (default,) * count
        if len(values) != count:
            raise InputError(f"{name} has {len(values)} values, but the input's rank calls for {count}")
        return values

    def steps(self, shape: Shape, kernel: Shape) -> tuple[Shape, Shape, Shape]:
        """The strides, dilations and pads for an input of this shape."""
        count = len(shape) - 2
        if count < 1 or len(kernel) != count:
            raise InputError(f"a kernel of {len(kernel)} dimensions does not fit an input of shape {show_shape(shape)}")
        if 0 in kernel or (self.attrs["kernel_shape"] or kernel) != kernel:
            raise InputError(f"kernel_shape is {self.attrs['kernel_shape']}, but the weights' is {kernel}")
        dilations = self.per_axis("dilations", count, 1)
        if max(kernel) * max(dilations) > 2 * LARGEST:
            raise InputError(f"a kernel of {show_shape(kernel)} with dilations {dilations} is too large")
        pads = self.per_axis("pads", 2 * count, 0) if self.auto_pad == "NOTSET" else (0,) * 2 * count
        return self.per_axis("strides", count, 1), dilations, pads

    def slide(
        self, shape: Shape, kernel: Shape, ceil: bool = False, overhang: bool = False
    ) -> tuple[Window, Shape, Shape]:
        """The window of a convolution or a pool, the output's spatial size, and the pads after the input.

        With `overhang`, an input that is shorter than the window by less than a stride gives one output.
        """
        strides, dilations, pads = self.steps(shape, kernel)
        before, after, sizes = [*pads[: len(kernel)]], [*pads[len(kernel) :]], []
        for axis, size in enumerate(shape[2:]):
            stride, span = strides[axis], (kernel[axis] - 1) * dilations[axis] + 1
            if self.auto_pad[0] == "S":
                total = max(0, (size - 1) // stride * stride + span - size)
                before[axis] = (total + (self.auto_pad == "SAME_LOWER")) // 2
                after[axis] = total - before[axis]
            room = size + before[axis] + after[axis] - span
            count = room // stride + 1
            # Rounding up adds a window only if it starts before the input ends.
            if (ceil or (overhang and room < 0)) and room % stride and count * stride < size + before[axis]:
                count += 1
            elif ceil and count > 1 and (count - 1) * stride >= size + before[axis]:
                count -= 1
            if count < 1:
                raise InputError(
                    f"input of shape {show_shape(shape)} is too small for a kernel of {show_shape(kernel)}"
                    + (f" with dilations {show_shape(dilations)}" if max(dilations) > 1 else "")
                )
            sizes.append(count)
        return Window(kernel, strides, dilations, tuple(before)), checked_shape(sizes), tuple(after)
