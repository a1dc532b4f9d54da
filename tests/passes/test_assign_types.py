"""Which tensors get which type, and what happens where types meet."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import weebill
from tests.passes.test_int8_tensors import ZEROS, Int8Net
from tests.support import assert_close, build, graph, kernels_of, node, normal, run
from weebill.onnx.file import ModelFile
from weebill.onnx.writer import model_bytes

F = np.float32


@pytest.fixture
def half(isa):
    model = build([node("Relu", "x", "y")], {"x": F([0])}, "y")
    if weebill.load(model, precision="float16").precision != "float16":
        pytest.skip(f"{isa} does not compute in float16")


def with_list(net, feed, listed):
    model = graph(net.nodes, feed, net.nodes[-1].outputs, net.constants)
    model.metadata["weebill.float16_layers"] = listed
    return model_bytes(ModelFile(model, {"": 21}))


def mixed_network(rng):
    """An int8 layer, a float one that is listed as float16, another int8 one, and a float one that is not listed."""
    net, feed = Int8Net(rng), {"x": normal(rng, 1, 4, 9, 10)}
    y = net.add("Conv", net.pointwise(net.int8("x"), 16, 4), normal(rng, 16, 16, 3, 3) / 12, pads=[1] * 4)
    listed = json.dumps([net.nodes[-1].name])
    y = net.layer(net.int8(net.add("Relu", y)), (16, 16, 1, 1))
    net.add("Conv", y, normal(rng, 5, 16, 1, 1))
    return net, feed, listed


@pytest.mark.every_cpu
def test_int8_and_float16_layers_follow_each_other_in_one_chain(half, rng):
    net, feed, listed = mixed_network(rng)
    model = weebill.load(with_list(net, feed, listed), threads=1)
    (kernel,) = kernels_of(model, feed)
    assert {"int8 gemm", "to float16", "gemm", "to float32"} <= set(kernel.split("+"))
    (found,) = model.run(feed).values()
    assert_close(found, run(with_list(net, feed, "[]"), feed)[0], 0.02)
    assert_array_equal(*pickle.loads(pickle.dumps(model)).run(feed).values(), found)


def test_a_list_of_float16_layers_costs_other_cpus_nothing(rng, monkeypatch):
    monkeypatch.setattr("weebill.passes.half_precision.has_float16", lambda isa: False)
    net, feed, listed = mixed_network(rng)
    assert "float16" not in "".join(kernels_of(with_list(net, feed, listed), feed))


@pytest.mark.parametrize("listed", ["conv", '{"a": 1}', "[1]", "[" * 100_000])
def test_a_faulty_list_is_refused(rng, listed):
    net, feed, _ = mixed_network(rng)
    with pytest.raises(weebill.ModelError, match="JSON list"):
        weebill.load(with_list(net, feed, listed))


def test_weights_beyond_the_range_keep_their_layer_in_float32(half, rng):
    feed = {"x": normal(rng, 3, 8)}
    model = build([node("MatMul", "x w", "y")], feed, "y", {"w": 1e6 * normal(rng, 8, 5)})
    assert_array_equal(run(model, feed, precision="float16")[0], run(model, feed)[0])


def test_arithmetic_after_a_reshape_keeps_its_digits(half, rng):
    """A detector adds its anchors there."""
    net, feed = Int8Net(rng), {"x": F(rng.integers(0, 4, (1, 4, 3, 3)))}
    rows = net.add("Reshape", net.add("Conv", "x", np.eye(4, dtype=F)[..., None, None]), np.int64([1, 4, 9]))
    model = build(
        [*net.nodes, node("Add", [rows, "anchors"], "y")], feed, "y", net.constants | {"anchors": F([4096.5])}
    )
    assert_array_equal(run(model, feed, precision="float16")[0], feed["x"].reshape(1, 4, 9) + 4096.5)


def test_views_of_like_tensors_keep_their_own_parameters(rng):
    net = Int8Net(rng)
    source, results = net.int8("x"), []
    for scale, zero in (1 / 8, ZEROS[0]), (1 / 32, ZEROS[1]):
        flipped = net.add("Transpose", net.pointwise(source, 6, 4, scale=scale, zero=zero), perm=[0, 1, 3, 2])
        results.append(net.layer(flipped, (5, 6, 1, 1)))
    net.stages(normal(rng, 1, 4, 5, 7), *results)


def test_an_int8_tensor_keeps_its_parameters_across_segments_and_into_subgraphs(rng):
    net = Int8Net(rng)
    y = net.pointwise(net.int8("x"), 6, 4, scale=1 / 8)
    before = net.layer(y, (5, 6, 1, 1))
    found = net.add("NonZero", before)
    body = graph([node("Add", ["total", y], "sum")], {"i": np.int64(0), "go": np.True_, "total": F(0)}, "go sum")
    total = net.add("Loop", np.int64(2), np.True_, F(0), body=body)
    branches = {"then_branch": graph([], {}, [y]), "else_branch": graph([], {}, [before])}
    net.stages(normal(rng, 1, 4, 5, 7), found, total, net.add("If", np.True_, **branches), net.layer(y, (3, 6, 1, 1)))
