"""DeformConv: a convolution that reads each tap at an offset of its own."""

from itertools import product
from math import prod
from typing import Any

import numpy as np

from ..errors import InputError, show_shape
from ..graph import Array, Shape
from ..lowering.conv import convolve
from ..lowering.elementwise import combine
from ..lowering.functions import ADD, MUL
from ..lowering.resample import LONGEST_GRID_AXIS, sample_grid
from ..lowering.window import Window
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor, channels_last, derive, known
from .base import Type
from .checks import check_input_shape
from .conv import Conv
from .shape import reshaped


class DeformConv(Conv):
    names = ("DeformConv",)
    attributes = {**Conv.attributes, "offset_group": 1}
    arity = (3, 5)
    weight_inputs = ()  # type: ignore[assignment]
    takes_deferred = False

    def infer(self, x: Tensor, weights: Tensor, offsets: Any = None, bias: Any = None, mask: Any = None) -> Type:  # type: ignore[override]
        dtype, shape = super().infer(x, weights, bias)
        sets = self.attrs["offset_group"]
        if sets < 1 or x.shape[1] % sets or 0 in x.shape[2:]:
            raise InputError(f"input of shape {show_shape(x.shape)} does not split into {sets} offset groups")
        taps = sets * prod(weights.shape[2:])
        check_input_shape("offset", offsets, (shape[0], taps * (x.ndim - 2), *shape[2:]))
        check_input_shape("mask", mask, (shape[0], taps, *shape[2:]))
        return dtype, shape

    def cost(self, x: Tensor, weights: Tensor, *others: Tensor | None) -> float:
        return 2.0 ** (x.ndim - 2) * super().cost(x, weights)

    def evaluate(self, x: Array, weights: Array, offsets: Any = None, bias: Any = None, mask: Any = None) -> Array:  # type: ignore[override]
        window, shape = self.geometry(x.shape, weights.shape, None)
        (batch, channels, *sizes), sets, places = x.shape, self.attrs["offset_group"], prod(shape[2:])
        pixels = np.ascontiguousarray(x.reshape(batch * sets, channels // sets, prod(sizes)).swapaxes(1, 2))
        offsets = offsets.reshape(batch * sets, -1, len(sizes), places)
        starts = np.indices(shape[2:]).reshape(len(sizes), places).T * window.strides - window.pads
        y = np.zeros((batch, self.groups, shape[1] // self.groups, places), x.dtype)
        for tap, (position, _) in enumerate(window.taps(shape[2:])):
            at = (starts + np.multiply(position, window.dilations)).T.astype(x.dtype) + offsets[:, tap]
            samples = _interpolated(pixels, tuple(sizes), at).swapaxes(1, 2)
            if mask is not None:
                samples *= mask.reshape(batch * sets, -1, 1, places)[:, tap]
            y += self.grouped(weights[(..., *position)], 0) @ self.grouped(samples.reshape(batch, channels, places), 1)
        return y.reshape(shape) if bias is None else y.reshape(shape) + bias.reshape(-1, *[1] * len(sizes))

    def plan(  # type: ignore[override]
        self, builder: Builder, x: Tensor, weights: Tensor, offsets: Tensor, bias: Any = None, mask: Any = None
    ) -> Tensor:
        """Sample an image in which each output has its own window, and convolve it with a stride of one window."""
        _, shape = self.infer(x, weights, offsets, bias, mask)
        is_float = all(each.dtype == FLOAT for each in (x, offsets, mask or x))
        if x.ndim != 4 or not is_float or 0 in (*shape, *x.shape) or sum(x.shape[2:]) > LONGEST_GRID_AXIS:
            return self.plan_numpy(builder, x, weights, offsets, bias, mask)[0]
        window, _ = self.geometry(x.shape, weights.shape, None)
        (batch, channels, *sizes), sets, kernel = x.shape, self.attrs["offset_group"], window.kernel
        spread = shape[2] * kernel[0], shape[3] * kernel[1]

        offsets = reshaped(builder, offsets, (batch * sets, *kernel, 2, *shape[2:])).transpose((0, 4, 1, 5, 2, 3))
        # An offset gives the row first, and a grid the column.
        offsets = offsets.view(offsets.shape, (*offsets.strides[:5], -offsets.strides[5]), offsets.strides[5])
        places = known(derive(_places, window, shape[2:]), False, offsets.shape[1:])
        grid = reshaped(builder, builder.dense(combine(builder, ADD, offsets, places)), (batch * sets, *spread, 2))
        images = x if sets == 1 else reshaped(builder, x, (batch * sets, channels // sets, *sizes))
        samples = sample_grid(builder, images, grid, "linear", "zeros", "pixels")
        if mask is not None:
            mask = reshaped(builder, mask, (batch * sets, *kernel, *shape[2:])).transpose((0, 3, 1, 4, 2))
            mask = reshaped(builder, mask, (batch * sets, 1, *spread))
            samples = builder.dense(combine(builder, MUL, samples, mask), channels_last(4))
        if sets > 1:
            samples = reshaped(builder, samples, (batch, channels, *spread))
        return convolve(builder, Window(kernel, kernel, (1, 1), (0, 0)), self.groups, samples, weights, bias, shape)


def _places(window: Window, size: Shape) -> Array:
    """Return the column and the row of each tap without its offset, laid out as the grid of one image is."""
    rows, columns = (
        np.add.outer(np.arange(count) * stride - pad, np.arange(taps) * dilation)
        for count, taps, stride, dilation, pad in zip(size, *window[:4], strict=True)
    )
    return np.stack(np.broadcast_arrays(columns, rows[..., None, None]), -1).astype(FLOAT)


def _interpolated(pixels: Array, sizes: Shape, at: Array) -> Array:
    """Sample images [image, pixel, channel] at coordinates [image, axis, point], with zeros around them."""
    total = np.zeros((len(pixels), at.shape[2], pixels.shape[2]), pixels.dtype)
    for corner in product((0, 1), repeat=len(sizes)):
        near = np.floor(at) + np.array(corner, at.dtype)[:, None]
        inside = ((near >= 0) & (near < np.array(sizes)[:, None])).all(1)
        index = np.ravel_multi_index(tuple(np.where(inside, near.swapaxes(0, 1), 0).astype(np.intp)), sizes)
        values = pixels[np.arange(len(pixels))[:, None], index] * (1 - np.abs(at - near)).prod(1)[..., None]
        np.add(total, values, out=total, where=inside[..., None])
    return total
