"""The geometry that convolutions, deconvolutions and pooling share."""

from collections.abc import Mapping
from typing import Any, ClassVar

from ..errors import InputError, ModelError, show_shape
from ..graph import Node, Shape
from ..lowering.window import Window
from .base import Operator
from .checks import checked_shape, choice

LARGEST = 1 << 28
"""The limit on a stride, a dilation, a pad or a window's span, so that kernels can index with them on 32 bits."""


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
            values = self.attrs.get(name, ())
            least = 1 if name in ("dilations", "kernel_shape", "strides") else 0
            if type(values) is not tuple or not all(type(n) is int and least <= n <= LARGEST for n in values):
                raise ModelError(f"{name} must be a list of integers from {least} to {LARGEST}, but is {values!r:.80}")

    def per_axis(self, name: str, count: int, default: int) -> Shape:
        values: Shape = self.attrs[name] or (default,) * count
        if len(values) != count:
            raise InputError(f"{name} has {len(values)} values, but the input's rank calls for {count}")
        return values

    def steps(self, shape: Shape, kernel: Shape) -> tuple[Shape, Shape, Shape]:
        """Return the strides, dilations and pads for an input of this shape."""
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
        """Return the window of a convolution or a pool, the output's spatial size, and the pads after the input.

        With `overhang`, an input that is shorter than the window by less than a stride gives one output.
        """
        strides, dilations, pads = self.steps(shape, kernel)
        before, after, sizes = [*pads[: len(kernel)]], [*pads[len(kernel) :]], []
        for axis, size in enumerate(shape[2:]):
            stride, span = strides[axis], (kernel[axis] - 1) * dilations[axis] + 1
            if self.auto_pad.startswith("SAME"):
                total = max(0, (size - 1) // stride * stride + span - size)
                before[axis] = (total + 1) // 2 if self.auto_pad == "SAME_LOWER" else total // 2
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
