"""The file is written at the lowest opset that expresses it."""

import numpy as np
import pytest

from tests.quantizer.models import assert_portable, float_model, result
from tests.support import need, node, normal
from weebill import ops, quantize_model
from weebill.onnx.file import ModelFile
from weebill.onnx.reader import read_model
from weebill.onnx.writer import model_bytes

SHAPE = (2, 16, 5, 5)
CASES = [
    (13, [node("Relu", "a", "y")]),
    (13, [node("Reshape", "a same", "y", allowzero=0)]),
    (14, [node("Reshape", "a same", "y", allowzero=1)]),
    (14, [node("HardSwish", "a", "y")]),
    (14, [node("Cast", "a", "b", to=3), node("Relu", "b", "c"), node("Cast", "c", "d", to=1), node("Max", "a d", "y")]),
    (13, [node("ReduceMean", "a axes", "y", noop_with_empty_axes=0)]),
    (13, [node("ReduceMax", "a", "y")]),
    (18, [node("ReduceMean", "a axes", "b"), node("Mish", "b", "y")]),
    (18, [node("Split", "a", "y z", axis=1, num_outputs=2)]),
    (13, [node("Resize", ["a", "", "scales"], "y", antialias=0, keep_aspect_ratio_policy="stretch")]),
    (19, [node("Pad", "a pads", "y", mode="wrap")]),
    (19, [node("AveragePool", "a", "y", kernel_shape=[2, 2], dilations=[2, 2])]),
    (13, [node("MaxPool", "a", "y", kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)]),
    (17, [node("LayerNormalization", "a gains", "y")]),
    (20, [node("Gelu", "a", "y")]),
]


def source(rng, nodes, opset):
    constants = {"w": normal(rng, 16, 16, 1, 1), "same": np.array(SHAPE), "axes": np.array([2, -1])}
    constants |= {"scales": np.float32([1, 1, 2, 2]), "pads": np.array([0, 0, 1, 1] * 2), "gains": normal(rng, 5)}
    return float_model([node("Conv", "x w", "a"), *nodes], SHAPE, constants, opset=opset)


@pytest.mark.parametrize(("wanted", "nodes"), CASES)
def test_a_new_model_gets_the_opset_that_its_operators_need(wanted, nodes, rng, output):
    model, x = source(rng, nodes, 21), normal(rng, *SHAPE)
    quantize_model(model, None, output, weights_only=True)
    assert read_model(output).opsets == {"": wanted}
    assert_portable(output, x, result(model, x), 0.03)


def test_fused_operators_of_onnx_runtime_become_standard_ones(rng, output):
    graph = read_model(source(rng, [node("com.microsoft.Gelu", "a", "y")], 12)).graph
    model, x = model_bytes(ModelFile(graph, {"": 12, "com.microsoft": 1})), normal(rng, *SHAPE)
    quantize_model(model, None, output, weights_only=True)
    assert read_model(output).opsets == {"": 20}
    assert_portable(output, x, result(model, x), 0.03)


def test_operators_claim_no_opset_that_lacks_them_or_their_attributes():
    schemas = need("onnx").defs
    stable = {name: kind for name, kind in ops.registry().items() if vars(kind).get("stable_since")}
    assert len(stable) > 90
    for name in filter(schemas.has, stable):
        kind = stable[name]
        if not (newest := schemas.get_schema(name)).deprecated:
            oldest = schemas.get_schema(name, kind.added_in.get(name, kind.stable_since))
            assert newest.attributes.keys() - oldest.attributes.keys() <= kind.added_in.keys(), name
