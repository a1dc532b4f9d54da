"""A loop of steady shapes runs inside one program. Any other gives the same results, a trip at a time."""

import os
import re

import numpy as np
import pytest

import weebill
from tests.support import build, graph, node, normal, run_peer
from weebill.engine import loops
from weebill.model import engine_of

RNG = np.random.default_rng(0)
X, H, W = normal(RNG, 6, 2, 4), normal(RNG, 2, 4), normal(RNG, 4, 4)
COUNTER = {"i": (np.int64, ()), "go": (bool, ())}
NUMBERS = {"zero": [0], "one": [1], "two": [2], "four": [4], "unit": 1, "six": 6}
NUMBERS |= {"yes": True, "w": W, "half": np.float32(0.5)}


def nodes_of(text):
    """Each line or part between semicolons is `outputs = Op inputs`, maybe with integer attributes as `name:value`."""
    made = []
    for line in filter(str.strip, text.replace("\n", ";").split(";")):
        outputs, (op, *words) = line.split("=")[0], line.split("=")[1].split()
        attrs = {word.split(":")[0]: int(word.split(":")[1]) for word in words if ":" in word}
        made.append(node(op, [word for word in words if ":" not in word], outputs, **attrs))
    return made


def loop(inputs, outputs, body, carried, results):
    body = nodes_of(body) if isinstance(body, str) else body
    inputs = ["" if name == "-" else name for name in inputs.split()]
    return node("Loop", inputs, outputs, body=graph([node("Identity", "go", "on"), *body], COUNTER | carried, results))


def branches(condition, output, first, second):
    first, second = (graph(side, {}, side[-1].outputs) for side in (nodes_of(first), nodes_of(second)))
    return node("If", condition, output, then_branch=first, else_branch=second)


def check(nodes, feeds, outputs, steady=True, peer=True, **constants):
    """Compare with the executor's own trips, and with ONNX Runtime. Return the last run's kernels."""
    feeds = feeds if isinstance(feeds, list) else [feeds]
    source = build(nodes, feeds[0], outputs, NUMBERS | constants)
    model, slow = weebill.load(source), weebill.load(source)
    for feed in feeds:
        found = model.run(feed)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(loops, "plan_in_line", lambda *_: None)
            references = [slow.run(feed).values()]
        for reference in references + ([run_peer(source, feed)] if peer else []):
            for y, expected in zip(found.values(), reference, strict=True):
                assert (y.dtype, y.shape) == (expected.dtype, expected.shape)
                np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-5)
        hits = model.stats().plan_hits
        kernels = [step.kernel for step in engine_of(model).profile(feed)]
        assert (model.stats().plan_hits - hits == 1 and "numpy" not in kernels) == steady
    return kernels


def test_a_recurrent_cell_at_several_lengths():
    body = "row = Gather x i; p = MatMul h w; s = Add p row; t = Tanh s; y = Neg t"
    nodes = [*nodes_of("s0 = Shape x; n = Gather s0 first"), loop("n yes h0", "last ys", body, {"h": H}, "on t y")]
    feeds = [{"x": normal(RNG, length, 2, 4), "h0": H} for length in (6, 3, 9, 1, 17)]
    check(nodes, feeds, "last ys", first=0)


def test_a_while_loop_with_a_counter_of_its_own_as_tensorflow_writes_it():
    body = "row = Gather x k; t = Add h row; next = Add k unit; more = Less next bound;"
    body += "same = Identity bound; y = Neg t"
    carried = {"k": (np.int64, ()), "bound": (np.int64, ()), "h": H}
    nodes = nodes_of("s0 = Shape x; n = Gather s0 first")
    nodes.append(loop("many yes first n h0", "k1 n1 last ys", body, carried, "more next same t y"))
    feeds = [{"x": normal(RNG, length, 2, 4), "h0": H} for length in (6, 3, 1, 1024, 1025)]
    check(nodes, feeds, "k1 last ys", first=0, many=2**63 - 1)


@pytest.mark.parametrize("limit", ["-", "six"])
def test_data_ends_a_loop(limit):
    body = "t = Mul h half; m = ReduceMax t keepdims:0; more = Greater m half"
    feeds = [{"h0": np.abs(H) * scale} for scale in (0.1, 5, 1e4)]
    check([loop(f"{limit} yes h0", "last", body, {"h": H}, "more t")], feeds, "last")


def test_data_ends_a_loop_that_has_scan_outputs():
    """As in greedy decoding. Only their length ends the segment."""
    body = "t = Mul h half; m = ReduceMax t keepdims:0; more = Greater m half; y = Neg t"
    nodes = [loop("six yes h0", "last ys ms", body, {"h": H}, "more t y m"), node("Add", "ys last", "z")]
    feeds = [{"h0": np.abs(H) * scale} for scale in (0.1, 1e4, 3, 5)]
    assert "jump" in check(nodes, feeds, "z ms", steady=False)


@pytest.mark.parametrize(
    ("body", "results"),
    [
        ("t = Identity b; u = Identity a; y = Neg a", "on t u y"),
        ("t = Add a b; u = Identity t; y = Identity a", "on t u y"),
        ("t = Transpose a; u = Add a b; y = Identity b", "on t u y"),
        ("t = Neg a; u = Transpose t; y = Add a u", "on t u y"),
        ("t = Identity w; u = MatMul a b; y = Identity w", "on t u y"),
        ("p = Exp x0; t = Add p a; q = Neg t; u = Mul q half; y = Sub t b", "on t u y"),
    ],
)
def test_carried_tensors_that_share_memory(body, results):
    nodes = [*nodes_of("x0 = Neg x; x1 = Tanh x"), loop("six - x0 x1", "p1 q1 ys", body, {"a": W, "b": W}, results)]
    check(nodes, {"x": normal(RNG, 4, 4) / 2}, "p1 q1 ys")


def test_a_carried_tensor_is_scattered_into_where_it_lies():
    body = "at = Reshape i one; row = Gather x i; t = ScatterND buffer at row"
    feed = {"x": X, "empty": np.zeros_like(X)}
    check([loop("six yes empty", "full", body, {"buffer": X}, "on t")], feed, "full")
    assert not feed["empty"].any()


@pytest.mark.parametrize(
    ("bounds", "steady"),
    [
        ("a = Unsqueeze i zero; b = Add a one", True),
        ("k = Unsqueeze i zero; a = Mul k two; b = Add a four", True),
        ("k = Unsqueeze i zero; n = Neg k; b = Sub n one; a = Sub b two", True),
        ("k = Gather places i; a = Unsqueeze k zero; b = Add a two", True),
        ("k = Unsqueeze i zero; a = Mul k four; b = Add a four", False),  # the last are clamped
        ("a = Identity zero; k = Unsqueeze i zero; b = Add k one", False),
    ],
)
def test_a_slice_that_moves_with_the_counter(bounds, steady):
    body = f"{bounds}; part = Slice x a b one; s = ReduceSumSquare part one; t = Add h s"
    feeds = [{"x": normal(RNG, 2, length), "h0": H} for length in (14, 17, 15)]
    check([loop("six yes h0", "last", body, {"h": H}, "on t")], feeds, "last", steady, places=[3, 0, 9, 9, -4, 1])


def bags(rng):
    starts = np.array([0, 3, 3, 4, -2, 9])
    feed = {"ids": rng.integers(-20, 20, 12), "starts": starts, "ends": np.array([3, 3, 4, 99, 12, 2])}
    return feed | {"weights": normal(rng, 12)}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("reduction", ["ReduceSum", "ReduceMean", "ReduceMax"])
@pytest.mark.parametrize("width", [1, 8, 19])
def test_embedding_bags_as_torchscript_exports_them(reduction, weighted, width):
    body = "s = Gather starts i; e = Gather ends i; a = Unsqueeze s zero; b = Unsqueeze e zero;"
    body += "part = Slice ids a b zero; rows = Gather table part;"
    body += "f = Slice weights a b zero; g = Unsqueeze f one; scaled = Mul rows g;" * weighted
    body += f"y = {reduction} {'scaled' if weighted else 'rows'} zero keepdims:0"
    nodes, table = [loop("six yes", "ys", body, {}, "on y")], normal(RNG, 20, width)
    assert "range reduction" in check(nodes, bags(RNG), "ys", table=table)
    model = weebill.load(build(nodes, bags(RNG), "ys", NUMBERS | {"table": table}))
    with pytest.raises(weebill.InputError, match="index 20 is out of range"):
        model.run(bags(RNG) | {"ids": np.full(12, 20)})


def test_embedding_bags_as_dynamo_exports_them():
    body = nodes_of("at = Reshape k one; gap = CastLike unit at; to = Add at gap")
    body += nodes_of("a = Slice starts at to; b = Slice ends at to; e = Equal a b")
    body.append(branches("e", "row", "none = Identity zeros", "part = Slice rows a b; total = ReduceSum part zero"))
    body += nodes_of(
        "longer = SequenceInsert found row; step = CastLike unit k; next = Add k step; more = Less next six"
    )
    inner = loop("- yes nothing first", "list k1", body, {"found": X, "k": (np.int64, ())}, "more longer next")
    inputs = inner.attrs["body"].inputs
    inputs[2] = inputs[2]._replace(dtype=weebill.dtypes.container_type("seq", np.dtype(np.float32)), shape=None)
    nodes = [*nodes_of("rows = Gather table ids; nothing = SequenceEmpty"), inner]
    constants = {"table": normal(RNG, 20, 4), "zeros": np.zeros((1, 4), np.float32), "first": 0}
    for attributes in "axis:0", "axis:1", "axis:-1 new_axis:1":
        check(nodes + nodes_of(f"y = ConcatFromSequence list {attributes}"), bags(RNG), "y", **constants)


def test_branches_and_loops_inside_a_loop():
    inputs = {"j": (np.int64, ()), "go2": (bool, ()), "c": H}
    body = graph(nodes_of("on2 = Identity go2; r = MatMul c w; s = Tanh r"), inputs, "on2 s")
    inner = node("Loop", "three yes p", "q", body=body)
    body = nodes_of("row = Gather x i; m = ReduceSum row keepdims:0; big = Greater m half")
    body += [branches("big", "p", "u = Add h row", "v = Exp row; z = Sub v h"), inner, node("Neg", "q", "y")]
    check([loop("six yes h0", "last ys", body, {"h": H}, "on q y")], {"x": X, "h0": H}, "last ys", three=3)


@pytest.mark.parametrize(
    ("inputs", "body", "results"),
    [
        ("six yes h0", "t = Concat h h0 axis:0; y = ReduceSum t", "on t y"),
        ("first yes h0", "t = Neg h; y = Exp t", "on t y"),
        ("- yes h0", "t = Mul h half; m = ReduceMax t keepdims:0; more = Greater m half; y = Exp t", "more t y"),
        ("six yes h0", "t = Neg h; n = NonZero t; y = ReduceSum n", "on t y"),
    ],
)
def test_unsteady_loops(inputs, body, results):
    nodes = [*nodes_of("h0 = Exp x"), loop(inputs, "h1 ys", body, {"h": H}, results), node("Add", "h1 half", "last")]
    check(nodes, {"x": H}, "last ys", steady=False, peer=not inputs.startswith("first"), first=0)


def test_an_error_in_a_branch_that_never_runs_is_none():
    body = nodes_of("m = ReduceMax h keepdims:0; odd = IsNaN m")
    body.append(branches("odd", "t", "u = Reshape h four", "v = Neg h"))
    check([loop("six yes h0", "last", body, {"h": H}, "on t")], {"h0": H}, "last", steady=False)


@pytest.mark.parametrize("backwards", [0, 1])
@pytest.mark.parametrize(("read", "written"), [(0, 0), (1, 2), (-1, -2)])
def test_scan(read, written, backwards):
    x = np.ascontiguousarray(np.moveaxis(X, 0, read))
    body = graph(nodes_of("p = MatMul h w; s = Add p row; t = Tanh s; y = Sub row t"), {"h": H, "row": H}, "t y")
    ways = {"scan_input_axes": [read], "scan_output_axes": [written]}
    ways |= {"scan_input_directions": [backwards], "scan_output_directions": [backwards]}
    nodes = [node("Scan", "h0 x", "last ys", body=body, num_scan_inputs=1, **ways)]
    check(nodes, [{"x": x.take(range(length), read), "h0": H} for length in (6, 4, 3, 1)], "last ys")


def test_new_lengths_replay_a_loop(monkeypatch):
    body = "a = Unsqueeze i zero; b = Add a one; row = Slice x a b zero; t = Add h row; y = Neg t"
    nodes = [*nodes_of("s0 = Shape x; n = Gather s0 first"), loop("n yes h0", "last ys", body, {"h": X}, "on t y")]
    model = weebill.load(build(nodes, {"x": X, "h0": X}, "last ys", NUMBERS | {"first": 0}))
    for length in 5, 6, 7, 9, 12:
        x = normal(RNG, length, 2, 4)
        np.testing.assert_allclose(model.run({"x": x, "h0": X[:1]})["ys"][:, 0], -X[0] - x.cumsum(0), atol=1e-5)
        if length == 6:
            monkeypatch.setattr(loops, "plan_in_line", None)


STATEMENTS = [
    "y = Add a b",
    "y = Sub a b",
    "y = Tanh a",
    "y = Identity a",
    "y = Transpose a",
    "y = Softmax a",
    "yp = MatMul a b; y = Tanh yp",
    "yp = MatMul a w; yq = Add yp b; y = Sigmoid yq",
    "yp = Concat a b axis:0; y = Slice yp two six1",
    "yp = ReduceMean a one; y = Expand yp square",
    "yp = Mod i four; yq = Slice b zero one; yr = Unsqueeze yp one; y = ScatterND a yr yq",
    "yp = Unsqueeze i zero; yq = Add yp four; yr = Slice long yp yq; y = Mul yr a",
    "y = If a b",
    "y = Loop a b",
]


def random_nodes(rng, names, prefix, count, counter):
    """Nodes over 4x4 tensors, whose results are added to `names`."""
    made = []
    for index in range(count):
        y, (a, b) = f"{prefix}_{index}_", map(str, rng.choice(names[-6:], 2))
        statement = STATEMENTS[rng.integers(len(STATEMENTS) - 2 * (len(prefix) > 8))]
        if "If" in statement:
            sides = []
            for side, own in enumerate([[*names], [*names]]):
                sides.append(graph(random_nodes(rng, own, f"{y}{side}", 2, counter), {}, own[-1:]))
            made += nodes_of(f"{y}m = ReduceMean {a} keepdims:0; {y}c = Greater {y}m threshold")
            made.append(node("If", [f"{y}c"], [y], then_branch=sides[0], else_branch=sides[1]))
        elif "Loop" in statement:
            own = [*names, f"{y}a", f"{y}b"]
            inputs = {f"{y}i": (np.int64, ()), f"{y}go": (bool, ()), f"{y}a": W, f"{y}b": W}
            body = graph(random_nodes(rng, own, y, 3, f"{y}i"), inputs, [f"{y}go", *own[-2:]])
            made.append(node("Loop", ["three", "", a, b], [y, f"{y}other"], body=body))
        else:
            words = {"a": a, "b": b, "i": counter, **{f"y{end}": y + end for end in ("", "p", "q", "r")}}
            made += nodes_of(re.sub(r"\b([abi]|y[pqr]?)\b", lambda found, words=words: words[found[0]], statement))
        names.append(y)
    return made


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("RANDOM_LOOPS", "0:60").split(":"))))
def test_random_bodies(seed):
    """Buffers share the arena, and results take their inputs' places. None of that may reach into another trip."""
    rng, names = np.random.default_rng(seed), ["outer", "h1", "h2", "h3"]
    body = random_nodes(rng, names, "t", rng.integers(1, 9), "i")
    body += [node("Identity", [str(name)], [f"r{index}"]) for index, name in enumerate(rng.choice(names[-7:], 4))]
    nodes = nodes_of("outer = Exp x; s1 = Neg x; s2 = Transpose outer")
    nodes.append(loop("five yes s1 s2 x", "e1 e2 e3 ys", body, dict.fromkeys(names[1:4], W), "on r0 r1 r2 r3"))
    constants = {"five": 5, "three": 3, "six1": [6], "square": [4, 4], "threshold": np.float32(0.3141)}
    feed = {"x": normal(rng, 4, 4) / 2, "long": normal(rng, 9, 4)}
    check([*nodes, node("Add", "e1 e2", "sum")], feed, "sum e3 ys", peer=False, **constants)
