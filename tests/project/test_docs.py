"""The examples in the README and the docs run, and their links lead somewhere.

A page's blocks run in order, in a folder that has model.onnx (the demo's detector), page.png, x.npy and samples/, and
those of `MODELS` and `STAND_INS` that the page names. `python` blocks share their variables. Of `sh` blocks, the
commands `weebill` and `python` run. The line `<!-- file: NAME -->` before a block saves it instead, and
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
from tests.support import decoders, need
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
def test_examples_run(page, tmp_path):
    program = program_of(page)
    furnish(tmp_path, program)
    env = os.environ | {"PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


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
