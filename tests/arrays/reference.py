"""The packed formats in plain NumPy, step by step as docs/formats.md gives them."""

import numpy as np

F = np.float32
WIDTHS = (1, 2, 3, 5, 7, 8, 15, 16, 17, 31, 33, 48, 63, 64, 65, 100, 128, 129, 200, 1100)
RANGES = {
    "int8": {"full": (-128, 127), "symmetric": (-127, 127), "reduced": (-64, 64)},
    "uint8": {"full": (0, 255), "symmetric": (0, 255), "reduced": (0, 127)},
    "int4": {"full": (-8, 7), "symmetric": (-8, 7), "reduced": (-4, 3)},
    "uint4": {"full": (0, 15), "symmetric": (0, 15), "reduced": (0, 7)},
}


def varied_rows(rng, columns, largest=1e4):
    """Rows of both signs and of one, constant, far from zero, on a grid of ties, tiny and subnormal."""
    x = rng.standard_normal((40, columns))
    x[0], x[1], x[2], x[3], x[4] = np.abs(x[0]), -np.abs(x[1]), 0.3, 0, -0.0
    x[5:10] = x[5:10] * 1e-3 + rng.uniform(-2000, 2000, (5, 1))
    x[10:13] = rng.integers(0, [[511], [31], [7]], (3, columns)) / 2
    x[13:22] *= np.array([1e-44, 1e-40, 1e-37, 1e-20, 1e-8, 1e-7, 1e-5, 100, largest])[:, None]
    x[22, 0], x[23, -1] = 1e-41, -1e-41
    x[22, 1:], x[23, :-1] = np.abs(x[22, 1:]), np.abs(x[23, :-1])
    return x.astype(F)


def bounds(x):
    """With -0 below +0. On armv7, NumPy takes a subnormal float32 for zero when it compares."""
    x = x.astype(np.float64)
    low, high = x.min(1, keepdims=True), x.max(1, keepdims=True)
    low = np.where(low == 0, np.where(np.signbit(x).any(1, keepdims=True), F(-0.0), F(0)), low)
    high = np.where(high == 0, np.where(np.signbit(x).all(1, keepdims=True), F(-0.0), F(0)), high)
    return low.astype(F), high.astype(F)


def as_bytes(*fields):
    return np.concatenate([np.ascontiguousarray(field).view(np.uint8) for field in fields], axis=1)


def field(packed, start, dtype):
    return packed[:, start : start + np.dtype(dtype).itemsize].copy().view(dtype)


def quantize_rowwise(x, bits):
    x = x.astype(F)
    low, high = bounds(x)
    if bits == 8:
        quantized = np.rint((x - low) * (F(255) / (high - low + F(1e-8))))
        return as_bytes(quantized.astype(np.uint8), (high - low) / F(255), low)
    top, per_byte = 2**bits - 1, 8 // bits
    bias = low.astype(np.float16)
    scale = ((high - bias.astype(F)) / F(top)).astype(np.float16)
    scale[scale == 0] = 1
    quantized = np.clip(np.rint((x - bias.astype(F)) * (F(1) / scale.astype(F))), 0, top).astype(np.uint8)
    quantized = np.pad(quantized, ((0, 0), (0, -x.shape[1] % per_byte)))
    return as_bytes(sum(quantized[:, k::per_byte] << np.uint8(bits * k) for k in range(per_byte)), scale, bias)


def rowwise_fields(packed, bits, columns):
    """Return the quantized values, the scale and the bias, as float64."""
    kind, per_byte = (F if bits == 8 else np.float16), 8 // bits
    size, column = -(-columns // per_byte), np.arange(columns)
    quantized = packed[:, column // per_byte] >> column % per_byte * bits & 2**bits - 1
    fields = quantized, field(packed, size, kind), field(packed, size + np.dtype(kind).itemsize, kind)
    return [part.astype(np.float64) for part in fields]


def dequantize_rowwise(packed, bits, columns):
    quantized, scale, bias = rowwise_fields(packed, bits, columns)
    return fma(quantized, scale, bias)


def fma(a, b, c):
    """Rounded once. An inexact sum in float64 is moved to its odd neighbour, so that no false tie remains."""
    product = a * b
    total = product + c
    lost = (product - (total - (total - product))) + (c - (total - product))
    even = total.view(np.int64) % 2 == 0
    return np.where((lost != 0) & even, np.nextafter(total, np.copysign(np.inf, lost)), total).astype(F)


def noise(seed, rows, size, planes):
    """The 16 random bits of each value, by row, plane and byte."""

    def scramble(x):
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    keys = [scramble((scramble(seed) + (row + 1) * 0x9E3779B97F4A7C15) % 2**64) for row in range(rows)]
    first, second = (
        np.array([key >> shift & 2**32 - 1 for key in keys], np.uint32)[:, None, None] for shift in (0, 32)
    )
    u, j = np.uint32, np.arange(size)
    x = ((j // 32 * 8 + np.arange(planes)[:, None]) * 16 + j % 16).astype(u) * u(0x9E3779B9) + first
    x = (x ^ x >> u(16)) * u(0x7FEB352D) + second
    x = (x ^ x >> u(15)) * u(0x846CA68B)
    x ^= x >> u(16)
    return np.where(j % 32 < 16, x & u(0xFFFF), x >> u(16))


def quantize_stochastic(x, bits, seed=None):
    """Without a seed, it rounds to nearest."""
    x = x.astype(F)
    (rows, columns), top, planes = x.shape, 2**bits - 1, 8 // bits
    size = -(-columns // planes)
    low, high = bounds(x)
    t = (x - low) * (1 / (((high - low) / F(top)).astype(np.float64) + 1e-8)).astype(F)
    t = np.pad(np.clip(t, 0, top), ((0, 0), (0, size * planes - columns))).reshape(rows, planes, size)
    quantized = (
        np.rint(t)
        if seed is None
        else (np.rint(t.astype(np.float64) * 65536) + noise(seed, rows, size, planes)) // 65536
    )
    body = sum(quantized[:, plane].astype(np.uint8) << np.uint8(bits * plane) for plane in range(planes))
    return as_bytes(np.tile(np.uint8([bits, size * planes - columns]), (rows, 1)), low, high, body)


def dequantize_stochastic(packed):
    bits, padding, size = int(packed[0, 0]), int(packed[0, 1]), packed.shape[1] - 10
    low, high, column = field(packed, 2, F), field(packed, 6, F), np.arange(size * 8 // bits - padding)
    quantized = packed[:, 10 + column % size] >> column // size * bits & 2**bits - 1
    return quantized.astype(F) * (((high - low) / F(2**bits - 1)).astype(np.float64) + 1e-8).astype(F) + low


def quantize_per_channel(w, axis, dtype, symmetric, reduce_range):
    least, most = RANGES[dtype]["reduced" if reduce_range else "symmetric" if symmetric else "full"]
    others = tuple(other for other in range(w.ndim) if other != axis % w.ndim)
    low = w.min(others, keepdims=True, initial=0).astype(np.float64)
    high = w.max(others, keepdims=True, initial=0).astype(np.float64)
    if symmetric:
        high = np.maximum(high, -low)
        low = -high
    step = (high - low) / (most - least)
    tiny = step < 2.0**-126
    step[tiny] = 1
    zero = np.where(tiny, 0, np.rint((least + most) / 2 if symmetric else least - low / step))
    quantized = np.clip(np.rint(w / step.astype(F)) + zero, *RANGES[dtype]["full"])
    kind = np.uint8 if dtype[0] == "u" else np.int8
    return quantized.astype(kind), step.astype(F).ravel(), zero.astype(kind).ravel()


def assert_same(got, want):
    """The same type, shape and bits."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if got.tobytes() != want.tobytes():
        np.testing.assert_array_equal(got, want)
        raise AssertionError("equal values with different bits")
