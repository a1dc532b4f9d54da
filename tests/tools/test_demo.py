import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import weebill
from tests.support import need
from tests.support.fetching import model_path
from tools.models.catalog import DETECTOR, ROOT
from weebill.onnx.reader import read_model

Image, ImageOps, pages = need("PIL.Image"), need("PIL.ImageOps"), need("tools.models.pages")


def demo(*arguments):
    command = [sys.executable, "-m", "tools.models.demo", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_the_detector_is_tiny():
    assert DETECTOR.stat().st_size < 300_000
    assert {"Conv", "Concat", "ConvTranspose"} <= {node.op for node in read_model(DETECTOR).graph.nodes}


@pytest.mark.parametrize("heights", [(10, 14), (14, 34), (34, 56)])
@pytest.mark.parametrize("colours", [("black", "white"), ("white", "black"), ("navy", "khaki"), ("gold", "darkred")])
def test_the_detector_finds_the_text_of_unseen_pages(heights, colours):
    """Training takes its seeds from a million up."""
    fonts = [None, *sorted(Path("/usr/share/fonts").rglob("DejaVuS*.ttf"))]
    page = pages.render(heights[0] + len(colours[0] + colours[1]), (480, 400), fonts=fonts, heights=heights)
    picture = ImageOps.colorize(page.picture.convert("L"), *colours)
    text = weebill.load(DETECTOR).run({"x": pages.to_input(picture)})["text"]
    assert pages.iou(text[0, 0] > 0.5, page.mask()) >= 0.7


def test_the_sample(tmp_path):
    done = demo("--output", tmp_path / "marked.png")
    assert done.returncode == 0, done.stderr
    assert " ms" in done.stdout
    sample = np.asarray(Image.open(ROOT / "tools" / "models" / "sample.png").convert("RGB"))
    assert "float: " in done.stdout and "int8: " in done.stdout
    for panel in np.split(np.asarray(Image.open(tmp_path / "marked.png")), 2):
        changed = (panel[: len(sample)] != sample).any(2)
        assert changed[122:134, 40:420].mean() > 0.95  # A line of text.
        assert changed[200:260, 580:680].mean() < 0.05  # The bird.


@pytest.mark.parametrize("model", ["detector", "det4"])
def test_the_users_picture_and_model(tmp_path, model):
    page = pages.render(1, (333, 250))
    page.picture.save(tmp_path / "page.jpg")
    outputs = ["--output", tmp_path / "marked.png", "--mask", tmp_path / "mask.png"]
    done = demo(tmp_path / "page.jpg", "--model", model_path(model), "--no-int8", *outputs)
    assert done.returncode == 0, done.stderr
    mask = np.asarray(Image.open(tmp_path / "mask.png").resize((333, 250))) > 127
    assert mask.mean() > 0.05
    assert page.mask()[mask].mean() > 0.85


def test_a_missing_picture_gets_one_line(tmp_path):
    done = demo(tmp_path / "none.png")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "none.png" in done.stderr
