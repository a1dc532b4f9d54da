"""The array functions' benchmark cases, each with what a Python user would otherwise call.

The benchmark suite and `tools.speed.compare_arrays` share this list. Only a case's `peer` needs more than NumPy.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import weebill
from tools.models.catalog import DECONVOLUTIONS, Deconvolution

Array = NDArray[Any]
Call = Callable[[], Any]

ROWS = (100, 120, 1000)
COLUMNS = (16, 64, 128, 256, 512, 1024, 2048)
MODULES = {"pytorch": "torch", "onnxruntime": "onnxruntime", "numpy": "numpy", "sub_scale_sum": "numpy"}
"""What each peer needs."""


class Work(NamedTuple):
    """`ours` takes `threads`. `peer` imports what it needs, and returns a call that runs on one thread."""

    ours: Callable[..., Any]
    peer: Callable[[], Call]
    nbytes: int
    """What a call has to read and write, counted once."""
    comparable: bool = True
    """Whether the peer computes the same thing."""
    flops: float = 0


class Case(NamedTuple):
    group: str
    size: str
    against: str | None
    prepare: Callable[[], Work]
    quick: bool = True
    """Whether the quick mode runs it."""

    @property
    def name(self) -> str:
        return f"{self.group}-{self.size}"


def _normal(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def _pytorch(bits: int, operation: str, *arrays: Array) -> Call:
    import torch

    torch.set_num_threads(1)
    function = getattr(torch.ops.quantized, f"embedding_bag_{'byte' if bits == 8 else f'{bits}bit'}_{operation}")
    return partial(function, *map(torch.from_numpy, arrays))


def _rowwise(bits: int, rows: int, columns: int, inverse: bool) -> Work:
    x = _normal(rows, columns)
    packed = weebill.quantize_rowwise(x, bits)
    ours = partial(weebill.dequantize_rowwise, packed, bits) if inverse else partial(weebill.quantize_rowwise, x, bits)
    peer = partial(_pytorch, bits, "unpack", packed) if inverse else partial(_pytorch, bits, "prepack", x)
    return Work(ours, peer, x.nbytes + packed.nbytes)


def _bags(bits: int, rows: int, bags: int) -> Work:
    table = np.tile(weebill.quantize_rowwise(_normal(1000, 64), bits), (rows // 1000, 1))
    arrays = table, np.random.default_rng(0).integers(0, rows, 40 * bags), np.arange(0, 40 * bags, 40)
    nbytes = bags * (40 * (table.shape[1] + 8) + 4 * 64)
    return Work(
        partial(weebill.embedding_bag, *arrays, bits=bits), partial(_pytorch, bits, "rowwise_offsets", *arrays), nbytes
    )


def _search(bits: int, queries: int, rows: int, columns: int) -> Work:
    """The peer multiplies by the table as float32."""
    packed = np.tile(weebill.quantize_rowwise(_normal(1000, columns), bits), (rows // 1000, 1))
    x = (_normal(columns) if queries == 1 else _normal(queries, columns)) / columns**0.5

    def peer() -> Call:
        return partial(np.matmul, x, weebill.dequantize_rowwise(packed, bits).T)

    nbytes = packed.nbytes + 4 * queries * rows
    return Work(partial(weebill.matmul_rowwise, x, packed, bits), peer, nbytes, flops=2 * queries * rows * columns)


def _sub_scale_sum(a: Array) -> Call:
    """The three passes that a training step makes over a gradient anyway."""
    b, d, rate = _normal(*a.shape, seed=1), np.empty_like(a), np.float32(0.023)

    def call() -> None:
        np.subtract(a, b, out=d)
        np.multiply(d, rate, out=d)
        np.add(b, d, out=b)

    return call


def _stochastic(bits: int, inverse: bool) -> Work:
    x = _normal(1024, 1224)
    packed = weebill.quantize_stochastic(x, bits)
    ours = partial(weebill.dequantize_stochastic, packed) if inverse else partial(weebill.quantize_stochastic, x, bits)
    return Work(ours, partial(_sub_scale_sum, x), x.nbytes + packed.nbytes, comparable=False)


def _channel_loop(w: Array, axis: int) -> Call:
    """What ONNX Runtime's quantizer does with a weight."""
    from onnx import TensorProto
    from onnxruntime.quantization.quant_utils import quantize_data

    def call() -> tuple[Array, ...]:
        zeros, scales, quantized = zip(
            *[quantize_data(w.take(i, axis), TensorProto.INT8, True) for i in range(w.shape[axis])], strict=True
        )
        return np.stack(quantized, axis), np.array(scales), np.array(zeros)

    return call


def _per_channel(shape: tuple[int, int], axis: int, inverse: bool) -> Work:
    w = _normal(*shape)
    if not inverse:
        return Work(partial(weebill.quantize_per_channel, w, axis), partial(_channel_loop, w, axis), 5 * w.size)
    quantized, *fields = weebill.quantize_per_channel(w, axis)
    scale, zero = (np.expand_dims(field, 1 - axis) for field in fields)
    ours = partial(weebill.dequantize_per_channel, quantized, *fields, axis)
    return Work(ours, lambda: lambda: (quantized.astype(np.float32) - zero) * scale, 5 * w.size)


def _concat(shapes: list[tuple[int, ...]], axis: int, dtype: type) -> Work:
    random = np.random.default_rng(0)
    parts = [random.integers(0, 100, shape, np.int8).astype(dtype) for shape in shapes]
    out = np.concatenate(parts, axis)
    peer = partial(np.concatenate, parts, axis, out=out)
    return Work(partial(weebill.concat, parts, axis, out=out), lambda: peer, 2 * out.nbytes)


def _deconvolution(layer: Deconvolution, packed: bool) -> Work:
    x, weight = _normal(*layer.input), _normal(*layer.weight, seed=1) / layer.weight[0] ** 0.5
    attributes = {"strides": layer.stride, "pads": layer.pad, "group": layer.group}
    fixed = cache(partial(weebill.ConvTranspose, weight, **attributes))

    def peer() -> Call:
        import torch

        torch.set_num_threads(1)
        function = getattr(torch.nn.functional, f"conv_transpose{x.ndim - 2}d")
        return partial(function, *map(torch.from_numpy, (x, weight)), None, layer.stride, layer.pad, groups=layer.group)

    ours = (
        (lambda threads: fixed(threads=threads)(x))
        if packed
        else partial(weebill.conv_transpose, x, weight, **attributes)
    )
    return Work(ours, peer, x.nbytes + weight.nbytes + ours(threads=1).nbytes, flops=2 * x.size * weight[0].size)


def _cases() -> Iterator[Case]:
    for inverse, verb in enumerate(("quantize", "dequantize")):
        for bits in (8, 4, 2):
            for rows in ROWS:
                for columns in COLUMNS:
                    prepare, quick = partial(_rowwise, bits, rows, columns, inverse), rows == 1000 and columns == 256
                    yield Case(f"{verb}_rowwise-{bits}bit", f"{rows}x{columns}", "pytorch", prepare, quick)
        for bits in (8, 4, 2, 1):
            yield Case(
                f"{verb}_stochastic-{bits}bit", "1024x1224", "sub_scale_sum", partial(_stochastic, bits, inverse)
            )
        for axis in (0, 1):
            for shape in (
                ((410, 1024), (4096, 1024), (40960, 1024)) if axis == 0 else ((4096, 102), (4096, 1024), (4096, 10240))
            ):
                prepare, peer = partial(_per_channel, shape, axis, inverse), "numpy" if inverse else "onnxruntime"
                peer = peer if max(shape) <= 4096 else None  # it would take seconds
                yield Case(f"{verb}_per_channel-axis{axis}", f"{shape[0]}x{shape[1]}", peer, prepare, min(shape) < 1024)
    for bits in (8, 4):
        for rows, bags in ((100_000, 256), (1_000_000, 32), (1_000_000, 256), (1_000_000, 4096)):
            size, prepare = f"{bags}x40-of-{rows}x64", partial(_bags, bits, rows, bags)
            yield Case(f"embedding_bag-{bits}bit", size, "pytorch", prepare, rows < 1_000_000)
        for queries, rows in ((1, 10_000), (1, 100_000), (16, 100_000)):
            size, prepare = f"{queries}-of-{rows}x384", partial(_search, bits, queries, rows, 384)
            yield Case(f"matmul_rowwise-{bits}bit", size, "numpy", prepare, rows < 100_000)
    picture = [(640, 640, 3), (640, 640, 1)]
    for group, size, shapes, axis, dtype in (
        ("channels", "4x1x24x160x160", [(1, 24, 160, 160)] * 4, 1, np.float32),
        ("rows", "4096x1024", [(1, 1024)] * 4096, 0, np.int8),
        ("alpha-float32", "640x640x3+1", picture, -1, np.float32),
        ("alpha-uint8", "640x640x3+1", picture, -1, np.uint8),
        ("columns", "4096x1024", [(1024, 1)] * 4096, 1, np.int8),
    ):
        yield Case(f"concat-{group}", size, "numpy", partial(_concat, shapes, axis, dtype))
    for packed, group in enumerate(("conv_transpose", "ConvTranspose")):
        for name, layer in DECONVOLUTIONS.items():
            yield Case(group, name, "pytorch", partial(_deconvolution, layer, packed), name in ("ocr_map", "depthwise"))


CASES = list(_cases())
