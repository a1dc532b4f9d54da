from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from tests.support import build, node
from weebill.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


class Command:
    """Runs `weebill` in this process."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, line, *more):
        try:
            status = main([*line.split(), *map(str, more)])
        except SystemExit as stop:
            status = stop.code
        return Result(status, *self.capsys.readouterr())

    def ok(self, line, *more):
        status, out, err = self(line, *more)
        assert (status, err) == (0, "")
        return out

    def refuses(self, line, *more):
        """Returns the one line of the error."""
        status, _, err = self(line, *more)
        assert status in (1, 2)
        assert err.count("\n") == 1
        return err


@pytest.fixture
def weebill(tmp_path, monkeypatch, capsys):
    """The command, in a folder with x.npy, one.onnx (y = -exp(x)) and two.onnx (sum and product of a and b)."""
    monkeypatch.chdir(tmp_path)
    nodes = [node("Exp", "x", "inner"), node("Neg", "inner", "y")]
    nodes[0].name = "first/exp"
    Path("one.onnx").write_bytes(build(nodes, {"x": (np.float32, ("n", 3, "h", "w"))}, "y"))
    nodes = [node("Add", "a b", "sum"), node("Mul", "a b", "product")]
    inputs = dict.fromkeys("ab", (np.int64, ("batch", "length")))
    Path("two.onnx").write_bytes(build(nodes, inputs, "sum product"))
    np.save("x.npy", np.linspace(-1, 1, 60, dtype=np.float32).reshape(1, 3, 4, 5))
    return Command(capsys)
