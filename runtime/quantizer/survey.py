"""The one pass over the samples: most calibrate, and the rest are kept out to measure the error."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeAlias

from ..engine.feed import quoted
from ..errors import InputError, WeebillError, blame, show_shape
from ..graph import Graph
from ..model import Model
from .calibration import Statistics, observed
from .feeds import Feed, Feeds
from .forms import quantized
from .layers import Layer, WeightView
from .measures import Baseline
from .variations import cropped, has_picture, varied

Progress: TypeAlias = Callable[[str, int, int | None], None]

KEEP_EVERY = 5
KEPT_BYTES = 8 << 20
"""Beyond two samples, no more are kept out than this holds, with their outputs."""
KEPT_MOST = 32
PROBE_BYTES = 1 << 20
PROBES_MOST = 8
DEGRADED_MOST = 8
VARIED_SAMPLES = 16
VIEWS = 2
"""Calibration also sees this many views of each of its first samples."""


class Survey:
    def __init__(self, graph: Graph, layers: Sequence[Layer], load: Callable[[Graph], Model]) -> None:
        self.statistics: dict[WeightView, Statistics] = {layer: Statistics(layer) for layer in layers}
        self.kept = Baseline()
        """The samples on which the error is measured."""
        self.probes = Baseline()
        """The smaller set on which each layer is tried: the first kept samples, with their pictures cut small."""
        self.degraded = Baseline()
        """Degraded views of the probes that hold pictures."""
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
        if self.calibrated <= VARIED_SAMPLES and has_picture(feed):
            part = self._small(feed)
            for index in range(VIEWS):
                with suppress(InputError):  # The view is ours, so the sample is not to blame.
                    self._observer.run(varied(part, self.calibrated * VIEWS + index, wild=True))

    def _keep(self, feed: Feed) -> None:
        self.kept.add(feed, self.model.run(feed))
        if len(self.probes.feeds) < 2 or (len(self.probes.feeds) < PROBES_MOST and self.probes.nbytes < PROBE_BYTES):
            part = self._small(feed)
            self.probes.add(part, self.model.run(part))
            for wild in (False, True) if has_picture(feed) and len(self.degraded.feeds) < DEGRADED_MOST else ():
                with suppress(InputError):
                    view = varied(part, len(self.probes.feeds) + wild * PROBES_MOST, wild=wild)
                    self.degraded.add(view, self.model.run(view))

    def _small(self, feed: Feed) -> Feed:
        """The feed with its pictures cut small, unless the model turns out to refuse that."""
        part = cropped(feed, self.model.inputs)
        if any(part[name].shape != x.shape for name, x in feed.items()):
            try:
                self.model.run(part)
            except InputError:
                return feed
        return part
