"""Views, reductions and products, and the layers of models for text and speech."""

from math import prod, sqrt

import numpy as np

from weebill.graph import Shape

from .elementwise import activation, epilogue
from .grower import CHANNELS, Grower, Value
from .images import convolve


def lookup(g: Grower, x: Value) -> Value:
    axis = g.number(0, len(x.shape) - 1)
    size = x.shape[axis]
    return g.inferred("Gather", x, g.rng.integers(-size, size, g.number(1, size + 1)), axis=axis)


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
        scores = g.commuted("Add", scores, g.input(g.data(*g.pick((batch, 1, 1, length), (length, length)))))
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
    y = g.input(g.data(g.pick(1, 2), g.pick(16, 17, 32), g.number(300, 1500)))
    for _ in range(g.number(1, 3)):
        size, dilation = g.number(3, 9), g.pick(1, 1, 3, 5)
        inner, span = activation(g, y), (size - 1) * dilation
        pads = [before := g.number(0, span), span - before]
        if g.chance(0.4):
            inner, pads = g.inferred("Pad", inner, [0, 0, pads[0], 0, 0, pads[1]]), [0, 0]
        inner = convolve(g, inner, y.shape[1], kernel_shape=[size], dilations=[dilation], pads=pads)
        y = g.commuted("Add", y, inner) if g.chance(0.6) else g.pick(epilogue, normalization)(g, inner)
    return x
