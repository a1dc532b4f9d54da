"""An offline voice assistant: Silero VAD, Whisper, SmolLM2 and Piper in one process. streaming.md has the steps.

It reads 16-bit mono sound at 16 kHz from its input, writes its answers at the voice's rate to its output, and prints
the conversation. Speaking to it interrupts an answer.
"""

import argparse
import json
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from tokenizers import Tokenizer, decoders

import weebill
import weebill.ort

RATE, FRAME = 16_000, 512
SYSTEM = "<|im_start|>system\nYou are a voice assistant. Answer in one or two short sentences."


class Listener:
    """Cuts a stream of sound into utterances, with Silero VAD."""

    LEAD, PAUSE, LONGEST = 10, 20, 30 * RATE // FRAME
    """In frames of 32 ms: what is kept before speech, the silence that ends it, and all that Whisper takes."""

    def __init__(self, path: Path) -> None:
        self.state = weebill.load(path, threads=1).state()

    def utterances(self, source: BinaryIO, on_speech: Callable[[], None]) -> Iterator[np.ndarray]:
        window, frames, speaking, silent = np.zeros((1, 64 + FRAME), np.float32), [], False, 0
        while len(data := source.read(2 * FRAME)) == 2 * FRAME:
            frames.append(np.frombuffer(data, "<i2") / np.float32(32768))
            window = np.concatenate([window[:, -64:], frames[-1][None]], 1)
            chance = self.state.run({"input": window, "sr": RATE})["output"].item()
            silent = 0 if chance > 0.5 else silent + 1
            if not speaking and not silent:
                speaking = True
                on_speech()
            elif not speaking:
                del frames[: -self.LEAD]
            elif silent == self.PAUSE or len(frames) == self.LONGEST:
                yield np.concatenate(frames)
                frames, speaking = [], False
        if speaking:
            yield np.concatenate(frames)


def log_mel(samples: np.ndarray) -> np.ndarray:
    """Return Whisper's input: 80 bands on Slaney's mel scale, every 10 ms for 30 s."""
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), 82)[:, None]
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    low, middle, high, hertz = edges[:-2], edges[1:-1], edges[2:], np.linspace(0, RATE / 2, 201)
    filters = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle)).clip(0) * 2 / (high - low)

    padded = np.pad(np.pad(samples, (0, 400)), 200, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, 400)[::160][:3000]
    power = np.zeros((3000, 80), np.float32)
    for start in range(0, len(frames), 100):  # A second at a time keeps the spectra small.
        spectra = np.abs(np.fft.rfft(frames[start : start + 100] * np.hanning(401)[:400])) ** 2
        power[start : start + len(spectra)] = spectra @ filters.T
    levels = np.log10(power.T.clip(1e-10))
    return (levels.clip(levels.max() - 8)[None] + 4) / 4


class Transcriber:
    """Turns English speech into text, with a multilingual Whisper as Optimum exports it."""

    START = "<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"

    def __init__(self, folder: Path) -> None:
        # Decoding needs only the vocabulary, which takes a fraction of a whole tokenizer's memory.
        vocabulary = json.loads((folder / "vocab.json").read_bytes())
        self.pieces = sorted(vocabulary, key=vocabulary.get)
        special = json.loads((folder / "added_tokens.json").read_bytes())
        self.start, self.end = [special[name] for name in self.START], vocabulary["<|endoftext|>"]
        self.encoder = weebill.load(folder / "encoder_model.onnx")
        self.decoder = weebill.load(folder / "decoder_model_merged.onnx")

    def transcribe(self, samples: np.ndarray) -> str:
        audio = self.encoder.run({"input_features": log_mel(samples)})["last_hidden_state"]
        generator = weebill.Generator(self.decoder)  # Its cache is of no use for other audio, so it is not kept.
        tokens = generator.generate(self.start, 200, [self.end], feed={"encoder_hidden_states": audio})
        return decoders.ByteLevel().decode([self.pieces[token] for token in tokens if token < self.end]).strip()


class Chat:
    """Holds a conversation with a language model that takes the ChatML template."""

    LONGEST_PROMPT, LONGEST_ANSWER, LONGEST_PHRASE = 600, 120, 16
    """These are in tokens. The first two bound the KV cache, and the third the voice's scratch memory."""

    def __init__(self, folder: Path) -> None:
        self.model = weebill.load(folder / "model.onnx")
        self.generator = weebill.Generator(self.model, cache_dtype="float16")
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.turns: list[list[int]] = []

    def answer(self, question: str) -> Iterator[str]:
        """Yield the answer phrase by phrase, so that speech can begin early. One that is cut short is remembered so."""
        turn = self.encode(f"<|im_end|>\n<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n")
        self.turns.append(turn)
        if sum(map(len, self.turns)) > self.LONGEST_PROMPT:  # All that stays is computed again, so keep little.
            self.turns = self.turns[-2:]
        prompt = self.encode(SYSTEM) + [token for turn in self.turns for token in turn]
        phrase: list[int] = []
        for token in self.generator.generate(prompt, self.LONGEST_ANSWER, self.encode("<|im_end|>")):
            text, starts_word = self.tokenizer.decode(phrase), self.tokenizer.decode([token])[:1].isspace()
            if starts_word and (re.search(r"[.!?:;,]$", text) or len(phrase) >= self.LONGEST_PHRASE):
                yield text.strip()
                phrase = []
            phrase.append(token)
            turn.append(token)
        yield self.tokenizer.decode(phrase).strip()

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text).ids


class Voice:
    """Speaks with a voice of Piper's, whose package turns the text into phonemes."""

    def __init__(self, path: Path) -> None:
        weebill.ort.install()  # The package imports onnxruntime.
        from piper.phoneme_ids import phonemes_to_ids
        from piper.phonemize_espeak import EspeakPhonemizer

        self.model, self.config = weebill.load(path), json.loads(Path(f"{path}.json").read_text())
        self.phonemizer, self.phoneme_ids = EspeakPhonemizer(), phonemes_to_ids

    def speak(self, text: str) -> Iterator[np.ndarray]:
        """Yield each sentence as samples from -1 to 1."""
        scales = [self.config["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
        for phonemes in self.phonemizer.phonemize(self.config["espeak"]["voice"], text):
            ids = self.phoneme_ids(phonemes, self.config["phoneme_id_map"])
            yield self.model.run({"input": [ids], "input_lengths": [len(ids)], "scales": scales})["output"].ravel()


class Assistant:
    """It listens on the calling thread, and answers on another."""

    def __init__(self, vad: Path, whisper: Path, chat: Path, voice: Path) -> None:
        self.chat, self.transcriber, self.voice = Chat(chat), Transcriber(whisper), Voice(voice)
        self.listener = Listener(vad)
        self.answering: threading.Thread | None = None
        self.interrupted = threading.Event()

    def converse(self, source: BinaryIO, sink: BinaryIO) -> None:
        print("listening", file=sys.stderr)
        for samples in self.listener.utterances(source, self.interrupt):
            self.interrupted.clear()
            self.answering = threading.Thread(target=self.answer, args=(samples, sink), daemon=True)
            self.answering.start()
        if self.answering:
            self.answering.join()

    def answer(self, samples: np.ndarray, sink: BinaryIO) -> None:
        with suppress(weebill.CancelledError):
            question = self.transcriber.transcribe(samples)
            print(">", question, file=sys.stderr)
            for phrase in self.chat.answer(question):
                print("<", phrase, file=sys.stderr)
                for sound in self.voice.speak(phrase):
                    for start in range(0, len(sound), 2048):
                        if self.interrupted.is_set():
                            return
                        sink.write((sound[start : start + 2048].clip(-1, 1) * 32767).astype("<i2").tobytes())
                        sink.flush()

    def interrupt(self) -> None:
        """End the answer under way. `cancel` ends only a run that has begun, so it is repeated."""
        self.interrupted.set()
        while self.answering and self.answering.is_alive():
            for model in self.transcriber.encoder, self.transcriber.decoder, self.chat.model, self.voice.model:
                model.cancel()
            self.answering.join(0.005)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vad", type=Path, help="Silero's model")
    parser.add_argument("whisper", type=Path, help="the folder of Whisper's export")
    parser.add_argument("chat", type=Path, help="the folder of the language model's export")
    parser.add_argument("voice", type=Path, help="Piper's model, beside its .onnx.json")
    with suppress(KeyboardInterrupt):
        Assistant(**vars(parser.parse_args())).converse(sys.stdin.buffer, sys.stdout.buffer)
