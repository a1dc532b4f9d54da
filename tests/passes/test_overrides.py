"""A feed may hold an input that has an initializer."""

import pickle

import numpy as np
import pytest

import weebill
import weebill.ort
from tests.support import assert_close, build, graph, kernels_of, node, normal, run_peer

RNG = np.random.default_rng(0)
X = {"x": normal(RNG, 1, 8, 6, 6)}
ONE = np.ones((), "f")
DEFAULTS = {"w": normal(RNG, 8, 8, 3, 3), "v": normal(RNG, 6, 4), "scale": ONE, "twin": ONE, "spare": ONE}
SIDE = graph([node("Add", "c twin", "t")], {}, "t")
NODES = [
    node("Conv", "x w", "a", pads=[1] * 4),
    node("Mul", "a scale", "a2"),
    node("Mul", "a2 half", "b"),
    node("MatMul", "b v", "c"),
    node("If", "yes", "d", then_branch=SIDE, else_branch=SIDE),
    node("Sub", "d one", "y"),
]
CONSTANTS = DEFAULTS | {"half": np.float32(0.5), "one": ONE, "yes": True}
MODEL = build(NODES, X | DEFAULTS, "y", CONSTANTS)
FIXED = build(NODES, X, "y", CONSTANTS)
FEEDS = [
    {},
    {"scale": np.float32(3)},
    {"w": -DEFAULTS["w"], "twin": np.float32(9)},
    {},
    {"v": normal(RNG, 6, 7)},
    {"scale": -ONE},
]


@pytest.mark.parametrize("memory_limit", [None, 1 << 20])
def test_each_feed_gives_what_onnx_runtime_does(memory_limit):
    model = weebill.load(MODEL, memory_limit=memory_limit)
    assert [info.name for info in model.inputs] == ["x"]
    for feed in FEEDS:
        feed = X | {name: np.asarray(value) for name, value in feed.items()}
        for each in model, model.clone(), pickle.loads(pickle.dumps(model)):
            assert_close(each.run(feed | {"spare": ONE})["y"], run_peer(MODEL, feed)[0])


def test_the_unfed_model_runs_as_if_they_were_constants():
    model = weebill.load(MODEL)
    model.run(X | FEEDS[1])
    assert kernels_of(model, X) == kernels_of(FIXED, X)
    np.testing.assert_array_equal(model.run(X)["y"], weebill.load(FIXED).run(X)["y"])


def weights_that_passes_change(kind):
    """The nodes and the overridable constants of a layer whose large weights `w` are changed at load."""
    w = normal(RNG, 32, 32, 3, 3)
    gamma = normal(RNG, 32) * (np.arange(32) != 5)  # Folding loses the weights of one channel.
    norm = {"gamma": gamma, "beta": normal(RNG, 32), "mean": normal(RNG, 32), "variance": gamma**2 + 1}
    normalized = node("BatchNormalization", "c gamma beta mean variance", "y")
    matrix, flat = w.reshape(-1, 6), {"shape": np.int64([6, -1])}
    return {
        "Conv": ([node("Conv", "x w", "c"), normalized], {"w": w, **norm}),
        "ConvTranspose": ([node("ConvTranspose", "x w", "c", group=2), normalized], {"w": w[:, :16], **norm}),
        "Transpose": ([node("Transpose", "w", "t"), node("MatMul", "x t", "y")], {"w": matrix}),
        "Reshape": ([node("Reshape", "w shape", "t"), node("MatMul", "x t", "y")], {"w": matrix, **flat}),
        "Cast": ([node("Cast", "w", "t", to=1), node("Conv", "x t", "c"), normalized], {"w": w.astype("e"), **norm}),
    }[kind]


@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose", "Transpose", "Reshape", "Cast"])
def test_weights_are_held_once_and_can_still_be_overridden(kind):
    nodes, defaults = weights_that_passes_change(kind)
    x = {"x": normal(RNG, 1, 32, 6, 6)}
    data = build(nodes, x | defaults, "y", defaults)
    model, fixed = weebill.load(data), weebill.load(build(nodes, x, "y", defaults))
    np.testing.assert_array_equal(model.run(x)["y"], fixed.run(x)["y"])
    assert model._engine.weights.nbytes - fixed._engine.weights.nbytes < defaults["w"].nbytes / 8
    for each in model, pickle.loads(pickle.dumps(model)):
        for name in ["gamma", "w", "gamma"] if "gamma" in defaults else ["w"]:
            feed = x | {name: defaults[name] + 1}
            assert_close(each.run(feed)["y"], run_peer(data, feed)[0])


def test_a_wrong_feed_is_refused():
    with pytest.raises(weebill.InputError, match='"w" must have 4 dimensions'):
        weebill.load(MODEL).run(X | {"w": ONE})
    with pytest.raises(weebill.InputError, match='no input "half"'):
        weebill.load(MODEL).run(X | {"scale": ONE, "half": ONE})


def test_before_ir_version_4_they_are_constants():
    with pytest.raises(weebill.InputError, match='no input "scale"'):
        weebill.load(MODEL + b"\x08\x03").run(X | FEEDS[1])


def test_a_session_lists_them():
    session = weebill.ort.InferenceSession(MODEL)
    assert [arg.name for arg in session.get_overridable_initializers()] == ["w", "v", "scale", "twin"]
