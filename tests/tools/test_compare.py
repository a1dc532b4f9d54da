import json
import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.support import decoders, need
from tools.models.catalog import DETECTOR, ROOT
from tools.speed import chart, compare, figures
from tools.speed.contestant import Contestant


@pytest.mark.slow
def test_figures_and_their_chart():
    need("onnxruntime")
    sys.modules.setdefault("openvino.tools.ovc", None)
    need("openvino")
    command = [
        sys.executable,
        "-m",
        "tools.speed.compare",
        DETECTOR,
        "--shape",
        "1x3x64x64",
        "--threads",
        "1",
        "--json",
    ]
    command += ["--rounds", "1", "--seconds", "0.01", "--new-sizes", "1"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    (model,) = report["models"]
    (speed,) = model["speed"]
    ms = speed["ms"]
    assert speed["ratio"] == pytest.approx(ms["weebill"] / min(ms["onnxruntime"], ms["openvino"]))
    assert speed["gflops"] > 0 and speed["fma_peak_gflops"] > 0
    assert set(ms) == set(speed["new_size_ratio"]) == set(model["memory_mb"]) == set(model["cold_start_ms"])

    report["models"] = {name: model | {"title": row.title} for name, row in figures.ROWS.items()}
    estimate = {"model": "detector", "board": "Pi 5", "precision": "float32", "cycles": {"weebill": 2, "ncnn": 4}}
    svg = ElementTree.fromstring(chart.draw(report, [estimate]))
    bars = svg.findall("{*}rect[@class='bar']")
    lengths = [float(bar.get("width")) for bar in bars]
    assert lengths[:3] == pytest.approx([chart.LONGEST * time / max(ms.values()) for time in ms.values()], abs=0.1)
    assert [bar.get("fill-opacity") is not None for bar in bars] == [False] * 36 + [True] * 2
    assert any("estimated" in text.text for text in svg.findall("{*}text"))
    assert f"| det4 | {figures.ROWS['det4'].title} | " in next(figures.tables(report["models"]))


def test_every_row_of_the_figures_is_a_command(monkeypatch):
    need("onnxruntime")
    for row in figures.ROWS.values():
        monkeypatch.setattr(sys, "argv", ["compare", *row.arguments.split()])
        (name,) = compare.parse().models
        assert name in compare.NAMES


def test_a_decoder_goes_on_token_by_token(tmp_path):
    need("onnxruntime")
    (tmp_path / "llama.onnx").write_bytes(decoders.llama(genai=True))
    options = SimpleNamespace(tolerance=None, past=5, peers=["onnxruntime"], static=False, rounds=2, seconds=0)
    options.lengths = range(7, 9)
    prompts = compare.find_work(str(tmp_path / "llama.onnx"), options)
    assert not prompts.outputs
    assert [prompts.feed_of(7)[name].shape for name in ("input_ids", "attention_mask")] == [(1, 7), (1, 12)]

    options.lengths = None
    work = compare.find_work(str(tmp_path / "llama.onnx"), options)
    with compare.started(work, 1, options) as (processes, _):
        compare.check_outputs(work, processes)
        turns = compare.take_turns(processes, 2, compare.turns_of(work, processes, options))
    assert [len(seconds) for rounds in turns.values() for seconds in rounds] == [3] * 4

    contestant = Contestant()
    contestant.start("weebill", str(work.path), 1, work.feed, False)
    contestant.decode(work.outputs, [4, 5, 6])
    assert contestant.feed["past_key_values.0.key"].shape[2] + 1 == contestant.feed["attention_mask"].size == 24


def answering(value, exactly=None):
    return SimpleNamespace(first={"outputs": [np.array([value])]}, ask=lambda _: [np.array([exactly or value])])


def test_a_wrong_answer_is_not_timed():
    processes = {"weebill": answering(1.01), "onnxruntime": answering(1.0)}
    with pytest.raises(RuntimeError, match=r"differs from onnxruntime's by 0\.01"):
        compare.check_outputs(compare.Work("model", DETECTOR, {}, 2e-3), processes)


def test_the_peers_saturated_accumulators_do_not_count_against_ours():
    processes = {"weebill": answering(1.0), "onnxruntime": answering(0.7, exactly=1.0)}
    assert compare.check_outputs(compare.Work("model", DETECTOR, {}, 2e-3), processes) == {"weebill": 0}


@pytest.mark.native
@pytest.mark.slow
def test_starts_with_a_cache_folder():
    need("onnxruntime")
    command = [sys.executable, "-m", "tools.speed.starts", DETECTOR, "--shape", "1x3x64x64", "--rounds", "1"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    heads, _, (name, *cells) = (line.strip("| ").split(" | ") for line in done.stdout.splitlines())
    assert name == "detector" and len(cells) == len(heads) - 1
    cached, _, peer, ratio = (float(cell.strip("*")) for cell in cells[:4])
    assert ratio == pytest.approx(cached / peer, abs=0.05)
