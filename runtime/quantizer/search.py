"""Step layers back towards float until the error holds, first those with the most error for what they are worth."""

from collections.abc import Callable, Sequence
from itertools import count

from ..model import Model
from .choices import Ladder
from .forms import Precision
from .survey import Progress, Survey

DEGRADED = 2.0
"""Degraded pictures may show this many times the error that is allowed."""
SPARE = 0.4
"""Layers that gain little are quantized only while the error is under this share of what is allowed."""
_RUINED = 1000.0


def chosen(ladders: Sequence[Ladder]) -> list[Precision]:
    return [ladder.form for ladder in ladders if ladder.form is not None]


class Search:
    """Each layer's form is tried once, alone in the float model, on the probes.

    The squares of such errors add up, roughly, which tells how many steps to take before the whole is measured again.
    """

    def __init__(self, survey: Survey, build: Callable[[list[Precision]], Model], progress: Progress) -> None:
        self._survey = survey
        self._build = build
        self._progress = progress
        self._rounds = count(1)

    def hold(self, ladders: Sequence[Ladder], max_error: float) -> None:
        """Move the ladders down, no further than it takes. With error to spare, first move them up."""
        excess = self._excess(ladders, max_error)
        if excess <= SPARE and any(ladder.bolder for ladder in ladders):
            for ladder in ladders:
                ladder.step_up()
            excess = self._excess(ladders, max_error)
        if excess <= 1:
            return
        squares = {}
        for ladder in ladders:
            if ladder.form is not None:
                squares[ladder] = self._try_alone(ladder)
                self._progress("trying each layer", len(squares), len(chosen(ladders)))
        steps: list[Ladder] = []
        failed = 0
        while excess > 1 and squares:
            failed = len(steps)
            # Far from the goal, the probes may be a poor guide: go part of the way.
            goal = sum(squares.values()) * min(max(excess**-2, 0.3), 0.9)
            while squares and (len(steps) == failed or sum(squares.values()) > goal):
                worst = max(squares, key=lambda ladder: squares[ladder] / ladder.stake)
                steps.append(worst)
                worst.position += 1
                del squares[worst]
                if worst.form is not None:
                    squares[worst] = self._try_alone(worst)
            excess = self._excess(ladders, max_error)
        # The last stride may have been too long.
        held = len(steps)
        while held > failed + 1:
            middle = (failed + held) // 2
            _move(steps[middle:held], -1)
            if self._excess(ladders, max_error) <= 1:
                held = middle
            else:
                _move(steps[middle:held], 1)
                failed = middle

    def _excess(self, ladders: Sequence[Ladder], max_error: float) -> float:
        """The error of the whole model, over what is allowed."""
        model = self._build(chosen(ladders))
        error = max(self._survey.kept.error(model).amount, self._survey.degraded.error(model).amount / DEGRADED)
        self._progress("measuring the error", next(self._rounds), None)
        return min(error / max_error, _RUINED) if max_error else _RUINED * (error > 0)

    def _try_alone(self, ladder: Ladder) -> float:
        """The square of the error that a ladder's form gives by itself."""
        model = self._build(chosen([ladder]))
        errors = self._survey.probes.error(model).amount, self._survey.degraded.error(model).amount / DEGRADED
        ladder.errors.append(max(errors))
        return sum(min(error, _RUINED) ** 2 for error in errors)


def _move(steps: Sequence[Ladder], by: int) -> None:
    for ladder in steps:
        ladder.position += by
