"""Models whose shapes never repeat: a decoder token by token, and an encoder or a voice at a new length each call."""

import random

import pytest

import weebill
from tests.benchmarks.choosing import installed
from tests.support import decoders
from tests.support.fetching import model_path
from tools.models import catalog
from tools.models.decoding import first_feed, next_feed
from tools.speed.contestant import LOADERS, arrays

LENGTHS = range(5, 33)


def pytest_generate_tests(metafunc):
    quick = metafunc.config.getoption("quick")
    if "decoder" in metafunc.fixturenames:
        metafunc.parametrize(
            "decoder", ["llama"] if quick else ["smol", "smol_int8", "smol_genai_int4", "whisper_int8"]
        )
    metafunc.parametrize("runtime", ["weebill", *installed(metafunc.config, ["onnxruntime"])])


def test_token(measure, quick, decoder, runtime, threads):
    source = decoders.llama() if quick else str(model_path(decoder))
    model = weebill.load(source, threads=threads)
    run = model.run if runtime == "weebill" else LOADERS[runtime](source, threads)
    names, feed = [info.name for info in model.outputs], first_feed(model.inputs, range(16))

    def token():
        nonlocal feed
        feed = next_feed(feed, dict(zip(names, arrays(run(feed)), strict=True)), 7)

    measure(token, f"token-{decoder}", runtime, threads, calls=64)


@pytest.mark.parametrize("name", ["minilm", "minilm_q", "piper"])
def test_new_length(measure, quick, name, runtime, threads):
    if quick:
        pytest.skip("it needs a download")
    run = LOADERS[runtime](str(model_path(name)), threads)
    lengths = [LENGTHS.stop, LENGTHS.stop + 1, *random.Random(0).sample(LENGTHS, len(LENGTHS))]
    feeds = iter([catalog.feed(name, (1, length), length) for length in lengths])
    measure(lambda: run(next(feeds)), f"lengths-{name}", runtime, threads, calls=len(LENGTHS))
