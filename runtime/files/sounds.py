"""A WAV file as a model's input. Python's `wave` reads neither floats nor, before 3.12, the extensible header."""

import struct
from typing import BinaryIO, NamedTuple

import numpy as np

from ..errors import InputError, printable, show_shape
from ..graph import Array, ValueInfo

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE


class Sound(NamedTuple):
    samples: Array
    """The samples are float32 from -1 to 1, as [channel, time]."""
    rate: int


def is_sound(start: bytes) -> bool:
    """Tell by a file's first 12 bytes whether it holds sound."""
    return start[:4] == b"RIFF" and start[8:12] == b"WAVE"


def read_sound(file: BinaryIO) -> Sound:
    content, position, chunks = memoryview(file.read()), 12, {}
    while position + 8 <= len(content) and b"data" not in chunks:
        name, size = struct.unpack_from("<4sI", content, position)
        # A recorder that writes to a pipe cannot know the size, and gives 0 or about 2 or 4 GB.
        if name == b"data" and not 0 < size < 0x7FFF0000:
            size = len(content) - position - 8
        if position + 8 + size > len(content):
            raise InputError("the WAV file is truncated")
        chunks[name] = content[position + 8 : position + 8 + size]
        position += 8 + size + size % 2
    header, data = chunks.get(b"fmt ", b""), chunks.get(b"data", b"")
    if len(header) < 16 or not data:
        raise InputError("the WAV file holds no sound")
    encoding, channels, rate, _, frame_bytes, _ = struct.unpack_from("<HHIIHH", header)
    if encoding == _EXTENSIBLE and len(header) >= 26:
        (encoding,) = struct.unpack_from("<H", header, 24)
    width = frame_bytes // max(channels, 1)
    if not (rate and channels) or width not in {_PCM: (1, 2, 3, 4), _FLOAT: (4, 8)}.get(encoding, ()):
        raise InputError(f"expected integer or float samples, but the WAV file has the encoding {encoding}: convert it")
    frames = len(data) // (width * channels)
    raw = np.frombuffer(data, np.uint8, frames * channels * width).reshape(-1, width)
    if encoding == _FLOAT:
        samples = raw.view(f"<f{width}")
    elif width == 1:  # Only 8-bit samples are unsigned.
        samples = raw / np.float32(128) - 1
    else:
        samples = np.pad(raw, [(0, 0), (4 - width, 0)]).view("<i4") / 2.0**31
    return Sound(samples.astype(np.float32).reshape(frames, channels).T, rate)


def to_input(sound: Sound, info: ValueInfo) -> Array:
    """Give a sound the axes and the type of a model's input. Its channels are averaged, unless an axis is for them."""
    samples, name = sound.samples, printable(info.name)
    channels, length = samples.shape
    shape = [1, None] if info.shape is None else [size if isinstance(size, int) else None for size in info.shape]
    time_axes = [axis for axis, size in enumerate(shape) if size == length] or [
        axis for axis, size in enumerate(shape) if size is None
    ]
    others = {axis: size for axis, size in enumerate(shape) if axis not in time_axes[-1:] and size not in (None, 1)}
    if not time_axes or [*others.values()] not in ([], [channels]):
        raise InputError(
            f'the sound has {length:,} samples in {channels} channels, but input "{name}" has the shape '
            f"{show_shape(info.shape or ())}. A model that takes frames or a spectrogram needs those as a .npy file"
        )
    sizes = [length if axis == time_axes[-1] else others.get(axis, 1) for axis in range(len(shape))]
    if not others:
        samples = samples.mean(0)
    elif min(others) > time_axes[-1]:
        samples = samples.T
    dtype = info.dtype or samples.dtype
    if dtype == np.int16:
        samples = np.rint(samples * 32768).clip(-32768, 32767)
    elif dtype.kind != "f":
        raise InputError(f'input "{name}" is {dtype}, but a sound needs floats or int16')
    return np.ascontiguousarray(samples.reshape(sizes), dtype)
