"""Real apps, unedited, under `weebill exec` and on ONNX Runtime."""

import json
import os
import subprocess
import sys
import wave
from importlib.util import find_spec
from textwrap import dedent

import numpy as np
import pytest

from tests.support import assert_close, build, need, node, normal
from tests.support.fetching import model_path, or_skip
from tools.models import exports

OFFLINE = {"HF_HUB_OFFLINE": "1", "YOLO_OFFLINE": "1", "NO_ALBUMENTATIONS_UPDATE": "1"}
QUIET = ["--noise-scale", "0", "--noise-w-scale", "0"]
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


def python(folder, *arguments, interpreter=sys.executable, **options):
    done = subprocess.run(
        [interpreter, *arguments], cwd=folder, env=os.environ | OFFLINE, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def on_both(folder, program, *arguments, **options):
    """What a program prints on Weebill, and on ONNX Runtime."""
    need("onnxruntime")
    (folder / "app.py").write_text(program)
    ours, theirs = (
        json.loads(python(folder, *runner, "app.py", *arguments, **options).splitlines()[-1])
        for runner in (["-m", "weebill", "exec"], [])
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
    python(folder, *runner, "-m", "piper", "-m", model_path("piper"), "-f", name, *QUIET, input=SENTENCE)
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


def program(body):
    """A program that prints what `body` leaves in `result`."""
    imports = "import json, sys, wave\nimport numpy as np, onnxruntime\n"
    return f"{imports}{dedent(body)}\nprint(json.dumps([onnxruntime.__name__, result]))"


@pytest.fixture
def portrait(tmp_path):
    need("PIL.Image").fromarray(need("skimage.data").astronaut()).save(tmp_path / "portrait.png")
    return tmp_path


def apart(name):
    """The Python of an environment for apps that cannot share this one."""
    with or_skip():
        return exports.environment(name)


def test_nudenet_finds_the_same_face(portrait):
    need_app("nudenet")
    body = "from nudenet import NudeDetector; result = NudeDetector().detect('portrait.png')"
    (ours,), (theirs,) = on_both(portrait, program(body))
    assert ours == theirs | {"score": pytest.approx(theirs["score"], abs=1e-4)}
    assert ours["class"].startswith("FACE")


@pytest.mark.full
def test_insightface_gives_the_same_embedding(portrait, rng):
    """Its models are for research only, so this one has their form and random weights."""
    need_app("insightface")
    nodes = [
        node("Conv", "x w", "c", strides=[8, 8]),
        node("PRelu", "c a", "p"),
        node("Flatten", "p", "f"),
        node("Gemm", "f v", "y"),
    ]
    weights = {"w": normal(rng, 4, 3, 8, 8), "a": normal(rng, 4, 1, 1), "v": normal(rng, 4 * 14 * 14, 512)}
    (portrait / "face.onnx").write_bytes(build(nodes, {"x": ("f4", (1, 3, 112, 112))}, "y", weights))
    body = """
        import cv2, insightface
        model = insightface.model_zoo.get_model("face.onnx", providers=["CPUExecutionProvider"])
        model.prepare(ctx_id=-1)
        result = [model.output_shape, model.get_feat(cv2.imread("portrait.png")).tolist()]
    """
    ours, theirs = on_both(portrait, program(body))
    assert ours[0] == theirs[0] == [1, 512]
    assert_close(np.array(ours[1]), theirs[1], 1e-4)


@pytest.mark.full
def test_openwakeword_wakes_alike(tmp_path):
    need_app("openwakeword")
    need_app("piper")
    python(tmp_path, "-m", "piper", "-m", model_path("piper"), "-f", "speech.wav", *QUIET, input="Hey Jarvis.")
    body = """
        from openwakeword.model import Model
        from scipy.signal import resample_poly
        np.random.seed(0)
        with wave.open("speech.wav") as file:
            speech = resample_poly(np.frombuffer(file.readframes(-1), np.int16) * 0.5, 16000, file.getframerate())
        model = Model(["hey_jarvis", "timer"], inference_framework="onnx", vad_threshold=0.1)
        result = [[float(score) for score in frame.values()] for frame in model.predict_clip(speech.astype(np.int16))]
    """
    ours, theirs = map(np.array, on_both(tmp_path, program(body)))
    assert_close(ours, theirs, 1e-3)
    assert ours.max() > 0.5


def test_onnx_asr_extracts_the_same_features(spoken):
    need_app("onnx_asr")
    body = """
        from importlib.resources import files
        with wave.open("speech.wav") as file:
            speech = np.frombuffer(file.readframes(-1), np.int16)[None, 9000:20000] / np.float32(32768)
        feed, result = {"waveforms": speech, "waveforms_lens": np.array(speech.shape[1:], np.int64)}, []
        for name in "resample_22_16", "whisper80", "nemo128", "kaldi", "gigaam_v3", "wespeaker":
            source = files("onnx_asr").joinpath("preprocessors", "data", f"{name}.onnx").read_bytes()
            result.append(onnxruntime.InferenceSession(source).run(None, feed)[0].ravel()[::7].tolist())
    """
    for ours, theirs in zip(*on_both(spoken[0], program(body)), strict=True):
        assert_close(np.array(ours), theirs, 2e-3)


@pytest.mark.full
def test_onnx_asr_transcribes(spoken):
    need_app("onnx_asr")
    body = "import onnx_asr; result = onnx_asr.load_model('whisper', sys.argv[1]).recognize('speech.wav')"
    ours, theirs = on_both(spoken[0], program(body), model_path("whisper").parent)
    assert ours == theirs
    assert "bird in the forest" in ours


@pytest.mark.full
def test_optimum_generates_and_embeds(tmp_path):
    body = """
        from optimum.onnxruntime import ORTModelForCausalLM, ORTModelForFeatureExtraction
        from transformers import AutoTokenizer
        texts, result = ["The smallest bird in the forest", "Rain."], []
        for bound in False, True:
            model = ORTModelForCausalLM.from_pretrained(sys.argv[1], use_io_binding=bound)
            prompt = AutoTokenizer.from_pretrained(sys.argv[1])(texts[0], return_tensors="pt")
            tokens = model.generate(**prompt, max_new_tokens=12, min_new_tokens=12, do_sample=False)
            model = ORTModelForFeatureExtraction.from_pretrained(sys.argv[2], use_io_binding=bound)
            batch = AutoTokenizer.from_pretrained(sys.argv[2])(texts, padding=True, return_tensors="pt")
            result.append([tokens.tolist(), model(**batch).last_hidden_state[:, 0].tolist()])
    """
    folders = model_path("smol").parent, model_path("minilm_O3").parent
    for ours, theirs in zip(*on_both(tmp_path, program(body), *folders, interpreter=apart("text_apps")), strict=True):
        assert ours[0] == theirs[0]
        assert_close(np.array(ours[1]), theirs[1], 1e-4)


EMBEDDERS = {
    "sentence_transformers": """
        from sentence_transformers import SentenceTransformer
        embed = SentenceTransformer(sys.argv[1], backend="onnx").encode
    """,
    "fastembed": """
        from fastembed import TextEmbedding
        embed = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", ".", specific_model_path=sys.argv[1]).embed
    """,
}


@pytest.mark.full
@pytest.mark.parametrize("app", EMBEDDERS)
def test_sentences_get_the_same_embeddings(tmp_path, app):
    body = dedent(EMBEDDERS[app]) + f"result = [row.tolist() for row in embed([{SENTENCE!r}, 'Rain.'])]"
    ours, theirs = on_both(tmp_path, program(body), model_path("minilm_O3").parent, interpreter=apart("text_apps"))
    assert_close(np.array(ours), theirs, 1e-4)


@pytest.mark.full
def test_kokoro_speaks_as_long_and_as_loud(tmp_path):
    """Its phases hang on the last bits of an STFT, so the samples themselves differ between any two runtimes."""
    body = """
        from kokoro_onnx import Kokoro
        speech, _ = Kokoro(*sys.argv[1:]).create("A small bird sings.", "jf_alpha", trim=False)
        result = [speech.size, float(speech.std())]
    """
    files = model_path("kokoro"), model_path("kokoro.voices.npz")
    ours, theirs = on_both(tmp_path, program(body), *files, interpreter=apart("text_apps"))
    assert ours == [theirs[0], pytest.approx(theirs[1], rel=0.05)]


@pytest.mark.full
def test_ultralytics_finds_the_same_boxes(portrait, monkeypatch):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(portrait))
    monkeypatch.setenv("YOLO_AUTOINSTALL", "false")
    body = """
        import torch
        for name in "nms", "qnms":  # which this build of PyTorch leaves torchvision without
            torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
        import torchvision
        from ultralytics import YOLO, settings
        from ultralytics.utils.nms import TorchNMS
        torchvision.ops.nms = TorchNMS.nms
        settings.update(sync=False)
        result = YOLO(sys.argv[1], task="detect")("portrait.png", imgsz=320)[0].boxes.data.tolist()
    """
    ours, theirs = on_both(portrait, program(body), model_path("yolov8n"), interpreter=apart("vision_exporters"))
    assert len(ours) == 1
    assert_close(np.array(ours), theirs, 1e-5)
