"""Prompt lookup decoding: guesses that the text goes on as it did after an earlier occurrence of its end.

A pass over several tokens reads the weights once, so it costs little more than a pass over one. Unlike the published
method, this guesses only as many tokens as pay, by how often guesses have held and how long passes have taken.
"""

import sys
from collections import deque

from ..lowering.attention import MOST_DECODED

FIRST_CHANCES = (0.0, 0.15, 0.3, 0.5, 0.6, 0.7, 0.8)
"""The chance that a guess is right, by the length of the n-gram that has matched, until the text tells better."""
LONGEST_MATCH = len(FIRST_CHANCES) - 1
FIRST_COST = 0.2
"""What a guess adds to a pass, as a share of one over a single token, until that has been timed."""
LEARNING_RATE = 0.1


class Guesser:
    """Guesses the next tokens, for prompt lookup decoding. Its choices change only the speed, never a token."""

    def __init__(self) -> None:
        self._chances = list(FIRST_CHANCES)
        self._cost = FIRST_COST
        self._single_seconds: deque[float] = deque(maxlen=4)

    def guess(self, tokens: list[int], text: str, most: int) -> tuple[list[int], int, int]:
        """Return the tokens that may follow, how many of them to check, and the length of the n-gram behind them.

        `text` is the `as_text` of the tokens.
        """
        length, end = 0, 0
        while length < min(LONGEST_MATCH, len(text)) and (start := text.rfind(text[-length - 1 :], 0, -1)) >= 0:
            length += 1
            end = start + length
        guesses = tokens[end : end + MOST_DECODED - 1] if length else []
        chance, expected, best_rate, best = 1.0, 1.0, 1.0, 0
        for count in range(1, min(len(guesses), most) + 1):
            chance *= self._chances[min(length + count - 1, LONGEST_MATCH)]
            expected += chance
            if (rate := expected / (1 + self._cost * count)) > best_rate:
                best_rate, best = rate, count
        return guesses, best, length

    def note_outcome(self, length: int, was_right: bool) -> None:
        """Learn from a guess behind an n-gram of this length, whether it was checked or only compared afterwards."""
        length = min(length, LONGEST_MATCH)
        self._chances[length] += LEARNING_RATE * (was_right - self._chances[length])

    def note_time(self, guesses: int, seconds: float) -> None:
        """Learn from a pass over one token and so many guesses."""
        if not guesses:
            self._single_seconds.append(seconds)
            # A cost that a busy moment has raised would otherwise never be measured again.
            self._cost += LEARNING_RATE**2 * min(0.0, FIRST_COST - self._cost)
        elif (single := min(self._single_seconds, default=0.0)) > 0:
            cost = min(max((seconds / single - 1) / guesses, 0.0), 1.0)
            self._cost += 2 * LEARNING_RATE * (cost - self._cost)


def as_text(tokens: list[int]) -> str:
    """Return a character for each token, so that `str.rfind` can look up n-grams."""
    return "".join([chr(token % sys.maxunicode) for token in tokens])
