"""Empirical bias correction (Nagel et al., 2019): each int8 layer gets back the mean output that it has in float.

Rounding shifts the mean of a layer's output, and the shifts add up through the network. The published method corrects
one layer after another, each on the activations of the quantized and corrected layers before it. Here one pass over the
samples does that for all layers: each applies its running estimate as the run goes through it.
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

LEAST_VALUES = 64
"""The mean of fewer values of a channel is more noise than bias."""


class _Mean:
    """Observes the mean of each channel of a tensor, over all runs so far."""

    def __init__(self) -> None:
        self._sums: Array = np.zeros(())
        self.count = 0

    @property
    def value(self) -> Array:
        return self._sums / max(self.count, 1)

    def add(self, y: Array) -> None:
        self._sums = self._sums + reduce_channels(np.add, y).astype(np.float64)
        self.count += y.size // y.shape[1]

    def plan(self, builder: Builder, y: Tensor) -> Tensor:
        watch(builder, self.add, y)
        return y


class _Corrector(_Mean):
    """Shifts each channel of a tensor, so that its mean over all runs so far becomes `wanted`."""

    wanted: Array = np.zeros(())

    @property
    def correction(self) -> Array:
        shift = np.nan_to_num(self.wanted - self.value, posinf=0, neginf=0)
        return np.asarray(shift * (self.count >= LEAST_VALUES), FLOAT)

    def plan(self, builder: Builder, y: Tensor) -> Tensor:
        def correct(y: Array) -> Array:
            self.add(y)
            return self.correction.reshape(-1, *[1] * (y.ndim - 2))

        shift = builder.new(FLOAT, (y.shape[1], *[1] * (y.ndim - 2)))
        builder.numpy(correct, [y], [shift])
        return arithmetic(builder, ADD, y, shift)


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
        editor, means = Editor(graph), {node: _Mean() for node in layers}
        for node, mean in means.items():
            observe_output(editor, node, mean)
        model = start(editor.finish())
        self._means: list[dict[Node, Array]] = []
        for feed in feeds:
            model.run(feed)
            self._means.append({node: mean.value for node, mean in means.items()})

    def shifts(self, quantized: Editor, layers: Sequence[Node]) -> dict[Node, Array]:
        """What to add to the biases of these layers. It uses up the editor, which holds the quantized model."""
        correctors = {node: _Corrector() for node in layers}
        for node, corrector in correctors.items():
            observe_output(quantized, node, corrector)
        model = self._start(quantized.finish())
        for feed, means in zip(self._feeds, self._means, strict=True):
            for node, corrector in correctors.items():
                corrector.wanted = means[node]
            model.run(feed)
        return {node: corrector.correction for node, corrector in correctors.items() if corrector.count}
