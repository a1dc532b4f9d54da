"""The one pass over the samples: most calibrate, and the rest are kept out to measure the error."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ..engine.feed import quoted
from ..errors import InputError, WeebillError, blame, ignoring, show_shape
from ..graph import Graph
from ..model import Model
from .augmentation import cropped, has_picture, varied
from .calibration import Statistics, observed
from .forms import quantized
from .layers import Layer, WeightView
from .measures import Baseline
from .samples import Feed, Feeds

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
DEEP_HEADROOM = 2.5
"""Deep channels answer to whole objects. Where the outputs show that the samples lack some, the last convolution gets
this many times the range, and those before it less and less: early rounding is magnified by all that follows."""


class Survey:
    def __init__(self, graph: Graph, layers: Sequence[Layer], load: Callable[[Graph], Model]) -> None:
        self.statistics: dict[WeightView, Statistics] = {layer: Statistics(layer) for layer in layers}
        self.kept = Baseline()
        """The samples on which the error is measured."""
        self.probes = Baseline(self.kept)
        """The smaller set on which each layer is tried: the first kept samples, with their pictures cut small."""
        self.degraded = Baseline(self.kept)
        """Degraded views of the probes that hold pictures."""
        self.calibrated = 0
        self.independent = True
        """False if there was one sample, which then serves for both."""
        self.model = load(quantized(graph, ()))
        self._observer: Model | None = load(observed(graph, [*self.statistics.values()]))

    def notes(self) -> list[str]:
        """What the error rests on."""
        kept = len(self.kept.feeds)
        notes = [f"Calibrated on {self.calibrated} of the samples; the error is from {kept} more, kept out."]
        if not self.independent:
            notes = ["The one sample served both to calibrate and to measure, so the true error is likely larger."]
        if blank := [name for name, wanted in self.kept.outputs.items() if wanted.is_blank]:
            notes.append(f"The error says little of {quoted(blank)}, where the float model gave nothing on those.")
        return notes

    def take(self, feeds: Feeds, progress: Progress) -> None:
        for index, (name, feed) in enumerate(feeds):
            try:
                kept = len(self.kept.feeds)
                if index % KEEP_EVERY == 1 and (kept < 2 or (kept < KEPT_MOST and self.kept.nbytes < KEPT_BYTES)):
                    results = self._keep(feed)
                else:
                    results = self._calibrate(feed)
            except WeebillError as error:
                shapes = ", ".join(f"{quoted([key])} is {show_shape(x.shape)}" for key, x in feed.items())
                raise blame(f"{name}: the model cannot run on it ({shapes})", error) from None
            for output, y in results.items():
                if y.dtype.kind == "f" and y.size and np.isnan(y).all():
                    raise InputError(f"{name}: the float model's output {quoted([output])} is all NaN on it")
            progress("calibrating", index + 1, feeds.count)
        self._observer = None
        if not self.kept.feeds:
            self.independent = False
            self._keep(feed)
        if all(wanted.is_blank for wanted in self.kept.outputs.values()):
            raise InputError(
                "no error can be measured: on the samples that are kept out for it, the float model's outputs are "
                "empty, zero or not finite. Give samples in which it finds something"
            )
        if any(wanted.sleeps for wanted in self.kept.outputs.values()):
            for each in self.statistics.values():
                each.headroom = DEEP_HEADROOM**each.layer.depth

    def _calibrate(self, feed: Feed) -> Feed:
        assert self._observer is not None
        results = self._observer.run(feed)
        self.calibrated += 1
        if self.calibrated <= VARIED_SAMPLES and has_picture(feed):
            part = self._small(feed)
            for index in range(VIEWS):
                with ignoring(InputError):  # The view is ours, so the sample is not to blame.
                    self._observer.run(varied(part, self.calibrated * VIEWS + index, wild=True))
        return results

    def _keep(self, feed: Feed) -> Feed:
        self.kept.add(feed, results := self.model.run(feed))
        if len(self.probes.feeds) < 2 or (len(self.probes.feeds) < PROBES_MOST and self.probes.nbytes < PROBE_BYTES):
            part = self._small(feed)
            self.probes.add(part, self.model.run(part))
            for wild in (False, True) if has_picture(feed) and len(self.degraded.feeds) < DEGRADED_MOST else ():
                with ignoring(InputError):
                    view = varied(part, len(self.probes.feeds) + wild * PROBES_MOST, wild=wild)
                    self.degraded.add(view, self.model.run(view))
        return results

    def _small(self, feed: Feed) -> Feed:
        """The feed with its pictures cut small, unless the model turns out to refuse that."""
        part = cropped(feed, self.model.inputs)
        if any(part[name].shape != x.shape for name, x in feed.items()):
            try:
                self.model.run(part)
            except InputError:
                return feed
        return part
