"""Layers on quantized activations, and on packed weights."""

from math import prod, sqrt
from typing import Any

import numpy as np

from weebill import ops
from weebill.dtypes import INT4
from weebill.graph import Node, Shape
from weebill.steps.tensor import FLOAT, Tensor

from .elementwise import epilogue
from .grower import CHANNELS, LARGEST, Grower, Value
from .images import window


def quantized(g: Grower, x: Value) -> Value:
    """Layers in QDQ form. A rounding may go either way, so they have an input of their own, and nothing reads them."""
    count, step, channels = len(x.shape) - 2, 0.03, g.pick(*CHANNELS)

    def rounded(y: Value) -> Value:
        zero = g.pick(np.uint8(128), np.uint8(0), np.uint8(90), np.int8(-3))
        return g.add("DequantizeLinear", g.add("QuantizeLinear", y, step, zero), step, zero)

    def weights(shape: Shape, axis: int, depth: int) -> Value:
        scales = (1 + g.rng.random(shape[axis] if g.chance(0.7) else ())) / (127 * sqrt(depth))
        values = g.rng.integers(-127, 128, shape, np.int8)
        return g.add("DequantizeLinear", values, scales, np.zeros(np.shape(scales), np.int8), axis=axis, shape=shape)

    y, kind = rounded(g.input(g.data(*x.shape))), g.pick("Conv", "Conv", "depthwise", "ConvTranspose", "MatMul")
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


def _int8(g: Grower, x: Value) -> Value:
    scale, zero = g.pick(1 / 32, 1 / 16), g.pick(np.uint8(128), np.uint8(90), np.int8(-3))
    return g.add("DequantizeLinear", g.add("QuantizeLinear", x, scale, zero), scale, zero)


def _exact_layer(g: Grower, op: str, x: Value, shape: Shape, **attrs: Any) -> Value:
    """Its weights may have a reduced range, reach -128, or have a zero point: each has its own microkernel."""
    low, high, zero = g.pick(
        (-127, 127, np.int8(0)), (-64, 64, np.int8(0)), (-128, 127, np.int8(0)), (0, 255, np.uint8(120))
    )
    scale = 2.0 ** -(6 + (prod(shape) // shape[op != "Conv"]).bit_length() // 2)
    weights = g.add("DequantizeLinear", g.rng.integers(low, high + 1, shape, zero.dtype), scale, zero)
    return g.inferred(op, x, weights, **attrs)


def int8_layers(g: Grower, x: Value) -> Value:
    """Several layers in QDQ form, between which int8 tensors pass.

    Scales are powers of two, and no layer suits Winograd's method, so all arithmetic is exact and no code can flip.
    """
    count = len(x.shape) - 2

    def pointwise(y: Value, channels: int) -> Value:
        return _exact_layer(g, "Conv", y, (channels, y.shape[1], *[1] * count))

    y = _int8(g, pointwise(_int8(g, g.input(g.data(*x.shape))), g.pick(*CHANNELS[2:14])))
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
            y = g.commuted(kind, y, _int8(g, pointwise(y, channels)))
        elif kind == "Concat":
            y = g.inferred(kind, y, _int8(g, pointwise(y, g.pick(*CHANNELS[:14]))), axis=1)
        elif kind == "table":
            y = g.add("Abs", y)
        elif kind == "mean":
            g.add("GlobalAveragePool", y, shape=[*y.shape[:2], *[1] * count])
        y = _int8(g, g.add("Relu", y) if g.chance(0.2) else y)
    return x


def dynamically_quantized(g: Grower, x: Value) -> Value:
    """A layer as ONNX Runtime's dynamic quantizer writes it. It too has an input of its own."""
    values = g.add("DynamicQuantizeLinear", g.input(g.data(*x.shape)))
    scale, zero = Value(f"{values.name}scale", ()), Value(f"{values.name}zero", ())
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
    accumulators = g.add(
        op, values, g.rng.integers(0, 256, shape, np.uint8), zero, np.uint8(128), shape=result, **attrs
    )
    y = g.add("Mul", g.add("Cast", accumulators, to=1), g.add("Mul", scale, 1e-3))
    g.steps[(g.add("Relu", y) if g.chance(0.4) else y).name] = 0.005
    return x


def packed(g: Grower, x: Value) -> Value:
    """A product by weights that stay float16 or quantized. Some are tied to a look-up."""
    depth, size, block = x.shape[-1], g.pick(*CHANNELS, 130), g.pick(16, 32, 64)
    shape, blocks, kind = [*x.shape[:-1], size], -(-depth // block), g.pick("halves", "int8", "int4", "bits")
    if kind == "bits":
        bits, level = g.pick(2, 4, 4, 8), g.pick(0, 4)
        if level:
            # Whole numbers with 127 in every block are rounded to 8 bits without a loss, or a tie.
            whole = g.rng.integers(-127, 128, g.pick(x.shape, (*[1] * len(x.shape[1:]), depth)))
            x = g.input(np.where(np.arange(depth) % block, whole, 127).astype(FLOAT))
        values, zeros = (g.rng.integers(0, 256, (size, -(-n * bits // 8)), np.uint8) for n in (blocks * block, blocks))
        scales = g.normal(size, blocks, scale=depth**-0.5 / 2**bits / (64 if level else 1))
        inputs = x, values.reshape(size, blocks, -1), scales, *g.pick((), (zeros,))
        attrs = {"K": depth, "N": size, "bits": bits, "block_size": block, "accuracy_level": level}
        return epilogue(g, g.add("com.microsoft.MatMulNBits", *inputs, shape=[*x.shape[:-1], size], **attrs))
    if kind == "halves":
        table = g.add("Cast", g.normal(size, depth, scale=depth**-0.5).astype(np.float16), to=1)
    else:
        values = g.rng.integers(-8, 8, (size, depth)).astype(INT4 if kind == "int4" else np.int8)
        sizes, attrs = g.pick(((size,), {"axis": 0}), ((size, blocks), {"block_size": block}))
        table = g.add("DequantizeLinear", values, g.normal(*sizes, scale=depth**-0.5 / 4), shape=values.shape, **attrs)
    if g.chance(0.5):
        rows = g.add("Cast", g.input(g.rng.integers(-size, size, 3).astype(FLOAT)), to=7)
        g.add("Gather", table, rows, shape=(3, depth))
    return epilogue(g, g.add("MatMul", x, g.transpose(table, 1, 0), shape=shape))
