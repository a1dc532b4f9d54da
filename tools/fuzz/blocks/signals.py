"""Fourier transforms, and images that are read between their pixels. Each block returns an output."""

from math import prod

import numpy as np

from .grower import Grower, Value


def spectrum(g: Grower, x: Value) -> Value:
    """A DFT along one axis, of real or of complex numbers."""
    parts = g.reshape(x, *x.shape[:-1], x.shape[-1] // 2, 2) if x.shape[-1] % 2 == 0 and g.chance(0.5) else None
    signal, axis = parts or g.reshape(x, *x.shape, 1), g.number(0, len(x.shape) - 1)
    attrs = g.pick({}, {"inverse": 1}, {"onesided": int(parts is None)})
    # ONNX Runtime's transforms of other lengths than powers of two have only three digits.
    return g.inferred("DFT", signal, g.pick(2, 4, 8, 32), axis, **attrs)


def spectrogram(g: Grower, x: Value) -> Value:
    """An STFT of the whole tensor as one signal."""
    size = min(g.pick(2, 16, 64), 1 << prod(x.shape).bit_length() - 1)
    signal = g.reshape(x, 1, prod(x.shape), 1)
    return g.inferred("STFT", signal, g.number(size, 2 * size), g.normal(size), size, onesided=g.number(0, 1))


def regions(g: Grower, x: Value) -> Value:
    """RoiAlign on images of its own, with boxes that may reach over the edges."""
    images = g.input(g.data(2, g.pick(1, 3, 20), g.number(3, 12), g.number(3, 12)))
    corners = g.rng.integers(-3, 9, (g.number(1, 5), 2)) + 0.013
    boxes = np.hstack([corners, corners + g.rng.integers(1, 9, corners.shape) - 0.1])
    attrs = {"output_height": g.number(1, 4), "output_width": g.number(1, 4), "sampling_ratio": g.number(0, 3)}
    return g.inferred("RoiAlign", images, boxes, g.rng.integers(0, 2, len(boxes)), **attrs)


def deformed(g: Grower, x: Value) -> Value:
    """A deformable convolution on an image of its own."""
    groups, sets, kernel = g.pick(1, 2), g.pick(1, 2), (g.number(1, 3), g.number(1, 3))
    image = g.input(g.data(g.number(1, 2), 2 * g.pick(1, 3, 10), g.number(3, 9), g.number(3, 9)))
    size = [length + 3 - taps for length, taps in zip(image.shape[2:], kernel, strict=True)]
    offsets, mask = (g.normal(image.shape[0], count * sets * prod(kernel), *size) for count in (2, 1))
    weights = g.normal(6, image.shape[1] // groups, *kernel, scale=0.2)
    attrs = {"group": groups, "offset_group": sets, "pads": [1] * 4}
    return g.inferred("DeformConv", image, weights, offsets, g.normal(6), g.pick(None, mask), **attrs)
