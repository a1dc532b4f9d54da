"""Strings, sequences, maps and optionals, as inputs, outputs and inner values."""

import pickle

import numpy as np
import pytest

import weebill
from tests.support import build, need, node, one_node, run_peer
from weebill.dtypes import onnx_name
from weebill.onnx.reader import read_model
from weebill.onnx.writer import model_bytes

onnx = need("onnx")
WORDS = np.array([["a", "β"], ["", "long word"]], object)


def parsed(text):
    return onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 2]> g {text}'
    ).SerializeToString()


def test_strings_pass_through_the_operators_that_move_elements():
    nodes = [
        node("Concat", "x more", "joined", axis=0),
        node("Transpose", "joined", "turned"),
        node("Gather", "turned last", "row"),
        node("Equal", "row more", "same"),
        node("Where", "same row blank", "y"),
        node("Shape", "joined", "shape"),
    ]
    constants = {"more": np.array([["a", "β"]], object), "last": -1, "blank": np.array("-", object)}
    model = weebill.load(build(nodes, {"x": WORDS}, "y shape x more", constants))
    for given in (WORDS[:1], WORDS[:1].astype(str), [[b"a", "β"]]):
        y, shape, x, more = pickle.loads(pickle.dumps(model)).run({"x": given}).values()
        assert (y.dtype, y.tolist(), shape.tolist(), x.tolist()) == (object, [["-", "β"]], [2, 2], [["a", "β"]])
    model.run({"x": WORDS[:1]})["more"][...] = "changed"
    assert model.run({"x": WORDS[:1]})["more"].tolist() == more.tolist()


def test_casts_to_and_from_strings_match_the_peer():
    for x, to in [
        (np.float32([1.5, 1e-9, np.nan, -np.inf]), 8),
        (np.int64([-3]), 8),
        (np.array(["12", "-1"], object), 7),
    ]:
        model, feed = one_node("Cast", x, to=to)
        model = onnx.shape_inference.infer_shapes(onnx.load_from_string(model)).SerializeToString()
        assert weebill.load(model).run(feed)["y0"].tolist() == run_peer(model, feed)[0].tolist()


@pytest.mark.parametrize("op", ["Add", "MatMul", "Conv", "Tile"])
@pytest.mark.parametrize("constant", [(), (1,)])
def test_strings_never_reach_a_kernel(op, constant):
    model, feed = one_node(op, np.ones((2, 2), np.float32), WORDS, constant=constant)
    with pytest.raises(weebill.InputError, match=op):
        weebill.load(model).run(feed)


def test_a_sequence_is_a_list_that_shares_nothing_with_the_feed():
    model = parsed("""(seq(float16[?]) items, float16[2] x, int64 at) => (seq(float16[?]) longer, float16[?] y) {
        longer = SequenceInsert(items, x, at)
        shorter = SequenceErase(longer)
        joined = ConcatFromSequence<axis = 0>(shorter)
        y = Neg(joined)
    }""")
    items, loaded = [np.float16([1]), np.float16([2, 3, 4])], weebill.load(model_bytes(read_model(model)))
    assert onnx_name(loaded.inputs[0].dtype) == "seq(tensor(float16))"
    feed = {"items": items, "x": np.float16([8, 9]), "at": -1}
    longer, y = loaded.run(feed).values()
    assert [(x.dtype, x.tolist()) for x in longer] == [(np.float16, x) for x in ([1], [8, 9], [2, 3, 4])]
    assert y.tolist() == [-1, -8, -9] and len(items) == 2
    assert loaded.run(feed, out={"y": y})["y"] is y
    for wrong, message in [({"at": 3}, "position 3 is out of range"), ({"items": items[0]}, "must be a list")]:
        with pytest.raises(weebill.InputError, match=message):
            loaded.run(feed | wrong)
    with pytest.raises(weebill.InputError, match="no tensor"):
        loaded.run(feed, out={"longer": y})


def test_a_network_goes_on_with_kernels_after_a_sequence():
    model = weebill.load(
        parsed("""(float[?, 3] x, int64 at) => (float[?] y) {
            columns = SplitToSequence<axis = 1, keepdims = 0>(x)
            column = SequenceAt(columns, at)
            y = Relu(column)
        }""")
    )
    for rows in (2, 3, 5, 0):
        x = np.arange(3.0 * rows, dtype=np.float32).reshape(rows, 3) - 4
        np.testing.assert_array_equal(model.run({"x": x, "at": 1})["y"], np.maximum(x[:, 1], 0))
    assert model._engine.profile({"x": np.ones((2, 3), np.float32), "at": 0})[-1].kernel != "numpy"


def test_a_sequence_is_no_tensor():
    model = weebill.load(parsed("(seq(float[2]) x) => (float[1] y) { y = Transpose(x) }"))
    with pytest.raises(weebill.InputError, match=r"Transpose.*not a sequence"):
        model.run({"x": []})


def test_an_absent_optional_is_none_or_left_out():
    model = weebill.load(
        parsed("""(optional(float[2]) x) => (bool has, optional(float[2]) same) {
            has = OptionalHasElement(x)
            same = Identity(x)
        }""")
    )
    assert model.run({}) == model.run({"x": None}) == {"has": False, "same": None}
    x = np.float32([1, 2])
    has, same = model.run({"x": x}).values()
    assert has and same.tolist() == [1, 2] and not np.shares_memory(same, x)
    with pytest.raises(weebill.InputError, match="must have shape 2"):
        model.run({"x": x[:1]})


def test_maps_are_dicts():
    model = parsed("""(map(string, float) named, map(int64, float) numbered)
        => (seq(map(int64, float)) y, float[1, 3] z) {
        row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b", "c"]>(named)
        y = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 5, 6]>(row)
        z = ai.onnx.ml.CastMap<map_form = "SPARSE", max_map = 3>(numbered)
    }""")
    feed = {"named": {"c": 1.5, "a": 2.0, "other": 9.0}, "numbered": {2: 0.5}}
    loaded = weebill.load(model)
    y, z = loaded.run(feed).values()
    assert (y, z.dtype, z.tolist()) == ([{4: 2.0, 5: 0.0, 6: 1.5}], np.float32, [[0, 0, 0.5]])
    assert onnx_name(loaded.outputs[0].dtype) == "seq(map(int64,tensor(float)))"


def test_scan_reads_and_writes_along_any_axis_in_either_direction():
    model = parsed("""(float[2] start, float[2, ?] x) => (float[2] total, float[2, ?] sums) {
        total, sums = Scan<
            num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1], scan_output_axes = [1],
            scan_output_directions = [1],
            body = b (float[2] sum, float[2] item) => (float[2] next, float[2] kept) {
                next = Add(sum, item)
                kept = Mul(next, start)
            }
        >(start, x)
    }""")
    for length in (4, 0):
        start, x = np.float32([1, 2]), np.arange(2.0 * length, dtype=np.float32).reshape(2, length)
        total, sums = weebill.load(model).run({"start": start, "x": x}).values()
        np.testing.assert_array_equal(total, start + x.sum(1))
        np.testing.assert_array_equal(sums, (start[:, None] + x[:, ::-1].cumsum(1)[:, ::-1]) * start[:, None])


@pytest.mark.parametrize("last", ["SplitToSequence(x)", "Cast<to = 8>(x)", "Identity(parts)"])
@pytest.mark.parametrize("beside", ["", ", seq(float[1]) parts"])
def test_an_output_that_is_wrongly_declared_as_numbers_is_refused(last, beside):
    model = parsed(f"(float[2] x) => (float[2] y{beside}) {{ parts = SplitToSequence(x) y = {last} }}")
    with pytest.raises(weebill.ModelError, match='"y" is declared as a tensor of numbers'):
        weebill.load(model).run({"x": np.ones(2, np.float32)})


@pytest.mark.filterwarnings("error")
def test_a_sequence_of_halves_overflows_without_a_warning():
    model = parsed("""(float16[1] x) => (seq(float16[?]) y) {
        square = Mul(x, x)
        y = SequenceConstruct(square)
    }""")
    assert weebill.load(model).run({"x": np.float16([1000])})["y"][0].tolist() == [np.inf]
