"""Conv and ConvTranspose."""

from math import prod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..errors import InputError, ModelError, show_shape
from ..graph import Array, Node, Shape
from ..lowering import conv as forms
from ..lowering.chain import is_image
from ..lowering.elementwise import apply
from ..steps.builder import Builder
from ..steps.tensor import Tensor
from .base import REQUIRED, Operator, Type
from .checks import checked_shape
from .window import Window, Windowed

MOST_PHASES = 4096


def fits_kernel(x: Tensor, window: Window, shape: Shape) -> bool:
    return is_image(x) and 0 not in shape and not (window.transposed and prod(window.strides) > MOST_PHASES)


class Planned(NamedTuple):
    """A convolution's last plan. With the same things `given`, the next mostly differs only in its sizes."""

    given: tuple[Any, ...]
    axes: list[tuple[int, int, int]]
    """Each spatial axis with its margin and stride: the output's size is (the input's + margin) // stride."""
    window: Window
    winograd: bool
    form: forms.ConvMethod
    pixel_flops: float


class Conv(Windowed):
    names: ClassVar[tuple[str, ...]] = ("Conv",)
    attributes = {**Windowed.attributes, "group": 1}
    arity = (2, 3)
    weight_inputs = (1,)
    takes_deferred = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._last: Planned | None = None
        self.groups: int = self.attrs["group"]
        if type(self.groups) is not int or self.groups < 1:
            raise ModelError(f"group must be 1 or more, but is {self.groups!r:.40}")

    def channels(self, weights: Shape) -> tuple[int, int]:
        """How many the weights take and give."""
        return weights[1] * self.groups, weights[0]

    def place(self, shape: Shape, kernel: Shape) -> tuple[Window, Shape]:
        return self.slide(shape, kernel)[:2]

    def geometry(self, x: Shape, weights: Shape, bias: Shape | None) -> tuple[Window, Shape]:
        """Check the shapes, and return the window and the output's shape."""
        if len(weights) != len(x) or len(x) < 3:
            raise InputError(f"input of shape {show_shape(x)} does not fit weights of shape {show_shape(weights)}")
        if weights[0] % self.groups:
            raise InputError(f"weights of shape {show_shape(weights)} do not split into {self.groups} groups")
        taken, given = self.channels(weights)
        if x[1] != taken:
            raise InputError(f"input has {x[1]} channels, but its weights expect {taken} (input shape {show_shape(x)})")
        if bias is not None and bias != (given,):
            raise InputError(f"bias has shape {show_shape(bias)}, but there are {given} output channels")
        window, size = self.place(x, weights[2:])
        return window, (x[0], given, *size)

    def infer(self, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Type:
        self._check_types(x, weights, bias)
        return x.dtype, self.geometry(x.shape, weights.shape, bias.shape if bias else None)[1]

    @staticmethod
    def _check_types(x: Tensor, *others: Tensor | None) -> None:
        for other in others:
            if other is not None and (other.dtype != x.dtype or x.dtype.kind != "f"):
                raise InputError(f"input and weights must be floats of one type, but are {x.dtype} and {other.dtype}")

    def cost(self, x: Tensor, weights: Tensor, *others: Tensor | None) -> float:
        window, shape = self.geometry(x.shape, weights.shape, None)
        return 1e4 * prod(window.kernel) + window.positions(x.shape, shape) * weights.size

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

    def plan(self, builder: Builder, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor | list[Tensor]:
        given, last = (x.dtype, len(x.shape), x.shape[1:2], weights, bias, builder.isa), self._last
        if last is not None and last.given == given and 0 not in x.shape:
            sizes = [(x.shape[axis] + margin) // stride for axis, margin, stride in last.axes]
            shape, pixels = (x.shape[0], weights.shape[0], *sizes), x.shape[0] * prod(sizes)
            fits = min(sizes) > 0 and pixels < 1 << 30
            if fits and last.winograd == self.suits_winograd(last.window, weights, shape):
                return last.form.add(builder, x, bias, shape, pixels * last.pixel_flops)

        self._check_types(x, weights, bias)
        window, shape = self.geometry(x.shape, weights.shape, bias.shape if bias else None)
        if not fits_kernel(x, window, shape):
            return self.plan_numpy(builder, x, weights, bias)
        dense = bias and builder.dense(bias)
        if window.transposed and self.groups == 1 and (y := forms.in_blocks(builder, window, x, weights, dense, shape)):
            return y
        winograd, pixel_flops = self.suits_winograd(window, weights, shape), 2.0 * weights.size
        form = (
            forms.winograd(builder, window, weights)
            if winograd
            else forms.direct(builder, window, weights, self.groups)
        )
        constant = weights.weights is not None and (bias is None or (dense is bias and bias.value is not None))
        if constant and not window.transposed and self.auto_pad[0] != "S":
            self._last = Planned(given, self._margins(x.shape, window), window, winograd, form, pixel_flops)
        return form.add(builder, x, dense, shape, window.positions(x.shape, shape) * pixel_flops)

    def _margins(self, shape: Shape, window: Window) -> list[tuple[int, int, int]]:
        count, pads = len(window.kernel), self.steps(shape, window.kernel)[2]
        axes = enumerate(zip(window.spans((1,) * count), window.strides, strict=True))
        return [(2 + axis, pads[axis] + pads[count + axis] - span + stride, stride) for axis, (span, stride) in axes]

    def suits_winograd(self, window: Window, weights: Tensor, shape: Shape) -> bool:
        if window.transposed or self.groups > 1 or weights.weights is None or window.kernel[0] < 3:
            return False
        return forms.suits_winograd(window, weights.shape, shape)


class ConvTranspose(Conv):
    names = ("ConvTranspose",)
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
            if wanted or self.auto_pad[0] == "S":
                sizes.append(wanted[axis - count] if wanted else shape[2 + axis] * strides[axis])
                before.append((max(0, whole - sizes[-1]) + (self.auto_pad != "SAME_UPPER")) // 2)
            else:
                sizes.append(whole - pads[axis] - pads[count + axis])
                before.append(pads[axis])
        if 0 in shape[2:]:
            raise InputError(f"input of shape {show_shape(shape)} has no pixels")
        if min(sizes) < 1:
            raise InputError(f"input of shape {show_shape(shape)} leaves an output of size {show_shape(sizes)}")
        # One pixel has no stride. Taking the kernel's span for it spares the products with the border.
        axes = zip(strides, window.spans((1,) * count), shape[2:], sizes, before, strict=True)
        strides = tuple([span if n == 1 and size + pad <= span else stride for stride, span, n, size, pad in axes])
        return Window(kernel, strides, dilations, tuple(before), True), checked_shape(sizes)

    def products(self, x: Array, weights: Array, window: Window, shape: Shape) -> Array:
        kept: Any = [slice(pad, pad + size) for pad, size in zip(window.pads, shape[2:], strict=True)]
        sizes = [max(span, part.stop) for span, part in zip(window.spans(x.shape[2:]), kept, strict=True)]
        y = np.zeros((*shape[:2], *sizes), x.dtype)
        for position, index in window.taps(x.shape[2:]):
            terms = np.einsum("ngc...,gcm->ngm...", self.grouped(x, 1), self.grouped(weights, 0)[(..., *position)])
            y[index] += terms.reshape(*shape[:2], *x.shape[2:])
        return y[(..., *kept)]


class ConvThen(Operator):
    """A convolution with float32 weights, and `then` some functions of each element."""

    names = ("weebill.Conv", "weebill.ConvTranspose")
    attributes = {**ConvTranspose.attributes, "then": REQUIRED}
    arity = Conv.arity
    weight_inputs = Conv.weight_inputs
    takes_deferred = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        kind = ConvTranspose if node.op.endswith("Transpose") else Conv
        attrs = {name: value for name, value in node.attrs.items() if name != "then"}
        self.plain = kind(Node(kind.__name__, node.inputs, node.outputs, attrs, node.name))

    def plan(self, builder: Builder, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        y = self.plain.plan(builder, x, weights, bias)
        y = y[0] if isinstance(y, list) else y
        for function in self.attrs["then"]:
            y = apply(builder, y, function)
        return y
