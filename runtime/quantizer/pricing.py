"""What each form of a layer is estimated to cost on the CPU that the model is for, in the units of costs.py."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import prod

from .. import costs
from ..graph import Array, Shape
from ..lowering.integer_conv import int8_cost
from ..lowering.window import Window
from ..steps.builder import Builder
from ..steps.tensor import Tensor
from .blocks import BlockForm
from .calibration import observe_input, observe_output, watch
from .editing import Editor
from .forms import Choice, Form, Job
from .layers import Layer
from .network import Int8
from .regions import Regions


class _Shapes(list[Shape]):
    """Observes the shape of a tensor each time that it is made."""

    def plan(self, builder: Builder, x: Tensor) -> Tensor:
        watch(builder, lambda values: self.append(values.shape), x)
        return x


class Prices:
    """Each layer has a time of its own, and a tensor that passes between int8 and float takes a conversion besides."""

    def __init__(self, choices: Sequence[Choice], regions: Regions, job: Job, feed: Mapping[str, Array]) -> None:
        self._choices, self._regions, self._target = choices, regions, job.target
        layers = {choice.weights.node: choice for choice in choices if isinstance(choice.weights, Layer)}
        inputs, outputs = ({node: _Shapes() for node in layers} for _ in range(2))
        editor = Editor(job.graph)
        for node in layers:
            observe_input(editor, node, inputs[node])
            observe_output(editor, node, outputs[node])
        job.start(editor.finish()).run(feed)

        self._own: dict[Form, float] = defaultdict(float)
        for node, choice in layers.items():
            for form in choice.forms:
                self._own[form] = sum(self._time(form, *shapes) for shapes in zip(inputs[node], outputs[node]))  # noqa: B905 (an empty tensor is not observed)
        self._conversions: dict[Choice, dict[Choice | None, float]] = defaultdict(lambda: defaultdict(float))
        """The cost of a conversion between a layer and each of its neighbours, where None stands for floats."""
        for node, sources in regions.sources().items():
            whole = sum(map(prod, inputs[node])) / self._target.lanes * costs.CONVERT_BETWEEN_LAYERS
            for source, share in sources.items():
                self._conversions[layers[node]][None if source is None else layers[source]] += share * whole
                if source is not None:
                    self._conversions[layers[source]][layers[node]] += share * whole

    def total(self, forms: Mapping[Choice, Form] | None = None) -> float:
        """Return the time of all layers, in these forms or else in those that are in force."""
        forms = forms or {choice: choice.form for choice in self._choices}
        time = sum(self._own[form] for form in forms.values())
        for choice, neighbours in self._conversions.items():
            if forms[choice].integer:
                time += sum(cost for other, cost in neighbours.items() if other is None or not forms[other].integer)
        return time

    def float_total(self) -> float:
        return self.total({choice: choice.forms[-1] for choice in self._choices})

    def change(self, choice: Choice, position: int) -> float:
        """Return how much the total grows if one choice moves to another position."""
        old, new = choice.form, choice.forms[position]
        change = self._own[new] - self._own[old]
        if new.integer != old.integer:
            for other, cost in self._conversions.get(choice, {}).items():
                is_integer = other is not None and other.form.integer
                change += cost if is_integer == old.integer else -cost
        return change

    def _time(self, form: Form, x: Shape, y: Shape) -> float:
        layer, target = form.weights, self._target
        assert isinstance(layer, Layer)
        if layer.is_matrix:
            shape = prod(x) // layer.channels, layer.channels, layer.values.size // layer.channels
            products = costs.int8_product(target, *shape) if form.integer else costs.float_product(target, *shape, 0)
            if isinstance(form, BlockForm) and form.integer:
                products += prod(shape) / form.stored.block / target.int8_lanes * costs.SCALE_VECTOR
            return products + (0 if form.integer else form.nbytes * costs.WEIGHT_BYTE)
        kernel, attrs = layer.values.shape[2:], layer.node.attrs
        strides, dilations = (tuple(attrs.get(name) or (1,) * len(kernel)) for name in ("strides", "dilations"))
        window = Window(kernel, strides, dilations, (0,) * len(kernel), layer.node.op == "ConvTranspose")
        lanes = target.lanes * (target.float16_speed if form.float16 else 1)
        activation = self._regions.activations.get(layer.node)
        activating = costs.COSTLY_ACTIVATION if activation and activation.is_costly else 0
        if not isinstance(form, Int8):
            # Such an activation is computed in float32, even after a float16 layer.
            return _float_time(layer, window, x, y, lanes, form.float16) + prod(y) / target.lanes * activating
        if form.table:
            activating = costs.TABLE_ACTIVATION
        elif activating:
            activating += costs.CONVERT_BETWEEN_LAYERS
        if form.reduced_range:
            target = target._replace(int8_speed=target.int8_speed * target.reduced_range_gain)
        products = int8_cost(target, window, x, y, attrs.get("group", 1), layer.values.size)
        return products + prod(y) / lanes * activating


def _float_time(layer: Layer, window: Window, x: Shape, y: Shape, lanes: float, is_float16: bool) -> float:
    vectors = window.positions(x, y) * layer.values.size / lanes
    reading = layer.values.size * (2 if is_float16 else 4) * costs.WEIGHT_BYTE
    if layer.is_depthwise:
        return vectors * costs.DEPTHWISE_MULTIPLY_ADD
    is_plain_3x3 = window == Window((3, 3), (1, 1), (1, 1), (0, 0)) and layer.group_channels == layer.channels
    if is_plain_3x3 and x[1] >= 16 and y[1] >= 8 and min(y[2:]) >= 8:
        return vectors * costs.WINOGRAD_MULTIPLY_ADD[2, 2 if is_float16 else 4] + 4 * reading
    return vectors * costs.MULTIPLY_ADD + prod(y) / lanes * costs.SCALE_VECTOR + reading
