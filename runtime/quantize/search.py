"""Step layers back towards float until the error holds, first those with the most error for what they are worth."""

from collections.abc import Callable, Sequence
from math import isfinite

from ..model import Model
from .choices import Ladder
from .forms import Form
from .survey import Progress, Survey

_RUINED = 10.0


def chosen(ladders: Sequence[Ladder]) -> list[Form]:
    return [ladder.choices[0].form for ladder in ladders if ladder.choices]


def search(
    ladders: Sequence[Ladder],
    survey: Survey,
    build: Callable[[list[Form]], Model],
    max_error: float,
    progress: Progress,
) -> float:
    """Shorten the ladders, and return the error of what is left.

    Each layer's form is tried once, alone in the float model. The squares of such errors add up, roughly, which tells
    how many steps to take before the whole is measured again.
    """
    error = survey.kept.error(build(chosen(ladders)))
    if error <= max_error:
        return error
    squares: dict[Ladder, float] = {}

    def try_alone(ladder: Ladder) -> None:
        squares[ladder] = min(survey.probes.error(build([ladder.choices[0].form])), _RUINED) ** 2

    def price(ladder: Ladder) -> float:
        first, *rest = ladder.choices
        return squares[ladder] / (first.worth - (rest[0].worth if rest else 0))

    open_ladders = [ladder for ladder in ladders if ladder.choices]
    for index, ladder in enumerate(open_ladders):
        try_alone(ladder)
        progress("trying each layer", index + 1, len(open_ladders))
    rounds = 0
    while error > max_error and squares:
        rounds += 1
        # Far from the goal, the probes may be a poor guide: go part of the way. Near it, creep ever less.
        share = max((max_error / error) ** 2, 0.3) if isfinite(error) else 0.3
        goal = sum(squares.values()) * share * 0.99**rounds
        while squares:
            worst = max(squares, key=price)
            worst.reason = f"as {worst.choices.pop(0).form}, it alone gave an error of {squares.pop(worst) ** 0.5:.2g}"
            if worst.choices:
                try_alone(worst)
            if goal and sum(squares.values()) <= goal:
                break
        error = survey.kept.error(build(chosen(ladders)))
        progress("choosing layers", rounds, None)
    return error
