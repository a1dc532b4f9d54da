"""A rewrite may change the last bits. It may not lose a cancellation or a factor, or make or unmake an infinity."""

import numpy as np
import pytest

from tests.support import build, node, run

INF = float("inf")
FUNCTIONS = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
RUNS = [
    [("Sub", 0.3), ("Mul", 1e9)],
    [("Mul", -1), ("Add", 0.3), ("Mul", -1e9)],
    [("Mul", 3), ("Sub", np.float32(0.3) * np.float32(3)), ("Mul", 1e9)],
    [("Add", 1e9), ("Sub", 1e9)],
    [("Mul", -INF)],
    [("Add", 1), ("Mul", INF)],
    [("Add", INF), ("Mul", 2)],
    [("Mul", 1e30), ("Mul", 1e30), ("Mul", 1e-30)],
    [("Mul", 1e-30), ("Mul", 1e30), ("Mul", 1e30)],
]
ONE = np.ones((1, 1, 1, 1), "f")
LAYERS = {
    "MaxPool": (node("MaxPool", "x", "t0", kernel_shape=[3, 3]), {}),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("steps", RUNS, ids=str)
def test_scalar_steps_after_a_layer_are_taken_one_by_one(layer, steps, isa):
    first, constants = LAYERS[layer]
    x, want = np.full((1, 1, 3, 3), 0.3, "f"), np.float32(0.3)
    nodes = [first, *[node(op, f"t{i} c{i}", f"t{i + 1}") for i, (op, _) in enumerate(steps)]]
    constants = constants | {f"c{i}": np.float32(c) for i, (_, c) in enumerate(steps)}
    with np.errstate(all="ignore"):
        for op, c in steps:
            want = FUNCTIONS[op](want, np.float32(c))
    (got,) = run(build(nodes, {"x": x}, f"t{len(steps)}", constants), {"x": x})
    np.testing.assert_allclose(got, want, rtol=1e-6)
