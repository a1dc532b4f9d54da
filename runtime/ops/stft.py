"""The short-time Fourier transform."""

from typing import Any

import numpy as np

from ..errors import InputError, show_shape
from ..graph import Array, Shape
from ..lowering import fourier
from ..steps.builder import Builder
from ..steps.tensor import Tensor
from .base import Operator, Type
from .checks import integer


class STFT(Operator):
    names = ("STFT",)
    attributes = {"onesided": 1}
    arity = (2, 4)
    shape_inputs = (1, 3)

    def _frames(self, shape: Shape, step: Any, window: Any, length: Any) -> tuple[int, int]:
        """Return the step between frames, and their length."""
        step = integer(step, "frame_step")
        length = integer(length, "frame_length") if length is not None else None
        if length is None:
            length = shape[1] if window is None else window.size
        if window is not None and window.shape != (length,):
            raise InputError(f"the window has shape {show_shape(window.shape)}, but frames have {length} samples")
        if step < 1 or not 1 <= length <= shape[1]:
            raise InputError(f"cannot cut {shape[1]} samples into frames of {length} with step {step}")
        return step, length

    def infer(self, x: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None) -> Type:
        # PyTorch exports a real signal without its last axis.
        if x.dtype.kind != "f" or x.ndim < 2 or x.shape[2:] not in ((), (1,), (2,)):
            raise InputError(f"expected floats of shape NxLx1 or NxLx2, got {x.dtype} of shape {show_shape(x.shape)}")
        hop, size = self._frames(x.shape, step, window, length)
        bins = size // 2 + 1 if self.attrs["onesided"] else size
        return x.dtype, (x.shape[0], (x.shape[1] - size) // hop + 1, bins, 2)

    def evaluate(self, x: Array, step: Array, window: "Array | None" = None, length: "Array | None" = None) -> Array:
        hop, size = self._frames(x.shape, step, window, length)
        real = x.shape[2:] != (2,)
        # In float32, steady frames cancel to exactly 0, and a model that divides for the phase gets NaN.
        x = x.astype(np.float64)
        signal = x.reshape(x.shape[:2]) if real else x[..., 0] + 1j * x[..., 1]
        frames = np.lib.stride_tricks.sliding_window_view(signal, size, 1)[:, ::hop]
        if window is not None:
            frames = frames * window
        if self.attrs["onesided"]:
            spectra = np.fft.rfft(frames) if real else np.fft.fft(frames)[..., : size // 2 + 1]
        else:
            spectra = np.fft.fft(frames)
        return spectrum_parts(spectra)

    def plan(
        self, builder: Builder, x: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None
    ) -> Tensor | list[Tensor]:
        _, shape = self.infer(x, step, window, length)
        hop, size = self._frames(x.shape, step, window, length)
        if not fourier.has_kernel(x, size, shape) or (window and window.dtype != x.dtype):
            return self.plan_numpy(builder, x, step, window, length)
        parts, part_stride = (x.shape[2], x.strides[2]) if x.ndim == 3 else (1, 0)
        frames = x.view((*shape[:2], size, parts), (x.strides[0], hop * x.strides[1], x.strides[1], part_stride))
        return fourier.transform(builder, frames, 2, size, shape, window=window)


def spectrum_parts(spectra: Array) -> Array:
    """Return the real and the imaginary parts, along a new last axis.

    A negative real number gets an imaginary part just above zero. PyTorch exports its angle as a test of `imag > 0`,
    which would otherwise give -pi where the model was trained with pi, as at a real signal's first and last bins.
    """
    real, imaginary = spectra.real, spectra.imag
    return np.stack([real, np.where((imaginary == 0) & (real < 0), real * -(2.0**-60), imaginary)], -1)
