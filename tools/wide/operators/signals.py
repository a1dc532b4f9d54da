"""Fourier transforms."""

import numpy as np

from ..arrays import Array, normal
from ..graphs import op


def hann(size: int) -> Array:
    return np.hanning(size).astype(np.float32)


op("stft_400", "STFT", lambda: normal(1, 48000, 1), lambda: [160, hann(400), 400])
op("stft_512", "STFT", lambda: normal(1, 48000, 1), lambda: [160, hann(512), 512])
op("stft_frame", "STFT", lambda: normal(1, 512, 1), lambda: [256, hann(512), 512])
op("dft_frame", "DFT", lambda: normal(1, 512, 1), onesided=1)
op("dft_inverse", "DFT", lambda: normal(200, 1024, 2), inverse=1)
