"""The PP-OCR models at the default error, calibrated on ten rendered pages and judged on other pictures."""

import difflib
import json
import subprocess
import sys
from functools import cache

import numpy as np
import pytest

import weebill
from tests.support import need, run_peer
from tests.support.fetching import model_path

onnx, pages, Image = need("onnx"), need("tools.models.pages"), need("PIL.Image")
need("skimage")
pytestmark = [pytest.mark.native, pytest.mark.slow]

READ = """
import json, sys
from rapidocr_onnxruntime import RapidOCR

paths = {"det_model_path": sys.argv[1], "rec_model_path": sys.argv[2]}
engine = RapidOCR(**paths, det_limit_side_len=320, intra_op_num_threads=1)
print(json.dumps([" ".join(line[1] for line in engine(path, use_cls=False)[0]) for path in sys.argv[3:]]))
"""


def lines(page):
    """Each line of a page, as RapidOCR hands it to the recogniser."""
    for left, top, right, bottom in page.boxes:
        line = page.picture.crop((max(left - 4, 0), top - 3, right + 4, bottom + 3))
        x = pages.to_input(line, (round(48 * line.width / line.height), 48))
        yield np.pad(x, [(0, 0)] * 3 + [(0, max(320 - x.shape[3], 0))])[..., :480]


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantized")

    @cache
    def make(name):
        rendered = [pages.render(seed, (320, 320)) for seed in range(10)]
        samples = [next(lines(page)) if name == "rec4" else pages.to_input(page.picture) for page in rendered]
        report = weebill.quantize_model(model_path(name), samples, folder / f"{name}.onnx", threads=1)
        assert report.size_after <= 0.45 * model_path(name).stat().st_size
        assert sum(layer.form == "int8" for layer in report.layers) >= 4
        onnx.checker.check_model(folder / f"{name}.onnx", full_check=True)
        return folder / f"{name}.onnx"

    return make


@pytest.mark.parametrize("name", ["detector", "det4", pytest.param("det6", marks=pytest.mark.full)])
def test_a_detector_keeps_its_mask(name, quantized):
    original, path = weebill.load(model_path(name), threads=1), quantized(name)
    ours, scan = weebill.load(path, threads=1), pages.scans()["page"]
    pictures = [(pages.render(50, (480, 352), heights=(10, 50)).picture, None), (scan, (384, 192)), (scan, (640, 320))]
    for picture, size in pictures:
        feed = {"x": pages.to_input(picture, size)}
        (wanted,) = original.run(feed).values()
        assert (wanted > 0.3).mean() > 0.05
        for (found,) in (ours.run(feed).values(), run_peer(str(path), feed)):
            assert pages.iou(found > 0.3, wanted > 0.3) >= 0.975


def test_rapidocr_reads_the_same_characters(quantized, tmp_path):
    need("rapidocr_onnxruntime")
    pictures = [pages.render(seed, (640, 480), heights=(16, 30)).picture for seed in (60, 61, 62)]
    pictures.append(pages.scans()["page"].resize((768, 382), Image.Resampling.BICUBIC))
    paths = [tmp_path / f"{index}.png" for index in range(len(pictures))]
    for picture, path in zip(pictures, paths, strict=True):
        picture.save(path)
    (tmp_path / "read.py").write_text(READ)

    def read(find):
        command = [sys.executable, "-m", "weebill", "exec", tmp_path / "read.py", find("det4"), find("rec4"), *paths]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return " ".join(json.loads(done.stdout.splitlines()[-1]))

    wanted, found = read(model_path), read(quantized)
    same = sum(block.size for block in difflib.SequenceMatcher(None, wanted, found, False).get_matching_blocks())
    assert len(wanted) > 1000
    assert same >= 0.99 * max(len(wanted), len(found))
    assert (
        weebill.load(quantized("rec4")).metadata["character"] == weebill.load(model_path("rec4")).metadata["character"]
    )
