"""Convolutions and recurrent layers: their calibration, their forms, and the int8 tensors between them."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from .. import ops
from ..errors import InputError
from ..graph import Array, Graph, Node
from ..passes.rewrite import Rewriter
from . import float16, ranges
from .augmentation import augmented, has_picture
from .bias import BiasCorrection
from .calibration import Statistics, observe_input, observe_output
from .editing import Editor, add_node, all_nodes
from .forms import Choice, Form, Job, StoredWeights, write_weights
from .layers import Layer, WeightView
from .ranges import PICTURE_CHANNELS, Quantization, Range
from .regions import Regions
from .rounding import RoundedWeights, round_weights

AUGMENTED_SAMPLES = 16
VIEWS = 2
"""Calibration also sees this many augmented views of each of its first samples."""
BIAS_SAMPLES = 8
LARGEST_BIAS = 2**30
"""Other runtimes round a bias to int32, at the product of the input's scale and the weights'."""


class Int8(Form):
    """A convolution of an int8 tensor. With `table`, its output is rounded so that its activation can be looked up."""

    name = "int8"
    bits = 8
    integer = True
    weights: Layer

    def __init__(self, weights: Layer, network: "Network", table: bool = False) -> None:
        super().__init__(weights)
        self._network = network
        self.table = table
        self.reduced_range = network.reduces_range(weights)

    def prepare(self) -> None:
        self._network.rounded(self.weights)

    def write(self, editor: Rewriter, node: Node) -> None:
        write_weights(editor, node, self, *self._network.rounded(self.weights))


class Network:
    """Calibrates the weights `found` on the float model, and writes any choice of forms into a copy of that."""

    def __init__(self, found: Sequence[WeightView], job: Job) -> None:
        self._found, self._job = found, job
        self._layers = {each.node: each for each in found if isinstance(each, Layer)}
        uses = Counter(id(weights.values) for weights in found)
        self._shared = {weights for weights in found if uses[id(weights.values)] > 1}
        """Weights that several nodes share are rounded once, so that cannot depend on any one input."""
        self._able = [node for node, layer in self._layers.items() if job.mode == "static" and _suits_int8(layer)]
        self.regions = Regions(job.graph, self._able)
        self._equalized = self._tensors_to_equalize()
        self._tabled = [node for node in self._able if self._suits_table(node)]
        self._may_use_float16 = job.mode == "static" and job.target.float16_speed > 0

        self._statistics: dict[WeightView, Statistics] = {}
        self._ranges = {name: Range(name not in self._equalized) for group in self.regions.groups() for name in group}
        outputs = self._layers if self._may_use_float16 else self._tabled
        self._output_ranges = {node: Range(node in self._tabled) for node in outputs}
        self._rounded: dict[Layer, RoundedWeights] = {}
        if self._layers and job.calibration:
            self._calibrate()

    def _tensors_to_equalize(self) -> dict[str, list[Layer]]:
        """Return the tensors that get a multiplier for each channel, with their readers.

        A table cannot apply multipliers, so a costly activation gets them only for a depthwise layer, which needs them.
        """
        costly = {activation.output for activation in self.regions.activations.values() if activation.is_costly}
        tensors = {}
        for name, nodes in self.regions.private_tensors().items():
            readers = [self._layers[node] for node in nodes]
            pays = name not in costly or any(layer.is_depthwise for layer in readers)
            if pays and readers[0].channels > PICTURE_CHANNELS and self._shared.isdisjoint(readers):
                tensors[name] = readers
        return tensors

    def _suits_table(self, node: Node) -> bool:
        activation = self.regions.activations[node]
        stays_int8 = activation.output in self.regions.whole.made
        return activation.is_costly and stays_int8 and activation.output not in self._equalized

    def _calibrate(self) -> None:
        job, editor = self._job, Editor(self._job.graph)
        observed = set()
        for node in self.regions.whole.nodes:
            for index, name in enumerate(self.regions.inputs(node)):
                if (place := (name, editor.home(editor.copies[node]))) not in observed:
                    observed.add(place)
                    observe_input(editor, node, self._ranges[name], index)
        for node, layer in self._layers.items():
            self._statistics[layer] = Statistics(layer)
            observe_input(editor, node, self._statistics[layer])
        for node, output_range in self._output_ranges.items():
            observe_output(editor, node, output_range)
        model = job.start(editor.finish())
        for index, feed in enumerate(job.progress.track("calibrating", job.calibration)):
            model.run(feed)
            if index < AUGMENTED_SAMPLES and has_picture(feed):
                for view in range(VIEWS):
                    with suppress(InputError):  # The view is ours, so the sample is not to blame.
                        model.run(augmented(feed, index * VIEWS + view))

    def choices(self, large: set[WeightView]) -> list[Choice]:
        """Return the forms of each set of weights.

        Only those that are `large` are worth storing small for a float layer.
        """
        names = Counter(node.name for node in all_nodes(self._job.graph))
        choices = []
        for weights in self._found:
            node = weights.node
            if weights in self._statistics and not self._statistics[weights].rows:
                choices.append(Choice(weights, [], "no sample reached it"))
                continue
            forms: list[Form] = []
            if node in self._tabled:
                forms.append(Int8(self._layers[node], self, table=True))
            if node in self._able:
                forms.append(Int8(self._layers[node], self))
            stored = partial(StoredWeights, weights, self._own_statistics(weights))
            if self._suits_float16(weights) and names[node.name] == 1:
                forms.append(float16.in_float16(stored() if weights in large else Form(weights)))
            if weights in large:
                forms += [stored(4), stored()] if self._job.stores_int4(weights) else [stored()]
            choices.append(Choice(weights, forms, "" if weights in large or node in self._able else "little to gain"))
        return choices

    def _suits_float16(self, weights: WeightView) -> bool:
        if not self._may_use_float16 or weights not in self._statistics:
            return False
        statistics = self._statistics[weights]
        peak = max(statistics.high.max(), -statistics.low.min(), self._output_ranges[weights.node].peak)
        return bool(peak < float16.LARGEST_VALUE)

    def _own_statistics(self, weights: WeightView) -> Statistics | None:
        return None if weights in self._shared else self._statistics.get(weights)

    @cached_property
    def _quantizations(self) -> dict[str, Quantization]:
        """Return how each tensor that can be int8 is quantized. That does not depend on which layers are chosen."""
        found: dict[str, Quantization] = {}
        depths = self.regions.depths() if has_picture(self._job.calibration[0]) else {}
        for group in self._job.progress.track("choosing ranges", self.regions.groups()):
            observed = [self._ranges[name] for name in group]
            if group[0] not in self._equalized:
                found |= dict.fromkeys(group, ranges.least_squares(observed))
            elif readers := [self._statistics[x] for x in self._equalized[group[0]] if self._statistics[x].rows]:
                found[group[0]] = ranges.equalized(observed[0], readers, depths.get(group[0], ranges.DEEP))
        return found

    @cached_property
    def _table_quantizations(self) -> dict[Node, Quantization]:
        """Return how each layer's output is quantized, if its activation is looked up."""
        return {
            node: ranges.least_squares([self._output_ranges[node]], partial(self._activate, node))
            for node in self._tabled
        }

    def _activate(self, layer: Node, x: Array) -> Array:
        """Apply a layer's activation to some values."""
        activation, constants = self.regions.activations[layer], self._job.graph.constants
        values = {layer.outputs[0]: x.astype(np.float32), "": None}
        for node in activation.nodes:
            inputs = [values[name] if name in values else constants[name].reshape(()) for name in node.inputs]
            with np.errstate(all="ignore"):
                values[node.outputs[0]] = np.asarray(ops.create(node).evaluate(*inputs))
        return np.asarray(values[activation.output], np.float64)

    def reduces_range(self, layer: Layer) -> bool:
        """Return whether no two neighbouring weights may sum to more than 128, so that their products fit in 16 bits.

        x86 without VNNI multiplies such weights faster, and ONNX Runtime's 1x1 layers would otherwise saturate there.
        """
        is_dense = layer.node.op == "Conv" and not layer.is_depthwise
        return is_dense and (max(layer.values.shape[2:]) == 1 or self._job.target.reduced_range_gain > 1)

    def rounded(self, layer: Layer) -> RoundedWeights:
        """Return the int8 weights of a layer whose input is int8."""
        if layer not in self._rounded:
            input_scale, _, multipliers = self._quantizations[layer.node.inputs[0]]
            values, scales = round_weights(
                layer, 8, self._own_statistics(layer), multipliers, self.reduces_range(layer)
            )
            if (bias := self._bias(layer.node)) is not None and bias.ndim:
                least = np.abs(bias).reshape(-1, len(scales)).max(0) / (input_scale * LARGEST_BIAS)
                if (least > scales).any():
                    coarser = np.maximum(scales, least).astype(np.float32)
                    ratios = (scales / coarser).reshape(layer.output_range(layer.values).shape)
                    values, scales = np.trunc(values * ratios).astype(np.int8), coarser
            self._rounded[layer] = RoundedWeights(values, scales)
        return self._rounded[layer]

    def _bias(self, layer: Node) -> "Array | None":
        """Return a layer's bias, a scalar 0 if it has none, or None if it is computed."""
        has_bias = len(layer.inputs) > 2 and layer.inputs[2]
        return self._job.graph.constants.get(layer.inputs[2]) if has_bias else np.zeros((), np.float32)

    def corrections(self, forms: Sequence[Form]) -> dict[Node, Array]:
        """Return the corrected biases of the int8 layers, in a model of these forms."""
        biases = {form.weights.node: self._bias(form.weights.node) for form in forms if isinstance(form, Int8)}
        constant = {node: bias for node, bias in biases.items() if bias is not None}
        shifts = self._bias_correction.shifts(self._written(forms), [*constant]) if constant else {}
        return {node: constant[node] + shift for node, shift in shifts.items()}

    @cached_property
    def _bias_correction(self) -> BiasCorrection:
        return BiasCorrection(self._job.graph, self._able, self._job.calibration[:BIAS_SAMPLES], self._job.start)

    def graph(self, forms: Sequence[Form], biases: dict[Node, Array], simulate_float16: bool = False) -> Graph:
        """Return a copy of the float model with these forms in it, which may be those of matrices too."""
        editor = self._written(forms)
        for node, bias in biases.items():
            editor.set_input(editor.copies[node], 2, editor.constant(bias, "bias"))
        write_float16 = float16.simulate if simulate_float16 else float16.list_layers
        write_float16(editor, forms)
        return editor.finish()

    def _written(self, forms: Sequence[Form]) -> Editor:
        editor = Editor(self._job.graph)
        for form in forms:
            form.write(editor, editor.copies[form.weights.node])
        layers = [form for form in forms if isinstance(form, Int8)]
        int8 = self.regions.int8_nodes([form.weights.node for form in layers])
        pairs = {}
        for original in int8.nodes:
            node = editor.copies[original]
            rank = self._layers[original].values.ndim if original in self._layers else 0
            for index, name in enumerate(self.regions.inputs(original)):
                if (place := (name, editor.home(node))) not in pairs:
                    pairs[place] = _write_pair(editor, node, name, self._quantizations[name], rank)
                editor.set_input(node, index, pairs[place])
        for form in layers:
            node = form.weights.node
            # A table pays only where it leads to int8. A layer that is tried alone must show its error all the same.
            if form.table and (len(forms) == 1 or self.regions.activations[node].output in int8.made):
                identity, y = editor.detach_output(node)
                editor.bypass(identity, _write_pair(editor, identity, y, self._table_quantizations[node]))
        return editor


def _suits_int8(layer: Layer) -> bool:
    """Groups of a few channels have no sum for a dot product to speed up."""
    return bool(layer.is_depthwise or layer.group_channels == layer.channels or layer.group_channels >= 4)


def _write_pair(editor: Rewriter, before: Node, x: str, quantization: Quantization, rank: int = 0) -> str:
    """Quantize and dequantize a tensor just before a node, and return the result. Multipliers need its `rank`."""
    scale, zero_point, multipliers = quantization
    if multipliers is not None:
        factors = editor.constant(multipliers.reshape(-1, *[1] * (rank - 2)), "multipliers")
        x = add_node(editor, before, "Mul", [x, factors])
    parameters = [editor.constant(np.array(scale, np.float32), "scale")]
    parameters.append(editor.constant(np.array(zero_point, np.uint8), "zero"))
    quantized = add_node(editor, before, "QuantizeLinear", [x, *parameters])
    return add_node(editor, before, "DequantizeLinear", [quantized, *parameters])
