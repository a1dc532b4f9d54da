"""docs/assistant.py in a process of its own, on Weebill or with ONNX Runtime in its place."""

import io
import runpy
import sys
from collections.abc import Iterator
from contextlib import redirect_stderr
from itertools import islice, takewhile
from pathlib import Path
from time import perf_counter
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..models.decoding import plain_loop
from .contestant import memory, serve

EXAMPLE = Path(__file__).parents[2] / "docs" / "assistant.py"


class PeerModel:
    """An ONNX Runtime session with its default settings, and as much of Weebill's interface as the example uses."""

    def __init__(self, path: Path, threads: int = 1) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        types = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(bool)": bool}
        self.inputs = [(x.name, types[x.type], x.shape) for x in self.session.get_inputs()]

    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        results = self.session.run(None, {name: np.asarray(feed[name], dtype) for name, dtype, _ in self.inputs})
        return dict(zip([x.name for x in self.session.get_outputs()], results, strict=True))

    def state(self) -> SimpleNamespace:
        """This is Silero's state."""
        last = {"stateN": np.zeros((2, 1, 128))}
        return SimpleNamespace(run=lambda feed: last.update(self.run(feed | {"state": last["stateN"]})) or last)


class PeerGenerator:
    def __init__(self, model: PeerModel, cache_dtype: str = "") -> None:
        self.model = model

    def generate(self, tokens: list[int], most: int, stop: list[int], feed: Any = None) -> Iterator[int]:
        steps = plain_loop(self.model.inputs, self.model.run, tokens, given=feed)
        return takewhile(lambda token: token not in stop, islice(steps, most))


class Contestant:
    def record(self, voice: Path, questions: tuple[str, ...]) -> list[bytes]:
        example = runpy.run_path(str(EXAMPLE))
        speaker, sounds = example["Voice"](voice), []
        speaker.config["inference"] |= {"noise_scale": 0, "noise_w": 0}
        step = speaker.config["audio"]["sample_rate"] / example["RATE"]
        for question in questions:
            sound = np.concatenate([*speaker.speak(question)])
            sound = np.interp(np.arange(0, len(sound), step), np.arange(len(sound)), sound)
            sounds.append((np.pad(sound, example["RATE"]) * 32767).astype("<i2").tobytes())
        return sounds

    def converse(self, runtime: str, paths: list[Path], sounds: list[bytes], sentence: str) -> dict[str, Any]:
        """Play each sound and wait for its answer. Then have a long sentence spoken in one piece.

        Return the conversation's text, its seconds of speech and of work, and the peak memory after each part.
        """
        if runtime == "onnxruntime":
            peer: Any = SimpleNamespace(load=PeerModel, Generator=PeerGenerator, CancelledError=InterruptedError)
            peer.ort = SimpleNamespace(install=lambda: None)
            sys.modules |= {"weebill": peer, "weebill.ort": peer.ort}
        assistant, text, samples = runpy.run_path(str(EXAMPLE))["Assistant"](*paths), io.StringIO(), []
        sink, start = SimpleNamespace(write=lambda data: samples.append(len(data) // 2), flush=bool), perf_counter()
        with redirect_stderr(text):
            for sound in sounds:
                assistant.converse(io.BytesIO(sound), sink)
        rate, seconds, peak = assistant.voice.config["audio"]["sample_rate"], perf_counter() - start, memory("VmHWM")
        result = {"text": text.getvalue(), "spoken": sum(samples) / rate, "seconds": seconds, "peak": peak}
        return result | {"sentence": sum(map(len, assistant.voice.speak(sentence))) / rate, "last": memory("VmHWM")}


if __name__ == "__main__":
    serve(Contestant())
