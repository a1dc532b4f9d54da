"""Local response normalization, across channels."""

import numpy as np

from .. import costs
from ..errors import InputError, show_shape
from ..graph import Array
from ..steps.tensor import Tensor
from .base import REQUIRED, Operator, Type


class LRN(Operator):
    names = ("LRN",)
    stable_since = 13
    attributes = {"alpha": 0.0001, "beta": 0.75, "bias": 1.0, "size": REQUIRED}

    def infer(self, x: Tensor) -> Type:
        if x.ndim < 2 or x.dtype.kind != "f":
            raise InputError(f"expected floats with a channel axis, got {x.dtype} of shape {show_shape(x.shape)}")
        if self.attrs["size"] < 1:
            raise InputError(f"size must be positive, got {self.attrs['size']}")
        return x.dtype, x.shape

    def cost(self, x: Tensor) -> float:
        taps: int = min(self.attrs["size"], 2 * x.shape[1])
        return taps * (costs.NUMPY_CALL + costs.NUMPY_ELEMENT * x.size)

    def evaluate(self, x: Array) -> Array:
        size, channels = self.attrs["size"], x.shape[1]
        squares = x * x
        sums = squares.copy("K")
        for distance in range(1, min(size // 2 + 1, channels)):
            sums[:, :-distance] += squares[:, distance:]
            if distance <= (size - 1) // 2:
                sums[:, distance:] += squares[:, :-distance]
        return np.asarray(x / (self.attrs["bias"] + self.attrs["alpha"] / size * sums) ** self.attrs["beta"])
