"""A plan that is replayed for a new shape gives exactly what a fresh plan gives.

For a longer search: RANDOM_GRAPHS=1000:5000 tools/test tests/engine/test_symbolic_plans.py
"""

import os
from operator import add, floordiv, mod, mul, sub

import numpy as np
import pytest

import weebill
from tests.support import build, guarded, node, normal
from tools.fuzz.random_graphs import random_model, size_series
from tools.models.catalog import DETECTOR
from weebill._kernels.planning import Tape
from weebill.engine.planner import Planner
from weebill.onnx.writer import model_bytes
from weebill.ops.elementary import Elementary
from weebill.steps.tensor import pinned, varies

SEEDS = range(*map(int, os.environ.get("RANDOM_GRAPHS", "0:120").split(":")))
BATCH = 10


@pytest.fixture
def plannings(monkeypatch):
    """The outcome of each planning that is not a replay."""
    outcomes, plan = [], Planner.plan

    def counted(*arguments):
        outcomes.append("failed")
        result = plan(*arguments)
        outcomes[-1] = "planned"
        return result

    monkeypatch.setattr(Planner, "plan", counted)
    return outcomes


def outcome(model, feed):
    try:
        return {name: (x.dtype, x.shape, x.tobytes()) for name, x in model.run(feed).items()}
    except weebill.WeebillError as error:
        return type(error), str(error)


def compare(source, feeds, plannings, **settings):
    """Return how many of the feeds needed a planning."""
    model, fresh = weebill.load(source, **settings), weebill.load(source, cache_bytes=0, **settings)
    planned = 0
    for feed in feeds:
        wanted = outcome(fresh, feed)
        plannings.clear()
        assert outcome(model, {name: guarded(x) for name, x in feed.items()}) == wanted
        assert "failed" not in plannings or not isinstance(wanted, dict), "it could not be recorded"
        planned += bool(plannings)
    return planned


@pytest.mark.parametrize("first", SEEDS[::BATCH])
def test_random_graphs_over_random_series_of_shapes(first, plannings, monkeypatch):
    isas = weebill.info()["isas"]
    for seed in range(first, min(first + BATCH, SEEDS.stop)):
        print("seed", seed)
        monkeypatch.setenv("WEEBILL_ISA", isas[-1 - seed % 3 % len(isas)])
        file, feed, _ = random_model(seed)
        compare(model_bytes(file), size_series(feed, seed, 10), plannings, threads=1 + seed % 2)


def test_arithmetic_on_symbols_is_replayed_right(rng):
    replayed = 0
    for _ in range(300):
        moves = [(rng.choice([add, sub, mul, mul, floordiv, mod]), *rng.integers(1000, size=2)) for _ in range(12)]

        def work(a, b, moves=moves):
            values = [a, b, 1, 2, -3, 6]
            for function, left, right in moves:
                x, y = values[left % len(values)], values[right % len(values)]
                values.append(function(x, y) if function in (add, sub, mul) or y else x)
            return values

        tape = Tape()
        slot = tape.slot_of(work(*[tape.input(size) for size in rng.integers(2, 9, 2).tolist()]))
        tape.close([slot])
        for sizes in rng.integers(2, 9, (5, 2)).tolist():
            if values := tape.replay(sizes):
                assert values[slot] == work(*sizes)
                replayed += 1
    assert replayed > 1000


def test_a_symbol_that_is_used_as_a_number_pins_the_tape():
    for use in range, float, str, hash, lambda size: np.ones(2) * size, lambda size: "abcdefg"[size]:
        tape = Tape()
        use(tape.input(5) + 1)
        tape.close([])
        assert (tape.replay([5]) is None, tape.replay([4]) is None) == (False, True)


def shape_arithmetic():
    """What exporters write around a decoder's cache: positions, a mask, a scale and a reshape, all from shapes."""
    nodes = [
        *[node("Shape", name, f"{name}_shape") for name in ("x", "past")],
        *[node("Gather", f"{name}_shape one", f"{name}_length") for name in ("x", "past")],
        node("Add", "x_length past_length", "total"),
        node("Range", "past_length total one", "positions"),
        node("Range", "zero total one", "keys"),
        node("Unsqueeze", "positions ones", "column"),
        node("Greater", "keys column", "hidden"),
        node("Cast", "total", "count", to=1),
        node("Concat", "past x", "present", axis=1),
        node("Transpose", "present", "turned", perm=[0, 2, 1]),
        node("MatMul", "x turned", "scores"),
        node("Mul", "scores count", "scaled"),
        node("Where", "hidden low scaled", "masked"),
        node("Div", "total two", "half"),
        node("Unsqueeze", "half zeros", "stop"),
        node("Slice", "present zeros stop ones", "early"),
        node("Concat", "zeros stop rest", "folded", axis=0),
        node("Reshape", "early folded", "y"),
    ]
    constants = {"zero": 0, "one": 1, "two": 2, "zeros": [0], "ones": [1], "rest": [2, 4], "low": np.float32(-9)}
    constants = {name: x if name == "low" else np.int64(x) for name, x in constants.items()}
    return build(nodes, dict.fromkeys(["x", "past"], np.ones((1, 1, 8), np.float32)), "masked y present", constants)


def test_a_growing_cache_is_planned_a_few_times_only(rng, plannings):
    feeds = [{"x": normal(rng, 1, 1, 8), "past": normal(rng, 1, length, 8)} for length in range(8, 200)]
    assert compare(shape_arithmetic(), feeds, plannings) <= 4


def test_sizes_that_are_0_or_1_or_equal_by_chance(rng, plannings):
    sizes = rng.choice([0, 1, 2, 3, 3, 5, 8], (150, 3)).tolist()
    feeds = [{"x": normal(rng, batch, new, 8), "past": normal(rng, batch, old, 8)} for batch, new, old in sizes]
    assert compare(shape_arithmetic(), feeds, plannings) < len({*map(tuple, sizes)})


def test_segments_after_a_shape_that_depends_on_data(rng, plannings):
    nodes = [
        node("Shape", "x", "shape"),
        node("NonZero", "keep", "found"),
        node("Squeeze", "found zeros", "rows"),
        node("Gather", "x rows", "kept"),
        node("Exp", "kept", "y"),
        node("ReduceSum", "rows", "total"),
        node("Add", "shape total", "larger"),
        node("ConstantOfShape", "larger", "z"),
    ]
    feeds = [{"x": normal(rng, size, 3), "keep": np.arange(size) % 2 == 0} for size in range(4, 16)]
    assert compare(build(nodes, feeds[0], "y z", {"zeros": np.int64([0])}), feeds, plannings) <= 3


def test_a_replay_that_fails_gives_the_error_of_a_fresh_plan(rng, plannings):
    nodes = [node("Shape", "x", "shape"), node("Gather", "table shape", "y")]
    feeds = [{"x": normal(rng, size, 2)} for size in (2, 3, 4, 5, 9, 6)]
    assert compare(build(nodes, feeds[0], "y", {"table": normal(rng, 7)}), feeds, plannings) == 3


@pytest.mark.parametrize("op", ["Add", "Mul", "Div"])
@pytest.mark.parametrize("layer", ["Conv", "MatMul"])
def test_arithmetic_with_a_size_does_not_pin_it(rng, plannings, layer, op):
    nodes = [node("Shape", "x", "shape"), node("Gather", "shape two", "size"), node("Cast", "size", "number", to=1)]
    nodes += [node(layer, "x w" if layer == "Conv" else "w x", "a"), node(op, "a number", "y")]
    constants = {"two": np.int64(2), "w": normal(rng, 8, 8, 3) if layer == "Conv" else normal(rng, 8, 8)}
    source = build(nodes, {"x": (np.float32, (1, 8, "n"))}, "y", constants)
    assert compare(source, [{"x": normal(rng, 1, 8, size)} for size in range(28, 40)], plannings) <= 3


def test_pictures_of_new_sizes(rng, plannings):
    sizes = rng.integers(4, 12, (24, 2)) * 32
    feeds = [{"x": normal(rng, 1, 3, *size)} for size in sizes]
    assert compare(DETECTOR, feeds, plannings, threads=2) <= 8


def test_a_cycle_of_more_shapes_than_the_cache_holds_still_hits(rng):
    feeds = [{"x": normal(rng, 1, 1, 8), "past": normal(rng, 1, length, 8)} for length in range(2, 100)]
    roomy = weebill.load(shape_arithmetic())
    for feed in feeds:
        roomy.run(feed)
    model = weebill.load(shape_arithmetic(), cache_bytes=roomy.stats().cache_bytes // 2)
    for feed in 4 * feeds:
        model.run(feed)
    assert model.stats().plan_hits > len(feeds) * 3 // 4


@pytest.mark.parametrize(("cache_bytes", "misses"), [(None, 3), (1000, 9)])
def test_plans_in_use_outgrow_only_the_default_bound(rng, monkeypatch, cache_bytes, misses):
    monkeypatch.setattr("weebill.cache.DEFAULT_BYTES", 1000)
    nodes = [node("NonZero", "x", "a"), node("Neg", "a", "b"), node("NonZero", "b", "c"), node("Neg", "c", "y")]
    model = weebill.load(build(nodes, feed := {"x": normal(rng, 5)}, "y"), cache_bytes=cache_bytes)
    for _ in range(3):
        model.run(feed)
    assert model.stats().plan_misses == misses


def test_same_pads_that_are_computed_from_the_size(rng, plannings):
    nodes, constants = [], {"w": normal(rng, 3, 3, 3, 3), "two": 2, "zeros": [0, 0], "after": [1, 1]}
    for i in range(4):
        nodes += [node("Shape", f"x{i}", f"size{i}", start=2), node("Mod", f"size{i} two", f"before{i}")]
        nodes += [node("Concat", f"zeros before{i} zeros after", f"pads{i}", axis=0)]
        nodes += [node("Pad", f"x{i} pads{i}", f"p{i}"), node("Conv", f"p{i} w", f"x{i + 1}", strides=[2, 2])]
    feeds = [{"x0": normal(rng, 1, 3, *size)} for size in rng.integers(40, 64, (30, 2))]
    assert compare(build(nodes, feeds[0], "x4", constants), feeds, plannings) <= 5


def test_recording_is_given_up_where_it_never_serves(rng, monkeypatch):
    recorded, plan = [], Elementary.plan

    def pinning(op, builder, x):
        recorded.append(varies(x.shape))
        pinned(x.shape)
        return plan(op, builder, x)

    monkeypatch.setattr(Elementary, "plan", pinning)
    model = weebill.load(build([node("Tan", "x", "y")], {"x": normal(rng, 2)}, "y"))
    for size in range(2, 302):
        model.run({"x": np.zeros(size, np.float32)})
    assert len(recorded) == 300 and sum(recorded) <= 11 and sum(recorded[100:]) <= 2
