"""What `memory_limit` counts is what the process takes, for each kind of weights and on each instruction set."""

import sys

import numpy as np
import pytest

from tests.support import build, node, normal
from tests.support.processes import python

pytestmark = [pytest.mark.native, pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")]

LAYERS = 8
SCALE, ZERO = np.float32(0.01), np.uint8(128)


def int8_values(rng, *shape):
    return rng.integers(-127, 128, shape, np.int8)


def float_conv(rng, size):
    return [node("Conv", "x w", "y", pads=[1] * 4)], {"w": normal(rng, size, size, 3, 3) / size}


def qdq_conv(rng, size):
    nodes = [node("QuantizeLinear", "x s z", "q"), node("DequantizeLinear", "q s z", "r")]
    nodes += [node("DequantizeLinear", "w s", "v"), node("Conv", "r v", "y", pads=[1] * 4)]
    return nodes, {"w": int8_values(rng, size, size, 3, 3), "s": SCALE, "z": ZERO}


def dynamic(op, weights, **attrs):
    nodes = [node("DynamicQuantizeLinear", "x", "q t z"), node(op, "q w z", "n", **attrs), node("Cast", "n", "f", to=1)]
    return [*nodes, node("Mul", "t s", "u"), node("Mul", "f u", "y")], {"w": weights, "s": SCALE}


def dynamic_conv(rng, size):
    return dynamic("ConvInteger", int8_values(rng, size, size, 3, 3), pads=[1] * 4)


def float_matmul(rng, size):
    return [node("MatMul", "x w", "y")], {"w": normal(rng, 4 * size, 4 * size) / size}


def half_matmul(rng, size):
    nodes = [node("Cast", "w", "v", to=1), node("MatMul", "x v", "y")]
    return nodes, {"w": (normal(rng, 4 * size, 4 * size) / size).astype(np.float16)}


def dynamic_matmul(rng, size):
    return dynamic("MatMulInteger", int8_values(rng, 4 * size, 4 * size))


def four_bit_matmul(rng, size):
    n = 4 * size
    constants = {"w": int8_values(rng, n, n // 32, 16).view(np.uint8), "s": np.full(n * n // 32, SCALE)}
    return [node("com.microsoft.MatMulNBits", "x w s", "y", K=n, N=n, block_size=32, accuracy_level=4)], constants


def stacked(layer, rng, size):
    """A model of several such layers, and the shape of its input."""
    nodes, constants = [], {}
    for index in range(LAYERS):
        parts, values = layer(rng, size)
        ends = {"x": f"x{index}", "y": f"x{index + 1}"}
        for part in parts:
            for names in part.inputs, part.outputs:
                names[:] = [ends.get(name, f"{name}{index}") for name in names]
        nodes += parts
        constants |= {f"{name}{index}": value for name, value in values.items()}
    shape = (1, size, 28, 28) if layer.__name__.endswith("conv") else (16, 4 * size)
    return build(nodes, {"x0": (np.float32, shape)}, f"x{LAYERS}", constants)


MEASURE = """
    def resident(field):
        return 1024 * int(open("/proc/self/status").read().split(field + ":")[1].split()[0])

    def use(path):
        model = weebill.load(path, threads=1, memory_limit=1 << 30)
        model.run({"x0": np.ones(model.inputs[0].shape, "f")})
        return model

    use(sys.argv[1])
    before = resident("VmRSS")
    model = use(sys.argv[2])
    print(resident("VmHWM") - before, max(model._engine.loading_bytes, model._engine.executor.budget.peak))
"""
KINDS = [float_conv, qdq_conv, dynamic_conv, float_matmul, half_matmul, dynamic_matmul, four_bit_matmul]


@pytest.mark.parametrize("layer", KINDS)
def test_the_peak_of_resident_memory_is_what_was_counted(layer, isa, rng, tmp_path):
    """A small model of the same kind has brought the code in first."""
    paths = {size: tmp_path / f"{size}.onnx" for size in (16, 192)}
    for size, path in paths.items():
        path.write_bytes(stacked(layer, rng, size))
    resident, counted = map(int, python(MEASURE, *paths.values()).split())
    assert 0.6 * counted - 1e6 < resident < 1.1 * counted + 2e6
