"""Blocks that read or write elements by index, or that pad."""

from math import prod

import numpy as np

from weebill.graph import Array

from .grower import LARGEST, Grower, Value

_REDUCTIONS = ("none", "none", "add", "max", "min")


def _indices(g: Grower, size: int, count: int) -> Array:
    """Return distinct indices into an axis. They may take even steps, and may count from the end."""
    step = g.number(1, max(1, (size - 1) // max(1, count - 1)))
    indices = np.arange(count) * step if g.chance(0.4) else g.rng.permutation(size)[:count]
    return np.asarray(indices - g.pick(0, 0, size), np.int64)


def by_elements(g: Grower, x: Value) -> Value:
    axis = g.number(0, len(x.shape) - 1)
    size, count = x.shape[axis], g.number(1, x.shape[axis])
    line = _indices(g, size, count).reshape(-1, *[1] * (len(x.shape) - 1 - axis))
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    shifts = g.rng.integers(size, size=(*shape[:axis], 1, *shape[axis + 1 :])) if g.chance(0.5) else 0
    indices = np.broadcast_to((line + shifts) % size, shape).astype(g.pick(np.int32, np.int64))
    picked = g.inferred("GatherElements", x, indices, axis=axis)
    if g.chance(0.4):
        return picked
    updates = g.add("Neg", picked)
    return g.inferred("ScatterElements", x, indices, updates, axis=axis, reduction=g.pick(*_REDUCTIONS))


def by_tuples(g: Grower, x: Value) -> Value:
    leading = x.shape[: g.number(1, len(x.shape))]
    lines = [_indices(g, size, g.number(1, size)) for size in leading]
    indices = np.stack(np.meshgrid(*lines, indexing="ij"), -1)
    picked = g.inferred("GatherND", x, indices)
    if g.chance(0.3):
        return picked
    updates = g.pick(picked, g.add("Neg", picked), g.like(picked))
    return g.inferred("ScatterND", x, indices, updates, reduction=g.pick(*_REDUCTIONS))


def by_mask(g: Grower, x: Value) -> Value:
    """Write `x[mask] = other[mask]` as PyTorch exports it."""
    first = len(g.nodes)
    mask = g.add("Greater", g.input(g.normal(*x.shape)), g.pick(-9.0, 0.0, 1.0, 9.0))
    places = g.add("Transpose", g.add("NonZero", mask), shape=())
    values = g.add("Reshape", g.add("GatherND", g.like(x), places, shape=()), [-1], shape=())
    count = g.add("Unsqueeze", g.add("Gather", g.add("Shape", places), 0), [0], shape=())
    y = g.add("ScatterND", x, places, g.add("Slice", values, [0], count, shape=()), shape=x.shape)
    g.hidden.update(name for node in g.nodes[first:-1] for name in node.outputs)
    return y


def border(g: Grower, x: Value) -> Value:
    pads = g.rng.integers(0, 4, (2, len(x.shape))) * (g.rng.random(len(x.shape)) < 0.5)
    if prod(pads.sum(0) + x.shape) > LARGEST:
        return x
    return g.inferred("Pad", x, pads.ravel(), mode=g.pick("constant", "edge"))


def mirrored_border(g: Grower, x: Value) -> Value:
    """ONNX Runtime takes only borders that are narrower than the input in these modes."""
    pads = g.rng.integers(0, np.minimum(x.shape, 3), (2, len(x.shape))) * (g.rng.random(len(x.shape)) < 0.5)
    return g.inferred("Pad", x, pads.ravel(), mode=g.pick("reflect", "wrap"))
