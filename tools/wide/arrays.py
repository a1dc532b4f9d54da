"""Seeded arrays, for feeds and weights."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

rng = np.random.default_rng(0)
_FIRST_STATE = rng.bit_generator.state


def reseed() -> None:
    """Start again, so that a case does not depend on those that were made before it."""
    rng.bit_generator.state = _FIRST_STATE


def normal(*shape: int, dtype: DTypeLike = np.float32, scale: float = 1.0) -> Array:
    return (scale * rng.standard_normal(shape)).astype(dtype)


def positive(*shape: int) -> Array:
    return rng.uniform(0.1, 2, shape).astype(np.float32)


def integers(stop: int, *shape: int, dtype: DTypeLike = np.int64) -> Array:
    return rng.integers(0, stop, shape).astype(dtype)


def pixels(*shape: int) -> Array:
    return integers(256, *shape, dtype=np.uint8)


def booleans(*shape: int, share: float = 0.5) -> Array:
    return rng.random(shape) < share


def zeros(*shape: int) -> Array:
    return np.zeros(shape, np.float32)


def weight(*shape: int) -> Array:
    """Weights that keep the variance of a layer's input. The first axis is that of the output channels."""
    return normal(*shape, scale=np.prod(shape[1:]) ** -0.5)


def grid(*shape: int) -> Array:
    """The coordinates of every element of a tensor of this shape, along a last axis."""
    return np.stack(np.meshgrid(*map(np.arange, shape), indexing="ij"), -1)
