"""Models as converters from TensorFlow and other tools write them, made here node by node."""

from functools import partial

import numpy as np
from onnx import TensorProto

from ..arrays import normal, pixels, positive, weight
from ..cases import Case, case
from ..graphs import Graph


def conv(g: Graph, x: str, a: int, b: int, k: int = 1, stride: int = 1, group: int = 1) -> str:
    return g.Conv(
        x,
        weight(b, a // group, k, k) * 1.3,
        normal(b, scale=0.1),
        strides=[stride] * 2,
        group=group,
        auto_pad="SAME_UPPER",
    )


def nhwc_net(wrapped: bool) -> Case:
    """MobileNetV1 0.5 on uint8 NHWC pixels, from TFLite; `wrapped` leaves a pair of Transposes around each layer."""
    g = Graph()
    first, last = partial(g.Transpose, perm=[0, 3, 1, 2]), partial(g.Transpose, perm=[0, 2, 3, 1])
    x = g.Sub(g.Mul(g.Cast(g.input(pixels(1, 160, 160, 3)), to=TensorProto.FLOAT), 1 / 127.5), 1.0)
    x = x if wrapped else first(x)

    def layer(x: str, a: int, b: int, *more: int) -> str:
        y = conv(g, first(x) if wrapped else x, a, b, *more)
        return g.Clip(g.Add(last(y), normal(b, scale=0.1)) if wrapped else y, 0.0, 6.0)

    x, width = layer(x, 3, 16, 3, 2), 16
    for wider, stride in [(32, 1), (64, 2), (64, 1), (128, 2), (128, 1), (256, 2), *[(256, 1)] * 5, (512, 2), (512, 1)]:
        x, width = layer(layer(x, width, width, 3, stride, width), width, wider), wider
    return g.done(
        g.Softmax(g.MatMul(g.ReduceMean(x, [1, 2] if wrapped else [2, 3], keepdims=0), normal(512, 100, scale=0.05)))
    )


case(nhwc_net, "nhwc_u8", False)
case(nhwc_net, "nhwc_u8_transposes", True)


@case
def blazeface() -> Case:
    """MediaPipe's blocks, whose shortcuts pad the channels."""
    g = Graph()
    x, width, maps = (
        g.Relu(conv(g, g.Transpose(g.input(normal(1, 128, 128, 3)), perm=[0, 3, 1, 2]), 3, 24, 5, 2)),
        24,
        [],
    )
    for wider, stride in zip(
        [24, 28, 32, 36, 42, 48, 56, 64, 72, 80, 88, 96, 96, 96, 96, 96],
        [1, 1, 2, 1, 1, 2, 1, 1, 1, 1, 1, 2, 1, 1, 1, 1],
        strict=True,
    ):
        y = conv(g, conv(g, x, width, width, 3, stride, width), width, wider)
        if stride == 2:
            maps.append((x, width))
            x = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
        x, width = g.Relu(g.Add(y, g.Pad(x, [0] * 5 + [wider - width, 0, 0]) if wider > width else x)), wider

    def head(n: int) -> str:
        return g.Concat(
            *[
                g.Reshape(g.Transpose(conv(g, m, c, n * anchors), perm=[0, 2, 3, 1]), [1, -1, n])
                for (m, c), anchors in [(maps[-1], 2), ((x, width), 6)]
            ],
            axis=1,
        )

    return g.done(head(16), head(1))


@case
def camera_preprocess() -> Case:
    """A frame's way into a network, as onnxruntime-extensions writes it into the model."""
    g = Graph()
    x = g.Resize(g.input(pixels(480, 640, 3)), None, None, [256, 341, 3], mode="linear", antialias=1)
    x = g.Div(
        g.Cast(g.Transpose(g.Slice(x, [16, 58], [240, 282], [0, 1]), perm=[2, 0, 1]), to=TensorProto.FLOAT), 255.0
    )
    return g.done(g.Unsqueeze(g.Div(g.Sub(x, normal(3, 1, 1, scale=0.1)), positive(3, 1, 1)), [0]), tolerance=0.02)


@case
def loop_gru() -> Case:
    """A Keras GRU that tf2onnx left as a Loop, over 100 steps."""
    g, b = Graph(), Graph("b")
    x = g.MatMul(g.input(normal(100, 1, 16)), normal(16, 192, scale=0.25))
    i, _going, h = b.input(np.int64(0)), b.input(True), b.input(normal(1, 64))
    (xz, xr, xh), (hz, hr, hh) = (
        b.Split(y, axis=1, num_outputs=3, outputs=3) for y in (b.Gather(x, i), b.MatMul(h, normal(64, 192, scale=0.12)))
    )
    z = b.Sigmoid(b.Add(xz, hz))
    h = b.Add(b.Mul(z, h), b.Mul(b.Sub(1.0, z), b.Tanh(b.Add(xh, b.Mul(b.Sigmoid(b.Add(xr, hr)), hh)))))
    body = b.graph(b.Less(b.Add(i, 1), 100), h, b.Identity(h))
    return g.done(*g.Loop(100, True, np.zeros((1, 64), np.float32), body=body, outputs=2))


def many_states(count: int, bind: bool = False) -> Case:
    """A streaming stack with one small cache a layer: `count` inputs and outputs."""
    g = Graph()
    x, state = g.input(normal(1, 32, 1)), {}
    for _ in range(count - 1):
        window = g.Concat(cache := g.input(normal(1, 32, 2)), x, axis=2)
        x, state[g.Slice(window, [1], [3], [2])] = g.Tanh(g.Conv(window, weight(32, 32, 3))), cache
    return g.done(x, *state, **{"bind": True} if bind else {"state": state})


case(many_states, "states_64", 64)
case(many_states, "states_64_iobinding", 64, bind=True)


@case
def conv_integer_bias() -> Case:
    """Dynamic int8 convolutions that add their bias in int32, as in the quantized Kokoro."""
    g = Graph()
    x = g.input(normal(1, 128, 2400))
    for _ in range(4):
        quantized, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
        scale = g.Mul(scale, 0.002)
        bias = g.Reshape(g.Cast(g.Floor(g.Div(normal(128, scale=0.1), scale)), to=TensorProto.INT32), [1, -1, 1])
        sums = g.ConvInteger(quantized, pixels(128, 128, 3) // 2, zero, np.uint8(64), pads=[1, 1])
        x = g.LeakyRelu(g.Mul(g.Cast(g.Add(sums, bias), to=TensorProto.FLOAT), scale))
    return g.done(x, tolerance=0.1)
