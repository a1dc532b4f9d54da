"""The rounding of fast transforms, which reaches an element from terms that are not in its own sum.

Noise on the inputs cannot stand for it, since it moves an element only through the terms of that sum.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

from weebill.graph import Array
from weebill.lowering.conv import suits_winograd

_BEYOND_WINDOW = 3
"""A tile has four outputs along an axis, so it holds up to so many pixels on either side of one output's window."""
_MOST_RANGE = 128
"""The guard of pyx/simd/winograd_guard.h keeps a tile's inputs within this factor of the largest in each window."""


def fourier_error(op: Any, y: Array, x: Array, *others: Any) -> Array:
    """Return the rounding of a DFT or an STFT that computes in float64, for its result `y`.

    Each pass of butterflies errs in every bin by about one rounding of the spectrum's root mean square.
    """
    if not y.size:
        return np.zeros(y.shape)
    axis = 2 if op.node.op == "STFT" else op._signal(x.shape, *[*others, None, None][:2])[0]
    power = np.square(y, dtype=np.float64).sum(-1, keepdims=True).mean(axis, keepdims=True)
    return np.asarray(2.0**-53 * np.log2(2 * y.shape[axis]) * np.sqrt(power))


def winograd_terms(op: Any, x: Array, weights: Array) -> Array | float:
    """Return the size of what Winograd's method mixes into each output of a Conv, or 0 if it does not take the layer.

    In each channel, every tap of a filter meets every pixel of a tile. The products that do not belong to an output
    cancel, but their rounding stays. The channels' errors are independent, so their squares add.
    """
    window, shape = op.geometry(x.shape, weights.shape, None)
    constant: Any = SimpleNamespace(shape=weights.shape, weights=weights)
    if 0 in shape or not x.size or not suits_winograd(window, op.groups, constant, shape):
        return 0.0
    axes = tuple(range(2, x.ndim))
    pixels = in_tile = np.square(x, dtype=np.float64)
    for axis, dilation in zip(axes, window.dilations, strict=True):
        reach = _BEYOND_WINDOW * dilation
        padded = np.pad(in_tile, [(reach, reach) if each == axis else (0, 0) for each in range(x.ndim)])
        in_tile = np.lib.stride_tricks.sliding_window_view(padded, 2 * reach + 1, axis)[..., ::dilation].max(-1)
    taps = np.broadcast_to(np.square(weights, dtype=np.float64).max(axes, keepdims=True), weights.shape)
    mixed = op.products(in_tile, taps, window, shape) / weights[0, 0].size
    # What the guard promises stays under test: an outlier does not spread, and a window of zeros gives the bias.
    in_window = op.products(pixels.max(1, keepdims=True), taps.sum(1, keepdims=True), window, shape)
    return np.asarray(np.sqrt(np.minimum(mixed, _MOST_RANGE**2 * in_window)))
