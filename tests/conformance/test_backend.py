"""ONNX's own node tests, and the backend interface that they run through."""

import re
import subprocess
import sys
import warnings
from functools import cache

import numpy as np
import pytest

import weebill
from tests.support import need
from weebill import backend

onnx = need("onnx")

# The only node tests that may be refused, by their names.
LEFT_OUT = {
    "8-bit and smaller floats, bfloat16": "float8|e4m3|e5m2|e8m0|float4|bfloat16|_bf16",
    "2- and 4-bit integers as inputs and outputs": "^(cast|castlike|quantizelinear|dequantizelinear)_.*int[24]",
    "training": "^(adagrad|adam|momentum|nesterov_momentum|training_dropout)|^batchnorm_.*_training_mode",
    "text processing": "^(regex_full_match|string_concat|string_split|strnormalizer|tfidfvectorizer)",
    "image decoding": "^image_decoder_",
    "GGUF's formats": "^dequantizepacked_",
    "a preview": "^flexattention(?!.*_expanded)",
    "Scan before opset 9": "^scan_sum$",
    "ONNX Runtime differs": "^averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True$",
}


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return list(map(plain, value)) if isinstance(value, list) else value if value is None else np.asarray(value)


def compare(got, want, case):
    if not isinstance(want, np.ndarray):
        assert type(got) is type(want)
        for pair in zip(got or (), want or (), strict=True):
            compare(*pair, case)
        return
    assert (got.dtype, got.shape) == (want.dtype, want.shape), (got.dtype, got.shape, want.dtype, want.shape)
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want)
    elif not any(node.op_type.startswith(("Random", "Bernoulli")) for node in case.model.graph.node):
        np.testing.assert_allclose(got, want, rtol=case.rtol, atol=case.atol)


def expected(case, inputs, outputs):
    """ONNX's inverse DFTs were worked out in float32, and are further from the exact ones than their own tolerance."""
    if case.name not in ("test_dft_inverse", "test_dft_inverse_opset19"):
        return plain(list(outputs))
    y = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
    return [np.stack([y.real, y.imag], -1).astype(np.float32)]


def outcome(case):
    """Returns "passed", "unsupported: ..." or "wrong: ..."."""
    try:
        prepared = backend.prepare(case.model, threads=1)
        for inputs, outputs in case.data_sets:
            compare(list(prepared.run(plain(list(inputs)))), expected(case, inputs, outputs), case)
    except weebill.UnsupportedError as error:
        return f"unsupported: {error}"
    except (weebill.WeebillError, AssertionError) as error:
        return f"wrong: {type(error).__name__}: {' '.join(str(error).split())[:400]}"
    return "passed"


@cache
def outcomes():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = need("onnx.backend.test.case.node").collect_testcases(None)
    return {case.name.removeprefix("test_"): outcome(case) for case in cases}


def test_no_node_test_gives_a_wrong_answer():
    assert {name: result for name, result in outcomes().items() if result.startswith("wrong")} == {}


def test_every_node_test_passes_but_those_left_out():
    failed = {name: result for name, result in outcomes().items() if result != "passed"}
    left_out = re.compile("|".join(LEFT_OUT.values()), re.IGNORECASE)
    assert {name: result for name, result in failed.items() if not left_out.search(name)} == {}
    assert len(outcomes()) - len(failed) >= 1700


def test_run_node_and_results_by_name():
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    results = backend.run_node(onnx.helper.make_node("Split", ["x"], ["a", "b"], num_outputs=2), [x])
    np.testing.assert_array_equal(results[0], x[:1])
    np.testing.assert_array_equal(results["b"], x[1:])
    assert results.b is results[1]
    old = onnx.helper.make_node("Unsqueeze", ["x"], ["y"], axes=[0])
    assert backend.run_node(old, {"x": x}, opset_version=11)[0].shape == (1, 2, 3)
    with pytest.raises(weebill.InputError, match="takes 1 inputs, got 2"):
        backend.run_node(old, [x, x])


def test_devices_and_compatibility():
    def model(op):
        return onnx.parser.parse_model(f'<opset_import: ["": 17]> g (float[2] x) => (float[2] y) {{ y = {op}(x) }}')

    assert backend.supports_device("CPU") and not backend.supports_device("CUDA")
    assert backend.is_compatible(model("Identity"))
    assert not backend.is_compatible(model("Identity"), "CUDA")
    assert not backend.is_compatible(model("Nonesuch"))
    assert backend.run_model(model("Identity"), np.ones(2, np.float32))[0].tolist() == [1, 1]


def test_the_module_does_not_import_onnx():
    code = "import sys, weebill; weebill.backend.prepare; assert 'onnx' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
