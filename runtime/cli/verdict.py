"""The three verdicts of `weebill check`."""

from enum import IntEnum


class Verdict(IntEnum):
    """A verdict's value is the command's exit status. 2 is for a mistake in the command line."""

    AGREES = 0
    DIFFERS = 1
    INCONCLUSIVE = 3

    def because(self, reason: str) -> "Verdict":
        """Print the verdict with its reason, as the command's last line, and return it."""
        print(f"{self.name.lower()}: {reason}")
        return self
