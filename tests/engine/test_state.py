"""States: tensors that live between runs."""

import gc
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import partial

import numpy as np
import pytest

import weebill
from tests.support import assert_close, build, decoders, node, normal
from tools.models.decoding import first_feed, next_feed

F, I64 = np.float32, np.int64
DECODERS = {
    "optimum": decoders.llama,
    "genai": partial(decoders.llama, genai=True),
    "whisper": decoders.whisper_decoder,
}


def accumulator(name="h", result="next_h", shape=("batch", 4), **settings):
    nodes = [node("Add", ["x", name], [result]), node("Neg", [result], "y")]
    return weebill.load(build(nodes, {"x": (F, ("batch", 4)), name: (F, shape)}, ["y", result]), **settings)


def recorder(*more, **settings):
    """It appends its input to a log, and then looks up a row of that."""
    nodes = [node("Concat", "past x", "present", axis=0), *more, node("Gather", "present index", "y")]
    inputs = {"x": (F, (None, 64)), "index": (I64, (None,)), "past": (F, (None, 64))}
    return weebill.load(build(nodes, inputs, "y present"), **settings)


def without_cache(feed):
    return {name: x for name, x in feed.items() if not name.startswith("past")}


def steps_of(model, call):
    model._engine.executor.profile = steps = []
    call()
    model._engine.executor.profile = None
    return steps


@pytest.mark.parametrize(
    ("name", "result"),
    [
        *[("h", "next_h"), ("h", "new_h"), ("h", "h_out"), ("h_in", "h_out"), ("in_h", "out_h"), ("h", "hn")],
        *[("state", "stateN"), ("past.0.conv", "present.0.conv"), ("past_key_values.0.key", "present.0.key")],
    ],
)
@pytest.mark.parametrize("shape", [("batch", 4), (None, 4), ("h_dynamic_axes_1", 4), (3, 4)], ids=str)
def test_the_usual_pairs_are_found(rng, name, result, shape):
    state, frames = accumulator(name, result, shape).state(), normal(rng, 5, 3, 4)
    assert state.pairs == {result: name} and [*state] == [name] and not state[name].any()
    for frame, total in zip(frames, frames.cumsum(0), strict=True):
        outputs = state.run({"x": frame})
        assert [*outputs] == ["y"]
        np.testing.assert_array_equal(outputs["y"], -total)
    np.testing.assert_array_equal(state[name], total)


def test_a_stream_that_is_named_like_a_state_is_fed():
    nodes = [node("Add", "audio_in h_in", "h_out"), node("Neg", "h_out", "audio_out")]
    model = weebill.load(build(nodes, dict.fromkeys(["audio_in", "h_in"], (F, (4,))), "audio_out h_out"))
    assert model.state().pairs == {"h_out": "h_in"}


def test_other_names_need_pairs():
    model = accumulator("memory", "sum")
    with pytest.raises(weebill.InputError, match=r'give pairs=.*"sum" to "x", "memory"'):
        model.state()
    state = model.state({"sum": "memory"})
    assert [state.run({"x": np.ones((1, 4), F)})["y"][0, 0] for _ in range(3)] == [-1, -2, -3]
    mistakes = {"no output": {"z": "x"}, "no input": {"y": "z"}, "twice": {"y": "x", "sum": "x"}, "must map": ["y"]}
    for message, pairs in mistakes.items():
        with pytest.raises(weebill.InputError, match=message):
            model.state(pairs)


def test_mistakes_leave_the_state_as_it_was():
    state, ones = accumulator(shape=(1, 4)).state(), np.ones((1, 4), F)
    state.run({"x": ones})
    mistakes = {
        "which the state holds": lambda: state.run({"x": ones, "h": ones}),
        "lacks input": lambda: state.run({}),
        '"next_h" cannot be fed back': lambda: state.run({"x": np.ones((2, 4), F)}),
        'holds no input "x"': lambda: state["x"],
        "must have shape 1x4": lambda: state.__setitem__("h", np.ones((1, 5), F)),
    }
    for message, call in mistakes.items():
        with pytest.raises(weebill.InputError, match=message):
            call()
    with pytest.raises(weebill.CancelledError):
        state.run({"x": ones}, timeout=0)
    np.testing.assert_array_equal(state["h"], ones)


@pytest.mark.parametrize("kind", ["fed back", "in place"])
def test_values_are_copied_in_and_out(rng, kind):
    model, name, width = (accumulator(), "h", 4) if kind == "fed back" else (recorder(), "past", 64)
    feed = {"x": normal(rng, 1, width)} | ({"index": [0]} if name == "past" else {})
    state, value = model.state(), normal(rng, 1, width)
    state[name] = given = value.copy()
    given[...] = state[name][...] = 0
    np.testing.assert_array_equal(state[name], value)
    state.run(feed)
    kept, copies = state[name], [state.copy(), deepcopy(state)]
    state.run(feed)
    for other in copies:
        np.testing.assert_array_equal(other[name], kept)
        other.run(feed)
        np.testing.assert_array_equal(other[name], state[name])
    state.reset()
    assert not state[name].any() and state[name].shape == (0 if name == "past" else 1, width)


@pytest.mark.parametrize("between", [[], [node("NonZero", "x", "places")]], ids=["one segment", "two"])
def test_a_cache_grows_by_any_amounts(rng, between):
    state, rows = recorder(*between).state(), normal(rng, 3000, 64)
    for start, stop in zip(ends := [0, 0, 1, 2, 2, 250, *range(251, 270), 2000, 2001], [*ends[1:], 3000], strict=True):
        index = np.arange(stop)[::-7]
        np.testing.assert_array_equal(state.run({"x": rows[start:stop], "index": index})["y"], rows[index])
    np.testing.assert_array_equal(state["past"], rows)


def test_a_run_that_fails_after_appending_changes_nothing(rng):
    state, rows = recorder().state(), normal(rng, 3, 64)
    state.run({"x": rows[:2], "index": [0]})
    with pytest.raises(weebill.InputError, match="out of range"):
        state.run({"x": -rows, "index": [9]})
    state.run({"x": rows[2:], "index": [0]})
    np.testing.assert_array_equal(state["past"], rows)


def test_a_run_that_fails_after_overwriting_needs_a_reset(rng):
    nodes = [node("TensorScatter", "past x at", "present", axis=1), node("Gather", "present index", "y", axis=1)]
    inputs = {"x": (F, (1, 2, 4)), "at": (I64, (1,)), "index": (I64, (None,)), "past": (F, (1, 9, 4))}
    state, x = weebill.load(build(nodes, inputs, "y present", opset=24)).state(), normal(rng, 1, 2, 4)
    state.run({"x": x, "at": [3], "index": [0]})
    with pytest.raises(weebill.InputError, match="position of sequence 0"):
        state.run({"x": x, "at": [8], "index": [0]})
    np.testing.assert_array_equal(state["past"], np.pad(x, [(0, 0), (3, 4), (0, 0)]))
    with pytest.raises(weebill.InputError, match="out of range"):
        state.run({"x": x, "at": [0], "index": [99]})
    for call in lambda: state["past"], state.copy, lambda: state.run({"x": x, "at": [0], "index": [0]}):
        with pytest.raises(weebill.InputError, match="must be reset"):
            call()
    state.reset()
    np.testing.assert_array_equal(state.run({"x": x, "at": [0], "index": [1, 3]})["y"], [[x[0, 1], [0] * 4]])


def test_a_cache_that_is_also_cut_or_read_is_fed_back(rng):
    nodes = [node("Concat", "past x", "whole", axis=0), node("Slice", "whole start stop", "present")]
    nodes.append(node("ReduceSum", "past", "y"))
    source = build(nodes, {"x": (F, (2,)), "past": (F, (None,))}, "y present", {"start": [-3], "stop": [99]})
    state = weebill.load(source).state()
    assert [state.run({"x": [n, n + 1]})["y"].item() for n in (1, 3, 5, 7)] == [0, 3, 9, 15]


@pytest.mark.parametrize("op", ["Attention", "com.microsoft.MultiHeadAttention"])
def test_attention_with_its_own_past(rng, op):
    gaps, attrs = ([""], {"q_num_heads": 2, "kv_num_heads": 2}) if op == "Attention" else ([""] * 3, {"num_heads": 2})
    layer = node(op, ["x", "x", "x", *gaps, "past_k", "past_v"], "y present_k present_v", **attrs)
    inputs = {"x": (F, (None, None, 16))} | dict.fromkeys(["past_k", "past_v"], (F, (None, 2, None, 8)))
    model = weebill.load(build([layer], inputs, layer.outputs, opset=23))
    state, past = model.state(), np.zeros((2, 3, 2, 0, 8), F)
    for tokens in 3, 1, 20, 1:
        x = normal(rng, 3, tokens, 16)
        y, *past = model.run({"x": x, "past_k": past[0], "past_v": past[1]}).values()
        np.testing.assert_array_equal(state.run({"x": x})["y"], y)
    np.testing.assert_array_equal(state["past_v"], past[1])
    assert "concat" not in [step.kernel for step in steps_of(model, lambda: state.run({"x": x}))]


@pytest.mark.parametrize("form", DECODERS)
def test_a_decoder_gives_what_the_plain_loop_gives(form):
    model = weebill.load(DECODERS[form](), threads=2)
    state, feed = model.state(), first_feed(model.inputs, range(7))
    for token in range(12):
        outputs = model.run(feed)
        np.testing.assert_array_equal(state.run(without_cache(feed))["logits"], outputs["logits"])
        feed = next_feed(feed, outputs, token)
    for name in state:
        np.testing.assert_array_equal(state[name], feed[name])
    storage = dict(state._storage)
    assert len(storage) == (2 if form == "whisper" else 4)
    state.run(without_cache(feed))
    assert all(state._storage[number] is array for number, array in storage.items())


def test_states_share_a_model_between_threads(rng):
    model, rows = recorder(), normal(rng, 4, 60, 64)

    def record(own):
        state = model.state()
        for row in own:
            assert_close(state.run({"x": row[None], "index": [-1]})["y"][0], row, 0)
        return state["past"]

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal([*pool.map(record, rows)], rows)


def test_states_count_towards_the_memory_limit():
    model, feed = recorder(memory_limit=4 << 20), {"x": np.ones((1024, 64), F), "index": [0]}

    def filled():
        state = model.state()
        with pytest.raises(weebill.MemoryLimitError, match="for states"):
            for _ in range(17):
                state.run(feed)
        return state

    first = filled()
    length = len(first["past"])
    assert 4096 <= length < 16384 and first["past"].all()
    assert len(filled()["past"]) < length
    del first
    gc.collect()
    assert len(filled()["past"]) == length


def test_an_input_with_an_initializer_is_refused_for_that():
    nodes = [node("Add", "x h", "next_h"), node("Mul", "next_h gain", "y")]
    inputs = dict.fromkeys(["x", "h", "gain"], (F, (2,)))
    model = weebill.load(build(nodes, inputs, "y next_h", {"gain": np.ones(2, F)}))
    with pytest.raises(weebill.InputError, match='cannot override the initializer of "gain"'):
        model.state().run({"x": [1, 2], "gain": [3, 4]})
    with pytest.raises(weebill.InputError, match="has an initializer cannot be paired"):
        model.state({"y": "gain"})
