"""Random image networks: chained and fused in float32, against the same graph in float64, which NumPy runs."""

import numpy as np
import pytest

import weebill
from tests.support import assert_close, build, kernels_of, node, normal, run
from weebill.model import Model
from weebill.onnx.reader import read_model
from weebill.passes import REQUIRED, optimize
from weebill.passes.canonical import normalize


class Network:
    """Adds random layers to one tensor, and tracks its channels and size."""

    def __init__(self, rng, shape, largest=600):
        self.rng, self.nodes, self.constants = rng, [], {}
        self.name, self.channels, self.size = "x", shape[1], shape[2:]
        self.earlier, self.largest = [], largest

    def add(self, op, *inputs, **attrs):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(node(op, names, f"t{len(self.nodes)}", **attrs))
        return self.nodes[-1].outputs[0]

    def constant(self, value):
        self.constants[f"c{len(self.constants)}"] = value
        return f"c{len(self.constants) - 1}"

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def convolution(self, x, in_channels, out_channels, kernel=1, op="Conv", **attrs):
        group = attrs.get("group", 1)
        shape = (out_channels, in_channels // group) if op == "Conv" else (in_channels, out_channels // group)
        weights = normal(self.rng, *shape, *[kernel] * len(self.size)) / (in_channels // group * kernel**2) ** 0.5
        return self.add(op, x, weights, normal(self.rng, out_channels), **attrs)

    def window(self):
        kernel, stride = self.pick(1, 1, 3, 3, 3, 5), self.pick(1, 1, 2) if min(self.size) > 4 else 1
        attrs = {"strides": [stride] * len(self.size), "pads": [kernel // 2] * 2 * len(self.size)}
        kind = self.pick("dense", "dense", "depthwise", "MaxPool", "AveragePool")
        out_channels = self.pick(3, 8, 16, 24, 35)
        if kind == "dense":
            self.name = self.convolution(self.name, self.channels, out_channels, kernel, **attrs)
            self.channels = out_channels
        elif kind == "depthwise":
            self.name = self.convolution(self.name, self.channels, self.channels, kernel, group=self.channels, **attrs)
        else:
            self.name = self.add(kind, self.name, kernel_shape=[kernel] * len(self.size), **attrs)
        self.size = tuple(-(-n // stride) for n in self.size)

    def grow(self):
        if np.prod(self.size) > self.largest:
            return
        kernel, count, out_channels = self.pick(0, 2, 2, 4), len(self.size), self.pick(1, 2, 8, 17)
        if kernel:
            attrs = {"strides": [2] * count, "pads": [kernel // 2 - 1] * 2 * count, "op": "ConvTranspose"}
            self.name = self.convolution(self.name, self.channels, out_channels, kernel, **attrs)
            self.channels = out_channels
        else:
            sizes = np.array([2 * n for n in self.size], np.int64)
            self.name = self.add("Resize", self.name, "", "", sizes, axes=list(range(2, 2 + count)))
        self.size = tuple(2 * n for n in self.size)

    def activate(self):
        self.name = self.add(self.pick("Relu", "HardSwish", "LeakyRelu", "Sigmoid", "Tanh"), self.name)

    def affine(self):
        shape = self.pick((), (self.channels, *[1] * len(self.size)))
        value = np.asarray(self.rng.uniform(0.5, 1.5, shape), np.float32)
        self.name = self.add(self.pick("Add", "Mul", "Sub", "Div"), self.name, value)

    def excite(self):
        mean = self.add("GlobalAveragePool", self.name)
        gate = self.add("HardSigmoid", self.convolution(mean, self.channels, self.channels))
        scaled = self.add("Mul", self.name, gate)
        self.name = self.pick(scaled, self.add("Add", self.name, scaled))

    def join(self):
        fitting = [(name, channels) for name, channels, size in self.earlier if size == self.size]
        if fitting:
            name, channels = self.pick(*fitting)
            if self.pick(True, False):
                name, channels = self.convolution(name, channels, self.channels), self.channels
            pair = self.pick((name, self.name), (self.name, name))
            if channels == self.channels and self.pick(True, True, False):
                self.name = self.add(self.pick("Add", "Add", "Mul"), *pair)
            else:
                self.name, self.channels = self.add("Concat", *pair, axis=1), self.channels + channels

    def extend(self):
        self.earlier.append((self.name, self.channels, self.size))
        self.pick(*[self.window] * 4, *[self.activate] * 2, self.affine, self.grow, self.excite, self.join, self.join)()


def in_float64(network, feed, output):
    wide = {name: x.astype(np.float64) if x.dtype == np.float32 else x for name, x in network.constants.items()}
    wide_feed = {"x": feed["x"].astype(np.float64)}
    plain = optimize(normalize(read_model(build(network.nodes, wide_feed, [output], wide))), REQUIRED)
    return Model(plain).run(wide_feed)[output]


def check(rng, shape, layers, largest=600):
    network, feed = Network(rng, shape, largest), {"x": normal(rng, *shape)}
    network.window()
    for _ in range(layers):
        network.extend()
    model = build(network.nodes, feed, [network.name], network.constants)
    results = [run(model, feed, threads=threads)[0] for threads in (1, 2, 5)]
    assert_close(results[0], in_float64(network, feed, network.name), 1e-4)
    np.testing.assert_array_equal(results[1], results[0])
    np.testing.assert_array_equal(results[2], results[0])
    assert "numpy" not in kernels_of(model, feed)


@pytest.mark.parametrize("seed", range(12))
def test_small_networks(isa, seed):
    rng = np.random.default_rng(seed)
    for shape in (2, 3, 13, 18), (1, 17, 41):
        check(rng, shape, 12)


@pytest.mark.native
@pytest.mark.parametrize("seed", range(12))
def test_networks_of_many_bands(seed):
    check(
        np.random.default_rng(seed), [(1, 16, 150, 131), (2, 3, 61, 300), (1, 8, 9000), (1, 4, 30, 9, 11)][seed % 4], 8
    )


@pytest.mark.native
@pytest.mark.parametrize("first", range(0, 30, 6))
def test_networks_in_strips(first, strips):
    for seed in range(first, first + 6):
        check(np.random.default_rng(seed), [(1, 16, 7, 403), (2, 24, 5, 250), (1, 16, 3, 2, 300)][seed % 3], 10, 3000)
    assert max(strips) > 2


@pytest.mark.parametrize("pads", [[1, 1, 1, 1], [0, 150, 2, 0], [2, 0, 0, 170]])
def test_strips_of_upsampled_pixels_for_winograds_tiles(pads, rng, strips):
    network, feed = Network(rng, (1, 16, 3, 141)), {"x": normal(rng, 1, 16, 3, 141)}
    y = network.add("Resize", "x", "", "", np.int64([1, 16, 6, 423]))
    y = network.convolution(network.convolution(y, 16, 24, 3, pads=pads), 24, 8)
    model = build(network.nodes, feed, [y], network.constants)
    assert_close(run(model, feed, threads=1)[0], in_float64(network, feed, y), 1e-4)
    assert max(strips) > 1


@pytest.mark.parametrize("size", [(5, 1), (5, 1, 1)])
def test_a_function_leaves_the_borders_of_a_narrow_picture_alone(size, isa):
    x, weights = np.zeros((1, 3, *size), np.float32), np.ones((2, 3, *[3] * len(size)), np.float32)
    nodes = [node("MaxPool", "x", "a", kernel_shape=[1] * len(size)), node("Sigmoid", "a", "b")]
    nodes.append(node("Conv", "b w", "y", pads=[1, 1] * len(size)))
    (y,) = run(build(nodes, {"x": x}, "y", {"w": weights}), {"x": x}, threads=1)
    assert_close(y.reshape(2, 5), [[3, 4.5, 4.5, 4.5, 3]] * 2)


@pytest.mark.parametrize("size", [(40, 44), (900,)])
def test_a_chain_that_overflows_the_cache_is_cut_at_a_narrow_link(rng, strips, size):
    """Each block widens 4 channels to 192 and narrows them again. One block fits the cache, and three do not."""
    network, feed = Network(rng, (2, 4, *size)), {"x": normal(rng, 2, 4, *size)}
    y = "x"
    for _ in range(3):
        y = network.add("Relu", network.convolution(y, 4, 192))
        y = network.convolution(y, 192, 192, 3, group=192, pads=[1, 1] * len(size))
        y = network.add("Relu", network.convolution(network.add("Relu", y), 192, 4))
    model = build(network.nodes, feed, [y], network.constants)
    results = [run(model, feed, threads=threads)[0] for threads in (1, 3)]
    assert_close(results[0], in_float64(network, feed, y), 1e-4)
    np.testing.assert_array_equal(*results)
    steps = weebill.load(model, threads=1)._engine.profile(feed)
    assert len(steps) > 1 and all(step.node.count(",") % 3 == 2 for step in steps)
