"""The one formula for waiting longer after each try."""

from __future__ import annotations

from typing import NamedTuple

from .clock import current_clock


class Backoff(NamedTuple):
    """Delays that grow from `first` to `longest` milliseconds, by `factor` at each try."""

    first: int
    longest: int
    factor: float = 2
    jitter: float = 0
    """The largest share of a delay that is taken off at random."""

    def delay(self, tries: int) -> float:
        """Return the milliseconds to wait after this many tries."""
        exponent = min(tries - 1, 50)  # A power of a float can overflow.
        full = min(self.first * self.factor**exponent, self.longest)
        if not self.jitter:
            return full
        return full * current_clock().chance.uniform(1 - self.jitter, 1)
