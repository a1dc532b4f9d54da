"""How a case is used: a model is timed with its state fed back, and with the changing lengths that its users have."""

import json
import random
from collections.abc import Callable, Mapping
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..models.catalog import Feed

Run = Callable[[Feed], list[Any]]


class Use(NamedTuple):
    state: Mapping[str, str] = {}
    """The input that each of these outputs becomes in the next call."""
    decode: int = 0
    """A round is so many tokens of one text: `attention_mask` grows, and `position_ids` counts."""
    lengths: Mapping[str, int] = {}
    """Along these inputs' axes each call has another length, from half of the feed's to all of it."""
    bind: bool = False
    """Inputs and outputs are bound once, by IOBinding."""
    tolerance: float = 1e-3
    """The largest difference from ONNX Runtime, as a share of an output's largest value."""

    @property
    def has_steady_shapes(self) -> bool:
        return not (self.decode or self.lengths)


def read(path: Path) -> tuple[Feed, Use]:
    """The feed and the use that lie beside a case's model."""
    with np.load(path.with_suffix(".npz")) as arrays:
        return dict(arrays), Use(**json.loads(path.with_suffix(".json").read_text()))


def caller(run: Run, outputs: list[str], feed: Feed, use: Use) -> Callable[[int], list[Any]]:
    """A function that makes so many calls, as the model's user would, and returns the last one's outputs."""
    state = [(outputs.index(output), name) for output, name in use.state.items()]
    feeds = cycle(_shortened(feed, use.lengths) if use.lengths else [dict(feed)])

    def calls(count: int) -> list[Any]:
        for current in islice(feeds, count):
            results = run(current)
            for index, name in state:
                current[name] = results[index]
            if use.decode:
                mask = current["attention_mask"]
                current["attention_mask"] = np.concatenate([mask, np.ones_like(mask[:, :1])], 1)
                current["position_ids"] = current["position_ids"] + 1
        return results

    return calls


def _shortened(feed: Feed, axes: Mapping[str, int]) -> list[Feed]:
    full = min(feed[name].shape[axis] for name, axis in axes.items())
    sizes = random.Random(0).sample(range(full // 2, full + 1), min(64, full - full // 2))
    return [feed | {name: feed[name].take(range(size), axis) for name, axis in axes.items()} for size in sizes]
