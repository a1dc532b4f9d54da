"""Valid random models, made of the blocks that real ones have, for the differential test and the fuzzer."""

import itertools
from collections.abc import Callable, Sequence
from math import pi, prod, sqrt
from typing import Any, NamedTuple

import numpy as np

from weebill import ops
from weebill.dtypes import INT4
from weebill.graph import Array, Graph, Node, Shape, ValueInfo
from weebill.onnx.file import ModelFile
from weebill.steps.tensor import FLOAT, Tensor, known

OPSET = 21
CHANNELS = (1, 2, 3, 4, 7, 8, 12, 15, 16, 16, 17, 24, 24, 32, 33, 48, 64, 96)
LARGEST = 60_000
"""Elements of a tensor that further blocks may read."""


class Value(NamedTuple):
    name: str
    shape: Shape


class Grower:
    """A graph that grows block by block. Weights are scaled so that values stay near 1."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self._numbers = itertools.count()
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}
        self.feed: dict[str, Array] = {}
        self.values: list[Value] = []
        """What later blocks may read."""
        self.steps: dict[str, float] = {}
        """For a result that was rounded to codes, the size of one."""

    def pick(self, *options: Any) -> Any:
        return options[self.rng.integers(len(options))]

    def number(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high + 1))

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def normal(self, *shape: int, scale: float = 1.0) -> Array:
        return np.asarray(self.rng.standard_normal(shape) * scale, FLOAT)

    def input(self, array: Array) -> Value:
        self.feed[name := f"x{len(self.feed)}"] = array
        return Value(name, array.shape)

    def like(self, x: Value, fits: Callable[[Shape], bool] | None = None) -> Value:
        """Another value of its shape, or of one that `fits`."""
        others = [v for v in self.values if v != x and (fits(v.shape) if fits else v.shape == x.shape)]
        return self.pick(*others) if others and self.chance(0.85) else self.input(self.normal(*x.shape))

    def add(self, op: str, *inputs: Any, shape: Sequence[int] | None = None, **attrs: Any) -> Value:
        """An input is a value or a constant. Without `shape`, the result has that of the inputs, broadcast."""
        sources = [self._value(x) for x in inputs]
        attrs = {name: tuple(value) if isinstance(value, list) else value for name, value in attrs.items()}
        self.nodes.append(Node(op, [x.name for x in sources], [name := f"{op}{next(self._numbers)}"], attrs))
        return Value(name, np.broadcast_shapes(*[x.shape for x in sources]) if shape is None else tuple(shape))

    def inferred(self, op: str, *inputs: Any, **attrs: Any) -> Value:
        """The same, with the shape that Weebill infers."""
        sources = [self._value(x) for x in inputs]
        y = self.add(op, *sources, shape=(), **attrs)
        tensors = [
            known(self.constants[name]) if name in self.constants else Tensor(FLOAT, shape) for name, shape in sources
        ]
        kind = ops.create(self.nodes[-1]).infer(
            *[x if name else None for x, (name, _) in zip(tensors, sources, strict=True)]
        )
        return y._replace(shape=(kind[0] if isinstance(kind, list) else kind)[1])

    def _value(self, x: Any) -> Value:
        if x is None or isinstance(x, Value):
            return x or Value("", ())
        array = np.asarray(x)
        self.constants[name := f"c{len(self.constants)}"] = array.astype(FLOAT) if array.dtype == np.float64 else array
        return Value(name, array.shape)

    def commuted(self, op: str, a: Any, b: Any) -> Value:
        return self.add(op, *self.pick((a, b), (b, a)))

    def transpose(self, x: Value, *order: int) -> Value:
        return self.add("Transpose", x, perm=order, shape=[x.shape[axis] for axis in order])

    def reshape(self, x: Value, *shape: int) -> Value:
        return self.add("Reshape", x, shape, shape=shape)


def per_channel(g: Grower, x: Value) -> Array:
    return g.normal(x.shape[1], *[1] * (len(x.shape) - 2), scale=0.5)


def _gelu(g: Grower, x: Value, gate: Value) -> Value:
    return g.commuted("Mul", g.commuted("Mul", x, g.commuted("Add", gate, 1.0)), g.pick(0.5, 0.5, 0.5, 0.5002))


def _cubic(g: Grower, x: Value) -> Value:
    return g.add("Add", x, g.commuted("Mul", g.add("Pow", x, 3.0), 0.044715))


_SPELLED_OUT: list[Callable[[Grower, Value], Value]] = [
    lambda g, x: g.commuted("Mul", x, g.add("Sigmoid", g.commuted("Mul", x, 1.702) if g.chance(0.3) else x)),
    lambda g, x: g.commuted("Mul", x, g.add("HardSigmoid", x, alpha=g.pick(0.2, 1 / 6))),
    lambda g, x: g.add("Div", g.commuted("Mul", x, g.add("Clip", g.commuted("Add", x, 3.0), 0.0, 6.0)), 6.0),
    lambda g, x: _gelu(g, x, g.add("Erf", g.add("Div", x, sqrt(2)))),
    lambda g, x: _gelu(g, x, g.add("Tanh", g.commuted("Mul", _cubic(g, x), sqrt(2 / pi)))),
]


def activation(g: Grower, x: Value) -> Value:
    forms = [
        lambda: g.add("Relu", x),
        lambda: g.add(g.pick("Sigmoid", "Tanh", "HardSwish", "Softplus", "Elu", "Gelu", "Erf", "Abs", "Neg", "Sin"), x),
        lambda: g.add("LeakyRelu", x, alpha=g.pick(0.1, -0.5, 2.0)),
        lambda: g.add("Clip", x, g.pick(0.0, -1.0, None), g.pick(6.0, 0.5)),
        lambda: g.add("PRelu", x, per_channel(g, x)),
    ]
    return g.pick(*_SPELLED_OUT)(g, x) if g.chance(0.45) else g.pick(forms[0], *forms)()


def affine(g: Grower, x: Value) -> Value:
    if g.chance(0.3):
        size = x.shape[1]
        statistics = *g.normal(3, size, scale=0.7), 0.5 + np.abs(g.normal(size))
        return g.add("BatchNormalization", x, *statistics, shape=x.shape)
    for op in g.pick(["Mul", "Add"], ["Mul"], ["Add"], ["Sub"], ["Div"], ["Add", "Mul"]):
        constant = g.pick(g.normal(scale=0.5), g.normal(1, scale=0.5), per_channel(g, x), g.normal(x.shape[-1]) / 2)
        x = g.add(op, x, 1 + np.abs(constant)) if op == "Div" else g.commuted(op, x, constant + (op == "Mul"))
    return x


def combination(g: Grower, x: Value) -> Value:
    other = g.like(x)
    op = g.pick("Add", "Add", "Add", "Sub", "Mul", "Max", "Min")
    return g.commuted(op, x, g.add("Tanh", other) if op == "Mul" else other)


def epilogue(g: Grower, x: Value) -> Value:
    for block, probability in (affine, 0.35), (combination, 0.15), (activation, 0.65), (affine, 0.2):
        x = block(g, x) if g.chance(probability) else x
    return x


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


def lookup(g: Grower, x: Value) -> Value:
    axis = g.number(0, len(x.shape) - 1)
    size = x.shape[axis]
    return g.inferred("Gather", x, g.rng.integers(-size, size, g.number(1, size + 1)), axis=axis)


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


def concat(g: Grower, x: Value) -> Value:
    axis = 1 if g.chance(0.6) else g.number(0, len(x.shape) - 1)

    def fits(shape: Shape) -> bool:
        return len(shape) == len(x.shape) and all(n == x.shape[a] for a, n in enumerate(shape) if a != axis)

    parts = [x, *[g.like(x, fits) if g.chance(0.7) else activation(g, x) for _ in range(g.number(1, 3))]]
    return g.inferred("Concat", *[parts[i] for i in g.rng.permutation(len(parts))], axis=axis)


def view(g: Grower, x: Value) -> Value:
    rank = len(x.shape)
    axis = g.number(0, rank - 1)
    size = x.shape[axis]
    if g.chance(0.45):
        step = g.pick(1, 1, 2, -1, -2)
        start, stop = (g.number(0, size // 2), size) if step > 0 else (size - 1, -size - 1)
        return g.inferred("Slice", x, [start], [stop], [axis], [step])
    if g.chance(0.3):
        pads = np.zeros((2, rank), np.int64)
        pads[:, axis] = g.rng.integers(0, min(size, 4), 2)
        return g.inferred("Pad", x, pads.ravel(), mode=g.pick("constant", "reflect", "edge"))
    return g.transpose(x, 0, *map(int, 1 + g.rng.permutation(rank - 1)))


def reduction(g: Grower, x: Value) -> Value:
    axis = g.number(1, len(x.shape) - 1)
    if g.chance(0.4):
        return g.add(g.pick("Softmax", "LogSoftmax"), x, axis=axis)
    y = g.inferred(g.pick("ReduceMean", "ReduceMax", "ReduceMin"), x, g.pick([axis], list(range(axis, len(x.shape)))))
    return g.commuted("Sub", x, y)


def normalization(g: Grower, x: Value) -> Value:
    scale, bias = g.normal(2, x.shape[-1], scale=0.7)
    if g.chance(0.3):
        return g.add("LayerNormalization", x, scale, bias, epsilon=0.1)
    if g.chance(0.3):
        return g.add("InstanceNormalization", x, *g.normal(2, x.shape[1], scale=0.7), epsilon=0.1, shape=x.shape)
    x = g.add("Sub", x, g.inferred("ReduceMean", x, [-1])) if g.chance(0.7) else x
    root = g.add("Sqrt", g.add("Add", g.inferred("ReduceMean", g.add("Pow", x, 2.0), [-1]), 0.1))
    return g.commuted("Add", g.commuted("Mul", g.add("Div", x, root), scale), bias)


def project(g: Grower, x: Value, size: int) -> Value:
    y = g.add("MatMul", x, g.normal(x.shape[-1], size, scale=x.shape[-1] ** -0.5), shape=[*x.shape[:-1], size])
    return g.commuted("Add", y, g.normal(size, scale=0.3)) if g.chance(0.7) else y


def linear(g: Grower, x: Value) -> Value:
    size = g.pick(*CHANNELS, x.shape[-1])
    if g.chance(0.7):
        return epilogue(g, project(g, x, size))
    weights, flipped = g.normal(x.shape[-1], size, scale=x.shape[-1] ** -0.5), g.number(0, 1)
    rows = g.reshape(x, prod(x.shape[:-1]), x.shape[-1])
    y = g.inferred(
        "Gemm", rows, weights.T if flipped else weights, g.normal(size), transB=flipped, beta=g.pick(1.0, 0.5)
    )
    return g.reshape(epilogue(g, y), *x.shape[:-1], size)


def tokens(g: Grower, x: Value) -> Value:
    """An image as a sequence of at most 80 vectors."""
    x = g.transpose(g.reshape(x, *x.shape[:2], prod(x.shape[2:])), 0, 2, 1) if len(x.shape) > 3 else x
    return g.inferred("Slice", x, [0], [g.number(1, 80)], [1]) if x.shape[1] > 80 else x


def attention(g: Grower, x: Value) -> Value:
    x, heads, size = tokens(g, x), g.pick(1, 2, 3), g.pick(4, 15, 16, 32)
    batch, length, _ = x.shape
    q, k, v = (g.reshape(project(g, x, heads * size), batch, length, heads, size) for _ in range(3))
    q, k, v = g.transpose(q, 0, 2, 1, 3), g.transpose(k, 0, 2, 3, 1), g.transpose(v, 0, 2, 1, 3)
    scores = g.add("MatMul", q, k, shape=[batch, heads, length, length])
    scores = g.add("Div", scores, sqrt(size)) if g.chance(0.5) else g.commuted("Mul", scores, size**-0.5)
    if g.chance(0.4):
        scores = g.commuted("Add", scores, g.input(g.normal(*g.pick((batch, 1, 1, length), (length, length)))))
    if g.chance(0.3):
        scores = g.add("Where", np.tri(length, dtype=bool), scores, g.pick(-np.inf, -1e4))
    y = g.add("MatMul", g.add("Softmax", scores), v, shape=v.shape)
    y = g.reshape(g.transpose(y, 0, 2, 1, 3), batch, length, heads * size)
    return g.commuted("Add", project(g, y, x.shape[2]), x)


def recurrence(g: Grower, x: Value) -> Value:
    x, size, (op, gates) = g.transpose(tokens(g, x), 1, 0, 2), g.pick(3, 16, 20), g.pick(("LSTM", 4), ("GRU", 3))
    direction = g.pick("forward", "reverse", "bidirectional")
    count = 1 + (direction == "bidirectional")
    weights = [g.normal(count, gates * size, n, scale=0.7 * n**-0.5) for n in (x.shape[2], size)]
    bias = g.normal(count, 2 * gates * size, scale=0.2)
    return g.transpose(g.inferred(op, x, *weights, bias, hidden_size=size, direction=direction), 2, 3, 1, 0)


def vocoder(g: Grower, x: Value) -> Value:
    """Residual blocks on a long signal, which is an input of their own."""
    y = g.input(g.normal(g.pick(1, 2), g.pick(16, 17, 32), g.number(300, 1500)))
    for _ in range(g.number(1, 3)):
        size, dilation = g.number(3, 9), g.pick(1, 1, 3, 5)
        inner, span = activation(g, y), (size - 1) * dilation
        pads = [before := g.number(0, span), span - before]
        if g.chance(0.4):
            inner, pads = g.inferred("Pad", inner, [0, 0, pads[0], 0, 0, pads[1]]), [0, 0]
        inner = convolve(g, inner, y.shape[1], kernel_shape=[size], dilations=[dilation], pads=pads)
        y = g.commuted("Add", y, inner) if g.chance(0.6) else g.pick(epilogue, normalization)(g, inner)
    return x


def quantized(g: Grower, x: Value) -> Value:
    """Layers in QDQ form. A rounding may go either way, so they have an input of their own, and nothing reads them."""
    count, step, channels = len(x.shape) - 2, 0.03, g.pick(*CHANNELS)

    def rounded(y: Value) -> Value:
        zero = g.pick(np.uint8(128), np.uint8(0), np.uint8(90), np.int8(-3))
        return g.add("DequantizeLinear", g.add("QuantizeLinear", y, step, zero), step, zero)

    def weights(shape: Shape, axis: int, depth: int) -> Value:
        scales = (1 + g.rng.random(shape[axis] if g.chance(0.7) else ())) / (127 * sqrt(depth))
        codes = g.rng.integers(-127, 128, shape, np.int8)
        return g.add("DequantizeLinear", codes, scales, np.zeros(np.shape(scales), np.int8), axis=axis, shape=shape)

    y, kind = rounded(g.input(g.normal(*x.shape))), g.pick("Conv", "Conv", "depthwise", "ConvTranspose", "MatMul")
    if kind == "MatMul":
        y = g.add("MatMul", y, weights((x.shape[-1], channels), 1, x.shape[-1]), shape=[*x.shape[:-1], channels])
    elif kind == "ConvTranspose":
        y = g.inferred(kind, y, weights((x.shape[1], channels, *[2] * count), 1, x.shape[1]), strides=[2] * count)
    else:
        attrs, group = window(g, x, 3), x.shape[1] if kind == "depthwise" else 1
        shape = channels if group == 1 else group, x.shape[1] // group, *attrs["kernel_shape"]
        y = g.inferred("Conv", y, weights(shape, 0, prod(shape[1:])), group=group, **attrs)
    y = g.add("Relu", y) if g.chance(0.4) else y
    if g.chance(0.7):
        g.steps[rounded(y).name] = step
    return x


def _codes(g: Grower, x: Value) -> Value:
    scale, zero = g.pick(1 / 32, 1 / 16), g.pick(np.uint8(128), np.uint8(90), np.int8(-3))
    return g.add("DequantizeLinear", g.add("QuantizeLinear", x, scale, zero), scale, zero)


def _exact_layer(g: Grower, op: str, x: Value, shape: Shape, **attrs: Any) -> Value:
    """Its weights may be small enough to pair, may reach -128, or may have a zero point: each has its own tile."""
    low, high, zero = g.pick(
        (-127, 127, np.int8(0)), (-64, 64, np.int8(0)), (-128, 127, np.int8(0)), (0, 255, np.uint8(120))
    )
    scale = 2.0 ** -(6 + (prod(shape) // shape[op != "Conv"]).bit_length() // 2)
    weights = g.add("DequantizeLinear", g.rng.integers(low, high + 1, shape, zero.dtype), scale, zero)
    return g.inferred(op, x, weights, **attrs)


def coded(g: Grower, x: Value) -> Value:
    """Several layers in QDQ form, between which codes pass.

    Scales are powers of two, and no layer suits Winograd's method, so all arithmetic is exact and no code can flip.
    """
    count = len(x.shape) - 2

    def pointwise(y: Value, channels: int) -> Value:
        return _exact_layer(g, "Conv", y, (channels, y.shape[1], *[1] * count))

    y = _codes(g, pointwise(_codes(g, g.input(g.normal(*x.shape))), g.pick(*CHANNELS[2:14])))
    for _ in range(g.number(3, 8)):
        channels, kind = (
            y.shape[1],
            g.pick("depthwise", "pool", "grow", "grow", "Add", "Mul", "Concat", "table", "mean"),
        )
        if kind == "depthwise":
            attrs = window(g, y, 3)
            y = _exact_layer(g, "Conv", y, (channels, 1, *attrs["kernel_shape"]), group=channels, **attrs)
        elif kind == "pool":
            y = g.inferred("MaxPool", y, kernel_shape=[3] * count, strides=[2] * count, pads=[1] * 2 * count)
        elif kind == "grow" and prod(y.shape) << count <= LARGEST // 4:
            if g.chance(0.5):
                y = g.inferred("Resize", y, None, [1.0, 1.0, *[2.0] * count])
            else:
                y = _exact_layer(g, "ConvTranspose", y, (channels, g.pick(16, 24), *[2] * count), strides=[2] * count)
        elif kind in ("Add", "Mul"):
            y = g.commuted(kind, y, _codes(g, pointwise(y, channels)))
        elif kind == "Concat":
            y = g.inferred(kind, y, _codes(g, pointwise(y, g.pick(*CHANNELS[:14]))), axis=1)
        elif kind == "table":
            y = g.add("Abs", y)
        elif kind == "mean":
            g.add("GlobalAveragePool", y, shape=[*y.shape[:2], *[1] * count])
        y = _codes(g, g.add("Relu", y) if g.chance(0.2) else y)
    return x


def dynamically_quantized(g: Grower, x: Value) -> Value:
    """A layer as ONNX Runtime's dynamic quantizer spells it. It too has an input of its own."""
    codes = g.add("DynamicQuantizeLinear", g.input(g.normal(*x.shape)))
    scale, zero = Value(f"{codes.name}scale", ()), Value(f"{codes.name}zero", ())
    g.nodes[-1].outputs += [scale.name, zero.name]
    attrs, group, channels = window(g, x, 3), g.pick(1, x.shape[1]), g.pick(*CHANNELS)
    if g.chance(0.3):
        op, shape, attrs, result = "MatMulInteger", (x.shape[-1], channels), {}, (*x.shape[:-1], channels)
    else:
        op, shape = "ConvInteger", (channels if group == 1 else group, x.shape[1] // group, *attrs["kernel_shape"])
        attrs["group"] = group
        conv = ops.create(
            Node("Conv", ["x", "w"], ["y"], {k: v if k == "group" else tuple(v) for k, v in attrs.items()})
        )
        result = conv.infer(Tensor(FLOAT, x.shape), Tensor(FLOAT, shape))[1]
    sums = g.add(op, codes, g.rng.integers(0, 256, shape, np.uint8), zero, np.uint8(128), shape=result, **attrs)
    y = g.add("Mul", g.add("Cast", sums, to=1), g.add("Mul", scale, 1e-3))
    g.steps[(g.add("Relu", y) if g.chance(0.4) else y).name] = 0.005
    return x


def packed(g: Grower, x: Value) -> Value:
    """A product by weights that stay halves or codes. Some are tied to a look-up."""
    depth, size, block = x.shape[-1], g.pick(*CHANNELS, 130), g.pick(16, 32, 64)
    shape, blocks, kind = [*x.shape[:-1], size], -(-depth // block), g.pick("halves", "int8", "int4", "bits")
    if kind == "bits":
        bits, level = g.pick(2, 4, 4, 8), g.pick(0, 4)
        if level:
            # Whole numbers with 127 in every block are rounded to 8 bits without a loss, or a tie.
            whole = g.rng.integers(-127, 128, g.pick(x.shape, (*[1] * len(x.shape[1:]), depth)))
            x = g.input(np.where(np.arange(depth) % block, whole, 127).astype(FLOAT))
        codes, zeros = (g.rng.integers(0, 256, (size, -(-n * bits // 8)), np.uint8) for n in (blocks * block, blocks))
        scales = g.normal(size, blocks, scale=depth**-0.5 / 2**bits / (64 if level else 1))
        inputs = x, codes.reshape(size, blocks, -1), scales, *g.pick((), (zeros,))
        attrs = {"K": depth, "N": size, "bits": bits, "block_size": block, "accuracy_level": level}
        return epilogue(g, g.add("com.microsoft.MatMulNBits", *inputs, shape=[*x.shape[:-1], size], **attrs))
    if kind == "halves":
        table = g.add("Cast", g.normal(size, depth, scale=depth**-0.5).astype(np.float16), to=1)
    else:
        codes = g.rng.integers(-8, 8, (size, depth)).astype(INT4 if kind == "int4" else np.int8)
        sizes, attrs = g.pick(((size,), {"axis": 0}), ((size, blocks), {"block_size": block}))
        table = g.add("DequantizeLinear", codes, g.normal(*sizes, scale=depth**-0.5 / 4), shape=codes.shape, **attrs)
    if g.chance(0.5):
        rows = g.add("Cast", g.input(g.rng.integers(-size, size, 3).astype(FLOAT)), to=7)
        g.add("Gather", table, rows, shape=(3, depth))
    return epilogue(g, g.add("MatMul", x, g.transpose(table, 1, 0), shape=shape))


def padded(g: Grower, x: Value) -> Value:
    pads = np.zeros((2, len(x.shape)), np.int64)
    pads[:, 2:] = g.rng.integers(0, 3, pads[:, 2:].shape)
    return g.pick(convolution, separable, pool)(g, g.inferred("Pad", x, pads.ravel()))


def segment_break(g: Grower, x: Value) -> Value:
    """A shape that depends on data ends a segment, whatever work is deferred. The next block reads x after it."""
    x = g.pick(pointwise, pool, concat, activation, linear)(g, x)
    found = g.add("NonZero", g.add("Relu", g.input(g.normal(5))), shape=())
    g.add("ReduceSum", g.add("Cast", found, to=1), shape=())
    return x


def late_shape(g: Grower, x: Value) -> Value:
    """A tensor's shape is read after its only reader has extended it, perhaps in a later segment."""
    measured = g.pick(pointwise, same_size, pool, resize, concat, affine, linear)(g, x)
    y = g.pick(pointwise, convolution, pool, resize, activation, concat, segment_break)(g, measured)
    y = segment_break(g, y) if g.chance(0.6) and prod(y.shape) <= LARGEST else y
    size = g.add(g.pick("Shape", "Shape", "Size"), measured, shape=())
    g.add("Sqrt", g.add("Cast", size, to=1))
    return y


def branch(g: Grower, x: Value) -> Value:
    """An If whose condition is computed. Each side reads what was made before it."""
    x, sides = g.pick(pointwise, activation)(g, x), {}
    for name in "then_branch", "else_branch":
        outer, g.nodes = g.nodes, []
        y = g.pick(activation, affine)(g, x)
        sides[name], g.nodes = Graph(g.nodes, [], [ValueInfo(y.name, FLOAT, None)]), outer
    condition = g.add("Greater", g.input(g.normal()), 0.0)
    return g.add("If", condition, shape=x.shape, **sides)


def extremes(g: Grower, x: Value) -> Value:
    """Scalar steps with huge, tiny and infinite constants, and some that cancel. They follow a layer that is exact."""
    level, ones = np.float32(g.pick(0.3, 1, 7.7, 255)), [1] * (len(x.shape) - 2)
    y, channels = g.input(np.full(x.shape, level)), x.shape[1]
    forms = [
        lambda: g.inferred("MaxPool", y, **window(g, y, 3) | {"dilations": ones}),
        lambda: g.inferred("Conv", y, np.eye(channels).reshape(channels, -1, *ones)),
        lambda: g.inferred("Conv", g.add("Add", y, y), np.full((channels, 1, *ones), 0.5), group=channels),
        lambda: g.add("MatMul", y, np.eye(x.shape[-1]), shape=x.shape),
        lambda: g.inferred("Concat", y, y, axis=1),
        lambda: g.inferred("Resize", y, None, [1.0, 1.0, *[2.0] * len(ones)]),
    ]
    y = g.pick(*forms)()
    y = g.add("Relu", y) if g.chance(0.3) else y
    for _ in range(g.number(1, 5)):
        op, function = g.pick(("Add", np.add), ("Sub", np.subtract), *2 * [("Mul", np.multiply)], ("Div", np.divide))
        constant = np.float32(g.pick(level, level, 1e9, 1e30, 1e-9, 1e-30, np.inf, 0, 1, 3) * g.pick(1, 1, -1))
        with np.errstate(all="ignore"):
            result = function(level, constant)
        if not any(0 < abs(value) < 1e-37 for value in (result, constant)):  # kernels flush subnormal numbers
            y, level = g.add(op, y, constant.reshape(g.pick((), (1,)))), result
    return x


def scalar(g: Grower, x: Value) -> Value:
    """An activation of one number, which a constant of shape [1] makes a list."""
    first = len(g.constants)
    y = g.input(g.normal())
    g.pick(*_SPELLED_OUT)(g, y)
    bounds = {name for node in g.nodes if node.op == "Clip" for name in node.inputs}
    for name in list(g.constants)[first:]:
        if name not in bounds and g.chance(0.3):
            g.constants[name] = g.constants[name].reshape(1)
    return x


IMAGE_BLOCKS = [pointwise, convolution, same_size, separable, residual, deconvolution, pool, gate, resize, pyramid]
OTHER_BLOCKS = [activation, affine, combination, concat, view, reduction, normalization, linear, attention]
RARE_BLOCKS = [recurrence, quantized, coded, dynamically_quantized, vocoder, padded, head, head, lookup]
RARE_BLOCKS += [packed] * 4
AWKWARD_BLOCKS = [segment_break, late_shape, late_shape, branch, extremes, extremes, scalar]


def resized(feed: dict[str, Array], seed: int) -> dict[str, Array]:
    """The feed with one size changed wherever it occurs. A run on it may fail, but must not affect the next."""
    rng = np.random.default_rng(seed)
    old = rng.choice([size for x in feed.values() for size in x.shape[:1] + x.shape[2:]] or [0])
    new = rng.choice([1, 2 * old, old + 4, old + 1])
    shapes = {name: [new if n == old and a != 1 else n for a, n in enumerate(x.shape)] for name, x in feed.items()}
    return {name: np.resize(x, shapes[name]) if prod(map(int, shapes[name])) < 1e6 else x for name, x in feed.items()}


def size_series(feed: dict[str, Array], seed: int, count: int) -> list[dict[str, Array]]:
    """Feeds in which one or two sizes keep changing, wherever they occur: to 0, 1, each other, and by small steps."""
    rng = np.random.default_rng(seed)
    sizes = sorted({size for x in feed.values() for size in x.shape[:1] + x.shape[2:]})
    changing, feeds = rng.permutation(sizes)[: rng.integers(1, 3)].tolist(), [feed]
    for _ in range(count):
        step = rng.choice([1, 2, 4])
        new = {n: rng.choice([0, 1, *changing]) if rng.random() < 0.2 else n + step * rng.integers(6) for n in changing}
        shapes = {name: [n if a == 1 else new.get(n, n) for a, n in enumerate(x.shape)] for name, x in feed.items()}
        if all(prod(map(int, shape)) < 4 * LARGEST for shape in shapes.values()):
            feeds.append({name: np.resize(x, shapes[name]) for name, x in feed.items()})
    return feeds


def random_model(seed: int) -> tuple[ModelFile, dict[str, Array], dict[str, float]]:
    """A model, its feed, and for each output that was rounded to codes the size of one."""
    g = Grower(seed)
    count, most = g.pick((2, 40), (2, 40), (2, 40), (2, 12), (1, 150), (3, 7))
    sizes = [g.number(1, 2 if g.chance(0.15) else most) for _ in range(count)]
    x = g.input(g.normal(g.pick(1, 1, 1, 2, 3), g.pick(*CHANNELS[:14]), *sizes))
    g.values.append(x)
    blocks = g.pick(3, 3, 1) * IMAGE_BLOCKS + g.pick(1, 2) * OTHER_BLOCKS + RARE_BLOCKS + AWKWARD_BLOCKS
    for _ in range(g.number(1, 7)):
        x = g.pick(*blocks)(g, g.values[-1] if g.chance(0.8) else g.pick(*g.values))
        if prod(x.shape) <= LARGEST:
            g.values.append(x)
    read = {name for node in g.nodes for name in node.reads()}
    others = "QuantizeLinear", "Integer", "Where", "NonZero", "Shape", "Size", "Greater"
    floats = [node.outputs[0] for node in g.nodes if not node.op.endswith(others) and node.attrs.get("to") != 7]
    outputs = [ValueInfo(name, FLOAT, None) for name in floats if name not in read or g.chance(0.02)]
    inputs = [ValueInfo(name, FLOAT, (None,) * x.ndim) for name, x in g.feed.items()]
    return ModelFile(Graph(g.nodes, inputs, outputs, g.constants), {"": OPSET, "com.microsoft": 1}), g.feed, g.steps
