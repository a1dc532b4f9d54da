"""The types that operators declare are those of their results. Casts are removed on the strength of them."""

import warnings

import weebill
from tests.support import need

onnx = need("onnx")


def test_declared_types_are_those_of_the_node_tests():
    with warnings.catch_warnings(action="ignore"):
        cases = need("onnx.backend.test.case.node").collect_testcases(None)
    wrong, unknown, right = [], set(), 0
    for case in cases:
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        for output in model.graph.output:
            output.ClearField("type")
        try:
            outputs = weebill.load(model.SerializeToString(), threads=1).outputs
        except weebill.UnsupportedError:
            continue
        for got, want in zip(outputs, case.model.graph.output, strict=True):
            if not want.type.tensor_type.elem_type:
                continue
            if got.dtype is None:
                unknown |= {node.op_type for node in model.graph.node if got.name in node.output}
            elif weebill.dtypes.type_code(got.dtype) == want.type.tensor_type.elem_type:
                right += 1
            else:
                wrong.append(f"{case.name}: {got.name} is declared as {got.dtype}")
    assert not wrong
    assert right > 1400, unknown
