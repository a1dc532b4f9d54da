"""Matrices that are quantized in blocks, and `precision="int8"`, which does that at load."""

import os
import pickle
import tracemalloc

import numpy as np
import pytest

import weebill
from tests.support import assert_close, build, graph, kernels_of, need, node, normal
from weebill.onnx.reader import read_model
from weebill.passes import blockwise


def dequantized(blocks):
    values = blocks.values.astype(np.float32)
    if blocks.bits == 4:
        values = np.stack([values % 16, values // 16], 3).reshape(*blocks.scales.shape, -1)
    return ((values - 2 ** (blocks.bits - 1)) * blocks.scales[..., None]).reshape(len(values), -1)[:, : blocks.depth]


def rounded(rows):
    return dequantized(blockwise.quantize(rows, 8, blockwise.block_size(rows.shape[1], 8)))


def weight_bytes(model):
    return model._engine.weights.nbytes


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(1, 16), (5, 100), (3000, 64), (70, 2000)])
@pytest.mark.parametrize("size", [1e-30, 1e-4, 1, 1e30])
def test_each_weight_is_within_half_a_step_of_its_block(rng, order, shape, size):
    rows = np.asarray(normal(rng, *shape) * np.float32(size), order=order)
    rows[0, :16] = 0
    blocks = blockwise.quantize(rows, 8, 16)
    largest = np.abs(blockwise.in_blocks(rows, 16)).max(2)
    np.testing.assert_allclose(blocks.scales, largest / 127, rtol=1e-6)
    bound = blocks.scales * 0.5001
    assert (np.abs(blockwise.in_blocks(dequantized(blocks) - rows, 16)) <= bound[..., None]).all()


@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
def test_the_scale_search_beats_scaling_by_the_extreme(rng, size):
    rows = normal(rng, 200, 64)
    weights = blockwise.in_blocks(rows, 32)
    scales = np.take_along_axis(weights, np.abs(weights).argmax(2)[..., None], 2) / -8
    plain = np.square(np.rint(weights / scales).clip(-8, 7) * scales - weights).mean()
    found = dequantized(blockwise.quantize(rows * np.float32(size), 4, 32)) / np.float32(size)
    assert np.square(found - rows).mean() < 0.93 * plain


@pytest.mark.parametrize("depth", [128, 200])
def test_each_way_to_multiply_by_a_matrix(rng, depth, isa):
    x, w, c = normal(rng, 5, depth), normal(rng, depth, 160), normal(rng, 160)
    nodes = [node("MatMul", "x w", "plain"), node("Gemm", "x rows c", "gemm", transB=1, alpha=0.5, beta=2.0)]
    nodes += [node("Transpose", "x", "columns"), node("Gemm", "columns w", "turned", transA=1)]
    nodes += [node("Identity", "rows", "same"), node("Transpose", "same", "t"), node("MatMul", "x t", "folded")]
    source = build(nodes, {"x": x}, "plain gemm turned folded", {"w": w, "rows": w.T.copy(), "c": c})
    model, want = weebill.load(source, precision="int8"), x @ rounded(w.T).T
    assert model.precision == "int8" and weight_bytes(model) < 0.35 * w.nbytes
    for each in model, pickle.loads(pickle.dumps(model)):
        for name, y in each.run({"x": x}).items():
            assert_close(y, want / 2 + 2 * c if name == "gemm" else want, 1e-2)
    assert "numpy" not in kernels_of(model, {"x": x})


@pytest.mark.parametrize(("depth", "dtype"), [(64, np.float32), (72, np.float32), (64, np.float16)])
def test_tied_embeddings_are_held_once_in_both_sides_of_an_if(rng, depth, dtype):
    table, feed = normal(rng, 300, depth).astype(dtype), {"ids": np.array([[299, 0, 7]]), "c": np.array(True)}

    def side(name):
        nodes = [node("Gather", "table ids", name), node("MatMul", [name, "head"], f"{name}.logits")]
        return graph(nodes, {}, [name, f"{name}.logits"])

    choice = node("If", "c", "rows logits", then_branch=side("a"), else_branch=side("b"))
    model = weebill.load(
        build([choice], feed, "rows logits", {"table": table, "head": table.T.copy()}), precision="int8"
    )
    for taken in (True, False):
        rows, logits = model.run(feed | {"c": np.array(taken)}).values()
        assert rows.dtype == logits.dtype == dtype
        assert_close(rows, rounded(table)[feed["ids"]], 1e-3)
        assert_close(logits, rows.astype("f") @ table.astype("f").T, 1e-2)
    assert weight_bytes(model) < 1.8 * table.size


def test_what_cannot_or_need_not_be_quantized_stays_as_it_is(rng):
    x, large, infinite = normal(rng, 2, 256), normal(rng, 256, 256), normal(rng, 256, 256)
    infinite[3, 3] = np.inf
    nodes = [node("MatMul", "x small", "a"), node("MatMul", "x infinite", "b"), node("Gather", "table i", "c")]
    nodes += [node("Transpose", "large", "t"), node("Mul", "t i_float", "d"), node("Cast", "i", "i_float", to=1)]
    feed, constants = {"x": x, "i": np.array([3])}, {"small": large[:, :8], "infinite": infinite, "large": large}
    source = build(nodes, feed, "a b c d large", constants | {"table": large + 1})
    np.testing.assert_equal(weebill.load(source, precision="int8").run(feed), weebill.load(source).run(feed))


def layers(rng, count=24):
    constants = {f"w{i}": normal(rng, 384, 384) / 20 for i in range(count)}
    nodes = [node("MatMul", f"x{i} w{i}", f"x{i + 1}") for i in range(count)]
    return nodes, {"x0": normal(rng, 2, 384)}, f"x{count}", constants


@pytest.mark.parametrize("is_external", [False, True])
def test_the_float_weights_are_never_all_held(rng, tmp_path, is_external):
    onnx, path, (nodes, feed, output, constants) = need("onnx"), tmp_path / "m.onnx", layers(rng)
    # Weights that are inputs too would otherwise be kept for a feed that replaces them.
    source = build(nodes, feed | constants, output, constants)
    onnx.save(onnx.load_from_string(source), path, save_as_external_data=is_external)
    tracemalloc.start()
    try:
        weebill.load(path, precision="int8")
        assert tracemalloc.get_traced_memory()[1] < 0.5 * len(source)
    finally:
        tracemalloc.stop()
    model = weebill.load(path, precision="int8", memory_limit=len(source) // 2)
    assert_close(model.run(feed)[output], weebill.load(source).run(feed)[output], 0.1)


def test_the_environment_and_a_cache_folder(rng, tmp_path, monkeypatch):
    path, (nodes, feed, output, constants) = tmp_path / "m.onnx", layers(rng, 2)
    path.write_bytes(build(nodes, feed, output, constants))
    exact = weebill.load(path, cache_dir=tmp_path).run(feed)[output]
    monkeypatch.setenv("WEEBILL_PRECISION", "int8")
    want = weebill.load(path, cache_dir=tmp_path).run(feed)[output]
    assert 0 < np.abs(want - exact).max() < 0.03 * np.abs(exact).max()
    monkeypatch.delattr(blockwise, "quantize")
    model = weebill.load(path, cache_dir=tmp_path)
    assert model.precision == "int8"
    np.testing.assert_array_equal(model.run(feed)[output], want)


def test_an_unread_matrix_acts_as_its_array_until_its_file_changes(rng, tmp_path):
    path, w = tmp_path / "m.onnx", normal(rng, 300, 200).astype(np.float16)
    path.write_bytes(build([node("Neg", "w", "y")], {}, "y", {"w": w}))
    unread = read_model(path, unread=True).graph.constants["w"]
    assert not isinstance(unread, np.ndarray)
    for use in (
        lambda x: x.T[5:9, 100:],
        lambda x: x.astype("f").T[:, 7:8],
        lambda x: x[3],
        lambda x: x.max(0),
        np.abs,
    ):
        np.testing.assert_array_equal(use(unread), use(w), strict=True)
    (tmp_path / "other").write_bytes(path.read_bytes())
    os.replace(tmp_path / "other", path)
    with pytest.raises(weebill.ModelError, match=r"m\.onnx: the file changed"):
        np.asarray(unread)
