import json

import numpy as np
import pytest

from tests.support import need

need("onnx")
onnxruntime = need("onnxruntime")

import weebill  # noqa: E402
from tools.wide.__main__ import main  # noqa: E402
from tools.wide.agreement import difference  # noqa: E402
from tools.wide.contestant import opened  # noqa: E402
from tools.wide.folder import paths  # noqa: E402
from tools.wide.usage import caller, read  # noqa: E402

pytestmark = [pytest.mark.native, pytest.mark.slow]


@pytest.mark.parametrize("interface", ["run", "binding"])
def test_a_report(tmp_path, capsys, interface):
    assert main(["op_add_i64_small", "--interface", interface, "--json", str(tmp_path / "rows.json")]) == 0
    (row,) = json.loads((tmp_path / "rows.json").read_text())
    assert row["name"] == "op_add_i64_small"
    assert f"1 operators: geometric mean {row['ratio']:.2f}" in capsys.readouterr().out


def test_differences():
    x = np.arange(1, 5, dtype=np.float32)
    assert difference([x, x], [x, x + np.float32([0, 0, 0, 1])]) == pytest.approx(0.2)
    assert difference([x], [x[:2]]) == difference([x], [x.astype(np.float64)]) == np.inf
    assert difference([np.uint8([0, 1, 5, 9])], [np.uint8([1, 0, 5, 0])]) == 0.25


@pytest.mark.parametrize("pattern", ["op_*", pytest.param("m_*", marks=pytest.mark.full)])
def test_every_case_agrees_with_onnx_runtime(pattern):
    differing = {}
    for path in paths([pattern]):
        feed, use = read(path)
        results = [caller(*opened(module, "run", path, feed), feed, use)(3) for module in (weebill, onnxruntime)]
        if not (apart := difference(*results)) <= use.tolerance:
            differing[path.stem] = apart
    assert not differing
