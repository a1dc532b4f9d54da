"""Dynamic quantization: matrices in blocks, as MatMulNBits and GatherBlockQuantized."""

import tracemalloc

import numpy as np
import pytest

import weebill
from tests.quantizer.models import assert_portable, draws, float_model, operators, relative_error, result
from tests.support import kernels_of, need, node, normal
from weebill import quantize_model
from weebill.accuracy.peer import peer_tensors
from weebill.graph import Graph, ValueInfo
from weebill.onnx.reader import read_model
from weebill.quantizer import blocks, search

TOLERANCES = {8: 0.02, 4: 0.15}


def hidden_layer(product, shape, constants):
    """A product whose result the model does not return, so that it can take 4 bits."""
    return float_model([product, node("Relu", "h", "r"), node("Add", "h r", "y")], shape, constants)


def stack(rng, count, width):
    """Layers with residual sums, from x to y."""
    names, nodes = ["x", *(f"x{i}" for i in range(1, count)), "y"], []
    for i in range(count):
        nodes += [node("MatMul", [names[i], f"w{i}"], f"h{i}"), node("Add", [names[i], f"h{i}"], names[i + 1])]
    return float_model(nodes, (None, width), {f"w{i}": normal(rng, width, width) / width for i in range(count)})


def forms(report):
    return {layer.name: layer.form for layer in report.layers}


@pytest.mark.parametrize("has_samples", [False, True])
@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize(
    ("op", "shape", "weight_shape", "attrs"),
    [
        ("MatMul", (2, 30, 128), (128, 40), {}),
        ("MatMul", (48,), (48, 200), {}),
        ("MatMul", (30, 45), (45, 13), {}),
        ("Gemm", (50, 64), (12, 64), {"transB": 1, "alpha": 0.5}),
        ("Gemm", (96, 50), (96, 12), {"transA": 1}),
    ],
)
def test_a_product_runs_in_integers(op, shape, weight_shape, attrs, bits, has_samples, rng, output):
    model = hidden_layer(node(op, "x w", "h", **attrs), shape, {"w": normal(rng, *weight_shape)})
    options = {"max_error": 1} if has_samples else {}
    report = quantize_model(
        model, draws(rng, shape) if has_samples else None, output, dynamic=True, bits=bits, **options
    )
    assert forms(report) == {"h": f"dynamic int{bits}"}
    (product,) = [each for each in read_model(output).graph.nodes if "MatMul" in each.op]
    assert (product.op, product.attrs["bits"], product.attrs["accuracy_level"]) == (
        "com.microsoft.MatMulNBits",
        bits,
        4,
    )
    x = normal(rng, *shape)
    assert any(f"{bits}-bit matmul" in kernel for kernel in kernels_of(output, {"x": x}))
    assert relative_error(result(output, x), result(model, x)) < TOLERANCES[bits]
    assert_portable(output, x, result(output, x), 0.01)


@pytest.mark.parametrize("bits", [8, 4])
def test_onnx_runtime_needs_no_optimization_to_run_it(bits, rng, output):
    model, x = hidden_layer(node("MatMul", "x w", "h"), (9, 1024), {"w": normal(rng, 1024, 24)}), normal(rng, 9, 1024)
    quantize_model(model, None, output, dynamic=True, bits=bits)
    need("onnxruntime")
    assert relative_error(peer_tensors(str(output), {"x": x}, ["y"])["y"], result(output, x)) < 0.01


def test_an_outlier_costs_only_its_own_block_precision(rng, output):
    x, w = normal(rng, 20, 1024), normal(rng, 1024, 32)
    x[:, 3], w[3] = 100, 0
    x[0] *= 1000
    model = float_model([node("MatMul", "x w", "y")], x.shape, {"w": w})
    quantize_model(model, None, output, dynamic=True)
    # One scale for a row would give 0.23, and one for the tensor would leave nothing of these rows.
    assert relative_error(result(output, x)[1:], (x @ w)[1:]) < 0.1


@pytest.mark.parametrize("hessian_bytes", [1, 1 << 20])
def test_samples_lower_the_error_on_new_inputs(hessian_bytes, rng, output, monkeypatch):
    monkeypatch.setattr(blocks, "HESSIAN_BYTES", hessian_bytes)
    mixing, model, errors, stages = normal(rng, 8, 160), stack(rng, 2, 160), [], set()
    x, *samples = (normal(rng, 200, 8) @ mixing + 0.1 * normal(rng, 200, 160) for _ in range(5))
    for given, options in (None, {}), (samples, {"max_error": 1, "progress": lambda stage, *_: stages.add(stage)}):
        quantize_model(model, given, output, dynamic=True, bits=4, **options)
        errors.append(relative_error(result(output, x), result(model, x)))
    assert errors[1] < 0.3 * errors[0]
    assert ("GPTQ, part 2 of 2" if hessian_bytes == 1 else "GPTQ") in stages


def test_returned_products_and_the_smallest_keep_8_bits(rng, output):
    nodes = [node("MatMul", "x up", "wide"), node("MatMul", "wide down", "back"), node("MatMul", "x small", "side")]
    nodes += [node("Add", "back side", "sum"), node("MatMul", "sum head", "logits"), node("Softmax", "logits", "y")]
    shapes = {"up": (32, 256), "down": (256, 32), "small": (32, 32), "head": (32, 300)}
    model = float_model(nodes, (3, 32), {name: normal(rng, *shape) for name, shape in shapes.items()})
    found = forms(quantize_model(model, None, output, dynamic=True, bits=4))
    assert found == {"wide": "dynamic int4", "back": "dynamic int4", "side": "dynamic int8", "logits": "dynamic int8"}


@pytest.mark.parametrize("most_weights", [0, 1e6])
def test_matrices_step_back_until_the_bound_holds(most_weights, rng, output, monkeypatch):
    monkeypatch.setattr(search, "MOST_WEIGHTS_TO_TRY", most_weights)
    model, samples = stack(rng, 6, 64), draws(rng, (100, 64))
    loose = quantize_model(model, samples, output, dynamic=True, bits=4, max_error=1)
    tight = quantize_model(model, samples, output, dynamic=True, bits=4, max_error=loose.error * 0.7)
    assert tight.error <= loose.error * 0.7
    assert set(forms(tight).values()) == {"dynamic int4", "dynamic int8"}


def test_a_layer_whose_input_cannot_be_quantized_keeps_small_weights(rng, output):
    w, samples = normal(rng, 64, 64), draws(rng, (50, 64))
    w[3] = 0
    for x in samples:
        x[:, 3] = 1000
    model = float_model([node("MatMul", "x w", "y")], (50, 64), {"w": w})
    assert forms(quantize_model(model, samples, output, dynamic=True)) == {"y": "int8 weights"}
    assert_portable(output, samples[0], samples[0] @ w, 0.02)


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("width", [64, 72])
def test_a_merged_decoder_stores_its_tied_embeddings_once(width, bits, rng, output):
    def branch(name):
        nodes = [node("Gather", "table x", f"{name}e"), node("MatMul", f"{name}e w", f"{name}h")]
        nodes.append(node("MatMul", f"{name}h head", name))
        return Graph(nodes, [], [ValueInfo(name, np.dtype("f4"), (5, 2000))])

    table = normal(rng, 2000, width)
    nodes = [node("ReduceMax", "x", "top", keepdims=0), node("Less", "top limit", "first")]
    nodes.append(node("If", "first", "y", then_branch=branch("a"), else_branch=branch("b")))
    constants = {"table": table, "head": table.T.copy(), "w": normal(rng, width, width), "limit": np.int64(1000)}
    model = float_model(nodes, (5,), constants, rank=2, dtype=np.int64)
    samples = [rng.integers(1000, size=5) for _ in range(4)]
    report = quantize_model(model, samples, output, dynamic=True, bits=bits, max_error=1)
    counts = operators(output)
    assert (counts["com.microsoft.MatMulNBits"], counts["com.microsoft.GatherBlockQuantized"]) == (4, 2)
    assert report.size_after < 1.6 * table.size
    ours = weebill.load(output)
    for x in samples[0], samples[0] + 1000:
        assert relative_error(ours.run({"x": x})["y"], result(model, x)) < 0.03
        assert_portable(output, x, result(model, x), 0.03)
    assert ours._engine.weights.nbytes < 1.25 * report.size_after


@pytest.mark.parametrize("bits", [8, 4])
def test_a_table_alone_takes_the_bits_that_were_asked_for(bits, rng, output):
    table, x = normal(rng, 500, 64), np.array([[0, 499, -1], [7, 7, 250]])
    model = float_model([node("Gather", "w x", "y")], (2, 3), {"w": table}, rank=3, dtype=np.int64)
    assert forms(quantize_model(model, None, output, dynamic=True, bits=bits)) == {"y": f"int{bits} weights"}
    assert relative_error(result(output, x), table[x]) < TOLERANCES[bits]
    assert_portable(output, x, result(output, x), 1e-6)


def test_without_samples_the_float_weights_are_never_all_held(rng, tmp_path, output):
    (path := tmp_path / "float.onnx").write_bytes(stack(rng, 24, 384))
    quantize_model(stack(rng, 1, 32), None, output, dynamic=True, bits=4)  # The imports do not count.
    tracemalloc.start()
    try:
        quantize_model(path, None, output, dynamic=True, bits=4)
        assert tracemalloc.get_traced_memory()[1] < 0.5 * path.stat().st_size
    finally:
        tracemalloc.stop()


def test_a_matrix_that_is_not_finite_stays_in_the_file(rng, tmp_path, output):
    constants = {"v": normal(rng, 256, 256), "w": normal(rng, 256, 256)}
    constants["w"][3, 3] = np.inf
    model = float_model([node("MatMul", "x v", "h"), node("MatMul", "h w", "y")], (2, 256), constants)
    (path := tmp_path / "float.onnx").write_bytes(model)
    assert forms(quantize_model(path, None, output, dynamic=True)) == {"h": "dynamic int8"}
    np.testing.assert_array_equal(read_model(output).graph.constants["w"], constants["w"])


@pytest.mark.parametrize("most_weights", [0, 1e6])
def test_a_static_layer_with_outlying_tokens_steps_back_to_blocks(most_weights, rng, output, monkeypatch):
    monkeypatch.setattr(search, "MOST_WEIGHTS_TO_TRY", most_weights)
    gains = np.where(np.arange(60) == 0, 40, 1).astype(np.float32)[:, None]
    nodes = [node("MatMul", "x v", "calm"), node("Mul", "calm gains", "loud"), node("MatMul", "loud w", "wild")]
    nodes.append(node("Div", "wild gains", "y"))
    model = float_model(nodes, (60, 64), {"v": normal(rng, 64, 64), "w": normal(rng, 64, 64), "gains": gains})
    report = quantize_model(model, draws(rng, (60, 64), 12), output, max_error=0.04)
    assert forms(report) == {"calm": "int8", "wild": "dynamic int8"}
    x = normal(rng, 60, 64)
    assert_portable(output, x, result(model, x), 0.04)
