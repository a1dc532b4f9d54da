import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import assert_close, build, need, node
from tools.models.catalog import DETECTOR


@pytest.mark.parametrize("given", ["x=x.npy", "x.npy", "x.npz", "x=x.npz", "x=a=b.npy", "a=b.npy"])
def test_arrays_in_and_out(weebill, given):
    x = np.load("x.npy")
    np.savez("x.npz", x=x)
    np.save("a=b.npy", np.asfortranarray(x, ">f8"))
    assert "1x3x4x5" in weebill.ok(f"run one.onnx --input {given} --output y.npy")
    assert_close(np.load("y.npy"), -np.exp(x))


def test_several_inputs_and_outputs(weebill):
    np.savez("in.npz", a=[[1, 2]])
    out = weebill.ok("run two.onnx -i in.npz -i b=[[3,4]] -o all.npz -o product=p.npy")
    assert {name: y.tolist() for name, y in np.load("all.npz").items()} == {"sum": [[4, 6]], "product": [[3, 8]]}
    assert np.load("p.npy").tolist() == [[3, 8]]
    assert out.splitlines()[0].split() == ["sum", "int64", "1x2", "4", "6"]


def test_pictures_in_and_out(weebill):
    image = need("PIL.Image")
    image.new("RGB", (9, 9), (255, 51, 0)).save("in.png")
    Path("same.onnx").write_bytes(build([node("Identity", "x", "y")], {"x": (np.float32, (1, 3, "h", "w"))}, "y"))
    weebill.ok("run same.onnx -i x=in.png --size 6x4 --mean 0.5 --std 0.5,0.5,0.25 --bgr -o y.npy")
    assert_close(np.load("y.npy"), np.broadcast_to(np.reshape([-1, -0.6, 2], (1, 3, 1, 1)), (1, 3, 4, 6)))
    weebill.ok("run same.onnx -i in.png --mean=-0.5,-.5,-5e-1 -o y.npy")
    assert_close(np.load("y.npy")[0, :, 0, 0], [1.5, 0.7, 0.5])
    weebill.ok("run same.onnx -i in.png --size 6x4 --bgr -o out.png")
    with image.open("out.png") as picture:
        assert (picture.size, picture.getpixel((0, 0))) == ((6, 4), (255, 51, 0))


def test_a_picture_of_the_wrong_size_gets_advice_that_works(weebill):
    need("PIL.Image").new("L", (100, 70)).save("in.png")
    error = weebill.refuses("run -i in.png", DETECTOR)
    assert "100x70 picture: try --size 96x64" in error
    assert "1x1x64x96" in weebill.ok("run -i in.png --size 96x64", DETECTOR)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "missing.onnx"),
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS"),
        (b"<!DOCTYPE html>\n<html></html>", "HTML"),
        (DETECTOR.read_bytes()[:5000], "truncated"),
    ],
    ids=range(5),
)
@pytest.mark.parametrize("command", ["run", "inspect", "bench", "profile", "check"])
def test_a_bad_model(weebill, command, content, cause):
    if content is not None:
        Path("missing.onnx").write_bytes(content)
    assert cause in weebill.refuses(f"{command} missing.onnx")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("one.onnx", ['missing input "x"', "--input"]),
        ("one.onnx -i image=x.npy", ['"image"', '"x"']),
        ("one.onnx -i x=none.npy", ["none.npy"]),
        ("one.onnx -i x=rank.npy", ["4 dimensions", "3x4"]),
        ("one.onnx -i x=size.npy", ["n x 3 x h x w", "1x4x2x2"]),
        ("one.onnx -i x=type.npy", ["float32", "int32"]),
        ("one.onnx -i x.npy -i x=x.npy", ["twice"]),
        ("one.onnx -i x.npy --mean 0.5", ["for pictures"]),
        ("one.onnx -i x.npy --size 640", ["WIDTHxHEIGHT"]),
        ("one.onnx x.npy", ["x.npy", "--input", "weebill run --help"]),
        ("one.onnx -i x.npy --mean 0.5 0.4 0.3", ["0.4 0.3", "commas"]),
        ("one.onnx -i x.npy --threads 0", ["from 1 up"]),
        ("one.onnx -i x.npy --memory-limit 100", ["100"]),
        ("one.onnx -i x.npy -o one.onnx", [".npy"]),
        ("one.onnx -i x.npy -o z=y.npy", ['"z"', '"y"']),
        ("one.onnx -i x.npy -o none/y.npy", ["folder"]),
        ("two.onnx -i a=1 -i b=1 -o y.npy", ['"sum", "product"', ".npz"]),
        ("two.onnx -i a=1.5 -i b=1", ["int64", "1.5"]),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(weebill, line, words):
    np.save("rank.npy", np.zeros((3, 4), np.float32))
    np.save("size.npy", np.zeros((1, 4, 2, 2), np.float32))
    np.save("type.npy", np.zeros((1, 3, 2, 2), np.int32))
    before = {name: Path(name).read_bytes() for name in os.listdir()}
    error = weebill.refuses(f"run {line}")
    assert all(word in error for word in words), error
    assert {name: Path(name).read_bytes() for name in os.listdir()} == before


@pytest.mark.parametrize("command", ["run -i x.npy", "inspect", "profile --runs 1 -i x.npy --trace t.json", "run"])
def test_names_from_a_model_are_escaped(weebill, command):
    name = "\x1b[2J\ny"
    model = build([node("Exp", [f"x{name}"], [name])], {f"x{name}": np.load("x.npy")}, [name])
    Path("odd.onnx").write_bytes(model)
    _, out, err = weebill(command, "odd.onnx")
    assert "\\x1b[2J\\ny" in out + err
    assert "\x1b" not in out + err
    assert not os.path.exists("t.json") or "u001b" not in Path("t.json").read_text()


def test_an_input_picture_is_not_replaced(weebill):
    need("PIL.Image").new("RGB", (4, 4), "red").save("red.png")
    before = Path("red.png").read_bytes()
    assert "replace" in weebill.refuses("run one.onnx -i red.png -o ./red.png")
    assert Path("red.png").read_bytes() == before


@pytest.mark.posix
@pytest.mark.parametrize(("name", "options"), [("x.npy", ""), ("red.png", "--size 5x4")])
def test_an_input_from_a_pipe(weebill, name, options):
    need("PIL.Image").new("RGB", (4, 4), "red").save("red.png")
    reading, writing = os.pipe()
    os.write(writing, Path(name).read_bytes())
    os.close(writing)
    weebill.ok(f"run one.onnx -i /dev/fd/{reading} {options} -o piped.npy")
    os.close(reading)
    weebill.ok(f"run one.onnx -i {name} {options} -o read.npy")
    np.testing.assert_array_equal(np.load("piped.npy"), np.load("read.npy"))


@pytest.mark.posix
def test_as_a_module_into_a_closed_pipe(weebill):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "weebill", "run", "one.onnx", "-i", "x.npy", "-o", "y.npy"]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")
    assert np.load("y.npy").shape == (1, 3, 4, 5)
