import numpy as np
import pytest

from tests.support import build, graph, node, run
from weebill.onnx.file import ModelFile
from weebill.passes import PORTABLE, optimize
from weebill.passes.canonical import normalize

FEED = {"x": np.float32([1.5, -2.5])}


def operators(nodes, constants=None):
    result = optimize(normalize(ModelFile(graph(nodes, FEED, "y", constants), {"": 17})), PORTABLE)
    return [n.op for n in result.nodes]


def test_a_cast_to_the_same_type_goes():
    nodes = [node("Relu", "x", "a"), node("Cast", "a", "b", to=1), node("Neg", "b", "y")]
    assert operators(nodes) == ["Relu", "Neg"]


def test_a_round_trip_stays():
    nodes = [node("Cast", "x", "a", to=6), node("Cast", "a", "y", to=1)]
    assert run(build(nodes, FEED, "y"), FEED)[0].tolist() == [1, -2]


def test_a_constant_cast_like_a_computed_tensor_folds():
    nodes = [node("Relu", "x", "a"), node("CastLike", "k a", "b"), node("Mul", "a b", "y")]
    assert operators(nodes, {"k": np.int64(3)}) == ["Relu", "Mul"]


def test_a_second_output_has_a_type_of_its_own():
    nodes = [node("TopK", "x k", "values places"), node("Cast", "places", "y", to=1)]
    assert run(build(nodes, FEED, "y", {"k": np.int64([2])}), FEED)[0].dtype == np.float32


def test_a_cast_like_dequantized_halves_overflows():
    feed = {"q": np.int8([1]), "x": np.float32([1e5])}
    nodes = [node("DequantizeLinear", "q scale", "h"), node("CastLike", "x h", "c"), node("Cast", "c", "y", to=1)]
    assert run(build(nodes, feed, "y", {"scale": np.float16(0.5)}), feed)[0] == np.inf


SIDE = graph([node("Neg", "h", "negative")], {}, "negative")


@pytest.mark.parametrize(
    "nodes",
    [
        [node("If", "yes", "like", then_branch=SIDE, else_branch=SIDE)],
        [node("SequenceConstruct", "h", "s"), node("SequenceAt", "s zero", "like")],
        [node("SplitToSequence", "h", "s"), node("ConcatFromSequence", "s", "like", axis=0)],
        [
            node("SequenceEmpty", "", "e", dtype=10),
            node("SequenceInsert", "e h", "s"),
            node("SequenceAt", "s zero", "like"),
        ],
        [node("Optional", "h", "o"), node("OptionalGetElement", "o", "like")],
    ],
)
def test_types_are_followed_through_branches_and_containers(nodes):
    feed = {"h": np.float16([1]), "x": np.float32([1e5]), "yes": np.array(True)}
    nodes = [*nodes, node("CastLike", "x like", "c"), node("Cast", "c", "y", to=1)]
    assert run(build(nodes, feed, "y", {"zero": 0}), feed)[0] == np.inf
