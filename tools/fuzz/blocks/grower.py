"""A graph under construction, and the random choices that go into it."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from weebill import ops
from weebill.graph import Array, Node, Shape
from weebill.steps.tensor import FLOAT, Tensor, known

CHANNELS = (1, 2, 3, 4, 7, 8, 12, 15, 16, 16, 17, 24, 24, 32, 33, 48, 64, 96)
LARGEST = 60_000
"""Elements of a tensor that further blocks may read."""
DATA_KINDS = ("normal", "sparse", "whole", "outlier", "subnormal")
"""What a graph's inputs hold."""


class Value(NamedTuple):
    name: str
    shape: Shape


class Grower:
    """A graph that grows block by block. Weights are scaled so that values stay near 1."""

    def __init__(self, seed: int, data_kind: str = "normal") -> None:
        self.data_kind = data_kind
        self.rng = np.random.default_rng(seed)
        self._numbers = itertools.count()
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}
        self.feed: dict[str, Array] = {}
        self.values: list[Value] = []
        """What later blocks may read."""
        self.hidden: set[str] = set()
        """Tensors inside a block that are never made outputs of the graph."""
        self.steps: dict[str, float] = {}
        """If the result was quantized, this is the size of one step."""

    def pick(self, *options: Any) -> Any:
        return options[self.rng.integers(len(options))]

    def number(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high + 1))

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def normal(self, *shape: int, scale: float = 1.0) -> Array:
        return np.asarray(self.rng.standard_normal(shape) * scale, FLOAT)

    def data(self, *shape: int) -> Array:
        """Values for an input, of the graph's kind."""
        x = self.normal(*shape)
        if self.data_kind == "sparse":
            kept = self.rng.random(shape) < self.pick(0.002, 0.02, 0.2)
            x = np.where(kept, self.pick(x, np.abs(x), 1), 0)
        elif self.data_kind == "whole":
            x = np.rint(self.pick(x, 3 * x, 60 * np.abs(x)))
        elif self.data_kind == "outlier":
            x.flat[self.rng.integers(x.size, size=self.number(1, 3))] = self.pick(-9999, 3e4, 1e9, -1e9)
        elif self.data_kind == "subnormal":
            x = np.where(self.rng.random(shape) < self.pick(0.3, 1), x * self.pick(1e-37, 1e-39, 1e-43), x)
        return np.asarray(x, FLOAT)

    def input(self, array: Array) -> Value:
        self.feed[name := f"x{len(self.feed)}"] = array
        return Value(name, array.shape)

    def like(self, x: Value, fits: Callable[[Shape], bool] | None = None) -> Value:
        """Another value of its shape, or of one that `fits`."""
        others = [v for v in self.values if v != x and (fits(v.shape) if fits else v.shape == x.shape)]
        return self.pick(*others) if others and self.chance(0.85) else self.input(self.data(*x.shape))

    def add(self, op: str, *inputs: Any, shape: Sequence[int] | None = None, **attrs: Any) -> Value:
        """An input is a value or a constant. Without `shape`, the result has that of the inputs, broadcast."""
        sources = [self._value(x) for x in inputs]
        attrs = {name: tuple(value) if isinstance(value, list) else value for name, value in attrs.items()}
        self.nodes.append(Node(op, [x.name for x in sources], [name := f"{op}{next(self._numbers)}"], attrs))
        return Value(name, np.broadcast_shapes(*[x.shape for x in sources]) if shape is None else tuple(shape))

    def inferred(self, op: str, *inputs: Any, **attrs: Any) -> Value:
        """The same, with the shape that Weebill infers."""
        sources = [self._value(x) for x in inputs]
        y = self.add(op, *sources, shape=(), **attrs)
        tensors = [
            known(self.constants[name]) if name in self.constants else Tensor(FLOAT, shape) for name, shape in sources
        ]
        kind = ops.create(self.nodes[-1]).infer(
            *[x if name else None for x, (name, _) in zip(tensors, sources, strict=True)]
        )
        return y._replace(shape=(kind[0] if isinstance(kind, list) else kind)[1])

    def _value(self, x: Any) -> Value:
        if x is None or isinstance(x, Value):
            return x or Value("", ())
        array = np.asarray(x)
        self.constants[name := f"c{len(self.constants)}"] = array.astype(FLOAT) if array.dtype == np.float64 else array
        return Value(name, array.shape)

    def commuted(self, op: str, a: Any, b: Any) -> Value:
        return self.add(op, *self.pick((a, b), (b, a)))

    def transpose(self, x: Value, *order: int) -> Value:
        return self.add("Transpose", x, perm=order, shape=[x.shape[axis] for axis in order])

    def reshape(self, x: Value, *shape: int) -> Value:
        return self.add("Reshape", x, shape, shape=shape)
