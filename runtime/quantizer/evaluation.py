"""The three uses of samples: most calibrate, some steer the search, and some are held out for the reported error."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from itertools import chain, cycle, islice
from math import sqrt
from typing import NamedTuple

import numpy as np

from ..accuracy.difference import is_blank
from ..accuracy.guard import Finding, Guard, MeasureChoice, worst
from ..accuracy.measures import MEASURES
from ..engine.feed import quoted
from ..errors import InputError, WeebillError, blame, show_shape
from ..model import Model
from .augmentation import augmented, has_picture
from .progress import Progress
from .samples import Feed, Feeds, Reader, SampleSource, Spool

EVERY = 5
"""One sample in this many is held out. From the tenth on, another only steers."""
MOST_HELD_OUT = 32
LEAST_FOLD = 4
"""With twice this many held-out samples, half of them are a reserve in case the others have to steer."""
MOST_STEERING = 16
STEERING_BYTES = 256 << 20
"""No more samples steer once the float model's outputs on them take this much."""
TRIAL_SAMPLES = 4
AIM = 0.9
WORST_CASE_AIM = 0.7
"""The share of its bound that an error may reach on the steering samples: for a mean, and for the worst of them."""
STEERING_VIEWS = 16
FIRST_SEED = 1000
"""The views that steer have seeds from here on, so that they are not those which calibration saw."""
WORST_OVER_MEAN = 3
"""The worst error on new inputs is taken to be this many times the mean of those that were seen."""


class Case(NamedTuple):
    """A sample, and the float model's outputs on it."""

    feed: Reader
    expected: Reader


class Evaluation:
    """Runs the float `model` on every sample, so that a bad one is named before the work starts."""

    def __init__(
        self,
        model: Model,
        source: SampleSource,
        spool: Spool,
        progress: Progress,
        measure: MeasureChoice,
        bound: float | None,
        bits: int,
    ) -> None:
        self.model = model
        calibration: list[Reader] = []
        held_out: list[Reader] = []
        steering: list[Reader] = []
        seen: set[bytes] = set()
        for count, (name, feed, reader) in enumerate(source, 1):
            progress("reading samples", count, source.count)
            index = len(seen)
            seen.add(_digest(feed))
            if len(seen) == index:  # A copy would pass for an unseen sample, here and in cross-validation.
                continue
            _run_checked(model, name, feed)
            if index % EVERY == 1 and len(held_out) < MOST_HELD_OUT:
                held_out.append(reader)
            elif index % EVERY == 3 and index >= 2 * EVERY and len(steering) < MOST_STEERING:
                steering.append(reader)
            else:
                calibration.append(reader)
        self.calibration = Feeds(calibration)

        self.steering: list[Case] = []
        self._unseen = len(steering) if len(steering) >= LEAST_FOLD else 0
        """So many of the first steering samples did not calibrate, if they are enough for a mean of their own."""
        self._spent_folds: list[Sequence[Case]] = []
        nbytes = 0
        for reader in (steering + calibration)[:MOST_STEERING]:
            if nbytes < STEERING_BYTES:
                results = model.run(reader())
                self.steering.append(Case(reader, spool.put(results)))
                nbytes += sum(y.nbytes for y in results.values())
        cases = [Case(reader, partial(_run, model, reader)) for reader in held_out]
        self.folds = [cases[::2], cases[1::2]] if len(cases) >= 2 * LEAST_FOLD else [cases] if cases else []
        """The held-out samples. The error is reported on the first fold that has not had to steer."""

        if all(is_blank(y) for case in chain(self.steering, cases) for y in case.expected().values()):
            raise InputError(
                "no error can be measured: on the samples, the float model's outputs are empty, zero or not finite. "
                "Give samples in which it finds something"
            )
        self.guard = Guard(((case.feed(), case.expected()) for case in self.steering), measure, bound, bits)
        self.silent = self.guard.silent_outputs(case.expected() for case in self.steering)
        """The outputs in which the float model finds nothing on the steering samples."""
        repeated = self.judge(model, self.steering[:1])
        if (noise := worst(repeated)).excess > 1:
            raise InputError(
                f"two runs on one sample differ, so no error can be measured ({noise}). "
                "Give samples that turn the model's random numbers off, or quantize it without samples"
            )
        self._views = self._make_views(spool) if any(map(_takes_worst, repeated)) else []

    def _make_views(self, spool: Spool) -> list[Case]:
        """Return augmented views of the steering pictures. A bound on the worst input needs more than a few alike."""
        pictures = [case for case in self.steering if has_picture(case.feed())]
        views, nbytes = [], 0
        for seed, case in enumerate(islice(cycle(pictures), STEERING_VIEWS), FIRST_SEED):
            if nbytes < STEERING_BYTES:
                with suppress(InputError):  # The view is ours, so the sample is not to blame.
                    feed = augmented(case.feed(), seed)
                    results = self.model.run(feed)
                    self.guard.silent_outputs([results])  # It raises if a measure cannot read them.
                    views.append(Case(spool.put(feed), spool.put(results)))
                    nbytes += sum(x.nbytes for x in chain(feed.values(), results.values()))
        return views

    def steer_by(self, cases: Sequence[Case]) -> None:
        """Let held-out samples steer from now on."""
        self._spent_folds.append(cases)

    def judge(self, model: Model, cases: Sequence[Case]) -> list[Finding]:
        def pairs() -> Iterator[tuple[Feed | None, Feed]]:
            for case in cases:
                try:
                    found = model.run(case.feed())
                except InputError:  # A size or an index that the model computes has changed.
                    found = None
                yield found, case.expected()

        return self.guard.judge(pairs())

    def try_out(self, model: Model, thorough: bool) -> list[Finding]:
        """Judge a model on the steering samples and views, or quickly on a few. The findings are in `steer`'s order."""
        count = None if thorough else TRIAL_SAMPLES
        return self.judge(model, self.steering[:count]) + self._judge_views(model, self._views[:count])

    def steer(self, model: Model) -> list[Finding]:
        """Return the errors to expect on new inputs, with a margin: by the steering samples, and then by the views."""
        # The weights were fitted to the calibration samples, whose errors would flatter a mean with the others'.
        parts = (self.steering[: self._unseen], self.steering[self._unseen :], *self._spent_folds)
        groups = [self.judge(model, cases) for cases in parts if cases]
        on_samples = [
            self._with_margin(finding, 1 / (WORST_CASE_AIM if _takes_worst(finding) else AIM))
            for finding in map(worst, zip(*groups, strict=True))
        ]
        on_views = [self._with_margin(finding, WORST_OVER_MEAN) for finding in self._judge_views(model, self._views)]
        return on_samples + on_views

    def _judge_views(self, model: Model, views: Sequence[Case]) -> list[Finding]:
        """Return the mean error of each output whose worst input counts.

        The largest error jumps with every change of a model, so a search by it would stop at a lucky one.
        """
        return [
            findings[0]._replace(
                error=sum(each.error for each in findings) / len(views),
                loss=sum(each.loss for each in findings) / len(views),
            )
            for findings in zip(*(self.judge(model, [view]) for view in views), strict=True)
            if _takes_worst(findings[0])
        ]

    def _with_margin(self, finding: Finding, factor: float) -> Finding:
        error = finding.error * factor
        if finding.output in self.silent:
            # No answer can change where there is none, so the loss must tell what would become of one.
            error = max(error, sqrt(finding.loss) * (WORST_OVER_MEAN if _takes_worst(finding) else factor / AIM))
        return finding._replace(error=error)


def _takes_worst(finding: Finding) -> bool:
    return finding.measure in MEASURES and MEASURES[finding.measure].takes_worst


def _digest(feed: Feed) -> bytes:
    digest = sha256()
    for x in feed.values():
        digest.update(f"{x.dtype}{x.shape}".encode())
        digest.update(ascii(x.tolist()).encode() if x.dtype.kind in "OT" else x.tobytes())
    return digest.digest()


def _run(model: Model, feed: Reader) -> Feed:
    return model.run(feed())


def _run_checked(model: Model, name: str, feed: Feed) -> None:
    try:
        results = model.run(feed)
    except WeebillError as error:
        shapes = ", ".join(f"{quoted([key])} is {show_shape(x.shape)}" for key, x in feed.items())
        raise blame(f"{name}: the model cannot run on it ({shapes})", error) from None
    for output, y in results.items():
        if y.dtype.kind == "f" and y.size and np.isnan(y).all():
            raise InputError(f"{name}: the float model's output {quoted([output])} is all NaN on it")
