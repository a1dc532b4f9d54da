"""ONNX's own node tests, and the backend interface that they run through."""

import subprocess
import sys
import warnings
from functools import cache

import numpy as np
import pytest

import weebill
from tests.support import need
from weebill import backend, ops

onnx = need("onnx")

TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13}  # the floats, the integers and bool
PROMISED = """
    Abs Add And ArgMax ArgMin Atan AveragePool BatchNormalization Cast CastLike Ceil Clip Concat Constant
    ConstantOfShape Conv ConvInteger ConvTranspose Cos CumSum DepthToSpace DequantizeLinear Div Dropout
    DynamicQuantizeLinear Einsum Elu Equal Erf Exp Expand Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm
    GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization HardSigmoid HardSwish Identity
    If InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax Loop
    LpNormalization MatMul MatMulInteger Max MaxPool Mean Min Mish Mod Mul Neg NonMaxSuppression NonZero Not OneHot Or
    PRelu Pad Pow QLinearConv QLinearMatMul QuantizeLinear RandomNormal RandomNormalLike RandomUniform
    RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare Relu Reshape Resize Round STFT ScatterElements ScatterND Selu Shape Sigmoid Sign Sin Size Slice
    Softmax Softplus SpaceToDepth Split Sqrt Squeeze Sub Sum Swish Tanh Tile TopK Transpose Trilu Unsqueeze Upsample
    Where Xor Attention RMSNormalization RotaryEmbedding TensorScatter
"""


def in_scope(graph, promised):
    """Whether a graph has only promised operators and types, and is outside training mode."""
    if any(
        info.type.tensor_type.elem_type not in TYPES for info in [*graph.input, *graph.output] if info.type.ListFields()
    ):
        return False
    for node in graph.node:
        if node.domain or node.op_type not in promised or (node.op_type == "Dropout" and len(node.input) > 2):
            return False
        for a in node.attribute:
            if (
                (a.name == "training_mode" and a.i)
                or (a.name == "to" and a.i not in TYPES)
                or (a.HasField("t") and a.t.data_type not in TYPES)
                or (a.HasField("g") and not in_scope(a.g, promised))
            ):
                return False
    return all(tensor.data_type in TYPES for tensor in graph.initializer)


def array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def outcome(case):
    """Returns "passed", "unsupported: ..." or "wrong: ..."."""
    try:
        prepared = backend.prepare(case.model, threads=1)
        random = any(node.op_type.startswith("Random") for node in case.model.graph.node)
        for inputs, outputs in case.data_sets:
            for got, want in zip(prepared.run([array(x) for x in inputs]), map(array, outputs), strict=True):
                assert (got.dtype, got.shape) == (want.dtype, want.shape), (
                    got.dtype,
                    got.shape,
                    want.dtype,
                    want.shape,
                )
                if want.dtype.kind != "f":
                    np.testing.assert_array_equal(got, want)
                elif not random:
                    np.testing.assert_allclose(got, want, rtol=case.rtol, atol=case.atol)
    except weebill.UnsupportedError as error:
        return f"unsupported: {error}"
    except (weebill.WeebillError, AssertionError) as error:
        return f"wrong: {type(error).__name__}: {' '.join(str(error).split())[:400]}"
    return "passed"


@cache
def node_tests():
    """The name, the scope and the outcome of each."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = need("onnx.backend.test.case.node").collect_testcases(None)
    promised = set(PROMISED.split())
    return [(case.name, in_scope(case.model.graph, promised), outcome(case)) for case in cases]


def test_no_node_test_gives_a_wrong_answer():
    assert [f"{name}: {result}" for name, _, result in node_tests() if result.startswith("wrong")] == []


def test_nearly_all_node_tests_in_scope_pass():
    results = {name: result for name, scope, result in node_tests() if scope}
    failed = {name: result for name, result in results.items() if result != "passed"}
    assert len(results) > 1000
    assert len(failed) <= 0.03 * len(results), failed


def test_every_promised_operator_is_registered():
    assert set(PROMISED.split()) - set(ops.registry()) == {"Constant"}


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
