"""Real apps, unedited, under `weebill exec` and on ONNX Runtime."""

import json
import os
import subprocess
import sys
import wave
from importlib.util import find_spec

import numpy as np
import pytest

from tests.support import assert_close, need
from tests.support.fetching import model_path

SENTENCE = "The smallest bird in the forest sings the loudest song."

OCR = """
import json, onnxruntime
from {package} import RapidOCR

result = RapidOCR()("page.png")
print(json.dumps([onnxruntime.__name__, {lines}]))
"""

VAD = """
import json, wave
import numpy as np, onnxruntime, torch
from silero_vad import load_silero_vad

with wave.open("speech.wav") as file:
    rate, speech = file.getframerate(), np.frombuffer(file.readframes(-1), np.int16) / 32768
speech = np.interp(np.arange(0, len(speech), rate / 16000), np.arange(len(speech)), speech)
audio = torch.from_numpy(np.pad(speech, 16000).astype(np.float32))
model = load_silero_vad(onnx=True)
print(json.dumps([onnxruntime.__name__, [model(chunk, 16000).item() for chunk in audio.split(512)[:-1]]]))
"""


def need_app(package):
    """As `need`, without the import, which would bring the real onnxruntime into play."""
    if find_spec(package) is None:
        need(package)


def python(folder, *arguments, **options):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def on_both(folder, program):
    """What a program prints on Weebill, and on ONNX Runtime."""
    need("onnxruntime")
    (folder / "app.py").write_text(program)
    ours, theirs = (
        json.loads(python(folder, *runner, "app.py").splitlines()[-1]) for runner in (["-m", "weebill", "exec"], [])
    )
    assert (ours[0], theirs[0]) == ("weebill.ort", "onnxruntime")
    return ours[1], theirs[1]


@pytest.mark.parametrize(
    ("package", "lines"), [("rapidocr_onnxruntime", "[line[1] for line in result[0]]"), ("rapidocr", "result.txts")]
)
def test_rapidocr_reads_the_same_text(tmp_path, package, lines):
    need_app(package)
    need("skimage")
    pages = need("tools.models.pages")
    page = pages.render(3, (736, 736), heights=(26, 44)).picture
    page.paste(pages.scans()["page"].resize((736, 366)), (0, 370))
    page.save(tmp_path / "page.png")
    ours, theirs = on_both(tmp_path, OCR.format(package=package, lines=lines))
    assert ours == theirs
    assert len(ours) > 8
    assert any("segmentation" in line for line in ours)


def speak(folder, name, *runner):
    quiet = ["--noise-scale", "0", "--noise-w-scale", "0"]
    python(folder, *runner, "-m", "piper", "-m", model_path("piper"), "-f", name, *quiet, input=SENTENCE)
    with wave.open(os.fspath(folder / name)) as file:
        return np.frombuffer(file.readframes(-1), np.int16) / 32768


@pytest.fixture(scope="module")
def spoken(tmp_path_factory):
    """A folder with speech.wav, which Piper made on Weebill, and its samples."""
    need_app("piper")
    folder = tmp_path_factory.mktemp("speech")
    return folder, speak(folder, "speech.wav", "-m", "weebill", "exec")


def test_piper_speaks(spoken):
    need("onnxruntime")
    folder, speech = spoken
    assert len(speech) > 2 * 22050
    assert_close(speech, speak(folder, "theirs.wav"), 2e-2)


def test_silero_hears_the_same_speech(spoken):
    need_app("silero_vad")
    ours, theirs = map(np.array, on_both(spoken[0], VAD))
    assert_close(ours, theirs, 2e-3)
    assert ours[:25].max() < 0.2
    assert np.median(ours[35:-35]) > 0.9
