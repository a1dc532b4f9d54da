"""Tiny transformers of several families, as their real exporters write them, at sizes that never repeat."""

import json

import numpy as np
import pytest

import weebill
from tests.support import assert_close, need
from tests.support.fetching import or_skip
from tools.models import exports
from tools.models.decoding import first_feed, is_decoder, next_feed
from tools.speed.contestant import load_onnxruntime
from weebill.engine.planner import Planner

pytestmark = [pytest.mark.full, pytest.mark.native]

FORMS = """
gpt2 gpt2.O3 gpt2.int8 qwen2 qwen2.genai qwen2.int8 qwen2.float16 gemma2 gemma2.genai phi opt t5 t5.int8
distilbert distilbert.O3 distilbert.float16 roberta roberta.O3 mpnet
""".split()  # noqa: SIM905
# An activation next to a tie may round either way.
TOLERANCES = {"int8": 0.05, "float16": 0.01}


def padded_pair(feed, side):
    """A batch of two, of which the second is two tokens shorter."""
    feed = {name: x if x.ndim == 1 else np.concatenate([x, x]) for name, x in feed.items()}
    if "attention_mask" in feed:
        feed["attention_mask"][1, side] = 0
    return feed


def calls(model, rng):
    """Yield feeds and their outputs: three conversations, or forty lengths."""
    decodes = is_decoder(x.name for x in model.inputs)
    for length in (5, 9, 3) if decodes else rng.permutation(range(5, 45)):
        feed = first_feed(model.inputs, rng.integers(3, 100, length))
        for _ in range(30 if decodes else 1):
            yield feed, (outputs := model.run(feed))
            feed = next_feed(feed, outputs, rng.integers(3, 100))


@pytest.mark.parametrize("form", FORMS)
def test_results_and_replays(form, rng, monkeypatch):
    need("onnxruntime")
    with or_skip():
        paths = sorted((exports.export(exports.FAMILIES) / form).glob("*.onnx"))
    assert paths
    plannings, plan, tolerance = [], Planner.plan, TOLERANCES.get(form.partition(".")[2], 1e-4)
    monkeypatch.setattr(Planner, "plan", lambda *arguments: plannings.append(1) or plan(*arguments))
    for path in map(str, paths):
        model, fresh, peer = weebill.load(path), weebill.load(path, cache_bytes=0), load_onnxruntime(path, 1)
        plannings.clear()
        done = [*calls(model, rng)]
        assert len(plannings) <= 6
        assert model.stats().plan_misses <= len(done), "a run has more than one segment"
        for feed, outputs in done[::7]:
            for got, again in zip(outputs.values(), fresh.run(feed).values(), strict=True):
                np.testing.assert_array_equal(got, again)
        first = done[0][0]
        # The model builder's decoders, and encoders, are padded at the end.
        batch = padded_pair(first, slice(2) if "position_ids" in first else slice(-2, None))
        for feed, outputs in [*done, (batch, model.run(batch))]:
            for got, want in zip(outputs.values(), peer(feed), strict=True):
                assert_close(got, want, tolerance)


@pytest.mark.parametrize("precision", ["", ".int4"])
@pytest.mark.parametrize("family", ["gemma3_text", "qwen3", "lfm2", "qwen3_5"])
def test_files_of_the_current_model_builder(family, precision, rng):
    need("onnxruntime")
    with or_skip():
        folder = exports.export(exports.BUILDER_FAMILIES) / f"{family}{precision}"
    head_size = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]["head_size"]
    model, peer = weebill.load(folder / "model.onnx"), load_onnxruntime(str(folder / "model.onnx"), 1)
    for length in 3, 19:
        # Each runtime is fed its own cache, because the rows that a sliding window has freed are unspecified.
        ours = theirs = first_feed(model.inputs, rng.integers(3, 100, length), head_size=head_size)
        for token in rng.integers(3, 100, 15):
            got = model.run(ours)
            want = dict(zip(got, peer(theirs), strict=True))
            assert_close(got["logits"], want["logits"], TOLERANCES["int8"] if precision else 1e-4)
            ours, theirs = next_feed(ours, got, token), next_feed(theirs, want, token)
