"""The voice assistant of the docs."""

import io
import re
import runpy
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import weebill
from tests.support import assert_close, build, need, node
from tests.support.fetching import model_path, or_skip
from tools.speed import assistant
from tools.speed.assistant_contestant import EXAMPLE

pytestmark = pytest.mark.native


@pytest.fixture(scope="module")
def example():
    need("tokenizers")
    return SimpleNamespace(**runpy.run_path(str(EXAMPLE)))


@pytest.fixture(scope="module")
def sounds(example):
    need("piper")
    with or_skip():
        return assistant.recordings()


def test_it_hears_each_utterance_whole(example, sounds):
    starts, listener = [], example.Listener(model_path("silero"))
    source = io.BytesIO(sounds[0] + sounds[1][: -2 * example.RATE])  # The second has no silence after it.
    heard = list(listener.utterances(source, lambda: starts.append(source.tell())))
    assert len(starts) == len(heard) == 2
    for samples, sound in zip(heard, sounds, strict=False):
        assert len(samples) < len(sound) / 2
        assert_close(np.square(samples).sum(), np.square(np.frombuffer(sound, "<i2") / 32768).sum(), 1e-3)


def test_a_tone_lies_in_its_mel_band(example):
    features = example.log_mel(np.sin(2 * np.pi * 1000 * np.arange(example.RATE, dtype=np.float32) / example.RATE))
    assert (features.shape, features.dtype) == ((1, 80, 3000), np.float32)
    assert set(features[0, :, 2:98].argmax(0)) == {26}  # 1 kHz is 15 mels, and the bands are 0.56 apart.
    assert_close(features[0, :, 200:], np.full((80, 2800), features.max() - 2))


def test_speech_interrupts_a_run_under_way(example):
    """The run in place of its transcriber would take many seconds."""
    body = [node("MatMul", "x x" if index == 0 else f"x{index} x", f"x{index + 1}") for index in range(500)]
    feed = {"x": np.zeros((2000, 2000), np.float32)}
    model, started, finished = weebill.load(build(body, feed, "x500")), threading.Event(), []
    bot = object.__new__(example.Assistant)
    bot.interrupted, bot.chat = threading.Event(), SimpleNamespace(model=model)
    bot.voice, bot.transcriber = bot.chat, SimpleNamespace(encoder=model, decoder=model)
    bot.transcriber.transcribe = lambda _: (started.set(), model.run(feed), finished.append(True))
    bot.answering = threading.Thread(target=bot.answer, args=(None, None))
    bot.answering.start()
    started.wait()
    bot.interrupt()
    assert not bot.answering.is_alive() and not finished


@pytest.mark.full
def test_a_conversation_fits_512_mb(sounds):
    with or_skip():
        result = assistant.conversation("weebill", sounds)
    heard = re.findall("^> (.*)", result["text"], re.MULTILINE)
    assert len(heard) == 3 and heard[0] == assistant.QUESTIONS[0] and "eggs" in heard[2]
    assert re.search("^< .*Paris", result["text"], re.MULTILINE) and result["spoken"] > 5
    assert result["peak"] is None or result["peak"] < 512e6


@pytest.mark.full
def test_it_runs_as_a_command(sounds):
    with or_skip():
        command = [sys.executable, EXAMPLE, *assistant.model_paths()]
    done = subprocess.run(command, input=sounds[0], capture_output=True, check=True)
    assert b"Paris" in done.stderr
    assert np.abs(np.frombuffer(done.stdout, "<i2")).max() > 3000
