"""Conv and ConvTranspose."""

from math import prod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .._kernels.window import Channelwise, Dense, Planar, Spread
from .._kernels.winograd import Winograd
from .._kernels.winograd_1d import Winograd1d
from ..builder import Builder
from ..errors import InputError, ModelError, show_shape
from ..graph import Array, Node, Shape
from ..panels import Panels
from ..tensor import Tensor
from . import winograd_1d
from .arguments import checked_shape
from .base import Type
from .chain import PASS_COST, Stage, is_image
from .chaining import chain_to_extend
from .conv_weights import Folded, Phased, Transformed, choose_panels
from .window import Window, Windowed

WEIGHTED, SUM, MAX = range(3)
"""How a channelwise stage reduces its window."""
MOST_PHASES = 4096


class DenseSpec(NamedTuple):
    window: Window
    groups: int
    width: int
    fold: int
    weight_bytes: int
    addend: tuple[int, int] = (0, 0)


class WinogradSpec(NamedTuple):
    window: Window
    width: int
    fold: int
    weight_bytes: int
    edges: Shape = ()


class ChannelwiseSpec(NamedTuple):
    window: Window
    reduction: int


class Form(NamedTuple):
    """How a convolution runs, as far as the size of its input does not matter."""

    kind: Any
    spec: Any
    packed: Tensor
    weight_bytes: int
    overlap: int
    flop_cost: float


class Conv(Windowed):
    names: ClassVar[tuple[str, ...]] = ("Conv",)
    attributes = {**Windowed.attributes, "group": 1}
    arity = (2, 3)
    packs = (1,)
    takes_pending = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._last: tuple[Any, Form] | None = None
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
        pixels = x.shape[0] * prod((x.shape if window.transposed else shape)[2:])
        return 1e4 * prod(window.kernel) + pixels * weights.size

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
        self._check_types(x, weights, bias)
        window, shape = self.geometry(x.shape, weights.shape, bias.shape if bias else None)
        if not is_image(x) or 0 in shape or (window.transposed and prod(window.strides) > MOST_PHASES):
            return self.plan_numpy(builder, x, weights, bias)
        bias = bias and builder.dense(bias)
        flops = 2.0 * shape[0] * prod((x.shape if window.transposed else shape)[2:]) * weights.size
        if window.transposed and self._makes_blocks(window, x.shape, shape):
            if x.pending is None and x.weights is None and x.is_dense() and x.size >= 64 * x.shape[0] * x.shape[1]:
                return self._planar(builder, window, shape, x, weights, bias)
            if 2 * shape[1] <= builder.isa.lanes:
                return self._all_phases(builder, window, shape, flops, x, weights, bias)
        kind, spec, packed, weight_bytes, overlap, flop_cost = self._form(builder, window, weights, shape)
        cost = flops * flop_cost + PASS_COST * prod(shape) + weight_bytes / 40
        chain = chain_to_extend(builder, x, overlap, weight_bytes, shape[2], cost)
        if kind is Winograd:
            spec = spec._replace(edges=chain.upsampled_channels(builder.isa.lanes, window.pads == (1, 1)))
        stage = Stage(kind, spec, packed, bias, None) if kind is Dense else Stage(kind, spec, packed, bias)
        chain.extend(self.node, stage, shape, cost, flops)
        return chain.tensor(shape)

    def _form(self, builder: Builder, window: Window, weights: Tensor, shape: Shape) -> Form:
        """The last one is kept, because constant weights mostly take the same form at the next size."""
        winograd = self.suits_winograd(window, weights, shape)
        key, last = (weights.weights, builder.isa.lanes, window, winograd), self._last
        if last is not None and last[0] == key:
            return last[1]
        depthwise = self.groups == weights.shape[0] == shape[1] > 1 == weights.shape[1]
        form = (self._depthwise if depthwise else self._winograd if winograd else self._dense)(builder, window, weights)
        if weights.weights is not None:
            self._last = key, form
        return form

    def _packed(self, builder: Builder, window: Window, weights: Tensor, panels: Panels, fold: int = 1) -> Tensor:
        layout = Phased(panels, *window[:3]) if window.transposed else panels
        return builder.packed(weights, Folded(layout, fold) if fold > 1 else layout)

    def _depthwise(self, builder: Builder, window: Window, weights: Tensor) -> Form:
        channels, taps, lanes = self.groups, prod(window.kernel), builder.isa.lanes
        panels = Panels(channels + -channels % lanes, taps, channels, (channels, taps), (1, 0))
        packed = self._packed(builder, window, weights, panels)
        spec = ChannelwiseSpec(window.for_chain(), WEIGHTED)
        return Form(Channelwise, spec, packed, 0, window.overlap(), 1 / (3 * lanes))

    def _dense(self, builder: Builder, window: Window, weights: Tensor) -> Form:
        taken, given = self.channels(weights.shape)
        depth, columns, taps = taken // self.groups, given // self.groups, prod(window.kernel)
        view = (self.groups, weights.shape[0] // self.groups, weights.shape[1], taps)
        width, fold = choose_panels(builder.isa.lanes, columns, depth)
        panels = Panels(width, taps * depth, columns, view, (0, 3, 1, 2) if window.transposed else (0, 3, 2, 1))
        packed = self._packed(builder, window, weights, panels, fold)
        spec = DenseSpec(window.for_chain(), self.groups, width, fold, packed.buffer.nbytes)
        return Form(Dense, spec, packed, spec.weight_bytes, window.overlap(), 1 / (7 * min(builder.isa.lanes, given)))

    def _makes_blocks(self, window: Window, x: Shape, y: Shape) -> bool:
        """Whether a deconvolution turns each pixel into a block of its own."""
        blocks = window.kernel == window.strides and max(window.dilations) == 1 and not any(window.pads)
        return blocks and self.groups == 1 and tuple(window.spans(x[2:])) == y[2:]

    def _planar(
        self, builder: Builder, window: Window, shape: Shape, x: Tensor, weights: Tensor, bias: Tensor | None
    ) -> Tensor:
        """An input in ONNX's layout stays in it."""
        taken, rows, ones = x.shape[1], prod(weights.shape[1:]), (1,) * (5 - x.ndim)
        packed = builder.packed(weights, Panels(taken, rows, taken, (taken, rows), (1, 0)))
        kernel = builder.descriptor(Planar, shape[0], taken, shape[1], ones + x.shape[2:], ones + window.kernel)
        y = builder.new(x.dtype, shape)
        builder.step(kernel, y, x, packed, bias)
        return y

    def _all_phases(
        self,
        builder: Builder,
        window: Window,
        shape: Shape,
        flops: float,
        x: Tensor,
        weights: Tensor,
        bias: Tensor | None,
    ) -> Tensor:
        """One pointwise product for all the phases, where one would leave lanes empty. Its results are spread out."""
        taken, given, taps = x.shape[1], shape[1], prod(window.kernel)
        width, fold = choose_panels(builder.isa.lanes, taps * given, taken)
        ones = (1, 1, 1)
        pointwise = Window(ones, ones, ones, (0, 0, 0))
        panels = Panels(width, taken, taps * given, (taken, given, taps), (0, 2, 1))
        packed = self._packed(builder, pointwise, weights, panels, fold)
        stage = Stage(Dense, DenseSpec(pointwise, 1, width, fold, packed.buffer.nbytes), packed, None, None)
        chain = chain_to_extend(builder, x)
        chain.extend(self.node, stage, (shape[0], taps * given, *x.shape[2:]), flops / (7 * min(width, 16)), flops)
        chain.extend(None, Stage(Spread, ChannelwiseSpec(window.for_chain(), SUM), bias), shape, prod(shape) / 2, 0)
        return chain.tensor(shape)

    def suits_winograd(self, window: Window, weights: Tensor, shape: Shape) -> bool:
        """It must have enough channels to pay for its transforms, and enough tiles for its larger weights."""
        if window.transposed or self.groups > 1 or weights.weights is None:
            return False
        if window[:3] != ((3, 3), (1, 1), (1, 1)):
            return window.strides == (1,) and winograd_1d.suits(weights.shape, window.dilations[0], shape[2])
        tiles = -(-shape[2] // 4) * -(-shape[3] // 4)
        return weights.shape[1] >= 16 and shape[1] >= 8 and tiles >= 12 and 8 * tiles <= shape[2] * shape[3]

    def _winograd(self, builder: Builder, window: Window, weights: Tensor) -> Form:
        if len(window.kernel) == 1:
            line, packed = winograd_1d.prepare(builder, window, weights)
            return Form(Winograd1d, line, packed, line.weight_bytes, window.overlap(), 1 / (12 * builder.isa.lanes))
        width, fold = choose_panels(builder.isa.lanes, *weights.shape[:2])
        packed = builder.packed(weights, Folded(Transformed(width), fold) if fold > 1 else Transformed(width))
        spec = WinogradSpec(window.for_chain(), width, fold, packed.buffer.nbytes)
        return Form(Winograd, spec, packed, spec.weight_bytes, 5, 1 / (18 * builder.isa.lanes))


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
        if min(sizes) < 1 or 0 in shape[2:]:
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
