"""The forms that each layer may take, from the most quantized to the least, and what each is worth."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .calibration import Statistics
from .forms import Dynamic, Precision, Static, Table, Tied
from .layers import Layer, WeightView
from .report import LayerReport

THIN = 8
"""Fewer channels than this to sum over gain nothing from integer products, or from blocks of int4."""
LEAST_REUSE = 20
"""With fewer products than this for each float that it reads or writes, a layer waits for memory, not for them."""
SIZE_WORTH = 2.0
"""Saving a share of the weights' bytes is worth this many times as much as speeding up that share of the products."""


class Choice(NamedTuple):
    form: Precision
    worth: float


class Ladder:
    """The choices for one set of weights, and the `position` of the one in force. Past the last, it is float.

    A `bolder` choice gains little, and is taken only if the model has error to spare.
    """

    def __init__(self, weights: WeightView, choices: list[Choice], limit: str, bolder: Choice | None = None) -> None:
        self.weights = weights
        self.position = 0
        self.errors: list[float] = []
        """What each choice gave when it was tried alone."""
        self._choices = choices
        self._limit = limit
        self.bolder = bolder

    def step_up(self) -> None:
        if self.bolder is not None:
            self._choices, self._limit, self.bolder = [self.bolder, *self._choices], "", None

    @property
    def form(self) -> Precision | None:
        return self._choices[self.position].form if self.position < len(self._choices) else None

    @property
    def stake(self) -> float:
        """What a step down would give up."""
        worths = [choice.worth for choice in self._choices] + [0]
        return worths[self.position] - worths[self.position + 1]

    def report(self) -> LayerReport:
        node, last = self.weights.node, self.position - 1
        reason = self._limit
        if self.position:
            reason = f"as {self._choices[last].form}, it alone gave an error of {self.errors[last]:.2g}"
        return LayerReport(node.name, node.op, str(self.form or "float"), reason)


def takes_int4(weights: WeightView) -> bool:
    """Gather cannot read int4, and a short axis would need nearly a scale for each weight."""
    return weights.node.op != "Gather" and weights.values.shape[weights.input_axis] >= THIN


def ladders(
    found: Sequence[WeightView], statistics: Mapping[WeightView, Statistics] | None, mode: str, bits: int
) -> list[Ladder]:
    """`mode` is "static", "dynamic" or "weights"."""
    seen = statistics or {}
    sizes = _shares({weights: weights.values.size for weights in found})
    work = _shares({weights: seen[weights].products * _direct_share(weights) for weights in seen} if seen else sizes)
    # Small layers are often the touchiest, and measuring each takes a run.
    large = _bulk(sizes, 0.99 if statistics is None else 0.96)
    able = [
        each
        for each in found
        if isinstance(each, Layer) and (mode == "static" or (mode == "dynamic" and each.is_matrix))
    ]
    thick = [layer for layer in able if layer.group_channels >= THIN and layer.reuse >= LEAST_REUSE]
    if sum(work[layer] for layer in thick) <= sum(work[layer] for layer in able) / 4:
        thick = able
    heavy = _bulk({layer: work[layer] for layer in thick}, 0.998)
    passing = _passing_codes(able, seen) - heavy if mode == "static" else set()
    # Weights that several nodes share get one set of codes, so those cannot depend on any one input.
    uses = Counter(id(weights.values) for weights in found)
    wanted: set[WeightView] = set(able)

    result = []
    for weights in found:
        if weights in seen and not seen[weights].rows:
            result.append(Ladder(weights, [], "no sample reached it"))
            continue
        own = seen.get(weights) if uses[id(weights.values)] == 1 and not weights.ties else None
        forms: list[Precision] = []
        if weights in heavy or weights in passing:
            forms.append(Static(weights, own, seen[weights]) if mode == "static" else Dynamic(weights, own))
        if weights in large:
            stored = Tied if weights.ties else Table if weights.node.op == "Gather" else Precision
            if bits == 4 and takes_int4(weights):
                forms.append(stored(weights, own, 4))
            forms.append(stored(weights, own))
        choices = [
            Choice(form, SIZE_WORTH * sizes[weights] * (1 - form.bits / 32) + (work[weights] if form.integer else 0))
            for form in forms
        ]
        bolder = choices.pop(0) if weights in passing else None
        short = not choices or (weights in wanted and weights not in heavy)
        result.append(Ladder(weights, choices, "little to gain" if short else "", bolder))
    return result


def _passing_codes(layers: Sequence[Layer], seen: Mapping[WeightView, Statistics]) -> set[WeightView]:
    """The convolutions between which codes can pass in place of floats, unless their tensors are tiny."""
    fit = [layer for layer in layers if layer.group_channels >= THIN or layer.is_depthwise]
    busy = _bulk({layer: seen[layer].products / layer.reuse for layer in fit}, 0.998)
    return {each for layer in fit if layer in busy and layer.source in busy for each in (layer, layer.source) if each}


def _direct_share(weights: WeightView) -> float:
    """In float, Winograd's method spares a dense 3x3 layer most of its products, so integers have less to save."""
    plain = set(weights.node.attrs.get("strides") or ()) | set(weights.node.attrs.get("dilations") or ()) <= {1}
    return 0.2 if weights.node.op == "Conv" and weights.values.shape[2:] == (3, 3) and plain else 1


def _shares(amounts: Mapping[WeightView, float]) -> dict[WeightView, float]:
    total = sum(amounts.values()) or 1
    return {weights: amount / total for weights, amount in amounts.items()}


def _bulk(amounts: Mapping[WeightView, float], share: float) -> set[WeightView]:
    """The fewest keys whose amounts make up this share of all, and any that are as large as the last of those."""
    left, least = sum(amounts.values()) * share, float("inf")
    for amount in sorted(amounts.values(), reverse=True):
        if left <= 0:
            break
        left, least = left - amount, amount
    return {key for key, amount in amounts.items() if amount >= least}
