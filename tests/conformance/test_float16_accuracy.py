"""Trained models in float16 on an emulated Cortex-A76, against float32 on this CPU. With -s, it prints the figures."""

import json
import subprocess

import numpy as np
import pytest

import weebill
from tests.support import need
from tests.support.fetching import model_path
from tools.cross import builds, emulation

pytestmark = [pytest.mark.full, pytest.mark.native, pytest.mark.timeout(3600)]

GUEST = """
import sys, numpy, weebill
model = weebill.load(sys.argv[1], threads=1, precision="float16")
assert model.precision == "float16"
numpy.save("y.npy", next(iter(model.run(dict(numpy.load("feed.npz"))).values())))
"""


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """A function that gives a model's first output in float16 and in float32."""
    folder, machine = tmp_path_factory.mktemp("a76"), emulation.MACHINES["a76"]
    site = emulation.make_site(machine.build, quick=True)
    python = builds.make_python(machine.build.architecture, machine.cpu, folder / "python")

    def run(name, feed):
        np.savez(folder / "feed.npz", **feed)
        command = ["env", f"PYTHONPATH={site}", python, "-c", GUEST, model_path(name)]
        subprocess.run(command, cwd=folder, check=True)
        exact = weebill.load(model_path(name), precision="float32").run(feed)
        return np.load(folder / "y.npy"), next(iter(exact.values()))

    return run


def picture(name, size):
    pixels = getattr(need("skimage.data"), name)()
    return need("tools.models.pages").to_input(need("PIL.Image").fromarray(pixels), size)


@pytest.mark.parametrize("size", [(384, 192), (256, 128)])
def test_det4_marks_the_same_text(both, size):
    got, want = (y > 0.3 for y in both("det4", {"x": picture("page", size)}))
    print("IoU", iou := (got & want).sum() / (got | want).sum(), "of", want.sum(), "pixels")
    assert iou >= 0.98


def test_yolov8n_finds_the_same_boxes(both):
    got, want = (y[0] for y in both("yolov8n", {"images": picture("astronaut", (320, 320)) / 2 + 0.5}))
    found = want[4:].max(0) > 0.25
    moved, rescored = np.abs(got - want)[:4, found].max(), np.abs(got - want)[4:].max()
    print(found.sum(), "boxes move by", moved, "pixels, and any score by", rescored)
    assert found.any() and moved < 1 and rescored < 0.02


def test_minilm_keeps_its_embeddings(both):
    vocabulary = json.loads(model_path("minilm.tokenizer.json").read_text(encoding="utf-8"))["model"]["vocab"]
    sentences = ["the old doctor finally reached the river .", "my sister was afraid of a camera !"]
    x = np.int64([[vocabulary[word] for word in f"[CLS] {sentence} [SEP]".split()] for sentence in sentences])
    feed = {"input_ids": x, "attention_mask": np.ones_like(x), "token_type_ids": np.zeros_like(x)}
    got, want = (y.mean(1) for y in both("minilm", feed))
    print("cosines", cosines := (got * want).sum(1) / np.linalg.norm(got, axis=1) / np.linalg.norm(want, axis=1))
    assert cosines.min() >= 0.999
