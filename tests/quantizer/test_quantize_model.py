"""Samples, arguments and files."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import weebill
from tests.quantizer.models import draws, float_model, result
from tests.support import build, need, node, normal
from weebill import InputError, UnsupportedError, quantize_model
from weebill.onnx.reader import read_model

SHAPE = (1, 8, 6, 6)


@pytest.fixture
def model(rng, tmp_path):
    path = tmp_path / "float.onnx"
    nodes = [node("Conv", "x w", "t"), node("Sigmoid", "t", "gate"), node("Mul", "t gate", "y")]
    constants = {"w": normal(rng, 16, 8, 3, 3)}
    path.write_bytes(float_model(nodes, ("n", 8, "h", "w"), constants, metadata={"character": "a\nb\n中"}))
    return path


@pytest.fixture
def folder(rng, tmp_path):
    path = tmp_path / "samples"
    path.mkdir()
    for index in range(3):
        np.save(path / f"{index}.npy", normal(rng, 1, 8, 6 + index, 9))
        np.savez(path / f"{index}.npz", x=normal(rng, 2, 8, 7, 5 + index).astype(np.float64))
    return path


def test_a_folder_of_mixed_sizes_and_strays(model, folder, output):
    for name in (".DS_Store", "._0.npy", "notes.txt", "Thumbs.db"):
        (folder / name).write_bytes(b"\0\0\0\1")
    calls = []
    report = quantize_model(model, folder, output, progress=lambda *call: calls.append(call))
    assert [call for call in calls if call[0] == "reading samples"] == [("reading samples", i + 1, 6) for i in range(6)]
    assert not report.float_layers
    before, after = weebill.load(model), weebill.load(output)
    assert (after.inputs, after.outputs, after.metadata) == (before.inputs, before.outputs, {"character": "a\nb\n中"})
    assert not any("." in each.op for each in read_model(output).graph.nodes)


@pytest.mark.posix
def test_linked_folders_are_read_once(model, folder, tmp_path, output):
    outer = tmp_path / "outer"
    outer.mkdir()
    for name, target in (("a", folder), ("b", folder), ("circle", outer)):
        (outer / name).symlink_to(target)
    calls = []
    quantize_model(model, outer, output, progress=lambda *call: calls.append(call))
    assert calls[0] == ("reading samples", 1, 6)


def test_the_same_samples_give_the_same_file(model, rng, output):
    samples = draws(rng, SHAPE, 8)

    def reused():
        buffer = np.empty(SHAPE, np.float32)
        for x in samples:
            buffer[...] = x
            yield {"x": buffer}

    first, data = quantize_model(model, samples, output, threads=1), output.read_bytes()
    assert quantize_model(model.read_bytes(), reused(), output, threads=2).error == first.error
    assert output.read_bytes() == data


@pytest.mark.native
def test_memory_does_not_grow_with_the_samples(rng, output):
    model = float_model([node("MatMul", "x w", "y")], (None, 16), {"w": normal(rng, 16, 16)})
    x = normal(rng, 40_000, 16)
    peaks = []
    for count in (3, 10, 60):
        tracemalloc.start()
        quantize_model(model, (x.copy() for _ in range(count)), output)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + x.nbytes / 2


@pytest.mark.parametrize(
    ("sample", "cause"),
    [
        (np.zeros((1, 5, 6, 6), np.float32), "1x5x6x6"),
        (np.zeros((8, 6, 6), np.float32), "4 dimensions"),
        (np.zeros((1, 8, 1, 1), np.float32), "cannot run on it.*1x8x1x1"),
        (np.full(SHAPE, np.nan, np.float32), "NaN"),
        (np.full(SHAPE, 1e300), "infinity"),
        (np.zeros(SHAPE, np.int64), "int64"),
    ],
)
def test_a_bad_sample_is_named_and_nothing_is_lost(sample, cause, model, folder, output):
    np.save(folder / "bad.npy", sample)
    output.write_bytes(b"earlier")
    with pytest.raises(InputError, match=rf"bad\.npy: .*{cause}"):
        quantize_model(model, folder, output)
    with pytest.raises(InputError, match=f"sample 1: .*{cause}"):
        quantize_model(model, [np.ones(SHAPE), sample], output)
    assert output.read_bytes() == b"earlier"
    assert sorted(os.listdir(output.parent)) == ["float.onnx", "quantized.onnx", "samples"]


def test_no_samples(model, tmp_path, output):
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty" / ".DS_Store").touch()
    for samples, message in [
        (tmp_path / "empty", "empty: the folder has no samples"),
        (tmp_path / "absent", "absent: .*no such folder"),
        ([], "no samples"),
        (None, "needs samples"),
        ({"x": np.zeros(SHAPE)}, "list or generator"),
    ]:
        with pytest.raises(InputError, match=message):
            quantize_model(model, samples, output)
    assert not output.exists()


@pytest.mark.parametrize("options", [{}, {"weights_only": True}, {"dynamic": True}])
def test_a_quantized_model_is_refused(options, model, folder, output):
    quantize_model(model, folder, output, **options)
    with pytest.raises(InputError, match=r"quantized\.onnx: it is already quantized: it has \w*[qQ]uantizeLinear"):
        quantize_model(output, folder, folder / "again.onnx", **options)


def test_a_model_without_weights_is_refused(output):
    with pytest.raises(UnsupportedError, match="no layer"):
        quantize_model(build([node("Relu", "x", "y")], {"x": ("f4", (2,))}, "y"), None, output, weights_only=True)


@pytest.mark.posix
def test_the_input_is_never_replaced(model, folder, tmp_path):
    data = model.read_bytes()
    (tmp_path / "soft.onnx").symlink_to(model)
    os.link(model, tmp_path / "hard.onnx")
    for name in ("float.onnx", "samples/../float.onnx", "soft.onnx", "hard.onnx"):
        with pytest.raises(InputError, match="would replace the input"):
            quantize_model(model, folder, tmp_path / name)
    assert model.read_bytes() == data
    with pytest.raises(InputError, match="would replace the input"):
        quantize_model(model, folder.iterdir(), folder / "2.npy")


def test_external_data_is_counted_and_never_replaced(model, folder, tmp_path, output):
    onnx = need("onnx")
    onnx.save(onnx.load(model), model, save_as_external_data=True, location="weights.bin")
    with pytest.raises(InputError, match="would replace the input"):
        quantize_model(model, folder, tmp_path / "weights.bin")
    report = quantize_model(model, folder, output)
    assert report.size_before == model.stat().st_size + (tmp_path / "weights.bin").stat().st_size
    assert result(output.read_bytes(), np.ones(SHAPE)).shape == (1, 16, 4, 4)


def test_an_output_that_cannot_be_written_fails_before_the_work(model, folder):
    for output, message in [(folder, "it is a folder"), (folder / "absent" / "q.onnx", "folder does not exist")]:
        with pytest.raises(InputError, match=message):
            quantize_model(model, folder, output, progress=pytest.fail)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bits": 4}, "4 with weights-only or dynamic"),
        ({"bits": 2, "weights_only": True}, "bits must be"),
        ({"dynamic": True, "weights_only": True}, "not both"),
        ({"max_error": -1}, "from 0 up"),
        ({"max_error": float("nan")}, "from 0 up"),
        ({"max_error": "0.1"}, "from 0 up"),
        ({"measure": "psnr"}, "no measure 'psnr'; there are kl, "),
        ({"measure": {"z": "kl"}}, 'no output "z"'),
        ({"measure": max}, "give max_error"),
        ({"target": "pi9"}, "no target 'pi9'"),
        ({"size": 640}, "width, height"),
        ({"threads": 0}, "threads"),
    ],
)
def test_wrong_arguments(options, message, model, folder, output):
    with pytest.raises(InputError, match=message):
        quantize_model(model, folder, output, **options)


def test_without_samples_nothing_is_claimed(model, output):
    report = quantize_model(model, None, output, weights_only=True)
    assert report.error is report.seconds_after is None
    assert "not measured" in str(report)
    with pytest.raises(InputError, match="needs samples"):
        quantize_model(model, None, output, weights_only=True, max_error=0.1)


@pytest.mark.native
def test_it_needs_only_numpy_and_is_imported_late(model, folder, output):
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["onnx", "onnxruntime", "PIL", "tqdm", "scipy", "torch"]))
import weebill
assert "weebill.quantizer" not in sys.modules
weebill.quantize_model({str(model)!r}, {str(folder)!r}, {str(output)!r})
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert output.exists()


def test_a_sample_without_values_is_refused(output):
    """It would measure an error of 0."""
    model = build([node("MatMul", "x w", "y")], {"x": ("f4", (None, 8))}, "y", {"w": np.ones((8, 8), np.float32)})
    with pytest.raises(InputError, match='sample 1: it holds no values: "x" is empty'):
        quantize_model(model, [np.ones((rows, 8), np.float32) for rows in (2, 0)], output)
