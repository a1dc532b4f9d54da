"""Conv and ConvTranspose."""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any, ClassVar

import numpy as np

from .. import costs
from ..errors import InputError, ModelError, show_shape
from ..graph import Array, Node, Shape
from ..lowering.conv import convolve, fits_kernel
from ..lowering.elementwise import apply
from ..lowering.functions import Activation
from ..lowering.window import Window
from ..steps.builder import Builder
from ..steps.tensor import Tensor
from .base import Operator, Type
from .checks import checked_shape
from .window import Windowed


class Conv(Windowed):
    names: ClassVar[tuple[str, ...]] = ("Conv",)
    stable_since = 13
    attributes = {**Windowed.attributes, "group": 1}
    arity = (2, 3)
    weight_inputs = (1,)
    takes_deferred = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.groups: int = self.attrs["group"]
        if type(self.groups) is not int or self.groups < 1:
            raise ModelError(f"group must be 1 or more, but is {self.groups!r:.40}")

    def channels(self, weights: Shape) -> tuple[int, int]:
        """Return the input and the output channels of weights of this shape."""
        return weights[1] * self.groups, weights[0]

    def place(self, shape: Shape, kernel: Shape) -> tuple[Window, Shape]:
        """Return the window on an input of this shape, and the output's spatial size."""
        return self.slide(shape, kernel)[:2]

    def geometry(self, x: Shape, weights: Shape, bias: Shape | None) -> tuple[Window, Shape]:
        """Check the shapes, and return the window and the output's shape."""
        if len(weights) != len(x) or len(x) < 3:
            raise InputError(f"input of shape {show_shape(x)} does not fit weights of shape {show_shape(weights)}")
        if weights[0] % self.groups:
            raise InputError(f"weights of shape {show_shape(weights)} do not split into {self.groups} groups")
        in_channels, out_channels = self.channels(weights)
        if x[1] != in_channels:
            raise InputError(
                f"input has {x[1]} channels, but its weights expect {in_channels} (input shape {show_shape(x)})"
            )
        if bias is not None and bias != (out_channels,):
            raise InputError(f"bias has shape {show_shape(bias)}, but there are {out_channels} output channels")
        window, size = self.place(x, weights[2:])
        return window, (x[0], out_channels, *size)

    def infer(self, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Type:
        self.check_types(x, weights, bias)
        return x.dtype, self.geometry(x.shape, weights.shape, bias.shape if bias else None)[1]

    @staticmethod
    def check_types(x: Tensor, *others: Tensor | None) -> None:
        for other in others:
            if other is not None and (other.dtype != x.dtype or x.dtype.kind != "f"):
                raise InputError(f"input and weights must be floats of one type, but are {x.dtype} and {other.dtype}")

    def cost(self, x: Tensor, weights: Tensor, *others: Tensor | None) -> float:
        window, shape = self.geometry(x.shape, weights.shape, None)
        products = window.positions(x.shape, shape) * weights.size
        return 2 * costs.NUMPY_CALL * prod(window.kernel) + costs.NUMPY_ELEMENT * products

    def evaluate(self, x: Array, weights: Array, bias: "Array | None" = None) -> Array:
        window, shape = self.geometry(x.shape, weights.shape, None)
        y = self.products(x, weights, window, shape)
        return y if bias is None else y + bias.reshape(-1, *[1] * (x.ndim - 2))

    def products(self, x: Array, weights: Array, window: Window, shape: Shape) -> Array:
        x, weights = self.grouped(window.padded(x, shape[2:]), 1), self.grouped(weights, 0)
        y = np.zeros(shape, x.dtype)
        for position, index in window.taps(shape[2:]):
            y += np.einsum("ngc...,gmc->ngm...", x[index], weights[(..., *position)]).reshape(shape)
        return y

    def grouped(self, array: Array, axis: int) -> Array:
        shape = array.shape
        return array.reshape(*shape[:axis], self.groups, shape[axis] // self.groups, *shape[axis + 1 :])

    def plan(self, builder: Builder, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        self.check_types(x, weights, bias)
        window, shape = self.geometry(x.shape, weights.shape, bias.shape if bias else None)
        if not fits_kernel(x, window, shape):
            return self.plan_numpy(builder, x, weights, bias)[0]
        if max(window.dilations) > 1 and self.groups == 1 and not window.transposed:
            from ..lowering import dilated

            if dilated.is_sparse(window, x.shape, weights, shape):
                return dilated.by_taps(builder, window, x, weights, bias and builder.dense(bias), shape)
        if window.transposed and self.groups == 1:
            from ..lowering.deconv import by_sub_pixels

            bias = bias and builder.dense(bias)
            if (y := by_sub_pixels(builder, window, x, weights, bias, shape)) is not None:
                return y
        return convolve(builder, window, self.groups, x, weights, bias, shape)


class ConvTranspose(Conv):
    names = ("ConvTranspose",)
    stable_since = 13
    attributes = {**Conv.attributes, "output_padding": (), "output_shape": ()}

    def channels(self, weights: Shape) -> tuple[int, int]:
        return weights[0], weights[1] * self.groups

    def place(self, shape: Shape, kernel: Shape) -> tuple[Window, Shape]:
        count = len(kernel)
        strides, dilations, pads = self.steps(shape, kernel)
        extra = self.per_axis("output_padding", count, 0)
        wanted: Shape = self.attrs["output_shape"]
        if len(wanted) not in (0, count, count + 2):
            raise InputError(f"output_shape has {len(wanted)} values, but the input's rank calls for {count}")
        window, before, sizes = Window(kernel, strides, dilations, pads[:count], True), [], []
        for axis, whole in enumerate(window.spans(shape[2:])):
            whole += extra[axis]
            if wanted or self.auto_pad.startswith("SAME"):
                sizes.append(wanted[axis - count] if wanted else shape[2 + axis] * strides[axis])
                cropped = max(0, whole - sizes[-1])
                before.append(cropped // 2 if self.auto_pad == "SAME_UPPER" else (cropped + 1) // 2)
            else:
                sizes.append(whole - pads[axis] - pads[count + axis])
                before.append(pads[axis])
        if any(size < min(1, length) for size, length in zip(sizes, shape[2:], strict=True)):
            raise InputError(f"input of shape {show_shape(shape)} leaves an output of size {show_shape(sizes)}")
        # One pixel has no stride. Taking the kernel's span for it spares the products with the border.
        axes = zip(strides, window.spans((1,) * count), shape[2:], sizes, before, strict=True)
        strides = tuple([span if n == 1 and size + pad <= span else stride for stride, span, n, size, pad in axes])
        return Window(kernel, strides, dilations, tuple(before), True), checked_shape(sizes)

    def products(self, x: Array, weights: Array, window: Window, shape: Shape) -> Array:
        kept: Any = [slice(pad, pad + size) for pad, size in zip(window.pads, shape[2:], strict=True)]
        sizes = [max(span, part.stop) for span, part in zip(window.spans(x.shape[2:]), kept, strict=True)]
        y = np.zeros((*shape[:2], *sizes), x.dtype)
        for position, index in window.taps(x.shape[2:]) if x.size else ():
            terms = np.einsum("ngc...,gcm->ngm...", self.grouped(x, 1), self.grouped(weights, 0)[(..., *position)])
            y[index] += terms.reshape(*shape[:2], *x.shape[2:])
        return y[(..., *kept)]


class FusedConv(Operator):
    """A convolution with the activations in its attribute `then` fused after it. A subclass gives `convolve`."""

    attributes: ClassVar[Mapping[str, Any]] = {**ConvTranspose.attributes, "then": ()}
    takes_deferred = True
    convolve: Callable[..., Tensor]

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        kind = ConvTranspose if node.op.endswith("Transpose") else Conv
        attrs = {name: value for name, value in node.attrs.items() if name in ConvTranspose.attributes}
        self.plain = kind(Node(kind.__name__, node.inputs[:2], node.outputs, attrs, node.name))

    def plan(self, builder: Builder, *inputs: Tensor | None) -> Tensor:
        y = self.convolve(builder, *inputs)
        for function in self.attrs["then"]:
            y = apply(builder, y, Activation(*function))
        return y


class FloatConv(FusedConv):
    names = ("weebill.Conv", "weebill.ConvTranspose")
    arity = Conv.arity
    weight_inputs = Conv.weight_inputs

    def convolve(self, builder: Builder, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        return self.plain.plan(builder, x, weights, bias)
