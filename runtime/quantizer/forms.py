"""What the search chooses among: the forms that a set of weights can take, and how each is written."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..costs import Target
from ..graph import Array, Graph, Node
from ..model import Model
from ..passes.rewrite import Rewriter
from .calibration import Statistics
from .layers import WeightView
from .progress import Progress
from .rounding import INT4_BLOCK, RoundedWeights, round_weights

LEAST_DEPTH = 8
"""Fewer channels than this to sum over gain nothing from blocks of int4."""


class Job(NamedTuple):
    """What was asked for, and the means to do it."""

    graph: Graph
    """The float model."""
    mode: str
    """One of "static", "dynamic" and "weights"."""
    bits: int
    calibration: Sequence[Mapping[str, Array]]
    """The feeds to calibrate on. There are none without samples, and those that are held out are never among them."""
    start: Callable[[Graph], Model]
    """Optimises a graph in place, and makes a model of it."""
    target: Target
    progress: Progress

    def stores_int4(self, weights: WeightView) -> bool:
        """Return whether these may be int4 behind a DequantizeLinear.

        Dynamic quantization gives 4 bits only to its blocks.
        """
        return self.mode == "weights" and self.bits == 4 and takes_int4(weights)


class Form:
    """One way to store and to multiply one set of weights. This one leaves them as they are."""

    name = "float"
    bits = 32
    integer = False
    """Whether the products are taken in integers."""
    float16 = False
    """Whether the products are taken in float16, on a CPU that can."""
    loss: float | None = None
    """An estimate of the variance of the error that it adds. In a large model, it stands in for a trial."""

    def __init__(self, weights: WeightView) -> None:
        self.weights = weights

    @property
    def nbytes(self) -> float:
        return self.weights.values.size * self.bits / 8

    @property
    def is_exact(self) -> bool:
        return self.bits == 32 and not self.float16

    def prepare(self) -> None:
        """Do the slow part of the work, such as rounding the weights, ahead of `write`."""

    def write(self, editor: Rewriter, node: Node) -> None:
        """Put this form into a copy of the graph, in which `node` is the copy of the weights' node."""


class Choice:
    """The forms that one set of weights may take, from the most quantized to float, and the `position` of the one in
    force. `reason` says why that is less quantized than was asked for, and is empty if it is not.
    """

    def __init__(self, weights: WeightView, forms: Sequence[Form], reason: str = "") -> None:
        self.weights = weights
        self.forms = [*forms, Form(weights)]
        self.position = 0
        self.reason = reason

    @property
    def form(self) -> Form:
        return self.forms[self.position]


class StoredWeights(Form):
    """Weights of 8 or 4 bits that are multiplied as floats. With `statistics`, GPTQ rounds them."""

    def __init__(self, weights: WeightView, statistics: Statistics | None = None, bits: int = 8) -> None:
        super().__init__(weights)
        self.statistics = statistics
        self.bits = bits
        self.name = f"int{bits} weights"

    @cached_property
    def rounded(self) -> RoundedWeights:
        return round_weights(self.weights, self.bits, self.statistics)

    def prepare(self) -> None:
        _ = self.rounded

    def write(self, editor: Rewriter, node: Node) -> None:
        write_weights(editor, node, self, *self.rounded)


def write_weights(editor: Rewriter, node: Node, form: Form, values: Array, scales: Array) -> None:
    """Give a node its weights through a DequantizeLinear."""
    weights = form.weights
    inputs = [editor.constant(values, node.inputs[weights.index]), editor.constant(scales, "scale")]
    attrs = {"axis": weights.output_axis} if form.bits == 8 else {"axis": weights.input_axis, "block_size": INT4_BLOCK}
    if form.integer:
        # ONNX Runtime's integer operators need the zero points to be given.
        inputs.append(editor.constant(np.zeros(scales.shape, np.int8), "zero"))
    floats = Node("DequantizeLinear", inputs, [editor.name("q")], attrs)
    if form.integer or editor.home(node) is editor.graph:
        editor.insert(node, floats)
    else:
        # ONNX Runtime refuses to load a subgraph that dequantizes outer weights for a float MatMul.
        editor.prepend(floats)
    editor.set_input(node, weights.index, floats.outputs[0])


def takes_int4(weights: WeightView) -> bool:
    """Gather cannot read int4, and a short axis would need nearly a scale for each weight."""
    return weights.node.op != "Gather" and weights.values.shape[weights.input_axis] >= LEAST_DEPTH


def largest_weights(found: Sequence[WeightView], share: float) -> set[WeightView]:
    """Return the fewest weights that make up this share of all, and any that are as large as the last of those."""
    left, least = share * sum(weights.values.size for weights in found), 0
    for size in sorted((weights.values.size for weights in found), reverse=True):
        if left > 0:
            left, least = left - size, size
    return {weights for weights in found if weights.values.size >= least}
