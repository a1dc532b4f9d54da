"""The one pass over the samples: most calibrate, and the rest are kept out to measure the error."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from ..errors import InputError, WeebillError, blame, show_shape
from ..feed import quoted
from ..graph import Graph
from ..model import Model
from .calibration import Statistics, observed
from .feeds import Feed, Feeds
from .forms import quantized
from .layers import Layer, Weights
from .measures import Reference
from .variations import channel_axis, cropped, varied

Progress: TypeAlias = Callable[[str, int, int | None], None]

KEEP_EVERY = 5
KEPT_BYTES = 8 << 20
"""Beyond two samples, no more are kept out than this holds, with their outputs."""
KEPT_MOST = 32
PROBE_BYTES = 2 << 20
VARIED_SAMPLES = 16


class Survey:
    def __init__(self, graph: Graph, layers: Sequence[Layer], load: Callable[[Graph], Model]) -> None:
        self.statistics: dict[Weights, Statistics] = {layer: Statistics(layer) for layer in layers}
        self.kept = Reference()
        """The samples on which the error is measured."""
        self.probes = Reference()
        """A smaller set on which layers are compared: parts of kept samples, and degraded views of them."""
        self.calibrated = 0
        self.independent = True
        """False if there was one sample, which then serves for both."""
        self.model = load(quantized(graph, ()))
        self._observer: Model | None = load(observed(graph, [*self.statistics.values()]))

    def __str__(self) -> str:
        if not self.independent:
            return "The one sample served both to calibrate and to measure, so the true error is likely larger."
        return (
            f"Calibrated on {self.calibrated} of the samples; the error is from {len(self.kept.feeds)} more, kept out."
        )

    def take(self, feeds: Feeds, progress: Progress) -> None:
        for index, (name, feed) in enumerate(feeds):
            try:
                kept = len(self.kept.feeds)
                if index % KEEP_EVERY == 1 and (kept < 2 or (kept < KEPT_MOST and self.kept.nbytes < KEPT_BYTES)):
                    self._keep(feed)
                else:
                    self._calibrate(feed)
            except WeebillError as error:
                shapes = ", ".join(f"{quoted([key])} is {show_shape(x.shape)}" for key, x in feed.items())
                raise blame(f"{name}: the model cannot run on it ({shapes})", error) from None
            progress("calibrating", index + 1, feeds.count)
        self._observer = None
        if not self.kept.feeds:
            self.independent = False
            self._keep(feed)

    def _calibrate(self, feed: Feed) -> None:
        assert self._observer is not None
        self._observer.run(feed)
        self.calibrated += 1
        if self.calibrated <= VARIED_SAMPLES:
            for _ in self._views(self._observer, feed, self.calibrated, (True, True)):
                pass

    def _keep(self, feed: Feed) -> None:
        self.kept.add(feed, self.model.run(feed))
        if self.probes.nbytes < PROBE_BYTES and len(self.probes.feeds) < 8:
            views = [*self._views(self.model, feed, -len(self.kept.feeds), (None, False))]
            for view, results in views or [(feed, self.model.run(feed))]:
                self.probes.add(view, results)

    def _views(
        self, model: Model, feed: Feed, number: int, kinds: Sequence[bool | None]
    ) -> Iterator[tuple[Feed, Feed]]:
        """Run on views of the pictures in a feed, if it has any: cut small, unless the model refuses that."""
        if all(channel_axis(x) is None for x in feed.values()):
            return
        for index, wild in enumerate(kinds):
            for part in (cropped(feed, model.inputs), feed):
                view = part if wild is None else varied(part, (number + KEPT_MOST) * len(kinds) + index, wild)
                try:
                    yield view, model.run(view)
                    break
                except InputError:
                    continue
