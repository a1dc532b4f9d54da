"""The planner reuses what it has worked out for an earlier node. Nodes that merely look alike must not share."""

import numpy as np

from tests.support import build, kernels_of, node, normal, run


def test_equal_arguments_with_other_attributes_or_types(rng):
    feed = {"a": normal(rng, 2, 3), "b": normal(rng, 2, 3)}
    nodes = [
        node("Shape", "a", "s"),
        node("Shape", "b", "t"),
        node("Shape", "b", "last", start=1),
        node("Cast", "s", "floats", to=1),
        node("Cast", "t", "ints", to=6),
        node("ConstantOfShape", "s", "zeros", value=np.float32([0.0])),
        node("ConstantOfShape", "t", "negative", value=np.float32([-0.0])),
    ]
    last, floats, ints, zeros, negative = run(build(nodes, feed, "last floats ints zeros negative"), feed)
    assert (last.tolist(), floats.dtype, ints.dtype) == ([3], np.float32, np.int32)
    assert np.signbit(negative).all()
    assert not np.signbit(zeros).any()


def test_one_view_of_tensors_at_other_offsets_strides_and_types(rng):
    feed = {"x": normal(rng, 8, 4), "n": rng.integers(99, size=(4, 4))}
    nodes = [node("Split", "x", "a b", num_outputs=2), node("Transpose", "b", "c")]
    for name in "abcn":
        nodes += [node("Slice", [name, "one", "three"], f"s{name}"), node("Reshape", f"s{name} flat", f"y{name}")]
    constants = {"one": np.int64([1]), "three": np.int64([3]), "flat": np.int64([-1])}
    wanted = feed["x"][:4], feed["x"][4:], feed["x"][4:].T, feed["n"]
    for got, want in zip(run(build(nodes, feed, "ya yb yc yn", constants), feed), wanted, strict=True):
        np.testing.assert_array_equal(got, want[1:3].ravel())


def test_a_large_constant_of_one_value_is_a_scalar(rng):
    feed = {"x": normal(rng, 70, 70), "row": normal(rng, 70)}
    nodes = [node("Shape", "x", "s"), node("ConstantOfShape", "s", "c", value=np.float32([2]))]
    nodes += [node("MatMul", "x x", "p"), node("Mul", "p c", "y"), node("Sub", "c row", "z")]
    model = build(nodes, feed, "y z")
    np.testing.assert_array_equal(run(model, feed)[1], np.tile(2 - feed["row"], (70, 1)))
    assert sorted(kernels_of(model, feed)) == ["elementwise", "matmul"]
