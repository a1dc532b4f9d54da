"""Transformers as they are used: token by token, with their caches fed back."""

import tracemalloc
from collections import Counter
from functools import partial

import numpy as np
import pytest

import weebill
from tests.support import assert_close, decoders, kernels_of, need
from tests.support.fetching import model_path
from tools.models import catalog
from tools.models.decoding import first_feed, next_feed
from tools.speed.contestant import load_onnxruntime

SMALL = {"optimum": decoders.llama, "genai": partial(decoders.llama, genai=True), "whisper": decoders.whisper_decoder}


def converse(model, prompt, count, run=None):
    """Yield each feed and its outputs, choosing the likeliest token."""
    feed = first_feed(model.inputs, prompt)
    for _ in range(count):
        outputs = dict(zip([x.name for x in model.outputs], run(feed), strict=True)) if run else model.run(feed)
        yield feed, outputs
        feed = next_feed(feed, outputs, outputs["logits"][0, -1].argmax())


def peer(source):
    need("onnxruntime")
    return load_onnxruntime(source, 1)


@pytest.mark.parametrize("form", SMALL)
def test_small_decoders_match_the_peer(form):
    source = SMALL[form]()
    model, judge = weebill.load(source, threads=2), peer(source)
    # All outputs are kept until the end, so a later run must not have changed any.
    for feed, outputs in [*converse(model, range(7), 40), *converse(model, range(20, 50), 5)]:
        for got, want in zip(outputs.values(), judge(feed), strict=True):
            assert_close(got, want, 1e-4)


@pytest.mark.parametrize("form", SMALL)
def test_a_replayed_token_equals_a_fresh_one(form):
    source = SMALL[form]()
    fresh = weebill.load(source, cache_bytes=0)
    for feed, outputs in converse(weebill.load(source), range(3), 30):
        for got, want in zip(outputs.values(), fresh.run(feed).values(), strict=True):
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(("form", "cache"), [("optimum", "concat"), ("genai", "cache")])
def test_both_forms_run_on_the_same_kernels_in_one_segment(form, cache):
    model = weebill.load(SMALL[form]())
    *_, (feed, _) = converse(model, range(7), 3)
    assert model.stats().plan_misses == 3
    counts = Counter(kernels_of(model, feed))
    assert [counts[kernel] for kernel in ("attention", "rotary", "normalize", cache, "copy")] == [2, 4, 5, 4, 0]


def test_memory_is_level_over_many_conversations():
    model, held = weebill.load(SMALL["optimum"](), cache_bytes=400_000), []
    tracemalloc.start()
    try:
        for index in range(12):
            assert sum(1 for _ in converse(model, range(2 + 7 * index), 20)) == 20
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert max(held[8:]) - max(held[:4]) < 100_000


@pytest.mark.full
@pytest.mark.parametrize(("name", "count"), [("smol", 100), ("smol_genai", 100), ("whisper", 20)])
def test_real_decoders_give_the_same_tokens(name, count):
    path = str(model_path(name))
    model, prompt = weebill.load(path), [50258, 50259, 50359, 50363] if name == "whisper" else [6403, 1980, 253, 655]
    for (_, ours), (_, theirs) in zip(
        *[converse(model, prompt, count, run) for run in (None, peer(path))], strict=True
    ):
        assert_close(ours["logits"], theirs["logits"], 1e-3)
        assert ours["logits"][0, -1].argmax() == theirs["logits"][0, -1].argmax()


@pytest.mark.full
@pytest.mark.parametrize("name", ["minilm_O3", "minilm_O3_int8", "vit"])
def test_real_encoders_match_the_peer(name):
    path, feed = str(model_path(name)), catalog.feed("resnet18") if name == "vit" else catalog.feed("minilm", (2, 20))
    if name != "vit":
        feed["attention_mask"][1, 12:] = 0
    (got,), (want,) = weebill.load(path).run(feed).values(), peer(path)(feed)
    assert_close(got, want, catalog.TOLERANCES.get(name, 1e-4))
