import gc
import pickle
import time

import numpy as np
import pytest

import weebill
from tests.support import build, graph, need, node, run, run_op
from weebill import limits
from weebill.dtypes import read_type
from weebill.graph import ValueInfo
from weebill.onnx.file import Function, ModelFile, Reference
from weebill.onnx.reader import read_model
from weebill.onnx.writer import model_bytes
from weebill.passes.canonical import normalize, unsupported

X = np.arange(6, dtype=np.float32).reshape(1, 2, 3)
FEED = {"x": X}


def with_functions(nodes, outputs, **functions):
    named = {f"local.{name}": function for name, function in functions.items()}
    return model_bytes(ModelFile(graph(nodes, FEED, outputs), {"": 17, "local": 1}, named))


def function(nodes, opset=17, **attributes):
    return Function(graph(nodes, {"a": X}, "b"), attributes, {"": opset, "local": 1})


def test_functions_are_inlined_with_their_attributes_and_opsets():
    model = with_functions(
        [node("local.Outer", "x", "b", where=[3]), node("local.Inner", "x", "a"), node("local.Outer", "x", "c")],
        "a b c",
        Inner=function([node("Unsqueeze", "a", "b", axes=Reference("axes"))], opset=11, axes=(0,)),
        Outer=function(
            [node("Transpose", "a", "x"), node("local.Inner", "x", "b", axes=Reference("where"))], where=None
        ),
    )
    assert [y.shape for y in run(model, FEED)] == [(1, 1, 2, 3), (3, 2, 1, 1), (1, 3, 2, 1)]


def test_calls_share_the_constants_of_their_function():
    body = [node("Constant", "", "k", value=np.zeros(100, np.int64)), node("Gather", "a k", "b")]
    model = with_functions([node("local.F", "x", "t"), node("local.F", "t", "y")], "y", F=function(body))
    assert len(normalize(read_model(model)).constants) == 1
    assert run(model, FEED)[0].shape == (100, 2, 3)


def test_recursion_and_explosion_are_refused(monkeypatch):
    call = [node("local.F0", "x", "y")]
    with pytest.raises(weebill.UnsupportedError, match="nested"):
        weebill.load(with_functions(call, "y", F0=function([node("local.F0", "a", "b")])))
    doubling = {f"F{i}": function([node(f"local.F{i + 1}", *pair) for pair in ("at", "tb")]) for i in range(30)}
    monkeypatch.setattr(limits, "NODES", 5000)
    with pytest.raises(weebill.UnsupportedError, match="5,000 nodes"):
        weebill.load(with_functions(call, "y", **doubling))


def test_subgraphs_may_reuse_names():
    branches = {
        "then_branch": graph([node("Reshape", "late k", "t")], {}, "t", {"k": np.int64([6])}),
        "else_branch": graph([node("Constant", "", "k", value_ints=[3, 2]), node("Reshape", "x k", "t")], {}, "t"),
    }
    nodes = [node("If", "c", "y", **branches), node("Transpose", "x", "late")]
    model = build(nodes, {"c": np.True_, **FEED}, "y k", {"k": np.int64([5])})
    for condition, want in [(np.True_, X.T.ravel()), (np.False_, X.reshape(3, 2))]:
        assert [y.tolist() for y in run(model, {"c": condition, **FEED})] == [want.tolist(), [5]]


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (["ay", "ya"], "cycle"),
        (["yy"], "cycle"),
        (["qy"], 'Identity "y" needs "q", which nothing defines'),
        (["xa"], 'an output needs "y"'),
        (["xy", "xy"], '"y" is defined twice'),
        (["xy", "yx"], '"x" is defined twice'),
    ],
)
def test_broken_graphs(pairs, message):
    with pytest.raises(weebill.ModelError, match=message):
        weebill.load(build([node("Identity", *pair) for pair in pairs], FEED, "y"))


def test_everything_unsupported_is_listed_at_once():
    steps = [("Nonesuch", {}), ("a.b.Other", {}), ("weebill.Conv", {}), ("Reshape", {}), ("Identity", {"odd": 1})]
    model = graph([node(op, f"t{i}", f"t{i + 1}", **attrs) for i, (op, attrs) in enumerate(steps)], {}, "t5")
    model.inputs = [ValueInfo("t0", read_type(16), None)]
    data = model_bytes(ModelFile(model, {"": 4}))
    listed = unsupported(read_model(data))
    assert listed == [
        *("Nonesuch", "a.b.Other", "weebill.Conv", "Reshape at opset 4 (it needs 5 or later)"),
        *('Identity (attribute "odd" is not supported)', "type bfloat16"),
    ]
    with pytest.raises(weebill.UnsupportedError) as caught:
        weebill.load(data)
    assert all(phrase in str(caught.value) for phrase in listed)


def test_outputs_select_inner_tensors_and_drop_the_rest():
    data = build([node("Transpose", "x", "inner"), node("Nonesuch", "inner other", "y")], {**FEED, "other": X}, "y")
    model = weebill.load(data, outputs=["inner", "x"])
    assert [info.name for info in model.inputs] == ["x"]
    assert [(name, y.shape) for name, y in model.run(FEED).items()] == [("inner", (3, 2, 1)), ("x", X.shape)]
    assert [info.dtype for info in model.outputs] == [X.dtype] * 2
    for copy in model, model.clone(), pickle.loads(pickle.dumps(model)):
        assert list(copy.run({**FEED, "other": X})) == ["inner", "x"]
    with pytest.raises(weebill.InputError, match='no input "stray";'):
        model.run({**FEED, "other": X, "stray": X})
    with pytest.raises(weebill.InputError, match='lacks input "x"'):
        model.run({"other": X})
    with pytest.raises(weebill.InputError, match='no tensor "iner"; it has "inner"'):
        weebill.load(data, outputs=["iner"])
    for wrong in ("inner", [], [1]):
        with pytest.raises(weebill.InputError, match="list of one or more names"):
            weebill.load(data, outputs=wrong)


def test_a_later_opset_is_refused():
    with pytest.raises(weebill.UnsupportedError, match=r"opset 99 of ONNX .* newest .* is 29.*version_converter"):
        weebill.load(build([node("Neg", "x", "y")], FEED, "y", opset=99))
    scaler = graph([node("ai.onnx.ml.Scaler", "x", "y", offset=[0.0], scale=[2.0])], FEED, "y")
    with pytest.raises(weebill.UnsupportedError, match=r"opset 6 of ai\.onnx\.ml"):
        weebill.load(model_bytes(ModelFile(scaler, {"": 21, "ai.onnx.ml": 6})))
    unused_domain = model_bytes(ModelFile(scaler, {"": 99, "ai.onnx.ml": 5}))
    np.testing.assert_array_equal(run(unused_domain, FEED)[0], 2 * X)


def test_a_file_that_was_optimised_for_one_cpu_says_what_to_load():
    with pytest.raises(weebill.UnsupportedError, match=r"nchwc\.ReorderInput\. .*load the file that it was optimised"):
        weebill.load(build([node("com.microsoft.nchwc.ReorderInput", "x", "y")], FEED, "y"))


def test_attributes_are_accepted_at_values_that_change_nothing():
    np.testing.assert_array_equal(run_op("Neg", X, consumed_inputs=[0], opset=5), -X)
    vectors = np.float32([[1, 1], [0, 0], [0, 0], [1, 1]])
    np.testing.assert_array_equal(run_op("BatchNormalization", X, *vectors, spatial=1, epsilon=0.0), X)
    with pytest.raises(weebill.UnsupportedError, match='"spatial"'):
        run_op("BatchNormalization", X, *vectors, spatial=0, opset=7)


def test_attributes_for_tools_are_ignored():
    (y,) = run(build([node("Neg", "x", "y", __source="line 3", __weights=X)], FEED, "y"), FEED)
    np.testing.assert_array_equal(y, -X)


def test_what_no_output_needs_does_not_stop_a_load():
    onnx = need("onnx")
    model = onnx.load_from_string(build([node("Neg", "x", "y")], FEED, "y"))
    kind = onnx.helper.make_tensor_type_proto(1, [])
    spare = {
        "a": ("Constant", {"value_string": "text"}),
        "b": ("Constant", {"value_strings": ["text"]}),
        "c": ("Optional", {"type": kind}),
        "d": ("RandomNormal", {"shape": [kind]}),
    }
    model.graph.node.extend(onnx.helper.make_node(op, [], [name], **attrs) for name, (op, attrs) in spare.items())
    np.testing.assert_array_equal(run(model.SerializeToString(), FEED)[0], -X)
    with pytest.raises(weebill.UnsupportedError, match=r'RandomNormal \(the type of attribute "shape"'):
        weebill.load(model.SerializeToString(), outputs=["d"])


def test_a_graph_as_the_attribute_of_a_function():
    """It is used twice, and is handed on by a second function. Its names are its caller's, or else the function's."""
    choose = node("If", "c", "r", then_branch=Reference("yes"), else_branch=Reference("no"))
    again = node("If", "c", "s", then_branch=Reference("yes"), else_branch=Reference("yes"))
    body = graph([choose, again, node("Add", "r s", "out")], {"c": X, "x": X, "own": X}, "out")
    inner = Function(body, {"yes": None, "no": graph([node("Abs", "x", "t")], {}, "t")}, {"": 21})
    call = node("f.Inner", "c x x", "out", yes=Reference("side"))
    outer = Function(graph([call], {"c": X, "x": X}, "out"), {"side": None}, {"": 21, "f": 1})
    side = graph([node("Mul", "x own", "t")], {}, "t")
    nodes = [node("Neg", "x", "minus"), node("f.Outer", "c minus", "y", side=side)]
    main = graph(nodes, FEED | {"c": np.array(True)}, "y")
    model = weebill.load(model_bytes(ModelFile(main, {"": 21, "f": 1}, {"f.Inner": inner, "f.Outer": outer})))
    np.testing.assert_array_equal(model.run(FEED | {"c": True})["y"], -2 * X * X)
    np.testing.assert_array_equal(model.run(FEED | {"c": False})["y"], X - X * X)


def test_the_file_is_left_as_it_was():
    data = build([node("Split", "x", "y z", axis=1)], FEED, "y", opset=9)
    file = read_model(data)
    assert normalize(file).nodes[0].attrs == {"axis": 1, "num_outputs": 2}
    assert normalize(file, target=13).nodes[0].attrs == {"axis": 1}
    assert model_bytes(file) == data


def test_load_time_is_linear_also_for_a_graph_in_reverse(request):
    gc.disable()  # A full collection takes as long as other tests' objects make it.
    request.addfinalizer(gc.enable)

    def seconds(count):
        nodes = [node("Reshape", f"t{i} shape", f"t{i + 1}") for i in reversed(range(count))]
        data = build(nodes, {"t0": X}, f"t{count}", {"shape": np.int64([-1])})
        start = time.process_time()
        weebill.load(data)
        return time.process_time() - start

    assert seconds(10_000) < 35 * seconds(1000)
