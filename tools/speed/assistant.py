"""A scripted conversation with docs/assistant.py, for `tools.speed.state` and for the example's test."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..models import catalog, exports
from .turns import Process

CONTESTANT = "tools.speed.assistant_contestant"
QUESTIONS = (
    "What is the capital of France?",
    "Please tell me how a rainbow forms.",
    "I have some eggs, a little milk, and a bag of flour in my kitchen. What can I cook for my family tonight?",
)
SENTENCE = (
    "When the rain had stopped and the sun came out from behind the hills, we walked down to the river, where the "
    "children were already waiting for us with their boats."
)
"""The voice takes about 10 s for it."""


def model_paths() -> list[Path]:
    folders = map(exports.export, ["whisper_int8", "smol_genai_int4"])
    return [catalog.fetch("silero"), *folders, catalog.fetch("piper")]


def recordings(questions: tuple[str, ...] = QUESTIONS) -> list[bytes]:
    """Return the questions as the assistant's own voice speaks them, in the form of its input."""
    with ExitStack() as stack:
        return Process(stack, CONTESTANT).ask("record", catalog.fetch("piper"), questions)


def conversation(runtime: str, sounds: list[bytes]) -> dict[str, Any]:
    """Return what `Contestant.converse` gives in a new process."""
    with ExitStack() as stack:
        return Process(stack, CONTESTANT).ask("converse", runtime, model_paths(), sounds, SENTENCE)
