"""Empirical bias correction (Nagel et al., 2019): each int8 layer gets back the mean output that it has in float.

Rounding shifts the mean of a layer's output, and the shifts add up through the network. The published method corrects
one layer after another, each on the activations of the quantized and corrected layers before it. Here one run of a
sample does that for all layers, since each is corrected as the run goes through it.

Much of a shift belongs to one sample alone, such as the rounding error of a flat background, and would harm the others.
So the mean of the samples' shifts is shrunk by how much they disagree, as in the James-Stein estimator.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..graph import Array, Graph, Node
from ..lowering.elementwise import arithmetic
from ..lowering.functions import ADD
from ..model import Model
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor
from .calibration import observe_output, reduce_channels, watch
from .editing import Editor

LEAST_SHIFTS = 3
"""Fewer shifts than this cannot show whether they agree."""


def _channel_means(y: Array) -> Array:
    return np.asarray(reduce_channels(np.add, y) / (y.size // y.shape[1]), FLOAT)


class _Means(list[Array]):
    """Observes the mean of each channel of a tensor, each time that it is made."""

    def plan(self, builder: Builder, y: Tensor) -> Tensor:
        watch(builder, lambda values: self.append(_channel_means(values)), y)
        return y


class _Corrector:
    """Shifts each channel of a tensor to the next of the `wanted` means, and notes the shifts."""

    def __init__(self) -> None:
        self.wanted: list[Array] = []
        self.shifts: list[Array] = []

    def _shift(self, y: Array) -> Array:
        shift = np.zeros(y.shape[1], FLOAT)
        if self.wanted and np.isfinite(needed := self.wanted.pop(0) - _channel_means(y)).all():
            self.shifts.append(shift := needed)
        return shift.reshape(-1, *[1] * (y.ndim - 2))

    def plan(self, builder: Builder, y: Tensor) -> Tensor:
        shift = builder.new(FLOAT, (y.shape[1], *[1] * (y.ndim - 2)))
        builder.numpy(self._shift, [y], [shift])
        return arithmetic(builder, ADD, y, shift)


def common_shift(shifts: Sequence[Array]) -> Array:
    """Return what some samples' shifts have in common: their mean, less the share of it that chance explains."""
    values = np.array(shifts, np.float64)
    mean, chance = values.mean(0), values.var(0, ddof=1).sum() / len(values)
    size = np.square(mean).sum()
    return np.asarray(mean * (1 - chance / size if size > chance else 0), FLOAT)


class BiasCorrection:
    """Knows the mean outputs of the float model's `layers` on some feeds."""

    def __init__(
        self,
        graph: Graph,
        layers: Sequence[Node],
        feeds: Sequence[Mapping[str, Array]],
        start: Callable[[Graph], Model],
    ) -> None:
        self._feeds, self._start = feeds, start
        editor, means = Editor(graph), {node: _Means() for node in layers}
        for node, observer in means.items():
            observe_output(editor, node, observer)
        model = start(editor.finish())
        self._means: list[dict[Node, list[Array]]] = []
        for feed in feeds:
            model.run(feed)
            self._means.append({node: observer.copy() for node, observer in means.items()})
            for observer in means.values():
                observer.clear()

    def shifts(self, quantized: Editor, layers: Sequence[Node]) -> dict[Node, Array]:
        """Return what to add to the biases of these layers. It uses up the editor, which holds the quantized model."""
        correctors = {node: _Corrector() for node in layers}
        for node, corrector in correctors.items():
            observe_output(quantized, node, corrector)
        model = self._start(quantized.finish())
        for feed, means in zip(self._feeds, self._means, strict=True):
            for node, corrector in correctors.items():
                corrector.wanted = means[node].copy()
            model.run(feed)
        return {
            node: common_shift(each.shifts) for node, each in correctors.items() if len(each.shifts) >= LEAST_SHIFTS
        }
