"""One runtime of `tools.speed.state`, in a process of its own."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

from ..models.decoding import first_feed, next_feed
from ..wide import usage
from .contestant import arrays, load_onnxruntime, memory, serve

END_OF_TURN = 2


def plain_loop(model: Any, run: Any, tokens: list[int], past: int = 0) -> Iterator[int]:
    """Yield the greedy tokens of a decoder that is fed its own cache, in which `past` tokens are made up."""
    feed = first_feed(model.inputs, tokens, past)
    while True:
        outputs = dict(zip([x.name for x in model.outputs], arrays(run(feed)), strict=True))
        yield (token := int(outputs["logits"][0, -1].argmax()))
        feed = next_feed(feed, outputs, token)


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
        start = perf_counter()
        import weebill

        model = weebill.load(path, threads=1)
        if runtime == "weebill":
            self.steps = weebill.Generator(model, cache_dtype=cache_dtype, speculate=False).generate(prompt)
        else:
            self.steps = plain_loop(model, load_onnxruntime(str(path), 1), prompt[-1:], len(prompt) - 1)
        self.time(4)
        return perf_counter() - start

    def time(self, calls: int) -> float:
        """Return the mean seconds of so many steps."""
        start = perf_counter()
        for _ in range(calls):
            next(self.steps)
        return (perf_counter() - start) / calls

    def peak(self) -> int | None:
        return memory("VmHWM")

    def reply(self, path: Path, prompt: list[int], most: int) -> dict[str, float]:
        """Return the tokens a second after the first, by each method. All must give the same tokens."""
        import weebill

        model = weebill.load(path, threads=1)
        generators = {"without guesses": weebill.Generator(model, speculate=False)}
        generators["with guesses"] = weebill.Generator(model)
        reply = list(generators["without guesses"].generate(prompt, most, END_OF_TURN))
        rates: dict[str, list[float]] = {"plain loop": [], **{method: [] for method in generators}}
        for _ in range(3):
            for method, found in rates.items():
                is_plain = method == "plain loop"
                steps = plain_loop(model, model.run, prompt) if is_plain else generators[method].generate(prompt, most)
                tokens, start = [next(steps)], perf_counter()
                tokens += islice(steps, len(reply) - 1)
                found.append((len(reply) - 1) / (perf_counter() - start))
                np.testing.assert_array_equal(tokens, reply)
        return {method: median(found) for method, found in rates.items()}


if __name__ == "__main__":
    serve(Contestant())
