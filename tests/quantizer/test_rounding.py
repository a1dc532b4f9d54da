import numpy as np
import pytest

from tests.quantizer.models import relative_error
from tests.support import graph, node, normal, run_op
from weebill.model import Model
from weebill.quantizer.calibration import Statistics, observe_input
from weebill.quantizer.editing import Editor
from weebill.quantizer.layers import Layer
from weebill.quantizer.rounding import round_weights


def observe(layer, x):
    statistics = Statistics(layer)
    editor = Editor(graph([layer.node], {"x": x}, "y", {"w": layer.values}))
    observe_input(editor, layer.node, statistics)
    Model(editor.finish()).run({"x": x})
    return statistics


@pytest.mark.parametrize(
    ("op", "shape", "attrs"),
    [
        ("Conv", (6, 70, 3, 3), {"group": 2}),
        ("ConvTranspose", (1200, 5, 2, 3), {"group": 2}),
        ("MatMul", (1031, 3), {}),
        ("Gemm", (3, 1024), {"transB": 1}),
    ],
)
def test_blocks_hold_each_weight_once_beside_its_channel(op, shape, attrs, rng):
    layer = Layer(node(op, "x w", "y", **attrs), normal(rng, *shape))
    np.testing.assert_array_equal(layer.from_blocks(layer.to_blocks(layer.values)), layer.values)
    channel = np.indices(shape)[layer.input_axis]
    if op == "Conv":
        channel[3:] += 70
    assert (layer.to_blocks(channel) == layer.by_input(np.arange(layer.channels))).all()


def test_hessians_give_the_energy_of_the_layers_output(rng):
    attrs = {"pads": [2, 1, 2, 1], "dilations": [2, 1], "group": 2}
    layer = Layer(node("Conv", "x w", "y", **attrs), normal(rng, 6, 4, 3, 3))
    x = normal(rng, 2, 8, 7, 9) + 1
    statistics = observe(layer, x)
    blocks = layer.to_blocks(layer.values)
    y = run_op("Conv", x, layer.values, **attrs)
    assert (blocks * (statistics.hessians @ blocks)).sum() == pytest.approx(np.square(y).sum(), rel=1e-4)


def test_compensated_rounding_beats_the_nearest_value_on_new_inputs(rng):
    mixing = normal(rng, 8, 64)
    seen, new = (normal(rng, 500, 8) @ mixing + 0.1 * normal(rng, 500, 64) for _ in range(2))
    layer = Layer(node("MatMul", "x w", "y"), normal(rng, 64, 20))
    statistics = observe(layer, seen)
    nearest, compensated = (
        relative_error(new @ np.multiply(*round_weights(layer, 8, known)), new @ layer.values)
        for known in (None, statistics)
    )
    assert compensated < 0.5 * nearest
