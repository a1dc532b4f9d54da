"""Times `Model.state` and `Generator` on one thread, beside ONNX Runtime with its state fed back.

python -m tools.speed.state [ROW...]
python -m tools.speed.state --llama MODEL.onnx MODEL.gguf

Each runtime has a process, and they take turns. A ratio is the median of the rounds' ratios.
"""

import argparse
import os
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from tokenizers import Tokenizer

from ..models import exports
from ..wide import folder
from . import assistant
from .turns import Process

CONTESTANT = "tools.speed.state_contestant"
ROUNDS = 7
ARTICLE = (
    "The town council of Millbrook voted on Tuesday to rebuild the old stone bridge over the Alder River. The bridge, "
    "which was built in 1887, has been closed to cars since a flood damaged two of its arches last spring. The work "
    "will cost about four million dollars, and the state has agreed to pay for half of it. Mayor Helen Ortiz said that "
    "the closure has hurt the shops on the east bank, because customers must now drive eleven miles to reach them. "
    "Some residents wanted a wider bridge of steel and concrete, but the council decided to keep the original design "
    "and to add a separate path for bicycles. Construction will begin in March and is expected to take eighteen "
    "months. Until then, a free ferry will carry pedestrians across the river every half hour."
)
LETTER = (
    "Dear Mr. Patel, i am writing becuase the washing machine that we bought from your shop last month have stopped "
    "working. It makes a loud noise when it start, and the water dont drain at the end of the cycle. We called your "
    "service number three times last week, but nobody has came to look at it. We have two small childs, so we realy "
    "need a machine that works. Could you please send someone to repair it before Friday, or else give us our money "
    "back? I have attached a copy of the reciept. Thank you for you help. Yours sincerely, Anna Berg"
)
TASKS = {
    "summary": f"{ARTICLE}\n\nSummarize this article.",
    "rewrite": f"{LETTER}\n\nRewrite this letter with correct spelling and grammar.",
    "chat": "Tell me a story about a dragon who learns to bake.",
}


def text_of(length: int) -> list[int]:
    """Make up a prompt. Without guesses, no time depends on what it says."""
    return random.Random(0).choices(range(1000, 40_000), k=length)


def compared(start: str, *arguments: object, calls: int, peer: str = "onnxruntime") -> str:
    """Start Weebill and its peer by this request, and time `calls` calls in each round."""
    with ExitStack() as stack:
        processes = {runtime: Process(stack, CONTESTANT) for runtime in ("weebill", peer)}
        for runtime, process in processes.items():
            process.ask(start, runtime, *arguments)
        rounds = [[process.ask("time", calls) for process in processes.values()] for _ in range(ROUNDS)]
    ours, theirs = (1e3 * median(seconds) for seconds in zip(*rounds, strict=True))
    return f"{ours:.3g} ms, {peer} {theirs:.3g} ms, ratio {median(a / b for a, b in rounds):.2f}"


def frame(case: str, calls: int) -> str:
    (path,) = folder.paths([case])
    return compared("stream", path, calls=calls)


def token(name: str, past: int, cache_dtype: str = "float32") -> str:
    return compared("decode", exports.model_file(name), text_of(past), cache_dtype, calls=8)


def prompt_memory(name: str, length: int) -> str:
    with ExitStack() as stack:
        process = Process(stack, CONTESTANT)
        seconds = process.ask("decode", "weebill", exports.model_file(name), text_of(length), "float32")
        return f"{process.ask('peak') / 1e6:.0f} MB at the peak of the whole process, {seconds:.2f} s"


def beside_llama(ours: Path, theirs: Path, past: int) -> str:
    """Both keep their cache in float16. This needs llama-cpp-python, which pip compiles for the CPU."""
    with ExitStack() as stack:
        files = {"weebill": ours.resolve(), "llama.cpp": theirs.resolve()}
        processes = {runtime: Process(stack, CONTESTANT) for runtime in files}
        prompts = [processes[name].ask("decode", name, path, text_of(past), "float16") for name, path in files.items()]
        rounds = [[process.ask("time", 8) for process in processes.values()] for _ in range(ROUNDS)]
        peaks = [process.ask("peak") for process in processes.values()]
    figures = zip(files, prompts, zip(*rounds, strict=True), peaks, strict=True)
    return "; ".join(
        f"{name}: prompt {prompt:.2f} s, token {1e3 * median(seconds):.3g} ms, peak {peak / 1e6:.0f} MB"
        for name, prompt, seconds, peak in figures
    )


def guesses(name: str, task: str) -> str:
    """Time a reply of up to 150 tokens, without its prompt."""
    chat = f"<|im_start|>user\n{TASKS[task]}<|im_end|>\n<|im_start|>assistant\n"
    tokenizer = Tokenizer.from_file(str(exports.export(name) / "tokenizer.json"))
    prompt = tokenizer.encode(chat).ids
    with ExitStack() as stack:
        reply, rates = Process(stack, CONTESTANT).ask("reply", exports.model_file(name), prompt, 150)
    listed = ", ".join(f"{method} {rate:.0f}" for method, rate in rates.items())
    ratio = rates["with guesses"] / rates["plain loop"]
    return f"tokens a second: {listed}; ratio {ratio:.2f}, for {len(reply)} tokens: {tokenizer.decode(reply)!r}"


def voice_assistant() -> str:
    sounds = assistant.recordings()
    ours, theirs = (assistant.conversation(runtime, sounds) for runtime in ("weebill", "onnxruntime"))
    peaks = [f"{ours[key] / 1e6:.0f} MB, onnxruntime {theirs[key] / 1e6:.0f} MB" for key in ("peak", "last")]
    return (
        f"{ours['seconds']:.1f} s for {ours['spoken']:.0f} s of answers; "
        f"peak {peaks[0]}, ratio {ours['peak'] / theirs['peak']:.2f}; "
        f"with a sentence of {ours['sentence']:.0f} s {peaks[1]}, ratio {ours['last'] / theirs['last']:.2f}"
    )


def rows() -> Iterator[tuple[str, Callable[[], str]]]:
    yield "gtcrn", partial(frame, "m_gtcrn", 200)
    yield "conformer", partial(frame, "m_conformer_chunk8", 30)
    yield "conformer_short", partial(frame, "m_conformer_chunk2", 30)
    for label, name in ("genai", "smol_genai_int4"), ("optimum", "smol_q4"):
        yield f"{label}_64", partial(token, name, 64)
        yield f"{label}_2000", partial(token, name, 2000)
        yield f"{label}_2000_float16", partial(token, name, 2000, "float16")
        yield f"{label}_prompt", partial(prompt_memory, name, 1500)
        for task in TASKS:
            yield f"{label}_{task}", partial(guesses, name, task)
    yield "image", partial(compared, "prepare", calls=50, peer="opencv")
    yield "assistant", voice_assistant


def main() -> None:
    os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1", "WEEBILL_THREADS": "1"}
    measures = dict(rows())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"by default all: {', '.join(measures)}")
    parser.add_argument("--llama", nargs=2, type=Path, metavar=("ONNX", "GGUF"), help="compare with llama.cpp instead")
    options = parser.parse_args()
    if options.llama:
        measures = {f"after_{past}": partial(beside_llama, *options.llama, past) for past in (64, 2000)}
    for row in options.rows or measures:
        print(f"{row}: {measures[row]()}", flush=True)


if __name__ == "__main__":
    main()
