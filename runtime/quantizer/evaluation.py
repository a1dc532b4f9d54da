"""The three uses of samples: most calibrate, some steer the search, and some are held out for the reported error."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from math import sqrt
from typing import NamedTuple

import numpy as np

from ..accuracy.difference import is_blank
from ..accuracy.guard import Finding, Guard, MeasureChoice, worst
from ..accuracy.measures import MEASURES
from ..engine.feed import quoted
from ..errors import InputError, WeebillError, blame, show_shape
from ..model import Model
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
        for index, (name, feed, reader) in enumerate(source):
            _run_checked(model, name, feed)
            if index % EVERY == 1 and len(held_out) < MOST_HELD_OUT:
                held_out.append(reader)
            elif index % EVERY == 3 and index >= 2 * EVERY and len(steering) < MOST_STEERING:
                steering.append(reader)
            else:
                calibration.append(reader)
            progress("reading samples", index + 1, source.count)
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
        if (noise := worst(self.judge(model, self.steering[:1]))).excess > 1:
            raise InputError(
                f"two runs on one sample differ, so no error can be measured ({noise}). "
                "Give samples that turn the model's random numbers off, or quantize it without samples"
            )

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

    def try_out(self, model: Model) -> list[Finding]:
        """Judge a model quickly, on a few of the steering samples."""
        return self.judge(model, self.steering[:TRIAL_SAMPLES])

    def steer(self, model: Model) -> list[Finding]:
        """The errors to expect on new samples: those on the steering samples, with a margin."""
        # The weights were fitted to the calibration samples, whose errors would flatter a mean with the others'.
        parts = (self.steering[: self._unseen], self.steering[self._unseen :], *self._spent_folds)
        groups = [self.judge(model, cases) for cases in parts if cases]
        return [self._with_margin(worst(findings)) for findings in zip(*groups, strict=True)]

    def _with_margin(self, finding: Finding) -> Finding:
        takes_worst = finding.measure in MEASURES and MEASURES[finding.measure].takes_worst
        aim = WORST_CASE_AIM if takes_worst else AIM
        error = finding.error / aim
        if finding.output in self.silent:
            # No answer can change where there is none, so the loss must tell what would become of one.
            error = max(error, sqrt(finding.loss) / AIM / aim)
        return finding._replace(error=error)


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
