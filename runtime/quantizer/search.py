"""The mixed-precision search: layers step back towards float until the model's error is within its bound.

Each form is tried once, alone in the float model. The losses that this shows add up, roughly, so they put all steps in
order, with the most loss removed for the time and the bytes given up first. The search then bisects that order, by the
measured error of whole models.
"""

from collections.abc import Callable, Sequence
from math import ceil, log2
from typing import NamedTuple

from ..accuracy.guard import Finding, worst
from .forms import Choice, Form
from .pricing import Prices
from .progress import Progress

SIZE_WORTH = 0.25
"""Giving up a share of the float model's bytes counts this much, where giving up that share of its time counts 1."""
LEAST_GAIN = 5e-4
"""A layer that saves less than this share of the model's time does not risk its error in integers."""
LEAST_TIME = 1e5
"""In nanoseconds. The estimate for a model that takes less is too rough to leave any layer in float for."""
MOST_WEIGHTS_TO_TRY = 50e6
"""In a larger model, the forms' own estimates of their losses stand in for trials."""
CONFIRMED_SHARE = 0.05
"""A quick trial is repeated thoroughly if it shows more than this share of all loss."""
_RUINED = 1e6


class Step(NamedTuple):
    choice: Choice
    before: int
    after: int
    reason: str


class Candidate(NamedTuple):
    """A choice of forms that failed: the findings over their bounds, its estimated time, and its weights' bytes."""

    findings: list[Finding]
    time: float
    nbytes: float


class Search:
    """`measure` judges a whole model of some forms, and `try_alone` the float model with one form in it.

    The second argument of `try_alone` asks for a thorough trial. A model passes if no finding is over its bound.
    """

    def __init__(
        self,
        choices: Sequence[Choice],
        prices: Prices,
        measure: Callable[[Sequence[Form]], list[Finding]],
        try_alone: Callable[[Form, bool], list[Finding]],
        progress: Progress,
    ) -> None:
        self._choices, self._prices = choices, prices
        self._measure, self._try_alone, self._progress = measure, try_alone, progress
        self._float_time = prices.float_total() or 1
        self._float_bytes = sum(choice.forms[-1].nbytes for choice in choices)
        is_large = sum(choice.weights.values.size for choice in choices) > MOST_WEIGHTS_TO_TRY
        self._uses_estimates = is_large and 2 * sum(choice.form.loss is not None for choice in choices) > len(choices)
        self._trials: dict[Form, list[Finding]] = {}
        self._whole: list[Finding] = []
        self.rejected: list[Candidate] = []

    def drop_unprofitable(self) -> None:
        """Leave in float the convolutions that int8 does not speed up, given their neighbours."""
        is_changing = self._float_time > LEAST_TIME
        while is_changing:
            is_changing = False
            for choice in self._choices:
                if choice.form.integer and choice.weights.node.op.startswith("Conv"):
                    position = next(index for index, form in enumerate(choice.forms) if not form.integer)
                    if self._prices.change(choice, position) < LEAST_GAIN * self._float_time:
                        choice.position, choice.reason, is_changing = position, "little to gain", True

    def hold(self) -> None:
        """Step back from the forms in force, no further than it takes to pass."""
        self._whole = self._measure_whole(0, None)
        if worst(self._whole).excess <= 1:
            return
        for choice in self._progress.track("trying each layer", self._choices):
            self._loss(choice.form)
        self._confirm_largest_losses()
        steps: list[Step] = []
        goal = self._total_loss() / min(worst(self._whole).excess, _RUINED)
        while (not steps or self._total_loss() > goal) and self._extend(steps):
            pass
        failed, rounds = 0, 1
        while worst(self._measure_whole(rounds, None)).excess > 1:
            failed, rounds = len(steps), rounds + 1
            while len(steps) < 2 * failed and self._extend(steps):
                pass
            if len(steps) == failed:
                return
        passed = len(steps)
        while passed > failed + 1:
            middle, rounds = (failed + passed) // 2, rounds + 1
            _take(steps, middle)
            if worst(self._measure_whole(rounds, rounds + ceil(log2(passed - failed)))).excess > 1:
                failed = middle
            else:
                passed = middle
        _take(steps, passed)
        for step in steps[:passed]:
            step.choice.reason = step.reason

    def _confirm_largest_losses(self) -> None:
        """Try the forms that seem to lose most again, as a whole model is: on all samples, with corrected biases."""
        doubtful = [choice.form for choice in self._choices if choice.form in self._trials]
        while doubtful:
            form = max(doubtful, key=self._loss)
            if self._loss(form) <= CONFIRMED_SHARE * self._total_loss():
                return
            doubtful.remove(form)
            self._trials[form] = self._try_alone(form, True)

    def _measure_whole(self, done: int, total: int | None) -> list[Finding]:
        findings = self._measure([choice.form for choice in self._choices])
        if broken := [finding for finding in findings if finding.excess > 1]:
            nbytes = sum(choice.form.nbytes for choice in self._choices)
            self.rejected.append(Candidate(broken, self._prices.total(), nbytes))
        self._progress("measuring the error", done + 1, total)
        return findings

    def _is_known(self, form: Form) -> bool:
        return form.is_exact or self._uses_estimates or form in self._trials

    def _loss(self, form: Form) -> float:
        """Return the loss that a form gives alone. An output counts by how far the whole model was over its bound."""
        if form.is_exact or self._uses_estimates:
            return form.loss or 0.0
        if form not in self._trials:
            self._trials[form] = self._try_alone(form, False)
        return sum(
            min(alone.loss, _RUINED) / min(whole.loss or 1, _RUINED) * min(whole.excess, _RUINED) ** 2
            for alone, whole in zip(self._trials[form], self._whole, strict=True)
        )

    def _total_loss(self) -> float:
        return sum(self._loss(choice.form) for choice in self._choices)

    def _merit(self, move: tuple[Choice, int]) -> float:
        """Return the loss that a step removes, for what it gives up. An untried form is taken to lose nothing."""
        choice, position = move
        old, new = choice.form, choice.forms[position]
        gain = self._loss(old) - (self._loss(new) if self._is_known(new) else 0)
        price = self._prices.change(choice, position) / self._float_time
        price += SIZE_WORTH * (new.nbytes - old.nbytes) / self._float_bytes
        return gain / max(price, LEAST_GAIN / 10)

    def _extend(self, steps: list[Step]) -> bool:
        """Take the best next step and add it to `steps`. Return whether there was one."""
        moves = [(each, position) for each in self._choices for position in range(each.position + 1, len(each.forms))]
        if not moves:
            return False
        choice, position = max(moves, key=self._merit)
        while not self._is_known(choice.forms[position]):
            self._loss(choice.forms[position])
            choice, position = max(moves, key=self._merit)
        reason = f"as {choice.form.name}, it was among the largest sources of error"
        if choice.form in self._trials:
            reason = f"as {choice.form.name}, it alone gave an error of {worst(self._trials[choice.form]).error:.2g}"
        # Giving up a table leaves a layer as quantized as was asked for.
        steps.append(Step(choice, choice.position, position, "" if choice.forms[position].name == "int8" else reason))
        choice.position = position
        return True


def _take(steps: Sequence[Step], count: int) -> None:
    """Put the first `count` steps in force, and undo the others."""
    for step in reversed(steps):
        step.choice.position = step.before
    for step in steps[:count]:
        step.choice.position = step.after
