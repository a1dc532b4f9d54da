"""The forms of matrices and embedding tables."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..graph import Node
from ..passes.rewrite import Rewriter
from .blocks import block_choices
from .calibration import Statistics, observed
from .editing import add_node
from .forms import Choice, Form, Job, StoredWeights, largest_weights, takes_int4
from .layers import Layer, WeightView, tied
from .rounding import INT4_BLOCK, InputCode, WeightCode, input_code, weight_code


def matrix_choices(found: Sequence[WeightView], job: Job) -> list[Choice]:
    """The choices for the weights of MatMul, Gemm and Gather nodes."""
    found = tied([*found]) if job.mode == "weights" else found
    large, choices = largest_weights(found, 0.99), list[Choice]()
    if job.mode == "dynamic":
        choices, in_blocks = block_choices(found, large, job)
        found = [weights for weights in found if weights.node not in in_blocks]
    seen: dict[WeightView, Statistics] = {}
    if job.calibration and any(isinstance(weights, Layer) for weights in found):
        seen = {layer: Statistics(layer) for layer in found if isinstance(layer, Layer)}
        model = job.start(observed(job.graph, [*seen.values()]))
        for feed in job.progress.track("observing matrices", job.calibration):
            model.run(feed)
    # Weights that several nodes share are rounded once, so that cannot depend on any one input.
    uses = Counter(id(weights.values) for weights in found)
    for weights in found:
        if weights in seen and not seen[weights].rows:
            choices.append(Choice(weights, [], "no sample reached it"))
            continue
        own = seen.get(weights) if uses[id(weights.values)] == 1 and not weights.ties else None
        forms: list[Form] = []
        if isinstance(weights, Layer) and job.mode == "static":
            forms.append(Static(weights, own, seen[weights]))
        if weights in large:
            stored = Tied if weights.ties else Table if weights.node.op == "Gather" else StoredWeights
            if job.mode == "weights" and job.bits == 4 and takes_int4(weights):
                forms.append(stored(weights, own, 4))
            forms.append(stored(weights, own))
        choices.append(Choice(weights, forms, "" if forms else "little to gain"))
    return choices


class Table(StoredWeights):
    """An embedding table with a scale for each row. Only the rows that are looked up are dequantized."""

    def write(self, editor: Rewriter, node: Node) -> None:
        table, indices = node.inputs
        codes = add_node(editor, node, "Gather", [editor.constant(self.rounded.codes, table), indices])
        scales = add_node(editor, node, "Gather", [editor.constant(self.rounded.scale[:, None], "scale"), indices])
        rows = add_node(editor, node, "DequantizeLinear", [codes, editor.constant(np.ones((), np.float32), "one")])
        editor.replace(node, Node("Mul", [rows, scales], node.outputs, name=node.name))


class Tied(StoredWeights):
    """Weights that are both looked up and multiplied. They are stored once, as the table."""

    def write(self, editor: Rewriter, node: Node) -> None:
        codes, scale = (part.T if self.weights.output_axis else part for part in self.rounded)
        attrs = {"axis": 0} if self.bits == 8 else {"axis": 1, "block_size": INT4_BLOCK}
        inputs, table = [editor.constant(codes, "table"), editor.constant(scale, "scale")], editor.name("q")
        nodes = [Node("DequantizeLinear", inputs, [table], attrs)]
        nodes.append(Node("Transpose", [table], [editor.name("q")], {"perm": (1, 0)}))
        editor.prepend(*nodes)
        for name, transposed in self.weights.ties.items():
            editor.redirect(name, nodes[transposed].outputs[0])


class Static(StoredWeights):
    """Integer products, with the input's range from calibration. The bias and the output stay float.

    The multiplication before QuantizeLinear also keeps other runtimes from taking that node for the end of the layer
    before, which they would then round a second time, bias and all.
    """

    integer = True
    weights: Layer

    def __init__(self, weights: WeightView, statistics: Statistics | None, ranges: Statistics) -> None:
        super().__init__(weights, statistics)
        self._ranges = ranges
        self.name = "int8"

    @cached_property
    def input(self) -> InputCode:
        return input_code(self._ranges, equalise=self.statistics is not None)

    @cached_property
    def rounded(self) -> WeightCode:
        return weight_code(self.weights, 8, self.statistics, self.input.multipliers, paired=True)

    def write(self, editor: Rewriter, node: Node) -> None:
        layer = self.weights
        later_axes = -1 - layer.channel_axis
        multipliers = editor.constant(self.input.multipliers.reshape(-1, *[1] * later_axes), "multipliers")
        scale = editor.constant(np.ones((), np.float32), "one")
        zero_point = editor.constant(np.array(self.input.zero_point, np.uint8), "zero")
        x = add_node(editor, node, "Mul", [node.inputs[0], multipliers])
        x = add_node(editor, node, "QuantizeLinear", [x, scale, zero_point])
        editor.set_input(node, 0, add_node(editor, node, "DequantizeLinear", [x, scale, zero_point]))
        super().write(editor, node)
