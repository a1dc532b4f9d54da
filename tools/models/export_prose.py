"""Writes real prose as the inputs of three models, in the exporters' environment. `prose.py` runs it.

python export_prose.py SMOL WHISPER MINILM_TOKENIZER VOICE OUTPUT
"""

import re
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from piper import PiperVoice, SynthesisConfig
from scipy.signal import resample_poly
from tokenizers import Tokenizer
from transformers import WhisperFeatureExtractor

LICENCES = Path("/usr/share/common-licenses")
TEXTS = {
    "test": ["GPL-3", "execmodel", "types"],
    "calibration": ["Apache-2.0", "debugger", "GFDL-1.3", "assignment", "Artistic", "comparisons"],
}
"""These are licences, and topics of Python's own help."""
TOKENS, SENTENCES, UTTERANCES = 512, 60, 12


def text_of(name: str) -> str:
    return topics[name] if name in topics else (LICENCES / name).read_text()


def sentences_of(names: list[str]) -> list[str]:
    """Take plain sentences of 8 to 45 words from each text in turn."""
    found = [re.findall(r"(?<=\. )[A-Z][a-z,]*(?: [A-Za-z,-]+){7,44}\.", " ".join(text_of(n).split())) for n in names]
    ranked = sorted((rank, sentence) for part in found for rank, sentence in enumerate(part))
    return [sentence for _, sentence in ranked[:SENTENCES]]


def main(smol: str, whisper: str, minilm: str, voice_path: str, output: str) -> None:
    decoder, encoder = Tokenizer.from_file(f"{smol}/tokenizer.json"), Tokenizer.from_file(minilm)
    encoder.no_padding()
    voice, extractor = PiperVoice.load(voice_path), WhisperFeatureExtractor.from_pretrained(whisper)
    steady = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    arrays = {}
    for part, names in TEXTS.items():
        arrays[f"{part}.tokens"] = np.int64([decoder.encode(text_of(name)).ids[:TOKENS] for name in names])
        sentences = sentences_of(names)
        rows = [encoder.encode(sentence).ids for sentence in sentences]
        arrays[f"{part}.sentences"] = np.int64([row + [0] * (128 - len(row)) for row in rows])
        spoken = sentences[:UTTERANCES]
        sounds = [np.concatenate([x.audio_float_array for x in voice.synthesize(text, steady)]) for text in spoken]
        sounds = [resample_poly(sound, 16_000, voice.config.sample_rate) for sound in sounds]
        arrays[f"{part}.speech"] = extractor(sounds, sampling_rate=16_000, return_tensors="np").input_features
        arrays[f"{part}.spoken"] = np.array(spoken)
    np.savez_compressed(output, **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
