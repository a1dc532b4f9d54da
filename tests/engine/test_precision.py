"""The choice of precision. tests/ops/test_float16.py has the arithmetic."""

import pickle

import numpy as np
import pytest

import weebill
from tests.support import one_node

MODEL, FEED = one_node("MatMul", np.full((1, 8), 1 + 2**-16, np.float32), np.ones((8, 1), np.float32), constant=(1,))


def rounds(model):
    return model.run(FEED)["y0"].item() == 8


def test_float32_is_the_default(monkeypatch):
    monkeypatch.setenv("WEEBILL_PRECISION", "")
    model = weebill.load(MODEL)
    assert (model.precision, rounds(model)) == ("float32", False)


def test_the_model_says_what_it_computes_in(isa):
    model = weebill.load(MODEL, precision="float16")
    for twin in (model, model.clone(), pickle.loads(pickle.dumps(model))):
        assert twin.precision == ("float16" if rounds(twin) else "float32")


def test_the_argument_overrides_the_environment(monkeypatch):
    monkeypatch.setenv("WEEBILL_PRECISION", "float16")
    assert weebill.load(MODEL).precision == weebill.load(MODEL, precision="float16").precision
    assert not rounds(weebill.load(MODEL, precision="float32"))


@pytest.mark.parametrize("value", ["half", "", 16, np.float16, ["float16"]])
def test_refuses_another_precision(value):
    with pytest.raises(weebill.InputError, match='precision must be "float32", "float16" or "int8"'):
        weebill.load(MODEL, precision=value)


def test_refuses_another_precision_in_the_environment(monkeypatch):
    monkeypatch.setenv("WEEBILL_PRECISION", "fp16")
    with pytest.raises(weebill.InputError, match=r"WEEBILL_PRECISION must be .* but is 'fp16'"):
        weebill.load(MODEL)
