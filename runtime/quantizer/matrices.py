"""The forms of matrices and embedding tables."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..graph import Array, Node
from ..passes.blockwise import find_matrices
from ..passes.rewrite import Rewriter
from .blocks import block_choices, block_fallback
from .calibration import Statistics, observe_input
from .editing import Editor, add_node
from .forms import Choice, Form, Job, StoredWeights, largest_weights
from .layers import Layer, WeightView, tied
from .ranges import Quantization, Range, equalized, output_noise
from .rounding import INT4_BLOCK, RoundedWeights, round_weights


def matrix_choices(found: Sequence[WeightView], job: Job) -> list[Choice]:
    """Return the choices for the weights of MatMul, Gemm and Gather nodes."""
    if job.mode == "weights":
        found = tied([*found])
        return _single_choices(found, largest_weights(found, 0.99), job)
    large = largest_weights(found, 0.99)
    matrices = find_matrices([weights.node for weights in found], job.graph.constants)
    if job.mode == "static":
        # A static layer's weights depend on the ranges of its input, so weights that nodes share go into blocks.
        matrices = [matrix for matrix in matrices if len(matrix.readers) > 1]
    choices, covered = block_choices(matrices, found, large, job)
    return choices + _single_choices([weights for weights in found if weights.node not in covered], large, job)


def _single_choices(found: Sequence[WeightView], large: set[WeightView], job: Job) -> list[Choice]:
    """Return a choice for each node. Only weights that are `large` are worth storing small for a float product."""
    seen = _calibrate([weights for weights in found if isinstance(weights, Layer)], job)
    # Weights that several nodes share are rounded once, so that cannot depend on any one input.
    uses = Counter(id(weights.values) for weights in found)
    choices = []
    for weights in found:
        statistics, ranges = seen.get(weights, (None, None))
        if statistics is not None and not statistics.rows:
            choices.append(Choice(weights, [], "no sample reached it"))
            continue
        own = statistics if uses[id(weights.values)] == 1 and not weights.ties else None
        forms: list[Form] = []
        if job.mode == "static" and own is not None and ranges is not None:
            forms.append(Static(own, ranges))
            # A product of one row waits for its weights, and so gains nearly as much from small weights alone.
            if own.rows > len(job.calibration):
                forms += block_fallback(weights, job)
        if weights in large:
            stored = Tied if weights.ties else Table if weights.node.op == "Gather" else StoredWeights
            if job.stores_int4(weights):
                forms.append(stored(weights, own, 4))
            forms.append(stored(weights, own))
        choices.append(Choice(weights, forms, "" if forms else "little to gain"))
    return choices


class _InputRange(Range):
    """Observes the input of a matrix product, whose channels lie along `axis`."""

    def __init__(self, axis: int) -> None:
        super().__init__(histogram=False)
        self._axis = axis

    def add(self, x: Array) -> None:
        super().add(np.moveaxis(x, self._axis, -1).reshape(-1, x.shape[self._axis], 1))


def _calibrate(layers: Sequence[Layer], job: Job) -> dict[WeightView, tuple[Statistics, Range]]:
    if not (layers and job.calibration):
        return {}
    editor, seen = Editor(job.graph), dict[WeightView, tuple[Statistics, Range]]()
    for layer in layers:
        seen[layer] = Statistics(layer), _InputRange(layer.channel_axis)
        for observer in seen[layer]:
            observe_input(editor, layer.node, observer)
    model = job.start(editor.finish())
    for feed in job.progress.track("observing matrices", job.calibration):
        model.run(feed)
    return seen


class Table(StoredWeights):
    """An embedding table with a scale for each row. Only the rows that are looked up are dequantized."""

    def write(self, editor: Rewriter, node: Node) -> None:
        table, indices = node.inputs
        integers = add_node(editor, node, "Gather", [editor.constant(self.rounded.integers, table), indices])
        scales = add_node(editor, node, "Gather", [editor.constant(self.rounded.scale[:, None], "scale"), indices])
        rows = add_node(editor, node, "DequantizeLinear", [integers, editor.constant(np.ones((), np.float32), "one")])
        editor.replace(node, Node("Mul", [rows, scales], node.outputs, name=node.name))


class Tied(StoredWeights):
    """Weights that are both looked up and multiplied. They are stored once, as the table."""

    def write(self, editor: Rewriter, node: Node) -> None:
        integers, scale = (part.T if self.weights.output_axis else part for part in self.rounded)
        attrs = {"axis": 0} if self.bits == 8 else {"axis": 1, "block_size": INT4_BLOCK}
        inputs, table = [editor.constant(integers, "table"), editor.constant(scale, "scale")], editor.name("q")
        nodes = [Node("DequantizeLinear", inputs, [table], attrs)]
        nodes.append(Node("Transpose", [table], [editor.name("q")], {"perm": (1, 0)}))
        editor.prepend(*nodes)
        for name, transposed in self.weights.ties.items():
            editor.redirect(name, nodes[transposed].outputs[0])


class Static(StoredWeights):
    """Integer products, with the input's ranges from calibration and SmoothQuant. The bias and the output stay float.

    The multiplication before QuantizeLinear also keeps other runtimes from taking that node for the end of the layer
    before, which they would then round a second time, bias and all.
    """

    integer = True
    weights: Layer

    def __init__(self, statistics: Statistics, ranges: Range) -> None:
        super().__init__(statistics.layer, statistics)
        self.name = "int8"
        self.input: Quantization = equalized(ranges, [statistics])
        if self.input.multipliers is None:
            multipliers = np.full(self.weights.channels, 1 / self.input.scale, np.float32)
            self.input = Quantization(1.0, self.input.zero_point, multipliers)
        powers = np.einsum("bii->bi", statistics.hessians).ravel() / statistics.rows
        signal = float(powers @ np.square(self.weights.values, dtype=np.float64).sum(self.weights.output_axis))
        self.loss = output_noise(statistics, self.input) / 12 / signal if signal else 0.0

    @cached_property
    def rounded(self) -> RoundedWeights:
        return round_weights(self.weights, 8, self.statistics, self.input.multipliers, reduced_range=True)

    def write(self, editor: Rewriter, node: Node) -> None:
        layer = self.weights
        assert self.input.multipliers is not None
        later_axes = -1 - layer.channel_axis
        multipliers = editor.constant(self.input.multipliers.reshape(-1, *[1] * later_axes), "multipliers")
        scale = editor.constant(np.ones((), np.float32), "one")
        zero_point = editor.constant(np.array(self.input.zero_point, np.uint8), "zero")
        x = add_node(editor, node, "Mul", [node.inputs[0], multipliers])
        x = add_node(editor, node, "QuantizeLinear", [x, scale, zero_point])
        editor.set_input(node, 0, add_node(editor, node, "DequantizeLinear", [x, scale, zero_point]))
        super().write(editor, node)
