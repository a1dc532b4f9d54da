"""Sentence embeddings of MiniLM in int8: the published file, and the one that our quantizer makes."""

import json
from itertools import product

import numpy as np
import pytest

import weebill
from tests.support import need
from tests.support.fetching import model_path
from tools.speed.contestant import load_onnxruntime

need("onnxruntime")
pytestmark = pytest.mark.native

SUBJECTS = ["the old doctor", "a small bird", "my sister", "nobody in the village", "the new engine"]
VERBS = ["never noticed", "finally reached", "was afraid of", "will soon replace"]
ENDINGS = [
    "it",
    "the river .",
    "our summer house near the border",
    "a broken camera , which cost twenty dollars !",
    "the last train to london , although the weather had been getting worse since early on monday morning .",
]


@pytest.fixture(scope="module")
def feeds():
    """A hundred sentences. Each of their words is a token."""
    vocabulary = json.loads(model_path("minilm.tokenizer.json").read_text(encoding="utf-8"))["model"]["vocab"]
    sentences = [" ".join(["[CLS]", *parts, "[SEP]"]) for parts in product(SUBJECTS, VERBS, ENDINGS)]
    tokens = [np.int64([[vocabulary[word] for word in sentence.split()]]) for sentence in sentences]
    return [{"input_ids": x, "attention_mask": np.ones_like(x), "token_type_ids": np.zeros_like(x)} for x in tokens]


def cosines(path, peer_path, feeds):
    """Between our embeddings from one file and ONNX Runtime's from another."""
    model, peer = weebill.load(path, threads=1), load_onnxruntime(peer_path, 1)
    ours = np.array([model.run(feed)["last_hidden_state"][0].mean(0) for feed in feeds])
    theirs = np.array([peer(feed)[0][0].mean(0) for feed in feeds])
    return (ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)


def test_the_published_model_agrees_with_onnx_runtime(feeds):
    found = cosines(model_path("minilm_q"), model_path("minilm_q"), feeds)
    assert found.mean() >= 0.995
    assert found.min() >= 0.985


def test_our_dynamic_form_is_near_to_float(feeds, output):
    report = weebill.quantize_model(model_path("minilm"), None, output, dynamic=True)
    assert report.size_after < 0.3 * report.size_before
    assert cosines(output, model_path("minilm"), feeds[::7]).mean() > 0.998
