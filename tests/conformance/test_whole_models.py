"""Whole models against ONNX Runtime."""

from functools import cache

import numpy as np
import pytest

import weebill
from tests.support import assert_close, kernels_of, need
from tests.support.fetching import model_path
from tools.models import catalog
from tools.speed.contestant import load_onnxruntime

need("onnxruntime")
need("skimage")
pages = need("tools.models.pages")


def pictures(name):
    """Feeds of real pictures, in several sizes and batches."""
    page, handwriting = pages.scans().values()
    if name.startswith("det"):
        batches = [([page], (384, 192)), ([page, handwriting], (224, 96)), ([page.rotate(90, expand=True)], (96, 288))]
    else:
        lines = [page.crop((0, top, 300, top + 22)) for top in (10, 46, 64)]
        batches = [(lines[:1], (320, 48)), ([*lines, lines[0].rotate(180)], (192, 48)), ([handwriting], (101, 48))]
        if name != "rec6":  # the last pool's window is then taller than its input
            batches.append((lines[:1], (100, 32)))
    return [{"x": np.concatenate([pages.to_input(one, size) for one in batch])} for batch, size in batches]


@cache
def picture_cases(name):
    peer = load_onnxruntime(model_path(name), 1)
    return [(feed, peer(feed)) for feed in pictures(name)]


def assert_matches(model, feed, expected, tolerance=2e-3):
    for found, wanted in zip(model.run(feed).values(), expected, strict=True):
        assert found.dtype == wanted.dtype
        assert_close(found, wanted, tolerance)


@pytest.mark.parametrize("name", ["det4", "det6", "cls", "rec4", "rec6"])
def test_ocr_models_on_real_pictures(name, isa):
    model = weebill.load(model_path(name), threads=2)
    for feed, expected in picture_cases(name):
        assert expected[0].max() > 0.5, "the model must have found something, or this compares noise"
        assert_matches(model, feed, expected)


@pytest.mark.parametrize("name", ["det4", "det6", "cls"])
def test_every_step_is_a_kernel(name):
    assert "numpy" not in kernels_of(model_path(name), pictures(name)[1])


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("det4", []),
        ("det6", []),
        ("minilm", [(3, 7), (1, 130)]),
        ("piper", [(1, 31), (1, 58)]),
        ("silero", [(3, 576)]),
        ("resnet18", [(2, 3, 224, 224)]),
        ("unet", [(2, 3, 48, 80)]),
        ("dcgan", [(3, 100, 1, 1)]),
        ("tiny", []),
        *[(name, []) for name in catalog.DECONVOLUTIONS],
    ],
)
@pytest.mark.slow
def test_benchmark_feeds_and_other_shapes(name, shapes):
    path = model_path(name)
    model, peer = weebill.load(path, threads=2), load_onnxruntime(path, 1)
    for seed, shape in enumerate([None, *shapes]):
        feed = catalog.feed(name, shape, seed)
        assert_matches(model, feed, peer(feed), catalog.TOLERANCES.get(name, 2e-3))


def test_minilm_with_padding():
    path, feed = model_path("minilm"), catalog.feed("minilm", (2, 20))
    feed["attention_mask"][1, 9:] = feed["input_ids"][1, 9:] = 0
    assert_matches(weebill.load(path), feed, load_onnxruntime(path, 1)(feed))


def test_silero_changes_branch_with_the_sample_rate():
    path = model_path("silero")
    model, peer = weebill.load(path), load_onnxruntime(path, 1)
    state = np.zeros((2, 1, 128), np.float32)
    for seed, rate in enumerate([16000, 8000, 8000, 16000]):
        feed = catalog.feed("silero", (1, 576 * rate // 16000), seed) | {"state": state, "sr": np.array(rate, np.int64)}
        expected = peer(feed)
        assert_matches(model, feed, expected)
        state = expected[1]
