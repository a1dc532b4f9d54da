"""The examples in the README and the docs run, and their links lead somewhere.

A page's blocks run in order, in a folder that has model.onnx (the demo's detector), page.png, photo.jpg, x.npy,
samples/, and those of `MODELS` and `STAND_INS` that the page names. `python` blocks share their variables. Of `sh`
blocks, the commands `weebill` and `python` run. The line `<!-- file: NAME -->` before a block saves it instead, and
`<!-- not run: WHY -->` skips it.
"""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import weebill
from tests.support import decoders, detectors, need
from tests.support.fetching import model_path
from tools.models.catalog import DETECTOR, ROOT
from weebill.cli import COMMANDS, main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODELS = {
    "ch_PP-OCRv4_det_infer.onnx": "det4",
    "ch_PP-OCRv4_rec_infer.onnx": "rec4",
    "silero_vad.onnx": "silero",
    "minilm.onnx": "minilm",
}
STAND_INS = {
    "yolo11n.onnx": detectors.yolo,
    "smol/model.onnx": lambda: decoders.llama(vocabulary=7000),
    "whisper/encoder_model.onnx": decoders.whisper_encoder,
    "whisper/decoder_model_merged.onnx": lambda: decoders.whisper_decoder(51_865),
}
PACKAGES = {"rapidocr": "rapidocr", "weebill check": "onnxruntime", "import torch": "torch", "import onnx\\n": "onnx"}
BLOCK = re.compile(r"^(?:<!-- (file|not run): (.*?) -->\n+)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)
RUNS = re.compile(r"(\w+=\S+ )*(weebill|python3?) (?!-m (pip|tools|venv|pytest)|tools/)")


def program_of(page):
    """A Python program that does what the page shows, or nothing."""
    text, steps = page.read_text(), []
    for block in BLOCK.finditer(text):
        mark, name, language, code = block.groups()
        if mark == "file":
            steps.append(f"__import__('pathlib').Path({name!r}).write_text({code!r})")
        elif language == "python" and not mark:
            placed = "\n" * text.count("\n", 0, block.start(4)) + code  # So that a traceback shows the page's lines.
            steps.append(f"exec(compile({placed!r}, {str(page)!r}, 'exec'))")
        elif language in ("sh", "bash") and not mark:
            commands = filter(RUNS.match, code.replace("\\\n", " ").splitlines())
            steps += [f"__import__('subprocess').run({command!r}, shell=True, check=True)" for command in commands]
    return "\n".join(steps)


def furnish(folder, program):
    pages = need("tools.models.pages")
    (folder / "samples").mkdir()
    for seed in range(10):
        pages.render(seed, (192, 128)).picture.save(folder / "samples" / f"{seed}.png")
    picture = pages.render(10, (320, 160)).picture
    picture.save(folder / "page.png")
    picture.save(folder / "photo.jpg")
    np.save(folder / "x.npy", pages.to_input(picture))
    shutil.copy(DETECTOR, folder / "model.onnx")
    for file, name in MODELS.items():
        if file in program:
            shutil.copy(model_path(name), folder / file)
    for file, make in STAND_INS.items():
        if file in program:
            (folder / file).parent.mkdir(exist_ok=True)
            (folder / file).write_bytes(make())
    for words, package in PACKAGES.items():
        if words in program:
            need(package)
    (folder / "bin").mkdir()
    for name, arguments in {"python": "", "python3": "", "weebill": "-m weebill"}.items():
        (folder / "bin" / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" {arguments} "$@"\n')
        (folder / "bin" / name).chmod(0o755)


@pytest.mark.parametrize("page", [page for page in PAGES if program_of(page)], ids=lambda page: page.name)
@pytest.mark.slow
def test_examples_run(page, tmp_path):
    program = program_of(page)
    furnish(tmp_path, program)
    env = os.environ | {"PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


def test_the_detection_page_finds_a_face_with_a_trained_model(tmp_path):
    model, image, data = need("onnx").load(model_path("yolov8n")), need("PIL.Image"), need("skimage.data")
    for axis, size in zip(model.graph.input[0].type.tensor_type.shape.dim, (1, 3, 320, 320), strict=True):
        axis.dim_value = size
    (tmp_path / "yolo.onnx").write_bytes(model.SerializeToString())
    image.fromarray(data.astronaut()[:300]).save(tmp_path / "photo.png")
    (script,) = [
        block[4] for block in BLOCK.finditer((ROOT / "docs" / "detection.md").read_text()) if block[1] == "file"
    ]
    command = [sys.executable, "-c", script, "yolo.onnx", "photo.png"]
    name, score, *box = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.split()
    assert name.startswith("FACE")
    assert float(score) > 0.5
    np.testing.assert_allclose([*map(int, box)], [175, 75, 275, 175], atol=15)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_tools_exist(page):
    text = page.read_text()
    links = [page.parent / link for link in re.findall(r"\]\((?!\w+:|#)([^)#\s]+)", BLOCK.sub("", text))]
    tools = [ROOT / tool for tool in re.findall(r"(?<![\w/])tools/[\w/-]+(?:\.\w+)?", text)]
    assert not [path for path in links + tools if not path.exists()]


def test_every_public_name_is_in_the_reference():
    text = (ROOT / "docs" / "api.md").read_text()
    assert not [name for name in weebill.__all__ if not re.search(rf"`(weebill\.)?{name}\b", text)]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_in_the_reference(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    options = set(re.findall(r"--[a-z-]+", capsys.readouterr().out)) - {"--help"}
    text = (ROOT / "docs" / "commands.md").read_text()
    assert f"## {command}\n" in text
    assert not [option for option in options if f"`{option}" not in text]
