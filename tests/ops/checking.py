"""Checks one node along each path that it can take."""

import numpy as np
import pytest

import weebill
from tests.support import OPSET, assert_close, graph, node, one_node, run
from weebill.graph import ValueInfo
from weebill.onnx.file import ModelFile
from weebill.onnx.writer import model_bytes

DTYPES = [np.float32, np.float16, np.float64, np.int8, np.uint16, np.int32, np.int64, np.bool_]


def sample(rng, *shape, dtype=np.float32):
    return rng.integers(0, 2 if dtype == np.bool_ else 100, shape).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


def check(want, op, *inputs, tolerance=0, opset=OPSET, **attrs):
    """The node gives `want` when folded, when run, and when its first input is a reversed and transposed view."""
    wants = [np.asarray(y) for y in (want if isinstance(want, list) else [want])]
    outputs = [ValueInfo(f"y{i}", y.dtype, None) for i, y in enumerate(wants)]
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    arrays = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    cases = [([], {}, arrays), ([], {"x0": arrays["x0"]}, arrays), ([], arrays, {})]
    if arrays["x0"].ndim and opset >= 10:
        view = [node("Transpose", "stored", "reversed"), node("Slice", "reversed last first axis last", "x0")]
        bounds = {"last": ints(-1), "first": ints(-(2**62)), "axis": ints(0)}
        cases.append((view, {"stored": arrays["x0"][::-1].T.copy()}, arrays | bounds))
    for nodes, feed, constants in cases:
        constants = {name: x for name, x in constants.items() if name != "x0" or not feed}
        model = graph([*nodes, node(op, names, [y.name for y in outputs], **attrs)], feed, [], constants)
        model.outputs = outputs
        for got, wanted in zip(run(model_bytes(ModelFile(model, {"": opset})), feed), wants, strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            if tolerance:
                assert_close(got, wanted, tolerance)
            else:
                np.testing.assert_array_equal(got, wanted)


def refuses(message, op, *inputs, error=weebill.InputError, **options):
    """The node fails under its name, whether its inputs are constants or not."""
    for constant in (range(9), range(1, 9), ()):
        with pytest.raises(error, match=f"{op}.*{message}"):
            run(*one_node(op, *inputs, constant=constant, **options))
