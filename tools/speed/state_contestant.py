"""One runtime of `tools.speed.state`, in a process of its own."""

from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

from ..models.decoding import plain_loop
from ..wide import usage
from .contestant import load_onnxruntime, memory, serve

END_OF_TURN = 2


def before_any_loop(tokens: list[int], length: int = 8) -> list[int]:
    """Cut a reply where it repeats so many of its own tokens. Small models do that, and it would flatter guessing."""
    grams = [tuple(tokens[start : start + length]) for start in range(len(tokens) - length + 1)]
    return tokens[: next((start for start, gram in enumerate(grams) if gram in grams[:start]), None)]


def llama_loop(path: Path, prompt: list[int]) -> Iterator[int]:
    """Return llama.cpp's greedy tokens. Its file is not mapped, which would count repacked weights twice."""
    from llama_cpp import Llama, llama_get_logits_ith

    options = {"n_threads": 1, "n_threads_batch": 1, "n_batch": 256, "use_mmap": False, "flash_attn": False}
    model = Llama(str(path), n_ctx=len(prompt) + 128, verbose=False, **options)

    def steps(tokens: list[int]) -> Iterator[int]:
        while True:
            model.eval(tokens)
            tokens = [int(np.ctypeslib.as_array(llama_get_logits_ith(model.ctx, -1), [model.n_vocab()]).argmax())]
            yield tokens[0]

    return steps(prompt)


class Contestant:
    """`stream` and `decode` set up an iterator, of which `time` then takes steps."""

    def stream(self, runtime: str, path: Path) -> None:
        import weebill

        (feed, use), model = usage.read(path), weebill.load(path, threads=1)
        if runtime == "weebill":
            state = model.state(use.state)
            frame = {name: x for name, x in feed.items() if name not in state}
            self.steps: Iterator[Any] = iter(lambda: state.run(frame), None)
        else:
            call = usage.caller(load_onnxruntime(str(path), 1), [x.name for x in model.outputs], feed, use)
            self.steps = iter(lambda: call(1), None)
        self.time(5)

    def decode(self, runtime: str, path: Path, prompt: list[int], cache_dtype: str) -> float:
        """Return the seconds until the first token, after the load. ONNX Runtime gets a made-up cache."""
        if runtime == "llama.cpp":
            self.steps = llama_loop(path, prompt)
        else:
            import weebill

            model = weebill.load(path, threads=1)
            if runtime == "weebill":
                self.steps = weebill.Generator(model, cache_dtype=cache_dtype, speculate=False).generate(prompt)
            else:
                run, names = load_onnxruntime(str(path), 1), [x.name for x in model.outputs]
                self.steps = plain_loop(
                    model.inputs, lambda feed: dict(zip(names, run(feed), strict=True)), prompt[-1:], len(prompt) - 1
                )
        seconds = self.time(1)
        self.time(3)
        return seconds

    def prepare(self, runtime: str) -> None:
        """Fit a camera's BGR frame into a detector's input."""
        frame = np.random.default_rng(0).integers(0, 256, (720, 1280, 3), np.uint8)
        if runtime == "weebill":
            from weebill import prepare_image

            self.steps = (prepare_image(frame, (640, 640), True, True, threads=1) for _ in count())
        else:
            import cv2

            cv2.setNumThreads(1)
            border = 140, 140, 0, 0, cv2.BORDER_CONSTANT
            boxed = (cv2.copyMakeBorder(cv2.resize(frame, (640, 360)), *border, value=[114] * 3) for _ in count())
            self.steps = (cv2.dnn.blobFromImage(image, 1 / 255, swapRB=True) for image in boxed)
        self.time(5)

    def time(self, calls: int) -> float:
        """Return the mean seconds of so many steps."""
        start = perf_counter()
        for _ in range(calls):
            next(self.steps)
        return (perf_counter() - start) / calls

    def peak(self) -> int | None:
        return memory("VmHWM")

    def reply(self, path: Path, prompt: list[int], most: int) -> tuple[list[int], dict[str, float]]:
        """Return a reply, and its tokens a second after the first by each method. All must give the same tokens."""
        import weebill

        model = weebill.load(path, threads=1)
        reply = before_any_loop(list(weebill.Generator(model).generate(prompt, most, END_OF_TURN)))
        methods = {
            "plain loop": lambda: plain_loop(model.inputs, model.run, prompt),
            "without guesses": lambda: weebill.Generator(model, speculate=False).generate(prompt, len(reply)),
            "with guesses": lambda: weebill.Generator(model).generate(prompt, len(reply)),
        }
        rates: dict[str, list[float]] = {method: [] for method in methods}
        for _ in range(3):
            for method, found in rates.items():
                steps = methods[method]()
                tokens, start = [next(steps)], perf_counter()
                tokens += islice(steps, len(reply) - 1)
                found.append((len(reply) - 1) / (perf_counter() - start))
                np.testing.assert_array_equal(tokens, reply)
        return reply, {method: median(found) for method, found in rates.items()}


if __name__ == "__main__":
    serve(Contestant())
