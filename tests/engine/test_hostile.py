"""Damaged and hostile models end in a quick, clear refusal. The reader's own cases are in onnx/ and passes/."""

import gc
import json
import time
import tracemalloc

import numpy as np
import pytest

import weebill
from tests.support import build, graph, node, normal, one_node, run
from weebill import InputError, MemoryLimitError, WeebillError, limits
from weebill._kernels.protobuf import BYTES, INT
from weebill.cli import main
from weebill.onnx.protobuf import Schema, encode
from weebill.onnx.reader import read_model
from weebill.onnx.writer import model_bytes
from weebill.steps.budget import Budget
from weebill.system import memory

ONE = np.ones(1, np.float32)


@pytest.fixture(autouse=True)
def quickly():
    start = time.process_time()
    yield
    assert time.process_time() - start < 60


def ones(name, *shape, dtype=np.float32):
    """A node and a constant that make a tensor of any size out of nothing."""
    return node("ConstantOfShape", f"{name}_shape", name, value=np.ones(1, dtype)), {f"{name}_shape": np.array(shape)}


def on_ones(op, *shapes, dtype=np.float32, **attrs):
    """A model without inputs, of one operator on tensors of ones."""
    makers = [ones(f"x{index}", *shape, dtype=dtype) for index, shape in enumerate(shapes)]
    nodes = [*[maker for maker, _ in makers], node(op, [maker.outputs[0] for maker, _ in makers], "y", **attrs)]
    return build(nodes, {}, "y", {name: value for _, constants in makers for name, value in constants.items()})


@pytest.mark.parametrize("shape", [(1 << 40,), (1 << 31, 1 << 31), (1 << 40, 1 << 40), (-1,), (1 << 62, 4, 0, 8)])
@pytest.mark.parametrize("op", ["Identity", "Exp", "NonZero", "Round"])
def test_impossible_sizes(op, shape):
    with pytest.raises(WeebillError, match=r"needs \d+ bytes|impossible|address|would take"):
        run(on_ones(op, shape), {})


def long_axis_cases(length):
    """Operators that make a table along an axis as they are planned: the shapes of ones, and the constant inputs."""
    return {
        "AveragePool": ([(1, 1, length)], [], {"kernel_shape": [3], "pads": [1, 1]}),
        "Hardmax": ([(1, length)], [], {}),
        "Trilu": ([(1, length)], [], {}),
        "DeformConv": ([(1, 1, 1, length), (1, 1, 1, 1), (1, 2, 1, length)], [], {}),
        "AffineGrid": ([(1, 2, 3)], [np.int64([1, 1, 1, length])], {}),
        "OneHot": ([(1,)], [np.int64(length), np.float32([0, 1])], {}),
        "Resize": ([(1, 1, 4)], [np.float32([]), np.float32([]), np.int64([1, 1, length])], {"mode": "linear"}),
    }


@pytest.mark.parametrize("length", [1 << 40, 1 << 60])
@pytest.mark.parametrize("op", long_axis_cases(1))
def test_tables_along_an_impossible_axis(op, length):
    shapes, others, attrs = long_axis_cases(length)[op]
    nodes = [node("Expand", f"x shape{index}", f"x{index}") for index in range(len(shapes))]
    constants = {f"shape{index}": np.int64(shape) for index, shape in enumerate(shapes)}
    constants |= {f"x{index}": value for index, value in enumerate(others, len(shapes))}
    nodes.append(node(op, [f"x{index}" for index in range(len(shapes) + len(others))], "y", **attrs))
    with pytest.raises(WeebillError, match=r"needs \d+ bytes|impossible|address|would take"):
        run(build(nodes, {"x": ONE}, "y", constants), {"x": ONE})


@pytest.mark.parametrize("shape", [(0, 1 << 62), (1,) * 32])
def test_results_that_numpy_cannot_hold(shape):
    nodes = [node("Reshape", "x shape", "a", allowzero=1), node("Unsqueeze", "a zero", "y")]
    x = ONE[: shape[0]]
    with pytest.raises(WeebillError, match=r"impossible|address|33 dimensions"):
        run(build(nodes, {"x": x}, "y", {"shape": shape, "zero": [0]}), {"x": x})


def test_a_constant_that_would_fold_into_gigabytes_is_left_to_the_run():
    nodes = [node("Concat", [f"c{i}", f"c{i}"], f"c{i + 1}", axis=0) for i in range(30)]
    model = weebill.load(build(nodes, {}, "c30", {"c0": ONE}), memory_limit=200 << 20)
    with pytest.raises(MemoryLimitError):
        model.run({})


def loop(trips, body, condition="on"):
    inputs = {"i": (np.int64, ()), "on": (bool, ()), "a": ONE}
    return node("Loop", [trips, "yes", "x"], "y", body=graph(body, inputs, [condition, body[-1].outputs[0]]))


def run_loop(outer):
    return run(build([outer], {"x": ONE}, "y", {"yes": True, "many": 1 << 62, "some": 50}), {"x": ONE})


@pytest.mark.parametrize("trips", ["", "many"])
def test_a_loop_that_cannot_end_is_refused_at_once(trips):
    with pytest.raises(InputError, match=r"would (never end|make 4,6.* trips), and the limit is 1,000,000"):
        run_loop(loop(trips, [node("Neg", "a", "b")]))


@pytest.mark.timeout(120)
def test_many_trips_of_much_work_are_refused_after_the_first():
    x = np.zeros((500, 500), np.float32)
    source = build([loop("some", [node("MatMul", "a a", "b")])], {"x": x}, "y", {"yes": True, "some": 900_000})
    with pytest.raises(InputError, match=r"would take [\d,]+ s or more"):
        run(source, {"x": x})


def test_loops_share_a_limit_on_trips(monkeypatch):
    monkeypatch.setattr(limits, "LOOP_TRIPS", 1000)
    assert run_loop(loop("some", [node("Neg", "a", "b")]))[0] == 1
    for outer in [
        loop("", [node("Equal", "a a", "going"), node("Neg", "a", "b")], "going"),
        loop("some", [loop("some", [node("Neg", "a", "b")])]),
    ]:
        with pytest.raises(InputError, match="not ended after 1,000 trips"):
            run_loop(outer)


def test_a_loop_that_doubles_its_state_runs_out_of_its_limit():
    source = build([loop("some", [node("Concat", "a a", "b", axis=0)])], {"x": ONE}, "y", {"yes": True, "some": 50})
    with pytest.raises(MemoryLimitError):
        run(source, {"x": ONE}, memory_limit=10 << 20)


ENDLESS = {
    "MatMul": ([(3000, 3000), (3000, 3000)], {}),
    "Gemm": ([(3000, 3000), (3000, 3000)], {}),
    "Einsum": ([(300, 300)] * 6, {"equation": "ab,cd,ac,bd,ad,bc->"}),
    "Conv": ([(1, 1, 600, 600), (1, 1, 300, 300)], {}),
    "ConvTranspose": ([(1, 1, 300, 300), (1, 1, 300, 300)], {}),
    "MaxPool": ([(1, 1, 200_000)], {"kernel_shape": [100_000]}),
    "AveragePool": ([(1, 1, 600, 600)], {"kernel_shape": [300, 300]}),
    "LRN": ([(1, 100_000, 1, 1)], {"size": 100_000}),
    "GRU": ([(10_000, 1, 1), (1, 3000, 1), (1, 3000, 1000)], {}),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", ENDLESS)
def test_much_work_on_little_data_is_neither_folded_nor_run(op, dtype, monkeypatch):
    monkeypatch.setattr(limits, "RUN_SECONDS", 0.05)
    monkeypatch.setattr(limits, "FOLD_SECONDS", 0.05)
    shapes, attrs = ENDLESS[op]
    model = weebill.load(on_ones(op, *shapes, dtype=dtype, **attrs))
    with pytest.raises(InputError, match=f"{op}.*would take"):
        model.run({})


def test_the_borders_of_a_deconvolution_count_as_work(monkeypatch):
    monkeypatch.setattr(limits, "RUN_SECONDS", 0.05)
    x, weights = np.ones((1, 8, 2, 2), np.float32), np.ones((8, 1, 300, 300), np.float32)
    with pytest.raises(InputError, match=r"ConvTranspose.*would take"):
        run(*one_node("ConvTranspose", x, weights, constant=[1], strides=[2, 2]))


@pytest.mark.parametrize("op", ["Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"])
@pytest.mark.parametrize("index", [3, -4, 1 << 32, -1 << 63])
def test_indices_out_of_range(op, index):
    indices = np.array([[index]] if op.endswith("ND") else [index])
    source, feed = one_node(op, np.ones(3, np.float32), indices, *[ONE] * op.startswith("Scatter"))
    model = weebill.load(source)
    with pytest.raises(InputError, match=f"{op}.*out of range"):
        model.run(feed)
    assert model.run(feed | {"x1": indices * 0})["y0"].min() == 1


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        ("Conv", [(4, 2, 1, 1)]),
        ("Conv", [(4, 3, 1)]),
        ("Conv", [(4, 3, 1, 1), (5,)]),
        ("Conv", [(4, 3, 0, 1)]),
        ("Conv", [()]),
        ("ConvTranspose", [(4, 3, 2, 2)]),
        ("MatMul", [(6, 2)]),
        ("BatchNormalization", [(3,), (3,), (2,), (3,)]),
        ("InstanceNormalization", [(2,), (2,)]),
        ("LayerNormalization", [(4,)]),
        ("PRelu", [(4, 1, 1)]),
    ],
)
def test_weights_that_do_not_match_their_operator(rng, op, shapes):
    weights = [np.ones(shape, np.float32) for shape in shapes]
    with pytest.raises(WeebillError, match=f'{op} "y0"'):
        run(*one_node(op, normal(rng, 1, 3, 5, 5), *weights, constant=range(1, 5)))


@pytest.mark.parametrize(
    ("op", "attrs", "message"),
    [
        ("Unsqueeze", {"axes": [np.nan]}, "a list of integers"),
        ("Transpose", {"perm": 0}, "a list of integers"),
        ("Softmax", {"axis": "0"}, "one integer"),
        ("Elu", {"alpha": ONE}, "one number"),
        ("Einsum", {"equation": 1}, "one string"),
    ],
)
def test_attributes_of_the_wrong_type(op, attrs, message):
    with pytest.raises(weebill.ModelError, match=f'{op} "y0": attribute "{next(iter(attrs))}" must be {message}'):
        weebill.load(one_node(op, ONE, opset=12, **attrs)[0])


def test_an_opset_attribute_of_the_wrong_type():
    source, _ = one_node("com.microsoft.QLinearSoftmax", np.uint8([1]), ONE, np.uint8(0), ONE, np.uint8(0), opset=13)
    file = read_model(source)
    file.graph.nodes[0].attrs["opset"] = (13,)
    with pytest.raises(weebill.ModelError, match='attribute "opset" must be one integer'):
        weebill.load(model_bytes(file))


def test_more_outputs_than_an_operator_gives():
    with pytest.raises(weebill.ModelError, match=r"Exp.*it has 2 outputs, but gives at most 1"):
        run(*one_node("Exp", ONE, outputs=2))


def test_an_extra_output_of_a_node_that_would_be_fused_away():
    nodes = [node("Identity", "x", "same extra"), node("Add", "same extra", "y")]
    with pytest.raises(weebill.ModelError, match=r"Identity.*it has 2 outputs, but gives at most 1"):
        weebill.load(build(nodes, {"x": ONE}, "y"))


def test_a_shape_of_thousands_of_axes_gets_a_short_message():
    with pytest.raises(InputError, match=r"cannot expand 2 to 3 x 3 .* x \.\.\.") as caught:
        run(*one_node("Expand", np.ones(2, np.float32), np.full(9000, 3)))
    assert len(str(caught.value)) < 400


@pytest.mark.native
@pytest.mark.parametrize(("room", "message"), [(1 << 40, "more than 20,000 nodes"), (18 << 20, "for the graph")])
def test_a_flood_of_nodes_is_refused_while_it_is_read(room, message, monkeypatch):
    monkeypatch.setattr(limits, "NODES", 20_000 if "nodes" in message else limits.NODES)
    monkeypatch.setattr(memory, "available_bytes", lambda: room)
    monkeypatch.setattr(memory, "_credit", 0)
    source = b"".join(
        encode(Schema((1, "version", INT), (7, "graph", BYTES)), {"version": 8, "graph": b"\n\0" * 10**6})
    )
    tracemalloc.start()
    try:
        with pytest.raises(WeebillError, match=message):
            weebill.load(source)
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


def test_a_budget_in_a_reference_cycle_is_freed_and_its_arrays_live_on():
    budgets = [Budget(None), Budget(None)]
    with budgets[0]:
        array = np.ones(3)
    for budget in budgets:
        budget.itself = budget
    del budget, budgets
    assert gc.collect() >= 2
    array.resize(100_000, refcheck=False)
    assert array.sum() == 3


def test_names_are_escaped_on_the_terminal_and_in_traces(tmp_path, capsys):
    name, path, trace = 'a\x1b]0;b\x07\n"\u202e', tmp_path / "model.onnx", tmp_path / "trace.json"
    model = graph([node("Exp", [name], [name * 2])], {name: (np.float32, (2,))}, [name * 2])
    for op in "Exp", name:
        model.nodes[0].op = op
        path.write_bytes(build(model.nodes, {name: (np.float32, (2,))}, [name * 2]))
        for command in ["inspect"], ["inspect", "--json"], ["profile", "--trace", str(trace)], ["run"]:
            main([command[0], str(path), *command[1:]])
            printed = "".join(capsys.readouterr())
            assert printed and printed.replace("\n", "").isprintable()
    assert trace.read_text().isprintable() and json.loads(trace.read_text())["traceEvents"]


@pytest.mark.parametrize("content", [b"", b"\xff" * 400_000], ids=["truncated", "overwritten"])
def test_a_file_that_changes_after_the_load(rng, tmp_path, content):
    source, feed = one_node("MatMul", normal(rng, 2, 300), normal(rng, 300, 300), constant=[1])
    (path := tmp_path / "model.onnx").write_bytes(source)
    models = weebill.load(path), weebill.load(buffer := bytearray(source))
    path.write_bytes(content)
    buffer[:] = content
    for model in models:
        np.testing.assert_array_equal(model.run(feed)["y0"], run(source, feed)[0])
