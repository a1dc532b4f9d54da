"""Convolutions, pools and resizes, and what networks build from them."""

from math import prod
from typing import Any

import numpy as np

from .elementwise import activation, epilogue
from .grower import CHANNELS, Grower, Value


def window(g: Grower, x: Value, most: int) -> dict[str, Any]:
    """A kernel that fits, with pads below its size."""
    sizes = x.shape[2:]
    kernel = [g.pick(1, 2, 3, 3, 3, 5, most)] * len(sizes) if g.chance(0.7) else [g.number(1, most) for _ in sizes]
    dilations = [g.pick(2, 3) if g.chance(0.15) else 1 for _ in sizes]
    pads = [k // 2 for k in kernel] * 2 if g.chance(0.6) else [g.number(0, k - 1) for k in kernel * 2]
    for axis, size in enumerate(sizes):
        if (kernel[axis] - 1) * dilations[axis] >= size + pads[axis] + pads[len(sizes) + axis]:
            kernel[axis], dilations[axis], pads[axis], pads[len(sizes) + axis] = 1, 1, 0, 0
    strides = [g.pick(1, 1, 2)] * len(sizes) if g.chance(0.8) else [g.number(1, 3) for _ in sizes]
    return {"kernel_shape": kernel, "dilations": dilations, "pads": pads, "strides": strides}


def convolve(g: Grower, x: Value, channels: int, group: int = 1, **attrs: Any) -> Value:
    shape = channels, x.shape[1] // group, *attrs.get("kernel_shape", [1] * (len(x.shape) - 2))
    weights = g.normal(*shape, scale=prod(shape[1:]) ** -0.5)
    if g.data_kind == "whole" and g.chance(0.3):
        weights = g.pick(np.sign, np.ones_like)(weights)
    bias = [g.normal(channels, scale=0.3)] * g.chance(0.7)
    return g.inferred("Conv", x, g.input(weights) if g.chance(0.04) else weights, *bias, group=group, **attrs)


def pointwise(g: Grower, x: Value) -> Value:
    return epilogue(g, convolve(g, x, g.pick(*CHANNELS, x.shape[1])))


def convolution(g: Grower, x: Value) -> Value:
    group = g.pick(1, 1, 1, *[n for n in (2, 3, x.shape[1]) if x.shape[1] % n == 0])
    return epilogue(g, convolve(g, x, group * max(1, g.pick(*CHANNELS) // group), group, **window(g, x, 7)))


def same_size(g: Grower, x: Value) -> Value:
    """The convolutions that Winograd's transforms serve: 3x3, or dilated ones of a signal."""
    count = len(x.shape) - 2
    size, dilation = (g.pick(3, 5, 7), g.pick(1, 2, 3)) if count == 1 else (3, 1)
    attrs = {
        "kernel_shape": [size] * count,
        "dilations": [dilation] * count,
        "pads": [size // 2 * dilation] * 2 * count,
    }
    return epilogue(g, convolve(g, x, g.pick(8, 16, 24, 33, 64, x.shape[1]), **attrs))


def separable(g: Grower, x: Value) -> Value:
    x = epilogue(g, convolve(g, x, x.shape[1], x.shape[1], **window(g, x, 5)))
    return pointwise(g, x) if g.chance(0.7) else x


def residual(g: Grower, x: Value) -> Value:
    inner = g.pick(pointwise, same_size)(g, x)
    y = g.commuted("Add", x, convolve(g, inner, x.shape[1]))
    return activation(g, y) if g.chance(0.5) else y


def deconvolution(g: Grower, x: Value) -> Value:
    count = len(x.shape) - 2
    size, stride, pad = g.pick((2, 2, 0), (2, 2, 0), (4, 2, 1), (3, 2, 1), (3, 1, 1), (3, 3, 0), (1, 2, 0), (5, 3, 2))
    attrs = {"strides": [stride] * count, "pads": [pad] * 2 * count}
    if g.chance(0.2):
        attrs |= {
            "output_padding": [g.number(0, stride - 1) for _ in range(count)],
            "dilations": [g.pick(1, 2)] * count,
        }
    group = g.pick(1, 1, 1, *[n for n in (2, x.shape[1]) if x.shape[1] % n == 0])
    channels = max(1, g.pick(1, 1, 3, *CHANNELS[:14]) // group)
    weights = g.normal(
        x.shape[1], channels, *[size] * count, scale=(x.shape[1] / group * (size / stride) ** count) ** -0.5
    )
    bias = [g.normal(channels * group, scale=0.3)] * g.chance(0.7)
    return epilogue(g, g.inferred("ConvTranspose", x, weights, *bias, group=group, **attrs))


def head(g: Grower, x: Value) -> Value:
    """A detector's end: a few channels, in blocks. From an input, it reads planes."""
    x, blocks = g.pick(x, g.values[0]), [g.pick(2, 2, 3)] * 3
    blocks = blocks[: len(x.shape) - 2]
    weights = g.normal(x.shape[1], channels := g.pick(1, 1, 2, 5), *blocks, scale=x.shape[1] ** -0.5)
    return epilogue(g, g.inferred("ConvTranspose", x, weights, g.normal(channels), strides=blocks))


def pool(g: Grower, x: Value) -> Value:
    attrs = window(g, x, 3) | {"dilations": [1] * (len(x.shape) - 2)}
    if g.chance(0.5):
        return g.inferred("MaxPool", x, **attrs)
    return g.inferred("AveragePool", x, count_include_pad=g.number(0, 1), **attrs)


def gate(g: Grower, x: Value) -> Value:
    """Squeeze and excitation."""
    x, axes = pointwise(g, x) if g.chance(0.3) else x, range(2, len(x.shape))
    op, *inputs = g.pick(["GlobalAveragePool"], ["ReduceMean", list(axes)])
    mean = g.add(op, x, *inputs, shape=[*x.shape[:2], *[1 for _ in axes]])
    factor = convolve(g, g.add("Relu", convolve(g, mean, g.pick(2, 6, 16))), x.shape[1])
    y = g.commuted("Mul", x, g.add(g.pick("Sigmoid", "HardSigmoid"), factor))
    return g.commuted("Add", x, y) if g.chance(0.4) else y


def upsample(g: Grower, x: Value, factor: int) -> Value:
    attrs = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    if len(x.shape) == 4:
        attrs = g.pick(attrs, attrs, attrs, {}, {"mode": "linear"})
    if g.chance(0.5):
        return g.inferred("Resize", x, None, [1.0, 1.0, *[factor] * (len(x.shape) - 2)], **attrs)
    return g.inferred("Resize", x, None, None, [*x.shape[:2], *[n * factor for n in x.shape[2:]]], **attrs)


def resize(g: Grower, x: Value) -> Value:
    if len(x.shape) != 4 or g.chance(0.5):
        return upsample(g, x, g.pick(2, 3))
    sizes = [*x.shape[:2], *[g.number(2, 2 * n) for n in x.shape[2:]]]
    transform = g.pick("half_pixel", "align_corners", "asymmetric")
    return g.inferred("Resize", x, None, None, sizes, mode="linear", coordinate_transformation_mode=transform)


def pyramid(g: Grower, x: Value) -> Value:
    """Levels at falling sizes, added from the top down, upsampled, joined and convolved."""
    count, levels, channels = len(x.shape) - 2, [x], g.pick(4, 8, 16, 17, 24)
    if count < 3 and (any(n % 4 for n in x.shape[2:]) and g.chance(0.7)):
        pads = [0] * (count + 4) + [-n % g.pick(4, 8) for n in x.shape[2:]]
        levels = [g.inferred("Pad", x, pads)]
    while len(levels) < 4 and not any(n % 2 for n in levels[-1].shape[2:]):
        levels.append(convolve(g, levels[-1], channels, kernel_shape=[2] * count, strides=[2] * count))
    levels[0] = convolve(g, levels[0], channels)
    for index in reversed(range(len(levels) - 1) if g.chance(0.5) else ()):
        levels[index] = g.commuted("Add", levels[index], upsample(g, levels[index + 1], 2))
    levels = [g.pick(gate, same_size, activation)(g, y) if g.chance(0.4) and len(y.shape) < 5 else y for y in levels]
    factors = [levels[0].shape[2] // y.shape[2] for y in levels]
    parts = [upsample(g, y, factor) if factor > 1 else y for y, factor in zip(levels, factors, strict=True)]
    joined = g.inferred("Concat", *parts[:: g.pick(1, -1)], axis=1)
    return g.pick(same_size, same_size, pointwise, deconvolution)(g, joined)


def padded(g: Grower, x: Value) -> Value:
    pads = np.zeros((2, len(x.shape)), np.int64)
    pads[:, 2:] = g.rng.integers(0, 3, pads[:, 2:].shape)
    return g.pick(convolution, separable, pool)(g, g.inferred("Pad", x, pads.ravel()))
