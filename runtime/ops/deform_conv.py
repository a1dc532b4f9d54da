"""DeformConv: a convolution that reads each tap at an offset of its own."""

from itertools import product
from math import prod
from typing import Any

import numpy as np

from ..errors import InputError, show_shape
from ..graph import Array, Shape
from ..steps.tensor import Tensor
from .base import Operator, Type
from .checks import check_input_shape
from .conv import Conv


class DeformConv(Conv):
    names = ("DeformConv",)
    attributes = {**Conv.attributes, "offset_group": 1}
    arity = (3, 5)
    weight_inputs = ()  # type: ignore[assignment]
    takes_deferred = False
    plan = Operator.plan_numpy  # type: ignore[assignment]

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
