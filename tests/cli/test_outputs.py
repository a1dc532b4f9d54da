"""No command writes over a file that it reads."""

import os
from pathlib import Path

import numpy as np
import pytest

from tests.quantizer.models import float_model
from tests.support import need, node, normal


@pytest.mark.posix
@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize(
    ("line", "victim"),
    [
        (f"{command} m.onnx {rest} out.npz", victim)
        for command, rest in [
            ("run", "-i samples/x.npy -o"),
            ("run", "-i x=samples/x.npy -o"),
            ("check", "-i samples/x.npy --save"),
            ("profile", "-i samples/x.npy --trace"),
            ("quantize", "--calibration samples -o"),
        ]
        for victim in ("m.onnx", "weights.bin", "samples/x.npy")
    ],
)
def test_an_output_over_an_input_is_refused(weebill, rng, line, victim, link):
    onnx = need("onnx")
    model = onnx.load_from_string(float_model([node("MatMul", "x w", "y")], (4, 32), {"w": normal(rng, 32, 32)}))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights.bin")
    os.mkdir("samples")
    np.save("samples/x.npy", normal(rng, 4, 32))
    link(victim, "out.npz")
    before = Path(victim).read_bytes()
    assert "would replace the input" in weebill.refuses(line)
    assert Path(victim).read_bytes() == before


def test_two_names_of_one_file_cannot_take_two_outputs(weebill):
    assert "holds one output" in weebill.refuses("run two.onnx -i a=1 -i b=2 -o sum=y.npy -o product=./y.npy")


def test_an_earlier_result_is_replaced(weebill):
    np.save("y.npy", 0)
    weebill.ok("run one.onnx -i x.npy -o y.npy")
    assert np.load("y.npy").shape == (1, 3, 4, 5)
